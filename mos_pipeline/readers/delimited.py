"""CSV, TSV and other text tables."""

import csv
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base import limits
from mos_pipeline.base.errors import Refusal
from mos_pipeline.base.parallel import ordered_map
from mos_pipeline.readers import streams
from mos_pipeline.readers.cells import decimal_mark, mask
from mos_pipeline.readers.grid import SAMPLE_ROWS, Grid, find_layout, grid_table
from mos_pipeline.readers.table import BLOCK_BYTES, Options, Table, Unreadable

# In order of precedence: a comma may be a decimal mark, and a space part of a name.
DELIMITERS = "\t;|, "
_LINES_IN_A_CELL = 100
_ONE_COLUMN_SAMPLE = 5  # lines that are judged under a delimiter that none of them has


def open_delimited(name: str, text: str, options: Options) -> Table:
    """The table under the delimiter that gives the best header."""
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "").removesuffix("\x1a")
    _, opening = next(_chunks(text, name), (1, pa.array([], pa.string())))
    if pc.match_substring(opening[:1], "\0").true_count:
        raise Refusal(
            f"{name} is not a table that can be read. Save it as CSV, xlsx, Parquet or "
            "JSON Lines. If it is UTF-16 with no byte-order mark, set encoding: utf-16-le."
        )
    sample = opening[:SAMPLE_ROWS]
    tops = {}
    for mark in options.delimiter or DELIMITERS:
        occurs = pc.match_substring(sample, mark).true_count
        tops[mark] = _split(1, sample if occurs else sample[:_ONE_COLUMN_SAMPLE], mark)
    layouts = {mark: find_layout(top, options) for mark, top in tops.items()}
    is_cut = any(len(layouts[m].columns) > 1 and layouts[m].is_regular for m in layouts if m != " ")
    if is_cut and " " in layouts and not layouts[" "].is_regular:
        del layouts[" "]  # `video` is then only a word of a long header
    delimiter = max(layouts, key=lambda mark: layouts[mark].merit)
    if delimiter == "," and not (options.delimiter or layouts[","].has_header):
        _refuse_decimal_commas(name, sample)

    def grids() -> Iterator[Grid]:
        return ordered_map(lambda chunk: _split(*chunk, delimiter), _chunks(text, name))

    decimals = decimal_mark(tops[delimiter].text, expects_points=delimiter == ",")
    return grid_table(name, layouts[delimiter], grids, decimals, options)


def _refuse_decimal_commas(name: str, lines: pa.Array) -> None:
    """With no header, `clip 40,1` may be clip `clip` at 40.1 or clip `clip 40` at 1."""
    rest = pc.replace_substring_regex(lines, r"\s\d+,\d+\b", "")
    if pc.match_substring(lines, ",").true_count and not pc.match_substring(rest, ",").true_count:
        raise Refusal(
            f"{name} has no header, and its commas could separate cells or be decimal marks. Set "
            'delimiter: "," or delimiter: " " in the entry.'
        )


def _chunks(text: str, name: str) -> Iterator[tuple[int, pa.Array]]:
    """Runs of whole lines, each with the number of its first. None ends inside a quoted cell."""
    first, start = 1, 0
    while start < len(text):
        end, quotes = start + BLOCK_BYTES, text.count('"', start, start + BLOCK_BYTES)
        for _ in range(_LINES_IN_A_CELL):
            before, end = end, text.find("\n", end) + 1 or len(text)
            quotes += text.count('"', before, end)
            if end - before > limits.LINE_BYTES:
                raise streams.long_line(name, first + text.count("\n", start, before))
            if quotes % 2 == 0:
                break
        lines = pc.split_pattern(pa.array([text[start:end].removesuffix("\n")]), "\n").values
        yield first, lines
        first, start = first + len(lines), end


def _split(first: int, lines: pa.Array, delimiter: str) -> Grid:
    """Cut at every delimiter, unless a quote shows that some are inside cells."""
    if delimiter == " ":
        lines = pc.utf8_trim_whitespace(pc.replace_substring(lines, "\t", " "))
        return _split_quoted(first, lines.to_pylist(), delimiter)
    rows = pc.split_pattern(lines, delimiter)
    quotes = pc.count_substring(rows.values, '"').to_numpy()
    if quotes.any():
        is_wrapped = mask(pc.starts_with(rows.values, '"')) & mask(pc.ends_with(rows.values, '"'))
        if (quotes != 2 * is_wrapped).any():
            return _split_quoted(first, lines.to_pylist(), delimiter)
        rows = pa.ListArray.from_arrays(rows.offsets, pc.utf8_trim(rows.values, '"'))
    return Grid(np.arange(first, first + len(lines)), rows)


def _split_quoted(first: int, lines: list[str], delimiter: str) -> Grid:
    """Split by the CSV rules. A quote that never closes costs its own line, not those below."""
    numbers, rows, unreadable = [], [], []
    done = 0
    while done < len(lines):
        start = done
        rest = (lines[index] + "\n" for index in range(start, len(lines)))
        reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for row in reader:
                end = start + reader.line_num
                # Two stray quotes would make one row of all the whole rows between them.
                widths = (line.count(delimiter) + 1 for line in lines[done:end])
                if end > done + 1 and all(width == len(row) > 1 for width in widths):
                    raise csv.Error
                numbers.append(first + done)
                rows.append(row)
                done = end
        except csv.Error:
            line = lines[done]
            if line.count('"') % 2 or len(line) > csv.field_size_limit():
                unreadable.append(Unreadable(first + done, "a quote is never closed", line))
            else:  # only text after a closing quote, as in `"clip" ,3.5`
                numbers.append(first + done)
                rows.extend(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            done += 1
    return Grid(np.array(numbers, np.int64), pa.array(rows, pa.list_(pa.string())), unreadable)
