"""Fingerprints in the cache, where measuring a clip leaves them and the search looks for them."""

from collections.abc import Mapping
from dataclasses import astuple

from mos_pipeline.base.errors import Trouble
from mos_pipeline.base.parallel import CORES, ordered_map, with_progress
from mos_pipeline.features.videos import VideoFile
from mos_pipeline.store import seals
from mos_pipeline.store.cache import Cache
from mos_pipeline.store.versions import code_version
from mos_pipeline.video.decoding import Undecodable, Video
from mos_pipeline.video.fingerprint import METHOD, Fingerprint, fingerprint


def content_of(video: VideoFile) -> str:
    """A name for all that a fingerprint depends on."""
    return seals.fingerprint(METHOD, video.digest, video.raw and astuple(video.raw))


def remember(cache: Cache, content: str, taken: Fingerprint) -> None:
    """Keep a fingerprint under the name that `content_of` gives."""
    cache.shelf("fingerprint").put(content, taken.to_bytes())


def recall(cache: Cache, content: str) -> Fingerprint | None:
    """The fingerprint that was kept, if any."""
    stored = cache.shelf("fingerprint").get(content)
    return None if stored is None else Fingerprint.from_bytes(stored)


def require(cache: Cache, content: str) -> Fingerprint:
    """A fingerprint that `take_missing` has seen to."""
    if kept := recall(cache, content):
        return kept
    raise Trouble(f"The cache in {cache.folder} was cleared during the run. Run again.")


def take_missing(
    cache: Cache, files: Mapping[str, VideoFile]
) -> tuple[int, dict[str, Undecodable]]:
    """Fingerprint the contents that need it. Returns how many did, and those that have none."""
    causes = cache.shelf("undecodable", code_version(Video.__module__))

    def take(content: str) -> Undecodable | None:
        video = files[content]
        try:
            result: Fingerprint | Undecodable = fingerprint(video.fetch())
        except Undecodable as error:
            result = Undecodable(error.cause, error.lasting)  # without the frames in its traceback
        video.release()
        if video.has_changed():
            return Undecodable("It changed while it was read. Run again.", lasting=False)
        if isinstance(result, Fingerprint):
            remember(cache, content, result)
            return None
        if result.lasting:
            causes.put(content, result.cause.encode())
        return result

    failed, missing = {}, []
    for content in (content for content in files if not recall(cache, content)):
        if cause := causes.get(content):
            failed[content] = Undecodable(cause.decode())
        else:
            missing.append(content)
    results = ordered_map(take, missing, CORES)
    results = with_progress(results, "clips fingerprinted", total=len(missing))
    failed |= {content: error for content, error in zip(missing, results, strict=True) if error}
    return len(missing), failed
