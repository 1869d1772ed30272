"""Typing the optional fields. An unusable value becomes null with a warning, and its row stays."""

import hashlib
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base.statistics import Floats
from mos_pipeline.catalog.headers import FLAGS, SPLIT_FIELDS, SPLIT_NAMES
from mos_pipeline.ingest.rows import Rows
from mos_pipeline.readers import cells

MIN_HASH_DIGITS = 16
_EMPTY_FILE = [
    hashlib.new(name).hexdigest()[:MIN_HASH_DIGITS] for name in ("sha256", "sha1", "md5")
]
_Z95 = 1.96
_PARSERS: dict[str, Callable[[pa.Array], Floats]] = {
    "n_ratings": cells.counts,
    "width": cells.counts,
    "height": cells.counts,
    "framerate": cells.ratios,
    "duration_s": cells.numbers,
}
# The split of a row that says yes, and of one that says no.
_FLAGGED = {"is_test": ("test", "train"), "is_val": ("val", None), "is_train": ("train", "test")}


def shard_rows(rows: Rows, schema: pa.Schema) -> pa.Table:
    """The rows that are alive, as a shard holds them."""
    spread = number(rows, "mos_std_dev")
    if "ci" in rows.fields:  # half of a 95% interval, as ITU-R BT.500 defines it
        by_interval = number(rows, "ci") * np.sqrt(number(rows, "n_ratings")) / _Z95
        spread = np.where(np.isnan(spread) & (by_interval > 0), by_interval, spread)
    columns = {
        "mos_std_dev": cells.nullable(spread),
        "mos_std_dev_unified": cells.nullable(spread * rows["slope"].to_numpy()),
        "corpus": pc.coalesce(rows["corpus"], rows["corpus_source"]),
        "vmaf": cells.nullable(number(rows, "vmaf")),
        "input_file": rows.files,
        "input_line": rows.lines,
        "input_row": rows.ordinals,
    }
    for name in _PARSERS:
        known = number(rows, name)
        known = cells.nullable(np.where(known > 0, known, np.nan))  # 0 stands for unknown
        columns[name] = known.cast(schema.field(name).type)
    table = pa.table([columns.get(name, rows[name]) for name in schema.names], schema=schema)
    return table if rows.alive.all() else table.filter(rows.alive)


def number(rows: Rows, name: str) -> Floats:
    """A field's numbers, NaN where there is no usable one. The field keeps them, parsed once."""
    given = rows[name]
    if given.null_count == len(given):
        return np.full(len(given), np.nan)
    parsed = _PARSERS.get(name, cells.numbers)(given)
    usable = (parsed >= 0) & (parsed < 1e300)
    rows.note(cells.present(given) & ~usable, f"an unusable {name}, left null", given)
    rows.fields[name] = pa.array(parsed, mask=~usable)
    return np.where(usable, parsed, np.nan)


def hashes(rows: Rows, given: pa.Array, shown: pa.Array) -> pa.Array:
    """Hashes in lower case, null where they cannot identify a clip. Warnings quote `shown`."""
    digits = pc.ascii_lower(given)
    opening = pc.binary_slice(digits.cast(pa.binary()), 0, MIN_HASH_DIGITS)
    usable = (
        cells.mask(pc.equal(pc.binary_length(opening), MIN_HASH_DIGITS))
        & cells.mask(pc.equal(pc.ascii_ltrim(digits, "0123456789abcdef"), ""))
        & cells.mask(pc.not_equal(pc.ascii_ltrim(digits, "0"), ""))
        & ~cells.mask(pc.is_in(opening, pa.array(_EMPTY_FILE, pa.binary())))
    )
    what = "a src_sha256 that is no hash or that of an empty file, left null"
    rows.note(cells.present(digits) & ~usable, what, shown)
    return cells.only(digits, usable)


