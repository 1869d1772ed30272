"""An entry's features as two files: every frame, and each clip's means."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mos_pipeline.base.errors import some
from mos_pipeline.base.statistics import Codes, Floats
from mos_pipeline.features.spool import WHOLE_CLIP, Chunk
from mos_pipeline.readers import cells


def write_features(
    chunks: Iterable[Chunk], names: Sequence[str], clips: pa.Array, target: Path
) -> tuple[Floats, dict[int, str]]:
    """Write the frames. Returns a row of means for each clip, and why any were withheld."""
    columns = [("src", pa.string()), ("frame", pa.int64()), *((name, "double") for name in names)]
    means = np.full((len(clips), len(names)), np.nan)
    causes = {}
    with pq.ParquetWriter(target, pa.schema(columns), use_dictionary=["src"]) as writer:
        for chunk in chunks:
            frames = pa.array(chunk.frames, mask=chunk.frames == WHOLE_CLIP)
            arrays = [clips.take(chunk.rows), frames, *map(cells.nullable, chunk.values.T)]
            writer.write(pa.table(arrays, schema=writer.schema))
            rows, starts = np.unique(chunk.rows, return_index=True)
            is_cut = _stops_early(chunk, starts)
            means[rows] = np.where(is_cut, np.nan, _means(chunk, starts))
            for at in np.flatnonzero(is_cut.any(axis=1)):
                causes[int(rows[at])] = (
                    f"The frames of {some(np.array(names)[is_cut[at]])} stop before those of its "
                    "other features, so a log is cut short. Write it again."
                )
    return means, causes


def write_means(means: Floats, names: Sequence[str], target: Path) -> None:
    """Write the means of the clips that have any, by their `row` in the shard."""
    rows = np.flatnonzero(~np.isnan(means).all(axis=1))
    table = pa.table([rows, *map(cells.nullable, means[rows].T)], names=["row", *names])
    pq.write_table(table, target, use_dictionary=False)


def _stops_early(chunk: Chunk, starts: Codes) -> cells.Mask:
    """For each clip and feature, whether frames are missing at the end beyond any subsampling."""
    given = ~np.isnan(chunk.values) & (chunk.frames != WHOLE_CLIP)[:, None]
    counts = np.add.reduceat(given, starts, dtype=np.intp)
    last = np.maximum.reduceat(given * chunk.frames[:, None], starts)
    step = np.maximum(np.ceil(last / np.maximum(counts - 1, 1)), 1)
    return (counts > 0) & (last.max(axis=1, initial=0, keepdims=True) - last > step)


def _means(chunk: Chunk, starts: Codes) -> Floats:
    """A value for the whole clip counts only where the clip has no frames of that feature."""
    is_whole = (chunk.frames == WHOLE_CLIP)[:, None]
    counted = np.isfinite(chunk.values) & ~is_whole
    counts = np.add.reduceat(counted, starts, dtype=np.intp)
    totals = np.add.reduceat(np.where(counted, chunk.values, 0), starts)
    whole = chunk.values[starts]
    whole = np.where(is_whole[starts] & np.isfinite(whole), whole, np.nan)
    return np.where(counts > 0, totals / np.maximum(counts, 1), whole)
