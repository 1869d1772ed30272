"""One study's importance tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.statistics import Bootstrap
from mos_pipeline.corpus.examples import Clips
from mos_pipeline.importance import baseline
from mos_pipeline.importance.dependence import STRONG_CORRELATION, Predictor, correlated_groups
from mos_pipeline.importance.outcome import StudyOutcome
from mos_pipeline.importance.permutation import Effects, Experiment, Shuffle, UndefinedScore
from mos_pipeline.importance.sample import Sample, draw_sample
from mos_pipeline.importance.subject import Subject
from mos_pipeline.manifest import Study
from mos_pipeline.store.inputs import Inputs

FEW_CLUSTERS = 10
Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Importance:
    """A study's tables, ranked by drop."""

    features: pd.DataFrame
    groups: pd.DataFrame | None  # None without diagnostics
    outcome: StudyOutcome


def run_study(
    study: Study, inputs: Inputs, clips: Clips | None = None, built: Subject | None = None
) -> Importance:
    """Rank a model's features. `built` stands in for the file that the study names."""
    outcome = StudyOutcome()
    sample = draw_sample(study, inputs, outcome, clips, built)
    try:
        return rank_features(study, sample, outcome)
    except UndefinedScore as error:
        features = some(sample.model.columns[at] for at in error.shuffle.columns)
        raise Refusal(
            f"{sample.model.name} returns NaN or infinity when {features} is shuffled, so its "
            "importance is undefined. Make the model safe for such rows."
        ) from None


def rank_features(study: Study, sample: Sample, outcome: StudyOutcome) -> Importance:
    """Shuffle each feature and group of a sample. Facts and warnings are added to `outcome`."""
    experiment, rows = baseline.sound_experiment(study, sample)
    outcome.warnings += baseline.warnings(study, sample, experiment, rows)
    outcome.facts |= {"baseline_plcc": experiment.plcc, "baseline_rmse": experiment.rmse}
    names = sample.model.columns
    singles = [[column] for column in range(len(names))]
    if not study.diagnostics:
        effects = experiment.effects([Shuffle(columns) for columns in singles], study.repeats)
        return Importance(_ranked(_plain_columns(names, experiment, effects)), None, outcome)

    groups = _groups(study, sample, outcome)
    outcome.feature_sets = {name: [names[at] for at in group] for name, group in groups.items()}
    sets = [*singles, *groups.values()]
    bootstrap = Bootstrap(sample.clusters, study.seed)
    effects = experiment.effects([Shuffle(columns) for columns in sets], study.repeats, bootstrap)
    conditional = list(map(Shuffle, sets, Predictor(rows).expected(sets)))
    table = _plain_columns([*names, *groups], experiment, effects)
    low, high = np.transpose(effects.intervals)
    table |= {
        "drop_low": np.minimum(low, table["drop"]),
        "drop_high": np.maximum(high, table["drop"]),
        "rmse_increase": effects.rmse_increases.mean(axis=1),
        "conditional_drop": experiment.effects(conditional, study.repeats).drops.mean(axis=1),
    }
    outcome.facts["intervals"] = f"95% bootstrap over {bootstrap.clusters:,} {sample.cluster_name}"
    if bootstrap.clusters < FEW_CLUSTERS:
        outcome.warnings.append(
            f"With only {bootstrap.clusters} {sample.cluster_name}, do not rely on the intervals."
        )
    return Importance(_ranked(table, end=len(names)), _ranked(table, len(names)), outcome)


def _groups(study: Study, sample: Sample, outcome: StudyOutcome) -> Mapping[str, list[int]]:
    if study.groups:
        return sample.positions("groups", study.groups)
    names = sample.model.columns
    groups = {
        "+".join(names[at] for at in group): group for group in correlated_groups(sample.rows)
    }
    outcome.facts["grouping"] = (
        f"No groups were given, so features correlated at {STRONG_CORRELATION} or more were "
        f"grouped: {', '.join(groups) or 'none are'}."
    )
    return groups


def _plain_columns(names: Sequence[str], experiment: Experiment, effects: Effects) -> Columns:
    drops = effects.drops.mean(axis=1)
    return {
        "feature": np.array(names),
        "baseline_plcc": np.full(len(names), experiment.plcc),
        "permuted_plcc": experiment.plcc - drops,
        "drop": drops,
        "drop_std": effects.drops.std(axis=1),
    }


def _ranked(table: Columns, start: int = 0, end: int | None = None) -> pd.DataFrame:
    order = start + np.argsort(-table["drop"][start:end], kind="stable")
    columns = {name: column[order] for name, column in table.items()}
    return pd.DataFrame({"rank": np.arange(1, len(order) + 1), **columns})
