"""Wide and long tables of votes, brought to one row per vote."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.text import normalised
from mos_pipeline.corpus.columns import Binding
from mos_pipeline.corpus.entry import Entry
from mos_pipeline.corpus.labels import drop_summaries
from mos_pipeline.corpus.rows import Rows
from mos_pipeline.corpus.schema import MALFORMED
from mos_pipeline.readers import Table, cells

VOTES = "votes_"
_GAP = r"(?i)^(n/?a|nan|null|none|-+)$"
# Normalised headers of row numbers and summaries, which are numeric but are not raters.
_NOT_A_RATER = re.compile(
    r"(x|unnamed\d+|indexlevel\d+|index|no|nr|(asset|content)?id|mean|average|avg|median|total|sum"
    r"|d?mos|ci(95)?|min|max|count)?"
)


def read_votes(entry: Entry, table: Table, binding: Binding) -> Iterator[tuple[Rows, Rows]]:
    """For each block, its lines (which name clips) and its votes (`src`, `rater` and `mos`)."""
    raters = _rater_columns(entry, table, binding)
    for block in table.blocks([*binding.wanted, *raters]):
        fields = binding.take(block)
        lines = Rows.of(table.name, block, fields, MALFORMED if raters else VOTES + MALFORMED)
        if not raters:
            lines.fields.setdefault("rater", pa.repeat("unknown", len(lines)))
            yield Rows(lines.files, lines.lines, dict(fields)), lines
            continue
        drop_summaries(lines)
        marks = cells.text(pa.concat_arrays([_as_text(block.cells[at]) for at in raters]))
        cast = np.flatnonzero(cells.present(marks) & np.tile(lines.alive, len(raters)))
        cast = cast[~cells.matches(marks.take(cast), _GAP)]
        column, row = np.divmod(cast, max(len(lines), 1))
        votes = {
            "src": lines["src"].take(row),
            "rater": pa.array([table.columns[at] for at in raters]).take(column),
            "mos": marks.take(cast),
        }
        yield lines, Rows(lines.files.take(row), lines.lines[row], votes)


def _as_text(column: pa.Array) -> pa.Array:
    return column if column.type == pa.string() else cells.text(column)


def _rater_columns(entry: Entry, table: Table, binding: Binding) -> list[int]:
    """The columns that each hold one rater's votes. A long table has none."""
    if "rater" in binding.fields:
        if "mos" in binding.fields:
            return []
        raise Refusal(
            f"{entry.name}: {table.name} has raters, but no column that looks like the vote. Name "
            "it, as in columns: {mos: HEADER}."
        )
    taken = set(binding.wanted)
    others = [
        at
        for at, header in enumerate(table.columns)
        if at not in taken and not _NOT_A_RATER.fullmatch(normalised(header))
    ]
    has_vote = "mos" in binding.fields
    if has_vote and not others and entry.settings.method in (None, "mean"):
        return []
    is_summary = has_vote and normalised(binding.headers["mos"]) == "mos"
    raters = _numeric(entry, table, others) if others and (is_summary or not has_vote) else []
    if len(raters) < 2:
        raise Refusal(
            f"{entry.name}: {table.name} has neither a column per rater nor one that names the "
            f"rater. It has {some(table.columns, 30)}. For a row per vote, name both columns, as "
            "in columns: {rater: HEADER, mos: HEADER}."
        )
    return raters


def _numeric(entry: Entry, table: Table, columns: list[int]) -> list[int]:
    """The columns that do not open with text alone, as one of notes or codecs would."""
    block = next(table.blocks(columns), None)
    numeric: list[int] = []
    textual: list[int] = []
    for at in columns:
        marks = cells.text(block.cells[at]).drop_null() if block else pa.array([], pa.string())
        is_text = len(marks) and np.isnan(cells.numbers(marks)).all()
        (textual if is_text and not cells.matches(marks, _GAP).all() else numeric).append(at)
    if textual:
        names = some(table.columns[at] for at in textual)
        entry.outcome.warnings.append(f"In {table.name}, these hold no votes: {names}.")
    return numeric
