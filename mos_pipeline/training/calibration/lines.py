"""From estimates to lines: corpora are pooled until every difference left is established."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import stdtrit

from mos_pipeline.base.statistics import Codes, Floats, weighted_counts
from mos_pipeline.readers.cells import Mask
from mos_pipeline.training.calibration.estimates import Parameter
from mos_pipeline.training.calibration.rows import FOLDS, RatedRows

Estimator = Callable[[RatedRows, Floats, Codes, Parameter], Floats]

# The smallest differences worth a line, in the order in which they are fitted.
_LEAST: dict[Parameter, float] = {"gain": 0.05, "level": 1.0}
_RISK = 0.05  # that noise alone passes for a difference in one view, shared among the units


@dataclass(frozen=True)
class Lines:
    """A line for each corpus, shaped (folds + 1, corpora): without each fold, then with all."""

    slope: Floats
    intercept: Floats

    @classmethod
    def identity(cls, corpora: int) -> "Lines":
        """Lines that change nothing."""
        return cls(np.ones((FOLDS + 1, corpora)), np.zeros((FOLDS + 1, corpora)))

    def differ(self, others: "Lines") -> Mask:
        """Whether each corpus's line is another than in `others`."""
        return (self.slope[-1] != others.slope[-1]) | (self.intercept[-1] != others.intercept[-1])

    def then(self, slope: Floats | float, intercept: Floats) -> "Lines":
        """These lines, followed by others."""
        return Lines(slope * self.slope, slope * self.intercept + intercept)

    def replaced(self, corpora: Mask, others: "Lines") -> "Lines":
        """These lines, with `others` for some corpora."""
        slope, intercept = self.slope.copy(), self.intercept.copy()
        slope[:, corpora], intercept[:, corpora] = others.slope, others.intercept
        return Lines(slope, intercept)

    def apply(self, rows: RatedRows, fold: Codes | int = -1) -> Floats:
        """The rows' calibrated scores; held out, if given their folds."""
        return self.slope[fold, rows.corpus] * rows.mos + self.intercept[fold, rows.corpus]


def fit_lines(rows: RatedRows, start: Lines, units: Codes, estimate: Estimator) -> Lines:
    """Follow `start` by the established gains, and then levels, of the corpora's `units`."""
    lines, unit = start, units[rows.corpus]
    sizes, seen = weighted_counts(unit, None, 0), np.zeros((units.max() + 1, FOLDS), bool)
    seen[unit, rows.fold] = True
    for parameter in _LEAST:
        scores = lines.apply(rows)
        values = estimate(rows, scores, unit, parameter)
        excess, pool = _established(values, sizes, seen, parameter)
        if parameter == "level":
            lines = lines.then(1, -excess[:, units])
        else:  # about the pool's mean, so that a gain alone opens no gap
            means = weighted_counts(pool[unit], scores, 0) / weighted_counts(pool[unit], None, 0)
            slope = np.exp(-excess[:, units])
            lines = lines.then(slope, (1 - slope) * means[pool[units]])
    return lines


def _established(
    values: Floats, sizes: Floats, seen: Mask, parameter: Parameter
) -> tuple[Floats, Codes]:
    """Each unit's excess over the common axis, for each fold and for all, and its pool.

    The two closest pools whose difference is not established are merged, again and again. So a
    gap is only ever closed where it is established, and none is opened between corpora that agree.
    """

    def value(pool: list[int]) -> Floats:
        return np.average(values[..., pool], axis=-1, weights=sizes[pool])

    def is_in_doubt(one: list[int], other: list[int]) -> bool:
        folds = seen[one].any(axis=0), seen[other].any(axis=0)
        difference, used = value(one) - value(other), folds[0] | folds[1]
        error = np.sqrt((used.sum() - 1) * difference[:, :-1][:, used].var(axis=1))  # jackknife
        freedom = min(each.sum() for each in folds) - 1
        margin = np.maximum(
            stdtrit(freedom, 1 - _RISK / (len(sizes) - 1) / 2) * error, _LEAST[parameter]
        )
        return not ((difference[:, -1] > margin).all() or (difference[:, -1] < -margin).all())

    def middle(pool: list[int]) -> float:
        return value(pool)[:, -1].mean()

    pools = [[unit] for unit in range(len(sizes))]
    while True:
        pools.sort(key=middle)
        pairs = sorted(combinations(pools, 2), key=lambda two: middle(two[1]) - middle(two[0]))
        if not (closest := next((two for two in pairs if is_in_doubt(*two)), None)):
            break
        pools = [pool for pool in pools if pool not in closest] + [closest[0] + closest[1]]

    # From each pool to the next is the smallest step that any view sees. Noise blurs a gain in
    # the reverse regression even where clips were not chosen, so that only bounds it loosely.
    steps = np.diff([value(pool) for pool in pools], axis=0)
    steps[:, 1:] *= 2 if parameter == "gain" else 1
    heights = np.cumsum(np.r_[np.zeros((1, FOLDS + 1)), steps.min(axis=1)], axis=0)
    pool = np.empty(len(sizes), np.intp)
    for index, members in enumerate(pools):
        pool[members] = index
    # The axis is that of most units if they agree, and otherwise the mean of all rows.
    most = np.bincount(pool).argmax()
    if np.mean(pool == most) > 0.5:
        return (heights[pool] - heights[most]).T, pool
    return (heights[pool] - np.average(heights[pool], axis=0, weights=sizes)).T, pool
