"""The shards, the unified corpus and the dedup report."""

import json
from functools import partial

from mos_pipeline.base.outcome import Outcome
from mos_pipeline.corpus.changes import record_changes
from mos_pipeline.corpus.dedup import Shard, write_dedup_report
from mos_pipeline.corpus.unify import UnifiedFiles, unify
from mos_pipeline.ingest.shard import build_shard
from mos_pipeline.ingest.shard_writer import ShardFiles
from mos_pipeline.manifest import Corpus, Manifest, identifier
from mos_pipeline.report import charts
from mos_pipeline.store.build import Step, Work
from mos_pipeline.store.digests import fingerprint
from mos_pipeline.store.formats import describe_parquet
from mos_pipeline.store.outputs import STATE
from mos_pipeline.store.summary import SUMMARY

UNIFIED = "unified_corpus"
UNIFIED_PARQUET = "unified_corpus.parquet"
DECISIONS = f"{STATE}/tables/decisions.parquet"
_JSONL = "unified_corpus.jsonl"
_DROPS = "dropped_rows.parquet"
_DETAILS = {"votes": "raters", "pairs": "pair_scores"}
_DESCRIPTIONS = {
    "mos": "The scores of {name} on the 0-100 axis",
    "votes": "The votes of {name}, pooled into a score for each clip on the 0-100 axis",
    "pairs": "The paired comparisons of {name}, as scores for the clips that anchors reach",
}


def shard_step(name: str) -> str:
    return f"shard_{identifier(name)}"


def steps(manifest: Manifest) -> list[Step]:
    shards = [
        Step(
            shard_step(name),
            "shards",
            _DESCRIPTIONS[entry.kind].format(name=name) + ", with every dropped row counted.",
            partial(_shard, name, entry),
            check="labels_are_usable",
            settings=[name, entry.model_dump()],
        )
        for name, entry in manifest.corpora.items()
    ]
    unified = Step(
        UNIFIED,
        "corpus",
        "All shards as one corpus with a row for each clip, in Parquet and JSON Lines.",
        partial(_unified, manifest),
        check="audit_adds_up",
        settings=list(manifest.corpora),
        deps=tuple(shard.name for shard in shards),
    )
    report = Step(
        "dedup_report",
        "corpus",
        "Each row that lost to a duplicate, beside its winner and the rule that decided.",
        _dedup_report,
        deps=(UNIFIED,),
    )
    return [*shards, unified, report] if shards else []


def upstream_shards(manifest: Manifest, work: Work) -> list[Shard]:
    def shard(name: str) -> Shard:
        rows, drops = map(work.published, _shard_files(name))
        return Shard(name, rows, drops, work.upstream[shard_step(name)].outcome)

    return [shard(name) for name in manifest.corpora]


def build_id(work: Work) -> str:
    return str(work.upstream[UNIFIED].outcome.facts["build"])


def _shard_files(name: str) -> tuple[str, str]:
    return f"shards/{name}.parquet", f"{STATE}/tables/{shard_step(name)}.drops.parquet"


def _shard(name: str, entry: Corpus, work: Work) -> Outcome:
    rows, drops = _shard_files(name)
    details = [f"{_DETAILS[entry.kind]}/{name}.csv"] if entry.kind in _DETAILS else []
    files = ShardFiles(*map(work.stage, [rows, drops, *details]))
    outcome = build_shard(name, entry, work.inputs, files)
    changes = work.stage(f"changes/{name}.parquet")
    record_changes(work.previous(rows), files.rows, changes, work.scratch, outcome)
    if outcome.rows:
        outcome.charts["histogram"] = charts.histogram(outcome.data["histogram"])
    return describe_parquet(files.rows, outcome)


def _unified(manifest: Manifest, work: Work) -> Outcome:
    shards = upstream_shards(manifest, work)
    parquet = work.stage(UNIFIED_PARQUET)
    with work.stream(_JSONL) as jsonl:
        files = UnifiedFiles(parquet, jsonl, work.stage(_DROPS), work.stage(DECISIONS))
        outcome = unify(shards, files, work.scratch)

    digests = {name: work.digest(name) for name in (UNIFIED_PARQUET, _JSONL, _DROPS)}
    outcome.facts["build"] = fingerprint(digests, work.digest(DECISIONS))
    summary = {
        **outcome.counters,
        "corpora": outcome.data["corpora"],
        "build": outcome.facts["build"],
        "xxh128": digests,
    }
    work.stage(SUMMARY).write_text(json.dumps(summary, indent=2) + "\n")
    if outcome.counters["rows_out"]:
        histograms = {shard.name: shard.outcome.data["histogram"] for shard in shards}
        outcome.charts["distributions"] = charts.distributions(histograms)
    return describe_parquet(files.parquet, outcome)


def _dedup_report(work: Work) -> Outcome:
    target = work.stage("dedup_report.parquet")
    outcome = write_dedup_report(work.published(DECISIONS), target, build_id(work))
    if losses := outcome.tables["losses"]:
        outcome.charts["losses"] = charts.losses(losses)
    return describe_parquet(target, outcome)
