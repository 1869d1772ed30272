"""Signs that an entry's clips share sources which no setting gives, in a column or their names."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mos_pipeline.base.errors import some
from mos_pipeline.base.statistics import Codes, Floats
from mos_pipeline.base.text import normalised
from mos_pipeline.catalog import headers
from mos_pipeline.catalog.names import pair_codes, stems
from mos_pipeline.catalog.scales import SCALE_CONVERSIONS
from mos_pipeline.ingest.binder import SAMPLE_ROWS, Binding
from mos_pipeline.ingest.doubts import Doubt, Remedy
from mos_pipeline.ingest.entry import Entry
from mos_pipeline.readers import cells

_EXTENSION = r"(?:\.\w+)?"
# Where a file's own name may hold its source, the likeliest first.
_IN_FILE = (
    r"^(.+?)[_ -]\d",  # old_town_500k.mp4
    r"^([^_ -]+)[_ -]",  # P01_q1.png
    r"^(.+)[_ -][^_ -]+$",  # old_town_low.mp4
    *(rf"^(.+)(?:_[^_]+){{{n}}}$" for n in (2, 3, 4, 5)),  # old_town_h264_low.mp4
    r"^([^_ -]+[_ -][^_ -]+)[_ -]",  # clip_01_low_h264.mp4
    r"^([A-Za-z]+\d+)[A-Za-z]",  # src01hrc02.avi
    r"^([A-Za-z]+)\d",  # pa2_25fps.yuv
    *(f"^{'[^_]+_' * n}([^_]+)_" for n in (1, 2, 3, 4)),  # h264_park_500k.mp4
    f"[_ -]([^_ .-]+){_EXTENSION}$",  # 720_park.mkv
    *(rf"^{before}([^.]+)\.[^.]" for before in ("", r"[^.]+\.")),  # park.blur.1.png
    r"^(.+[a-z])[A-Z]",  # OldTownLow.mp4
    f"[a-z]([A-Z][a-z]+){_EXTENSION}$",  # LowPark.mp4
)
# In a path, it is one part or lies within the last. Else `h264/park` and `av1/park` would be two.
_IN_PATH = (
    r"([^/\\]+)[/\\][^/\\]+$",  # park/low.mp4
    *(re.sub(r"^\^", lambda _: r"^(?:.*[/\\])?", pattern) for pattern in _IN_FILE),
    r"([^/\\]+)$",  # low/park.mp4
    *(r"([^/\\]+)" + r"[/\\][^/\\]+" * n + "$" for n in (2, 3)),  # park/av1/low.mp4
)
_MOST_PATTERNS, _MOST_ENDINGS, _MOST_WORDS = 3, 50, 32
FEWEST_SOURCES = 5  # fewer groups may be codecs, sizes or websites


class _Reading(NamedTuple):
    """The names as one pattern cuts them."""

    pattern: str
    source: Codes
    sources: list[str]
    rests: pa.Array  # each name without its source
    are_levels: bool  # the groups are likelier to be bitrates than sources


def source_doubt(entry: Entry, shard: Path) -> Doubt | None:
    """For an entry with no contents, the doubt if a column or its names seem to hold sources."""
    own, binding = entry.settings, next(iter(entry.bindings.values()))
    field = "content" if entry.content_is_name else "src"
    batches = pq.ParquetFile(shard).iter_batches(SAMPLE_ROWS, None, [field, "mos", "corpus_source"])
    first = next(batches)
    first = first.filter(pc.invert(pc.is_in(first["corpus_source"], pa.array(SCALE_CONVERSIONS))))
    if not len(first):
        return None
    others = [*binding.unexplained, *binding.kept.values()]
    headed = [at for at in others if normalised(binding.table.columns[at]) in headers.SOURCES]
    columns = [*source_columns(binding, headed)]
    remedies = [
        binding.offer(f"{binding.listed([at])} is the source", content=at) for at in columns
    ]
    which, names = cells.codes(first[field])
    scores = np.bincount(which, first["mos"]) / np.bincount(which)
    patterns = [*_patterns(names, scores)][:_MOST_PATTERNS] if own.content_in_name is None else []
    for pattern, sources, is_likely in patterns:
        when = f"the sources are {some(sources, 3)}"
        remedies.append(Remedy.of(own, when, is_likely, content_in_name=pattern))
    if not remedies:
        return None
    none = {"ignore": binding.spelled(columns)} | ({"content_in_name": False} if patterns else {})
    return binding.doubt(
        f"clips such as '{names[0]}' seem to share sources, and nothing says which. One source "
        "could then be in both training and test.",
        [*remedies[:_MOST_PATTERNS], Remedy.of(own, "no two clips share a source", False, **none)],
        "Or write your own content_in_name, with the source as its one group.",
    )


def doubt_of_missing_contents(entry: Entry, shard: Path) -> Doubt | None:
    """For an entry with `content_in_table`, the doubt if that table lacks some of its clips."""
    assert entry.settings.content_in_table
    names = pq.read_table(shard, columns=["src"], filters=pc.field("content").is_null())["src"]
    finding = (
        f"{entry.name}: {entry.settings.content_in_table.path} gives no source for {some(names)}. "
        "One source could then be in both training and test."
    )
    advice = "Add them there. A clip that shares no source may be its own."
    return Doubt(finding, advice=advice) if len(names) else None


def source_columns(binding: Binding, columns: Iterable[int]) -> Iterator[int]:
    """Those of the columns that group the clips, and begin their names or are headed as sources."""
    name = binding.fields.get("src", ())
    for at in columns if name else ():
        groups, words = binding.distinct(at), binding.words(at)
        if not 1 < groups < binding.distinct(*name) == binding.distinct(*name, at):
            continue
        names, values = (stems(binding.sample([each])[each]).to_pylist() for each in (name[0], at))
        leads = all(str(a).startswith(str(b)) for a, b in zip(names, values, strict=True))
        is_headed = words & headers.SOURCES and words <= headers.SOURCE_HEADER
        is_website = words == {"source"} and groups < FEWEST_SOURCES and not binding.of_files([at])
        is_genre = groups < FEWEST_SOURCES or words & (headers.CONDITIONS | headers.GENRES)
        if (leads and (is_headed or not is_genre)) or (is_headed and not is_website):
            yield at


def usual_patterns(names: pa.Array) -> tuple[str, ...]:
    """The values of `content_in_name` to try on these names."""
    return _IN_PATH if cells.matches(names, r"[/\\]").any() else _IN_FILE


def _readings(names: pa.Array, scores: Floats) -> list[_Reading]:
    """The patterns under which most names share their source, and the rest, with other names.

    If there is none, each source may have a ladder of its own: then each word need only recur.
    """
    found: dict[bool, dict[bytes, _Reading]] = {True: {}, False: {}}
    (unnumbered, has_no_id), usual = _without_ids(names), usual_patterns(names)
    for pattern in (*_patterns_of_copies(names), *usual, *_patterns_of_tags(names)):
        if not _most(fits := cells.matches(names, pattern)):
            continue
        before, group, after = re.split(r"(\((?!\?).*?\))", pattern)
        parts = pc.extract_regex(names, f"{before}(?P<source>{group[1:]}{after}").flatten()[0]
        source, sources = cells.codes(pc.coalesce(parts, names))
        if not (source.any() and _most(fits & _recurs(source))):
            continue
        rests = [
            pc.replace_substring_regex(each, f"({before}){group}({after})", r"\1\3")
            for each in (names, unnumbered)
        ]
        is_shared = _most(fits & np.logical_or(*(_recurs(cells.codes(it)[0]) for it in rests)))
        if is_shared or _most(fits & has_no_id):
            key, spelled, known = source.tobytes(), sources.to_pylist(), found[is_shared]
            are_levels = _explains(source, scores) or _are_settings(spelled)
            is_first = key not in known or known[key].pattern not in usual
            if is_first or _lack_one_ending(spelled, known[key].sources):
                known[key] = _Reading(pattern, source, spelled, rests[0], are_levels)
    return [*(found[True] or found[False]).values()]


def _patterns(names: pa.Array, scores: Floats) -> Iterator[tuple[str, list[str], bool]]:
    """Each pattern with its sources, and whether a draft may take it; the likeliest first.

    Parts of another pattern's groups, as `park_h264` is, would leak.
    """
    found = _readings(names, scores)

    def faults(reading: _Reading) -> tuple[bool, bool, bool]:
        own, others = reading.source, (it.source for it in found if not it.are_levels)
        is_part = any(other.max() < own.max() == pair_codes(own, other).max() for other in others)
        return reading.are_levels, "".join(reading.sources).isdigit(), is_part

    # A few groups may be codecs, so they are offered last. But they may be the sources too.
    ranked = sorted(found, key=faults)
    for each in sorted(ranked, key=lambda it: (faults(it), len(it.sources) < FEWEST_SOURCES)):
        (are_levels, _, is_part), is_clear = faults(each), each is ranked[0]
        is_clear &= len(each.sources) >= FEWEST_SOURCES and not (are_levels or is_part)
        yield each.pattern, each.sources, is_clear and not _has_rival(each, scores)


def _has_rival(reading: _Reading, scores: Floats) -> bool:
    """Whether another word of the names could as well be the source, as in `esrgan_park`.

    It could if it is the source of other names. Or if it has enough values that each go with
    several sources, unless they are numbered steps, as in `park_qp32` or `I01_03`.
    """
    rests = [*map(_words, reading.rests.to_pylist())]
    pairs = {(word, at) for own, at in zip(rests, reading.source, strict=True) for word in own}
    uses = Counter(word for word, _ in pairs)
    firsts = {word for source in reading.sources for word in _words(source)[:1] if word.isalpha()}
    if len(firsts & uses.keys()) >= FEWEST_SOURCES:
        return True
    is_series = len({re.sub(r"\d", "", source) for source in reading.sources}) == 1
    for column in zip_longest(*([w for w in own if uses[w] > 1] for own in rests), fillvalue=""):
        values = [*{*column} - {""}]
        are_steps = _are_settings(values) or (is_series and _mostly(r"\d+$", values))
        are_steps |= _mostly(r".*\d", values) and _explains(
            cells.codes(pa.array(column))[0], scores
        )
        if len(values) >= FEWEST_SOURCES and not are_steps:
            return True
    return False


def _explains(groups: Codes, scores: Floats) -> bool:
    """Whether the groups account for most of the scores' variance."""
    means = np.bincount(groups, scores) / np.bincount(groups)
    return bool(2 * means[groups].var() > scores.var())


