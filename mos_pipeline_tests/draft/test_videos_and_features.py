"""From a folder with videos, references, logs or feature tables to a model."""

import io
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

from mos_pipeline.models.scoring import score_videos
from mos_pipeline_tests.draft.folders import (
    CLIPS,
    LABELS,
    MOS,
    SOURCES,
    VMAF,
    assert_is_the_test,
    drafted,
    log,
    only_entry,
)
from mos_pipeline_tests.project import BIN, SAMPLE


def videos(folder, names):
    return {f"{folder}{name}": b"\0" for name in names}


REFERENCES = [f"{source}.y4m" for source in SOURCES]
NESTED = CLIPS["content"] + "/" + CLIPS["clip"]


@pytest.mark.parametrize(
    ("files", "clips", "references"),
    [
        (videos("encodes/", CLIPS["clip"]) | videos("sources/", REFERENCES), "encodes", "sources"),
        (videos("v/b/", CLIPS["clip"]) | videos("v/a/", REFERENCES), "v/b", "v/a"),
        (videos("dis/", NESTED) | videos("ref/", REFERENCES), "dis", "ref"),
        (
            videos("e/", CLIPS["clip"])
            | videos("r/", [f"{each}_96x80_25fps.y4m" for each in SOURCES]),
            "e",
            "r",
        ),
        (videos("", [*CLIPS["clip"], *REFERENCES]), ".", "."),
        (videos("", CLIPS["clip"]) | videos("old/", ["other.mp4"]), ".", None),
        (videos("a/", CLIPS["clip"]) | videos("b/", CLIPS["clip"]), "???", None),
        (videos("holiday/", ["beach.mp4"]), None, None),
    ],
)
@pytest.mark.parametrize("labels", [LABELS, LABELS[["clip", "mos"]]], ids=["column", "names"])
def test_encodes_and_references_are_told_by_their_names(project, labels, files, clips, references):
    entry = only_entry(project, {"scores.csv": labels, **files})
    assert (entry.get("clips"), entry.get("references")) == (clips, references)


def test_references_give_the_sources_of_names_with_no_common_endings(project):
    names = [f"big_{source}_{300 + 7 * at}k_x264.mp4" for at, source in enumerate(CLIPS["content"])]
    files = videos("enc/", names) | videos("ref/big_", REFERENCES)
    entry = only_entry(project, {"mos.csv": LABELS[["mos"]].assign(name=names), **files})
    assert entry["references"] == "ref"
    assert re.search(entry["content_in_name"], names[0])[1] == "big_pier"


@pytest.mark.parametrize("mark", ["", "_original"])
@pytest.mark.parametrize("ending", ["_crf20", "_h264_crf20"])
def test_a_source_whose_name_begins_with_anothers_gets_its_own_reference(project, ending, mark):
    nights = {"dune": "park_night", "reef": "town_night"}
    names = CLIPS["clip"].replace(nights | {"_crf20": ending}, regex=True)
    references = [f"{nights.get(source, source)}{mark}.y4m" for source in SOURCES]
    files = videos("enc/", names) | videos("ref/", references)
    entry = only_entry(project, {"mos.csv": LABELS[["mos"]].assign(name=names), **files})
    found = [re.search(entry["content_in_name"], name)[1] for name in names]
    assert found == CLIPS["content"].replace(nights).tolist()


def matrix(values):
    content = io.BytesIO()
    np.save(content, values)
    return content.getvalue()


STEMS = CLIPS["clip"].str.removesuffix(".mp4")
FEATURES = {
    "logs": {f"logs/{stem}.json": log(vmaf) for stem, vmaf in zip(STEMS, VMAF, strict=True)},
    "logs beside the sheet": {
        f"{stem}_vmaf.json": log(vmaf) for stem, vmaf in zip(STEMS, VMAF, strict=True)
    },
    "a folder for each log": {
        f"runs/{stem}/vmaf.json": log(vmaf) for stem, vmaf in zip(STEMS, VMAF, strict=True)
    },
    "a table": {"metrics.csv": CLIPS[["clip"]].assign(vmaf=VMAF, si=np.arange(48) % 7 + 0.5)},
    "names under another header": {
        "metrics.csv": LABELS[[]].assign(FileSpec=CLIPS["clip"], vmaf=VMAF)
    },
    "a table of one metric": {"vmaf.csv": CLIPS[["clip"]].assign(vmaf=VMAF)},
    "a file named after its metric": {"vmaf.csv": CLIPS[["clip"]].assign(score=VMAF)},
    "a metric headed score": {"vmaf.csv": CLIPS[["clip"]].assign(vmaf_score=VMAF)},
}


