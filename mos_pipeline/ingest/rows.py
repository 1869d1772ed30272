"""A block of input rows on its way into a shard. Each row ends up alive or in the ledger."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mos_pipeline.base.statistics import Codes, Floats
from mos_pipeline.ingest.schema import DROPPED_CLIP, SHARD_LEDGER
from mos_pipeline.readers import Block, cells
from mos_pipeline.readers.cells import Mask

EXAMPLES = 3
_VALUE_LENGTH = 200


class Scores(NamedTuple):
    """For each row, its corpus and scale, and its score on both axes."""

    corpus_source: pa.Array
    scale_label: pa.Array
    native: Floats
    unified: Floats
    slope: Floats  # takes its spread to the 0-100 axis; NaN if nothing does

    @classmethod
    def uniform(
        cls, corpus: str, scale_label: str | pa.Array, native: Floats, unified: Floats, slope: float
    ) -> Self:
        """Scores that all belong to one corpus."""
        size = len(native)
        labels = _column(scale_label, size)
        return cls(_column(corpus, size), labels, native, unified, np.full(size, slope))


class Note(NamedTuple):
    """Something wrong with rows that stay."""

    what: str
    rows: int
    examples: list[str]


@dataclass
class Rows:
    """Rows by field, each with its place in the input."""

    files: pa.Array
    lines: NDArray[np.int64]
    fields: dict[str, pa.Array]  # trimmed text or numbers, null where blank
    notes: list[Note] = field(default_factory=list)
    _drops: list[pa.Table] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.alive = np.ones(len(self.lines), bool)
        self.ordinals = np.arange(len(self.lines))

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, name: str) -> pa.Array:
        return self.fields[name] if name in self.fields else pa.nulls(len(self), pa.string())

    @classmethod
    def of(cls, file: str, block: Block, fields: dict[str, pa.Array], reason: str) -> Self:
        """A block's rows, with its unreadable lines already dropped for `reason`."""
        file = f"{file}, sheet '{block.sheet}'" if block.sheet else file
        rows = cls(pa.repeat(file, len(block.lines)), block.lines, fields)
        if block.unreadable:
            lines, causes, texts = map(pa.array, zip(*block.unreadable, strict=True))
            rows.ordinals += np.searchsorted(np.sort(lines), block.lines)
            rows._record(file, lines, pa.nulls(len(lines), pa.int64()), reason, causes, texts)
        return rows

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> Self:
        """The rows that are alive in some blocks, as one block with an empty ledger."""

        def join(columns: list[pa.Array]) -> pa.Array:
            if len({column.type for column in columns}) > 1:
                columns = [cells.text(column) for column in columns]
            return pa.concat_arrays(columns or [pa.array([], pa.string())]).filter(alive)

        alive = np.concatenate([np.zeros(0, bool), *(part.alive for part in parts)])
        lines = np.concatenate([np.zeros(0, np.int64), *(part.lines for part in parts)])
        names = dict.fromkeys(name for part in parts for name in part.fields)
        fields = {name: join([part[name] for part in parts]) for name in names}
        return cls(join([part.files for part in parts]), lines[alive], fields)

    def pick(self, at: Codes, fields: dict[str, pa.Array]) -> "Rows":
        """New rows of these fields, from the same places in the input as the rows `at`."""
        return Rows(self.files.take(at), self.lines[at], fields)

    def place(self, row: int) -> str:
        """Where a row is, for a message."""
        return f"{self.files[row]}, line {self.lines[row]:,}"

    def drop(self, where: Mask, reason: str, cause: str, values: pa.Array) -> None:
        """Move the rows that are still alive among these to the ledger."""
        at = np.flatnonzero(where & self.alive)
        if len(at):
            self.alive[at] = False
            self._record(self.files.take(at), self.lines[at], at, reason, cause, values.take(at))

    def note(self, where: Mask, what: str, values: pa.Array) -> None:
        """Warn of the rows that are still alive among these, quoting a few of their values."""
        at = np.flatnonzero(where & self.alive)
        if len(at):
            examples = [f"{str(values[row])[:80]!r} in {self.place(row)}" for row in at[:EXAMPLES]]
            self.notes.append(Note(what, len(at), examples))

    def dropped(self, corpus: str) -> pa.Table:
        """The dropped rows in input order, with what is known of their clips by now."""
        if not self._drops:
            return SHARD_LEDGER.empty_table()
        order = [("file", "ascending"), ("line", "ascending")]
        drops = pa.concat_tables(self._drops).sort_by(order)
        columns = {name: drops[name] for name in drops.column_names}
        columns |= {name: self[name].take(drops["at"]) for name in ("src", *DROPPED_CLIP)}
        columns["corpus"] = _column(corpus, len(drops))
        return pa.table([columns[name] for name in SHARD_LEDGER.names], schema=SHARD_LEDGER)

    def _record(
        self,
        files: str | pa.Array,
        lines: pa.Array | NDArray[np.int64],
        at: pa.Array | Codes,
        reason: str,
        causes: str | pa.Array,
        values: pa.Array,
    ) -> None:
        texts = {"file": files, "reason": reason, "cause": causes}
        shortened = pc.utf8_slice_codeunits(values.cast(pa.string()), 0, _VALUE_LENGTH)
        columns = {name: _column(text, len(lines)) for name, text in texts.items()}
        self._drops.append(pa.table(columns | {"line": lines, "at": at, "value": shortened}))


def _column(text: str | pa.Array, size: int) -> pa.Array:
    return pa.repeat(text, size) if isinstance(text, str) else text
