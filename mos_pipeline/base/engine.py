"""DuckDB, set up to stay offline and within a memory budget."""

import glob
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import duckdb
import pyarrow as pa

from mos_pipeline.base.errors import Trouble
from mos_pipeline.base.parallel import WORKERS

Connection = duckdb.DuckDBPyConnection

_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
MEMORY_SETTING = "MOS_PIPELINE_MEMORY"
_DEFAULT_MEMORY = f"{192 * max(WORKERS, 2)}MB"
_RESULT_ROWS = 8192  # larger pieces would each be mapped afresh by the allocator
_connecting = threading.Lock()


@contextmanager
def connect(scratch: Path) -> Iterator[Connection]:
    """A database for whole-corpus queries, which spill into `scratch` past their budget."""
    connection = duckdb.connect(
        config={
            **_OFFLINE,
            "threads": WORKERS,
            "memory_limit": os.environ.get(MEMORY_SETTING) or _DEFAULT_MEMORY,
            "temp_directory": str(scratch / "spill"),
        }
    )
    try:
        with connection:
            connection.execute("SET enable_progress_bar = false")
            yield connection
    except duckdb.IOException as error:
        raise OSError(str(error)) from None
    except duckdb.OutOfMemoryException:
        raise Trouble(
            f"The query engine needs more memory than it may use. Raise {MEMORY_SETTING}, as in "
            f"{MEMORY_SETTING}=4GB."
        ) from None


def query_block(sql: str, block: pa.Table) -> pa.Table:
    """Run a query over one table in memory, named `block`, on the calling thread."""
    with _connecting:
        cursor = _block_database().cursor()
    with cursor:
        cursor.register("block", block)
        return cursor.sql(sql).to_arrow_table(_RESULT_ROWS)


@cache
def _block_database() -> Connection:
    return duckdb.connect(config={**_OFFLINE, "threads": 1})


def literal(text: str) -> str:
    return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def parquet_scan(paths: Iterable[Path]) -> str:
    """SQL that reads exactly these files, whatever characters their folders have."""
    files = ", ".join(literal(glob.escape(str(path))) for path in paths)
    return f"read_parquet([{files}], hive_partitioning = false)"
