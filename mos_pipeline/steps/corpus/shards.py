"""The shards, as the steps that follow them see them."""

from mos_pipeline.corpus.shards import Shard
from mos_pipeline.features.outcome import FeaturesOutcome
from mos_pipeline.ingest.outcome import ShardOutcome
from mos_pipeline.steps import names
from mos_pipeline.store.step import Work


def upstream_shards(work: Work) -> list[Shard]:
    """The shards among a step's dependencies, in the manifest's order."""

    def shard(outcome: ShardOutcome) -> Shard:
        rows, drops = map(work.published, names.shard_files(outcome.name))
        if (step := names.step_name("features", outcome.name)) not in work.upstream:
            return Shard(outcome.name, rows, drops, outcome)
        frames, means = map(work.published, names.feature_files(outcome.name))
        features = work.outcome(step, FeaturesOutcome)
        outcome.counters |= features.counters
        return Shard(outcome.name, rows, drops, outcome, frames, means, features.vmaf_model)

    steps = (step for step in work.upstream if step.startswith("shard_"))
    return [shard(work.outcome(step, ShardOutcome)) for step in steps]
