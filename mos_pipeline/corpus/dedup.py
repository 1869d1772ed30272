"""Deciding which row speaks for each clip, and reporting on the rows that lost."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from mos_pipeline.base import engine
from mos_pipeline.base.outcome import Outcome
from mos_pipeline.ingest.outcome import ShardOutcome
from mos_pipeline.ingest.schema import DEDUPS, IDENTITY
from mos_pipeline.store.formats import BATCH_ROWS, parquet_writer, write_parquet

_PAIRS_SHOWN = 30


@dataclass(frozen=True)
class Shard:
    """One entry's published rows and ledger, with what has been measured or joined for them."""

    name: str
    rows: Path
    drops: Path
    outcome: ShardOutcome
    features: Path | None = None  # `src`, `frame`, and a column for each feature
    clip_features: Path | None = None  # `row` in the shard, and each feature's mean over frames
    vmaf_model: str | None = None  # of the measured or joined `vmaf`, where that is known


def starts(shards: Sequence[Shard]) -> list[int]:
    """Where each shard begins when all are laid end to end, and where the last ends."""
    return [0, *itertools.accumulate(shard.outcome.rows for shard in shards)]


def create_shard_rows(db: engine.Connection, shards: Sequence[Shard]) -> None:
    """The view `shard_rows`: all shards' rows, each with its `position` in input order."""
    db.execute(f"""
        CREATE VIEW shard_rows AS
        SELECT {starts(shards)}[file_index::BIGINT + 1] + file_row_number AS position,
               {IDENTITY} AS identity, src, src_sha256, mos, mos_std_dev_unified, corpus_source,
               content, vmaf, input_split, input_file, input_line
        FROM {engine.parquet_scan(shard.rows for shard in shards)}
    """)


def decide(shards: Sequence[Shard], decisions: Path, scratch: Path) -> None:
    """Write a row for each loser, beside its winner, in input order."""
    with engine.connect(scratch) as db:
        create_shard_rows(db, shards)
        db.execute("""
            -- Eight bytes a row find the few that may be duplicates; only those are compared.
            CREATE TABLE repeated AS
            SELECT hash(identity) AS key FROM shard_rows GROUP BY 1 HAVING count(*) > 1;

            -- Rounding lets 0.56 * 25 tie with 14.
            CREATE TABLE contenders AS
            SELECT * EXCLUDE (content, vmaf, input_split),
                   if(mos_std_dev_unified > 0, round(mos_std_dev_unified, 9), 'inf') AS spread
            FROM shard_rows WHERE hash(identity) IN (FROM repeated);

            CREATE TABLE verdicts AS
            SELECT position,
                   first(position) OVER (PARTITION BY identity ORDER BY spread, position) AS winner
            FROM contenders QUALIFY position <> winner
        """)
        losers = db.sql("""
            SELECT loser.corpus_source AS corpus, loser.src, loser.mos, loser.mos_std_dev_unified,
                   best.corpus_source AS winner_corpus, best.src AS winner_src,
                   best.mos AS winner_mos, best.mos_std_dev_unified AS winner_mos_std_dev_unified,
                   CASE WHEN loser.spread = best.spread THEN 'first seen'
                        WHEN isinf(loser.spread) THEN 'known spread'
                        ELSE 'smaller spread' END AS rule,
                   if(loser.corpus_source = best.corpus_source, 'same', 'cross')
                       || '_corpus_dedups' AS reason,
                   loser.src_sha256, loser.input_file AS file, loser.input_line AS line,
                   best.input_file AS winner_file, best.input_line AS winner_line,
                   loser.position, best.position AS winner_position
            FROM verdicts
            JOIN contenders AS loser USING (position)
            JOIN contenders AS best ON best.position = verdicts.winner
            ORDER BY loser.position
        """)
        write_parquet(decisions, losers.to_arrow_reader(BATCH_ROWS))


def write_dedup_report(decisions: Path, target: Path, build: str) -> Outcome:
    pairs: Counter[tuple[str, str]] = Counter()
    with pq.ParquetFile(decisions) as file:
        shown = [name for name in file.schema_arrow.names if not name.endswith("position")]
        schema = pa.schema(file.schema_arrow.field(name) for name in shown)
        with parquet_writer(target, schema, build) as writer:
            for batch in file.iter_batches(BATCH_ROWS, columns=shown):
                writer.write(batch)
                counted = (
                    pa.table(batch)
                    .group_by(["corpus", "winner_corpus"])
                    .aggregate([([], "count_all")])
                )
                for loser, winner, rows in zip(*counted.to_pydict().values(), strict=True):
                    pairs[loser, winner] += rows
    same = sum(rows for (loser, winner), rows in pairs.items() if loser == winner)
    largest = sorted(pairs.items(), key=lambda pair: (-pair[1], pair[0]))[:_PAIRS_SHOWN]
    return Outcome(
        counters=dict(zip(DEDUPS, (same, pairs.total() - same), strict=True)),
        tables={
            "losses": [
                {"corpus": loser, "lost_to": winner, "rows": rows}
                for (loser, winner), rows in largest
            ]
        },
    )
