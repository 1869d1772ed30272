"""One entry of the draft: read as a run would, taking the likeliest offer of each refusal."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import ValidationError

from mos_pipeline.base.errors import Refusal
from mos_pipeline.base.statistics import Floats
from mos_pipeline.catalog.headers import LISTING, QUALITY_METRICS, SETTINGS
from mos_pipeline.catalog.names import NameIndex, content_keys
from mos_pipeline.catalog.scales import SCALE_CONVERSIONS, likely_scale
from mos_pipeline.draft.tables import Layout
from mos_pipeline.ingest.binder import Binding
from mos_pipeline.ingest.doubts import Doubt, Remedy
from mos_pipeline.ingest.entry import Entry
from mos_pipeline.ingest.shard import ShardFiles, build_shard, read_entry
from mos_pipeline.ingest.sources import source_columns
from mos_pipeline.manifest import Corpus
from mos_pipeline.manifest.values import as_list
from mos_pipeline.store.inputs import Inputs

_MOST_DOUBTS = 8
_TRIAL_BYTES, _IN_LINES = 16 * 2**20, (".csv", ".tsv", ".txt", ".jsonl")
_END = 0.1  # the share of a scale that counts as its end
_UNRIVALLED_SCALES = ((0, 1), (1, 5), (0, 100))  # 1-7, 1-9 and 0-10 pass for each other
_ANY_SCALE = {"min": -1e9, "max": 1e9, "confirmed": True}


@dataclass(frozen=True)
class DraftedClips:
    """An entry's clips, the dropped ones last, and the scores of the others."""

    corpus: str
    names: pa.Array
    contents: pa.Array
    references: pa.Array
    scores: Floats

    @classmethod
    def named(cls, corpus: str, names: Sequence[str]) -> Self:
        """Clips of which nothing else is known."""
        none = pa.nulls(len(names), pa.string())
        return cls(corpus, pa.array(names, pa.string()), none, none, np.zeros(0))

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def index(self) -> NameIndex:
        """The clips, in which to look up other names."""
        return NameIndex(self.names, self.contents, self.corpus)

    def count(self, names: pa.Array) -> int:
        """How many of these names are clips."""
        return int((self.index.find(names) >= 0).sum())

    def count_sources(self, names: pa.Array) -> int:
        """How many of these names are sources of the clips."""
        return pc.is_in(content_keys(names), content_keys(self.contents).drop_null()).true_count


