"""The definitions: assets from the manifest, the nightly schedule, and the executor."""

import os

import dagster as dg

from mos_pipeline.base.errors import Refusal
from mos_pipeline.manifest import MANIFEST_NAME, Schedule, load_manifest
from mos_pipeline.orchestration.assets import GRAPH_TAG, Build, graph_of, refusing_asset, step_asset
from mos_pipeline.steps.plan import plan
from mos_pipeline.store.build import Folders

JOB = "all_assets"
_BROKER = "MOS_PIPELINE_CELERY_BROKER"
_UNFINISHED = [
    dg.DagsterRunStatus.QUEUED,
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
    dg.DagsterRunStatus.CANCELING,
]


def build_definitions() -> dg.Definitions:
    try:
        folders = Folders.from_environment()
        manifest = load_manifest(folders.data)
        schedule = _nightly(manifest.schedule)
        steps = plan(manifest)
        assets = [step_asset(step, folders) for step in steps.values()]
    except Refusal as refusal:
        # Raising here would bury the message in a traceback, and silently stop the schedule.
        schedule, steps, assets = _nightly(Schedule()), {}, [refusing_asset(refusal)]
    job = dg.define_asset_job(
        JOB, description="Bring every asset up to date.", run_tags={GRAPH_TAG: graph_of(steps)}
    )
    return dg.Definitions(
        assets=assets,
        jobs=[job],
        schedules=[schedule],
        resources={"build": Build()},
        executor=_executor(),
    )


def _nightly(settings: Schedule) -> dg.ScheduleDefinition:
    def request(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if context.instance.get_runs_count(dg.RunsFilter(job_name=JOB, statuses=_UNFINISHED)):
            return dg.SkipReason("The previous run has not finished.")
        return dg.RunRequest()

    try:
        return dg.ScheduleDefinition(
            name="nightly",
            job_name=JOB,
            cron_schedule=settings.cron,
            execution_timezone=settings.timezone,
            execution_fn=request,
            description="Rebuilds what changed, and repairs what is missing or damaged.",
        )
    except dg.DagsterInvalidDefinitionError:
        raise Refusal(
            f"{MANIFEST_NAME}, schedule.cron: '{settings.cron}' is not a cron expression. Give "
            'minute (0-59), hour (0-23), day, month and weekday, as in "0 2 * * *".'
        ) from None


def _executor() -> dg.ExecutorDefinition:
    if os.environ.get(_BROKER):
        from dagster_celery import celery_executor

        return celery_executor.configured({"broker": {"env": _BROKER}, "backend": {"env": _BROKER}})
    # In one process unless the run config says otherwise: starting one per step costs seconds.
    return dg.multi_or_in_process_executor.configured(
        lambda config: config or {"in_process": {}},
        config_schema=dg.Field(dg.Permissive(), default_value={}),
    )
