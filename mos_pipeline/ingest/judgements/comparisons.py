"""Reading paired comparisons: which two clips, who won, and how many times."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.catalog import headers
from mos_pipeline.ingest.columns import advice, values
from mos_pipeline.ingest.columns.binder import Binder
from mos_pipeline.ingest.columns.binding import Binding
from mos_pipeline.ingest.columns.selection import check_selection
from mos_pipeline.ingest.entry import Entry
from mos_pipeline.ingest.rows import Rows
from mos_pipeline.ingest.schema import MALFORMED
from mos_pipeline.readers import Block, Table, cells

COMPARISONS = "comparisons_"
_TALLIES = ("wins_a", "wins_b", "ties")
# What may be said of a comparison, other than a clip's name, and the share of the win that is a's.
_TIES = dict.fromkeys(["tie", "draw", "equal", "same", "="], 0.5)
_WINNERS = {
    **dict.fromkeys(["a", "left", "first"], 1.0),
    **dict.fromkeys(["b", "right", "second"], 0.0),
    **_TIES,
}
_A_WON = (
    {word: float(flag) for word, flag in headers.FLAGS.items()} | _TIES | {"0.5": 0.5, "0,5": 0.5}
)


def read_comparisons(entry: Entry) -> list[Rows]:
    """Blocks of rows with `a`, `b`, a's `share` of the win and a `count`, faulty ones dropped."""
    settings = entry.settings
    columns = settings.columns.model_copy(update={"a": "winner", "b": "loser", "winner": "winner"})
    binder, by_outcome = (
        Binder(entry.name, each, headers.PAIR_FIELDS, ["a", "b"])
        for each in (settings, settings.model_copy(update={"columns": columns}))
    )

    def bind(table: Table) -> Binding:
        has_losers = not binder.recognises(table) and by_outcome.recognises(table)
        binding = _with_tallies((by_outcome if has_losers else binder).bind(table))
        check_selection(entry.name, settings, binding)
        if "wins_a" not in binding.fields:
            _require_a_verdict(entry, binding)
            _refuse_other_counts(entry, binding)
        return binding

    blocks = []
    for file in entry.files:
        table = binder.open(file)
        table.find_late_columns()
        binding = entry.bind(table, bind)
        blocks += [
            _screened(binding, *read)
            for read in entry.blocks(binding, COMPARISONS, with_conditions=True)
        ]
    return blocks


def _with_tallies(binding: Binding) -> Binding:
    """Wins are tallied only if both sides have a column. They then stand for winner and count."""
    fields = dict(binding.fields)
    if "wins_b" in fields and "a_won" in fields:  # `a_wins`, beside `b_wins`
        fields.setdefault("wins_a", fields["a_won"])
    is_tallied = {"wins_a", "wins_b"} <= fields.keys()
    unused = ("winner", "a_won", "count") if is_tallied else _TALLIES
    return replace(binding, fields={name: at for name, at in fields.items() if name not in unused})


def _screened(binding: Binding, rows: Rows, block: Block) -> Rows:
    count = cells.counts(rows["count"]) if "count" in binding.fields else np.ones(len(rows))
    if "wins_a" in binding.fields:
        verdict, cause = rows["wins_a"], "its wins are not whole numbers"
        wins, losses = (cells.counts(rows[name]) for name in _TALLIES[:2])
        ties = np.where(cells.present(rows["ties"]), cells.counts(rows["ties"]), 0)
        count = wins + losses + ties
        share = cells.nullable((wins + ties / 2) / np.maximum(count, 1))
    elif "winner" in binding.fields:
        verdict, cause = rows["winner"], "its winner is neither clip, nor a, b or tie"
        by_name = (
            pc.if_else(pc.equal(verdict, name), share, None)
            for side, share in (("a", 1.0), ("b", 0.0))
            # A name made of several columns may win by its first.
            for name in (rows[side], cells.text(block.cells[binding.fields[side][0]]))
        )
        share = pc.coalesce(*by_name, values.looked_up(verdict, _WINNERS))
    else:
        verdict, cause = rows["a_won"], "its a_won is not 1, 0 or 0.5"
        share = values.looked_up(verdict, _A_WON)
    for faulty, why, shown in (
        (cells.mask(pc.equal(rows["a"], rows["b"])), "it compares a clip with itself", rows["a"]),
        (~cells.present(share), cause, verdict),
        (np.isnan(count), "its count is not a whole number", rows["count"]),
    ):
        rows.drop(faulty, COMPARISONS + MALFORMED, why, shown)
    rows.fields |= {"share": share, "count": pa.array(count)}
    return rows


def _require_a_verdict(entry: Entry, binding: Binding) -> None:
    """Refuse a table with no winner, or one of 0 and 1, which could mean either clip."""
    table, settings, fields = binding.table, entry.settings, binding.fields
    if ("a_won" in fields and "winner" not in fields) or fields.get("winner") == fields["a"]:
        return
    sample = values.sample(
        table, sorted({*fields.get("winner", binding.unexplained), *fields["a"]})
    )
    names = sample.pop(fields["a"][0])
    flagged = [at for at, column in sample.items() if values.are_flags(column)]
    if flagged and not cells.present(values.flags(names)).any():
        column, (a, b) = advice.spelled(table, flagged)[0], map(binding.spelled, "ab")
        a_wins = advice.columns_line(settings, winner=None, a_won=column)
        b_wins = advice.columns_line(settings, winner=None, a=b, b=a, a_won=column)
        raise Refusal(
            f"{entry.name}: in {table.name}, {column!r} holds 1 and 0, which do not say who won. "
            f"If 1 means that {a[0]!r} won, write {a_wins}. If it means {b[0]!r}, write {b_wins}."
        )
    if "winner" not in fields:
        raise advice.not_found(entry.name, settings, "winner", table)


def _refuse_other_counts(entry: Entry, binding: Binding) -> None:
    """Unless each row is one rater's, an unexplained column of whole numbers may be its count."""
    table = binding.table
    words = {at: headers.words_of(header) for at, header in enumerate(table.columns)}
    if "count" in binding.fields or any(each & headers.RATERS for each in words.values()):
        return
    known = headers.BOOKKEEPING | headers.CONDITIONS | headers.METRICS
    sample = values.sample(table, [at for at in binding.unexplained if not words[at] & known])
    counts = {at: cells.counts(column.drop_null()) for at, column in sample.items()}
    found = [
        at
        for at, numbers in counts.items()
        if len(numbers) > 2 * np.isnan(numbers).sum()
        and not values.are_row_numbers(numbers, is_first=at == 0)
    ]
    if found:
        columns = advice.spelled(table, found)
        raise Refusal(
            f"{entry.name}: in {table.name}, {some(map(repr, columns))} may say how many times "
            f"each row happened. If so, write "
            f"{advice.columns_line(entry.settings, count=columns[0])}. If each row happened once, "
            f"write {advice.ignore_line(entry.settings, columns)}."
        )
