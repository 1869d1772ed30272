"""The layout of a table of votes: a row for each vote, for each clip or for each rater.

Raters' columns are those that the manifest lists, or else a numbered series. Clips' columns may
also be headed by their files. Any other column of numbers would move every score if it were taken
wrongly, so it is a doubt, unless its header is known and its values are unlike votes.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base.statistics import Floats, correlation
from mos_pipeline.base.text import normalised
from mos_pipeline.catalog import headers
from mos_pipeline.catalog.headers import is_note, words_of
from mos_pipeline.catalog.names import CLIP_SUFFIX, clip_in_header, is_clip_file
from mos_pipeline.catalog.scales import ACR, Scale
from mos_pipeline.ingest.binder import Binder, Binding, are_row_numbers, numbered_series
from mos_pipeline.ingest.doubts import Remedy
from mos_pipeline.ingest.entry import Entry
from mos_pipeline.ingest.fields import looked_up
from mos_pipeline.readers import cells, open_table
from mos_pipeline.store.files import InputFile

_ROWS_COMPARED = 500
_MOST_LEFT_OUT = 100  # columns that are left out in turn, in search of the sheet's own mean
_CELLS_BY_CHANCE = 30  # in a smaller table, a rater may equal the median of the others
_FEWEST_CLIPS = 12  # to tell a rater from a setting by its values
_AGREEMENT = 0.3  # the least correlation of a rater with the others
_GRADE_WORD = rf"[a-z ,]*(?:{'|'.join(sorted(headers.GRADES))})"
_GRADE = rf"(?i)^(?:(\d+)\W+{_GRADE_WORD}\)?|{_GRADE_WORD}[ :(]+(\d+)\)?)$"
_PERSON = rf"(?i)^([\pL ]+|({'|'.join(sorted(headers.RATER_SERIES))})\W?\d+)$"
_UNKNOWN = "no known header or setting says whether these columns of numbers are votes: {}."
_SETTINGS = headers.CONDITIONS | headers.METRICS


def grades(marks: pa.Array, scale: Scale = ACR) -> Floats:
    """Votes as numbers, also as `5 - Excellent`, and on 1-5 as the words of ACR alone."""
    numbers = cells.numbers(marks)
    if marks.type != pa.string() or not np.isnan(numbers[cells.present(marks)]).any():
        return numbers
    if (scale.worst, scale.best) == (ACR.worst, ACR.best):
        marks = pc.coalesce(looked_up(marks, headers.ACR_GRADES), marks)
    return cells.numbers(pc.replace_substring_regex(marks, _GRADE, r"\1\2"))


def agreeing(columns: Sequence[Floats]) -> cells.Mask:
    """Which columns rise with the mean of the others, as a rater's votes do."""
    votes = np.ma.masked_invalid(columns)
    if len(votes) < 2 or votes.shape[1] < _FEWEST_CLIPS:
        return np.zeros(1, bool)
    others = (votes.sum(0) - votes) / (votes.count(0) - 1)
    pairs = zip(votes, others, ~np.ma.getmaskarray(others), strict=True)
    found = [correlation(a.data[at], b.data[at]) if at.any() else 0 for a, b, at in pairs]
    return np.array(found) > _AGREEMENT


def bind_votes(entry: Entry, file: InputFile, scale: Scale) -> Binding:
    """A file's columns by role. A long table has neither `raters` nor `clips`."""
    binder = Binder(entry.name, entry.settings, headers.VOTE_FIELDS)
    table = binder.open(file)
    if table.is_grid and table.has_header and _are_votes(table.columns):
        table = open_table(file, replace(binder.options(), is_headerless=lambda _: True))
    table.find_late_columns()
    binding = entry.bind(binder, table)
    _VoteTable(binding, scale).bind()
    if not (binding.raters or binding.clips):
        is_screened = entry.settings.method not in (None, "mean") and not entry.files[1:]
        binding.require("src", "mos", *["rater"] * is_screened)
    return binding


def clip_names(binding: Binding) -> list[str]:
    """The clips that head columns. A survey may number those, with `Question - park.mp4` below."""
    names = [clip_in_header(binding.table.columns[at]) for at in binding.clips]
    below = ("".join(binding.column(at)[:1].to_pylist()) for at in binding.clips)
    asked = [clip_in_header(question.split(" - ", 1)[-1]) for question in below]
    return asked if all(map(is_clip_file, asked)) and len({*asked}) == len(asked) else names


