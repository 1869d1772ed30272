"""An entry's `only`, and the columns that call for one because they mark practice or rejection."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.catalog import headers
from mos_pipeline.ingest.columns import advice, values
from mos_pipeline.ingest.columns.binding import Binding
from mos_pipeline.manifest import Corpus
from mos_pipeline.readers import Block, Table, cells

_MOST_VALUES = 10  # in a column that marks rows, as opposed to one of notes
_YES_OR_NO = {word: str(flag).lower() for word, flag in headers.FLAGS.items()}


def left_out(only: Mapping[int, Sequence[str]], block: Block) -> pa.Array:
    """For each row that `only` leaves out, the cell that does so; null for the others."""
    found = pa.nulls(len(block.lines), pa.string())
    for at, wanted in only.items():
        text = cells.text(block.cells[at]).fill_null("")
        found = pc.if_else(pc.is_in(_folded(text), _folded(pa.array(wanted))), found, text)
    return found


def check_selection(name: str, settings: Corpus, binding: Binding) -> None:
    """Refuse rows of which some are marked as not to be counted, unless `only` settles it."""
    table, split = binding.table, binding.fields.get("split", ())
    settled = {*binding.dismissed, *split, *binding.fields.get("is_train", ())}
    columns = {*binding.unexplained, *binding.kept.values(), *settled} - {*binding.only}
    if settings.kind == "mos":
        columns = {
            at
            for at in columns - settled
            if headers.words_of(table.columns[at]) & headers.LABEL_MARKS
        }
    for at, seen in _few_values(table, columns - {*binding.raters, *binding.clips}).items():
        real = [value for value in seen if _counts(table.columns[at], value)]
        is_split = settings.kind == "votes" and values.are_splits(cells.text(pa.array(seen, "str")))
        real = [value for value in real if not is_split or value.lower().startswith("test")]
        if not 0 < len(real) < len(seen) or (
            at in settled and not _parts_a_raters_votes(binding, at)
        ):
            continue
        [column] = advice.spelled(table, [at])
        may_be_split = is_split and not _parts_a_raters_votes(binding, at)
        raise Refusal(
            f"{name}: in {table.name}, {column!r} seems to mark rows that are not to be counted, "
            f"with {some(repr(value) for value in seen if value not in real)}. To leave those out, "
            f"write {advice.only_line(settings, column, real)}. To count them too, write "
            f"{advice.only_line(settings, column, seen)}."
            + f" If it is the official split, write {advice.columns_line(settings, split=column)}."
            * may_be_split
        )


def without_practice_as_split(binding: Binding) -> Binding:
    """The binding, less a split that `only` uses to tell a rater's real votes from practice."""
    fields = {
        field: (at, *more)
        for field, (at, *more) in binding.fields.items()
        if not (
            field in headers.SPLIT_FIELDS
            and at in binding.only
            and _parts_a_raters_votes(binding, at)
        )
    }
    return replace(binding, fields=fields)


def refuse_unmet(name: str, bindings: Iterable[Binding]) -> None:
    """Refuse a value under `only` that no row of any file has, as after a slip of the pen."""
    seen: dict[str, bool] = {}
    for binding in (binding for binding in bindings if binding.only):
        for block in binding.table.blocks(sorted(binding.only)):
            for at, wanted in binding.only.items():
                for value in (value for value in wanted if not seen.get(value)):
                    seen[value] = left_out({at: [value]}, block).null_count > 0
    if unmet := [repr(value) for value, is_seen in seen.items() if not is_seen]:
        raise Refusal(f"{name}: no row has {some(unmet)}, which `only` asks for. Correct it.")


def _folded(text: pa.Array) -> pa.Array:
    """Cells in lower case, with one spelling for yes and one for no."""
    return pc.coalesce(values.looked_up(text, _YES_OR_NO), pc.utf8_lower(text))


def _few_values(table: Table, columns: set[int]) -> dict[int, list[str]]:
    """The distinct cells of those columns that have few, down to the last row."""
    seen: dict[int, list[str]] = {at: [] for at in sorted(columns)}
    for block in table.blocks(list(seen)) if seen else ():
        for at in list(seen):
            new = cells.text(pc.unique(block.cells[at])).fill_null("")[: _MOST_VALUES + 1]
            seen[at] = list(dict.fromkeys(seen[at] + new.to_pylist()))
            if len(seen[at]) > _MOST_VALUES:
                del seen[at]
    return seen


def _counts(header: str, value: str) -> bool:
    """Whether a row with this cell is one to count, as far as the cell shows."""
    words, flag = headers.words_of(header) - headers.FILLERS, headers.FLAGS.get(value.lower())
    if flag is not None and words & (headers.UNCOUNTED | headers.COUNTED):
        return flag != bool(words & headers.UNCOUNTED)
    said = headers.words_of(value) - headers.BOOKKEEPING - {"phase", "block", "up"}
    return not (said and said <= headers.UNCOUNTED)


def _parts_a_raters_votes(binding: Binding, at: int) -> bool:
    """Whether the column differs among one rater's votes on one clip, as no split does."""
    if not {"src", "rater"} <= binding.fields.keys():
        return False
    keys = {*binding.fields["src"], *binding.fields["rater"], *binding.fields.get("content", ())}
    sample = values.sample(binding.table, sorted({*keys, at}))
    codes = np.column_stack([cells.codes(sample[each])[0] for each in (*keys, at)])
    return len(np.unique(codes, axis=0)) > len(np.unique(codes[:, :-1], axis=0))
