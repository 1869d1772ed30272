"""Fitting a line for each corpus, and adopting the lines that hold on held-out sources."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import stdtrit

from mos_pipeline.base import statistics
from mos_pipeline.base.errors import some
from mos_pipeline.base.statistics import Codes, Floats, plcc, ranks, rmse, sums
from mos_pipeline.dataset.calibration import estimates
from mos_pipeline.dataset.calibration.estimates import FOLDS, Parameter, RatedRows
from mos_pipeline.readers.cells import Mask

_Pool = list[int]  # groups that share one line

MIN_CLIPS = 10  # of a corpus, and of those that two corpora share
# Significance levels. A false shift through VMAF can be several points, so it must be rarer.
_SHARED_ALPHA, _VMAF_ALPHA = 0.05, 0.02
# The smallest differences worth a line, in the order in which they are fitted.
_SMALLEST: dict[Parameter, float] = {"gain": 0.05, "shift": 1.0}
# The choice of clips adds noise to the regression that it biases. So a shift also counts if it is
# significant and large in the more precise regression, and still clear in the other.
_LARGE_SHIFT, _CLEAR_SHIFT = 7.0, 4.0  # points


@dataclass(frozen=True)
class CorpusLines:
    """A line for each corpus, shaped (folds + 1, corpora): without each fold, then with all."""

    slope: Floats
    intercept: Floats

    @classmethod
    def identity(cls, corpora: int) -> "CorpusLines":
        """Lines that change nothing."""
        return cls(np.ones((FOLDS + 1, corpora)), np.zeros((FOLDS + 1, corpora)))

    def apply(self, rows: RatedRows, fold: Codes | int = -1) -> Floats:
        """The rows' calibrated scores; held out, if given their folds."""
        return self.slope[fold, rows.corpus] * rows.mos + self.intercept[fold, rows.corpus]


@dataclass(frozen=True)
class Change:
    """A held-out measure before and after some lines, and a 95% interval of the change."""

    measure: str
    before: float
    after: float
    low: float
    high: float

    def __str__(self) -> str:
        return (
            f"held-out {self.measure} goes from {self.before:.3g} to {self.after:.3g} "
            f"(95% interval of the change: {self.low:+.2g} to {self.high:+.2g})"
        )


class HeldOut:
    """Each row's calibrated score, and the curve's value for it, from fits without its source."""

    def __init__(self, rows: RatedRows, lines: CorpusLines) -> None:
        self.rows, self.lines, self.scores = rows, lines, lines.apply(rows, rows.fold)
        self.expected = np.empty(len(rows.mos))
        for fold in np.unique(rows.fold):
            held = rows.fold == fold
            curve = estimates.curve(rows, lines.apply(rows, fold), ~held)
            self.expected[held] = curve(rows.vmaf[held])
        # In each corpus's own points, so that narrowing its scores gains nothing.
        self.misfit = (self.scores - self.expected) / lines.slope[rows.fold, rows.corpus]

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
    findings: list[str]
    corpora: Mask  # that were compared
    moved: Mask  # by an established difference
    error: Change
    pooled: list[Change]  # as `pooled_changes` gives them

    @property
    def loss(self) -> Change | None:
        """The first gate that the lines fail, if any.

        No error may rise. A correlation may dip within its interval, since it falls with the
        spread of the scores, and so also where a false gap between ranges is closed.
        """
        misfit, *correlations = self.pooled
        losses = [change for change in (self.error, misfit) if not change.after < change.before]
        return next(iter(losses + [change for change in correlations if change.high < 0]), None)

    @property
    def is_adopted(self) -> bool:
        """Whether a difference is established, and every gate is passed."""
        return bool(self.moved.any()) and self.loss is None


