"""Estimators for features of unknown direction. They take components and a standardised target.

Kernel ridge regression learns the most from few rows. A small neural network serves for many,
since its cost and file size do not grow with them.
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neural_network import MLPRegressor
from sklearn.utils import gen_batches

from mos_pipeline.base.onnx_graph import GraphWriter
from mos_pipeline.base.statistics import Codes, Floats, Matrix, assign_group_folds

_MAX_CENTRES = 3000
_CENTRES_PER_INPUT = 100
_GAMMAS = (0.02, 0.1, 0.3, 1)  # each is divided by the number of inputs
_ALPHAS = np.logspace(-3, 1, 9)
_TUNING_ROWS = 800  # the best kernel and noise level depend little on the number of rows
_TUNING_FOLDS = 20
_JITTER = 1e-7  # on the diagonal, for each row; keeps weights small enough to sum in float32
_KERNEL_BATCH_ROWS = 2048

_BATCH_ROWS = 256
_ROUND_ROWS = 100 * _BATCH_ROWS
_MAX_ROUNDS = 100
_PATIENCE = 15  # rounds without a new best
_AVERAGING = 0.25  # the newest round's share in the moving average
_VALIDATION_FOLDS = 10  # one of them is held out
_LEARNING_RATE = 0.003
_UNITS_PER_INPUT, _MIN_UNITS, _MAX_UNITS = 4, 16, 64  # in the first hidden layer


@dataclass(frozen=True)
class KernelRegressor:
    """A weighted sum of RBF kernels, one for each centre."""

    description: dict[str, object]
    centres: Floats
    weights: Floats
    gamma: float

    def write(self, node: GraphWriter, inputs: str) -> str:
        """Squared distances are |x|^2 - 2 x.c + |c|^2, which is one matrix product."""
        lengths = (self.centres**2).sum(axis=1)
        products = node("Gemm", inputs, 2 * self.gamma * self.centres.T, -self.gamma * lengths)
        own = node("Mul", node("ReduceSumSquare", inputs, axes=[1]), self.gamma)
        return node("MatMul", node("Exp", node("Sub", products, own)), self.weights[:, None])


def fit_kernel(inputs: Matrix, target: Floats, sources: Codes) -> KernelRegressor:
    """Tune on held-out sources, then fit all rows: with many, on sampled centres (Nystroem)."""
    order, rows = np.random.default_rng(0).permutation(len(inputs)), inputs.astype(np.float64)
    few = order[:_TUNING_ROWS]
    _, gamma, alpha = min(held_out_errors(rows[few], target[few], sources[few]))
    centres = rows[order[: min(_CENTRES_PER_INPUT * rows.shape[1], _MAX_CENTRES)]]
    gram = rbf_kernel(centres, gamma=gamma)
    if len(centres) == len(rows):
        gram, moments = gram + alpha * np.eye(len(gram)), target[order]
    else:
        gram, moments = alpha * gram + _JITTER * len(rows) * np.eye(len(gram)), np.zeros(len(gram))
        for batch in gen_batches(len(rows), _KERNEL_BATCH_ROWS):
            kernels = rbf_kernel(rows[batch], centres, gamma=gamma)
            gram += kernels.T @ kernels
            moments += target[batch] @ kernels
    weights = linalg.cho_solve(linalg.cho_factor(gram), moments)
    description = {"name": "kernel ridge", "centres": len(centres), "gamma": gamma, "alpha": alpha}
    return KernelRegressor(description, centres, weights, gamma)


def held_out_errors(
    inputs: Floats, target: Floats, sources: Codes
) -> Iterator[tuple[float, float, float]]:
    """(Mean squared error in folds by source, gamma, alpha) for each point of the grid.

    With A the inverse of the ridged kernel, a fold's held-out residuals are its block of A,
    solved against its part of A y. So one decomposition serves every fold and alpha.
    """
    blocks = assign_group_folds(sources, _TUNING_FOLDS)
    folds = [np.flatnonzero(blocks == block) for block in np.unique(blocks)]
    for gamma in np.divide(_GAMMAS, inputs.shape[1]).tolist():
        values, vectors = linalg.eigh(rbf_kernel(inputs, gamma=gamma), driver="evd")
        for alpha in _ALPHAS.tolist():
            scaled = vectors / (values + alpha)
            weights = scaled @ (target @ vectors)
            residuals = [np.linalg.solve(scaled[at] @ vectors[at].T, weights[at]) for at in folds]
            yield float(np.mean(np.concatenate(residuals) ** 2)), gamma, alpha


@dataclass(frozen=True)
class NetworkRegressor:
    """A multi-layer perceptron with two rectified hidden layers."""

    description: dict[str, object]
    parameters: list[Matrix]  # the three layers' weights, and then their biases

    def write(self, node: GraphWriter, inputs: str) -> str:
        """The layers in ONNX."""
        for layer in range(3):
            inputs = node("Relu", inputs) if layer else inputs
            inputs = node("Gemm", inputs, *self.parameters[layer::3])
        return inputs


def fit_network(inputs: Matrix, target: Floats, sources: Codes) -> NetworkRegressor:
    """Train in rounds, and keep the round that does best on a tenth of the sources.

    The weights are a moving average over the rounds, which smooths Adam's noise.
    """
    width = int(np.clip(_UNITS_PER_INPUT * inputs.shape[1], _MIN_UNITS, _MAX_UNITS))
    hidden, rng = [width, width // 2], np.random.default_rng(0)
    learner = MLPRegressor(
        hidden_layer_sizes=hidden,
        learning_rate_init=_LEARNING_RATE,
        batch_size=_BATCH_ROWS,
        shuffle=False,
        random_state=0,
    )
    held = assign_group_folds(sources, _VALIDATION_FOLDS) == 0
    seen, checked = np.flatnonzero(~held), rng.permutation(np.flatnonzero(held))[:_ROUND_ROWS]
    averages, errors = list[list[Matrix]](), list[float]()
    while len(errors) < min(int(np.argmin(errors or [0])) + _PATIENCE, _MAX_ROUNDS):
        drawn = rng.choice(seen, _ROUND_ROWS)
        learner.partial_fit(inputs[drawn], target[drawn].astype(inputs.dtype))
        newest, share = learner.coefs_ + learner.intercepts_, max(_AVERAGING, 1 / (len(errors) + 1))
        pairs = zip(averages[-1] if averages else newest, newest, strict=True)
        averages.append([old + share * (new - old) for old, new in pairs])
        judged = copy.copy(learner)
        judged.coefs_, judged.intercepts_ = averages[-1][:3], averages[-1][3:]
        errors.append(np.mean((judged.predict(inputs[checked]) - target[checked]) ** 2))
    best = int(np.argmin(errors))
    description = {"name": "network", "hidden_layers": hidden, "rounds": best + 1}
    return NetworkRegressor(description, averages[best])
