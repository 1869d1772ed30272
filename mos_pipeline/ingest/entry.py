"""What the three kinds of entry have in common: their files, read as rows, and their lists."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import PurePath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.statistics import Codes, Floats
from mos_pipeline.catalog.headers import (
    CONTENT_FIELDS,
    DIFFERENCES,
    EXTREME_ROW,
    SUMMARY_ROW,
    Words,
    words_of,
)
from mos_pipeline.catalog.names import NameIndex, qualified, shared_names
from mos_pipeline.catalog.scales import built_in
from mos_pipeline.ingest import ShardOutcome, fields, schema, selection
from mos_pipeline.ingest.binder import Binder, Binding, matching
from mos_pipeline.ingest.doubts import Doubt, Remedy
from mos_pipeline.ingest.lists import NameList, splits_by_file
from mos_pipeline.ingest.rows import Rows
from mos_pipeline.ingest.schema import EXCLUDED, MALFORMED, NOT_SELECTED, ON_EXCLUDE_LIST
from mos_pipeline.ingest.videos import Videos
from mos_pipeline.manifest import Corpus
from mos_pipeline.manifest.corpus import TableFiles
from mos_pipeline.readers import Block, Table, cells
from mos_pipeline.store.inputs import Inputs

# Fields that say what was scored, and may be the only sign that two clips share a name.
_TRAITS = ("src_sha256", "width", "height", "framerate", "pix_fmt", "encoder_upstream")


class Entry:
    """A manifest entry with its files found and its lists read.

    While a remedy is tried, `written` is the entry as the user has it.
    """

    def __init__(
        self, name: str, settings: Corpus, inputs: Inputs, written: Corpus | None = None
    ) -> None:
        self.name, self.settings, self.inputs = name, settings, inputs
        self.is_trial, self._ignored = written is not None, (written or settings).ignore
        self.missing = [p for p in settings.path if settings.optional and not inputs.find(p)]
        present = [path for path in settings.path if path not in self.missing]
        found = inputs.require(present, f"Correct {name}'s path, or set optional: true.")
        self.files = [file for file in found if file.name not in (settings.anchors or ())] or found
        self.bindings: dict[str, Binding] = {}  # by label file
        self.scores: list[Floats] = []  # as the files give them, or their votes
        self.raters: list[str] = []
        self.source_doubt: Doubt | None = None  # raised only for a step that needs sources
        self.outcome = ShardOutcome(name=name, is_present=bool(self.files))
        self.outcome.has_contents_by_pattern = bool(settings.content_in_name)
        self.outcome.has_distinct_sources = settings.content_in_name is False
        self.remedies: dict[str, Remedy] = {}  # by reason, what would keep dropped rows
        self.lists = {
            key: NameList(name, settings, key, inputs)
            for key in ("exclude", "test_list")
            if self.files and getattr(settings, key)
        }
        self.other_bindings = [each for listed in self.lists.values() for each in listed.bindings]
        has_videos = self.files and settings.clips and not self.is_trial
        self.videos = Videos(name, settings, inputs) if has_videos else None
        sheets = [sheet.strip().casefold() for sheet in settings.sheet or ()]
        self._splits = splits_by_file(name, [file.name for file in self.files])
        self._sheet_splits = splits_by_file(name, sheets)

    def bind(self, binder: Binder, table: Table, late: Collection[int] = ()) -> Binding:
        """Bind a label file, raise the doubts that any kind may have, and record the binding."""
        own = self.settings
        binding = self.bindings[table.name] = binder.bind(table)
        for column, at in list(binding.kept.items()):
            if column.lower() in (*schema.SHARD.names, *schema.TRAINING_COLUMNS):
                del binding.kept[column]  # a field is carried through anyway
                if binding.fields.get(column.lower()) != (at,):
                    raise Refusal(
                        f"{self.name}: '{column}' cannot be kept, because the output has a column "
                        f"of that name. Rename it in {table.name}, or remove it from keep."
                    )
        said = " ".join(table.columns[at] for at in binding.fields.get("mos", ()))
        if own.kind == "mos" and "mos" not in binding.score_header:
            said += f" {PurePath(table.name).name}"
        is_dmos = "dmos" in binding.score_header or words_of(said) & DIFFERENCES
        if is_dmos and own.scale and own.scale.higher_is_better is None and not built_in(self.name):
            raise binding.doubt(
                "the score is a DMOS, which labs count in either direction.",
                (
                    Remedy.of(own, f"{word} is better", scale={"higher_is_better": is_higher})
                    for word, is_higher in (("lower", False), ("higher", True))
                ),
            )
        selection.doubt_meanings(binding)
        selection.doubt_marks(binding, late)
        return binding

    def conditions(self, binding: Binding) -> dict[str, int]:
        """The columns that might tell apart rows of one name, under keys that no field has.

        A column that only a remedy ignores is among them, so that no remedy pools two clips.
        """
        table = binding.table
        ignored = {at for each in self._ignored for at in matching(table, each)}
        tried = {at for each in self.settings.ignore for at in matching(table, each)}
        traits = (at for key in _TRAITS for at in binding.fields.get(key, ()))
        names = (at for key in ("src", "a", "b") for at in binding.fields.get(key, ()))
        columns = {*binding.unexplained, *binding.kept.values(), *traits, *tried}
        columns -= {*ignored, *binding.only, *names}
        return {f"\0{binding.header(at)}": at for at in sorted(columns)}

    def blocks(
        self, binding: Binding, prefix: str = "", *, with_conditions: bool = False
    ) -> Iterator[tuple[Rows, Block]]:
        """A file's rows with their content and split, and the blocks that they came from.

        Lines that are no rows are already dropped, as malformed under this prefix. Those that
        `only` leaves out are marked in the field `left_out`.
        """
        table, contents, malformed = binding.table, fields.Contents(), prefix + MALFORMED
        others = self.conditions(binding) if with_conditions else {}
        wanted = {*binding.wanted, *binding.raters, *binding.clips, *binding.only, *others.values()}
        for block in table.blocks(sorted(wanted)):
            rows = Rows.of(table.name, block, binding.take(block), malformed)
            rows.fields |= {key: cells.text(block.cells[at]) for key, at in others.items()}
            if binding.only:
                rows.fields["left_out"] = selection.left_out(binding.only, block)
            if "a" not in binding.fields and (binding.clips or "src" not in binding.fields):
                self._name_by_line(rows, "rater" if binding.clips else "src", block)
            for field in (field for field in ("src", "a", "b") if field in rows.fields):
                nameless = ~cells.present(rows[field])
                rows.drop(nameless, malformed, "it has no clip name", rows[field])
            if table.is_grid:
                heads = rows["rater" if binding.clips else "src"]
                summary = SUMMARY_ROW if binding.clips else f"{SUMMARY_ROW}|{EXTREME_ROW}"
                rows.drop(cells.matches(heads, summary), malformed, "it sums up other rows", heads)
                contents.fill_down(rows)
            if "reference" in rows.fields and "content" not in rows.fields:
                rows.fields["content"] = rows["reference"]
            of_sheet = self._sheet_splits.get((block.sheet or "").strip().casefold())
            split = self._splits.get(table.name, of_sheet)
            rows.fields["input_split"] = fields.stated_splits(rows, split)
            yield rows, block
        if contents.heads_groups:
            self.outcome.facts["content"] = "given once for each group of rows, and filled down"

    def _name_by_line(self, rows: Rows, field: str, block: Block) -> None:
        """Name each row that has no name by its line, and by its file or sheet if need be."""
        names = pa.array(rows.lines).cast(pa.string())
        if self.files[1:] or block.sheet:
            names = pc.binary_join_element_wise(rows.files, names, ":")
        rows.fields[field] = pc.coalesce(rows[field], names)

    @property
    def content_is_name(self) -> bool:
        """Whether the contents are only the clips' names, without a condition such as a screen."""
        return any(binding.content_is_name for binding in self.bindings.values())

    def contents_of(self, clips: pa.Array, stated: pa.Array) -> pa.Array:
        """The clips' stated contents, and else those in their names or in the second table."""
        names = stated if self.content_is_name else clips
        if pattern := self.settings.content_in_name:
            found = (re.search(pattern, name or "") for name in names.to_pylist())
            parts = (next(filter(None, it.groups()), None) if it else None for it in found)
            named = pa.array(parts, pa.string())
        elif self.settings.content_in_table:
            index, contents = self._content_table
            named = contents.take(pa.array(at := index.find(names), mask=at < 0))
        else:
            return stated
        return pc.coalesce(named, stated) if self.content_is_name else pc.coalesce(stated, named)

    def find_contents(self, rows: Rows) -> None:
        """Give the rows their `contents_of`, and refuse a setting that finds few."""
        keys = [k for k in ("content_in_name", "content_in_table") if getattr(self.settings, k)]
        if not (keys and len(rows)):
            return
        key, rows.fields["content"] = keys[0], self.contents_of(rows["src"], rows["content"])
        unmatched = rows.alive & ~cells.present(rows["content"])
        if 2 * unmatched.sum() > rows.alive.sum():
            raise Refusal(
                f"{self.name}: {key} finds no content for most names, such as "
                f"{some(rows['src'].filter(unmatched), 3)}. Correct it."
            )
        rows.note(unmatched, f"a name for which {key} finds no content", rows["src"])

    @cached_property
    def _content_table(self) -> tuple[NameIndex, pa.Array]:
        assert self.settings.content_in_table
        table = self.tables_beside([self.settings.content_in_table], CONTENT_FIELDS, "content")
        return NameIndex(table["src"], table["content"], self.name), table["content"]

    def tables_beside(
        self, tables: Iterable[TableFiles], known: Mapping[str, Words], field: str
    ) -> Rows:
        """The rows of further tables, such as `anchors`, that give clips' names and one field."""
        parts = []
        for table in tables:
            binder = Binder(self.name, self.settings, known, ["src", field], beside=table)
            for file in self.inputs.require([table.path], f"Correct it under {self.name}."):
                self.other_bindings.append(binding := binder.bind(binder.open(file)))
                if not {"src", field} <= binding.fields.keys():
                    raise Refusal(
                        f"{self.name}: {file.name} needs the header src,{field}. Add it, or name "
                        "those `columns`."
                    )
                parts.append(Rows.beside(binding))
                if not len(parts[-1]):
                    raise Refusal(f"{self.name}: {file.name} has no rows. Fill it, or remove it.")
        return Rows.joined(parts)

    def look_up(self, names: pa.Array, contents: pa.Array) -> dict[str, pa.Array]:
        """What the lists and the clips folder say of each clip. All must be asked for at once."""
        found = {key: listed.look_up(names, contents) for key, listed in self.lists.items()}
        if self.videos:
            found["video_path"] = self.videos.look_up(names, contents)
        return found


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
    entry.find_contents(clips)
    apply_lists(clips, entry.look_up(clips["src"], clips["content"]))
    return clips


def apply_lists(rows: Rows, found: dict[str, pa.Array]) -> None:
    """Act on what `Entry.look_up` found for these rows."""
    rows.fields |= found
    if "test_list" in found:
        rows.fields["input_split"] = fields.either_split(rows["input_split"], found["test_list"])
    if "exclude" in found:
        excluded = cells.present(found["exclude"])
        rows.drop(excluded, EXCLUDED, ON_EXCLUDE_LIST, rows["src"])
    drop_left_out(rows)


def drop_left_out(rows: Rows, prefix: str = "") -> None:
    """Drop the rows that the entry's `only` leaves out, as excluded under this prefix."""
    rows.drop(cells.present(rows["left_out"]), prefix + EXCLUDED, NOT_SELECTED, rows["left_out"])
