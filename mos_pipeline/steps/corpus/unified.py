"""`unified_corpus`: the corpus in both formats, the dropped rows, and `summary.json`."""

import json

from mos_pipeline.corpus.outcome import UnifiedOutcome
from mos_pipeline.corpus.unify import UnifiedFiles, unify
from mos_pipeline.steps.corpus.shards import upstream_shards
from mos_pipeline.steps.names import DECISIONS, UNIFIED_PARQUET
from mos_pipeline.store.seals import fingerprint
from mos_pipeline.store.step import Work
from mos_pipeline.store.writers.json_lines import staged_json_lines
from mos_pipeline.store.writers.tables import describe_parquet

_JSONL = "unified_corpus.jsonl"
_DROPS = "dropped_rows.parquet"


def compute(work: Work) -> UnifiedOutcome:
    """Deduplicate the shards, and write them as one."""
    shards, parquet = upstream_shards(work), work.stage(UNIFIED_PARQUET)
    with staged_json_lines(work, _JSONL) as jsonl:
        files = UnifiedFiles(parquet, jsonl, work.stage(_DROPS), work.stage(DECISIONS))
        outcome = unify(shards, files, work.scratch)

    digests = {name: work.digest(name) for name in (UNIFIED_PARQUET, _JSONL, _DROPS)}
    outcome.facts["build"] = outcome.build = fingerprint(digests, work.digest(DECISIONS))
    summary = {
        **outcome.counters,
        "corpora": {
            shard.name: {**outcome.corpora[shard.name], "columns": shard.outcome.roles}
            for shard in shards
        },
        "build": outcome.build,
        "xxh128": digests,
    }
    work.stage("summary.json").write_text(json.dumps(summary, indent=2) + "\n")
    return describe_parquet(parquet, outcome)
