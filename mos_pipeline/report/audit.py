"""The audit in a few lines of plain text."""

from collections.abc import Iterable, Mapping

from mos_pipeline.base.outcome import Outcome, Records
from mos_pipeline.corpus import UnifiedOutcome
from mos_pipeline.store.build import Built

_LINES_SHOWN = 8  # of warnings, and of changes


def cell(value: object, column: Iterable[object] = ()) -> str:
    """A value as tables show it, with as many decimals as suit its column."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        largest = max(abs(other) for other in (value, *column) if isinstance(other, float))
        return f"{value:z,.{4 if largest < 1.5 else 2}f}"
    return "" if value is None else str(value)


def audit_rows(unified: Outcome) -> Records:
    """From rows in to rows out, by corpus and in total. Causes that never apply are left out."""
    causes = [
        name
        for name, count in unified.counters.items()
        if count and (name.startswith("dropped_") or name.endswith("_dedups"))
    ]
    audits = [*UnifiedOutcome.of(unified).corpora.items(), ("total", unified.counters)]
    return [
        {"corpus": name} | {key: audit[key] for key in ("rows_in", *causes, "rows_out")}
        for name, audit in audits
    ]


def audit_text(steps: Mapping[str, Built]) -> str:
    """What the given steps came to, by step name."""
    outcomes, lines = {name: built.outcome for name, built in steps.items()}, []
    if unified := outcomes.get("unified_corpus"):
        rows, corpora = audit_rows(unified), UnifiedOutcome.of(unified).corpora
        width = max(len(row["corpus"]) for row in rows)
        for row in rows:
            name, rows_in, rows_out = (row.pop(key) for key in ("corpus", "rows_in", "rows_out"))
            row |= {k: n for k, n in corpora.get(name, {}).items() if "_dropped_" in k}
            causes = ", ".join(f"{count:,} {cause}" for cause, count in row.items() if count)
            lines.append(f"{name:{width}} {rows_in:11,} in {rows_out:11,} out   {causes}".rstrip())
    for name, done in outcomes.items():
        if "verdict" in done.facts:
            lines.append(f"{name}: {done.facts['verdict']}")
        if done.counters.get("changes"):  # which is 0 if the report was reused
            changes = done.tables["changes"][:_LINES_SHOWN]
            lines += (f"changed: {row['what']}: {row['change']}" for row in changes)
    warnings = [
        f"warning: {name}: {text}" for name, done in outcomes.items() for text in done.warnings
    ]
    lines += warnings[:_LINES_SHOWN]
    if len(warnings) > _LINES_SHOWN:
        lines.append(f"{len(warnings) - _LINES_SHOWN} more warnings are in the report.")
    return "\n".join(lines)
