"""Telling from `summary.json` whether the corpus files in a folder belong to one build."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from mos_pipeline.base.errors import Refusal
from mos_pipeline.store.digests import digest_of
from mos_pipeline.store.formats import BUILD_KEY
from mos_pipeline.store.sources import LocalFile

SUMMARY = "summary.json"
_DERIVED = ("dedup_report.parquet", "training_set.parquet")


def strangers(folder: Path) -> list[str]:
    """The files that are missing, damaged, or from another build than the summary."""
    try:
        summary = json.loads((folder / SUMMARY).read_bytes())
        digests, build = summary["xxh128"], summary["build"]
    except (OSError, ValueError, KeyError, TypeError):
        raise Refusal(f"{folder / SUMMARY} is missing or damaged. Run the pipeline.") from None
    derived = [name for name in _DERIVED if (folder / name).exists()]
    return [name for name, digest in digests.items() if _digest(folder / name) != digest] + [
        name for name in derived if _build_of(folder / name) != build
    ]


def _digest(path: Path) -> str | None:
    return digest_of(LocalFile.at(path), "xxh128") if path.is_file() else None


def _build_of(path: Path) -> str | None:
    try:
        return (pq.read_schema(path).metadata or {}).get(BUILD_KEY.encode(), b"").decode()
    except (OSError, pa.ArrowException):
        return None
