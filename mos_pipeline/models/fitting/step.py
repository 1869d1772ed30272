"""The step for a model under `models`: select features, fit, and score on held-out rows."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from mos_pipeline import __version__
from mos_pipeline.base.errors import Refusal
from mos_pipeline.base.outcome import Outcome, Records
from mos_pipeline.base.statistics import (
    Bootstrap,
    Codes,
    Floats,
    correlation,
    ranks,
    rmse,
    slope,
    sums,
)
from mos_pipeline.corpus import UnifiedOutcome
from mos_pipeline.dataset.examples import (
    MIN_CLIPS,
    Clips,
    Examples,
    by_corpus,
    upstream_clips,
)
from mos_pipeline.manifest import SUBJECTIVE_TARGETS, ModelSettings
from mos_pipeline.models.card import NO_BETTER, ModelCard, training_digests
from mos_pipeline.models.fitting.regressor import (
    Fold,
    Preprocessor,
    fit_folds,
    predict_folds,
    source_folds,
)
from mos_pipeline.models.fitting.selection import (
    MIN_ROWS,
    MIN_SOURCES,
    SURE_NOISE,
    select_features,
    standard_error,
)
from mos_pipeline.store.names import POOLED, UNIFIED, model_file
from mos_pipeline.store.seals import fingerprint
from mos_pipeline.store.step import Work
from mos_pipeline.store.tables import describe_frame, write_csv

_MEAN = "mean"  # the baseline where no feature does better
_BASELINE_ROWS = 5000  # on which its feature is chosen
_WORST_CLIPS = 5


class ModelOutcome(Outcome):
    """A built model, for the report. The table `worst` has the clips with its largest errors."""

    card: ModelCard
    scores: Records  # the rows of its CSV
    headline: dict[str, Any]  # the pooled row that rests on most `sources`, with RMSE's interval


def compute(work: Work, name: str, settings: ModelSettings) -> ModelOutcome:
    """Fit on the train and val rows. Test rows are only ever predicted."""
    clips, warnings = upstream_clips(work), list[str]()
    features, examples, left_out = select_features(settings, clips, warnings)
    target_name = clips.resolve(settings.target)
    measured_with = clips.measured_with([*features, target_name])
    rows, target, sources = examples.rows, examples.target, clips.sources[examples.clip]
    corpora, is_test = clips.corpora[examples.clip], clips.is_test[examples.clip]
    train, test = np.flatnonzero(~is_test), np.flatnonzero(is_test)
    protocols = {
        "test": [(train, test)],
        "folds": source_folds(sources, train),
        "corpus_left_out": list(_leave_one_corpus_out(corpora, sources, train, warnings)),
    }
    every = [fold for folds in protocols.values() for fold in folds]
    model, *_ = fits = fit_folds(rows, target, sources, every, features, target_name)
    baseline, values = _baseline(model.preprocessor, features, examples, train, protocols["folds"])

    scores, made, headlines = [], {}, {}
    for protocol, folds in protocols.items():
        made[protocol] = x = predict_folds([fits.pop(0) for _ in folds], folds, rows)
        line, held_out = _lines(values, target, folds), np.flatnonzero(~np.isnan(x))
        parts = by_corpus(corpora[held_out]) | {POOLED: np.arange(len(held_out))}
        for corpus, own in parts.items():
            if len(at := held_out[own]) >= MIN_CLIPS and np.ptp(target[at]) > 0:
                row = {"protocol": protocol, "corpus": corpus, **_figures(x[at], target[at])}
                row |= {"baseline": baseline, "baseline_rmse": _rmse(line[at], target[at])}
                scores.append(row)
                if corpus == POOLED:
                    headlines[protocol] = row | _interval(x[at], target[at], sources[at])
    unnamed = set(features).difference(map(clips.find, settings.features or ()))
    error = standard_error(clips, examples.clip[train]) * (target_name in SUBJECTIVE_TARGETS)
    noise = SURE_NOISE * error if unnamed else 0
    if why := _shortfall(settings, headlines["folds"], noise, float(target[train].std())):
        refusal = f"{name} is not published, and any earlier model stays: {why}"
        raise Refusal(" ".join([refusal, *warnings]))
    candidates = (headlines[protocol] for protocol in ("folds", "test") if protocol in headlines)
    headline = max(candidates, key=lambda each: each["sources"])
    verdict = _verdict(headline, examples.unit)
    beats_baseline = bool(headline["rmse"] < headline["baseline_rmse"])
    if headline["rmse"] < error:
        warnings.append(
            f"Its RMSE is below the scores' own standard error, {error:.3g}. Check that no feature "
            f"was made from the same votes, starting with {baseline}."
        )
    elif not beats_baseline:
        warnings.append(NO_BETTER)
    if "test" not in headlines:
        warnings.append(
            f"There are no test scores, since {len(test)} test {examples.unit} with features "
            "are too few or too alike. Raise the test share under `splits`."
        )

    ids = sorted(clips.column("source_id").take(examples.clip[train]).unique().to_pylist())
    card = ModelCard(
        features=features,
        target=settings.target,
        estimator=model.description,
        missing_values=model.preprocessor.median.tolist(),
        features_left_out=left_out,
        features_unused=np.compress(~model.is_used, features).tolist(),
        beats_baseline=beats_baseline,
        unit=examples.unit,
        training_rows=len(train),
        training_corpora=pd.unique(corpora[train]).tolist(),
        training_sources=len(ids),
        training_sources_sha256=hashlib.sha256("\n".join(ids).encode()).hexdigest(),
        build=work.outcome(UNIFIED, UnifiedOutcome).build,
        version=__version__,
        inputs=_input_digests(work),
        measured_with=measured_with,
        training_digests=training_digests(clips, np.isin(clips.sources, sources[train]), features),
    )
    work.stage(model_file(name)).write_bytes(model.onnx)
    work.stage(f"models/{name}.json").write_text(card.model_dump_json(indent=2) + "\n", "utf-8")
    card.training_digests = ""  # up to megabytes, which the report does not need
    write_csv(work.stage(f"models/{name}_scores.csv"), table := pd.DataFrame(scores))
    by_clip = _by_clip(np.fmax(made["test"], made["folds"]), examples, clips)
    write_csv(work.stage(f"models/{name}_predictions.csv"), by_clip)
    errors = (by_clip["prediction"] - by_clip["target"]).abs()
    worst = by_clip.loc[errors.nlargest(_WORST_CLIPS).index]

    outcome = ModelOutcome(card=card, scores=scores, headline=headline, warnings=warnings)
    outcome.facts["verdict"] = verdict
    outcome.tables = {"scores": scores, "worst": worst.drop(columns="split").to_dict("records")}
    outcome.counters = {
        "rows_trained": len(train),
        "rows_tested": len(test),
        "clips_without_features": len(clips) - len(by_clip),
    }
    return describe_frame(table, outcome)


def _leave_one_corpus_out(
    corpora: np.ndarray, sources: Codes, train: Codes, warnings: list[str]
) -> Iterator[Fold]:
    """A fold for each corpus, fitted without any row of its sources, in whichever corpus."""
    groups = by_corpus(corpora[train])
    for name, own in groups.items() if len(groups) > 1 else ():
        rest = train[~np.isin(sources[train], sources[train[own]])]
        if len(rest) >= MIN_ROWS and len(np.unique(sources[rest])) >= MIN_SOURCES:
            yield rest, train[own]
        else:
            warnings.append(f"There is no corpus_left_out score for {name}: too little remains.")


def _baseline(
    gaps: Preprocessor, features: list[str], examples: Examples, train: Codes, folds: list[Fold]
) -> tuple[str, Floats]:
    """The best single feature and its values; or zeros, if its line does not beat the mean."""
    drawn, target = np.random.default_rng(0).permutation(train)[:_BASELINE_ROWS], examples.target
    columns = np.ascontiguousarray(gaps.fill(examples.rows[drawn]).T)
    best = int(np.argmax([abs(correlation(each.astype(float), target[drawn])) for each in columns]))
    values = gaps.fill(examples.rows[:, best], best).astype(np.float64)
    line, mean = (
        _rmse(_lines(x, target, folds)[train], target[train]) for x in (values, 0 * values)
    )
    return (features[best], values) if line < mean else (_MEAN, 0 * values)


def _lines(values: Floats, target: Floats, folds: list[Fold]) -> Floats:
    """Each row's prediction by a straight line on `values`, fitted without its fold."""
    predictions = np.full(len(target), np.nan)
    for seen, unseen in folds:
        x, y = values[seen], target[seen]
        predictions[unseen] = y.mean() + slope(x, y) * (values[unseen] - x.mean())
    return predictions


