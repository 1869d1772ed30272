"""The corpus and the built models, as the steps that follow them see them."""

from mos_pipeline.corpus.examples import Clips
from mos_pipeline.importance.subject import Subject
from mos_pipeline.manifest import Study
from mos_pipeline.models.card import Card
from mos_pipeline.models.model import Model
from mos_pipeline.steps import names
from mos_pipeline.steps.corpus.shards import upstream_shards
from mos_pipeline.store.files.local import LocalFile
from mos_pipeline.store.step import Work
from mos_pipeline.training.fitting.outcome import ModelOutcome


def upstream_clips(work: Work) -> Clips:
    """The corpus, with whatever sources, splits and features are among the dependencies."""
    table = names.TRAINING_PARQUET if names.TRAINING_SET in work.upstream else names.UNIFIED_PARQUET
    decisions, assignments = map(work.published, (names.DECISIONS, names.ASSIGNMENTS))
    return Clips(work.published(table), decisions, assignments, upstream_shards(work))


def upstream_model(work: Work, name: str) -> Subject:
    """A model under `models`."""
    card = work.outcome(names.step_name("model", name), ModelOutcome).card
    source = LocalFile.at(work.published(names.model_file(name)), name)
    model = Model(source, work.inputs, card.features, {})
    return Subject(model, Card(name, card.features, {}, False), card.target, card.missing_values)


def upstream_of_study(
    work: Work, study: Study, is_built: bool
) -> tuple[Clips | None, Subject | None]:
    """The corpus and the built model, each if the study needs it."""
    clips = upstream_clips(work) if work.upstream else None
    return clips, upstream_model(work, study.model) if is_built else None
