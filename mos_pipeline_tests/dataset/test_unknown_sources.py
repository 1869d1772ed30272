"""An entry whose sources are only hinted at is refused, unless something else gives them."""

import shutil

import pandas as pd
import pytest
import yaml

from mos_pipeline_tests.dataset.test_sources import CASES
from mos_pipeline_tests.project import ONE_TO_FIVE, Project
from mos_pipeline_tests.video.scenes import scene, with_logo, write

DOUBT = "seem to share sources"
NAMES = [f"P0{source}_q{step}" for source in (1, 2, 3) for step in (1, 2)]


def sources(project):
    return pd.DataFrame(project.build("training_set").table("training_set")).groupby("source_id")


def ladder(project, rows, **settings):
    entry = {"path": project.write("lab.jsonl", rows), "scale": ONE_TO_FIVE, **settings}
    return project.manifest(corpora={"lab": entry}, splits={})


@pytest.mark.parametrize(
    ("case", "setting", "count"),
    [
        ("source-only-in-the-name", {"content_in_name": r"^(P\d+)_"}, 10),
        ("src-column-is-the-source", {"columns": {"src": "video_name", "content": "src"}}, 6),
    ],
)
def test_hinted_sources_are_refused_until_they_are_stated(tmp_path, case, setting, count):
    project = Project(tmp_path, shutil.copytree(CASES / case, tmp_path / "data"))
    manifest = yaml.safe_load((project.data / "pipeline.yaml").read_text())
    assert DOUBT in project.refusal()
    assert not (project.out / "training_set.parquet").exists()
    assert project.manifest(corpora=manifest["corpora"]).build("unified_corpus").rows

    manifest["corpora"]["lab"] |= setting
    found = sources(project.manifest(**manifest))
    assert len(found) == count
    assert found["split"].nunique().max() == 1


def test_references_give_the_sources(project):
    rows = [{"src": name, "mos": 3, "reference": f"{name[:3]}.y4m"} for name in NAMES]
    assert len(sources(ladder(project, rows))) == 3


def test_videos_give_the_sources_only_if_every_clip_matches_another(project):
    for name in NAMES:
        frames = scene(int(name[2]))
        write(project.data / f"videos/{name}.mp4", with_logo(frames) if "q2" in name else frames)
    ladder(project, [{"src": name, "mos": 3} for name in NAMES], clips="videos")
    assert len(sources(project)) == 3
    write(project.data / "videos/P03_q2.mp4", scene(4))
    assert DOUBT in project.refusal()


OPAQUE = pd.DataFrame({"clip": [f"v{n * 7919 % 1000}.mp4" for n in range(24)], "mos": 3})
STIMULI = OPAQUE[["clip"]].assign(scene=[f"scene{n % 6}" for n in range(24)], crf=range(24))[::-1]


def opaque(project, stimuli=STIMULI, labels=OPAQUE, **settings):
    project.write("stimuli.csv", stimuli)
    entry = {"path": project.write("lab.csv", labels), "scale": ONE_TO_FIVE, **settings}
    return project.manifest(corpora={"lab": entry}, splits={})


@pytest.mark.parametrize("headers", ["clip,scene", "video,source", "PVS,SRC", "src,reference"])
@pytest.mark.parametrize("kind", ["mos", "votes"])
def test_a_second_table_gives_the_sources(project, headers, kind):
    stimuli = STIMULI.set_axis([*headers.split(","), "crf"], axis=1)
    opaque(project, stimuli, content_in_table="stimuli.csv", kind=kind)
    assert sources(project).size().tolist() == [4] * 6
    assert project.column("content") == list(STIMULI.scene[::-1])


def test_sources_that_only_a_table_of_features_gives_are_refused_until_it_is_named(project):
    assert "content_in_table: stimuli.csv" in opaque(project, features="stimuli.csv").refusal()
    assert (
        len(sources(opaque(project, features="stimuli.csv", content_in_table="stimuli.csv"))) == 6
    )


def test_clips_that_the_second_table_lacks_are_refused_unless_excluded(project):
    lacking = OPAQUE["clip"].iloc[-1]
    assert lacking in opaque(project, STIMULI[1:], content_in_table="stimuli.csv").refusal()
    listed = project.write("exclude.txt", lacking)
    opaque(project, STIMULI[1:], content_in_table="stimuli.csv", exclude=listed)
    assert len(sources(project)) == 6
    assert "most names" in opaque(project, STIMULI[:6], content_in_table="stimuli.csv").refusal()
    headless = STIMULI.rename(columns={"scene": "what"})
    assert (
        "stimuli.csv needs" in opaque(project, headless, content_in_table="stimuli.csv").refusal()
    )
