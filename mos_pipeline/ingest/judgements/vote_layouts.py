"""Wide and long tables of votes, brought to one row per vote."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.text import normalised
from mos_pipeline.ingest.columns import Binding
from mos_pipeline.ingest.entry import Entry
from mos_pipeline.ingest.labels import drop_summaries
from mos_pipeline.ingest.rows import Rows
from mos_pipeline.ingest.schema import MALFORMED
from mos_pipeline.readers import Table, cells

VOTES = "votes_"
_GAP = r"(?i)^(n/?a|nan|null|none|-+)$"
_INDEX = re.compile(r"(x|unnamed\d+|indexlevel\d+|index|no|nr|(asset|content)?id)?")
_SUMMARY = re.compile(
    r"(?i)(^|[\W_\d])(d?mos|mean|average|avg|median|total|sum|ci|var|variance|std|min|max|count)"
    r"($|[\W_\d])"
)


def read_votes(entry: Entry, table: Table, binding: Binding) -> Iterator[tuple[Rows, Rows]]:
    """For each block, its lines (which name clips) and its votes (`src`, `rater` and `mos`)."""
    raters = _rater_columns(entry, table, binding)
    for block in table.blocks([*binding.wanted, *raters]):
        fields = binding.take(block)
        lines = Rows.of(table.name, block, fields, MALFORMED if raters else VOTES + MALFORMED)
        if not raters:
            lines.fields.setdefault("rater", lines.files)
            yield Rows(lines.files, lines.lines, dict(fields)), lines
            continue
        drop_summaries(lines)
        if 2 * len(lines["src"].unique()) < len(lines):
            raise _not_wide(entry, table.name, "Most of its clips have more than two rows")
        marks = cells.text(pa.concat_arrays([_as_text(block.cells[at]) for at in raters]))
        cast = np.flatnonzero(cells.present(marks) & np.tile(lines.alive, len(raters)))
        cast = cast[~cells.matches(marks.take(cast), _GAP)]
        column, row = np.divmod(cast, max(len(lines), 1))
        votes = {
            "src": lines["src"].take(row),
            "rater": pa.array([table.columns[at] or f"column {at + 1}" for at in raters]).take(
                column
            ),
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
    others = [
        at
        for at, header in enumerate(table.columns)
        if at not in binding.wanted and not _is_index(at, header)
    ]
    vote = binding.headers.get("mos")
    if vote and not others and (entry.settings.method in (None, "mean") or entry.sources[1:]):
        return []  # the file stands for the rater
    candidates = [at for at in others if not _SUMMARY.search(table.columns[at])]
    raters = _numeric(table, candidates) if candidates else []
    if not raters or (vote and (normalised(vote) != "mos" or len(raters) < 2)):
        raise _not_wide(entry, table.name, f"It has {some(table.columns, 30)}")
    # These could be a rater's initials too.
    summaries = [binding.headers.get(field) for field in ("mos_std_dev", "n_ratings")]
    ignored = [table.columns[at] for at in others if at not in raters] + [*filter(None, summaries)]
    if ignored:
        entry.outcome.warnings.append(f"In {table.name}, these are not raters: {some(ignored)}.")
    return raters


def _not_wide(entry: Entry, file: str, evidence: str) -> Refusal:
    return Refusal(
        f"{entry.name}: {file} seems to have neither a column per rater nor one that names the "
        f"rater. {evidence}. For a row per vote, name both columns, as in "
        "columns: {rater: HEADER, mos: HEADER}."
    )


def _is_index(at: int, header: str) -> bool:
    """Further to the right, a column with no header may be a rater's."""
    return bool(_INDEX.fullmatch(normalised(header))) and (at == 0 or bool(header))


def _numeric(table: Table, columns: list[int]) -> list[int]:
    """The columns that do not open with text alone, as one of notes or codecs would."""
    block = next(table.blocks(columns), None)

    def is_text(column: pa.Array) -> bool:
        marks = cells.text(column).drop_null()
        return bool(np.isnan(cells.numbers(marks)).all() and not cells.matches(marks, _GAP).all())

    return [at for at in columns if not (block and is_text(block.cells[at]))]
