"""A study's own `table`: reading it, and matching its clips to those of the corpus."""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import DTypeLike

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.parallel import ordered_map, with_progress
from mos_pipeline.base.statistics import Codes, Matrix
from mos_pipeline.catalog.feature_names import plain_name
from mos_pipeline.catalog.names import (
    AMBIGUOUS,
    LOG_SUFFIX,
    NameIndex,
    content_keys,
    distinct_pairs,
)
from mos_pipeline.dataset.examples import Clips, by_corpus
from mos_pipeline.features.joining import find_logs
from mos_pipeline.features.provenance import MeasuredWith
from mos_pipeline.features.reading import FeatureReader, FeatureTable
from mos_pipeline.importance import StudyOutcome, StudyRows
from mos_pipeline.ingest.doubts import Doubt
from mos_pipeline.manifest import SUBJECTIVE_TARGETS, Corpus, Study
from mos_pipeline.models.loading import LoadedModel
from mos_pipeline.readers import cells
from mos_pipeline.store.inputs import Inputs

NOTABLE_GAPS = 0.05  # the share of rows that may be left out without a warning


class _Part(NamedTuple):
    """A block of a study's table, which names each clip once, however many frames it has."""

    file: str
    values: Matrix
    clip: Codes  # each row's place among the `clips`
    clips: pa.Table
    unreadable: int


def table_pool(
    study: Study,
    model: LoadedModel,
    inputs: Inputs,
    clips: Clips | None,
    outcome: StudyOutcome,
    *,
    for_fitting: bool,
) -> StudyRows:
    """The table's rows; against people, a row for each rated clip with its frames' means."""
    is_rated = study.target in SUBJECTIVE_TARGETS
    wanted = model.columns if is_rated else [*model.columns, study.target]
    parts = _read(study, wanted, model, inputs, outcome)
    values = np.concatenate([part.values for part in parts])
    usable = finite_rows(values, wanted, outcome, sum(part.unreadable for part in parts))
    named = pa.concat_tables(part.clips for part in parts)
    starts = accumulate((len(part.clips) for part in parts), initial=0)
    rows = np.concatenate([part.clip + start for part, start in zip(parts, starts, strict=False)])
    values, rows = (values, rows) if usable.all() else (values[usable], rows[usable])
    is_used = np.bincount(rows, minlength=len(named)) > 0
    clip, named = _distinct_clips(named.filter(is_used))
    clip = clip[np.cumsum(is_used) - 1][rows] if len(rows) else rows
    keys = {"clip": "src", "content": "content"}
    labels = pd.DataFrame({key: pd.factorize(named[at].to_pandas())[0] for key, at in keys.items()})
    seen = model.has_seen(named) | model.has_seen(pa.table({"src": named["video"]}))
    if model.history and len(named) == 1 and not seen.any() and named["content"].null_count:
        outcome.warnings.append(
            f"The table's rows name no clips or contents apart, so those that {model.name} "
            "was trained on cannot be left out. Name the columns with `clip` and `content`."
        )
    kept, unit = np.ones(len(named), bool), "rows"
    if clips is not None and len(named):
        pairs, may_be_test = _match_clips(named, clips)
        own, rated = pairs["named"].to_numpy(), pairs["rated"].to_numpy()
        seen[own[model.has_seen(clips)[rated]]] = True
        kept[own[~allowed_clips(study, clips, for_fitting)[rated]]] = False
        kept &= ~(may_be_test & for_fitting)
        if is_rated or (study.split and not for_fitting):
            kept &= _count_ratings(named["src"], np.bincount(own, minlength=len(named)), outcome)
        if is_rated:
            scores = clips.value(study.target if study.target in clips.columns else "mos")
            means = pd.DataFrame(values, dtype=float).groupby(clip).mean()
            values = means.assign(target=pd.Series(scores[rated]).groupby(own).mean()).to_numpy()
            labels["clip"], clip, unit = labels.index, np.arange(len(named)), "rated clips"
            if "source_id" in clips.columns and labels["content"].max() < 0:
                labels["source"] = pd.Series(clips.sources[rated]).groupby(own).last()
    content = labels["content"]
    labels["is_seen"] = seen | content.isin(content[seen & (content >= 0)])
    origin = some(dict.fromkeys(part.file for part in parts))
    values, clip = (values, clip) if kept.all() else (values[kept[clip]], clip[kept[clip]])
    return StudyRows(values, clip, labels, origin, unit)


