"""Taking over an output folder that has no `.receipts`: one of format 1, or a copy without them."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

from mos_pipeline.store.cache import Cache
from mos_pipeline.store.receipts import Receipt
from mos_pipeline.store.seals import fingerprint

_ADOPTED = ".adopted"
_FORMAT_1_FILES = (
    "summary.json report.html calibration.csv unified_corpus.parquet unified_corpus.jsonl "
    "dropped_rows.parquet dedup_report.parquet training_set.parquet shards/*.parquet "
    "changes/*.parquet raters/*.csv pair_scores/*.csv importance/*.csv importance/*.md "
    "importance/unmatched/*.csv"
)


def take_over(folder: Path, state: Path, receipts: Path, cache: Cache) -> None:
    """Create `receipts` from what is there. After a crash it can simply be called again."""
    for note in state.glob("digests/*"):
        cache.write(note.name, note.read_bytes())
    draft = state / "new_receipts"
    draft.mkdir(parents=True, exist_ok=True)
    # A receipt that is still staged means a crash between renames: some files are already its own.
    staged = [receipt for path in state.glob("staging/*/receipt") if (receipt := _format_1(path))]
    names = {name for receipt in staged for name in receipt.outputs}
    for path in state.glob("receipts/*"):
        if receipt := _format_1(path):
            receipt.write(draft / path.name)
    if not any(draft.iterdir()) and _is_an_output_folder(folder):
        found = (path for pattern in _FORMAT_1_FILES.split() for path in folder.glob(pattern))
        names |= {path.relative_to(folder).as_posix() for path in found}
    if names:  # with no digest, a file may be replaced but is never deleted
        Receipt(outputs=dict.fromkeys(names, "")).write(draft / _ADOPTED)
    draft.rename(receipts)
    for old in ("digests", "receipts"):
        shutil.rmtree(state / old, ignore_errors=True)


def _format_1(path: Path) -> Receipt | None:
    """Which files a step wrote, and their digests. Its recipe can never match again."""
    with suppress(OSError, ValueError):
        seal, _, body = path.read_text(encoding="utf-8").partition("\n")
        if seal == fingerprint(body):
            return Receipt(outputs=json.loads(body)["outputs"])
    return None


def _is_an_output_folder(folder: Path) -> bool:
    signs = {"summary.json": b'"xxh128": {', "report.html": b"<title>mos-pipeline report"}
    return any(
        (folder / name).is_file() and sign in (folder / name).read_bytes()
        for name, sign in signs.items()
    )
