import dagster as dg
import pytest

from mos_pipeline.orchestration import build_definitions


@pytest.fixture
def load(project, monkeypatch):
    monkeypatch.setenv("MOS_PIPELINE_DATA", str(project.data))
    monkeypatch.setenv("MOS_PIPELINE_OUT", str(project.out))
    return build_definitions


def execute(definitions, *steps, instance=None, **config):
    """Run these steps, or all."""
    return definitions.resolve_job_def("all_assets").execute_in_process(
        raise_on_error=False,
        run_config=config,
        instance=instance,
        asset_selection=[dg.AssetKey(step) for step in steps] or None,
    )
