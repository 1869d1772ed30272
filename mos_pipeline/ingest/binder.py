"""Giving each column its role: from the manifest, a known header or a numbered series.

This is the one binder, for labels, votes, pairs, lists, anchors and features. No role comes from
a column's values. They are looked at only to raise a `Doubt`, and to choose which lines to try.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base.errors import Refusal, did_you_mean, some
from mos_pipeline.base.statistics import Floats
from mos_pipeline.base.text import normalised
from mos_pipeline.catalog import headers
from mos_pipeline.catalog.headers import Words, words_of
from mos_pipeline.catalog.names import CLIP_SUFFIX, is_clip_file, pair_codes
from mos_pipeline.catalog.scales import built_in
from mos_pipeline.ingest.doubts import MOST_OFFERS, Doubt, Remedy
from mos_pipeline.manifest import Corpus
from mos_pipeline.manifest.corpus import TableFiles
from mos_pipeline.readers import Block, Options, Table, cells, open_table
from mos_pipeline.store.files import InputFile

IGNORED = "ignored"
SAMPLE_ROWS = 20_000
_BEYOND_CHANCE = 4  # rows, of numbers that all differ
_MEANINGS = {"src": "the clip's name", "mos": "the score", "a": "clip a", "b": "clip b"}
_DECISIVE = ("src", "mos", "rater", "a", "b", "winner", "count")  # a rare header is a rival too


@dataclass
class Binding:
    """The positions of a table's columns, by role, and the doubts about them."""

    name: str  # of the entry
    settings: Corpus
    table: Table
    fields: dict[str, tuple[int, ...]] = field(default_factory=dict)  # a name may have parts
    dismissed: set[int] = field(default_factory=set)  # listed under `ignore`
    kept: dict[str, int] = field(default_factory=dict)
    only: dict[int, list[str]] = field(default_factory=dict)  # the values of the rows to use
    raters: tuple[int, ...] = ()  # in a table with a column for each
    clips: tuple[int, ...] = ()  # likewise
    bare_name: str | None = None  # see `BuiltIn`
    content_is_name: bool = False  # the name without its conditions, which may hold a source
    _sampled: dict[int, pa.Array] = field(default_factory=dict)

    @property
    def wanted(self) -> list[int]:
        """The columns of the fields, and those kept."""
        return sorted({*self.kept.values()}.union(*self.fields.values()))

    @property
    def unexplained(self) -> list[int]:
        """The columns that have no role."""
        explained = {*self.wanted, *self.dismissed, *self.raters, *self.clips, *self.only}
        return [at for at in range(len(self.table.columns)) if at not in explained]

    @property
    def score_header(self) -> str:
        """The header of the score, normalised; empty if there is none."""
        return "".join(normalised(self.table.columns[at]) for at in self.fields.get("mos", ()))

    def roles(self) -> dict[str, str]:
        """Each header's role: the name of its field, or rater, clip, only, kept or ignored."""
        roles = dict.fromkeys(self.kept.values(), "kept") | dict.fromkeys(self.raters, "rater")
        roles |= dict.fromkeys(self.clips, "clip") | dict.fromkeys(self.only, "only")
        roles |= {at: name for name, where in reversed(self.fields.items()) for at in where}
        return {self.header(at): roles.get(at, IGNORED) for at in range(len(self.table.columns))}

    def header(self, at: int) -> str:
        """A name for one column that no other has."""
        header = self.table.columns[at] if self.table.has_header else ""
        is_distinct = header and self._uses[header] < 2
        return header if is_distinct else f"{header} (column {at + 1})".lstrip()

    def listed(self, columns: Iterable[int]) -> str:
        """Some columns, for a message."""
        return some((repr(self.header(at)) for at in columns), 10)

    def spelling(self, at: int) -> str | int:
        """A column as the manifest names it: by its header, unless another has the same."""
        header = self.table.columns[at]
        return header if self.table.has_header and self._uses[header] < 2 else at

    def spelled(self, columns: Iterable[int]) -> list[str | int]:
        """Several columns as the manifest names them."""
        return [*map(self.spelling, columns)]

    def words(self, at: int) -> set[str]:
        """The words in a column's header."""
        return words_of(self.table.columns[at])

    @cached_property
    def _uses(self) -> Counter[str]:
        return Counter(self.table.columns)

    def sample(self, columns: Iterable[int]) -> dict[int, pa.Array]:
        """The first cells of some columns, as text."""
        places = list(columns)
        if new := sorted(set(places) - self._sampled.keys()):
            block = next((each for each in self.table.blocks(new) if len(each.lines)), None)
            for at in new:
                column = block.cells[at][:SAMPLE_ROWS] if block else pa.array([], pa.string())
                self._sampled[at] = cells.text(column)
        return {at: self._sampled[at] for at in places}

    def column(self, at: int) -> pa.Array:
        """The first cells of one column, without the blank ones."""
        return self.sample([at])[at].drop_null()

    def distinct(self, *columns: int) -> int:
        """How many different rows these columns have among the first."""
        codes = (cells.codes(each)[0] for each in self.sample(columns).values())
        return int(reduce(pair_codes, codes).max(initial=-1)) + 1

    def numeric(
        self, columns: Iterable[int], read: Callable[[pa.Array], Floats] = cells.numbers
    ) -> list[int]:
        """Those of the columns in which at least half of the filled cells are numbers."""
        sample = self.sample(columns)
        numbers = {at: read(text.filter(~cells.missing(text))) for at, text in sample.items()}
        return [at for at, each in numbers.items() if 0 < len(each) >= 2 * np.isnan(each).sum()]

    def of_files(self, columns: Iterable[int]) -> list[int]:
        """Those of the columns in which most cells name a video or a picture."""
        sample = self.sample(columns).items()
        return [at for at, text in sample if 2 * cells.matches(text, CLIP_SUFFIX).sum() > len(text)]

    def doubt(self, finding: str, remedies: Iterable[Remedy] = (), advice: str = "") -> Doubt:
        """A doubt about this table."""
        sheet = f", sheet '{self.table.sheet}'" if self.table.sheet else ""
        return Doubt(f"{self.name}: in {self.table.name}{sheet}, {finding}", remedies, advice)

    def offer(
        self, when: str, is_likely: bool = False, ignore: Iterable[int] = (), **fields: Any
    ) -> Remedy:
        """The lines that give each field a column, several or None, and `ignore` others."""
        columns = {
            key: self.spelling(at) if isinstance(at, int) else at and self.spelled(at)
            for key, at in fields.items()
        }
        return Remedy.of(
            self.settings, when, is_likely, columns=columns, ignore=self.spelled(ignore)
        )

    def ranked(
        self, key: str, columns: Iterable[int], *, only_alike: bool = False
    ) -> tuple[list[int], bool]:
        """The columns that could hold a field, the likeliest first, and whether it stands out.

        With `only_alike`, names that are no files, or scores headed like notes, go if others exist.
        """
        ranks: dict[int, tuple[int, ...]] = {}
        for at in (at for at in self.sample(columns) if len(self.column(at))):
            words, numbers = self.words(at), cells.numbers(self.column(at))
            if key != "mos":
                is_note = bool(words & (headers.NOTES | headers.RATERS))
                names = self.distinct(at) * (key == "src")
                ranks[at] = len(self.of_files([at])), not self.numeric([at]), not is_note, names
            elif self.numeric([at]) and not are_row_numbers(numbers, is_first=False):
                is_free = not words & (headers.SETTINGS | headers.NOTES) and self.distinct(at) > 1
                ranks[at] = is_free, bool(words & headers.SCORES), bool((numbers % 1 > 0).any())
        order = sorted(ranks, key=ranks.__getitem__, reverse=True)
        order = [at for at in order if ranks[at][0] == ranks[order[0]][0] or not only_alike]
        is_clear = [*ranks.values()].count(max(ranks.values(), default=())) == 1
        return order, is_clear or key == "src"

    def require(self, *keys: str) -> None:
        """Raise a doubt if one of these fields has no column, with each that might be it."""
        table = self.table
        if not (key := next((key for key in keys if key not in self.fields), None)):
            return
        is_stray = table.name not in self.settings.path and "*" in "".join(self.settings.path)
        stray = " If it does not belong, move it or narrow the glob under `path`." * is_stray
        if not (table.columns and self.distinct(0)):
            raise self.doubt(f"there are no readable rows. Check that it is the right file.{stray}")
        meaning = _MEANINGS.get(key, key)
        free = [*self.unexplained, *self.fields.get("content", ())]
        order, is_clear = self.ranked(key, free, only_alike=True)
        names = self.spelled(order[: 1 if key in ("a", "b") else MOST_OFFERS])
        row = some(map(self.header, range(len(table.columns))), 30)
        finding = f"no column is headed like {meaning}. It has {row}."
        figures = sum(map(cells.is_number, table.columns))
        if table.is_grid and table.has_header and 2 * figures >= len(table.columns):
            row = some((f"{at}: {cell}" for at, cell in enumerate(table.columns)), 30)
            finding = f"there seems to be no header. By position, its first row is {row}."
            names = [at if table.columns[at] else self.spelling(at) for at in order[: len(names)]]
        remedies = (
            Remedy.of(self.settings, f"{meaning} is column {name!r}", is_it, columns={key: name})
            for name, is_it in zip(names, [is_clear] + [False] * len(names), strict=False)
        )
        advice = f"`columns` takes any header or position for `{key}`."
        raise self.doubt(finding + stray, remedies, advice + f" {headers.RESHAPE}" * (key == "mos"))

    def require_names(self) -> None:
        """With no column of names, clips are named by line, unless a column could name them."""
        if "src" in self.fields:
            return
        scores = {*self.dismissed, *self.raters, *self.fields.get("mos", ())}
        others = [at for at in range(len(self.table.columns)) if at not in scores]
        for at in (at for at in self.sample(others) if len(self.column(at))):
            are_ids = self.distinct(at) > 1 and not np.isnan(cells.counts(self.column(at))).any()
            if are_ids or not self.numeric([at]):
                self.require("src")
        if built_in(self.name) or not self.settings.scale:
            self.require("src")

    def cells_of(self, name: str, columns: Mapping[int, pa.Array]) -> pa.Array:
        """One field's cells: trimmed text, or numbers where the file stores numbers."""
        read = number_cells if name in headers.NUMERIC_FIELDS else cells.text
        parts = [read(columns[at]) for at in self.fields[name]]
        return pc.binary_join_element_wise(*parts, "_") if parts[1:] else parts[0]

    def take(self, block: Block) -> dict[str, pa.Array]:
        """The block's cells by field, and those that are kept."""
        taken = {name: cells.text(block.cells[at]) for name, at in self.kept.items()}
        taken |= {name: self.cells_of(name, block.cells) for name in self.fields}
        if self.bare_name and "src" in taken:
            names = taken["src"]
            # A few of LSVQ's own names end in .mp4, so most names must be files.
            if 2 * cells.matches(names, self.bare_name).sum() > len(names) - names.null_count:
                taken["src"] = pc.replace_substring_regex(names, self.bare_name, r"\1")
        return taken


