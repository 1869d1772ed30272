"""Any step as a Dagster asset with its checks."""

import logging
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import dagster as dg

from mos_pipeline.base.errors import Refusal
from mos_pipeline.base.parallel import log
from mos_pipeline.base.text import markdown_text
from mos_pipeline.orchestration.closing import closing_words
from mos_pipeline.orchestration.metadata import metadata_of
from mos_pipeline.steps.running import Run
from mos_pipeline.store.build import Built, Folders
from mos_pipeline.store.seals import fingerprint
from mos_pipeline.store.step import Step

NO_WARNINGS = "no_warnings"
GRAPH_TAG = "mos_pipeline/graph"
Events = Iterator[dg.AssetCheckResult | dg.MaterializeResult[None]]


class Build(dg.ConfigurableResource[None]):
    """Settings for one run."""

    force: bool = False

    @property
    def is_forced(self) -> bool:
        asked = os.environ.get("MOS_PIPELINE_FORCE", "")
        return self.force or asked.lower() in ("1", "true", "yes")

    def teardown_after_execution(self, context: dg.InitResourceContext) -> None:
        _show_tracebacks()


def graph_of(steps: Iterable[str]) -> str:
    return fingerprint(sorted(steps))


def step_asset(step: Step, folders: Folders) -> dg.AssetsDefinition:
    """The step always runs and reports. Only its computation is skipped, when nothing changed."""

    @dg.asset(
        name=step.name,
        group_name=step.group,
        description=step.description,
        deps=step.deps,
        code_version=step.code_version,
        kinds=set(step.kinds),
        check_specs=_check_specs(step.name, step.check.name) if step.check else [],
    )
    def asset(context: dg.AssetExecutionContext, build: Build) -> Events:
        _show_tracebacks()
        try:
            with _logging_to(context.log):
                built = _run_as_now_written(step, folders, context.run.tags, force=build.is_forced)
        except Refusal as refusal:
            if step.check:
                yield _verdict(step.check.name, [str(refusal)], dg.AssetCheckSeverity.ERROR)
            closing_words.refused(step.name, refusal)
            raise _failure(refusal) from None
        closing_words.built(step.name, built, folders)
        warned = _verdict(NO_WARNINGS, built.outcome.warnings, dg.AssetCheckSeverity.WARN)
        yield dg.MaterializeResult(
            metadata=metadata_of(built, folders),
            data_version=dg.DataVersion(built.receipt.version),
            check_results=[_verdict(step.check.name, [], dg.AssetCheckSeverity.ERROR), warned]
            if step.check
            else [],
        )

    return asset


def _check_specs(asset: str, check: str) -> list[dg.AssetCheckSpec]:
    return [
        dg.AssetCheckSpec(check, asset=asset, blocking=True, description="Run before publishing."),
        dg.AssetCheckSpec(NO_WARNINGS, asset=asset, description="Nothing needs a look."),
    ]


def _verdict(
    check: str, findings: list[str], severity: dg.AssetCheckSeverity
) -> dg.AssetCheckResult:
    listed = "".join(f"- {markdown_text(text)}\n" for text in findings)
    metadata = {"findings": dg.MetadataValue.md(listed)} if findings else {}
    return dg.AssetCheckResult(
        check_name=check, passed=not findings, severity=severity, metadata=metadata
    )


def refusing_asset(refusal: Refusal) -> dg.AssetsDefinition:
    """Stands in for all assets while the manifest cannot be read."""
    closing_words.refused("manifest", refusal)

    @dg.asset(description=f"{markdown_text(refusal)} Then reload the definitions.")
    def manifest(build: Build) -> None:
        raise _failure(refusal)

    return manifest


def _failure(refusal: Refusal) -> dg.Failure:
    """A failure that Dagster logs without twenty lines of its own stack."""
    sys.tracebacklimit = 0
    return dg.Failure(str(refusal), allow_retries=False)


def _show_tracebacks() -> None:
    vars(sys).pop("tracebacklimit", None)


def _run_as_now_written(
    step: Step, folders: Folders, tags: Mapping[str, str], *, force: bool
) -> Built:
    """A worker, or the daemon that launched the run, may have loaded an older manifest."""
    run = Run(folders)
    steps = run.steps
    is_known = step.name in steps and set(steps[step.name].deps) == set(step.deps)
    if not is_known or tags.get(GRAPH_TAG) not in (None, graph_of(steps)):
        raise Refusal(
            "The manifest's entries have changed since these assets were loaded. Reload the "
            "definitions, restart any Celery workers, and run again."
        )
    return run.build(step.name, force=force)


@contextmanager
def _logging_to(run_log: logging.Logger) -> Iterator[None]:
    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            run_log.info(record.getMessage())

    handler = Forward()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
