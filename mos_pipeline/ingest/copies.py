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

    Most of a file's votes by raters seen before must be exactly those raters' earlier ones, and
    vary too much for chance. Where each file is a rater, any earlier file may be the original.
    As raters can agree on every easy question, the two must then share unusual answers too.
    """
    if len(votes.files.unique()) < 2:
        return
    own, first = distinct_pairs(votes.files, votes["rater"])  # a number for each file's each rater
    files, raters = (each.take(first).to_pylist() for each in (votes.files, votes["rater"]))
    # A rater with no name is known by the file and any line. The line stays in a later export.
    names = pd.Series(
        [(name or "").removeprefix(at) for at, name in zip(files, raters, strict=True)]
    )
    digests = pd.util.hash_pandas_object(pd.DataFrame({"item": items, "vote": marks}), index=False)
    ballots = pd.DataFrame({"rater": names, "sum": digests.groupby(own).sum()})
    is_again, is_same = (each.duplicated().to_numpy()[own] for each in (ballots["rater"], ballots))
    file = cells.codes(votes.files)[0]
    is_telling = is_same & (marks != marks[first][own])
    usual = pd.Series(marks).groupby(items).transform("median").to_numpy()
    is_odd = is_same & (names.ne("").to_numpy()[own] | (marks != usual))
    again, same, telling, odd = (
        np.bincount(file, each)[file] for each in (is_again, is_same, is_telling, is_odd)
    )
    is_copy = is_same & (2 * same > again) & (telling >= _BEYOND_CHANCE) & (odd >= _FEWEST_ODD)
    votes.note(is_copy, "a vote that an earlier file has too, so it is left out", votes["rater"])
    votes.drop(is_copy, prefix + EXCLUDED, "an earlier file has the same votes", votes["rater"])
