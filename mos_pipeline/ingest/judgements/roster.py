"""The distinct clips named by votes or comparisons, each with the first row that names it."""

import numpy as np
import pyarrow as pa

from mos_pipeline.ingest.rows import Rows
from mos_pipeline.readers import cells

_FILE, _LINE = "\0file", "\0line"


class Roster:
    def __init__(self) -> None:
        self._parts: list[pa.Table] = []

    def add(self, rows: Rows, fields: dict[str, pa.Array]) -> None:
        table = pa.table({**fields, _FILE: rows.files, _LINE: rows.lines})
        self._parts.append(_first_of_each(table.filter(table["src"].is_valid())))

    def rows(self) -> Rows:
        nobody = pa.schema(
            {"src": pa.string(), _FILE: pa.string(), _LINE: pa.int64()}
        ).empty_table()
        table = _first_of_each(pa.concat_tables([nobody, *self._parts], promote_options="default"))
        fields = {name: table[name].combine_chunks() for name in table.column_names}
        return Rows(fields.pop(_FILE), fields.pop(_LINE).to_numpy(), fields)


def _first_of_each(table: pa.Table) -> pa.Table:
    return table.take(np.unique(cells.codes(table["src"])[0], return_index=True)[1])
