"""One manifest entry, turned into a shard on the 0-100 axis or refused."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import yaml

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.parallel import ordered_map, with_progress
from mos_pipeline.catalog.scales import SCALE_CONVERSIONS
from mos_pipeline.ingest import ShardOutcome, fields, identity, schema
from mos_pipeline.ingest.binder import IGNORED, matching
from mos_pipeline.ingest.doubts import Doubt, tried
from mos_pipeline.ingest.entry import Entry
from mos_pipeline.ingest.labels import Labels
from mos_pipeline.ingest.rows import TOLERATED_LOSS, Ledger, Rows
from mos_pipeline.ingest.selection import refuse_unmet
from mos_pipeline.ingest.sources import doubt_of_missing_contents, source_doubt
from mos_pipeline.manifest import Corpus
from mos_pipeline.store.inputs import Inputs
from mos_pipeline.store.tables import parquet_writer, write_csv

_NOTABLE_LOSS = 0.05
# The reasons that count as a loss, as opposed to a choice.
_ADVICE = {
    schema.MALFORMED: "Repair the file, or name the right columns with `columns`.",
    schema.UNKNOWN_CORPUS: "For a corpus of your own, set its scale.",
    schema.BAD_SCALE: "The scale must be the one that the file is on.",
}
# For each kind of entry, what it counts beside clips, and the reasons for dropping one.
_JUDGEMENTS = {
    "votes": ("votes", [schema.MALFORMED, schema.BAD_SCALE, schema.EXCLUDED, schema.REJECTED]),
    "pairs": ("comparisons", [schema.MALFORMED, schema.EXCLUDED]),
}
_HEADERS_SHOWN = 30
_DISTINCT_HASHES = 0.9  # a smaller share in the first block has the whole shard checked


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
        return self.rows + sum(self.ledger.counts[reason] for reason in schema.DROPS)

    def add(self, table: pa.Table) -> None:
        """Count a block of the shard."""
        hashes = table["src_sha256"]
        if not self.rows:
            hashed = len(hashes) - hashes.null_count
            self.hashes_repeat_often = pc.count_distinct(hashes).as_py() < _DISTINCT_HASHES * hashed
        if hashes.null_count:
            self.names_may_repeat |= self.rows > 0 or len(table["src"].unique()) < len(table)
        self.rows += len(table)
        self.corpora.update(pc.unique(table["corpus_source"]).to_pylist())
        for column in schema.WHERE_GIVEN:
            if table[column.name].null_count < len(table):
                self.kinds[column.name] = str(column.type)
        for name in table.column_names[len(schema.SHARD) :]:
            self.kinds[name] = fields.kind_of(table[name], self.kinds.get(name, "int64"))


def build_shard(
    name: str, settings: Corpus, inputs: Inputs, files: ShardFiles, *, needs_sources: bool = False
) -> ShardOutcome:
    """Write an entry's shard and ledger, and account for its rows and columns.

    A `Doubt` that this raises offers only remedies with which the entry has been read.
    """

    def read(entry: Entry) -> Totals:
        totals = read_entry(entry, files)
        if needs_sources and entry.source_doubt:
            raise entry.source_doubt
        return totals

    try:
        totals = read(entry := Entry(name, settings, inputs))
    except Doubt as doubt:
        raise tried(doubt, settings, lambda new: read(Entry(name, new, inputs, settings))) from None
    _describe_rows(entry, totals)
    _describe_columns(entry)
    if entry.source_doubt:
        written = settings.model_dump(exclude_defaults=True, exclude={"clips", "references"})
        entry.outcome.entry_without_sources = yaml.safe_dump(written, sort_keys=False)
    return entry.outcome


def require_sources(outcome: ShardOutcome, inputs: Inputs) -> None:
    """Refuse an entry that leaves its sources in doubt. Only now are the offers worth trying."""
    if outcome.entry_without_sources:
        settings = Corpus.model_validate(yaml.safe_load(outcome.entry_without_sources))
        files = ShardFiles(inputs.scratch / "trial_rows", inputs.scratch / "trial_drops")
        build_shard(outcome.name, settings, inputs, files, needs_sources=True)


def read_entry(entry: Entry, files: ShardFiles) -> Totals:
    """Read an entry into its files. The remedies of a `Doubt` are not yet tried."""
    name, settings = entry.name, entry.settings
    totals = _labels(entry, files) if settings.kind == "mos" else _judgements(entry, files)
    if entry.files and not totals.rows_in:
        empty = some(file.name for file in entry.files)
        raise Refusal(f"{name}: there are no rows in {empty}. Check that it is the right file.")
    refuse_unmet(entry.bindings.values())
    _judge_loss(entry, totals.ledger, totals.rows_in, "rows")
    if totals.names_may_repeat or entry.videos:
        identity.check_names(entry, files.rows, totals.rows_in)
    if totals.hashes_repeat_often:
        identity.check_hashes(entry, files.rows)
    if totals.rows and (settings.content_in_table or settings.content_in_name):
        entry.source_doubt = doubt_of_missing_contents(entry, files.rows)
    elif totals.rows and ("content" not in totals.kinds or entry.content_is_name):
        entry.source_doubt = source_doubt(entry, files.rows)
    return totals


def _write(entry: Entry, blocks: Iterable[Rows], files: ShardFiles) -> Totals:
    """Write the shard and its ledger. Rows that have no scores only add to the ledger."""
    kept = [
        name for name in entry.settings.keep if name.lower() not in (*schema.SHARD.names, "split")
    ]
    columns, totals = pa.schema([*schema.SHARD, *((name, pa.string()) for name in kept)]), Totals()

    def typed(rows: Rows) -> tuple[pa.Table, Rows]:
        if "mos_native" not in rows.fields:
            return columns.empty_table(), rows
        rows.fields["src_sha256"] = fields.hashes(rows, rows["src_sha256"], rows["src_sha256"])
        if entry.videos:
            entry.videos.fill(rows)
        return fields.shard_rows(rows, columns), rows

    lists = (listed.rows for listed in entry.lists.values())
    done = ordered_map(typed, chain(blocks, lists), workers=1)
    with (
        parquet_writer(files.rows, columns) as shard,
        parquet_writer(files.drops, schema.SHARD_LEDGER) as drops,
    ):
        for table, rows in with_progress(done, f"{entry.name}: rows", lambda each: len(each[1])):
            dropped = rows.dropped(entry.name)
            for writer, part in ((shard, table), (drops, dropped)):
                if len(part):
                    writer.write(part)
            totals.ledger.add(dropped, rows.notes)
            totals.add(table)
    return totals


def _labels(entry: Entry, files: ShardFiles) -> Totals:
    labels = Labels(entry)
    totals = _write(entry, labels, files)
    while labels.reconsider():
        totals = _write(entry, labels, files)
    labels.conclude()
    return totals


def _judgements(entry: Entry, files: ShardFiles) -> Totals:
    """Single votes and comparisons add up apart from the clips. Both load heavy libraries."""
    unit, reasons = _JUDGEMENTS[entry.settings.kind]
    if entry.settings.kind == "votes":
        from mos_pipeline.ingest.votes import pool

    else:
        from mos_pipeline.ingest.pairs import pool

    blocks, details = pool(entry)
    totals = _write(entry, blocks, files)
    used = entry.outcome.counters.pop(f"{unit}_out")
    _judge_loss(entry, totals.ledger, _count(entry, totals, unit, reasons, used), unit)
    if files.details:
        write_csv(files.details, details)
    return totals


def _count(entry: Entry, totals: Totals, unit: str, reasons: Sequence[str], used: int) -> int:
    """Add the counters of something other than clips, and return how many came in."""
    drops = {f"{unit}_{reason}": totals.ledger.counts[f"{unit}_{reason}"] for reason in reasons}
    total = used + sum(drops.values())
    entry.outcome.counters |= {f"{unit}_in": total, **drops, f"{unit}_out": used}
    return total


def _judge_loss(entry: Entry, ledger: Ledger, total: int, unit: str) -> None:
    """Refuse a heavy loss of rows, votes or comparisons, and warn of a notable one."""
    prefix = "" if unit == "rows" else f"{unit}_"
    counts = {reason: ledger.counts[prefix + reason] for reason in _ADVICE}
    if not (lost := sum(counts.values())):
        return
    reason = max(counts, key=counts.__getitem__)
    first = next(row for row in ledger.examples if row["reason"] == prefix + reason)
    value = f" ({first['value']!r})" if first["value"] else ""
    finding = (
        f"dropped, {counts[reason]:,} as {prefix}{reason}. The first is in {first['file']}, line "
        f"{first['line']:,}: {first['cause']}{value}."
    )
    # A remedy has not worked if half of the rows are lost, however few they are.
    tolerated = min(TOLERATED_LOSS, (total - 1) // 2) if entry.is_trial else TOLERATED_LOSS
    if lost == total or lost > max(tolerated, entry.settings.max_dropped * total):
        raise Doubt(
            f"{entry.name}: {lost:,} of {total:,} {unit} would be {finding}",
            [entry.remedies[reason]] if reason in entry.remedies else [],
            _ADVICE[reason] + " To accept the loss, raise max_dropped." * (lost < total),
        )
    if lost >= _NOTABLE_LOSS * total:
        entry.outcome.warnings.append(f"{lost:,} of {total:,} {unit} are {finding}")


def _describe_rows(entry: Entry, totals: Totals) -> None:
    outcome = entry.outcome
    for key, listed in entry.lists.items():
        _count(entry, totals, key, [schema.UNMATCHED], int(listed.rows.alive.sum()))
        outcome.warnings += listed.warnings()
    outcome.rows, outcome.extra_columns = totals.rows, totals.kinds
    if "reference" in map(str.lower, entry.settings.keep):  # otherwise it is the shard's alone
        outcome.extra_columns["reference"] = "string"
    outcome.counters = {
        "rows_in": totals.rows_in,
        **{reason: totals.ledger.counts[reason] for reason in schema.DROPS},
        "rows_out": totals.rows,
        "inputs_missing": len(entry.missing),
        **outcome.counters,
    }
    outcome.warnings += [f"The optional input {path} is missing." for path in entry.missing]
    outcome.warnings += totals.ledger.warnings()
    if entry.files and not totals.rows and entry.settings.kind != "pairs":
        outcome.warnings.append("Every clip is excluded or dropped.")
    for row in totals.ledger.examples:
        counted = {"reason": row["reason"], "rows": totals.ledger.counts[row["reason"]]}
        outcome.tables.setdefault("dropped_examples", []).append(counted | row)
    built_in = sorted(totals.corpora & SCALE_CONVERSIONS.keys())
    citations = "; ".join(SCALE_CONVERSIONS[label].citation for label in built_in)
    if citation := entry.settings.citation or citations:
        outcome.facts["citation"] = citation


def _describe_columns(entry: Entry) -> None:
    outcome, labels = entry.outcome, list(entry.bindings.values())
    bindings = [*labels, *entry.other_bindings]
    for binding in labels:
        for header, role in binding.roles().items():
            if outcome.roles.get(header, IGNORED) == IGNORED:
                outcome.roles[header] = role
    outcome.tables["column_roles"] = [
        {"role": role, "columns": some(headers, _HEADERS_SHOWN)}
        for role in dict.fromkeys(outcome.roles.values())
        if (headers := [header for header, its in outcome.roles.items() if its == role])
    ]
    for fact in ("sheet", "encoding"):
        if seen := sorted({getattr(binding.table, fact) or "" for binding in labels} - {""}):
            outcome.facts[fact] = some(seen)
    absent = [
        name
        for name in entry.settings.ignore
        if not any(matching(each.table, name) for each in bindings)
    ]
    if absent and bindings and not entry.settings.features:  # they may be among those
        outcome.warnings.append(f"These columns under ignore are in no file: {some(absent)}.")
