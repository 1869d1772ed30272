"""Votes or comparisons that a file has from an earlier one, as a copy or a later export does."""

from itertools import pairwise, product

import numpy as np
import pandas as pd

from mos_pipeline.base.errors import Refusal
from mos_pipeline.base.statistics import Codes, Floats
from mos_pipeline.catalog.names import distinct_pairs
from mos_pipeline.ingest.rows import Rows
from mos_pipeline.ingest.schema import EXCLUDED
from mos_pipeline.readers import cells

_FEWEST_ODD = 3  # repeated votes that are not the median, and one more as the raters double
# Repeated votes other than a rater's first, since those who give one vote throughout all agree.
_FEWEST_VARIED, _ENOUGH_VARIED = 8, 20
_FEWEST_DIVIDED = 8  # pairs with wins on both sides, for counts to look like running totals


def drop_copies(
    votes: Rows, items: Codes, marks: Floats, prefix: str, counts: Floats | int = 1
) -> None:
    """Drop repeated votes, as excluded under this prefix. A copy that changes one is refused.

    `items` are the clips or pairs rated, and a row's mark is the mean of `counts` votes.

    A rater's votes in one file are a ballot. In a copy, ballots by raters seen before contain the
    earlier one or lie within it. Raters can agree on every easy question, so only votes that are
    too unusual to match by chance prove a copy. Without those, a file in which every named rater
    repeats their votes may also be a retest, and is refused.
    """
    if len(votes.files.unique()) < 2:
        return
    ballot, first = distinct_pairs(votes.files, votes["rater"])
    cast = pd.DataFrame({"item": items, "vote": marks, "count": counts})
    rater, is_named = _raters(votes, cast, ballot, first)
    turn = cast.groupby([ballot, "item", "vote"], dropna=False).cumcount()
    cast = cast.assign(rater=rater[ballot], turn=turn)
    is_vote = ~np.isnan(marks)
    row_number = pd.Series(np.arange(len(cast)))
    original = row_number.groupby([*map(cast.get, cast)], dropna=False).transform("min").to_numpy()
    is_same = (original < row_number.to_numpy()) & is_vote
    sizes = pd.Series(np.bincount(ballot, is_vote))
    overlap = np.minimum(sizes, sizes.groupby(rater).cummax().groupby(rater).shift(fill_value=0))
    is_again = (overlap > 0).to_numpy()[ballot]
    is_nested = is_again & (np.bincount(ballot, is_same) >= overlap.to_numpy())[ballot]
    is_divided = (counts > 1) & (marks % 1 > 0)  # some of a row's votes went each way
    is_odd = is_divided | (marks != cast.groupby("item")["vote"].transform("median").to_numpy())
    file, names = cells.codes(votes.files)

    def in_file(weights: np.ndarray) -> np.ndarray:
        return np.bincount(file, weights)[file]

    def earlier(row: int | np.intp) -> str:
        """The file from which this row's file has most of its repeated votes."""
        return str(names[np.bincount(file[original[is_same & (file == file[row])]]).argmax()])

    is_unlikely = in_file(is_odd & is_same) >= _FEWEST_ODD + np.log2(len(first))
    is_unlikely &= 2 * in_file(is_odd & is_nested) > in_file(is_odd & is_again)
    is_whole = in_file(is_nested) == in_file(is_again)
    varied = in_file(counts * (is_same & (marks != marks[first][ballot])))
    is_copy = is_unlikely & (varied >= _FEWEST_VARIED)
    is_unsure = is_same & is_whole & (varied >= _FEWEST_VARIED) & ~is_copy
    may_be_retest = is_unsure & is_named[ballot] & (varied >= _ENOUGH_VARIED)
    for row in np.flatnonzero(votes.alive & may_be_retest):
        raise Refusal(
            f"{votes.place(row)}: the raters here give the same votes as in {earlier(row)}. If "
            "one file is a copy or an older export, take it out of `path`. If they are two "
            "sessions, put them in one file."
        )
    if is_unsure.any():
        same = f"the same vote as in an earlier file ({earlier(is_unsure.argmax())})"
        remedy = "and still count; remove the file if it is a copy"
        votes.note(is_unsure, f"{same}, {remedy}", votes["rater"])
    if not is_copy.any():
        return
    is_rated = cast[["rater", "item"]].assign(is_vote=is_vote).duplicated().to_numpy() & is_vote
    for row in np.flatnonzero(votes.alive & is_copy & is_rated & is_again & ~is_nested & ~is_same):
        raise Refusal(
            f"{votes.place(row)}: this file repeats the votes of {earlier(row)}, but differs from "
            "it here. If both are exports of one test, keep only the right one under `path`. If "
            "they are two sessions, put them in one file."
        )
    is_copy &= is_same
    same = f"a vote that an earlier file ({earlier(is_copy.argmax())}) has too"
    votes.note(is_copy, f"{same}, so it is left out", votes["rater"])
    votes.drop(is_copy, prefix + EXCLUDED, "an earlier file has the same votes", votes["rater"])


def refuse_running_totals(rows: Rows, pairs: Codes, share: Floats, counts: Floats) -> None:
    """Refuse win counts that reach all those of a smaller file, as a later export's do."""
    if not (counts[rows.alive] > 1).any():
        return
    file, names = cells.codes(rows.files)
    wins = pd.DataFrame({"a": share * counts, "b": (1 - share) * counts}).round(1)
    totals = wins.assign(file=file, pair=pairs)[rows.alive].groupby(["file", "pair"]).sum()
    order = totals.sum(axis=1).groupby("file").sum().sort_values(ascending=False).index
    for large, small in (*pairwise(order), *product(order[:1], order[2:])):
        earlier = totals.loc[small]
        gains = (totals.loc[large].reindex(earlier.index) - earlier).to_numpy()
        divided = (earlier.min(axis=1) >= 1).sum()
        if (gains >= 0).all() and gains.any() and divided >= _FEWEST_DIVIDED:
            raise Refusal(
                f"Every count of wins in {names[large]} is at least that in {names[small]}, so it "
                "may include them. If so, keep only the latest file under `path`. If they are "
                "separate tests, put their rows in one file."
            )


def _raters(
    votes: Rows, cast: pd.DataFrame, ballot: Codes, first: Codes
) -> tuple[Codes, cells.Mask]:
    """Each ballot's rater, as a number, and whether the file names them.

    One with no name is known by a line, which a later export keeps, or else by all their votes.
    """
    files, raters = (each.take(first).to_pylist() for each in (votes.files, votes["rater"]))
    names = pd.Series([*map(str.removeprefix, map(str, raters), files)])
    digests = pd.util.hash_pandas_object(cast, index=False).groupby(ballot).sum()
    return pd.factorize(names.where(names != "", digests.astype(str)))[0], (names != "").to_numpy()
