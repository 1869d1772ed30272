"""Entries of raw votes: screened one by one, then pooled into a row per clip."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.statistics import Codes, Floats
from mos_pipeline.catalog.names import content_keys, pair_codes
from mos_pipeline.catalog.scales import Scale, built_in, label_of, stated_scale
from mos_pipeline.ingest import fields
from mos_pipeline.ingest.binder import Binding, number_cells
from mos_pipeline.ingest.copies import drop_copies
from mos_pipeline.ingest.entry import Entry, distinct_clips, drop_left_out, name_clips
from mos_pipeline.ingest.identity import doubt_conditions
from mos_pipeline.ingest.rows import Rows
from mos_pipeline.ingest.scale_checks import refuse_small_scores, scale_remedy
from mos_pipeline.ingest.schema import BAD_SCALE, EXCLUDED, MALFORMED, ON_EXCLUDE_LIST, REJECTED
from mos_pipeline.ingest.vote_columns import bind_votes, clip_names, grades
from mos_pipeline.readers import Block, cells
from mos_pipeline.subjective.raters import Grouping, erratic, recover

VOTES = "votes_"
_RATERS_SHOWN = 20
_VOTE = pa.schema({"line": "int64", "rater": "string", "vote": "double", "unusable": "string"})


def pool(entry: Entry) -> tuple[list[Rows], pd.DataFrame]:
    """The lines, their votes, and the clips scored by the entry's method; and the raters."""
    scale = _scale(entry)
    blocks, cast = _read(entry, scale)
    lines = Rows.joined(blocks)
    codes = name_clips(lines)
    doubt_conditions(entry, lines, codes, cells.codes(lines["rater"])[0])
    clips = distinct_clips(entry, lines, codes)

    line, marks = cast["line"].to_numpy(), cast["vote"].to_numpy()
    clip, raters = codes[line], cast["rater"].combine_chunks()
    votes = lines.pick(line, {name: lines[name].take(line) for name in ("src", "left_out")})
    votes.fields["rater"] = raters
    drop_left_out(votes, VOTES)
    _exclude_raters(entry, votes)
    drop_copies(votes, clip, marks, VOTES)
    marks = np.where(votes.alive, marks, np.nan)
    votes.drop(~clips.alive[clip], VOTES + EXCLUDED, ON_EXCLUDE_LIST, votes["src"])
    _screen(entry, votes, marks, cast["unusable"].combine_chunks(), scale)
    is_off_scale = np.bincount(clip, scale.excludes(marks), len(clips)) > 0
    if entry.settings.differential:
        usable = np.where(scale.excludes(marks), np.nan, marks)
        marks = _differences(entry, clips, clip, cells.codes(raters)[0], usable) + scale.best
        cause = "its rater has no vote on the reference"
        votes.drop(np.isnan(marks), VOTES + MALFORMED, cause, raters)

    score, details = _recover(entry, clips, votes, clip, marks)
    unscored = np.isnan(score)
    clips.drop(unscored & is_off_scale, BAD_SCALE, f"no vote is within {scale.span}", clips["src"])
    clips.drop(unscored, MALFORMED, "it has no usable vote", clips["src"])
    entry.outcome.facts["scale"] = scale.label
    unified = (score - scale.worst) * scale.slope
    clips.score(label_of(entry.name), scale.label, score, unified, scale.slope)
    entry.outcome.counters["votes_out"] = int(votes.alive.sum())
    return [*blocks, votes, clips], details


def _read(entry: Entry, scale: Scale) -> tuple[list[Rows], pa.Table]:
    """The files' lines, which name clips, and the votes, each numbering its living line."""
    blocks, parts, start = [], [_VOTE.empty_table()], 0
    for file in entry.files:
        binding = bind_votes(entry, file, scale)
        prefix = "" if binding.raters else VOTES  # what a line is counted as
        for lines, block in entry.blocks(binding, prefix, with_conditions=True):
            if binding.clips:
                blocks.append(lines)
                lines = _vote_by_vote(binding, lines, block)
            lines.fields.setdefault("rater", lines.files)
            parts += _votes(binding, lines, block, start, scale)
            start += int(lines.alive.sum())
            blocks.append(lines)
    return blocks, pa.concat_tables(parts)


def _vote_by_vote(binding: Binding, lines: Rows, block: Block) -> Rows:
    """A row for each vote on these raters' lines, which live on only for their ledger."""
    parts = []
    for at, name in zip(binding.clips, clip_names(binding), strict=True):
        marks = cells.text(block.cells[at])
        own = {"src": pa.repeat(name, len(lines)), "mos": marks}
        parts.append(Rows(lines.files, lines.lines, lines.fields | own))
        parts[-1].alive = lines.alive & ~cells.missing(marks)
    lines.alive[:] = False
    return Rows.joined(parts)