def _rmse(predictions: Floats, target: Floats) -> float:
    return float(rmse(sums(predictions, target)))


def _figures(x: Floats, y: Floats) -> dict[str, Any]:
    srocc = correlation(ranks(x), ranks(y))
    return {"n": len(x), "plcc": correlation(x, y), "srocc": srocc, "rmse": _rmse(x, y)}


def _interval(x: Floats, y: Floats, sources: Codes) -> dict[str, Any]:
    bootstrap = Bootstrap(sources)
    low, high = bootstrap.interval(rmse(bootstrap.resampled(x, y)))
    return {"sources": bootstrap.clusters, "rmse_low": low, "rmse_high": high}


def _verdict(headline: dict[str, Any], unit: str) -> str:
    rival = "the mean" if headline["baseline"] == _MEAN else f"a line on {headline['baseline']}"
    kind = "test" if headline["protocol"] == "test" else "cross-validated"
    than = "against" if headline["rmse"] < headline["baseline_rmse"] else "no better than"
    return (
        "RMSE {rmse:.3g} ({rmse_low:.3g} to {rmse_high:.3g}), {0} {baseline_rmse:.3g} for {1}, "
        "and SROCC {srocc:.3f}, on {n:,} {2} {3} of {sources:,} sources."
    ).format(than, rival, kind, unit, **headline)


