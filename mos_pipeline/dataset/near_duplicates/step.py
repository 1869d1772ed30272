"""`near_duplicates`: the clips that show the same footage, and the links between their rows."""

import functools
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import BaseModel
from scipy.cluster.hierarchy import DisjointSet

from mos_pipeline.base import engine
from mos_pipeline.base.errors import Refusal, Trouble, did_you_mean
from mos_pipeline.base.outcome import Outcome, Records
from mos_pipeline.base.statistics import Codes
from mos_pipeline.catalog.names import AMBIGUOUS, NameIndex
from mos_pipeline.corpus.shards import Shard, create_shard_rows, upstream_shards
from mos_pipeline.dataset.clues import create_dropped_tests
from mos_pipeline.dataset.near_duplicates import search
from mos_pipeline.dataset.near_duplicates.fingerprint import FINGERPRINT, FRAME
from mos_pipeline.dataset.sources import source_codes
from mos_pipeline.manifest import Corpus
from mos_pipeline.store import seals
from mos_pipeline.store.cache import Cache
from mos_pipeline.store.inputs import Inputs
from mos_pipeline.store.names import DECISIONS, FOOTAGE_LINKS
from mos_pipeline.store.step import Work
from mos_pipeline.store.tables import describe_parquet, write_rows
from mos_pipeline.video.cache import VideoCache, VideoFile, analyse_missing, frame_at, video_files
from mos_pipeline.video.decoding import RAW_FIELDS

_PAIRS = "near_duplicates.parquet"
_PAIR = pa.struct(
    dict.fromkeys(["corpus_a", "src_a", "corpus_b", "src_b"], pa.string())
    | {"similarity": pa.float64(), "mirrored": pa.bool_()}
    | dict.fromkeys(["start_a", "end_a", "start_b", "end_b"], pa.float64())
)
_POSITIONS = pa.struct({"position_a": pa.int64(), "position_b": pa.int64()})
_UNDECODABLE, _UNDECODABLE_COLUMNS = "undecodable.csv", ["corpus", "src", "video_path", "cause"]
_PAIRS_SHOWN, _FILES_SHOWN = 50, 10


class ShownClip(BaseModel):
    """One side of a `JoiningPair`."""

    corpus: str
    src: str
    thumbnail: str  # the frame that matched: a JPEG of at most 160 pixels a side, in base64
    seconds: float  # its time


class JoiningPair(BaseModel):
    """Two clips whose match joined two sources, or would have without `not_same`."""

    a: ShownClip
    b: ShownClip
    similarity: float
    mirrored: bool


class NearDuplicatesOutcome(Outcome):
    """The pairs that a person should check."""

    joining: list[JoiningPair] = []  # the least similar, which come first
    joining_total: int = 0
    overruled: list[JoiningPair] = []  # the most similar, which come first
    overruled_total: int = 0


class _Side(NamedTuple):
    """A row's video, and the times of its first, last and closest frames that match."""

    content: str
    start: float
    end: float
    closest: float


class FootageLink(NamedTuple):
    """Two rows, by their positions, whose videos show the same footage."""

    a: int
    b: int
    similarity: float
    mirrored: bool = False
    sides: tuple[_Side, ...] = ()  # a's and b's


