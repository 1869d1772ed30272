"""Others' files are never replaced, nothing stale is used, and `verify` sees every output."""

import shutil
from pathlib import Path

import pytest

from mos_pipeline.store.verification import faults
from mos_pipeline_tests.project import ONE_TO_FIVE, PERCENT, clips


@pytest.mark.parametrize("name", ["summary.json", "report.html", "shards/lsvq.parquet"])
def test_someones_own_file_is_never_replaced(project, name):
    mine = project.out / name
    mine.parent.mkdir(parents=True)
    mine.write_text("{}")
    for _ in range(2):
        assert f"would replace {mine}" in project.shards({"lsvq": clips(2)}).refusal()
    assert mine.read_text() == "{}"
    mine.unlink()
    assert len(project.run().rows) == 2


@pytest.mark.parametrize("was_built", [False, True])
def test_an_input_inside_the_output_folder_is_never_replaced(project, was_built):
    project.out, votes = project.data / "res", "clip,r1,r2\na,4,5\n"
    if was_built:
        project.corpus("a.csv", votes, "lab", kind="votes", scale=ONE_TO_FIVE).run()
    project.corpus("res/raters/lab.csv", votes, "lab", kind="votes", scale=ONE_TO_FIVE)
    assert "would replace" in project.refusal()
    assert (project.out / "raters/lab.csv").read_text() == votes


@pytest.mark.parametrize("lost", [[".state"], [".state", ".receipts"]])
def test_deleting_the_state_costs_only_a_rebuild(project, lost):
    project.shards({"lsvq": clips(2)}).run()
    for name in lost:
        shutil.rmtree(project.out / name)
    assert len(project.shards({"lsvq": clips(3)}).run().rows) == 3


def test_a_step_selected_alone_never_uses_a_stale_shard(project):
    settings = {"scale": PERCENT, "exclude": project.write("x.txt", "clip0")}
    project.corpus("a.jsonl", clips(3, mos=4), "lab", **settings).run()
    project.corpus("a.jsonl", clips(3, mos=4), "lab", **settings | {"scale": ONE_TO_FIVE})
    project.build("unified_corpus")
    assert project.column("mos") == [75, 75]
    project.write("x.txt", "clip0\nclip1")
    project.build("dedup_report")
    assert project.column("src") == ["clip2"]


def test_verify_finds_any_output_that_is_deleted_or_damaged(project):
    files = project.shards({"lsvq": clips(9)}, splits={}).run().published(Path.read_bytes)
    assert faults(project.out) == []
    assert {"training_set.parquet", "report.html", "changes/lsvq.parquet"} < files.keys()
    for name, content in files.items():
        (project.out / name).unlink()
        assert faults(project.out) == [f"{name} is missing or unreadable"]
        (project.out / name).write_bytes(content[:-1])
        assert faults(project.out) == [f"{name} is damaged or from another build"]
        (project.out / name).write_bytes(content)


def test_verify_finds_a_report_older_than_the_corpus(project):
    project.shards({"lsvq": clips(2)}).run()
    project.shards({"lsvq": clips(3)}).build("dedup_report")
    assert faults(project.out) == ["report.html is older than shard_lsvq"]


def test_verify_fails_on_a_first_build_that_stopped_before_the_corpus(project):
    project.shards({"lsvq": clips(2)}).build("shard_lsvq")
    assert faults(project.out) == ["shard_lsvq is in no corpus yet"]
