"""Which features a model learns from: those that vary, and that do not hand it the answer.

No honest model predicts scores more closely than their own noise. So features that do, alone or
together, were made from those scores.
"""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.statistics import Codes, Floats, Matrix, correlation, ranks
from mos_pipeline.dataset.examples import Clips, Examples, by_corpus
from mos_pipeline.manifest import SUBJECTIVE_TARGETS, ModelSettings
from mos_pipeline.models import direction
from mos_pipeline.video.no_reference import COLUMNS

MIN_ROWS = 10
MIN_SOURCES = 3  # a fold leaves one out, and tuning within it another

# The least honest error, as a share of the target's deviation. One metric may nearly give another.
_SCORE_NOISE, _METRIC_NOISE = 0.05, 0.014
# The share of the labels' standard error that is surely noise: it also holds the raters' biases.
SURE_NOISE = 0.5
_SUM_NOISE = 0.02  # for a sum of features, where the scores are not rounded more coarsely
_WITHIN_NOISE = 0.01  # within a source, a good metric may be nearly linear
_BOUNDARY = 4  # times the noise: no honest feature sorts all scores that lie this close
_GAPS = 0.2  # the share of a corpus that may lack a feature without a warning
_CHECKED_ROWS = 2000  # of each corpus
_ALIKE_PLCC = 0.5  # a copy through any likely curve has more than this
_RARE_PLCC = 0.95  # which few metrics reach, but the votes' median or a bound of their mean does
_PANELS, _OFF_WHOLE = np.arange(10, 61), 0.13  # numbers of raters; how far rounding moves a count
_PATIENCE = 16  # features tried without a better fit
_ROUNDING = 1e-9  # a share of the variance that float32 cannot tell from none
_GRADES = range(2, 12)  # how many a rating scale may have
_WORD = re.compile(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*|\d+")  # `MOSChunk05` has three
_VOTE_ROLES = ("rater", "mos", "mos_std_dev")


def select_features(
    settings: ModelSettings, clips: Clips, warnings: list[str]
) -> tuple[list[str], Examples, dict[str, str]]:
    """The features, the rows that have a target and any of them, and why others are left out.

    A feature that is listed by its name, and not just by a glob, is used whatever its flaws.
    """
    target, listed = clips.resolve(settings.target), settings.features or []
    features = clips.expand(listed) or clips.features
    named = {clips.find(name) for name in listed}
    same = ("mos_native", *SUBJECTIVE_TARGETS) if target in SUBJECTIVE_TARGETS else (target,)
    if leaks := [name for name in same if name in named]:
        raise Refusal(f"{some(leaks)} is the model's target. Remove it from `features`.")
    examples = _usable(clips.examples(features, target, infinite=True), target, {}, clips)
    flaws = _flaws(features, named, examples, target, clips)
    kept = {name: flaw for name, flaw in flaws.items() if name in named}
    left_out = {name: flaw for name, flaw in flaws.items() if name not in named}
    if empty := [name for name, flaw in kept.items() if flaw == "empty"]:
        raise Refusal(f"No training row has a number for {some(empty)}. Remove it from `features`.")
    if all(kept.get(name) == "constant" for name in features):
        raise Refusal(
            f"No feature varies in training ({some(features)}). List others under `features`."
        )
    if kept:
        warnings.append(f"These features are used only because they are listed: {_why(kept)}.")
    if left_out:
        is_used = [name not in left_out for name in features]
        features = np.compress(is_used, features).tolist()
        examples = replace(examples, rows=examples.rows.compress(is_used, axis=1))
        examples = _usable(examples, target, left_out, clips)
    # A backbone has channels that never fire, and a picture has no motion.
    dull = {name for name, flaw in flaws.items() if flaw == "constant" and name.startswith("nr_")}
    if surprises := {n: why for n, why in left_out.items() if n != target and n not in dull}:
        warnings.append(f"Left out, unless you name them under `features`: {_why(surprises)}.")
    is_gap = np.isnan(examples.rows)
    for corpus, rows in by_corpus(clips.corpora[examples.clip]).items():
        if absent := np.compress(is_gap[rows].mean(axis=0) > _GAPS, features).tolist():
            warnings.append(f"Many clips of {corpus} lack {some(absent)}. The median stands in.")
    return features, examples, left_out


def standard_error(clips: Clips, at: Codes) -> float:
    """The standard error of these clips' scores; 0 if they state no spread."""
    spread, ratings = clips.values(["mos_std_dev_unified", "n_ratings"], at=at).T
    return float(np.sqrt(np.nan_to_num(pd.Series(spread**2 / ratings).mean())))


def _why(causes: dict[str, str]) -> str:
    return some((f"{name} ({cause})" for name, cause in causes.items()), 12)


def _usable(examples: Examples, target: str, left_out: dict[str, str], clips: Clips) -> Examples:
    """The rows that have the target and any feature. Too little to fit a model on is refused."""
    if not examples.rows.shape[1]:
        passed_over = f", but for {_why(left_out)}" if left_out else ""
        raise Refusal(
            f"There is no feature to learn from{passed_over}. Give an entry under corpora "
            "`features` or `references`, or `clips` with measure: {no_reference: true}; or name "
            "the columns to use under the model's `features`."
        )
    is_usable = np.isfinite(examples.target) & ~np.isnan(examples.rows).all(axis=1)
    is_train = is_usable & ~clips.is_test[examples.clip]
    sources = len(np.unique(clips.sources[examples.clip[is_train]]))
    if is_train.sum() < MIN_ROWS or sources < MIN_SOURCES:
        raise Refusal(
            f"Outside the test split, {is_train.sum():,} {examples.unit} from {sources} sources "
            f"have features and '{target}'; a model needs {MIN_ROWS} from {MIN_SOURCES}. Add "
            "clips, or lower the test share under `splits`."
        )
    if np.ptp(examples.target[is_train]) == 0:
        raise Refusal(f"'{target}' is constant in training. Check the model's `target`.")
    return examples if is_usable.all() else examples.take(is_usable)


def _flaws(
    features: list[str], named: set[str | None], examples: Examples, target: str, clips: Clips
) -> dict[str, str]:
    """The features that are empty or constant in training, or give the answer in some corpus."""
    is_train, is_subjective = ~clips.is_test[examples.clip], target in SUBJECTIVE_TARGETS
    least, most = (
        extreme.reduce(examples.rows, where=is_train[:, None], initial=np.nan)
        for extreme in (np.fmin, np.fmax)
    )
    flaws = np.select([np.isnan(least), least == most], ["empty", "constant"], "").astype(object)
    words = {name: {*map(str.lower, _WORD.findall(name))} for name in (target, *features)}
    is_namesake = [words[target] <= words[name] and name not in named for name in features]
    flaws[is_namesake] = "named like the target"
    roles = (each for shard in clips.shards for each in shard.outcome.roles.items())
    votes = [header for header, role in roles if role in _VOTE_ROLES and is_subjective]
    flaws[np.isin(features, votes)] = "a column of scores in the labels"
    numbered = pd.Series(features).str.replace(r"\d+", "#", regex=True)
    series = [at for at in numbered.groupby(numbered).indices.values() if len(at) in _GRADES]

    is_unknown = ~np.isin(features, COLUMNS) & [not direction(name) for name in features]

    train = np.random.default_rng(0).permutation(np.flatnonzero(is_train))
    for corpus, own in by_corpus(clips.corpora[examples.clip[train]]).items():
        at = train[own[:_CHECKED_ROWS]]
        rows, scores = examples.rows[at].astype(np.float64), examples.target[at]
        if len(at) < MIN_ROWS or not np.ptp(scores):
            continue
        stated = SURE_NOISE * standard_error(clips, examples.clip[at]) / scores.std()
        noise = max(_SCORE_NOISE, stated) if is_subjective else _METRIC_NOISE
        is_copy = _is_linear_within(rows, scores, clips.sources[examples.clip[at]])
        for column in np.flatnonzero(flaws == ""):
            if is_copy[column] or _is_copy(rows[:, column], scores, noise):
                flaws[column] = f"so close to {target} that it may be a copy"
        if not is_subjective:
            continue
        _require_right_direction(corpus, features, rows, scores)
        step = np.diff(np.unique(scores)).min() / scores.std()
        noise = max(np.clip(step / 2, _SUM_NOISE, _SCORE_NOISE), stated)
        for members in series:
            counts = np.nan_to_num(rows[:, members])
            shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
            if not (counts % 1).any() and len(_parts(shares, scores, noise)):
                flaws[members] = "the number of votes for a grade"
        while True:  # `vmaf` and `mos - vmaf` add up to `mos`, but the metric is not to blame
            parts = np.flatnonzero(flaws == "")[_parts(rows[:, flaws == ""], scores, noise)]
            if not (guilty := [part for part in parts if not direction(features[part])]):
                break
            flaws[guilty] = f"one of several that add up to {target}"
        others = [at for at in np.flatnonzero(flaws == "") if is_unknown[at]]
        flaws[[at for at in others if _is_share(rows[:, at], scores)]] = "a share of the votes"
        if {*flaws} - {"", "empty", "constant"}:  # viewers' results are among the features
            for column in (at for at in others if abs(_plcc(rows[:, at], scores)) > _RARE_PLCC):
                flaws[column] = flaws[column] or f"close to {target}, beside others made from it"
    return {name: flaw for name, flaw in zip(features, flaws, strict=True) if flaw}


def _require_right_direction(
    corpus: str, features: list[str], rows: Matrix, scores: Floats
) -> None:
    """Refuse scores that go against every fidelity metric that clearly follows them."""
    agreements = {
        name: direction(name) * _plcc(values, scores)
        for name, values in zip(features, rows.T, strict=True)
        if direction(name)
    }
    clear = {name: plcc for name, plcc in agreements.items() if abs(plcc) >= _ALIKE_PLCC}
    if clear and max(clear.values()) < 0:
        raise Refusal(
            f"The scores of {corpus} fall as {some(clear)} improves. If they are differences, as "
            "DMOS is, add higher_is_better: false to its `scale`. Otherwise rename the feature."
        )


def _is_copy(values: Floats, target: Floats, noise: float) -> bool:
    """Whether one feature gives the target, wherever it has a value."""
    known = np.isfinite(values)
    distinct, counts = np.unique(values[known], return_counts=True)
    if 1 < counts.max(initial=0) < known.sum() / 2:  # the commonest value may stand for a gap
        others = known & (values != distinct[counts.argmax()])
        if _follows(values[others], target[others], noise):
            return True
    return _follows(values[known], target[known], noise)


def _plcc(values: Floats, target: Floats) -> float:
    """The PLCC where a feature has values; 0 if it has few."""
    known = np.isfinite(values)
    return correlation(values[known], target[known]) if known.sum() >= MIN_ROWS else 0


def _is_share(values: Floats, target: Floats) -> bool:
    """Whether a feature follows the target, and is so many of a panel's votes, as 7 of 18."""
    distinct = np.unique(values[np.isfinite(values)])
    if not (MIN_ROWS <= len(distinct) <= _PANELS[-1] and 0 <= distinct[0] <= distinct[-1] <= 100):
        return False
    if distinct[-1] > 1 and not (distinct % 1).any() and np.gcd.reduce(distinct.astype(int)) > 1:
        return False  # a setting, such as a quality of 10, 20, 30
    counts = np.outer(_PANELS, distinct / (100 if distinct[-1] > 1 else 1))
    is_whole = np.abs(counts - counts.round()).max(axis=1) < _OFF_WHOLE
    is_whole &= np.diff(counts.round()).all(axis=1)
    return is_whole.any() and abs(_plcc(values, target)) >= _ALIKE_PLCC


def _follows(values: Floats, target: Floats, noise: float) -> bool:
    """Whether finite values give the target within `noise`, through a line, a curve or steps."""
    if len(values) < MIN_ROWS or abs(plcc := correlation(values, target)) < _ALIKE_PLCC:
        return False
    # Rounded scores never fall as the scores rise, however close these lie to a boundary.
    order = np.lexsort([-plcc * values, target])
    steps, scores = plcc * values[order], target[order] / target.std()
    if (np.diff(steps) >= 0).all():
        above = np.append(scores, np.inf)[np.searchsorted(steps, steps, "right")]
        if np.sum(above - scores < _BOUNDARY * noise) >= MIN_ROWS:
            return True
    # A good metric may rank a few clips without a fault, so ranks must tell apart 1 / `noise`.
    has_order = len(np.unique(target)) > 2 / noise
    srocc = abs(correlation(ranks(values), ranks(target))) if has_order else 0
    return 1 - max(abs(plcc), srocc) ** 2 < noise**2


def _is_linear_within(rows: Matrix, target: Floats, sources: Codes) -> np.ndarray:
    """Which features are the target on a scale of each source's own, such as a z-score or DMOS."""
    left, total, freedom = np.zeros(rows.shape[1]), 0.0, 0
    for at in pd.Series(sources).groupby(sources).indices.values():
        if len(at) > 2:  # a line fits any two clips
            x, y = np.nan_to_num(rows[at], posinf=0, neginf=0), target[at]
            x, y = x - x.mean(axis=0), y - y.mean()
            left += y @ y - (y @ x) ** 2 / (x * x).sum(axis=0).clip(np.finfo(float).tiny)
            total, freedom = total + y @ y, freedom + len(at) - 2
    return (left < _WITHIN_NOISE**2 * total) & (freedom >= MIN_ROWS)


def _parts(rows: Matrix, target: Floats, noise: float) -> Codes:
    """The features whose weighted sum gives the target within `noise`, if there are any.

    This is forward selection. Each feature must gain more than the best of as many random columns
    would (the extended BIC), or enough columns would fit anything.
    """
    masked = np.ma.masked_invalid(rows)
    standard = (masked - masked.mean(axis=0)) / masked.std(axis=0)
    # A rater's missing vote is best guessed from the other columns that have gaps.
    guesses = standard[:, masked.count(axis=0) < len(rows)].mean(axis=1).filled(0)
    columns = np.where(standard.mask, guesses[:, None], standard.data)
    columns, scores = columns - columns.mean(axis=0), (target - target.mean()) / target.std()
    (count, width), basis = rows.shape, np.empty((len(rows), 0))
    price = np.log(count) + 2 * np.log(max(width, 1))
    lengths, rest, order, costs = (columns**2).sum(axis=0), scores, list[int](), [0.0]
    while len(order) < min(width, count // 2, np.argmin(costs) + _PATIENCE):
        gains = (rest @ columns) ** 2 / np.where(lengths > _ROUNDING * count, lengths, np.inf)
        if not gains.any():
            break
        order.append(int(gains.argmax()))
        axis = columns[:, order[-1]] - basis @ (columns[:, order[-1]] @ basis)
        axis /= np.linalg.norm(axis)
        basis, lengths = np.column_stack([basis, axis]), lengths - (axis @ columns) ** 2
        rest = rest - axis * (axis @ rest)
        penalty = price * np.sum(1 / (count - 1 - np.arange(len(order))))
        costs.append(np.log(np.mean(rest**2) + _ROUNDING) + penalty)
    chosen = np.array(order[: np.argmin(costs)], np.intp)
    inverse = np.linalg.pinv(columns[:, chosen])
    weights = inverse @ scores
    left = np.sum((scores - columns[:, chosen] @ weights) ** 2) / (count - 1 - len(chosen))
    # A feature that was chosen early may add nothing once the others are in.
    is_needed = weights**2 > price * (left + _ROUNDING) * (inverse**2).sum(axis=1)
    return chosen[is_needed & (left < noise**2)]
