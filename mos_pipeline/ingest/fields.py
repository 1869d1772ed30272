"""Typing the optional fields. An unusable value becomes null with a warning, and its row stays."""

import hashlib
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base.statistics import Floats
from mos_pipeline.ingest.rows import Rows, Scores
from mos_pipeline.readers import cells

MIN_HASH_DIGITS = 16
_EMPTY_FILE = [
    hashlib.new(name).hexdigest()[:MIN_HASH_DIGITS] for name in ("sha256", "sha1", "md5")
]
_SPLITS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
}


def shard_rows(rows: Rows, scores: Scores, schema: pa.Schema) -> pa.Table:
    """The rows that are alive, as a shard holds them."""
    spread = _number(rows, "mos_std_dev", cells.numbers)
    columns = {
        "mos": scores.unified + 0.0,  # no negative zero
        "mos_native": scores.native,
        "mos_native_scale": scores.scale_label,
        "mos_std_dev": cells.nullable(spread),
        "mos_std_dev_unified": cells.nullable(spread * np.abs(scores.slope)),
        "corpus": pc.coalesce(rows["corpus"], scores.corpus_source),
        "corpus_source": scores.corpus_source,
        "vmaf": cells.nullable(_number(rows, "vmaf", cells.numbers)),
        "input_file": rows.files,
        "input_line": rows.lines,
        "input_row": rows.ordinals,
    }
    for name, parse in (
        ("n_ratings", cells.counts),
        ("width", cells.counts),
        ("height", cells.counts),
        ("framerate", cells.ratios),
        ("duration_s", cells.numbers),
    ):
        values = _number(rows, name, parse)
        known = cells.nullable(np.where(values > 0, values, np.nan))  # 0 stands for unknown
        columns[name] = known.cast(schema.field(name).type)
    table = pa.table([columns.get(name, rows[name]) for name in schema.names], schema=schema)
    return table if rows.alive.all() else table.filter(rows.alive)


def _number(rows: Rows, name: str, parse: Callable[[pa.Array], Floats]) -> Floats:
    values = parse(rows[name])
    usable = (values >= 0) & (values < 1e300)
    rows.note(cells.present(rows[name]) & ~usable, f"an unusable {name}, left null", rows[name])
    return np.where(usable, values, np.nan)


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


def stated_splits(rows: Rows) -> pa.Array:
    """`split` as train, val or test. A name such as `test_1080p` counts by its first word."""
    if "split" not in rows.fields:
        return rows["split"]
    word = pc.replace_substring_regex(pc.utf8_lower(rows["split"]), r"[^a-z].*", "")
    splits = pa.array(_SPLITS.values()).take(pc.index_in(word, pa.array(list(_SPLITS))))
    unusable = cells.present(word) & ~cells.present(splits)
    rows.note(unusable, "a split other than train, val or test, ignored", rows["split"])
    return splits


def kind_of(column: pa.ChunkedArray) -> str:
    """The narrowest type that holds a kept column with nothing lost: `007` stays text."""
    for kind, pattern in (
        ("int64", r"^(0|-?[1-9]\d{0,14})$"),
        ("double", r"^-?(0|[1-9]\d{0,14})([.,]\d+([eE][-+]?\d{1,2})?|[eE]-\d{1,2})?$"),
    ):
        if pc.all(pc.match_substring_regex(column, pattern), min_count=0).as_py():
            is_ambiguous = pc.any(pc.match_substring_regex(column, r"^-?[1-9]\d{0,2},\d{3}$"))
            return "string" if is_ambiguous.as_py() else kind
    return "string"


def widest(kinds: Sequence[str]) -> str:
    return max(kinds, key=["int64", "double", "string"].index)
