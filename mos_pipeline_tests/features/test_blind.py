"""`no_reference` through the pipeline. One clip's features are tested under `video`."""

import hashlib
import io
import subprocess

import av
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageEnhance, ImageFilter

from mos_pipeline.draft import draft_manifest
from mos_pipeline.features import FeaturesOutcome, blind
from mos_pipeline.steps import Run
from mos_pipeline.store.build import Folders
from mos_pipeline.store.names import feature_files
from mos_pipeline.video import cache
from mos_pipeline.video.decoding import Video, frames
from mos_pipeline.video.no_reference import COLUMNS
from mos_pipeline.video.no_reference.analysis import measure_videos
from mos_pipeline.video.no_reference.weights import DIGEST
from mos_pipeline_tests.project import BIN, ONE_TO_FIVE, Project
from mos_pipeline_tests.video.backbones import write_weights
from mos_pipeline_tests.video.clips import scene, write

LABELS = "clip,content,mos\nrough,park,2\nfine,park,4\nphoto,sea,5\n"
WEIGHTS = "mobilenetv3_small_100.lamb_in1k.safetensors"


def describe(project, labels=LABELS, weights="random.safetensors", sections=None, **entry):
    entry |= {"path": project.write("a.csv", labels), "scale": ONE_TO_FIVE, "clips": "clips"}
    measure = {"no_reference": weights}
    return project.manifest(corpora={"ugc": entry}, measure=measure, **sections or {})


@pytest.fixture
def ugc(project):
    (project.data / "clips").mkdir()
    write_weights(project.data / "random.safetensors")
    for name, crf in (("rough", 36), ("fine", 20)):
        write(project.data / f"clips/{name}.mp4", scene(count=3, size=(96, 80)), crf)
    Image.fromarray(np.uint8(scene(1, size=(64, 48))[0])).save(project.data / "clips/photo.png")
    return describe(project)


def measured_now(project):
    return project.build("features_ugc").outcome("features_ugc").counters["clips_measured_now"]


def written(project):
    return [pq.read_table(project.out / name) for name in feature_files("ugc")]


def test_each_clip_gets_a_row_once_for_its_bytes_and_the_weights(ugc, monkeypatch):
    monkeypatch.setattr(blind, "_CLIPS_AT_ONCE", 2)
    assert measured_now(ugc) == 3
    table, means = written(ugc)
    assert table.column_names == ["src", "frame", *COLUMNS]
    assert set(table.schema.types[2:]) == {pa.float32()}
    assert table["nr_width"].to_pylist() == means["nr_width"].to_pylist() == [96, 96, 64]
    record = FeaturesOutcome.of(ugc.outcome("features_ugc")).measured_with
    weights = (ugc.data / "random.safetensors").read_bytes()
    assert record.backbone == hashlib.sha256(weights).hexdigest()
    videos = [Video(ugc.data / "clips/fine.mp4")]
    [(_, alone)] = measure_videos(videos, record.backbone, record.backbone_path)
    assert table.slice(1, 1).to_pylist() == [{"src": "fine", "frame": None} | alone]

    (ugc.data / "clips/fine.mp4").rename(ugc.data / "clips/best.mp4")
    assert measured_now(describe(ugc, LABELS.replace("fine", "best"))) == 0
    write_weights(ugc.data / "random.safetensors", seed=1)
    assert Run(Folders(ugc.data, ugc.out)).parts("features_ugc") == [[0, 1, 2]]


def test_one_decode_serves_vmaf_the_fingerprint_and_these_beside_joined_ones(ugc, monkeypatch):
    (ugc.data / "sources").mkdir()
    write(ugc.data / "sources/park.y4m", scene(count=3, size=(96, 80)))
    ugc.write("more.csv", "clip,bitrate\nrough,100\nfine,900\nphoto,5\n")
    describe(ugc, sections={"splits": {}}, references="sources", features="more.csv")
    decoded, analyse_all = [], cache.analyse_all

    def spy(videos, analyses):
        decoded.extend(video.path.name for video in videos)
        return analyse_all(videos, analyses)

    monkeypatch.setattr(cache, "analyse_all", spy)
    ugc.build("near_duplicates")
    assert decoded == ["photo.png"]
    table, means = (each.to_pandas() for each in written(ugc))
    whole = table[table.frame.isna()]
    assert whole[["src", "bitrate", "nr_width"]].to_numpy().tolist() == [
        ["rough", 100, 96],
        ["fine", 900, 96],
        ["photo", 5, 64],
    ]
    assert table.dropna(subset="frame").vmaf.count() == 6 == len(table) - 3
    assert means.vmaf[0] < means.vmaf[1] and means[list(COLUMNS)].notna().all(axis=None)


