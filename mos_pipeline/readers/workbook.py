"""Excel and OpenDocument workbooks: choosing the sheets, and reading them as they are shown."""

import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from mos_pipeline.base import limits
from mos_pipeline.base.errors import Refusal, did_you_mean, some
from mos_pipeline.readers import streams
from mos_pipeline.readers.cells import decimal_mark
from mos_pipeline.readers.grid import SAMPLE_ROWS, Grid, find_layout, grid_table, keys_of
from mos_pipeline.readers.table import Block, Options, Table
from mos_pipeline.store.files import InputFile

_BLOCK_CELLS = 500_000
_UNCOMPUTED = "\0formula"  # stands in a cell whose formula has no stored value

_FILLED_CELL = re.compile(rb' r="([A-Z]+)(\d+)"[^>/]*>')
_FORMULA = re.compile(rb"<f[ >]")
_COMPUTED = re.compile(rb"(</f>|<f [^>]*/>)<v>(?!0<)[^<]|t=\"str\"><f[^<]*</f><v></v>")
_PADDED = re.compile(r"(0{2,})(;@)?")


class _Quirks(NamedTuple):
    has_merges: bool  # that calamine can read, which in OpenDocument it cannot
    is_uncomputed: bool  # some formulas have no stored value
    has_zeros: bool  # some numbers are shown with leading zeros


def open_workbook(file: InputFile, options: Options) -> Table:
    """The stated sheets, else the one with a usable header, else the nearest to having one."""
    name, data = file.name, streams.whole(file, limits.DOCUMENT_BYTES)
    try:
        has_merges, is_uncomputed, has_zeros = _inspect(file)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        tables = []
        for sheet in _choose(name, workbook, options):
            worksheet = workbook.get_sheet_by_name(sheet, load_merged_cells=has_merges)
            rows: list[list[Any]] = worksheet.to_python(skip_empty_area=False)
            if is_uncomputed or has_zeros:
                _as_shown(rows, data, sheet, is_uncomputed)
            table = _table(name, rows, worksheet.merged_cell_ranges if has_merges else [], options)
            tables.append(replace(table, sheet=sheet))
        return _joined(tables, options)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise Refusal(
            f"{name} cannot be opened as a workbook ({error}). Save it again as xlsx, with no "
            "password."
        ) from None


def visible_sheets(file: InputFile) -> list[str]:
    """The names of a workbook's sheets, less the hidden ones; none if it cannot be opened."""
    data = streams.whole(file, limits.DOCUMENT_BYTES)
    try:
        _inspect(file)
        sheets = _visibility(CalamineWorkbook.from_filelike(io.BytesIO(data)))
    except (CalamineError, zipfile.BadZipFile):
        return []
    return [sheet for sheet, is_visible in sheets.items() if is_visible]


@lru_cache(1)  # a draft opens each sheet on its own
def _inspect(file: InputFile) -> _Quirks:
    """Refuse a zipped workbook that is past the limits, and tell what its XML shows."""
    data, parts = streams.whole(file, limits.DOCUMENT_BYTES), {}
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as zipped:
            size = sum(part.file_size for part in zipped.infolist())
            streams.check_expansion(file.name, len(data), size)
            if size > limits.DOCUMENT_BYTES:
                raise Refusal(f"{file.name} unpacks to over the limit of 512 MiB. Save it as CSV.")
            parts = {part: zipped.read(part) for part in zipped.namelist() if part.endswith(".xml")}
    # Programs store no result, or a zero and a request to compute all on opening.
    recomputes, is_uncomputed = b"fullCalcOnLoad" in parts.get("xl/workbook.xml", b""), False
    for xml in (parts[part] for part in parts if "worksheets/" in part):
        _check_extent(file.name, xml)
        if _FORMULA.search(xml) and not _COMPUTED.search(xml):
            is_uncomputed |= recomputes or b"f><v>0<" not in xml
    has_zeros = bool(re.search(rb'Code="0{2,}(;@)?"', parts.get("xl/styles.xml", b"")))
    return _Quirks("content.xml" not in parts, is_uncomputed, has_zeros)


def _as_shown(rows: list[list[Any]], data: bytes, sheet: str, is_uncomputed: bool) -> None:
    """Add what calamine does not tell: the zeros of `007`, and formulas that have no value."""
    import openpyxl

    with closing(openpyxl.load_workbook(io.BytesIO(data), read_only=True)) as book:
        book[sheet].reset_dimensions()
        for row, stored in zip(rows, book[sheet].iter_rows(), strict=False):
            for at, cell in enumerate(stored):
                if is_uncomputed and cell.data_type == "f":
                    row += [""] * (at + 1 - len(row))
                    row[at] = row[at] or _UNCOMPUTED
                elif at < len(row) and type(row[at]) is float and row[at].is_integer():
                    zeros = _PADDED.fullmatch(cell.number_format)
                    row[at] = f"{row[at]:0{len(zeros[1])}.0f}" if zeros else row[at]


def _visibility(workbook: CalamineWorkbook) -> dict[str, bool]:
    return {
        sheet.name: sheet.visible == SheetVisibleEnum.Visible
        for sheet in workbook.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet
    }


