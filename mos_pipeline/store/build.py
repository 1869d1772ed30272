"""The one mechanism behind every asset: reuse a step's outputs, or compute and publish them."""

import importlib.metadata
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Self

import duckdb

from mos_pipeline.base.engine import MEMORY_SETTING
from mos_pipeline.base.errors import Refusal
from mos_pipeline.base.outcome import Outcome
from mos_pipeline.base.parallel import log, ordered_map
from mos_pipeline.store.digests import digest_of, fingerprint
from mos_pipeline.store.inputs import Inputs
from mos_pipeline.store.outputs import Outputs
from mos_pipeline.store.receipts import Receipt
from mos_pipeline.store.sources import LocalFile
from mos_pipeline.store.streaming import Sink

ATTEMPTS = 3  # at reading inputs that someone else is writing
_LIBRARIES = (
    "charset-normalizer duckdb jinja2 numpy onnxruntime pandas pyarrow pygal python-calamine "
    "scikit-learn scipy"
)


@dataclass(frozen=True)
class Folders:
    data: Path
    out: Path

    def __post_init__(self) -> None:
        if self.data.is_relative_to(self.out):
            raise Refusal(
                f"Outputs in {self.out} could replace inputs, because it holds the data folder. "
                "Set MOS_PIPELINE_OUT to a folder of its own."
            )

    @classmethod
    def from_environment(cls) -> Self:
        data = Path(os.environ.get("MOS_PIPELINE_DATA") or "data").expanduser().resolve()
        out = Path(os.environ.get("MOS_PIPELINE_OUT") or data / "out").expanduser().resolve()
        return cls(data, out)


@dataclass(frozen=True)
class Step:
    """One asset: what it depends on, and a function that computes it."""

    name: str
    group: str
    description: str
    compute: Callable[["Work"], Outcome]
    check: str | None = None  # what holds when the step does not refuse, if it judges anything
    settings: object = None  # whatever in the manifest shapes the result, as JSON values
    deps: tuple[str, ...] = ()


@dataclass
class Work:
    """What a step may touch while it computes."""

    step: Step
    inputs: Inputs
    upstream: Mapping[str, Receipt]
    _outputs: Outputs
    staged: list[str] = field(default_factory=list)
    _digests: dict[str, str] = field(default_factory=dict)

    @property
    def scratch(self) -> Path:
        return self.inputs.scratch

    def stage(self, name: str) -> Path:
        """Where to write the output of this name. Outputs are published in the order staged."""
        self.staged.append(name)
        path = self._outputs.staged(self.step.name, name)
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
        return self._outputs.folder / name

    def previous(self, name: str) -> Path | None:
        """This step's own output from its last build, if that is intact."""
        receipt = self._outputs.receipt(self.step.name)
        intact = receipt and self._outputs.is_intact(name, receipt.outputs.get(name, ""))
        return self.published(name) if intact else None

    def digest(self, name: str) -> str:
        """The digest of an output that has been staged and written."""
        if name not in self._digests:
            staged = LocalFile.at(self._outputs.staged(self.step.name, name))
            self._digests[name] = digest_of(staged, "xxh128")
        return self._digests[name]


@dataclass(frozen=True)
class Built:
    receipt: Receipt
    reused: bool


class _Disturbed(Exception):
    """A file changed while the step was reading it."""


def build(step: Step, folders: Folders, *, force: bool = False) -> Built:
    """Bring a step's outputs up to date. After a `Refusal`, they are as they were."""
    outputs = Outputs(folders.out)
    try:
        with outputs.locked(step.name):
            for _ in range(ATTEMPTS):
                try:
                    return _attempt(step, folders, outputs, force)
                except _Disturbed as disturbed:
                    changing = str(disturbed)
                    log.info("%s changed while it was being read; starting again", changing)
    except (OSError, duckdb.IOException) as error:
        raise Refusal(
            f"{step.name} could not read or write a file: {error}. Check the permissions, and "
            f"the free space in {folders.out} (set by MOS_PIPELINE_OUT)."
        ) from None
    except duckdb.OutOfMemoryException:
        raise Refusal(
            f"{step.name} needs more memory than the query engine may use. Raise "
            f"{MEMORY_SETTING}, as in {MEMORY_SETTING}=4GB."
        ) from None
    raise Refusal(f"{changing} keeps changing while it is read. Run again once it is complete.")


def _attempt(step: Step, folders: Folders, outputs: Outputs, force: bool) -> Built:
    upstream, borrowed = _upstream(step, outputs)
    versions = [receipt.version for receipt in upstream.values()]
    recipe = fingerprint(_code_version(), step.settings, step.deps, versions)
    with outputs.staging(step.name) as scratch:

        def inputs() -> Inputs:
            return Inputs(folders.data, scratch=scratch, digests=outputs.digests, skip=folders.out)

        last = None if force else outputs.receipt(step.name)
        if last and last.recipe == recipe and _still_holds(last, inputs(), outputs):
            return Built(last, reused=True)

        work = Work(step, inputs(), upstream, outputs)
        try:
            outcome = step.compute(work)
            reads = work.inputs.reads()
        finally:
            # Checked after an error too, since half a file explains any error.
            replaced = (file.name for file in borrowed if not _is_unchanged(file))
            if changed := work.inputs.disturbed() or next(replaced, None):
                raise _Disturbed(changed)
        receipt = Receipt(
            recipe=recipe,
            reads=reads,
            listings=work.inputs.listings(),
            outputs=dict(zip(work.staged, ordered_map(work.digest, work.staged), strict=True)),
            # As it will be read back, so that a fresh and a reused build look alike.
            outcome=Outcome.model_validate_json(outcome.model_dump_json()),
        )
        outputs.commit(step.name, receipt)
    return Built(receipt, reused=False)


def _upstream(step: Step, outputs: Outputs) -> tuple[dict[str, Receipt], list[LocalFile]]:
    """The receipts of a step's dependencies, and their files as they are now."""
    receipts, files = {}, []
    for name in step.deps:
        with outputs.locked(name):
            receipt = outputs.receipt(name)
            if not receipt or not outputs.all_intact(receipt):
                raise Refusal(
                    f"{step.name} needs {name}, which is not built or is damaged. Materialize it "
                    f"too (--select '*{step.name}'). If it is new in the manifest, reload the "
                    "definitions first."
                )
            receipts[name] = receipt
            files += [LocalFile.at(outputs.folder / output) for output in receipt.outputs]
    return receipts, files


def _still_holds(receipt: Receipt, inputs: Inputs, outputs: Outputs) -> bool:
    try:
        for pattern in receipt.reads:
            inputs.find(pattern)
        for folder in receipt.listings:
            inputs.tree(folder)
        same_inputs = (inputs.reads(), inputs.listings()) == (receipt.reads, receipt.listings)
    except FileNotFoundError:
        return False
    return same_inputs and outputs.all_intact(receipt)


def _is_unchanged(file: LocalFile) -> bool:
    return file.local().exists() and LocalFile.at(file.local()) == file


@cache
def _code_version() -> str:
    package = Path(__file__).parents[1]
    files = sorted(path for path in package.rglob("*") if path.suffix in {".py", ".jinja"})
    return fingerprint(
        [path.read_text(encoding="utf-8") for path in files],
        [importlib.metadata.version(library) for library in _LIBRARIES.split()],
    )
