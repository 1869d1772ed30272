"""`training_set`: the corpus with its sources, splits and calibrated scores."""

from mos_pipeline.base.outcome import Outcome
from mos_pipeline.corpus.outcome import UnifiedOutcome
from mos_pipeline.steps import names
from mos_pipeline.store.step import Work
from mos_pipeline.store.writers.tables import describe_parquet
from mos_pipeline.training.calibration.outcome import CalibrationOutcome
from mos_pipeline.training.training_set import refuse_leaks, write_training_set


def compute(work: Work) -> Outcome:
    """Write the training set, and read it back to prove that nothing leaks."""
    is_calibrated = names.CALIBRATION in work.upstream
    maps = work.outcome(names.CALIBRATION, CalibrationOutcome).maps if is_calibrated else {}
    target, build = (
        work.stage(names.TRAINING_PARQUET),
        work.outcome(names.UNIFIED, UnifiedOutcome).build,
    )
    unified, assignments = map(work.published, (names.UNIFIED_PARQUET, names.ASSIGNMENTS))
    write_training_set(unified, assignments, maps, target, build)
    refuse_leaks(target, work.scratch)
    return describe_parquet(target, Outcome(counters=work.outcome(names.SPLITS, Outcome).counters))
