"""One logistic curve of VMAF, and for each corpus the line that puts its scores on that curve."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares
from scipy.special import expit

from mos_pipeline.base.statistics import Codes, Floats, sums

_AGREEMENT = 2  # points by which the lines of corpora that agree may differ
_SPREAD_CHANGE = 0.08  # the most by which the pooled spread may change
_VMAF_BINS = 101


@dataclass(frozen=True)
class Alignment:
    centre: float
    width: float
    floor: float
    rise: float
    slope: Floats  # per corpus: calibrated = slope * mos + intercept
    intercept: Floats

    def curve(self, vmaf: Floats) -> Floats:
        return self.floor + self.rise * expit((vmaf - self.centre) / self.width)

    def calibrated(self, mos: Floats, corpus: Codes) -> Floats:
        return self.slope[corpus] * mos + self.intercept[corpus]


def align(vmaf: Floats, mos: Floats, corpus: Codes, corpora: int) -> Alignment:
    """Regress each corpus's scores on the curve, and invert that line.

    Regressing the curve on the scores instead would lower every error by shrinking the scores
    towards their mean. A corpus that cannot be fitted keeps slope 1 and intercept 0.
    """
    centre, width = _shape(vmaf, mos, corpus, corpora)
    shape = expit((vmaf - centre) / width)
    totals = sums(shape, mos, corpus, corpora)
    gain, offset = _lines(totals)
    fitted = gain > 0
    if not fitted.any():
        return Alignment(centre, width, mos.mean(), 0, np.ones(corpora), np.zeros(corpora))

    # The common axis is that of the corpora that agree, if half do; else of all together.
    ends = np.quantile(shape, [0.1, 0.9])
    lines = offset[:, None] + gain[:, None] * ends
    agrees = np.abs(lines[:, None] - lines[None]).mean(axis=-1) < _AGREEMENT
    majority = agrees[agrees.sum(axis=1).argmax()]
    has_majority = majority.sum() >= max(2, fitted.sum() / 2)
    rise, floor = _lines(totals[majority if has_majority else fitted].sum(axis=0))
    rows = fitted[corpus]
    if not has_majority:
        on_shape = ((mos - offset[corpus]) / gain[corpus])[rows]
        same_spread = mos[rows].std() / on_shape.std()
        rise = np.clip(rise, *(same_spread * (1 + np.array([-1, 1]) * _SPREAD_CHANGE)))
        floor = mos[rows].mean() - rise * on_shape.mean()
    slope = np.where(fitted, rise / gain, 1)
    intercept = np.where(fitted, floor - slope * offset, 0)
    return Alignment(centre, width, float(floor), float(rise), slope, intercept)


def _lines(totals: Floats) -> tuple[Floats, Floats]:
    """Least-squares slope and intercept from `sums`; NaN where there is no rising line."""
    n, x, y, xx, _, xy = np.moveaxis(totals, -1, 0)
    spread, covariance = n * xx - x * x, n * xy - x * y
    slope = covariance / np.where((spread > 1e-12 * n * xx) & (covariance > 0), spread, np.nan)
    return slope, (y - slope * x) / np.maximum(n, 1)


def _shape(vmaf: Floats, mos: Floats, corpus: Codes, corpora: int) -> tuple[float, float]:
    """The logistic's centre and width that fit best when each corpus has its own line."""
    cell = corpus * _VMAF_BINS + np.clip(vmaf, 0, 100).astype(int)
    counts = np.bincount(cell)
    used = np.flatnonzero(counts)
    n, owner = counts[used], used // _VMAF_BINS
    x, y = (np.bincount(cell, values)[used] / n for values in (vmaf, mos))

    def centred(values: Floats) -> Floats:
        total = np.bincount(owner, n, corpora)
        return values - (np.bincount(owner, n * values, corpora) / np.maximum(total, 1))[owner]

    def residuals(parameters: Floats) -> Floats:
        shape, scores = centred(expit((x - parameters[0]) / parameters[1])), centred(y)
        gain = np.bincount(owner, n * shape * scores) / (np.bincount(owner, n * shape**2) + 1e-300)
        return np.sqrt(n) * (scores - gain[owner] * shape)

    centre, width = least_squares(residuals, [60, 25], bounds=([-100, 3], [300, 500])).x
    return float(centre), float(width)
