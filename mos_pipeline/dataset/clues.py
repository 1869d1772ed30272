"""What each row says about its source, and which of those clues are linked.

A row's clue is its content, else an id in its name, else the clip itself. The spelling of a clue
decides its split, so it must never change: a new way to recognise a source is a new link.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import pyarrow as pa
from duckdb.sqltypes import VARCHAR

from mos_pipeline.base import engine
from mos_pipeline.catalog import names
from mos_pipeline.catalog.scales import SCALE_CONVERSIONS
from mos_pipeline.corpus.shards import Shard, starts

OWN = "clip:"  # the prefix of a clip that is its own source, as nothing else is known about it
_BUILT_IN = list(SCALE_CONVERSIONS)
_MOST_WORDS = 16  # of a name, among which a content is looked for


class LinkKind(IntEnum):
    """Why two clues are linked. All but the first can be a coincidence."""

    SURE = 0  # one row has both, or rows have one hash, footage, content or distinctive name
    FOLDER = 1  # contents or references that differ in their folders
    NAMED = 2  # a content or reference that is the name of a clip, or lies in a name or content
    GENERIC = 3  # a name in two entries that only a number tells from other sources' clips


def create_clues(db: engine.Connection, shards: Sequence[Shard]) -> None:
    """The tables `clues`, by position, and `links`, from dedup's views and `decisions`.

    Dropped test rows follow the shards' rows, as one more entry, and have no winner. `clip_key`
    identifies a row from one build to the next, and `file_key` its video.
    """
    create_name_functions(db)
    create_dropped_tests(db, shards)
    columns = "position, input_split, src_sha256, content, reference, src, corpus_source"
    entries = ", ".join(engine.literal(shard.name) for shard in shards)
    db.execute(rf"""
        CREATE MACRO content_clue(corpus, name) AS CASE
            WHEN plain(name) IN {names.NO_CONTENT} THEN NULL
            WHEN is_number(name)
                THEN 'content:' || corpus || '/' || regexp_replace(name, '^0+(\d)|\.0+$', '\1', 'g')
            ELSE 'content:' || plain(name) END;

        CREATE VIEW clips AS
        SELECT {columns}, entry, coalesce(winner_position, position) AS winner
        FROM shard_rows LEFT JOIN (SELECT position, winner_position FROM decisions) USING (position)
        UNION ALL SELECT {columns}, {len(shards)}, NULL FROM dropped;

        CREATE TABLE contents AS
        SELECT *, content_clue(corpus_source, content) AS by_content
        FROM (SELECT DISTINCT corpus_source, content FROM clips);

        CREATE TABLE clues AS
        SELECT position, entry, winner, corpus_source, input_split, content, reference,
               hash([{entries}][entry + 1] || '/' || src) AS clip_key,
               if(src_sha256 IS NULL, NULL, hash(src_sha256)) AS file_key,
               {_id_in_name()} AS by_name, coalesce(by_content, by_name, reference) AS origin,
               coalesce(by_content, by_name, '{OWN}' || corpus_source || '/' || src) AS clue
        FROM clips LEFT JOIN contents USING (corpus_source, content);

        CREATE TABLE links AS
        SELECT {LinkKind.SURE} AS kind, clue AS a, by_name AS b FROM clues WHERE clue <> by_name
        UNION
        SELECT {LinkKind.SURE}, loser.clue, best.clue
        FROM clues AS loser JOIN clues AS best ON best.position = loser.winner
        WHERE loser.position <> loser.winner AND loser.clue <> best.clue;

        -- The names of originals, as a content or a reference gives them.
        CREATE TABLE originals AS
        SELECT *, stem(name) AS path FROM (
            SELECT DISTINCT corpus_source, clue, unnest([content, reference]) AS name
            FROM (SELECT DISTINCT corpus_source, clue, content, reference FROM clues
                  WHERE content IS NOT NULL OR reference IS NOT NULL))
        WHERE plain(name) NOT IN {names.NO_CONTENT}
    """)
    # `park` is `park.yuv` and `refs/park.yuv`, as a content, a reference or a name's id.
    for kind, spellings in ((LinkKind.SURE, "name, path"), (LinkKind.FOLDER, "base(path)")):
        keyed = f"""
            SELECT clue, content_clue(corpus_source, nfc_normalize(spelling)) AS key
            FROM (SELECT *, unnest([{spellings}]) AS spelling FROM originals)
            UNION ALL SELECT DISTINCT clue, by_name FROM clues WHERE by_name LIKE 'content:%'
        """
        _link(db, kind, keyed)
    _link_names(db)
    _link_contents_within(db, shards)
    _link_references(db, shards)
    if db.sql("FROM dropped WHERE src_sha256 IS NOT NULL LIMIT 1").fetchall():
        hashed = "clips SEMI JOIN dropped USING (src_sha256) JOIN clues USING (position)"
        _link(db, LinkKind.SURE, f"SELECT clue, src_sha256 AS key FROM {hashed}")


def create_dropped_tests(db: engine.Connection, shards: Sequence[Shard]) -> None:
    """The table `dropped`: the test rows that are not in `shard_rows`, at positions after those."""
    db.execute(f"""
        CREATE TABLE dropped AS
        SELECT {starts(shards)[-1] - 1} + row_number() OVER (ORDER BY entry, position, ledger_row)
                   AS position,
               entry, input_split, src_sha256, content, reference, coalesce(src, '') AS src,
               coalesce(corpus_source, corpus) AS corpus_source, video_path, pix_fmt,
               try_cast(width AS BIGINT) AS width, try_cast(height AS BIGINT) AS height,
               try_cast(framerate AS DOUBLE) AS framerate
        FROM (SELECT *, file_index::BIGINT AS entry, file_row_number AS ledger_row
              FROM {engine.parquet_scan(shard.drops for shard in shards)}
              UNION ALL BY NAME FROM excluded_rows)
        WHERE input_split = 'test'
    """)


def create_name_functions(db: engine.Connection) -> None:
    """Let queries spell names as `catalog.names` does, and contents as clues do."""

    def bare_name(files: pa.ChunkedArray, pattern: pa.ChunkedArray) -> pa.Array:
        return names.bare_names(files, pattern[0].as_py())

    options: dict[str, Any] = {"type": "arrow", "null_handling": "special"}
    db.create_function("stem", names.stems, [VARCHAR], VARCHAR, **options)
    db.create_function("bare_name", bare_name, [VARCHAR, VARCHAR], VARCHAR, **options)
    db.execute(r"""
        CREATE MACRO plain(name) AS regexp_replace(lower(name), '[^\pL\pN]', '', 'g');
        CREATE MACRO is_number(name) AS regexp_full_match(plain(name), '\d+');
        CREATE MACRO words(name) AS regexp_extract_all(name, '[\pL\pN]+');
        CREATE MACRO base(path) AS split_part(path, '/', -1)
    """)


def _link(db: engine.Connection, kind: LinkKind, keyed: str, *, having: str = "true") -> None:
    """Link the clues that the query `keyed` gives one key, if that key's rows meet `having`."""
    db.execute(f"""
        INSERT INTO links
        WITH keyed AS ({keyed}), hubs AS (
            SELECT key, min(clue) AS hub FROM keyed GROUP BY key
            HAVING min(clue) <> max(clue) AND {having})
        SELECT DISTINCT {kind}, clue, hub FROM keyed JOIN hubs USING (key) WHERE clue <> hub
    """)


