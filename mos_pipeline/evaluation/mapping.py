"""Rising curves from a predictor's units to scores, fitted by least squares (ITU-T P.1401)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares, nnls
from scipy.special import expit

from mos_pipeline.base.statistics import Floats

_FLAT_PLACES = 2001  # where along its range a cubic may level off
_BINS_PER_DEVIATION = 200
_LOGISTIC_STARTS = (0.2, 0.5, 0.8)  # quantiles of the predictor to try as the midpoint


@dataclass(frozen=True)
class Mapping:
    """A family of curves. Its `fit` takes a predictor on 0-1, and gives the fitted values."""

    name: str
    parameters: int
    fit: Callable[[Floats, Floats], Floats]

    def apply(self, predictor: Floats, scores: Floats) -> Floats:
        """The predictor in the units of the scores. It never falls where the predictor rises."""
        if np.ptp(predictor) == 0:
            return np.full(len(scores), scores.mean())
        return self.fit((predictor - predictor.min()) / np.ptp(predictor), scores)


def _line(x: Floats, scores: Floats, weights: Floats | None = None) -> Floats:
    centred, mean = x - np.average(x, weights=weights), np.average(scores, weights=weights)
    spread, trend = (np.average(centred * y, weights=weights) for y in (centred, scores - mean))
    return mean + (max(trend, 0) / spread if np.ptp(x) else 0) * centred


def _cubic(x: Floats, scores: Floats) -> Floats:
    """The best cubic whose slope is nowhere negative on 0-1, not only at the data.

    Such a slope is a non-negative mix of x(1 - x) and of squares (x - r)^2 with r on 0-1, so
    non-negative least squares over their integrals finds it, with no search that could fail.
    """
    powers = np.column_stack([x, x**2, x**3])
    powers -= powers.mean(axis=0)
    r = np.linspace(0, 1, _FLAT_PLACES)
    shapes = np.column_stack([[0, 1 / 2, -1 / 3], [r**2, -r, np.full_like(r, 1 / 3)]])
    basis, triangle = np.linalg.qr(powers)
    mix, _ = nnls(triangle @ shapes, basis.T @ (scores - scores.mean()))
    return scores.mean() + powers @ (shapes @ mix)


def _logistic(x: Floats, scores: Floats) -> Floats:
    """Four parameters: the midpoint and steepness are searched, and the two levels follow.

    The search runs on the means of narrow bins, so its cost does not grow with the clips.
    """
    bins = np.unique(np.round(x / x.std() * _BINS_PER_DEVIATION), return_inverse=True)[1]
    counts = np.bincount(bins).astype(np.float64)
    places, means = np.bincount(bins, x) / counts, np.bincount(bins, scores) / counts

    def rise(shape: Floats, at: Floats) -> Floats:
        return expit((at - shape[0]) * np.exp(shape[1]))

    def residuals(shape: Floats) -> Floats:
        return (_line(rise(shape, places), means, counts) - means) * np.sqrt(counts)

    steepness = -np.log(x.std())
    bounds = [-3, steepness - 6], [4, steepness + 4]
    starts = ([middle, steepness] for middle in np.quantile(x, _LOGISTIC_STARTS))
    fits = (least_squares(residuals, start, bounds=bounds) for start in starts)
    return _line(rise(min(fits, key=lambda fit: fit.cost).x, x), scores)


LINEAR = Mapping("linear", 2, _line)
MAPPINGS = {
    mapping.name: mapping
    for mapping in (Mapping("cubic", 4, _cubic), Mapping("logistic", 4, _logistic), LINEAR)
}
