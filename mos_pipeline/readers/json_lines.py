"""JSON Lines, judged line by line and parsed by the query engine."""

import codecs
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base import limits
from mos_pipeline.base.engine import literal, query_block
from mos_pipeline.base.parallel import ordered_map
from mos_pipeline.readers import streams
from mos_pipeline.readers.cells import mask
from mos_pipeline.readers.table import BLOCK_BYTES, Block, Table, Unreadable
from mos_pipeline.store.sources import Source

_CHUNK_BYTES = 2 * BLOCK_BYTES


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

    return Table(source.name, columns, blocks)


def _chunks(source: Source, encoding: str, size: int) -> Iterator[_Chunk]:
    first = 1
    with streams.unpacked(source) as raw, streams.decoding(source.name):
        stream: IO[bytes] = raw
        if not encoding.startswith("utf-8"):
            stream = codecs.EncodedFile(raw, "utf-8", encoding)  # type: ignore[assignment]
        rest = b""
        while data := rest + (more := stream.read(size)):
            ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1
            edges = np.r_[0, ends] if more else np.r_[0, ends, len(data)]
            rest = data[edges[-1] :]
            lengths = np.diff(np.r_[edges, len(data)])
            if lengths.max() > limits.LINE_BYTES:
                raise streams.long_line(source.name, first + int(lengths.argmax()))
            buffers = [None, pa.py_buffer(edges.astype(np.int32)), pa.py_buffer(data)]
            yield _Chunk(first, pa.Array.from_buffers(pa.binary(), len(edges) - 1, buffers))
            first += len(edges) - 1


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


def _keys(lines: pa.Array) -> list[str]:
    sql = "SELECT try(json_keys(line)) AS keys FROM block"
    keys = query_block(sql, pa.table({"line": lines}))["keys"]
    return pc.unique(pc.list_flatten(keys)).to_pylist()


def _parse(chunk: _Chunk, keys: dict[int, str]) -> tuple[Block, list[str]]:
    """The chunk's rows, and its keys unless it plainly has none but those asked for."""
    lines = _decoded(chunk)
    pointers = [literal("/" + key.replace("~", "~0").replace("/", "~1")) for key in keys.values()]
    picks = "".join(f", found[{index + 1}]" for index in range(len(keys)))
    sql = f"""
        SELECT found IS NOT NULL {picks}
        FROM (SELECT try(json_extract_string(line, [{", ".join(pointers) or "'/'"}])) AS found
              FROM block)
    """
    is_json, *values = (
        column.combine_chunks() for column in query_block(sql, pa.table({"line": lines})).columns
    )
    is_record = mask(is_json) & mask(pc.starts_with(lines, "{"))
    numbers = np.arange(len(lines)) + chunk.first_line
    unreadable = [
        Unreadable(
            int(numbers[at]),
            "it is not a whole JSON object" if lines[at].is_valid else "it is not UTF-8",
            chunk.lines[at].as_py().decode(errors="replace").strip(),
        )
        for at in np.flatnonzero(~is_record & ~mask(pc.equal(lines, "")))
    ]
    if not is_record.all():
        values = [column.filter(is_record) for column in values]
    found = sum(len(column) - column.null_count for column in values)
    seen = _keys(lines) if _most_keys(chunk) > found else []
    return Block(numbers[is_record], dict(zip(keys, values, strict=True)), unreadable), seen


def _most_keys(chunk: _Chunk) -> int:
    """An upper bound, ten times cheaper than parsing: colons after a quote or white space."""
    _, edges, data = chunk.lines.buffers()
    text = np.frombuffer(data, np.uint8)[: np.frombuffer(edges, np.int32)[-1]]
    return int(np.count_nonzero((text[1:] == ord(":")) & (text[:-1] <= ord('"'))))
