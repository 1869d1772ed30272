"""`references:` through the pipeline. What is measured for one pair is tested under `video`."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys

import av
import numpy as np
import pytest
import yaml

from mos_pipeline.features import FeaturesOutcome
from mos_pipeline.features.provenance import MeasuredWith
from mos_pipeline.steps import Run
from mos_pipeline.store.build import Folders
from mos_pipeline.store.cache import Shelf
from mos_pipeline.video import vmaf
from mos_pipeline.video.decoding import Raw, Video, VideoError
from mos_pipeline_tests.project import ONE_TO_FIVE, ROOT, Project
from mos_pipeline_tests.video.clips import scene, write_raw

LABELS = "clip,content,mos\npark_24,park,4\npark_40,park,2\nsea_24,sea,5\nsea_40,sea,3\n"
ENTRY = {"scale": ONE_TO_FIVE, "clips": "encodes", "references": "sources"}


def write_video(path, seed, crf, scale=1):
    picture = np.kron(np.random.default_rng(seed).integers(40, 200, (16, 24)), np.ones((5, 5)))
    path.parent.mkdir(exist_ok=True)
    with av.open(path, "w") as file:
        stream = file.add_stream(
            "libx264", 25, {"crf": str(crf)}, width=96 * scale, height=80 * scale
        )
        for shift in range(4):
            grey = np.ascontiguousarray(picture[:, 2 * shift : 2 * shift + 96], np.uint8)
            file.mux(stream.encode(av.VideoFrame.from_ndarray(grey, "gray")))
        file.mux(stream.encode())


@pytest.fixture
def lab(project):
    for seed, content in enumerate(("park", "sea")):
        write_video(project.data / f"sources/{content}.mkv", seed, 1)
        for crf in (24, 40):
            write_video(project.data / f"encodes/{content}_{crf}.mp4", seed, crf)
    return project.corpus("a.csv", LABELS, "lab", **ENTRY)


def amend(project, **sections):
    return project.manifest(
        **yaml.safe_load((project.data / "pipeline.yaml").read_text()) | sections
    )


def measured_now(project):
    return project.build("unified_corpus").outcome("features_lab").counters["clips_measured_now"]


def test_clips_are_measured_once_whatever_their_scores_and_names(lab):
    assert measured_now(lab) == 4
    scores, frames = lab.column("vmaf"), lab.table("features/lab")
    assert scores[0] > scores[1] + 5
    assert scores[0] == pytest.approx(np.mean([frame["vmaf"] for frame in frames[:4]]))
    assert [frame["frame"] for frame in frames] == [0, 1, 2, 3] * 4
    assert {"adm2", "vif_scale0", "motion2", "psnr"} < frames[0].keys()
    assert lab.outcome("features_lab").facts["vmaf_model"] == "vmaf_v0.6.1"

    (lab.data / "encodes/park_24.mp4").rename(lab.data / "encodes/best.mp4")
    lab.write("a.csv", LABELS.replace("park_24,park,4", "best,park,5"))
    assert (measured_now(lab), lab.column("vmaf")) == (0, scores)
    write_video(lab.data / "encodes/sea_40.mp4", 1, 30)
    assert measured_now(lab) == 1
    assert lab.column("vmaf")[3] > scores[3]


def test_a_replaced_reference_has_its_encodes_measured_again(lab):
    before = lab.build("unified_corpus").column("vmaf")
    write_video(lab.data / "sources/sea.mkv", 1, 20)
    assert measured_now(lab) == 2
    assert np.equal(before, lab.column("vmaf")).tolist() == [True, True, False, False]


def test_a_clip_whose_process_crashed_is_tried_again_by_the_next_run(lab, monkeypatch):
    def crash_on_the_first_pair(*arguments, **options):
        monkeypatch.undo()
        return (dict(vmaf.measure_all(*arguments, **options)) | {0: crash}).items()

    crash = VideoError("Killed.", lasting=False)
    monkeypatch.setattr(vmaf, "measure_all", crash_on_the_first_pair)
    assert lab.build("features_lab").csv("unmeasured/lab")["cause"].tolist() == ["Killed."]
    assert measured_now(lab) == 1
    assert None not in lab.column("vmaf")


def test_a_rows_geometry_is_its_encodes_and_only_a_new_geometry_measures_again(project):
    def describe(**raw):
        labels = "clip,content,mos,width,height\nhalf,park,3,64,48\n"
        raw = {"width": 128, "height": 96, "pix_fmt": "yuv420p"} | raw
        return project.corpus("a.csv", labels, "lab", raw=raw, **ENTRY)

    lumas = np.array(scene(count=3))
    halved = lumas.reshape(3, 48, 2, 64, 2).mean(axis=(2, 4))
    write_raw(project.data / project.write("sources/park.yuv", b""), lumas, None)
    write_raw(project.data / project.write("encodes/half.yuv", b""), halved, None)
    assert measured_now(describe()) == 1
    encode = Video(project.data / "encodes/half.yuv", Raw(64, 48, "yuv420p"))
    reference = Video(project.data / "sources/park.yuv", Raw(128, 96, "yuv420p"))
    [(_, direct)] = vmaf.measure_all([vmaf.Pair(encode, reference)], "vmaf_v0.6.1")
    assert project.column("vmaf") == pytest.approx([direct.frames["vmaf"].to_numpy().mean()])
    assert measured_now(describe(framerate=50)) == 0
    assert "rows look 128 pixels long" in describe(width=96, height=128).refusal()


def test_each_vmaf_model_has_its_own_cached_scores(lab):
    assert measured_now(lab) == 4
    plain = lab.column("vmaf")
    assert measured_now(amend(lab, measure={"model": "vmaf_4k_v0.6.1"})) == 4
    assert lab.column("vmaf")[1] > plain[1] + 1
    assert (measured_now(amend(lab, measure={})), lab.column("vmaf")) == (0, plain)


def test_only_the_stated_features_are_measured_and_at_the_stated_size(lab):
    def record():
        return FeaturesOutcome.of(lab.outcome("features_lab")).measured_with

    every, own = lab.build("features_lab").table("features/lab"), record()
    assert measured_now(amend(lab, measure={"features": ["vif_scale3", "motion2"]})) == 4
    kept = ("src", "frame", "motion2", "vif_scale3")
    assert lab.table("features/lab") == [{name: row[name] for name in kept} for row in every]
    assert measured_now(amend(lab, measure={"size": "192x160"})) == 4
    assert lab.table("features/lab")[4]["vmaf"] < every[4]["vmaf"] - 1
    assert (own.vmaf_sizes, record().vmaf_sizes) == (["96x80"], ["192x160"])
    assert "96x80 and 192x160" in own.mismatch(record(), ["adm2"])
    assert "as 1920x1080" in amend(lab, measure={"size": "1080p"}).refusal()


def test_references_of_unlike_sizes_in_one_entry_ask_for_a_viewing_size(lab):
    write_video(lab.data / "sources/sea.mkv", 1, 1, scale=2)
    [warning] = lab.build("features_lab").outcome("features_lab").warnings
    assert "192x160, 96x80" in warning and "measure: {size:" in warning
    assert (
        not amend(lab, measure={"size": "96x80"})
        .build("features_lab")
        .outcome("features_lab")
        .warnings
    )


@pytest.mark.parametrize(
    ("other", "feature", "cause"),
    [
        ({"vmaf_model": "b"}, "vmaf", "VMAF model"),
        ({"vmaf_model": "b"}, "adm2", None),
        ({"vmaf_method": 3}, "psnr", "VMAF method"),
        ({"vmaf_sizes": ["1920x800", "1080x1920", "1920x1088"]}, "vmaf", None),
        ({"vmaf_sizes": ["1920x1080", "1280x720"]}, "vif_scale2", "size"),
        ({"vmaf_sizes": ["1280x720"]}, "bitrate", None),
        ({}, "vmaf", None),
    ],
)
def test_features_are_comparable_unless_measured_another_way(other, feature, cause):
    ours = MeasuredWith(vmaf_model="a", vmaf_method=2, vmaf_sizes=["1920x1080"])
    found = ours.mismatch(MeasuredWith(**other), [feature])
    assert cause in found if cause else found is None


@pytest.mark.parametrize(("case", "clips"), [("mxf-by-name", 1), ("other-extensions", 8)])
def test_a_video_of_any_extension_is_found_by_name_and_measured(project, case, clips):
    shutil.copytree(ROOT / "mos_pipeline_tests/cases" / case, project.data, dirs_exist_ok=True)
    assert measured_now(project) == clips
    assert min(project.column("vmaf")) > 50


RUN_WITHOUT_DECODING = """
import pathlib, sys, av
from mos_pipeline.steps import Run
from mos_pipeline.store.build import Folders
av.open = None
run = Run(Folders(*map(pathlib.Path, sys.argv[1:])))
run.build("near_duplicates")
print(*(run.built[step].reused for step in ("shard_lab", "features_lab", "near_duplicates")))
print(run.built["features_lab"].outcome.counters["clips_measured_now"])
"""


@pytest.mark.slow
def test_an_edit_to_the_source_rebuilds_the_steps_but_decodes_no_video(lab):
    amend(lab, splits={}).build("near_duplicates")
    ignored = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(ROOT / "mos_pipeline", lab.root / "mos_pipeline", ignore=ignored)
    for path in (package / "base/errors.py", *package.glob("video/*.py")):
        path.write_text(path.read_text() + "# edited\n")
    command = [sys.executable, "-c", RUN_WITHOUT_DECODING, lab.data, lab.out]
    said = subprocess.check_output(command, cwd=lab.root, text=True)
    assert said.split() == ["False", "False", "False", "0"]


@pytest.mark.parametrize(
    "name",
    ["av.__version__", "mos_pipeline.video.vmaf.METHOD", "mos_pipeline.video.decoding.METHOD"],
)
def test_a_new_method_or_release_of_pyav_measures_again(lab, monkeypatch, name):
    lab.write("a.csv", "clip,content,mos\npark_24,park,4\n")
    lab.build("features_lab").write("a.csv", "clip,content,mos\npark_24,park,3\n")
    monkeypatch.setattr(name, "newer")
    assert Run(Folders(lab.data, lab.out)).parts("features_lab") == [[0]]


def test_a_broken_clip_keeps_its_label_and_mostly_broken_clips_are_refused(lab):
    lab.write("encodes/park_40.mp4", "no video")
    lab.write("a.csv", LABELS + "sea_50,sea,1\n")
    assert lab.run().summary["clips_unmeasured"] == 2
    assert [score is None for score in lab.column("vmaf")] == [False, True, False, False, True]
    causes = dict(lab.csv("unmeasured/lab").to_numpy())
    assert "not a video" in causes["park_40"]
    assert "No one file in encodes" in causes["sea_50"]
    (lab.data / "sources/sea.mkv").unlink()
    assert "4 of 5 clips cannot be measured" in lab.refusal()


def test_a_score_is_not_kept_if_the_clip_held_other_bytes_while_it_was_measured(lab, monkeypatch):
    clip = lab.data / "encodes/park_40.mp4"
    own = clip.read_bytes()

    def measure_once_with_the_better_encode_in_its_place(*arguments, **options):
        monkeypatch.undo()
        clip.write_bytes(clip.with_stem("park_24").read_bytes())
        results = list(vmaf.measure_all(*arguments, **options))
        clip.write_bytes(own)
        return results

    monkeypatch.setattr(vmaf, "measure_all", measure_once_with_the_better_encode_in_its_place)
    better, worse, *_ = lab.build("unified_corpus").column("vmaf")
    assert better > worse + 5


@pytest.mark.slow
def test_parts_measured_elsewhere_are_not_measured_again(lab):
    run = Run(Folders(lab.data, lab.out))
    assert run.parts("features_lab") == [[0, 1, 2, 3]]
    run.prepare("features_lab", [2, 3])
    assert run.parts("features_lab") == [[0, 1]]
    assert measured_now(lab) == 2


def die_after_two_results(project):
    put, kept = Shelf.put, []

    def counting(shelf, content, value):
        put(shelf, content, value)
        kept.extend([content] * (b"vif_scale0" in value))
        if len(kept) == 2:
            os.kill(os.getpid(), signal.SIGKILL)

    Shelf.put = counting
    project.run()


@pytest.mark.slow
def test_after_kill_9_the_work_goes_on_from_there(lab):
    process = multiprocessing.get_context("spawn").Process(target=die_after_two_results, args=[lab])
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert measured_now(lab) == 2
    whole = Project(lab.root / "whole", lab.data).run()
    assert lab.published()["features/lab.parquet"] == whole.published()["features/lab.parquet"]


def test_a_reference_may_go_on_after_its_sources_name_if_no_other_does(lab):
    sources = lab.data / "sources"
    (sources / "park.mkv").rename(sources / "park_96x80_25fps.mkv")
    assert lab.build("features_lab").outcome("features_lab").counters["clips_measured"] == 4
    shutil.copy(sources / "sea.mkv", sources / "park_night.mkv")
    assert "Several files" in lab.build("features_lab").warnings


def test_contents_whose_references_have_the_same_bytes_are_one_source(lab):
    shutil.copy(lab.data / "sources/park.mkv", lab.data / "sources/sea.mkv")
    for crf in (24, 40):
        write_video(lab.data / f"encodes/sea_{crf}.mp4", 0, crf + 1)
    amend(lab, splits={}, near_duplicates=False)
    assert len({row["source_id"] for row in lab.build("training_set").table("training_set")}) == 1


def test_a_pair_that_older_checks_refused_is_judged_again_and_no_other(lab, monkeypatch):
    def refuse_the_first_pair(*arguments, **options):
        return (dict(measure_all(*arguments, **options)) | {0: VideoError("Unrelated.")}).items()

    measure_all = vmaf.measure_all
    monkeypatch.setattr(vmaf, "measure_all", refuse_the_first_pair)
    monkeypatch.setattr("mos_pipeline.video.cache.FAILED", b"cause:")
    assert None in lab.build("unified_corpus").column("vmaf")
    monkeypatch.undo()
    lab.write("a.csv", LABELS.replace("park,4", "park,5"))
    assert measured_now(lab) == 1
    assert None not in lab.column("vmaf")


@pytest.mark.parametrize("original", ["park_original.mkv", "park_80p.mkv", "park/original.mkv"])
def test_a_rated_encode_that_is_named_like_its_source_is_not_its_reference(lab, original):
    expected = lab.build("features_lab").table("features/lab")
    videos = (lab.data / "encodes").rename(lab.data / "videos")
    (videos / original).parent.mkdir(exist_ok=True)
    (lab.data / "sources/park.mkv").rename(videos / original)
    (lab.data / "sources/sea.mkv").rename(videos / "sea.mkv")
    (videos / "park_24.mp4").rename(videos / "park.mp4")
    folders = {"clips": "videos", "references": "videos"}
    lab.corpus("a.csv", LABELS.replace("park_24", "park"), "lab", **ENTRY | folders)
    found = lab.build("features_lab").table("features/lab")
    assert [row["vmaf"] for row in found] == [row["vmaf"] for row in expected]


@pytest.mark.parametrize(
    ("other_original", "is_measured"),
    [("sea_master.mkv", False), ("sea_ref.mp4", False), ("sea.mkv", False), ("sea.mp4", True)],
)
def test_a_rated_clip_is_a_reference_only_if_named_as_the_other_originals(
    lab, other_original, is_measured
):
    (lab.data / "sources/sea.mkv").rename(lab.data / "encodes" / other_original)
    (lab.data / "encodes/park_24.mp4").rename(lab.data / "encodes/park.mp4")
    lab.corpus(
        "a.csv", LABELS.replace("park_24", "park"), "lab", **ENTRY | {"references": "encodes"}
    )
    scores = lab.build("unified_corpus").column("vmaf")
    assert [score is not None for score in scores] == [is_measured] * 2 + [True] * 2


def test_a_tagged_reference_is_found_beside_one_with_a_longer_name(lab):
    sources = lab.data / "sources"
    (sources / "park.mkv").rename(sources / "park_80p.mkv")
    shutil.copy(sources / "sea.mkv", sources / "park_night_80p.mkv")
    assert lab.build("features_lab").outcome("features_lab").counters["clips_measured"] == 4
