"""Which rows count and which split they are in: `only`, and columns that put this in doubt."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import mode

import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.text import normalised
from mos_pipeline.catalog import headers
from mos_pipeline.catalog.headers import words_of
from mos_pipeline.ingest import fields
from mos_pipeline.ingest.binder import Binding, are_row_numbers
from mos_pipeline.ingest.doubts import Remedy
from mos_pipeline.readers import Block, Table, cells

_MOST_MARKS = 10  # distinct values in a column that marks rows, as opposed to one of notes
_YES_OR_NO = {word: str(flag).lower() for word, flag in headers.FLAGS.items()}


def left_out(only: Mapping[int, Sequence[str]], block: Block) -> pa.Array:
    """For each row that `only` leaves out, the cell that does so; null for the others."""

    def folded(text: pa.Array) -> pa.Array:
        return pc.coalesce(fields.looked_up(text, _YES_OR_NO), pc.utf8_lower(text))

    found = pa.nulls(len(block.lines), pa.string())
    for at, wanted in only.items():
        text = cells.text(block.cells[at]).fill_null("")
        found = pc.if_else(pc.is_in(folded(text), folded(pa.array(wanted))), found, text)
    return found


def refuse_unmet(bindings: Iterable[Binding]) -> None:
    """Refuse a value under `only` that its column has in no row of any file."""
    unmet: list[tuple[str | int, str]] | None = None
    for binding in (binding for binding in bindings if binding.only):
        only = binding.settings.only
        places = dict(zip(only, binding.only, strict=False))
        unmet = unmet or [(column, value) for column in only for value in only[column]]
        for block in binding.table.blocks(sorted(binding.only)):
            unmet = [(c, v) for c, v in unmet if not left_out({places[c]: [v]}, block).null_count]
            if not unmet:
                return
    if unmet:
        listed = some(f"{value!r} under {column!r}" for column, value in unmet)
        raise Refusal(f"{binding.name}: no row has {listed}, which `only` asks for. Correct it.")


def doubt_marks(binding: Binding, late: Collection[int] = ()) -> None:
    """Raise a doubt if a column seems to mark practice, rejection or an official split.

    `late` columns first appear after the rows that were sampled.
    """
    own, bound, is_labels = binding.settings, binding.fields, binding.settings.kind == "mos"
    splits = {at for key in headers.SPLIT_FIELDS for at in bound.get(key, ())}
    free = {*binding.unexplained, *binding.kept.values()} - binding.dismissed - splits
    free -= binding.only.keys()
    marks = {at for at in free if not is_labels or binding.words(at) & headers.LABEL_MARKS}
    practice: set[int] = set()
    if {"src", "rater"} <= bound.keys():  # no split differs among one rater's votes on one clip
        vote = [*bound["src"], *bound["rater"], *bound.get("content", ())]
        others = binding.sample([*vote, *free, *binding.dismissed, *splits])  # in one reading
        practice = {at for at in others if binding.distinct(*vote, at) > binding.distinct(*vote)}
        marks |= practice - (binding.only.keys() - splits)
    unread = binding.sample(free if is_labels and not splits else ())
    named = {at for at, text in unread.items() if at in late or _name_splits(text[:100])}

    for at, seen in _few_values(binding.table, marks | named).items():
        column = binding.spelling(at)
        said = set(fields.splits(pa.array(filter(None, seen), pa.string())).to_pylist())
        is_split = None not in said and "test" in said and len(said) > 1
        as_split = binding.offer("it is the official split", split=at)
        if is_split and at in unread:
            unused = binding.offer("it is not", ignore=[at])
            raise binding.doubt(f"{column!r} may give the official split.", [as_split, unused])
        real = _counted(binding, at, seen)
        if is_split and not is_labels:
            real = [value for value in real if value.lower().startswith("test")]
        if at in marks and 0 < len(real) < len(seen):
            unsplit = {"ignore": [column], "columns": {"split": None}} if at in splits else {}
            remedies = [
                Remedy.of(own, f"{column!r} {does}", False, only={column: values}, **unsplit)
                for does, values in (("leaves rows out", real), ("leaves none out", seen))
            ]
            raise binding.doubt(
                f"{column!r} seems to mark rows that are not to be counted, with "
                f"{some(repr(value) for value in seen if value not in real)}.",
                remedies + [as_split] * (own.kind == "votes" and is_split and at not in practice),
            )


def doubt_meanings(binding: Binding) -> None:
    """Raise a doubt if a header with several meanings, such as `N`, has cells of another."""
    for key, (at, *_) in binding.fields.items():
        header = normalised(binding.table.columns[at])
        if header not in headers.AMBIGUOUS_HEADERS or key in binding.settings.columns.stated:
            continue
        text = binding.column(at)
        if key == "split":
            is_odd = _name_splits(text) and not _name_splits(text, exactly=True)
        elif key == "reference":
            is_odd = fields.are_flags(text) or bool(binding.numeric([at]))
        else:
            is_odd = are_row_numbers(cells.numbers(text), is_first=at == 0)
        if is_odd:
            is_mark = binding.settings.kind == "votes" and fields.are_flags(text)
            raise binding.doubt(
                f"{binding.listed([at])} is headed like {key}, but holds {some(text[:3])}.",
                [
                    *[binding.offer("it marks references", is_reference=at)] * is_mark,
                    binding.offer("it plays no part", ignore=[at]),
                    binding.offer(f"it is {key} all the same", False, (), **{key: at}),
                ],
            )


def _name_splits(text: pa.Array, *, exactly: bool = False) -> bool:
    """Whether any cell is the name of a split, or at least begins with one."""
    said = fields.looked_up(text, headers.SPLIT_NAMES) if exactly else fields.splits(text)
    return bool(cells.present(said).any())


def _few_values(table: Table, columns: set[int]) -> dict[int, list[str]]:
    """The distinct cells of those columns that have few, down to the last row."""
    seen: dict[int, list[str]] = {at: [] for at in sorted(columns)}
    for block in table.blocks(list(seen)) if seen else ():
        for at in list(seen):
            new = cells.text(pc.unique(block.cells[at])).fill_null("")[: _MOST_MARKS + 1]
            seen[at] = list(dict.fromkeys(seen[at] + new.to_pylist()))
            if len(seen[at]) > _MOST_MARKS:
                del seen[at]
        if not seen:
            break
    return seen


def _counted(binding: Binding, at: int, seen: list[str]) -> list[str]:
    """Those of a column's values that seem to mark rows as ones to count."""
    words, text, kind = binding.words(at), binding.sample([at])[at], binding.settings.kind
    real = [value for value in seen if is_counted(words, value)]
    is_vote = kind == "votes" and {"src", "rater", "mos"} <= binding.fields.keys()
    is_unknown = is_vote and not words & (headers.NOTES | headers.SETTINGS)
    if (words & headers.UNCOUNTED or is_unknown) and 2 * text.null_count > len(text):
        return [""] if binding.numeric([at]) else real  # any number is the mark
    is_status = "status" in words and kind != "mos"
    if real == seen and (is_status or (is_unknown and fields.say_both(text))):
        return [mode(text.fill_null("").to_pylist())]
    return real


def is_counted(words: set[str], value: str) -> bool:
    """Whether a row is one to count, as far as a cell and its header's words show."""
    flag = headers.FLAGS.get(value.lower())
    if flag is not None and words & (headers.UNCOUNTED | headers.COUNTED):
        return flag != bool(words & headers.UNCOUNTED)
    said = words_of(value) - headers.NOTES - headers.QUALIFIERS
    return not (said and said <= headers.UNCOUNTED)
