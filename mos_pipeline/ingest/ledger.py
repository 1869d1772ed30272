"""The totals of what one reading of an entry dropped and noted, and when that is too much."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base.errors import Refusal
from mos_pipeline.base.outcome import Records
from mos_pipeline.ingest.rows import EXAMPLES, Note
from mos_pipeline.ingest.schema import BAD_SCALE, MALFORMED, UNKNOWN_CORPUS
from mos_pipeline.manifest import Corpus

TOLERATED_LOSS = 10  # rows that any entry may lose, whatever its size
NOTABLE_LOSS = 0.05
# The reasons that count as a loss, as opposed to a choice.
_REMEDIES = {
    MALFORMED: "Repair the file, or name the right columns with `columns`",
    UNKNOWN_CORPUS: "For a corpus of your own, set its scale",
    BAD_SCALE: "Set the scale that the file is on",
}


def is_heavy(lost: int, total: int, settings: Corpus) -> bool:
    """Whether a loss is more than the entry allows."""
    return lost > TOLERATED_LOSS and lost > settings.max_dropped * total


@dataclass
class Ledger:
    """Counts of drops by reason, and of notes, each with its first few rows."""

    counts: Counter[str] = field(default_factory=Counter)
    _examples: dict[str, Records] = field(default_factory=lambda: defaultdict(list))
    _notes: dict[str, Note] = field(default_factory=dict)

    def add(self, dropped: pa.Table, notes: Iterable[Note]) -> None:
        """Count a block's dropped rows and notes."""
        for reason, count in zip(*pc.value_counts(dropped["reason"]).flatten(), strict=True):
            self.counts[reason.as_py()] += count.as_py()
            examples = self._examples[reason.as_py()]
            if room := EXAMPLES - len(examples):
                few = dropped.filter(pc.equal(dropped["reason"], reason))[:room]
                examples += few.select(["file", "line", "src", "cause", "value"]).to_pylist()
        for what, rows, shown in notes:
            _, before, earlier = self._notes.get(what, Note(what, 0, []))
            self._notes[what] = Note(what, before + rows, (earlier + shown)[:EXAMPLES])

    def examples(self) -> Records:
        """The first few rows dropped for each reason, beside the count of all."""
        return [
            {"reason": reason, "rows": self.counts[reason], **row}
            for reason, rows in self._examples.items()
            for row in rows
        ]

    def warnings(self) -> list[str]:
        """A sentence for each kind of note."""
        return [
            f"{rows:,} {'row has' if rows == 1 else 'rows have'} {what}: {'; '.join(examples)}."
            for what, rows, examples in self._notes.values()
        ]

    def judge_loss(
        self, name: str, settings: Corpus, total: int, unit: str, lines: Mapping[str, str]
    ) -> list[str]:
        """Refuse a heavy loss of rows, votes or comparisons, and return a warning of a notable one.

        `lines` has, for some reasons, a manifest line that would keep the rows.
        """
        prefix = "" if unit == "rows" else f"{unit}_"
        lost = sum(self.counts[prefix + reason] for reason in _REMEDIES)
        if not lost:
            return []
        reason = max(_REMEDIES, key=lambda reason: self.counts[prefix + reason])
        first = self._examples[prefix + reason][0]
        value = f" ({first['value']!r})" if first["value"] else ""
        finding = (
            f"dropped, {self.counts[prefix + reason]:,} as {prefix}{reason}. The first is in "
            f"{first['file']}, line {first['line']:,}: {first['cause']}{value}."
        )
        if lost == total or is_heavy(lost, total, settings):
            raise Refusal(
                f"{name}: {lost:,} of {total:,} {unit} would be {finding} {_REMEDIES[reason]}"
                + (f", as in {lines[reason]}" if reason in lines else "")
                + ("." if lost == total else ". To accept the loss, raise max_dropped.")
            )
        return [f"{lost:,} of {total:,} {unit} are {finding}"] * (lost >= NOTABLE_LOSS * total)
