"""What Dagster loads: the assets that the manifest in `MOS_PIPELINE_DATA` describes."""

from mos_pipeline.orchestration import build_definitions

defs = build_definitions()
