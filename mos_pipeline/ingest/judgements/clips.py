"""The distinct clips that votes or comparisons name, and what pooling them comes to."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base.statistics import Codes
from mos_pipeline.catalog.names import qualified, shared_names
from mos_pipeline.ingest.entry import Entry, apply_lists
from mos_pipeline.ingest.rows import Rows, Scores
from mos_pipeline.readers import cells


@dataclass(frozen=True)
class Pooled:
    """A score for each clip, and the account of the votes or comparisons behind them."""

    clips: Rows
    scores: Scores
    judgements: Sequence[Rows]  # for their ledgers
    unit: str
    reasons: Sequence[str]  # for which one may be dropped
    used: int
    details: pd.DataFrame  # of raters or strengths


def name_clips(mentions: Rows) -> Codes:
    """Number each row's clip, spelling a name under several contents `<content>/<name>`."""
    names, contents = mentions["src"], mentions["content"]
    mentions.fields["src"] = qualified(names, contents, shared_names(names, contents))
    return cells.codes(mentions["src"])[0]


def distinct_clips(entry: Entry, mentions: Rows, codes: Codes) -> Rows:
    """A row for each clip, with the first value that any row gives for each field.

    The entry's lists and `only` are applied, so excluded clips are already dropped.
    """
    first = np.unique(codes, return_index=True)[1]

    def earliest(column: pa.Array) -> pa.Array:
        given = np.flatnonzero(cells.present(column))
        known, at = np.unique(codes[given], return_index=True)
        rows = first.copy()
        rows[known] = given[at]
        return column.take(rows)

    clips = mentions.pick(
        first, {name: earliest(column) for name, column in mentions.fields.items()}
    )
    for split in ("val", "test"):
        said = codes[cells.mask(pc.equal(mentions["input_split"], split))]
        is_said = np.bincount(said, minlength=len(first)) > 0
        clips.fields["input_split"] = pc.if_else(is_said, split, clips["input_split"])
    is_used = np.bincount(codes, ~cells.present(mentions["left_out"]), len(first)) > 0
    clips.fields["left_out"] = cells.only(clips["left_out"], ~is_used)
    apply_lists(clips, entry.look_up(clips["src"], clips["content"]))
    return clips
