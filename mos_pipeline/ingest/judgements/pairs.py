"""Entries of paired comparisons: strengths for all clips, and scores where anchors allow."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base.errors import some
from mos_pipeline.catalog.scales import label_of
from mos_pipeline.ingest.columns import PAIR_FIELDS, Binder
from mos_pipeline.ingest.entry import Entry
from mos_pipeline.ingest.judgements.anchors import fit_maps
from mos_pipeline.ingest.judgements.roster import Roster
from mos_pipeline.ingest.rows import Rows, Scores, uniform_scores
from mos_pipeline.ingest.schema import BAD_SCALE, EXCLUDED, MALFORMED, UNANCHORED
from mos_pipeline.readers import cells
from mos_pipeline.subjective import bradley_terry

COMPARISONS = "comparisons_"
OVERSHOOT = 5  # points past either end of 0-100 that a mapped strength may reach
_Z95 = 1.959964
# What `winner` may say, other than a clip's name, and the share of the win that goes to `a`.
_VERDICTS = {
    **dict.fromkeys(["a", "left", "first"], 1.0),
    **dict.fromkeys(["b", "right", "second"], 0.0),
    **dict.fromkeys(["tie", "draw", "equal", "same", "="], 0.5),
}


class Pairs:
    unit = "comparisons"
    reasons = (MALFORMED, EXCLUDED)

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self.used = 0
        self.table = pd.DataFrame()

    def __iter__(self) -> Iterator[tuple[Rows, Scores | None]]:
        """Rows that only add to the ledger, then the clips with their scores."""
        entry, roster, parts = self.entry, Roster(), []
        binder = Binder(entry.name, entry.settings, PAIR_FIELDS, ["a", "b", "winner"])
        for table, binding in entry.tables(binder):
            for block in table.blocks(binding.wanted):
                rows = Rows.of(table.name, block, binding.take(block), COMPARISONS + MALFORMED)
                parts.append(self._screen(rows, roster))
                yield rows, None
        clips = roster.rows()
        empty = pa.schema({"a": "string", "b": "string", "share": "double", "count": "double"})
        yield clips, self._score(clips, pa.concat_tables([empty.empty_table(), *parts]))

    def _screen(self, rows: Rows, roster: Roster) -> pa.Table:
        a, b, winner = rows["a"], rows["b"], rows["winner"]
        verdict = pc.index_in(pc.utf8_lower(winner), pa.array(list(_VERDICTS)))
        share = pc.coalesce(
            pc.if_else(pc.equal(winner, a), 1.0, pc.if_else(pc.equal(winner, b), 0.0, None)),
            pa.array(_VERDICTS.values()).take(verdict),
        )
        count = np.where(cells.present(rows["count"]), cells.counts(rows["count"]), 1)
        for faulty, cause, values in (
            (~(cells.present(a) & cells.present(b)), "it lacks a clip name", winner),
            (cells.mask(pc.equal(a, b)), "it compares a clip with itself", a),
            (~cells.present(share), "its winner is neither clip, nor a, b or tie", winner),
            (np.isnan(count), "its count is not a whole number", rows["count"]),
        ):
            rows.drop(faulty, COMPARISONS + MALFORMED, cause, values)

        if "count" in rows.fields:
            rows.note(~cells.present(rows["count"]), "no count, taken as 1", winner)

        twice = np.flatnonzero(rows.alive).repeat(2)
        names = pa.concat_arrays([a, b]).take(twice + np.resize([0, len(rows)], len(twice)))
        named = Rows(rows.files.take(twice), rows.lines[twice], {})
        roster.add(named, {"src": names, "content": rows["content"].take(twice)})
        for side in "ab":
            self.entry.screen(rows, COMPARISONS, side)
        self.used += int(rows.alive.sum())
        comparisons = pa.table({"a": a, "b": b, "share": share, "count": count})
        return comparisons.filter(rows.alive & (count > 0))

    def _score(self, clips: Rows, comparisons: pa.Table) -> Scores:
        a, b = (np.asarray(pc.index_in(comparisons[side], clips["src"]), np.intp) for side in "ab")
        share, count = comparisons["share"].to_numpy(), comparisons["count"].to_numpy()
        wins = np.r_[share * count, (1 - share) * count]
        winners, losers, wins = np.r_[a, b][wins > 0], np.r_[b, a][wins > 0], wins[wins > 0]
        fitted = bradley_terry.fit(winners, losers, wins, len(clips))
        won, lost = (np.bincount(side, wins, len(clips)) for side in (winners, losers))

        self.entry.screen(clips)
        table = pd.DataFrame(
            {
                "src": clips["src"].to_pylist(),
                "component": fitted.component + 1,
                "strength": fitted.strength,
                "strength_low": fitted.strength - _Z95 * fitted.error,
                "strength_high": fitted.strength + _Z95 * fitted.error,
                "wins": won,
                "losses": lost,
            }
        )
        maps = fit_maps(self.entry, table[clips.alive])
        table = table.join(maps, on="component")
        table["mos"] = table["slope"] * table["strength"] + table["intercept"]
        self.table = table[clips.alive]
        self._describe(fitted.one_sided[clips.alive], maps)

        mos = table["mos"].to_numpy()
        cause = "its component has no two anchors that put it on the 0-100 axis"
        clips.drop(np.isnan(mos), UNANCHORED, cause, pa.array(fitted.strength.round(4)))
        beyond = np.abs(mos - 50) > 50 + OVERSHOOT
        clips.drop(
            beyond, BAD_SCALE, "its anchors put it well outside 0-100", pa.array(mos.round(2))
        )
        clips.fields["n_ratings"] = cells.text(pa.array(np.round(won + lost)))
        labels = pa.array([f"bradley-terry-{number}" for number in table["component"]], "string")
        return uniform_scores(label_of(self.entry.name), labels, fitted.strength, mos, np.nan)

    def _describe(self, one_sided: cells.Mask, maps: pd.DataFrame) -> None:
        outcome, table = self.entry.outcome, self.table
        components = table["component"].nunique()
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
                "known score under `anchors`."
            )
