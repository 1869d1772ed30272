"""Making sure that the model fits the data, since a ranking of nonsense looks like any other."""

from collections.abc import Iterator

import numpy as np

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.statistics import Matrix, rmse, sums
from mos_pipeline.importance.permutation import CHUNK_ROWS, Experiment
from mos_pipeline.importance.sample import Sample
from mos_pipeline.manifest import Study

_LARGE_ERROR = 0.3  # RMSE, in deviations of the target
_FAR_MEAN = 1.0  # in the deviations that the model's JSON gives
_FAR_SPREAD = 2.0  # as a ratio, either way


def sound_experiment(study: Study, sample: Sample) -> tuple[Experiment, Matrix]:
    """The unshuffled run, and the rows as the model was given them."""
    model, card = sample.model, sample.card
    rows = sample.subject.standardized(sample.rows) if study.standardize else sample.rows
    sample.subject.require_whole_numbers(rows)
    with np.errstate(invalid="ignore", over="ignore"):
        experiment = Experiment(model.predict, rows, sample.target)
        if study.standardize is None and card.scaling:
            _refuse_unscaled(sample, experiment)

    if not np.isfinite(experiment.prediction).all():
        cause = f"{model.name} returns NaN or infinity for some rows"
    elif np.ptp(sample.target) == 0:
        cause = f"the target '{study.target}' is constant"
    elif np.isnan(experiment.plcc):
        cause = f"{model.name} predicts a constant"
    elif experiment.plcc <= 0:
        cause = f"the PLCC of {model.name} with '{study.target}' is {experiment.plcc:.3f}"
    else:
        return experiment, rows
    remedy = "Check `target`, `standardize` and the order of `features`."
    if sample.subject.target:
        remedy = "Give the model better features or more clips, or remove the study."
    raise Refusal(f"Features cannot be ranked, because {cause}. {remedy}")


def _refuse_unscaled(sample: Sample, experiment: Experiment) -> None:
    few = slice(CHUNK_ROWS)
    scaled = sample.model.predict(sample.subject.standardized(sample.rows[few])).astype(np.float64)
    before, after = (
        rmse(sums(scores, sample.target[few])) for scores in (experiment.prediction[few], scaled)
    )
    if after <= before / 2 and before > 0:
        raise Refusal(
            f"{sample.model.name} seems to expect scaled input: its RMSE is {before:.1f} on the "
            f"raw features, and {after:.1f} with the mean and std in {sample.card.name}. Set "
            "standardize: true in the study, or standardize: false to study it as it is."
        )


def warnings(study: Study, sample: Sample, experiment: Experiment, rows: Matrix) -> list[str]:
    """Signs that the model and the data do not belong together, short of a refusal."""
    found, columns = [], sample.model.columns
    # A built model's error is its own, and no sign of a mismatch.
    is_own_target = sample.subject.target == study.target
    if experiment.rmse > _LARGE_ERROR * sample.target.std() and not is_own_target:
        found.append(
            f"The model's error is large: RMSE {experiment.rmse:.1f}, where '{study.target}' has a "
            f"deviation of {sample.target.std():.1f}. PLCC ({experiment.plcc:.3f}) is blind to "
            "bias and gain. Check `standardize`, and that the model was trained for this target."
        )
    if sample.card.is_reordered:
        found.append(f"`features` has another order than {sample.card.name}; the study's is used.")
    flat = np.flatnonzero(np.ptp(sample.rows[:100], axis=0) == 0)
    if constant := [columns[at] for at in flat if np.ptp(sample.rows[:, at]) == 0]:
        found.append(
            f"This data cannot tell the importance of constant features: {some(constant)}."
        )
    if study.diagnostics and (far := list(_far_from_training(sample))):
        found.append(
            f"The data lies far from the mean and std in {sample.card.name}, and the ranking "
            f"depends on the data: {some(far, 6)}."
        )
    moved = np.abs(sample.model.predict(rows[:8]) - experiment.prediction[:8]).max()
    if moved > 1e-3 * experiment.prediction.std():
        found.append(
            f"The model's score for a row depends on the rows beside it (by {moved:.2g} here), as "
            f"with dynamic quantisation. It was run on up to {CHUNK_ROWS:,} rows at a time."
        )
    return found


def _far_from_training(sample: Sample) -> Iterator[str]:
    for name, column in zip(sample.model.columns, sample.rows.T, strict=True):
        if name in sample.card.scaling:
            mean, std = column.mean(dtype=np.float64), column.std(dtype=np.float64)
            seen_mean, seen_std = sample.card.scaling[name]
            is_as_wide = 1 / _FAR_SPREAD <= std / seen_std <= _FAR_SPREAD
            if abs(mean - seen_mean) > _FAR_MEAN * seen_std or not is_as_wide:
                yield f"{name} ({mean:.3g} ± {std:.2g} against {seen_mean:.3g} ± {seen_std:.2g})"