class Binder:
    """Opens and binds the tables of one entry.

    `fields` is one of the tables in `catalog.headers`, and any set of `required` fields marks the
    header row. A table `beside` the labels, such as a list or features, has its own settings: the
    entry's headers then count only where it has them, and its positions and `sheet` not at all.
    """

    def __init__(
        self,
        name: str,
        settings: Corpus,
        fields: Mapping[str, Words],
        *required: Sequence[str],
        beside: TableFiles | None = None,
    ) -> None:
        self.name, self.settings, self.required = name, settings, required or [["src"]]
        self._fields, self._is_beside = fields, bool(beside)
        self._sheet, self._own = (beside.sheet, beside.columns) if beside else (None, {})
        self._built_in = built_in(name) if "src" in fields else None
        self._known = {key: set(headers.headers_of(key, fields)) for key in fields}
        self._stated = {
            key: columns if isinstance(columns, list) else [columns]
            for key, columns in settings.columns.stated.items()
            if key in fields
        }

    def open(self, file: InputFile) -> Table:
        """The file's table, from the header that names most of the required fields."""
        return open_table(file, self.options())

    def options(self) -> Options:
        """How to read the entry's files."""
        own = self.settings
        options = Options(
            self.judge,
            sheet=self._sheet,
            encoding=own.encoding,
            is_clip_file=is_clip_file,
            is_summary=lambda word: bool(re.match(headers.TOTAL_ROW, word)),
        )
        if self._is_beside:
            return options
        return replace(
            options,
            is_headerless=self._is_headerless,
            sheet=own.sheet,
            delimiter=own.delimiter,
            usual_sheet=self._built_in.sheet if self._built_in else None,
        )

    def judge(self, row: Sequence[str]) -> float:
        """The share of the required fields that this row would name, if it were the header."""
        keys = [normalised(cell) for cell in row]
        stated = self._stated_for(keys)

        def is_named(key: str) -> bool:
            if key in stated:
                return all(normalised(str(column)) in keys for column in stated[key])
            return bool(self._published(key, keys) or self._known[key].intersection(keys))

        usual, *others = self.required
        placed = {key: at for key in usual for at in stated.get(key, ()) if type(at) is int}
        if len(placed) == len(usual):  # then only their known headers show a header row
            return all({*keys[at : at + 1]} & self._known[key] for key, at in placed.items())
        found = [is_named(key) for key in usual if key not in placed]
        return any(all(map(is_named, way)) for way in others) or sum(found) / len(found)

    def bind(self, table: Table, hidden: Collection[int] = ()) -> Binding:
        """Give roles to the columns that the manifest names, then to known headers not `hidden`."""
        keys = ["" if at in hidden else normalised(each) for at, each in enumerate(table.columns)]
        if not table.has_header and self._published_row:
            keys = [*self._published_row]
        stated, own = self._stated_for(keys), self.settings
        ignored = [each for each in own.ignore if not (self._is_beside and type(each) is int)]
        fields = {key: self.positions(table, key, columns) for key, columns in stated.items()}
        dismissed = {at for each in ignored for at in matching(table, each)}
        binding = Binding(self.name, own, table, fields, dismissed)
        # A part of a name may be a field too, as the scene is in `park_1`.
        taken = dismissed.union(*(where for where in fields.values() if len(where) == 1))
        if not self._is_beside:
            binding.raters = self.positions(table, "raters", own.columns.raters or ())
            binding.clips = self.positions(table, "clips", own.columns.clips or ())
            binding.kept = dict(zip(own.keep, self.positions(table, "keep", own.keep), strict=True))
            only = self.positions(table, "only", own.only)
            binding.only = dict(zip(only, own.only.values(), strict=True))
            taken.update(binding.raters, binding.clips)
        free = ["" if at in taken else key for at, key in enumerate(keys)]
        if "hrc" in keys and len(self._known.get("src", set()).intersection(free)) > 1:
            # Beside an HRC and a name, SRC is the source, as VQEG and the ITU use the word.
            free = ["sourcevideo" if key == "src" else key for key in free]
        for key in (key for key in self._fields if key not in stated):
            if found := self._published(key, free) or self._by_header(key, free, binding):
                fields[key] = found
                free = ["" if (at,) == found else each for at, each in enumerate(free)]
        if "src" in stated and fields.keys().isdisjoint(["content", "reference"]):
            _take_content_from_name(binding)
        if self._built_in and "src" in fields and keys[fields["src"][0]] != "src":
            binding.bare_name = self._built_in.bare_name
        return binding

    def positions(self, table: Table, key: str, columns: Iterable[str | int]) -> tuple[int, ...]:
        """Where the columns are that the manifest names under one key."""
        places = []
        for column in columns:
            if len(found := matching(table, column)) != 1:
                raise Refusal(
                    f"{self.name}: {table.name} has {'more than one' if found else 'no'} column "
                    f"{column!r} for {key}.{did_you_mean(str(column), table.columns)} Its "
                    f"columns are {some(table.columns, 30)}. Correct the entry."
                )
            if type(column) is int and matching(table, str(column)) not in ([], found):
                raise Refusal(
                    f"{self.name}: in {table.name}, {column} under {key} could be a position or a "
                    "header. Name the column by its header, in quotes."
                )
            places += found
        return tuple(places)

    def _stated_for(self, keys: Sequence[str]) -> dict[str, list[str | int]]:
        return {
            key: columns
            for key, columns in self._stated.items()
            if not self._is_beside or all(type(c) is str and normalised(c) in keys for c in columns)
        } | {key: columns for key, columns in self._own.items() if key in self._fields}

    @property
    def _published_row(self) -> tuple[str, ...]:
        """The headers that a built-in corpus leaves out of its published file."""
        parts = self._built_in.name_parts if self._built_in and not self._stated else ()
        return (*parts, "mos") if parts else ()

    def _is_headerless(self, row: Sequence[str]) -> bool:
        is_published = len(row) == len(self._published_row) > 0 and cells.is_number(row[-1])
        return self.settings.columns.by_position or is_published

    def _published(self, key: str, keys: Sequence[str]) -> tuple[int, ...]:
        """The columns in which a built-in corpus publishes this field."""
        if not (known := self._built_in):
            return ()
        singles = {
            "src": known.names or ("src",),
            "mos": ("mos", *known.scores),
            "mos_std_dev": ("mosstddev", *known.spreads),
        }
        ways = [(each,) for each in singles.get(key, ())] + [known.name_parts] * (key == "src")
        way = next((way for way in ways if way and all(keys.count(each) == 1 for each in way)), ())
        return tuple(map(keys.index, way))

    def _by_header(self, key: str, keys: Sequence[str], binding: Binding) -> tuple[int, ...]:
        """The one column that has a known header of this field. Rivals are a doubt."""
        found = [at for at, each in enumerate(keys) if each in self._known[key]]
        own = [at for at in found if keys[at] == normalised(key)]
        if found[1:] and key not in _DECISIVE:
            rare = self._fields[key].rare.split()
            usual = [at for at in found if keys[at] not in rare]
            first = min((keys[at] for at in found), key=[*rare, *keys].index)
            found = own or usual or [at for at in found if keys[at] == first]
        elif found[1:] and len(own) == 1:
            # The field's own name wins, unless the rival says something else.
            if key == "src":
                found = own if all(_spell_alike(binding, own[0], at) for at in found) else found
            elif key == "mos" and not self.settings.scale:
                found = own
        if not found[1:]:
            return tuple(found)
        meaning, order = _MEANINGS.get(key, key), binding.ranked(key, found)[0]
        remedies = (
            binding.offer(when, ignore=sorted({*found} - {at}))
            if self._is_beside
            else binding.offer(when, (key, at) == ("src", order[0]), (), **{key: at})
            for at in order
            if (when := f"{meaning} is {binding.listed([at])}")
        )
        raise binding.doubt(f"{binding.listed(found)} could each be {meaning}.", remedies)


