"""`evaluation_<name>`: predictors against people, and against each other."""

from mos_pipeline.evaluation.judging import judge
from mos_pipeline.evaluation.outcome import EvaluationOutcome
from mos_pipeline.manifest import Evaluation
from mos_pipeline.steps.modelling.upstream import upstream_clips, upstream_model
from mos_pipeline.store.step import Work
from mos_pipeline.store.writers.tables import describe_frame, write_csv

_SHOWN = ("predictor", "n", "plcc", "srocc", "krocc", "rmse", "rmse_low", "rmse_high")


def compute(work: Work, name: str, evaluation: Evaluation, built: list[str]) -> EvaluationOutcome:
    """`built` names the predictors that are under `models`."""
    models = {each: upstream_model(work, each) for each in built}
    board, outcome = judge(evaluation, upstream_clips(work), work.inputs, models)
    write_csv(work.stage(f"evaluation/{name}.csv"), board.scores)
    write_csv(work.stage(f"evaluation/{name}_pairs.csv"), board.pairs)
    outcome.tables["leaderboard"] = [{k: row[k] for k in _SHOWN} for row in outcome.leaderboard]
    return describe_frame(board.scores, outcome)
