"""The step that assigns whole sources to train, val and test, and keeps them there.

The assignment is a function of the inputs: stated splits, then a hash of each source's id, then one
source for each split that is empty. No such function can tell which of two joined sources came
first, or which one was once needed to fill a split. So where it would move a clip of the previous
build without need, that build overrules it.
"""

from collections.abc import Sequence
from pathlib import Path

from mos_pipeline.base import engine
from mos_pipeline.base.errors import Refusal
from mos_pipeline.base.outcome import Outcome
from mos_pipeline.corpus.shards import Shard, upstream_shards
from mos_pipeline.dataset.clues import OWN
from mos_pipeline.dataset.sources import create_sourced_rows
from mos_pipeline.ingest.doubts import as_yaml
from mos_pipeline.ingest.shard import require_sources
from mos_pipeline.manifest import Splits
from mos_pipeline.store import names
from mos_pipeline.store.receipts import Receipt
from mos_pipeline.store.step import Work
from mos_pipeline.store.tables import describe_parquet, write_parquet

SPLITS = ("train", "val", "test")
_MOVES = "changes/splits/moves.parquet"
_CAUSES = {
    "joined": "because sources of different splits were joined",
    "stated": "to follow a split that the labels state",
    "filled": "to fill an empty split",
    "redrawn": "because `splits` or a corpus's stated splits changed",
}


class SplitsOutcome(Outcome):
    """The counts of the splits, and the settings that the next build compares with its own."""

    shares: Splits | None = None


def compute(work: Work, shares: Splits | None) -> SplitsOutcome:
    """Write the source and split of every shard row, dedup's losers too, in input order.

    The column `is_test` marks the rows that no fit may use, even where there are no `shares`.
    """
    shards, target = upstream_shards(work), work.stage(names.ASSIGNMENTS)
    is_searched = names.NEAR_DUPLICATES in work.upstream
    links = work.published(names.FOOTAGE_LINKS) if is_searched else None
    # Splits hold from the previous build, and moves are counted from the last finished one.
    tables = names.ASSIGNMENTS, names.private_table("assignments")
    previous = next(filter(None, map(work.previous, tables)), None)
    finished = next(
        filter(None, (work.outputs.finished_file(names.SPLITS, name) for name in tables)), None
    )
    with engine.connect(work.scratch) as db:
        warnings = create_sourced_rows(db, shards, work.published(names.DECISIONS), links)
        _refuse_unknown_sources(db, shards, work)
        _assign(db, shares)
        is_disturbed = _compare(db, previous, work.last, shares)
        held = _hold(db, shares) if is_disturbed else 0
        rows = db.sql("""
            SELECT position, winner, source_id, split, official_test,
                   coalesce(split, claim, '') = 'test' AS is_test, clip_key, file_key,
                   input_split
            FROM assigned ORDER BY position
        """)
        write_parquet(target, rows)
        outcome = _describe(db, shares, shards)
        outcome.history.counters = {f"clips_moved_{cause}": 0 for cause in _CAUSES}
        if finished != previous:
            is_disturbed = _compare(db, finished, work.outputs.finished(names.SPLITS), shares)
        if is_disturbed:
            _record_moves(db, work, outcome)
    outcome.warnings += warnings
    outcome.counters["rows_held"] = held
    if held:
        outcome.warnings.append(
            f"{held:,} clips are in another split than a build in a new output folder would give "
            "them, so that earlier splits hold. To get the same elsewhere, copy this output folder."
        )
    return describe_parquet(target, outcome)


