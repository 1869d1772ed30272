"""Votes scored against each rater's own vote on the hidden reference: ITU-T P.910's ACR-HR."""

import numpy as np

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.statistics import Codes, Floats
from mos_pipeline.catalog.names import content_keys, pair_codes
from mos_pipeline.ingest.columns import values
from mos_pipeline.ingest.columns.advice import columns_line
from mos_pipeline.ingest.entry import Entry
from mos_pipeline.ingest.rows import Rows
from mos_pipeline.readers import cells
from mos_pipeline.subjective.raters import Grouping


def differences(entry: Entry, clips: Rows, clip: Codes, rater: Codes, votes: Floats) -> Floats:
    """Each vote less its rater's on the content's reference; NaN where there is none."""
    is_reference = cells.mask(values.flags(clips["is_reference"]))
    content = cells.codes(content_keys(clips["content"]))[0]
    _require_one_reference_each(entry, clips, content, is_reference)
    group = pair_codes(content[clip], rater)
    counts = is_reference[clip] & ~np.isnan(votes)
    return votes - Grouping.of(group[counts], group.max(initial=0) + 1).mean(votes[counts])[group]


def _require_one_reference_each(
    entry: Entry, clips: Rows, content: Codes, is_reference: cells.Mask
) -> None:
    references = np.bincount(content, is_reference)[content]
    if len(odd := np.flatnonzero(clips.alive & (references != 1))):
        found = clips["src"].filter(is_reference & (content == content[odd[0]])).to_pylist()
        lacking = [field for field in ("content", "is_reference") if field not in clips.fields]
        line = columns_line(entry.settings, **dict.fromkeys(lacking, "HEADER"))
        raise Refusal(
            f"{entry.name}: differential needs one reference clip in each content, and that of "
            f"'{clips['src'][odd[0]]}' ({clips.place(odd[0])}) has {some(found) or 'none'}. Mark "
            "one with true in a column is_reference"
            + (f", or name the columns, as in {line}." if lacking else ".")
        )
