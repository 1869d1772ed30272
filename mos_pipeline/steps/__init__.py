"""The pipeline's steps: what each reads, computes and publishes. Nothing here knows Dagster.

Steps import their heavy libraries when they compute, so that a run pays only for what it does.
"""

from mos_pipeline.steps.plan import materialize, plan, run_step

__all__ = ["materialize", "plan", "run_step"]
