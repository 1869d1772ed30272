"""JSON Lines, judged line by line and parsed by the query engine."""

import codecs
from collections import deque
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base import limits
from mos_pipeline.base.engine import literal, query_block
from mos_pipeline.base.parallel import ordered_map
from mos_pipeline.readers import streams
from mos_pipeline.readers.cells import Mask, mask, present
from mos_pipeline.readers.table import BLOCK_BYTES, Block, Table, Unreadable
from mos_pipeline.store.sources import Source

_CHUNK_BYTES = 2 * BLOCK_BYTES
_CACHED_BYTES = 2**19


class _Chunk(NamedTuple):
    first_line: int
    lines: pa.BinaryArray


def open_json_lines(source: Source, encoding: str) -> Table:
    columns: list[str] = []
    for chunk in _chunks(source, encoding, streams.HEAD_BYTES * 16):
        if columns := _keys(_decoded(chunk)):
            break

    def blocks(wanted: Sequence[int]) -> Iterator[Block]:
        keys = {position: columns[position] for position in wanted}
        chunks = _chunks(source, encoding, _CHUNK_BYTES)
        for block, seen in ordered_map(lambda chunk: _parse(chunk, keys), chunks):
            known = set(columns)
            columns.extend(key for key in seen if key not in known)
            del columns[limits.COLUMNS :]
            yield block

    def find_late_columns() -> None:
        deque(blocks([0]) if columns else (), maxlen=0)

    return Table(source.name, columns, blocks, find_late_columns)


def _chunks(source: Source, encoding: str, size: int) -> Iterator[_Chunk]:
    first = 1
    with streams.unpacked(source) as raw, streams.decoding(source.name):
        stream: IO[bytes] = raw
        if not encoding.startswith("utf-8"):
            stream = codecs.EncodedFile(raw, "utf-8", encoding)
        while data := stream.read(size) + stream.readline(limits.LINE_BYTES + 1):
            if b"\n" not in data and len(data) <= size + limits.LINE_BYTES:  # a classic Mac file
                data = data.replace(b"\r", b"\n")
            ends = np.flatnonzero(np.frombuffer(data, np.uint8)[:-1] == ord("\n")) + 1
            edges = np.r_[0, ends, len(data)].astype(np.int32)
            if (lengths := np.diff(edges)).max() > limits.LINE_BYTES:
                raise streams.long_line(source.name, first + int(lengths.argmax()))
            buffers = [None, pa.py_buffer(edges), pa.py_buffer(data)]
            yield _Chunk(first, pa.Array.from_buffers(pa.binary(), len(lengths), buffers))
            first += len(lengths)


def _decoded(chunk: _Chunk) -> pa.Array:
    """Each line as trimmed text; null if it is not UTF-8."""
    try:
        lines = chunk.lines.cast(pa.string())
    except pa.ArrowInvalid:
        lines = pa.array(map(_utf8, chunk.lines.to_pylist()), pa.string())
    return pc.utf8_trim(lines, " \t\r\n\ufeff\x1a")


def _utf8(line: bytes) -> str | None:
    try:
        return line.decode()
    except UnicodeDecodeError:
        return None


def _select(sql: str, lines: pa.Array) -> tuple[Mask, pa.Table]:
    """Which lines are JSON objects, and the result of a query over those."""

    def run(sql: str, chosen: Mask) -> pa.Table:
        return query_block(sql, pa.table({"line": lines if chosen.all() else lines.filter(chosen)}))

    is_record = mask(pc.starts_with(lines, "{")) & mask(pc.ends_with(lines, "}"))
    try:
        return is_record, run(sql, is_record)
    except duckdb.InvalidInputException:  # cheaper than validating every block, or than TRY()
        valid = run("SELECT json_valid(line) FROM block", is_record).column(0).to_numpy()
        is_record[np.flatnonzero(is_record)] = valid
        return is_record, run(sql, is_record)


def _keys(lines: pa.Array) -> list[str]:
    _, found = _select("SELECT json_keys(line) FROM block", lines)
    return pc.unique(pc.list_flatten(found.column(0))).to_pylist()


def _parse(chunk: _Chunk, keys: dict[int, str]) -> tuple[Block, list[str]]:
    """The chunk's rows, and its keys unless it plainly has none but those asked for."""
    lines = _decoded(chunk)
    pointers = [literal("/" + key.replace("~", "~0").replace("/", "~1")) for key in keys.values()]
    picks = ", ".join(f"found[{index + 1}]" for index in range(len(keys)))
    extracted = f"SELECT json_extract_string(line, [{', '.join(pointers)}]) AS found FROM block"
    is_record, table = _select(f"SELECT {picks} FROM ({extracted})", lines)
    values = [column.combine_chunks() for column in table.columns]

    numbers = np.arange(len(lines)) + chunk.first_line
    faulty = ~is_record & ~mask(pc.equal(lines, ""))
    unreadable = [
        Unreadable(
            number,
            "it is not a whole JSON object" if is_text else "it is not UTF-8",
            line.decode(errors="replace").strip(),
        )
        for number, is_text, line in zip(
            numbers[faulty].tolist(),
            present(lines)[faulty],
            chunk.lines.filter(faulty).to_pylist(),
            strict=True,
        )
    ]
    found = sum(len(column) - column.null_count for column in values)
    seen = _keys(lines) if _most_keys(chunk) > found else []
    return Block(numbers[is_record], dict(zip(keys, values, strict=True)), unreadable), seen


def _most_keys(chunk: _Chunk) -> int:
    """An upper bound, ten times cheaper than parsing: colons after a quote or white space."""
    text = np.frombuffer(chunk.lines.buffers()[2], np.uint8)
    pieces = (text[at : at + _CACHED_BYTES + 1] for at in range(0, len(text), _CACHED_BYTES))
    return sum(int(np.count_nonzero((p[1:] == ord(":")) & (p[:-1] <= ord('"')))) for p in pieces)
