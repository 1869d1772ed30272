"""Columns that tell apart rows of one name, such as the screen that a clip was rated on."""

import numpy as np
import pyarrow as pa

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.statistics import Codes
from mos_pipeline.catalog.headers import BOOKKEEPING, CONDITIONS, words_of
from mos_pipeline.catalog.names import pair_codes
from mos_pipeline.ingest.columns import advice
from mos_pipeline.ingest.columns.binding import Binding
from mos_pipeline.ingest.entry import Entry
from mos_pipeline.ingest.rows import Rows
from mos_pipeline.readers import cells

_MOST_CONDITIONS = 50


def refuse_conditions(entry: Entry, rows: Rows, clips: Codes, raters: Codes | None) -> None:
    """Refuse to take rows for one clip if they differ in what was scored.

    The rows were read `with_conditions`, and lose those columns. A header such as `screen` is
    evidence enough. Under any other, a few values must recur and tell apart one rater's scores of
    one clip. Without `raters`, only the header counts.
    """
    keys = dict.fromkeys(
        key for each in entry.bindings.values() for key in each.possible_conditions
    )
    is_used = ~cells.present(rows["left_out"])
    found = {
        key
        for key in keys
        if key in rows.fields
        and _is_condition(words_of(key), cells.only(rows.fields.pop(key), is_used), clips, raters)
    }
    for binding in entry.bindings.values():
        if columns := [at for key, at in binding.possible_conditions.items() if key in found]:
            raise _refusal(entry, binding, advice.spelled(binding.table, columns))


def _is_condition(words: set[str], column: pa.Array, clips: Codes, raters: Codes | None) -> bool:
    if not words & CONDITIONS and (raters is None or words & BOOKKEEPING):
        return False
    given = cells.present(column)
    values, groups = cells.codes(column)[0][given], clips[given]
    if raters is not None and not words & CONDITIONS:
        groups = pair_codes(groups, raters[given])
        again = np.bincount(groups)[groups] > 1
        values, groups = values[again], groups[again]
        if len(np.unique(values)) > min(_MOST_CONDITIONS, len(values) / 1.5):
            return False
    return len(np.unique(pair_codes(groups, values))) > len(np.unique(groups))


def _refusal(entry: Entry, binding: Binding, columns: list[str | int]) -> Refusal:
    settings = entry.settings
    # In a differential test, each condition has its own showing of the reference.
    named = ["src", "a", "b", *(["content"] if settings.differential else [])]
    names = {field: binding.spelled(field) + columns for field in named if field in binding.fields}
    apart = advice.columns_line(settings, **names)
    if not names:  # the clips are the headers
        apart = f"an entry for each, with {advice.only_line(settings, columns[0], ['VALUE'])}"
    return Refusal(
        f"{entry.name}: in {binding.table.name}, rows of one clip differ in "
        f"{some(map(repr, columns))}, so they may score different things. To keep them apart, "
        f"write {apart}. To take them as one clip, write "
        f"{advice.ignore_line(settings, columns)}."
    )