def _link_names(db: engine.Connection) -> None:
    """Link the rows of two entries that share any spelling of a name, and clips to originals.

    This is wider than matching a file to its label, where a tie or another content is no match.
    """
    labels = db.sql(f"SELECT corpus_source FROM contents INTERSECT SELECT unnest({_BUILT_IN})")
    patterns = [SCALE_CONVERSIONS[label].bare_name for (label,) in labels.fetchall()]
    as_built_in = "".join(
        f""" UNION ALL SELECT position, entry, bare_name(src, {engine.literal(pattern)})
             FROM clips WHERE corpus_source NOT IN {_BUILT_IN}"""
        for pattern in filter(None, patterns)
    )
    db.execute(f"""
        CREATE VIEW paths AS SELECT position, entry, stem(src) AS path
        FROM (SELECT position, entry, src FROM clips {as_built_in}) WHERE src IS NOT NULL;

        -- Prefilter by a 64-bit hash: only file names that occur in two entries are compared.
        CREATE TABLE repeated_names AS
        SELECT key FROM (SELECT entry, hash(base(path)) AS key FROM paths
                         UNION ALL SELECT -1, hash(base(path)) FROM originals)
        GROUP BY key HAVING min(entry) <> max(entry)
    """)
    if not db.sql("FROM repeated_names LIMIT 1").fetchall():
        return
    db.execute(rf"""
        CREATE MACRO endings(parts) AS
            [array_to_string(parts[start:], '/') FOR start IN range(1, len(parts) + 1)];

        -- Each ending of a path, unless two paths of the entry have it. A built-in corpus numbers
        -- its clips within their folders.
        CREATE TABLE names AS
        SELECT entry, clue, origin, content, path, key FROM (
            SELECT *, unnest(endings(string_split(path, '/'))) AS key
            FROM (FROM paths WHERE hash(base(path)) IN (FROM repeated_names))
            JOIN clues USING (position, entry))
        WHERE key <> '' AND (key = path OR NOT (corpus_source IN {_BUILT_IN} AND is_number(key)))
        QUALIFY key = path OR min(path) OVER (PARTITION BY entry, key)
                              = max(path) OVER (PARTITION BY entry, key);

        CREATE MACRO letters(name) AS regexp_replace(name, '\PL', '', 'g');
        CREATE TABLE generic AS
        SELECT letters(key) FROM names WHERE origin IS NOT NULL GROUP BY entry, letters(key)
        HAVING min(origin) <> max(origin)
    """)
    in_two = "min(entry) <> max(entry)"
    with_content = """
        SELECT entry, clue, stem(content) || '/' || base(path) AS key FROM names
        WHERE content IS NOT NULL
        UNION ALL SELECT entry, clue, key FROM names WHERE letters(key) NOT IN (FROM generic)
    """
    _link(db, LinkKind.SURE, with_content, having=in_two)
    _link(db, LinkKind.GENERIC, "FROM names WHERE letters(key) IN (FROM generic)", having=in_two)
    # A bare number names a clip only if the clip has no content: both may just be counted from 1.
    db.execute(f"""
        INSERT INTO links
        SELECT DISTINCT {LinkKind.NAMED}, names.clue, original.clue
        FROM (SELECT *, unnest(endings(string_split(path, '/'))) AS key FROM originals)
            AS original JOIN names USING (key)
        WHERE names.clue <> original.clue AND (names.content IS NULL OR NOT is_number(name))
    """)


