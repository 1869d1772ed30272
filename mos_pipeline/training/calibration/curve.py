"""One rising curve of VMAF, and for each corpus the line that puts its scores on that curve."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from scipy.special import expit

from mos_pipeline.base.statistics import Codes, Floats, weighted_counts
from mos_pipeline.readers.cells import Mask

_SEGMENTS = 12
# How far a segment's steepness usually departs from the logistic's, as a log ratio.
STIFF, SUPPLE = 0.03, 0.5
_BINS = 101
_SAME_LEVEL = 2  # points by which the lines of corpora that agree may differ
_SAME_GAIN = 0.05
_LEAST_GAIN = 0.94  # of the common axis, against the corpora's mean


@dataclass(frozen=True)
class Means:
    """Mean VMAF and score for each corpus and whole VMAF point, which is all that a fit needs."""

    corpora: int
    corpus: Codes
    count: Floats
    vmaf: Floats
    mos: Floats
    noise: float  # the deviation of single scores from these means

    @classmethod
    def of(cls, vmaf: Floats, mos: Floats, corpus: Codes, corpora: int) -> "Means":
        cell = corpus * _BINS + np.clip(vmaf, 0, _BINS - 1).astype(int)
        count, *totals = (weighted_counts(cell, values, 0) for values in (None, vmaf, mos))
        used = np.flatnonzero(count)
        mean_vmaf, mean_mos = (total / np.maximum(count, 1) for total in totals)
        scatter = np.sum((mos - mean_mos[cell]) ** 2) / max(len(mos) - len(used), 1)
        noise = max(1, np.sqrt(scatter))
        return cls(corpora, used // _BINS, count[used], mean_vmaf[used], mean_mos[used], noise)

    def total(self, values: Floats | float) -> Floats:
        return weighted_counts(self.corpus, self.count * values, self.corpora)

    def mean(self, values: Floats) -> Floats:
        return self.total(values) / np.maximum(self.total(1), 1)

    def lines(self, shape: Floats) -> tuple[Floats, Floats]:
        """Each corpus's least-squares gain and offset, as scores against `shape`."""
        centred = shape - self.mean(shape)[self.corpus]
        gain = self.total(centred * self.mos) / (self.total(centred**2) + 1e-9)
        return gain, self.mean(self.mos) - gain * self.mean(shape)


@dataclass(frozen=True)
class Alignment:
    knots: Floats
    heights: Floats
    slope: Floats  # per corpus: calibrated = slope * mos + intercept
    intercept: Floats

    def curve(self, vmaf: Floats) -> Floats:
        return np.interp(vmaf, self.knots, self.heights)

    def calibrated(self, mos: Floats, corpus: Codes) -> Floats:
        return self.slope[corpus] * mos + self.intercept[corpus]


class Axis(NamedTuple):
    """The corpora whose gain, and whose level, the common curve takes."""

    gain: Mask
    level: Mask


def align(means: Means, axis: Axis, bend: float) -> Alignment:
    """Regress each corpus's scores on the curve, and invert that line.

    Regressing the curve on the scores instead would lower every error by shrinking the scores
    towards their mean. A corpus with no rising line keeps slope 1 and intercept 0.
    """
    knots = np.linspace(means.vmaf.min(), means.vmaf.max() + 1e-6, _SEGMENTS + 1)
    heights = _heights(means, knots, bend)
    shape = np.interp(means.vmaf, knots, heights)
    gain, offset = means.lines(shape)
    rises = gain > 1e-6
    scaling = axis.gain & rises
    if not (scaling.any() and axis.level[means.corpus].any()):
        return Alignment(knots, heights * 100, np.ones(means.corpora), np.zeros(means.corpora))

    # Gains that agree are kept. Otherwise the curve is fitted to the plain scores, within bounds,
    # because an offset between corpora of different ranges would pass for a gain.
    evidence = means.total((shape - means.mean(shape)[means.corpus]) ** 2)
    rise = np.exp(np.average(np.log(gain[scaling]), weights=evidence[scaling]))
    if np.ptp(gain[scaling]) > _SAME_GAIN * rise:
        pooled = np.polyfit(shape, means.mos, 1, w=np.sqrt(means.count * scaling[means.corpus]))[0]
        rise = np.clip(pooled, _LEAST_GAIN * rise, rise)
    floor = np.average(means.mos - rise * shape, weights=means.count * axis.level[means.corpus])
    slope = rise / np.where(rises, gain, rise)
    return Alignment(
        knots, floor + rise * heights, slope, np.where(rises, floor - slope * offset, 0)
    )


def consensus(means: Means, bend: float) -> Mask | None:
    """The corpora that already agree, if they are half of all and hold a fifth of the rows."""
    everyone = np.ones(means.corpora, bool)
    alignment, rows = align(means, Axis(everyone, everyone), bend), means.total(1)
    scores = (
        np.quantile(alignment.heights, [0.2, 0.8])[:, None] - alignment.intercept
    ) / alignment.slope
    agree = np.abs(scores[:, :, None] - scores[:, None]).mean(axis=0) < _SAME_LEVEL
    most = agree[agree.sum(axis=1).argmax()]
    is_enough = most.sum() >= max(2, means.corpora / 2) and rows[most].sum() >= rows.sum() / 5
    return most if is_enough else None


def _heights(means: Means, knots: Floats, bend: float) -> Floats:
    """The curve from 0 to 1 that fits best when each corpus has its own line.

    It is a logistic whose segments may each be steeper or flatter, as far as `bend` allows.
    """

    def heights(parameters: Floats) -> Floats:
        centre, width, *bends = parameters
        steps = np.diff(expit((knots - centre) / width)) * np.exp(bends) + 1e-15
        return np.r_[0, np.cumsum(steps)] / steps.sum()

    def residuals(parameters: Floats) -> Floats:
        shape = np.interp(means.vmaf, knots, heights(parameters))
        gain, offset = means.lines(shape)
        misfit = means.mos - offset[means.corpus] - gain[means.corpus] * shape
        return np.r_[np.sqrt(means.count) * misfit / means.noise, parameters[2:] / bend]

    start, low, high = np.transpose([(60, -100, 300), (25, 5, 500), *[(0, -5, 5)] * _SEGMENTS])
    # The centre and width can trade against each other for ever, with no effect on the curve.
    fit = least_squares(residuals, start, bounds=(low, high), x_scale=high - low, ftol=1e-4)
    return heights(fit.x)