class _VoteTable:
    """One table's columns of numbers, on their way to a role."""

    def __init__(self, binding: Binding, scale: Scale) -> None:
        self._binding, self._scale = binding, scale
        self._headers = [*map(clip_in_header, binding.table.columns)]
        self._key = "raters"  # what the columns of votes are, and the manifest's word for them
        self._is_form = any(words_of(header) & headers.PERSONAL for header in self._headers)
        sample = binding.sample(range(len(self._headers)))
        self._numbers = {at: grades(text[:_ROWS_COMPARED]) for at, text in sample.items()}
        self._numeric = set(binding.numeric(sample, grades))
        # The names of the rows, if `name` is all that says whether they are clips or raters.
        names = binding.fields.get("src", ()) if binding.settings.columns.src is None else ()
        self._either = [at for at in names if normalised(self._headers[at]) == "name"]
        # The column in which the sheet gives its own mean of each row's votes.
        means = [
            at
            for at in binding.unexplained
            if (words := binding.words(at) - headers.QUALIFIERS) and words <= headers.MEANS
        ]
        means = [at for at in (*binding.fields.get("mos", ()), *means) if at in self._numeric]
        self._mean = means[0] if means else None

    def bind(self) -> None:
        """Settle the layout, or raise a doubt."""
        binding, fields = self._binding, self._binding.fields
        files = [at for at in binding.unexplained if is_clip_file(self._headers[at])]
        series = [
            members
            for members in numbered_series(binding.table, sorted({*binding.unexplained} - {*files}))
            if self._numeric.intersection(members) and not self._is_other(members[0])
        ]
        if not (files or binding.clips) and binding.of_files(binding.unexplained):
            binding.require("src")
        voters = [*(binding.raters or binding.clips)]
        if {"src", "rater"} <= fields.keys() and ("mos" in fields or not voters + series + files):
            return self._bind_long()
        has_no_clips = "src" not in fields or bool(self._either)
        has_raters = fields.keys() & {"src", "rater", "mos"} == {"rater"}
        if binding.clips or (not voters and (has_no_clips if files[1:] else has_raters)):
            self._key = "clips"
        if not voters and self._key == "clips" and files:
            voters = self._without_oddities(files)
        elif not voters and len(series) == 1:
            voters = self._without_oddities(series[0])
        self._raise_doubts(voters, series)
        if not voters:
            return None
        binding.dismissed.update(self._numeric.intersection(fields.pop("mos", ())))
        if self._key == "clips":
            rater = fields.get("rater") or fields.get("src")
            binding.fields, binding.clips = {"rater": rater} if rater else {}, tuple(voters)
            return self._refuse_extremes(voters)
        binding.raters = tuple(voters)
        fields.pop("rater", None)
        return binding.require_names()

    def _bind_long(self) -> None:
        binding = self._binding
        binding.require("mos")
        if unknown := self._unknown([]):
            is_likely = not any(binding.words(at) & headers.LABEL_MARKS for at in unknown)
            offer = binding.offer(f"no votes are in {binding.listed(unknown)}", is_likely, unknown)
            raise binding.doubt(_UNKNOWN.format(binding.listed(unknown)), [offer])

    def _is_other(self, at: int) -> bool:
        """Whether a header says that its column holds something other than votes."""
        words = words_of(self._headers[at])
        return bool(words & _SETTINGS and self._key == "raters") or is_note(self._headers[at])

    def _without_oddities(self, voters: list[int]) -> list[int]:
        """A series, less the few that hold text, lie off the scale or differ in kind."""
        filled = [at for at in voters if not cells.missing(self._binding.column(at)).all()]
        odd = {at for at in filled if at not in self._numeric or self._is_off_scale(at)}
        if not self._binding.table.has_header and len(self._numbers[0]) > 3:
            odd |= {at for at in voters if not self._is_vote_like(at, voters)}
        return [at for at in voters if at not in odd] if 2 * len(odd) <= len(voters) else voters

    def _unknown(self, voters: list[int]) -> list[int]:
        """The other columns of numbers, less those with a known header that are unlike votes."""
        binding, fields = self._binding, self._binding.fields
        others = [at for at in binding.unexplained if at in self._numeric and at not in voters]
        unknown = [at for at in others if not is_note(self._headers[at])]
        if not voters and ("rater" in fields or not unknown):
            return unknown
        sure = [*binding.settings.columns.stated, "src", "mos", "rater" * (self._key == "clips")]
        known = {*others, *(at for key, (at, *_) in fields.items() if key not in sure)}
        return sorted({*unknown, *(at for at in known if self._may_vote(at, voters or unknown))})

    def _lies_either_way(self, voters: list[int], rows: Sequence[int]) -> bool:
        """Whether a numbered series could as well be clips as raters, or the reverse."""
        binding, stem = self._binding, words_of(self._headers[voters[0]])
        if binding.raters or binding.clips or is_clip_file(self._headers[voters[0]]):
            return False
        names = binding.column(rows[0]) if rows else pa.array([], "str")
        if stem & headers.RATER_SERIES or cells.matches(names, CLIP_SUFFIX).any():
            return self._key == "clips"
        are_people = len(names) and cells.matches(names, _PERSON).all()
        is_open = self._key == "raters" and ("src" not in binding.fields or self._either)
        return bool(is_open and (stem & headers.CLIPS or are_people or self._is_form))

    def _raise_doubts(self, voters: list[int], series: list[list[int]]) -> None:
        """Raise a doubt about which columns hold votes, or whose, with each likely reading."""
        binding, fields, mean = self._binding, self._binding.fields, self._mean
        unknown, rows = self._unknown(voters), self._either or fields.get("rater", ())
        keys, every = [self._key], sorted([*voters, *unknown])
        if voters and self._lies_either_way(voters, rows):
            keys = ["clips", "raters"]
            finding = "the rows could be raters and the columns clips, or the reverse."
        elif unknown:
            keys += ["clips"] * bool(self._either and not voters)
            if self._is_form and not voters and "src" not in fields:
                keys = ["clips"]
            finding = _UNKNOWN.format(binding.listed(unknown))
        elif voters and mean is not None and not self._has_the_mean(voters):
            finding = f"{binding.listed([mean])} is not the mean of {binding.listed(voters)}."
        else:
            return

        alike = [at for at in every if at in voters or self._is_vote_like(at, every)]
        is_telling = alike[2:] and len(self._numbers[0]) * len(alike) > _CELLS_BY_CHANCE
        if is_telling and alike[-1] in unknown and self._sums_up(alike[-1], alike[:-1]):
            alike.pop()
        likely = [
            at for at in alike if at in voters or keys == ["clips"] or not self._is_factor(at)
        ]
        parts = series if series[1:] else []  # of clips, each may be just one source's ladder
        panels = [
            voters,
            *([likely, every, *parts] if "clips" in keys else [*parts, likely, every]),
        ]
        fewer = ([at for at in every if at != out] for out in (unknown or voters)[:_MOST_LEFT_OUT])
        matching = [each for each in (*panels, *fewer) if self._has_the_mean(each)][:1]
        is_clear = likely == alike == (voters or alike) and mean is None and not series[1:]
        if is_clear and not voters:
            is_clear = bool(agreeing([self._numbers[at] for at in likely]).all())
        best = (matching or [likely] * is_clear) if unknown and not (voters and keys[1:]) else []

        remedies = [] if voters else self._as_long(unknown)
        if "src" not in fields and keys == ["raters"] and 0 in {*unknown} - {*likely}:
            remedies.append(binding.offer("the first names the clips", True, src=0))
        for panel, key in product(filter(None, matching or panels), keys):
            mine, other = ("src", "rater") if key == "raters" else ("rater", "src")
            named: dict[str, object] = {mine: rows[0], other: None} if rows and keys[1:] else {}
            named |= {key: panel} if keys[1:] or panel != voters else {}
            when, rest = f"the {key} are {binding.listed(panel)}", sorted({*every} - {*panel})
            if named or rest:
                is_likely = panel in best and key == self._key
                remedies.append(binding.offer(when, is_likely, rest, **named))
        if mean is not None and not (matching and unknown):
            when = f"the votes are only in {binding.listed(voters or [mean])}"
            remedies.append(binding.offer(when, ignore=[mean] if voters else unknown))
        advice = f"Any may go under `{self._key}` or `ignore`. " + headers.RESHAPE * (not voters)
        raise binding.doubt(finding, remedies, advice.strip())

    def _as_long(self, unknown: list[int]) -> list[Remedy]:
        """Where names repeat, the lines that name the rater of each row."""
        binding, fields, rows = self._binding, self._binding.fields, self._binding.distinct
        name, free = [*fields.get("src", ()), *fields.get("content", ())], binding.unexplained
        size = len(binding.column(name[0])) if "src" in fields else 0
        if not size or 2 * rows(*name) > size:
            return []
        people = [at for at in free if binding.words(at) & headers.RATERS and rows(at) < size]
        once = [at for at in free if not self._is_other(at) and rows(*name, at) >= size]
        raters = sorted(people or once, key=rows)[:2]
        is_likely = not raters[1:] and bool(people or ("mos" not in fields and not unknown[2:]))
        when = "each row is one vote, by the rater in {}"
        return [
            binding.offer(when.format(binding.listed([at])), is_likely, rater=at) for at in raters
        ]

    def _is_off_scale(self, at: int) -> bool:
        numbers = self._numbers[at]
        return bool(2 * self._scale.excludes(numbers).sum() > max(2, (~np.isnan(numbers)).sum()))

    def _is_whole(self, columns: list[int]) -> bool:
        """Whether at least half of these columns have no fractions."""
        return 2 * sum(not (self._numbers[at] % 1 > 0).any() for at in columns) >= len(columns)

    def _is_factor(self, at: int) -> bool:
        """Whether a column takes each value equally often and in order, as a setting does."""
        numbers = self._numbers[at]
        counts = np.unique(numbers, return_counts=True)[1]
        is_ordered = (np.diff(numbers) != 0).sum() < len(counts)
        is_periodic = np.array_equal(numbers[len(counts) :], numbers[: -len(counts)])
        return bool(counts.min() == counts.max() > 1 and (is_ordered or is_periodic))

    def _is_vote_like(self, at: int, panel: list[int]) -> bool:
        """Whether a column is on the scale and in the panel's steps."""
        return not (
            words_of(self._headers[at]) & _SETTINGS
            or self._is_off_scale(at)
            or (not self._is_whole([at]) and self._is_whole(panel))
            or are_row_numbers(self._numbers[at], is_first=at == 0)
        )

    def _may_vote(self, at: int, panel: list[int]) -> bool:
        """Whether a column with a known header, such as `Max`, may be a rater of that name."""
        numbers, words = self._numbers[at], words_of(self._headers[at])
        if at not in self._numeric or at == self._mean or self._scale.excludes(numbers).any():
            return False
        if words & headers.STATISTICS and (not self._is_whole(panel) or self._sums_up(at, panel)):
            return False
        # A clip's few votes can look like anything, such as row numbers or a design factor.
        return self._key == "clips" or (self._is_vote_like(at, panel) and not self._is_factor(at))

    def _sums_up(self, at: int, panel: list[int]) -> bool:
        """Whether a column is, in every row, one of the usual statistics of the panel's votes."""
        votes = self._votes(panel)
        usual = [votes.min(0), votes.max(0), votes.count(0), votes.sum(0), votes.mean(0)]
        usual += [votes.std(0), votes.std(0, ddof=1)]
        usual.append(np.nanmedian(np.where(votes.count(0), votes.filled(np.nan), 0), 0))
        return any(_agreement(self._numbers[at], each) == 1 for each in usual)

    def _votes(self, columns: list[int]) -> np.ma.MaskedArray:
        return np.ma.masked_invalid([self._numbers[at] for at in columns])

    def _has_the_mean(self, voters: list[int]) -> bool:
        """The sheet's own mean is a free check that its votes were found, and nothing else."""
        if self._mean is None or not voters:
            return False
        return _agreement(self._numbers[self._mean], self._votes(voters).mean(0)) > 0.5

    def _refuse_extremes(self, clips: list[int]) -> None:
        """Refuse a rater `Max` or `Min` whose row could be the summary of that name."""
        rater, votes = self._binding.fields.get("rater", ()), self._votes(clips)
        for names in self._binding.sample(rater).values():
            for row, name in enumerate(names[:_ROWS_COMPARED].to_pylist()):
                extreme = {"min": votes.min, "max": votes.max}.get(str(name).lower())
                if extreme and (votes[:, row] == extreme(1)).all():
                    raise self._binding.doubt(
                        f"the row '{name}' could be a rater or a summary of the others. Delete "
                        "the row, or give the rater another name."
                    )


def _agreement(stated: Floats, computed: np.ndarray) -> float:
    """The share of a sheet's own figures that are the computed ones, to the digits it gives."""
    known = stated[~np.isnan(stated)]
    digits = next((n for n in range(3) if np.allclose(known.round(n), known, 0, 1e-9)), 3)
    gaps = np.abs(stated - np.ma.filled(computed.astype(float), np.nan))
    return float((gaps <= (10.0**-digits if digits else 0.5)).sum() / max(1, (gaps >= 0).sum()))


def _are_votes(row: list[str]) -> bool:
    """Whether a first row holds votes, and not headers that number the raters."""
    given = pa.array(row, pa.string()).filter(~cells.missing(pa.array(row, pa.string())))
    counts_up = row[2:] and any(row == [*map(str, range(n, n + len(row)))] for n in (0, 1))
    return bool(len(given) and not counts_up and not np.isnan(cells.numbers(given)).any())
