"""Signs that a name or a hash does not stand for one clip."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base import engine
from mos_pipeline.base.errors import Refusal
from mos_pipeline.base.statistics import Codes
from mos_pipeline.base.text import normalised
from mos_pipeline.catalog import headers
from mos_pipeline.catalog.headers import words_of
from mos_pipeline.catalog.names import pair_codes
from mos_pipeline.ingest.binder import Binding
from mos_pipeline.ingest.doubts import Remedy
from mos_pipeline.ingest.entry import Entry
from mos_pipeline.ingest.rows import TOLERATED_LOSS, Rows
from mos_pipeline.ingest.schema import IDENTITY
from mos_pipeline.readers import cells


def doubt_conditions(entry: Entry, rows: Rows, clips: Codes, raters: Codes | None) -> None:
    """Raise a doubt if rows that are taken for one clip differ in what was scored.

    The rows were read `with_conditions`, and lose those columns. A header such as `screen` is
    evidence enough. Any other column must tell apart one rater's rows, so `raters` are needed.
    """
    is_used, found = ~cells.present(rows["left_out"]), set()
    for key in dict.fromkeys(k for each in entry.bindings.values() for k in entry.conditions(each)):
        column = cells.only(rows.fields.pop(key, rows[key]), is_used)
        given, words = cells.present(column), words_of(key)
        values, groups = cells.codes(column)[0][given], clips[given]
        if not words & headers.CONDITIONS:
            if raters is None or words & headers.REPEATS:
                continue
            # Among several raters, what is said of a clip recurs, and a note on one vote does not.
            if raters.any() and (headers.is_note(key) or not _splits(values, raters[given])):
                continue
            groups = pair_codes(groups, raters[given])
        if _splits(groups, values):
            found.add(key)
    for binding in entry.bindings.values():
        if columns := [at for key, at in entry.conditions(binding).items() if key in found]:
            columns.sort(
                key=lambda at: (not binding.words(at) & headers.CONDITIONS, binding.distinct(at))
            )
            is_note = all(headers.is_note(binding.table.columns[at]) for at in columns)
            are_whole = not any((scores % 1).any() for scores in entry.scores)
            are_votes = entry.settings.kind == "mos" and are_whole and is_note
            as_votes = [Remedy.of(entry.settings, "each row is one vote", kind="votes")] * are_votes
            raise binding.doubt(
                f"rows of one clip differ in {binding.listed(columns)}, so they may score "
                "different things.",
                as_votes + [remedy for at in columns[:2] for remedy in _ways_apart(binding, at)],
                "If the rows do score one clip, list those columns under `ignore`.",
            )


def _splits(groups: Codes, values: Codes) -> bool:
    """Whether any group has more than one value."""
    return len(np.unique(pair_codes(groups, values))) > len(np.unique(groups))


def _ways_apart(binding: Binding, at: int) -> list[Remedy]:
    """The lines that keep rows apart which differ in this column."""
    own, fields, column = binding.settings, binding.fields, binding.spelling(at)
    is_condition = bool(binding.words(at) & headers.CONDITIONS)
    # In a differential test, each condition has its own showing of the reference.
    keys = [key for key in ("src", "a", "b", "content" * own.differential) if key in fields]
    if not keys:  # the clips are the headers
        only = {column: binding.column(at)[:1].to_pylist()}
        return [Remedy.of(own, f"each {column!r} gets an entry like this", only=only)]
    names: dict[str, object] = {key: [*fields[key], at] for key in keys}
    if normalised(str(column)) in headers.headers_of("src") and keys == ["src"]:
        is_source = "content" not in fields and not fields["src"][1:]
        names = {"src": at} | ({"content": fields["src"][0]} if is_source else {})
    remedies = [binding.offer(f"{column!r} tells clips apart", is_condition, (), **names)]
    if "content" not in fields | names and not is_condition:
        is_rarer = binding.distinct(at) <= binding.distinct(*fields[keys[0]])  # as a condition is
        remedies.insert(is_rarer, binding.offer(f"{column!r} is the source video", content=at))
    if own.kind == "votes" and fields.keys() & {"mos", "rater"} == {"mos"} and not is_condition:
        is_likely = bool(binding.words(at) & headers.RATERS)
        remedies.insert(0, binding.offer(f"{column!r} is the rater", is_likely, rater=at))
    return remedies


def check_names(entry: Entry, shard: Path, rows_in: int) -> None:
    """Warn of hashless rows that repeat a name with another score; refuse many or telling ones.

    A hash that was taken from the video of that name says no more than the name does.
    """
    is_stated = any("src_sha256" in binding.fields for binding in entry.bindings.values())
    with engine.connect(entry.inputs.scratch) as db:
        repeats = db.sql(f"""
            WITH hashless AS NOT MATERIALIZED (
                FROM {engine.parquet_scan([shard])} WHERE src_sha256 IS NULL OR NOT {is_stated}
            )
            SELECT src, input_file, input_line, min(input_row) OVER clip AS clip
            FROM hashless
            WHERE hash(src) IN (SELECT hash(src) FROM hashless GROUP BY 1 HAVING count(*) > 1)
            WINDOW clip AS (PARTITION BY src, {IDENTITY})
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
    _doubt_repeated_rows(entry, repeats)
    finding = (
        f"{lost:,} of {rows_in:,} rows repeat a name with another score and count as duplicates, "
        f"such as {src!r} ({file}, line {line:,})."
    )
    if lost > max(TOLERATED_LOSS, entry.settings.max_dropped * rows_in):
        raise Refusal(
            f"{entry.name}: {finding} If that names the source, give the clip's own column as "
            "`src` under `columns`. If the rows are single votes, set kind: votes; if they are "
            "duplicates, raise max_dropped."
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
        column = hashed[0].fields["src_sha256"]
        raise hashed[0].doubt(
            f"{lost:,} of {rows:,} clips would go as duplicates, because clips with other names "
            f"and scores share their {hashed[0].listed(column)}.",
            [hashed[0].offer("these are the sources' hashes", ignore=column, src_sha256=None)],
            "If the clips are duplicates, raise max_dropped.",
        )


def _doubt_repeated_rows(entry: Entry, repeats: pa.Table) -> None:
    """Read the repeated rows again, for a column that tells them apart."""
    parts = []
    for binding in entry.bindings.values():
        for rows, _ in entry.blocks(binding, with_conditions=True):
            here = repeats.filter(pc.is_in(repeats["input_file"], rows.files[:1]))
            at = pc.index_in(pa.array(rows.lines), here["input_line"].combine_chunks())
            rows.fields["clip"] = here["clip"].combine_chunks().take(at)
            rows.alive = cells.present(at)
            parts.append(Rows.joined([rows]))
    rows = Rows.joined(parts)
    clips = cells.codes(rows["clip"])[0]
    doubt_conditions(entry, rows, clips, np.zeros_like(clips))
