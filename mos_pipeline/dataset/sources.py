"""Which clips come from the same source video: the clues that chains of links join."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from mos_pipeline.base import engine
from mos_pipeline.base.statistics import Codes
from mos_pipeline.corpus.shards import Shard, create_shard_rows
from mos_pipeline.dataset.clues import LinkKind, create_clues

_DOUBTS = {
    LinkKind.FOLDER: "contents that differ only in their folders",
    LinkKind.NAMED: "contents that name clips, or are part of other names",
    LinkKind.GENERIC: "numbered names that occur in two entries",
}


def source_codes(shards: Sequence[Shard], decisions: Path, scratch: Path) -> Codes:
    """For each position, the first position of its source, before any further `links`."""
    with engine.connect(scratch) as db:
        create_sourced_rows(db, shards, decisions)
        rows = db.sql("""
            SELECT position, min(position) OVER (PARTITION BY source_id) AS first
            FROM sourced
        """).fetchnumpy()
    codes = np.arange(rows["position"].max(initial=0) + 1)
    codes[rows["position"]] = rows["first"]
    return codes


def create_sourced_rows(
    db: engine.Connection, shards: Sequence[Shard], decisions: Path, links: Path | None = None
) -> list[str]:
    """The view `sourced`: `clues`, each with its `source_id`. Returns warnings.

    `links` is a Parquet file whose `position_a` and `position_b` are one source. A source's id is
    its first clue in input order, so rows that join it later do not change it.
    """
    create_shard_rows(db, shards)
    db.execute(f"CREATE VIEW decisions AS FROM {engine.parquet_scan([decisions])}")
    create_clues(db, shards)
    if links:
        db.execute(f"""
            INSERT INTO links SELECT {LinkKind.SURE}, a.clue, b.clue
            FROM {engine.parquet_scan([links])}
            JOIN clues AS a ON a.position = position_a JOIN clues AS b ON b.position = position_b
        """)
    db.execute("""
        CREATE TABLE nodes AS
        SELECT clue, min(position) AS first, row_number() OVER () - 1 AS node
        FROM (SELECT a AS clue FROM links UNION SELECT b FROM links) LEFT JOIN clues USING (clue)
        GROUP BY clue
    """)
    warnings = [
        f"Some {what} were not taken for one source, since that would merge much of {corpus}. "
        "Give clips that do share a source the same content."
        for kind, what in _DOUBTS.items()
        if db.sql(f"FROM links WHERE kind = {kind} LIMIT 1").fetchall()
        for corpus in _drop_overmerging_links(db, kind)
    ]
    db.register("components", _components(db, max(LinkKind)))
    db.execute("""
        CREATE TABLE ids AS
        SELECT clue, first(clue) OVER (PARTITION BY source ORDER BY first) AS id
        FROM nodes JOIN components USING (node);

        CREATE VIEW sourced AS
        SELECT clues.*, coalesce(id, clue) AS source_id FROM clues LEFT JOIN ids USING (clue)
    """)
    return warnings


def _components(db: engine.Connection, last_kind: int) -> pa.Table:
    """Each node's `source`, by the links up to this kind."""
    ends = db.sql(f"""
        SELECT one.node AS a, other.node AS b FROM (FROM links WHERE kind <= {last_kind})
        JOIN nodes AS one ON a = one.clue JOIN nodes AS other ON b = other.clue
    """).fetchnumpy()
    [(size,)] = db.sql("SELECT count(*) FROM nodes").fetchall()
    graph = sparse.coo_array((np.ones(len(ends["a"])), (ends["a"], ends["b"])), shape=(size, size))
    return pa.table({"node": np.arange(size), "source": connected_components(graph, False)[1]})


def _drop_overmerging_links(db: engine.Connection, kind: LinkKind) -> list[str]:
    """Drop links of a kind where they merge too many of a corpus's sources. Returns those corpora.

    Too many is more than three and more than a quarter of those known, or all of three.
    """
    db.register("trial", _components(db, kind).append_column("old", _components(db, kind - 1)[1]))
    found = db.execute(f"""
        CREATE OR REPLACE TABLE overmerged AS
        WITH known AS (
            SELECT DISTINCT corpus_source, clue, origin FROM clues WHERE origin IS NOT NULL),
        sizes AS (SELECT corpus_source, count(DISTINCT origin) AS size FROM known GROUP BY 1)
        SELECT source, corpus_source
        FROM known JOIN nodes USING (clue) JOIN trial USING (node) JOIN sizes USING (corpus_source)
        GROUP BY source, corpus_source, size
        HAVING count(DISTINCT old) > greatest(size / 4, if(size > 3, 3, 2));

        DELETE FROM links WHERE kind = {kind} AND a IN (
            SELECT clue FROM nodes JOIN trial USING (node) JOIN overmerged USING (source));
        SELECT DISTINCT corpus_source FROM overmerged ORDER BY 1
    """)
    return [corpus for (corpus,) in found.fetchall()]
