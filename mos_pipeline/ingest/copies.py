"""Votes or comparisons that a file has from an earlier one, as a copy or a later export does."""

import numpy as np
import pandas as pd

from mos_pipeline.base.statistics import Codes, Floats
from mos_pipeline.catalog.names import distinct_pairs
from mos_pipeline.ingest.rows import Rows
from mos_pipeline.ingest.schema import EXCLUDED
from mos_pipeline.readers import cells

_BEYOND_CHANCE = 20  # votes other than a rater's first, all of which another file has too
_FEWEST_ODD = 8  # of those of an unnamed rater, that differ from their clip's or pair's median


def drop_copies(votes: Rows, items: Codes, marks: Floats, prefix: str) -> None:
    """Drop repeated votes, as excluded under this prefix. `items` are the clips or pairs rated.

    A rater's votes in one file are a ballot. In a copy, most ballots by raters seen before contain
    the earlier one or lie within it, and vary too much for chance. Where each file is a rater, any
    earlier file may be the original. As raters can agree on every easy question, the two must then
    share unusual answers too.
    """
    if len(votes.files.unique()) < 2:
        return
    ballot, first = distinct_pairs(votes.files, votes["rater"])
    cast = pd.DataFrame({"item": items, "vote": marks})
    digests = pd.util.hash_pandas_object(cast, index=False).groupby(ballot).sum()
    # A rater with no name is known by a line, which a later export keeps, or else by all the votes.
    files, raters = (each.take(first).to_pylist() for each in (votes.files, votes["rater"]))
    names = pd.Series([*map(str.removeprefix, map(str, raters), files)])
    rater = pd.factorize(names.where(names != "", digests.astype(str)))[0]
    cast["turn"] = cast.groupby([ballot, "item", "vote"], dropna=False).cumcount()
    is_same = cast.assign(rater=rater[ballot]).duplicated().to_numpy()
    sizes = pd.Series(np.bincount(ballot))
    overlap = np.minimum(sizes, sizes.groupby(rater).cummax().groupby(rater).shift(fill_value=0))
    is_again = (overlap > 0).to_numpy()[ballot]
    is_nested = is_again & (np.bincount(ballot, is_same) >= overlap.to_numpy())[ballot]
    usual = cast.groupby("item")["vote"].transform("median").to_numpy()
    is_telling = is_same & (marks != marks[first][ballot])
    is_odd = is_same & ((names != "").to_numpy()[ballot] | (marks != usual))
    file = cells.codes(votes.files)[0]
    again, nested, telling, odd = (
        np.bincount(file, each)[file] for each in (is_again, is_nested, is_telling, is_odd)
    )
    is_copy = is_same & (2 * nested > again) & (telling >= _BEYOND_CHANCE) & (odd >= _FEWEST_ODD)
    votes.note(is_copy, "a vote that an earlier file has too, so it is left out", votes["rater"])
    votes.drop(is_copy, prefix + EXCLUDED, "an earlier file has the same votes", votes["rater"])
