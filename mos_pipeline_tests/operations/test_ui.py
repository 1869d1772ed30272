"""`dagster dev`, with its daemon, and Chromium. One session checks many things: starts are slow."""

import os
import re
import shutil
import signal
from contextlib import contextmanager

import dagster as dg
import pytest
from filelock import FileLock

from mos_pipeline_tests.operations.services import free_port, module, program, running, wait_for
from mos_pipeline_tests.project import BIN, ROOT, clips

pytestmark = pytest.mark.slow

SHARDS = {"lsvq": clips(80) + clips(12, "bad", mos=5.5), "konvid-1k": clips(5, "k")}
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


class Browser:
    def __init__(self, page, port, instance):
        self.page, self.url, self.instance = page, f"http://127.0.0.1:{port}", instance

    def open(self, path):
        self.page.goto(self.url + path)

    def sees(self, text):
        self.page.get_by_text(text).first.wait_for()

    def lineage(self):
        self.open("/asset-groups")
        self.page.get_by_text("shards", exact=True).last.wait_for()

    def launched_by(self, button):
        count = self.instance.get_runs_count()
        self.page.get_by_role("button", name=button).last.click()
        # A sleep would hold up the requests of the page.
        wait_for(lambda: self.page.wait_for_timeout(2000) or self.instance.get_runs_count() > count)
        return wait_for(lambda: finished(self.instance, count + 1), 240)[-1]

    def materialize_all(self):
        self.lineage()
        return self.launched_by("Materialize all")

    def materialize_unsynced(self):
        self.lineage()
        self.page.get_by_role("button", name="Materialize all").locator(
            "xpath=following::button[1]"
        ).click()
        self.page.get_by_text("Materialize unsynced").click()
        return self.launched_by(re.compile(r"Materialize \d+ assets"))

    def re_execute(self, run):
        self.open(f"/runs/{run.run_id}")
        return self.launched_by("Re-execute all")

    def reload(self):
        self.open("/deployment/locations")
        with self.page.expect_response(re.compile("ReloadWorkspace")):
            self.page.get_by_role("button", name="Reload all").click()
        self.page.reload()

    def query(self, text):
        return self.page.request.post(f"{self.url}/graphql", data={"query": text}).json()["data"]

    def unsynced(self):
        nodes = self.query("{assetNodes {assetKey {path} staleStatus}}")["assetNodes"]
        return {node["assetKey"]["path"][0] for node in nodes if node["staleStatus"] != "FRESH"}

    def errors(self, run):
        events = (entry.dagster_event for entry in self.instance.all_logs(run.run_id))
        errors = (getattr(event and event.event_specific_data, "error", None) for event in events)
        return "".join(error.to_string() for error in errors if error)


@contextmanager
def browsing(project, home):
    playwright, chromium = module("playwright.sync_api"), program("chromium")
    (instance, options), port = home, free_port()
    server = running([BIN / "dagster", "dev", "-p", port], project.root / "ui.log", port, **options)
    with server, playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=OFFLINE)
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.set_default_timeout(90_000)
        page.route(lambda url: "127.0.0.1" not in url, lambda route: route.abort())
        try:
            yield Browser(page, port, instance)
        finally:
            page.screenshot(path=project.root / "last.png")


def test_the_ui_tells_the_truth_through_edits_mistakes_and_reloads(project, home):
    project.shards(SHARDS)
    with browsing(project, home) as ui:
        assert ui.materialize_all().is_success
        assert ui.unsynced() == set()
        ui.open("/assets/shard_lsvq")
        ui.sees("its score is outside")
        name = ui.page.get_by_text("dropped_bad_scale", exact=True)
        counter = ui.page.get_by_role("row").filter(has=name).first
        assert counter.get_by_role("cell").last.inner_text().strip() == "12"
        for page in ("shard_lsvq", "unified_corpus"):
            ui.open(f"/assets/{page}")
            table = ui.page.get_by_role("table").filter(has_text="dropped_examples").first
            assert table.evaluate("it => it.offsetWidth - it.parentElement.offsetWidth") <= 2

        project.write("konvid-1k.jsonl", clips(6, "k"))
        affected = {"shard_konvid_1k", "unified_corpus", "dedup_report", "report"}
        wait_for(lambda: ui.unsynced() == affected)
        ui.open("/assets/dedup_report")
        ui.page.get_by_text("Unsynced (1)").first.hover()
        ui.page.locator("[class*=popover]").get_by_text("inputs_of_dedup_report").first.click()
        ui.sees("Changed, added or removed: konvid-1k.jsonl.")
        run = ui.materialize_unsynced()
        assert (run.is_success, "k5" in project.scores, ui.unsynced()) == (True, True, set())
        ui.open(f"/runs/{run.run_id}?logs=Reused")
        ui.sees("Built: shard_konvid_1k, unified_corpus, dedup_report, report.")

        project.shards(SHARDS, schedul={})
        mistyped = ui.materialize_all()
        assert "Did you mean 'schedule'" in ui.errors(mistyped)
        assert "Stack Trace" not in ui.errors(mistyped)
        ui.open("/assets/manifest?view=checks")
        ui.sees("Did you mean 'schedule'")
        ui.reload()
        ui.page.get_by_text("View error").first.click()
        ui.sees("Did you mean 'schedule'")

        project.shards(SHARDS | {"youtube-ugc": clips(2, "new")}, schedule={"cron": "5 4 * * *"})
        ui.reload()
        assert ui.re_execute(mistyped).is_success
        assert ("new0" in project.scores, ui.unsynced()) == (True, set())
        ui.open("/automation")
        ui.sees("04:05")

        project.shards(SHARDS)
        removed = ui.materialize_all()
        assert "no longer has the entry behind shard_youtube_ugc. Reload" in ui.errors(removed)
        assert "Stack Trace" not in ui.errors(removed)


def test_the_schedule_repairs_and_is_not_held_up_by_a_run_killed_with_its_terminal(project, home):
    instance, options = home
    project.shards(SHARDS, schedule={"cron": "* * * * *"}).run()
    project.write("lsvq.jsonl", clips(3, "edited"))
    (project.out / "shards/konvid-1k.parquet").unlink()
    command = [
        BIN / "dagster",
        "job",
        "execute",
        "-m",
        "mos_pipeline.definitions",
        "-j",
        "all_assets",
    ]
    log = project.root / "killed.log"
    with (
        FileLock(project.out / ".state/locks/shard_konvid_1k"),
        running(command, log, **options) as job,
    ):
        wait_for(lambda: "Waiting for another run" in log.read_text())
        os.killpg(job.pid, signal.SIGKILL)  # nohup would make it ignore SIGHUP
        job.wait()
    assert [run.status.name for run in instance.get_runs()] == ["STARTED"]

    with running(
        [BIN / "dagster", "schedule", "start", "nightly"], project.root / "on.log", **options
    ) as on:
        assert on.wait(120) == 0
    with running([BIN / "dagster-daemon", "run"], project.root / "daemon.log", **options):
        killed, run = wait_for(lambda: finished(instance, 2), seconds=240)[:2]
        assert (killed.is_failure, run.is_success) == (True, True)
        assert run.tags["dagster/schedule_name"] == "nightly"
        assert "edited0" in project.scores
        assert (project.out / "shards/konvid-1k.parquet").exists()