def looked_up(text: pa.Array, meanings: Mapping[str, object]) -> pa.Array:
    """The meaning of each cell in any case, null where it has none."""
    found = pc.index_in(pc.utf8_lower(text), pa.array(list(meanings)))
    return pa.array(meanings.values()).take(found)


def flags(text: pa.Array) -> pa.Array:
    """Cells such as `1`, `True` and `no` as booleans, and others as null."""
    return looked_up(text, FLAGS)


def splits(text: pa.Array) -> pa.Array:
    """Cells as train, val or test, else null. One such as `test_1080p` counts by its first word."""
    return looked_up(pc.replace_substring_regex(text, r"[^A-Za-z].*", ""), SPLIT_NAMES)


def are_flags(text: pa.Array) -> bool:
    """Whether every cell that is not blank says yes or no."""
    return flags(text).null_count == text.null_count < len(text)


def say_both(text: pa.Array) -> bool:
    """Whether some cells say yes, some no, and none anything else."""
    return are_flags(text) and len(flags(text).drop_null().unique()) > 1


def stated_splits(rows: Rows, of_file: str | None = None) -> pa.Array:
    """Each row's split by its own columns and its file: train, val, test or null."""
    stated = pa.nulls(len(rows), pa.string())
    for field in (field for field in SPLIT_FIELDS if field in rows.fields):
        said = splits(rows[field]) if field == "split" else flags(rows[field])
        what = "other than train, val or test" if field == "split" else "that is neither yes nor no"
        unusable = cells.present(rows[field]) & ~cells.present(said)
        rows.note(unusable, f"a value of {field} {what}, ignored", rows[field])
        if field != "split":
            said = pc.if_else(said, *(pa.scalar(split, pa.string()) for split in _FLAGGED[field]))
        # A row that is not for training is a test row only if nothing else says what it is.
        stated = pc.coalesce(stated, said) if field == "is_train" else either_split(stated, said)
    return either_split(stated, pa.repeat(of_file, len(rows))) if of_file else stated


def either_split(one: pa.Array, other: pa.Array) -> pa.Array:
    """Where two statements disagree, test wins over val, and val over train."""
    order = pa.array(["train", "val", "test"])
    return order.take(pc.max_element_wise(pc.index_in(one, order), pc.index_in(other, order)))


class Contents:
    """Follows the `content` column down one sheet, in which it may head each group of rows."""

    def __init__(self) -> None:
        self.heads_groups: bool | None = None
        self._last = pa.nulls(1, pa.string())

    def fill_down(self, rows: Rows) -> None:
        """Give each row its group's content, as if the cells were merged."""
        if "content" not in rows.fields or not len(rows):
            return
        contents, given = rows["content"], cells.present(rows["content"])
        if self.heads_groups is None:
            repeats = cells.mask(pc.equal(contents[1:], contents[:-1])).sum()
            heads = (given[:-1] & ~given[1:]).sum()
            self.heads_groups = bool(given[rows.alive.argmax()] and heads > max(1, 2 * repeats))
        if self.heads_groups:
            filled = pc.fill_null_forward(pa.concat_arrays([self._last, contents]))
            rows.fields["content"], self._last = filled[1:], filled[-1:]


def kind_of(column: pa.ChunkedArray, so_far: str) -> str:
    """The narrowest type that also holds these kept cells with nothing lost: `007` stays text."""
    for kind, pattern in (
        ("int64", r"^(0|-?[1-9]\d{0,14})$"),
        ("double", r"^-?(0|[1-9]\d{0,14})([.,]\d+([eE][-+]?\d{1,2})?|[eE]-\d{1,2})?$"),
    ):
        fits = pc.all(pc.match_substring_regex(column, pattern), min_count=0).as_py()
        if fits and so_far in ("int64", kind):
            is_read = kind == "int64" or not cells.parse(column.combine_chunks()).unreadable.any()
            return kind if is_read else "string"
    return "string"


def widest(kinds: Sequence[str]) -> str:
    """The type that holds all of these."""
    return max(kinds, key=["int64", "double", "string"].index)
