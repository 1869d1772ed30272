"""The step for an entry under `evaluations`: run the predictors, choose clips, write tables."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from threadpoolctl import threadpool_limits

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.outcome import Outcome, Records
from mos_pipeline.base.statistics import Codes, Floats
from mos_pipeline.dataset.examples import MIN_CLIPS, Clips, by_corpus, upstream_clips
from mos_pipeline.evaluation.agreement import score_margins
from mos_pipeline.evaluation.labels import CI, label_columns
from mos_pipeline.evaluation.leaderboard import Leaderboard, RatedClips, evaluate
from mos_pipeline.manifest import SUBJECTIVE_TARGETS, Corpus, Evaluation, ModelFile
from mos_pipeline.models import direction
from mos_pipeline.models.loading import LoadedModel, load_built_model, load_model
from mos_pipeline.readers import cells
from mos_pipeline.store.names import POOLED
from mos_pipeline.store.step import Work
from mos_pipeline.store.tables import describe_frame, write_csv

_POINTS_SHOWN, _WORST_SHOWN, _GROUP_ROWS_SHOWN = 400, 3, 60
_FIGURES_SHOWN = [
    *("predictor", "n"),
    *(name + end for name in ("rmse", "plcc", "srocc") for end in ("", "_low", "_high")),
    *("srocc_within_source", "reversed"),
]


class EvaluationOutcome(Outcome):
    """An evaluation's results, for the report."""

    verdict: str  # who is really ahead, in a sentence
    rows_used: str  # which clips were judged, in a sentence
    target: str
    leaderboard: Records  # the CSV's rows for "all", the lowest RMSE first
    by_corpus: Records  # its other rows
    pairs: Records  # the pairs' rows for "all"
    lower_is_better: list[str]
    scatter: dict[str, Any]  # see `_scatter`


def compute(
    work: Work, name: str, evaluation: Evaluation, built: list[str], entries: dict[str, Corpus]
) -> EvaluationOutcome:
    """Compare the predictors on the clips that all of them cover, and that no model has seen.

    `built` names those that are under `models`. With any of them, only test clips are used.
    """
    clips, warnings = upstream_clips(work), list[str]()
    split = "test" if built else evaluation.split
    scores, models = clips.value(evaluation.target), dict(_models(work, evaluation, built, clips))
    metrics = [each for each in evaluation.names if each not in models]
    labels = label_columns(work, entries, clips, [*metrics, *evaluation.by])
    chosen = np.flatnonzero(clips.in_split(split))
    values = {
        each: _predict(models[each], clips, chosen, scores)
        if each in models
        else _metric(each, clips, labels)[chosen]
        for each in evaluation.names
    }
    files = {each: model for each, model in models.items() if each not in built}
    seen = {each: model.has_seen(clips)[chosen] for each, model in files.items()}
    is_kept, rows_used = _choose_clips(values, seen, clips, scores, split, warnings)
    for model in files.values():
        warnings += model.history_warnings(rows_used, may_be_trained=split != "test")

    values, kept = {each: column[is_kept] for each, column in values.items()}, chosen[is_kept]
    by = {column: _group_labels(column, clips, labels)[kept] for column in evaluation.by}
    margins = _margins(clips, scores, labels.get(CI))[kept]
    rated = RatedClips(scores[kept], margins, clips.sources[kept], clips.corpora[kept], by)
    signs = {each: _direction(each, models.get(each)) for each in values}
    signs |= dict.fromkeys(evaluation.lower_is_better, -1)
    rising, falling = ([each for each in signs if signs[each] == sign] for sign in (1, -1))
    with threadpool_limits(1):  # the predictors are judged in parallel instead
        board = evaluate(values, rated, evaluation.mapping, rising, falling)

    write_csv(work.stage(f"evaluation/{name}.csv"), board.scores)
    write_csv(work.stage(f"evaluation/{name}_pairs.csv"), board.pairs)
    is_pooled = board.scores["corpus"] == POOLED
    leaders = board.scores[is_pooled].sort_values("rmse", kind="stable")
    tables = {
        "leaderboard": leaders[_FIGURES_SHOWN].to_dict("records"),
        "worst": list(_worst_clips(board, rated, clips.column("src").take(kept))),
    }
    if by:
        write_csv(work.stage(f"evaluation/{name}_groups.csv"), board.groups)
        groups = board.groups[board.groups["corpus"] == POOLED][:_GROUP_ROWS_SHOWN]
        tables["groups"] = groups[["by", "group", *_FIGURES_SHOWN]].to_dict("records")
    outcome = EvaluationOutcome(
        verdict=board.verdict,
        rows_used=rows_used,
        target=evaluation.target,
        leaderboard=leaders.to_dict("records"),
        by_corpus=board.scores[~is_pooled].to_dict("records"),
        pairs=board.pairs[board.pairs["corpus"] == POOLED].to_dict("records"),
        lower_is_better=board.lower_is_better,
        scatter=_scatter(values, board, rated),
        counters={"clips_judged": len(kept), "clips_not_covered": len(chosen) - len(kept)},
        facts={"verdict": board.verdict, "rows_used": rows_used},
        tables=tables,
        warnings=warnings + board.warnings,
    )
    return describe_frame(board.scores, outcome)


