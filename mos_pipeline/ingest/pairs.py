"""Entries of paired comparisons: strengths for all clips, and scores where anchors allow."""

from itertools import permutations

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.statistics import Codes, Floats
from mos_pipeline.catalog import headers
from mos_pipeline.catalog.names import AMBIGUOUS, NameIndex, pair_codes
from mos_pipeline.catalog.scales import PERCENT_ACR, label_of
from mos_pipeline.ingest import fields
from mos_pipeline.ingest.binder import Binder, Binding, are_row_numbers
from mos_pipeline.ingest.copies import drop_copies, refuse_running_totals
from mos_pipeline.ingest.entry import Entry, distinct_clips, drop_left_out, name_clips
from mos_pipeline.ingest.identity import doubt_conditions
from mos_pipeline.ingest.rows import Rows
from mos_pipeline.ingest.schema import BAD_SCALE, EXCLUDED, MALFORMED, ON_EXCLUDE_LIST, UNANCHORED
from mos_pipeline.manifest.corpus import TableFiles
from mos_pipeline.readers import Block, cells
from mos_pipeline.subjective import bradley_terry

COMPARISONS = "comparisons_"
_TALLIES = ("wins_a", "wins_b", "ties")
_A_WON = {word: float(flag) for word, flag in headers.FLAGS.items()} | headers.TIES
OVERSHOOT = 5  # points past either end of 0-100 that a mapped strength may reach
_Z95 = 1.959964
_ANCHOR_RULE = "an anchor needs a name and one score on 0-100. Correct or remove the line."


def pool(entry: Entry) -> tuple[list[Rows], pd.DataFrame]:
    """The lines, their comparisons, and the clips scored by the anchors; and the strengths."""
    blocks = _read_comparisons(entry)
    rows = Rows.joined(blocks)
    twice = np.arange(len(rows)).repeat(2)
    names = pa.concat_arrays([rows["a"], rows["b"]])
    names = names.take(twice + np.resize([0, len(rows)], len(twice)))
    mentions = rows.pick(twice, {name: rows[name].take(twice) for name in ("content", "left_out")})
    mentions.fields["src"] = names
    codes = name_clips(mentions)
    a, b = codes[::2], codes[1::2]
    doubt_conditions(entry, rows, pair_codes(np.minimum(a, b), np.maximum(a, b)), None)
    clips = distinct_clips(entry, mentions, codes)
    drop_left_out(rows, COMPARISONS)
    for side, clip in (("a", a), ("b", b)):
        rows.drop(~clips.alive[clip], COMPARISONS + EXCLUDED, ON_EXCLUDE_LIST, rows[side])
    share, count = (cells.numbers(rows[name]) for name in ("share", "count"))
    drop_copies(rows, pairs := pair_codes(a, b), share, COMPARISONS, count)
    refuse_running_totals(rows, pairs, share, count)

    used = rows.alive
    table, one_sided = _strengths(clips, a[used], b[used], share[used], count[used])
    maps = _fit_maps(entry, clips, table)
    table = table.join(maps, on="component")
    table["mos"] = table["slope"] * table["strength"] + table["intercept"]
    details = table[clips.alive]
    _describe(entry, details, one_sided[clips.alive], maps)
    _score(entry, clips, table)
    entry.outcome.counters["comparisons_out"] = int(used.sum())
    return [*blocks, rows, clips], details


def _read_comparisons(entry: Entry) -> list[Rows]:
    """Blocks of rows with `a`, `b`, a's `share` of the win and a `count`, faulty ones dropped."""
    binder = Binder(
        entry.name, entry.settings, headers.PAIR_FIELDS, ["a", "b"], ["winner", "loser"]
    )
    blocks = []
    for file in entry.files:
        table = binder.open(file)
        table.find_late_columns()
        binding = entry.bind(binder, table)
        _settle_verdict(binding)
        _doubt_other_numbers(binding)
        others = entry.conditions(binding)
        raters = [key for key, at in others.items() if binding.words(at) & headers.RATERS]
        for rows, block in entry.blocks(binding, COMPARISONS, with_conditions=True):
            rows.fields["rater"] = rows[raters[0]] if raters else rows.files
            blocks.append(_screened(binding, rows, block))
    return blocks


