"""`subsets_<study>`: what a refitted model loses with fewer features."""

from mos_pipeline.base.outcome import Outcome
from mos_pipeline.importance.sample import draw_sample
from mos_pipeline.manifest import Study
from mos_pipeline.steps.importance import upstream_corpus
from mos_pipeline.store.formats import describe_frame, write_csv
from mos_pipeline.store.step import Work
from mos_pipeline.training.subsets import compare_subsets

_SHOWN = "subset plcc srocc rmse plcc_change plcc_change_low plcc_change_high"


def compute(work: Work, name: str, study: Study) -> Outcome:
    """Refit on all features and on each subset."""
    outcome = Outcome()
    sample = draw_sample(study, work.inputs, upstream_corpus(work), outcome)
    outcome.warnings.clear()  # the importance asset gives the same ones
    outcome.tables.pop("unmatched", None)
    table = compare_subsets(study, sample, outcome)
    write_csv(work.stage(f"importance/{name}_subsets.csv"), table)
    outcome.tables["subsets"] = table[_SHOWN.split()].to_dict("records")
    return describe_frame(table, outcome)
