"""`calibration`: a verdict and a line for each corpus."""

from mos_pipeline.steps.names import ASSIGNMENTS, SPLITS
from mos_pipeline.steps.shards import upstream_shards
from mos_pipeline.store.formats import describe_frame, write_csv
from mos_pipeline.store.step import Work
from mos_pipeline.training.calibration.outcome import CalibrationOutcome
from mos_pipeline.training.calibration.rows import rated_rows
from mos_pipeline.training.calibration.verdicts import calibrate


def compute(work: Work) -> CalibrationOutcome:
    """Fit and judge the lines on the rows outside the test split."""
    rows = rated_rows(upstream_shards(work), work.published(ASSIGNMENTS), work.scratch)
    labels = [corpus["corpus"] for corpus in work.upstream[SPLITS].outcome.tables["corpora"]]
    table, outcome = calibrate(rows, labels)
    write_csv(work.stage("calibration.csv"), table)
    return describe_frame(table, outcome)
