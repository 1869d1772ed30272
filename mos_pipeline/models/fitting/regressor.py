"""Fitting an ONNX model from raw features to a target, alone or in folds.

Every prediction comes from the ONNX graph, so held-out scores are those of the file itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from onnx import TensorProto
from sklearn.utils.extmath import randomized_svd
from threadpoolctl import threadpool_limits

from mos_pipeline.base.inference import open_session
from mos_pipeline.base.onnx_graph import INPUT, GraphWriter
from mos_pipeline.base.parallel import WORKERS, ordered_map, with_progress
from mos_pipeline.base.statistics import Codes, Floats, Matrix, assign_group_folds
from mos_pipeline.manifest import SUBJECTIVE_TARGETS
from mos_pipeline.models import GRAPH_NAME, direction
from mos_pipeline.models.fitting import estimators
from mos_pipeline.models.fitting.curve import fit_curve
from mos_pipeline.readers import cells
from mos_pipeline.video.no_reference import DAMAGE, PLAIN, block_of

Fold = tuple[Codes, Codes]  # the rows to fit, and the rows to predict

FOLDS = 5
_FEW_SOURCES = 50  # below this, a kernel learns the sources and not their quality
_STRONGEST = 16  # the most features of unknown direction in a curve
_CLEAR_PLCC = 0.5  # from which a feature of unknown direction keeps the one that it shows alone
_MANY_FEATURES = 100  # above this, the strongest are a block of their own
_STRONGEST_WEIGHT = 0.3  # of that block, where every other block has 1
_MAX_KERNEL_ROWS = 20_000
_MAX_FITS_AT_ONCE = 4  # each holds a kernel matrix, or its inputs
_SAMPLE_VALUES, _MIN_SAMPLE_ROWS = 3_000_000, 2000  # to fit the preprocessor on
_BATCH_VALUES, _MAX_BATCH_ROWS = 2**20, 4096
_TAIL = 0.005
_NEGLIGIBLE_IQR = 1e-6  # as a share of the feature's range
_MAX_COMPONENTS = 384
_WHITENING_POWER = -0.3  # full whitening, at -0.5, would raise noise to the level of the signal
_VARIANCE_FLOOR = 0.05
_USUAL_DAMAGE = 0.9  # the quantile in training, up to which damage is left to the labels alone
_SOFT_FLOOR = 5  # points


@dataclass(frozen=True)
class Preprocessor:
    """Fills gaps with the median, and compresses tails with asinh. It keeps each feature's order.

    Values are clipped to the central 99% of training values, widened by its own width on each side,
    so that an outlier can spoil neither the fit nor a prediction.
    """

    median: Matrix
    low: Matrix
    high: Matrix
    width: Matrix  # asinh is nearly linear this far from the median
    largest: Matrix  # what is larger is a gap. A fidelity feature may be infinite, as PSNR is.

    @classmethod
    def fit(cls, rows: Matrix, is_fidelity: cells.Mask) -> Self:
        """Learn from training rows. A feature with no value in them has no effect."""
        is_known = np.isfinite(rows)
        ordered = np.sort(np.where(is_known, rows, np.nan).T.copy())  # gaps come last
        shares = [_TAIL, 0.25, 0.5, 0.75, 1 - _TAIL]
        places = np.outer(is_known.sum(axis=0) - 1, shares).round().astype(np.intp)
        quantiles = np.nan_to_num(np.take_along_axis(ordered, places, 1).astype(np.float64))
        least, lower, median, upper, most = quantiles.T
        span, iqr, limit = most - least, upper - lower, np.finfo(np.float32).max
        width = np.select([iqr > _NEGLIGIBLE_IQR * span, span > 0], [2 * iqr, span], 1)
        parts = np.clip([median, least - span, most + span, width], -limit, limit)
        return cls(*np.vstack([parts, np.where(is_fidelity, np.inf, limit)]).astype(np.float32))

    def fill(self, rows: Matrix, at: int | slice = slice(None)) -> Matrix:
        """The rows, or the values of the feature `at`, with no gap and no wild value."""
        filled = np.where(np.abs(rows) <= self.largest[at], rows, self.median[at])
        return filled.clip(self.low[at], self.high[at])

    def transform(self, rows: Matrix) -> Matrix:
        """The filled rows, compressed."""
        return np.arcsinh((self.fill(rows) - self.median) / self.width)

    def write(self, node: GraphWriter) -> str:
        """`transform` in ONNX. Its Asinh is slow, so that is spelled with a logarithm."""
        is_known = node("LessOrEqual", node("Abs", INPUT), self.largest)
        filled = node("Where", is_known, INPUT, self.median)
        clipped = node("Min", node("Max", filled, self.low), self.high)
        x = node("Div", node("Sub", clipped, self.median), self.width)
        root = node("Sqrt", node("Add", node("Mul", x, x), 1))
        return node("Mul", node("Sign", x), node("Log", node("Add", node("Abs", x), root)))


@dataclass(frozen=True)
class Regressor:
    """A fitted model."""

    onnx: bytes
    description: dict[str, object]  # what the model's JSON says of its estimators
    preprocessor: Preprocessor
    is_used: cells.Mask  # whether each feature has any effect

    @classmethod
    def fit(
        cls,
        rows: Matrix,
        target: Floats,
        sources: Codes,
        features: Sequence[str] = (),
        target_name: str = "mos",
        at: Codes | None = None,
    ) -> Self:
        """Fit float32 rows, tuning on held-out sources; with a single source, on held-out rows.

        Fidelity features, and with few sources the strongest others, go into a monotone curve. A
        kernel or a network learns from the rest, and never sees a fidelity feature. The names
        tell which is which. Only the rows `at` are used, which spares a copy of them.
        """
        at = np.arange(len(rows)) if at is None else at
        target, sources = target[at], sources[at] if np.ptp(sources[at]) else at
        limits = 0 if target.min() >= 0 else -np.inf, 100 if target.max() <= 100 else np.inf
        node, names = GraphWriter(), features or [""] * rows.shape[1]
        is_subjective = target_name in SUBJECTIVE_TARGETS
        damage = [n for n, name in enumerate(names) if name in DAMAGE and is_subjective]
        if damage:  # What is learned makes up for the penalty wherever the labels disagree with it.
            points, penalty = _penalty(node, rows[:, damage][at], damage, names)
            target = target + points
        mean, std = float(target.mean()), float(target.std()) or 1.0
        target = (target - mean) / std
        is_metric = bool(direction(target_name))
        directions = np.array([*map(direction, names)]) * (is_subjective or direction(target_name))

        size = max(_SAMPLE_VALUES // rows.shape[1], _MIN_SAMPLE_ROWS)
        drawn = np.random.default_rng(0).permutation(len(at))[:size]
        preprocessor = Preprocessor.fit(sample := rows[at[drawn]], directions != 0)
        sample = preprocessor.transform(sample)
        centre, spread = sample.mean(axis=0, dtype=float), sample.std(axis=0, dtype=float)
        scale = 1 / np.where(spread > 0, spread, np.inf)
        sample = (sample - centre.astype(np.float32)) * scale.astype(np.float32)
        plccs = target[drawn].astype(np.float32) @ sample / len(drawn)
        strength = plccs**2

        terms, descriptions = list[str](), list[dict[str, object]]()
        compressed = preprocessor.write(node)

        def inputs_along(axes: Floats) -> tuple[Matrix, str]:
            """The training rows along these axes of the standardised features, and in ONNX."""
            projection = (axes * scale[:, None]).astype(np.float32)
            offset = (centre @ projection).astype(np.float32)
            parts = [preprocessor.transform(rows[each]) @ projection for each in _batches(at, rows)]
            return np.concatenate(parts) - offset, node("Gemm", compressed, projection, -offset)

        others, is_used = (directions == 0) & (spread > 0), np.zeros(len(names), bool)
        is_few = len(np.unique(sources)) < _FEW_SOURCES
        pooled = _pooled(names, strength, len(drawn), is_few=is_few)
        single = others & ~(pooled & is_few)
        strongest = _strongest(strength, single, len(drawn))
        if directions.any() or (is_few and single.any()) or not others.any():
            used = np.flatnonzero(strongest | (directions != 0) if spread.any() else spread == 0)
            inputs, written = inputs_along(np.arange(len(names))[:, None] == used)
            signs = np.where(directions, directions, np.sign(plccs) * (abs(plccs) >= _CLEAR_PLCC))
            curve = fit_curve(inputs, target, sources, signs[used], may_fall=is_metric)
            terms.append(curve.write(node, written))
            descriptions.append(curve.description)
            is_used[used] = (abs(curve.hidden) @ curve.outputs + abs(curve.line))[:-1] > 0
            target = target - curve.predict(inputs)
        if not terms or others.sum() > min(single.sum(), _STRONGEST):
            weights, power = 1.0 * others, _WHITENING_POWER
            if others.sum() > _MANY_FEATURES:  # whitening would undo these weights
                weights, power = _block_weights(names, pooled, others, strongest * strength**2), 0
            inputs, written = inputs_along(_principal_axes(sample, weights, power))
            fit = estimators.fit_network if len(at) > _MAX_KERNEL_ROWS else estimators.fit_kernel
            estimator = fit(inputs, target, sources)
            terms.append(estimator.write(node, written))
            descriptions.append(estimator.description)
            is_used |= others
        score = node("Add", node("Mul", node("Sum", *terms), std), mean)
        if damage:  # A hard floor would give all badly damaged clips the same score.
            score = node("Div", node("Sub", score, penalty), _SOFT_FLOOR)
            score, is_used[damage] = node("Mul", node("Softplus", score), _SOFT_FLOOR), True
        score = node("Clip", score, *limits)
        description = descriptions[0] | ({"plus": descriptions[1]} if descriptions[1:] else {})
        onnx = node.finish(GRAPH_NAME, score, [None, len(names)], [None, 1])
        return cls(onnx, description, preprocessor, is_used)

    def predict(self, rows: Matrix, at: Codes) -> Floats:
        """The target of the float32 rows `at`. Any value may be missing."""
        scores = [self._session.run(None, {INPUT: rows[each]})[0] for each in _batches(at, rows)]
        return np.concatenate(scores, dtype=np.float64).ravel()

    @cached_property
    def _session(self) -> Any:
        return open_session(self.onnx)


def _penalty(
    node: GraphWriter, values: Matrix, columns: list[int], names: Sequence[str]
) -> tuple[Floats, str]:
    """The points that unusual damage costs each training row, and the same in ONNX.

    Labels with no noise or coarse encodes in them would teach a model to take both for detail.
    """
    costs = np.array([DAMAGE[names[column]] for column in columns])
    usual = np.nanquantile(np.where(np.isfinite(values), values, np.nan), _USUAL_DAMAGE, axis=0)
    points = np.nan_to_num(values - usual, posinf=0).clip(0) @ costs
    taken = node("Gather", INPUT, node("Cast", columns, to=TensorProto.INT64), axis=1)
    excess = node("Sub", taken, usual)
    known = node("Where", node("Less", excess, np.inf), node("Relu", excess), 0)
    return points, node("MatMul", known, costs[:, None])


def _batches(at: Codes, rows: Matrix) -> list[Codes]:
    size = np.clip(_BATCH_VALUES // rows.shape[1], 1, _MAX_BATCH_ROWS)
    return np.split(at, range(size, len(at), size))


def _strongest(strength: Matrix, among: cells.Mask, rows: int) -> cells.Mask:
    """All of a few features. Of more, the best and those that chance alone would not explain."""
    if among.sum() <= _STRONGEST:
        return among
    ordered = np.sort(strength[among])
    chance = 2 * np.log(len(ordered)) / rows  # the largest squared correlation of mere noise
    return among & (strength >= np.clip(chance, ordered[-_STRONGEST], ordered[-1]))


def _pooled(names: Sequence[str], strength: Matrix, rows: int, *, is_few: bool) -> cells.Mask:
    """The features that count only together: the backbone's, of which some fit any scores.

    With few sources, size and motion mostly tell the sources apart. Then they are pooled too,
    unless they follow the scores by more than chance.
    """
    is_weak = is_few & (strength < 2 * np.log(len(PLAIN)) / rows)
    return np.array([bool(block_of(name)) for name in names]) | (np.isin(names, PLAIN) & is_weak)


def _block_weights(
    names: Sequence[str], pooled: cells.Mask, used: cells.Mask, strongest: Matrix
) -> Floats:
    """The backbone weighs as much as all other features, however many columns each has.

    `DAMAGE` counts with it. With more weight, a kernel would undo the penalty far from any label.
    """
    in_backbone = pooled | np.isin(names, [*DAMAGE])
    blocks = (used & in_backbone, used & ~in_backbone)
    weights = sum(block / max(block.sum(), 1) for block in blocks)
    return weights + _STRONGEST_WEIGHT * strongest / (strongest.sum() or 1)


def _principal_axes(sample: Matrix, weights: Floats, power: float) -> Floats:
    """From standardised features to partly whitened components, whose mean square is 1."""
    roots, count = np.sqrt(weights), min(len(sample), np.count_nonzero(weights), _MAX_COMPONENTS)
    weighted = sample * roots.astype(np.float32)
    _, lengths, axes = randomized_svd(weighted, count, n_iter=1, random_state=0)
    variance = lengths.astype(np.float64) ** 2 / len(sample)
    factors = (variance + _VARIANCE_FLOOR) ** power
    return roots[:, None] * axes.T * factors / np.sqrt(np.mean(variance * factors**2))


def source_folds(sources: Codes, at: Codes | None = None) -> list[Fold]:
    """`FOLDS` folds of all rows, or of those `at`, each of whole sources.

    Under two sources a fold, each source is a fold: else the result depends on which are paired.
    """
    at = np.arange(len(sources)) if at is None else at
    count = len(np.unique(sources[at]))
    fold = assign_group_folds(sources[at], count if count < 2 * FOLDS else FOLDS)
    return [(at[fold != n], at[fold == n]) for n in np.unique(fold)]


def fit_folds(
    rows: Matrix,
    target: Floats,
    sources: Codes,
    folds: Sequence[Fold],
    features: Sequence[str] = (),
    target_name: str = "mos",
) -> list[Regressor]:
    """A model for each fold, tuned and fitted afresh.

    BLAS gets one thread: more would sum in another order, and make digits depend on the machine.
    """

    def fit(fold: Fold) -> Regressor:
        return Regressor.fit(rows, target, sources, features, target_name, fold[0])

    with threadpool_limits(1):
        fits = ordered_map(fit, folds, min(WORKERS, _MAX_FITS_AT_ONCE))
        return list(with_progress(fits, "models fitted", total=len(folds)))


def predict_folds(models: Sequence[Regressor], folds: Sequence[Fold], rows: Matrix) -> Floats:
    """Each row's prediction by the model of its fold; NaN if it is in none."""
    predictions = np.full(len(rows), np.nan)
    for model, (_, unseen) in zip(models, folds, strict=True):
        predictions[unseen] = model.predict(rows, unseen)
    return predictions
