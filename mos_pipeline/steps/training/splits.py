"""`source_splits`: the source and split of every shard row."""

from mos_pipeline.base.outcome import Outcome
from mos_pipeline.manifest import Splits
from mos_pipeline.steps.corpus.shards import upstream_shards
from mos_pipeline.steps.names import ASSIGNMENTS, DECISIONS, FOOTAGE_LINKS, NEAR_DUPLICATES
from mos_pipeline.store.step import Work
from mos_pipeline.store.writers.tables import describe_parquet
from mos_pipeline.training.splits import assign_splits


def compute(work: Work, shares: Splits | None) -> Outcome:
    """Join clips into sources and, if there are `shares`, draw the splits."""
    shards, target = upstream_shards(work), work.stage(ASSIGNMENTS)
    links = work.published(FOOTAGE_LINKS) if NEAR_DUPLICATES in work.upstream else None
    outcome = assign_splits(shards, work.published(DECISIONS), shares, target, work.scratch, links)
    return describe_parquet(target, outcome)
