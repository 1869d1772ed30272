"""Reading one file of features, for an entry's `features` or a study's `table`.

The binder finds the names, contents and frame numbers. Any other column of numbers is a feature,
unless it is ignored or has the known header of a label or a row number.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.statistics import Codes, Matrix
from mos_pipeline.base.text import normalised
from mos_pipeline.catalog import headers
from mos_pipeline.catalog.feature_names import output_name, plain_name, position
from mos_pipeline.catalog.headers import FEATURE_FIELDS, headers_of
from mos_pipeline.ingest.binder import Binder, Binding, matching
from mos_pipeline.ingest.doubts import Doubt, Remedy
from mos_pipeline.manifest import Corpus
from mos_pipeline.readers import Block, Table, cells, open_table
from mos_pipeline.store.files import InputFile

WHOLE_CLIP = -1  # the frame number of a value that stands for the whole clip
_FRAME_LIMIT = 2**31
_SINGLE, _TEXT = pa.float32(), pa.string()
_OTHER_NAMES = set(headers_of("src", FEATURE_FIELDS)) - {"src"}
Named = list[tuple[str, int]]  # features, each with its position in the file
_WITH_UNIT = r"^(?P<number>[-+]?[\d.,' ]*\d) ?(?P<unit>[\pL%][\pL/]*)$"


@dataclass(frozen=True)
class FeatureTable:
    """A file's features. With neither `names` nor a header it is a matrix; else one clip's log."""

    name: str
    columns: Binding  # shared by all files with the same header
    features: dict[str, int]  # the position of each in the file
    values: Matrix  # features by rows, NaN where missing
    frames: Codes | None
    names: pa.Array | None
    contents: pa.Array | None
    cells: dict[int, pa.Array]  # by position, the columns that have no role, features included
    video: str | None  # the one that a log names
    vmaf_models: list[str]
    unreadable: list[int]  # line numbers


class FeatureReader:
    """Reads the files of one item under an entry's `features`; if given, only `wanted` features."""

    def __init__(self, name: str, entry: Corpus, item: int, wanted: Sequence[str] = ()) -> None:
        assert entry.features
        self._entry, self._item, self._wanted = entry, item, wanted
        self.settings = entry.features[item]
        self._binder = Binder(name, entry, FEATURE_FIELDS, beside=self.settings)
        self._options = replace(self._binder.options(), judge=self._judge)
        self._bound: dict[tuple[object, ...], tuple[Binding, Named]] = {}

    def remedy(self, when: str, **changes: Any) -> Remedy:
        """The entry's `features`, with these settings added to this item's."""
        items = [item.model_dump(exclude_defaults=True) for item in self._entry.features or ()]
        own = items[self._item]
        for key, added in changes.items():
            if isinstance(added, list | dict) and key in own:
                added = own[key] + added if isinstance(added, list) else own[key] | added
            own[key] = added
        return Remedy(when, {"features": [it if len(it) > 1 else it["path"] for it in items]})

    def read(self, file: InputFile) -> FeatureTable:
        """Read a file whole."""
        return next(self.parts(file, None))()

    def parts(self, file: InputFile, size: int | None) -> Iterator[Callable[[], FeatureTable]]:
        """For each run of so many blocks, and at least one, a function that gives its table."""
        table = open_table(file, self._options)
        table.find_late_columns()
        if not table.columns:
            raise Refusal(f"{table.name} has no readable rows. Write it again, or remove it.")
        if (header := (table.is_log, table.has_header, *table.columns)) not in self._bound:
            self._bound[header] = self._bind(table)
        binding, candidates = self._bound[header]
        others = [] if self._wanted or table.is_log else binding.unexplained
        places = sorted({at for _, at in candidates}.union(others, *binding.fields.values()))
        blocks = table.blocks(places)
        later = iter(lambda: list(islice(blocks, size)), [])
        for part in chain([next(later, [])], later):
            read = {at: cells.concatenated([each.cells.pop(at) for each in part]) for at in places}
            yield partial(self._features, table, binding, candidates, part, read, others)

    def _features(
        self,
        table: Table,
        binding: Binding,
        candidates: Named,
        blocks: Sequence[Block],
        read: dict[int, pa.Array],
        others: Sequence[int],
    ) -> FeatureTable:
        """The features in some blocks, whose cells have been `read`."""

        def text(field: str) -> pa.Array | None:
            return binding.cells_of(field, read) if binding.fields.get(field) else None

        frames = [self._frames(table, read[at]) for at in binding.fields.get("frame", ())]
        kind = np.float32 if all(read[at].type == _SINGLE for _, at in candidates) else np.float64
        values = np.empty((len(candidates), sum(len(block.lines) for block in blocks)), kind)
        features: Named = []
        for name, at in candidates:
            numbers = self._numbers(table, binding, at, read[at])
            if numbers is not None or self._wanted:
                values[len(features)] = np.nan if numbers is None else numbers
                features.append((name, at))
        models = text("vmaf_model")
        return FeatureTable(
            table.name,
            binding,
            dict(features) if self._wanted else self._distinct(table, binding, features),
            values[: len(features)],
            frames[0] if frames else None,
            text("src"),
            text("content"),
            {at: read[at] for at in others},
            table.clip,
            [*filter(None, [table.vmaf_model] if models is None else models.unique().to_pylist())],
            [line.line for block in blocks for line in block.unreadable],
        )

    def _judge(self, row: Sequence[str]) -> float:
        """How well a row would serve as the header, from 0 to 1."""
        if wanted := set(map(plain_name, self._wanted)):
            return len(wanted.intersection(map(plain_name, row))) / len(wanted)
        stated = (at for each in self.settings.columns.values() for at in each if type(at) is str)
        signs = {"vmaf", *headers_of("frame", FEATURE_FIELDS), *map(plain_name, stated)}
        is_known = signs.intersection(map(plain_name, row)) or self._binder.judge(row)
        return float(len(row) > 1 and bool(is_known))

    def _bind(self, table: Table) -> tuple[Binding, Named]:
        """The columns' roles, and the name and position of each that may be a feature."""
        own = self.settings
        stated = {at for column in chain(*own.columns.values()) for at in matching(table, column)}
        ignored = {at for column in own.ignore for at in matching(table, column)}
        renamed = {at: new for old, new in own.rename.items() for at in matching(table, old)}
        hidden = ignored.union(renamed)
        keys = {
            normalised(h): at for at, h in enumerate(table.columns) if at not in hidden | stated
        }
        if "src" in keys and self._entry.columns.src != "src" and _OTHER_NAMES.intersection(keys):
            hidden.add(keys["src"])  # beside a file's name, SRC means its source
        binding = self._binder.bind(table, hidden)
        binding.table = replace(table, blocks=lambda _: iter(()))  # without the file's content
        if table.is_log:
            binding.fields.pop("src", None)
        if self._wanted:
            binding.fields.pop("frame", None)
            return binding, [(name, position(table, name)) for name in self._wanted]

        labels = (self._entry.columns.stated.get(key) for key in headers.LABEL_FIELDS)
        of_labels = headers.NOT_FEATURES | {
            normalised(at) for at in labels if isinstance(at, str) and at
        }
        binding.dismissed |= ignored
        binding.dismissed -= renamed.keys()
        candidates = []
        for at in binding.unexplained:
            header = table.columns[at]
            is_row_number = at == 0 and not header  # as pandas and R write it
            if at in renamed or not (is_row_number or normalised(header) in of_labels):
                candidates.append((renamed.get(at, output_name(header) or f"column_{at + 1}"), at))
        return binding, candidates

    def _numbers(self, table: Table, binding: Binding, at: int, column: pa.Array) -> Matrix | None:
        """A column's numbers, or None if it is text. True is 1, and a shared unit is dropped."""
        if column.type != _TEXT:
            return column.to_numpy(zero_copy_only=False)
        values, missing, unreadable = cells.parse(column)
        if not unreadable.any():
            return None if missing.all() else values
        text = cells.text(column)
        flags = pc.index_in(pc.utf8_lower(text), pa.array(["false", "true"])).to_numpy(False)
        values = np.fmax(values, flags)
        numbers, units = pc.extract_regex(text, _WITH_UNIT).flatten()
        has_number = ~np.isnan(values) | ~np.isnan(cells.numbers(text))
        if not has_number.any() and 2 * cells.present(units).sum() < unreadable.sum():
            return None
        found = units.drop_null().unique().to_pylist()
        if len(found) == 1 and (found[0] in self.settings.units or not has_number.any()):
            values = np.fmax(values, cells.parse(numbers).values)
        if not (unreadable := np.isnan(values) & ~missing).any():
            return values
        examples = some(map(repr, text.filter(unreadable).unique()[:6].to_pylist()), 3)
        remedies = [self.remedy(f"all its numbers are in {u}", units=[u]) for u in found[:1]]
        raise Doubt(
            f"{table.name}: the column {binding.listed([at])} has cells that cannot be read as "
            f"numbers: {examples}.",
            [*remedies, self.remedy("it is no feature", ignore=binding.spelled([at]))],
            "Save numbers in one unit, with decimal points and no grouping, and leave gaps blank.",
        )

    def _distinct(self, table: Table, binding: Binding, features: Named) -> dict[str, int]:
        if not features:
            raise Refusal(
                f"{table.name} has no rows, or no column of numbers to join. It has "
                f"{some(table.columns, 30)}. Check that it is the right file."
            )
        if len(by_name := dict(features)) == len(features):
            return by_name
        [(name, _)] = Counter(name for name, _ in features).most_common(1)
        twins = [at for other, at in features if other == name]
        choices = {at: binding.spelled(other for other in twins if other != at) for at in twins}
        raise Doubt(
            f"{table.name}: the columns {binding.listed(twins)} could each be '{name}'.",
            (self.remedy(f"it is {binding.listed([at])}", ignore=choices[at]) for at in twins),
        )

    def _frames(self, table: Table, column: pa.Array) -> Codes | None:
        """Frame numbers from 0. None if the column has no number, as in `Frame: 1920x1080`."""
        numbers, missing, _ = cells.parse(column)
        if len(numbers) and (numbers == (counted := np.arange(len(numbers)))).all():
            return counted
        is_given = (numbers >= 0) & (numbers < _FRAME_LIMIT) & (numbers == np.floor(numbers))
        if np.isnan(numbers).all():
            return None
        for at in np.flatnonzero(~is_given & ~missing)[:1]:
            raise Refusal(
                f"{table.name}: the frame '{column[at]}' is not a whole number from 0. Correct it."
            )
        is_from_one = self.settings.frames == "from_1" and 0 not in numbers
        return np.where(is_given, numbers - is_from_one, WHOLE_CLIP).astype(np.intp)