def allowed_clips(study: Study, clips: Clips, for_fitting: bool) -> cells.Mask:
    """The clips of the study's split. A refit never gets a test clip."""
    if for_fitting and study.split in (None, "test"):
        return ~clips.is_test
    return clips.in_split(study.split)


def finite_rows(
    values: Matrix, names: Sequence[str], outcome: StudyOutcome, unreadable: int = 0
) -> cells.Mask:
    """The rows that are all finite. Warns if enough are left out to change a ranking."""
    finite = np.isfinite(values)
    usable = np.ones(len(values), bool) if finite.all() else np.asarray(finite.all(axis=1))
    rows_in = len(values) + unreadable
    left_out = rows_in - int(usable.sum())
    outcome.counters |= {"rows_in": rows_in, "dropped_non_finite": left_out}
    if left_out > NOTABLE_GAPS * rows_in:
        gaps = (~finite[~usable]).sum(axis=0)
        worst = some(f"{names[at]} in {gaps[at]:,}" for at in np.argsort(-gaps) if gaps[at])
        cause = f"they have no finite number for {worst}" if worst else "they are unreadable"
        outcome.warnings.append(f"{left_out:,} of {rows_in:,} rows are left out, because {cause}.")
    return usable


def _read(
    study: Study, wanted: Sequence[str], model: LoadedModel, inputs: Inputs, outcome: StudyOutcome
) -> list[_Part]:
    """Read the study's files as an entry's `features` are read, a block at a time."""
    files = inputs.require(study.table or (), "Correct the study's table.")
    stated = {key: at for key, at in (("src", study.clip), ("content", study.content)) if at}
    stated = {key: at for key, at in stated.items() if at != "clip"}  # a log has no such column
    settings = {"features": {"path": files[0].name, "columns": stated}, "columns": {"src": "clip"}}
    entry = Corpus.model_validate(settings | {"path": study.table, "encoding": study.encoding})
    reader = FeatureReader("the study", entry, 0, wanted)
    shared = posixpath.commonprefix([file.name for file in files]).rfind("/") + 1
    parts, vmaf_models = [], dict[str, str]()

    def converted(read: Callable[[], FeatureTable]) -> tuple[FeatureTable, _Part]:
        return (table := read()), _part(table, table.name[shared:], model.dtype)

    listed = with_progress(files, "files", total=len(files))
    try:
        for table, part in ordered_map(converted, (p for f in listed for p in reader.parts(f, 1))):
            parts.append(part)
            vmaf_models |= dict.fromkeys(table.vmaf_models, table.name)
    except Doubt as doubt:
        advice = doubt.advice or "Name the one that you mean under `clip` or `content`."
        raise Refusal(f"{doubt.finding} {advice}") from None
    if len(vmaf_models) > 1 and "vmaf" in map(plain_name, wanted):
        found = some(f"{file} has {each}" for each, file in vmaf_models.items())
        raise Refusal(f"VMAF of different models cannot be pooled, and {found}. Study them apart.")
    model.require_measured_as_trained(MeasuredWith(vmaf_model=next(iter(vmaf_models), None)))
    columns = table.columns
    roles = {"clip" if key == "src" else key: at[0] for key, at in columns.fields.items()}
    outcome.tables["columns_taken"] = [
        {"field": field, "column": columns.header(at)}
        for field, at in (table.features | roles).items()
    ]
    return parts


def _part(table: FeatureTable, path: str, dtype: DTypeLike) -> _Part:
    """A block's values and clips. A log's `src` is its path, and it may name its `video`."""
    size = table.values.shape[1]
    rows = {
        "src": pa.repeat(re.sub(LOG_SUFFIX, "", path), size)
        if table.names is None
        else table.names,
        "content": pa.nulls(size, pa.string()) if table.contents is None else table.contents,
    }
    clip, clips = _distinct_clips(pa.table(rows))
    clips = clips.append_column("video", pa.repeat(pa.scalar(table.video, pa.string()), len(clips)))
    clips = clips.append_column("is_log", pa.repeat(table.names is None, len(clips)))
    with np.errstate(over="ignore"):  # too large for the model's type is not finite either
        values = table.values.T.astype(dtype, order="C")
    return _Part(table.name, values, clip, clips, len(table.unreadable))


