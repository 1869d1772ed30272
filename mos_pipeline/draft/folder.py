"""What each file in a folder is: scores, or their videos, references, features or lists."""

import glob
import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.text import normalised
from mos_pipeline.catalog import headers
from mos_pipeline.catalog.names import (
    AMBIGUOUS,
    LOG_SUFFIX,
    NameIndex,
    content_keys,
    find_references,
    is_clip_file,
)
from mos_pipeline.catalog.scales import PERCENT_ACR, SCALE_CONVERSIONS
from mos_pipeline.draft.proposal import Proposal
from mos_pipeline.draft.tables import Layout, Preview
from mos_pipeline.features.joining import find_logs
from mos_pipeline.ingest.lists import splits_by_file
from mos_pipeline.manifest import identifier
from mos_pipeline.store.files import LocalFile, find_local
from mos_pipeline.store.inputs import Inputs
from mos_pipeline.store.outputs import RECEIPTS, STATE

_WORKBOOK = re.compile(r"(?i)\.(xls[xmb]?|ods)$")
_TABLE = re.compile(rf"{LOG_SUFFIX}|\.(xls[xmb]?|ods|ndjson|dat|py)$")
_MOST_TABLES = 2000  # to open, apart from logs
_LOG_OPENING = 24  # files that start with the same bytes as a log are logs too
_MOST = 0.5  # the share of names that must match
_SAME_SCORE = 1.5  # on 0-100, between a mean and its rounded copy
_PREDICTIONS = headers.METRICS | {"pred", "preds", "predicted", "prediction", "predictions"}


