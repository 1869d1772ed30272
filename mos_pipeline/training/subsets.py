"""What a retrained model would lose with fewer features, which no shuffle can tell."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from mos_pipeline.base.errors import Refusal
from mos_pipeline.base.outcome import Outcome
from mos_pipeline.base.parallel import with_progress
from mos_pipeline.base.statistics import MEASURES, Bootstrap, Codes, Floats, sums
from mos_pipeline.importance.sample import Sample
from mos_pipeline.manifest import Study

SEEDS = 3
FOLDS = 5
MAX_ROWS = 20_000
TOLERATED_LOSS = 0.005  # of PLCC, for a subset to stand in


def compare_subsets(study: Study, sample: Sample, outcome: Outcome) -> pd.DataFrame:
    """Held-out results for all features and for each subset. Verdicts are added to `outcome`."""
    subsets = {"all": list(range(len(sample.model.columns)))} | sample.positions(
        "subsets", study.subsets
    )
    rows, target = sample.rows[:MAX_ROWS].astype(np.float64), sample.target[:MAX_ROWS]
    if np.ptp(target) == 0:
        raise Refusal(
            f"Nothing can be fitted, because '{study.target}' is constant. Check `target`."
        )
    bootstrap = Bootstrap(sample.clusters[:MAX_ROWS], study.seed)

    records = []
    reference: dict[str, tuple[float, Floats]] = {}
    for name, columns in with_progress(subsets.items(), "subsets refitted"):
        held_out = [
            _held_out(rows[:, columns], target, bootstrap.blocks, seed) for seed in range(SEEDS)
        ]
        record: dict[str, object] = {"subset": name}
        changes: dict[str, float] = {}
        for measure, (compute, view) in MEASURES.items():
            pairs = [(view(prediction), view(target)) for prediction in held_out]
            value = float(np.mean([compute(sums(*pair)) for pair in pairs]))
            draws = np.mean([compute(bootstrap.resampled(*pair)) for pair in pairs], axis=0)
            value_of_all, draws_of_all = reference.setdefault(measure, (value, draws))
            low, high = bootstrap.interval(draws - draws_of_all)
            record[measure] = value
            changes |= {
                f"{measure}_change": value - value_of_all,
                f"{measure}_change_low": low,
                f"{measure}_change_high": high,
            }
        records.append(record | changes | {"features": " ".join(_names(sample, columns))})

    table = pd.DataFrame(records)
    verdicts = (_verdict(row, bootstrap.size) for row in table[1:].to_dict("records"))
    outcome.facts["verdict"] = " ".join(verdicts) + (
        f" This speaks for a small refitted network on this data, with {sample.cluster_name} held "
        f"out, and not for {sample.model.name} itself."
    )
    return table


def _names(sample: Sample, columns: Sequence[int]) -> list[str]:
    return [sample.model.columns[at] for at in columns]


def _held_out(rows: Floats, target: Floats, clusters: Codes, seed: int) -> Floats:
    """Each row's prediction from a network that never saw its content."""
    network = MLPRegressor(
        hidden_layer_sizes=16,
        activation="tanh",
        solver="lbfgs",
        alpha=0.1,
        max_iter=100,
        random_state=seed,
    )
    folds = GroupKFold(min(FOLDS, clusters.max() + 1), shuffle=True, random_state=seed)
    mean, std = target.mean(), target.std()
    # One thread is faster at this size, and gives the same digits on any number of cores.
    with warnings.catch_warnings(), threadpool_limits(1):
        warnings.simplefilter("ignore", ConvergenceWarning)  # the budget is short on purpose
        model = make_pipeline(StandardScaler(), network)
        return mean + std * cross_val_predict(
            model, rows, (target - mean) / std, groups=clusters, cv=folds
        )


def _verdict(row: dict[str, float], clusters: int) -> str:
    low, high = row["plcc_change_low"], row["plcc_change_high"]
    if low >= -TOLERATED_LOSS and clusters >= FOLDS:
        answer = "can stand in for all features"
    elif high < -TOLERATED_LOSS or np.isnan(high):
        answer = "cannot stand in for all features"
    else:
        answer = "is not shown to stand in for all features"
    return (
        f"{row['subset']} {answer}: held-out PLCC changes by {row['plcc_change']:+.4f} "
        f"({low:+.4f} to {high:+.4f}), where a loss of {TOLERATED_LOSS} is tolerated."
    )
