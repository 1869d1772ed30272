"""Sources and splits, calibration, and the training set that carries them."""

from functools import partial

from mos_pipeline.base.outcome import Outcome
from mos_pipeline.manifest import Manifest
from mos_pipeline.report import charts
from mos_pipeline.steps.corpus import (
    DECISIONS,
    UNIFIED,
    UNIFIED_PARQUET,
    build_id,
    shard_step,
    upstream_shards,
)
from mos_pipeline.store.build import Step, Work
from mos_pipeline.store.formats import describe_frame, describe_parquet, write_csv
from mos_pipeline.store.outputs import STATE
from mos_pipeline.training.training_set import refuse_leaks, write_training_set

_SPLITS = "source_splits"
_CALIBRATION = "calibration"
_ASSIGNMENTS = f"{STATE}/tables/assignments.parquet"


def steps(manifest: Manifest) -> list[Step]:
    if not (manifest.splits or manifest.calibration):
        return []
    shards = tuple(map(shard_step, manifest.corpora))
    splits = Step(
        _SPLITS,
        "training",
        "The source video of every clip, and the split that each source falls in.",
        partial(_splits, manifest),
        check="sources_are_assigned",
        settings=manifest.splits and manifest.splits.model_dump(),
        deps=(*shards, UNIFIED),
    )
    calibration = Step(
        _CALIBRATION,
        "training",
        "A line for each corpus onto a common curve of VMAF, adopted where held-out error falls.",
        partial(_calibration, manifest),
        check="calibration_is_judged",
        deps=(*shards, _SPLITS),
    )
    before = [splits, calibration] if manifest.calibration else [splits]
    training_set = Step(
        "training_set",
        "training",
        "The unified corpus with source_id, split, official_test and mos_calibrated.",
        _training_set,
        check="no_source_is_in_two_splits",
        deps=(UNIFIED, *(step.name for step in before)),
    )
    return [*before, training_set]


def _splits(manifest: Manifest, work: Work) -> Outcome:
    from mos_pipeline.training.splits import assign_splits

    shards, target = upstream_shards(manifest, work), work.stage(_ASSIGNMENTS)
    outcome = assign_splits(
        shards, work.published(DECISIONS), manifest.splits, target, work.scratch
    )
    outcome.data["has_splits"] = manifest.splits is not None
    return describe_parquet(target, outcome)


def _calibration(manifest: Manifest, work: Work) -> Outcome:
    from mos_pipeline.training.calibration.rows import rated_rows
    from mos_pipeline.training.calibration.verdicts import calibrate

    rows = rated_rows(upstream_shards(manifest, work), work.published(_ASSIGNMENTS), work.scratch)
    labels = [corpus["corpus"] for corpus in work.upstream[_SPLITS].outcome.tables["corpora"]]
    table, outcome = calibrate(rows, labels)
    write_csv(work.stage("calibration.csv"), table)
    if "curve" in outcome.data:
        outcome.charts["curve"] = charts.calibration(outcome.data["curve"], outcome.data["points"])
    return describe_frame(table, outcome)


def _training_set(work: Work) -> Outcome:
    calibration, target = work.upstream.get(_CALIBRATION), work.stage("training_set.parquet")
    maps = calibration.outcome.data["maps"] if calibration else {}
    unified, assignments = work.published(UNIFIED_PARQUET), work.published(_ASSIGNMENTS)
    write_training_set(unified, assignments, maps, target, build_id(work))
    refuse_leaks(target, work.scratch)
    return describe_parquet(target, Outcome(counters=work.upstream[_SPLITS].outcome.counters))