def _refuse_unknown_sources(db: engine.Connection, shards: Sequence[Shard], work: Work) -> None:
    """Refuse an entry whose names or features hint at sources, if any clip has none by other means.

    Footage gives a clip's source only where it matched another of the entry's clips, since the
    search can miss a very coarse encode.
    """
    for entry, shard in enumerate(shards):
        own = "origin" if shard.outcome.has_contents_by_pattern else "coalesce(by_name, reference)"
        alone = f"""
            SELECT 1 FROM sourced GROUP BY source_id
            HAVING count(if(entry = {entry}, {own}, origin)) = 0
               AND 1 IN (count(DISTINCT winner) FILTER (entry = {entry}),
                         count(DISTINCT clue) FILTER (entry = {entry}))
            LIMIT 1
        """
        is_stated = "content" in shard.outcome.extra_columns
        table = None if is_stated else shard.joined.table_with_contents
        if (table or shard.outcome.entry_without_sources) and db.sql(alone).fetchall():
            if table:
                raise Refusal(
                    f"{shard.name}: {table} seems to give the clips' sources, and the labels do "
                    "not. One source could then be in both training and test. Write in the entry:"
                    f"\n    content_in_table: {as_yaml(table)}\n"
                    "If that column is something else, list it under `ignore` beside its `path`."
                )
            require_sources(shard.outcome, work.inputs)


def _assign(db: engine.Connection, shares: Splits | None) -> None:
    """The table `assigned`, from the inputs alone. A `claim` is a split that the labels state."""
    db.execute(f"""
        CREATE TABLE stated AS
        SELECT corpus_source, bool_or(input_split = 'test' AND winner IS NOT NULL) AS has_test,
               bool_or(input_split = 'val') AS has_val
        FROM clues WHERE input_split IS NOT NULL GROUP BY 1;

        -- Only the sources that an official split has something to say about.
        CREATE TABLE claims AS
        SELECT source_id,
               CASE WHEN bool_or(input_split = 'test') THEN 'test'
                    WHEN bool_or(input_split = 'val') THEN 'val'
                    WHEN bool_or(input_split = 'train' AND has_val) THEN 'train' END AS claim,
               bool_or(has_test OR input_split = 'train') AS is_not_test
        FROM sourced JOIN stated USING (corpus_source) GROUP BY 1;

        CREATE TABLE assigned AS
        SELECT position, entry, winner, corpus_source, source_id, clip_key, file_key, input_split,
               claim, is_not_test, origin IS NOT NULL AS has_origin, NULL::VARCHAR AS fills,
               {_draw(shares)}, drawn AS split,
               winner IN (SELECT winner FROM clues WHERE input_split = 'test'
                          AND winner IS NOT NULL) AS official_test
        FROM sourced LEFT JOIN claims USING (source_id) WHERE winner IS NOT NULL
    """)
    _fill_empty_splits(db, shares)


def _wanted(shares: Splits | None) -> list[str]:
    """The splits that have a share. Test is first, since the fewest sources can fill it."""
    given = {"test": shares.test, "train": 1, "val": shares.val} if shares else {}
    return [split for split, share in given.items() if share]


def _draw(shares: Splits | None) -> str:
    """SQL for a source's `draw`, a hash of its id from 0 to 1, and the split that is `drawn`."""
    if shares is None:
        return "NULL::DOUBLE AS draw, NULL::VARCHAR AS drawn"
    salt = "" if shares.seed is None else f"{shares.seed}:"
    return f"""md5_number_upper('{salt}' || source_id) / pow(2, 64) AS draw,
               CASE WHEN claim IS NOT NULL THEN claim WHEN draw < {shares.val} THEN 'val'
                    WHEN draw >= 1 - {shares.test} AND is_not_test IS NOT TRUE THEN 'test'
                    ELSE 'train' END AS drawn"""


def _fill_empty_splits(db: engine.Connection, shares: Splits | None) -> None:
    """Move into each empty split the one drawn source that came nearest.

    The source is of the earliest entry that has one, so that later entries do not replace it. A
    split gives up its only source just to test, and only if others can then refill it.
    """
    for split in _wanted(shares):
        if db.sql(f"FROM assigned WHERE split = '{split}' LIMIT 1").fetchall():
            continue
        distance = {"val": "draw", "test": "-draw", "train": "abs(draw - 0.5)"}[split]
        db.execute(f"""
            UPDATE assigned SET split = '{split}', fills = '{split}' WHERE source_id = (
                SELECT source_id FROM (
                    SELECT source_id, split, claim, is_not_test, draw, min(entry) AS entry,
                           count(*) OVER (PARTITION BY split) > 1 AS is_spare,
                           count(*) FILTER (claim IS NULL) OVER () AS free
                    FROM assigned GROUP BY source_id, split, claim, is_not_test, draw)
                WHERE claim IS NULL AND if('{split}' = 'test',
                    is_not_test IS NOT TRUE AND (is_spare OR free >= 3), is_spare)
                ORDER BY NOT is_spare, split <> 'train', entry, {distance}, source_id LIMIT 1)
        """)


