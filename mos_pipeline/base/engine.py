"""DuckDB, set up to stay offline and within a memory budget."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from mos_pipeline.base.errors import Trouble
from mos_pipeline.base.parallel import WORKERS

Connection = duckdb.DuckDBPyConnection

OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
MEMORY_SETTING = "MOS_PIPELINE_MEMORY"
_BYTES_A_THREAD = 192_000_000


@contextmanager
def connect(scratch: Path) -> Iterator[Connection]:
    """A database for whole-corpus queries, which spill into `scratch` past their budget."""
    stated = os.environ.get(MEMORY_SETTING)
    budget = _bytes(stated) if stated else _BYTES_A_THREAD * max(WORKERS, 2)
    connection = duckdb.connect(
        config={**OFFLINE, "threads": WORKERS, "temp_directory": str(scratch / "spill")}
    )
    try:
        with connection:
            if not stated:  # DuckDB's own limit is most of what the container or machine has
                [(own,)] = connection.sql("SELECT current_setting('memory_limit')").fetchall()
                budget = min(budget, _bytes(own) // 2)
            connection.execute(f"SET memory_limit = '{budget}B'; SET enable_progress_bar = false")
            yield connection
    except duckdb.IOException as error:
        raise OSError(str(error)) from None
    except duckdb.OutOfMemoryException as error:
        if "max_temp_directory_size" in str(error):  # which DuckDB sets from the free disk space
            raise OSError(f"No space left for the query engine to spill into {scratch}") from None
        raise Trouble(
            f"The query engine needs more memory than it may use. Raise {MEMORY_SETTING}, as in "
            f"{MEMORY_SETTING}=4GB."
        ) from None


def _bytes(size: str) -> int:
    """A size as DuckDB, Docker or Kubernetes would write it."""
    if not (parts := re.fullmatch(r"(\d+(?:\.\d+)?) *([kmgt])(i?)b?", size.strip().lower())):
        raise Trouble(f"{MEMORY_SETTING}={size} is not a size with a unit. Write 4GB or 512Mi.")
    return int(float(parts[1]) * (1024 if parts[3] else 1000) ** ("kmgt".index(parts[2]) + 1))


def literal(text: str) -> str:
    """SQL for exactly this text."""
    return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def parquet_scan(paths: Iterable[Path]) -> str:
    """SQL that reads exactly these files, whatever characters their folders have."""
    files = ", ".join(literal(glob.escape(str(path))) for path in paths)
    return f"read_parquet([{files}], hive_partitioning = false)"