@pytest.mark.parametrize("layout", FEATURES)
@pytest.mark.slow
def test_features_are_joined_and_a_model_is_drafted(project, layout):
    manifest = drafted(project, {"scores.csv": LABELS, **FEATURES[layout]})
    assert set(manifest) == {"corpora", "splits", "models", "evaluations"}
    clips = assert_is_the_test(project).set_index("src")
    assert clips["vmaf"][CLIPS["clip"]].tolist() == pytest.approx(VMAF)


def test_metrics_beside_the_scores_get_a_model_and_are_judged(project):
    table = LABELS.assign(VMAF=VMAF, PSNR=(VMAF / 4 + 20 + np.arange(48) % 3).round(2))
    manifest = drafted(project, {"scores.csv": table})
    assert manifest["models"] == {"mine": {"features": ["PSNR", "vmaf"]}}
    assert set(project.run().csv("evaluation/metrics")["predictor"]) == {"PSNR", "vmaf", "mine"}


def test_a_pattern_for_logs_does_not_rest_on_their_last_digits(project):
    logs = {f"logs/{stem}00k_vmaf.json": log(50) for stem in STEMS}
    entry = only_entry(project, {"scores.csv": LABELS.assign(clip=STEMS + "00k.mp4"), **logs})
    assert entry["features"] == "logs/*.json"
    assert only_entry(project, {"logs/notes.json": "{}"})["features"] == "logs/*_vmaf.json"


def test_a_matrix_goes_by_its_number_of_rows(project):
    files = {"a.npy": matrix(np.c_[VMAF, VMAF**2]), "b.npy": matrix(np.ones((7, 2)))}
    assert only_entry(project, {"scores.csv": LABELS, **files})["features"] == "a.npy"


def test_too_few_sources_get_no_model(project):
    files = {"scores.csv": LABELS[:8], **FEATURES["a table"]}
    assert "models" not in drafted(project, files)
    assert len(project.run().rows) == 8


@pytest.mark.slow
def test_two_commands_go_from_a_folder_to_a_judged_model(project):
    def command(name):
        line = [BIN / "python", "-m", "mos_pipeline", name, project.data]
        return subprocess.run(line, env=project.environment(), capture_output=True, text=True)

    assert "There is no table of scores" in command("draft").stderr
    for name, content in {"scores.csv": LABELS, **FEATURES["logs"]}.items():
        project.write(name, content)
    assert "mos-pipeline draft" in command("run").stderr
    assert command("draft").returncode == 0
    written = (project.data / "pipeline.yaml").read_text()
    assert "vmaf" in set(project.run().csv("evaluation/metrics")["predictor"])
    assert (project.out / "models/mine.onnx").exists()
    assert np.mean(project.column("mos_native")) == pytest.approx(MOS.mean())

    project.write("pipeline.yaml", "# mine\n")
    again = command("draft")
    assert (again.returncode, again.stdout) == (0, written)
    assert (project.data / "pipeline.yaml").read_text() == "# mine\n"


