"""What a table's first rows suggest: whether it holds labels, votes or pairs.

The run never takes a role from a column's values. The guesses here may, because each is written
down for a person to see.
"""

import posixpath
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, combinations, permutations
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base.errors import Refusal
from mos_pipeline.base.statistics import Floats
from mos_pipeline.base.text import normalised
from mos_pipeline.catalog import headers
from mos_pipeline.catalog.feature_names import output_name
from mos_pipeline.catalog.headers import headers_of, is_note
from mos_pipeline.catalog.names import clip_in_header, is_clip_file
from mos_pipeline.ingest.binder import Binder, Binding, numbered_series
from mos_pipeline.ingest.vote_columns import agreeing, grades
from mos_pipeline.manifest import Corpus
from mos_pipeline.readers import cells, open_table
from mos_pipeline.readers.workbook import visible_sheets
from mos_pipeline.store.files import InputFile

_FIELDS = headers.FEATURE_FIELDS | headers.PAIR_FIELDS | headers.VOTE_FIELDS | headers.CLIP_FIELDS
_FIELDS["vote"] = headers.VOTE_FIELDS["mos"]
MOST = 0.5  # the share of names that must match
_MOST_COLUMNS = 50  # to sample of a file that a program wrote
_MOST_NAMES = 12  # columns of text, among which pairs are looked for
_ROWS_COMPARED = 200
_BY_RATER = "a row for each rater, and a column for each clip"


class Layout(NamedTuple):
    """One way to read a table. The run's own offers supply the other settings."""

    settings: dict[str, Any]
    why: str
    scores: Sequence[Floats] = ()  # the columns that seem to hold them
    is_evident: bool = True  # false if only its values suggest that the table holds scores
    is_sure: bool = True


