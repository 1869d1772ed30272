"""Which part of the clips' names is likely to be their source."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mos_pipeline.base.statistics import Codes, Floats, correlation
from mos_pipeline.catalog import headers
from mos_pipeline.catalog.names import pair_codes
from mos_pipeline.ingest import name_parts
from mos_pipeline.ingest.name_parts import Spans, Words
from mos_pipeline.readers import cells

FEWEST_SOURCES = 5  # fewer groups may be codecs, sizes or websites
_MOST_LEVELS = 30  # more groups are no steps of quality, however well they predict the scores


class _Reading(NamedTuple):
    """The names, with one part taken for the source."""

    spans: Spans
    source: Codes
    sources: list[str]
    others: set[str]  # the names' other words
    are_levels: bool  # the groups are likelier to be bitrates than sources
    is_ladder: bool  # else a group's clips may only be numbered


def source_patterns(names: list[str], scores: Floats) -> Iterator[tuple[str, list[str], bool]]:
    """Each pattern with its sources, and whether a draft may take it; the likeliest first.

    Parts of another pattern's groups, as `park_h264` is, would leak.
    """
    words, readings = name_parts.words_in(name_parts.sample_of(names)), dict[bytes, _Reading]()
    scores = scores[[name in words for name in names]]
    for spans in (copies := name_parts.copies_of(words), *name_parts.parts_of(words)):
        if reading := _reading(words, spans, scores):
            readings.setdefault(reading.source.tobytes(), reading)
    found = [it for it in readings.values() if it.is_ladder or len(it.sources) >= FEWEST_SOURCES]
    found = found or [*readings.values()]

    def faults(reading: _Reading) -> tuple[bool, ...]:
        wider = (it for it in found if it.is_ladder or reading.spans is not copies)
        own, others = reading.source, (it.source for it in wider if not it.are_levels)
        is_part = any(other.max() < own.max() == pair_codes(own, other).max() for other in others)
        is_number = "".join(reading.sources).isdigit()
        return reading.are_levels, len(reading.spans) < len(words), is_number, is_part

    # A few groups may be codecs, so they are offered last. But they may be the sources too.
    ranked = sorted(found, key=faults)
    for each in sorted(
        ranked, key=lambda it: (faults(it)[:-1], len(it.sources) < FEWEST_SOURCES, not it.is_ladder)
    ):
        (are_levels, *_, is_part), is_clear = faults(each), each is ranked[0] and each.is_ladder
        is_clear &= len(each.sources) >= FEWEST_SOURCES and not (are_levels or is_part)
        is_clear &= not (_is_misplaced(each) or any(_is_rival(it, each) for it in found))
        if pattern := name_parts.pattern_for(each.spans):
            yield pattern, [*dict.fromkeys(name_parts.parts_by(pattern, names))], is_clear


def _reading(words: Words, spans: Spans, scores: Floats) -> _Reading | None:
    """The reading, if most names share this part, and the rest of them may be settings."""
    cuts = [spans.get(name, (0, len(name))) for name in words]
    parts = [name[start:end] for name, (start, end) in zip(words, cuts, strict=True)]
    if len({*parts}) < 2 or not _most_recur(parts):
        return None
    source, sources = cells.codes(pa.array(parts))
    rests = [_outside(own, *cut) for own, cut in zip(words.values(), cuts, strict=True)]
    pairs = {(word, part) for part, own in zip(parts, rests, strict=True) for word in own}
    uses = Counter(word for word, _ in pairs)
    tags = [tuple(word for word in own if uses[word] > 1) for own in rests]
    is_ladder = _most_recur(tags) and not _most_recur([*zip(parts, tags, strict=True)])
    if not is_ladder:  # Each source may have bitrates of its own. Other lone words are ids.
        lone = [" ".join(word for word in own if uses[word] == 1) for own in rests]
        are_rates = _mostly(r".*\b\d+[a-z]+\b", lone) or _are_rates(rests, source, scores)
        is_many = len(sources) >= FEWEST_SOURCES
        letters = [[re.sub(r"\d", "", word) for word in own] for own in rests]
        counts = Counter(chain(*letters))
        with_id = sum(any(counts[word] == 1 for word in own) for own in letters)
        is_one_series = (np.bincount(source) > 1).sum() == 1
        if is_one_series or 2 * with_id >= len(parts) or not (is_many or are_rates):
            return None
        is_ladder = is_many and are_rates
    are_levels = len(sources) <= _MOST_LEVELS and _explains(source, scores)
    are_levels |= _are_settings(sources.to_pylist())
    others = {word for word, part in pairs if word.lower() not in part.lower()}
    return _Reading(spans, source, sources.to_pylist(), others, are_levels, is_ladder)


def _outside(words: list[re.Match[str]], start: int, end: int) -> list[str]:
    """The words of a name, without what lies between two places."""
    cut = (w[0][: max(start - w.start(), 0)] + w[0][max(end - w.start(), 0) :] for w in words)
    return [*filter(None, cut)]


def _are_rates(rests: list[list[str]], source: Codes, scores: Floats) -> bool:
    """Whether the scores within a source follow the numbers in the names."""
    numbers = np.sqrt([sum(map(int, re.findall(r"\d{1,9}", " ".join(own)))) for own in rests])
    least = max(0.5, 2 / len(scores) ** 0.5)  # strong, and more than chance
    return abs(correlation(_within(source, numbers), _within(source, scores))) > least


def _is_rival(other: _Reading, reading: _Reading) -> bool:
    """Whether another part of the names could as well be the source, as in `esrgan_park`.

    It could if it has enough values that each go with several sources, unless they are numbered
    steps, as in `park_qp32` or `I01_03`.
    """
    partners = Counter(at for at, _ in {*zip(other.source, reading.source, strict=True)})
    is_series = len({re.sub(r"\d", "", source) for source in reading.sources}) == 1
    are_steps = _mostly(r".*\d", other.sources) and (is_series or other.are_levels)
    crossing = sum(count > 1 for count in partners.values())
    return other.is_ladder and crossing >= FEWEST_SOURCES and not are_steps


def _is_misplaced(reading: _Reading) -> bool:
    """Whether some names have these sources in another place."""
    firsts = {own[0][0] for own in name_parts.words_in(reading.sources).values() if own}
    return sum(map(str.isalpha, firsts & reading.others)) >= FEWEST_SOURCES


def _within(groups: Codes, values: Floats) -> Floats:
    """The values, less their group's mean."""
    return values - (np.bincount(groups, values) / np.bincount(groups))[groups]


def _explains(groups: Codes, scores: Floats) -> bool:
    """Whether the groups account for most of the scores' variance, by the adjusted R²."""
    unexplained = _within(groups, scores).var() / (1 - groups.max() / (len(groups) - 1))
    return bool(2 * unexplained < scores.var())


def _are_settings(parts: list[str]) -> bool:
    """Whether most are a number with a unit, as `500k`, or a numbered condition, as `qp32`."""
    return _mostly(rf"(?i)(\d+[a-z]+|({'|'.join(headers.CONDITIONS)})[\W_]?\d+)$", parts)


def _mostly(pattern: str, parts: list[str]) -> bool:
    return 2 * sum(bool(re.match(pattern, part)) for part in parts) > len(parts)


def _most_recur(values: Sequence[Hashable]) -> bool:
    return 2 * sum(count for count in Counter(values).values() if count > 1) > len(values)