def _choose(name: str, workbook: CalamineWorkbook, options: Options) -> list[str]:
    is_visible = _visibility(workbook)
    names = {sheet.strip().casefold(): sheet for sheet in is_visible}
    if not names:
        raise CalamineError("it has no worksheet")
    if stated := [options.sheet] if isinstance(options.sheet, str) else options.sheet:
        for sheet in (sheet for sheet in stated if sheet.strip().casefold() not in names):
            raise Refusal(
                f"{name} has no sheet '{sheet}'.{did_you_mean(sheet, is_visible)} Set `sheet` to "
                f"one of {some(is_visible, 20)}."
            )
        return list(dict.fromkeys(names[sheet.strip().casefold()] for sheet in stated))
    if options.usual_sheet in is_visible:
        return [options.usual_sheet]
    if len(names) == 1:
        return list(is_visible)

    def merit(sheet: str) -> tuple[float, bool, bool]:
        worksheet = workbook.get_sheet_by_name(sheet, load_merged_cells=False)
        top = worksheet.to_python(skip_empty_area=False, nrows=SAMPLE_ROWS)
        layout = find_layout(_grid(top, 1, "."), options)
        return layout.fit, (worksheet.end or [-1])[0] >= layout.header_line, is_visible[sheet]

    merits = {sheet: merit(sheet) for sheet in is_visible}
    best = [sheet for sheet in merits if merits[sheet] == max(merits.values())]
    if best[1:] and merits[best[0]][:2] == (1, True):
        raise Refusal(
            f"{name} has a table on each of the sheets {some(best, 20)}. Say which to read, as in "
            f"sheet: {best[0]!r}, or list several, as in sheet: {best[:20]}."
        )
    return best[:1]


def _table(name: str, rows: list[list[Any]], merged: Any, options: Options) -> Table:
    sample = _grid(rows[:SAMPLE_ROWS], 1, ".")
    layout, mark = find_layout(sample, options), decimal_mark(sample.text, expects_points=True)
    # A cell merged down a column, such as a content beside its clips, holds for every row.
    for (top, left), (bottom, right) in merged:
        if left == right and layout.header_line <= top < len(rows) and left < len(rows[top]):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]

    def grids() -> Iterator[Grid]:
        step = max(1, _BLOCK_CELLS // max(1, layout.usual_width))
        for top in range(0, len(rows), step):
            yield _grid(rows[top : top + step], top + 1, mark or ".")

    return grid_table(name, layout, grids, mark, options)


def _joined(sheets: list[Table], options: Options) -> Table:
    """The sheets' rows in turn, with their columns matched by header."""
    name, places = sheets[0].name, [keys_of(sheet.columns) for sheet in sheets]
    headers: dict[tuple[str, int], str] = {}
    for sheet, place in zip(sheets, places, strict=True):
        headers |= {key: sheet.columns[at] for key, at in place.items() if key not in headers}
    keys, names = list(headers), ", ".join(str(sheet.sheet) for sheet in sheets)
    shared = [headers[key] for key in keys if all(key in place for place in places)]
    if options.judge(shared) < options.judge(list(headers.values())):
        raise Refusal(
            f"{name}: the sheets {names} share only the columns [{some(shared, 12)}]. "
            "Give them the same headers, or make each an entry of its own."
        )

    def blocks(wanted: Sequence[int]) -> Iterator[Block]:
        for sheet, place in zip(sheets, places, strict=True):
            own = {at: place[keys[at]] for at in wanted if keys[at] in place}
            for block in sheet.blocks(list(own.values())):
                _refuse_formulas(sheet, block)
                blank = pa.nulls(len(block.lines), pa.string())
                cells = {at: block.cells[own[at]] if at in own else blank for at in wanted}
                yield replace(block, cells=cells, sheet=sheet.sheet if sheets[1:] else None)

    return replace(sheets[0], columns=list(headers.values()), blocks=blocks, sheet=names)


def _refuse_formulas(sheet: Table, block: Block) -> None:
    for at, cells in block.cells.items():
        if (row := pc.index(cells, _UNCOMPUTED).as_py()) >= 0:
            raise Refusal(
                f"{sheet.name}, sheet '{sheet.sheet}', row {block.lines[row]:,}: the cell under "
                f"'{sheet.columns[at]}' is a formula with no stored value. Open the workbook in "
                "Excel or LibreOffice and save it, or write values in place of formulas."
            )


def _grid(rows: list[list[Any]], first_line: int, mark: str) -> Grid:
    """The rows as text. Stored numbers get the decimal mark of those that were typed as text."""

    def shown(number: float) -> str:
        return str(int(number)) if number.is_integer() else str(number).replace(".", mark)

    text = [[shown(cell) if type(cell) is float else str(cell) for cell in row] for row in rows]
    return Grid(np.arange(len(rows)) + first_line, pa.array(text, pa.list_(pa.string())))


def _check_extent(name: str, sheet: bytes) -> None:
    """The parser allots the whole rectangle that reaches a sheet's farthest value."""
    filled = bottom = 0
    right = b""
    for filled, cell in enumerate(_FILLED_CELL.finditer(sheet), 1):  # noqa: B007
        bottom, right = max(bottom, int(cell[2])), max(right, cell[1].rjust(3))
    width = sum((letter - 64) * 26**place for place, letter in enumerate(right.strip()[::-1]))
    if width * bottom > min(
        limits.SHEET_CELLS, max(limits.SPARSE_ALLOWANCE, limits.SPARSENESS * filled)
    ):
        raise Refusal(
            f"{name} has a sheet that reaches column {right.decode().strip()} and row {bottom:,} "
            f"with {filled:,} cells filled, which is past the limit. Delete any stray cell far "
            "from the table, or save the sheet as CSV."
        )