def matching(table: Table, column: str | int) -> list[int]:
    """The column at this position, or those of this name, if need be in other case and spacing."""
    if isinstance(column, int):
        return [column] if column < len(table.columns) else []
    if table.columns.count(column) == 1:
        return [table.columns.index(column)]
    for spelling in (str.strip, lambda header: re.sub(r"[\W_]", "", header.casefold()), normalised):
        wanted = spelling(column)
        if found := [at for at, name in enumerate(table.columns) if spelling(name) == wanted]:
            return found
    return []


def numbered_series(table: Table, columns: Iterable[int]) -> list[list[int]]:
    """The groups of these columns whose headers differ only in a number, as `r01` and `r02` do."""
    by_stem: dict[str, list[int]] = defaultdict(list)
    for at in columns:
        if re.search(r"\d", header := table.columns[at]):
            by_stem[re.sub(r"[\W_]*\d+", "#", header.casefold())].append(at)
    return [members for members in by_stem.values() if members[1:]]


def are_row_numbers(numbers: Floats, *, is_first: bool) -> bool:
    """Whether these number the rows, which may since have been filtered or sorted."""
    size = len(numbers)
    if size < 2 or (numbers != np.floor(numbers)).any() or len(np.unique(numbers)) < size:
        return False
    if np.ptp(numbers) == size - 1 and numbers.min() <= 1:
        return is_first or size > _BEYOND_CHANCE
    is_rising = size >= _BEYOND_CHANCE and bool((np.diff(numbers) > 0).all())
    return is_first and (is_rising or size > 2 * _BEYOND_CHANCE)


