"""`features_<corpus>`: an entry's clips measured, with references or without, and more joined."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.statistics import Codes, Matrix
from mos_pipeline.catalog.names import content_keys, pair_codes
from mos_pipeline.features import FeaturesOutcome
from mos_pipeline.features.joining import Joiner
from mos_pipeline.features.merging import arrow_columns
from mos_pipeline.features.provenance import MeasuredWith
from mos_pipeline.features.reading import WHOLE_CLIP
from mos_pipeline.ingest import ShardOutcome
from mos_pipeline.ingest.doubts import Doubt, tried
from mos_pipeline.manifest import Corpus, Measure
from mos_pipeline.readers import cells
from mos_pipeline.store.names import feature_files, step_name
from mos_pipeline.store.step import Work
from mos_pipeline.store.tables import describe_parquet, write_rows
from mos_pipeline.video.no_reference import COLUMNS, block_of

if TYPE_CHECKING:
    from mos_pipeline.features.blind import BlindMeasurer
    from mos_pipeline.features.measuring import Measurer

_CLIPS_SHOWN, _LAYOUTS_SHOWN, _COLUMNS_SHOWN = 10, 5, 100
_NO_FEATURES = "No features were found for it. Add its log or its row, under its name."
_SAME_VMAF = 0.5  # points, so that labels may round it to a whole number
# A log is cut short below this share of the usual length: of its source's clips, or of all clips.
_SHORT_IN_SOURCE, _SHORT_IN_ENTRY = 0.9, 0.25


def compute(
    work: Work, name: str, entry: Corpus, measure: Measure | None, fingerprints: bool
) -> FeaturesOutcome:
    """Write every clip's features, and list the clips that have none with the cause."""
    measurer, blind = _measurers(work, name, entry, measure, fingerprints)
    # Pairs go first, as their decode serves every analysis too.
    measured_now = sum(each.measure() for each in (measurer, blind) if each)
    build = partial(_build, work, name, measurer=measurer, blind=blind)
    try:
        outcome = build(entry)
    except Doubt as doubt:
        raise tried(doubt, entry, build) from None
    if measurer:
        measurer.describe(outcome)
    if blind:
        outcome.measured_with = outcome.measured_with.model_copy(update=blind.record)
    if measurer or blind:
        work.is_provisional = not all(each.is_settled for each in (measurer, blind) if each)
        outcome.history.counters["clips_measured_now"] = measured_now
    return outcome


def parts(work: Work, **settings: Any) -> list[list[int]]:
    """The shard's rows that are still to be measured, in batches."""
    measurer, blind = _measurers(work, **settings)
    pairs = measurer.parts() if measurer else []
    return pairs + (blind.parts({row for part in pairs for row in part}) if blind else [])


def prepare(work: Work, part: list[int], **settings: Any) -> None:
    """Measure one batch into the cache, where `compute` will find it."""
    for each in _measurers(work, rows=part, **settings):
        if each:
            each.measure()


def _measurers(
    work: Work,
    name: str,
    entry: Corpus,
    measure: Measure | None,
    fingerprints: bool,
    rows: list[int] | None = None,
) -> "tuple[Measurer | None, BlindMeasurer | None]":
    """What measures with references, and what without. They are imported only if needed."""
    if not (measure and work.outcome(step_name("shard", name), ShardOutcome).rows):
        return None, None
    from mos_pipeline.dataset.near_duplicates.fingerprint import FINGERPRINT
    from mos_pipeline.features.measuring import Measurer, ShardVideos

    videos = ShardVideos(work, name, entry, rows)
    analyses, blind = [FINGERPRINT] if fingerprints else [], None
    if measure.no_reference:
        from mos_pipeline.features.blind import BlindMeasurer

        blind = BlindMeasurer(videos, measure.no_reference, analyses)
        analyses = blind.analyses
    return Measurer(videos, measure, analyses) if entry.references else None, blind


