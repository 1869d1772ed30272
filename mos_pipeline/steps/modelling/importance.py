"""`importance_<study>`: a model's features, ranked."""

import pandas as pd

from mos_pipeline.base.outcome import Records
from mos_pipeline.importance.markdown import importance_page
from mos_pipeline.importance.outcome import StudyOutcome
from mos_pipeline.importance.study import run_study
from mos_pipeline.manifest import Study
from mos_pipeline.steps.modelling.upstream import upstream_of_study
from mos_pipeline.store.step import Work
from mos_pipeline.store.writers.tables import describe_frame, write_csv


def compute(work: Work, name: str, study: Study, is_built: bool) -> StudyOutcome:
    """Run the study, and write its tables and page."""
    result = run_study(study, work.inputs, *upstream_of_study(work, study, is_built))
    outcome = result.outcome
    write_csv(work.stage(f"importance/{name}.csv"), result.features)
    work.stage(f"importance/{name}.md").write_text(importance_page(name, result), encoding="utf-8")
    outcome.tables["ranking"] = _shown(result.features)
    if result.groups is not None:
        write_csv(work.stage(f"importance/{name}_groups.csv"), result.groups)
        outcome.tables["groups"] = _shown(result.groups)
    if outcome.unmatched is not None:
        unmatched = pd.DataFrame({"clip": outcome.unmatched})
        write_csv(work.stage(f"importance/unmatched/{name}.csv"), unmatched)
    return describe_frame(result.features, outcome)


def _shown(table: pd.DataFrame) -> Records:
    return table.drop(columns="baseline_plcc").to_dict("records")
