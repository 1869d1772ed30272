"""`dagster dev`, with its daemon, and Chromium."""

import shutil

import dagster as dg
import pytest

from mos_pipeline.orchestration.assets import GRAPH_TAG
from mos_pipeline_tests.operations.services import free_port, module, program, running, wait_for
from mos_pipeline_tests.project import BIN, ROOT, clips

SHARDS = {"lsvq": clips(40) + clips(7, "bad", mos=5.5)}
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture
def home(project):
    folder = project.root / "home"
    folder.mkdir()
    shutil.copy(ROOT / "dagster.yaml", folder)
    shutil.copy(ROOT / "workspace.yaml", project.root)
    with dg.DagsterInstance.from_config(str(folder)) as instance:
        yield instance, {"cwd": project.root, "env": project.environment(DAGSTER_HOME=str(folder))}


def finished(instance, count):
    runs = [run for run in instance.get_runs(ascending=True) if run.is_finished]
    return runs if len(runs) >= count else None


def test_materialize_in_the_browser_shows_the_counters_and_a_new_corpus_is_not_lost(project, home):
    playwright, chromium = module("playwright.sync_api"), program("chromium")
    (instance, options), port = home, free_port()
    project.shards(SHARDS)
    server = running([BIN / "dagster", "dev", "-p", port], project.root / "ui.log", port, **options)
    with server, playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=OFFLINE)
        page = browser.new_page(viewport={"width": 1500, "height": 1000})
        page.set_default_timeout(90_000)
        page.route(lambda url: "127.0.0.1" not in url, lambda route: route.abort())

        def materialize_all(count):
            page.goto(f"http://127.0.0.1:{port}/asset-groups")
            page.get_by_text("shards", exact=True).last.wait_for()
            page.get_by_role("button", name="Materialize all").click()
            page.get_by_text("Launched run").wait_for()
            return wait_for(lambda: finished(instance, count))[-1]

        assert materialize_all(1).is_success
        page.goto(f"http://127.0.0.1:{port}/assets/unified_corpus")
        counter = page.get_by_role("row").filter(
            has=page.get_by_text("dropped_bad_scale", exact=True)
        )
        assert counter.first.get_by_role("cell").last.inner_text().strip() == "7"

        project.shards(SHARDS | {"konvid-1k": clips(5, "new")})
        run = materialize_all(2)
        errors = [str(event.dagster_event) for event in instance.all_logs(run.run_id)]
        assert "reload the definitions" in "".join(errors).lower() or "new0" in project.scores


def test_the_schedule_picks_up_an_edit_and_repairs_a_deleted_output(project, home):
    instance, options = home
    project.shards(SHARDS | {"konvid-1k": clips(2, "k")}, schedule={"cron": "* * * * *"}).run()
    project.write("lsvq.jsonl", clips(3, "edited"))
    (project.out / "shards/konvid-1k.parquet").unlink()
    with running(
        [BIN / "dagster", "schedule", "start", "nightly"], project.root / "on.log", **options
    ) as on:
        assert on.wait(120) == 0
    with running([BIN / "dagster-daemon", "run"], project.root / "daemon.log", **options):
        run = wait_for(lambda: finished(instance, 1), seconds=240)[0]
    assert (run.is_success, run.tags["dagster/schedule_name"]) == (True, "nightly")
    assert "edited0" in project.scores
    assert (project.out / "shards/konvid-1k.parquet").exists()
    assert GRAPH_TAG in run.tags