def _models(
    work: Work, evaluation: Evaluation, built: list[str], clips: Clips
) -> Iterator[tuple[str, LoadedModel]]:
    """The predictors that are models, by name."""
    for name, stated in zip(evaluation.names, evaluation.predictors, strict=True):
        if name in built:
            if name in (*clips.columns, *clips.features):
                raise Refusal(f"'{name}' is both a model and a column. Rename the model.")
            yield name, load_built_model(work, name)
        elif isinstance(stated, ModelFile):
            yield name, load_model(stated, work.inputs)
        elif name.lower().endswith(".onnx"):
            yield name, load_model(ModelFile(model=name), work.inputs)


def _direction(name: str, model: LoadedModel | None) -> int:
    """1 if a predictor is known to rise with quality, -1 if to fall, and 0 if neither is known."""
    follows = (model.target or "mos") if model else name
    return 1 if follows in SUBJECTIVE_TARGETS else direction(follows)


def _metric(name: str, clips: Clips, labels: pd.DataFrame) -> Floats:
    """Each clip's value. An infinite one, as of a lossless clip's PSNR, lies just past the rest.

    The labels' own column serves the corpora that have no such feature.
    """
    values = np.full(len(clips), np.nan)
    if name not in labels or clips.find(name):
        clips.measured_with([name])
        values = clips.value(name, infinite=True)
    if name in labels:
        has_feature = np.isin(clips.corpora, pd.unique(clips.corpora[~np.isnan(values)]))
        given = cells.parse(pa.array(labels[name], pa.string())).values
        values = np.where(has_feature, values, given)
    if not len(finite := values[np.isfinite(values)]):
        return np.sign(values)
    step = np.ptp(finite) / len(finite) or 1
    return values.clip(finite.min() - step, finite.max() + step)


def _group_labels(name: str, clips: Clips, labels: pd.DataFrame) -> np.ndarray:
    """Each clip's value of a column under `by`, as text."""
    given = [labels[name]] if name in labels else []
    if not given or clips.find(name):
        found = clips.resolve(name)
        own = clips.column(found) if found in clips.columns else cells.nullable(clips.value(found))
        given.append(own.cast(pa.string()).to_pandas())
    return given[0].fillna(given[-1]).fillna("(none)").to_numpy(object)


def _predict(model: LoadedModel, clips: Clips, chosen: Codes, scores: Floats) -> Floats:
    """The model's score for each chosen clip; NaN where a feature is missing."""
    model.require_features(clips)
    raw = clips.values(model.columns, model.dtype, chosen, infinite=model.history is not None)
    raw = model.fill_gaps(raw)
    predictions, complete = np.full(len(raw), np.nan), ~np.isnan(raw).any(axis=1)
    if complete.any():  # the mapping would hide that a model is fed wrongly, so that is checked
        rows = model.prepare(raw[complete], scores[chosen][complete])
        predictions[complete] = model.predict(rows)
    return predictions


