"""Which clip each log, table row or matrix row under an entry's `features` is about."""

import glob
import posixpath
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mos_pipeline.base.errors import Refusal
from mos_pipeline.base.parallel import with_progress
from mos_pipeline.base.statistics import Codes
from mos_pipeline.base.text import normalised
from mos_pipeline.catalog.headers import CONTENT_FIELDS, headers_of
from mos_pipeline.catalog.names import AMBIGUOUS, LOG_SUFFIX, NO_MATCH, NameIndex, pair_codes
from mos_pipeline.features.merging import Merger
from mos_pipeline.features.reading import WHOLE_CLIP, FeatureReader, FeatureTable
from mos_pipeline.ingest import ShardOutcome
from mos_pipeline.ingest.binder import Binding
from mos_pipeline.ingest.doubts import Doubt, Remedy
from mos_pipeline.ingest.schema import DROPS
from mos_pipeline.manifest import Corpus
from mos_pipeline.readers import cells
from mos_pipeline.store.files import InputFile
from mos_pipeline.store.names import shard_files, step_name
from mos_pipeline.store.step import Work

_METRIC = "(?i:(?:lib)?vmaf|psnr|ssim|log|metrics)"
# What people add to a clip's name to name its log. Each keeps its one group.
_AFFIXES = (rf"()[-_/]{_METRIC}$", rf"(^|/){_METRIC}[-_]", r"()[-_]vs[-_][^/]*$")
_DROPPED = -3  # the row of a clip that is in the labels but not in the shard
_LOST = (NO_MATCH, AMBIGUOUS)
_COLUMNS_SEARCHED = 50  # for names under an unknown header


class JoinedFile(NamedTuple):
    """What messages need to know of a file, once its values are in the merger."""

    name: str
    columns: Binding
    features: dict[str, int]
    reader: FeatureReader

    def renaming(self, when: str, feature: str, new_name: str) -> list[Remedy]:
        """The setting that gives one of its features another name."""
        if (at := self.features.get(feature)) is None:
            return []
        return [self.reader.remedy(when, rename={self.columns.table.columns[at]: new_name})]


def find_logs(
    index: NameIndex,
    paths: Sequence[str],
    videos: Sequence[str | None],
    contents: pa.Array | None = None,
) -> Codes:
    """Each log's clip: the video that it names, else its path, with or without the usual affixes.

    Returns positions in `index`, `NO_MATCH` or `AMBIGUOUS`.
    """

    def spellings() -> Iterator[Sequence[str | None]]:
        if any(videos):
            pairs = zip(paths, videos, strict=True)
            yield [video and posixpath.join(posixpath.dirname(at), video) for at, video in pairs]
        yield paths
        stems = [re.sub(LOG_SUFFIX, "", path) for path in paths]
        yield from ([re.sub(affix, r"\1", stem) for stem in stems] for affix in _AFFIXES)

    found = np.full(len(paths), NO_MATCH)
    for names in spellings():
        if not (is_lost := np.isin(found, _LOST)).any():
            break
        found = np.where(is_lost, index.find(pa.array(names, pa.string()), contents), found)
    return found


