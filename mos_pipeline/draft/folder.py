"""Which files of a folder hold scores, and which of them make one entry."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, permutations
from pathlib import Path

import numpy as np
import pyarrow as pa

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.statistics import Codes, Floats
from mos_pipeline.base.text import normalised
from mos_pipeline.catalog import headers
from mos_pipeline.catalog.names import LOG_SUFFIX, is_clip_file
from mos_pipeline.catalog.scales import PERCENT_ACR, SCALE_CONVERSIONS
from mos_pipeline.draft.companions import Companions
from mos_pipeline.draft.proposal import Proposal
from mos_pipeline.draft.tables import MOST, Layout, Preview, file_words, sheets_of
from mos_pipeline.ingest.doubts import as_yaml
from mos_pipeline.manifest import identifier
from mos_pipeline.store.files import LocalFile
from mos_pipeline.store.inputs import Inputs
from mos_pipeline.store.names import POOLED
from mos_pipeline.store.outputs import RECEIPTS, STATE

_WORKBOOK = re.compile(r"(?i)\.(xls[xmb]?|ods)$")
_TABLE = re.compile(rf"{LOG_SUFFIX}|\.(xls[xmb]?|ods|ndjson|dat|py)$")
FEWEST_CLIPS = 24  # in a test of its own, and to fit a model
_MOST_TABLES = 2000  # to open, apart from logs
_LOG_OPENING = 24  # files that start with the same bytes as a log are logs too
_SAME_SCORE = 0.06  # of the interquartile range, between a mean and its rounded copy
_PREDICTIONS = headers.METRICS | {"pred", "preds", "predicted", "prediction", "predictions"}


class Survey:
    """A folder's entries, and the files that are `unused`, each with its cause if there is one."""

    def __init__(self, folder: Path, out: Path) -> None:
        self._folder, self._inputs = folder, Inputs(folder)
        self.unused = dict.fromkeys(_walk(folder, out), "")
        self._videos = [name for name in self.unused if is_clip_file(name)]
        self._logs: dict[str, Preview] = {}  # each with the first log of its kind
        self._tables = dict(self._open([*filter(_TABLE.search, self.unused)]))
        self._layouts = {name: each.layouts() for name, each in self._tables.items()}
        # What viewers said must never become a feature. A metric's score is headed alike.
        self._scored = {name for name in self._tables if self._holds_scores(name)}
        twins = {(*self._tables[name].table.columns,) for name in self._scored}  # as z-scores are
        self._scored |= {
            name
            for name, each in self._tables.items()
            if (*each.table.columns,) in twins and not file_words(name) & _PREDICTIONS
        }
        is_clear = any(ways[0].is_evident for ways in self._layouts.values() if ways)
        found = [each for names in self._groups() if (each := self._propose(names, is_clear))]
        # Votes say more than their means, and a MOS more than a score.
        found.sort(key=lambda e: ("kind" not in e.settings, _score(e) != "mos", -len(e.clips)))
        self.entries: list[Proposal] = []
        lists = {proposal: self._table_of_names(proposal) for proposal in found}
        others = Companions(
            self._tables, self._scored, self._logs, self._videos, self.unused, folder, out
        )
        for proposal in found:
            others.add_sources(proposal)
            self._admit(proposal)
        for small, large in permutations(self.entries, 2):
            if _may_be_about(small, large):
                why = (
                    f"{some(small.tables)} may be a summary of {large.name}, or its practice. Give "
                    "its path here if it is another test; otherwise delete this entry"
                )
                small.guess("path", small.settings["path"], why, is_sure=False)
        for entry in self.entries:
            if names := lists[entry]:
                why = (
                    f"{entry.paths[0]} has no names, and {names} has one for each row. Save both "
                    "as one table, or delete this entry; if they are other clips, give its path"
                )
                entry.guess("path", entry.settings["path"], why, is_sure=False)
            others.add_all(entry, [len(each.clips) for each in self.entries])

    def _open(self, names: list[str]) -> Iterator[tuple[str, Preview]]:
        logs: dict[bytes, Preview] = {}
        opened = 0
        for name in sorted(names, key=lambda name: name.count("/")):
            try:
                with (self._folder / name).open("rb") as stream:
                    opening = stream.read(_LOG_OPENING)
                if opening not in logs and (opened := opened + 1) <= _MOST_TABLES:
                    file = LocalFile.at(self._folder / name, name)
                    if sheets := _WORKBOOK.search(name) and sheets_of(file):
                        del self.unused[name]
                        self.unused |= dict.fromkeys(sheets, "")
                        yield from sheets.items()
                        continue
                    sample = Preview(file)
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
            splits = [name for name in group if file_words(name) & headers.SPLIT_NAMES.keys()]
            said = {headers.SPLIT_NAMES.get(word) for name in splits for word in file_words(name)}
            votes = [name for name, each in group.items() if {*each.headed("vote")} & {*each.whole}]
            if not votes and _share_names([*group.values()]):  # then no header says what a vote is
                unscored = (name for name, each in group.items() if not each.headed("mos"))
                votes = [name for name in unscored if group[name].whole or self._has_pairs(name)]
            together = splits if {"train", "test"} <= said else votes if votes[2:] else []
            yield from [together] * bool(together)
            yield from ([name] for name in group if name not in together)

    def _has_pairs(self, name: str) -> bool:
        return any(way.settings.get("kind") == "pairs" for way in self._layouts[name])

    def _holds_scores(self, name: str) -> bool:
        table, ways = self._tables[name], self._layouts[name]
        if file_words(name) & _PREDICTIONS and not table.worded(headers.RATERS | headers.SUMMARIES):
            ways[:] = [way._replace(is_evident=False) for way in ways]
            return False
        words = map(table.binding.words, table.cells)
        has_summary = any(each and each <= headers.SUMMARIES for each in words)
        return bool(ways and (ways[0].is_evident or "kind" in ways[0].settings or has_summary))

    def _propose(self, names: list[str], must_be_evident: bool) -> Proposal | None:
        """The tables' entry: a built-in corpus, or the first layout that leaves no doubt."""
        tables = [self._tables[name] for name in names]
        paths = [*dict.fromkeys(each.path for each in tables)]
        sheets = [*dict.fromkeys(each.sheet for each in tables if each.sheet)]
        place = normalised(f"{self._folder.name}/{paths[0]}")
        for name in (name for name in SCALE_CONVERSIONS if normalised(name) in place):
            (built_in := Proposal(name, names, paths, self._inputs)).read()
            if not built_in.is_assumed and [*built_in.settings] == ["path"]:
                built_in.guess(
                    "path", built_in.settings["path"], "the built-in corpus, by the name"
                )
                # The corpus knows its sheet, and the workbook's others have no use.
                built_in.tables = [n for n, each in self._tables.items() if each.path in paths]
                self._scored.update(built_in.tables)
                return built_in if built_in.tables[0] in names else None
        shared = self._folder / posixpath.commonpath(paths)
        words = [shared.name if paths[1:] else shared.stem, *sheets * (len(names) == 1)]
        name = re.sub(r"\W", "_", " ".join(words)).lower().strip("_")[:60]
        name = "lab" if name in ("", POOLED) else name
        if not (ways := self._layouts[names[0]]):
            self.unused[names[0]] = "no column looks like a score"
        if not ways or (must_be_evident and not ways[0].is_evident):
            return None
        if _share_names(tables) and not self._has_pairs(names[0]):
            ways = [Layout({"kind": "votes"}, "a file for each rater")]
        text = (tables[0].cells[at].drop_null().unique() for at in tables[0].text)
        clips, tried = max(text, key=len, default=pa.array([], pa.string())), []
        for way in ways:
            proposal = Proposal(name, names, paths, self._inputs, sheets).lay_out(way, clips)
            tried.append(proposal)
            roles = proposal.binding.roles().values() if proposal.binding else ()
            if not proposal.is_assumed and (not way.settings or "rater" in roles):
                return proposal
        return tried[0]

    def _table_of_names(self, proposal: Proposal) -> str | None:
        """For scores with no names, and so no sources, a table with as many names as rows."""
        own = self._tables[proposal.tables[0]]
        if own.text or own.table.has_header:
            return None
        size = max(map(len, own.cells.values()))
        for name, other in self._tables.items():
            first_line = other.table.has_header and not other.numbers  # a list has no header
            if any(len(other.cells[at].unique()) in (size, size - first_line) for at in other.text):
                return name
        return None

    def _admit(self, new: Proposal) -> None:
        """Make a table an entry, unless it repeats one, continues one, or anchors its pairs."""
        path = new.settings["path"]
        for entry in self.entries:
            found = entry.clips.index.find(new.clips.names)
            same = _same_scores(entry.clips.scores, new.clips.scores, found)
            is_built_in = entry.name == new.name and new.name in SCALE_CONVERSIONS
            if not len(found) or np.mean(found >= 0) <= MOST:
                if is_built_in:
                    entry.settings["path"] = entry.paths = entry.paths + new.paths
                    return self._use(new.tables)
            elif entry.settings.get("kind") == "pairs" != new.settings.get("kind"):
                is_sure = not (new.unknown or new.sheets)  # `anchors` takes no sheet
                if new.settings.get("scale") == PERCENT_ACR.setting and is_sure:
                    entry.guess("anchors", path, "known scores of some of the compared clips")
                    return self._use(new.tables)
            elif is_built_in or same == 1:
                self.unused[new.tables[0]] = f"it repeats the clips of {entry.name}"
                return None
            elif not new.is_evident or same > MOST or _may_be_one_test(entry, new):
                both = f"sheet: {as_yaml([*entry.sheets, *new.sheets])}"
                more = both if new.paths == entry.paths else "path: [old, new]"
                why = (
                    f"{some(new.tables)} has the clips of {entry.name}. If it is another test, "
                    f"give its path here. If not, delete this entry, and in {entry.name} write "
                    f"`{more}` for more raters, `path: new` for a later export, or "
                    "`features: [new]` for a metric's scores"
                )
                new.guess("path", path, why, is_sure=False)
        while new.name in (entry.name for entry in self.entries):
            new.name = f"{identifier(Path(new.paths[0]).parent.name)}_{new.name}"[-80:]
        self.entries.append(new)
        return self._use(new.tables)

    def _use(self, names: Iterable[str]) -> None:
        for name in names:
            self.unused.pop(name, None)
            self._tables.pop(name, None)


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


