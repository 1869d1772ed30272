import subprocess
import sys

import dagster as dg
import pytest

from mos_pipeline.ingest.schema import AUDIT
from mos_pipeline.orchestration import assets, build_definitions
from mos_pipeline.orchestration.closing import ClosingWords
from mos_pipeline_tests.importance.graphs import NAMES
from mos_pipeline_tests.project import BIN, ROOT, clips


@pytest.fixture
def load(project, monkeypatch):
    monkeypatch.setenv("MOS_PIPELINE_DATA", str(project.data))
    monkeypatch.setenv("MOS_PIPELINE_OUT", str(project.out))
    monkeypatch.setattr(assets, "closing_words", ClosingWords())  # or they follow pytest's own
    return build_definitions


def execute(definitions, **config):
    job = definitions.resolve_job_def("all_assets")
    return job.execute_in_process(raise_on_error=False, run_config=config)


def metadata(result, step):
    [event] = result.asset_materializations_for_node(step)
    return {name: entry.value for name, entry in event.metadata.items()}


def test_the_graph_follows_the_manifest(project, load):
    entry = {"model": "m", "table": "t", "features": NAMES}
    studies = {"plain": entry | {"subsets": {"x": "adm2"}}, "people": entry | {"target": "mos"}}
    project.manifest(
        corpora={"My Lab": {"path": "a"}}, studies=studies, schedule={"cron": "5 4 * * *"}
    )
    definitions = load()
    dg.Definitions.validate_loadable(definitions)
    specs = {spec.key.path[0]: spec for spec in definitions.resolve_all_asset_specs()}
    needs = {name: [dep.asset_key.path[0] for dep in spec.deps] for name, spec in specs.items()}
    assert needs["unified_corpus"] == ["shard_my_lab"]
    assert (needs["importance_plain"], needs["subsets_plain"]) == ([], [])
    assert needs["importance_people"] == ["unified_corpus"]
    assert all(spec.description for spec in specs.values())
    assert definitions.resolve_schedule_def("nightly").cron_schedule == "5 4 * * *"


def test_counters_are_integer_metadata_when_built_reused_and_forced(project, load):
    project.corpus("a.jsonl", clips(3) + clips(1, "bad", mos=9), "lsvq")
    force = {"resources": {"build": {"config": {"force": True}}}}
    for config, reused in (({}, False), ({}, True), (force, False)):
        result = execute(load(), **config)
        for step in ("shard_lsvq", "unified_corpus"):
            shown = metadata(result, step)
            assert (shown["dropped_bad_scale"], shown["dagster/row_count"]) == (1, 3)
            assert shown["reused"] is reused
            assert {"preview", "dagster/column_schema"} <= shown.keys()
        assert all(shown[name] == project.summary[name] for name in AUDIT)


def test_a_refusal_is_a_failed_check_and_a_warning_is_not_a_failure(project, load):
    project.corpus("a.jsonl", clips(1, sd="?"), "lsvq")
    for success, check in ((True, "no_warnings"), (False, "labels_are_usable")):
        result = execute(load())
        failed = [
            done.check_name for done in result.get_asset_check_evaluations() if not done.passed
        ]
        assert (result.success, failed) == (success, [check])
        project.write("a.jsonl", "")
    assert result.get_asset_materialization_events() == []
    assert not hasattr(sys, "tracebacklimit")


def test_definitions_older_than_the_manifest_say_to_reload(project, load):
    project.shards({"lsvq": clips(1)})
    definitions = load()
    project.shards({"lsvq": clips(1), "konvid-1k": clips(1)})
    [failure] = execute(definitions).get_step_failure_events()
    assert "Reload" in failure.step_failure_data.error.message


def test_a_run_scheduled_before_an_entry_was_added_says_to_reload(project, load):
    project.shards({"lsvq": clips(1)})
    tags = load().resolve_job_def("all_assets").run_tags
    project.shards({"lsvq": clips(1), "konvid-1k": clips(1)}).run()
    result = (
        load().resolve_job_def("all_assets").execute_in_process(raise_on_error=False, tags=tags)
    )
    assert "Reload" in result.get_step_failure_events()[0].step_failure_data.error.message


def test_the_manuals_failure_sensor_loads(project, load):
    project.shards({"lsvq": clips(1)})
    manual = (ROOT / "docs/operations.md").read_text()
    (project.root / "alerts.py").write_text(manual.partition("```python\n")[2].partition("```")[0])
    command = [BIN / "dagster", "definitions", "validate", "-m", "alerts"]
    assert subprocess.run(command, cwd=project.root, env=project.environment()).returncode == 0


def test_a_broken_manifest_keeps_the_schedule_and_fails_its_runs(project, load):
    project.shards({"lsvq": clips(1)}, schedule={"cron": "nightly"})
    definitions = load()
    [failure] = execute(definitions).get_step_failure_events()
    assert "not a cron expression" in failure.step_failure_data.error.message
    assert definitions.resolve_schedule_def("nightly").job_name == "all_assets"


def test_the_schedule_skips_a_night_while_a_run_is_unfinished(project, load):
    project.shards({"lsvq": clips(1)})
    definitions = load()
    schedule, job = (
        definitions.resolve_schedule_def("nightly"),
        definitions.resolve_job_def("all_assets"),
    )
    with dg.instance_for_test() as instance:
        assert schedule.evaluate_tick(dg.build_schedule_context(instance)).run_requests
        instance.create_run_for_job(job, status=dg.DagsterRunStatus.STARTED)
        assert schedule.evaluate_tick(dg.build_schedule_context(instance)).skip_message
