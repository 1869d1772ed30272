"""The step that builds one entry's shard, and lists the clips that changed in it."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from mos_pipeline.base import engine
from mos_pipeline.base.outcome import Outcome
from mos_pipeline.corpus.changes import create_changes
from mos_pipeline.ingest import ShardOutcome
from mos_pipeline.ingest.shard import ShardFiles, build_shard
from mos_pipeline.manifest import Corpus
from mos_pipeline.store.names import shard_files
from mos_pipeline.store.step import Work
from mos_pipeline.store.tables import describe_parquet, parquet_writer, write_parquet

_MARKED_SHIFT = 2  # points on 0-100, past which a change of scores gets a warning
_SCHEMA = pa.schema(
    {"src": "string", "change": "string", "mos_before": "double", "mos_after": "double"}
)
_KINDS = ("added", "removed", "rescored")
_DETAILS = {"votes": "raters", "pairs": "pair_scores"}  # the folder of each kind's extra table


def compute(work: Work, name: str, entry: Corpus) -> ShardOutcome:
    """Read the entry's files into its shard, and compare it with the last finished build's."""
    rows, drops = shard_files(name)
    details = [f"{_DETAILS[entry.kind]}/{name}.csv"] if entry.kind in _DETAILS else []
    files = ShardFiles(*map(work.stage, [rows, drops, *details]))
    outcome = build_shard(name, entry, work.inputs, files)
    changes = work.stage(f"changes/{name}.parquet", is_history=True)
    before = work.outputs.finished_file(work.step.name, rows)
    _record_changes(before, files.rows, changes, work.scratch, outcome)
    return describe_parquet(files.rows, outcome)


def _record_changes(
    before: Path | None, after: Path, target: Path, scratch: Path, outcome: Outcome
) -> None:
    """Write the changes, and add their counts and warnings. A first build has no changes."""
    outcome.history.counters |= {f"clips_{kind}": 0 for kind in _KINDS}
    if before is None:
        parquet_writer(target, _SCHEMA).close()
        return
    with engine.connect(scratch) as db:
        builds = [engine.parquet_scan([file]) for file in (before, after)]
        create_changes(db, builds, "src", has_duplicates=True)
        write_parquet(target, db.sql("SELECT * EXCLUDE corpus FROM changes ORDER BY src"))
        counts = db.sql("SELECT 'clips_' || change, count(*) FROM changes GROUP BY 1").fetchall()
        [(mean_before, mean_after, moved)] = db.sql("""
            SELECT avg(mos) FILTER (sign = -1), avg(mos) FILTER (sign = 1),
                   (SELECT coalesce(sum(abs(mos_after - mos_before)), 0) FROM changes)
            FROM both_builds
        """).fetchall()
    outcome.history.counters |= dict(counts)

    rows_before = pq.read_metadata(before).num_rows
    if outcome.rows < rows_before:
        outcome.history.warnings.append(
            f"The corpus shrank from {rows_before:,} to {outcome.rows:,} rows."
        )
    if rows_before and outcome.rows:
        per_clip = moved / min(rows_before, outcome.rows)
        shifts = []
        if abs(mean_after - mean_before) > _MARKED_SHIFT:
            shifts.append(f"the corpus's mean went from {mean_before:.1f} to {mean_after:.1f}")
        if per_clip > _MARKED_SHIFT:
            shifts.append(f"a clip's score moved by {per_clip:.1f} on average")
        if shifts:
            outcome.history.warnings.append(
                f"Scores shifted since the last build: {', and '.join(shifts)}."
            )