def _settle_verdict(binding: Binding) -> None:
    """Leave one way of saying who won: tallies, a winner, or `a_won`."""
    bound = binding.fields
    if {"winner", "loser"} <= bound.keys() and bound.keys().isdisjoint("ab"):
        bound |= {"a": bound["winner"], "b": bound.pop("loser")}
    binding.require("a", "b")
    if "wins_b" in bound and "wins_a" not in bound and "a_won" in bound:  # `a_wins` by `b_wins`
        bound["wins_a"] = bound.pop("a_won")
    if {"wins_a", "wins_b"} <= bound.keys():
        binding.dismissed.update(*(bound.pop(key, ()) for key in ("winner", "a_won", "count")))
        return
    for key in (*_TALLIES, "a_won" * ("winner" in bound)):
        bound.pop(key, None)  # unused, so it is like any other column
    notes = headers.RATERS | headers.NOTES
    others = [at for at in binding.unexplained if not binding.words(at) & notes]
    a, b, free = bound["a"], bound["b"], bound.get("winner") or others or binding.unexplained
    flagged = [at for at in free if fields.are_flags(binding.column(at))]
    are_names = cells.present(fields.flags(binding.column(a[0]))).any()  # clips called 0 and 1
    if "a_won" in bound or ("winner" in bound and (are_names or not flagged)):
        return
    remedies = [
        binding.offer(f"1 means that {binding.listed(x)} won", winner=None, a_won=at, a=x, b=y)
        for at in sorted(flagged, key=binding.distinct)[-1:]
        for x, y in ((a, b), (b, a))
    ]
    remedies += [
        binding.offer(f"{binding.listed([mine])} counts a's wins", wins_a=mine, wins_b=theirs)
        for mine, theirs in permutations(binding.numeric(free)[:3], 2)
    ]
    is_only = len(free) == 1 and not remedies
    remedies += [
        binding.offer(f"{binding.listed([at])} is the winner", is_only, winner=at) for at in free
    ]
    raise binding.doubt("no column says who won by name, or is headed like wins.", remedies)


def _doubt_other_numbers(binding: Binding) -> None:
    """Raise a doubt about a column of numbers with no role, since it may be a count."""
    bound, others = binding.fields, binding.numeric(binding.unexplained)
    said = [at for columns in bound.values() for at in columns]
    raters = [at for at in binding.unexplained if binding.words(at) & headers.RATERS]
    # Rows of single raters repeat one another, and rows that are counted do not.
    repeats = binding.distinct(*said) < len(binding.column(said[0]))
    has_count = "count" in bound or "wins_a" in bound or bool(raters and repeats)
    whole = [at for at in others if not (cells.numbers(binding.column(at)) % 1 > 0).any()]

    def is_known(at: int) -> bool:
        is_index = are_row_numbers(cells.numbers(binding.column(at)), is_first=at == 0)
        is_note = headers.is_note(binding.table.columns[at])
        return (is_note or at in raters) if has_count else is_note and (is_index or at not in whole)

    if found := [at for at in others if not is_known(at)]:
        key = "ties" if "wins_a" in bound else "count"
        counts = [at for at in found if at in whole and not binding.words(at) & headers.SETTINGS]
        remedies = [
            binding.offer(f"{binding.listed([at])} is the {key}", False, (), **{key: at})
            for at in counts[:2]
            if key not in bound
        ]
        raise binding.doubt(
            "no known header or setting says whether these columns of numbers count comparisons: "
            f"{binding.listed(found)}.",
            [*remedies, binding.offer("they count nothing", not counts, ignore=found)],
        )


def _screened(binding: Binding, rows: Rows, block: Block) -> Rows:
    count = cells.counts(rows["count"]) if "count" in binding.fields else np.ones(len(rows))
    if "wins_a" in binding.fields:
        verdict, cause = rows["wins_a"], "its wins are not whole numbers"
        wins, losses = (cells.counts(rows[name]) for name in _TALLIES[:2])
        ties = np.where(cells.present(rows["ties"]), cells.counts(rows["ties"]), 0)
        count = wins + losses + ties
        share = cells.nullable((wins + ties / 2) / np.maximum(count, 1))
    elif "winner" in binding.fields:
        verdict, cause = rows["winner"], "its winner is neither clip, nor a, b or tie"
        by_name = (
            pc.if_else(pc.equal(verdict, name), share, None)
            for side, share in (("a", 1.0), ("b", 0.0))
            # A name made of several columns may win by its first.
            for name in (rows[side], cells.text(block.cells[binding.fields[side][0]]))
        )
        share = pc.coalesce(*by_name, fields.looked_up(verdict, _winners(binding)))
    else:
        verdict, cause = rows["a_won"], "its a_won is not 1, 0 or 0.5"
        share = pc.if_else(cells.numbers(verdict) == 0.5, 0.5, fields.looked_up(verdict, _A_WON))
    for faulty, why, shown in (
        (cells.mask(pc.equal(rows["a"], rows["b"])), "it compares a clip with itself", rows["a"]),
        (~cells.present(share), cause, verdict),
        (np.isnan(count), "its count is not a whole number", rows["count"]),
    ):
        rows.drop(faulty, COMPARISONS + MALFORMED, why, shown)
    rows.fields |= {"share": share, "count": pa.array(count)}
    return rows


def _winners(binding: Binding) -> dict[str, float]:
    """What may stand for a side. 1 and 2 do, unless there are other numbers or clips have them."""
    said = cells.numbers(binding.column(binding.fields["winner"][0]))
    are_sides = {*said[~np.isnan(said)]} <= {1, 2} and not binding.numeric(binding.fields["a"][:1])
    return headers.WINNERS | ({"1": 1.0, "2": 0.0} if are_sides else {})


