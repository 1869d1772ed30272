"""The clips that differ between two builds of a table."""

from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from mos_pipeline.base import engine
from mos_pipeline.ingest.schema import IDENTITY, SPREAD

_CELLS_AT_ONCE = 2**22


def create_changes(
    db: engine.Connection,
    builds: Sequence[str],
    key: str,
    others: Sequence[str] = (),
    *,
    has_duplicates: bool = False,
) -> None:
    """The table `changes`, of the clips that were added, removed, rescored or otherwise edited.

    `builds` are SQL for the rows before and after, with `corpus_source`, `src` and `mos`. `key` is
    SQL that identifies a clip, and `others` are the further columns to compare. Of a shard,
    which `has_duplicates`, only the rows that would win among their own are compared.
    """
    compared = ", ".join('"' + name.replace('"', '""') + '"' for name in ("mos", *others))
    clip, rank = (f"hash({IDENTITY})", f"({SPREAD}, file_row_number)") if has_duplicates else (0, 0)
    rows = " UNION ALL ".join(
        f"SELECT {key} AS key, corpus_source, src, mos, {sign} AS sign, hash({compared}) AS cells, "
        f"{clip} AS clip, {rank} AS rank FROM {build}"
        for sign, build in zip((-1, 1), builds, strict=True)
    )
    # A sum of hashes compares all of a clip's rows, in any order, in one number.
    differs = "sum(sign * (cells >> 24)::BIGINT) <> 0 OR min(sign) = max(sign)"
    db.execute(f"""
        CREATE VIEW both_builds AS {rows};

        CREATE TABLE changes AS
        SELECT arg_max(corpus_source, sign) AS corpus, arg_max(src, sign) AS src,
               CASE WHEN min(sign) = 1 THEN 'added' WHEN max(sign) = -1 THEN 'removed'
                    WHEN sum(sign * (hash(mos) >> 24)::BIGINT) FILTER (mos IS NOT NULL) <> 0
                    THEN 'rescored' ELSE 'edited' END AS change,
               min(mos) FILTER (sign = -1) AS mos_before, min(mos) FILTER (sign = 1) AS mos_after
        FROM (
            -- A name that both builds have is one clip, even if its video was replaced.
            SELECT *, min(sign) OVER name < max(sign) OVER name AS stays FROM both_builds
            WHERE hash(key) IN (
                SELECT hash(key) FROM both_builds
                GROUP BY 1 HAVING {differs})
            WINDOW name AS (PARTITION BY corpus_source, src)
            QUALIFY rank = min(rank) OVER (PARTITION BY key, sign, clip))
        GROUP BY if(stays, [corpus_source::VARCHAR, src], [key]) HAVING {differs}
    """)


def digested_rows(features: Path, columns: Sequence[str], target: Path) -> str:
    """SQL for a table of features with one `digest` for these columns, which may be thousands."""
    schema = pa.schema({"src": "string", "digest": "uint64"})
    with (
        pq.ParquetFile(features, pre_buffer=False) as file,
        pq.ParquetWriter(target, schema) as out,
    ):
        for batch in file.iter_batches(_CELLS_AT_ONCE // len(columns), columns=["src", *columns]):
            rows = batch.select(columns).to_tensor(null_to_nan=True).to_numpy().astype(float)
            digests = [xxhash.xxh3_64_intdigest(row) for row in rows]
            out.write(pa.table([batch["src"], digests], schema=schema))
    scan = engine.parquet_scan([target])
    return f"(SELECT NULL AS corpus_source, NULL::DOUBLE AS mos, * FROM {scan})"


def differing_rows(files: Sequence[Path]) -> list[str]:
    """SQL for two Parquet files, less the row groups with which both begin or end."""
    old, new = groups = [_row_groups(file) for file in files]
    same = takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False))
    head = [rows for (rows, _), _ in same]
    while min(map(len, groups)) > len(head) and old[-1] == new[-1]:
        del old[-1], new[-1]
    start, ends = sum(head), (sum(rows for rows, _ in each) for each in groups)
    return [
        f"{engine.parquet_scan([file])} WHERE file_row_number BETWEEN {start} AND {end - 1}"
        for file, end in zip(files, ends, strict=True)
    ]


def _row_groups(path: Path) -> list[tuple[int, int]]:
    """Each row group's number of rows, and the digest of its bytes."""
    metadata, groups = pq.read_metadata(path), []
    with path.open("rb") as file:
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            columns = [group.column(at) for at in range(group.num_columns)]
            file.seek(columns[0].dictionary_page_offset or columns[0].data_page_offset)
            content = file.read(sum(column.total_compressed_size for column in columns))
            groups.append((group.num_rows, xxhash.xxh3_64_intdigest(content)))
    return groups
