"""Entries of published scores: each row's corpus, its scale, and whether its score fits."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base.errors import Refusal
from mos_pipeline.base.parallel import ordered_map
from mos_pipeline.base.statistics import Floats
from mos_pipeline.base.text import normalised
from mos_pipeline.catalog.scales import SCALE_CONVERSIONS, Scale, label_of, stated_scale
from mos_pipeline.ingest import scale_evidence
from mos_pipeline.ingest.columns import CLIP_FIELDS, Binder, Binding
from mos_pipeline.ingest.entry import Entry, is_heavy
from mos_pipeline.ingest.rows import Rows, Scores
from mos_pipeline.ingest.scale_evidence import Evidence, combined
from mos_pipeline.ingest.schema import BAD_SCALE, MALFORMED, UNKNOWN_CORPUS
from mos_pipeline.readers import Block, Table, cells

_SUMMARY_ROW = (
    r"(?i)^((grand |sub)?totals?|sum|average|avg|mean|median|overall|std|sd|stdev|min|max|count):?$"
)
_NO_SCALE = Scale("", np.nan, np.nan)


class Labels:
    """Reads an entry in one pass, on assumptions that `reconsider` checks afterwards.

    Two things are known only at the end: the median that picks LSVQ's scale, and a JSON key that
    first appears late. Both are guessed from the first block, and a wrong guess costs a reread.
    """

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self._binder = Binder(entry.name, entry.settings, CLIP_FIELDS, ["src", "mos"])
        self._stated = stated_scale(entry.name, entry.settings)
        self._is_small: dict[str, bool] = {}
        self._grown: dict[str, Table] = {}

    def __iter__(self) -> Iterator[tuple[Rows, Scores]]:
        self._evidence: dict[str, dict[str, Evidence]] = defaultdict(lambda: defaultdict(Evidence))
        self._scales: dict[tuple[str, Scale], int] = defaultdict(int)
        self._rebound, self._rows_in = False, 0
        for source in self.entry.sources:
            table = self._grown.get(source.name) or self._binder.open(source)
            binding = self.entry.bind(self._binder, table)
            blocks = table.blocks(binding.wanted)
            for rows, native in ordered_map(partial(self._parse, table, binding), blocks, 1):
                yield rows, self._score(rows, native, table, binding)
            if self._binder.bind(table).fields != binding.fields:
                self._grown[source.name], self._rebound = table, True

    def reconsider(self) -> bool:
        """Whether the entry must be read again."""
        guessed = self._is_small
        self._is_small = {
            label: combined(self._evidence[label].values()).median_is_small for label in guessed
        }
        return self._rebound or self._is_small != guessed

    def conclude(self, rows_in: int) -> None:
        """Refuse scores that are plainly on another scale, and record the scales used."""
        name, outcome = self.entry.name, self.entry.outcome
        for label, files in self._evidence.items():
            scale_evidence.refuse_mixed_files(name, files, is_guessed=label in self._is_small)
            if not self._stated:
                scale_evidence.refuse_small_scores(name, label, files)
        for (label, scale), outside in self._scales.items():
            if outside == rows_in or is_heavy(outside, rows_in, self.entry.settings):
                files = self._evidence[label]
                seen = combined(files.values())
                low, high = (
                    (0, 100) if seen.highest > 10 else (0, 10) if seen.highest > 5 else (0, 5)
                )
                raise Refusal(
                    f"{name}: {outside:,} of {seen.count:,} scores in {', '.join(list(files)[:3])} "
                    f"lie outside {scale.span} ({seen.lowest:g} to {seen.highest:g}). If the file "
                    f"is on {low}-{high}, set scale: {{min: {low}, max: {high}}}. To accept the "
                    "loss, raise max_dropped."
                )
        outcome.facts["scale"] = ", ".join(sorted({scale.label for _, scale in self._scales}))
        for label, is_small in self._is_small.items():
            outcome.facts["scale_decision"] = (
                f"{label} is read as {self._scale(label, is_dmos=False).span}, because its median "
                f"score is {'5 or less' if is_small else 'above 5'}"
            )

    def _parse(self, table: Table, binding: Binding, block: Block) -> tuple[Rows, Floats]:
        rows = Rows.of(table.name, block, binding.take(block), MALFORMED, self._rows_in)
        self._rows_in += len(block.lines) + len(block.unreadable)
        self.entry.screen(rows)
        native = cells.numbers(rows["mos"])
        rows.drop(np.isnan(native), MALFORMED, "its score is not a finite number", rows["mos"])
        if table.is_grid:
            drop_summaries(rows)
        return rows, native

    def _score(self, rows: Rows, native: Floats, table: Table, binding: Binding) -> Scores:
        given = pc.coalesce(rows["corpus_source"], rows["corpus"], self.entry.name)
        which, labels = self._labels(given)
        is_dmos = normalised(binding.headers["mos"]) == "dmos"
        scales = []
        for index, label in enumerate(labels):
            mine = (which == index) & rows.alive
            if label is None or not mine.any():
                rows.drop(mine, UNKNOWN_CORPUS, "its corpus is not built in", given)
                scales.append(_NO_SCALE)
                continue
            seen = Evidence.of(native[mine])
            self._evidence[label][table.name] += seen
            if not self._stated and SCALE_CONVERSIONS[label].scale_if_small:
                self._is_small.setdefault(label, seen.median_is_small)
            scales.append(scale := self._scale(label, is_dmos=is_dmos))
            outside = mine & is_outside(native, scale)
            self._scales[label, scale] += int(outside.sum())
            rows.drop(outside, BAD_SCALE, f"its score is outside {scale.span}", rows["mos"])

        worst = np.array([scale.worst for scale in scales])[which]
        slope = np.array([scale.slope for scale in scales])[which]
        return Scores(
            pa.array(labels, pa.string()).take(which),
            pa.array([scale.label for scale in scales], pa.string()).take(which),
            native,
            (np.where(rows.alive, native, np.nan) - worst) * slope,
            slope,
        )

    def _labels(self, given: pa.Array) -> tuple[np.ndarray, list[str | None]]:
        """Each row's place in a short list of labels, in which None stands for any unknown one."""
        if self._stated:
            return np.zeros(len(given), int), [label_of(self.entry.name)]
        which, distinct = cells.codes(given)
        known = list(SCALE_CONVERSIONS)
        places = pc.index_in(pc.utf8_lower(distinct), pa.array(known)).fill_null(len(known))
        used, places = np.unique(places.to_numpy(), return_inverse=True)
        return places[which], [[*known, None][place] for place in used]

    def _scale(self, label: str, *, is_dmos: bool) -> Scale:
        if self._stated:
            return self._stated
        known = SCALE_CONVERSIONS[label]
        if known.scale_if_small and self._is_small[label]:
            return known.scale_if_small
        return known.scale_if_dmos if is_dmos and known.scale_if_dmos else known.scale


def is_outside(scores: Floats, scale: Scale) -> cells.Mask:
    low, high = scale.bounds
    return (scores < low) | (scores > high)


def drop_summaries(rows: Rows) -> None:
    """Drop the rows that people add to a sheet under names such as Total and Average."""
    is_summary = cells.matches(rows["src"], _SUMMARY_ROW)
    rows.drop(is_summary, MALFORMED, "it sums up other rows", rows["src"])
