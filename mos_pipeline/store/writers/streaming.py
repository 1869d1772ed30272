"""Writing a large file that nothing in the run reads back."""

import os
from collections.abc import Iterable
from typing import IO

import xxhash

_FLUSH_BYTES = 32 * 2**20


class Sink:
    """Takes the digest on the way, and hands written pages back to the system.

    Left in the page cache, a gigabyte of output evicts the shards that are still being read,
    and on a virtual machine the fresh pages cost several times as much as the write itself.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._hasher, self._cached = file, xxhash.xxh3_128(), 0

    def writelines(self, pieces: Iterable[bytes]) -> None:
        """Append these bytes."""
        for piece in pieces:
            self._hasher.update(piece)
            self._cached += self._file.write(piece)
        if self._cached > _FLUSH_BYTES and hasattr(os, "posix_fadvise"):
            self._file.flush()
            os.fdatasync(self._file.fileno())
            os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            self._cached = 0

    @property
    def digest(self) -> str:
        """The XXH128 of all that was written."""
        return self._hasher.hexdigest()
