"""Deciding which row speaks for each clip."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from mos_pipeline.base import engine
from mos_pipeline.corpus.shards import Shard, create_shard_rows
from mos_pipeline.ingest.schema import EXCLUDED

# True of the file, whoever rated it. A score, its spread and its count are never borrowed.
_FILE_FACTS = (
    *("content", "vmaf", "video_path", "width", "height", "framerate", "duration_s"),
    *("pix_fmt", "encoder_upstream"),
)


@dataclass(frozen=True)
class Verdicts:
    """All that makes the corpus differ from its shards. Each table is in order of `position`."""

    losers: pa.Table  # each with its `winner`, and the `rule` that decided
    excluded: pa.Table  # rows with a hash that is excluded, as the ledger shows them
    fills: pa.Table  # facts for rows that lack them, from a measurement or from their losers


def decide(shards: Sequence[Shard], scratch: Path) -> Verdicts:
    """Of the rows of one clip, the smallest positive spread wins, and then the first row."""
    with engine.connect(scratch) as db:
        create_shard_rows(db, shards)
        db.execute("""
            -- Eight bytes a row find those that may be duplicates, and sixteen tell them apart.
            CREATE TABLE repeated AS
            SELECT hash(identity) AS key FROM shard_rows GROUP BY 1 HAVING count(*) > 1;

            -- Rounding lets 0.56 * 25 tie with 14.
            CREATE TABLE contenders AS
            SELECT position, md5_number(identity) AS clip,
                   if(mos_std_dev_unified > 0, round(mos_std_dev_unified, 9), 'inf') AS spread
            FROM shard_rows WHERE hash(identity) IN (FROM repeated);
            DROP TABLE repeated;

            CREATE TYPE deciding AS ENUM ('first seen', 'known spread', 'smaller spread');
            CREATE TABLE verdicts AS
            SELECT position, first(position) OVER rivals AS winner,
                   CASE WHEN spread = first(spread) OVER rivals THEN 'first seen'
                        WHEN isinf(spread) THEN 'known spread'
                        ELSE 'smaller spread' END::deciding AS rule
            FROM contenders WINDOW rivals AS (PARTITION BY clip ORDER BY spread, position)
            QUALIFY position <> winner;
            DROP TABLE contenders
        """)
        excluded = db.sql(f"""
            SELECT position, input_file AS file, input_line AS line, src, '{EXCLUDED}' AS reason,
                   'its hash is that of an excluded clip' AS cause, src_sha256 AS value
            FROM excluded_rows ORDER BY position
        """).to_arrow_table()
        losers = db.sql("FROM verdicts ORDER BY position").to_arrow_table().combine_chunks()
        return Verdicts(losers, excluded, _fills(db))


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