class Preview:
    """The first rows of a table of any kind, with its columns of text and of numbers."""

    def __init__(self, file: InputFile, sheet: str | None = None) -> None:
        self.path, self.sheet = file.name, sheet
        plain = Corpus(path=[file.name], sheet=[sheet] if sheet else None)
        binder = Binder("", plain, _FIELDS, ["src", "mos"], ["a", "b"])

        def judge(row: Sequence[str]) -> float:
            has_fractions = any(cells.is_number(cell) and not cell.isdigit() for cell in row)
            return 0 if has_fractions else binder.judge(row)

        options = replace(binder.options(), judge=judge)
        table = open_table(file, options)
        numbers = cells.numbers(pa.array([*filter(cells.is_number, table.columns)], pa.string()))
        counts_raters = len(numbers) > 2 and (np.diff(numbers) == 1).all()
        is_comment = "".join(table.columns).startswith("#")
        if (len(numbers) or is_comment) and not (counts_raters or judge(table.columns)):
            table = open_table(file, replace(options, judge=lambda _: 0, is_headerless=bool))
        self.table, self.binding = table, Binding("", plain, table)
        places = range(len(table.columns))
        sample = self.binding.sample(places if table.is_grid else places[:_MOST_COLUMNS])
        self.cells = {at: text for at, text in sample.items() if not cells.missing(text).all()}
        self.numbers = {at: grades(sample[at]) for at in self.binding.numeric(self.cells, grades)}
        self.text = [at for at in self.cells if at not in self.numbers]
        self.whole = [at for at in self.numbers if not (self.numbers[at] % 1 > 0).any()]

    def setting(self, **more: object) -> object:
        """The table as a manifest names it beside the labels: by its path, if that will do."""
        more = ({"sheet": self.sheet} if self.sheet else {}) | more
        return {"path": self.path} | more if more else self.path

    def headed(self, *fields: str) -> list[int]:
        """The columns that have a known header of one of these fields."""
        known = {header for name in fields for header in headers_of(name, _FIELDS)}
        return [at for at in self.cells if normalised(self.table.columns[at]) in known]

    def worded(self, words: frozenset[str] | set[str]) -> list[int]:
        """The columns that have one of these words in their header."""
        return [at for at in self.cells if self.binding.words(at) & words]

    def names(self) -> dict[int, pa.Array]:
        """The distinct cells of each column that may name clips; under -1, a list's first line."""
        columns = {at: self.cells[at].unique() for at in (*self.headed("src"), *self.text)}
        return columns | {-1: pa.array(self.table.columns[:1], pa.string())}

    def metrics(self, without: Sequence[int] = ()) -> list[str]:
        """The headers of the columns that hold a known metric, such as VMAF."""
        found = {*self.worded(headers.METRICS)} & self.numbers.keys() - {*self.whole, *without}
        return [output_name(self.table.columns[at]) for at in found]

    def test_settings(self) -> set[int]:
        """The columns that say how clips were made or numbered, such as `qp`, `width` or `id`."""
        worded = self.worded(headers.CONDITIONS | headers.SOURCES | headers.NOTES)
        headed = self.headed("src", "width", "height", "framerate", "duration_s")
        return {*worded, *headed} - {*self.worded(headers.QUALITY_METRICS)}

    def layouts(self) -> list[Layout]:
        """The ways in which the table may hold scores, the likeliest first."""
        binding, titles = self.binding, self.table.columns
        clips = [at for at in self.cells if is_clip_file(clip_in_header(titles[at]))]
        if clips[1:]:
            return [self._votes(clips, _BY_RATER)]
        if (pairs := self._pairs()) is not None:
            return [Layout({"kind": "pairs"} | pairs, "each row compares two clips")]
        ladders = chain(*numbered_series(self.table, self.whole))  # park_qp22, park_qp27
        known = {*self.worded(headers.SETTINGS)}.difference(ladders).union(self.headed(*_FIELDS))
        free = [at for at in self.numbers if at not in known]
        headed = {*self.headed("mos", "vote"), *self.worded({"mos", "dmos"})} & self.numbers.keys()
        is_scored = bool(headed or {*self.worded(headers.SCORES)} & {*free})
        labels = Layout({}, "", [self.numbers[at] for at in headed], bool(headed))
        panel = [at for at in free if at in self.whole and not is_note(titles[at])]
        has_fractions = not {*free, *headed} <= {*self.whole}

        size = max(map(len, self.cells.values()), default=0)
        names = [*self.headed("src"), *binding.of_files(self.text)] or self.text
        most = max(map(binding.distinct, names), default=0)
        repeats = 0 < 2 * most <= size
        raters = self.headed("rater") or (repeats and self.worded(headers.RATERS))
        is_by_rater = raters and binding.distinct(raters[0]) == size
        if is_by_rater and not (free[2:] or self.headed("src")):
            return []  # a row about each rater
        rows = np.transpose([self.numbers[at][:_ROWS_COMPARED] for at in panel])
        if (is_by_rater or self.worded(headers.PERSONAL)) and _agree_as_raters([*rows]):
            return [self._votes(panel, _BY_RATER, clips=panel)]
        series = numbered_series(self.table, free) if self.table.has_header else []
        numbered = [each for each in series if binding.words(each[0]) <= headers.RATER_SERIES]
        if numbered or _agree_as_raters([self.numbers[at] for at in panel]):
            votes = self._votes(numbered[0] if numbered else panel, "a column for each rater")
            is_scored &= has_fractions  # else the score may be one more rater
        elif (raters and (most < size or not self.worded({"mos"}))) or (
            repeats and not has_fractions
        ):
            votes = self._votes([*headed], "a row for each vote")
            votes = votes._replace(is_evident=bool(raters or headed))
        elif is_scored or has_fractions or not panel[1:]:
            return [labels] * (is_scored or has_fractions)
        else:
            why = f"votes, if these are raters: {binding.listed(panel)}? {headers.RESHAPE}"
            return [self._votes(panel, why)._replace(is_evident=False, is_sure=False)]
        has_votes = any(not is_note(titles[at]) for at in free)
        return [votes, labels] if is_scored else [votes] * has_votes

    def _votes(self, panel: list[int], why: str, **columns: object) -> Layout:
        given = [self.numbers[at] for at in panel if at in self.numbers]
        settings = self.binding.offer("", False, (), **columns).settings
        return Layout({"kind": "votes"} | settings, why, given)

    def _pairs(self) -> dict[str, Any] | None:
        """If the rows are comparisons, the columns that only their values show."""
        binding, few, found = self.binding, self.text[:_MOST_NAMES], {}
        for a, b, winner in permutations(few, 3):
            rows = zip(
                *(self.cells[at][:_ROWS_COMPARED].to_pylist() for at in (a, b, winner)), strict=True
            )
            won = [(name == first, name == second) for first, second, name in rows]
            if a < b and np.any(won, axis=0).all() and np.mean(np.sum(won, axis=1) == 1) > 0.9:
                found = {"a": a, "b": b, "winner": winner}
        for a, b in permutations(binding.of_files(few), 2):
            own = binding.words(a) - binding.words(b), binding.words(b) - binding.words(a)
            tallies = [[at for at in self.worded(side) if at in self.whole] for side in own]
            if a < b and not found and [*map(len, tallies)] == [1, 1] and not self.headed("mos"):
                found = {"a": a, "b": b, "wins_a": tallies[0][0], "wins_b": tallies[1][0]}
        for a, b in combinations(few if not (found or self.headed("mos", "a")) else (), 2):
            left, right = ({*binding.column(at).to_pylist()} for at in (a, b))
            is_apart = not pc.equal(self.cells[a], self.cells[b]).true_count
            if is_apart and len(left & right) >= MOST * min(len(left), len(right)) > 0:
                found = {"a": a, "b": b}  # two columns of the same names, never twice in a row
        is_headed = (self.headed("a") and self.headed("b")) or self.headed("winner")
        if not found and (self.headed("src") or not is_headed):
            return None
        unknown = {key: at for key, at in found.items() if self.headed(key) != [at]}
        return binding.offer("", False, (), **unknown).settings


def sheets_of(file: InputFile) -> dict[str, Preview]:
    """A workbook's tables if it has several, each under a name like `study.xlsx[Votes]`."""
    found = {}
    for sheet in sheets if len(sheets := visible_sheets(file)) > 1 else ():
        with suppress(Refusal):  # it holds no table
            if (sample := Preview(file, sheet)).cells:
                found[f"{file.name}[{sheet}]"] = sample
    return found if len(found) > 1 else {}


def file_words(path: str) -> set[str]:
    """The words in a file's own name."""
    return headers.words_of(posixpath.basename(path))


def _agree_as_raters(columns: list[Floats]) -> bool:
    """Whether columns behave like people, and not like clips or a test's settings."""
    votes = np.ma.masked_invalid(varied := [each for each in columns if np.nanstd(each)])
    return bool(agreeing(varied).mean() > 0.5 and votes.mean(0).var() > votes.mean(1).var())
