"""What the page says has changed since the last finished build."""

import random
import re
import shutil

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mos_pipeline.base import engine
from mos_pipeline.base.outcome import Outcome
from mos_pipeline.corpus.changes import create_changes, differing_rows
from mos_pipeline.report.audit import audit_text
from mos_pipeline_tests.dataset.labs import FEATURES, lab, labs
from mos_pipeline_tests.dataset.test_splits import scenes
from mos_pipeline_tests.project import ONE_TO_FIVE, clips, sha
from mos_pipeline_tests.report.test_page import GREY_VIDEO, words

NO_SUCH_PREDICTOR = {"e": {"predictors": "absent"}}


def said(project):
    """The page's changes. Every file that they point to must list some clips."""
    text = words(project, "changes")
    for name in re.findall(r"changes/\S+parquet", text):
        assert pq.read_metadata(project.out / name).num_rows
    return text


def audit(project):
    return audit_text(project.built)


def test_failed_runs_in_between_hide_no_change(project):
    rows = clips(20)
    project.shards({"lsvq": rows}).run()
    project.shards({"lsvq": rows[4:]}, evaluations=NO_SUCH_PREDICTOR).refusal()
    project.shards({"lsvq": rows[4:] + clips(1, "new")}).run()
    assert "lsvq: 1 added; 4 removed" in said(project)
    assert "lsvq: 1 added; 4 removed" in words(project).partition("Warnings")[0]
    assert "4 removed (clip0, clip1, clip2, …)" in said(project)
    assert "shrank from 20 to 17" in words(project, "warnings")
    assert project.outcome("shard_lsvq").counters["clips_removed"] == 4
    assert len(project.table("changes/lsvq")) == 5
    assert "lsvq: 1 added; 4 removed" in audit(project)
    assert "removed" not in audit(project.run())
    assert not (project.out / ".state/finished").exists()


def test_what_was_undone_before_a_build_finished_is_no_change(project):
    rows = scenes(30)
    project.shards({"lsvq": rows}, splits={}).run()
    project.shards({"lsvq": rows[9:]}, splits={"seed": 1}, evaluations=NO_SUCH_PREDICTOR).refusal()
    project.shards({"lsvq": rows}, splits={}).run()
    assert "Nothing changed" in said(project)
    assert "changed split" not in words(project)


def test_another_duplicate_winning_is_a_change_of_score(project):
    first = {"src": "a", "src_sha256": sha(0), "mos": 4.5, "mos_std_dev": 0.5}
    second = first | {"src": "b", "mos": 1.5, "mos_std_dev": 0.6}
    project.shards({"konvid-1k": [first], "youtube-ugc": [second]}).run()
    project.shards({"konvid-1k": [first], "youtube-ugc": [second | {"mos_std_dev": 0.4}]}).run()
    assert "unified corpus: 1 rescored (b from 87.5 to 12.5)" in said(project)
    [row] = project.table("changes/unified/corpus")
    assert list(row.values()) == ["youtube-ugc", "b", "rescored", 87.5, 12.5]


def test_a_change_too_small_to_show_is_not_given_as_equal_figures(project):
    project.shards({"lsvq": clips(1, mos=50)}).run()
    project.shards({"lsvq": clips(1, mos=50.01)}).run()
    assert "unified corpus: 1 rescored (clip0)." in said(project)


def test_a_release_that_only_records_more_about_a_step_changes_nothing(project, monkeypatch):
    project.shards({"lsvq": clips(3)}).run()
    data = Outcome.data
    monkeypatch.setattr(Outcome, "data", lambda it: data(it).model_copy(update={"more": 1}))
    assert "Nothing changed" in said(project.run(force=True))


def test_a_replaced_video_is_given_as_the_cause(project):
    for last in (b"a", b"b"):
        project.write("videos/clip0.y4m", GREY_VIDEO[:-1] + last)
        project.corpus("a.jsonl", clips(1), "lsvq", clips="videos").run()
    assert "after a change to the videos in videos" in said(project)


