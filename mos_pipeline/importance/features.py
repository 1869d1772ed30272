"""Feature tables and libvmaf logs, read into one matrix."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.parallel import with_progress
from mos_pipeline.base.text import normalised
from mos_pipeline.manifest import Study
from mos_pipeline.readers import Block, Options, Table, cells, open_table
from mos_pipeline.store.sources import Source

_LABEL = pa.dictionary(pa.int32(), pa.string())
_LIBVMAF_AFFIXES = re.compile(r"^(vmaf)?(integer|float)?(feature)?|score$")


@dataclass(frozen=True)
class Frames:
    """The usable rows of a study's table, in file order."""

    values: NDArray[np.floating]  # a column for each name asked for
    labels: dict[str, pa.DictionaryArray]  # `clip` and `content`, where there are any
    rows_in: int
    columns_taken: dict[str, str]


def read_frames(
    sources: Sequence[Source], numeric: Sequence[str], study: Study, dtype: DTypeLike
) -> Frames:
    """Rows with a missing or non-finite number are left out."""
    parts, rows_in = [], 0
    taken: dict[str, str] = {}
    labels: dict[str, list[pa.Array]] = {"content": [], "clip": []}
    blocks = _blocks(sources, numeric, study, taken)
    for block, positions, file_clip in with_progress(
        blocks, "rows", lambda read: len(read[0].lines)
    ):
        with np.errstate(over="ignore"):
            values = np.stack(
                [_numbers(block.cells[positions[name]]) for name in numeric], 1, dtype=dtype
            )
        usable = np.isfinite(values).all(axis=1)
        parts.append(values if usable.all() else values[usable])
        rows_in += len(values) + len(block.unreadable)
        for role, chunks in labels.items():
            if (at := positions.get(f"\0{role}")) is not None:
                names = cells.text(block.cells[at]).filter(usable)
            else:
                names = pa.repeat(
                    pa.scalar(file_clip if role == "clip" else None, pa.string()), usable.sum()
                )
            chunks.append(names.dictionary_encode())
    joined = {
        role: pa.chunked_array(chunks, _LABEL).combine_chunks() for role, chunks in labels.items()
    }
    return Frames(
        np.concatenate([np.empty((0, len(numeric)), dtype), *parts]),
        {role: names for role, names in joined.items() if len(names.dictionary)},
        rows_in,
        taken,
    )


def _numbers(column: pa.Array) -> NDArray[np.number]:
    if column.type == pa.string():
        return cells.numbers(cells.text(column))
    return column.to_numpy(zero_copy_only=False)


def _blocks(
    sources: Sequence[Source], numeric: Sequence[str], study: Study, taken: dict[str, str]
) -> Iterator[tuple[Block, dict[str, int], str]]:
    """Each block, where its columns are, and its file's name as a clip's."""
    wanted = {_plain(name) for name in numeric}

    def judge(row: Sequence[str]) -> float:
        return len(wanted & set(map(_plain, row))) / len(wanted)

    for source, clip in zip(sources, _clip_names(sources), strict=True):
        table = open_table(source, Options(judge, encoding=study.encoding))
        table.find_late_columns()
        if not table.columns:
            raise Refusal(f"{table.name} has no readable rows. Write it again, or remove it.")
        positions = {name: _position(table, name) for name in numeric}
        # Labels cost as much to read as the numbers, and the plain method has no use for them.
        if study.diagnostics or study.subsets or study.target == "mos":
            for role, stated in (("content", study.content), ("clip", study.clip)):
                is_named_by_file = role == "clip" and stated in (None, "clip")
                if _matches(table, stated or role) or (stated and not is_named_by_file):
                    positions[f"\0{role}"] = _position(table, stated or role)
        taken.update({name.lstrip("\0"): table.columns[at] for name, at in positions.items()})
        for block in table.blocks(sorted(set(positions.values()))):
            yield block, positions, clip


def _plain(name: str) -> str:
    """`integer_adm2` and `VMAF_feature_adm2_score` are both `adm2`."""
    return _LIBVMAF_AFFIXES.sub("", normalised(name)) or normalised(name).removesuffix("score")


def _matches(table: Table, name: str) -> list[int]:
    for spelling in (str, normalised, _plain):
        wanted = spelling(name)
        if found := [at for at, column in enumerate(table.columns) if spelling(column) == wanted]:
            return found
    return []


def _position(table: Table, name: str) -> int:
    found = _matches(table, name)
    if len(found) > 1:
        raise Refusal(
            f"{table.name}: the columns {some(table.columns[at] for at in found)} could each be "
            f"'{name}'. Spell out the one you mean in the study, under `features` or `target`."
        )
    if not found:
        near = [column for column in table.columns if _plain(name) in _plain(column)]
        raise Refusal(
            f"{table.name} has no column '{name}'. It has {some(near or table.columns, 30)}. Name "
            "the columns to use in the study, under `features`, `target`, `content` or `clip`."
        )
    return found[0]


def _clip_names(sources: Sequence[Source]) -> list[str]:
    """Each file's name without its extension; with its folders if that alone is not unique."""
    paths = [posixpath.splitext(source.name.removesuffix(".gz"))[0] for source in sources]
    names = [posixpath.basename(path) for path in paths]
    if len(set(names)) == len(set(paths)):
        return names
    shared = posixpath.commonprefix(paths).rfind("/") + 1
    return [path[shared:] for path in paths]
