"""The files that go with an entry: its sources, raters, lists, features, logs and videos."""

import glob
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base.errors import some
from mos_pipeline.catalog import headers
from mos_pipeline.catalog.names import AMBIGUOUS, NameIndex, Positions, stems
from mos_pipeline.draft.proposal import Proposal
from mos_pipeline.draft.tables import MOST, Preview, file_words
from mos_pipeline.features.joining import find_logs
from mos_pipeline.features.originals import MARKS, find_references
from mos_pipeline.ingest.doubts import as_yaml
from mos_pipeline.ingest.lists import splits_by_file
from mos_pipeline.ingest.name_parts import copies_of, originals_in, parts_by, pattern_for, texts_of
from mos_pipeline.ingest.name_patterns import FEWEST_SOURCES
from mos_pipeline.ingest.selection import is_counted
from mos_pipeline.store.files import find_local

Tables = dict[str, Preview]

_NO_SOURCES = headers.SETTINGS | headers.GENRES | headers.NOTES


@dataclass
class Companions:
    """Adds to an entry the files that name its clips, and takes them out of `unused`."""

    tables: Tables
    scored: set[str]  # the tables that hold what viewers said, which must never become features
    logs: Tables
    videos: list[str]
    unused: dict[str, str]
    folder: Path
    out: Path

    def add_all(self, entry: Proposal, sizes: list[int]) -> None:
        """All but the sources. `sizes` has every entry's number of clips."""
        near = self._near(entry)
        self._add_lists(entry, near)
        if entry.settings.get("kind") == "votes":
            self._add_raters(entry, near)
        self._add_videos(entry)
        self._add_features(entry, near, sizes)
        self._add_logs(entry)
        entry.keep_metrics()
        if "kind" in entry.settings and entry.paths[1:] and "path" not in entry.unknown:
            # Files of votes or pairs are named by a glob, as more raters may come.
            entry.settings["path"] = self._as_glob(entry, entry.paths, {*entry.paths})

    def add_sources(self, entry: Proposal) -> None:
        """Find the entry's sources, if need be in a table that lists its clips beside them."""
        if name := entry.add_sources(self._source_tables(entry), partial(self._by_videos, entry)):
            self.unused.pop(name, None)
        elif entry.lacks_sources:
            self._ask_for_sources(entry)

    def _ask_for_sources(self, entry: Proposal) -> None:
        """Ask about a column of text that groups the clips, under a header that says nothing."""
        own = entry.tables[0]
        for name, sample in ({own: self.tables[own]} | self._near(entry)).items():
            src, binding = _names_in(sample, entry), sample.binding
            if src is None or entry.clips.count(sample.cells[src]) <= MOST * len(sample.cells[src]):
                continue
            for at in sorted({*sample.text} - {*sample.worded(_NO_SOURCES)}):
                groups, clips = binding.distinct(at), binding.distinct(src)
                if not FEWEST_SOURCES <= groups <= clips / 2 or binding.distinct(src, at) > clips:
                    continue
                content = {"content": binding.spelling(at)}
                if name == own:
                    key, earlier = "columns", entry.settings.get("columns", {})
                    value = earlier | content
                else:
                    key, earlier = "content_in_table", None
                    value = sample.setting(columns={"src": binding.spelling(src)} | content)
                why = f"if {binding.listed([at])} is the source, write {as_yaml(value)}; else "
                why += as_yaml(earlier) if earlier else "delete this"
                return entry.guess(key, earlier, why, is_sure=False)
        return None

    def _near(self, entry: Proposal) -> Tables:
        """The other tables, less those that have a twin, with one header, nearer to the entry."""
        others = {name: each for name, each in self.tables.items() if name not in entry.tables}
        own, nearest = posixpath.dirname(entry.paths[0]), dict[tuple[str, ...], int]()
        shared = {name: len(posixpath.commonpath([own, name])) for name in others}
        for name in sorted(others, key=shared.__getitem__):
            nearest[*others[name].table.columns] = shared[name]
        return {n: each for n, each in others.items() if shared[n] == nearest[*each.table.columns]}

    def _source_tables(self, entry: Proposal) -> Iterator[tuple[str, object]]:
        """The values of `content_in_table` that are worth a trial: a path, then with columns."""
        for name, sample in self._near(entry).items():
            binding, known = sample.binding, sample.headed("content", "reference")
            worded = sample.worded(headers.SOURCES)
            headed = [*known, *(at for at in worded if binding.words(at) <= headers.SOURCE_HEADER)]
            if not headed or (src := _names_in(sample, entry)) is None:
                continue
            for at in headed:
                if FEWEST_SOURCES <= binding.distinct(at) < binding.distinct(src):
                    columns = {"src": binding.spelling(src), "content": binding.spelling(at)}
                    yield from ((name, sample.setting()), (name, sample.setting(columns=columns)))

    def _add_raters(self, entry: Proposal, near: Tables) -> None:
        """The raters that a table of its own marks as rejected."""
        for name, sample in near.items():
            people, marks = sample.worded(headers.RATERS), sample.worded(headers.LABEL_MARKS)
            if not people or sample.headed("src"):
                continue
            for at in marks:
                names, said = (sample.cells[each].to_pylist() for each in (people[0], at))
                marked, words = dict(zip(names, said, strict=True)), sample.binding.words(at)
                if out := [n for n in entry.raters if not is_counted(words, marked.get(n) or "")]:
                    entry.guess("exclude_raters", out, f"{name} marks them so")
                    self.unused.pop(name, None)

    def _add_lists(self, entry: Proposal, near: Tables) -> None:
        """Files that name some of the clips or their sources, or that give their splits."""
        of_splits, unclear = [], []
        for name, sample in near.items():
            columns = sample.names().values()
            clips = max(map(entry.clips.count, columns))
            known = map(entry.clips.count_sources, columns)
            if sample.metrics() or not (clips or (not sample.numbers and any(known))):
                continue
            keys = [key for key, (yes, _) in headers.LISTING.items() if file_words(name) & yes]
            is_part = clips <= MOST * len(entry.clips)
            if file_words(name) & headers.SPLIT_NAMES.keys() and not sample.sheet:
                of_splits.append(name)
            elif clips and is_part and not (keys or sample.numbers or sample.headed("split")):
                unclear += [name] * (name in self.unused)
            if keys and is_part:
                key, why = keys[0], "by its name, and the clips in it"
            elif sample.headed("split") and not sample.numbers:
                key, why = "test_list", "it gives the clips' splits"
            else:
                continue
            if sample.sheet:
                why = f"save {name} as a file of its own and give its path, or delete this"
                entry.guess(key, entry.settings.get(key), why, is_sure=False)
            else:
                _append(entry, key, name, why)
        if "val" in (stated := splits_by_file(entry.name, of_splits)).values():
            entry.guess("test_list", [*stated], "a list for each split")
        for name in entry.lists:
            self.unused.pop(name, None)
        if unclear and "exclude" not in entry.settings:
            why = f"are the clips in {some(unclear)} to be dropped? Give its path, or delete this"
            entry.guess("exclude", None, why, is_sure=False)

    def _add_features(self, entry: Proposal, near: Tables, sizes: list[int]) -> None:
        """Tables or matrices of features, which may serve several entries."""
        size, parts = len(entry.clips), entry.settings.get("columns", {}).get("src")
        for name, sample in near.items():
            table, columns = sample.table, sample.names()
            matches = {at: entry.clips.count(each) for at, each in columns.items()}
            at = max(matches, key=matches.__getitem__)
            is_covering = at >= 0 and matches[at] > MOST * min(len(columns[at]), size)
            has_parts = isinstance(parts, list) and {*parts} <= {*table.columns}
            usable = {*sample.numbers}
            if name in self.scored:  # only the metrics that stand beside the scores
                usable &= {*sample.worded(headers.QUALITY_METRICS)}
                usable -= {*sample.worded(headers.SUMMARIES)}
            if usable and usable <= sample.test_settings():
                usable = set()  # a model that needs them could not score a new video
                if is_covering and name in self.unused:
                    self.unused[name] = "only settings; to learn from them, add it to `features`"
            if (is_covering or has_parts) and usable and name not in entry.lists:
                item: dict[str, object] = {}
                if not has_parts and at not in sample.headed("src"):
                    item["columns"] = {"src": sample.binding.spelling(at)}
                if others := sorted(sample.numbers.keys() - usable - {at}):
                    item["ignore"] = sample.binding.spelled(others)
                for score in [each for each in sample.headed("mos")[:1] if each in usable]:
                    item["rename"] = {table.columns[score]: sample.sheet or Path(name).stem}
                    entry.metrics.add(sample.sheet or Path(name).stem)
                _append(entry, "features", sample.setting(**item), "numbers for its clips")
                entry.metrics.update(sample.metrics(without=others))
            elif table.is_grid or table.has_header or sample.text or _rows(sample) != size:
                continue
            elif sizes.count(size) > 1:
                self.unused[name] = "it has no names, and fits several entries"
                continue
            else:
                why = "a row for each label, taken to be in their order"
                _append(entry, "features", sample.setting(), why)
            self.unused.pop(name, None)

    def _add_logs(self, entry: Proposal) -> None:
        found = find_logs(entry.clips.index, [*self.logs], [None] * len(self.logs))
        kinds = defaultdict(list)
        for name in (name for name, row in zip(self.logs, found, strict=True) if row >= 0):
            kinds[Path(name).suffix].append(name)
            self.unused.pop(name, None)
        for names in kinds.values():
            entry.metrics.update(self.logs[names[0]].metrics())
            for each in self._as_glob(entry, names, self.logs.keys()):
                _append(entry, "features", each, "logs that are named after the clips")

    def _as_glob(self, entry: Proposal, names: list[str], allowed: Collection[str]) -> list[str]:
        """The widest glob for the files that finds only `allowed` ones, else the files' names."""
        folder = posixpath.commonpath(map(posixpath.dirname, names))
        below = "**/" * any(posixpath.dirname(name) != folder for name in names)
        alike = os.path.commonprefix([Path(name).name[::-1] for name in names])[::-1]  # noqa: RUF071
        # With no ending, a glob would also find the manifest.
        for ending in filter(None, [Path(f"_{alike}").suffix, re.sub(r"^[^._-]*", "", alike)]):
            pattern = posixpath.join(glob.escape(folder), f"{below}*{glob.escape(ending)}")
            if all(f.name in allowed for f in find_local(entry.inputs.folder, pattern, self.out)):
                return [pattern]
        return names

    def _add_videos(self, entry: Proposal) -> None:
        """The encodes are the files named like the clips, and the references like their sources."""
        sources = pc.coalesce(entry.clips.references, entry.clips.contents).drop_null().unique()
        encodes = self._encodes(entry)
        for key, names, found in (
            ("clips", entry.clips.names, encodes),
            ("references", sources, self._references(sources, encodes)),
        ):
            if (found == AMBIGUOUS).sum() > (found >= 0).sum():
                why = f"several files are named like {names[np.argmax(found == AMBIGUOUS)]}"
                return entry.guess(key, ".", f"which folder? {why}", is_sure=False)
            if not (matched := [self.videos[at] for at in found[found >= 0]]):
                return None
            folder = posixpath.commonpath({*map(posixpath.dirname, matched)})
            what = "clips" if key == "clips" else "sources"
            why = f"it has files for {len(matched):,} of {len(names):,} {what}"
            entry.guess(key, folder or ".", why)
            for name in matched:
                self.unused.pop(name, None)
        entry.metrics |= {"vmaf", "psnr"}
        return None

    def _encodes(self, entry: Proposal) -> Positions:
        files = NameIndex(pa.array(self.videos, pa.string()), None, entry.name, are_files=True)
        return files.find(entry.clips.names, entry.clips.contents)

    @cached_property
    def _video_sizes(self) -> list[int]:
        return [(self.folder / video).stat().st_size for video in self.videos]

    def _references(self, sources: pa.Array, encodes: Positions) -> Positions:
        paths = pa.array(self.videos, pa.string())
        is_rated = np.isin(np.arange(len(paths)), encodes)
        return find_references(paths, self._video_sizes, ".", sources, is_rated, is_guess=True)

    def _by_videos(self, entry: Proposal, names: list[str], offers: list[str]) -> str | None:
        """A pattern that gives most names a source for which there is a video."""
        if not self.videos:
            return None
        encodes = self._encodes(entry)
        rated = {*encodes}
        files = [Path(video).name for at, video in enumerate(self.videos) if at not in rated]
        plain = stems(pa.array(files, pa.string())).to_pylist()
        known = {file.removesuffix(f"_{word}") for file in plain for word in MARKS}
        readings = []
        if 2 * len(originals_in(names, known)) > len({*names}):
            readings.append(originals_in(names, known, or_whole=True))
        if not files and 2 * len({*texts_of(copies := copies_of(names))}) <= len(copies):
            readings.append(copies)  # The originals were rated too.
        for pattern in filter(
            None, [*(pattern_for(it, is_exact=True) for it in readings), *offers]
        ):
            sources = pa.array(parts_by(pattern, names), pa.string())
            if 2 * (self._references(sources, encodes) >= 0).sum() > len(names):
                return pattern
        return None


def _names_in(sample: Preview, entry: Proposal) -> int | None:
    """The column that names the most clips."""
    counts = {at: entry.clips.count(each.unique()) for at, each in sample.cells.items()}
    return max(filter(counts.get, counts), key=counts.__getitem__, default=None)


def _append(entry: Proposal, key: str, item: object, why: str) -> None:
    earlier = entry.settings.get(key)
    items = earlier if isinstance(earlier, list) else [earlier]
    entry.guess(key, [*items, item] if earlier else item, why)


def _rows(sample: Preview) -> int:
    return sum(len(block.lines) + len(block.unreadable) for block in sample.table.blocks([0]))
