"""Writing an entry's rows and ledger block by block, and counting what went by."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base.parallel import ordered_map, with_progress
from mos_pipeline.ingest import fields
from mos_pipeline.ingest.entry import Entry
from mos_pipeline.ingest.ledger import Ledger
from mos_pipeline.ingest.parquet import parquet_writer
from mos_pipeline.ingest.rows import Rows, Scores
from mos_pipeline.ingest.schema import DROPS, SHARD, SHARD_LEDGER, WHERE_GIVEN


@dataclass(frozen=True)
class ShardFiles:
    """Where to write an entry's rows, its ledger, and the raters or strengths behind them."""

    rows: Path
    drops: Path
    details: Path | None = None


@dataclass
class Totals:
    """What one reading of an entry wrote."""

    ledger: Ledger = field(default_factory=Ledger)
    rows: int = 0
    corpora: set[str] = field(default_factory=set)
    kinds: dict[str, str] = field(default_factory=dict)  # of the columns beyond the fixed ones
    # Cheap signs that spare most entries a query over the whole shard.
    names_may_repeat: bool = False
    hashes_repeat_often: bool = False

    @property
    def rows_in(self) -> int:
        """The rows written and dropped."""
        return self.rows + sum(self.ledger.counts[reason] for reason in DROPS)

    def add(self, table: pa.Table) -> None:
        """Count a block of the shard."""
        hashes = table["src_sha256"]
        if not self.rows:
            hashed = len(hashes) - hashes.null_count
            self.hashes_repeat_often = pc.count_distinct(hashes).as_py() < 0.9 * hashed
        if hashes.null_count:
            self.names_may_repeat |= self.rows > 0 or len(table["src"].unique()) < len(table)
        self.rows += len(table)
        self.corpora.update(pc.unique(table["corpus_source"]).to_pylist())
        for column in WHERE_GIVEN:
            if table[column.name].null_count < len(table):
                self.kinds[column.name] = str(column.type)
        for name in table.column_names[len(SHARD) :]:
            kinds = [self.kinds.get(name, "int64"), fields.kind_of(table[name])]
            self.kinds[name] = fields.widest(kinds)


def write_shard(
    entry: Entry, batches: Iterable[tuple[Rows, Scores | None]], files: ShardFiles
) -> Totals:
    """Write the shard and its ledger. Rows that come without scores only add to the ledger."""
    kept = [name for name in entry.settings.keep if name.lower() not in (*SHARD.names, "split")]
    schema, totals = pa.schema([*SHARD, *((name, pa.string()) for name in kept)]), Totals()

    def typed(batch: tuple[Rows, Scores | None]) -> tuple[pa.Table, Rows]:
        rows, scores = batch
        if scores is None:
            return schema.empty_table(), rows
        rows.fields["src_sha256"] = fields.hashes(rows, rows["src_sha256"], rows["src_sha256"])
        rows.fields["corpus_source"] = scores.corpus_source
        if entry.videos:
            entry.videos.fill(rows)
        return fields.shard_rows(rows, scores, schema), rows

    lists = ((listed.rows, None) for listed in entry.lists.values())
    blocks = ordered_map(typed, chain(batches, lists), workers=1)
    with (
        parquet_writer(files.rows, schema) as shard,
        parquet_writer(files.drops, SHARD_LEDGER) as drops,
    ):
        for table, rows in with_progress(blocks, f"{entry.name}: rows", lambda done: len(done[1])):
            dropped = rows.dropped(entry.name)
            for writer, part in ((shard, table), (drops, dropped)):
                if len(part):
                    writer.write(part)
            totals.ledger.add(dropped, rows.notes)
            totals.add(table)
    return totals