def _shortfall(settings: ModelSettings, folds: dict[str, Any], noise: float, spread: float) -> str:
    """Why the folds are not good enough, if so. `spread` is the RMSE of the mean."""
    said = f"on {folds['sources']:,} held-out sources its RMSE is {folds['rmse']:.3g}"
    if not folds["rmse"] < spread:
        return (
            f"it does not beat the mean: {said}, and the mean's is {spread:.3g}. Check that the "
            "features belong to these clips, or add sources or better features."
        )
    if folds["rmse"] < noise:
        return (
            f"{said}, which is less than the labels' own noise allows. Some features were made "
            "from the scores. List the others by name under `features`."
        )
    missed = ", and ".join(
        f"its {figure} is {folds[figure]:.4g}, where {bound:g} is required"
        for figure, bound in settings.require.model_dump(exclude_none=True).items()
        if (folds[figure] > bound if figure == "rmse" else folds[figure] < bound)
    )
    return missed and f"in folds {missed}. Add sources or better features, or ease `require`."


def _by_clip(predictions: Floats, examples: Examples, clips: Clips) -> pd.DataFrame:
    """A row for each clip, with the means over its frames."""
    rows = pd.DataFrame({"target": examples.target, "prediction": predictions})
    names = {name: clips.column(name).to_pandas() for name in ("src", "split")}
    table = pd.DataFrame({"corpus": clips.corpora, **names})
    return table.join(rows.groupby(examples.clip).mean(), how="inner")


def _input_digests(work: Work) -> dict[str, str]:
    """For each path in the manifest that the model rests on: its file's digest, or one of all."""
    reads = (each for receipt in work.upstream.values() for each in receipt.reads.items())
    return {
        path: fingerprint(files) if len(files) > 1 else next(iter(files.values()))
        for path, files in reads
        if files
    }
