"""Rows of text cells, from a text table or a sheet.

People edit these, so the header has to be found, and not every line below it is a row.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, count, pairwise
from statistics import mode
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.statistics import Codes
from mos_pipeline.base.text import normalised
from mos_pipeline.readers.cells import Mask, disambiguated, is_number, mask, matches, numbers
from mos_pipeline.readers.table import Block, Options, Table, Unreadable

SAMPLE_ROWS = 200  # the header must lie within these
_UNIT = re.compile(r"[(\[].*[)\]]|-+|")
_RULE = re.compile(r"[-=:+ ]{3,}")
_PLAIN_WORDS = r"^[^\d_./]+\.?$"  # unlike most names of clips and of numbered raters
_FOOT_ROWS = 4  # that may be summaries
_FEWEST_AVERAGED = 4  # rows, for an equal mean to be more than chance


class Grid:
    """Some consecutive rows, each a list of trimmed cells."""

    def __init__(self, lines: Codes, rows: pa.ListArray, unread: Sequence[Unreadable] = ()) -> None:
        self.lines, self.unreadable = lines, unread
        self.text = pc.utf8_trim_whitespace(rows.values)  # all the cells, end to end
        self.starts, self.widths = rows.offsets.to_numpy()[:-1], np.diff(rows.offsets.to_numpy())
        filled = np.r_[-1, np.flatnonzero(mask(pc.not_equal(self.text, "")))]
        before = np.searchsorted(filled, rows.offsets.to_numpy()) - 1
        self.firsts = filled.take(before[:-1] + 1, mode="clip")  # of the filled cells, in `text`
        self.used = (filled[before[1:]] + 1 - self.starts).clip(0)  # the width up to the last one

    def row(self, at: int | np.intp) -> list[str]:
        """One row's cells."""
        return self.text.slice(self.starts[at], self.widths[at]).to_pylist()

    def cells(self, rows: Codes, columns: Codes) -> pa.Array:
        """The cells of some rows, one column after another; null where a row is too short."""
        is_beyond = (columns >= self.widths[rows]).ravel()
        return self.text.take(pa.array((self.starts[rows] + columns).ravel(), mask=is_beyond))

    def count(self, condition: pa.Array) -> Codes:
        """How many cells of each row meet a condition on `text`."""
        so_far = np.r_[0, np.cumsum(mask(condition))]
        return so_far[self.starts + self.widths] - so_far[self.starts]


Grids = Callable[[], Iterator[Grid]]  # reads all of a table, as often as it is called


class Layout(NamedTuple):
    """Where a table's header is. Data starts on the next line."""

    fit: float  # the caller's verdict on the header
    is_regular: bool  # most rows are as wide as the header
    header_line: int
    columns: list[str]
    usual_width: int
    has_header: bool = True

    @property
    def merit(self) -> tuple[float, bool, bool, int]:
        """Greater for the likelier of two layouts."""
        return self.fit, len(self.columns) > 1, self.is_regular, -self.header_line


def find_layout(top: Grid, options: Options) -> Layout:
    """Where the table starts. Titles and notes above it are not rows."""
    rows = np.flatnonzero(top.used)
    if not len(rows):
        return Layout(0, False, 0, [], 0)
    layouts: dict[tuple[str, ...], Layout] = {}  # a repeated header counts where it came first
    for at in rows.tolist():
        layout = _layout_under(top, at, rows[rows > at], options)
        layouts.setdefault(tuple(layout.columns), layout)
        if layout.fit == 1 and layout.is_regular:
            break
    best = max(layouts.values(), key=lambda layout: layout.merit)
    is_comment = matches(top.text.take(top.firsts[rows]), "^#( |$)")
    tally = np.bincount(top.widths[rows[~is_comment | is_comment.all()]])
    usual = int(np.flatnonzero(tally == tally.max())[-1])
    data = (row for row in map(top.row, rows) if len(row) == usual and any(map(is_number, row)))
    if best.fit == 1 or not options.is_headerless(next(data, top.row(rows[0]))):
        return best
    # With no header to end it, only what could not be a damaged row passes for a title.
    first = next((at for at in rows if not _is_title(top.row(at), usual)), rows[0])
    line, names = int(top.lines[first]) - 1, list(map(str, range(usual)))
    return Layout(1, 2 * tally[usual] > len(rows), line, names, usual, has_header=False)


def _is_title(row: list[str], width: int) -> bool:
    return row[0].startswith("#") or (len(row) != width and not re.search(r"\d", "".join(row)))


