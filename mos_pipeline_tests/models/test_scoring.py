"""`mos-pipeline score`, with built and foreign models, on real encodes."""

import csv
import json
import os
import pty
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

from mos_pipeline.base.errors import Refusal
from mos_pipeline.manifest import ModelFile
from mos_pipeline.models.scoring import score_videos
from mos_pipeline.video.decoding import Raw, Video
from mos_pipeline.video.vmaf import Pair, measure_all
from mos_pipeline_tests.project import ONE_TO_FIVE, SAMPLE, Project
from mos_pipeline_tests.video.backbones import write_weights

ENCODES, SOURCES = SAMPLE / "videos/encodes", SAMPLE / "videos/sources"
FOREIGN = SAMPLE / "regressor.onnx"
NANO = ["adm2", "vif_scale2", "vif_scale3", "motion2"]


def command(*arguments, **options):
    line = [sys.executable, "-m", "mos_pipeline", "score", *map(str, arguments)]
    return subprocess.run(line, text=True, **options | {"stderr": subprocess.PIPE})


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Models of each kind, measured at another size and with another VMAF than usual."""
    project = Project(tmp_path_factory.mktemp("scoring"))
    lines = (SAMPLE / "studio.csv").read_text().splitlines(keepends=True)
    studio = {"path": project.write("studio.csv", "".join(lines[:21])), "scale": ONE_TO_FIVE}
    weights = write_weights(project.root / "weights.safetensors")
    project.manifest(
        corpora={"studio": studio | {"clips": str(ENCODES), "references": str(SOURCES)}},
        measure={"size": "192x108", "model": "vmaf_4k_v0.6.1", "no_reference": str(weights)},
        splits={"val": 0, "test": 0.2},
        near_duplicates=False,
        models={
            "clips": {"features": ["vmaf", "psnr", "adm2"]},
            "frames": {"features": NANO, "target": "vmaf"},
            "blind": {"features": ["nr_layer2_std_008", "nr_motion"]},
            "mixed": {"features": ["vmaf", "nr_layer1_std_000"]},
        },
    )
    return project.run()


@pytest.mark.parametrize("name", ["clips", "frames", "blind", "mixed"])
def test_a_test_clip_gets_the_builds_own_prediction(built, name):
    card = json.loads((built.out / f"models/{name}.json").read_text())
    assert (card["unit"] == "frames") == (name == "frames")
    tests = built.csv(f"models/{name}_predictions").query("split == 'test'")
    videos = [ENCODES / f"{src.removesuffix('.mp4')}.mp4" for src in tests["src"]]
    reference = None if name == "blind" else SOURCES
    gone, *scores = score_videos(built.out / f"models/{name}.onnx", ["cat.mp4", *videos], reference)
    assert "No such file" in gone.cause
    assert scores and scores == pytest.approx(tests["prediction"].tolist(), abs=2e-3)


def test_one_video_needs_no_list_and_an_impossible_score_gets_a_warning(caplog):
    stated = ModelFile(model=str(FOREIGN), standardize=True)
    [score] = score_videos(stated, str(ENCODES / "cat_low.mp4"), SOURCES)
    assert f"{score:.1f} is far outside 0-100" in caplog.text


def test_a_foreign_model_gives_the_mean_over_the_frames():
    encode, source = ENCODES / "cat_low.mp4", SOURCES / "cat.mp4"
    [(_, measured)] = measure_all([Pair(Video(encode), Video(source))], "vmaf_v0.6.1")
    names = json.loads(FOREIGN.with_suffix(".json").read_text())["features"]
    rows = np.array([measured.frames[name] for name in names], np.float32).T
    session = onnxruntime.InferenceSession(FOREIGN)
    expected = session.run(None, {session.get_inputs()[0].name: rows})[0].mean()
    assert score_videos(FOREIGN, [encode], source) == [pytest.approx(expected, abs=1e-3)]


def test_each_bad_file_costs_only_itself_and_names_stay_text(tmp_path):
    shutil.copytree(SOURCES, sources := tmp_path / "sources")
    shutil.copy(SOURCES / "cat.mp4", sources / "=cat.mp4")
    shutil.copy(SOURCES / "coffee.mp4", sources / "=c.mp4")
    shutil.copy(SOURCES / "grass.mp4", sources / "grass.mov")
    for name in ("cat_low.mp4", "cat_lowest.mp4", "cat_high.mp4"):
        shutil.copy(ENCODES / name, sources / name.replace("cat_high", "cat_best"))
    shutil.copy(ENCODES / "cat_high.mp4", tmp_path / '=cat,"1".mp4')
    (tmp_path / "cat_cut.mp4").write_bytes(b"not a video")
    (tmp_path / "dog.mp4").touch()
    (tmp_path / "cat.yuv").write_bytes(bytes(1000))
    causes = {
        "cat_cut.mp4": "not a video",
        "cat_gone.mp4": "No such file",
        "cat.yuv": "--raw",
        "dog.mp4": "No other video in sources",
        "sources": "Name each video",
        str(ENCODES / "grass_low.mp4"): "grass.mov",
        "sources/cat_lowest.mp4": "only the originals",
    }
    videos = [*causes, '=cat,"1".mp4', "sources/cat_best.mp4"]
    done = command(FOREIGN, *videos, "--reference", "sources", cwd=tmp_path, stdout=subprocess.PIPE)
    header, *bad, odd, plain = csv.reader(done.stdout.splitlines())
    assert (done.returncode, header) == (1, ["video", "score"])
    assert bad == [[name, ""] for name in causes]
    assert odd == ['\'=cat,"1".mp4', plain[1]] and float(plain[1]) > 60
    said = dict(line.split(": ", 1) for line in done.stderr.splitlines())
    assert all(cause in said[name] for name, cause in causes.items()), said


@pytest.mark.parametrize(("least", "status"), [pytest.param(0, 0, marks=pytest.mark.slow), (60, 1)])
def test_a_terminal_gets_a_table_and_min_sets_the_status(least, status):
    screen, terminal = pty.openpty()
    videos = ["cat_high.mp4", "cat_lowest.mp4"]
    options = "--reference", SOURCES / "cat.mp4", "--min", least
    done = command(FOREIGN, *videos, *options, cwd=ENCODES, stdout=terminal)
    os.write(terminal, b"\n")  # so that there is something to read, whatever was printed
    header, high, low = map(str.split, os.read(screen, 4096).decode().strip().splitlines())
    os.close(screen), os.close(terminal)
    assert (done.returncode, header, [high[1], low[1]]) == (status, ["score", "video"], videos)
    assert float(high[0]) > 60 > float(low[0])
    assert ("cat_lowest.mp4" in done.stderr, "cat_high" in done.stderr) == (bool(status), False)


@pytest.mark.parametrize(
    ("change", "reference", "message"),
    [
        ({"features": ["adm2", "bitrate", "ssim"]}, SOURCES, "needs bitrate, ssim, which cannot"),
        ({"measured_with": {"vmaf_method": 999}}, SOURCES, "version of the VMAF method differs"),
        ({}, None, "with --reference"),
        ({}, "nowhere", "nowhere does not exist"),
        (None, SOURCES, "has no JSON beside it"),
    ],
)
def test_a_model_that_can_score_nothing_is_refused(built, tmp_path, change, reference, message):
    model = shutil.copy(built.out / "models/clips.onnx", tmp_path)
    if change is not None:
        card = json.loads((built.out / "models/clips.json").read_text())
        (tmp_path / "clips.json").write_text(json.dumps(card | change))
    with pytest.raises(Refusal, match=message):
        score_videos(model, [ENCODES / "cat_low.mp4"], reference)


@pytest.mark.slow
def test_published_models_score_raw_video_near_its_published_vmaf(public_data):
    encode, source = sorted((public_data / "videos").glob("sparks_*"))
    options = "--reference", source, "--raw", "480x270:yuv420p10le"
    done = command(
        public_data / "models/vmaf_tiny_v2.onnx", encode, *options, stdout=subprocess.PIPE
    )
    assert float(done.stdout.rpartition(",")[2]) == pytest.approx(97.9, abs=2)

    unscaled, raw = public_data / "models/fr_regressor_v1.onnx", Raw(480, 270, "yuv420p10le")
    with pytest.raises(Refusal, match="standardize: true"):
        score_videos(unscaled, [encode], source, raw=raw)
    stated = ModelFile(model=str(unscaled), standardize=True)
    assert score_videos(stated, [encode], source, raw=raw) == [pytest.approx(97.9, abs=3)]


@pytest.mark.slow
def test_a_foreign_models_settings_can_be_given_on_the_command_line(tmp_path):
    model, output = shutil.copy(FOREIGN, tmp_path), {"stdout": subprocess.PIPE}
    line = model, ENCODES / "cat_low.mp4", "--reference", SOURCES
    assert "go in --set" in command(*line).stderr
    assert "is not like" in command(*line, "--set", "feature: adm2").stderr
    names = json.loads(FOREIGN.with_suffix(".json").read_text())["features"]
    printed = command(*line, "--set", f"features: {names}", **output).stdout
    assert printed == command(FOREIGN, *line[1:], **output).stdout != ""


def test_a_model_that_did_not_beat_its_baseline_says_so_when_it_scores(built, caplog):
    outcomes = set()
    for name in ("clips", "frames", "blind", "mixed"):
        caplog.clear()
        score_videos(built.out / f"models/{name}.onnx", ENCODES / "cat_low.mp4", SOURCES)
        is_warned = "no better than" in " ".join(built.outcome(f"model_{name}").warnings)
        assert ("no better than" in caplog.text) == is_warned
        outcomes.add(is_warned)
    assert outcomes == {True, False}


def test_an_original_with_tags_in_its_name_is_found_as_in_training(tmp_path):
    for source in SOURCES.iterdir():
        shutil.copy(source, tmp_path / f"{source.stem}_128x96_25fps.mp4")
    encode = ENCODES / "cat_low.mp4"
    assert score_videos(FOREIGN, encode, tmp_path) == score_videos(FOREIGN, encode, SOURCES)


@pytest.mark.parametrize(
    ("name", "original"),
    [
        ("x264_cat_crf40.mp4", "cat.mp4"),
        ("X264Cat-500k.mp4", "cat_1080p.mp4"),
        ("cat/crf40.mp4", "cat.mp4"),
        ("hevc_grass_cat_40.mp4", "grass_cat.mp4"),
        ("sources/x264_cat_crf40.mp4", "cat.mp4"),
        ("sources/cat_crf40.mp4", "cat_ref.mp4"),
    ],
)
def test_an_original_is_found_anywhere_in_the_name(tmp_path, name, original):
    shutil.copytree(SOURCES, sources := tmp_path / "sources")
    (sources / "cat.mp4").rename(sources / original)
    (video := tmp_path / name).parent.mkdir(exist_ok=True)
    shutil.copy(encode := ENCODES / "cat_low.mp4", video)
    assert score_videos(FOREIGN, video, sources) == score_videos(FOREIGN, encode, SOURCES)


@pytest.mark.parametrize("name", ["x264_grass_cat_720p.mp4", "sources/cat_crf40.mp4"])
def test_an_original_in_doubt_is_not_guessed_and_is_never_the_encode_itself(tmp_path, name):
    shutil.copytree(SOURCES, sources := tmp_path / "sources")
    (sources / "cat.mp4").rename(sources / "cat_1080p.mp4")
    shutil.copy(ENCODES / "cat_low.mp4", tmp_path / name)
    [result] = score_videos(FOREIGN, tmp_path / name, sources)
    assert "--reference" in result.cause


def test_a_folder_never_gives_a_video_as_its_own_reference(tmp_path):
    original = shutil.copy(SOURCES / "cat.mp4", tmp_path / "ct1_25fps.mp4")
    encode = shutil.copy(ENCODES / "cat_low.mp4", tmp_path / "ct2_25fps.mp4")
    assert all(
        "--reference" in it.cause for it in score_videos(FOREIGN, [encode, original], tmp_path)
    )
    assert score_videos(FOREIGN, original, original)[0] > 90


@pytest.mark.parametrize(
    ("name", "other_encode", "original", "is_found"),
    [
        ("cat_x264_low.mp4", "cat_x264.mp4", "cat_ref.mp4", True),
        ("cat.mp4", "cat_x264.mp4", "cat-original.mp4", True),
        ("cat_x264.mp4", "cat.mp4", "cat_original.mp4", True),
        ("x265/cat.mp4", "x264/cat.mp4", "src/cat_96p.mp4", True),
        ("cat/low.mp4", "grass/low.mp4", "cat/original.mp4", True),
        ("cat/h264/low.mp4", "grass/h264/low.mp4", "cat/ref.mp4", True),
        ("cat_x264_low.mp4", "cat_x264.mp4", "cat_96p.mov", False),
        ("cat_x264_low.mp4", "cat_x264.mp4", "cat_96p.mp4", False),
        ("cat_x264.mp4", "cat.mp4", "cat_96p.mp4", False),
    ],
)
def test_an_encode_among_the_originals_is_not_taken_for_one(
    tmp_path, name, other_encode, original, is_found
):
    encode = ENCODES / "cat_low.mp4"
    files = {name: encode, other_encode: ENCODES / "cat_medium.mp4", original: SOURCES / "cat.mp4"}
    for path, file in files.items():
        (tmp_path / path).parent.mkdir(exist_ok=True, parents=True)
        shutil.copy(file, tmp_path / path)
    [result] = score_videos(FOREIGN, tmp_path / name, tmp_path)
    assert (
        [result] == score_videos(FOREIGN, encode, SOURCES) if is_found else original in result.cause
    )


@pytest.mark.parametrize(
    ("folder", "masters"),
    [("videos", ["grass"]), ("new", ["grass", "coffee"]), ("new", ["cat", "grass"])],
)
def test_a_file_that_is_named_as_other_sources_encodes_is_no_original(tmp_path, folder, masters):
    for name in ("videos", "new"):
        (tmp_path / name).mkdir()
    for name in ("cat", "grass", "coffee"):
        shutil.copy(ENCODES / f"{name}_medium.mp4", tmp_path / f"videos/{name}.mp4")
    for name in masters:
        shutil.copy(SOURCES / f"{name}.mp4", tmp_path / f"videos/{name}_master.mov")
    video = shutil.copy(ENCODES / "cat_low.mp4", tmp_path / folder)
    [result] = score_videos(FOREIGN, video, tmp_path / "videos")
    assert "with --reference" in result.cause


def test_a_pair_that_fails_names_the_original_that_was_chosen(tmp_path):
    shutil.copy(SOURCES / "grass.mp4", tmp_path / "cat.mp4")
    [result] = score_videos(FOREIGN, ENCODES / "cat_low.mp4", tmp_path)
    assert str(tmp_path / "cat.mp4") in result.cause


def test_the_longer_of_two_marked_originals_is_taken_whatever_their_sizes(tmp_path):
    shutil.copy(SOURCES / "grass.mp4", tmp_path / "cat_ref.mp4")
    shutil.copy(SOURCES / "cat.mp4", tmp_path / "cat_night_ref.mp4")
    video = shutil.copy(encode := ENCODES / "cat_low.mp4", tmp_path / "cat_night.mp4")
    assert score_videos(FOREIGN, video, tmp_path) == score_videos(FOREIGN, encode, SOURCES)


def test_numbered_originals_may_lie_among_their_encodes(tmp_path):
    for number, name in enumerate(("cat", "grass")):
        shutil.copy(SOURCES / f"{name}.mp4", tmp_path / f"clip_{number}.mp4")
        shutil.copy(ENCODES / f"{name}_low.mp4", tmp_path / f"clip_{number}_low.mp4")
    expected = score_videos(FOREIGN, [ENCODES / "cat_low.mp4", ENCODES / "grass_low.mp4"], SOURCES)
    assert score_videos(FOREIGN, sorted(tmp_path.glob("*_low.mp4")), tmp_path) == expected
