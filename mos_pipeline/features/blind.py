"""A shard's no-reference features: measuring them into the cache, and writing them from it."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from mos_pipeline.base.errors import Trouble
from mos_pipeline.base.statistics import Codes
from mos_pipeline.features.measuring import ShardVideos
from mos_pipeline.features.merging import arrow_columns
from mos_pipeline.store.files import LocalFile
from mos_pipeline.video.cache import PART_CLIPS, VideoCache, analyse_missing
from mos_pipeline.video.decoding import Analysis
from mos_pipeline.video.no_reference import COLUMNS, METHOD, backbone, weights
from mos_pipeline.video.no_reference.analysis import no_reference

_MOST_PARTS = 200  # each lists the whole folder again
_CLIPS_AT_ONCE = 8192  # in memory, and in a row group: about 100 MB


class BlindMeasurer:
    """Measures a shard's clips from their own pixels. `causes` says why a row has no features."""

    def __init__(self, videos: ShardVideos, setting: bool | str, others: Sequence[Analysis]):
        inputs = videos.inputs
        if isinstance(setting, str):
            given = inputs.require([setting], "Correct no_reference, or set it to true.")[0]
            digest, path = inputs.digests.of(given, "sha256"), given.local()
            backbone.require_fitting(path, setting)
            recorded = str(path.resolve()) if isinstance(given, LocalFile) else None
        else:
            path, digest, recorded = weights.find_weights(), weights.DIGEST, None
        self.record = {"backbone": digest, "backbone_method": METHOD, "backbone_path": recorded}
        self.analyses = [own := no_reference(path, digest), *others]
        self._inputs, self._cache = inputs, VideoCache(inputs.cache, own.name, own.method)

        self._videos, self.causes = videos.encodes, dict(videos.missing)
        self.is_settled = True  # False if a row failed that another run may yet measure.

    def parts(self, taken: set[int]) -> list[list[int]]:
        """The rows still to measure, in batches, but for those that are `taken` by other parts."""
        waiting = (row for row, video in self._videos.items() if self._cache.get(video) is None)
        rows = [row for row in waiting if row not in taken]
        size = max(PART_CLIPS, len(rows) // _MOST_PARTS)
        return [rows[at : at + size] for at in range(0, len(rows), size)]

    def measure(self) -> int:
        """Measure what the cache lacks, and return how many videos that took."""
        videos = self._videos
        count, failed = analyse_missing(self._inputs.cache, videos.values(), self.analyses)
        self.causes |= {
            row: failed[video].cause for row, video in videos.items() if video in failed
        }
        self.is_settled = all(error.lasting for error in failed.values())
        return count

    def widened(self, table: pa.Table, rows: Codes) -> Iterator[pa.Table]:
        """The table in slices, each with the features of its rows in the shard as more columns."""
        for start in range(0, len(rows), _CLIPS_AT_ONCE):
            batch = rows[start : start + _CLIPS_AT_ONCE].tolist()
            values = np.full((len(COLUMNS), len(batch)), np.nan, np.float32)
            for at, row in enumerate(batch):
                if row not in self.causes:
                    if not isinstance(stored := self._cache.get(self._videos[row]), bytes):
                        raise Trouble("The cache was cleared during the run. Run again.")
                    values[:, at] = np.frombuffer(stored, "<f4")
            columns = [*table.slice(start, len(batch)).columns, *arrow_columns(values)]
            yield pa.table(columns, names=[*table.column_names, *COLUMNS])
