"""Rows of text cells, from a text table or a sheet, cut into the header's columns."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.text import normalised
from mos_pipeline.readers.cells import Mask, mask, matches
from mos_pipeline.readers.grids.layout import Layout, filled_width
from mos_pipeline.readers.table import Block, Options, Table, Unreadable

_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")
_UNIT = re.compile(r"[(\[].*[)\]]|-+|")
_RULE = re.compile(r"(```|~~~).*|[-=:+ ]{3,}")
_TOTAL = re.compile(r"(?i)((grand )?totals?|sum|average|mean)(:.*)?")


@dataclass(frozen=True)
class Grid:
    """Some consecutive rows, each a list of cells."""

    lines: NDArray[np.int64]
    rows: pa.ListArray
    unreadable: Sequence[Unreadable] = ()


def grid_table(
    name: str, layout: Layout, grids: Callable[[], Iterator[Grid]], options: Options
) -> Table:
    """The rows below the header. Where the header comes again, its order holds from there on."""
    columns = layout.columns[: filled_width(layout.columns)]

    def blocks(wanted: Sequence[int]) -> Iterator[Block]:
        order = np.arange(len(columns))
        for grid, following in pairwise(chain(grids(), [None])):
            assert grid is not None
            cells = _Cells(grid)
            is_row, unreadable = _rows(grid, cells, layout, is_last=following is None)
            headers = dict(_headers(name, grid, cells, layout, options))
            is_row[list(headers)] = False
            unreadable += _drop_ragged(grid, cells, layout, is_row)

            orders = np.array([order, *headers.values()])
            at, order = np.flatnonzero(is_row), orders[-1]
            under, starts = np.searchsorted(list(headers), at), cells.starts[at]
            taken = {c: grid.rows.values.take(starts + orders[under, c]) for c in wanted}
            plain = {c: _ungrouped(column, layout.decimal_mark) for c, column in taken.items()}
            yield Block(grid.lines[at], plain, unreadable)

    return Table(name, columns, blocks, is_grid=True, has_header=layout.has_header)


def keys_of(header: Sequence[str]) -> list[tuple[str, int]]:
    """What identifies each column in another header: its name, and how often that came before."""
    seen: dict[str, int] = {}
    keys = []
    for name in map(normalised, header):
        seen[name] = seen.get(name, -1) + 1
        keys.append((name, seen[name]))
    return keys


class _Cells:
    """A grid's cells end to end, trimmed, and where each row starts among them."""

    def __init__(self, grid: Grid) -> None:
        self.text, edges = pc.utf8_trim_whitespace(grid.rows.values), grid.rows.offsets.to_numpy()
        self.starts, self.widths = edges[:-1], np.diff(edges)
        self.filled = np.r_[0, np.cumsum(mask(pc.not_equal(self.text, "")))]

    def row(self, at: int) -> list[str]:
        return self.text.slice(self.starts[at], self.widths[at]).to_pylist()

    def filled_from(self, column: int | NDArray[np.int32]) -> Mask:
        """Which rows have anything in this column or to its right."""
        first = self.starts + np.clip(column, 0, self.widths)
        return self.filled[self.starts + self.widths] > self.filled[first]


def _rows(
    grid: Grid, cells: _Cells, layout: Layout, *, is_last: bool
) -> tuple[Mask, list[Unreadable]]:
    """Which lines are meant as rows: not comments, rules, units, or totals at the foot."""
    is_row = cells.filled_from(0) & (grid.lines > layout.header_line)
    unreadable = [line for line in grid.unreadable if line.line > layout.header_line]
    rows = np.flatnonzero(is_row)
    opening = cells.text.take(
        np.searchsorted(cells.filled, cells.filled[cells.starts[rows]] + 1) - 1
    )
    for at in rows[matches(opening, r"^(#|//|```|~~~|[-=:+]{3})")]:
        row = list(filter(None, cells.row(at)))
        if row[0].startswith(("#", "//")):
            could_be_row = cells.widths[at] >= filled_width(layout.columns) > 1 and any(
                map(_NUMBER.fullmatch, row[1:])
            )
            is_row[at] = could_be_row and not row[0].startswith("# ")
            if could_be_row and not is_row[at]:
                unreadable.append(
                    Unreadable(int(grid.lines[at]), "it is commented out", " | ".join(row))
                )
        else:
            is_row[at] = not (row[0].startswith("```") or all(map(_RULE.fullmatch, row)))
    for at in np.flatnonzero(is_row & (grid.lines == layout.header_line + 1)):
        is_row[at] = not all(map(_UNIT.fullmatch, cells.row(at)))
    for at in np.flatnonzero(is_row)[::-1] if is_last else ():
        if not _TOTAL.fullmatch(next(filter(None, cells.row(at)))):
            break
        is_row[at] = False
    return is_row, unreadable


