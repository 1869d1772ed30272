"""From `models`, `evaluations`, `studies` and `exports` to their steps."""

from collections.abc import Iterable, Iterator

from mos_pipeline.manifest import PEOPLE, Manifest, Study
from mos_pipeline.steps import names
from mos_pipeline.steps.names import step_name
from mos_pipeline.store.step import Check, Step

_HERE = "mos_pipeline.steps.modelling"
_EXPORTS = {
    "huggingface": "The training set as a folder that Hugging Face's load_dataset opens.",
    "dover": "Each split's videos and scores, as the lists that DOVER and FAST-VQA read.",
}


def modelling_steps(manifest: Manifest, shards: tuple[str, ...]) -> Iterator[Step]:
    """`shards` are the steps that give each entry's rows and features."""
    labels = (names.UNIFIED, *([names.TRAINING_SET] if manifest.has_training_set else []))
    joined = (*shards, names.SPLITS, *labels)

    def models(used: Iterable[str]) -> tuple[str, ...]:
        return tuple(step_name("model", name) for name in used if name in manifest.models)

    for name, recipe in manifest.models.items():
        yield Step(
            step_name("model", name),
            "models",
            f"A small regressor for {recipe.target}, fitted without test rows, as an ONNX file.",
            f"{_HERE}.model",
            {"name": name, "recipe": recipe},
            deps=joined,
            check=Check("export_equals_the_fit", "The ONNX file predicts as the fitted model."),
            kinds=("scikitlearn", "onnx"),
        )
    for name, evaluation in manifest.evaluations.items():
        built = [each for each in evaluation.names if each in manifest.models]
        yield Step(
            step_name("evaluation", name),
            "evaluation",
            f"How well the predictors of {name} agree with people, and which is really ahead.",
            f"{_HERE}.evaluation",
            {"name": name, "evaluation": evaluation, "built": built},
            deps=joined + models(built),
            check=Check("predictors_can_be_judged", "Each varies, over enough of the same clips."),
            kinds=("scipy", "csv"),
        )
    for name, study in manifest.studies.items():
        deps = labels if study.table else joined
        yield from _study(name, study, manifest, deps, models([study.model]))
    for form in manifest.exports:
        yield Step(
            step_name("export", form),
            "exports",
            _EXPORTS[form],
            f"{_HERE}.export",
            {"form": form},
            deps=labels if form == "dover" else joined,
            kinds=("huggingface", "parquet") if form == "huggingface" else ("csv",),
            is_placed=True,
        )


def _study(
    name: str, study: Study, manifest: Manifest, corpus: tuple[str, ...], model: tuple[str, ...]
) -> Iterator[Step]:
    if model:
        target = study.target if "target" in study.model_fields_set else None
        target = target or manifest.models[study.model].target
        study = study.model_copy(update={"target": target, "split": "test"})
    needs_corpus = not study.table or study.split or study.target in PEOPLE
    settings = {"name": name, "is_built": bool(model)}
    yield Step(
        step_name("importance", name),
        "importance",
        f"How much the model of {name} relies on each feature, by shuffling it.",
        f"{_HERE}.importance",
        settings | {"study": study.model_copy(update={"subsets": {}})},
        deps=corpus + model if needs_corpus else (),
        check=Check("baseline_is_sound", "The model loads, and predicts its target."),
        kinds=("onnx", "csv"),
    )
    if study.subsets:
        yield Step(
            step_name("subsets", name),
            "importance",
            f"What a small refitted model loses with each feature subset of {name}.",
            f"{_HERE}.subsets",
            settings | {"study": study.model_copy(update={"groups": {}, "repeats": 1})},
            # A refit must know the test clips, in order to keep them out.
            deps=corpus + model if needs_corpus or manifest.splits else (),
            check=Check("subsets_can_be_fitted", "The subsets name features with enough rows."),
            kinds=("scikitlearn", "csv"),
        )
