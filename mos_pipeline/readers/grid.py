"""Rows of text cells, from a text table or a sheet: finding the header, and cutting columns."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mos_pipeline.readers.cells import mask
from mos_pipeline.readers.table import Block, Options, Table, Unreadable

SAMPLE_ROWS = 200  # the header must lie within these

Sample = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class Grid:
    lines: NDArray[np.int64]
    rows: pa.ListArray
    unreadable: Sequence[Unreadable] = ()


@dataclass(frozen=True)
class Layout:
    fit: float  # the caller's verdict on the header
    agreement: float  # the share of rows that are as wide as the header
    header_line: int  # data starts after it
    columns: list[str]
    usual_width: int
    has_header: bool = True

    @property
    def merit(self) -> tuple[float, bool, bool, float]:
        return self.fit, len(self.columns) > 1, self.agreement > 0.5, -self.header_line


def sample_of(lines: Sequence[int], rows: Sequence[Sequence[str]]) -> Sample:
    trimmed = ([cell.strip() for cell in row] for row in rows)
    return [(line, row) for line, row in zip(lines, trimmed, strict=True) if any(row)]


def find_layout(sample: Sample, options: Options) -> Layout:
    """Where the table starts. Titles and notes above it are not rows."""
    if not sample:
        return Layout(0, 0, 0, [], 0)
    widths = Counter(len(row) for _, row in sample)
    usual = max(widths, key=lambda width: (widths[width], width))
    first = next((row for _, row in sample if _is_data(row, usual)), sample[0][1])
    best = _best_header(sample, options)
    if best.fit == 1 or not options.is_headerless(first):
        return best
    # With no header to end it, only what could not be a damaged row passes for a title.
    start = next((line for line, row in sample if not _is_title(row, usual)), sample[0][0])
    names = [str(position) for position in range(usual)]
    return Layout(1, widths[usual] / len(sample), start - 1, names, usual, has_header=False)


def _is_title(row: list[str], width: int) -> bool:
    return row[0].startswith("#") or (len(row) != width and not re.search(r"\d", "".join(row)))


def _is_data(row: list[str], width: int) -> bool:
    return len(row) == width and any(re.fullmatch(r"[-+]?[\d.,]+", cell) for cell in row)


def _best_header(sample: Sample, options: Options) -> Layout:
    best = None
    for index, (line, row) in enumerate(sample):
        fit = options.judge(row)
        if best is None or (fit >= best.fit and row != best.columns):
            layout = _layout_under(line, row, [row for _, row in sample[index + 1 :]], fit)
            best = layout if best is None or layout.merit > best.merit else best
        if best.fit == 1 and best.agreement > 0.5:
            break
    assert best is not None
    return best


def _layout_under(line: int, header: list[str], body: list[list[str]], fit: float) -> Layout:
    usual = Counter(map(len, body or [header])).most_common(1)[0][0]
    numbered = all(row[0] == str(number) for number, row in enumerate(body[:20], 1))
    if usual == len(header) + 1 and numbered and body[0][-1]:
        header = ["", *header]  # R writes no header above its row numbers
    elif usual == len(header) - 1 and header[0] == "#":
        header = header[1:]  # NumPy writes the header as a comment
    named = _filled_width(header)
    agreeing = sum(_filled_width(row) <= named <= len(row) for row in body)
    return Layout(fit, agreeing / len(body) if body else 1, line, header, usual)


def _filled_width(row: Sequence[str]) -> int:
    return next((width for width in range(len(row), 0, -1) if row[width - 1]), 0)


def grid_table(
    name: str, layout: Layout, grids: Callable[[], Iterator[Grid]], sheet: str | None = None
) -> Table:
    def blocks(wanted: Sequence[int]) -> Iterator[Block]:
        return (_cut(grid, layout, wanted) for grid in grids())

    columns = layout.columns[: _filled_width(layout.columns)]
    return Table(name, columns, blocks, is_grid=True, has_header=layout.has_header, sheet=sheet)


def _cut(grid: Grid, layout: Layout, wanted: Sequence[int]) -> Block:
    cells, edges = grid.rows.values, grid.rows.offsets.to_numpy()
    starts, widths = edges[:-1], np.diff(edges)
    filled = np.r_[0, np.cumsum(mask(pc.not_equal(pc.utf8_trim_whitespace(cells), "")))]
    is_row = (filled[edges[1:]] > filled[starts]) & (grid.lines > layout.header_line)

    # Cells past the header are let through only if they are empty and most rows have them.
    # Otherwise `clip,3,5,` under `name,mos,std` would be read as a score of 3.
    least, most = _filled_width(layout.columns), len(layout.columns)
    spills = filled[edges[1:]] > filled[starts + np.minimum(widths, most)]
    fits = (widths >= least) & ((widths <= most) | ((widths == layout.usual_width) & ~spills))

    ragged = is_row & ~fits
    unreadable = [line for line in grid.unreadable if line.line > layout.header_line] + [
        Unreadable(int(line), f"its cells number {len(row)}, not {least}", " | ".join(row))
        for line, row in zip(grid.lines[ragged], grid.rows.filter(ragged).to_pylist(), strict=True)
    ]
    good = is_row & fits
    columns = {column: cells.take(starts[good] + column) for column in wanted}
    return Block(grid.lines[good], columns, unreadable)