def _headers(
    name: str, grid: Grid, cells: _Cells, layout: Layout, options: Options
) -> Iterator[tuple[int, list[int]]]:
    """Each row that repeats the header, with the place that it gives to each column."""
    columns = layout.columns[: filled_width(layout.columns)]
    words = [column.lower() for column in columns if column and not _NUMBER.fullmatch(column)]
    is_word = pc.is_in(pc.ascii_lower(cells.text), pa.array(words, pa.string()))
    found = np.searchsorted(cells.starts, np.flatnonzero(mask(is_word)), "right") - 1
    rows, counts = np.unique(found, return_counts=True)
    keys = keys_of(columns)
    for at in rows[(counts >= min(2, len(words) - 1)) & (grid.lines[rows] > layout.header_line)]:
        row = cells.row(at)
        places = {key: place for place, key in enumerate(keys_of(row[: filled_width(row)]))}
        if places.keys() == set(keys):
            yield at, [places[key] for key in keys]
        elif (
            all(row[1:])
            and not any(map(_NUMBER.fullmatch, row))
            and options.judge(row) == 1
            and len(columns) > 1
        ):
            raise Refusal(
                f"{name}, line {grid.lines[at]:,}: a second table starts here, with other columns "
                f"({some(row, 12)}). Save each table as its own file, and list both under `path`."
            )


def _drop_ragged(grid: Grid, cells: _Cells, layout: Layout, is_row: Mask) -> list[Unreadable]:
    """Take the rows whose cells may have slipped into other columns out of `is_row`."""
    # Cells past the header are let through only if they are empty and most rows have them.
    # Otherwise `clip,3,5,` under `name,mos,std` would be read as a score of 3.
    least, most, widths = filled_width(layout.columns), len(layout.columns), cells.widths
    fits = (widths <= most) | ((widths == layout.usual_width) & ~cells.filled_from(most))
    # Where rows end with a delimiter, one that is a cell short is still as wide as the header.
    is_short = (widths == least) & (widths < layout.usual_width) & ~cells.filled_from(widths - 1)
    ragged = is_row & ~(fits & (widths >= least) & ~is_short)
    is_row &= ~ragged
    sizes, rows = (widths - is_short)[ragged], grid.rows.filter(ragged).to_pylist()
    return [
        Unreadable(line, f"its cells number {size}, not {least}", " | ".join(row))
        for line, size, row in zip(grid.lines[ragged].tolist(), sizes, rows, strict=True)
    ]


def _ungrouped(column: pa.Array, decimal_mark: str | None) -> pa.Array:
    """`1,200` is 1200 in a file with decimal points, and `24,000` is 24 in one with commas."""
    separator = {".": ",", ",": "."}.get(decimal_mark or "")
    if separator and pc.match_substring(column, separator).true_count:
        is_grouped = matches(
            column, rf"^ *-?[1-9]\d{{0,2}}([{separator}]\d{{3}})+([{decimal_mark}]\d+)? *$"
        )
        column = pc.if_else(is_grouped, pc.replace_substring(column, separator, ""), column)
    return (
        pc.replace_substring_regex(column, r"^( *\d+),000 *$", r"\1")
        if separator == "."
        else column
    )
