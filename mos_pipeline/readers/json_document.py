"""JSON documents: an array of records, bare or under a key, or an object of columns."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.readers import streams
from mos_pipeline.readers.table import Block, Options, Table, Unreadable
from mos_pipeline.store.sources import Source

# Numbers stay text, so that an id is spelled as it was typed.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
_BETWEEN = re.compile(r"[\s,]*")
_BLOCK_ROWS = 2**16

Numbered = list[tuple[int, Any]]


def open_json_document(source: Source, options: Options) -> Table:
    text = streams.whole_text(source, options.encoding)
    with parsing_json(source.name):
        values = _values(text, len(text) - len(text.lstrip()))
        if len(values) == 1 and isinstance(values[0][1], dict):
            values = _unwrapped(source.name, text, values[0][1]) or values
    return records_table(source.name, values)


@contextmanager
def parsing_json(name: str) -> Iterator[None]:
    try:
        yield
    except json.JSONDecodeError as error:
        raise Refusal(
            f"{name}, line {error.lineno:,}: the JSON is broken or cut short ({error.msg}). "
            "Repair it, or write it again."
        ) from None
    except RecursionError:
        raise Refusal(f"{name} is nested hundreds of levels deep. Save flat records.") from None


def records_table(name: str, values: Numbered) -> Table:
    """A table of parsed records, each with the line on which it starts."""
    records = (value for _, value in values if isinstance(value, dict))
    columns = list(dict.fromkeys(key for record in records for key in record))

    def blocks(wanted: Sequence[int]) -> Iterator[Block]:
        for start in range(0, len(values), _BLOCK_ROWS):
            part = values[start : start + _BLOCK_ROWS]
            rows = [(line, value) for line, value in part if isinstance(value, dict)]
            yield Block(
                np.array([line for line, _ in rows], np.int64),
                {at: _column([row.get(columns[at]) for _, row in rows]) for at in wanted},
                [
                    Unreadable(line, "it is not a JSON object", str(value))
                    for line, value in part
                    if not isinstance(value, dict)
                ],
            )

    return Table(name, columns, blocks)


def _column(cells: list[Any]) -> pa.Array:
    text = (cell if cell is None or type(cell) is str else json.dumps(cell) for cell in cells)
    return pa.array([cell and cell.encode(errors="replace") for cell in text], pa.string())


def _values(text: str, position: int, *, nested: bool = False) -> Numbered:
    """The values of the array that starts here, or of a run of objects, with their lines."""
    in_array = text.startswith("[", position)
    values: Numbered = []
    line, counted = 1, 0
    position += in_array
    while True:
        position = _BETWEEN.match(text, position).end()  # type: ignore[union-attr]
        if in_array and text.startswith("]", position):
            if not nested and text[position + 1 :].strip():
                raise json.JSONDecodeError("more follows the array", text, position)
            return values
        if not in_array and position == len(text):
            return values
        line, counted = line + text.count("\n", counted, position), position
        value, position = _DECODER.raw_decode(text, position)
        values.append((line, value))


def _unwrapped(name: str, text: str, document: dict[str, Any]) -> Numbered:
    """The records inside an object. None if the object is itself a record."""
    tables = [
        key
        for key, value in document.items()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    ]
    if len(tables) > 1:
        raise Refusal(f"{name} holds several tables ({some(tables)}). Save each as its own file.")
    if tables:
        key = re.escape(json.dumps(tables[0], ensure_ascii=False))
        starts = [match.end() for match in re.finditer(key + r"\s*:\s*(?=\[)", text)]
        if len(starts) == 1:
            return _values(text, starts[0], nested=True)
        return list(enumerate(document[tables[0]], 1))

    # An object of columns, as pandas writes by default.
    if not all(isinstance(column, list | dict) for column in document.values()):
        return []
    rows: dict[object, dict[str, Any]] = {}
    for header, column in document.items():
        for index, cell in column.items() if isinstance(column, dict) else enumerate(column):
            rows.setdefault(index, {})[header] = cell
    return list(enumerate(rows.values(), 1))
