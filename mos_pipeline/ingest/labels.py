"""Entries of published scores: each row's corpus, its scale, and whether its score fits."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base import engine
from mos_pipeline.base.errors import Refusal
from mos_pipeline.base.parallel import ordered_map
from mos_pipeline.base.statistics import Codes, Floats
from mos_pipeline.catalog.headers import CLIP_FIELDS
from mos_pipeline.catalog.names import qualified, shared_names
from mos_pipeline.catalog.scales import SCALE_CONVERSIONS, Scale, label_of, stated_scale
from mos_pipeline.ingest import fields, scale_checks
from mos_pipeline.ingest.binder import Binder, Binding
from mos_pipeline.ingest.entry import Entry, apply_lists
from mos_pipeline.ingest.rows import Rows
from mos_pipeline.ingest.scale_checks import Seen, is_small
from mos_pipeline.ingest.schema import BAD_SCALE, MALFORMED, UNKNOWN_CORPUS
from mos_pipeline.readers import Table, cells

_NAMED = pa.schema({"src": "string", "content": "string"})
_NAMING = ("src", "content", "reference")
_NO_SCALE = Scale("", np.nan, np.nan)
_FEWEST_SPREADS = 10  # to tell which scale they are on


class Labels:
    """Reads an entry in one pass, on assumptions that `reconsider` checks afterwards.

    Some things are known only at the end: the median that picks LSVQ's scale, a JSON key that
    first appears late, a name under two contents. A wrong guess costs a reread. Lists and videos
    are matched against all names at once, which costs a pass before.
    """

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self._binder = Binder(entry.name, entry.settings, CLIP_FIELDS, ["src", "mos"])
        self._stated = stated_scale(entry.name, entry.settings)
        self._is_small: dict[str, bool] = {}
        self._shared = pa.array([], pa.string())
        self._found: dict[str, pa.Array] = {}
        if entry.lists or entry.videos:
            self._look_up()

    def __iter__(self) -> Iterator[Rows]:
        self._seen: list[Seen] = []
        self._odd_spreads: dict[tuple[str, Scale], str] = {}  # a warning or "", by file and scale
        self._named: list[pa.Table] = []
        self._rebound, self._done = False, 0
        for rows, binding, native in ordered_map(self._parse, self._read(), 1):
            yield self._score(rows, native, binding)

    def reconsider(self) -> bool:
        """Whether the entry must be read again."""
        guessed = self._is_small, len(self._shared)
        self._is_small = {
            label: is_small(np.concatenate([s.scores for s in self._seen if s.label == label]))
            for label in self._is_small
        }
        if self._named:
            self._shared = self._shared_names()
        return self._rebound or guessed != (self._is_small, len(self._shared))

    def conclude(self) -> None:
        """Refuse scores that are plainly on another scale, and record the scales used."""
        outcome = self.entry.outcome
        self.entry.scores = [each.scores for each in self._seen]
        scale_checks.check_scales(self.entry, self._seen, guessed=self._is_small)
        outcome.warnings += filter(None, self._odd_spreads.values())
        outcome.facts["scale"] = ", ".join(sorted({s.scale.label for s in self._seen if s.label}))
        for label, is_low in self._is_small.items():
            outcome.facts["scale_decision"] = (
                f"{label} is read as {self._scale(label, is_dmos=False).span}, because its median "
                f"score is {'5 or less' if is_low else 'above 5'}"
            )

    def _shared_names(self) -> pa.Array:
        """The names under several contents. Past one block, prefilter by hash to bound memory."""
        named = pa.concat_tables(self._named)
        if self._named[1:]:
            with engine.connect(self.entry.inputs.scratch) as db:
                db.register("named", named)
                named = db.sql("""
                    FROM named WHERE hash(src) IN (
                        SELECT hash(src) FROM named GROUP BY 1
                        HAVING min(hash(content)) <> max(hash(content)))
                """).to_arrow_table()
        return shared_names(*(column.combine_chunks() for column in named.columns))

    def _look_up(self) -> None:
        self._rebound = True
        while self._rebound:
            self._rebound = False
            parts = [_names(rows) for rows, _ in self._read(names_only=True)]
        named = pa.concat_tables([_NAMED.empty_table(), *parts])
        names, contents = (column.combine_chunks() for column in named.columns)
        self._shared = shared_names(names, contents)
        names = qualified(names, contents, self._shared)
        self._found = self.entry.look_up(names, self.entry.contents_of(names, contents))

    def _read(self, *, names_only: bool = False) -> Iterator[tuple[Rows, Binding]]:
        entry, rows_in = self.entry, 0
        for file in entry.files:
            known = entry.bindings.get(file.name)
            table = known.table if known and not known.table.is_grid else self._binder.open(file)
            binding = known if known and known.table is table else self._bind(table)
            width = len(table.columns)
            naming = {name: at for name, at in binding.fields.items() if name in _NAMING}
            read = replace(binding, fields=naming, kept={}) if names_only else binding
            for rows, block in entry.blocks(read):
                rows.ordinals += rows_in
                rows_in += len(block.lines) + len(block.unreadable)
                yield rows, binding
            if len(table.columns) > width:
                self._rebound |= self._bind(table, width).fields != binding.fields

    def _bind(self, table: Table, width: int | None = None) -> Binding:
        """Bind a file. Its columns past `width` are JSON keys that first appear late."""
        width = len(table.columns) if width is None else width
        try:
            is_whole = {"src", "mos"} <= self._binder.bind(table).fields.keys()
        except Refusal:
            is_whole = False
        if not is_whole:
            table.find_late_columns()
        binding = self.entry.bind(self._binder, table, range(width, len(table.columns)))
        binding.require_names()
        binding.require("mos")
        return binding

    def _parse(self, read: tuple[Rows, Binding]) -> tuple[Rows, Binding, Floats]:
        rows, binding = read
        if "content" in rows.fields and not self._found:
            self._named.append(_names(rows))
        names = qualified(rows["src"], rows["content"], self._shared)
        self.entry.find_contents(rows)
        rows.fields["src"] = names
        start, self._done = self._done, self._done + len(rows)
        apply_lists(rows, {key: found[start : self._done] for key, found in self._found.items()})
        native = cells.numbers(rows["mos"])
        rows.drop(np.isnan(native), MALFORMED, "its score is not a finite number", rows["mos"])
        return rows, binding, native

    def _score(self, rows: Rows, native: Floats, binding: Binding) -> Rows:
        given = pc.coalesce(rows["corpus_source"], rows["corpus"], self.entry.name)
        which, labels = self._labels(given)
        file, spreads = binding.table.name, fields.number(rows, "mos_std_dev")
        used = [_NO_SCALE] * len(labels)
        for index, label in enumerate(labels):
            if not (mine := (which == index) & rows.alive).any():
                continue
            if label and not self._stated and SCALE_CONVERSIONS[label].scale_if_small:
                self._is_small.setdefault(label, is_small(native[mine]))
            used[index] = scale = self._scale(label, is_dmos=binding.score_header == "dmos")
            self._seen.append(Seen(label, scale, file, native[mine]))
            rows.drop(mine & (not label), UNKNOWN_CORPUS, "its corpus is not built in", given)
            outside = mine & scale.excludes(native)
            rows.drop(outside, BAD_SCALE, f"its score is outside {scale.span}", rows["mos"])
            if len(known := spreads[mine & rows.alive & (spreads > 0)]) >= _FEWEST_SPREADS:
                warning = scale_checks.doubt_spreads(file, scale, known)
                self._odd_spreads.setdefault((file, scale), warning)  # the first block decides

        worst = np.array([scale.worst for scale in used])[which]
        slope = np.array([scale.slope for scale in used])[which]
        is_odd = np.array([bool(self._odd_spreads.get((file, scale))) for scale in used], bool)
        rows.score(
            pa.array(labels, pa.string()).take(which),
            pa.array([scale.label for scale in used], pa.string()).take(which),
            native,
            (np.where(rows.alive, native, np.nan) - worst) * slope,
            np.where(is_odd[which], np.nan, slope),
        )
        return rows

    def _labels(self, given: pa.Array) -> tuple[Codes, list[str | None]]:
        """Each row's place in a short list of labels, in which None stands for any unknown one."""
        if self._stated:
            return np.zeros(len(given), int), [label_of(self.entry.name)]
        which, distinct = cells.codes(given)
        known = list(SCALE_CONVERSIONS)
        places = pc.index_in(pc.utf8_lower(distinct), pa.array(known)).fill_null(len(known))
        used, places = np.unique(places.to_numpy(), return_inverse=True)
        return places[which], [[*known, None][place] for place in used]

    def _scale(self, label: str | None, *, is_dmos: bool) -> Scale:
        if self._stated or not label:
            return self._stated or _NO_SCALE
        known = SCALE_CONVERSIONS[label]
        if known.scale_if_small and self._is_small[label]:
            return known.scale_if_small
        return known.scale_if_dmos if is_dmos and known.scale_if_dmos else known.scale


def _names(rows: Rows) -> pa.Table:
    return pa.table([cells.only(rows["src"], rows.alive), rows["content"]], schema=_NAMED)