def number_cells(column: pa.Array) -> pa.Array:
    """Stored numbers as they are, and other cells as trimmed text; null where blank."""
    if column.type == pa.float64():
        return cells.only(column, ~cells.mask(pc.is_nan(column)))
    # A float32 means its shortest decimal, 3.1, and not the 3.0999999 that widening would give.
    return column if pa.types.is_integer(column.type) else cells.text(column)


def _spell_alike(binding: Binding, names: int, rival: int) -> bool:
    """Whether the rival is blank or holds the name and no more, as a path holds its file's."""
    rows = zip(*(binding.sample([at])[at].to_pylist() for at in (names, rival)), strict=True)
    holds = all(not other or str(name).lower() in other.lower() for name, other in rows)
    return holds and binding.distinct(rival) <= binding.distinct(names)


def _take_content_from_name(binding: Binding) -> None:
    """Of a name's parts, the content is a source, else a leading clip, else all but conditions."""
    parts = binding.fields["src"]
    plain = [at for at in parts if not binding.words(at) & headers.CONDITIONS]
    source = [at for at in plain if binding.words(at) & headers.SOURCES][:1]
    is_clip = normalised(binding.table.columns[parts[0]]) in headers.headers_of("src")
    if 0 < len(found := source or (parts[:1] if is_clip else plain)) < len(parts):
        binding.fields["content"], binding.content_is_name = tuple(found), not source