def _share_names(samples: Sequence[Preview]) -> bool:
    """Whether most names are in several of the tables, as when each is one rater's."""
    names = [each.cells[at].to_pylist() for each in samples for at in each.text[:1]]
    return len(names) > 1 and len({*chain(*names)}) <= MOST * sum(map(len, names))


def _score(proposal: Proposal) -> str:
    """The header of its score."""
    return proposal.binding.score_header if proposal.binding else ""


def _may_be_one_test(one: Proposal, other: Proposal) -> bool:
    """Whether two tables of the same clips are both votes, or head their scores differently."""
    return _score(one) != _score(other) or "kind" in one.settings.keys() & other.settings.keys()


def _may_be_about(small: Proposal, large: Proposal) -> bool:
    """Whether a table beside a far larger one has few rows, or names that one's sources."""
    folders = {posixpath.dirname(each.paths[0]) for each in (small, large)}
    if len(folders) > 1 or 2 * len(small.clips) > len(large.clips):
        return False
    named = large.clips.count_sources(small.clips.names)
    return len(small.clips) < FEWEST_CLIPS or named > MOST * len(small.clips)


def _same_scores(known: Floats, new: Floats, found: Codes) -> float:
    """The share of the common clips that have the same score, unless all scores are one."""
    found = found[: len(new)]
    if not (both := (found >= 0) & (found < len(known))).any():
        return 0
    gaps = np.abs(known[found[both]] - new[both])
    return float(np.mean(gaps < _SAME_SCORE * np.ptp(np.quantile(new, [0.25, 0.75]))))
