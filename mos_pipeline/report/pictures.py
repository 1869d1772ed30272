"""Pictures of the clips on which a model or metric is most wrong."""

import pyarrow.compute as pc
import pyarrow.parquet as pq

from mos_pipeline.base.outcome import Records
from mos_pipeline.store.names import UNIFIED_PARQUET
from mos_pipeline.store.step import Work
from mos_pipeline.video.cache import frame_at, video_files
from mos_pipeline.video.decoding import RAW_FIELDS


def add_pictures(work: Work, clips: Records) -> None:
    """Give each clip that has a video a `picture`: the frame after a second, past any fade."""
    is_wanted = pc.field("src").isin([clip["src"] for clip in clips])
    columns = ["corpus_source", "src", "video_path", *RAW_FIELDS]
    rows = pq.read_table(work.published(UNIFIED_PARQUET), columns=columns, filters=is_wanted)
    named = {(row["corpus_source"], row["src"]): row for row in rows.to_pylist()}
    found = {
        at: (file, row)
        for at, clip in enumerate(clips)
        if (row := named[clip["corpus"], clip["src"]])["video_path"]
        for file in work.inputs.find(row["video_path"])
    }
    for at, video in video_files(work.inputs, found).items():
        clips[at]["picture"] = frame_at(work.inputs.cache, video, 1)
