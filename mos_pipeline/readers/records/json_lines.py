"""JSON Lines: a block at a time where all its lines are alike, else line by line."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from pydantic_core import from_json

from mos_pipeline.base import limits
from mos_pipeline.base.parallel import ordered_map
from mos_pipeline.readers import streams
from mos_pipeline.readers.records.rows import records_block
from mos_pipeline.readers.table import BLOCK_BYTES, Block, Table, Unreadable
from mos_pipeline.store.sources import Source

_CHUNK_BYTES = 2 * BLOCK_BYTES
# A key takes the last of these types that it has been seen with.
_TYPES = {
    type(None): pa.null(),
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
}

Chunk = tuple[range, bytes]  # line numbers, and those lines
Seen = Iterable[tuple[str, type]]


def open_json_lines(source: Source, encoding: str | None, *, is_utf8: bool) -> Table:
    """Keys become columns as they appear. Only UTF-8 is read without holding the whole file."""
    columns: list[str] = []
    kinds: dict[str, type] = {}
    recoded = None
    if not is_utf8:
        text, encoding = streams.decoded(source, encoding, limits.TEXT_TABLE_BYTES)
        recoded = text.encode(errors="replace")

    def chunks(size: int) -> Iterator[Chunk]:
        return _chunks(source, recoded, size)

    def learn(seen: Seen) -> None:
        for key, kind in seen:
            if key not in kinds and len(columns) <= limits.COLUMNS:
                columns.append(key)
                kinds[key] = type(None)
            if key in kinds and kind in _TYPES:
                kinds[key] = max(kinds[key], kind, key=list(_TYPES).index)

    def blocks(wanted: Sequence[int]) -> Iterator[Block]:
        keys = {at: columns[at] for at in wanted}
        jobs = ((chunk, dict(kinds)) for chunk in chunks(_CHUNK_BYTES))
        for block, seen in ordered_map(
            lambda job: _typed(*job, keys) or _by_line(job[0], keys), jobs
        ):
            learn(seen)
            yield block

    for chunk in chunks(streams.HEAD_BYTES * 4):
        learn(_by_line(chunk, {})[1])
        if columns:
            break
    return Table(
        source.name,
        columns,
        blocks,
        lambda: deque(blocks([]), 0).clear(),
        encoding=encoding or "utf-8",
    )


def _chunks(source: Source, recoded: bytes | None, size: int) -> Iterator[Chunk]:
    first = 1
    for data in (
        streams.pieces(source, size, limits.LINE_BYTES + 1) if recoded is None else [recoded]
    ):
        if b"\n" not in data:  # a classic Mac file
            data = data.replace(b"\r", b"\n")
        count = np.count_nonzero(np.frombuffer(data, np.uint8)[:-1] == ord("\n")) + 1
        if len(data) - data.rfind(b"\n", 0, -1) > limits.LINE_BYTES:
            raise streams.long_line(source.name, first + count - 1)
        yield range(first, first + count), data
        first += count


def _typed(
    chunk: Chunk, kinds: Mapping[str, type], keys: Mapping[int, str]
) -> tuple[Block, Seen] | None:
    """The rows, if every line is a record with no key or type that is new."""
    lines, data = chunk
    schema = pa.schema({key: _TYPES[kind] for key, kind in kinds.items()})
    if len(lines) * len(schema) > len(data):  # mostly gaps, which would each take memory
        return None
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=min(len(data) + 1, 2**30)),
            pyarrow.json.ParseOptions(schema, unexpected_field_behavior="error"),
        )
    except pa.ArrowException:
        return None
    cells = {}
    for at, key in keys.items():
        array = table[key].chunk(0) if table[key].num_chunks == 1 else table[key].combine_chunks()
        if kinds[key] is float and (pc.max(pc.abs(array)).as_py() or 0) >= 2**53:
            return None  # a long id would lose digits
        cells[at] = array if kinds[key] in (int, float) else array.cast(pa.string())
    return (
        (Block(np.arange(lines.start, lines.stop), cells), ()) if len(table) == len(lines) else None
    )


def _by_line(chunk: Chunk, keys: Mapping[int, str]) -> tuple[Block, Seen]:
    """The rows, each bad line with its cause, and every key with the types of its values."""
    lines = zip(chunk[0], chunk[1].split(b"\n"), strict=False)
    trimmed = (
        (number, line.removeprefix(b"\xef\xbb\xbf").strip(b" \t\r\x1a")) for number, line in lines
    )
    values = [(number, _record(number, line)) for number, line in trimmed if line]
    shapes = dict.fromkeys(
        (tuple(row), tuple(map(type, row.values()))) for _, row in values if isinstance(row, dict)
    )
    seen = dict.fromkeys(pair for shape in shapes for pair in zip(*shape, strict=True))
    return records_block(values, keys), seen


def _record(number: int, line: bytes) -> dict[str, Any] | Unreadable:
    try:
        if isinstance(value := from_json(line, cache_strings="keys"), dict):
            return value
    except ValueError:
        pass
    text = line.decode(errors="replace")
    cause = "it is not a whole JSON object" if text.encode() == line else "it is not UTF-8"
    return Unreadable(number, cause, text)