class Joiner:
    """Reads an entry's `features` into a merger. What is there already was measured."""

    def __init__(self, work: Work, name: str) -> None:
        rows, drops = (pq.ParquetFile(work.published(file)) for file in shard_files(name))
        self.shard = rows.read(["src", "content", "input_row", "vmaf", "framerate", "duration_s"])
        # Dropped clips are known too, so that their features are not taken for another's.
        lost = drops.read(["src", "content", "reason"]).filter(pc.field("reason").isin(DROPS))
        lost = lost.filter(pc.invert(pc.is_in(lost["src"], self.shard["src"])))
        known = pa.concat_tables([self.shard.select([0, 1]), lost.select([0, 1])])
        self.index = NameIndex(known[0].combine_chunks(), known[1].combine_chunks(), name)
        self._rows_in = work.outcome(step_name("shard", name), ShardOutcome).counters["rows_in"]
        self._name, self._inputs, self.merger = name, work.inputs, Merger(work.scratch)
        self._matrix_columns, self._measured = 0, set[str]()
        self.row_of_label = list(range(len(self.shard)))  # and then a label for each log
        self._files: list[JoinedFile] = []  # by their number in the merger
        self.layouts: dict[tuple[str, ...], JoinedFile] = {}  # the first with each set of features
        self.causes: dict[int, str] = {}  # by row, why its log is unusable
        self.unmatched: list[str] = []
        self.unreadable: list[str] = []
        self.table_with_contents: str | None = None
        self.vmaf_models: dict[str, str] = {}  # each with a file that names it

    def join(self, entry: Corpus) -> None:
        """Read every file."""
        seen: set[tuple[str, ...]] = set()  # files with their sheets, as two patterns may overlap
        self._measured = set(self.merger.features)
        for at, item in enumerate(entry.features or ()):
            found = self._inputs.require([item.path], f"Correct {self._name}'s features.")
            reader = FeatureReader(self._name, entry, at)
            files = {(file.address, *(item.sheet or ())): file for file in found}
            self._read_all([file for key, file in files.items() if key not in seen], reader)
            seen.update(files)
        self.merger.flush()
        self._require_one_first_frame()

    def conflict(self, row: int, feature: str, files: list[int]) -> Doubt:
        """The error for a clip with two values of one feature in the files of these numbers."""
        names = " and ".join(self._files[at].name for at in files)
        return Doubt(
            f"'{self.shard['src'][row]}' has two different values of {feature}, in {names}.",
            self._files[files[-1]].renaming("they are two features", feature, f"{feature}_2"),
            "Otherwise keep only one.",
        )

    def _in_shard(self, found: Codes) -> Codes:
        return np.where(found >= len(self.shard), _DROPPED, found)

    def _read_all(self, files: Sequence[InputFile], reader: FeatureReader) -> None:
        """A log's clip is decided only when all are known, since names can be rivals."""
        folders = reader.settings.path.split("/")[:-1]
        depth = len(list(takewhile(lambda part: not glob.has_magic(part), folders)))
        paths: list[str] = []
        nameless: dict[int, tuple[int, FeatureTable]] = {}  # the first with each header
        videos, broken = [], {}
        first_label = len(self.row_of_label)
        for file in with_progress(files, f"{self._name}: feature files", total=len(files)):
            try:
                table = reader.read(file)
            except Refusal as refusal:
                broken[len(paths)], video = refusal, None
            else:
                if table.names is not None or not table.columns.table.has_header:
                    self._add(table, reader, self._rows_of(table, reader))
                    continue
                self._add(table, reader, first_label + len(paths))
                video = table.video
                if not table.columns.table.is_log:
                    nameless.setdefault(id(table.columns), (len(paths), table))
            paths.append(file.name.split("/", depth)[-1])
            videos.append(video)

        rows = self._in_shard(find_logs(self.index, paths, videos)).tolist()
        self.row_of_label += rows
        self.unmatched += [path for path, row in zip(paths, rows, strict=True) if row in _LOST]
        for at, error in broken.items():
            if rows[at] in _LOST or len(broken) == len(files):
                raise error
            if rows[at] >= 0:  # one clip's broken log costs only that clip
                self.causes[rows[at]] = getattr(error, "finding", str(error))
        for at, table in nameless.values():
            if rows[at] in _LOST:
                self._require_no_other_names(table, reader)

    def _rows_of(self, table: FeatureTable, reader: FeatureReader) -> Codes:
        """The shard's row for each row of a table, by name, or of a matrix, by position."""
        if table.names is not None:
            rows = self._in_shard(self.index.find(table.names, table.contents))
            is_lost = np.isin(rows, _LOST)
            self.unmatched += table.names.filter(is_lost).unique().drop_null().to_pylist()
            if is_lost.all():
                self._require_no_other_names(table, reader)
            if table.frames is None:
                _require_one_row_a_clip(table, rows, reader)
            if not self.table_with_contents and _has_contents(table):
                self.table_with_contents = table.name
            return rows
        if table.values.shape[1] != self._rows_in:
            raise Refusal(
                f"{self._name}: {table.name} has {table.values.shape[1]:,} rows and no names, but "
                f"the labels have {self._rows_in:,} rows, dropped ones included. Give the matrix "
                "a row for each, in their order, or save it as a table with a column of names."
            )
        rows = np.full(self._rows_in, _DROPPED)
        rows[self.shard["input_row"].to_numpy()] = np.arange(len(self.shard))
        return rows

    def _add(self, table: FeatureTable, reader: FeatureReader, labels: Codes | int) -> None:
        names, size, frames = tuple(table.features), table.values.shape[1], table.frames
        if not table.columns.table.has_header:
            names = tuple(f"f{self._matrix_columns + at}" for at in table.features.values())
            self._matrix_columns += len(table.columns.table.columns)
        if self._measured:  # two measurements, perhaps by different models, never share a column
            names = tuple(f"{name}_joined" if name in self._measured else name for name in names)
        if frames is None and isinstance(labels, int):
            frames = np.arange(size) if size > 1 else None
        elif frames is None and reader.settings.frames == "in_order":
            order = np.argsort(labels, kind="stable")
            ordered, frames = np.sort(labels), np.empty(size, np.intp)
            frames[order] = np.arange(size) - np.searchsorted(ordered, ordered)
        self.unreadable += [f"{table.name}, line {line:,}" for line in table.unreadable]
        file = JoinedFile(table.name, table.columns, table.features, reader)
        first = self.layouts.setdefault(names, file)  # 150,000 logs share one mapping of features
        if isinstance(labels, int) or (labels >= 0).any():
            frames = np.full(size, WHOLE_CLIP) if frames is None else frames
            self.merger.add(len(self._files), names, labels, frames, table.values)
            is_alike = first.columns is table.columns
            self._files.append(first._replace(name=table.name) if is_alike else file)
        if "vmaf" in names:
            self.vmaf_models |= dict.fromkeys(table.vmaf_models, table.name)

    def _require_no_other_names(self, table: FeatureTable, reader: FeatureReader) -> None:
        """A file that matches no clip may have the clips' names under an unknown header."""
        columns = list(table.cells.items())[:_COLUMNS_SEARCHED]
        likely = [at for at, each in columns if 2 * (self.index.find(each) >= 0).sum() > len(each)]
        remedies = [
            reader.remedy(f"{table.columns.listed([at])} names the clips", columns={"src": column})
            for at in likely
            for column in table.columns.spelled([at])
        ]
        content = table.columns.fields.get("content", ())
        if content and table.names is not None and (self.index.find(table.names) >= 0).any():
            when = f"{table.columns.listed(content)} is not the clips' content"
            remedies.append(reader.remedy(when, ignore=table.columns.spelled(content)))
        if remedies:
            raise Doubt(f"{self._name}: as it is headed, {table.name} matches no clip.", remedies)

    def _require_one_first_frame(self) -> None:
        firsts = self.merger.first_frames
        for names, (file, columns, _, reader) in self.layouts.items():
            is_known = reader.settings.frames or columns.table.is_log
            if firsts.get(names) == 1 and 0 in firsts.values() and not is_known:
                late = reader.remedy("its first frame is numbered 1", frames="from_1")
                raise Doubt(
                    f"{self._name}: the frames in {file} start at 1, and other features' at 0.",
                    [late, reader.remedy("it leaves out frame 0", frames="from_0")],
                )


