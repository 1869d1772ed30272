"""Everything that touches Dagster: assets, checks, sensors, the schedule and the executor."""

from mos_pipeline.orchestration.factory import build_definitions

__all__ = ["build_definitions"]
