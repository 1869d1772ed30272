"""Clips with known scores, which put relative strengths on the 0-100 axis."""

import numpy as np
import pandas as pd
import pyarrow as pa

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.statistics import Floats
from mos_pipeline.catalog.headers import ANCHOR_FIELDS
from mos_pipeline.catalog.names import AMBIGUOUS, NameIndex
from mos_pipeline.catalog.scales import PERCENT_ACR
from mos_pipeline.ingest.columns.binder import Binder
from mos_pipeline.ingest.entry import Entry
from mos_pipeline.ingest.rows import Rows
from mos_pipeline.manifest import Corpus
from mos_pipeline.readers import cells

_RULE = "an anchor needs a name and one score on 0-100. Correct or remove the line."


def fit_maps(entry: Entry, clips: Rows, strengths: pd.DataFrame) -> pd.DataFrame:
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
    anchors = _read(entry)
    scores, known = cells.numbers(anchors["mos"]), np.full(len(clips), np.nan)
    index = NameIndex(clips["src"], clips["content"], entry.name)
    found = index.find(anchors["src"], anchors["content"])
    is_clip = found >= 0
    known[found[is_clip][::-1]] = scores[is_clip][::-1]
    unusable = ~cells.present(anchors["src"]) | np.isnan(scores) | PERCENT_ACR.excludes(scores)
    unusable[is_clip] |= known[found[is_clip]] != scores[is_clip]
    unclear = "it is not clear which clip this is. Spell it in full, or as <content>/<name>."
    for faulty, cause in ((unusable, _RULE), (found == AMBIGUOUS, unclear)):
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


def _read(entry: Entry) -> Rows:
    settings = Corpus(path=entry.settings.path, encoding=entry.settings.encoding)
    binder = Binder(f"{entry.name}'s anchors", settings, ANCHOR_FIELDS, ["src", "mos"])
    patterns, parts = entry.settings.anchors if entry.files else None, []
    for file in entry.inputs.require(patterns or [], f"Correct {entry.name}'s anchors."):
        table = binder.open(file)
        if not binder.recognises(table):
            raise Refusal(f"{entry.name}: {file.name} needs the header src,mos. Add it.")
        binding = binder.bind(table)
        entry.other_bindings.append(binding)
        size = 0
        for block in table.blocks(binding.wanted):
            if block.unreadable:
                raise Refusal(
                    f"{entry.name}: {file.name}, line {block.unreadable[0].line:,}: {_RULE}"
                )
            size += len(block.lines)
            parts.append(
                Rows(pa.repeat(file.name, len(block.lines)), block.lines, binding.take(block))
            )
        if not size:
            raise Refusal(
                f"{entry.name}: {file.name} has no rows. Fill it, or remove it from anchors."
            )
    return Rows.joined(parts)