def _has_contents(table: FeatureTable) -> bool:
    """Whether a column that is headed like the source puts several clips together."""
    known, titles = headers_of("content", CONTENT_FIELDS), table.columns.table.columns
    headed = [each for at, each in table.cells.items() if normalised(titles[at]) in known]
    sizes = [len(each.unique()) for each in (table.names, table.contents, *headed) if each]
    return any(1 < size < sizes[0] for size in sizes)


def _require_one_row_a_clip(table: FeatureTable, rows: Codes, reader: FeatureReader) -> None:
    """With no frame numbers, a clip's rows may only repeat or complete each other."""
    are_frames, features = reader.settings.frames == "in_order", set(table.features.values())
    if are_frames and table.cells.keys() <= features:
        return
    repeats = np.flatnonzero((rows >= 0) & (np.bincount(rows - _DROPPED)[rows - _DROPPED] > 1))
    repeats = repeats[np.argsort(rows[repeats], kind="stable")]
    _, starts, counts = np.unique(rows[repeats], return_index=True, return_counts=True)
    values = table.values[:, repeats]
    differs = np.fmin.reduceat(values, starts, 1) < np.fmax.reduceat(values, starts, 1)
    if not differs.any():
        return

    # A column that runs through the same few values in every clip tells encodes or metrics apart.
    settings = []
    for at in table.cells.keys() - (features if are_frames or len(counts) == 1 else set()):
        which, kinds = cells.codes(table.cells[at].take(repeats))
        is_counting = np.ptp(cells.numbers(kinds)) == len(kinds) - 1
        is_distinct = pair_codes(rows[repeats], which).max() + 1 == len(repeats)
        settings += [at] if is_distinct and len(kinds) <= counts.max() and not is_counting else []
    assert table.names is not None
    clip = table.names[int(repeats[starts[differs.any(axis=0)][0]])]
    finding = f"{table.name} has several rows for '{clip}', and no column numbers them as frames."
    if settings:
        raise Doubt(
            f"{finding} They differ in {table.columns.listed(settings)}. Give each encode a name, "
            "and each metric a column, of its own. Frames need a column headed frame."
        )
    if not are_frames:
        raise Doubt(finding, [reader.remedy("they are its frames, in order", frames="in_order")])
