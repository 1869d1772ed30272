"""What an evaluation's step tells the report."""

from pydantic import BaseModel

from mos_pipeline.base.outcome import Outcome, Records


class Scatter(BaseModel):
    """A few hundred of the judged clips, the same for every predictor."""

    corpora: list[str]
    scores: list[float]
    raw: dict[str, list[float]]  # by predictor, in its own units
    mapped: dict[str, list[float]]  # after the pooled mapping; against `raw`, its curve


class EvaluationOutcome(Outcome):
    """Predictors against people."""

    verdict: str  # who is really ahead, in a sentence
    rows_used: str  # which clips were judged, in a sentence
    target: str
    leaderboard: Records  # the CSV's rows for "all", the lowest RMSE first
    by_corpus: Records  # its other rows
    pairs: Records  # the pairs' rows for "all"
    lower_is_better: list[str]
    scatter: Scatter