def _choose_clips(
    values: Mapping[str, Floats],
    seen: Mapping[str, cells.Mask],
    clips: Clips,
    scores: Floats,
    split: str | None,
    warnings: list[str],
) -> tuple[cells.Mask, str]:
    """Which of the split's clips are judged, and a sentence that says so. Too few are refused."""
    chosen, gaps = clips.in_split(split), {name: ~np.isfinite(x) for name, x in values.items()}
    kept, causes = ~np.logical_or.reduce([*gaps.values(), *seen.values()]), []
    remedies = ["Add clips", *([f"raise the {split} share under `splits`"] if split else [])]
    if lacking := some(f"{name} for {gap.sum():,}" for name, gap in gaps.items() if gap.any()):
        causes.append(f"there is no number from {lacking}")
        remedies.append("evaluate predictors that cover different clips apart")
        warnings.append(f"Of {len(kept):,} clips, some are not judged: {causes[0]}.")
    for name, known in seen.items():
        if known.any():
            causes.append(f"{name} was trained on the sources of {known.sum():,}")
            remedies[0] = "Add clips of other sources"
    for corpus, rows in by_corpus(clips.corpora[chosen]).items():
        own = scores[chosen][rows[kept[rows]]]
        if len(own) and (len(own) < MIN_CLIPS or np.ptp(own) == 0) and kept.sum() >= MIN_CLIPS:
            kept[rows] = False
            flaw = f"only {len(own)}" if len(own) < MIN_CLIPS else "the same score for all"
            causes.append(f"{corpus} has {flaw}")
            warnings.append(
                f"{corpus} is left out: no mapping can be fitted to its {len(own)} clips."
            )
    pool = f"{split} clips" if split else "clips of all splits" if clips.has_splits else "clips"
    said = f"{kept.sum():,} of the {len(kept):,} {pool}"
    cause = f", since {', and '.join(causes)}" if causes else ""
    if kept.sum() < MIN_CLIPS:
        raise Refusal(
            f"Only {said} can be judged{cause}, and {MIN_CLIPS} of one corpus are needed. "
            f"{', or '.join(remedies)}."
        )
    return kept, f"Judged on {said}{cause}."


def _margins(clips: Clips, scores: Floats, stated: pd.Series | None = None) -> Floats:
    """Half of each score's 95% interval, in the units of `scores`.

    It is from the spread and the number of ratings, or else `stated` on the labels' own scale.
    """
    mos, spread, ratings = clips.values(["mos", "mos_std_dev_unified", "n_ratings"]).T

    def stretch(before: Floats, *keys: np.ndarray) -> Floats:
        widths = pd.DataFrame({"before": before, "after": scores}).groupby([*keys]).transform("std")
        return (widths["after"] / widths["before"]).to_numpy()

    margins = score_margins(spread * np.nan_to_num(stretch(mos, clips.corpora), nan=1), ratings)
    if stated is None:
        return margins
    scales = cells.codes(clips.column("mos_native_scale").fill_null(""))[0]
    given = cells.numbers(pa.array(stated, pa.string()))
    given = np.abs(given) * stretch(clips.value("mos_native"), clips.corpora, scales)
    return np.where(np.isnan(margins), given, margins)


def _worst_clips(
    board: Leaderboard, rated: RatedClips, names: pa.Array
) -> Iterator[dict[str, Any]]:
    """The clips on which each predictor is most wrong after its mapping, the worst first."""
    for predictor, mapped in board.mapped.items():
        for at in np.argsort(-np.abs(mapped - rated.scores), kind="stable")[:_WORST_SHOWN]:
            clip = {"predictor": predictor, "corpus": rated.corpora[at], "src": names[at].as_py()}
            yield clip | {"target": float(rated.scores[at]), "prediction": float(mapped[at])}


def _scatter(values: Mapping[str, Floats], board: Leaderboard, rated: RatedClips) -> dict[str, Any]:
    """A sample of clips to plot: their scores, and each predictor before and after its mapping."""
    shown = np.sort(np.random.default_rng(0).permutation(len(rated.scores))[:_POINTS_SHOWN])
    return {
        "scores": rated.scores[shown].round(2).tolist(),
        "corpora": rated.corpora[shown].tolist(),
        "raw": {name: column[shown].tolist() for name, column in values.items()},
        "mapped": {name: column[shown].round(2).tolist() for name, column in board.mapped.items()},
    }
