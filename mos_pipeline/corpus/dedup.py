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
from mos_pipeline.ingest.schema import DEDUPS, EXCLUDED, IDENTITY, SHARD
from mos_pipeline.store.formats import BATCH_ROWS, parquet_writer, write_parquet

_PAIRS_SHOWN = 30
# True of the file, whoever rated it. A score, its spread and its count are never borrowed.
_FILE_FACTS = (
    *("content", "vmaf", "video_path", "width", "height", "framerate", "duration_s"),
    *("pix_fmt", "encoder_upstream"),
)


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
    """The view `shard_rows`: all shards' rows, each with its `position` in input order.

    A measured or joined `vmaf` fills the labels' gaps. Rows with the hash of a clip that any entry
    excludes are not there, but in the view `excluded_rows`.
    """
    places = list(zip(shards, starts(shards), strict=False))
    measured = " UNION ALL ".join(
        f"SELECT {start} + row AS position, vmaf FROM {engine.parquet_scan([shard.clip_features])}"
        for shard, start in places
        if shard.clip_features and "vmaf" in pq.read_schema(shard.clip_features).names
    )
    ledgers = [shard.drops for shard in shards if shard.outcome.counters[EXCLUDED]]
    hashes = f"SELECT src_sha256 FROM {engine.parquet_scan(ledgers)} WHERE reason = '{EXCLUDED}'"
    is_excluded = f"coalesce(src_sha256 IN ({hashes}), false)" if ledgers else "false"
    columns = ", ".join(name for name in SHARD.names if name != "vmaf")
    labelled = f"""
        SELECT {starts(shards)}[file_index::BIGINT + 1] + file_row_number AS position,
               {IDENTITY} AS identity, {columns}, vmaf, false AS is_measured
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


@dataclass(frozen=True)
class Amendments:
    """What the corpus needs besides the shards and the losers. Both go by `position`."""

    excluded: pa.Table  # rows with a hash that is excluded, as the ledger shows them
    fills: pa.Table  # facts for rows that lack them, from a measurement or from their losers


def decide(shards: Sequence[Shard], decisions: Path, scratch: Path) -> Amendments:
    """Write a row for each loser, beside its winner, in input order."""
    with engine.connect(scratch) as db:
        create_shard_rows(db, shards)
        db.execute("""
            -- Eight bytes a row find the few that may be duplicates; only those are compared.
            CREATE TABLE repeated AS
            SELECT hash(identity) AS key FROM shard_rows GROUP BY 1 HAVING count(*) > 1;

            -- Rounding lets 0.56 * 25 tie with 14.
            CREATE TABLE contenders AS
            SELECT position, identity, src, src_sha256, mos, mos_std_dev_unified, corpus_source,
                   input_file, input_line,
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
        excluded = db.sql(f"""
            SELECT position, input_file AS file, input_line AS line, src, '{EXCLUDED}' AS reason,
                   'its hash is that of an excluded clip' AS cause, src_sha256 AS value
            FROM excluded_rows ORDER BY position
        """)
        return Amendments(excluded.to_arrow_table(), _fills(db))


def _fills(db: engine.Connection) -> pa.Table:
    """A winner takes each fact that it lacks from the first of its losers to have it."""
    counts = ", ".join(f"count({name})" for name in _FILE_FACTS)
    [(rows, measured, *known)] = db.sql(
        f"SELECT count(*), count(*) FILTER (is_measured), {counts} FROM shard_rows"
    ).fetchall()
    patchy = [
        name
        for name, count in zip(_FILE_FACTS, known, strict=True)
        if 0 < count < rows or (name == "vmaf" and measured)
    ]
    if not patchy:
        return pa.table({"position": pa.array([], pa.int64())})
    firsts = ", ".join(f"arg_min({name}, position) AS {name}" for name in patchy)
    filled = ", ".join(f"coalesce(own.{name}, lost.{name}) AS {name}" for name in patchy)
    gains = " OR ".join(f"(own.{name} IS NULL AND lost.{name} IS NOT NULL)" for name in patchy)
    return db.sql(f"""
        SELECT position, {filled}
        FROM shard_rows AS own LEFT JOIN (
            SELECT winner AS position, {firsts}
            FROM shard_rows JOIN verdicts USING (position) GROUP BY winner
        ) AS lost USING (position)
        WHERE is_measured OR {gains} ORDER BY position
    """).to_arrow_table()


def write_dedup_report(decisions: Path, target: Path, build: str) -> Outcome:
    """Copy the decisions without their positions, and count which corpus lost to which."""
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
