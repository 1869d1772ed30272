"""Parsed records, turned into columns."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from mos_pipeline.readers.table import BLOCK_ROWS, Block, Table, Unreadable

Numbered = list[tuple[int, Any]]  # values, each with the line on which it starts


def records_table(name: str, values: Numbered) -> Table:
    """A table with a column for every key of any record."""
    records = (value for _, value in values if isinstance(value, dict))
    columns = list(dict.fromkeys(key for record in records for key in record))

    def blocks(wanted: Sequence[int]) -> Iterator[Block]:
        for start in range(0, len(values), BLOCK_ROWS):
            yield records_block(
                values[start : start + BLOCK_ROWS], {at: columns[at] for at in wanted}
            )

    return Table(name, columns, blocks)


def records_block(values: Numbered, keys: Mapping[int, str]) -> Block:
    """The records among the values as rows, and the rest as unreadable."""
    rows = [value for _, value in values if isinstance(value, dict)]
    return Block(
        np.array([line for line, value in values if isinstance(value, dict)], np.int64),
        {at: column([row.get(key) for row in rows]) for at, key in keys.items()},
        [
            value
            if isinstance(value, Unreadable)
            else Unreadable(line, "it is not a JSON object", str(value))
            for line, value in values
            if not isinstance(value, dict)
        ],
    )


def column(cells: list[Any]) -> pa.Array:
    """Numbers if all cells are numbers that Arrow holds exactly, else text."""
    kinds = set(map(type, cells)) - {type(None)}
    if kinds == {str} or (kinds and kinds <= {int, float}):
        with suppress(pa.ArrowInvalid, OverflowError, UnicodeError):
            return pa.array(cells)
    return pa.array(map(_text, cells), pa.string(), size=len(cells))


def _text(cell: Any) -> bytes | None:
    if cell is not None and not isinstance(cell, str):
        cell = None if cell != cell else json.dumps(cell, default=str).removesuffix(".0")
    return None if cell is None else cell.encode(errors="replace")