def _build(
    work: Work, name: str, entry: Corpus, measurer: "Measurer | None", blind: "BlindMeasurer | None"
) -> FeaturesOutcome:
    """Merge the measured and the joined features, check them, and write the files."""
    joiner = Joiner(work, name)
    shard, merger, clips = joiner.shard, joiner.merger, joiner.shard["src"].combine_chunks()
    for row, table in measurer.results() if measurer else ():
        features = table.drop_columns("frame")
        values = np.array([column.to_numpy() for column in features.columns], np.float64)
        merger.add(0, tuple(features.column_names), row, table["frame"].to_numpy(), values)
    has_others, blind_causes = bool(measurer or entry.features), blind.causes if blind else {}
    unmeasured = measurer.causes if measurer else {} if has_others else blind_causes
    if 2 * len(unmeasured) > len(clips):
        raise Refusal(
            f"{name}: {len(unmeasured):,} of {len(clips):,} clips cannot be measured. The first is "
            f"{clips[min(unmeasured)]}: {unmeasured[min(unmeasured)]}"
        )
    if len(shard):
        joiner.join(entry)
    outcome = _describe(name, joiner)
    if blind and (twice := sorted({*outcome.features} & {*COLUMNS})):
        raise Refusal(
            f"{name}: {some(twice)} would be both measured and joined. Rename them under the "
            "entry's features, or remove no_reference."
        )

    frames_file, means_file = map(work.stage, feature_files(name))
    means, lengths, causes = _write_frames(joiner, frames_file, blind)
    if not (measurer or any(item.lengths_vary for item in entry.features or ())):
        for row, usual in _cut_short(lengths, shard).items():
            means[np.isin(outcome.features, sum(merger.first_frames, ())), row] = np.nan
            causes[row] = (
                f"Its log ends after {lengths[row]:,} frames, where most like it have {usual:,}. "
                "Write it again or, if the clip is that short, give its item under features the "
                "setting lengths_vary: true."
            )
    if "vmaf" in outcome.features:
        vmaf = means[outcome.features.index("vmaf")]
        vmaf[np.isinf(vmaf)] = np.nan
        if not measurer:
            _check_vmaf(vmaf, shard, joiner)

    is_bare, firsts = np.asarray(np.isnan(means).all(axis=0)), joiner.index.firsts[: len(shard)]
    means[:, is_bare] = means[:, firsts[is_bare]]  # rows that repeat a name
    is_bare &= is_bare[firsts]
    if has_others and len(shard) and is_bare.all():
        hints = " ".join([*outcome.warnings, *joiner.causes.values()][:2])
        raise Refusal(
            f"{name}: none of its clips ({some(clips[:3])}) has features in "
            f"{some(item.path for item in entry.features or ())}. {hints} "
            "Name logs and rows as the labels name the clips."
            + " For one video on several screens, give each screen an entry with `only`."
            * isinstance(entry.columns.src, list)
        )
    table = pa.table([np.arange(len(shard)), *arrow_columns(means)], ["row", *outcome.features])
    with pq.ParquetWriter(means_file, _schema(table.schema, blind), use_dictionary=False) as file:
        _write_clips(file, table, ~is_bare, blind)
    bare = dict.fromkeys(np.flatnonzero(is_bare & has_others).tolist(), _NO_FEATURES)
    causes = bare | blind_causes | causes | joiner.causes | unmeasured
    _list_unmeasured(work, clips, causes, outcome)
    outcome.features += COLUMNS if blind else ()
    preview = describe_parquet(frames_file, outcome).tables["preview"]
    preview[:] = [{key: row[key] for key in row if not block_of(key)} for row in preview]
    return outcome


def _schema(narrow: pa.Schema, blind: "BlindMeasurer | None") -> pa.Schema:
    return pa.schema([*narrow, *((name, pa.float32()) for name in COLUMNS if blind)])


def _write_clips(
    file: pq.ParquetWriter, table: pa.Table, has_values: cells.Mask, blind: "BlindMeasurer | None"
) -> None:
    """Of a table with a row for each clip, write those with values or no-reference features."""
    kept = has_values | ~np.isin(np.arange(len(table)), [*blind.causes]) if blind else has_values
    table = table if kept.all() else table.filter(kept)
    for part in blind.widened(table, np.flatnonzero(kept)) if blind else [table]:
        file.write(part)


def _write_frames(
    joiner: Joiner, target: Path, blind: "BlindMeasurer | None"
) -> tuple[Matrix, Codes, dict[int, str]]:
    """Write every row. Returns each clip's means and length, and why any means are withheld.

    No-reference features are too wide for the merger. They join the rows for whole clips, which
    then come last.
    """
    merger, clips = joiner.merger, joiner.shard["src"].combine_chunks()
    names, kind = merger.features, pa.from_numpy_dtype(merger.dtype)
    fields = [("src", pa.string()), ("frame", pa.int64()), *((name, kind) for name in names)]
    means = np.full((len(names), len(clips)), np.nan, merger.dtype)
    lengths, causes = np.zeros(len(clips), np.intp), {}
    whole, schema = means.copy() if blind else means, _schema(pa.schema(fields), blind)
    with pq.ParquetWriter(target, schema, use_dictionary=["src"]) as file:
        for chunk in merger.chunks(np.array(joiner.row_of_label, int), len(clips), joiner.conflict):
            frames = pa.array(chunk.frames, mask=(is_whole := chunk.frames == WHOLE_CLIP))
            columns = [clips.take(chunk.rows), frames, *arrow_columns(chunk.values)]
            if blind:
                whole[:, chunk.rows[is_whole]] = chunk.values[:, is_whole]
                columns = [column.filter(~is_whole) for column in columns]
                columns += [pa.nulls(len(columns[0]), pa.float32())] * len(COLUMNS)
            file.write(pa.table(columns, schema=schema))
            rows, means_now, lengths_now, stops_early = chunk.means()
            means[:, rows], lengths[rows] = np.where(stops_early, np.nan, means_now), lengths_now
            for at in np.flatnonzero(stops_early.any(axis=0)):
                causes[int(rows[at])] = (
                    f"The frames of {some(np.array(names)[stops_early[:, at]])} stop before those "
                    "of its other features, so a log is cut short. Write it again."
                )
        if blind:
            columns = [clips, pa.nulls(len(clips), pa.int64()), *arrow_columns(whole)]
            table = pa.table(columns, schema=pa.schema(fields))
            _write_clips(file, table, np.asarray(~np.isnan(whole).all(axis=0)), blind)
    return means, lengths, causes


