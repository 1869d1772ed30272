"""A block of input rows on its way into a shard. Each row ends up alive or in the ledger."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mos_pipeline.base.statistics import Floats
from mos_pipeline.ingest.schema import DROPPED_CLIP, LEDGER, SHARD_LEDGER
from mos_pipeline.readers import Block
from mos_pipeline.readers.cells import Mask

_VALUE_LENGTH = 200


class Scores(NamedTuple):
    corpus_source: pa.Array
    scale_label: pa.Array
    native: Floats
    unified: Floats
    slope: Floats


class Flaw(NamedTuple):
    """Something wrong with rows that stay."""

    what: str
    rows: int
    examples: list[str]


@dataclass
class Rows:
    files: pa.Array
    lines: NDArray[np.int64]
    fields: dict[str, pa.Array]  # trimmed text, null where blank
    flaws: list[Flaw] = field(default_factory=list)
    _drops: list[pa.Table] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.alive = np.ones(len(self.lines), bool)
        self.ordinals = np.arange(len(self.lines))

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, name: str) -> pa.Array:
        return self.fields[name] if name in self.fields else pa.nulls(len(self), pa.string())

    @classmethod
    def of(
        cls, file: str, block: Block, fields: dict[str, pa.Array], reason: str, first: int = 0
    ) -> Self:
        """A block's rows, with its unreadable lines already dropped for `reason`."""
        file = f"{file}, sheet '{block.sheet}'" if block.sheet else file
        rows = cls(pa.repeat(file, len(block.lines)), block.lines, fields)
        rows.ordinals += first
        if block.unreadable:
            lines, causes, texts = map(pa.array, zip(*block.unreadable, strict=True))
            rows.ordinals += np.searchsorted(np.sort(lines), block.lines)
            rows._record(file, lines, pa.nulls(len(lines), pa.int64()), reason, causes, texts)
        return rows

    def drop(self, where: Mask, reason: str, cause: str | pa.Array, values: pa.Array) -> None:
        """Move the rows that are still alive among these to the ledger."""
        at = np.flatnonzero(where & self.alive)
        if len(at):
            self.alive[at] = False
            causes = cause if isinstance(cause, str) else cause.take(at)
            self._record(
                self.files.take(at), self.lines[at], pa.array(at), reason, causes, values.take(at)
            )

    def note(self, where: Mask, what: str, values: pa.Array) -> None:
        at = np.flatnonzero(where & self.alive)
        if len(at):
            examples = [
                f"{str(values[row])[:80]!r} in {self.files[row]}, line {self.lines[row]:,}"
                for row in at[:3]
            ]
            self.flaws.append(Flaw(what, len(at), examples))

    def ledger(self, corpus: str) -> pa.Table:
        if not self._drops:
            return SHARD_LEDGER.empty_table()
        drops = pa.concat_tables(self._drops).sort_by(
            [("file", "ascending"), ("line", "ascending")]
        )
        columns = {name: drops[name] for name in drops.column_names}
        columns |= {name: self[name].take(drops["at"]) for name in ("src", *DROPPED_CLIP)}
        columns["corpus"] = pa.repeat(corpus, len(drops))
        return pa.table([columns[name] for name in SHARD_LEDGER.names], schema=SHARD_LEDGER)

    def _record(
        self,
        files: str | pa.Array,
        lines: Sequence[int] | NDArray[np.int64],
        at: pa.Array,
        reason: str,
        causes: str | pa.Array,
        values: pa.Array,
    ) -> None:
        def column(cells: str | pa.Array | None) -> pa.Array:
            is_array = isinstance(cells, pa.Array)
            return cells if is_array else pa.repeat(pa.scalar(cells, pa.string()), len(lines))

        shortened = pc.utf8_slice_codeunits(values.cast(pa.string()), 0, _VALUE_LENGTH)
        columns = [column(files), lines, at, column(reason), column(causes), shortened]
        self._drops.append(
            pa.table(columns, schema=LEDGER.remove(0).set(2, pa.field("at", "int64")))
        )


def uniform_scores(
    corpus: str, scale_label: str | pa.Array, native: Floats, unified: Floats, slope: float
) -> Scores:
    """Scores that all belong to one corpus."""
    size = len(native)
    labels = pa.repeat(scale_label, size) if isinstance(scale_label, str) else scale_label
    return Scores(pa.repeat(corpus, size), labels, native, unified, np.full(size, slope))
