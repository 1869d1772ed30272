"""Drafting `pipeline.yaml` for a folder of someone's own files, with a comment on each guess."""

import logging
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import pyarrow.compute as pc

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.catalog.headers import RESHAPE
from mos_pipeline.draft.folder import FEWEST_CLIPS, Survey
from mos_pipeline.draft.proposal import Proposal
from mos_pipeline.ingest.doubts import as_yaml
from mos_pipeline.manifest.loading import UNKNOWN
from mos_pipeline.store.build import Folders

# With fewer, a test share of 0.2 leaves too little to judge a model on, or to fit it.
_FEWEST_SOURCES = 5
_MEASURED = ["vmaf", "psnr", "adm2", "motion2", *(f"vif_scale{scale}" for scale in range(4))]
_METRICS_JUDGED = 6
_UNUSED_SHOWN = 20


def draft_manifest(folder: Path) -> str:
    """The text of a manifest for the files in a folder. Nothing is written there."""
    folders = Folders.from_environment(folder)
    logging.disable(logging.INFO)  # the progress of trials
    try:
        survey = Survey(folders.data, folders.out)
        entries = [line for entry in survey.entries for line in _entry(entry)]
    finally:
        logging.disable(logging.NOTSET)
    if not entries:
        causes = "".join(f"\n{_printable(line)}" for line in _unused(survey.unused))
        raise Refusal(
            f"There is no table of scores, votes or pairs in {folder}. Add one, such as a CSV file "
            f"with the columns clip and mos. {RESHAPE}{causes}"
        )
    lines = ["# Drafted by `mos-pipeline draft`. Check each guess.", "corpora:", *entries]
    lines += [*_modelling(survey.entries), *_unused(survey.unused)]
    return "".join(f"{_printable(line)}\n" for line in lines)


def _entry(entry: Proposal) -> Iterator[str]:
    """A line for each setting, so that one which a refusal offers replaces it."""
    yield f"  {as_yaml(entry.name)}:"
    for key, value in entry.settings.items():
        comment = f"  # {entry.comments[key]}" if key in entry.comments else ""
        if value != []:
            yield f"    {key}: {UNKNOWN if key in entry.unknown else as_yaml(value)}{comment}"
    yield from (f"    # {line}" for line in entry.remarks().split("\n") if line)


def _modelling(entries: list[Proposal]) -> Iterator[str]:
    """Splits, a model and its evaluation, if there are features or videos, and enough sources."""
    measured = [each for each in entries if each.has_features] or [e for e in entries if e.metrics]
    blind = [] if measured else [entry for entry in entries if "clips" in entry.settings]
    if not (measured := measured or blind):
        return
    named = (pc.coalesce(entry.clips.contents, entry.clips.names) for entry in measured)
    sources = [source for each in named for source in each.to_pylist()]
    if len({*sources}) < _FEWEST_SOURCES or len(sources) < FEWEST_CLIPS:
        yield f"# A model needs about {FEWEST_CLIPS} clips from {_FEWEST_SOURCES} sources."
        return
    common = set.intersection(*(entry.metrics for entry in measured))
    if not (common or blind or measured[0].has_features):
        return
    if blind:
        yield "# guess: there are no originals. If there are, write `references: FOLDER` in the"
        yield "# entry, and delete `measure`. `true` downloads 10 MB of weights, or give a path."
        yield "measure: {no_reference: true}"
    yield "splits: {val: 0.1, test: 0.2}  # shares of the sources"
    own = {} if blind or measured[0].has_features else {"features": sorted(common)}
    why, settings = "predicts the score", [each.settings for each in measured]
    if all("references" in it for it in settings) and any("features" in it for it in settings):
        own, why = {"features": _MEASURED}, "`score` can measure these; {} adds the joined features"
    yield from ("models:", f"  mine: {as_yaml(own)}  # {why}", "evaluations:")
    predictors = [*sorted(common, reverse=True)[:_METRICS_JUDGED], "mine"]
    yield f"  metrics: {{predictors: {as_yaml(predictors)}}}  # compared on the test clips"


def _unused(files: Mapping[str, str]) -> Iterator[str]:
    """A line for each file that has a cause, and one for the rest of each folder."""
    groups = defaultdict(list)
    for name, cause in files.items():
        groups[posixpath.dirname(name), cause].append(name)
    yield from ["# Not used:"] * bool(groups)
    for (_, cause), names in list(groups.items())[:_UNUSED_SHOWN]:
        yield f"#   {some(names)}" + (f": {cause}" if cause else "")
    if len(groups) > _UNUSED_SHOWN:
        yield f"#   and {sum(map(len, list(groups.values())[_UNUSED_SHOWN:])):,} more files"


def _printable(line: str) -> str:
    """Escape line breaks and control characters, which only occur in quotes and comments."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in line)
