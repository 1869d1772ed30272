"""The rows that a study looks at, with the model that scores them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mos_pipeline.base.errors import Refusal, did_you_mean, some
from mos_pipeline.base.outcome import Outcome
from mos_pipeline.base.statistics import Codes, Floats, Matrix
from mos_pipeline.features.frames import Frames, read_frames
from mos_pipeline.importance.viewers import UnifiedCorpus, join_viewers
from mos_pipeline.manifest import Study
from mos_pipeline.models.card import Card, read_card
from mos_pipeline.models.model import Model
from mos_pipeline.store.inputs import Inputs

MIN_ROWS = 30
_NOTABLE_GAPS = 0.05


@dataclass(frozen=True)
class Sample:
    model: Model
    card: Card
    rows: Matrix  # as the table has them, in the order of the model's columns
    target: Floats
    clusters: Codes  # rows of one cluster are not independent of each other
    cluster_name: str

    def positions(self, key: str, sets: Mapping[str, Sequence[str]]) -> dict[str, list[int]]:
        """The columns of each named set of features."""
        columns = self.model.columns
        for name, features in sets.items():
            for stranger in (feature for feature in features if feature not in columns):
                raise Refusal(
                    f"{key}.{name}: '{stranger}' is not a feature of {self.model.name}."
                    f"{did_you_mean(stranger, columns)} Choose from {some(columns, 30)}."
                )
        return {name: list(map(columns.index, features)) for name, features in sets.items()}


def draw_sample(
    study: Study, inputs: Inputs, corpus: UnifiedCorpus | None, outcome: Outcome
) -> Sample:
    """Load the model and table, and sample the usable rows. Counts are added to `outcome`."""
    source, *others = inputs.require([study.model], "Correct the study's model.")
    if others:
        raise Refusal(f"{study.model} matches several files. Give each model a study of its own.")
    card = read_card(source, study.features, inputs, study.standardize)
    model = Model(source, inputs, card.features, study.inputs, study.output)
    tables = inputs.require(study.table, "Correct the study's table.")
    numeric = model.columns if corpus else [*model.columns, study.target]
    frames = read_frames(tables, numeric, study, model.dtype)
    outcome.counters |= {
        "rows_in": frames.rows_in,
        "dropped_non_finite": frames.rows_in - len(frames.values),
    }
    outcome.tables["columns_taken"] = [
        {"field": field, "column": column} for field, column in frames.columns_taken.items()
    ]
    if gaps := _describe_gaps(frames):
        outcome.warnings.append(gaps)
    if corpus and len(frames.values):
        frames = join_viewers(frames, corpus, inputs.scratch, outcome)

    usable = len(frames.values)
    size = usable if study.sample == "all" else min(study.sample, usable)
    if size < MIN_ROWS:
        unit = "rated clips" if corpus else "rows"
        raise Refusal(
            f"{some(table.name for table in tables)} gives {size} {unit} to study, and at least "
            f"{MIN_ROWS} are needed. {gaps or 'Add rows, or raise `sample`.'}"
        )
    chosen = np.random.default_rng(study.seed).choice(usable, size, replace=False)
    outcome.counters["rows_used"] = size
    values = frames.values.take(chosen, axis=0)
    rows = np.ascontiguousarray(values[:, :-1], model.dtype)
    return Sample(model, card, rows, values[:, -1].astype(np.float64), *_clusters(frames, chosen))


def _describe_gaps(frames: Frames) -> str:
    """Leaving many rows out can change a ranking, so it is worth a warning."""
    left_out = frames.rows_in - len(frames.values)
    if left_out <= _NOTABLE_GAPS * frames.rows_in:
        return ""
    columns = some(f"{name} in {rows:,}" for name, rows in frames.gaps.most_common() if rows)
    cause = f"they have no finite number for {columns}" if columns else "they are unreadable"
    return f"{left_out:,} of {frames.rows_in:,} rows are left out, because {cause}."


def _clusters(frames: Frames, chosen: Codes) -> tuple[Codes, str]:
    """Each row's content if there are several, else its clip if there are several, else itself."""
    clusters, name = np.arange(len(chosen)), "rows"
    for role in ("clip", "content"):
        if role in frames.labels:
            codes = np.asarray(frames.labels[role].indices.take(chosen).fill_null(-1), np.intp)
            if np.ptp(codes) > 0:
                clusters = np.where(codes >= 0, codes, codes.max() + 1 + clusters)
                name = f"{role}s" if codes.min() >= 0 else f"{role}s, or {name} that have none"
    return clusters, name
