"""`model_<name>`: an ONNX file, its JSON and its scores."""

from mos_pipeline.manifest import Recipe
from mos_pipeline.steps.modelling.upstream import upstream_clips
from mos_pipeline.steps.names import model_file
from mos_pipeline.store.step import Work
from mos_pipeline.store.writers.tables import describe_frame, write_csv
from mos_pipeline.training.fitting.model import train
from mos_pipeline.training.fitting.outcome import ModelOutcome


def compute(work: Work, name: str, recipe: Recipe) -> ModelOutcome:
    """Fit, check and score the model."""
    trained = train(recipe, upstream_clips(work))
    card = trained.outcome.card.model_dump_json(indent=2)
    work.stage(model_file(name)).write_bytes(trained.onnx)
    work.stage(f"models/{name}.json").write_text(card + "\n", encoding="utf-8")
    write_csv(work.stage(f"models/{name}_scores.csv"), trained.scores)
    trained.outcome.tables["scores"] = trained.scores.to_dict("records")
    return describe_frame(trained.scores, trained.outcome)
