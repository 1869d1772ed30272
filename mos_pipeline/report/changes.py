"""What differs from the last finished build, which is the one that the previous report shows."""

from collections.abc import Iterator, Mapping

import pyarrow.parquet as pq

from mos_pipeline.base import engine
from mos_pipeline.base.errors import some
from mos_pipeline.base.outcome import Outcome, Records
from mos_pipeline.corpus.changes import create_changes, differing_rows, digested_rows
from mos_pipeline.ingest.schema import IDENTITY
from mos_pipeline.report.audit import cell
from mos_pipeline.store import names
from mos_pipeline.store.outputs import STATE
from mos_pipeline.store.receipts import Receipt
from mos_pipeline.store.step import Work
from mos_pipeline.store.tables import write_parquet

_CLIPS_NAMED = 3
_FIGURES = {"n": "clips", "rmse": "RMSE", "srocc": "SROCC"}


def changes(work: Work, versions: Mapping[str, str], titles: Mapping[str, str]) -> Records:
    """A row for each step whose data is not of these versions: `what`, `change`, any `file`."""
    found, others = [], []
    for step in [*(step for step in versions if step not in work.upstream), *work.upstream]:
        now, before = work.upstream.get(step), work.outputs.finished(step)
        # The dedup report holds the corpus's build id, so it changes whenever that does.
        if step == names.DEDUP_REPORT or (now and now.version == versions.get(step)):
            continue
        words, file, inputs = [], "", ""
        if not now or step not in versions:
            words = ["new" if now else "no longer built"]
        elif before and before.version == versions[step]:
            if _files(before) == _files(now):  # only what the step records about itself differs
                continue
            words, file = _clips(work, step, now)
            old, new = dict(_figures(before.outcome)), dict(_figures(now.outcome))
            words += (f"{k} from {old[k]} to {new[k]}" for k in new if old.get(k, new[k]) != new[k])
            inputs = some(sorted({name for name, _ in _inputs(before, now) ^ _inputs(now, before)}))
        if words or inputs:
            change = "; ".join(words or ["rebuilt"]) + (inputs and f", after a change to {inputs}")
            found.append({"what": titles.get(step, step), "change": change, "file": file})
        else:
            others.append(titles[step])
    rest = {"what": "other outputs", "change": some(others, 12), "file": ""}
    return [*found, rest] if others else found


def _files(receipt: Receipt) -> dict[str, str]:
    return {n: to for n, to in receipt.outputs.items() if not n.startswith(("changes/", STATE))}


def _inputs(receipt: Receipt, other: Receipt) -> set[tuple[str, str]]:
    """Each input with its digest. A folder counts only if the other build listed it too."""
    files = {each for found in receipt.reads.values() for each in found.items()}
    listed = receipt.listings.keys() & other.listings.keys()
    folders = {(f"the videos in {name}", receipt.listings[name]) for name in listed}
    return {*files, *folders, ("the manifest", receipt.settings)}


def _clips(work: Work, step: str, now: Receipt) -> tuple[list[str], str]:
    """Words for the clips that changed, and the file that lists them if any did."""
    if step.startswith("features_"):
        table = names.feature_files(getattr(now.outcome, "name", ""))[0]
        return _compare(work, step, table, f"changes/{table}")
    if step == names.UNIFIED:
        return _compare(work, step, names.UNIFIED_PARQUET, "changes/unified/corpus.parquet")
    # Shards and splits make this comparison themselves, since they publish its counters.
    words = [
        f"{count:,} {name.removeprefix('clips_').replace('moved_', 'changed split: ')}"
        for name, count in now.outcome.history.counters.items()
        if count
    ]
    return words, next((name for name in now.outputs if words and name.startswith("changes/")), "")


def _compare(work: Work, step: str, table: str, target: str) -> tuple[list[str], str]:
    if not (before := work.outputs.finished_file(step, table)):
        return [], ""
    files = [before, work.published(table)]
    old, new = (dict.fromkeys(pq.read_schema(file).names) for file in files)
    altered = {"new": [c for c in new if c not in old], "lost": [c for c in old if c not in new]}
    words = [f"{how} columns {some(columns)}" for how, columns in altered.items() if columns]
    shared = [name for name in new if name in old and name != "src"]
    with engine.connect(work.scratch) as db:
        if step == names.UNIFIED:
            create_changes(db, differing_rows(files), IDENTITY, ["src", *shared])
        else:
            builds = [digested_rows(f, shared, work.scratch / str(n)) for n, f in enumerate(files)]
            create_changes(db, builds, "src", ["digest"])
        kinds = db.sql(f"""
            SELECT replace(change, 'edited', 'with other values'), count(*), arg_min(
                src || coalesce(format(' from {{:.1f}} to {{:.1f}}', mos_before,
                                       nullif(round(mos_after, 1), round(mos_before, 1))), ''),
                (-abs(mos_after - mos_before), src), {_CLIPS_NAMED})
            FROM changes GROUP BY 1 ORDER BY 1
        """).fetchall()
        if not kinds:
            return words, ""
        shown = "*" if step == names.UNIFIED else "src, change"
        rows = db.sql(f"SELECT {shown} FROM changes ORDER BY ALL")
        write_parquet(work.stage(target, is_history=True), rows)
    return [
        f"{count:,} {kind} ({', '.join(first)}{', …' * (count > len(first))})"
        for kind, count, first in kinds
    ] + words, target


def _figures(outcome: Outcome) -> Iterator[tuple[str, str]]:
    """The sizes of the splits, and how well a model or each predictor does, as they are shown."""
    for row in [*getattr(outcome, "scores", ()), *getattr(outcome, "leaderboard", ())]:
        for name, title in _FIGURES.items() if row["corpus"] == names.POOLED else ():
            yield f"{row.get('protocol') or row['predictor']} {title}", cell(row[name])
    for split in ("train", "val", "test") if "corpora" in outcome.tables else ():
        yield f"{split} clips", cell(outcome.counters[f"rows_{split}"])
