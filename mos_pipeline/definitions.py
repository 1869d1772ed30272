"""What Dagster loads: the assets that the manifest in `MOS_PIPELINE_DATA` describes."""

from mos_pipeline.base.loading import permanent_objects

with permanent_objects():
    from mos_pipeline.orchestration import build_definitions

    defs = build_definitions()
