"""The shards laid end to end, where a row is known by its `position`."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mos_pipeline.base import engine
from mos_pipeline.features import FeaturesOutcome
from mos_pipeline.ingest import ShardOutcome
from mos_pipeline.ingest.schema import EXCLUDED, IDENTITY, ON_EXCLUDE_LIST, SHARD
from mos_pipeline.store import names
from mos_pipeline.store.step import Work


@dataclass(frozen=True)
class Shard:
    """One entry's published rows and ledger, with what has been measured or joined for them."""

    name: str
    rows: Path
    drops: Path
    outcome: ShardOutcome
    features: Path | None = None  # `src`, `frame`, and a column for each feature
    clip_features: Path | None = None  # `row` in the shard, and each feature's mean over frames
    joined: FeaturesOutcome = field(default_factory=FeaturesOutcome)


def starts(shards: Sequence[Shard]) -> list[int]:
    """Where each shard begins when all are laid end to end, and where the last ends."""
    return [0, *itertools.accumulate(shard.outcome.rows for shard in shards)]


def create_shard_rows(db: engine.Connection, shards: Sequence[Shard]) -> None:
    """The view `shard_rows`: all shards' rows, each with its `position` and its `entry`'s number.

    A measured or joined `vmaf` fills the labels' gaps. Rows with the hash of a clip that any entry
    excludes are not there, but in the view `excluded_rows`.
    """
    places = list(zip(shards, starts(shards), strict=False))
    measured = " UNION ALL ".join(
        f"SELECT {start} + row AS position, vmaf FROM {engine.parquet_scan([shard.clip_features])}"
        for shard, start in places
        if shard.clip_features and "vmaf" in shard.joined.features
    )
    ledgers = [shard.drops for shard in shards if shard.outcome.counters[EXCLUDED]]
    listed = f"cause = '{ON_EXCLUDE_LIST}'"
    hashes = f"SELECT src_sha256 FROM {engine.parquet_scan(ledgers)} WHERE {listed}"
    is_excluded = f"coalesce(src_sha256 IN ({hashes}), false)" if ledgers else "false"
    columns = ", ".join(name for name in SHARD.names if name != "vmaf")
    labelled = f"""
        SELECT {starts(shards)}[file_index::BIGINT + 1] + file_row_number AS position,
               file_index::BIGINT AS entry, {IDENTITY} AS identity, {columns}, vmaf,
               false AS is_measured
        FROM {engine.parquet_scan(shard.rows for shard in shards)}
    """
    if measured:
        labelled = f"""
            SELECT labels.* REPLACE (
                coalesce(labels.vmaf, measured.vmaf) AS vmaf,
                labels.vmaf IS NULL AND measured.vmaf IS NOT NULL AS is_measured)
            FROM ({labelled}) AS labels LEFT JOIN ({measured}) AS measured USING (position)
        """
    db.execute(f"""
        CREATE VIEW shard_rows AS FROM ({labelled}) WHERE NOT {is_excluded};
        CREATE VIEW excluded_rows AS FROM ({labelled}) WHERE {is_excluded}
    """)


def upstream_shards(work: Work) -> list[Shard]:
    """The shards among a step's dependencies, in the manifest's order."""

    def shard(outcome: ShardOutcome) -> Shard:
        rows, drops = map(work.published, names.shard_files(outcome.name))
        if (step := names.step_name("features", outcome.name)) not in work.upstream:
            return Shard(outcome.name, rows, drops, outcome)
        frames, means = map(work.published, names.feature_files(outcome.name))
        features = work.outcome(step, FeaturesOutcome)
        outcome.counters |= features.counters
        return Shard(outcome.name, rows, drops, outcome, frames, means, features)

    steps = (step for step in work.upstream if step.startswith("shard_"))
    return [shard(work.outcome(step, ShardOutcome)) for step in steps]
