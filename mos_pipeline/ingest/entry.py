"""What the three kinds of entry have in common: their files, read as rows, and their lists."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePosixPath

import pyarrow as pa

from mos_pipeline.base.errors import Refusal
from mos_pipeline.catalog.headers import SPLIT_NAMES, words_of
from mos_pipeline.catalog.scales import is_test_file
from mos_pipeline.ingest import fields
from mos_pipeline.ingest.columns.binding import Binding
from mos_pipeline.ingest.columns.selection import left_out
from mos_pipeline.ingest.lists import NameList
from mos_pipeline.ingest.outcome import ShardOutcome
from mos_pipeline.ingest.rows import Rows
from mos_pipeline.ingest.schema import EXCLUDED, MALFORMED, NOT_SELECTED, ON_EXCLUDE_LIST
from mos_pipeline.ingest.videos import Videos
from mos_pipeline.manifest import Corpus
from mos_pipeline.readers import Block, Table, cells
from mos_pipeline.store.inputs import Inputs

_SUMMARY_ROW = (
    r"(?i)^((grand |sub)?totals?|sum|average|avg|mean|median|overall|std|sd|stdev|min|max|count):?$"
)


class Entry:
    """A manifest entry with its files found and its lists read."""

    def __init__(self, name: str, settings: Corpus, inputs: Inputs) -> None:
        self.name, self.settings, self.inputs = name, settings, inputs
        self.missing = [
            path for path in settings.path if settings.optional and not inputs.find(path)
        ]
        self.files = inputs.require(
            (path for path in settings.path if path not in self.missing),
            f"Correct {name}'s path, or set optional: true.",
        )
        self.bindings: dict[str, Binding] = {}  # by label file
        self.outcome = ShardOutcome(name=name, is_present=bool(self.files))
        self.scale_lines: dict[str, str] = {}  # by reason, a scale that would keep dropped rows
        self.lists = {
            key: NameList(name, settings, key, inputs)
            for key in ("exclude", "test_list")
            if self.files and getattr(settings, key)
        }
        self.other_bindings = [each for listed in self.lists.values() for each in listed.bindings]
        self.videos = Videos(name, settings, inputs) if self.files and settings.clips else None
        self._splits = _splits_by_file(name, [file.name for file in self.files])

    def bind(self, table: Table, bind: Callable[[Table], Binding]) -> Binding:
        """Bind a label file, and record how."""
        try:
            binding = bind(table)
        except Refusal:
            table.find_late_columns()
            binding = bind(table)
        self.bindings[table.name] = binding
        return binding

    def blocks(
        self, binding: Binding, prefix: str = "", *, with_conditions: bool = False
    ) -> Iterator[tuple[Rows, Block]]:
        """A file's rows with their content and split, and the blocks that they came from.

        Lines that are no rows are already dropped, as malformed under this prefix. Those that
        `only` leaves out are marked in the field `left_out`.
        """
        table, contents = binding.table, fields.Contents()
        others = binding.possible_conditions if with_conditions else {}
        wanted = {*binding.wanted, *binding.raters, *binding.clips, *binding.only, *others.values()}
        for block in table.blocks(sorted(wanted)):
            rows = Rows.of(table.name, block, binding.take(block), prefix + MALFORMED)
            rows.fields |= {key: cells.text(block.cells[at]) for key, at in others.items()}
            if binding.only:
                rows.fields["left_out"] = left_out(binding.only, block)
            for field in (field for field in ("src", "a", "b") if field in rows.fields):
                nameless = ~cells.present(rows[field])
                rows.drop(nameless, prefix + MALFORMED, "it has no clip name", rows[field])
            if table.is_grid:
                heads = rows["rater" if binding.clips else "src"]
                is_summary = cells.matches(heads, _SUMMARY_ROW)
                rows.drop(is_summary, prefix + MALFORMED, "it sums up other rows", heads)
                contents.fill_down(rows)
            if "reference" in rows.fields and "content" not in rows.fields:
                rows.fields["content"] = rows["reference"]
            rows.fields["input_split"] = fields.stated_splits(rows)
            if split := self._splits.get(table.name):
                rows.fields["input_split"] = fields.either_split(
                    rows["input_split"], pa.repeat(split, len(rows))
                )
            yield rows, block
        if contents.heads_groups:
            self.outcome.facts["content"] = "given once for each group of rows, and filled down"

    def look_up(self, names: pa.Array, contents: pa.Array) -> dict[str, pa.Array]:
        """What the lists and the clips folder say of each clip. All must be asked for at once."""
        found = {key: listed.look_up(names, contents) for key, listed in self.lists.items()}
        if self.videos:
            found["video_path"] = self.videos.look_up(names, contents)
        return found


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


def _splits_by_file(name: str, files: Sequence[str]) -> dict[str, str]:
    """The split of files that hold just one: LSVQ's test files, or `test.csv` by `train.csv`."""
    said = {
        file: {
            SPLIT_NAMES[word] for word in words_of(PurePosixPath(file).name) & SPLIT_NAMES.keys()
        }
        for file in files
    }
    splits = {file: min(words) for file, words in said.items() if len(words) == 1}
    splits = splits if {"train", "test"} <= set(splits.values()) else {}
    return splits | {file: "test" for file in files if is_test_file(name, file)}