def test_the_clips_of_a_new_and_of_a_removed_corpus_are_listed(project):
    project.shards({"lsvq": clips(2), "konvid-1k": clips(1, "old")}).run()
    project.shards({"lsvq": clips(2), "youtube-ugc": clips(1, "new")}).run()
    assert "1 added (new0); 1 removed (old0)" in said(project)


def test_moves_between_splits_are_counted_from_the_last_finished_build(project):
    rows = scenes(30)
    before = project.shards({"lsvq": rows}, splits={}).run().table("training_set")
    project.shards({"lsvq": rows}, splits={"seed": 1}, evaluations=NO_SUCH_PREDICTOR).refusal()
    after = project.shards({"lsvq": rows + clips(1, "new")}, splits={"seed": 1}).run()
    pairs = zip(before, after.table("training_set"), strict=False)
    moved = sum(old["split"] != new["split"] for old, new in pairs)
    assert f"source splits: {moved} changed split" in said(project)
    assert len(project.table("changes/splits/moves")) == moved > 0


@pytest.mark.slow
def test_changed_features_and_the_models_figures_are_named(project):
    rows = [row | {"content": f"scene{n // 2}"} for n, row in enumerate(clips(40))]
    table = pd.DataFrame(rows)[["src"]].assign(sharpness=[n + n % 7 * 2 for n in range(40)])
    entry = {"path": project.write("a.jsonl", rows), "scale": ONE_TO_FIVE}
    entry["features"] = project.write("f.csv", table)
    project.manifest(corpora={"lab": entry}, splits={}, models={"m": {}}).run()
    table.loc[[3, 5], "sharpness"] += 25
    project.write("f.csv", table)
    assert "lab: 2 with other values (clip3, clip5), after a change to f.csv" in said(project.run())
    assert re.search(r"model m: .*folds RMSE from [\d.]+ to [\d.]+", said(project))


def test_a_change_is_named_even_if_the_old_tables_are_gone(project):
    project.shards({"lsvq": clips(9)}).run()
    project.shards({"lsvq": clips(4)}, evaluations=NO_SUCH_PREDICTOR).refusal()
    shutil.rmtree(project.out / ".state")
    assert "other outputs: lsvq, unified corpus" in said(project.shards({"lsvq": clips(4)}).run())


@pytest.mark.parametrize("seed", range(8))
def test_skipping_equal_row_groups_hides_no_change(tmp_path, seed):
    rng = random.Random(seed)
    before = [[(f"c{g}_{n}", float(n)) for n in range(3)] for g in range(6)]
    edits = [lambda g: g] * 6 + [lambda g: g[1:], lambda g: [], lambda g: [(g[0][0], 9.0), *g[1:]]]
    after = [[(f"new{seed}", 1.0)]] * (seed % 2) + [rng.choice(edits)(group) for group in before]
    files = [tmp_path / "before", tmp_path / "after"]
    schema = pa.schema({"src": "string", "mos": "double", "corpus_source": "string"})
    for file, groups in zip(files, (before, after), strict=True):
        with pq.ParquetWriter(file, schema) as writer:
            for group in filter(None, groups):
                writer.write(
                    pa.table([*zip(*group, strict=True), [""] * len(group)], schema=schema)
                )
    old, new = ({row for group in groups for row in group} for groups in (before, after))
    with engine.connect(tmp_path) as db:
        create_changes(db, differing_rows(files), "src")
        found = db.sql("SELECT src FROM changes").fetchall()
    assert set(found) == {(src,) for src, _ in old ^ new}


def test_a_models_figures_come_with_any_change_in_the_clips_behind_them(project):
    table, models = lab(), {"m": {"features": FEATURES}}
    labs(project, {"lab": table}, models=models).run()
    labs(project, {"lab": table[:-2]}, models=models).run()
    assert "test clips from 12 to 10; test RMSE from" in said(project)


def test_a_name_that_gets_another_video_keeps_its_score(project):
    def build(*files):
        rows = [row | {"src_sha256": sha(n)} for row, n in zip(clips(2), files, strict=True)]
        return project.shards({"lsvq": rows}).run()

    build(0, 1)
    assert "unified corpus: 2 with other values (clip0, clip1)" in said(build(1, 0))
    assert "unified corpus: 1 with other values (clip1)" in said(build(1, 2))
