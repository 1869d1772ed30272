"""One clip's no-reference features, and where the backbone's weights come from."""

import hashlib
import os
import subprocess
import sys
import threading
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, HTTPServer

import av
import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

from mos_pipeline.base.errors import Refusal
from mos_pipeline.video.cache import unpacked
from mos_pipeline.video.decoding import Video, VideoError, analyse, frames
from mos_pipeline.video.no_reference import COLUMNS, DAMAGE, METHOD, analysis, block_of
from mos_pipeline.video.no_reference.weights import VARIABLE, find_weights
from mos_pipeline_tests.project import ROOT
from mos_pipeline_tests.video.backbones import write_weights
from mos_pipeline_tests.video.clips import scene, write

PLAIN = [name for name in COLUMNS if not block_of(name)]
SIZE = (128, 96)
SOURCE = ROOT / "data/sample/videos/sources/cat.mp4"


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return write_weights(tmp_path_factory.mktemp("weights") / "random.safetensors")


@pytest.fixture
def measured(weights):
    def features(video):
        [stored] = analyse(video, [analysis.no_reference(weights, "")]).values()
        if isinstance(result := unpacked(stored), VideoError):
            return result.cause
        return dict(zip(COLUMNS, np.frombuffer(result, "<f4").tolist(), strict=True))

    return features


def layers(features):
    return np.array([value for name, value in features.items() if block_of(name)])


def apart(first, second):
    return np.linalg.norm(layers(first) - layers(second)) / np.linalg.norm(layers(first))


def test_columns_fall_in_six_blocks():
    assert len(set(COLUMNS)) == 3291
    assert set(map(block_of, COLUMNS)) == {None, *(f"nr_layer{n}" for n in range(1, 7))}
    assert block_of("nr_layer1_mean_000_joined") is block_of("vmaf") is None


def test_the_method_is_pinned(measured, tmp_path):
    """If this fails, caches hold other values: raise `METHOD`, and pin the new ones beside it."""
    features = measured(Video(ROOT / "data/sample/videos/encodes/cat_low.mp4"))
    tiled = measured(write(tmp_path / "large.y4m", scene(count=1, size=(640, 480))))
    found = [features[name] for name in PLAIN] + [
        np.mean([value for name, value in each.items() if name.startswith(f"nr_layer{n}_")])
        for each in (features, tiled)
        for n in range(1, 7)
    ]
    plain = [128.0, 96.0, 8.0, 13.357, 0.56502, 0.0, 0.0, 0.0, 0.40347, 1.91877, 1.20067]
    by_layer = [0.16626, 0.36612, 0.2373, 0.16445, 0.10041, 0.12195]
    by_layer += [0.34506, 0.68475, 0.80737, 0.65164, 0.4827, 0.53628]
    assert (METHOD, found) == (1, pytest.approx(plain + by_layer, rel=2e-3))


def test_a_picture_is_a_clip_of_one_frame_with_its_exif_turn(measured, tmp_path):
    picture = Image.fromarray(np.uint8(scene(size=SIZE)[0])).convert("RGB")
    picture.save(tmp_path / "upright.png")
    (exif := Image.Exif())[0x0112] = 6
    picture.rotate(90, expand=True).save(tmp_path / "turned.jpg", exif=exif, quality=100)
    upright, turned = (measured(Video(tmp_path / name)) for name in ("upright.png", "turned.jpg"))
    assert [turned[name] for name in PLAIN if name not in DAMAGE] == [128, 96, 0, 0, 0, 0, 0]
    assert apart(upright, turned) < 0.01


@pytest.fixture
def damage(measured, tmp_path):
    def of(luma, name="a.png", **options):
        Image.fromarray(np.uint8(np.clip(luma, 0, 255).round())).save(tmp_path / name, **options)
        return {key: x for key, x in measured(Video(tmp_path / name)).items() if key in DAMAGE}

    return of


def test_noise_is_measured_in_grey_levels_beside_black_bars_and_texture_is_none(damage):
    noise = np.random.default_rng(0).normal(size=(192, 256))
    for bars in (0, 48):
        found = damage(np.pad(128 + 7 * noise, [(bars, bars), (0, 0)]))
        assert 2 ** found["nr_noise"] - 1 == pytest.approx(7, rel=0.15)
    assert damage(128 + 40 * gaussian_filter(noise, 1))["nr_noise"] == 0


