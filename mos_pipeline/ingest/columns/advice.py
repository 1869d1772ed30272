"""Refusals about columns, and the manifest lines they offer, which keep what the entry says."""

import json
import re
from collections.abc import Iterable

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.manifest import Corpus
from mos_pipeline.readers import Table

NUMBER = r"[-+]?[\d.,]*\d"
_MEANINGS = {"src": "the clip's name", "mos": "the score"}
_YAML_WORDS = {"y", "n", "yes", "no", "on", "off", "true", "false", "null"}


def columns_line(settings: Corpus, **fields: object) -> str:
    """The entry's `columns`, with these fields added, or removed where they are None."""
    stated = {name: at for name, at in (settings.columns.stated | fields).items() if at is not None}
    return f"columns: {{{', '.join(f'{field}: {_yaml(at)}' for field, at in stated.items())}}}"


def ignore_line(settings: Corpus, columns: Iterable[str | int]) -> str:
    """The entry's `ignore`, with these columns added."""
    return f"ignore: {_yaml([*settings.ignore, *columns])}"


def only_line(settings: Corpus, column: str | int, cells: list[str]) -> str:
    """The entry's `only`, with this column added."""
    stated = (settings.only | {column: cells}).items()
    pairs = (f"{_yaml(at)}: {_yaml(each if each[1:] else each[0])}" for at, each in stated)
    return f"only: {{{', '.join(pairs)}}}"


def spelled(table: Table, positions: Iterable[int]) -> list[str | int]:
    """Columns as the manifest names them: by header if there is a header row, else by position."""
    return [table.columns[at] if table.has_header else at for at in positions]


def in_doubt(name: str, settings: Corpus, field: str, table: Table, found: list[int]) -> Refusal:
    """The refusal of a table in which several columns could be one field."""
    first, *others = (table.columns[at] for at in found)
    remedy = f"Say which, as in {columns_line(settings, **{field: first})}."
    return Refusal(
        f"{name}: in {table.name}, the columns '{first}' and {some(map(repr, others))} could each "
        f"be {_MEANINGS.get(field, field)}. {'Rename one.' if first in others else remedy}"
    )


def not_found(name: str, settings: Corpus, field: str, table: Table) -> Refusal:
    """The refusal of a table in which no column looks like a required field."""
    if not table.columns:
        return Refusal(
            f"{name}: {table.name} has no readable rows. Check that it is the right file."
        )
    where = f"{table.name}, sheet '{table.sheet}'" if table.sheet else table.name
    numeric = [at for at, cell in enumerate(table.columns) if re.fullmatch(NUMBER, cell)]
    if table.is_grid and table.has_header and 2 * len(numeric) >= len(table.columns):
        row = some((f"{at}: {cell}" for at, cell in enumerate(table.columns)), 30)
        line = columns_line(settings, **_positions(settings, table, numeric))
        return Refusal(
            f"{name}: {where} seems to have no header. By position, its first row is {row}. Give "
            f"the positions, as in {line}, or add a header."
        )
    header = "" if field == "src" and not table.columns[0] else "HEADER"
    return Refusal(
        f"{name}: no column in {where} looks like {_MEANINGS.get(field, field)}. It has "
        f"{some((name or '(unnamed)' for name in table.columns), 30)}. Name the column, as in "
        f"{columns_line(settings, **{field: header})}; "
        + ("with no header, give positions from 0." if table.is_grid else "a record is one row.")
    )


def _positions(settings: Corpus, table: Table, numeric: list[int]) -> dict[str, int | str]:
    """The positions that a row of data leaves in no doubt."""
    if settings.kind == "pairs":
        return dict.fromkeys(["a", "b", "winner"], "POSITION")
    text = [at for at in range(len(table.columns)) if at not in numeric]
    name: dict[str, int | str] = {"src": text[0] if len(text) == 1 else "POSITION"}
    if settings.kind == "votes":
        return name
    return name | {"mos": numeric[0] if len(numeric) == 1 else "POSITION"}


def _yaml(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    text = str(value)
    is_plain = re.fullmatch(r"[A-Za-z][\w .]*", text) and text.lower() not in _YAML_WORDS
    return text if is_plain else json.dumps(value, ensure_ascii=False)