def _layout_under(top: Grid, at: int, body: Codes, options: Options) -> Layout:
    header, widths, used = top.row(at), top.widths[body], top.used[body]
    fit, usual = options.judge(header), mode(widths.tolist() or [len(header)])
    if usual == len(header) + 1 and used[0] == widths[0]:
        if all(top.row(row)[0] == str(number) for number, row in enumerate(body[:20], 1)):
            header = ["", *header]  # R writes no header above its row numbers
    elif usual == len(header) - 1 and header[0] == "#":
        header = header[1:]  # NumPy writes the header as a comment
    if len(header) in widths:
        usual = max(usual, len(header))
    named = _named_width(header)
    is_regular = not len(body) or 2 * ((used <= named) & (named <= widths)).sum() > len(body)
    return Layout(fit, is_regular, int(top.lines[at]), header, usual)


def _named_width(header: Sequence[str]) -> int:
    return next((width for width in range(len(header), 0, -1) if header[width - 1]), 0)


def grid_table(
    name: str, layout: Layout, grids: Grids, mark: str | None, options: Options
) -> Table:
    """The rows below the header, with `mark` as the decimal mark.

    Where the header comes again, its order holds from there on.
    """
    width = _named_width(layout.columns)
    # Blank headers at the right edge are columns only as far as some row has a cell under them.
    for grid in grids() if width < len(layout.columns) else ():
        width = grid.used[grid.lines > layout.header_line].max(initial=width)
    columns = layout.columns[:width]

    def blocks(wanted: Sequence[int]) -> Iterator[Block]:
        order = np.array(wanted, np.int32)
        for grid, following in pairwise(chain(grids(), [None])):
            assert grid is not None
            is_row, causes = _meant_as_rows(grid, layout)
            if following is None:
                _drop_totals(grid, is_row, options.is_summary)
                earlier = partial(_above, grids, grid, layout)
                causes |= _means(name, grid, np.flatnonzero(is_row), mark, earlier)
                is_row[list(causes)] = False
            headers = _headers(name, grid, is_row, columns, options) if layout.has_header else {}
            is_row[list(headers)] = False
            causes |= _ragged(grid, layout, is_row)
            is_row[list(causes)] = False

            rows = np.flatnonzero(is_row)
            orders = np.array([order, *(places[list(wanted)] for places in headers.values())])
            under, order = np.searchsorted(list(headers), rows) if headers else [0], orders[-1]
            text, size = disambiguated(grid.cells(rows, orders[under].T), mark), len(rows)
            unread = [each for each in grid.unreadable if each.line > layout.header_line]
            for at, cause in causes.items():
                unread.append(Unreadable(int(grid.lines[at]), cause, " | ".join(grid.row(at))))
            cells = {at: text.slice(place * size, size) for place, at in enumerate(wanted)}
            yield Block(grid.lines[rows], cells, unread)

    return Table(name, columns, blocks, is_grid=True, has_header=layout.has_header)


def keys_of(header: Sequence[str]) -> dict[tuple[str, int], int]:
    """Each column's position, by its plain name and how often that came before."""
    counters = {name: count() for name in map(normalised, header)}
    return {(name, next(counters[name])): at for at, name in enumerate(map(normalised, header))}


def _headers(
    name: str, grid: Grid, is_row: Mask, columns: list[str], options: Options
) -> dict[int, Codes]:
    """The rows that repeat the header, each with where it puts the columns."""
    # Suspect rows with no figures, if most have some; and else those with the header's words.
    is_suspect = grid.count(pc.ascii_is_decimal(pc.utf8_slice_codeunits(grid.text, 0, 1))) == 0
    are_rare = 2 * (is_suspect & is_row).sum() <= is_row.sum()
    if not are_rare or any(column[:1].isdecimal() for column in columns):
        words = pa.array([each.lower() for each in columns if each and not is_number(each)], "str")
        known = grid.count(pc.is_in(pc.ascii_lower(grid.text), words))
        is_suspect = (is_suspect & are_rare) | (known >= np.clip(len(words), 1, 2))
    headers = {}
    for at in np.flatnonzero(is_row & is_suspect).tolist():
        row, keys = grid.row(at)[: grid.used[at]], keys_of(columns)
        places = keys_of(row + [""] * (len(keys) - len(row)))
        is_wordy = len(row) > 1 and all(row[1:]) and not any(map(is_number, row))
        if places.keys() == keys.keys():
            headers[at] = np.array([places[key] for key in keys])
        elif is_wordy and options.judge(row) == 1 > options.judge([]):
            raise Refusal(
                f"{name}, line {grid.lines[at]:,}: a second table starts here, with other columns "
                f"({some(row, 12)}). Save each table as its own file, and list both under `path`."
            )
    return headers


