"""Content digests, remembered so that an unchanged file is not read again."""

import contextlib
import hashlib
import json
import time
from pathlib import Path
from typing import Any, Literal

import xxhash

from mos_pipeline.store.sources import LocalFile, Source

# Inputs and videos get SHA-256, which people can quote. Outputs get XXH128, ten times faster.
Algorithm = Literal["sha256", "xxh128"]
_HASHERS: dict[Algorithm, Any] = {"sha256": hashlib.sha256, "xxh128": xxhash.xxh3_128}


def fingerprint(*values: object) -> str:
    """A digest of JSON values, in which the order of keys counts."""
    return xxhash.xxh3_128_hexdigest(json.dumps(values).encode())


def digest_of(source: Source, algorithm: Algorithm) -> str:
    with source.open() as stream:
        return hashlib.file_digest(stream, _HASHERS[algorithm]).hexdigest()  # type: ignore[call-overload]


class Digests:
    """One small note per file, so that writers need no lock and a torn note costs one reread."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder

    def of(self, source: Source, algorithm: Algorithm) -> str:
        if known := self.recall(source, algorithm):
            return known
        _let_the_clock_tick(source)
        digest = digest_of(source, algorithm)
        self.remember(source, algorithm, digest)
        return digest

    def recall(self, source: Source, algorithm: Algorithm) -> str | None:
        with contextlib.suppress(OSError, ValueError):
            if note := self._note(source, algorithm):
                digest, seal = note.read_text().split()
                return digest if seal == fingerprint(source.stamp, digest) else None
        return None

    def remember(self, source: Source, algorithm: Algorithm, digest: str) -> None:
        if note := self._note(source, algorithm):
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(f"{digest} {fingerprint(source.stamp, digest)}")

    def _note(self, source: Source, algorithm: Algorithm) -> Path | None:
        return self.folder / fingerprint(source.address, algorithm) if self.folder else None


def _let_the_clock_tick(source: Source) -> None:
    """Wait until a further write to a file just written would be sure to change its stamp."""
    if isinstance(source, LocalFile):
        changed = source.local().stat().st_ctime
        tick = 2.0 if changed.is_integer() else 0.02
        time.sleep(min(tick, max(0.0, changed + tick - time.time())))