@pytest.mark.slow
def test_a_table_beside_the_videos_leaves_a_model_that_scores_new_ones(project):
    shutil.copytree(SAMPLE / "videos", project.data / "videos")
    sheet = pd.read_csv(SAMPLE / "studio.csv")
    key = sheet[["clip"]].assign(qp=20 + np.arange(48) % 4 * 8, si=np.arange(48) // 4 + 0.5)
    drafted(project, {"studio.csv": sheet, "key.csv": key})
    project.build("model_mine")
    encodes = [project.data / f"videos/encodes/cat_{rung}.mp4" for rung in ("high", "low")]
    high, low = score_videos(project.out / "models/mine.onnx", encodes, SAMPLE / "videos/sources")
    assert high > low + 10


@pytest.mark.parametrize(
    ("table", "is_measured"),
    [
        (CLIPS.assign(Bitrate_kbps=8000 - 100 * CLIPS["crf"], width=1920, no=range(48)), True),
        (CLIPS.assign(sharpness=VMAF), False),
    ],
    ids=["the test's settings", "features"],
)
def test_videos_with_no_references_are_measured_unless_features_are_given(
    project, table, is_measured
):
    files = {"scores.csv": LABELS, "clips.csv": table} | videos("enc/", CLIPS["clip"])
    manifest = drafted(project, files)
    assert ("measure" in manifest) == is_measured
    assert ("features" in manifest["corpora"]["scores"]) != is_measured


@pytest.mark.parametrize(
    ("names", "original"),
    [
        (
            ["v/{}_x264.mp4", "v/{}_x264_low.mp4", "v/{}_vp9.mp4", "v/{}_vp9_low.mp4"],
            "v/{}_ref.y4m",
        ),
        (["v/{}_x264.mp4", "v/{}_x264_low.mp4", "v/{}_vp9.mp4", "v/{}_vp9_low.mp4"], "v/{}_hd.y4m"),
        (["v/{}_x264.mp4", "v/{}_x264_low.mp4", "v/{}_vp9.mp4", "v/{}.y4m"], "v/{}.y4m"),
        (
            ["v/{}.mp4", "v/{}_av1_26.mp4", "v/{}_av1_40.mp4", "v/{}_vp9_40.mp4"],
            "o/{}_original.y4m",
        ),
        (
            ["v/av1_26_{}.mp4", "v/av1_40_{}.mp4", "v/vp9_26_{}.mp4", "v/vp9_40_{}.mp4"],
            "o/{}_hd.y4m",
        ),
        (["v/av1/26/{}.mp4", "v/av1/40/{}.mp4", "v/vp9/26/{}.mp4", "v/vp9/40/{}.mp4"], "o/{}.mp4"),
        (["v/{}/a_26.mp4", "v/{}/a_40.mp4", "v/{}/b_26.mp4", "v/{}/b_40.mp4"], "v/{}/original.y4m"),
    ],
)
def test_each_clip_gets_its_source_and_the_folder_of_the_true_originals(project, names, original):
    paths = [name.format(source) for source in SOURCES for name in names]
    clips = [path.removeprefix("v/") for path in paths]
    files = videos("", paths) | {original.format(source): b"larger" for source in SOURCES}
    scores = pd.DataFrame({"name": clips, "mos": np.random.default_rng(0).permutation(MOS)})
    entry = only_entry(project, {"mos.csv": scores, **files})
    found = [re.search(entry["content_in_name"], clip)[1] for clip in clips]
    assert (found, entry["references"]) == (CLIPS["content"].tolist(), original[0])
    assert "Not used" not in project.draft


@pytest.mark.parametrize(
    ("encode", "original", "folder"),
    [
        ("dis/{}_{}0_2000.yuv", "ref/{}_25fps.yuv", "ref"),
        ("x264/crf{1}0/{0}.mp4", "orig/{}.y4m", "orig"),
        ("v/{}_r{}.y4m", "v/{}_org.y4m", "v"),
        ("v/{}_x264_crf{}0.mp4", "v/{}.mp4", "v"),
    ],
)
def test_originals_that_were_rated_too_are_found(project, encode, original, folder):
    sources = [*SOURCES[:-2], "park_joy", "dune_2" if original == "v/{}.mp4" else "hill"]
    rows = [(encode.format(each, step), each, 5 - step) for each in sources for step in (1, 2, 3)]
    rows += [(original.format(each), each, 5) for each in sources]
    table = pd.DataFrame(rows, columns=["name", "source", "mos"])
    entry = only_entry(project, {"mos.csv": table[["name", "mos"]], **videos("", table["name"])})
    found = [re.search(entry["content_in_name"], name)[1].split("/")[-1] for name in table["name"]]
    assert (found, entry.get("references")) == (table["source"].tolist(), folder)
