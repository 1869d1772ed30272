"""Casting cells on purpose, a whole column at a time."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mos_pipeline.base.statistics import Floats

Mask = NDArray[np.bool_]

_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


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


def numbers(cells: pa.Array) -> Floats:
    """Trimmed text or stored numbers, NaN where none is finite. Decimal commas are accepted."""
    try:
        parsed = cells.cast(pa.float64(), safe=False)
    except pa.ArrowInvalid:
        parsed = _typed_numbers(cells)
    values = parsed.to_numpy(zero_copy_only=False)
    return np.where(np.isfinite(values), values, np.nan)


def _typed_numbers(cells: pa.Array) -> pa.Array:
    if not pc.all(pc.string_is_ascii(cells)).as_py():
        cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "\N{MINUS SIGN}", "-")
    if mask(pc.match_substring(cells, ",")).any():
        # With both marks, as in 1,234.5 or 1.234,5, the last one is the decimal mark.
        cells = pc.replace_substring_regex(cells, r"^([+-]?\d{1,3})[.,](\d{3}[.,]\d+)$", r"\1\2")
        cells = pc.replace_substring(cells, ",", ".")
    return only(cells, matches(cells, _NUMBER)).cast(pa.float64())


def counts(cells: pa.Array) -> Floats:
    """Whole numbers that are not negative, else NaN. `50.0` is 50, and `1,920` is 1920."""
    values = numbers(cells)
    if cells.type == pa.string() and not pc.all(pc.ascii_is_decimal(cells)).as_py():
        grouped = matches(cells, r"^[1-9]\d{0,2}([,.' \x{a0}\x{202f}]\d{3})+$")
        if (values == np.floor(values))[grouped].all():  # 24.000 is 24, unless beside 1.920
            grouped &= ~matches(cells, r"^\d+\.000$")
        digits = numbers(pc.replace_substring_regex(only(cells, grouped), r"\D", ""))
        values = np.where(grouped, digits, values)
    return np.where((values >= 0) & (values < 2**53) & (values == np.floor(values)), values, np.nan)


def ratios(cells: pa.Array) -> Floats:
    """Numbers that may be written as a fraction, like the frame rate `30000/1001`."""
    values = numbers(cells)
    if cells.type == pa.string() and np.isnan(values[present(cells)]).any():
        parts = pc.extract_regex(cells, r"^(?P<above>[\d.]+) ?/ ?(?P<below>[\d.]+)$").flatten()
        above, below = map(numbers, parts)
        values = np.where(np.isnan(values), above / np.where(below > 0, below, np.nan), values)
    return values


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


def nullable(values: Floats) -> pa.Array:
    """The numbers, null where they are NaN."""
    return pa.array(values, mask=np.isnan(values))
