"""A shard's videos, and each against its reference: finding the pairs, and caching their VMAF."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.parallel import log, with_progress
from mos_pipeline.catalog.names import AMBIGUOUS
from mos_pipeline.features import FeaturesOutcome
from mos_pipeline.features.originals import find_references
from mos_pipeline.features.provenance import MeasuredWith
from mos_pipeline.manifest import Corpus, Measure
from mos_pipeline.readers import cells
from mos_pipeline.store.names import shard_files
from mos_pipeline.store.step import Work
from mos_pipeline.video import vmaf
from mos_pipeline.video.cache import PART_CLIPS, VideoCache, VideoFile, on_local_copies, video_files
from mos_pipeline.video.decoding import RAW_FIELDS, Analysis, Video, VideoError
from mos_pipeline.video.libvmaf import VmafSettings, libvmaf_version

_COLUMNS = ["video_path", "reference", "content", *RAW_FIELDS]


class ShardVideos:
    """The videos of a shard's `rows`, or of all. `missing` says why a row has none."""

    def __init__(self, work: Work, name: str, entry: Corpus, rows: list[int] | None) -> None:
        self.name, self.entry, self.inputs = name, entry, work.inputs
        self.shard = pq.read_table(work.published(shard_files(name)[0]), columns=_COLUMNS)
        rows = rows or list(range(len(self.shard)))
        self.clips = dict(zip(rows, self.shard.take(rows).to_pylist(), strict=True))
        files = {file.name: file for file in work.inputs.tree(entry.clips or "")}
        found = {
            row: (files[clip["video_path"]], clip, dict(entry.raw))
            for row, clip in self.clips.items()
            if clip["video_path"] in files
        }
        self.encodes = video_files(work.inputs, found)
        cause = f"No one file in {entry.clips} has its name. Add or rename its video."
        self.missing = dict.fromkeys(self.clips.keys() - found.keys(), cause)


class Measurer:
    """Measures a shard's clips, by row. `causes` says why the others have no measurement."""

    def __init__(self, videos: ShardVideos, measure: Measure, analyses: Sequence[Analysis]) -> None:
        self._name, self._inputs, self._analyses = videos.name, videos.inputs, analyses
        features = tuple(sorted(measure.features or ()))
        self._settings = VmafSettings(measure.model, measure.size, features)
        self._sizes: set[str] = set()
        method = "vmaf", vmaf.METHOD, astuple(self._settings)
        self._cache = VideoCache(self._inputs.cache, *method, uses_rate=False)
        self.causes = dict(videos.missing)
        self.is_settled = True  # False if `results` met a row that another run may yet measure.
        references = self._find_references(videos)
        self._pairs = {row: (videos.encodes[row], each) for row, each in references.items()}

    def parts(self) -> list[list[int]]:
        """The rows still to measure, in batches that keep a reference's encodes together."""
        waiting: dict[object, int] = {}
        for row, pair in sorted(self._pairs.items(), key=lambda item: item[1][1].file.name):
            if self._cache.get(*pair) is None:
                waiting.setdefault(self._cache.key(*pair), row)
        rows = list(waiting.values())
        return [rows[at : at + PART_CLIPS] for at in range(0, len(rows), PART_CLIPS)]

    def measure(self) -> int:
        """Measure what the cache lacks, keep each result at once, and return how many."""
        rows = [row for part in self.parts() for row in part]
        if rows:
            log.info("%s: measuring %d of %d clips", self._name, len(rows), len(self._pairs))
        results = on_local_copies([self._pairs[row] for row in rows], self._run)
        for at, result in with_progress(results, f"{self._name}: clips measured", total=len(rows)):
            if isinstance(kept := self._keep(result, *self._pairs[rows[at]]), VideoError):
                self.causes[rows[at]] = kept.cause
        return len(rows)

    def results(self) -> Iterator[tuple[int, pa.Table]]:
        """The frames of each row that has been measured, in order."""
        for row, pair in self._pairs.items():
            if (cached := self._cache.get(*pair)) is None:
                self.is_settled = False
                self.causes.setdefault(row, "It could not be measured this time. Run again.")
            elif isinstance(cached, VideoError):
                self.causes[row] = f"{cached.cause} Its reference was {pair[1].file.name}."
            else:
                frames = pa.ipc.open_stream(cached).read_all()
                self._sizes.add(frames.schema.metadata[b"size"].decode())
                yield row, frames

    def describe(self, outcome: FeaturesOutcome) -> None:
        """Record how the clips that `results` gave were measured."""
        model, sizes = self._settings.model, sorted(self._sizes)
        outcome.measured_with = MeasuredWith(
            vmaf_model=model, size=self._settings.size, vmaf_sizes=sizes, vmaf_method=vmaf.METHOD
        )
        outcome.facts |= {"vmaf_model": model, "vmaf_size": some(sizes)}
        outcome.facts["libvmaf_version"] = libvmaf_version()
        outcome.reference_digests = self._digests
        if outcome.measured_with.has_unlike_sizes:
            outcome.warnings.append(
                f"The references have several sizes ({some(sizes)}), and VMAF depends on the size. "
                "If viewers saw all clips at one size, state it, as in measure: {size: 1920x1080}."
            )

    def _run(self, part: list[list[Video]]) -> Iterator[tuple[int, vmaf.Measurement | VideoError]]:
        pairs, scratch = [vmaf.Pair(*videos) for videos in part], self._inputs.scratch
        return vmaf.measure_all(pairs, self._settings, analyses=self._analyses, scratch=scratch)

    def _keep(
        self, result: vmaf.Measurement | VideoError, encode: VideoFile, reference: VideoFile
    ) -> bytes | VideoError:
        if isinstance(result, VideoError):
            return self._cache.put(result, encode, reference)
        for each in self._analyses:
            cache = VideoCache(self._inputs.cache, each.name, each.method)
            cache.put(result.analyses[each.name], encode)
        frames = result.frames.combine_chunks().replace_schema_metadata({"size": result.size})
        stream = frames.schema.serialize(), frames.to_batches()[0].serialize()
        return self._cache.put(b"".join(stream), encode, reference)

    def _find_references(self, videos: ShardVideos) -> dict[int, VideoFile]:
        folder, stated = videos.entry.references or "", dict(videos.entry.raw)
        if not (files := self._inputs.tree(folder)):
            raise Refusal(
                f"{self._name}: the references folder {folder} is missing or empty. Mount it, or "
                "remove `references` from the entry."
            )
        paths, found = pa.array([file.name for file in files]), {}
        wanted = pc.coalesce(videos.shard["reference"], videos.shard["content"]).combine_chunks()
        is_rated = cells.mask(pc.is_in(paths, videos.shard["video_path"].combine_chunks()))
        places = find_references(paths, [file.size for file in files], folder, wanted, is_rated)
        names = wanted.to_pylist()
        for row in videos.encodes:
            if (at := places[row]) >= 0:  # A row's own geometry is its encode's, so `raw` is first.
                found[row] = files[at], stated, videos.clips[row]
            else:
                self.causes[row] = (
                    f"{'Several files' if at == AMBIGUOUS else 'No file'} in {folder} could be its "
                    f"reference '{names[row] or ''}'. Give the labels a `reference` column with "
                    "the file's name."
                )
        references = video_files(self._inputs, found)
        self._digests = {names[row]: each.digest for row, each in references.items()}
        return references
