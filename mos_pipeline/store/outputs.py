"""The output folder: locks, atomic publishing, recovery after a crash, and removal.

A step writes into its own staging folder. Writing the receipt there commits the build: from then
on, whoever next holds the step's lock finishes the renames. Anything staged without a receipt is
thrown away.
"""

import contextlib
import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from mos_pipeline.base.parallel import log
from mos_pipeline.store.digests import Digests
from mos_pipeline.store.receipts import Receipt
from mos_pipeline.store.sources import LocalFile

STATE = ".state"
_PENDING = "receipt"


class Outputs:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.digests = Digests(folder / STATE / "digests")
        self._receipts = folder / STATE / "receipts"
        self._staging = folder / STATE / "staging"

    @contextlib.contextmanager
    def locked(self, step: str) -> Iterator[None]:
        """Hold a step's lock, which the system frees if the process dies."""
        self._receipts.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.folder / STATE / "locks" / step)
        try:
            lock.acquire(timeout=1)
        except Timeout:
            log.info("Waiting for another run to finish %s", step)
            lock.acquire()
        try:
            self._settle(step)
            yield
        finally:
            lock.release()

    @contextlib.contextmanager
    def staging(self, step: str) -> Iterator[Path]:
        """A private folder to build in. What is committed from it is published on leaving."""
        (self._staging / step).mkdir(parents=True)
        try:
            yield self._staging / step
        finally:
            self._settle(step)

    def staged(self, step: str, name: str) -> Path:
        return self._staging / step / "files" / name

    def commit(self, step: str, receipt: Receipt) -> None:
        for name in receipt.outputs:
            if (self.folder / name).is_dir():
                raise IsADirectoryError(f"{name} is a folder")
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            _flush(self.staged(step, name))
        receipt.write(self._staging / step / _PENDING)
        _flush(self._staging / step / _PENDING)

    def receipt(self, step: str) -> Receipt | None:
        return Receipt.read(self._receipts / step)

    def is_intact(self, name: str, digest: str) -> bool:
        try:
            return self.digests.of(LocalFile.at(self.folder / name), "xxh128") == digest
        except (FileNotFoundError, IsADirectoryError):
            return False

    def all_intact(self, receipt: Receipt) -> bool:
        return all(self.is_intact(name, digest) for name, digest in receipt.outputs.items())

    def retire_all_but(self, steps: Collection[str]) -> None:
        """Remove the outputs of steps that the manifest no longer has."""
        known = {path.name for path in (*self._receipts.glob("*"), *self._staging.glob("*"))}
        for step in sorted(known.difference(steps)):
            with self.locked(step):
                self._remove_outputs(step, keep=())
                (self._receipts / step).unlink(missing_ok=True)

    def _settle(self, step: str) -> None:
        """Publish a committed build, and clear the staging folder."""
        pending = self._staging / step / _PENDING
        if receipt := Receipt.read(pending):
            self._remove_outputs(step, keep=receipt.outputs)
            moved = [name for name in receipt.outputs if self.staged(step, name).exists()]
            for name in moved:
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                self.staged(step, name).replace(self.folder / name)
            pending.replace(self._receipts / step)
            with contextlib.suppress(OSError):  # on a full disk, the next run hashes them again
                for name in moved:
                    published = LocalFile.at(self.folder / name)
                    self.digests.remember(published, "xxh128", receipt.outputs[name])
        shutil.rmtree(self._staging / step, ignore_errors=True)

    def _remove_outputs(self, step: str, keep: Collection[str]) -> None:
        """Delete a step's files, except any that someone has since replaced with their own."""
        receipt = self.receipt(step)
        for name, digest in receipt.outputs.items() if receipt else ():
            if name not in keep and self.is_intact(name, digest):
                (self.folder / name).unlink()


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
