"""One manifest entry, turned into a shard on the 0-100 axis or refused."""

from pathlib import Path
from typing import TYPE_CHECKING

from mos_pipeline.base import engine
from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.catalog.scales import SCALE_CONVERSIONS
from mos_pipeline.ingest.entry import TOLERATED_LOSS, Account, Entry
from mos_pipeline.ingest.judgements.votes import Votes
from mos_pipeline.ingest.labels import Labels
from mos_pipeline.ingest.outcome import ShardOutcome
from mos_pipeline.ingest.schema import DROPS, IDENTITY
from mos_pipeline.ingest.shard_writer import ShardFiles, Tally, write_shard
from mos_pipeline.manifest import Corpus
from mos_pipeline.store.formats import write_csv
from mos_pipeline.store.inputs import Inputs

if TYPE_CHECKING:
    from mos_pipeline.ingest.judgements.pairs import Pairs


def build_shard(name: str, settings: Corpus, inputs: Inputs, files: ShardFiles) -> ShardOutcome:
    entry = Entry(name, settings, inputs)
    if settings.kind == "mos":
        labels = Labels(entry)
        tally = write_shard(entry, labels, files)
        while labels.reconsider():
            tally = write_shard(entry, labels, files)
        labels.conclude(tally.rows_in)
    else:
        pooled = _pooled(entry)
        tally = write_shard(entry, pooled, files)
        _count_judgements(entry, pooled, tally.account)
        if files.details:
            write_csv(files.details, pooled.table)

    if entry.sources and not tally.rows_in:
        empty = some(source.name for source in entry.sources)
        raise Refusal(f"{name}: there are no rows in {empty}. Check that it is the right file.")
    tally.account.refuse_heavy_loss(entry, tally.rows_in)
    entry.official_test.require_a_match()
    _refuse_repeated_names(entry, tally, files.rows)
    return _outcome(entry, tally)


def _pooled(entry: Entry) -> "Votes | Pairs":
    if entry.settings.kind == "votes":
        return Votes(entry)
    from mos_pipeline.ingest.judgements.pairs import Pairs  # loads SciPy

    return Pairs(entry)


def _count_judgements(entry: Entry, pooled: "Votes | Pairs", account: Account) -> None:
    """Single votes and comparisons add up apart from the clips."""
    names = [f"{pooled.unit}_{reason}" for reason in pooled.reasons]
    drops = {name: account.drops[name] for name in names}
    total = pooled.used + sum(drops.values())
    entry.outcome.counters |= {
        f"{pooled.unit}_in": total,
        **drops,
        f"{pooled.unit}_out": pooled.used,
    }
    account.refuse_heavy_loss(entry, total, pooled.unit)


def _refuse_repeated_names(entry: Entry, tally: Tally, shard: Path) -> None:
    """Dedup would silently discard most of a table whose name column is the wrong one."""
    others = [name for binding in entry.bindings.values() for name in binding.other_names]
    allowed = max(0 if others else TOLERATED_LOSS, entry.settings.max_dropped * tally.rows_in)
    if tally.hashless < 2:
        return
    with engine.connect(entry.inputs.scratch) as db:
        [(lost, example)] = db.sql(f"""
            WITH hashless AS NOT MATERIALIZED (
                FROM {engine.parquet_scan([shard])} WHERE src_sha256 IS NULL
            )
            SELECT coalesce(sum(repeats), 0), max((repeats, first)) FROM (
                SELECT count(*) - 1 AS repeats, min((input_file, input_line, src)) AS first
                FROM hashless
                WHERE hash(src) IN (SELECT hash(src) FROM hashless GROUP BY 1 HAVING count(*) > 1)
                GROUP BY {IDENTITY} HAVING min(mos) < max(mos)
            )
        """).fetchall()
    if not lost:
        return
    _, (file, line, src) = example
    finding = (
        f"{lost:,} of {tally.rows_in:,} rows repeat a name with another score and count as "
        f"duplicates, such as {src!r} ({file}, line {line:,})."
    )
    entry.outcome.warnings.append(finding)
    if lost > allowed:
        raise Refusal(
            f"{entry.name}: {finding} The column "
            f"'{entry.bindings[file].headers['src']}' probably names the source, not the clip. "
            f"Name the right one, as in columns: {{src: {others[0] if others else 'HEADER'}}}. If "
            "the rows are single votes, set kind: votes; if they are duplicates, raise max_dropped."
        )


def _outcome(entry: Entry, tally: Tally) -> ShardOutcome:
    outcome = entry.outcome
    outcome.rows = tally.rows
    outcome.counters = {
        "rows_in": tally.rows_in,
        **{reason: tally.account.drops[reason] for reason in DROPS},
        "rows_out": tally.rows,
        "inputs_missing": len(entry.missing),
        **outcome.counters,
    }
    outcome.warnings += [f"The optional input {path} is missing." for path in entry.missing]
    outcome.warnings += tally.account.warnings()
    if entry.sources and not tally.rows and entry.settings.kind != "pairs":
        outcome.warnings.append("Every clip is excluded or dropped.")
    outcome.warnings += entry.excluded.warnings() + entry.official_test.warnings()
    outcome.tables["columns_taken"] = entry.columns_taken()
    known = [SCALE_CONVERSIONS[label] for label in sorted(tally.labels & SCALE_CONVERSIONS.keys())]
    if citation := entry.settings.citation or "; ".join(corpus.citation for corpus in known):
        outcome.facts["citation"] = citation
    outcome.name, outcome.is_present = entry.name, bool(entry.sources)
    outcome.extra_columns = tally.kinds
    return outcome
