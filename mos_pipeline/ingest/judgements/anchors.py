"""Clips with known scores, which put relative strengths on the 0-100 axis."""

import re

import numpy as np
import pandas as pd

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.text import VIDEO_SUFFIX
from mos_pipeline.catalog.scales import PERCENT_ACR
from mos_pipeline.ingest.columns import CLIP_FIELDS, Binder
from mos_pipeline.ingest.entry import Entry
from mos_pipeline.ingest.labels import is_outside
from mos_pipeline.manifest import Corpus
from mos_pipeline.readers import cells

_FIELDS = {field: CLIP_FIELDS[field] for field in ("src", "mos")}


def fit_maps(entry: Entry, clips: pd.DataFrame) -> pd.DataFrame:
    """The least-squares line from strength to score, for each component that has one."""
    names, warnings = set(clips["src"]), entry.outcome.warnings
    by_stem = {re.sub(VIDEO_SUFFIX, "", name): name for name in clips["src"]}
    known = {
        name if name in names else by_stem.get(re.sub(VIDEO_SUFFIX, "", name), name): score
        for name, score in _read(entry).items()
    }
    if strangers := sorted(known.keys() - names):
        warnings.append(f"These anchors are in no comparison: {some(strangers)}.")
    maps = {}
    for component, anchors in clips[clips["src"].isin(known)].groupby("component"):
        strength, score = anchors["strength"].to_numpy(), anchors["src"].map(known).to_numpy(float)
        if len(anchors) < 2:
            continue
        slope, intercept = np.polyfit(strength, score, 1) if np.ptp(strength) > 1e-6 else (0, 0)
        if slope > 1e-9:
            maps[component] = (len(anchors), slope, intercept)
        else:
            warnings.append(
                f"The anchors {some(anchors['src'])} are not used, because their known scores do "
                "not rise with their strengths."
            )
    table = pd.DataFrame(maps.values(), maps.keys(), ["anchors", "slope", "intercept"], float)
    return table.astype({"anchors": "Int64"}).rename_axis("component")


def _read(entry: Entry) -> dict[str, float]:
    settings = Corpus(path=entry.settings.path, encoding=entry.settings.encoding)
    binder = Binder(f"{entry.name}'s anchors", settings, _FIELDS, list(_FIELDS))
    known: dict[str, float] = {}
    patterns = entry.settings.anchors if entry.sources else None
    for source in entry.inputs.require(patterns or [], f"Correct {entry.name}'s anchors."):
        table = binder.open(source)
        if not binder.recognises(table):
            raise Refusal(f"{entry.name}: {source.name} needs the header src,mos. Add it.")
        binding = binder.bind(table)
        for block in table.blocks(binding.wanted):
            fields = binding.take(block)
            scores = cells.numbers(fields["mos"])
            usable = (
                cells.present(fields["src"]) & ~np.isnan(scores) & ~is_outside(scores, PERCENT_ACR)
            )
            faults = [line.line for line in block.unreadable] + list(block.lines[~usable])
            for line, name, score in zip(
                block.lines, fields["src"].to_pylist(), scores, strict=True
            ):
                if known.setdefault(name, score) != score:
                    faults.append(line)
            if faults:
                raise Refusal(
                    f"{entry.name}: {source.name}, line {min(faults):,}: an anchor needs a name "
                    "and one score on 0-100. Correct or remove the line."
                )
    if len(known) > 1 and max(known.values()) <= 5:
        raise Refusal(
            f"{entry.name}: every anchor's score is 5 or less. Anchors are on 0-100; convert a "
            "1-5 score with (score - 1) * 25."
        )
    return known
