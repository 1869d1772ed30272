"""From the manifest to its steps. This is on the path of every run, so it imports no method."""

from collections.abc import Iterator

from mos_pipeline.manifest import Manifest
from mos_pipeline.steps import names
from mos_pipeline.steps.modelling.plan import modelling_steps
from mos_pipeline.steps.names import step_name
from mos_pipeline.store.step import Check, Step

_HERE = "mos_pipeline.steps"
_SHARDS = {
    "mos": "The scores of {name} on the 0-100 axis",
    "votes": "The votes of {name}, pooled into a score for each clip on the 0-100 axis",
    "pairs": "The paired comparisons of {name}, as scores for the clips that anchors reach",
}


def plan(manifest: Manifest) -> dict[str, Step]:
    """Every step by name, each after those that it depends on."""
    entries = list(_entries(manifest))
    shards = tuple(step.name for step in entries)
    steps = [
        *entries,
        *_corpus(shards),
        *_training_set(manifest, shards),
        *modelling_steps(manifest, shards),
    ]
    report = Step(
        names.REPORT,
        "report",
        "One self-contained page for people: the verdict, warnings, audit and results.",
        f"{_HERE}.report",
        {"manifest": manifest},
        deps=tuple(step.name for step in steps),
        kinds=("html",),
        presents=True,
    )
    return {step.name: step for step in (*steps, report)}


def _entries(manifest: Manifest) -> Iterator[Step]:
    """The steps that `shards.upstream_shards` needs among a step's dependencies."""
    for name, entry in manifest.corpora.items():
        yield Step(
            step_name("shard", name),
            "shards",
            _SHARDS[entry.kind].format(name=name) + ", with every dropped row counted.",
            f"{_HERE}.corpus.shard",
            {"name": name, "entry": entry},
            check=Check(
                "labels_are_usable",
                "The files can be read, no column is in doubt, and the scores fit their scale.",
            ),
        )
        if entry.references or entry.features:
            how = [("measured with libvmaf", entry.references), ("joined", entry.features)]
            yield Step(
                step_name("features", name),
                "features",
                f"The features of {name}'s clips, {' and '.join(way for way, on in how if on)}.",
                f"{_HERE}.corpus.features",
                {
                    "name": name,
                    "entry": entry,
                    "model": manifest.measure.model if entry.references else None,
                    "fingerprints": bool(
                        entry.references and manifest.splits and manifest.near_duplicates
                    ),
                },
                deps=(step_name("shard", name),),
                check=Check(
                    "clips_have_features", "Features match clips, and most videos can be measured."
                ),
                spreads=bool(entry.references),
            )


def _corpus(shards: tuple[str, ...]) -> Iterator[Step]:
    if not shards:
        return
    yield Step(
        names.UNIFIED,
        "corpus",
        "All shards as one corpus with a row for each clip, in Parquet and JSON Lines.",
        f"{_HERE}.corpus.unified",
        deps=shards,
        check=Check("audit_adds_up", "Every input row is dropped, a duplicate, or in the corpus."),
        kinds=("duckdb", "parquet"),
    )
    yield Step(
        names.DEDUP_REPORT,
        "corpus",
        "Each row that lost to a duplicate, beside its winner and the rule that decided.",
        f"{_HERE}.corpus.dedup_report",
        deps=(names.UNIFIED,),
    )


def _near_duplicates(manifest: Manifest, shards: tuple[str, ...]) -> Iterator[Step]:
    entries = {name: entry for name, entry in manifest.corpora.items() if entry.clips}
    if entries and manifest.splits and manifest.near_duplicates:
        yield Step(
            names.NEAR_DUPLICATES,
            "training",
            "The clips that show the same footage, though re-encoded, cropped or trimmed.",
            f"{_HERE}.training.near_duplicates",
            {"entries": entries, "not_same": manifest.near_duplicates.not_same},
            deps=(*shards, names.UNIFIED),
            check=Check("overruled_pairs_exist", "Each not_same pair names clips of two sources."),
            kinds=("faiss", "parquet"),
        )


def _training_set(manifest: Manifest, shards: tuple[str, ...]) -> Iterator[Step]:
    if not manifest.has_training_set:
        return
    searches = list(_near_duplicates(manifest, shards))
    yield from searches
    yield Step(
        names.SPLITS,
        "training",
        "The source video of every clip, and the split that each source falls in.",
        f"{_HERE}.training.splits",
        {"shares": manifest.splits},
        deps=(*shards, names.UNIFIED, *(step.name for step in searches)),
        check=Check("sources_are_assigned", "Every clip has a source, and every source a split."),
        kinds=("duckdb",),
    )
    if manifest.calibration:
        yield Step(
            names.CALIBRATION,
            "training",
            "A line for each corpus onto a common curve of VMAF, adopted where it is established.",
            f"{_HERE}.training.calibration",
            deps=(*shards, names.SPLITS),
            check=Check("calibration_is_judged", "Each corpus has a verdict and a reason."),
            kinds=("scipy", "csv"),
        )
    yield Step(
        names.TRAINING_SET,
        "training",
        "The unified corpus with source_id, split, official_test and mos_calibrated.",
        f"{_HERE}.training.training_set",
        deps=(names.UNIFIED, names.SPLITS, *([names.CALIBRATION] if manifest.calibration else [])),
        check=Check("no_source_is_in_two_splits", "Proved by reading the written file back."),
    )
