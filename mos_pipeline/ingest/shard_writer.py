"""Writing an entry's rows and ledger block by block, and tallying what went by."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base.parallel import ordered_map, with_progress
from mos_pipeline.ingest import fields
from mos_pipeline.ingest.clips import Clips
from mos_pipeline.ingest.entry import Account, Entry
from mos_pipeline.ingest.rows import Rows, Scores
from mos_pipeline.ingest.schema import DROPS, SHARD, SHARD_LEDGER, WHERE_GIVEN
from mos_pipeline.store.formats import parquet_writer


@dataclass(frozen=True)
class ShardFiles:
    rows: Path
    drops: Path
    details: Path | None = None  # raters for votes, strengths for pairs


@dataclass
class Tally:
    account: Account = field(default_factory=Account)
    rows: int = 0
    hashless: int = 0
    labels: set[str] = field(default_factory=set)
    kinds: dict[str, str] = field(default_factory=dict)  # of the columns beyond the fixed ones

    @property
    def rows_in(self) -> int:
        return self.rows + sum(self.account.drops[reason] for reason in DROPS)

    def add(self, table: pa.Table) -> None:
        self.rows += len(table)
        self.hashless += table["src_sha256"].null_count
        self.labels.update(pc.unique(table["corpus_source"]).to_pylist())
        for column in WHERE_GIVEN:
            if table[column.name].null_count < len(table):
                self.kinds[column.name] = str(column.type)
        for name in table.column_names[len(SHARD) :]:
            kinds = [self.kinds.get(name, "int64"), fields.kind_of(table[name])]
            self.kinds[name] = fields.widest(kinds)


def write_shard(
    entry: Entry, batches: Iterable[tuple[Rows, Scores | None]], files: ShardFiles
) -> Tally:
    """Rows that come without scores only add to the ledger."""
    kept = [name for name in entry.settings.keep if name.lower() not in (*SHARD.names, "split")]
    schema, tally = pa.schema([*SHARD, *((name, pa.string()) for name in kept)]), Tally()
    folder = entry.settings.clips if entry.sources else None
    clips = Clips(entry.name, folder, entry.inputs) if folder else None

    def typed(batch: tuple[Rows, Scores | None]) -> tuple[pa.Table, Rows]:
        rows, scores = batch
        if scores is None:
            return schema.empty_table(), rows
        rows.fields["src_sha256"] = fields.hashes(rows, rows["src_sha256"], rows["src_sha256"])
        if clips:
            found = clips.fill(rows, entry.excluded.matches(rows["src"]))
            rows.fields["src_sha256"] = fields.hashes(rows, found, rows["src"])
        is_test = entry.official_test.matches(rows["src"])
        rows.fields["input_split"] = pc.if_else(is_test, "test", fields.stated_splits(rows))
        rows.fields["corpus_source"] = scores.corpus_source
        return fields.shard_rows(rows, scores, schema), rows

    blocks = ordered_map(typed, batches, workers=1)
    with (
        parquet_writer(files.rows, schema) as shard,
        parquet_writer(files.drops, SHARD_LEDGER) as drops,
    ):
        for table, rows in with_progress(blocks, f"{entry.name}: rows", lambda done: len(done[1])):
            ledger = rows.ledger(entry.name)
            for writer, part in ((shard, table), (drops, ledger)):
                if len(part):
                    writer.write(part)
            tally.account.add(ledger, rows.flaws)
            tally.add(table)
    return tally
