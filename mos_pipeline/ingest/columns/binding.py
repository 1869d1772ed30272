"""The role that each of a table's columns was given, and reading its cells by field."""

from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.catalog.headers import NUMERIC_FIELDS
from mos_pipeline.ingest.columns import advice
from mos_pipeline.readers import Block, Table, cells

RATER, CLIP, KEPT, IGNORED = "rater", "clip", "kept", "ignored"
# Fields that say what was scored, and may be the only sign that two clips share a name.
_TRAITS = ("src_sha256", "width", "height", "framerate", "pix_fmt", "encoder_upstream")


@dataclass(frozen=True)
class Binding:
    """Positions of a table's columns, by role. All others are ignored."""

    table: Table
    fields: dict[str, tuple[int, ...]]  # a name may be made of several columns
    kept: dict[str, int]
    dismissed: frozenset[int]  # listed under `ignore`, or known to play no part
    only: dict[int, list[str]]  # the values of the rows to use
    bare_name: str | None = None
    raters: tuple[int, ...] = ()  # of a table with a column for each
    clips: tuple[int, ...] = ()  # likewise

    @property
    def wanted(self) -> list[int]:
        """The columns of the fields, and those kept."""
        return sorted({*self.kept.values()}.union(*self.fields.values()))

    @property
    def unexplained(self) -> list[int]:
        """The columns that neither a header nor the manifest gives a role."""
        explained = {*self.wanted, *self.dismissed, *self.raters, *self.clips, *self.only}
        return [at for at in range(len(self.table.columns)) if at not in explained]

    @property
    def possible_conditions(self) -> dict[str, int]:
        """The columns that might tell apart rows of one name, under keys that no field has."""
        traits = (at for field in _TRAITS for at in self.fields.get(field, ()))
        columns = {*self.unexplained, *self.kept.values(), *traits} - {*self.dismissed, *self.only}
        return {f"\0{self.header(at)}": at for at in sorted(columns)}

    def roles(self) -> dict[str, str]:
        """Each header's role: the name of its field, or rater, clip, only, kept or ignored."""
        roles = dict.fromkeys(self.kept.values(), KEPT) | dict.fromkeys(self.raters, RATER)
        roles |= dict.fromkeys(self.clips, CLIP) | dict.fromkeys(self.only, "only")
        roles |= {at: field for field, where in reversed(self.fields.items()) for at in where}
        return {self.header(at): roles.get(at, IGNORED) for at in range(len(self.table.columns))}

    def header(self, at: int) -> str:
        """A name for one column that no other has."""
        header = self.table.columns[at]
        is_distinct = header and self._first.get(header, at) == at
        return header if is_distinct else f"{header} (column {at + 1})".lstrip()

    def spelled(self, field: str) -> list[str | int]:
        """A field's columns as the manifest would name them."""
        return advice.spelled(self.table, self.fields.get(field, ()))

    @cached_property
    def _first(self) -> dict[str, int]:
        return {header: at for at, header in reversed(list(enumerate(self.table.columns)))}

    def take(self, block: Block) -> dict[str, pa.Array]:
        """The block's cells by field: trimmed text, or numbers where the file stores numbers."""
        taken = {name: cells.text(block.cells[at]) for name, at in self.kept.items()}
        for field, positions in self.fields.items():
            read = number_cells if field in NUMERIC_FIELDS else cells.text
            parts = [read(block.cells[at]) for at in positions]
            taken[field] = pc.binary_join_element_wise(*parts, "_") if parts[1:] else parts[0]
        if self.bare_name:
            taken["src"] = _bare_names(taken["src"], self.bare_name)
        return taken


def number_cells(column: pa.Array) -> pa.Array:
    """Stored numbers as they are, and other cells as trimmed text; null where blank."""
    if column.type == pa.float64():
        return cells.only(column, ~cells.mask(pc.is_nan(column)))
    # A float32 means its shortest decimal, 3.1, and not the 3.0999999 that widening would give.
    return column if pa.types.is_integer(column.type) else cells.text(column)


def _bare_names(names: pa.Array, pattern: str) -> pa.Array:
    # A few of LSVQ's own names end in .mp4, so only a layout of mostly such names is rewritten.
    if 2 * cells.matches(names, pattern).sum() <= len(names) - names.null_count:
        return names
    return pc.replace_substring_regex(names, pattern, r"\1")