def _votes(binding: Binding, lines: Rows, block: Block, start: int, scale: Scale) -> list[pa.Table]:
    """The votes on the lines that are alive. In a rater's column, a gap is no vote."""
    number = start + np.cumsum(lines.alive) - 1

    def table(rater: pa.Array, marks: pa.Array) -> pa.Table:
        votes, is_cast = grades(marks, scale), lines.alive
        unusable = cells.only(marks, np.isnan(votes)).cast(pa.string())
        if binding.raters:
            is_cast = is_cast & ~(np.isnan(votes) & cells.missing(unusable))
        return pa.table([number, rater, votes, unusable], schema=_VOTE).filter(is_cast)

    if not binding.raters:
        return [table(lines["rater"], lines.fields.pop("mos"))]
    has_header = binding.table.has_header
    names = {at: binding.header(at) if has_header else f"column {at + 1}" for at in binding.raters}
    return [table(pa.repeat(names[at], len(lines)), number_cells(block.cells[at])) for at in names]


def _differences(entry: Entry, clips: Rows, clip: Codes, rater: Codes, votes: Floats) -> Floats:
    """Each vote less its rater's on the hidden reference (ITU-T P.910's ACR-HR), or else NaN."""
    is_reference = cells.mask(fields.flags(clips["is_reference"]))
    content = cells.codes(content_keys(clips["content"]))[0]
    if len(odd := np.flatnonzero(clips.alive & (np.bincount(content, is_reference)[content] != 1))):
        found = clips["src"].filter(is_reference & (content == content[odd[0]])).to_pylist()
        raise Refusal(
            f"{entry.name}: differential needs one reference clip in each content, and that of "
            f"'{clips['src'][odd[0]]}' ({clips.place(odd[0])}) has {some(found) or 'none'}. Mark "
            "one with true in a column is_reference; `columns` can name that and the content."
        )
    group = pair_codes(content[clip], rater)
    counts = is_reference[clip] & ~np.isnan(votes)
    return votes - Grouping(group[counts], group.max(initial=0) + 1).mean(votes[counts])[group]


def _exclude_raters(entry: Entry, votes: Rows) -> None:
    for name in entry.settings.exclude_raters or ():
        is_theirs = cells.mask(pc.equal(pc.utf8_lower(votes["rater"]), name.lower()))
        if entry.files and not is_theirs.any():
            known = some(votes["rater"].unique(), 10)
            raise Refusal(f"{entry.name}: no vote is by '{name}'. exclude_raters may list {known}.")
        votes.drop(is_theirs, VOTES + EXCLUDED, "its rater is excluded", votes["rater"])


def _screen(entry: Entry, votes: Rows, marks: Floats, unusable: pa.Array, scale: Scale) -> None:
    votes.drop(np.isnan(marks), VOTES + MALFORMED, "the vote is not a finite number", unusable)
    shown = pa.array(marks)
    votes.drop(~cells.present(votes["rater"]), VOTES + MALFORMED, "it names no rater", shown)
    entry.scores = [marks[votes.alive]]
    if votes.alive.any():
        refuse_small_scores(entry, scale, entry.scores[0])
        entry.remedies[BAD_SCALE] = scale_remedy(entry, entry.scores[0])
    votes.drop(scale.excludes(marks), VOTES + BAD_SCALE, f"the vote is outside {scale.span}", shown)


def _recover(
    entry: Entry, clips: Rows, votes: Rows, clip: Codes, marks: Floats
) -> tuple[Floats, pd.DataFrame]:
    """Each clip's score and a table of the raters. Sets the clips' spreads and counts too."""
    used = votes.alive.copy()
    rater, raters = cells.codes(votes["rater"].filter(used))
    method = (entry.settings.method or "mean") if used.any() else "mean"
    by_clip, by_rater = Grouping(clip[used], len(clips)), Grouping(rater, len(raters))
    recovery = recover(method, by_clip, by_rater, marks[used])
    used[used] = recovery.rejected[rater]
    votes.drop(used, VOTES + REJECTED, "BT.500 screening rejects the rater", votes["rater"])

    # The deviation of the votes themselves, as corpora publish it; not the score's own error.
    by_clip = Grouping(clip[votes.alive], len(clips))
    clips.fields["mos_std_dev"] = cells.nullable(by_clip.std(marks[votes.alive], ddof=1))
    clips.fields["n_ratings"] = pa.array(by_clip.counts)
    rejected = int(recovery.rejected.sum())
    entry.outcome.counters |= {"raters": len(raters), "raters_rejected": rejected}
    entry.outcome.facts["method"] = method
    traits = {name: getattr(recovery, name) for name in ("bias", "inconsistency", "rejected")}
    entry.raters = raters.to_pylist()
    table = pd.DataFrame({"rater": entry.raters, **traits})
    judged = table.assign(erratic=erratic(recovery.inconsistency, by_rater), votes=by_rater.counts)
    doubtful = judged[judged["erratic"] | judged["rejected"]]
    entry.outcome.facts["raters_erratic"] = int(judged["erratic"].sum())
    worst = doubtful.nlargest(_RATERS_SHOWN, "inconsistency")
    entry.outcome.tables["raters"] = worst.to_dict("records")
    return recovery.score, table


def _scale(entry: Entry) -> Scale:
    known = built_in(entry.name)
    published = known.scale if known and not (known.scale_if_small or known.scale_if_dmos) else None
    if scale := stated_scale(entry.name, entry.settings) or published:
        return scale
    raise Refusal(
        f"{entry.name}: votes need their scale. Add one, as in scale: {{min: 1, max: 5}}."
    )
