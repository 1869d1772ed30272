"""The shards without the rows that lost, written as Parquet and as JSON Lines in one pass."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash

from mos_pipeline.base.engine import OFFLINE, Connection, literal
from mos_pipeline.base.parallel import ordered_map, with_progress
from mos_pipeline.base.statistics import Codes
from mos_pipeline.corpus import UnifiedOutcome
from mos_pipeline.corpus.dedup import DECISION_COLUMNS, DecisionWriter, Verdicts, within
from mos_pipeline.corpus.shards import Shard, starts
from mos_pipeline.ingest.schema import SHARD
from mos_pipeline.store.step import Work
from mos_pipeline.store.tables import parquet_writer

JSONL = "unified_corpus.jsonl"
_PIECE_ROWS = 2**14
_RESULT_ROWS = 8192  # larger pieces would each be mapped afresh by the allocator
_BINS = 20  # of a histogram, from 0 to 100


class _Piece(NamedTuple):
    """Consecutive row groups, which may be of several shards."""

    start: int
    parts: list[tuple[Shard, list[int]]]


class _Encoded(NamedTuple):
    """A piece that is ready to write."""

    start: int
    rows: pa.Table  # before dedup
    kept: pa.Table
    owners: Codes  # the shard of each row that is kept
    digest: str  # of `kept`
    lines: list[pa.Buffer]


def write_corpus(
    work: Work,
    shards: Sequence[Shard],
    verdicts: Verdicts,
    schema: pa.Schema,
    parquet: Path,
    decisions: DecisionWriter,
) -> UnifiedOutcome:
    """Encode pieces in parallel, and return each entry's histogram and count of unhashed rows.

    A piece that has not changed is copied from the previous JSON Lines file. The cache has each
    piece's offset and size there, under that file's digest.
    """
    gone = np.sort(np.r_[verdicts.losers["position"], verdicts.excluded["position"]])
    filled, edges = verdicts.fills["position"].to_numpy(), starts(shards)
    counts, unhashed = np.zeros(len(shards) * _BINS, int), np.zeros(len(shards), int)
    shelf, previous = work.inputs.cache.shelf(work.step.code_version), work.previous(JSONL)
    old_spans = json.loads(shelf.get(work.last.outputs.get(JSONL) if work.last else None) or "{}")
    spans, offset = {}, 0

    def encode(piece: _Piece) -> _Encoded:
        rows, start = pa.concat_tables(_read(*part, schema) for part in piece.parts), piece.start
        rows = _filled(rows, verdicts.fills[within(filled, start, len(rows))], start)
        stays = np.ones(len(rows), bool)
        stays[gone[within(gone, start, len(rows))] - start] = False
        kept = rows.select(schema.names).filter(stays).combine_chunks()
        owners = np.searchsorted(edges, np.flatnonzero(stays) + start, "right") - 1
        digest = _digest(kept)
        if previous and (span := old_spans.get(digest)):
            with pa.OSFile(str(previous)) as file:
                file.seek(span[0])
                lines = [file.read_buffer(span[1])]
        else:
            lines = _json_lines(database, kept)
        return _Encoded(start, rows.select(DECISION_COLUMNS), kept, owners, digest, lines)

    def write_lines(done: _Encoded) -> _Encoded:
        sink.writelines(done.lines)
        return done

    with (
        duckdb.connect(config={**OFFLINE, "threads": 1}) as database,
        work.stream(JSONL) as sink,
        parquet_writer(parquet, schema) as writer,
    ):
        pieces = ordered_map(write_lines, ordered_map(encode, _pieces(shards)), workers=1)
        for done in with_progress(pieces, "rows written", lambda done: len(done.rows), edges[-1]):
            decisions.add(done.rows, done.start)
            if len(done.kept):
                writer.write(done.kept)
            size = sum(part.size for part in done.lines)
            spans[done.digest], offset = (offset, size), offset + size
            bins = (done.kept["mos"].to_numpy().round(9) / (100 / _BINS)).astype(int)
            counts += np.bincount(done.owners * _BINS + bins.clip(0, _BINS - 1), None, len(counts))
            is_unhashed = done.kept["src_sha256"].is_null().to_numpy()
            unhashed += np.bincount(done.owners[is_unhashed], minlength=len(shards))
    shelf.put(work.digest(JSONL), json.dumps(spans).encode())
    names = [shard.name for shard in shards]
    return UnifiedOutcome(
        histograms=dict(zip(names, counts.reshape(-1, _BINS).tolist(), strict=True)),
        unhashed=dict(zip(names, unhashed.tolist(), strict=True)),
    )


def _digest(table: pa.Table) -> str:
    hasher = xxhash.xxh3_128(str(table.schema).encode())
    for batch in table.to_batches():
        hasher.update(batch.serialize())
    return hasher.hexdigest()


def _json_lines(database: Connection, table: pa.Table) -> list[pa.Buffer]:
    members = ", ".join(f"{literal(name)}, #{n}" for n, name in enumerate(table.column_names, 1))
    with database.cursor() as cursor:
        lines = cursor.from_arrow(table).select(f"json_object({members}) || chr(10)")
        chunks = lines.to_arrow_table(_RESULT_ROWS).column(0).chunks
    # An Arrow string array keeps its values end to end, so its buffer is the text itself.
    return [c.buffers()[2][: pc.sum(pc.binary_length(c)).as_py()] for c in chunks if len(c)]


def _pieces(shards: Sequence[Shard]) -> Iterator[_Piece]:
    """Runs of row groups of a handy size. Small shards share one, but never with a large one's."""
    piece, rows = _Piece(0, []), 0
    for shard in shards:
        metadata = pq.read_metadata(shard.rows)
        is_large = metadata.num_rows >= _PIECE_ROWS
        for index in range(metadata.num_row_groups):
            if rows and (rows >= _PIECE_ROWS or (is_large and not index)):
                yield piece
                piece, rows = _Piece(piece.start + rows, []), 0
            if not piece.parts or piece.parts[-1][0] is not shard:
                piece.parts.append((shard, []))
            piece.parts[-1][1].append(index)
            rows += metadata.row_group(index).num_rows
    if rows:
        yield piece


def _read(shard: Shard, row_groups: list[int], schema: pa.Schema) -> pa.Table:
    """Rows with the corpus's columns, and with those that the decisions need."""
    extra = (SHARD.field(name) for name in DECISION_COLUMNS if name not in schema.names)
    wanted = pa.schema([*schema, *extra])
    with pq.ParquetFile(shard.rows, pre_buffer=False) as file:
        table = file.read_row_groups(row_groups, wanted.names, use_threads=False)

    def column(field: pa.Field) -> pa.ChunkedArray:
        if field.name not in table.column_names:
            return pa.nulls(len(table), field.type)
        cells = table[field.name]
        if cells.type != field.type:  # a kept column of numbers, which shards hold as text
            cells = pc.replace_substring(cells, ",", ".").cast(field.type)
        return cells

    return pa.table([column(field) for field in wanted], schema=wanted)


def _filled(table: pa.Table, fills: pa.Table, start: int) -> pa.Table:
    """The rows from position `start` on, with their gaps filled."""
    if not len(fills):
        return table
    at = pc.index_in(pa.array(np.arange(len(table)) + start), fills["position"])
    for name in fills.column_names[1:]:
        column = pc.coalesce(table[name], fills[name].take(at))
        table = table.set_column(table.column_names.index(name), name, column)
    return table
