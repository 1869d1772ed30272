"""What is new in the corpora since the previous report."""

from collections.abc import Mapping

from mos_pipeline.base.outcome import Outcome
from mos_pipeline.store.receipts import Receipt


class ReportOutcome(Outcome):
    """What the next report compares with."""

    corpora: dict[str, int] | None = None  # each entry's rows; None if that was not recorded


def changes(shards: Mapping[str, Receipt], last: Receipt | None) -> dict[str, str]:
    """A few words for each corpus that was added, removed or changed since `last`."""
    before = ReportOutcome.of(last.outcome).corpora if last else None
    found = {}
    for name, shard in shards.items():
        counts = shard.outcome.history.counters
        if before is not None and name not in before:
            found[name] = f"new, with {shard.outcome.rows:,} rows"
        elif is_news(shard, last) and any(counts.values()):
            kinds = ((key.removeprefix("clips_"), count) for key, count in counts.items() if count)
            found[name] = ", ".join(f"{count:,} {kind}" for kind, count in kinds)
    for name, rows in (before or {}).items():
        if name not in shards:
            found[name] = f"removed, with its {rows:,} rows"
    return found


def is_news(receipt: Receipt, last: Receipt | None) -> bool:
    """Whether a step was built after the previous report."""
    return last is None or receipt.built_at > last.built_at