def _distinct_clips(rows: pa.Table) -> tuple[Codes, pa.Table]:
    """Each row's clip by its `src` and `content`, and the first row of each."""
    clip, first = distinct_pairs(rows["src"], rows["content"])
    return clip, rows.take(first).combine_chunks()


def _match_clips(named: pa.Table, clips: Clips) -> tuple[pd.DataFrame, cells.Mask]:
    """Pairs of a table's clip and a corpus's, and which of the table's clips may be test.

    Several corpora may rate a clip. Rows with different contents or hashes are never one clip.
    """
    keys = content_keys(named["content"].combine_chunks())
    rated_keys = content_keys(clips.column("content"))
    pairs = pd.concat(_candidates(named, clips), ignore_index=True)
    unsure, pairs = pairs["named"][pairs["rated"].isna()], pairs.dropna().astype(np.intp)
    own, rated = pairs["named"].to_numpy(), pairs["rated"].to_numpy()
    may_be_test = cells.mask(pc.is_in(keys, rated_keys.filter(clips.is_test).drop_null())).copy()
    may_be_test[own[clips.is_test[rated]]] = True
    may_be_test[unsure] |= clips.is_test.any()
    pairs = pairs.assign(
        closeness=2 * cells.mask(pc.equal(keys.take(own), rated_keys.take(rated))) + pairs["exact"],
        content=rated_keys.take(rated).to_pylist(),
        sha256=clips.column("src_sha256").take(rated).to_pylist(),
    )
    pairs = pairs[pairs["closeness"] == pairs.groupby("named")["closeness"].transform("max")]
    rivals = pairs.groupby("named")[["content", "sha256"]].transform("nunique").max(axis=1) > 1
    return pairs[~rivals].drop_duplicates(["named", "rated"]), may_be_test


def _candidates(named: pa.Table, clips: Clips) -> Iterator[pd.DataFrame]:
    """The clips that each corpus takes the names to mean, with no `rated` where it cannot tell.

    A name that lost dedup means its winner.
    """
    losers = pq.read_table(clips.decisions, columns=["corpus", "src", "src_sha256"]).drop_null()
    winners = pc.index_in(losers["src_sha256"], clips.column("src_sha256")).to_numpy()
    rows = np.append(np.arange(len(clips)), winners)
    known = pa.concat_arrays([clips.column("src"), losers["src"].combine_chunks()])
    corpora = np.append(clips.corpora, losers["corpus"].to_numpy())
    contents, is_log = clips.column("content").take(rows), named["is_log"].to_numpy()
    logs = named.filter(is_log)
    for corpus, own in by_corpus(corpora).items():
        index = NameIndex(known.take(own), contents.take(own), corpus)
        first = index.find(named["src"], named["content"])
        paths, videos = logs["src"].to_pylist(), logs["video"].to_pylist()
        first[is_log] = find_logs(index, paths, videos, logs["content"])
        ours = pd.DataFrame({"first": first, "src": named["src"]}).reset_index(names="named")
        theirs = pd.DataFrame({"first": index.firsts, "rated": rows[own], "as": known.take(own)})
        pairs = ours[(first >= 0) | (first == AMBIGUOUS)].merge(theirs, how="left")
        yield pairs[["named", "rated"]].assign(exact=pairs["src"] == pairs["as"])


def _count_ratings(names: pa.ChunkedArray, ratings: Codes, outcome: StudyOutcome) -> cells.Mask:
    """Which of the table's clips have a score. The others are reported."""
    outcome.unmatched = unmatched = names.filter(ratings == 0).drop_null().to_pylist()
    clips, matched = len(names) - names.null_count, int((ratings > 0).sum())
    if not matched:
        raise Refusal(
            f"None of the table's clips ({some(unmatched)}) is one clip of the unified corpus. "
            "Name the column that holds the corpus's src with `clip`, and, if corpora use the same "
            "names for different clips, the one that tells them apart with `content`."
        )
    outcome.counters |= {
        "clips_in": clips,
        "clips_matched": matched,
        "clips_unmatched": len(unmatched),
        "clips_rated_twice": int((ratings > 1).sum()),
    }
    outcome.facts["join_coverage"] = matched / clips
    outcome.facts["join_rule"] = "a clip that several corpora rate takes the mean of their scores"
    if unmatched:
        outcome.warnings.append(
            f"{len(unmatched):,} of {clips:,} clips match no clip of the corpus, or several that "
            f"differ: {some(unmatched)}."
        )
    return ratings > 0
