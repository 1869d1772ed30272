"""Finding a feature among a table's columns, under any of libvmaf's names for it."""

import re

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.text import normalised
from mos_pipeline.readers import Table

_LIBVMAF_AFFIXES = re.compile(r"^(vmaf)?(integer|float)?(feature)?|score$")


def plain_name(name: str) -> str:
    """`integer_adm2` and `VMAF_feature_adm2_score` are both `adm2`."""
    return _LIBVMAF_AFFIXES.sub("", normalised(name)) or normalised(name).removesuffix("score")


def matches(table: Table, name: str) -> list[int]:
    """The columns that come nearest to having this name."""
    for spelling in (str, normalised, plain_name):
        wanted = spelling(name)
        if found := [at for at, column in enumerate(table.columns) if spelling(column) == wanted]:
            return found
    return []


def position(table: Table, name: str) -> int:
    found = matches(table, name)
    if len(found) > 1:
        raise Refusal(
            f"{table.name}: the columns {some(table.columns[at] for at in found)} could each be "
            f"'{name}'. Spell out the one you mean in the study, under `features` or `target`."
        )
    if not found:
        near = [column for column in table.columns if plain_name(name) in plain_name(column)]
        raise Refusal(
            f"{table.name} has no column '{name}'. It has {some(near or table.columns, 30)}. Name "
            "the columns to use in the study, under `features`, `target`, `content` or `clip`."
        )
    return found[0]
