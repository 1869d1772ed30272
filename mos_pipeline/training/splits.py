"""Assigning whole sources to train, val and test."""

from collections.abc import Sequence
from pathlib import Path

from mos_pipeline.base import engine
from mos_pipeline.base.outcome import Outcome
from mos_pipeline.corpus.dedup import Shard, create_shard_rows
from mos_pipeline.corpus.sources import OWN, create_sourced_rows
from mos_pipeline.manifest import Splits
from mos_pipeline.store.formats import BATCH_ROWS, write_parquet

SPLITS = ("train", "val", "test")


def assign_splits(
    shards: Sequence[Shard], decisions: Path, shares: Splits | None, target: Path, scratch: Path
) -> Outcome:
    """Write the source and split of every shard row, dedup's losers too, in input order."""
    with engine.connect(scratch) as db:
        create_shard_rows(db, shards)
        db.execute(f"CREATE VIEW decisions AS FROM {engine.parquet_scan([decisions])}")
        create_sourced_rows(db)
        db.execute(f"""
            CREATE TABLE stated AS
            SELECT corpus_source, bool_or(input_split = 'test') AS has_test,
                   bool_or(input_split = 'val') AS has_val
            FROM sourced WHERE input_split IS NOT NULL GROUP BY 1;

            -- Only the sources that an official split has something to say about.
            CREATE TABLE claims AS
            SELECT source_id, bool_or(input_split = 'test') AS is_test,
                   bool_or(input_split = 'val') AS is_val,
                   bool_or(input_split = 'train' AND has_val) AS is_train,
                   bool_or(has_test OR input_split = 'train') AS is_not_test
            FROM sourced JOIN stated USING (corpus_source) GROUP BY 1;

            CREATE TABLE assigned AS
            SELECT position, winner, corpus_source, source_id, {_split(shares)} AS split,
                   winner IN (SELECT winner FROM sourced WHERE input_split = 'test')
                       AS official_test,
                   coalesce(is_test, false) AS has_test_source
            FROM sourced LEFT JOIN claims USING (source_id)
        """)
        rows = db.sql("""
            SELECT position, winner, source_id, split, official_test FROM assigned ORDER BY position
        """)
        write_parquet(target, rows.to_arrow_reader(BATCH_ROWS))
        return _describe(db, shares)


def _split(shares: Splits | None) -> str:
    """SQL for a source's split. The draw is a hash of its id, so no other source can move it."""
    if shares is None:
        return "NULL::VARCHAR"
    draw = "md5_number_upper(source_id) / pow(2, 64)"
    return f"""
        CASE WHEN is_test THEN 'test' WHEN is_val THEN 'val' WHEN is_train THEN 'train'
             WHEN {draw} < {shares.val} THEN 'val'
             WHEN {draw} >= 1 - {shares.test} AND is_not_test IS NOT TRUE THEN 'test'
             ELSE 'train' END
    """


def _describe(db: engine.Connection, shares: Splits | None) -> Outcome:
    per_split = ", ".join(f"count(*) FILTER (split = '{name}') AS {name}" for name in SPLITS)
    query = f"""
        SELECT corpus_source AS corpus, count(DISTINCT source_id) AS sources, {per_split},
               count(*) FILTER (official_test) AS official_test,
               count(*) FILTER (split = 'test' AND has_test_source AND NOT official_test)
                   AS moved_to_test,
               bool_and(starts_with(source_id, '{OWN}')) AS is_blind
        FROM assigned WHERE position = winner GROUP BY 1 ORDER BY min(position)
    """
    corpora = db.sql(query).to_arrow_table().to_pylist()
    [(sources,)] = db.sql("SELECT count(DISTINCT source_id) FROM assigned").fetchall()
    outcome = Outcome(counters={"sources": sources})
    outcome.tables["corpora"] = corpora
    for name in (*SPLITS, "official_test", "moved_to_test"):
        outcome.counters[f"rows_{name}"] = sum(corpus[name] for corpus in corpora)
    wanted = ["train", *(name for name, share in shares if share)] if shares else []
    if unfilled := [name for name in wanted if not outcome.counters[f"rows_{name}"]]:
        outcome.warnings.append(
            f"No clip at all is in {' or '.join(unfilled)}: {sources:,} sources are too few for "
            "these shares. Raise the share, or give the labels a split column."
        )
    for corpus in corpora:
        if corpus.pop("is_blind") and shares:
            outcome.warnings.append(
                f"{corpus['corpus']} has no source information, so each clip is its own source. "
                "If clips share sources, name that column with columns: {content: HEADER}."
            )

        if empty := [name for name in wanted if not corpus[name] and name not in unfilled]:
            outcome.warnings.append(
                f"{corpus['corpus']} has too few sources ({corpus['sources']:,}) to fill every "
                f"split: it has no clip in {' or '.join(empty)}."
            )
    return outcome
