"""One sheet of a workbook."""

import io
import re
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from mos_pipeline.base import limits
from mos_pipeline.base.errors import Refusal, did_you_mean, some
from mos_pipeline.readers import streams
from mos_pipeline.readers.grid import SAMPLE_ROWS, Grid, find_layout, grid_table, sample_of
from mos_pipeline.readers.table import Options, Table
from mos_pipeline.store.sources import Source

_BLOCK_CELLS = 500_000


def open_workbook(source: Source, options: Options) -> Table:
    """The stated sheet, else the first with a usable header, else the nearest to having one."""
    data = streams.whole(source, limits.DOCUMENT_BYTES)
    try:
        _check_size(source.name, data)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        best = None
        for sheet in _candidates(source.name, workbook, options.sheet):
            merged = not data.startswith(b"PK") or b"xl/workbook" in data  # ODS has no such list
            worksheet = workbook.get_sheet_by_name(sheet, load_merged_cells=merged)
            rows = worksheet.to_python(skip_empty_area=False)
            top = _as_text(rows[:SAMPLE_ROWS])
            layout = find_layout(sample_of(range(1, len(top) + 1), top), options)
            _fill_merged(rows, worksheet.merged_cell_ranges if merged else None, layout.header_line)
            if best is None or layout.fit > best[0].fit:
                best = layout, sheet, rows
            if layout.fit == 1:
                break
    except (CalamineError, zipfile.BadZipFile) as error:
        raise Refusal(
            f"{source.name} cannot be opened as a workbook ({error}). Save it again as xlsx, "
            "with no password."
        ) from None
    if best is None:
        raise Refusal(f"{source.name} has no worksheet. Check that it is the right file.")
    layout, sheet, rows = best

    def grids() -> Iterator[Grid]:
        step = max(1, _BLOCK_CELLS // max(1, layout.usual_width))
        for start in range(0, len(rows), step):
            part = pa.array(_as_text(rows[start : start + step]), pa.list_(pa.string()))
            yield Grid(np.arange(len(part)) + start + 1, part)

    return grid_table(source.name, layout, grids, sheet)


def _candidates(name: str, workbook: CalamineWorkbook, stated: str | None) -> list[str]:
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    sheets.sort(key=lambda sheet: sheet.visible != SheetVisibleEnum.Visible)
    names = [sheet.name for sheet in sheets]
    if stated is None:
        return names
    if found := [sheet for sheet in names if sheet.strip().casefold() == stated.strip().casefold()]:
        return found[:1]
    raise Refusal(
        f"{name} has no sheet '{stated}'.{did_you_mean(stated, names)} Set `sheet` to one of "
        f"{some(names, 20)}."
    )


def _fill_merged(rows: list[list[Any]], ranges: Any, header_line: int) -> None:
    """A cell merged down a column, such as a content beside its clips, holds for every row."""
    for (top, left), (bottom, right) in ranges or ():
        if left == right and header_line <= top < len(rows) and left < len(rows[top]):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]


def _as_text(rows: list[list[Any]]) -> list[list[str]]:
    return [
        [str(int(cell)) if type(cell) is float and cell.is_integer() else str(cell) for cell in row]
        for row in rows
    ]


def _check_size(name: str, data: bytes) -> None:
    """Refuse before parsing, because the parser allots a sheet's whole rectangle at once."""
    if not data.startswith(b"PK"):
        return
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        size = sum(member.file_size for member in archive.infolist())
        streams.check_expansion(name, len(data), size)
        sheets = (part for part in archive.namelist() if "worksheets/" in part)
        if size > limits.DOCUMENT_BYTES or any(
            _extent(archive.read(sheet)) > limits.SHEET_CELLS for sheet in sheets
        ):
            raise Refusal(
                f"{name} is past the limit of {limits.SHEET_CELLS:,} cells in a sheet or "
                f"{limits.DOCUMENT_BYTES // limits.MIB} MiB unpacked. Delete any stray cell far "
                "from the table, or save the sheet as CSV."
            )


def _extent(sheet: bytes) -> int:
    """The cells in the rectangle that reaches a sheet's farthest value, if it passes column Z."""
    wide = set(re.findall(rb' r="([A-Z]{2,3})\d+"[^>/]*>', sheet))
    if not wide:
        return 0
    letters = max(wide, key=lambda column: (len(column), column))
    columns = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))
    return columns * max(map(int, re.findall(rb' r="[A-Z]+(\d+)"[^>/]*>', sheet)))
