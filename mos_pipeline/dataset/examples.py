"""The corpus's clips joined to their features: what models, evaluations and studies work on."""

import fnmatch
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import DTypeLike, NDArray

from mos_pipeline.base.errors import Refusal, did_you_mean, some
from mos_pipeline.base.statistics import Codes, Floats, Matrix
from mos_pipeline.catalog.feature_names import nearest
from mos_pipeline.corpus.shards import Shard, starts, upstream_shards
from mos_pipeline.features.provenance import MeasuredWith
from mos_pipeline.manifest import SUBJECTIVE_TARGETS
from mos_pipeline.readers import cells
from mos_pipeline.store import names
from mos_pipeline.store.step import Work

MIN_CLIPS = 4  # to report a correlation
_COLUMNS_AT_ONCE = 256


@dataclass(frozen=True)
class Examples:
    """Features and a target, a row for each clip or frame. NaN marks a gap."""

    rows: Matrix
    target: Floats
    clip: Codes  # each row's place in the corpus
    unit: str  # "clips" or "frames"

    def take(self, kept: NDArray[np.bool_]) -> "Examples":
        """Some of the rows."""
        return Examples(self.rows[kept], self.target[kept], self.clip[kept], self.unit)


@dataclass(frozen=True)
class Clips:
    """The corpus, read a column at a time.

    `table` is the training set, or else the unified corpus; `decisions` is the dedup report.
    Features need `assignments`, which ties each row of the shards to the clip kept by dedup.
    """

    table: Path
    decisions: Path
    assignments: Path | None = None
    shards: Sequence[Shard] = ()

    def __len__(self) -> int:
        return pq.read_metadata(self.table).num_rows

    @cached_property
    def columns(self) -> list[str]:
        """The corpus's own columns."""
        return pq.read_schema(self.table).names

    @cached_property
    def features(self) -> list[str]:
        """Every joined or measured feature, in order of appearance."""
        return list(dict.fromkeys(name for *_, own in self._files for name in own))

    @cached_property
    def corpora(self) -> NDArray[np.object_]:
        """Each clip's corpus."""
        codes, names = cells.codes(self.column("corpus_source"))
        return names.to_numpy(zero_copy_only=False)[codes]

    @cached_property
    def sources(self) -> Codes:
        """Each clip's source, numbered by its id, so that the rows' order changes no fold."""
        return cells.sorted_codes(self.column("source_id"))

    @property
    def has_splits(self) -> bool:
        """Whether test clips are set aside."""
        return not self.column("split").null_count

    @cached_property
    def is_test(self) -> NDArray[np.bool_]:
        """The clips that no fit may use: the test split, or else sources labelled as test."""
        if self.has_splits or "official_test" not in self.columns:
            return self.in_split("test")
        return np.isin(self.sources, self.sources[cells.mask(self.column("official_test"))])

    def in_split(self, split: str | None) -> NDArray[np.bool_]:
        """Which clips are in this split; with None, all."""
        return (
            cells.mask(pc.equal(self.column("split"), split)) if split else np.ones(len(self), bool)
        )

    def column(self, name: str) -> pa.Array:
        """A column of the corpus; nulls if it has none of this name."""
        if name not in self.columns:
            return pa.nulls(len(self), pa.string())
        return pq.read_table(self.table, columns=[name])[name].combine_chunks()

    def descriptions(self, columns: Sequence[str]) -> Iterator[tuple[pa.Table, Codes]]:
        """Those of these columns that the corpus has, then each shard, with each row's clip.

        Shards add the references with their hashes, and the names of the rows that lost in dedup.
        """
        own = [name for name in columns if name in self.columns]
        yield pq.read_table(self.table, columns=own), np.arange(len(self))
        for shard, start in zip(self.shards, starts(self.shards), strict=False):
            places = self.places.query(f"{start} <= position < {start + shard.outcome.rows}")
            table = pq.ParquetFile(shard.rows).read(columns)
            originals = pc.coalesce(table["reference"], table["content"]).to_pylist()
            hashes = pa.array(map(shard.joined.reference_digests.get, originals), pa.string())
            table = table.append_column("reference_sha256", hashes)
            yield table.take(places.index.to_numpy() - start), places["clip"].to_numpy()

    def expand(self, names: Sequence[str]) -> list[str]:
        """The features or columns that names mean. A glob such as `nr_*` matches only features."""
        found = []
        for name in names:
            matches = [] if name in self._known else fnmatch.filter(self.features, name)
            found += matches or [self.resolve(name)]
        return list(dict.fromkeys(found))

    def find(self, name: str) -> str | None:
        """The feature or column that a name means, under any of libvmaf's spellings."""
        if name in self._known:
            return name
        known = [] if "*" in name or "?" in name else list(self._known)
        # Where there is one for each plane, as of PSNR, the luma's is meant.
        found = [known[at] for at in nearest(known, name) or nearest(known, f"{name}_y")]
        if len(found) > 1:
            raise Refusal(f"'{name}' could be {some(found)}. Spell out the one you mean.")
        return next(iter(found), None)

    def resolve(self, name: str) -> str:
        """As `find`, but a name that means nothing is refused."""
        if found := self.find(name):
            return found
        raise Refusal(
            f"No clip has a feature or column '{name}'.{did_you_mean(name, self._known)} The "
            f"features are: {some(self.features, 30) or 'none'}. Correct the name, bring it into "
            "an entry with `keep`, `features` or `references`, or add it to any list of "
            "`features` under `measure`."
        )

    def measured_with(self, names: Sequence[str]) -> MeasuredWith:
        """How these features were measured in all shards."""
        return common_measurement(self.shards, {*map(self.resolve, names)})

    def values(
        self,
        names: Sequence[str],
        dtype: DTypeLike = np.float64,
        at: Codes | slice = slice(None),
        *,
        infinite: bool = False,
    ) -> Matrix:
        """A row for each clip `at`, from the corpus's column, its features, or else a duplicate's.

        Infinite values, as of a lossless clip's PSNR, become NaN unless `infinite` keeps them.
        """
        matrix = np.empty((len(np.arange(len(self))[at]), len(names)), dtype)
        for start in range(0, len(names), _COLUMNS_AT_ONCE):
            batch = [*map(self.resolve, names[start : start + _COLUMNS_AT_ONCE])]
            table = self.first_by_clip(self._means(batch))
            table = table.reindex(columns=list(dict.fromkeys(batch)))
            for name in set(batch).intersection(self.columns):
                table[name] = pd.Series(cells.parse(self.column(name)).values).fillna(table[name])
            matrix[:, start : start + len(batch)] = _numbers(table[batch].iloc[at], dtype, infinite)
        return matrix

    def value(self, name: str, *, infinite: bool = False) -> Floats:
        """One column of `values`."""
        return self.values([name], infinite=infinite)[:, 0].astype(np.float64)

    def examples(
        self,
        features: Sequence[str],
        target: str,
        dtype: DTypeLike = np.float32,
        at: Codes | None = None,
        *,
        infinite: bool = False,
    ) -> Examples:
        """The clips `at`, or all: by frame if the target is a joined feature that has frames."""
        at, target = np.arange(len(self)) if at is None else at, self.resolve(target)
        means = self.values(features, dtype, at, infinite=infinite)
        is_joined = target in self.features and target not in SUBJECTIVE_TARGETS
        features = [*map(self.resolve, features)]
        if not (is_joined and self._frames([], target, at)["frame"].notna().any()):
            return Examples(means, self.value(target)[at], at, "clips")
        table = self._frames(features, target, at)
        is_frame = table["frame"].notna().to_numpy()[:, None]
        frames = table.reindex(columns=features)
        # A feature that a clip has only as a whole holds throughout.
        has_frames = (frames.notna() & is_frame).groupby(level=0).transform("any") & is_frame
        rows = np.where(has_frames, _numbers(frames, dtype, infinite), means[table.index])
        values = _numbers(table[target], np.float64, False).astype(np.float64)
        return Examples(rows, values, at[table.index], "frames").take(~np.isnan(values))

    def first_by_clip(self, parts: Iterable[pd.DataFrame]) -> pd.DataFrame:
        """Each clip's first value in tables of shard rows, which are indexed by position."""
        if not (tables := list(parts)):
            return pd.DataFrame(index=range(len(self)))
        return pd.concat(tables).reindex(self.places.index).groupby(self.places["clip"]).first()

    @cached_property
    def places(self) -> pd.DataFrame:
        """By position in the shards, each row's `clip` and whether it `lost` dedup; winners first.

        A row whose file another entry excludes has no place.
        """
        places = pd.read_parquet(self.assignments, columns=["position", "winner"])
        lost = places["position"] != places["winner"]
        clip = np.searchsorted(places["winner"][~lost], places["winner"])
        ordered = places.assign(clip=clip, lost=lost).sort_values(["lost", "position"])
        return ordered.set_index("position")

    @cached_property
    def _known(self) -> dict[str, None]:
        return dict.fromkeys([*self.features, *self.columns])

    @cached_property
    def _files(self) -> list[tuple[Shard, int, pq.ParquetFile, list[str]]]:
        """Each shard that has features, its first position, its clips' means, and their names."""
        placed = zip(self.shards, starts(self.shards), strict=False)
        files = ((s, at, pq.ParquetFile(s.clip_features)) for s, at in placed if s.clip_features)
        return [(shard, at, file, file.schema_arrow.names[1:]) for shard, at, file in files]

    def _means(self, names: Sequence[str]) -> Iterator[pd.DataFrame]:
        """Each shard's means of those features that it has, by position."""
        for _, start, file, own in self._files:
            if wanted := set(names).intersection(own):
                table = file.read(["row", *wanted]).to_pandas()
                yield table.set_index(start + table["row"].astype(np.intp))

    def _frames(self, features: Sequence[str], target: str, at: Codes) -> pd.DataFrame:
        """The frames of the shard row that gives each clip its target, indexed by place in `at`."""
        givers = (each.assign(giver=each.index).dropna() for each in self._means([target]))
        giver, parts = self.first_by_clip(givers)["giver"].to_numpy()[at], []
        for shard, start, _, own in self._files:
            if target in own:
                names = pq.read_table(shard.rows, columns=["src"])["src"].combine_chunks()
                wanted = {*features, target}.intersection(own)
                table = pq.read_table(shard.features, columns=["src", "frame", *wanted])
                used = np.flatnonzero((start <= giver) & (giver < start + len(names)))
                which = pc.index_in(table["src"], names.take(giver[used].astype(int) - start))
                table = table.drop_columns("src").filter(which.is_valid())
                parts.append(table.to_pandas().set_index(used[which.drop_null().to_numpy()]))
        return pd.concat(parts)


