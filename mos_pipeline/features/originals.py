"""Which file is a video's original: for a rated clip by its source, and for a new one by its name.

Encodes may lie among the originals, and be named like them. So where two readings of the names
give different files, the larger is taken.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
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

MARKS = ("ref", "reference", "src", "source", "org", "orig", "original")
_MARKED = rf"(?i)(^|[/_ -])({'|'.join(MARKS)})s?(/|\.\w+$)"
_MOST_FOLDERS = 3  # above a video, which may be named after its source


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

    Files that are unrated or marked as originals are likelier. A rated clip is a reference only
    if no larger one of them fits and it is named as those of other sources are, or if the source
    is its file's name. If it `is_guess` that the folder has originals, a rated clip needs a mark
    or the source's whole name.
    """
    found = _named(
        cells.only(paths, ~(is_rated & is_guess)), index_of_files(paths, folder), sources
    )
    is_marked, is_file = cells.matches(paths, _MARKED), cells.matches(sources, CLIP_SUFFIX)
    for is_likelier in (~is_rated, is_marked):
        if is_likelier.any() and not is_likelier[is_rated].all():
            files, size = cells.only(paths, is_likelier), np.array(sizes)
            other = _named(files, index_of_files(files, folder), sources)
            is_larger = (size[other.clip(0)] > size[found.clip(0)]) & ~is_file
            found = np.where((other >= 0) & ((found < 0) | is_larger), other, found)
    is_doubtful = np.isin(found, np.flatnonzero(is_rated & ~is_marked))
    if is_doubtful.any() and (is_sure := (found >= 0) & ~is_doubtful).any():
        named = zip(paths.take(found.clip(0)).to_pylist(), stems(sources).to_pylist(), strict=True)
        forms = np.array([path.lower().replace((stem or "").lower(), "") for path, stem in named])
        found = np.where(is_doubtful & ~is_file & ~np.isin(forms, forms[is_sure]), NO_MATCH, found)
    return found


def originals_of(video: Path, folder: Path, files: Sequence[Path]) -> list[Path]:
    """The files below `folder` that could be the video's original. It is never its own."""
    best = _fitting(video, files)
    marked = [path for path in files if re.search(_MARKED, path.relative_to(folder).as_posix())]
    if len(stated := _fitting(video, marked)) == 1:
        is_rival = len(best) == 1 and best[0] not in marked
        best = [max(stated + best, key=_size)] if is_rival else stated
    if len(best) != 1 or best[0] in marked:
        return best
    is_mixed = video.resolve().is_relative_to(folder.resolve())
    if is_mixed and (rivals := [it for it in _rivals(best[0], files) if not it.samefile(video)]):
        return best + rivals
    # Among originals alone, one such pair may be two sources, as `park` and `park_joy` are.
    return [] if _outweighed(best[0], files) >= (1 if is_mixed else 2) else best


def _outweighed(chosen: Path, files: Sequence[Path]) -> int:
    """How many files named like this one have a larger one beside them with one and the same tag.

    `park_master.y4m` beside `park.mp4` shows that `sea.mp4` is an encode too.
    """
    ending = chosen.name[len(_start(chosen)) :]
    alike = {path.stem: path for path in files if path.name[len(_start(path)) :] == ending}
    tags = Counter(
        path.name[joint.start() :]
        for path in files
        for joint in re.finditer("[_ -]", path.stem)
        if (plain := alike.get(path.stem[: joint.start()])) and _size(path) > _size(plain)
    )
    return max(tags.values(), default=0)


def _rivals(chosen: Path, files: Sequence[Path]) -> Iterator[Path]:
    """Files of the same first word that this one may have been made from, as from `park_hd`.

    No other file is named after such a one. It is larger, or else named after none itself.
    """
    alike = [path for path in files if _start(path) == _start(chosen)]
    names = {path.stem for path in alike}
    for path in alike:
        others = names - {path.stem}
        if path != chosen and not any(name.startswith(path.stem) for name in others):
            is_larger = _size(path) > _size(chosen)
            if is_larger or not path.name.startswith((chosen.stem, *others)):
                yield path


def _fitting(video: Path, files: Sequence[Path]) -> list[Path]:
    """The other file with the longest stem that begins the video's name, or else what it names."""
    fitting = [path for path in files if video.name.startswith(path.stem)]
    others = [path for path in fitting if not path.samefile(video)]
    longest = max((len(path.stem) for path in fitting), default=0)
    # Where encodes lie among the originals, the longest stem could be another encode's.
    best = others if others != fitting else [path for path in fitting if len(path.stem) == longest]
    for text in (video.stem, *(each.name for each in video.absolute().parents[:_MOST_FOLDERS])):
        if files and not best:
            best = _named_in(text, files, video)
    return best


def _named_in(text: str, files: Sequence[Path], video: Path) -> list[Path]:
    """The files, other than the video, that some words of the text name."""
    words = words_in([text])[text]
    parts = [text[a.start() : b.end()] for a, b in combinations_with_replacement(words, 2)]
    paths = pa.array([f"{path.absolute().parent.name}/{path.name}" for path in files], pa.string())
    places = _named(paths, NameIndex(paths, are_files=True), pa.array(parts, pa.string()))
    found = {files[at]: part for part, at in zip(parts, places, strict=True) if at >= 0}
    found = {path: part for path, part in found.items() if not path.samefile(video)}
    rest = {path: len(path.stem) - len(part) for path, part in found.items()}
    # `park_joy` hides `park`, unless less of its file's name is accounted for.
    hidden = {a for a, b in permutations(found, 2) if found[a] in found[b] and rest[b] <= rest[a]}
    return [path for path in found if path not in hidden]


def _named(files: pa.Array, index: NameIndex, sources: pa.Array) -> Positions:
    """Each source's file in `index`; else as in `park_ref`; else the only one like `park_hd`."""
    found = index.find(sources)
    if NO_MATCH not in found:
        return found
    plain, tags = stems(sources), defaultdict[str, list[tuple[str, int]]](list)
    for ending in (f"{joint}{word}" for joint in "_/" for word in MARKS):
        if pc.match_substring(files, f"{ending}.", ignore_case=True).true_count:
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
