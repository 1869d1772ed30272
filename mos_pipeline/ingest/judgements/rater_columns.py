"""Which columns of a wide table of votes are raters.

A column is a rater if it is one of a numbered series, such as `r1, r2`, or if there is no series
and nothing speaks against it. It is ignored if it is text, a row number or a named summary. Any
other column of numbers would move every score if it were taken wrongly, so it is refused.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.statistics import Floats
from mos_pipeline.catalog import headers
from mos_pipeline.catalog.scales import Scale
from mos_pipeline.ingest.columns import advice, values
from mos_pipeline.ingest.columns.binding import Binding
from mos_pipeline.ingest.judgements.panel import Panel
from mos_pipeline.manifest import Corpus
from mos_pipeline.readers import cells

GAP = r"(?i)^(n/?a|nan|null|none|-+)$"
_WORD = r"[a-z ,]*(?:excellent|good|fair|poor|bad|perceptible|annoying)"
_GRADE = rf"(?i)^(?:(\d+)\W+{_WORD}\)?|{_WORD}[ :(]+(\d+)\)?)$"
_INITIALS = {"n", "x", "no", "nr", "min", "max"}  # may be raters, if their values allow
_NOT_RATERS = headers.CONDITIONS | headers.METRICS


def grades(marks: pa.Array) -> Floats:
    """Votes as numbers, also where they carry their grade's word, as in `5 - Excellent`."""
    numbers = cells.numbers(marks)
    if marks.type != pa.string() or not np.isnan(numbers[cells.present(marks)]).any():
        return numbers
    return cells.numbers(pc.replace_substring_regex(marks, _GRADE, r"\1\2"))


def is_text(column: pa.Array) -> bool:
    """Whether a column has words and no number, as one of notes or codecs would."""
    marks = column.drop_null()
    return bool(np.isnan(grades(marks)).all() and not cells.matches(marks, GAP).all())


def find_raters(
    name: str, settings: Corpus, binding: Binding, scale: Scale, stated: Sequence[int]
) -> Binding:
    """The binding with its raters, of which some may be `stated`."""
    table = binding.table
    sample = values.sample(table, [at for at in binding.unexplained if at not in stated])
    words = {at: headers.words_of(table.columns[at]) for at in sample}
    numeric = {at: grades(text) for at, text in sample.items() if not is_text(text)}
    votes = {at: numbers for at, numbers in numeric.items() if not words[at] & headers.SUMMARIES}
    if 0 in votes and _is_index(table.columns[0], votes[0]):
        del votes[0]
    short = {at for at in votes if words[at] and words[at] <= headers.SUMMARIES_OR_INITIALS}
    noted = {
        at for at in votes if words[at] & headers.BOOKKEEPING and not words[at] & headers.RATERS
    }
    series = _series({at: table.columns[at] for at in votes if not words[at] & _NOT_RATERS})
    series = series if len(series) >= len(votes.keys() - series - short - noted) else set()
    plain = {at: votes[at] for at in votes if at in series or at not in short | noted}
    for at in votes.keys() - plain.keys():
        named = words[at] & {"min", "max", "sd", "n"}
        if series or at in noted or Panel(plain | {at: votes[at]}, scale).is_summary(at, named):
            del votes[at]

    panel = Panel(votes, scale)

    def doubt(at: int) -> str | None:
        if words[at] & _NOT_RATERS or (at in short - series and words[at] - _INITIALS):
            return "its header names something else"
        if panel.is_outside(at):
            return f"most of its values are outside {scale.span}"
        if at not in series and values.are_row_numbers(votes[at], is_first=False):
            return "it numbers the rows"
        if at in series and table.has_header:
            return None
        is_other = series and table.has_header and table.columns[at]
        return "it is not headed like the raters" if is_other else panel.doubt(at)

    doubts = {at: why for at in votes if not np.isnan(votes[at]).all() and (why := doubt(at))}
    if doubts:
        columns = advice.spelled(table, doubts)
        raters = [*(settings.columns.raters or ()), *columns]
        raise Refusal(
            f"{name}: in {table.name}, {some(map(repr, columns))} may not be votes; "
            f"{'of the first, ' * (len(doubts) > 1)}{doubts[min(doubts)]}. To leave such columns "
            f"out, write {advice.ignore_line(settings, columns)}. If they are raters, write "
            f"{advice.columns_line(settings, raters=raters)}."
        )
    found = tuple(sorted({*votes, *stated}))
    return replace(binding, raters=found, dismissed=binding.dismissed.union(numeric))


def _is_index(header: str, numbers: Floats) -> bool:
    """Whether a first column is the index that pandas, R or a person put there."""
    is_short = header.casefold() in headers.SUMMARIES_OR_INITIALS
    return not header or (is_short and values.are_row_numbers(numbers, is_first=True))


def _series(columns: dict[int, str]) -> set[int]:
    """The columns whose headers differ from another's only in a number.

    Of two series with the same numbers, such as `vote1` and `time1`, only the first counts.
    """
    by_stem: dict[str, list[int]] = defaultdict(list)
    for at, header in columns.items():
        if re.search(r"\d", header):
            by_stem[re.sub(r"[\W_]*\d+", "#", header.casefold())].append(at)
    by_numbers = {
        tuple(re.sub(r"\D", "", columns[at]) for at in members): members
        for members in reversed(by_stem.values())
        if len(members) > 1
    }
    return set().union(*by_numbers.values())