def test_a_coarse_encode_is_flat_and_blocky_and_a_blurred_or_dark_picture_soft(damage):
    luma = np.asarray(next(frames(Video(SOURCE))).to_image().convert("L"))
    clean, coarse = damage(luma), damage(luma, "a.jpg", quality=10)
    assert coarse["nr_flatness"] > clean["nr_flatness"] + 0.5
    assert coarse["nr_blockiness"] > clean["nr_blockiness"] + 0.2
    assert damage(gaussian_filter(luma, 4))["nr_softness"] > clean["nr_softness"] + 0.5
    assert damage(luma / 2)["nr_softness"] == pytest.approx(clean["nr_softness"] + 1, abs=0.05)


@pytest.mark.parametrize("shape", [(1, 1), (17, 200), (18, 18), (64, 64)])
def test_a_tiny_or_black_picture_has_finite_damage(damage, shape):
    assert np.isfinite(list(damage(np.zeros(shape)).values())).all()


def test_a_black_first_frame_is_no_damage(measured, tmp_path):
    lumas = [scene(count=1, size=SIZE)[0]] * 100
    plain = measured(write(tmp_path / "plain.y4m", lumas))
    faded = measured(write(tmp_path / "faded.y4m", [0 * lumas[0], *lumas]))
    assert [faded[name] for name in DAMAGE] == [plain[name] for name in DAMAGE]


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_that_is_cut_short_is_damaged(measured, tmp_path, progressive):
    path = tmp_path / "a.jpg"
    Image.fromarray(np.uint8(scene(size=SIZE)[0])).save(path, progressive=progressive)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(VideoError, match="cut short"):
        measured(Video(path))


def test_videos_are_taken_as_they_are_shown(measured, tmp_path):
    lumas = scene(count=2, size=SIZE)
    plain = measured(write(tmp_path / "plain.mp4", lumas))
    other = apart(plain, measured(write(tmp_path / "other.mp4", scene(1, 2, size=SIZE))))
    squeeze = {"size": (96, 96), "sample_aspect_ratio": Fraction(4, 3)}
    for video, share in (
        (write(tmp_path / "turned.mp4", [np.rot90(x) for x in lumas], matrix=(0, 1, -1, 0)), 0.05),
        (write(tmp_path / "deep.mp4", lumas, pix_fmt="yuv420p10le"), 0.05),
        (write(tmp_path / "anamorphic.mp4", lumas, **squeeze), 0.5),
    ):
        features = measured(video)
        assert (features["nr_width"], features["nr_height"]) == SIZE
        assert features["nr_motion"] == pytest.approx(plain["nr_motion"], rel=0.2)
        assert apart(plain, features) < share * other, video


@pytest.mark.parametrize("transfer", [16, 18])
def test_hdr_is_unmeasured(measured, tmp_path, transfer):
    video = write(tmp_path / "a.mp4", scene(count=2), pix_fmt="yuv420p10le", color_trc=transfer)
    assert "It is HDR" in measured(video)


def test_a_pan_is_no_shake_and_a_jolt_is_measured_in_percent(measured, tmp_path):
    [wide] = scene(count=1, size=(400, 96))
    starts = {"pan": range(0, 60, 5), "shake": [0, 4] * 6}
    pan, shake = (
        measured(write(tmp_path / f"{name}.y4m", [wide[:, x : x + 256] for x in starts[name]]))
        for name in starts
    )
    assert pan["nr_shake"] < 0.3
    assert shake["nr_shake"] == pytest.approx(100 * 8 / 256, rel=0.05)
    assert (pan["nr_framerate"], pan["nr_frozen_share"]) == (30, 0)