def _meant_as_rows(grid: Grid, layout: Layout) -> tuple[Mask, dict[int, str]]:
    """The lines that are not blank, comments, fences, rules or units; and rows commented out."""
    is_row = (grid.used > 0) & (grid.lines > layout.header_line)
    rows, causes = np.flatnonzero(is_row), dict[int, str]()
    for at in rows[matches(grid.text.take(grid.firsts[rows]), r"^(#|// |```|[-=:+]{3})")].tolist():
        first, *rest = filter(None, grid.row(at))
        is_as_wide = grid.widths[at] >= _named_width(layout.columns) > 1
        has_number = any(map(is_number, rest))
        if re.match(r"(#+|//)( |$)", first):
            is_row[at] = False
            causes |= {at: "it is commented out"} if is_as_wide and has_number else {}
        elif first.startswith("#"):  # a clip may be named #1
            is_row[at] = is_as_wide or has_number
        else:
            is_row[at] = not (first.startswith("```") or all(map(_RULE.fullmatch, [first, *rest])))
    for at in np.flatnonzero(is_row & (grid.lines == layout.header_line + 1)).tolist():
        is_row[at] = not all(map(_UNIT.fullmatch, grid.row(at)))
    return is_row, causes


def _drop_totals(grid: Grid, is_row: Mask, is_summary: Callable[[str], bool]) -> None:
    """Take the last rows out of `is_row` if they hold only figures and a word such as Total."""
    for at in np.flatnonzero(is_row)[::-1]:
        word, *rest = filter(None, grid.row(at))
        is_named = any(cell[0].isalpha() and not is_summary(cell) for cell in rest)
        is_elsewhere = pc.equal(grid.text, word).true_count > 1 + rest.count(word)
        if not is_summary(word) or is_named or is_elsewhere:
            return
        is_row[at] = False


def _above(grids: Grids, last: Grid, layout: Layout, columns: list[int]) -> Iterator[pa.Array]:
    """Some columns' cells in the grids before the last, read again."""
    for grid in grids() if last.lines[0] > 1 else ():
        if len(grid.lines) and grid.lines[0] < last.lines[0]:
            yield grid.cells(np.flatnonzero(_meant_as_rows(grid, layout)[0]), np.c_[columns])


def _means(
    name: str, grid: Grid, rows: Codes, mark: str | None, above: Callable[..., Iterator[pa.Array]]
) -> dict[int, str]:
    """A closing row that holds its columns' means, in any language, and the rows below it."""
    for place in range(max(0, len(rows) - _FOOT_ROWS), len(rows)):
        row = grid.row(rows[place])
        words = [cell for cell in row if cell and not is_number(cell)]
        figures = [at for at, cell in enumerate(row) if is_number(cell)]
        if not (figures and len(words) == 1 and re.match(_PLAIN_WORDS, words[0])):
            continue
        parts = chain(above(figures), [grid.cells(rows[: place + 1], np.c_[figures])])
        read = [numbers(disambiguated(part, mark)).reshape(len(figures), -1) for part in parts]
        if (values := np.ma.masked_invalid(np.hstack(read))).shape[1] <= _FEWEST_AVERAGED:
            continue
        decimals = np.array([len(re.sub(r"^[^.,]*[.,]?", "", row[at])) for at in figures])
        gaps = abs(values[:, :-1].mean(axis=1) - values[:, -1]).filled(np.inf)
        agree = gaps < 0.5 * 10.0**-decimals + 1e-9
        if 2 * agree.sum() <= len(agree) or decimals[agree].sum() < 2:
            continue
        names = grid.cells(rows[:place], np.c_[row.index(words[0])])
        if len(figures) == 1 and all(row) and 2 * matches(names, _PLAIN_WORDS).sum() > place:
            raise Refusal(
                f"{name}, line {grid.lines[rows[place]]:,}: '{words[0]}' has the mean of the rows "
                "above it. If it sums them up, delete it. If not, move it to the top."
            )
        foot = (at for at in rows[place:].tolist() if not re.search(r"[_./]\w", grid.row(at)[0]))
        return dict.fromkeys(foot, "it sums up other rows")
    return {}


def _ragged(grid: Grid, layout: Layout, is_row: Mask) -> dict[int, str]:
    """The rows whose cells may have slipped into other columns."""
    # Cells past the header are let through only if they are empty and most rows have them.
    # Otherwise `clip,3,5,` under `name,mos,std` would be read as a score of 3.
    least, most, widths = _named_width(layout.columns), len(layout.columns), grid.widths
    fits = (widths <= most) | ((widths == layout.usual_width) & (grid.used <= most))
    # Where rows end with a delimiter, one that is a cell short is still as wide as the header.
    sizes = widths - ((widths == least) & (widths < layout.usual_width) & (grid.used < widths))
    ragged = np.flatnonzero(is_row & ~(fits & (sizes >= least))).tolist()
    return {at: f"its cells number {sizes[at]}, not {least}" for at in ragged}
