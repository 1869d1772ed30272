"""Predictors compared on the same clips, for each corpus and over all, and who is really ahead."""

import itertools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.parallel import ordered_map, with_progress
from mos_pipeline.base.statistics import Codes, Floats, correlation, ranks
from mos_pipeline.dataset.examples import MIN_CLIPS, by_corpus
from mos_pipeline.evaluation.agreement import (
    CURVES,
    MIN_CLIPS_FOR_CURVE,
    PAIR_FIGURES,
    Agreement,
    Evaluator,
)
from mos_pipeline.store.names import POOLED

MAX_GROUPS = 1000  # for each column under `by`
FEW_SOURCES = 5
SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class RatedClips:
    """The clips that every predictor is judged on."""

    scores: Floats
    margins: Floats  # half of each score's 95% interval, or NaN
    sources: Codes
    corpora: NDArray[Any]
    by: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # each clip's group, by column


@dataclass(frozen=True)
class Leaderboard:
    """An evaluation's results."""

    scores: pd.DataFrame  # a row for each corpus and predictor
    pairs: pd.DataFrame  # a row for each corpus and pair of predictors
    groups: pd.DataFrame  # a row for each corpus, group and predictor
    verdict: str  # who is ahead over all corpora
    mapped: dict[str, Floats]  # each predictor after its corpus's mapping
    lower_is_better: list[str]
    warnings: list[str]


def evaluate(
    predictors: Mapping[str, Floats],
    rated: RatedClips,
    mapping: str = "cubic",
    rising: Collection[str] = (),
    falling: Collection[str] = (),
) -> Leaderboard:
    """Judge finite predictors on corpora that each have `MIN_CLIPS` clips and varying scores.

    Those that are known to be `rising` or `falling` with quality are taken so. Any other is
    reversed if it falls.
    """
    if constant := [name for name, values in predictors.items() if np.ptp(values) == 0]:
        raise Refusal(
            f"{some(constant)} is constant over all {len(rated.scores):,} clips, so it cannot be "
            "judged. Remove it from `predictors`."
        )
    corpora = by_corpus(rated.corpora)
    ranked = [(at, ranks(rated.scores[at])) for at in corpora.values()]
    trends = {  # within corpora, where offsets between corpora cannot reverse them
        name: sum(len(at) * correlation(ranks(values[at]), scores) for at, scores in ranked)
        for name, values in predictors.items()
    }
    corpora[POOLED] = np.arange(len(rated.scores))
    reverse = [n for n in predictors if n in falling or (n not in rising and trends[n] < 0)]
    oriented = {name: -values if name in reverse else values for name, values in predictors.items()}
    codes, scores, pairs, groups = pd.factorize(rated.corpora)[0], [], [], []
    warnings = [
        f"{name} should rise with quality, but falls here. If that is by design, list it under "
        "lower_is_better. If the scores are DMOS, add higher_is_better: false to their `scale`."
        for name in rising
        if trends[name] < 0 and name not in reverse
    ]
    for corpus, rows in with_progress(corpora.items(), "corpora judged"):
        if corpus != POOLED or len(corpora) > 2:  # a single corpus is its own aggregate
            clips = rated.scores[rows], rated.margins[rows], rated.sources[rows]
            judge = Evaluator(*clips, CURVES[mapping], codes[rows])
            own = {name: values[rows] for name, values in oriented.items()}
            results = dict(zip(own, ordered_map(judge.agreement, list(own.values())), strict=True))
            warnings += _caveats(corpus, judge, own, mapping)
            by = {column: labels[rows] for column, labels in rated.by.items()}
            grouped = list(_groups(judge, own, results, by))
        curves = " and ".join(sorted({curve.name for curve in judge.curves}))
        for name, result in results.items():
            row = {"corpus": corpus, "predictor": name, "n": len(rows), **result.figures}
            scores.append(
                row | {"sources": judge.sources, "mapping": curves, "reversed": name in reverse}
            )
        for a, b in itertools.combinations(results, 2):
            pairs.append(
                {"corpus": corpus, "a": a, "b": b, **judge.compare(results[a], results[b])}
            )
        groups += [
            row | {"corpus": corpus, "reversed": row["predictor"] in reverse} for row in grouped
        ]
    if unknown := int(np.isnan(rated.margins).sum()):
        warnings.append(
            f"rmse_star and outlier_ratio leave out {unknown:,} of {len(rated.scores):,} clips, "
            "whose scores have no `ci`, and lack a spread or a number of ratings."
        )
    figures = next(iter(results.values())).figures
    columns = ["corpus", "by", "group", "predictor", "n", *figures, "reversed"]
    return Leaderboard(
        pd.DataFrame(scores),
        pd.DataFrame(pairs, columns=["corpus", "a", "b", *PAIR_FIGURES]),
        pd.DataFrame(groups, columns=columns),
        _verdict(results, judge),
        {name: result.mapped for name, result in results.items()},
        reverse,
        warnings,
    )


