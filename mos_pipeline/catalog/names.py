"""The one judge of whether two names mean the same clip.

Names agree when the path of one ends with the path of the other. Case, the kind of slash, a video
extension and a log's extension after it may differ, a content may stand for a folder, and a
built-in corpus's file stands for its id. Folders or contents that differ never agree.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mos_pipeline.catalog.scales import built_in
from mos_pipeline.readers import cells

Positions = NDArray[np.intp]

NO_MATCH = -1
AMBIGUOUS = -2
LOG_SUFFIX = r"(?i)(\.(vmaf|psnr|ssim))?\.(jsonl?|xml|csv|tsv|txt|log|parquet|npy|mat)(\.gz)?$"
_VIDEOS = (
    "mp4|m4v|mkv|webm|mov|qt|avi|yuv|y4m|ts|m2ts|mts|m2t|mpe?g|m[12]v|vob|flv|f4v|wmv|asf|ivf|obu|"
    "h?26[3456]|hevc|vvc|mxf|ogv|3gp|3g2|nut|dv|rmvb|mjpe?g|gif"
)
_PICTURES = "jpe?g|png|bmp|tiff?|webp|avif|heic|heif|jxl|jp2|j2k|p[gpn]m|exr|dpx"
# What a clip's file is called. A picture is a clip of one frame.
CLIP_SUFFIX = rf"(?i)\.({_VIDEOS}|{_PICTURES})$"
_CLIP_SUFFIXES = f"(?:{CLIP_SUFFIX.removesuffix('$')})+(/|$)"
_ANY_SUFFIX = r"\.\d?[A-Za-z][A-Za-z\d]{0,3}$"
NO_CONTENT = ["", "na", "nan", "null", "none", "unknown"]


def is_clip_file(name: str) -> bool:
    """Whether a name ends like that of a video or a picture."""
    return bool(re.search(CLIP_SUFFIX, name))


def clip_in_header(header: str) -> str:
    """The file in a form's question, such as `Rate it [park.mp4]`; else the header itself."""
    inner = re.search(r"\[([^][]+)\]$", header.strip())
    return inner[1] if inner and is_clip_file(inner[1]) else header.strip()


def stems(names: pa.Array) -> pa.Array:
    """Names as they are compared: in lower case, with forward slashes and no clip's extension."""
    return pc.utf8_lower(pc.replace_substring_regex(_paths(names), _CLIP_SUFFIXES, r"\2"))


def bare_names(names: pa.Array, pattern: str) -> pa.Array:
    """The ids that a built-in corpus's `bare_name` pattern finds in file names; else null."""
    files = pc.replace_substring_regex(_paths(names), _CLIP_SUFFIXES, r"\2")
    files = pc.binary_join_element_wise(files, ".mp4", "")
    files = cells.only(files, cells.matches(files, pattern))
    return pc.replace_substring_regex(files, pattern, r"\1")


def content_keys(contents: pa.Array) -> pa.Array:
    """Contents without case, punctuation or a video extension; null where none is given."""
    which, distinct = cells.codes(contents)
    plain = stems(distinct)
    # Unicode's classes take milliseconds to compile.
    mark = r"[^\pL\pM\pN]" if pc.string_is_ascii(plain).false_count else "[^a-zX0-9]"
    # Only between digits does a mark count, so that 1_12 is not 11_2.
    marked = pc.replace_substring_regex(plain, rf"(\d){mark}+(\d)", r"\1X\2")
    keys = pc.replace_substring_regex(marked, mark, "")
    return cells.only(keys, ~cells.mask(pc.is_in(keys, pa.array(NO_CONTENT)))).take(which)


def shared_names(names: pa.Array, contents: pa.Array) -> pa.Array:
    """The names that occur under more than one content."""
    which, distinct = cells.codes(names)
    again = (np.bincount(which)[which] > 1) & cells.present(names) & cells.present(contents)
    keys = content_keys(contents.filter(again))
    which = which[again][cells.present(keys)]
    _, first = distinct_pairs(pa.array(which), keys.drop_null())
    return distinct.filter(np.bincount(which[first], minlength=len(distinct)) > 1)


