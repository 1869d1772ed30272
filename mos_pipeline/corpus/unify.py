"""The shards without their losers, written as one corpus, and the audit of it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from mos_pipeline.base.engine import block_database
from mos_pipeline.base.errors import Refusal
from mos_pipeline.base.outcome import Records
from mos_pipeline.base.parallel import ordered_map, with_progress
from mos_pipeline.corpus import dedup
from mos_pipeline.corpus.dedup import Shard
from mos_pipeline.corpus.outcome import BINS, UnifiedOutcome
from mos_pipeline.ingest import fields
from mos_pipeline.ingest.schema import AUDIT, DEDUPS, EXCLUDED, LEDGER, UNIFIED, WHERE_GIVEN
from mos_pipeline.store.formats import BATCH_ROWS, json_lines, parquet_writer
from mos_pipeline.store.streaming import Sink

_DROPS_SHOWN = 5  # for each entry and reason


@dataclass(frozen=True)
class UnifiedFiles:
    """Where the results go."""

    parquet: Path
    jsonl: Sink | IO[bytes]
    drops: Path
    decisions: Path


def unify(shards: Sequence[Shard], files: UnifiedFiles, scratch: Path) -> UnifiedOutcome:
    """Write the corpus, its ledger and dedup's decisions, and account for every row."""
    if not any(shard.outcome.is_present for shard in shards):
        raise Refusal(
            "Every corpus is optional and missing, so there is nothing to unify. Check "
            "MOS_PIPELINE_DATA and the paths in the manifest."
        )
    amendments = dedup.decide(shards, files.decisions, scratch)
    decisions = pq.ParquetFile(files.decisions).read(["position", "reason"])
    losers, excluded = (table["position"].to_numpy() for table in (decisions, amendments.excluded))
    schema, gone = _schema(shards, amendments.fills), np.union1d(losers, excluded)
    histograms, unhashed = _write_corpus(shards, gone, amendments.fills, schema, files)

    is_same = pc.equal(decisions["reason"], DEDUPS[0]).to_numpy()
    lost = {DEDUPS[0]: losers[is_same], DEDUPS[1]: losers[~is_same], EXCLUDED: excluded}
    edges = {reason: np.searchsorted(at, dedup.starts(shards)) for reason, at in lost.items()}
    audits = {
        shard.name: _audit(
            shard,
            {reason: int(at[index + 1] - at[index]) for reason, at in edges.items()},
            sum(histograms[shard.name]),
        )
        for index, shard in enumerate(shards)
    }
    late_drops = [amendments.excluded[start:end] for start, end in pairwise(edges[EXCLUDED])]
    totals: Counter[str] = Counter()
    for audit in audits.values():
        totals.update(audit)
    return UnifiedOutcome(
        counters=totals,
        tables={"dropped_examples": _write_ledger(shards, late_drops, files.drops)},
        corpora=audits,
        histograms=histograms,
        unhashed=unhashed,
        ledger_rows=pq.read_metadata(files.drops).num_rows,
    )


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


def _write_corpus(
    shards: Sequence[Shard],
    gone: NDArray[np.int64],
    fills: pa.Table,
    schema: pa.Schema,
    files: UnifiedFiles,
) -> tuple[dict[str, list[int]], Counter[str]]:
    """Write both formats in one pass, and count each entry's rows: by score, and with no hash."""
    filled = fills["position"].to_numpy()

    def render(piece: tuple[Shard, list[int], int]) -> tuple[str, pa.Table, list[pa.Buffer]]:
        shard, row_groups, start = piece
        with pq.ParquetFile(shard.rows) as file:
            table = file.read_row_groups(row_groups, schema.names, use_threads=False)
        span = [start, start + len(table)]
        table = _filled(table, fills[slice(*np.searchsorted(filled, span))], start)
        stays = np.ones(len(table), bool)
        stays[gone[slice(*np.searchsorted(gone, span))] - start] = False
        table = _conformed(table.filter(stays), schema)
        return shard.name, table, json_lines(database, table)

    written = {shard.name: np.zeros(BINS, int) for shard in shards}
    unhashed: Counter[str] = Counter()
    with block_database() as database, parquet_writer(files.parquet, schema) as parquet:
        rendered = ordered_map(render, _pieces(shards))
        for name, table, lines in with_progress(
            rendered, "rows written", lambda done: len(done[1])
        ):
            if len(table):
                parquet.write(table)
            files.jsonl.writelines(lines)
            bins = (table["mos"].to_numpy() * (BINS / 100)).astype(int)
            written[name] += np.bincount(bins.clip(0, BINS - 1), minlength=BINS)
            unhashed[name] += table["src_sha256"].null_count
    return {name: counts.tolist() for name, counts in written.items()}, unhashed


def _pieces(shards: Sequence[Shard]) -> Iterator[tuple[Shard, list[int], int]]:
    """Runs of row groups of a handy size, each with the position of its first row."""
    start = 0
    for shard in shards:
        metadata = pq.read_metadata(shard.rows)
        row_groups, rows = [], 0
        for index in range(metadata.num_row_groups):
            row_groups.append(index)
            rows += metadata.row_group(index).num_rows
            if rows >= BATCH_ROWS // 2 or index == metadata.num_row_groups - 1:
                yield shard, row_groups, start
                start, row_groups, rows = start + rows, [], 0


def _filled(table: pa.Table, fills: pa.Table, start: int) -> pa.Table:
    """The rows from position `start` on, with their gaps filled."""
    if not len(fills):
        return table
    at = pc.index_in(pa.array(np.arange(len(table)) + start), fills["position"])
    for name in fills.column_names[1:]:
        column = pc.coalesce(table[name], fills[name].take(at))
        table = table.set_column(table.column_names.index(name), name, column)
    return table


def _conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    def column(field: pa.Field) -> pa.ChunkedArray:
        if field.name not in table.column_names:
            return pa.nulls(len(table), field.type)
        cells = table[field.name]
        if cells.type != field.type:  # a kept column of numbers, which shards hold as text
            cells = pc.replace_substring(cells, ",", ".").cast(field.type)
        return cells

    return pa.table([column(field) for field in schema], schema=schema)


def _write_ledger(shards: Sequence[Shard], late_drops: Sequence[pa.Table], target: Path) -> Records:
    """Join each shard's ledger and its `late_drops`, and return a few drops of each kind."""
    examples: Records = []
    with parquet_writer(target, LEDGER) as writer:
        for shard, late in zip(shards, late_drops, strict=True):
            shown: Counter[str] = Counter()
            late = late.set_column(0, "corpus", pa.repeat(shard.name, len(late))).cast(LEDGER)
            with pq.ParquetFile(shard.drops) as file:
                for batch in chain(
                    file.iter_batches(BATCH_ROWS, columns=LEDGER.names), late.to_batches()
                ):
                    writer.write(batch)
                    for reason in pc.unique(batch["reason"]).to_pylist():
                        if room := _DROPS_SHOWN - shown[reason]:
                            few = batch.filter(pc.equal(batch["reason"], reason)).slice(0, room)
                            examples += few.to_pylist()
                            shown[reason] += len(few)
    return examples
