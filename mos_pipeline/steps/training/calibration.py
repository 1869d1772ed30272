"""`calibration`: a verdict and a line for each corpus."""

from mos_pipeline.steps.corpus.shards import upstream_shards
from mos_pipeline.steps.names import ASSIGNMENTS
from mos_pipeline.store.step import Work
from mos_pipeline.store.writers.tables import describe_frame, write_csv
from mos_pipeline.training.calibration.outcome import CalibrationOutcome
from mos_pipeline.training.calibration.rows import corpus_labels, rated_rows
from mos_pipeline.training.calibration.verdicts import calibrate


def compute(work: Work) -> CalibrationOutcome:
    """Fit and judge the lines on the rows of sources that are not test."""
    shards = upstream_shards(work)
    rows = rated_rows(shards, work.published(ASSIGNMENTS), work.scratch)
    table, outcome = calibrate(rows, corpus_labels(shards, work.scratch))
    write_csv(work.stage("calibration.csv"), table)
    return describe_frame(table, outcome)
