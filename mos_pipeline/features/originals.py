"""Which file is a video's original: for a rated clip by its source, and for a new one by its name.

Encodes may lie among the originals, and be named like them. So where two readings of the names
give different files, the larger is taken.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations_with_replacement, permutations
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.catalog.names import (
    AMBIGUOUS,
    CLIP_SUFFIX,
    NO_MATCH,
    NameIndex,
    Positions,
    index_of_files,
    is_clip_file,
    stems,
)
from mos_pipeline.ingest.name_parts import words_in
from mos_pipeline.readers import cells

MARKS = ("ref", "reference", "src", "source", "orig", "original")
_MARKED = re.compile(rf"(?i)(^|[/_ -])({'|'.join(MARKS)})s?(/|\.\w+$)")


def find_references(
    paths: pa.Array,
    sizes: Sequence[int],
    folder: str,
    sources: pa.Array,
    is_rated: cells.Mask,
    *,
    is_guess: bool = False,
) -> Positions:
    """Each source's place among the `paths` below `folder`, or `NO_MATCH`, or `AMBIGUOUS`.

    A rated clip is a reference only if no larger file fits, or if the source is its file's name.
    If it `is_guess` that the folder has any, a rated clip needs the source's whole name.
    """
    others = cells.only(paths, ~is_rated)
    found = _named(others if is_guess else paths, index_of_files(paths, folder), sources)
    if not is_rated.any():
        return found
    unrated, size = _named(others, index_of_files(others, folder), sources), np.array(sizes)
    is_larger = (size[unrated.clip(0)] > size[found.clip(0)]) & ~cells.matches(sources, CLIP_SUFFIX)
    return np.where((unrated >= 0) & ((found < 0) | is_larger), unrated, found)


def originals_of(video: Path, folder: Path, files: Sequence[Path]) -> list[Path]:
    """The files below `folder` that could be the video's original. An original is its own."""
    best, is_unclear = _fitting(video, files)
    marked = [path for path in files if _MARKED.search(path.relative_to(folder).as_posix())]
    if len(stated := _fitting(video, marked)[0]) == 1:
        is_rival = len(best) == 1 and best[0] not in marked
        best = [max(stated + best, key=_size)] if is_rival else stated
    if not video.resolve().is_relative_to(folder.resolve()) or best[1:]:
        return best
    if not (best or is_unclear):
        best = [path for path in files if path.resolve() == video.resolve()]
    # A larger file of another format, named alike, may be what this one was made from.
    return best + [
        rival
        for path in best
        for rival in files
        if _start(rival) == _start(path) and rival.suffix != path.suffix
        if _size(rival) > _size(path)
    ]


def _fitting(video: Path, files: Sequence[Path]) -> tuple[list[Path], bool]:
    """The other file with the longest stem that begins the video's name, or else what it names.

    Also whether some of its words fit several files.
    """
    fitting = [path for path in files if video.name.startswith(path.stem)]
    others = [path for path in fitting if path.resolve() != video.resolve()]
    longest = max((len(path.stem) for path in fitting), default=0)
    # Where encodes lie among the originals, the longest stem could be another encode's.
    best = others if others != fitting else [path for path in fitting if len(path.stem) == longest]
    if best or not files:
        return best, False
    best, is_unclear = _named_in(video.stem, files, video)
    return best or _named_in(video.absolute().parent.name, files, video)[0], is_unclear


def _named_in(text: str, files: Sequence[Path], video: Path) -> tuple[list[Path], bool]:
    """The other files that some words of the text name, and whether any words fit several."""
    words = words_in([text])[text]
    parts = [text[a.start() : b.end()] for a, b in combinations_with_replacement(words, 2)]
    paths = pa.array([f"{path.absolute().parent.name}/{path.name}" for path in files])
    places = _named(paths, NameIndex(paths, are_files=True), pa.array(parts, pa.string()))
    found = {files[at]: part for part, at in zip(parts, places, strict=True) if at >= 0}
    found = {path: part for path, part in found.items() if path.resolve() != video.resolve()}
    rest = {path: len(path.stem) - len(part) for path, part in found.items()}
    # `park_joy` hides `park`, unless less of its file's name is accounted for.
    hidden = {a for a, b in permutations(found, 2) if found[a] in found[b] and rest[b] <= rest[a]}
    return [path for path in found if path not in hidden], AMBIGUOUS in places


def _named(files: pa.Array, index: NameIndex, sources: pa.Array) -> Positions:
    """Each source's file in `index`; else as in `park_ref`; else the only one like `park_hd`."""
    found = index.find(sources)
    if NO_MATCH not in found:
        return found
    plain, tags = stems(sources), defaultdict[str, list[tuple[str, int]]](list)
    for ending in (f"{joint}{word}" for joint in "_/" for word in MARKS):
        marked = index.find(pc.binary_join_element_wise(plain, ending, ""))
        found = np.where(found == NO_MATCH, marked, found)
    for at, file in enumerate(stems(files).to_pylist()):
        name = file.rpartition("/")[2] if is_clip_file(files[at].as_py() or "") else ""
        for mark in re.finditer("[_ -]", name):
            tags[name[: mark.start()]].append((name[mark.start() :], at))
    only = {source: _only(tags[source]) for source in plain.unique().to_pylist() if source in tags}
    begun = [only.get(source, NO_MATCH) for source in plain.to_pylist()]
    # A file that is one source's by its whole name is no other's.
    return np.where((found == NO_MATCH) & ~np.isin(begun, found[found >= 0]), begun, found)


def _only(tagged: list[tuple[str, int]]) -> int:
    """The file whose tags end all the others', as in `park_hd` beside `park_night_hd`."""
    (least, at), *others = sorted(tagged, key=lambda each: len(each[0]))
    return at if all(tags != least and tags.endswith(least) for tags, _ in others) else AMBIGUOUS


def _start(path: Path) -> str:
    return re.split("[_ .-]", path.name.lower())[0]


def _size(path: Path) -> int:
    return path.stat().st_size