@dataclass(eq=False)
class Proposal:
    """An entry's settings, with a comment on each guess, and what came of reading it.

    A setting that is `unknown` keeps a value for trials, which the draft does not show.
    """

    name: str
    tables: list[str]  # as the survey names them
    paths: list[str]
    inputs: Inputs
    sheets: Sequence[str] = ()
    is_evident: bool = True  # see `Layout`
    settings: dict[str, Any] = field(default_factory=dict)
    comments: dict[str, str] = field(default_factory=dict)
    unknown: set[str] = field(default_factory=set)
    entry: Entry | None = None  # as it was last read
    is_assumed: bool = True  # that reading failed, or took an offer that is not written down
    metrics: set[str] = field(default_factory=set)  # among its features, or else its own columns

    def __post_init__(self) -> None:
        self.settings["path"] = self.paths if self.paths[1:] else self.paths[0]
        if self.sheets:
            self.settings["sheet"] = self.sheets if self.sheets[1:] else self.sheets[0]
        self.clips = DraftedClips.named(self.name, [])
        self._files = ShardFiles(self.inputs.scratch / "rows", self.inputs.scratch / "drops")

    def guess(self, key: str, value: object, why: str, *, is_sure: bool = True) -> None:
        """Add a setting, and the reason for it or for leaving it to the user."""
        self.settings[key] = value
        if not is_sure:
            self.comments[key] = why
            self.unknown.add(key)
        elif why not in (earlier := self.comments.get(key, "")):
            self.comments[key] = f"{earlier}; {why}" if earlier else f"guess: {why}"

    @property
    def binding(self) -> Binding | None:
        """The roles in its first file, if it could be read."""
        return next(iter(self.entry.bindings.values())) if self.entry else None

    @property
    def lacks_sources(self) -> bool:
        """Whether it was read with no sources, and a run would not ask for them."""
        is_own = self.entry and not self.entry.source_doubt and self.name not in SCALE_CONVERSIONS
        return bool(is_own) and not len(self.clips.contents.drop_null())

    @property
    def has_features(self) -> bool:
        """Whether it joins or measures any."""
        return bool(self.settings.keys() & {"features", "references"})

    @property
    def lists(self) -> list[Any]:
        """The files under `exclude` and `test_list`."""
        return [name for key in LISTING for name in as_list(self.settings.get(key, []))]

    @property
    def raters(self) -> list[str]:
        """Who cast its votes."""
        return self.entry.raters if self.entry else []

    def lay_out(self, layout: Layout, names: pa.Array) -> "Proposal":
        """Read the files once for their scale, and again on that scale for the other settings.

        The `names` stand for its clips if it cannot be read.
        """
        self.is_evident, self.clips = layout.is_evident, DraftedClips.named(self.name, names)
        for key, value in layout.settings.items():
            self.guess(key, value, layout.why, is_sure=layout.is_sure)
        if layout.settings.get("kind") != "pairs":
            # A panel's typical range shows which other columns cannot be raters.
            ends = [(np.nanmin(each), np.nanmax(each)) for each in layout.scores]
            is_panel = "kind" in layout.settings and ends[1:]
            scale = likely_scale(*np.median(ends, axis=0)).setting if is_panel else _ANY_SCALE
            self.settings["scale"] = scale
            self._follow()
            self._guess_scale(self.entry.scores if self.entry else layout.scores)
        self.read()
        return self

    def read(self) -> None:
        """Read the entry, and write down the offers that this takes, up to the first unsure one."""
        for remedy in takewhile(lambda each: each.is_likely, self._follow()):
            for key, value in remedy.settings.items():
                self.guess(key, value, remedy.when)

    def add_sources(
        self,
        tables: Iterable[tuple[str, object]],
        by_videos: Callable[[list[str], list[str]], str | None],
    ) -> str | None:
        """Find the sources: in a column, one of the `tables`, the videos' names, or the clips'.

        The tables are names with their settings. Returns the name of one that is taken.
        `by_videos` takes the clips' names and the patterns on offer, and gives a pattern.
        """
        if not (self.entry and (binding := self.binding)):
            return None
        if len(self.clips.contents.drop_null()) and not binding.content_is_name:
            return None
        names = (self.clips.contents if binding.content_is_name else self.clips.names).drop_null()
        remedies = self.entry.source_doubt.remedies if self.entry.source_doubt else []
        free = {*binding.unexplained, *binding.dismissed}
        free -= {*binding.numeric(free if self.is_assumed else ())}  # they may be what is in doubt
        for at in source_columns(binding, sorted(free)):
            key = "reference" if binding.of_files([at]) else "content"
            columns = self.settings.get("columns", {}) | {key: binding.spelling(at)}
            self.guess("columns", columns, f"{binding.listed([at])} is the source")
            self.read()
            return None
        for name, table in tables:
            self.settings["content_in_table"] = table
            self._follow()
            if self.entry:
                self.guess("content_in_table", table, "it gives each clip's source")
                return name
            del self.settings["content_in_table"]
            self._follow()
        offers = [it for each in remedies if (it := each.settings.get("content_in_name"))]
        if pattern := by_videos(names.to_pylist(), offers):
            self.guess("content_in_name", pattern, "each name holds that of a video")
        elif likely := next((each for each in remedies if each.is_likely), None):
            self.guess("content_in_name", likely.settings["content_in_name"], likely.when)
        if "content_in_name" in self.settings:
            self.read()
        return None

    def keep_metrics(self) -> None:
        """With no other features, use the metrics that stand beside the scores."""
        binding = self.binding
        if not binding or self.has_features or self.settings.get("kind") == "pairs":
            return
        free = binding.numeric(sorted({*binding.unexplained, *binding.dismissed}))
        found = binding.spelled(at for at in free if binding.words(at) & QUALITY_METRICS)
        if kept := [header for header in found if isinstance(header, str)]:
            self.guess("keep", kept, "metrics, for a model to learn from")
        self.metrics = {*kept, *("vmaf" for _ in binding.numeric(binding.fields.get("vmaf", ())))}

    def remarks(self) -> str:
        """Where a run would stop, with the lines that it offers; else the numbers it leaves out."""
        if not self.entry and self.unknown - {"scale"}:
            return ""
        try:
            build_shard(self.name, self._trial(), self.inputs, self._files, needs_sources=True)
        except Refusal as refusal:
            run = "As it stands, the run stops" if self.is_assumed else "A run with splits may stop"
            return f"{run} here:\n{refusal}"
        if not (binding := self.binding) or "kind" in self.settings:
            return ""
        unread = [
            at for at in binding.numeric(binding.unexplained) if not binding.words(at) & SETTINGS
        ]
        return (
            f"Not read: {binding.listed(unread)}. Name any spread or count of the votes under "
            "`columns`, as mos_std_dev, ci or n_ratings."
        ) * bool(unread and {"mos_std_dev", "n_ratings"} - binding.fields.keys())

    def _trial(self) -> Corpus:
        """The entry without its videos, and with only the start of a large text file."""
        settings = {k: v for k, v in self.settings.items() if k not in ("clips", "references")}
        path = self.inputs.folder / self.paths[0]
        if path.suffix.lower() in _IN_LINES and path.stat().st_size > _TRIAL_BYTES:
            with path.open("rb") as stream:
                start = b"".join(stream.readlines(_TRIAL_BYTES))
            (copy := self.inputs.scratch / path.name).write_bytes(start)
            settings |= dict.fromkeys(LISTING) | {"path": str(copy)}
        return Corpus.model_validate(settings)

    def _follow(self) -> list[Remedy]:
        """Read the entry, settling each doubt by its likeliest offer. Returns those offers."""
        written = settings = self._trial()
        taken: list[Remedy] = []
        self.entry, self.is_assumed = None, True
        while not self.entry and len(taken) < _MOST_DOUBTS:
            try:
                settings = taken[-1].applied(settings) if taken else settings
                entry = Entry(self.name, settings, self.inputs, written)
                read_entry(entry, self._files)
                self.entry, self.is_assumed = entry, not all(each.is_likely for each in taken)
            except (Refusal, ValidationError) as refusal:
                if not (isinstance(refusal, Doubt) and refusal.remedies):
                    return []
                taken.append(max(refusal.remedies, key=lambda each: each.is_likely))
        if self.entry:
            rows, drops = map(pq.read_table, (self._files.rows, self._files.drops))
            both = (each.select(["src", "content", "reference"]) for each in (rows, drops))
            named = pa.concat_tables(both).filter(pc.field("src").is_valid())
            names, contents, references = (each.combine_chunks() for each in named.columns)
            scores = rows["mos"].to_numpy()
            self.clips = DraftedClips(self.name, names, contents, references, scores)
        return taken

    def _guess_scale(self, scores: Sequence[Floats]) -> None:
        """The range in the header, else a usual one that the scores leave in no doubt."""
        ask = "Give the ends of the scale that the raters used, as {min: …, max: …}"
        if not scores:
            return self.guess("scale", self.settings["scale"], ask, is_sure=False)
        low, middle, high = np.nanquantile(np.concatenate(scores), [0, 0.5, 1])
        scale = likely_scale(low, high)
        ends = scale.worst, scale.best
        bottom, centre, top = (np.array([low, middle, high]) - ends[0]) / (ends[1] - ends[0])
        is_sure = top >= 0.5 if ends in _UNRIVALLED_SCALES else bottom < _END and top > 1 - _END
        # A 0 among votes up to 5 is often a missed vote.
        is_sure &= centre > _END and ends in (*_UNRIVALLED_SCALES, (0, 10))
        why = f"the scores run from {low:g} to {high:g}"
        roles = self.binding.roles() if self.binding else {}
        header = " ".join(header for header, role in roles.items() if role == "mos")
        if stated := re.search(r"[(\[](\d+)\W+(?:to )?(\d+)[)\]]", header):
            ends = int(stated[1]), int(stated[2])
            is_sure = ends[0] <= low and high <= ends[1]
        found = {"min": float(ends[0]), "max": float(ends[1])} if is_sure else scale.setting
        return self.guess("scale", found, why if is_sure else f"{why}. {ask}", is_sure=is_sure)