def _strengths(
    clips: Rows, a: Codes, b: Codes, share: Floats, count: Floats
) -> tuple[pd.DataFrame, cells.Mask]:
    """A row for each clip, and which clips have a one-sided record."""
    wins = np.r_[share * count, (1 - share) * count]
    winners, losers, wins = np.r_[a, b][wins > 0], np.r_[b, a][wins > 0], wins[wins > 0]
    fitted = bradley_terry.fit(winners, losers, wins, len(clips))
    table = {
        "src": clips["src"].to_pylist(),
        "component": fitted.component + 1,
        "strength": fitted.strength,
        "strength_low": fitted.strength - _Z95 * fitted.error,
        "strength_high": fitted.strength + _Z95 * fitted.error,
        "wins": np.bincount(winners, wins, len(clips)),
        "losses": np.bincount(losers, wins, len(clips)),
    }
    return pd.DataFrame(table), fitted.one_sided


def _score(entry: Entry, clips: Rows, table: pd.DataFrame) -> None:
    mos, strength = table["mos"].to_numpy(), table["strength"].to_numpy()
    cause = "its component has no two anchors that put it on the 0-100 axis"
    clips.drop(np.isnan(mos), UNANCHORED, cause, pa.array(strength.round(4)))
    beyond = np.abs(mos - 50) > 50 + OVERSHOOT
    clips.drop(beyond, BAD_SCALE, "its anchors put it well outside 0-100", pa.array(mos.round(2)))
    clips.fields["n_ratings"] = pa.array(np.round(table["wins"] + table["losses"]), pa.float64())
    labels = pa.array([f"bradley-terry-{number}" for number in table["component"]], pa.string())
    clips.score(label_of(entry.name), labels, strength, mos, np.nan)


def _describe(entry: Entry, table: pd.DataFrame, one_sided: cells.Mask, maps: pd.DataFrame) -> None:
    outcome, components = entry.outcome, table["component"].nunique()
    outcome.counters |= {"components": components, "components_anchored": len(maps)}
    outcome.tables["anchor_maps"] = maps.reset_index().head(20).to_dict("records")
    if one_sided.any():
        extreme = table["src"][one_sided & ((table["wins"] == 0) | (table["losses"] == 0))]
        outcome.warnings.append(
            f"Some clips never lose, or never win, against the rest: "
            f"{some(extreme if len(extreme) else table['src'][one_sided])}. One tie was added "
            "to each one-sided pair to keep strengths finite, so they understate the gap."
        )
    if len(maps) < components:
        outcome.warnings.append(
            f"{components - len(maps):,} of {components:,} components are not anchored, so "
            "their clips have strengths but are not in the corpus. Give two clips of each a "
            "known score on 0-100, in a file of src,mos under `anchors`."
        )


def _fit_maps(entry: Entry, clips: Rows, strengths: pd.DataFrame) -> pd.DataFrame:
    """The least-squares line from strength to score, for each component that has one."""
    known = strengths.assign(score=_known_scores(entry, clips))[clips.alive].dropna(subset="score")
    maps = {}
    for component, anchors in known.groupby("component"):
        strength, score = anchors["strength"].to_numpy(), anchors["score"].to_numpy()
        if len(anchors) < 2:
            continue
        slope, intercept = np.polyfit(strength, score, 1) if np.ptp(strength) > 1e-6 else (0, 0)
        if slope > 1e-9:
            maps[component] = (len(anchors), slope, intercept)
        else:
            entry.outcome.warnings.append(
                f"The anchors {some(anchors['src'])} are not used, because their known scores do "
                "not rise with their strengths."
            )
    table = pd.DataFrame(maps.values(), maps.keys(), ["anchors", "slope", "intercept"], float)
    return table.astype({"anchors": "Int64"}).rename_axis("component")


def _known_scores(entry: Entry, clips: Rows) -> Floats:
    """Each clip's score as an anchor, NaN if it is none."""
    tables = (TableFiles(path=path) for path in entry.settings.anchors or () if entry.files)
    anchors = entry.tables_beside(tables, headers.ANCHOR_FIELDS, "mos")
    scores, known = cells.numbers(anchors["mos"]), np.full(len(clips), np.nan)
    index = NameIndex(clips["src"], clips["content"], entry.name)
    found = index.find(anchors["src"], anchors["content"])
    is_clip = found >= 0
    known[found[is_clip][::-1]] = scores[is_clip][::-1]
    unusable = ~cells.present(anchors["src"]) | np.isnan(scores) | PERCENT_ACR.excludes(scores)
    unusable[is_clip] |= known[found[is_clip]] != scores[is_clip]
    unclear = "it is not clear which clip this is. Spell it in full, or as <content>/<name>."
    for faulty, cause in ((unusable, _ANCHOR_RULE), (found == AMBIGUOUS, unclear)):
        if faulty.any():
            raise Refusal(f"{entry.name}: {anchors.place(int(faulty.argmax()))}: {cause}")
    if len(scores) > 1 and scores.max() <= 5:
        raise Refusal(
            f"{entry.name}: every anchor's score is 5 or less. Anchors are on 0-100; convert a "
            "1-5 score with (score - 1) * 25."
        )
    if strangers := anchors["src"].filter(~is_clip).to_pylist():
        entry.outcome.warnings.append(f"These anchors are in no comparison: {some(strangers)}.")
    return known
