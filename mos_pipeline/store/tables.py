"""Writing tables as Parquet and CSV, and describing them in an outcome."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mos_pipeline.base.outcome import Typed

DataFrame = Any  # of pandas, which most steps have no need to load

BUILD_KEY = "mos_pipeline.build"
BATCH_ROWS = 2**16
_PREVIEW_ROWS = 10
# Nearly every value in these differs, so a dictionary would only cost time.
_DISTINCT = {
    *("src", "src_sha256", "mos", "mos_native", "mos_std_dev", "mos_std_dev_unified", "vmaf"),
    *("winner_src", "video_path", "line", "input_line", "input_row", "winner_line"),
    *("position", "winner", "winner_position"),
}
# Readers can skip row groups by these. The rows are in no order that would help the rest.
_FILTERED = {"corpus", "corpus_source", "reason"}


def parquet_writer(path: Path, schema: pa.Schema, build: str | None = None) -> pq.ParquetWriter:
    """Laid out to be quick to write. `build` ties the file to the `summary.json` it came from."""
    return pq.ParquetWriter(
        path,
        schema.with_metadata({BUILD_KEY: build}) if build else schema,
        use_dictionary=[name for name in schema.names if name not in _DISTINCT],
        dictionary_pagesize_limit=2**16,  # past that, a column is written plainly
        write_batch_size=2**13,
        write_statistics=[name for name in schema.names if name in _FILTERED],
        compression={name: "none" if name == "src_sha256" else "snappy" for name in schema.names},
    )


def write_parquet(path: Path, query: Any) -> None:
    """Write all the rows that a DuckDB query gives."""
    rows = query.to_arrow_reader(BATCH_ROWS)
    with parquet_writer(path, rows.schema) as writer:
        for batch in rows:
            writer.write(batch)


def describe_parquet(path: Path, outcome: Typed) -> Typed:
    """The outcome, with the size, columns and first rows of its main table filled in."""
    with pq.ParquetFile(path, pre_buffer=False) as file:
        outcome.rows = file.metadata.num_rows
        outcome.columns = {field.name: str(field.type) for field in file.schema_arrow}
        first = file.iter_batches(_PREVIEW_ROWS, use_threads=False)
        outcome.tables["preview"] = next((batch.to_pylist() for batch in first), [])
    return outcome


def describe_frame(table: DataFrame, outcome: Typed) -> Typed:
    """The outcome, with the size and columns of its main table filled in."""
    outcome.rows = len(table)
    outcome.columns = {name: str(kind) for name, kind in table.dtypes.items()}
    return outcome


def write_csv(path: Path, table: DataFrame) -> None:
    """Write a data frame as `write_rows` does."""
    cells = table.astype(object).where(table.notna(), None)
    write_rows(path, table.columns, cells.itertuples(index=False, name=None))


def write_rows(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write a table for spreadsheets, in which text that looks like a formula stays text."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(map(defused, row) for row in rows)


def defused(cell: object) -> object:
    """A cell that no spreadsheet takes for a formula."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"[=+\-@\t\r]", cell) else cell
