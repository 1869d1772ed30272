"""An entry's features as two files: every frame, and each clip's means."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mos_pipeline.base.statistics import Codes, Floats
from mos_pipeline.features.spool import WHOLE_CLIP, Chunk
from mos_pipeline.readers import cells


def write_features(
    chunks: Iterable[Chunk], names: Sequence[str], clips: pa.Array, target: Path
) -> Floats:
    """Write the frames, and return a row of means for each clip: over its finite values."""
    columns = [("src", pa.string()), ("frame", pa.int64()), *((name, "double") for name in names)]
    means = np.full((len(clips), len(names)), np.nan)
    with pq.ParquetWriter(target, pa.schema(columns), use_dictionary=["src"]) as writer:
        for chunk in chunks:
            frames = pa.array(chunk.frames, mask=chunk.frames == WHOLE_CLIP)
            arrays = [clips.take(chunk.rows), frames, *map(cells.nullable, chunk.values.T)]
            writer.write(pa.table(arrays, schema=writer.schema))
            rows, starts = np.unique(chunk.rows, return_index=True)
            means[rows] = _means(chunk, starts)
    return means


def write_means(means: Floats, names: Sequence[str], target: Path) -> None:
    """Write the means of the clips that have any, by their `row` in the shard."""
    rows = np.flatnonzero(~np.isnan(means).all(axis=1))
    table = pa.table([rows, *map(cells.nullable, means[rows].T)], names=["row", *names])
    pq.write_table(table, target, use_dictionary=False)


def _means(chunk: Chunk, starts: Codes) -> Floats:
    """A value for the whole clip counts only where the clip has no frames of that feature."""
    is_whole = (chunk.frames == WHOLE_CLIP)[:, None]
    counted = np.isfinite(chunk.values) & ~is_whole
    counts = np.add.reduceat(counted, starts, dtype=np.intp)
    totals = np.add.reduceat(np.where(counted, chunk.values, 0), starts)
    whole = chunk.values[starts]
    whole = np.where(is_whole[starts] & np.isfinite(whole), whole, np.nan)
    return np.where(counts > 0, totals / np.maximum(counts, 1), whole)
