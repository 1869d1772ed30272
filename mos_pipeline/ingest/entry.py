"""What the three kinds of entry have in common: files, lists, and an account of every row."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base.errors import Refusal
from mos_pipeline.ingest.columns import Binder, Binding
from mos_pipeline.ingest.name_lists import NameList
from mos_pipeline.ingest.outcome import ShardOutcome
from mos_pipeline.ingest.rows import Flaw, Rows
from mos_pipeline.ingest.schema import BAD_SCALE, EXCLUDED, MALFORMED, UNKNOWN_CORPUS
from mos_pipeline.manifest import Corpus
from mos_pipeline.readers import Table, cells
from mos_pipeline.store.inputs import Inputs

TOLERATED_LOSS = 10  # rows that any entry may lose, whatever its size
_FILES_SHOWN = 20
_REMEDIES = {
    MALFORMED: "Repair the file, or name the right columns with `columns`",
    UNKNOWN_CORPUS: "For a corpus of your own, set its scale, as in scale: {min: 1, max: 5}",
    BAD_SCALE: "Set the scale that the file is on, as in scale: {min: 0, max: 100}",
}


class Entry:
    """A manifest entry with its files found."""

    def __init__(self, name: str, settings: Corpus, inputs: Inputs) -> None:
        self.name, self.settings, self.inputs = name, settings, inputs
        self.missing = [
            path for path in settings.path if settings.optional and not inputs.find(path)
        ]
        self.sources = inputs.require(
            (path for path in settings.path if path not in self.missing),
            f"Correct {name}'s path, or set optional: true.",
        )
        lists = settings if self.sources else Corpus(path=settings.path)
        self.excluded = NameList(name, lists, "exclude", inputs)
        self.official_test = NameList(name, lists, "test_list", inputs)
        self.bindings: dict[str, Binding] = {}
        self.outcome = ShardOutcome()

    def tables(self, binder: Binder) -> Iterator[tuple[Table, Binding]]:
        for source in self.sources:
            table = binder.open(source)
            table.find_late_columns()
            yield table, self.bind(binder, table)

    def bind(self, binder: Binder, table: Table) -> Binding:
        try:
            binding = binder.bind(table)
        except Refusal:
            table.find_late_columns()
            binding = binder.bind(table)
        self.bindings[table.name] = binding
        if table.sheet:
            self.outcome.facts["sheet"] = table.sheet
        return binding

    def columns_taken(self) -> list[dict[str, str]]:
        """Which column was taken for which field, once for each layout among the files."""
        layouts = {tuple(bound.headers.items()): file for file, bound in self.bindings.items()}
        return [
            {"file": file, "field": field, "column": header}
            for layout, file in list(layouts.items())[:_FILES_SHOWN]
            for field, header in layout
        ]

    def screen(self, rows: Rows, prefix: str = "", names: str = "src") -> None:
        """Drop the rows that have no clip name, or an excluded one."""
        nameless = ~cells.present(rows[names])
        rows.drop(nameless, prefix + MALFORMED, "it has no clip name", rows[names])
        excluded = self.excluded.matches(rows[names])
        rows.drop(excluded, prefix + EXCLUDED, "the clip is on the exclude list", rows[names])


@dataclass
class Account:
    """The drops and flaws of one reading of an entry."""

    drops: Counter[str] = field(default_factory=Counter)
    first_drops: dict[str, dict[str, Any]] = field(default_factory=dict)
    flaws: dict[str, Flaw] = field(default_factory=dict)

    def add(self, ledger: pa.Table, flaws: list[Flaw]) -> None:
        for reason, count in zip(*pc.value_counts(ledger["reason"]).flatten(), strict=True):
            self.drops[reason.as_py()] += count.as_py()
            first = pc.index(ledger["reason"], reason).as_py()
            self.first_drops.setdefault(reason.as_py(), ledger.slice(first, 1).to_pylist()[0])
        for what, rows, examples in flaws:
            _, before, earlier = self.flaws.get(what, Flaw(what, 0, []))
            self.flaws[what] = Flaw(what, before + rows, (earlier + examples)[:3])

    def warnings(self) -> list[str]:
        return [
            f"{rows:,} {'row has' if rows == 1 else 'rows have'} {what}: {'; '.join(examples)}."
            for what, rows, examples in self.flaws.values()
        ]

    def refuse_heavy_loss(self, entry: Entry, total: int, unit: str = "rows") -> None:
        prefix = "" if unit == "rows" else f"{unit}_"
        lost = sum(self.drops[prefix + reason] for reason in _REMEDIES)
        if lost and (lost == total or is_heavy(lost, total, entry.settings)):
            reason = max(_REMEDIES, key=lambda reason: self.drops[prefix + reason])
            first = self.first_drops[prefix + reason]
            value = f" ({first['value']!r})" if first["value"] else ""
            raise Refusal(
                f"{entry.name}: {lost:,} of {total:,} {unit} would be dropped, "
                f"{self.drops[prefix + reason]:,} as {prefix}{reason}. The first is in "
                f"{first['file']}, line {first['line']:,}: {first['cause']}{value}. "
                f"{_REMEDIES[reason]}"
                + ("." if lost == total else ". To accept the loss, raise max_dropped.")
            )


def is_heavy(lost: int, total: int, settings: Corpus) -> bool:
    return lost > TOLERATED_LOSS and lost > settings.max_dropped * total
