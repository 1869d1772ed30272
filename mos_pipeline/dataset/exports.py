"""The training set in the forms that trainers load with no glue."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.outcome import Outcome
from mos_pipeline.dataset.examples import Clips, upstream_clips
from mos_pipeline.features.merging import arrow_columns
from mos_pipeline.store.s3 import SCHEME
from mos_pipeline.store.step import Work
from mos_pipeline.store.tables import parquet_writer

_ROWS_AT_ONCE = 2**14  # each may have thousands of features
_HUGGING_FACE_SPLITS = {"train": "train", "val": "validation", "test": "test"}
_CARD = """\
---
configs:
- config_name: default
  data_files:
{files}---

# Video quality training set

Written by mos-pipeline. `mos` is on 0-100, and no `source_id` is in two splits. Each corpus keeps
its makers' terms; `corpus_source` says which a row comes from.
"""


def compute(work: Work, form: str) -> Outcome:
    """Write the folder `export/<form>`."""
    return (_dover if form == "dover" else _hugging_face)(work, upstream_clips(work))


def _hugging_face(work: Work, clips: Clips) -> Outcome:
    """A Parquet file for each split, with each clip's mean features, and the card that lists them.

    Parquet, because the JSON reader of `datasets` fails on a column that starts with nulls.
    """
    features = [name for name in clips.features if name not in clips.columns]
    files = filter(None, (shard.clip_features for shard in clips.shards))
    is_double = any(pa.float64() in pq.read_schema(file).types for file in files)
    values = clips.values(features, np.float64 if is_double else np.float32)
    kind = pa.from_numpy_dtype(values.dtype)
    schema = pa.schema([*pq.read_schema(clips.table), *((name, kind) for name in features)])
    outcome, listed = Outcome(rows=len(clips)), ""
    for split, name in _HUGGING_FACE_SPLITS.items():
        chosen = clips.in_split(split)
        outcome.counters[f"rows_{split}"] = int(chosen.sum())
        if not chosen.any():
            outcome.warnings.append(f"There is no {name} split, because no clip is in it.")
            continue
        with parquet_writer(work.stage(f"export/huggingface/{name}.parquet"), schema) as writer:
            start = 0
            for batch in pq.ParquetFile(clips.table).iter_batches(_ROWS_AT_ONCE):
                rows = slice(start, start := start + len(batch))
                columns = dict(zip(batch.column_names, batch.columns, strict=True))
                columns |= zip(features, arrow_columns(values[rows].T.copy()), strict=True)
                if "video_path" in columns:
                    columns["video_path"] = _absolute(columns["video_path"], work.inputs.folder)
                writer.write(pa.table(columns, schema).filter(chosen[rows]))
        listed += f"  - {{split: {name}, path: {name}.parquet}}\n"
    card = work.stage("export/huggingface/README.md")
    card.write_text(_CARD.format(files=listed), encoding="utf-8", newline="\n")
    return outcome


def _dover(work: Work, clips: Clips) -> Outcome:
    """A list of `path, duration, fps, mos` for each split; -1 is an unknown duration or rate."""
    paths = _absolute(clips.column("video_path"), work.inputs.folder)
    has_video = np.array([path is not None for path in paths])
    if not has_video.any():
        raise Refusal(
            "No clip has a video, so the DOVER lists would be empty. Give an entry under corpora "
            "its folder of `clips`, or remove dover from `exports`."
        )
    if broken := [path for path in paths if path and not set(path).isdisjoint(",\r\n")]:
        raise Refusal(
            f"{len(broken):,} paths hold a comma or a line break, at which DOVER and FAST-VQA "
            f"would cut them: {some(map(repr, broken), 3)}. For a folder, give `clips` the "
            "absolute path of a link to it; for a file, rename it and its label, or `exclude` it."
        )
    numbers = np.nan_to_num(clips.values(["duration_s", "framerate", "mos"]), nan=-1)
    outcome = Outcome(rows=has_video.sum(), counters={"clips_without_video": (~has_video).sum()})
    for split in _HUGGING_FACE_SPLITS:
        chosen = np.flatnonzero(clips.in_split(split) & has_video)
        lines = (", ".join(map(str, [paths[at], *numbers[at].tolist()])) + "\n" for at in chosen)
        work.stage(f"export/dover/{split}.txt").write_bytes("".join(lines).encode())
        outcome.counters[f"rows_{split}"] = len(chosen)
        if not len(chosen):
            outcome.warnings.append(f"{split}.txt is empty: no clip in that split has a video.")
    if odd := [p for p in paths if p and (p.startswith(SCHEME) or p.lower().endswith(".yuv"))]:
        outcome.warnings.append(
            f"These loaders decode local container files, so {len(odd):,} raw or remote videos "
            f"need converting or a backend of their own: {some(odd, 3)}."
        )
    return outcome


def _absolute(paths: pa.Array, folder: Path) -> list[str | None]:
    """Links are not followed, so that one can stand in for a folder with an awkward name."""
    return [
        str(folder / os.path.expanduser(path)) if path and not path.startswith(SCHEME) else path  # noqa: PTH111
        for path in paths.to_pylist()
    ]
