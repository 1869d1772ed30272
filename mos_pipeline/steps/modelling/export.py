"""`export_huggingface` and `export_dover`: the training set as trainers load it."""

from mos_pipeline.base.outcome import Outcome
from mos_pipeline.steps.modelling.upstream import upstream_clips
from mos_pipeline.store.step import Work
from mos_pipeline.training.exports import export_dover, export_hugging_face


def compute(work: Work, form: str) -> Outcome:
    """Write the folder `export/<form>`."""
    write = export_dover if form == "dover" else export_hugging_face
    return write(
        upstream_clips(work), work.inputs.folder, lambda name: work.stage(f"export/{form}/{name}")
    )
