"""A smooth curve of a few features, which never falls as a fidelity feature improves.

It is a line plus a few tanh units. The units' outputs are added with weights of at least 0, and
each weight of a feature has the sign of its `direction`, so the curve is monotone everywhere.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import optimize, special

from mos_pipeline.base.onnx_graph import GraphWriter
from mos_pipeline.base.statistics import Codes, Floats, Matrix, assign_group_folds, weighted_counts

_UNITS = 8
_RIDGE = 0.02  # on the units' weights, against the sum of squared errors
# On the logistic's weights, for each source. An unknown direction takes more evidence.
_LOGISTIC_RIDGE, _UNDIRECTED_RIDGE = 0.12, 1.2
_ITERATIONS = 200
_FITTED_ROWS, _TRIAL_ROWS = 20_000, 2000
_TRIAL_FOLDS = 3
_CONFIDENCE = 0.975  # that a freer curve does better on a new source, before it is preferred


@dataclass(frozen=True)
class CurveRegressor:
    """tanh(x `hidden`) `outputs` + x `line`, where x is the inputs and then a 1."""

    description: dict[str, object]
    hidden: Floats
    outputs: Floats
    line: Floats

    def predict(self, inputs: Matrix) -> Floats:
        """The standardised target of each row."""
        rows = _with_ones(inputs)
        return np.tanh(rows @ self.hidden) @ self.outputs + rows @ self.line

    def write(self, node: GraphWriter, inputs: str) -> str:
        """`predict` in ONNX."""
        units = node("Tanh", node("Gemm", inputs, self.hidden[:-1], self.hidden[-1]))
        line = node("Gemm", inputs, self.line[:-1, None], self.line[-1:])
        return node("Gemm", units, self.outputs[:, None], line)


Fitter = Callable[[Matrix, Floats, Codes], CurveRegressor]


def fit_curve(
    inputs: Matrix, target: Floats, sources: Codes, directions: Floats, *, may_fall: bool
) -> CurveRegressor:
    """The plainest curve that no freer one clearly beats on held-out sources.

    To imitate a metric, a curve `may_fall` against the directions, as that metric may. It has no
    noise to be misled by, so there any gain counts.
    """
    fitters: list[Fitter] = [partial(_logistic, directions), partial(_network, directions)]
    if may_fall and directions.any():
        fitters.append(partial(_network, 0 * directions))
    order = np.random.default_rng(0).permutation(len(inputs))
    trial, fitted = (
        (inputs[at], target[at], sources[at]) for at in (order[:_TRIAL_ROWS], order[:_FITTED_ROWS])
    )
    errors, best = [_log_errors_by_source(fit, *trial) for fit in fitters], 0
    for rival in range(1, len(fitters)):
        gains = errors[best] - errors[rival]
        margin = 0 if may_fall else special.stdtrit(len(gains) - 1, _CONFIDENCE) * gains.std(ddof=1)
        best = rival if gains.mean() * np.sqrt(len(gains)) > margin else best
    return fitters[best](*fitted)


def _log_errors_by_source(fit: Fitter, inputs: Matrix, target: Floats, sources: Codes) -> Floats:
    folds, squares = assign_group_folds(sources, _TRIAL_FOLDS), np.zeros(len(target))
    for held in (folds == fold for fold in np.unique(folds)):
        curve = fit(inputs[~held], target[~held], sources[~held])
        squares[held] = (curve.predict(inputs[held]) - target[held]) ** 2
    codes = np.unique(sources, return_inverse=True)[1]
    return np.log(weighted_counts(codes, squares, 0) + np.finfo(float).tiny)


def _logistic(directions: Floats, inputs: Matrix, target: Floats, sources: Codes) -> CurveRegressor:
    """The mean of a line on the best single feature, and a logistic of a weighted sum of all."""
    centred, variance = inputs - inputs.mean(axis=0), inputs.var(axis=0)
    slopes = target @ centred / len(target) / np.where(variance > 0, variance, np.inf)
    slopes[slopes * directions < 0] = 0
    best, line = int(np.argmax(slopes**2 * variance)), np.zeros(len(slopes) + 1)
    line[[best, -1]] = slopes[best], target.mean() - slopes[best] * inputs[:, best].mean()

    ridge = np.append(np.where(directions, _LOGISTIC_RIDGE, _UNDIRECTED_RIDGE), 0)
    ridge[best] = _LOGISTIC_RIDGE
    ridge /= len(np.unique(sources))
    rows, half = _with_ones(inputs), np.ptp(target) / 2
    middle = target.min() + half

    def loss(weights: Floats) -> tuple[float, Floats]:
        unit = np.tanh(rows @ weights)
        errors = middle + half * unit - target
        slope = half * (errors * (1 - unit**2)) @ rows / len(rows)
        return np.mean(errors**2) + ridge @ weights**2, 2 * (slope + ridge * weights)

    weights = _minimise(loss, np.zeros(len(ridge)), np.append(directions, 0))
    line[-1] += middle
    description: dict[str, object] = {"name": "line and logistic"}
    return CurveRegressor(description, weights[:, None], np.array([half / 2]), line / 2)


def _network(directions: Floats, inputs: Matrix, target: Floats, _: Codes) -> CurveRegressor:
    """All weights by least squares. The units start out spread along the features' own line."""
    rows, signs = _with_ones(inputs), np.append(directions, 0)
    name = "monotone network" if directions.any() else "smooth network"

    def curve(weights: Floats) -> CurveRegressor:
        hidden, outputs, line = np.split(weights, [len(signs) * _UNITS, -len(signs)])
        return CurveRegressor({"name": name}, hidden.reshape(-1, _UNITS), outputs, line)

    def loss(weights: Floats) -> tuple[float, Floats]:
        now, ridged = curve(weights), weights[: -len(signs)]
        units = np.tanh(rows @ now.hidden)
        errors = units @ now.outputs + rows @ now.line - target
        inner = (rows.T * errors) @ (1 - units**2) * now.outputs
        slope = np.append(inner, errors @ units) + _RIDGE * ridged
        total = float(errors @ errors + _RIDGE * ridged @ ridged)
        return total, 2 * np.append(slope, errors @ rows)

    hidden = np.abs(np.random.default_rng(0).normal(size=(len(signs), _UNITS))) / len(signs)
    hidden *= np.sign(target @ rows)[:, None]
    hidden[-1] = np.linspace(-2, 2, _UNITS)
    start = np.concatenate([hidden.ravel(), np.full(_UNITS, 1 / _UNITS), 0 * signs])
    all_signs = np.concatenate([signs.repeat(_UNITS), np.ones(_UNITS), signs])
    return curve(_minimise(loss, start, all_signs))


def _minimise(
    loss: Callable[[Floats], tuple[float, Floats]], start: Floats, signs: Floats
) -> Floats:
    """The weights with the least loss, among those that have these signs; 0 allows either."""
    bounds = optimize.Bounds(np.where(signs > 0, 0, -np.inf), np.where(signs < 0, 0, np.inf))
    options = {"maxiter": _ITERATIONS, "ftol": 0}  # one short step along a bound is not the end
    return optimize.minimize(loss, start, jac=True, bounds=bounds, options=options).x


def _with_ones(inputs: Matrix) -> Floats:
    return np.column_stack([inputs, np.ones(len(inputs))])