def _compare(
    db: engine.Connection, previous: Path | None, receipt: Receipt | None, shares: Splits | None
) -> bool:
    """The table `earlier`: the split that each row `was` in. Returns whether any row would move.

    The split is also `held`, unless `splits` changed or the labels now state another for a row of
    that corpus. A row whose `clip_key` is new is matched by source id or video to rows that have
    vanished, which covers renamed rows, and builds that had other keys or none.
    """
    if not (shares and previous and receipt):
        return False
    drawn_with = SplitsOutcome.of(receipt.outcome).shares
    # Earlier releases recorded no settings. There a split holds if today's would draw it.
    holds = drawn_with == shares if drawn_with else "split = drawn"
    db.execute(f"""
        CREATE OR REPLACE VIEW before AS
        SELECT *, if({holds}, split, NULL) AS held FROM (
            SELECT *, {_draw(shares)} FROM (FROM {engine.parquet_scan([previous])}
                UNION ALL BY NAME (SELECT * EXCLUDE (draw, drawn) FROM assigned LIMIT 0)))
        WHERE split IS NOT NULL;

        CREATE OR REPLACE TABLE earlier AS
        SELECT position, was, held FROM clues JOIN (
            SELECT clip_key, min(split) AS was, min(held) AS held FROM before
            GROUP BY 1 HAVING was = max(split)) USING (clip_key)
        UNION ALL
        SELECT position, min(was), min(held)
        FROM (SELECT position, unnest([hash(clue), hash(by_name), file_key]) AS key
              FROM clues ANTI JOIN before USING (clip_key))
        JOIN (SELECT key, min(split) AS was, min(held) AS held
              FROM before ANTI JOIN clues USING (clip_key),
                   unnest([hash(source_id), file_key]) AS keys(key) GROUP BY 1) USING (key)
        GROUP BY 1;

        CREATE OR REPLACE VIEW compared AS FROM assigned LEFT JOIN earlier USING (position)
    """)
    return bool(db.sql("FROM compared WHERE was <> split LIMIT 1").fetchall())


def _hold(db: engine.Connection, shares: Splits | None) -> int:
    """Move sources back to their held splits. Returns how many clips then differ from the draw.

    A source goes to the held split of its first row, unless its drawn split is another row's held
    one. A held split is passed over if it contradicts a stated one: a source with a stated train
    row cannot stay in test, nor take a new such row into val if the labels state their own val.
    """
    db.execute("""
        CREATE TABLE fresh AS SELECT position, split AS fresh FROM assigned WHERE position = winner;

        CREATE TABLE restated AS
        SELECT DISTINCT corpus_source FROM clues SEMI JOIN (
            FROM before ANTI JOIN clues ON before.clip_key = clues.clip_key
                AND before.input_split IS NOT DISTINCT FROM clues.input_split) USING (clip_key);
        UPDATE earlier SET held = NULL
        WHERE position IN (SELECT position FROM clues SEMI JOIN restated USING (corpus_source));

        UPDATE assigned SET split = kept FROM (
            SELECT source_id, arg_min(held, position) AS kept FROM (
                FROM compared
                WHERE coalesce(claim, 'train') = 'train'
                    AND source_id IN (SELECT source_id FROM compared WHERE held <> split)
                WINDOW source AS (PARTITION BY source_id)
                QUALIFY CASE held
                    WHEN 'test' THEN bool_and(input_split IS NULL) OVER source
                    WHEN 'val' THEN claim IS NULL OR bool_and(
                        input_split IS NULL OR held IS NOT DISTINCT FROM 'val') OVER source
                    WHEN 'train' THEN true END)
            GROUP BY 1 HAVING NOT bool_or(held = split)) AS sources
        WHERE assigned.source_id = sources.source_id
    """)
    _fill_empty_splits(db, shares)
    differ = "SELECT count(*) FROM assigned JOIN fresh USING (position) WHERE split <> fresh"
    return db.sql(differ).fetchall()[0][0]


