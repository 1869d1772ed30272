"""Blocks of input rows on their way into a shard, and the ledger of those that are dropped."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mos_pipeline.base.outcome import Records
from mos_pipeline.base.statistics import Codes, Floats
from mos_pipeline.ingest import schema
from mos_pipeline.ingest.binder import Binding
from mos_pipeline.readers import Block, cells
from mos_pipeline.readers.cells import Mask

Text: TypeAlias = str | pa.Array  # the same for all rows, or each row's own
EXAMPLES = 3
TOLERATED_LOSS = 10  # rows that any entry may lose, whatever its size
_VALUE_LENGTH = 200
_SHOWN = ["reason", "file", "line", "src", "cause", "value"]


@dataclass
class Rows:
    """Rows by field, each with its place in the input."""

    files: pa.Array
    lines: NDArray[np.int64]
    fields: dict[str, pa.Array]  # trimmed text or numbers, null where blank
    notes: list[tuple[str, int, list[str]]] = field(default_factory=list)  # what, rows, examples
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
        alive = np.concatenate([np.zeros(0, bool), *(part.alive for part in parts)])
        lines = np.concatenate([np.zeros(0, np.int64), *(part.lines for part in parts)])
        names = dict.fromkeys(name for part in parts for name in part.fields)
        fields = {n: cells.concatenated([part[n] for part in parts]).filter(alive) for n in names}
        return cls(cells.concatenated([p.files for p in parts]).filter(alive), lines[alive], fields)

    @classmethod
    def beside(cls, binding: Binding) -> Self:
        """All rows of a list or of anchors, in which no line may be lost."""
        file, parts = binding.table.name, []
        for block in binding.table.blocks(binding.wanted):
            parts.append(cls(pa.repeat(file, len(block.lines)), block.lines, binding.take(block)))
            for line, cause, text in block.unreadable:
                if binding.table.is_grid and binding.wanted == [0]:  # only the first cell counts
                    name = pa.array([re.split(r"[,;\t|]", text)[0].strip(' "')])
                    parts.append(cls(pa.array([file]), np.array([line]), {"src": name}))
                elif not text.startswith("#"):
                    raise binding.doubt(f"line {line:,}: {cause}. Correct the line.")
        return cls.joined(parts)

    def pick(self, at: Codes, fields: dict[str, pa.Array]) -> "Rows":
        """New rows of these fields, from the same places in the input as the rows `at`."""
        return Rows(self.files.take(at), self.lines[at], fields)

    def score(
        self, corpus: Text, scale: Text, native: Floats, unified: Floats, slope: Floats | float
    ) -> None:
        """Give the rows their scores. `slope` takes a spread to 0-100; NaN if nothing does."""
        texts = {"corpus_source": corpus, "mos_native_scale": scale}
        numbers = {"mos_native": native, "mos": unified + 0.0}  # no negative zero
        numbers["slope"] = np.abs(slope) * np.ones(len(self))
        self.fields |= {name: _column(text, len(self)) for name, text in texts.items()}
        self.fields |= {name: pa.array(values) for name, values in numbers.items()}

    def place(self, row: int | np.intp) -> str:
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
            self.notes.append((what, len(at), examples))

    def dropped(self, corpus: str) -> pa.Table:
        """The dropped rows in input order, with what is known of their clips by now."""
        if not self._drops:
            return schema.SHARD_LEDGER.empty_table()
        order = [("file", "ascending"), ("line", "ascending")]
        drops = pa.concat_tables(self._drops).sort_by(order)
        columns = {name: drops[name] for name in drops.column_names}
        columns |= {name: self[name].take(drops["at"]) for name in ("src", *schema.DROPPED_CLIP)}
        columns["corpus"] = _column(corpus, len(drops))
        return pa.table(
            [columns[name] for name in schema.SHARD_LEDGER.names], schema=schema.SHARD_LEDGER
        )

    def _record(
        self, files: Text, lines: Codes, at: Codes, reason: str, causes: Text, values: pa.Array
    ) -> None:
        texts = {"file": files, "reason": reason, "cause": causes}
        shortened = pc.utf8_slice_codeunits(values.cast(pa.string()), 0, _VALUE_LENGTH)
        columns = {name: _column(text, len(lines)) for name, text in texts.items()}
        self._drops.append(pa.table(columns | {"line": lines, "at": at, "value": shortened}))


def _column(text: Text, size: int) -> pa.Array:
    return pa.repeat(text, size) if isinstance(text, str) else text


@dataclass
class Ledger:
    """Counts of drops by reason, and of notes, each with its first few rows."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: Records = field(default_factory=list)
    _notes: dict[str, tuple[int, list[str]]] = field(default_factory=dict)

    def add(self, dropped: pa.Table, notes: Iterable[tuple[str, int, list[str]]]) -> None:
        """Count a block's dropped rows and notes."""
        for reason, count in zip(*pc.value_counts(dropped["reason"]).flatten(), strict=True):
            room = EXAMPLES - self.counts[reason.as_py()]
            self.counts[reason.as_py()] += count.as_py()
            if room > 0:
                few = dropped.filter(pc.equal(dropped["reason"], reason))[:room]
                self.examples += few.select(_SHOWN).to_pylist()
        for what, rows, shown in notes:
            before, earlier = self._notes.get(what, (0, []))
            self._notes[what] = before + rows, (earlier + shown)[:EXAMPLES]

    def warnings(self) -> list[str]:
        """A sentence for each kind of note."""
        return [
            f"{rows:,} {'row has' if rows == 1 else 'rows have'} {what}: {'; '.join(examples)}."
            for what, (rows, examples) in self._notes.items()
        ]
