"""Ranking a model's features, once it is clear that the model fits the data."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.statistics import Bootstrap, Matrix
from mos_pipeline.dataset.examples import Clips
from mos_pipeline.importance import StudyOutcome, TooLittleData
from mos_pipeline.importance.permutation import (
    STRONG_CORRELATION,
    Effects,
    Experiment,
    Predict,
    Shuffle,
    correlated_groups,
    expected_values,
)
from mos_pipeline.importance.sample import ENOUGH_ROWS, StudySample, draw_sample
from mos_pipeline.manifest import Study
from mos_pipeline.models.loading import LoadedModel
from mos_pipeline.models.onnx_model import BATCH_ROWS
from mos_pipeline.store.inputs import Inputs
from mos_pipeline.video.no_reference import block_of

FEW_CLUSTERS = 10  # below which a bootstrap's intervals cannot be trusted
_LARGE_ERROR = 0.3  # RMSE, in deviations of the target
_FAR_MEAN = 1.0  # in the deviations that the model's JSON gives
_FAR_SPREAD = 2.0  # as a ratio, either way
_BATCH_EFFECT = 1e-3  # in deviations of the prediction
COLUMNS = [
    *("rank", "feature", "baseline_plcc", "permuted_plcc", "drop", "drop_std"),
    *("drop_low", "drop_high", "rmse_increase", "conditional_drop"),
]


@dataclass(frozen=True)
class Importance:
    """A study's tables, ranked by drop."""

    features: pd.DataFrame
    groups: pd.DataFrame | None  # None without diagnostics
    outcome: StudyOutcome


def run_study(
    study: Study, inputs: Inputs, clips: Clips | None = None, built: LoadedModel | None = None
) -> Importance:
    """Rank a model's features by how far shuffling each lowers its PLCC with the target.

    Args:
        study: the settings, as under `studies` in a manifest.
        inputs: the folder that the study's paths start from.
        clips: the corpus, for a study with no table, with a split, or against people's scores.
        built: a loaded model to study, in place of the file that the study names.

    Returns:
        `features` and `groups`, as data frames with the columns of `importance/<study>.csv`, and
        `outcome`, with the counters and warnings.

    Raises:
        Refusal: if the inputs cannot be used, or the model does not predict the target.
    """
    try:
        outcome = StudyOutcome()
        return rank_features(study, draw_sample(study, inputs, outcome, clips, built), outcome)
    except TooLittleData:
        if not (clips and built and built.target == study.target) or study.table:
            raise
        return _out_of_fold(study, inputs, clips, built)


def _out_of_fold(study: Study, inputs: Inputs, clips: Clips, built: LoadedModel) -> Importance:
    """Study a built model's training rows, each scored by a refit that never saw its source."""
    from mos_pipeline.models.fitting.regressor import fit_folds, predict_folds, source_folds

    size = BATCH_ROWS if study.sample == "all" else min(study.sample, BATCH_ROWS)  # one chunk
    study, outcome = study.model_copy(update={"sample": size}), StudyOutcome()
    sample = draw_sample(study, inputs, outcome, clips, built, for_fitting=True)
    folds = source_folds(sources := sample.clusters)
    fits = fit_folds(sample.rows, sample.target, sources, folds, built.columns, study.target)
    outcome.rows_used += (
        f" The test split has too few, so {study.model} was refitted in {len(fits)} folds, and "
        "each row is scored by the fit that left out its source."
    )
    return rank_features(study, sample, outcome, partial(predict_folds, fits, folds))


