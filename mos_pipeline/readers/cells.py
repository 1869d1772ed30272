"""Columns of cells as text or numbers. This is the only parser of numbers.

Digits may be grouped in threes by spaces, apostrophes, commas or points, and the decimal mark is a
point or a comma. Only `1,050` and `1.050` could be either. In a text table or a sheet, the other
numbers decide (see `decimal_mark`). Otherwise a point marks decimals, and `1,050` is 1.05 as a
score, 1050 as a count, and unreadable in any other column.
"""

import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mos_pipeline.base.statistics import Floats

Mask = NDArray[np.bool_]

_FIRST_GROUP = r"[-+]?[1-9]\d{0,2}"
_UNGROUPED = r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?"
_AMBIGUOUS = rf"{_FIRST_GROUP}[.,]\d{{3}}"
_SPACES = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
# Numbers with thousands, by the pattern of their separator.
_GROUPED = {
    f"[{separators}]": rf"{_FIRST_GROUP}([{separators}]\d{{3}})+([{marks}]\d+)?"
    for separators, marks in ((_SPACES, ".,"), (",", "."), (".", ","))
}
_NUMBER = re.compile("|".join([_UNGROUPED, *_GROUPED.values()]))
_INFINITE = r"(?i:[-+]?inf(inity)?)"
_MISSING = r"(?i)^([-+]?nan(\(ind\))?|#?n/?a|<na>|null|none|\p{Pd}*)$"  # Pd: any dash
_MARK_SAMPLE = 50_000  # cells


class Parsed(NamedTuple):
    """A column's numbers, and why any cell has none."""

    values: Floats  # NaN where missing or unreadable; infinite where the cell says so
    missing: Mask  # blank, or a word such as NA
    unreadable: Mask  # anything else that is not a number, as `4.4 dB`, or `1,050` if ambiguous


def text(cells: pa.Array) -> pa.Array:
    """Cells as trimmed text, null where blank. A whole number has no `.0` and no exponent."""
    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), None, cells)
        whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2.0**62))
        digits = pc.if_else(whole, cells, None).cast(pa.int64(), safe=False).cast(pa.string())
        cells = pc.coalesce(digits, cells.cast(pa.string()))
    trimmed = pc.utf8_trim_whitespace(cells.cast(pa.string()))
    if np.frombuffer(trimmed.buffers()[2] or b"", np.uint8).max(initial=0) > 127:
        trimmed = pc.replace_substring(trimmed, "\N{NO-BREAK SPACE}", " ")
    is_blank = pc.equal(pc.binary_length(trimmed), 0)
    return pc.if_else(is_blank, None, trimmed) if is_blank.true_count else trimmed


def parse(cells: pa.Array) -> Parsed:
    """The numbers in a column that could hold anything, such as a feature."""
    with suppress(pa.ArrowInvalid):
        values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return Parsed(values, np.isnan(values), np.zeros(len(values), bool))
    cells = text(cells)
    values, is_missing = _floats(cells), missing(cells)
    if pc.match_substring(cells, ",").true_count:
        values = np.where(matches(cells, rf"^{_FIRST_GROUP},\d{{3}}$"), np.nan, values)
    return Parsed(values, is_missing, np.isnan(values) & ~is_missing)


def missing(cells: pa.Array) -> Mask:
    """Where trimmed text is blank, a dash, or a usual word for no value, such as NA or null."""
    return ~present(cells) | matches(cells, _MISSING)


def numbers(cells: pa.Array) -> Floats:
    """Scores, from trimmed text or stored numbers. NaN where there is no finite number."""
    values = _floats(cells)
    return np.where(np.isfinite(values), values, np.nan)


def counts(cells: pa.Array) -> Floats:
    """Whole numbers that are not negative, else NaN. `50.0` is 50, and `1,920` is 1920."""
    values = numbers(cells)
    if cells.type == pa.string() and not pc.all(pc.ascii_is_decimal(cells)).as_py():
        grouped = matches(cells, f"^{_AMBIGUOUS}$")
        if (values == np.floor(values))[grouped].all():  # 24.000 is 24, unless beside 1.920
            grouped &= matches(cells, ",")
        values = np.where(grouped, np.round(values * 1000), values)
    return np.where((values >= 0) & (values < 2**53) & (values == np.floor(values)), values, np.nan)