class Survey:
    """A folder's entries, and the files that are `unused`, each with its cause if there is one."""

    def __init__(self, folder: Path, out: Path) -> None:
        self._folder, self._out, self._inputs = folder, out, Inputs(folder)
        self.unused = dict.fromkeys(_walk(folder, out), "")
        self._videos = [name for name in self.unused if is_clip_file(name)]
        self._logs: dict[str, Preview] = {}  # each with the first log of its kind
        self._tables = dict(self._open(filter(_TABLE.search, self.unused)))
        self._layouts = {name: each.layouts() for name, each in self._tables.items()}
        # What viewers said must never become a feature. A metric's score is headed alike.
        self._scored = {name for name in self._tables if self._holds_scores(name)}
        is_clear = any(ways[0].is_evident for ways in self._layouts.values() if ways)
        workbooks = [[name] for name, why in self.unused.items() if why and _WORKBOOK.search(name)]
        groups = [*self._groups(), *workbooks]
        found = [each for paths in groups if (each := self._propose(paths, is_clear))]
        # Votes say more than their means, and a MOS more than a score.
        found.sort(key=lambda e: ("kind" not in e.settings, _score(e) != "mos", -len(e.clips)))
        self.entries: list[Proposal] = []
        of_sources = [name for name, each in self._tables.items() if each.may_give_sources]
        for proposal in found:
            proposal.add_sources(self._videos, of_sources)
            self.unused.pop(proposal.settings.get("content_in_table", ""), None)
            self._admit(proposal)
        for entry in self.entries:
            self._add_lists(entry)
            self._add_features(entry)
            self._add_logs(entry)
            self._add_videos(entry)
            entry.keep_metrics()

    def _open(self, names: Iterator[str]) -> Iterator[tuple[str, Preview]]:
        logs: dict[bytes, Preview] = {}
        opened = 0
        for name in sorted(names, key=lambda name: name.count("/")):
            try:
                with (self._folder / name).open("rb") as stream:
                    opening = stream.read(_LOG_OPENING)
                if opening not in logs and (opened := opened + 1) <= _MOST_TABLES:
                    sample = Preview(LocalFile.at(self._folder / name, name))
                    if sample.table.is_log or (sample.headed("frame") and not sample.text):
                        logs[opening] = sample
                    else:
                        yield name, sample
                if opening in logs:
                    self._logs[name] = logs[opening]
            except (Refusal, OSError) as error:
                self.unused[name] = str(error)

    def _groups(self) -> Iterator[list[str]]:
        """Each table alone, or with those that make one entry: a file for each split or rater."""
        alike: dict[tuple[str, ...], dict[str, Preview]] = defaultdict(dict)
        namesakes = Counter(map(posixpath.basename, self._tables))
        for name, sample in self._tables.items():
            folder, file = posixpath.split(name)
            is_raters = namesakes[file] > 2 and sample.headed("vote")  # as in anna/votes.csv
            alike[file if is_raters else folder, *sample.table.columns][name] = sample
        for group in alike.values():
            splits = [name for name in group if _words(name) & headers.SPLIT_NAMES.keys()]
            said = {headers.SPLIT_NAMES.get(word) for name in splits for word in _words(name)}
            votes = [name for name, each in group.items() if {*each.headed("vote")} & {*each.whole}]
            together = splits if {"train", "test"} <= said else votes if votes[2:] else []
            yield from [together] * bool(together)
            yield from ([name] for name in group if name not in together)

    def _holds_scores(self, name: str) -> bool:
        table, ways = self._tables[name], self._layouts[name]
        if _words(name) & _PREDICTIONS and not table.worded(headers.RATERS | headers.SUMMARIES):
            ways[:] = [way._replace(is_evident=False) for way in ways]
            return False
        words = map(table.binding.words, table.cells)
        has_summary = any(each and each <= headers.SUMMARIES for each in words)
        return bool(ways and (ways[0].is_evident or "kind" in ways[0].settings or has_summary))

    def _propose(self, paths: list[str], must_be_evident: bool) -> Proposal | None:
        """The entry for some files: a built-in corpus, or the first layout that leaves no doubt."""
        first, place = self._folder / paths[0], normalised(f"{self._folder.name}/{paths[0]}")
        for name in (name for name in SCALE_CONVERSIONS if normalised(name) in place):
            (built_in := Proposal(name, paths, self._inputs)).read()
            if not built_in.is_assumed and [*built_in.settings] == ["path"]:
                built_in.guess(
                    "path", built_in.settings["path"], "the built-in corpus, by the name"
                )
                self._scored.update(paths)
                return built_in
        shared = self._folder / posixpath.commonpath(paths)
        name = re.sub(r"\W", "_", shared.name if paths[1:] else first.stem)
        name = name.lower().strip("_")[:60] or "lab"
        if paths[0] not in self._tables:
            workbook = Proposal(name, paths, self._inputs)
            workbook.guess("sheet", None, self.unused[paths[0]], is_sure=False)
            return workbook
        if not (ways := self._layouts[paths[0]]):
            self.unused[paths[0]] = "no column looks like a score"
        if not ways or (must_be_evident and not ways[0].is_evident):
            return None
        if _share_names([self._tables[each] for each in paths]):
            ways = [Layout({"kind": "votes"}, "a file for each rater")]
        table, tried = self._tables[paths[0]], []
        text = (table.cells[at].drop_null().unique() for at in table.text)
        names = max(text, key=len, default=pa.array([], pa.string()))
        for way in ways:
            tried.append(proposal := Proposal(name, paths, self._inputs).lay_out(way, names))
            roles = proposal.binding.roles().values() if proposal.binding else ()
            if not proposal.is_assumed and (not way.settings or "rater" in roles):
                return proposal
        return tried[0]

    def _admit(self, new: Proposal) -> None:
        """Make a table an entry, unless it repeats one, continues one, or anchors its pairs."""
        path = new.settings["path"]
        for entry in self.entries:
            found = entry.index().find(new.column("src"))
            is_built_in = entry.name == new.name and new.name in SCALE_CONVERSIONS
            if not len(found) or np.mean(found >= 0) <= _MOST:
                if is_built_in:
                    entry.settings["path"] = entry.paths = entry.paths + new.paths
                    return self._use(new.paths)
            elif entry.settings.get("kind") == "pairs" != new.settings.get("kind"):
                if new.settings.get("scale") == PERCENT_ACR.setting and not new.unknown:
                    entry.guess("anchors", path, "known scores of some of the compared clips")
                    return self._use(new.paths)
            elif is_built_in or (same := _same_scores(entry, new, found)) == 1:
                self.unused[new.paths[0]] = f"it repeats the clips of {entry.name}"
                return None
            elif not new.is_evident or same > _MOST or _may_be_one_test(entry, new):
                why = (
                    f"{path} has the clips of {entry.name}. Give its path here if it is another "
                    "test, or there if it has more raters, or under `features` there if a metric "
                    "wrote it; otherwise delete this entry"
                )
                new.guess("path", path, why, is_sure=False)
        while new.name in (entry.name for entry in self.entries):
            new.name = f"{identifier(Path(new.paths[0]).parent.name)}_{new.name}"[-80:]
        self.entries.append(new)
        return self._use(new.paths)

    def _use(self, names: Iterable[str]) -> None:
        for name in names:
            self.unused.pop(name, None)
            self._tables.pop(name, None)

    def _add_lists(self, entry: Proposal) -> None:
        """Files that name some of the clips or their sources, or that give their splits."""
        index, sources = entry.index(), content_keys(entry.column("content")).drop_null()
        of_splits, unclear = [], []
        for name, sample in self._tables.items():
            columns = sample.names()
            clips = max((index.find(each) >= 0).sum() for each in columns.values())
            known = (pc.is_in(content_keys(each), sources).true_count for each in columns.values())
            if sample.metrics() or not (clips or (not sample.numbers and any(known))):
                continue
            keys = [key for key, (yes, _) in headers.LISTING.items() if _words(name) & yes]
            is_part = clips <= _MOST * len(entry.clips)
            if _words(name) & headers.SPLIT_NAMES.keys():
                of_splits.append(name)
            elif clips and is_part and not (keys or sample.numbers or sample.headed("split")):
                unclear.append(name)
            if keys and is_part:
                _append(entry, keys[0], name, "by its name, and the clips in it")
            elif sample.headed("split") and not sample.numbers:
                _append(entry, "test_list", name, "it gives the clips' splits")
        if "val" in (stated := splits_by_file(entry.name, of_splits)).values():
            entry.guess("test_list", [*stated], "a list for each split")
        self.unused = {name: why for name, why in self.unused.items() if name not in entry.lists}
        if unclear and "exclude" not in entry.settings:
            why = f"are the clips in {some(unclear)} to be dropped? Give its path, or delete this"
            entry.guess("exclude", None, why, is_sure=False)

    def _add_features(self, entry: Proposal) -> None:
        """Tables or matrices of features, which may serve several entries."""
        index, size = entry.index(), len(entry.clips)
        for name, sample in self._tables.items():
            table, columns = sample.table, sample.names()
            matches = {at: int((index.find(each) >= 0).sum()) for at, each in columns.items()}
            at = max(matches, key=matches.__getitem__)
            is_covering = at >= 0 and matches[at] > _MOST * min(len(columns[at]), size)
            if is_covering and sample.numbers and name not in {*self._scored, *entry.lists}:
                item: dict[str, object] = {"path": name}
                if at not in sample.headed("src"):
                    item["columns"] = {"src": sample.binding.spelling(at)}
                for score in sample.headed("mos")[:1]:
                    item["rename"] = {table.columns[score]: Path(name).stem}
                    entry.metrics.add(Path(name).stem)
                _append(entry, "features", item if len(item) > 1 else name, "numbers for its clips")
                entry.metrics.update(sample.metrics())
            elif table.is_grid or table.has_header or _rows(sample) != size:
                continue
            elif [len(each.clips) for each in self.entries].count(size) > 1:
                self.unused[name] = "it has no names, and fits several entries"
                continue
            else:
                _append(entry, "features", name, "a row for each label, taken to be in their order")
            self.unused.pop(name, None)

    def _add_logs(self, entry: Proposal) -> None:
        found = find_logs(entry.index(), [*self._logs], [None] * len(self._logs))
        kinds = defaultdict(list)
        for name in (name for name, row in zip(self._logs, found, strict=True) if row >= 0):
            kinds[Path(name).suffix].append(name)
            self.unused.pop(name, None)
        for names in kinds.values():
            entry.metrics.update(self._logs[names[0]].metrics())
            folder = posixpath.commonpath(map(posixpath.dirname, names))
            is_nested = any(posixpath.dirname(name) != folder for name in names)
            alike = os.path.commonprefix([Path(name).name[::-1] for name in names])[::-1]  # noqa: RUF071
            ending = re.sub(r"^[^._-]*", "", alike)
            pattern = posixpath.join(
                glob.escape(folder), "**/" * is_nested + f"*{glob.escape(ending)}"
            )
            caught = {file.name for file in find_local(self._folder, pattern, self._out)}
            for each in [pattern] if caught <= self._logs.keys() else names:
                _append(entry, "features", each, "logs that are named after the clips")

    def _add_videos(self, entry: Proposal) -> None:
        """The encodes are the files named like the clips, and the references like their sources."""
        paths, clips = pa.array(self._videos, pa.string()), entry.column("src")
        files = NameIndex(paths, None, entry.name, are_files=True)
        encodes = files.find(clips, entry.column("content"))
        others = pc.if_else(np.isin(np.arange(len(paths)), encodes), "", paths)
        sources = pc.coalesce(entry.column("reference"), entry.column("content"))
        sources = sources.drop_null().unique()
        for key, names, found in (
            ("clips", clips, encodes),
            ("references", sources, find_references(others, files, sources)),
        ):
            if (found == AMBIGUOUS).sum() > (found >= 0).sum():
                why = f"several files are named like {names[np.argmax(found == AMBIGUOUS)]}"
                return entry.guess(key, ".", f"which folder? {why}", is_sure=False)
            if not (matched := [self._videos[at] for at in found[found >= 0]]):
                return None
            folder = posixpath.commonpath({*map(posixpath.dirname, matched)})
            what = "clips" if key == "clips" else "sources"
            why = f"it has files for {len(matched):,} of {len(names):,} {what}"
            entry.guess(key, folder or ".", why)
            for name in matched:
                self.unused.pop(name, None)
        entry.metrics |= {"vmaf", "psnr"}
        return None