def _groups(
    judge: Evaluator,
    predictors: Mapping[str, Floats],
    results: Mapping[str, Agreement],
    by: Mapping[str, NDArray[Any]],
) -> Iterator[dict[str, Any]]:
    """Each group's figures on the mapping of its corpus. A group of very few clips has none."""
    for column, labels in by.items():
        members = pd.Series(labels).groupby(labels, sort=False).indices
        if len(members) > MAX_GROUPS:
            raise Refusal(
                f"by: '{column}' has {len(members):,} values, and the limit is {MAX_GROUPS:,}. "
                "Group by a column that many clips share, such as the codec."
            )
        for group, rows in members.items():
            own = judge.group(rows) if len(rows) >= MIN_CLIPS else None
            for name, values in predictors.items():
                row = {"by": column, "group": group, "predictor": name, "n": len(rows)}
                mapped = results[name].mapped[rows]
                yield row | (own.agreement(values[rows], mapped).figures if own else {})


def _caveats(corpus: str, judge: Evaluator, own: Mapping[str, Floats], asked: str) -> Iterator[str]:
    if corpus != POOLED and judge.curves[0].name != asked:
        yield (
            f"{corpus}: {len(judge.scores)} clips are too few for a {asked} mapping, which needs "
            f"{MIN_CLIPS_FOR_CURVE}, so a linear one is used."
        )
    if not judge.is_by_source:
        yield f"{corpus}: (nearly) all clips have one source, so intervals are by clip and p is 1."
    elif judge.sources < FEW_SOURCES:
        yield f"{corpus}: with only {judge.sources} sources, the intervals and p are rough."
    if constant := [name for name, values in own.items() if np.ptp(values) == 0]:
        yield f"{corpus}: {some(constant)} is constant here, so its correlations are given as 0."


def _verdict(results: Mapping[str, Agreement], judge: Evaluator) -> str:
    """Test the leader against each rival, with Holm's correction for the number of rivals."""
    leader, *rivals = sorted(results, key=lambda name: results[name].figures["rmse"])
    best = results[leader]
    sources = f"{judge.sources:,} sources" if judge.sources > 1 else "one source"
    clips = f"{len(judge.scores):,} clips from {sources}"
    if judge.sources == len(judge.scores):
        clips = f"{len(judge.scores):,} clips, each taken for its own source"
    scores = "each corpus's scores" if len(judge.curves) > 1 else "these scores"
    figures = f"{best.figures['rmse']:.2f} after a mapping to {scores}, on {clips}"
    if not rivals:
        return f"{leader} has a PLCC of {best.figures['plcc']:.3f} and an RMSE of {figures}."
    if not judge.is_by_source:
        return f"{leader} has the lowest RMSE ({figures}); a test of that needs more sources."
    p = {name: judge.compare(best, results[name])["p"] for name in rivals}
    tied = sorted(rivals, key=p.__getitem__)
    while tied and p[tied[0]] * len(tied) < SIGNIFICANCE:
        tied.pop(0)
    beaten = [name for name in rivals if name not in tied]
    claims = [f"is ahead of {some(beaten)}"] if beaten else []
    claims += [f"cannot be told apart from {some(tied)}"] if tied else []
    return (
        f"{leader} has the lowest RMSE ({figures}); tested by source, it {', but '.join(claims)}."
    )