def adopt_lines(start: HeldOut) -> tuple[HeldOut, list[Trial]]:
    """Align each group of corpora that share clips, and then the groups through VMAF."""
    rows, size, current, trials = start.rows, len(start.rows.labels), start, []
    sharing = np.zeros((size, size))
    np.add.at(sharing, tuple(rows.corpus[rows.shared]), 1)
    groups, group = connected_components(sharing + sharing.T >= MIN_CLIPS, directed=False)
    stages = [(group == index, True) for index in np.flatnonzero(np.bincount(group) > 1)]
    if groups > 1:
        stages.append((np.ones(size, bool), False))
    for corpora, is_shared in stages:
        old = current.lines
        new, findings = _fit(rows, old, corpora, None if is_shared else group)
        candidate = HeldOut(rows, new)
        pooled = pooled_changes(current, candidate)
        evidence, error = "both regressions with vmaf", pooled[0]
        if is_shared:
            first, second = rows.shared[:, corpora[rows.corpus[rows.shared]].all(axis=0)]
            sides = [(each.scores[first], each.scores[second]) for each in (current, candidate)]
            evidence = "shared clips"
            error = _change("disagreement on shared clips", rmse, sides, rows.source[first])
        moved = (new.slope[-1] != old.slope[-1]) | (new.intercept[-1] != old.intercept[-1])
        trials.append(Trial(evidence, findings, corpora, moved, error, pooled))
        current = candidate if trials[-1].is_adopted else current
    return current, trials


def pooled_changes(before: HeldOut, after: HeldOut) -> list[Change]:
    """How well all scores follow the curve: RMSE, PLCC and SROCC."""
    misfits = [(each.misfit, 0 * each.misfit) for each in (before, after)]
    scores, source = [(each.scores, each.expected) for each in (before, after)], before.rows.source
    return [
        _change("RMSE to the curve", rmse, misfits, source),
        _change("PLCC to the curve", plcc, scores, source),
        _change("SROCC to the curve", plcc, [(ranks(x), ranks(y)) for x, y in scores], source),
    ]


def _change(
    name: str, measure: Callable[[Floats], Floats], sides: list[tuple[Floats, Floats]], by: Codes
) -> Change:
    bootstrap = statistics.Bootstrap(by)
    before, after = (float(measure(sums(*side))) for side in sides)
    old, new = (measure(bootstrap.resampled(*side)) for side in sides)
    return Change(name, before, after, *bootstrap.interval(new - old))


def _fit(
    rows: RatedRows, start: CorpusLines, corpora: Mask, groups: Codes | None
) -> tuple[CorpusLines, list[str]]:
    """Correct the lines of these corpora by their established gains, and then shifts.

    `groups` of corpora are compared through VMAF; with none, each corpus is by its shared clips.
    Also returns the widest established difference of each kind, in words.
    """
    rows, findings, estimate, alpha = rows.only(corpora), [], estimates.by_vmaf, _VMAF_ALPHA
    if groups is None:
        groups, estimate, alpha = np.arange(corpora.sum()), estimates.by_shared_clips, _SHARED_ALPHA
    slope, intercept, group = start.slope.copy(), start.intercept.copy(), groups[rows.corpus]
    sizes, seen = np.bincount(group), np.zeros((groups.max() + 1, FOLDS), bool)
    seen[group, rows.fold] = True
    for parameter in _SMALLEST:
        scores = CorpusLines(slope[:, corpora], intercept[:, corpora]).apply(rows)
        values = estimate(rows, scores, group, parameter)
        evidence = _Differences(parameter, values, sizes, seen, alpha)
        if len(pools := evidence.pools()) == 1:
            continue
        pool = np.argmax([np.isin(groups, members) for members in pools], axis=0)  # of each corpus
        excess = evidence.excess(pools)[:, pool]
        if parameter == "shift":
            intercept[:, corpora] -= excess
        else:  # about the pool's mean, so that a gain alone opens no gap
            gain = np.exp(-excess)
            means = np.array([scores[pool[rows.corpus] == each].mean() for each in pool])
            slope[:, corpora] *= gain
            intercept[:, corpora] = gain * intercept[:, corpora] + (1 - gain) * means
        low, high = (some(np.array(rows.labels)[pool == end].tolist()) for end in (0, pool.max()))
        findings.append(evidence.describe(pools[0], pools[-1], low, high))
    return CorpusLines(slope, intercept), findings