def _record_moves(db: engine.Connection, work: Work, outcome: Outcome) -> None:
    """Count the clips that changed split by cause, and list them if there are any."""
    db.execute("""
        CREATE TABLE moves AS
        SELECT DISTINCT ON (winner) winner AS position, source_id, was AS split_before,
               split AS split_after,
               CASE WHEN held IS NULL AND claim IS NULL THEN 'redrawn'
                    WHEN fills = split THEN 'filled'
                    WHEN claim IS NOT NULL OR (was = 'test' AND is_not_test) THEN 'stated'
                    ELSE 'joined' END AS cause
        FROM compared WHERE was <> split ORDER BY winner, compared.position
    """)
    counts = db.sql("SELECT cause, count(*) FROM moves GROUP BY 1 ORDER BY 1").fetchall()
    for cause, clips in counts:
        outcome.history.counters[f"clips_moved_{cause}"] = clips
        outcome.history.warnings.append(
            f"Clips changed split {_CAUSES[cause]}: {clips:,}, listed in {_MOVES}."
        )
    if counts:
        moves = db.sql("""
            SELECT corpus_source AS corpus, src, source_id, split_before, split_after, cause
            FROM moves JOIN shard_rows USING (position) ORDER BY position
        """)
        write_parquet(work.stage(_MOVES, is_history=True), moves)


def _describe(
    db: engine.Connection, shares: Splits | None, shards: Sequence[Shard]
) -> SplitsOutcome:
    unsaid = [at for at, shard in enumerate(shards) if not shard.outcome.has_distinct_sources]
    per_split = ", ".join(f"count(*) FILTER (split = '{name}') AS {name}" for name in SPLITS)
    query = f"""
        SELECT corpus_source AS corpus, count(DISTINCT source_id) AS sources, {per_split},
               count(*) FILTER (official_test) AS official_test,
               count(*) FILTER (split = 'test' AND claim = 'test' AND NOT official_test)
                   AS moved_to_test,
               bool_and(NOT has_origin AND starts_with(source_id, '{OWN}'))
                   AND bool_or(entry IN {unsaid}) AS is_blind
        FROM assigned WHERE position = winner GROUP BY 1 ORDER BY min(position)
    """
    corpora = db.sql(query).to_arrow_table().to_pylist()
    [(sources,)] = db.sql("SELECT count(DISTINCT source_id) FROM assigned").fetchall()
    outcome = SplitsOutcome(counters={"sources": sources}, shares=shares)
    outcome.tables["corpora"] = corpora
    for name in (*SPLITS, "official_test", "moved_to_test"):
        outcome.counters[f"rows_{name}"] = sum(corpus[name] for corpus in corpora)
    if shares and not outcome.counters["rows_official_test"]:
        train, *others = (outcome.counters[f"rows_{name}"] for name in SPLITS)
        if 2 * train < (1 - shares.val - shares.test) * (train + sum(others)):
            outcome.warnings.append(
                f"Train has {train:,} of {train + sum(others):,} clips, far below its share, since "
                "whole sources are drawn. Try another `seed` under `splits`."
            )
    for corpus in corpora:
        if corpus.pop("is_blind") and shares:
            outcome.warnings.append(
                f"{corpus['corpus']} has no source information, so its clips are split one by one, "
                "unless their footage matches. If clips share sources, set columns: "
                "{content: HEADER}, content_in_name or content_in_table."
            )
        if empty := [name for name in _wanted(shares) if not corpus[name]]:
            outcome.warnings.append(
                f"{corpus['corpus']} has no clip in {' or '.join(empty)}: its sources were drawn "
                "or stated elsewhere. Add sources, or try another `seed` or a larger share."
            )
    return outcome
