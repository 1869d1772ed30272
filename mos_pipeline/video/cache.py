"""Results about videos, cached by the files' content, the method's number and PyAV's release.

The source code is not part of the key, because measuring a corpus again can take days. Instead,
tests pin each method's results, and fail if they change while its number does not.
"""

import base64
import io
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, TypeVar

import av

from mos_pipeline.base.parallel import WORKERS, ordered_map, with_progress
from mos_pipeline.store.cache import Cache
from mos_pipeline.store.files import InputFile, LocalFile
from mos_pipeline.store.inputs import Inputs
from mos_pipeline.video import decoding
from mos_pipeline.video.decoding import Analysis, Raw, Video, VideoError, frames, probe
from mos_pipeline.video.worker import analyse_all

# What begins a stored failure. Raise its number when a check is eased, to judge those videos again.
_ANY_FAILED, FAILED = b"cause:", b"cause:2:"
# Clips to a part, for a worker on another machine or a download: enough to keep its cores busy.
PART_CLIPS = 24
_THUMBNAIL, _JPEG_QUALITY = 160, 60  # of the report's pictures
_ROUNDING = 1e-3  # seconds by which a stated time may be off

Key = TypeVar("Key")
Result = TypeVar("Result")
Found = tuple[InputFile, *tuple[Mapping[str, Any], ...]]  # with what may state its geometry


@dataclass(frozen=True)
class VideoFile:
    """A local or remote file, with its digest and, if it is a .yuv file, its geometry."""

    file: InputFile
    digest: str
    raw: Raw | None

    def fetch(self) -> Video:
        """The video on this machine. Release its file when done with it."""
        return Video(self.file.local(), self.raw)


class VideoCache:
    """One method's results and lasting failures, each for a video or a pair of videos.

    `method` is its name, number and settings. `uses_rate` is false if a .yuv file's stated frame
    rate cannot change the result.
    """

    def __init__(self, cache: Cache, *method: object, uses_rate: bool = True) -> None:
        self.shelf = cache.shelf(*method, decoding.METHOD, av.__version__, av.ffmpeg_version_info)
        self._raw_fields = slice(None if uses_rate else -1)

    def key(self, *videos: VideoFile) -> tuple[object, ...]:
        """Equal for videos that must give the same result, whatever their names."""
        return tuple((v.digest, v.raw and astuple(v.raw)[self._raw_fields]) for v in videos)

    def get(self, *videos: VideoFile) -> bytes | VideoError | None:
        """The cached result or failure, if there is one."""
        stored = self.shelf.get(self.key(*videos))
        if stored and stored.startswith(_ANY_FAILED) and not stored.startswith(FAILED):
            return None
        return stored and unpacked(stored)

    def put(self, result: bytes | VideoError, *videos: VideoFile) -> bytes | VideoError:
        """Cache and return a result. It becomes a failure if a file changed after it was hashed."""
        for file in (video.file for video in videos):
            if isinstance(file, LocalFile) and not file.is_unchanged():
                return VideoError(f"{file.name} changed while it was read. Run again.", False)
        if isinstance(result, bytes):
            self.shelf.put(self.key(*videos), result)
            return unpacked(result)
        if result.lasting:
            self.shelf.put(self.key(*videos), FAILED + result.cause.encode())
        return VideoError(result.cause, result.lasting)  # A traceback would hold on to frames.

    def fetch(self, video: VideoFile, compute: Callable[[Video], bytes]) -> bytes | VideoError:
        """The cached result or failure, or else the one computed now, in this process."""
        try:
            return self.get(video) or self.put(compute(video.fetch()), video)
        except VideoError as error:
            return self.put(error, video)


def unpacked(stored: bytes) -> bytes | VideoError:
    """A stored result, or the failure that it stands for."""
    return VideoError(stored.removeprefix(FAILED).decode()) if stored.startswith(FAILED) else stored


def video_files(inputs: Inputs, found: Mapping[Key, Found]) -> dict[Key, VideoFile]:
    """The files with their SHA-256, each hashed once, and their geometry as `Raw.of` finds it."""
    files = list(dict.fromkeys(file for file, *_ in found.values()))
    hashing = ordered_map(lambda file: inputs.digests.of(file, "sha256"), files, 2 * WORKERS)
    digests = dict(
        zip(files, with_progress(hashing, "videos hashed", total=len(files)), strict=True)
    )
    return {
        key: VideoFile(file, digests[file], Raw.of(file.name, *said))
        for key, (file, *said) in found.items()
    }


def cached_facts(
    cache: Cache, file: InputFile, digest: str | None, *geometry: Mapping[str, Any]
) -> dict[str, Any]:
    """The result of `probe`, or its failure's `cause`."""
    video = VideoFile(file, digest or f"{file.address} {file.stamp}", Raw.of(file.name, *geometry))
    # FFmpeg also goes by the extension to tell a format.
    probes = VideoCache(cache, "probe", Path(file.name).suffix.lower())
    facts = probes.fetch(video, lambda local: json.dumps(probe(local)).encode())
    return json.loads(facts) if isinstance(facts, bytes) else {"cause": facts.cause}


def analyse_missing(
    cache: Cache, videos: Iterable[VideoFile], analyses: Sequence[Analysis]
) -> tuple[int, dict[VideoFile, VideoError]]:
    """Where the first analysis of a video is not cached, cache them all from one decode.

    Returns the number of videos decoded, and the first analysis's failures.
    """
    caches = {each.name: VideoCache(cache, each.name, each.method) for each in analyses}
    first, failed, missing = caches[analyses[0].name], {}, []
    for video in dict.fromkeys(videos):
        if (cached := first.get(video)) is None:
            missing.append([video])
        elif isinstance(cached, VideoError):
            failed[video] = cached
    decoded = on_local_copies(missing, lambda part: analyse_all([one for [one] in part], analyses))
    for at, results in with_progress(decoded, "videos decoded", total=len(missing)):
        [video] = missing[at]
        for name, each in reversed(caches.items()):  # so that the first vouches for the rest
            kept = each.put(results if isinstance(results, VideoError) else results[name], video)
        if isinstance(kept, VideoError):
            failed[video] = kept
    return len(missing), failed


def on_local_copies(
    items: Sequence[Sequence[VideoFile]],
    run: Callable[[list[list[Video]]], Iterable[tuple[int, Result]]],
) -> Iterator[tuple[int, Result]]:
    """Each item's index and result from `run`. Remote files are downloaded a part at a time."""
    is_local = all(isinstance(video.file, LocalFile) for item in items for video in item)
    size = max(len(items), 1) if is_local else PART_CLIPS
    for start in range(0, len(items), size):
        part = items[start : start + size]
        for at, result in run([[video.fetch() for video in item] for item in part]):
            yield start + at, result
        for file in {video.file for item in part for video in item}:
            file.release()


def frame_at(cache: Cache, video: VideoFile, seconds: float) -> str | None:
    """The frame at this time, or the last, as a cached JPEG in base64. None if decoding fails."""

    def jpeg(local: Video) -> bytes:
        for frame in frames(local):
            if frame.time > seconds - _ROUNDING:
                break
        picture = frame.to_image()  # type: ignore[no-untyped-call]
        picture.thumbnail((_THUMBNAIL, _THUMBNAIL))
        picture.save(file := io.BytesIO(), "JPEG", quality=_JPEG_QUALITY, optimize=True)
        return file.getvalue()

    found = VideoCache(cache, "frame", _THUMBNAIL, seconds).fetch(video, jpeg)
    video.file.release()
    return base64.b64encode(found).decode() if isinstance(found, bytes) else None
