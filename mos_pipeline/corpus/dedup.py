"""Deciding which of a clip's rows stays, and the report of each loser beside its winner."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mos_pipeline.base import engine
from mos_pipeline.base.outcome import Outcome
from mos_pipeline.base.statistics import Codes
from mos_pipeline.corpus import UnifiedOutcome
from mos_pipeline.corpus.shards import Shard, create_shard_rows
from mos_pipeline.ingest.schema import DEDUPS, EXCLUDED, SHARD, SPREAD
from mos_pipeline.store.names import DECISIONS, UNIFIED
from mos_pipeline.store.step import Work
from mos_pipeline.store.tables import BATCH_ROWS, describe_parquet, parquet_writer

# Facts about the video, which a winner may borrow. It never takes a score, spread or count.
_FILE_FACTS = (
    *("content", "vmaf", "video_path", "width", "height", "framerate", "duration_s"),
    *("pix_fmt", "encoder_upstream"),
)
_PAIRS_SHOWN = 30
# A shard's columns, by their names in the decisions.
_SCORES = {"corpus": "corpus_source"} | {c: c for c in ("src", "mos", "mos_std_dev_unified")}
_PLACE = {"file": "input_file", "line": "input_line"}
_OF_WINNERS = [*_SCORES.values(), *_PLACE.values()]
DECISION_COLUMNS = [*_OF_WINNERS, "src_sha256"]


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
        db.execute(f"""
            -- Prefilter by a 64-bit hash, then confirm by MD5.
            CREATE TABLE repeated AS
            SELECT hash(identity) AS key FROM shard_rows GROUP BY 1 HAVING count(*) > 1;

            CREATE TABLE contenders AS
            SELECT position, md5_number(identity) AS clip, {SPREAD} AS spread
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


def within(positions: Codes, start: int, rows: int) -> slice:
    """The part of these sorted positions that lies in the `rows` rows from `start` on."""
    return slice(*np.searchsorted(positions, [start, start + rows]))


class DecisionWriter:
    """Collects losers and their winners as the shards' rows go by. Only winners stay in memory."""

    def __init__(self, losers: pa.Table, scratch: Path) -> None:
        self._losers, self._spool = losers, scratch / "losers.arrow"
        winners = np.sort(losers["winner"])  # np.unique is twenty times slower
        self._lost = losers["position"].to_numpy()
        self._won = winners[np.diff(winners, prepend=-1) > 0]
        nobody = SHARD.empty_table().select(DECISION_COLUMNS)
        self._winners = [nobody.select(_OF_WINNERS)]
        self._file = pa.OSFile(str(self._spool), "wb")
        self._stream = pa.ipc.new_stream(self._file, nobody.schema)

    def add(self, rows: pa.Table, start: int) -> None:
        """The next rows, the first of which has the position `start`."""
        lost, won = (at[within(at, start, len(rows))] - start for at in (self._lost, self._won))
        self._stream.write(rows.select(DECISION_COLUMNS).take(lost))
        self._winners.append(rows.select(_OF_WINNERS).take(won))

    def write(self, target: Path) -> None:
        """Write a row for each loser, in input order."""
        self._stream.close()
        self._file.close()
        winners, done = pa.concat_tables(self._winners), 0
        self._winners.clear()
        for at, name in enumerate(winners.column_names):  # one at a time, to need little memory
            winners = winners.set_column(at, name, winners[name].combine_chunks())

        def beside_winners(losers: pa.Table) -> pa.Table:
            verdicts = self._losers.slice(done, len(losers))
            best = winners.take(np.searchsorted(self._won, verdicts["winner"]))
            return _decisions(losers, best, verdicts)

        with pa.OSFile(str(self._spool)) as file:
            spooled = pa.ipc.open_stream(file)
            schema = beside_winners(spooled.schema.empty_table()).schema
            with parquet_writer(target, schema) as writer:
                for losers in filter(len, spooled):
                    writer.write(beside_winners(losers))
                    done += len(losers)


def _decisions(losers: pa.Table, winners: pa.Table, verdicts: pa.Table) -> pa.Table:
    def side(rows: pa.Table, prefix: str, names: dict[str, str]) -> dict[str, pa.ChunkedArray]:
        return {prefix + name: rows[column] for name, column in names.items()}

    is_same = pc.equal(losers["corpus_source"], winners["corpus_source"])
    return pa.table(
        side(losers, "", _SCORES)
        | side(winners, "winner_", _SCORES)
        | {"rule": verdicts["rule"].cast(pa.string()), "reason": pc.if_else(is_same, *DEDUPS)}
        | side(losers, "", {"src_sha256": "src_sha256", **_PLACE})
        | side(winners, "winner_", _PLACE)
        | {"position": verdicts["position"], "winner_position": verdicts["winner"]}
    )


def compute(work: Work) -> Outcome:
    """Publish the decisions without their positions, and count which corpus lost to which."""
    target, build = work.stage("dedup_report.parquet"), work.outcome(UNIFIED, UnifiedOutcome).build
    pairs: Counter[tuple[str, str]] = Counter()
    with pq.ParquetFile(work.published(DECISIONS)) as file:
        schema = pa.schema(f for f in file.schema_arrow if not f.name.endswith("position"))
        with parquet_writer(target, schema, build) as writer:
            for batch in file.iter_batches(BATCH_ROWS, columns=schema.names):
                writer.write(batch)
                sides = (batch[name].to_numpy(False) for name in ("corpus", "winner_corpus"))
                pairs.update(zip(*sides, strict=True))
    same = sum(rows for (loser, winner), rows in pairs.items() if loser == winner)
    largest = sorted(pairs.items(), key=lambda pair: (-pair[1], pair[0]))[:_PAIRS_SHOWN]
    losses = [{"corpus": a, "lost_to": b, "rows": rows} for (a, b), rows in largest]
    counters = dict(zip(DEDUPS, (same, pairs.total() - same), strict=True))
    return describe_parquet(target, Outcome(counters=counters, tables={"losses": losses}))
