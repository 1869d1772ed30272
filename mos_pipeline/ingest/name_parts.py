"""Cutting clips' names into their parts, such as a codec, a source and a bitrate.

The parts are learned from which words go together, so their order and marks do not matter.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Iterator
from itertools import chain, product

from mos_pipeline.catalog.names import CLIP_SUFFIX

_MOST_NAMES, _MOST_PARTS, _MOST_WORDS, _MOST_SHAPES = 2000, 8, 32, 30
_SUFFIX, _SLASH = re.compile(CLIP_SUFFIX), re.compile(r"[/\\]")
_LETTERS = r"(?:[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*)"  # a capital starts a word
_WORD = re.compile(
    rf"[A-Z][a-z]+(?=\d+(?:\.\d)?[a-z])|{_LETTERS}\d*|\d[a-z\d]*"
)  # Park, 500k, h264

Spans = dict[str, tuple[int, int]]  # where one part starts and ends in each name
Words = dict[str, list[re.Match[str]]]


def words_in(names: Iterable[str]) -> Words:
    """The words of each name, without its extension."""
    return {n: [*_WORD.finditer(_SUFFIX.sub("", n))][:_MOST_WORDS] for n in names}


def sample_of(names: list[str]) -> list[str]:
    """Some of many names. Those that share a rare word, as a source's do, are taken together."""
    words = {name: _WORD.findall(name) for name in names}
    uses = Counter(chain.from_iterable(words.values()))

    def rarest(name: str) -> str:
        return min(
            (word for word in words[name] if uses[word] > 1), key=uses.__getitem__, default=""
        )

    chosen = {*sorted(names, key=rarest, reverse=True)[:_MOST_NAMES]}
    return [name for name in names if name in chosen]


def parts_of(words: Words) -> Iterator[Spans]:
    """Take one part after another off the names."""
    rests, labels = words, Spans()  # a label is a word that all names have, as in `clip_01`
    for _ in range(_MOST_PARTS):
        if 2 * len(rests := {name: own for name, own in rests.items() if own}) <= len(words):
            return
        heads = Counter(own[0][0] for own in rests.values())
        behind = Counter(w[0] for own in rests.values() for w in own if w[0] != own[0][0])
        # Names that lack this part wait for the others, as `park` does beside `h264_park`.
        taken = {head for head in heads if head[0].isdigit()}
        taken = taken or {head for head in heads if behind[head] <= heads[head]}
        spans = Spans()
        for name, size in _sizes(rests).items():
            own = rests[name]
            start = labels[name][0] if name in labels and own[0][0].isdigit() else own[0].start()
            start = own[0].start() if _SLASH.search(name, start, own[0].start()) else start
            spans[name] = start, own[size - 1].end()
            rests[name] = own[size:] if own[0][0] in taken else own
        labels = spans if len(heads) == 1 else Spans()
        yield spans
        # The digit of `pa2` may be a level of `pa`.
        bare = {name: (a, len(name[:b].rstrip("0123456789"))) for name, (a, b) in spans.items()}
        if len({*texts_of(bare)}) + 1 < len({*texts_of(spans)}) and all(texts_of(bare)):
            yield bare
            yield {name: (b, spans[name][1]) for name, (_, b) in bare.items() if b < spans[name][1]}


def originals_in(names: Collection[str], stems: Container[str], *, or_whole: bool = False) -> Spans:
    """For each name that begins with one of these stems, in any case, the longest."""
    spans = Spans()
    for name in names:
        start = len(name) - len(_SLASH.split(name)[-1])
        for mark in re.finditer("[_ .-]" + "|$" * or_whole, _SUFFIX.sub("", name[start:])):
            if name[start : start + mark.start()].lower() in stems:
                spans[name] = start, start + mark.start()
    return spans


def copies_of(names: Collection[str]) -> Spans:
    """Each name without what it adds to another, as `a_x1_cbr.mp4` does to `a_x1.mp4`.

    A name that has copies of its own stays whole if no other adds the same, as `park_joy` does.
    """
    folders = {name.removesuffix(_SLASH.split(name)[-1]) for name in names}
    start = len(folders.pop()) if len(folders) == 1 else 0
    own = {name: (start, len(_SUFFIX.sub("", name))) for name in names}
    stems = {name: name[start:end].lower() for name, (_, end) in own.items()}
    spans = originals_in(names, {*stems.values()})
    added = {name: stems[name][end - start :] for name, (_, end) in spans.items()}
    uses, copied = Counter(added.values()), {text.lower() for text in texts_of(spans)}
    copies = {name for name in spans if stems[name] not in copied or uses[added[name]] > 1}
    return own | originals_in(copies, {stems[name] for name in own.keys() - copies})