def rank_features(
    study: Study, sample: StudySample, outcome: StudyOutcome, predict: Predict | None = None
) -> Importance:
    """Shuffle each feature and group of a sample. Facts and warnings are added to `outcome`."""
    with np.errstate(invalid="ignore", over="ignore"):
        rows = sample.model.prepare(sample.rows, sample.target)
        experiment = Experiment(predict or sample.model.predict, rows, sample.target)
    _require_sound_baseline(study, sample, experiment)
    outcome.warnings += _mismatches(study, sample, experiment, rows)
    outcome.facts |= {"baseline_plcc": experiment.plcc, "baseline_rmse": experiment.rmse}
    groups = _groups(study, sample, outcome) if study.diagnostics else {}
    names, sets = [*sample.blocks, *groups], [*sample.blocks.values(), *groups.values()]
    bootstrap = Bootstrap(sample.clusters, study.seed) if study.diagnostics else None

    def measure(shuffles: Iterable[Shuffle], bootstrap: Bootstrap | None = None) -> Effects:
        with np.errstate(invalid="ignore", over="ignore"):
            effects = experiment.effects(list(shuffles), study.repeats, bootstrap)
        for broken in np.flatnonzero(~np.isfinite(effects.rmse_increases).all(axis=1)):
            raise Refusal(
                f"{sample.model.name} returns NaN or infinity when {names[broken]} is shuffled, "
                "so its importance is undefined. Make the model safe for such rows."
            )
        return effects

    effects = measure(map(Shuffle, sets), bootstrap)
    drops = effects.drops.mean(axis=1)
    baseline = np.full(len(sets), experiment.plcc)
    columns = [np.array(names), baseline, baseline - drops, drops, effects.drops.std(axis=1)]
    if bootstrap:
        low, high = np.transpose(effects.intervals)
        conditional = np.full(len(sets), np.nan)
        if len(sample.blocks) == rows.shape[1]:  # thousands of columns would predict any block
            shuffles = map(Shuffle, sets, expected_values(rows, sets))
            conditional = measure(shuffles).drops.mean(axis=1)
        increases = effects.rmse_increases.mean(axis=1)
        columns += [np.minimum(low, drops), np.maximum(high, drops), increases, conditional]
        over = f"{bootstrap.clusters:,} {sample.cluster_name}"
        outcome.facts["intervals"] = f"95% bootstrap over {over}"
        if bootstrap.clusters < FEW_CLUSTERS:
            outcome.warnings.append(f"With only {over}, do not rely on the intervals.")

    def ranked(part: slice) -> pd.DataFrame:
        order = part.start + np.argsort(-drops[part], kind="stable")
        ordered = (column[order] for column in columns)
        return pd.DataFrame(dict(zip(COLUMNS, [np.arange(len(order)) + 1, *ordered], strict=False)))

    ranking = ranked(slice(0, len(sample.blocks)))
    outcome.facts["verdict"] = _verdict(ranking)
    return Importance(ranking, bootstrap and ranked(slice(len(sample.blocks), None)), outcome)


def _verdict(ranking: pd.DataFrame) -> str:
    """The feature with the largest drop, and those whose intervals reach its own."""
    top = ranking.iloc[0]
    said = f"Shuffling {top['feature']} lowers the PLCC most, by {top['drop']:.3f}"
    if "drop_low" not in ranking:
        return f"{said}."
    close = some(ranking["feature"][1:][ranking["drop_high"][1:] >= top["drop_low"]], 3)
    overlap = f", which overlaps that of {close}" if close else ""
    return f"{said} (95% interval {top['drop_low']:.3f} to {top['drop_high']:.3f}{overlap})."


def _groups(study: Study, sample: StudySample, outcome: StudyOutcome) -> Mapping[str, list[int]]:
    if study.groups:
        outcome.feature_sets = dict(study.groups)
        return sample.positions("groups", study.groups)
    singles = {name: block[0] for name, block in sample.blocks.items() if len(block) == 1}
    found = correlated_groups(sample.rows[:, list(singles.values())])
    sets = (np.take(list(singles), group).tolist() for group in found)
    outcome.feature_sets = {"+".join(names): names for names in sets}
    groups = sample.positions("groups", outcome.feature_sets)
    outcome.facts["grouping"] = (
        f"No groups were given, so features correlated at {STRONG_CORRELATION} or more were "
        f"grouped: {', '.join(groups) or 'none are'}."
    ) + " A whole layer of the backbone is one row." * any(map(block_of, sample.model.columns))
    return groups