def compute(
    work: Work, entries: Mapping[str, Corpus], not_same: Sequence[Sequence[str]]
) -> NearDuplicatesOutcome:
    """Fingerprint the videos of these entries, and publish the pairs that match."""
    shards, cache = upstream_shards(work), work.inputs.cache
    sources = source_codes(shards, work.published(DECISIONS), work.scratch)
    table = _rows_with_videos(work, shards)
    apart, rows = _sources_kept_apart(not_same, table, sources), table.to_pylist()
    names = {row["winner"]: (row["winner_corpus"], row["winner_src"]) for row in rows}

    videos = _videos(work.inputs, rows, entries)
    contents = [seals.fingerprint(each.digest, repr(each.raw)) for each in videos]
    files = dict(zip(contents, videos, strict=True))
    decoded, errors = analyse_missing(cache, files.values(), [FINGERPRINT])
    work.is_provisional = not all(error.lasting for error in errors.values())
    winners, failed = defaultdict(list), []
    for row, content in zip(rows, contents, strict=True):
        if error := errors.get(files[content]):
            failed.append({key: row.get(key, error.cause) for key in _UNDECODABLE_COLUMNS})
        else:
            winners[content].append(row["winner"])
    links = _find_links(cache, files, winners)
    standing, joining = join_sources(links, sources, apart)
    overruled = sorted(set(links) - set(standing), key=lambda link: (-link.similarity, link))

    pairs = [
        (*names[a], *names[b], similarity, mirrored, one.start, one.end, other.start, other.end)
        for a, b, similarity, mirrored, (one, other) in standing
    ]
    pq.write_table(pa.table(pa.array(pairs, _PAIR)), staged := work.stage(_PAIRS))
    positions = pa.array([link[:2] for link in standing], _POSITIONS)
    pq.write_table(pa.table(positions), work.stage(FOOTAGE_LINKS))
    write_rows(work.stage(_UNDECODABLE), _UNDECODABLE_COLUMNS, map(dict.values, failed))

    def clip(winner: int, side: _Side) -> ShownClip:
        (corpus, src), picture = names[winner], frame_at(cache, files[side.content], side.closest)
        return ShownClip(corpus=corpus, src=src, thumbnail=picture or "", seconds=side.closest)

    def shown(link: FootageLink) -> JoiningPair:
        a, b = map(clip, (link.a, link.b), link.sides)
        return JoiningPair(a=a, b=b, similarity=link.similarity, mirrored=link.mirrored)

    outcome = NearDuplicatesOutcome(
        joining=list(map(shown, joining[:_PAIRS_SHOWN])),
        joining_total=len(joining),
        overruled=list(map(shown, overruled[:_PAIRS_SHOWN])),
        overruled_total=len(overruled),
        tables={"undecodable": failed[:_FILES_SHOWN]},
        counters={
            "videos_searched": len(winners),
            "sources_joined": len(joining),
            "pairs_overruled": len(overruled),
            "clips_undecodable": len(failed),
        },
    )
    outcome.history.counters["videos_fingerprinted_now"] = decoded
    if failed:
        outcome.warnings.append(
            f"{len(failed):,} of {len(rows):,} videos cannot be decoded. They keep their rows, but "
            f"copies of them are not found. All are in {_UNDECODABLE}. The first is "
            f"{failed[0]['video_path']}: {failed[0]['cause']}"
        )
    return describe_parquet(staged, outcome)


def _rows_with_videos(work: Work, shards: Sequence[Shard]) -> pa.Table:
    """Every row that has a video, with the position and name of the row that won its dedup.

    Dedup's losers count, as the winner may have no video. So do dropped test rows, as copies of
    their footage still belong in test.
    """
    entries = ", ".join(engine.literal(shard.name) for shard in shards)
    with engine.connect(work.scratch) as db:
        create_shard_rows(db, shards)
        create_dropped_tests(db, shards)
        return db.sql(f"""
            SELECT position, [{entries}][entry + 1] AS entry, corpus_source AS corpus, own.src,
                   content, video_path, {", ".join(RAW_FIELDS)},
                   coalesce(winner_position, position) AS winner,
                   coalesce(winner_corpus, corpus_source) AS winner_corpus,
                   coalesce(winner_src, own.src) AS winner_src
            FROM (FROM shard_rows UNION ALL BY NAME FROM dropped) AS own
            LEFT JOIN {engine.parquet_scan([work.published(DECISIONS)])} USING (position)
            WHERE video_path IS NOT NULL ORDER BY position
        """).to_arrow_table()


def _videos(inputs: Inputs, rows: Records, entries: Mapping[str, Corpus]) -> list[VideoFile]:
    """Each row's video."""
    files = {file.name: file for each in entries.values() for file in inputs.tree(each.clips or "")}
    found = ((files[row["video_path"]], row, dict(entries[row["entry"]].raw)) for row in rows)
    return [*video_files(inputs, dict(enumerate(found))).values()]


