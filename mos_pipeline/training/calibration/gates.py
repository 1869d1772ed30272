"""Fitting lines, and adopting those that hold on sources that they were not fitted to."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse.csgraph import connected_components

from mos_pipeline.base.statistics import Bootstrap, Codes, Floats, plcc, rmse, sums
from mos_pipeline.readers.cells import Mask
from mos_pipeline.training.calibration.estimates import by_shared_clips, by_vmaf, curve
from mos_pipeline.training.calibration.lines import Lines, fit_lines
from mos_pipeline.training.calibration.rows import MIN_CLIPS, RatedRows


@dataclass(frozen=True)
class Change:
    """A held-out measure before and after some lines, and a 95% interval of after less before."""

    measure: str
    before: float
    after: float
    low: float
    high: float

    def __str__(self) -> str:
        digits = 3 if self.measure.startswith("PLCC") else 1
        return (
            f"held-out {self.measure} goes from {self.before:.{digits}f} to {self.after:.{digits}f} "
            f"(95% interval of the change: {self.low:+.{digits}f} to {self.high:+.{digits}f})"
        )


@dataclass(frozen=True)
class HeldOut:
    """Each row's calibrated score, and the curve beside it, from fits without its source."""

    rows: RatedRows
    scores: Floats
    expected: Floats
    misfit: Floats  # in each corpus's own points, so that narrowing its scores gains nothing

    @classmethod
    def of(cls, rows: RatedRows, lines: Lines) -> "HeldOut":
        """Apply `lines` fold by fold."""
        scores, expected = lines.apply(rows, rows.fold), np.empty(len(rows.mos))
        for fold in np.unique(rows.fold):
            held = rows.fold == fold
            expected[held] = curve(rows, lines.apply(rows, fold), ~held)(rows.vmaf[held])
        return cls(
            rows, scores, expected, (scores - expected) / lines.slope[rows.fold, rows.corpus]
        )

    def bias(self, corpus: int) -> float:
        """A corpus's mean lead over others on the clips that they share, or else over the curve."""
        mine = self.rows.corpus == corpus
        ours, theirs = np.c_[self.rows.shared, self.rows.shared[::-1]]
        leads = (self.scores[ours] - self.scores[theirs])[mine[ours]]
        return float(np.mean(leads if len(leads) >= MIN_CLIPS else self.misfit[mine]))


@dataclass(frozen=True)
class Trial:
    """Lines that were fitted together, and are adopted together or not at all."""

    evidence: str
    corpora: Mask  # that were compared
    moved: Mask  # by an established difference
    error: Change
    correlation: Change

    @property
    def loss(self) -> Change | None:
        """The gate that the lines fail, if any."""
        if not self.error.after < self.error.before:
            return self.error
        return None if self.correlation.after >= self.correlation.before else self.correlation

    @property
    def is_adopted(self) -> bool:
        """Whether a difference is established, and both gates are passed."""
        return bool(self.moved.any()) and self.loss is None


def adopt_lines(rows: RatedRows) -> tuple[Lines, list[Trial]]:
    """Align each group of corpora that share clips, and then the groups through VMAF."""
    size = len(rows.labels)
    sharing = np.zeros((size, size))
    np.add.at(sharing, tuple(rows.corpus[rows.shared]), 1)
    groups, group = connected_components(sharing + sharing.T >= MIN_CLIPS, directed=False)
    lines, trials = Lines.identity(size), []

    def judge(
        evidence: str, corpora: Mask, candidate: Lines, error: Callable[..., Change]
    ) -> Lines:
        sides = HeldOut.of(rows, lines), HeldOut.of(rows, candidate)
        moved = candidate.differ(lines)
        trials.append(Trial(evidence, corpora, moved, error(*sides), correlation_change(*sides)))
        return candidate if trials[-1].is_adopted else lines

    for index in np.flatnonzero(np.bincount(group) > 1):
        members = group == index
        start, units = Lines.identity(members.sum()), np.arange(members.sum())
        fitted = fit_lines(rows.of(members), start, units, by_shared_clips)
        gate = partial(_disagreement_change, corpora=members)
        lines = judge("shared clips", members, lines.replaced(members, fitted), gate)
    if groups > 1:
        candidate = fit_lines(rows, lines, group, by_vmaf)
        lines = judge("both regressions with vmaf", np.ones(size, bool), candidate, misfit_change)
    return lines, trials


def correlation_change(before: HeldOut, after: HeldOut) -> Change:
    """How closely all scores follow the curve."""
    sides = [(each.scores, each.expected) for each in (before, after)]
    return _change("PLCC to the curve", plcc, sides, before.rows.source)


def misfit_change(before: HeldOut, after: HeldOut) -> Change:
    """How far all scores lie from the curve."""
    sides = [(each.misfit, 0 * each.misfit) for each in (before, after)]
    return _change("RMSE to the curve", rmse, sides, before.rows.source)


def _disagreement_change(before: HeldOut, after: HeldOut, corpora: Mask) -> Change:
    """How far apart these corpora rate the clips that they share."""
    rows = before.rows
    first, second = rows.shared[:, corpora[rows.corpus[rows.shared]].all(axis=0)]
    sides = [(each.scores[first], each.scores[second]) for each in (before, after)]
    return _change("disagreement on shared clips", rmse, sides, rows.source[first])


def _change(
    name: str,
    measure: Callable[[Floats], Floats],
    sides: list[tuple[Floats, Floats]],
    source: Codes,
) -> Change:
    bootstrap = Bootstrap(source)
    before, after = (float(measure(sums(*side))) for side in sides)
    old, new = (measure(bootstrap.resampled(*side)) for side in sides)
    return Change(name, before, after, *bootstrap.interval(new - old))