def test_unmeasured_clips_are_listed_and_mostly_unmeasured_ones_refused(ugc):
    write(ugc.data / "clips/bright.mp4", scene(count=2), pix_fmt="yuv420p10le", color_trc=16)
    ugc.write("clips/broken.mp4", "no video")
    labels = LABELS.replace("fine", "bright,sky,3\nbroken,road,1\nlost,hill,2\nfine")
    describe(ugc, labels).build("features_ugc")
    causes = dict(ugc.csv("unmeasured/ugc").to_numpy())
    assert list(causes) == ["bright", "broken", "lost"]
    assert "HDR" in causes["bright"] and "not a video" in causes["broken"]
    table, means = written(ugc)
    assert table["src"].to_pylist() == ["rough", "fine", "photo"]
    assert means["row"].to_pylist() == [0, 4, 5]
    assert "4 of 7 clips cannot be measured" in describe(ugc, labels + "gone,bay,1\n").refusal()


def test_a_clip_without_its_joined_features_is_still_listed(ugc):
    ugc.write("more.csv", "clip,bitrate\nrough,100\nfine,900\n")
    describe(ugc, features="more.csv").build("features_ugc")
    assert list(ugc.csv("unmeasured/ugc").src) == ["photo"]
    assert written(ugc)[1]["nr_width"].to_pylist() == [96, 96, 64]
    ugc.write("more.csv", "clip,nr_motion\nrough,100\nfine,900\n")
    assert "nr_motion would be both measured and joined" in ugc.refusal()


@pytest.mark.slow
def test_a_draft_of_labels_and_pictures_alone_gives_a_model(project):
    (project.data / "clips").mkdir()
    for n in range(30):
        picture = Image.fromarray(np.uint8(scene(n, 1, size=(64, 48))[0]))
        picture.filter(ImageFilter.GaussianBlur(n / 10)).save(project.data / f"clips/{n}.png")
    project.write("a.csv", "clip,mos\n" + "".join(f"{n}.png,{5 - n / 8}\n" for n in range(30)))
    draft = draft_manifest(project.data)
    assert "\nmeasure: {no_reference: true}" in draft
    weights = write_weights(project.root / "random.safetensors")
    project.write("pipeline.yaml", draft.replace("no_reference: true", f"no_reference: {weights}"))
    held_out = project.run().csv("models/mine_predictions")
    assert held_out.target.corr(held_out.prediction) > 0.5


@pytest.mark.slow
def test_the_export_keeps_the_features_in_float32(ugc):
    sections = {"splits": {"val": 0, "test": 0}, "exports": ["huggingface"]}
    describe(ugc, sections=sections).build("export_huggingface")
    exported = pq.read_table(ugc.out / "export/huggingface/train.parquet")
    assert exported.select(COLUMNS).equals(written(ugc)[0].select(COLUMNS))


def test_weights_that_are_missing_or_do_not_fit_are_refused(ugc):
    assert "none.safetensors is missing" in describe(ugc, weights="none.safetensors").refusal()
    assert "a.csv does not hold the weights" in describe(ugc, weights="a.csv").refusal()


@pytest.mark.slow
def test_parts_measured_elsewhere_are_not_measured_again(ugc):
    run = Run(Folders(ugc.data, ugc.out))
    assert run.parts("features_ugc") == [[0, 1, 2]]
    run.prepare("features_ugc", [0, 2])
    assert run.parts("features_ugc") == [[1]]
    assert measured_now(ugc) == 1


def encode(path, pictures, crf=16):
    with av.open(path, "w") as file:
        options = {"crf": str(crf), "preset": "superfast", "threads": "1"}
        stream = file.add_stream("libx264", 25, options)
        stream.width, stream.height = pictures[0].size
        for picture in pictures:
            file.mux(stream.encode(av.VideoFrame.from_image(picture)))
        file.mux(stream.encode())