def _find_links(
    cache: Cache, files: Mapping[str, VideoFile], rows: Mapping[str, Sequence[int]]
) -> list[FootageLink]:
    """Links for matching videos, and for rows that share one. `rows` lists each video's rows."""
    fingerprints = VideoCache(cache, FINGERPRINT.name, FINGERPRINT.method)

    def load(content: str) -> np.ndarray:
        if not isinstance(stored := fingerprints.get(files[content]), bytes):
            raise Trouble(f"The cache in {cache.folder} was cleared during the run. Run again.")
        return np.frombuffer(stored, FRAME)

    def side(content: str, frames: Sequence[int] = (0, -1, 0)) -> _Side:
        seconds = load(content)["seconds"].tolist() or [0.0]  # a flat clip has none
        return _Side(content, *(round(seconds[at], 3) for at in frames))

    # Building on the last search saves time, and changes no result.
    shelf = VideoCache(cache, "search", search.METHOD, FINGERPRINT.method).shelf
    earlier = search.Search(*json.loads(shelf.get("last") or "[]"))
    found = search.search(rows, lambda content: load(content)["codes"], earlier)
    shelf.put("last", json.dumps(found).encode())

    links = [
        FootageLink(first, row, 1.0, sides=(side(content),) * 2)
        for content, (first, *others) in rows.items()
        for row in others
    ]
    for one, other, how in found.matches:
        sides = sorted(map(side, (one, other), how.frames), key=lambda each: rows[each.content][0])
        a, b = (rows[each.content][0] for each in sides)
        links.append(FootageLink(a, b, how.similarity, how.mirrored, tuple(sides)))
    closest = {(link.a, link.b): link for link in sorted(links) if link.a != link.b}
    return list(closest.values())


def _sources_kept_apart(
    not_same: Sequence[Sequence[str]], rows: pa.Table, sources: Codes
) -> list[tuple[int, int]]:
    """The pairs of sources that `not_same` names. A clip goes by its own name or its winner's."""
    own = rows.select(["position", "entry", "corpus", "src", "content"])
    listed = rows.select(["position", "winner_corpus", "winner_corpus", "winner_src", "content"])
    rows = pa.concat_tables([own, listed.rename_columns(own.column_names)])

    @functools.cache
    def clips_of(corpus: str) -> tuple[pa.Table, NameIndex]:
        its = rows.filter((pc.field("corpus") == corpus) | (pc.field("entry") == corpus))
        return its, NameIndex(its["src"].combine_chunks(), its["content"].combine_chunks(), corpus)

    def source(name: str) -> int:
        corpus, _, clip = name.partition("/")
        its, index = clips_of(corpus)
        if (at := index.find(pa.array([clip]))[0]) < 0:
            hint = "" if len(its) else did_you_mean(corpus, pc.unique(rows["corpus"]).to_pylist())
            raise Refusal(
                f"near_duplicates.not_same: '{name}' matches "
                f"{'several clips' if at == AMBIGUOUS else 'no clip'} with a video. Write "
                f"corpus/src as in near_duplicates.parquet, or remove the pair.{hint}"
            )
        return sources[its["position"][at].as_py()]

    apart = [(source(first), source(second)) for first, second in not_same]
    for (first, second), (one, other) in zip(not_same, apart, strict=True):
        if one == other:
            raise Refusal(
                f"near_duplicates.not_same: '{first}' and '{second}' are one source by their "
                "content, names or hashes. Correct those, or remove the pair."
            )
    return apart


def join_sources(
    links: Sequence[FootageLink], sources: Codes, apart: Sequence[tuple[int, int]]
) -> tuple[list[FootageLink], list[FootageLink]]:
    """Returns the links that are kept; and those that joined two sources, weakest first.

    Links are added strongest first, skipping any that would connect two sources that are `apart`.
    So each copy stays with the side that it is more like, and no chain of links joins the two.
    """
    groups = DisjointSet(sources[row] for link in links for row in (link.a, link.b))
    apart = [pair for pair in apart if all(source in groups for source in pair)]
    standing, joining = [], []
    for link in sorted(links, key=lambda link: (-link.similarity, link)):
        ends = {groups[sources[link.a]], groups[sources[link.b]]}
        if len(ends) == 1 or all(ends != {groups[one], groups[other]} for one, other in apart):
            standing.append(link)
            if groups.merge(sources[link.a], sources[link.b]):
                joining.append(link)
    return sorted(standing), joining[::-1]
