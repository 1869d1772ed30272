import json
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path
from string import Template

import dagster as dg
import pytest

from mos_pipeline.features.measuring import PART_CLIPS
from mos_pipeline_tests.features.test_measuring import ENTRY, write_video
from mos_pipeline_tests.operations.services import free_port, module, program, running, wait_for
from mos_pipeline_tests.project import BIN, ROOT, Project, clips

pytestmark = pytest.mark.slow

SHARDS = {name: clips(50, name) for name in ("lsvq", "konvid-1k", "youtube-ugc")}


def in_process(project):
    return Project(project.root / "alone", project.data).run().published()


def test_the_multiprocess_executor_gives_the_same_bytes(project):
    config = {"execution": {"config": {"multiprocess": {"max_concurrent": 2}}}}
    done = project.shards(SHARDS).cli(
        "*", "--config-json", json.dumps(config), DAGSTER_HOME=str(project.root)
    )
    assert done.returncode == 0, done.stdout
    assert "\nbuilt   unified_corpus (" in done.stdout
    assert " 150 in " in done.stdout.rpartition("\n\n")[2]
    with dg.DagsterInstance.from_config(str(project.root)) as instance:
        log = instance.all_logs(instance.get_runs()[0].run_id)
    assert any("Launching subprocess" in entry.user_message for entry in log)
    assert project.published() == in_process(project)


@pytest.fixture
def postgres(tmp_path):
    module("dagster_postgres")
    initdb, server, port = program("initdb"), program("postgres"), free_port()
    owner = {"user": "nobody"} if os.geteuid() == 0 else {}  # PostgreSQL refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if owner:
            shutil.chown(folder, **owner)
        subprocess.run(
            [initdb, "-D", folder, "-U", "dagster", "-A", "trust", "-E", "UTF8"],
            check=True,
            cwd=folder,
            **owner,
        )
        command = [server, "-D", folder, "-p", port, "-h", "127.0.0.1", "-k", folder]
        with running(command, tmp_path / "postgres.log", port, cwd=folder, **owner):
            yield f"postgresql://dagster@127.0.0.1:{port}/postgres"


def test_two_celery_workers_share_a_corpus_give_the_same_bytes_and_stop_at_a_refusal(
    project, postgres
):
    module("dagster_celery")
    redis, port, home = program("redis-server"), free_port(), project.root / "home"
    home.mkdir()
    manual = (ROOT / "docs/operations.md").read_text()
    storage = re.search(r"```yaml\n(storage:.*?)```", manual, re.DOTALL)[1]
    (home / "dagster.yaml").write_text((ROOT / "dagster.yaml").read_text() + storage)
    settings = {
        "DAGSTER_HOME": str(home),
        "DAGSTER_PG_URL": postgres,
        "MOS_PIPELINE_CELERY_BROKER": f"redis://127.0.0.1:{port}/0",
    }
    options = {"cwd": project.root, "env": project.environment(**settings)}
    write_video(project.data / "sources/park.mkv", 0, 1)
    for crf in range(10, 11 + PART_CLIPS):  # two parts
        write_video(project.data / f"encodes/{crf}.mp4", 0, crf)
    scores = "".join(f"{crf},park,{5 - crf / 10}\n" for crf in range(10, 11 + PART_CLIPS))
    lab = {"path": project.write("lab.csv", "clip,content,mos\n" + scores), **ENTRY}
    project.manifest(
        corpora={"lsvq": {"path": project.write("lsvq.jsonl", SHARDS["lsvq"])}, "lab": lab}
    )
    logs = [project.root / f"worker{n}.log" for n in (1, 2)]
    with ExitStack() as stack:
        stack.enter_context(
            running(
                [redis, "--port", port, "--bind", "127.0.0.1"],
                project.root / "redis.log",
                port,
                **options,
            )
        )
        for log in logs:
            documented = re.search(r"^celery (.*\\\n)*.*", manual, re.MULTILINE)[0]
            worker = Template(documented.replace("\\", "")).substitute(settings).split()[1:]
            stack.enter_context(running([BIN / "celery", *worker, "-n", log.stem], log, **options))
        wait_for(lambda: all("ready" in log.read_text() for log in logs))

        done = project.cli(**settings)
        assert done.returncode == 0, done.stdout
        assert all("succeeded" in log.read_text() for log in logs)
        before = project.published()
        assert before == in_process(project)

        project.write("lsvq.jsonl", "rubbish")
        assert project.cli(**settings).returncode == 1
        assert project.published() == before

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DAGSTER_PG_URL", postgres)
        with dg.DagsterInstance.from_config(str(home)) as instance:
            refused, built = (run.run_id for run in instance.get_runs())
            steps = {step.step_key for step in instance.get_run_step_stats(refused)}
            log = instance.all_logs(built)
    assert ("shard_lsvq" in steps, "unified_corpus" in steps) == (True, False)
    events = [entry.dagster_event for entry in log if entry.dagster_event]
    assert len({e.pid for e in events if e.is_step_start and "_part[" in e.step_key}) == 2
    measured = [e.event_specific_data for e in events if "_publish" in (e.step_key or "")]
    checks = [data.passed for data in measured if isinstance(data, dg.AssetCheckEvaluation)]
    [shown] = (data.materialization for data in measured if hasattr(data, "materialization"))
    counts = [shown.metadata[name].value for name in ("clips_measured", "clips_measured_now")]
    assert (shown.asset_key.path, counts, checks) == (
        ["features_lab"],
        [PART_CLIPS + 1, 0],
        [True] * 2,
    )
    assert not list((project.out / ".state/parts").iterdir())
    assert not list(Path(home).glob("history"))
