"""From the manifest to its steps, and running them."""

from collections.abc import Mapping

from mos_pipeline.base.outcome import Outcome
from mos_pipeline.manifest import Manifest, load_manifest
from mos_pipeline.steps import corpus, studies, training
from mos_pipeline.store.build import Built, Folders, Step, Work, build
from mos_pipeline.store.outputs import Outputs

REPORT = "report"


def plan(manifest: Manifest) -> dict[str, Step]:
    """Every step by name, each after those that it depends on."""
    steps = [*corpus.steps(manifest), *training.steps(manifest), *studies.steps(manifest)]
    steps.append(_report(manifest, tuple(step.name for step in steps)))
    return {step.name: step for step in steps}


def run_step(
    name: str, steps: Mapping[str, Step], folders: Folders, *, force: bool = False
) -> Built:
    built = build(steps[name], folders, force=force)
    # Only now do the published files no longer hold anything of an entry that was removed.
    if name in (corpus.UNIFIED, REPORT):
        Outputs(folders.out).retire_all_but(steps)
    return built


def materialize(folders: Folders, *, force: bool = False) -> dict[str, Built]:
    """Run every step in this process, without Dagster, and stop at the first refusal."""
    steps = plan(load_manifest(folders.data))
    return {name: run_step(name, steps, folders, force=force) for name in steps}


def _report(manifest: Manifest, deps: tuple[str, ...]) -> Step:
    def compute(work: Work) -> Outcome:
        from mos_pipeline.report.page import render_page

        page = render_page(
            work.upstream,
            {name: corpus.shard_step(name) for name in manifest.corpora},
            {name: studies.step_names(name) for name in manifest.studies},
        )
        work.stage("report.html").write_text(page, encoding="utf-8")
        return Outcome(rows=1)

    description = "One self-contained page for people: warnings, audit, drops, splits, importance."
    entries = [*manifest.corpora, *manifest.studies]
    return Step(REPORT, "report", description, compute, settings=entries, deps=deps)
