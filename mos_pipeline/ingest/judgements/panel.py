"""Whether one column of numbers behaves like the raters beside it."""

from collections.abc import Collection

import numpy as np

from mos_pipeline.base.statistics import Floats
from mos_pipeline.catalog.scales import Scale

_ROWS_COMPARED = 500
_ENDS_COMPARED = 8  # other columns stand before or after the raters, not among them
# A rater often equals the median or the highest of the other votes for a few rows.
_ROWS_BEYOND_CHANCE = {"mean": 2, "sum": 2} | dict.fromkeys(["median", "min", "max", "sd", "n"], 10)
_OPPOSED = -0.7


class Panel:
    """The first rows of the columns that may be raters, by position in their table."""

    def __init__(self, columns: dict[int, Floats], scale: Scale) -> None:
        self._places = {at: place for place, at in enumerate(columns)}
        self._votes = np.array([each[:_ROWS_COMPARED] for each in columns.values()], ndmin=2)
        self._tolerance = max(0.051, abs(0.501 / scale.slope))  # of a rounded summary
        self._is_outside = 2 * scale.excludes(self._votes).sum(1) > (~np.isnan(self._votes)).sum(1)
        self._has_fractions = (self._votes % 1 > 0).sum(1) > 0

    def is_outside(self, at: int) -> bool:
        """Whether this column, unlike most, lies mostly outside the scale."""
        outside = self._is_outside
        few_votes = (~np.isnan(self._votes[self._places[at]])).sum() < min(3, self._votes.shape[1])
        return bool(outside[self._places[at]] and outside.mean() <= 0.5 and not few_votes)

    def is_summary(self, at: int, statistics: Collection[str]) -> bool:
        """Whether a column headed like these statistics is plainly no rater of that name."""
        return self._is_unlike(at) or bool(self._statistic(at, dict.fromkeys(statistics, 0)))

    def doubt(self, at: int) -> str | None:
        """What its values say against its being a rater, if anything."""
        place = self._places[at]
        if min(place, len(self._places) - 1 - place) >= _ENDS_COMPARED:
            return None
        if statistic := self._statistic(at, _ROWS_BEYOND_CHANCE):
            return f"it is the {statistic} of other columns"
        if self._is_unlike(at):
            return "its values are unlike the other columns'"
        return "it falls as the others rise" if self._is_opposed(place) else None

    def _is_unlike(self, at: int) -> bool:
        """Whether its values differ in kind from most others: off the scale, or not whole."""
        fractions = self._has_fractions
        return self.is_outside(at) or bool(fractions[self._places[at]] and fractions.mean() <= 0.5)

    def _statistic(self, at: int, enough: dict[str, int]) -> str | None:
        """The statistic of other columns that it equals, on `enough` rows of unequal votes."""
        place, votes = self._places[at], self._votes
        for others in (np.delete(votes, place, 0), votes[:place], votes[place + 1 :]):
            if len(others) < 2:
                continue
            statistics = _statistics(others)
            disputed = (statistics["sd"] > 0).sum()
            for name, rows in enough.items():
                gaps = np.abs(votes[place] - statistics[name])
                if disputed >= rows and (gaps <= self._tolerance).sum() == (gaps >= 0).sum() > 0:
                    return name
        return None

    def _is_opposed(self, place: int) -> bool:
        if len(self._votes) < 3:
            return False
        mine, others = self._votes[place], _statistics(np.delete(self._votes, place, 0))["median"]
        both = ~np.isnan(mine + others)
        if both.sum() < 5 or not (np.ptp(mine[both]) and np.ptp(others[both])):
            return False
        return bool(np.corrcoef(mine[both], others[both])[0, 1] < _OPPOSED)


def _statistics(votes: Floats) -> dict[str, Floats]:
    """What people put beside each row of votes; NaN for a row with fewer than two."""
    count = (~np.isnan(votes)).sum(0)
    filled = np.where(count > 1, votes, 0)
    statistics = {
        "mean": np.nanmean(filled, 0),
        "sum": np.nansum(filled, 0),
        "median": np.nanmedian(filled, 0),
        "min": np.nanmin(filled, 0),
        "max": np.nanmax(filled, 0),
        "sd": np.nanstd(filled, 0, ddof=1),
        "n": count,
    }
    return {name: np.where(count > 1, each, np.nan) for name, each in statistics.items()}