@dataclass(frozen=True)
class _Differences:
    """The estimates of one parameter, and which differences between groups they establish."""

    parameter: Parameter
    values: Floats
    sizes: Codes  # each group's rows
    seen: Mask  # the folds in which each group has rows
    alpha: float

    def pools(self) -> list[_Pool]:
        """The groups from low to high, merging the closest until all differ significantly."""
        pools = [[group] for group in range(len(self.sizes))]
        while True:
            placed = sorted((self._value(pool)[:, -1].mean(), pool) for pool in pools)
            pools = [pool for _, pool in placed]
            pairs = sorted((b - a, low, high) for (a, low), (b, high) in combinations(placed, 2))
            if not (closest := next((two for _, *two in pairs if not self._differ(*two)), None)):
                return pools
            pools = [pool for pool in pools if pool not in closest] + [closest[0] + closest[1]]

    def excess(self, pools: list[_Pool]) -> Floats:
        """Each pool's excess over the majority of groups, or if there is none over the mean."""
        steps = [self._step(low, high) for low, high in pairwise(pools)]
        heights = np.cumsum([np.zeros(FOLDS + 1), *steps], axis=0)
        is_most = [len(pool) > len(self.sizes) / 2 for pool in pools]
        weights = is_most if any(is_most) else [self.sizes[pool].sum() for pool in pools]
        return (heights - np.average(heights, axis=0, weights=weights)).T

    def describe(self, low: _Pool, high: _Pool, lower: str, higher: str) -> str:
        """The difference between two pools of these names, with its narrowest interval."""
        ends = self._step(low, high)[-1] + self._lead(low, high)[1].min() * np.array([0, -1, 1])
        is_shift = self.parameter == "shift"
        size, least, most = (f"{end:.1f}" if is_shift else f"{np.expm1(end):.0%}" for end in ends)
        words = f"lies {size} points above" if is_shift else f"spreads {size} wider than"
        return f"{higher} {words} {lower} ({1 - self.alpha:.0%} interval {least} to {most})"

    def _differ(self, low: _Pool, high: _Pool) -> bool:
        leads, margins = self._lead(low, high)
        is_clear = leads > np.maximum(margins, _SMALLEST[self.parameter])
        is_large = is_clear[margins.argmin()] and leads[margins.argmin()] >= _LARGE_SHIFT
        return bool(is_clear.all() or (is_large and leads.min() >= _CLEAR_SHIFT))

    def _step(self, low: _Pool, high: _Pool) -> Floats:
        """The difference to correct: the smallest estimate, or the weighted mean of large ones."""
        steps, (leads, margins) = self._value(high) - self._value(low), self._lead(low, high)
        if self.parameter == "gain":
            steps[1:] *= 2  # noise shrinks the reverse estimate, so it only bounds loosely
        elif leads.min() >= _CLEAR_SHIFT:
            return np.average(steps, axis=0, weights=(margins + 1e-9) ** -2)
        return steps.min(axis=0)

    def _lead(self, low: _Pool, high: _Pool) -> tuple[Floats, Floats]:
        """Each regression's difference, and its margin of error by the jackknife over folds."""
        folds = self.seen[low].any(axis=0), self.seen[high].any(axis=0)
        leads, used = self._value(high) - self._value(low), folds[0] | folds[1]
        errors = statistics.jackknife_error(leads[:, :-1][:, used])
        freedom = min(each.sum() for each in folds) - 1
        return leads[:, -1], stdtrit(freedom, 1 - self.alpha / (len(self.sizes) - 1) / 2) * errors

    def _value(self, pool: _Pool) -> Floats:
        return np.average(self.values[..., pool], axis=-1, weights=self.sizes[pool])
