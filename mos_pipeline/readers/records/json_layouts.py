"""The ways in which one JSON object holds a table."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.text import VIDEO_SUFFIX

Judge = Callable[[Sequence[str]], float]

_SPLIT = re.compile(r"(?i)(train(ing)?|val(id(ation)?)?|dev|test(ing)?)([\W_\d].*)?")
_SCORE = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?|NaN|None|")


def holds_records(value: Any) -> bool:
    """Whether this is an array of objects."""
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def records_in(name: str, document: Any, judge: Judge) -> list[Any]:
    """The rows that an object holds, in any layout; else the object, as the only row."""
    if not isinstance(document, dict):
        return [{"name": row} if isinstance(row, str) else row for row in document]
    nested = {key: value for key, value in document.items() if isinstance(value, list | dict)}
    splits = [key for key in nested if _SPLIT.fullmatch(key) and not re.search(VIDEO_SUFFIX, key)]
    tables = [key for key, value in nested.items() if holds_records(value)]
    are_tables = all(
        judge(list(map(str, nested[key]))) < 1 or _is_columns(nested[key]) for key in splits
    )
    if splits and are_tables and set(tables) <= set(splits) and 2 * len(splits) >= len(nested):
        for key in nested.keys() - splits:
            if _is_columns(nested[key]):
                raise Refusal(
                    f"{name} holds '{key}' beside {some(splits)}. Name it as a split, as in "
                    f"test_{key}, or remove it."
                )
        return [
            {"split": key} | row if isinstance(row, dict) else row
            for key in splits
            for row in records_in(name, nested[key], judge)
        ]
    if len(tables) > 1:
        raise Refusal(f"{name} holds several tables ({some(tables)}). Save each as its own file.")
    if tables:
        return document[tables[0]]
    if isinstance(nested.get("columns"), list) and isinstance(nested.get("data"), list):
        return _from_split_layout(nested, judge)
    if nested and len(nested) == len(document):
        return _from_two_levels(name, nested, judge)
    scores = sum(bool(_SCORE.fullmatch(str(value))) for value in document.values())
    is_map = _are_videos(document) or (2 * scores > len(document) and not judge(list(document)))
    if is_map and not nested:
        return [{"name": key, "score": value} for key, value in document.items()]
    return [document]


def _is_columns(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(part, list | dict) for part in value.values())


def _from_split_layout(document: dict[str, Any], judge: Judge) -> list[Any]:
    """pandas' `orient="split"`."""
    columns = list(map(str, document["columns"]))
    rows = [
        dict(zip(columns, row, strict=True))
        if isinstance(row, list) and len(row) == len(columns)
        else row
        for row in document["data"]
    ]
    index = list(map(str, document.get("index", ())))
    return _indexed(index, rows, columns, judge) if len(index) == len(rows) else rows


def _from_two_levels(name: str, document: dict[str, Any], judge: Judge) -> list[Any]:
    """Columns of cells, as pandas writes by default; or rows by name, its `orient="index"`."""
    outer = {
        key: part if isinstance(part, dict) else {str(at): cell for at, cell in enumerate(part)}
        for key, part in document.items()
    }
    inner: dict[str, dict[str, Any]] = {}
    for key, part in outer.items():
        for other, cell in part.items():
            inner.setdefault(other, {})[key] = cell

    def merit(rows: Collection[str], columns: Collection[str]) -> tuple[bool, float, bool]:
        return _are_videos(rows), judge(list(columns)), all(map(str.isdigit, rows))

    if merit(outer, inner) == merit(inner, outer) and inner:
        raise Refusal(
            f"{name} could have a row for each of {some(outer, 3)}, or for each of "
            f'{some(inner, 3)}. Save it as an array of records, as orient="records" does in pandas.'
        )
    rows, columns = (outer, inner) if merit(outer, inner) > merit(inner, outer) else (inner, outer)
    lengths = {key: len(part) for key, part in document.items() if isinstance(part, list)}
    if rows is inner and len(set(lengths.values())) > 1:
        raise Refusal(
            f"{name} has columns of different lengths "
            f"({some(f'{key}: {size:,}' for key, size in lengths.items())}), so its rows do not "
            "line up. Write null for each gap."
        )
    return _indexed(list(rows), list(rows.values()), list(columns), judge)


def _are_videos(names: Collection[str]) -> bool:
    return 2 * sum(bool(re.search(VIDEO_SUFFIX, name)) for name in names) > len(names)


def _indexed(index: list[str], rows: list[Any], columns: list[str], judge: Judge) -> list[Any]:
    """The rows with their index, unless it only numbers them. It is the name if none other is."""
    is_name = judge(["name", *columns]) > judge(columns) or _are_videos(index)
    is_count = index == list(map(str, range(len(index))))
    if is_count or (not is_name and all(map(str.isdigit, index))):
        return rows
    key = "name" if is_name else "index"
    pairs = zip(index, rows, strict=True)
    return [{key: label} | row if isinstance(row, dict) else row for label, row in pairs]
