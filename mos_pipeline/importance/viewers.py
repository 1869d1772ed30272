"""`target: mos`: frames pooled into clips, and joined to the scores that viewers gave."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from mos_pipeline.base import engine
from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.outcome import Outcome
from mos_pipeline.base.text import VIDEO_SUFFIX
from mos_pipeline.features.frames import Frames


@dataclass(frozen=True)
class UnifiedCorpus:
    rows: Path
    decisions: Path  # so that a clip is also found under a name that lost dedup


def join_viewers(frames: Frames, corpus: UnifiedCorpus, scratch: Path, outcome: Outcome) -> Frames:
    """One row for each rated clip: the mean of its frames' features, then its score."""
    clips = frames.labels.get("clip", pa.nulls(len(frames.values), pa.string()).dictionary_encode())
    named = np.flatnonzero(clips.is_valid())
    codes, names = clips.indices.take(named).to_numpy(), clips.dictionary
    counts = np.bincount(codes, minlength=len(names))
    means = [np.bincount(codes, column[named], len(names)) / counts for column in frames.values.T]

    found = _scores(names, corpus, scratch)
    matched = found["clip"].to_numpy()
    unmatched = names.take(np.setdiff1d(np.arange(len(names)), matched)).to_pylist()
    if not len(matched):
        raise Refusal(
            f"None of the table's clips ({some(unmatched)}) is in the unified corpus. Name the "
            "column that holds the corpus's src with `clip`."
        )
    outcome.counters |= {
        "clips_in": len(names),
        "clips_matched": len(matched),
        "clips_unmatched": len(unmatched),
        "clips_rated_twice": int((found["ratings"].to_numpy() > 1).sum()),
    }
    outcome.facts["join_coverage"] = len(matched) / len(names)
    outcome.facts["join_rule"] = "a clip that several corpora rate takes the mean of their scores"
    outcome.tables["unmatched"] = [{"clip": name} for name in unmatched]
    if unmatched:
        outcome.warnings.append(
            f"{len(unmatched):,} of {len(names):,} clips have no score: {some(unmatched)}."
        )
    first_frames = named[np.unique(codes, return_index=True)[1]][matched]
    values = np.column_stack([*(mean[matched] for mean in means), found["mos"].to_numpy()])
    labels = {role: column.take(first_frames) for role, column in frames.labels.items()}
    return replace(frames, values=values, labels=labels)


def _scores(names: pa.Array, corpus: UnifiedCorpus, scratch: Path) -> pa.Table:
    """The score of each clip whose name is a `src`: exactly, or else but for a video extension."""
    with engine.connect(scratch) as db:
        db.register("clips", pa.table({"clip": np.arange(len(names)), "name": names}))
        db.execute(
            f"CREATE MACRO stem(name) AS regexp_replace(name, {engine.literal(VIDEO_SUFFIX)}, '')"
        )
        return db.sql(f"""
            WITH rated AS (
                SELECT src, mos FROM {engine.parquet_scan([corpus.rows])}
                UNION ALL
                SELECT DISTINCT src, winner_mos FROM {engine.parquet_scan([corpus.decisions])}
                WHERE src <> winner_src
            ), matches AS (
                SELECT clip, mos FROM rated JOIN clips ON stem(src) = stem(name)
                WHERE src = name OR src = stem(name) OR stem(src) = name
                QUALIFY (src = name) = max(src = name) OVER (PARTITION BY clip)
            )
            SELECT clip, list_avg(list(mos ORDER BY mos)) AS mos, count(*) AS ratings
            FROM matches GROUP BY clip ORDER BY clip
        """).to_arrow_table()