def qualified(names: pa.Array, contents: pa.Array, shared: pa.Array) -> pa.Array:
    """The names, with those among `shared` spelled `<content>/<name>`."""
    if not len(shared):
        return names
    keys = content_keys(contents)
    spelled = contents.take(pc.index_in(keys, keys))  # each content as it first occurs
    is_shared = cells.mask(pc.is_in(names, shared)) & cells.present(keys)
    return pc.if_else(is_shared, pc.binary_join_element_wise(spelled, names, "/"), names)


def pair_codes(first: Positions, second: Positions) -> Positions:
    """A number from 0 for each distinct pair of codes, in order of appearance."""
    return cells.codes(pa.array(first * (second.max(initial=0) + 1) + second))[0]


def distinct_pairs(first: pa.Array, second: pa.Array) -> tuple[Positions, Positions]:
    """Each row's number among the distinct pairs of cells, and the first row of each pair."""
    which = pair_codes(cells.codes(first)[0], cells.codes(second)[0])
    return which, np.flatnonzero(np.diff(np.maximum.accumulate(which), prepend=-1))


class NameIndex:
    """Known names, in which to look up others. Time and memory are linear in both.

    Give files by their paths below the folder that was searched, so that `logs/` is not taken for
    part of a name. `corpus` is the entry's name, for the naming rules of a built-in one. If
    they `are_files`, any extension may be left out, as only a decoder knows what it can open.
    """

    def __init__(
        self,
        names: pa.Array,
        contents: pa.Array | None = None,
        corpus: str | None = None,
        *,
        are_files: bool = False,
    ) -> None:
        self._names, self._bare_name, self._are_files = names, _bare_name(corpus), are_files
        self._contents = pa.nulls(len(names), pa.string()) if contents is None else contents
        self._are_distinct = len(names.unique()) == len(names)

    @cached_property
    def _known(self) -> "_Names":
        return _Names.of(self._names, self._contents, self._bare_name, self._are_files)

    @property
    def firsts(self) -> Positions:
        """For each known name, the first with the same name and content, which `find` gives."""
        if self._are_distinct:
            return np.arange(len(self._names))
        return self._known.first[self._known.which]

    def find(self, names: pa.Array, contents: pa.Array | None = None) -> Positions:
        """Each name's position among the known ones, or `NO_MATCH`, or `AMBIGUOUS`.

        The closest spelling wins. Ask for a whole list at once, because names that differ cannot
        be one clip: `x` is ambiguous between `one/x` and `two/x`, and is never `old/x` beside `x`.
        """
        if self._are_distinct and names.type == self._names.type:  # Most are spelled alike.
            exact = pc.index_in(names, self._names, skip_nulls=True)
            if not exact.null_count and (not contents or contents == self._contents.take(exact)):
                return np.array(exact, np.intp)
        known, asked = self._known, _Names.of(names, contents, self._bare_name)
        mine, theirs, distance, is_loose = _candidates(asked, known)
        found = np.full(len(asked.first), NO_MATCH, np.intp)

        best = _is_least(distance, mine)
        found[mine[best]] = theirs[best]
        found[mine[best & (found[mine] != theirs)]] = AMBIGUOUS

        chosen = best & (found[mine] >= 0)
        mine, theirs, is_loose = mine[chosen], theirs[chosen], is_loose[chosen]
        nearest = _is_least(distance[chosen], theirs)
        claimant = np.full(len(known.first), -1)
        claimant[theirs[nearest]] = asked.clip[mine[nearest]]
        is_rival = asked.clip[mine] != claimant[theirs]
        is_disputed = np.isin(theirs, theirs[nearest & is_rival])
        found[mine[is_loose & is_rival]] = NO_MATCH
        found[mine[is_loose & nearest & is_disputed]] = AMBIGUOUS

        found[found >= 0] = known.first[found[found >= 0]]
        return found[asked.which]


