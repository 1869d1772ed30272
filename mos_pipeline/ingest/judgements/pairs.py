"""Entries of paired comparisons: strengths for all clips, and scores where anchors allow."""

import numpy as np
import pandas as pd
import pyarrow as pa

from mos_pipeline.base.errors import some
from mos_pipeline.base.statistics import Codes, Floats
from mos_pipeline.catalog.names import pair_codes
from mos_pipeline.catalog.scales import label_of
from mos_pipeline.ingest.checks.conditions import refuse_conditions
from mos_pipeline.ingest.entry import Entry, drop_left_out
from mos_pipeline.ingest.judgements.anchors import fit_maps
from mos_pipeline.ingest.judgements.clips import Pooled, distinct_clips, name_clips
from mos_pipeline.ingest.judgements.comparisons import COMPARISONS, read_comparisons
from mos_pipeline.ingest.rows import Rows, Scores
from mos_pipeline.ingest.schema import BAD_SCALE, EXCLUDED, MALFORMED, ON_EXCLUDE_LIST, UNANCHORED
from mos_pipeline.readers import cells
from mos_pipeline.subjective import bradley_terry

OVERSHOOT = 5  # points past either end of 0-100 that a mapped strength may reach
_Z95 = 1.959964


def pool(entry: Entry) -> Pooled:
    """Read an entry's comparisons, fit strengths, and map them onto 0-100 by its anchors."""
    blocks = read_comparisons(entry)
    rows = Rows.joined(blocks)
    twice = np.arange(len(rows)).repeat(2)
    names = pa.concat_arrays([rows["a"], rows["b"]])
    names = names.take(twice + np.resize([0, len(rows)], len(twice)))
    mentions = rows.pick(twice, {name: rows[name].take(twice) for name in ("content", "left_out")})
    mentions.fields["src"] = names
    codes = name_clips(mentions)
    a, b = codes[::2], codes[1::2]
    refuse_conditions(entry, rows, pair_codes(np.minimum(a, b), np.maximum(a, b)), None)
    clips = distinct_clips(entry, mentions, codes)
    drop_left_out(rows, COMPARISONS)
    for side, clip in (("a", a), ("b", b)):
        rows.drop(~clips.alive[clip], COMPARISONS + EXCLUDED, ON_EXCLUDE_LIST, rows[side])

    used = rows.alive
    share, count = (cells.numbers(rows[name])[used] for name in ("share", "count"))
    table, one_sided = _strengths(clips, a[used], b[used], share, count)
    maps = fit_maps(entry, clips, table)
    table = table.join(maps, on="component")
    table["mos"] = table["slope"] * table["strength"] + table["intercept"]
    details = table[clips.alive]
    _describe(entry, details, one_sided[clips.alive], maps)
    reasons = MALFORMED, EXCLUDED
    scores = _scores(entry, clips, table)
    return Pooled(clips, scores, [*blocks, rows], "comparisons", reasons, int(used.sum()), details)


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


def _scores(entry: Entry, clips: Rows, table: pd.DataFrame) -> Scores:
    mos, strength = table["mos"].to_numpy(), table["strength"].to_numpy()
    cause = "its component has no two anchors that put it on the 0-100 axis"
    clips.drop(np.isnan(mos), UNANCHORED, cause, pa.array(strength.round(4)))
    beyond = np.abs(mos - 50) > 50 + OVERSHOOT
    clips.drop(beyond, BAD_SCALE, "its anchors put it well outside 0-100", pa.array(mos.round(2)))
    clips.fields["n_ratings"] = pa.array(np.round(table["wins"] + table["losses"]), pa.float64())
    labels = pa.array([f"bradley-terry-{number}" for number in table["component"]], pa.string())
    return Scores.uniform(label_of(entry.name), labels, strength, mos, np.nan)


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
            "known score under `anchors`."
        )
