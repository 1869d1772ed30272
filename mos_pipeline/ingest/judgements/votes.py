"""Entries of raw votes: screened one by one, then pooled into a row per clip."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base.errors import Refusal
from mos_pipeline.base.statistics import Codes, Floats
from mos_pipeline.catalog.scales import SCALE_CONVERSIONS, Scale, label_of, stated_scale
from mos_pipeline.ingest.checks.conditions import refuse_conditions
from mos_pipeline.ingest.checks.scales import Evidence, refuse_small_scores
from mos_pipeline.ingest.columns.binding import Binding, number_cells
from mos_pipeline.ingest.columns.selection import check_selection
from mos_pipeline.ingest.entry import Entry, drop_left_out
from mos_pipeline.ingest.judgements.clips import Pooled, distinct_clips, name_clips
from mos_pipeline.ingest.judgements.differential import differences
from mos_pipeline.ingest.judgements.rater_columns import GAP, grades
from mos_pipeline.ingest.judgements.vote_layouts import bind_votes, not_wide
from mos_pipeline.ingest.rows import Rows, Scores
from mos_pipeline.ingest.schema import BAD_SCALE, EXCLUDED, MALFORMED, ON_EXCLUDE_LIST, REJECTED
from mos_pipeline.readers import Block, cells
from mos_pipeline.subjective.raters import Grouping, recover

VOTES = "votes_"
_VOTE = pa.schema({"line": "int64", "rater": "string", "vote": "double", "unusable": "string"})


def pool(entry: Entry) -> Pooled:
    """Read an entry's votes, and recover a score for each clip by the entry's method."""
    scale = _scale(entry)
    blocks, cast = _read(entry, scale)
    lines = Rows.joined(blocks)
    codes = name_clips(lines)
    refuse_conditions(entry, lines, codes, cells.codes(lines["rater"])[0])
    _refuse_long_as_wide(entry, lines, codes)
    clips = distinct_clips(entry, lines, codes)

    line, marks = cast["line"].to_numpy(), cast["vote"].to_numpy()
    clip, raters = codes[line], cast["rater"].combine_chunks()
    votes = lines.pick(line, {name: lines[name].take(line) for name in ("src", "left_out")})
    votes.fields["rater"] = raters
    drop_left_out(votes, VOTES)
    marks = np.where(votes.alive, marks, np.nan)
    votes.drop(~clips.alive[clip], VOTES + EXCLUDED, ON_EXCLUDE_LIST, votes["src"])
    _screen(entry, votes, marks, cast["unusable"].combine_chunks(), scale)
    is_off_scale = np.bincount(clip, scale.excludes(marks), len(clips)) > 0
    if entry.settings.differential:
        usable = np.where(scale.excludes(marks), np.nan, marks)
        marks = differences(entry, clips, clip, cells.codes(raters)[0], usable) + scale.best
        cause = "its rater has no vote on the reference"
        votes.drop(np.isnan(marks), VOTES + MALFORMED, cause, raters)

    score, details = _recover(entry, clips, votes, clip, marks)
    unscored = np.isnan(score)
    clips.drop(unscored & is_off_scale, BAD_SCALE, f"no vote is within {scale.span}", clips["src"])
    clips.drop(unscored, MALFORMED, "it has no usable vote", clips["src"])
    entry.outcome.facts["scale"] = scale.label
    unified = (score - scale.worst) * scale.slope
    scores = Scores.uniform(label_of(entry.name), scale.label, score, unified, scale.slope)
    reasons = MALFORMED, BAD_SCALE, EXCLUDED, REJECTED
    return Pooled(
        clips, scores, [*blocks, votes], "votes", reasons, int(votes.alive.sum()), details
    )


def _read(entry: Entry, scale: Scale) -> tuple[list[Rows], pa.Table]:
    """The files' lines, which name clips, and the votes, each numbering its living line."""
    blocks, parts, start = [], [_VOTE.empty_table()], 0
    for file in entry.files:
        binding = bind_votes(entry, file, scale)
        check_selection(entry.name, entry.settings, binding)
        for lines, block in entry.blocks(
            binding, "" if binding.raters else VOTES, with_conditions=True
        ):
            across = "rater" if binding.clips else "src"
            if across not in binding.fields or (binding.clips and lines[across].null_count):
                prefix = f"{file.name}:" if entry.files[1:] else ""
                numbers = pa.array([f"{prefix}{n}" for n in lines.lines], pa.string())
                lines.fields[across] = pc.coalesce(lines[across], numbers)
            if binding.clips:
                blocks.append(lines)
                lines = _vote_by_vote(binding, lines, block)
            lines.fields.setdefault("rater", lines.files)
            parts += _votes(binding, lines, block, start)
            start += int(lines.alive.sum())
            blocks.append(lines)
    return blocks, pa.concat_tables(parts)


