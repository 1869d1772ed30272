"""`shard_<corpus>`: one entry's rows on the 0-100 axis, and what changed in them."""

from mos_pipeline.corpus.changes import record_changes
from mos_pipeline.ingest.outcome import ShardOutcome
from mos_pipeline.ingest.shard import build_shard
from mos_pipeline.ingest.shard_writer import ShardFiles
from mos_pipeline.manifest import Corpus
from mos_pipeline.steps.names import shard_files
from mos_pipeline.store.step import Work
from mos_pipeline.store.writers.tables import describe_parquet

_DETAILS = {"votes": "raters", "pairs": "pair_scores"}


def compute(work: Work, name: str, entry: Corpus) -> ShardOutcome:
    """Read the entry's files."""
    rows, drops = shard_files(name)
    details = [f"{_DETAILS[entry.kind]}/{name}.csv"] if entry.kind in _DETAILS else []
    files = ShardFiles(*map(work.stage, [rows, drops, *details]))
    outcome = build_shard(name, entry, work.inputs, files)
    changes = work.stage(f"changes/{name}.parquet", is_history=True)
    record_changes(work.previous(rows), files.rows, changes, work.scratch, outcome)
    return describe_parquet(files.rows, outcome)
