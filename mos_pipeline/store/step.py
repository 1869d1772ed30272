"""What a step is, and what it may touch while it computes."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import IO, Any, NamedTuple

import xxhash
from pydantic_core import to_jsonable_python

from mos_pipeline.base.outcome import Typed
from mos_pipeline.store.digests import digest_of
from mos_pipeline.store.files import LocalFile
from mos_pipeline.store.inputs import Inputs
from mos_pipeline.store.outputs import Outputs
from mos_pipeline.store.receipts import Receipt
from mos_pipeline.store.seals import fingerprint
from mos_pipeline.store.versions import code_version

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
            # This frees the pages that are on disk, and starts to write the rest without waiting.
            os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            self._cached = 0

    @property
    def digest(self) -> str:
        """The XXH128 of all that was written."""
        return self._hasher.hexdigest()


class Check(NamedTuple):
    """What holds whenever a step does not refuse."""

    name: str
    description: str


@dataclass(frozen=True)
class Step:
    """One asset, computed by `compute(work, **settings)` in `module`.

    The module is named and not imported, so a step that is reused loads none of its libraries.
    It sees no more of the manifest than `settings`, so nothing else can make it stale.
    """

    name: str
    group: str
    description: str
    module: str
    settings: Mapping[str, Any] = field(default_factory=dict)  # manifest sections or JSON values
    deps: tuple[str, ...] = ()
    check: Check | None = None
    presents: bool = False  # it shows upstream outcomes whole, and is rebuilt whenever any is
    is_placed: bool = False  # it writes absolute paths, and is rebuilt when the data folder moves
    spreads: bool = False  # its module also has `parts` and `prepare`, for other machines to share

    @property
    def code_version(self) -> str:
        """A digest of the code and libraries that the step uses."""
        return code_version(self.module)

    @cached_property
    def settings_version(self) -> str:
        """A digest of the settings."""
        return fingerprint(to_jsonable_python(self.settings))

    def call(self, function: str, work: "Work", *arguments: object) -> Any:
        """Load the step's module, and call one of its functions with the settings."""
        return getattr(import_module(self.module), function)(work, *arguments, **self.settings)


@dataclass
class Work:
    """A step's inputs, its upstream results, and the place for its outputs."""

    step: Step
    inputs: Inputs
    upstream: Mapping[str, Receipt]
    outputs: Outputs
    staged: list[str] = field(default_factory=list)
    history: set[str] = field(default_factory=set)
    is_provisional: bool = False  # something failed that may not next time, so do not reuse this
    _digests: dict[str, str] = field(default_factory=dict)

    @property
    def scratch(self) -> Path:
        """A folder that is removed when the step ends."""
        return self.inputs.scratch

    @property
    def last(self) -> Receipt | None:
        """The receipt of this step's previous build."""
        return self.outputs.receipt(self.step.name)

    def outcome(self, step: str, kind: type[Typed]) -> Typed:
        """An upstream step's outcome: only its data, unless this step `presents`."""
        outcome = self.upstream[step].outcome
        return kind.of(outcome if self.step.presents else outcome.data())

    def stage(self, name: str, *, is_history: bool = False) -> Path:
        """Where to write the output of this name. Outputs are published in the order staged.

        One that compares with the previous build `is_history`, and no part of the data version.
        """
        self.staged.append(name)
        if is_history:
            self.history.add(name)
        path = self.outputs.staged(self.step.name, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    @contextmanager
    def stream(self, name: str) -> Iterator[Sink]:
        """Like `stage`, for a large output that is written from start to end."""
        with self.stage(name).open("wb") as file:
            sink = Sink(file)
            yield sink
        self._digests[name] = sink.digest

    def published(self, name: str) -> Path:
        """An upstream step's output."""
        return self.outputs.folder / name

    def previous(self, name: str) -> Path | None:
        """This step's own output from its last build, if that is intact."""
        last = self.last
        intact = last and self.outputs.is_intact(name, last.outputs.get(name, ""))
        return self.published(name) if intact else None

    def digest(self, name: str) -> str:
        """The digest of an output that has been staged and written."""
        if name not in self._digests:
            staged = LocalFile.at(self.outputs.staged(self.step.name, name))
            self._digests[name] = digest_of(staged, "xxh128")
        return self._digests[name]