def _require_sound_baseline(study: Study, sample: StudySample, experiment: Experiment) -> None:
    """A model that does not predict the target is refused."""
    model = sample.model
    if not np.isfinite(experiment.prediction).all():
        cause = f"{model.name} returns NaN or infinity for some rows"
    elif np.ptp(sample.target) == 0:
        cause = f"the target '{study.target}' is constant"
    elif np.isnan(experiment.plcc):
        cause = f"{model.name} predicts a constant"
    elif experiment.plcc <= 0:
        cause = f"the PLCC of {model.name} with '{study.target}' is {experiment.plcc:.3f}"
    else:
        return
    remedy = "Check `target`, `standardize` and the order of `features`."
    if model.target:
        remedy = "Give the model better features or more clips, or remove the study."
    # On a few test clips, a sound model may well be out of order by chance.
    is_chance = len(sample.rows) < ENOUGH_ROWS and np.isfinite(experiment.prediction).all()
    error = TooLittleData if is_chance else Refusal
    raise error(f"Features cannot be ranked, because {cause}. {remedy}")


def _mismatches(
    study: Study, sample: StudySample, experiment: Experiment, rows: Matrix
) -> Iterator[str]:
    """Signs that the model and the data do not belong together, short of a refusal."""
    model, sidecar = sample.model, sample.model.sidecar
    # A built model's error is its own, and no sign of a mismatch.
    if model.target and model.target.lower() != study.target.lower():
        yield f"{model.name} predicts {model.target}, but the study's `target` is {study.target}."
    elif experiment.rmse > _LARGE_ERROR * sample.target.std() and not model.target:
        yield (
            f"The model's error is large: RMSE {experiment.rmse:.1f}, where '{study.target}' has a "
            f"deviation of {sample.target.std():.1f}. PLCC ({experiment.plcc:.3f}) is blind to "
            "bias and gain. Check `standardize`, and that the model was trained for this target."
        )
    stated, listed = study.features or [], sidecar.features or []
    if stated != listed and sorted(stated) == sorted(listed):
        yield f"`features` has another order than {sidecar.name}; the study's is used."
    maybe = np.flatnonzero(np.ptp(rows[:100], axis=0) == 0)  # spares a pass over all rows
    flat = set(maybe[np.ptp(rows[:, maybe], axis=0) == 0])
    if constant := [name for name, at in sample.blocks.items() if flat.issuperset(at)]:
        yield f"This data cannot tell the importance of constant features: {some(constant)}."
    if study.diagnostics and (far := list(_far_from_training(sample))):
        yield (
            f"The data lies far from the mean and std in {sidecar.name}, and the ranking "
            f"depends on the data: {some(far, 6)}."
        )
    moved = np.abs(model.predict(rows[:8]) - experiment.prediction[:8]).max()
    if moved > _BATCH_EFFECT * experiment.prediction.std() and not sidecar.card:
        yield (
            f"The model's score for a row depends on the rows beside it (by {moved:.2g} here), as "
            f"with dynamic quantisation. It was run on up to {BATCH_ROWS:,} rows at a time."
        )


def _far_from_training(sample: StudySample) -> Iterator[str]:
    for name, (seen_mean, seen_std) in sample.model.sidecar.scaling.items():
        column = sample.rows[:, sample.model.columns.index(name)]
        mean, std = column.mean(dtype=np.float64), column.std(dtype=np.float64)
        is_as_wide = 1 / _FAR_SPREAD <= std / seen_std <= _FAR_SPREAD
        if abs(mean - seen_mean) > _FAR_MEAN * seen_std or not is_as_wide:
            yield f"{name} ({mean:.3g} ± {std:.2g} against {seen_mean:.3g} ± {seen_std:.2g})"