def texts_of(spans: Spans) -> list[str]:
    """The part of each name."""
    return [name[start:end] for name, (start, end) in spans.items()]


def parts_by(pattern: str, names: Iterable[str]) -> list[str]:
    """The part that a pattern finds, in each name that it fits."""
    return [match[1] for match in map(re.compile(pattern).search, names) if match]


def _sizes(rests: Words) -> dict[str, int]:
    """How many words the first part of each name has. A number stands alone.

    A word joins the part if it follows no other first word, as `joy` in `park_joy`. So does one
    that all names with this beginning have, and most others do not.
    """
    firsts = Counter(w for w, _ in {(w[0], own[0][0]) for own in rests.values() for w in own[1:]})
    uses = Counter(w[0] for own in rests.values() for w in own)
    sizes, groups = dict.fromkeys(rests, 1), defaultdict(list)
    for name, own in rests.items():
        groups[own[0][0]].append(name)
    todo = [group for head, group in groups.items() if not head[0].isdigit() and len(groups) > 1]
    while todo:
        group, following = todo.pop(), defaultdict(list)
        for name in group:
            head, *others = rests[name][: sizes[name] + 1]
            if others[sizes[name] - 1 :] and not _SLASH.search(name, head.end(), others[-1].end()):
                following[others[-1][0]].append(name)
        grown = set()
        for word, names in following.items():
            is_own = word[0].isalpha() and firsts[word] == 1
            if names[1:] and (is_own or (names == group and 2 * uses[word] < len(rests))):
                sizes.update((name, sizes[name] + 1) for name in names)
                grown.update(names)
                todo.append(names)
        todo += [[name for name in group if name not in grown]] * bool(grown)
    return sizes


def pattern_for(spans: Spans, *, is_exact: bool = False) -> str | None:
    """The most general pattern that finds this part of each name; at worst, a list of them."""
    befores = [name[:start] for name, (start, _) in spans.items()]
    afters = [name[end:] for name, (_, end) in spans.items()]
    starts = ["", r"(?:.*[/\\])?", _fields(befores[0], -1), _any_of(befores)]
    mark = "" if afters[0][:1].isalnum() else re.escape(afters[0][:1])
    ends = [mark or None, rf"{mark}\d", r"(?:\.\w+)?$", _fields(afters[0], 0)]
    for size in (1, 2):  # the words that follow
        cuts = (re.match(rf"(?:[\W_]*(?:{_LETTERS}|\d+)){{0,{size}}}", it) for it in {*afters})
        ends.append(_any_of((cut[0] for cut in cuts if cut), empty="$"))
    general = [f"^{a}(.+?){b}" for a, b in product(starts, ends) if a is not None and b]
    listed = "|".join(map(re.escape, sorted(sorted({*texts_of(spans)}), key=len, reverse=True)))
    lists = [f"({listed})", *(f"^{start}({listed})" for start in starts if start)]
    for patterns in (general, lists):
        fits = [_fit(re.compile(pattern), spans) for pattern in patterns]
        if max(fits, default=-1) >= len(spans) * is_exact:
            return patterns[fits.index(max(fits))]
    return None


def _fit(pattern: re.Pattern[str], spans: Spans) -> int:
    """In how many names a pattern finds the very part; -1 if it groups them otherwise."""
    found, parts, exact = dict[str, str](), dict[str, str](), 0
    for name, (start, end) in spans.items():
        match, part = pattern.search(name), name[start:end]
        if not match or found.setdefault(part, match[1]) != match[1]:
            return -1
        if parts.setdefault(match[1], part) != part:
            return -1
        exact += match[1] == part
    return exact


def _fields(text: str, side: int) -> str | None:
    """A pattern for as many fields as the text has, if it starts (0) or ends (-1) with a mark."""
    if not text or text[side].isalnum():
        return None
    count, mark = text.count(text[side]), re.escape(text[side])
    return f"(?:[^{mark}]*{mark}){{{count}}}" if side else f"(?:{mark}[^{mark}]*){{{count}}}$"


def _any_of(texts: Iterable[str], empty: str = "") -> str | None:
    """A pattern for these texts with any numbers in them, unless they are too many."""
    shapes = sorted({re.sub(r"\d+", r"\\d+", re.escape(text)) or empty for text in {*texts}})
    listed = "|".join(sorted(shapes, key=len, reverse=True))
    return f"(?:{listed})" if len(shapes) <= _MOST_SHAPES else None
