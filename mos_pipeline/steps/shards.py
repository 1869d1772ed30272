"""The shards, as the steps that follow them see them."""

from mos_pipeline.corpus.dedup import Shard
from mos_pipeline.ingest.outcome import ShardOutcome
from mos_pipeline.steps import names
from mos_pipeline.store.step import Work


def upstream_shards(work: Work) -> list[Shard]:
    """The shards among a step's dependencies, in the manifest's order."""

    def shard(outcome: ShardOutcome) -> Shard:
        rows, drops = map(work.published, names.shard_files(outcome.name))
        return Shard(outcome.name, rows, drops, outcome)

    steps = (step for step in work.upstream if step.startswith("shard_"))
    return [shard(work.outcome(step, ShardOutcome)) for step in steps]
