"""Telling a table with a row for each vote from one with a column for each rater."""

import re
from dataclasses import replace

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.text import VIDEO_SUFFIX, normalised
from mos_pipeline.catalog.headers import BOOKKEEPING, VOTE_FIELDS, words_of
from mos_pipeline.catalog.scales import Scale
from mos_pipeline.ingest.columns import advice, values
from mos_pipeline.ingest.columns.binder import Binder
from mos_pipeline.ingest.columns.binding import Binding
from mos_pipeline.ingest.entry import Entry
from mos_pipeline.ingest.judgements.rater_columns import GAP, find_raters, is_text
from mos_pipeline.readers import Table, cells, open_table
from mos_pipeline.store.files.local import InputFile


def bind_votes(entry: Entry, file: InputFile, scale: Scale) -> Binding:
    """A file's columns by role. A long table has no `raters`; a bare matrix has no `src`."""
    binder = Binder(entry.name, entry.settings, VOTE_FIELDS, ["src"])
    table = binder.open(file)
    if not binder.recognises(table) and table.is_grid and _are_votes(table.columns):
        table = open_table(file, replace(binder.options(), is_headerless=lambda _: True))
    table.find_late_columns()

    def bind(table: Table) -> Binding:
        binding = binder.bind(table, required=[])
        if "src" not in binding.fields and not _is_matrix(binding):
            raise advice.not_found(entry.name, entry.settings, "src", table)
        if _is_long(entry, binding):
            return binding
        stated = [
            binder.position(table, "raters", at) for at in entry.settings.columns.raters or ()
        ]
        vote = binding.fields.get("mos", ())
        fields = {
            field: where
            for field, where in binding.fields.items()
            if field != "mos" and set(where).isdisjoint(stated)
        }
        binding = replace(binding, fields=fields, dismissed=binding.dismissed.union(vote))
        binding = find_raters(entry.name, entry.settings, binding, scale, stated)
        if len(binding.raters) <= len(vote):
            raise not_wide(entry, table.name, f"It has {some(table.columns, 30)}")
        return binding

    return entry.bind(table, bind)


def not_wide(entry: Entry, file: str, evidence: str) -> Refusal:
    """The refusal of a table that is probably long, with headers that are not known."""
    return Refusal(
        f"{entry.name}: {file} seems to have neither a column per rater nor one that names the "
        f"rater. {evidence}. For a row per vote, name both columns, as in "
        f"{advice.columns_line(entry.settings, rater='HEADER', mos='HEADER')}."
    )


def _are_votes(row: list[str]) -> bool:
    """Whether a first row holds votes, and not headers that number the raters."""
    numbers = [cell for cell in row if cell and not re.match(GAP, cell)]
    if not numbers or not all(re.fullmatch(advice.NUMBER, cell) for cell in numbers):
        return False
    counts_up = any(row == [str(start + at) for at in range(len(row))] for start in (0, 1))
    return not (counts_up and len(row) > 2)


def _is_matrix(binding: Binding) -> bool:
    """Whether a table with no name column has only numbers, a clip to a row."""
    table = binding.table
    if binding.fields.keys() & {"rater", "mos"} or len(binding.unexplained) < 2:
        return False
    sample = values.sample(table, binding.unexplained)
    if any(map(is_text, sample.values())) or any(re.search(VIDEO_SUFFIX, h) for h in table.columns):
        return False
    # A first column of distinct numbers may be the clips' ids.
    first = cells.numbers(sample[binding.unexplained[0]])
    return len(first) < 4 or not values.are_row_numbers(first, is_first=True)


def _is_long(entry: Entry, binding: Binding) -> bool:
    table, vote = binding.table, binding.spelled("mos")
    if "rater" in binding.fields:
        if not vote:
            raise Refusal(
                f"{entry.name}: {table.name} has raters, but no column that looks like the vote. "
                f"Name it, as in {advice.columns_line(entry.settings, mos='HEADER')}."
            )
        return True
    if not vote or entry.settings.columns.raters:
        return False
    # With nothing else that could name or be a rater, the file stands for one.
    has_many = len(entry.files) > 1
    others = [
        at
        for at, column in values.sample(table, binding.unexplained).items()
        if normalised(table.columns[at])
        and not words_of(table.columns[at]) & BOOKKEEPING
        and not (has_many and is_text(column))
    ]
    if not others and (has_many or entry.settings.method in (None, "mean")):
        return True
    if normalised(str(vote[0])) != "mos":
        summary = advice.ignore_line(entry.settings, vote)
        evidence = (
            f"It has {some(table.columns, 30)}. If {vote[0]!r} sums up the rest, write {summary}"
        )
        raise not_wide(entry, table.name, evidence)
    return False
