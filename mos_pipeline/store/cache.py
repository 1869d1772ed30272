"""Results for single items, such as a video's hash or its VMAF, kept from build to build.

Each result is one file that starts with its own digest. So writers need no lock, also across
machines, and a file torn by a crash costs only that result.

An item stays for as long as the last build of any step used it, and for `GRACE_DAYS` after that.
Age alone would not do: a step that is reused for months never looks at its items.
"""

import os
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mos_pipeline.store.seals import fingerprint, sealed, unsealed

GRACE_DAYS = 30
_DAY = 86_400
DOWNLOADS = "downloads"  # a folder of remote files, kept until a run of all steps has ended


class Cache:
    """The items below one folder. With no folder, nothing is kept."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder
        self.used: set[str] = set()

    def shelf(self, *method: object) -> "Shelf":
        """The results of one method, named by all that shapes them: code version and settings."""
        return Shelf(self, fingerprint(*method))

    def read(self, key: str) -> bytes | None:
        """The item with this fingerprint, if it is there and whole."""
        self.used.add(key)
        try:
            return unsealed(self._path(self.folder, key).read_bytes()) if self.folder else None
        except OSError:
            return None

    def write(self, key: str, value: bytes) -> None:
        """Keep an item under this fingerprint."""
        self.used.add(key)
        if self.folder:
            path = self._path(self.folder, key)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(sealed(value))

    def claim(self, step: str, keys: Iterable[str]) -> None:
        """Record what a step's build used. The grace of the items that it let go starts now."""
        if self.folder:
            path, held = self.folder / "claims" / step, set(keys)
            for key in _claimed(path) - held:
                with suppress(OSError):
                    os.utime(self._path(self.folder, key))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("\n".join(held), encoding="ascii")

    def prune(self) -> None:
        """Delete the downloads, and once a day, the items that are past their grace."""
        if not (self.folder and self.folder.exists()):
            return
        shutil.rmtree(self.folder / DOWNLOADS, ignore_errors=True)
        marker = self.folder / "pruned"
        if marker.exists() and _age(marker) < _DAY:
            return
        marker.touch()
        claimed = set().union(*map(_claimed, self.folder.glob("claims/*")))
        for path in self.folder.glob("??/*"):
            with suppress(FileNotFoundError):  # another run is pruning too
                if path.name not in claimed and _age(path) > GRACE_DAYS * _DAY:
                    path.unlink()

    @staticmethod
    def _path(folder: Path, key: str) -> Path:
        return folder / key[:2] / key


@dataclass(frozen=True)
class Shelf:
    """One method's results, by the content that each came from: digests and other JSON values."""

    cache: Cache
    method: str

    def get(self, content: object) -> bytes | None:
        """The result for this content, if it is known."""
        return self.cache.read(fingerprint(self.method, content))

    def put(self, content: object, value: bytes) -> None:
        """Keep a result."""
        self.cache.write(fingerprint(self.method, content), value)


def _claimed(path: Path) -> set[str]:
    try:
        return {key for key in path.read_text(encoding="ascii").split() if key.isalnum()}
    except (OSError, ValueError):
        return set()


def _age(path: Path) -> float:
    return time.time() - path.stat().st_mtime