def _are_settings(parts: list[str]) -> bool:
    """Whether most are a number with a unit, as `500k`, or a numbered condition, as `qp32`."""
    return _mostly(rf"(?i)([\d.]+[a-z]+|({'|'.join(headers.CONDITIONS)})\d+)$", parts)


def _mostly(pattern: str, parts: list[str]) -> bool:
    return _most(np.array([bool(re.match(pattern, part)) for part in parts]))


def _most(are_so: cells.Mask) -> bool:
    return bool(2 * are_so.sum() > len(are_so))


def _words(name: str) -> list[str]:
    """The first words of a path, parted by marks or capitals. A decimal point parts nothing."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"(?:\d\.\d|[^\W_])+", spaced)[:_MOST_WORDS]


def _patterns_of_copies(names: pa.Array) -> list[str]:
    """The pattern for names that extend another clip's, as `a_x1_cbr.mp4` does `a_x1.mp4`."""
    bare = {re.sub(_EXTENSION + "$", "", name) for name in names.to_pylist()}
    cuts = ((name, mark.start()) for name in sorted(bare) for mark in re.finditer("[_-]", name))
    uses = Counter(name[at:] for name, at in cuts if name[:at] in bare)
    endings = [end for end, _ in uses.most_common(_MOST_ENDINGS) if re.fullmatch(r"[\w-]+", end)]
    return [f"^(.+?)(?:{'|'.join(endings)})?{_EXTENSION}$"] * bool(endings)