def _cut_short(lengths: Codes, shard: pa.Table) -> dict[int, int]:
    """The rows whose frames end early, each with the length that most clips like it share.

    Clips are alike if the labels give them one content, frame rate and duration. A length that
    several clips have is taken for real, as of encodes at a lower frame rate.
    """
    if lengths.max(initial=0) < 2:
        return {}
    contents = content_keys(shard["content"].combine_chunks())
    rows, groups = np.flatnonzero(lengths), cells.codes(contents)[0]
    for column in ("framerate", "duration_s"):
        groups = pair_codes(groups, cells.codes(shard[column])[0])
    lengths, groups = lengths[rows], groups[rows]
    pairs = pair_codes(groups, lengths)
    is_usual = 2 * np.bincount(pairs)[pairs] > np.bincount(groups)[groups]
    usual = np.zeros(len(shard), np.intp)
    usual[groups[is_usual]] = lengths[is_usual]
    _, which, clips_as_long = np.unique(lengths, return_inverse=True, return_counts=True)
    share = np.where(cells.present(contents)[rows], _SHORT_IN_SOURCE, _SHORT_IN_ENTRY)
    is_cut = (clips_as_long[which] == 1) & (lengths < np.floor(share * usual[groups]))
    return dict(zip(rows[is_cut].tolist(), usual[groups[is_cut]].tolist(), strict=True))


def _check_vmaf(joined: Matrix, shard: pa.Table, joiner: Joiner) -> None:
    """Later steps pool `vmaf` as a score on 0-100, and prefer the labels' to a joined one."""
    file = next(file for names, file in joiner.layouts.items() if "vmaf" in names)
    labelled, is_share = shard["vmaf"].to_numpy(), np.nanmax(joined, initial=0) <= 1
    for is_wrong, fault, advice in (
        (
            (joined < 0) | (is_share & (joined > 0)),
            "is not on 0-100",
            "rescale it, with gaps blank",
        ),
        (abs(labelled - joined) > _SAME_VMAF, "differs from the labels'", "remove their column"),
    ):
        for row in np.flatnonzero(is_wrong)[:1]:
            both = " and ".join(f"{v:.2f}" for v in (joined[row], labelled[row]) if not np.isnan(v))
            raise Doubt(
                f"The vmaf in {file.name} {fault} for {is_wrong.sum():,} clips: "
                f"{shard['src'][row]} has {both}.",
                file.renaming("it is another feature", "vmaf", "vmaf_joined"),
                f"To use it as vmaf, {advice}.",
            )


def _describe(name: str, joiner: Joiner) -> FeaturesOutcome:
    if len(models := joiner.vmaf_models) > 1:
        named = some(f"{model} in {file}" for model, file in models.items())
        raise Refusal(f"{name}: its vmaf comes from several models ({named}). Measure with one.")
    outcome = FeaturesOutcome(name=name, features=joiner.merger.features)
    outcome.table_with_contents = joiner.table_with_contents
    outcome.measured_with = MeasuredWith(vmaf_model=next(iter(models), None))
    for counter, found, words in (
        ("features_unmatched", joiner.unmatched, "These features match no clip, or several"),
        ("feature_rows_unreadable", joiner.unreadable, "Unreadable rows are left out"),
    ):
        outcome.counters[counter] = len(found)
        outcome.warnings += [f"{words}: {some(found)}."] if found else []
    outcome.tables["columns_taken"] = [
        {"file": file.name, "column": header, "role": "feature" if at in places else role}
        for file in list(joiner.layouts.values())[:_LAYOUTS_SHOWN]
        for places in [set(file.features.values())]
        for at, (header, role) in enumerate(list(file.columns.roles().items())[:_COLUMNS_SHOWN])
    ]
    return outcome


def _list_unmeasured(
    work: Work, clips: pa.Array, causes: dict[int, str], outcome: FeaturesOutcome
) -> None:
    rows, file = sorted(causes), f"unmeasured/{outcome.name}.csv"
    names = clips.take(np.array(rows, np.intp)).to_pylist()
    listed = [(name, causes[row]) for name, row in zip(names, rows, strict=True)]
    write_rows(work.stage(file), ["src", "cause"], listed)
    outcome.counters |= {"clips_measured": len(clips) - len(rows), "clips_unmeasured": len(rows)}
    outcome.tables["unmeasured"] = [
        {"src": src, "cause": why} for src, why in listed[:_CLIPS_SHOWN]
    ]
    if rows:
        outcome.warnings.append(
            f"{len(rows):,} of {len(clips):,} clips keep their scores but lack features; "
            f"all are in {file}. The first is {names[0]}: {causes[rows[0]]}"
        )
