"""The step that writes the shards as one corpus, and accounts for every input row."""

import json
from collections import Counter
from collections.abc import Sequence
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mos_pipeline.base.errors import Refusal
from mos_pipeline.base.outcome import Records
from mos_pipeline.corpus import UnifiedOutcome
from mos_pipeline.corpus.dedup import DecisionWriter, decide
from mos_pipeline.corpus.shards import Shard, starts, upstream_shards
from mos_pipeline.corpus.writing import JSONL, write_corpus
from mos_pipeline.ingest import fields
from mos_pipeline.ingest.schema import AUDIT, DEDUPS, EXCLUDED, LEDGER, UNIFIED, WHERE_GIVEN
from mos_pipeline.store.names import DECISIONS, UNIFIED_PARQUET
from mos_pipeline.store.seals import fingerprint
from mos_pipeline.store.step import Work
from mos_pipeline.store.tables import BATCH_ROWS, describe_parquet, parquet_writer

_DROPS = "dropped_rows.parquet"
_CAUSES_SHOWN = 30  # for each entry, the commonest first


def compute(work: Work) -> UnifiedOutcome:
    """Write the deduplicated corpus, its dropped rows, dedup's decisions and `summary.json`."""
    shards, parquet = upstream_shards(work), work.stage(UNIFIED_PARQUET)
    if not any(shard.outcome.is_present for shard in shards):
        raise Refusal(
            "Every corpus is optional and missing, so there is nothing to unify. Check "
            "MOS_PIPELINE_DATA and the paths in the manifest."
        )
    verdicts = decide(shards, work.scratch)
    writer, schema = DecisionWriter(verdicts.losers, work.scratch), _schema(shards, verdicts.fills)
    outcome = write_corpus(work, shards, verdicts, schema, parquet, writer)
    ledger, decisions = work.stage(_DROPS), work.stage(DECISIONS)
    writer.write(decisions)

    losers, excluded = (t["position"].to_numpy() for t in (verdicts.losers, verdicts.excluded))
    reasons = pq.ParquetFile(decisions, read_dictionary=["reason"]).read(["reason"])
    is_same = pc.equal(reasons["reason"], DEDUPS[0]).to_numpy()
    lost = {DEDUPS[0]: losers[is_same], DEDUPS[1]: losers[~is_same], EXCLUDED: excluded}
    edges = {reason: np.searchsorted(at, starts(shards)) for reason, at in lost.items()}
    totals: Counter[str] = Counter()
    for index, shard in enumerate(shards):
        own = {reason: int(at[index + 1] - at[index]) for reason, at in edges.items()}
        outcome.corpora[shard.name] = _audit(shard, own, sum(outcome.histograms[shard.name]))
        totals.update(outcome.corpora[shard.name])
    late_drops = [verdicts.excluded[start:end] for start, end in pairwise(edges[EXCLUDED])]
    outcome.tables["dropped_examples"] = _write_ledger(shards, late_drops, ledger)
    outcome.counters, outcome.ledger_rows = dict(totals), pq.read_metadata(ledger).num_rows

    digests = {name: work.digest(name) for name in (UNIFIED_PARQUET, JSONL, _DROPS)}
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


def _audit(shard: Shard, lost: dict[str, int], rows_out: int) -> dict[str, int]:
    own = shard.outcome.counters
    counters = own | {name: own.get(name, 0) + rows for name, rows in lost.items()}
    counters["rows_out"] = rows_out
    audit = {name: counters[name] for name in AUDIT}
    if 2 * audit["rows_in"] != sum(audit.values()):
        raise Refusal(
            f"{shard.name}: the audit does not add up ({audit}). This is a fault in mos-pipeline; "
            "please report it."
        )
    return audit | counters


def _schema(shards: Sequence[Shard], fills: pa.Table) -> pa.Schema:
    """The fixed columns, and each other one that some entry has, in a type that fits them all."""
    kinds: dict[str, list[str]] = {
        field.name: [str(field.type)] * (field.name in fills.column_names) for field in WHERE_GIVEN
    }
    for shard in shards:
        for name, kind in shard.outcome.extra_columns.items():
            twin = next((other for other in kinds if other.lower() == name.lower()), name)
            if twin != name:
                raise Refusal(
                    f"{shard.name} keeps '{name}' and another entry '{twin}'. Spell them alike "
                    "under keep; either spelling finds the column."
                )
            kinds.setdefault(name, []).append(kind)
    return pa.schema(
        [*UNIFIED, *((name, fields.widest(seen)) for name, seen in kinds.items() if seen)]
    )


def _write_ledger(shards: Sequence[Shard], late_drops: Sequence[pa.Table], target: Path) -> Records:
    """Join each shard's ledger and its `late_drops`. Returns each cause's count and first row."""
    examples: Records = []
    with parquet_writer(target, LEDGER) as writer:
        for shard, late in zip(shards, late_drops, strict=True):
            causes: dict[tuple[str, str], dict[str, Any]] = {}
            late = late.set_column(0, "corpus", pa.repeat(shard.name, len(late))).cast(LEDGER)
            with pq.ParquetFile(shard.drops) as file:
                early = file.iter_batches(BATCH_ROWS, columns=LEDGER.names)
                for batch in chain(early, late.to_batches()):
                    writer.write(batch)
                    kinds = pc.binary_join_element_wise(batch["reason"], batch["cause"], " ")
                    distinct, counts = pc.value_counts(kinds).flatten()
                    firsts = batch.take(pc.index_in(distinct, kinds)).to_pylist()
                    for row, rows in zip(firsts, counts.to_pylist(), strict=True):
                        key = row["reason"], row["cause"]
                        causes.setdefault(key, row | {"rows": 0})["rows"] += rows
            examples += sorted(causes.values(), key=lambda row: -row["rows"])[:_CAUSES_SHOWN]
    return examples
