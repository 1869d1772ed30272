"""What a column's values say about its meaning, where its header leaves room for doubt."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base.statistics import Floats
from mos_pipeline.base.text import VIDEO_SUFFIX
from mos_pipeline.catalog.headers import FLAGS, SPLIT_NAMES
from mos_pipeline.readers import Table, cells

_SAMPLE_ROWS = 20_000
_NAMES_SEARCHED = 200


def sample(table: Table, columns: Sequence[int]) -> dict[int, pa.Array]:
    """The first cells of some columns, as text."""
    blocks = table.blocks(columns) if columns else ()
    if block := next((block for block in blocks if len(block.lines)), None):
        return {at: cells.text(block.cells[at][:_SAMPLE_ROWS]) for at in columns}
    return dict.fromkeys(columns, pa.array([], pa.string()))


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
    return are_flags(text) and 0 < flags(text).true_count < len(text) - text.null_count


def are_splits(text: pa.Array) -> bool:
    """Whether the cells say test, and train or val, and nothing else."""
    distinct = pc.unique(text).drop_null()
    named = set(splits(distinct).to_pylist()) if len(distinct) < 10 else set()
    return None not in named and "test" in named and len(named) > 1


def are_row_numbers(numbers: Floats, *, is_first: bool) -> bool:
    """Whether these number the rows, which may since have been filtered or sorted."""
    size = len(numbers)
    if size < 2 or (numbers != np.floor(numbers)).any() or len(np.unique(numbers)) < size:
        return False
    if np.ptp(numbers) == size - 1 and numbers.min() <= 1:
        return is_first or size >= 5
    return is_first and (size >= 10 or (size >= 4 and bool((np.diff(numbers) > 0).all())))


def suit(field: str, text: pa.Array, names: pa.Array, *, is_first: bool) -> bool:
    """Whether a column with a doubtful header holds this field. `names` are its rows' clips."""
    if field in ("n_ratings", "count"):
        return not are_row_numbers(cells.numbers(text.drop_null()), is_first=is_first)
    if field == "split":
        return are_splits(text) or bool(cells.present(looked_up(text, SPLIT_NAMES)).any())
    if field == "is_reference":
        return are_flags(text)
    if field == "reference":
        return not are_flags(text) and bool(np.isnan(cells.numbers(text.drop_null())).any())
    # A source video, and not where it came from, is a file or a part of its clips' names.
    head, clips = text[:_NAMES_SEARCHED], names[:_NAMES_SEARCHED].to_pylist()
    pairs = zip(head.to_pylist(), clips, strict=False)
    inside = sum(bool(one and clip and one.lower() in clip.lower()) for one, clip in pairs)
    return 2 * max(inside, cells.matches(head, VIDEO_SUFFIX).sum()) > len(head)
