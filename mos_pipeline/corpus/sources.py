"""Which clips come from the same source video."""

import numpy as np
import pyarrow as pa
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from mos_pipeline.base import engine
from mos_pipeline.catalog.scales import SCALE_CONVERSIONS
from mos_pipeline.readers import cells

# A clip that nothing else is known about is its own source, under this prefix.
OWN = "clip:"
_NO_CONTENT = "('', 'na', 'nan', 'null', 'none', 'unknown')"


def create_sourced_rows(db: engine.Connection) -> None:
    """The table `sourced`: `shard_rows`, each with its `winner` and its `source_id`.

    A row has up to two clues to its source: its content, and an id in its name. Clues are joined
    when one row has both, or when dedup merged two rows. The least clue names the source, so an
    id depends only on the rows that share it.
    """
    db.execute(f"""
        CREATE MACRO plain(name) AS regexp_replace(lower(name), '[^\\pL\\pN]', '', 'g');
        CREATE MACRO content_clue(corpus, name) AS CASE
            WHEN plain(name) IN {_NO_CONTENT} THEN NULL
            WHEN regexp_full_match(plain(name), '\\d+')
                THEN 'content:' || corpus || '/'
                     || regexp_replace(name, '^0+(\\d)|\\.0+$', '\\1', 'g')
            ELSE 'content:' || plain(name) END;

        CREATE TABLE clues AS
        SELECT position, coalesce(winner_position, position) AS winner, corpus_source, input_split,
               content_clue(corpus_source, content) AS by_content, {_id_in_name()} AS by_name,
               coalesce(by_content, by_name, '{OWN}' || corpus_source || '/' || src) AS clue
        FROM shard_rows LEFT JOIN (SELECT position, winner_position FROM decisions) USING (position)
    """)
    links = db.sql("""
        SELECT clue, by_name FROM clues WHERE clue <> by_name
        UNION
        SELECT loser.clue, best.clue
        FROM clues AS loser JOIN clues AS best ON best.position = loser.winner
        WHERE loser.position <> loser.winner AND loser.clue <> best.clue
    """).to_arrow_table()
    db.register("linked", _components(links.column(0), links.column(1)))
    db.execute(f"""
        CREATE TABLE sourced AS
        SELECT position, winner, corpus_source, input_split, coalesce(least_clue, clue) AS source_id
        FROM clues LEFT JOIN (
            SELECT clue, first(clue) OVER (
                PARTITION BY component ORDER BY starts_with(clue, '{OWN}'), clue) AS least_clue
            FROM linked
        ) USING (clue);
        DROP TABLE clues
    """)


def _id_in_name() -> str:
    """SQL for the id that a built-in corpus puts in its clips' names."""
    cases = []
    for label, corpus in SCALE_CONVERSIONS.items():
        for namespace, pattern in corpus.sources:
            found = f"regexp_extract(src, {engine.literal(pattern)}, 1)"
            clue = f"plain({found})" if namespace == "content" else found
            cases.append(
                f"WHEN corpus_source = '{label}' AND {found} <> '' THEN '{namespace}:' || {clue}"
            )
    return f"CASE {' '.join(cases)} END"


def _components(first: pa.ChunkedArray, second: pa.ChunkedArray) -> pa.Table:
    codes, clues = cells.codes(pa.chunked_array(first.chunks + second.chunks, pa.string()))
    ends = codes[: len(first)], codes[len(first) :]
    graph = sparse.coo_array((np.ones(len(first)), ends), shape=(len(clues), len(clues)))
    return pa.table({"clue": clues, "component": connected_components(graph, directed=False)[1]})