def test_repeated_and_missing_frames_are_the_same_freeze(measured, tmp_path):
    lumas, kept = scene(count=20, size=SIZE), [*range(6), *range(11, 20)]
    repeated = write(tmp_path / "a.mp4", [lumas[n if n in kept else 5] for n in range(20)], rate=10)
    with av.open(tmp_path / "gaps.mkv", "w") as file:
        stream = file.add_stream("ffv1", 10, width=128, height=96)
        for n in kept:
            frame = av.VideoFrame.from_ndarray(np.uint8(lumas[n]), "gray")
            frame.time_base, frame.pts = Fraction(1, 10), n
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    for features in map(measured, (repeated, Video(tmp_path / "gaps.mkv"))):
        assert features["nr_longest_freeze_s"] == pytest.approx(0.5)
        assert features["nr_frozen_share"] == pytest.approx(0.25)


def test_a_small_thing_that_moves_is_no_freeze(measured, tmp_path):
    lumas = np.full((17, 128, 128), 100.0)
    for n, luma in enumerate(lumas):
        luma[60:63, 7 * n : 7 * n + 3] = 200
    assert measured(write(tmp_path / "a.y4m", lumas))["nr_frozen_share"] == 0


@pytest.mark.parametrize("size", [(1, 1), (16000, 64), (3, 900)])
def test_flat_pictures_of_odd_shapes_have_finite_features(measured, tmp_path, size):
    Image.new("RGB", size).save(tmp_path / "a.png")
    assert np.isfinite(list(measured(Video(tmp_path / "a.png")).values())).all()


def test_4k_is_seen_in_unscaled_tiles_of_bounded_area_that_roam_the_frame():
    seen = np.zeros((2160, 3840, 1), np.uint8)
    for sample in range(300):
        tiles = analysis._tiles(seen, sample)
        assert {tile.shape for tile in tiles} == {tiles[0].shape}
        assert 0.98 < sum(tile.size for tile in tiles) / 512**2 <= 1
        for tile in tiles:
            tile[:] = 1
    assert seen.mean() > 0.8  # tiles that stayed in place would see a thirtieth


def test_weights_are_found_by_their_digest(weights, tmp_path, monkeypatch):
    digest = hashlib.sha256(weights.read_bytes()).hexdigest()
    other = write_weights(tmp_path / "other.safetensors", 1)
    monkeypatch.delenv(VARIABLE, raising=False)
    assert find_weights(digest, str(weights)) == weights
    with pytest.raises(Refusal, match=f"Set {VARIABLE}"):
        find_weights(digest, str(other))
    monkeypatch.setenv(VARIABLE, str(weights))
    assert find_weights(digest, str(other)) == weights
    with pytest.raises(Refusal, match="no file with the SHA-256"):
        find_weights()


@pytest.mark.slow
def test_the_hub_is_asked_once_and_its_file_is_checked(public_data, tmp_path):
    real = (public_data / "models/mobilenetv3_small_100.lamb_in1k.safetensors").read_bytes()
    requests = []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append(self.headers)
            self.send_response(200 if body else 404)
            self.send_header("X-Repo-Commit", hashlib.sha1(body).hexdigest())
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(body)

    def ask(**more):
        own = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        own |= {"HF_HOME": str(tmp_path), "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"}
        code = f"import {find_weights.__module__} as w; print(w.find_weights().stat().st_size)"
        own |= {VARIABLE: "", "HF_TOKEN": "secret"} | more
        done = subprocess.run([sys.executable, "-c", code], env=own, capture_output=True, text=True)
        return done.stdout + done.stderr

    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        assert "no_reference: PATH" in ask(HF_HUB_OFFLINE="1")
        body = b"other weights"
        assert "has another digest" in ask()
        body = real
        assert str(len(real)) in ask()
        asked = len(requests)
        assert str(len(real)) in ask()
        hub.shutdown()
    assert len(requests) == asked
    assert not any("secret" in str(each) or "agent/" in str(each) for each in requests)


def test_pixels_that_are_transparent_count_as_black(measured, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (96, 128, 4), np.uint8)
    pixels[..., 3] = np.where(np.arange(128) < 64, 0, 255)
    Image.fromarray(pixels).save(tmp_path / "hidden.png")
    pixels[:, :64] = 0
    Image.fromarray(pixels[..., :3]).save(tmp_path / "shown.png")
    assert (
        apart(*(measured(Video(tmp_path / f"{name}.png")) for name in ("hidden", "shown"))) < 1e-3
    )