@pytest.fixture(
    scope="module", params=["cockatoo.mp4", "Seeking_30_480_1050.mp4", "VID_20191220_170832.mp4"]
)
def copies(request, public_data, tmp_path_factory):
    """A folder with the start of a real video, clean and degraded in several ways."""
    folder, margin = tmp_path_factory.mktemp(request.param), 16
    decoded = zip(range(30), frames(Video(public_data / "videos" / request.param)), strict=False)
    whole = [frame.to_image() for _, frame in decoded]

    def cropped(picture, x=0, y=0):
        right, bottom = (side - margin for side in picture.size)
        return picture.crop((margin + x, margin + y, right + x, bottom + y))

    def noisy(picture, sigma):
        noise = sigma * random.standard_normal((picture.height, picture.width, 1), np.float32)
        return Image.fromarray(np.uint8((picture + noise).round().clip(0, 255)))

    clean, random = list(map(cropped, whole)), np.random.default_rng(0)
    jolts = random.integers(-margin, margin, (len(whole), 2))
    for name, crf in (("clean", 16), ("coarse", 36), ("coarser", 48)):
        encode(folder / f"{name}.mp4", clean, crf)
    for name, radius in (("soft", 2), ("softer", 6)):
        encode(folder / f"{name}.mp4", [x.filter(ImageFilter.BoxBlur(radius)) for x in clean])
    for name, sigma in (("noisy", 6), ("noisier", 18)):
        encode(folder / f"{name}.mp4", [noisy(x, sigma) for x in clean], 24)
    for name, gain in (("dark", 0.5), ("darker", 0.25)):
        encode(folder / f"{name}.mp4", [ImageEnhance.Brightness(x).enhance(gain) for x in clean])
    encode(folder / "shaky.mp4", [cropped(x, *jolt) for x, jolt in zip(whole, jolts, strict=True)])
    encode(folder / "dropped.mp4", [clean[n - n % 5] for n in range(len(clean))])
    return folder


@pytest.mark.slow
def test_damage_to_real_videos_moves_the_features_its_way(copies, public_data):
    paths = sorted(copies.iterdir())
    found = measure_videos(list(map(Video, paths)), DIGEST, str(public_data / "models" / WEIGHTS))
    table = pd.DataFrame({paths[index].stem: features for index, features in found}).T
    layers = table.filter(like="nr_layer")
    moved = (layers - layers.loc["clean"]).abs().mean(axis=1)
    assert moved.coarse < moved.coarser and moved.soft < moved.softer
    assert table.nr_shake.shaky > table.nr_shake.clean + 0.5
    assert table.nr_motion.shaky > table.nr_motion.clean > table.nr_motion.softer
    assert table.nr_frozen_share.dropped == pytest.approx(0.8, abs=0.05)
    assert table.nr_frozen_share.clean < 0.1
    assert table.nr_longest_freeze_s.dropped == pytest.approx(4 / 25)


@pytest.fixture(scope="module")
def photos(public_data, tmp_path_factory):
    return Project(tmp_path_factory.mktemp("photos"), public_data / "photos").run()


@pytest.mark.slow
def test_real_photos_give_a_model_and_a_study_of_its_layers(photos):
    held_out = photos.csv("models/blind_predictions")
    assert len(held_out) == 627
    assert held_out.target.corr(held_out.prediction, "spearman") > 0.78
    study = (photos.out / "importance/blind.csv").read_text()
    assert "nr_layer6" in study and "nr_layer6_" not in study


@pytest.mark.slow
@pytest.mark.parametrize(
    "damage", ["coarse coarser", "soft softer", "noisy noisier", "dark darker"]
)
def test_the_photos_model_ranks_copies_of_real_videos(photos, copies, damage):
    paths = [copies / f"{name}.mp4" for name in ("clean", *damage.split())]
    command = [BIN / "mos-pipeline", "score", photos.out / "models/blind.onnx", *paths]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    clean, worse, worst = pd.read_csv(io.StringIO(done.stdout)).score
    assert clean > worse > worst
    assert "learned from still pictures" in done.stderr
