"""What the fast workbook parser does not tell: a sheet's extent, number formats and formulas."""

import io
import re
import zipfile
from contextlib import closing
from typing import Any

from mos_pipeline.base import limits
from mos_pipeline.base.errors import Refusal
from mos_pipeline.readers import streams

UNCOMPUTED = "\0formula"  # stands in a cell whose formula has no stored value

_FILLED_CELL = re.compile(rb' r="([A-Z]+)(\d+)"[^>/]*>')
_FORMULA = re.compile(rb"<f[ >]")
_COMPUTED = re.compile(rb"(</f>|<f [^>]*/>)<v>(?!0<)[^<]|t=\"str\"><f[^<]*</f><v></v>")
_PADDED = re.compile(r"(0{2,})(;@)?")


class Parts:
    """A zipped workbook's parts. Opening it refuses one that would take too much memory."""

    def __init__(self, name: str, data: bytes) -> None:
        self._data = data
        self.is_ods = self._is_padded = self._is_uncomputed = False
        if not data.startswith(b"PK"):
            return
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            size, names = sum(part.file_size for part in archive.infolist()), archive.namelist()
            streams.check_expansion(name, len(data), size)
            if size > limits.DOCUMENT_BYTES:
                raise Refusal(f"{name} unpacks to over the limit of 512 MiB. Save it as CSV.")
            self.is_ods = "content.xml" in names
            styles, book = (
                archive.read(part) if part in names else b""
                for part in ("xl/styles.xml", "xl/workbook.xml")
            )
            self._is_padded = bool(re.search(rb'formatCode="0{2,}(;@)?"', styles))
            for sheet in (archive.read(part) for part in names if "worksheets/" in part):
                _check_extent(name, sheet)
                # Programs store no result, or a zero and a request to compute all on opening.
                if _FORMULA.search(sheet) and not _COMPUTED.search(sheet):
                    self._is_uncomputed |= b"fullCalcOnLoad" in book or b"</f><v>0<" not in sheet

    def show(self, sheet: str, rows: list[list[Any]]) -> None:
        """Pad numbers with the zeros that the sheet shows, and mark formulas with no value."""
        if not (self._is_padded or self._is_uncomputed):
            return
        import openpyxl

        with closing(openpyxl.load_workbook(io.BytesIO(self._data), read_only=True)) as book:
            book[sheet].reset_dimensions()
            for row, cells in zip(rows, book[sheet].iter_rows(), strict=False):
                for at, cell in enumerate(cells):
                    if self._is_uncomputed and cell.data_type == "f":
                        row += [""] * (at + 1 - len(row))
                        row[at] = row[at] or UNCOMPUTED
                    elif at < len(row) and type(row[at]) is float and row[at].is_integer():
                        zeros = _PADDED.fullmatch(cell.number_format)
                        row[at] = f"{row[at]:0{len(zeros[1])}.0f}" if zeros else row[at]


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