def _patterns_of_tags(names: pa.Array) -> list[str]:
    """The pattern that ends a source at its first tag: a word in names that begin differently.

    Unlike a count of words, it cuts `tennis_blur_1` and `park_joy_packet_loss_5` both in place.
    """
    files = (re.sub(rf"^.*[/\\]|{_EXTENSION}$", "", name) for name in names.to_pylist())
    parts = [re.split("[_ -]+", file) for file in files]
    uses = Counter(word for _, word in {(each[0], word) for each in parts for word in each[1:]})
    firsts = Counter(next((w for w in each[1:] if uses[w] > 1), "") for each in parts)
    tags = sorted(tag for tag, _ in firsts.most_common(_MOST_ENDINGS) if tag.isalnum())
    folders = r"(?:.*[/\\])?" * (usual_patterns(names) is _IN_PATH)
    return [f"^{folders}(.+?)[_ -]+(?:{'|'.join(tags)})(?:[_ .-]|$)"] * bool(tags)


def _recurs(codes: Codes) -> cells.Mask:
    return np.bincount(codes)[codes] > 1


def _without_ids(names: pa.Array) -> tuple[pa.Array, cells.Mask]:
    """The names with 0 for each word that only one has, if they seem to be a ladder's.

    They do if they still differ, or if most lose a number with a unit, such as `1755k`.
    Also which names have no such word.
    """
    parts = [re.split(r"([^\W_]+)", name) for name in names.to_pylist()]
    uses = Counter(chain.from_iterable(parts))
    masked = ["".join(part if uses[part] > 1 else "0" for part in each) for each in parts]
    rates = sum(bool(re.fullmatch(r"\d+[A-Za-z]+", part)) for part in uses if uses[part] == 1)
    is_ladder = len({*masked}) == len(masked) or 2 * rates > len(names)
    has_no_id = np.array([all(uses[part] > 1 for part in each) for each in parts])
    return pa.array(masked) if is_ladder else names, has_no_id


def _lack_one_ending(shorter: list[str], longer: list[str]) -> bool:
    """Whether they differ only by an ending that all share, such as a codec. It is no source's."""
    return len({*map(str.removeprefix, longer, shorter)}) == 1 and shorter != longer