def _vote_by_vote(binding: Binding, lines: Rows, block: Block) -> Rows:
    """A row for each vote on these raters' lines, which live on only for their ledger."""
    parts = []
    for at in binding.clips:
        marks = cells.text(block.cells[at])
        own = {"src": pa.repeat(binding.table.columns[at].strip(), len(lines)), "mos": marks}
        parts.append(Rows(lines.files, lines.lines, lines.fields | own))
        parts[-1].alive = lines.alive & cells.present(marks) & ~cells.matches(marks, GAP)
    lines.alive[:] = False
    return Rows.joined(parts)


def _votes(binding: Binding, lines: Rows, block: Block, start: int) -> list[pa.Table]:
    """The votes on the lines that are alive. In a rater's column, a gap is no vote."""
    number = start + np.cumsum(lines.alive) - 1

    def table(rater: pa.Array, marks: pa.Array, is_cast: cells.Mask) -> pa.Table:
        votes = grades(marks)
        unusable = cells.only(marks, np.isnan(votes)).cast(pa.string())
        if binding.raters and unusable.null_count < len(unusable):
            is_cast = is_cast & ~cells.matches(unusable, GAP)
        return pa.table([number, rater, votes, unusable], schema=_VOTE).filter(is_cast)

    if not binding.raters:
        return [table(lines["rater"], lines.fields.pop("mos"), lines.alive)]
    headed = binding.table.has_header
    return [
        table(
            pa.repeat(binding.header(at) if headed else f"column {at + 1}", len(lines)),
            marks := number_cells(block.cells[at]),
            lines.alive & cells.present(marks),
        )
        for at in binding.raters
    ]


def _refuse_long_as_wide(entry: Entry, lines: Rows, codes: Codes) -> None:
    if entry.settings.ignore or entry.settings.only or entry.settings.columns.raters:
        return
    for file, binding in entry.bindings.items():
        if binding.raters:
            mine = codes[cells.mask(pc.equal(lines.files, file))]
            rows_to_a_clip = len(mine) / max(len(np.unique(mine)), 1)
            if rows_to_a_clip > 2 or (rows_to_a_clip == 2 and len(binding.raters) <= 2):
                raise not_wide(entry, file, "Most of its clips have several rows")


def _screen(entry: Entry, votes: Rows, marks: Floats, unusable: pa.Array, scale: Scale) -> None:
    votes.drop(np.isnan(marks), VOTES + MALFORMED, "the vote is not a finite number", unusable)
    shown = pa.array(marks)
    votes.drop(~cells.present(votes["rater"]), VOTES + MALFORMED, "it names no rater", shown)
    if (seen := Evidence.of(marks[votes.alive])).count:
        refuse_small_scores(entry.name, entry.settings, scale, {entry.files[0].name: seen})
        entry.scale_lines[BAD_SCALE] = seen.likely_scale.line
    votes.drop(scale.excludes(marks), VOTES + BAD_SCALE, f"the vote is outside {scale.span}", shown)


def _recover(
    entry: Entry, clips: Rows, votes: Rows, clip: Codes, marks: Floats
) -> tuple[Floats, pd.DataFrame]:
    """Each clip's score and a table of the raters. Sets the clips' spreads and counts too."""
    used = votes.alive.copy()
    rater, raters = cells.codes(votes["rater"].filter(used))
    method = (entry.settings.method or "mean") if used.any() else "mean"
    by_clip, by_rater = Grouping.of(clip[used], len(clips)), Grouping.of(rater, len(raters))
    recovery = recover(method, by_clip, by_rater, marks[used])
    used[used] = recovery.rejected[rater]
    votes.drop(used, VOTES + REJECTED, "BT.500 screening rejects the rater", votes["rater"])

    # The deviation of the votes themselves, as corpora publish it; not the score's own error.
    by_clip = Grouping.of(clip[votes.alive], len(clips))
    clips.fields["mos_std_dev"] = cells.nullable(by_clip.std(marks[votes.alive], ddof=1))
    clips.fields["n_ratings"] = pa.array(by_clip.counts)
    rejected = int(recovery.rejected.sum())
    entry.outcome.counters |= {"raters": len(raters), "raters_rejected": rejected}
    entry.outcome.facts["method"] = method
    traits = {name: getattr(recovery, name) for name in ("bias", "inconsistency", "rejected")}
    return recovery.score, pd.DataFrame({"rater": raters.to_pylist(), **traits})


def _scale(entry: Entry) -> Scale:
    known = SCALE_CONVERSIONS.get(label_of(entry.name))
    published = known.scale if known and not (known.scale_if_small or known.scale_if_dmos) else None
    if scale := stated_scale(entry.name, entry.settings) or published:
        return scale
    raise Refusal(
        f"{entry.name}: votes need their scale. Add one, as in scale: {{min: 1, max: 5}}."
    )