def _numbers(table: pd.DataFrame | pd.Series, dtype: DTypeLike, infinite: bool) -> Matrix:
    with np.errstate(over="ignore"):
        values = table.to_numpy(dtype)
    return values if infinite else np.where(np.isfinite(values), values, np.nan)


def common_measurement(shards: Sequence[Shard], features: Collection[str]) -> MeasuredWith:
    """How these features were measured in all shards. One measured in two ways is refused."""
    used = [(shard, own) for shard in shards if (own := {*features} & {*shard.joined.features})]
    for (one, ours), (other, theirs) in itertools.permutations(used, 2):
        if why := one.joined.measured_with.mismatch(other.joined.measured_with, ours & theirs):
            raise Refusal(
                f"{one.name} and {other.name} cannot be pooled, because {why}. Measure both in "
                "one way, with one `model` and `size` under `measure`, or use them apart."
            )
    used.sort(key=lambda each: "vmaf" in each[1])  # the last has the say on the VMAF model
    records = [shard.joined.measured_with.model_dump(exclude_defaults=True) for shard, _ in used]
    sizes = sorted({size for shard, _ in used for size in shard.joined.measured_with.vmaf_sizes})
    merged = {field: value for record in records for field, value in record.items()}
    return MeasuredWith.model_validate(merged | {"vmaf_sizes": sizes})


def by_corpus(corpora: NDArray[Any]) -> dict[str, Codes]:
    """The rows of each corpus, in order of appearance."""
    codes, labels = pd.factorize(corpora)
    if names.POOLED in labels:
        raise Refusal(f"A corpus is named '{names.POOLED}', as the pooled results are. Rename it.")
    return {name: np.flatnonzero(codes == code) for code, name in enumerate(labels)}


def upstream_clips(work: Work) -> Clips:
    """The corpus, with whatever sources, splits and features are among the dependencies."""
    table = names.TRAINING_PARQUET if names.TRAINING_SET in work.upstream else names.UNIFIED_PARQUET
    decisions, assignments = map(work.published, (names.DECISIONS, names.ASSIGNMENTS))
    return Clips(work.published(table), decisions, assignments, upstream_shards(work))
