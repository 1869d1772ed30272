"""What every reader returns, whatever the format."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

BLOCK_BYTES = 4 * 2**20
BLOCK_ROWS = 2**16


class Unreadable(NamedTuple):
    """A line that should have been a row."""

    line: int
    cause: str
    text: str


@dataclass(frozen=True)
class Block:
    """Some consecutive rows. Cells are text, except from formats that store numbers."""

    lines: NDArray[np.int64]  # as an editor counts them; row numbers where a file has no lines
    cells: dict[int, pa.Array]  # by position in the table's columns
    unreadable: Sequence[Unreadable] = ()
    sheet: str | None = None  # where the lines are, if the table spans several sheets


@dataclass(frozen=True)
class Table:
    """A file's columns, a way to read those that are wanted, and what it says of itself."""

    name: str
    columns: list[str]  # grows while JSON Lines are read, if a key first appears late
    blocks: Callable[[Sequence[int]], Iterator[Block]] = field(repr=False)
    find_late_columns: Callable[[], None] = field(default=lambda: None, repr=False)
    is_grid: bool = False  # a text table or sheet, as opposed to records written by a program
    has_header: bool = True
    sheet: str | None = None
    encoding: str | None = None
    is_log: bool = False  # the rows are the frames of one clip
    clip: str | None = None  # the distorted file that a log names
    vmaf_model: str | None = None
    tool_version: str | None = None


@dataclass(frozen=True)
class Options:
    """What the caller is looking for, and what the user has stated."""

    # How much of what the caller needs a row would supply if it were the header, from 0 to 1.
    judge: Callable[[Sequence[str]], float]
    # Whether a table whose first row of data is this one has no header at all.
    is_headerless: Callable[[Sequence[str]], bool] = lambda _: False
    sheet: str | Sequence[str] | None = None
    encoding: str | None = None
    delimiter: str | None = None
    usual_sheet: str | None = None  # read if the workbook has it and no sheet is stated


def columns_table(
    name: str, columns: Mapping[str, pa.Array], first_line: int = 1, **facts: Any
) -> Table:
    """A table of columns that are already in memory."""
    arrays = list(columns.values())

    def blocks(wanted: Sequence[int]) -> Iterator[Block]:
        size = len(arrays[0]) if arrays else 0
        for start in range(0, size, BLOCK_ROWS):
            lines = np.arange(start, min(start + BLOCK_ROWS, size)) + first_line
            yield Block(lines, {at: arrays[at].slice(start, BLOCK_ROWS) for at in wanted})

    return Table(name, list(columns), blocks, **facts)