def might_match(names: pa.Array, others: pa.Array, corpus: str | None = None) -> cells.Mask:
    """Which of many names are worth indexing for a few others: those whose files start alike."""

    def starts(paths: pa.Array) -> pa.Array:
        if cells.mask(pc.match_substring_regex(paths, r"[\\/]")).any():
            paths = pc.replace_substring_regex(paths, r"^.*[\\/]", "")
        for mark in "._" if _bare_name(corpus) else ".":
            paths = pc.list_element(pc.split_pattern(paths, mark, max_splits=1), 0)
        return pc.utf8_lower(pc.utf8_normalize(paths, "NFD"))

    return cells.mask(pc.is_in(starts(names), starts(others.drop_null())))


def index_of_files(paths: pa.Array, folder: str, corpus: str | None = None) -> NameIndex:
    """An index of the videos among files found below `folder`. Logs beside them match nothing."""
    depth = _paths(pa.array([f"{Path(folder).expanduser()}/"]))[0].as_py().count("/")
    below = pc.list_element(pc.split_pattern(_paths(paths), "/", max_splits=depth), depth)
    return NameIndex(
        cells.only(below, ~cells.matches(below, LOG_SUFFIX)), None, corpus, are_files=True
    )


@dataclass(frozen=True)
class _Names:
    """The distinct pairs of name and content, and every spelling of each."""

    which: Positions  # the pair of each name given
    first: Positions  # the first name given of each pair
    clip: Positions  # shared by pairs that differ only in a log's extension
    traits: pa.Table  # of each pair: `path`, `extension`, `is_picture`, `content` and `folder`
    spellings: pa.Table  # `pair`, `text`, `depth`, `is_cut` (of folders) and `is_bare`

    @classmethod
    def of(
        cls,
        names: pa.Array,
        contents: pa.Array | None,
        bare_name: str | None,
        are_files: bool = False,
    ) -> "_Names":
        contents = pa.nulls(len(names), pa.string()) if contents is None else contents
        which, first = distinct_pairs(names, contents)
        names, contents = (_paths(column.take(first)) for column in (names, contents))
        keys = content_keys(contents)
        names = pc.replace_substring_regex(names, LOG_SUFFIX, "")
        paths = qualified(names, contents, shared_names(names, contents))
        bases = pc.replace_substring_regex(paths, _CLIP_SUFFIXES, r"\2")
        parts = pc.extract_regex(paths, r"(?:(?P<folder>[^/]*)/)?[^/]*$").flatten()
        has_extension = cells.matches(paths, CLIP_SUFFIX)
        extensions = pc.replace_substring_regex(cells.only(paths, has_extension), r"^.*\.", "")
        traits = {
            "path": paths,
            "extension": pc.utf8_lower(extensions),
            "is_picture": pc.match_substring_regex(extensions, f"(?i)^({_PICTURES})$"),
            "content": keys,
            "folder": content_keys(parts[0]),
        }

        in_content = pc.binary_join_element_wise(
            cells.only(contents, cells.present(keys)), bases, "/"
        )
        spellings = [
            *_endings(bases),
            _spelled(pc.replace_substring_regex(in_content, _CLIP_SUFFIXES, r"\2")),
        ]
        if bare_name:
            spellings.append(_spelled(bare_names(bases, bare_name), is_bare=True))
        if are_files and not has_extension.all():
            others = cells.only(bases, ~has_extension & cells.matches(bases, _ANY_SUFFIX))
            others = pc.replace_substring_regex(others, _ANY_SUFFIX, "")
            spellings += _endings(others, is_bare=True)
        clip, _ = distinct_pairs(paths, keys)
        return cls(which, first, clip, pa.table(traits), pa.concat_tables(spellings))


def _bare_name(corpus: str | None) -> str | None:
    return known.bare_name if (known := built_in(corpus)) else None