def ratios(cells: pa.Array) -> Floats:
    """Numbers that may be written as a fraction, like the frame rate `30000/1001`."""
    values = numbers(cells)
    if cells.type == pa.string() and np.isnan(values[present(cells)]).any():
        parts = pc.extract_regex(cells, r"^(?P<above>[\d.]+) ?/ ?(?P<below>[\d.]+)$").flatten()
        above, below = map(numbers, parts)
        values = np.where(np.isnan(values), above / np.where(below > 0, below, np.nan), values)
    return values


def is_number(cell: str) -> bool:
    """Whether one trimmed cell is written as a number."""
    return bool(_NUMBER.fullmatch(cell))


def decimal_mark(sample: pa.Array, *, expects_points: bool) -> str | None:
    """The mark that a table's unambiguous numbers use, unless they use both.

    If none shows a mark, `4.397` counts as a decimal in a format that `expects_points`.
    """
    sample = sample[-_MARK_SAMPLE:]
    is_clear = matches(sample, f"^({_NUMBER.pattern})$") & ~matches(sample, f"^{_AMBIGUOUS}$")
    clear = sample.filter(is_clear)
    marks = [mark for mark in ".," if matches(clear, f"^[^{mark}]*[{mark}][^.,]*$").any()]
    if not marks and expects_points and matches(sample, rf"^{_FIRST_GROUP}\.\d{{3}}$").any():
        return "."
    return marks.pop() if len(marks) == 1 else None


def disambiguated(cells: pa.Array, mark: str | None) -> pa.Array:
    """Text in which `1,050` and `1.050` are rewritten as what they mean under this decimal mark."""
    if not mark or (mark == "." and not pc.match_substring(cells, ",").true_count):
        return cells
    is_open = pa.array(matches(cells, f"^{_AMBIGUOUS}$"))
    ungrouped = pc.replace_substring(cells.filter(is_open), ".,".replace(mark, ""), "")
    return pc.replace_with_mask(cells, is_open, pc.replace_substring(ungrouped, ",", "."))


def _floats(cells: pa.Array) -> Floats:
    with suppress(pa.ArrowInvalid):
        return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    if not pc.all(pc.string_is_ascii(cells)).as_py():
        cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "\N{MINUS SIGN}", "-")
    is_read = matches(cells, f"^({_UNGROUPED}|{_INFINITE})$")
    for separator, pattern in _GROUPED.items():
        if (grouped := matches(only(cells, ~is_read), f"^{pattern}$")).any():
            cells = pc.if_else(grouped, pc.replace_substring_regex(cells, separator, ""), cells)
            is_read |= grouped
    plain = pc.replace_substring(only(cells, is_read), ",", ".")
    return plain.cast(pa.float64()).to_numpy(zero_copy_only=False)


def mask(condition: pa.Array) -> Mask:
    """A condition as a NumPy mask, false where it is null."""
    known = condition.fill_null(False) if condition.null_count else condition
    return known.to_numpy(zero_copy_only=False)


def present(cells: pa.Array) -> Mask:
    """Where the cells are not null."""
    return mask(cells.is_valid()) if cells.null_count else np.ones(len(cells), bool)


def matches(cells: pa.Array, pattern: str) -> Mask:
    """Where the cells hold a match of the regular expression."""
    return mask(pc.match_substring_regex(cells, pattern))


def only(cells: pa.Array, keep: Mask) -> pa.Array:
    """The cells, null wherever `keep` is false."""
    return cells if keep.all() else pc.if_else(pa.array(keep), cells, None)


def codes(cells: pa.Array | pa.ChunkedArray) -> tuple[NDArray[np.intp], pa.Array]:
    """Each cell's position among the distinct values, in order of appearance; and those values."""
    whole = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    encoded = whole.dictionary_encode(null_encoding="encode")
    return np.asarray(encoded.indices, np.intp), encoded.dictionary


def sorted_codes(cells: pa.Array | pa.ChunkedArray) -> NDArray[np.intp]:
    """Each cell's position among the sorted distinct values, which no order of rows changes."""
    positions, values = codes(cells)
    return np.argsort(pc.array_sort_indices(values))[positions]


def concatenated(parts: list[pa.Array]) -> pa.Array:
    """One column from its parts; as text, if they differ in type or there are none."""
    if len({part.type for part in parts}) != 1:
        parts = [pa.array([], pa.string()), *map(text, parts)]
    return pa.concat_arrays(parts) if parts[1:] else parts[0]


def nullable(values: Floats) -> pa.Array:
    """The numbers, null where they are NaN."""
    return pa.array(values, mask=np.isnan(values))
