"""What every reader returns, whatever the format."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

BLOCK_BYTES = 4 * 2**20


class Unreadable(NamedTuple):
    line: int
    cause: str
    text: str


@dataclass(frozen=True)
class Block:
    """Some consecutive rows. Cells are text, except from formats that store numbers."""

    lines: NDArray[np.int64]  # as an editor counts them; row numbers where a file has no lines
    cells: dict[int, pa.Array]  # by position in the table's columns
    unreadable: Sequence[Unreadable] = ()


@dataclass(frozen=True)
class Table:
    name: str
    columns: list[str]  # grows while JSON Lines are read, if a key first appears late
    blocks: Callable[[Sequence[int]], Iterator[Block]] = field(repr=False)
    find_late_columns: Callable[[], None] = field(default=lambda: None, repr=False)
    is_grid: bool = False  # a text table or sheet, as opposed to records written by a program
    has_header: bool = True
    sheet: str | None = None


@dataclass(frozen=True)
class Options:
    # How much of what the caller needs a row would supply if it were the header, from 0 to 1.
    judge: Callable[[Sequence[str]], float]
    # Whether a table whose first row of data is this one has no header at all.
    is_headerless: Callable[[Sequence[str]], bool] = lambda _: False
    sheet: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
