"""Each study's importance table, and its refits if it has subsets."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from mos_pipeline.base.outcome import Outcome, Records
from mos_pipeline.importance.viewers import UnifiedCorpus
from mos_pipeline.manifest import Manifest, Study, identifier
from mos_pipeline.report import charts
from mos_pipeline.steps.corpus import DECISIONS, UNIFIED, UNIFIED_PARQUET
from mos_pipeline.store.build import Step, Work
from mos_pipeline.store.formats import describe_frame, write_csv

_SUBSET_COLUMNS = "subset plcc srocc rmse plcc_change plcc_change_low plcc_change_high"


def step_names(name: str) -> tuple[str, str]:
    return f"importance_{identifier(name)}", f"subsets_{identifier(name)}"


def steps(manifest: Manifest) -> Iterator[Step]:
    for name, study in manifest.studies.items():
        importance, subsets = step_names(name)
        deps = (UNIFIED,) if study.target == "mos" else ()
        yield Step(
            importance,
            "importance",
            f"How much the model of {name} relies on each feature, by shuffling it.",
            partial(_importance, name, study),
            check="baseline_is_sound",
            settings=[name, study.model_dump(exclude={"subsets"})],
            deps=deps,
        )
        if study.subsets:
            yield Step(
                subsets,
                "importance",
                f"What a small refitted model loses with each feature subset of {name}.",
                partial(_subsets, name, study),
                check="subsets_can_be_fitted",
                settings=[name, study.model_dump(exclude={"groups", "repeats", "diagnostics"})],
                deps=deps,
            )


def _corpus(work: Work) -> UnifiedCorpus | None:
    files = map(work.published, (UNIFIED_PARQUET, DECISIONS))
    return UnifiedCorpus(*files) if UNIFIED in work.upstream else None


def _importance(name: str, study: Study, work: Work) -> Outcome:
    from mos_pipeline.importance.markdown import importance_page
    from mos_pipeline.importance.study import run_study

    result = run_study(study, work.inputs, _corpus(work))
    outcome = result.outcome
    write_csv(work.stage(f"importance/{name}.csv"), result.features)
    work.stage(f"importance/{name}.md").write_text(importance_page(name, result), encoding="utf-8")
    outcome.tables["ranking"] = _shown(result.features)
    if result.groups is not None:
        write_csv(work.stage(f"importance/{name}_groups.csv"), result.groups)
        outcome.tables["groups"] = _shown(result.groups)
    if "unmatched" in outcome.data:
        unmatched = pd.DataFrame({"clip": outcome.data.pop("unmatched")})
        write_csv(work.stage(f"importance/unmatched/{name}.csv"), unmatched)
    outcome.charts["ranked_features"] = charts.importance(outcome.tables["ranking"])
    return describe_frame(result.features, outcome)


def _subsets(name: str, study: Study, work: Work) -> Outcome:
    from mos_pipeline.importance.sample import draw_sample
    from mos_pipeline.training.subsets import compare_subsets

    outcome = Outcome()
    sample = draw_sample(study, work.inputs, _corpus(work), outcome)
    outcome.warnings.clear()  # the importance asset gives the same ones
    outcome.data.clear()
    table = compare_subsets(study, sample, outcome)
    write_csv(work.stage(f"importance/{name}_subsets.csv"), table)
    outcome.tables["subsets"] = table[_SUBSET_COLUMNS.split()].to_dict("records")
    return describe_frame(table, outcome)


def _shown(table: pd.DataFrame) -> Records:
    return table.drop(columns="baseline_plcc").to_dict("records")
