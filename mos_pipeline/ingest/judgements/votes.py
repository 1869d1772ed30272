"""Entries of raw votes: screened one by one, then pooled into a row per clip."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.statistics import Floats
from mos_pipeline.catalog.scales import SCALE_CONVERSIONS, Scale, label_of, stated_scale
from mos_pipeline.ingest.columns import VOTE_FIELDS, Binder
from mos_pipeline.ingest.entry import Entry
from mos_pipeline.ingest.judgements.roster import Roster
from mos_pipeline.ingest.judgements.vote_layouts import VOTES, read_votes
from mos_pipeline.ingest.labels import is_outside
from mos_pipeline.ingest.rows import Rows, Scores, uniform_scores
from mos_pipeline.ingest.schema import BAD_SCALE, EXCLUDED, MALFORMED
from mos_pipeline.readers import cells
from mos_pipeline.subjective.raters import Grouping, recover

REJECTED = "dropped_rejected_rater"


class Votes:
    unit = "votes"
    reasons = (MALFORMED, BAD_SCALE, EXCLUDED, REJECTED)

    def __init__(self, entry: Entry) -> None:
        self.entry, self.scale = entry, _scale(entry)
        self.used = 0
        self.table = pd.DataFrame(columns=["rater", "bias", "inconsistency", "rejected"])

    def __iter__(self) -> Iterator[tuple[Rows, Scores | None]]:
        """Rows that only add to the ledger, then the clips with their scores."""
        entry, roster = self.entry, Roster()
        blocks: list[tuple[Rows, Floats]] = []
        binder = Binder(entry.name, entry.settings, VOTE_FIELDS, ["src"])
        for table, binding in entry.tables(binder):
            first = len(blocks)
            for lines, votes in read_votes(entry, table, binding):
                roster.add(lines, lines.fields | {"src": cells.only(lines["src"], lines.alive)})
                blocks.append((votes, self._screen(votes)))
                yield lines, None
            if "rater" not in binding.fields and blocks[first:]:
                self._refuse_other_columns(table.name, blocks[first:])
        clips = roster.rows()
        scores = self._pool(clips, blocks)
        yield from ((votes, None) for votes, _ in blocks)
        yield clips, scores

    def _screen(self, votes: Rows) -> Floats:
        self.entry.screen(votes, VOTES)
        marks, values = votes["mos"], cells.numbers(votes["mos"])
        votes.drop(np.isnan(values), VOTES + MALFORMED, "the vote is not a finite number", marks)
        votes.drop(~cells.present(votes["rater"]), VOTES + MALFORMED, "it names no rater", marks)
        cause = f"the vote is outside {self.scale.span}"
        votes.drop(is_outside(values, self.scale), VOTES + BAD_SCALE, cause, marks)
        return values

    def _refuse_other_columns(self, file: str, blocks: list[tuple[Rows, Floats]]) -> None:
        """A column such as `crf` must not pass for a rater where its values happen to fit."""
        codes, names = cells.codes(pa.chunked_array([votes["rater"] for votes, _ in blocks]))
        raters = Grouping.of(codes, len(names))
        outside = raters.sum(is_outside(np.concatenate([marks for _, marks in blocks]), self.scale))
        suspect = (outside > raters.counts / 2) & (outside >= 3)
        if 0 < suspect.sum() < len(names) / 2:
            raise Refusal(
                f"{self.entry.name}: in {file}, most values of {some(names.filter(suspect))} are "
                f"outside {self.scale.span}. If such a column is not a rater, list it under `keep`."
            )

    def _pool(self, clips: Rows, blocks: list[tuple[Rows, Floats]]) -> Scores:
        def gathered(field: str, parts: list[cells.Mask]) -> pa.ChunkedArray:
            pairs = zip(blocks, parts, strict=True)
            return pa.chunked_array(
                [rows[field].filter(part) for (rows, _), part in pairs], "string"
            )

        alive = [votes.alive for votes, _ in blocks]
        values = np.concatenate([[], *(marks[votes.alive] for votes, marks in blocks)])
        clip_codes = np.asarray(pc.index_in(gathered("src", alive), clips["src"]), np.intp)
        rater_codes, raters = cells.codes(gathered("rater", alive))
        method = (self.entry.settings.method or "mean") if len(values) else "mean"
        recovery = recover(
            method,
            Grouping.of(clip_codes, len(clips)),
            Grouping.of(rater_codes, len(raters)),
            values,
        )
        self.table = pd.DataFrame(
            {
                "rater": raters.to_pylist(),
                "bias": recovery.bias,
                "inconsistency": recovery.inconsistency,
                "rejected": recovery.rejected,
            }
        )
        rejected = raters.filter(recovery.rejected)
        for votes, _ in blocks:
            theirs = cells.mask(pc.is_in(votes["rater"], rejected))
            votes.drop(
                theirs, VOTES + REJECTED, "BT.500 screening rejects the rater", votes["rater"]
            )

        counted = ~recovery.rejected[rater_codes]
        by_clip = Grouping.of(clip_codes[counted], len(clips))
        self.used = int(counted.sum())
        self.entry.outcome.counters |= {"raters": len(raters), "raters_rejected": len(rejected)}
        self.entry.outcome.facts |= {"method": method, "scale": self.scale.label}
        # The deviation of the votes themselves, as corpora publish it; not the score's own error.
        clips.fields["mos_std_dev"] = cells.text(pa.array(by_clip.std(values[counted], ddof=1)))
        clips.fields["n_ratings"] = cells.text(pa.array(by_clip.counts))

        self.entry.screen(clips)
        off_scale = gathered("src", [is_outside(marks, self.scale) for _, marks in blocks])
        unscored = np.isnan(recovery.score)
        is_off_scale = unscored & cells.mask(pc.is_in(clips["src"], pc.unique(off_scale)))
        clips.drop(is_off_scale, BAD_SCALE, f"no vote is within {self.scale.span}", clips["src"])
        clips.drop(unscored, MALFORMED, "it has no usable vote", clips["src"])
        unified = (recovery.score - self.scale.worst) * self.scale.slope
        label = label_of(self.entry.name)
        return uniform_scores(label, self.scale.label, recovery.score, unified, self.scale.slope)


def _scale(entry: Entry) -> Scale:
    known = SCALE_CONVERSIONS.get(label_of(entry.name))
    published = known.scale if known and not (known.scale_if_small or known.scale_if_dmos) else None
    if scale := stated_scale(entry.name, entry.settings) or published:
        return scale
    raise Refusal(
        f"{entry.name}: votes need their scale. Add one, as in scale: {{min: 1, max: 5}}."
    )
