"""`dedup_report`: each row that lost to a duplicate."""

from mos_pipeline.base.outcome import Outcome
from mos_pipeline.corpus.decisions import write_dedup_report
from mos_pipeline.corpus.outcome import UnifiedOutcome
from mos_pipeline.steps.names import DECISIONS, UNIFIED
from mos_pipeline.store.step import Work
from mos_pipeline.store.writers.tables import describe_parquet


def compute(work: Work) -> Outcome:
    """Publish the decisions that the unified corpus made."""
    target, build = work.stage("dedup_report.parquet"), work.outcome(UNIFIED, UnifiedOutcome).build
    return describe_parquet(target, write_dedup_report(work.published(DECISIONS), target, build))
