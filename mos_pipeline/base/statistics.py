"""Correlation, RMSE, and their uncertainty when rows come in clusters, such as a source's clips.

PLCC and RMSE are computed from sums, so a bootstrap adds up sums and reads the rows only once.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Matrix = NDArray[np.floating]
Codes = NDArray[np.intp]

RESAMPLES = 2000
MAX_BLOCKS = 100
_ROUNDING = 1e-12  # a variance below this share of the mean square counts as none


def weighted_counts(groups: Codes, weights: NDArray[Any] | None, size: int) -> Floats:
    """The sum of the weights in each group."""
    return np.bincount(groups, weights, size).astype(np.float64, copy=False)


def sums(x: Floats, y: Floats, groups: Codes | None = None, size: int = 0) -> Floats:
    """The count and the sums of x, y, xx, yy and xy: for each group, or for each row of x."""
    if groups is None:
        totals = np.empty((*x.shape[:-1], 6))
        totals[..., 0], totals[..., 1], totals[..., 2] = len(y), x.sum(axis=-1), y.sum()
        for place, (one, other) in enumerate([(x, x), (y, y), (x, y)], 3):
            totals[..., place] = np.einsum("...i,...i", one, other)
        return totals
    terms = (None, x, y, x * x, y * y, x * y)
    return np.stack([weighted_counts(groups, term, size) for term in terms], axis=-1)


def plcc(totals: Floats) -> Floats:
    """Pearson's correlation from `sums`; NaN where either side is constant."""
    n, x, y, xx, yy, xy = np.moveaxis(totals, -1, 0)
    spread_x, spread_y = n * xx - x * x, n * yy - y * y
    varies = (spread_x > _ROUNDING * n * xx) & (spread_y > _ROUNDING * n * yy)
    return (n * xy - x * y) / np.sqrt(np.where(varies, spread_x * spread_y, np.nan))


def rmse(totals: Floats) -> Floats:
    """The root mean square difference from `sums`."""
    n, _, _, xx, yy, xy = np.moveaxis(totals, -1, 0)
    return np.sqrt(np.maximum(xx - 2 * xy + yy, 0) / np.where(n > 0, n, np.nan))


def ranks(values: Floats) -> Floats:
    """Ranks, with ties given their mean. SROCC is the PLCC of these."""
    from scipy.stats import rankdata

    return rankdata(values)


def correlation(x: Floats, y: Floats) -> float:
    """Pearson's correlation; 0 where either side is constant, and so tells nothing."""
    if np.ptp(x) == 0 or np.ptp(y) == 0:
        return 0.0
    return float(plcc(sums(x - x.mean(), y - y.mean())).clip(-1, 1))


def slope(x: Floats, y: Floats) -> float:
    """The slope of the least-squares line of `y` on `x`; 0 where either is constant."""
    return float(correlation(x, y) * y.std() / (x.std() or 1))


def assign_group_folds(
    clusters: NDArray[np.integer], blocks: int, seed: "int | np.random.Generator" = 0
) -> Codes:
    """Each row's fold, of at most `blocks`. Clusters go to folds at random, and are never split."""
    distinct, codes = np.unique(clusters, return_inverse=True)
    return (np.random.default_rng(seed).permutation(len(distinct)) % blocks)[codes]


def jackknife_error(replicates: Floats) -> Floats:
    """An estimate's standard error, from its values with each fold left out (the last axis)."""
    return np.sqrt((replicates.shape[-1] - 1) * replicates.var(axis=-1))


# By name: the function of `sums` that gives a measure, and the transform of x and y before `sums`.
MEASURES: dict[str, tuple[Callable[[Floats], Floats], Callable[[Floats], Floats]]] = {
    "plcc": (plcc, np.asarray),
    "srocc": (plcc, ranks),
    "rmse": (rmse, np.asarray),
}


class Bootstrap:
    """Resamples whole clusters of rows, such as contents.

    More than `MAX_BLOCKS` clusters are pooled at random into that many blocks. Blocks are as
    independent as clusters, and the cost no longer depends on how many there are.
    """

    def __init__(self, clusters: NDArray[np.integer], seed: int = 0) -> None:
        rng = np.random.default_rng(seed)
        self.clusters = len(np.unique(clusters))
        self.size = min(self.clusters, MAX_BLOCKS)
        self.blocks = assign_group_folds(clusters, self.size, rng)
        self.weights = rng.multinomial(self.size, [1 / self.size] * self.size, RESAMPLES) * 1.0

    def resampled(self, x: Floats, y: Floats) -> Floats:
        """The `sums` of each resample."""
        return self.weights @ sums(x, y, self.blocks, self.size)

    def interval(self, replicates: Floats) -> tuple[float, float]:
        """A 95% percentile interval, widened for few clusters as Student's t is."""
        from scipy.special import ndtr, stdtrit

        finite = replicates[np.isfinite(replicates)]
        if self.size < 2 or not len(finite):
            return np.nan, np.nan
        tail = ndtr(np.sqrt(self.size / (self.size - 1)) * stdtrit(self.size - 1, 0.025))
        low, high = np.quantile(finite, [tail, 1 - tail])
        return float(low), float(high)
