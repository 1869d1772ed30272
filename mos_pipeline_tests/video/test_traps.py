"""Pairs to which plain ffmpeg gives a wrong score, and ordinary pairs that must raise no alarm."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from mos_pipeline.video.decoding import Raw, Video, VideoError, frames
from mos_pipeline.video.vmaf import Measurement, Pair, measure_all
from mos_pipeline_tests.project import ROOT
from mos_pipeline_tests.video.clips import scene, write, write_raw

LONG = scene(count=60)
SCENE = LONG[:10]
STILL = SCENE[:1] * 10
FULL = [(luma - 16) * 255 / 219 for luma in SCENE]
SHARP = [2 * luma - gaussian_filter(luma, 1) for luma in SCENE]
DOWN, ACROSS = np.mgrid[:96, :128]
STRIPES = [100 + 60.0 * ((ACROSS + 2 * at + DOWN // 8) % 9 < 3) for at in range(15)]
BT709, PQ, FULL_RANGE = 1, 16, 2

SAME_SCORE = ["mkv", "retimed", "y4m reference", "raw reference", "reference tagged BT.709"]
NEAR_SCORE = ["tagged full range", "rotation tag", "10-bit reference", "10-bit raw reference"]
ORDINARY = [
    "starved",
    "starved, as y4m",
    "starved, with a fine texture",
    "downscaled",
    "squeezed",
    "still",
    "still, with a speck in one frame",
    "flat",
    "one frame",
    "sharpened",
    "more contrast",
    "sharpened, and heavier than its reference",
    "frames repeated",
    "frozen for a while",
    "both in full range",
    "itself",
]
CAUSES = {
    "half the rate": "has 5 frames and its reference 10",
    "short reference": "has 10 frames and its reference 7",
    "cut mkv": "frames and its reference 60",
    "cut mp4": "cut short",
    "damaged": "damaged",
    "text": "not a video",
    "broken reference": "Reference: The file is not a video",
    "ahead": "runs 1 frame ahead",
    "behind": "runs 2 frames behind",
    "frame dropped part way": "From about frame",
    "far ahead": "does not show its reference's pictures",
    "wrong reference": "does not show its reference's pictures",
    "untagged full range": "The encode is in full range",
    "untagged full-range reference": "The reference is in full range",
    "shifted": "shifted, cropped or padded",
    "cropped at the right": "shifted, cropped or padded",
    "cropped above and below": "shifted, cropped or padded",
    "swapped": "look swapped",
    "swapped, as y4m": "look swapped",
    "swapped with a smaller encode": "look swapped",
    "HDR against SDR": "transfer curves",
    "tiny": "16x16, too small",
    "raw with no geometry": "`raw:`",
}


SPECK = np.random.default_rng(0).normal(size=STILL[0].shape)


def lumas_of(video):
    return [frame.to_ndarray()[: frame.height].astype(float) for frame in frames(video)]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traps")
    names = (folder / str(number) for number in range(1000))

    def clip(lumas, suffix=".mp4", **options):
        return write(next(names).with_suffix(suffix), lumas, **options)

    def raw(bits, pix_fmt):
        return write_raw(next(names).with_suffix(".yuv"), SCENE, Raw(128, 96, pix_fmt), bits)

    def spoiled(video, change):
        path = next(names).with_suffix(video.path.suffix)
        path.write_bytes(change(video.path.read_bytes()))
        return Video(path)

    source, encode, long = clip(SCENE), clip(SCENE, crf=33), clip(LONG)
    small, text = clip(SCENE, crf=30, size=(64, 48)), spoiled(encode, lambda _: b"Not found")
    starved, turned = clip(LONG, crf=51), [np.rot90(luma, -1) for luma in SCENE]
    flat, tiny = [np.full((96, 128), 16.0)] * 3, clip(scene(size=(16, 16)))
    eye = lumas_of(Video(ROOT / "data/sample/videos/sources/retina.mp4"))[:6]  # smooth
    pairs = {
        "plain": (encode, source),
        "mkv": (clip(SCENE, ".mkv", crf=33), source),
        "retimed": (encode, clip(SCENE, rate=25)),
        "y4m reference": (encode, clip(SCENE, ".y4m")),
        "raw reference": (encode, raw(8, "yuv420p")),
        "reference tagged BT.709": (encode, clip(SCENE, colorspace=BT709)),
        "lossless": (clip(SCENE, ".mkv"), source),
        "tagged full range": (clip(FULL, color_range=FULL_RANGE), source),
        "rotation tag": (clip(turned, matrix=(0, -1, 1, 0)), source),
        "10-bit reference": (source, clip(SCENE, pix_fmt="yuv420p10le")),
        "10-bit raw reference": (source, raw(10, "yuv420p10le")),
        "starved": (starved, long),
        "starved, as y4m": (clip(lumas_of(starved), ".y4m"), clip(LONG, ".y4m")),
        "starved, with a fine texture": (clip(STRIPES, crf=45), clip(STRIPES)),
        "downscaled": (small, source),
        "still": (clip(STILL, crf=35), clip(STILL)),
        "still, with a speck in one frame": tuple(
            clip([STILL[0] + (at == 2) * size * SPECK for at in range(8)]) for size in (-0.4, 1)
        ),
        "flat": (clip(flat, crf=35), clip(flat)),
        "one frame": (clip(SCENE[:1], crf=35), clip(SCENE[:1])),
        "more contrast": (clip([1.3 * (luma - 128) + 128 for luma in SCENE], crf=25), source),
        "sharpened": (clip(SHARP, crf=30), source),
        "sharpened, and heavier than its reference": (clip(SHARP), source),
        "frames repeated": (clip([LONG[at // 3 * 3] for at in range(60)], crf=25), long),
        "frozen for a while": (clip(LONG[:20] + LONG[19:20] * 20 + LONG[40:], crf=25), long),
        "both in full range": tuple(clip(FULL, crf=crf, color_range=FULL_RANGE) for crf in (30, 0)),
        "itself": (source, source),
        "full range, 4 levels apart": tuple(
            clip([luma.clip(0, 250) + lift for luma in FULL], color_range=FULL_RANGE)
            for lift in (4, 0)
        ),
        "half the rate": (clip(SCENE[::2], crf=30, rate=15), source),
        "short reference": (encode, clip(SCENE[:7])),
        "cut mkv": (spoiled(clip(LONG, ".mkv"), lambda data: data[: len(data) // 2]), long),
        "cut mp4": (spoiled(encode, lambda data: data[: len(data) // 2]), source),
        "damaged": (spoiled(source, lambda data: data[:2000] + bytes(500) + data[2500:]), source),
        "text": (text, source),
        "broken reference": (encode, text),
        "ahead": (clip(LONG[1:11], crf=33), source),
        "behind": (encode, clip(LONG[2:12])),
        "frame dropped part way": (clip(LONG[:45] + LONG[46:] + LONG[-1:], crf=30), long),
        "far ahead": (clip(LONG[40:50], crf=30), source),
        "wrong reference": (encode, clip(scene(seed=1))),
        "untagged full range": (clip(FULL, crf=30), source),
        "untagged full-range reference": (encode, clip(FULL)),
        "shifted": (clip([np.roll(luma, 2, axis=0) for luma in SCENE], crf=30), source),
        "cropped at the right": (clip([luma[:, :112] for luma in eye], crf=25), clip(eye)),
        "cropped above and below": (clip([luma[8:-8] for luma in eye], crf=25), clip(eye)),
        "squeezed": (clip(eye, crf=25, size=(96, 96)), clip(eye)),
        "swapped": (source, encode),
        "swapped, as y4m": (clip(SCENE, ".y4m"), clip(lumas_of(encode), ".y4m")),
        "swapped with a smaller encode": (source, clip(SCENE, crf=30, size=(96, 72))),
        "HDR against SDR": (clip(SCENE, crf=30, color_trc=BT709), clip(SCENE, color_trc=PQ)),
        "tiny": (tiny, tiny),
        "raw with no geometry": (raw(8, None), source),
    }
    found = dict(measure_all([Pair(*pair) for pair in pairs.values()], "vmaf_v0.6.1"))
    return {name: found[index] for index, name in enumerate(pairs)}


def scores(result):
    assert isinstance(result, Measurement), result
    return result.frames["vmaf"].to_pylist()


@pytest.mark.parametrize("name", SAME_SCORE)
def test_the_same_pixels_score_the_same_however_they_are_stored(results, name):
    assert scores(results[name]) == scores(results["plain"])
    assert 40 < np.mean(scores(results[name])) < 95


@pytest.mark.parametrize("name", NEAR_SCORE)
def test_a_lossless_copy_in_another_form_scores_as_lossless(results, name):
    assert scores(results[name]) == pytest.approx(scores(results["lossless"]), abs=0.5)
    assert min(results[name].frames["psnr"].to_pylist()) > 50


def test_a_full_range_pair_is_measured_in_full_range(results):
    psnr = results["full range, 4 levels apart"].frames["psnr"].to_pylist()
    assert psnr == pytest.approx([20 * np.log10(255 / 4)] * 10, abs=0.01)


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_encode_is_measured(results, name):
    assert all(0 <= score <= 100 for score in scores(results[name]))


@pytest.mark.parametrize("name", CAUSES)
def test_a_doubtful_pair_has_a_cause_and_no_score(results, name):
    assert isinstance(results[name], VideoError)
    assert CAUSES[name] in results[name].cause
    assert results[name].lasting