def _link_references(db: engine.Connection, shards: Sequence[Shard]) -> None:
    """Link the rows whose references have the same bytes."""
    hashed = [
        {"entry": entry, "name": name, "key": digest}
        for entry, shard in enumerate(shards)
        for name, digest in shard.joined.reference_digests.items()
    ]
    if hashed:
        db.register("hashed", pa.Table.from_pylist(hashed))
        named = "SELECT entry, clue, coalesce(reference, content) AS name FROM clues"
        _link(db, LinkKind.SURE, f"FROM ({named}) JOIN hashed USING (entry, name)")


def _link_contents_within(db: engine.Connection, shards: Sequence[Shard]) -> None:
    """Link a name such as `h264_park_low` to the longest other content among its words.

    The name is that of a clip with no source, of a clip whose content a pattern took from it, or
    of another corpus's content. Two that one corpus states, as `park` and `park_night`, stay apart.
    A content is also known without its tags: later words that most of its corpus's contents have,
    as `ref`, and numbers with a unit that several have, as `1080p`.
    """
    if not db.sql("FROM originals WHERE NOT is_number(base(path)) LIMIT 1").fetchall():
        return
    by_pattern = [at for at, shard in enumerate(shards) if shard.outcome.has_contents_by_pattern]
    db.execute(rf"""
        INSERT INTO links
        WITH stated AS (
            SELECT DISTINCT corpus_source, clue, base(path) AS name, plain(base(path)) AS key
            FROM originals WHERE NOT is_number(base(path))),
        parts AS (
            SELECT *, count(DISTINCT key) OVER (PARTITION BY corpus_source) AS size,
                   unnest(words(name)) AS word, generate_subscripts(words(name), 1) AS place
            FROM stated),
        untagged AS (
            SELECT clue, key AS whole, string_agg(word, '' ORDER BY place) AS bare FROM (
                FROM parts
                QUALIFY place = 1 OR count(DISTINCT key) OVER (PARTITION BY corpus_source, word)
                    <= if(regexp_matches(word, '^\d+\pL'), 1, greatest(2, size / 2)))
            GROUP BY clue, key, name, corpus_source),
        known AS (
            SELECT corpus_source, clue, key FROM stated UNION ALL SELECT NULL, clue, bare
            FROM untagged WHERE bare <> whole AND regexp_matches(bare, '\pL{{3}}')),
        named AS (
            SELECT corpus_source, clue, name, key AS whole FROM stated
            UNION ALL SELECT NULL, clue, base(path), NULL
            FROM paths JOIN clues USING (position, entry)
            WHERE (origin IS NULL AND corpus_source NOT IN {_BUILT_IN}) OR entry IN {by_pattern}),
        runs AS (
            SELECT *, unnest(flatten([
                [array_to_string(words[first:last], '') FOR last IN range(first, len(words) + 1)]
                FOR first IN range(1, len(words) + 1)])) AS key
            FROM (SELECT *, words(name)[:{_MOST_WORDS}] AS words FROM named)),
        found AS (
            SELECT runs.*, known.clue AS other, known.corpus_source AS its_corpus
            FROM runs JOIN known USING (key) WHERE runs.clue <> known.clue
                AND (key IS DISTINCT FROM whole OR its_corpus IS NULL)
                -- Labs count alike, so `ours_scene1` is not another's `scene1`.
                AND (whole IS NULL OR starts_with(whole, key) OR regexp_matches(key, '\D$'))),
        told_apart AS (SELECT whole, key FROM found WHERE corpus_source = its_corpus)
        SELECT DISTINCT {LinkKind.NAMED}, clue, max((len(key), other))[2]
        FROM found ANTI JOIN told_apart USING (whole, key) GROUP BY clue, name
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