def _walk(folder: Path, out: Path) -> Iterator[str]:
    """The files below a folder, without hidden ones, manifests, outputs and Python environments."""
    seen = {out}
    for root, folders, files in os.walk(folder, followlinks=True):
        below, real = Path(root).relative_to(folder).as_posix(), Path(root).resolve()
        is_other = real in seen or {RECEIPTS, STATE, "pyvenv.cfg"} & {*folders, *files}
        seen.add(real)
        folders[:] = [] if is_other else sorted(name for name in folders if name[0] != ".")
        for name in () if is_other else sorted(files):
            if not (name.startswith((".", "~$")) or name.endswith((".yaml", ".yml"))):
                yield posixpath.normpath(f"{below}/{name}")


def _append(entry: Proposal, key: str, item: object, why: str) -> None:
    earlier = entry.settings.get(key)
    items = earlier if isinstance(earlier, list) else [earlier]
    entry.guess(key, [*items, item] if earlier else item, why)


def _words(name: str) -> set[str]:
    return headers.words_of(posixpath.basename(name))


def _rows(sample: Preview) -> int:
    return sum(len(block.lines) + len(block.unreadable) for block in sample.table.blocks([0]))


def _share_names(samples: Sequence[Preview]) -> bool:
    """Whether most names are in several of the tables, as when each is one rater's."""
    names = [each.cells[at].to_pylist() for each in samples for at in each.text[:1]]
    return len(names) > 1 and len({*chain(*names)}) <= _MOST * sum(map(len, names))


def _score(proposal: Proposal) -> str:
    """The header of its score."""
    return proposal.binding.score_header if proposal.binding else ""


def _may_be_one_test(one: Proposal, other: Proposal) -> bool:
    """Whether two tables of the same clips are both votes, or head their scores differently."""
    return _score(one) != _score(other) or "kind" in one.settings.keys() & other.settings.keys()


def _same_scores(entry: Proposal, new: Proposal, found: np.ndarray) -> float:
    """The share of the common clips that have the same score, unless all scores are one."""
    found = found[: len(new.scores)]
    both = (found >= 0) & (found < len(entry.scores))
    gaps = np.abs(entry.scores[found[both]] - new.scores[both])
    return float(np.mean(gaps < _SAME_SCORE)) if both.any() and np.ptp(new.scores) else 0
