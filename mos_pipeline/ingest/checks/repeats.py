"""Rows that dedup would discard only because the name or the hash is not the clip's own."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base import engine
from mos_pipeline.base.errors import Refusal
from mos_pipeline.base.text import normalised
from mos_pipeline.catalog.headers import headers_of
from mos_pipeline.ingest.checks.conditions import refuse_conditions
from mos_pipeline.ingest.columns.advice import columns_line, ignore_line
from mos_pipeline.ingest.columns.binding import Binding
from mos_pipeline.ingest.entry import Entry
from mos_pipeline.ingest.ledger import TOLERATED_LOSS
from mos_pipeline.ingest.rows import Rows
from mos_pipeline.ingest.schema import IDENTITY
from mos_pipeline.readers import cells


def check_names(entry: Entry, shard: Path, rows_in: int) -> None:
    """Warn of hashless rows that repeat a name with another score; refuse many or telling ones."""
    with engine.connect(entry.inputs.scratch) as db:
        repeats = db.sql(f"""
            WITH hashless AS NOT MATERIALIZED (
                FROM {engine.parquet_scan([shard])} WHERE src_sha256 IS NULL
            )
            SELECT src, input_file, input_line, min(input_row) OVER clip AS clip
            FROM hashless
            WHERE hash(src) IN (SELECT hash(src) FROM hashless GROUP BY 1 HAVING count(*) > 1)
            WINDOW clip AS (PARTITION BY {IDENTITY})
            QUALIFY min(mos) OVER clip < max(mos) OVER clip
            ORDER BY input_row
        """).to_arrow_table()
    if not len(repeats):
        return
    clips = cells.codes(repeats["clip"])[0]
    lost = len(repeats) - clips.max() - 1
    src, file, line, _ = (
        repeats.take([np.argmax(clips == np.bincount(clips).argmax())]).to_pylist()[0].values()
    )
    # A row of a workbook may name its sheet after its file.
    binding = entry.bindings.get(file) or entry.bindings[file.rpartition(", sheet ")[0]]
    settings = entry.settings
    finding = (
        f"{lost:,} of {rows_in:,} rows repeat a name with another score and count as duplicates, "
        f"such as {src!r} ({file}, line {line:,})."
    )
    others = _other_names(binding) if settings.columns.src is None else []
    if not others:
        _refuse_conditions(entry, repeats)
    if lost > max(0 if others else TOLERATED_LOSS, settings.max_dropped * rows_in):
        raise Refusal(
            f"{entry.name}: {finding} The column {binding.spelled('src')[0]!r} probably names the "
            "source, not the clip. Name the right one, as in "
            f"{columns_line(settings, src=others[0] if others else 'HEADER')}. If the rows are "
            "single votes, set kind: votes; if they are duplicates, raise max_dropped."
        )
    entry.outcome.warnings.append(finding)


def check_hashes(entry: Entry, shard: Path) -> None:
    """Refuse hashes that are those of the source videos: a few, each under many scored names."""
    hashed = [binding for binding in entry.bindings.values() if "src_sha256" in binding.fields]
    if not hashed:
        return
    with engine.connect(entry.inputs.scratch) as db:
        [(lost, rows, shared, is_by_content)] = db.sql(f"""
            SELECT sum(names - 1) FILTER (scores > 1), sum(names), count(*) FILTER (names > 1),
                   count(DISTINCT content) = count(*)
            FROM (
                SELECT count(DISTINCT src) AS names, count(DISTINCT mos) AS scores,
                       min(content) AS content
                FROM {engine.parquet_scan([shard])} WHERE src_sha256 IS NOT NULL GROUP BY src_sha256
            )
        """).fetchall()
    if not lost or lost <= entry.settings.max_dropped * rows:
        return
    # Either sign will do: it is most of the table, or there is just one hash to each content.
    is_telling = 2 * lost >= rows or is_by_content
    if is_telling if lost > TOLERATED_LOSS else is_by_content and shared > 1 and 2 * lost > rows:
        column = hashed[0].spelled("src_sha256")
        raise Refusal(
            f"{entry.name}: {lost:,} of {rows:,} clips in {hashed[0].table.name} would go as "
            f"duplicates, because clips with other names and scores share their {column[0]!r}. "
            "These seem to be the hashes of the source videos, not of the clips. If so, write "
            f"{ignore_line(entry.settings, column)}, and leave src_sha256 out of `columns`. If "
            "they are duplicates, raise max_dropped."
        )


def _other_names(binding: Binding) -> list[str]:
    """Beside a column headed `src`, which may name the source, those that could name the clip."""
    known, headers = headers_of("src"), binding.table.columns
    if normalised(str(binding.spelled("src")[0])) != "src":
        return []
    return [headers[at] for at in binding.unexplained if normalised(headers[at]) in known]


def _refuse_conditions(entry: Entry, repeats: pa.Table) -> None:
    """Read the repeated rows again, for a column that tells them apart."""
    parts = []
    for binding in entry.bindings.values():
        for rows, _ in entry.blocks(binding, with_conditions=True):
            here = repeats.filter(pc.is_in(repeats["input_file"], rows.files[:1]))
            at = pc.index_in(pa.array(rows.lines), here["input_line"].combine_chunks())
            rows.fields["clip"], rows.alive = (
                here["clip"].combine_chunks().take(at),
                cells.present(at),
            )
            parts.append(Rows.joined([rows]))
    rows = Rows.joined(parts)
    clips = cells.codes(rows["clip"])[0]
    refuse_conditions(entry, rows, clips, np.zeros_like(clips))
