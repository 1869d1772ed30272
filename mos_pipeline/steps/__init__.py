"""The pipeline's steps: what each reads, computes and publishes. Nothing here knows Dagster.

`plan` lists the steps, `running` brings them up to date, and each is computed by a module here.
"""

from mos_pipeline.steps.running import materialize

__all__ = ["materialize"]
