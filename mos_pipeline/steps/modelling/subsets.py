"""`subsets_<study>`: what a refitted model loses with fewer features."""

from mos_pipeline.importance.outcome import StudyOutcome
from mos_pipeline.importance.sample import draw_sample
from mos_pipeline.manifest import Study
from mos_pipeline.steps.modelling.upstream import upstream_of_study
from mos_pipeline.store.step import Work
from mos_pipeline.store.writers.tables import describe_frame, write_csv
from mos_pipeline.training.subsets import compare_subsets

_SHOWN = "subset plcc srocc rmse plcc_change plcc_change_low plcc_change_high"


def compute(work: Work, name: str, study: Study, is_built: bool) -> StudyOutcome:
    """Refit on all features and on each subset."""
    outcome = StudyOutcome()
    clips, built = upstream_of_study(work, study, is_built)
    sample = draw_sample(study, work.inputs, outcome, clips, built, for_fitting=True)
    outcome.warnings.clear()  # the importance asset gives the same ones
    table = compare_subsets(study, sample, outcome)
    write_csv(work.stage(f"importance/{name}_subsets.csv"), table)
    outcome.tables["subsets"] = table[_SHOWN.split()].to_dict("records")
    return describe_frame(table, outcome)
