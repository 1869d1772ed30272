"""Fingerprints in the cache, where measuring a clip leaves them and the search looks for them."""

from dataclasses import astuple

from mos_pipeline.store import seals
from mos_pipeline.store.cache import Cache
from mos_pipeline.video.decoding import Raw
from mos_pipeline.video.fingerprint import METHOD, Fingerprint


def content_of(sha256: str, raw: Raw | None) -> str:
    """A name for all that a fingerprint depends on. Only a .yuv file has a `raw`."""
    return seals.fingerprint(METHOD, sha256, raw and astuple(raw))


def remember(cache: Cache, content: str, fingerprint: Fingerprint) -> None:
    """Keep a fingerprint under the name that `content_of` gives."""
    cache.shelf("fingerprint").put(content, fingerprint.to_bytes())


def recall(cache: Cache, content: str) -> Fingerprint | None:
    """The fingerprint that was kept, if any."""
    stored = cache.shelf("fingerprint").get(content)
    return None if stored is None else Fingerprint.from_bytes(stored)
