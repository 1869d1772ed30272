"""A step's outcome as asset metadata."""

from typing import Any

import dagster as dg

from mos_pipeline.base.outcome import Records
from mos_pipeline.store.build import Built, Folders


def metadata_of(built: Built, folders: Folders) -> dict[str, Any]:
    outcome = built.outcome
    columns = [dg.TableColumn(name, kind) for name, kind in outcome.columns.items()]
    return {
        **outcome.counters,
        **outcome.facts,
        **{name: _table(rows) for name, rows in outcome.tables.items() if rows},
        "reused": built.reused,
        "path": dg.MetadataValue.path(folders.out / next(iter(built.receipt.outputs))),
        "dagster/row_count": outcome.rows,
        "dagster/column_schema": dg.TableSchema(columns),
    }


def _table(rows: Records) -> dg.TableMetadataValue:
    schema = dg.TableSchema([dg.TableColumn(name) for name in rows[0]])
    return dg.MetadataValue.table([dg.TableRecord(row) for row in rows], schema)