def _paths(names: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Names with forward slashes and no leading `./`, and with accents as macOS stores them."""
    text = cells.text(names.combine_chunks() if isinstance(names, pa.ChunkedArray) else names)
    slashed = pc.replace_substring_regex(pc.utf8_normalize(text, "NFD"), r"[\\/]+", "/")
    # jsPsych writes ["x"].
    return pc.replace_substring_regex(slashed, r'^(\[")?(\.{0,2}/)*|"\]$', "")


def _spelled(texts: pa.Array, *, is_cut: bool = False, is_bare: bool = False) -> pa.Table:
    pairs, texts = np.flatnonzero(cells.present(texts)), texts.drop_null()
    flags = {"is_cut": np.full(len(pairs), is_cut), "is_bare": np.full(len(pairs), is_bare)}
    return pa.table({"pair": pairs, "text": texts, "depth": pc.count_substring(texts, "/")} | flags)


def _endings(paths: pa.Array, *, is_bare: bool = False) -> list[pa.Table]:
    """The paths whole, and then with each further folder cut off."""
    spellings = [_spelled(paths, is_bare=is_bare)]
    while (has_folder := cells.mask(pc.match_substring(paths, "/"))).any():
        parts = pc.split_pattern(cells.only(paths, has_folder), "/", max_splits=1)
        paths = pc.list_element(parts, 1)
        spellings.append(_spelled(paths, is_cut=True, is_bare=is_bare))
    return spellings


def _candidates(asked: _Names, known: _Names) -> tuple[Positions, Positions, Positions, cells.Mask]:
    """Pairs that agree, how far apart they are, and whether part of the asked name was ignored."""
    one, other = _same_spellings(asked.spellings, known.spellings)
    mine, theirs = one["pair"].to_numpy(), other["pair"].to_numpy()
    a, b = asked.traits.take(mine), known.traits.take(theirs)

    def differ(first: pa.ChunkedArray, second: pa.ChunkedArray) -> cells.Mask:
        return cells.mask(pc.not_equal(first, second))

    # A folder that is named like any content is taken for one.
    contents = pa.chunked_array(asked.traits["content"].chunks + known.traits["content"].chunks)
    content_a, content_b = (
        pc.coalesce(
            side["content"], pc.if_else(pc.is_in(side["folder"], contents), side["folder"], None)
        )
        for side in (a, b)
    )
    agree = ~differ(content_a, content_b) & ~differ(a["is_picture"], b["is_picture"])

    is_cut, is_bare = (
        one[name].to_numpy() | other[name].to_numpy() for name in ("is_cut", "is_bare")
    )
    other_case = differ(one["text"], other["text"])
    other_extension = differ(a["extension"], b["extension"])
    has_a, has_b = cells.present(a["extension"]), cells.present(b["extension"])
    depth = one["depth"].to_numpy()
    criteria = [  # the weightiest first
        differ(a["path"], b["path"]),
        is_bare,
        depth.max(initial=0) - depth,
        is_cut,
        other_extension,
        cells.mask(b["is_picture"]),  # a video wins over its thumbnail
        other_case,
        has_a != has_b,
        cells.present(a["content"]) != cells.present(b["content"]),
    ]
    distance = np.ravel_multi_index(criteria, [int(c.max(initial=0)) + 1 for c in criteria])
    is_loose = one["is_cut"].to_numpy() | one["is_bare"].to_numpy() | other_case | other_extension
    is_loose |= (has_a & ~has_b) | (cells.present(a["content"]) & ~cells.present(content_b))
    return mine[agree], theirs[agree], distance[agree], is_loose[agree]


def _same_spellings(asked: pa.Table, known: pa.Table) -> tuple[pa.Table, pa.Table]:
    """The two sides of a join on the text in any case, in which at most one has lost folders."""
    texts = pa.chunked_array(asked["text"].chunks + known["text"].chunks, pa.string())
    codes, _ = cells.codes(pc.utf8_lower(texts))
    wanted, keys = 2 * codes[: len(asked)], 2 * codes[len(asked) :] + known["is_cut"].to_numpy()
    order = np.argsort(keys, kind="stable")
    starts = np.searchsorted(keys[order], wanted)
    counts = np.searchsorted(keys[order], wanted + 2 - asked["is_cut"].to_numpy()) - starts
    at = np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)
    return asked.take(np.repeat(np.arange(len(asked)), counts)), known.take(order[at])


def _is_least(values: Positions, groups: Positions) -> cells.Mask:
    least = np.full(groups.max(initial=0) + 1, np.iinfo(np.intp).max)
    np.minimum.at(least, groups, values)
    return values == least[groups]
