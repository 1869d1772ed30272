"""How well the no-reference features predict people's scores, and what they cost.

python -m benchmarks.no_reference accuracy FOLDER   # scores.csv and images/; needs OpenCV's contrib
python -m benchmarks.no_reference ranking FOLDER    # photos/ as above, and videos/
python -m benchmarks.no_reference cost VIDEO        # encoded again at 540p, 1080p and 4K
python -m benchmarks.no_reference scale 150000      # the step, on synthetic cached features

The weights come from the hub, or from MOS_PIPELINE_WEIGHTS.
"""

import argparse
import resource
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pandas as pd
import yaml

from mos_pipeline.dataset.near_duplicates.fingerprint import FINGERPRINT
from mos_pipeline.models.scoring import score_videos
from mos_pipeline.steps import Run
from mos_pipeline.store.build import Folders
from mos_pipeline.video import cache
from mos_pipeline.video.decoding import Video, analyse
from mos_pipeline.video.no_reference import COLUMNS
from mos_pipeline.video.no_reference.analysis import no_reference
from mos_pipeline.video.no_reference.weights import DIGEST, find_weights

# Frame sizes, each at a streaming bitrate and at a camera's, in Mbit/s.
BITRATES = {"960x540": (1.5, 5), "1920x1080": (4, 16), "3840x2160": (15, 50)}
X264 = "-c:v libx264 -preset superfast -crf"
# Each video's start in seconds, and the damage done to it. The first two sets were seen while
# the features and the penalty were chosen, and the held-out one was not.
SEEN = {
    "cockatoo.mp4": 0,
    "Seeking_30_480_1050.mp4": 0,
    "Seeking_10_288_375.mp4": 0,
    "VID_20191220_170832.mp4": 0,
    "realshort.mp4": 0,
    "movie-hello.mpeg": 0,
    "sparks_ref_480x270.yuv42010le.yuv": 0,
}
SEEN_DAMAGE = {
    "blur2": f"-vf boxblur=2:1 {X264} 16",
    "blur6": f"-vf boxblur=6:1 {X264} 16",
    "upscaled": f"-vf scale=iw/4:ih/4,scale=trunc(iw*2)*2:trunc(ih*2)*2 {X264} 16",
    "crf36": f"{X264} 36",
    "crf48": f"{X264} 48",
    "mpeg4": "-c:v mpeg4 -q:v 31",
    "noise": "-vf noise=alls=30:allf=t -c:v libx264 -preset ultrafast -crf 20",
}
ALSO_SEEN = {
    "cockatoo.mp4": 8,
    "Seeking_30_480_1050.mp4": 3.2,
    "VID_20191220_170832.mp4": 0,
    "realshort.mp4": 0,
    "movie-hello.ogg": 4,
}
ALSO_SEEN_DAMAGE = {
    "gaussian": f"-vf gblur=sigma=1.5 {X264} 16",
    "x265": "-c:v libx265 -preset ultrafast -crf 42 -x265-params log-level=none:pools=1",
    "vp9": "-c:v libvpx-vp9 -deadline realtime -cpu-used 8 -crf 63 -b:v 0",
    "dark": f"-vf eq=brightness=-0.25:contrast=0.6 {X264} 16",
}
HELD_OUT = [
    ("cockatoo.mp4", 4.5),
    ("cockatoo.mp4", 11.5),
    ("Seeking_30_480_1050.mp4", 4.6),
    ("Seeking_10_288_375.mp4", 3.5),
    ("movie-hello.ogg", 6.5),
    ("VID_20191220_170832.mp4", 0.7),
    ("realshort.mp4", 0.5),
]
SAMPLE = [(path, 0) for path in sorted(Path("data/sample/videos/sources").absolute().glob("*"))]
VERYFAST = "-c:v libx264 -preset veryfast -crf"
DARKER = "lutyuv=y=16+(val-16)*0.35:u=128+(val-128)*0.35:v=128+(val-128)*0.35"
HELD_OUT_DAMAGE = {
    "clean": f"{VERYFAST} 16",
    "blur": f"-vf gblur=sigma=2.5 {VERYFAST} 16",
    "x264": f"{VERYFAST} 41",
    "mpeg2": "-c:v mpeg2video -q:v 24",
    "x265": "-c:v libx265 -preset superfast -crf 39 -x265-params log-level=none:pools=1",
    "vp8": "-c:v libvpx -deadline realtime -cpu-used 8 -qmin 55 -qmax 63 -b:v 100k",
    "dark": f"-vf {DARKER} {VERYFAST} 16",
    "noise": f"-vf noise=alls=12:allf=t {VERYFAST} 18",
    "luma noise": f"-vf noise=c0s=45:c0f=t+u {VERYFAST} 23",
}


def encode(source: Path, options: str, target: Path) -> Path:
    raw = "-f rawvideo -s 480x270 -pix_fmt yuv420p10le" if source.suffix == ".yuv" else ""
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-y", "-v", "error", *raw.split(), "-i", source]
    subprocess.run([*command, "-an", "-pix_fmt", "yuv420p", *options.split(), target], check=True)
    return target


def run_of(folder: Path, entry: dict, **sections: object) -> Run:
    corpora = {"photos": {"scale": {"min": 0, "max": 100}} | entry}
    manifest = {"corpora": corpora, "measure": {"no_reference": True}} | sections
    (folder / "pipeline.yaml").write_text(yaml.safe_dump(manifest))
    return Run(Folders(folder, folder / "out"))


def accuracy(photos: Path, folder: Path) -> None:
    """Both sets of features through the same trainer and folds."""
    import cv2

    names = pd.read_csv(photos / "scores.csv").iloc[:, 0]
    pictures = (cv2.imread(photos / "images" / name) for name in names)
    rows = [cv2.quality.QualityBRISQUE_computeFeatures(each).ravel() for each in pictures]
    pd.DataFrame(rows, names).add_prefix("brisque_").to_csv(folder / "brisque.csv")
    entry = {"path": str(photos / "scores.csv"), "clips": str(photos / "images")}
    models = {name: {"features": [f"{name}_*"]} for name in ("nr", "brisque")}
    splits = {"val": 0, "test": 0}  # so that the folds hold every photo
    run = run_of(folder, entry | {"features": "brisque.csv"}, models=models, splits=splits)
    for name in models:
        run.build(f"model_{name}")
        table = pd.read_csv(folder / f"out/models/{name}_predictions.csv")
        srocc = table.target.corr(table.prediction, "spearman")
        print(f"{name}: SROCC {srocc:.3f} in folds, on {len(table)} photos")


def ranking(data: Path, folder: Path) -> None:
    """How many damaged copies of real videos the photos' model scores below the clean copy."""
    entry = {"path": str(data / "photos/scores.csv"), "clips": str(data / "photos/images")}
    run_of(folder, entry, models={"nr": {}}, splits={"val": 0.1, "test": 0.2}).build("model_nr")
    for starts, damage, seconds in (
        (SEEN.items(), SEEN_DAMAGE, 2.8),
        (ALSO_SEEN.items(), ALSO_SEEN_DAMAGE, 1.5),
        (HELD_OUT, HELD_OUT_DAMAGE, 1.4),
        (SAMPLE, HELD_OUT_DAMAGE, 1.4),
    ):
        copies, table = {"clean": f"{X264} 16"} | damage, {}
        for name, start in starts:
            source, span = data / "videos" / name, f"-ss {start} -t {seconds}"
            paths = [encode(source, f"{span} {copies[c]}", folder / f"{c}.mkv") for c in copies]
            table[f"{source.name} {start}"] = score_videos(folder / "out/models/nr.onnx", paths)
        scores = pd.DataFrame(table, list(copies)).T
        scores.loc["below clean"] = scores.lt(scores.clean, axis=0).sum()
        print(scores.round(1).to_string())


def cost(source: Path, folder: Path, seconds: float = 4.4) -> None:
    """The least CPU time of three passes, on one thread."""
    blind = no_reference(find_weights(), DIGEST)
    for size, bitrates in BITRATES.items():
        for bitrate in bitrates:
            options = f"-t {seconds} -vf scale={size},setsar=1,setpts=N/30/TB -r 30 "
            options += f"-preset superfast -b:v {bitrate}M"
            video = Video(encode(source, options, folder / "clip.mp4"))
            passes = np.zeros((3, 3))
            for times in passes:
                for at, analyses in enumerate(([], [blind], [blind, FINGERPRINT])):
                    start = time.process_time()
                    analyse(video, analyses)
                    times[at] = time.process_time() - start
            decoding, alone, both = passes.min(axis=0)
            print(
                f"{size} at {bitrate} Mbit/s: decoding {decoding:.2f} s; with the features "
                f"{alone / decoding:.2f} times that, with the fingerprint too {both / decoding:.2f}"
            )


def _fill_cache(folder: Path, count: int) -> None:
    """Tiny files stand for the videos, and random numbers for what decoding them would give."""
    (folder / "clips").mkdir()
    for n in range(count):
        (folder / f"clips/{n}.mp4").write_text(str(n))
    facts = {"width": 1, "height": 1, "framerate": 1, "duration_s": 1, "pix_fmt": "gray"}
    labels = pd.DataFrame({"video": [f"{n}.mp4" for n in range(count)]} | facts)
    labels.assign(mos=np.linspace(1, 99, count)).to_csv(folder / "a.csv", index=False)
    random = np.random.default_rng(0)
    cache.analyse_all = lambda videos, _: (
        (n, {"no_reference": random.random(len(COLUMNS), np.float32).tobytes()})
        for n in range(len(videos))
    )
    run = run_of(folder, {"path": "a.csv", "clips": "clips"})
    run.build("shard_photos")
    run.prepare("features_photos", list(range(count)))


def scale(count: int, folder: Path) -> None:
    with ProcessPoolExecutor(1) as other:
        other.submit(_fill_cache, folder, count).result()
    start = time.process_time()
    rows = Run(Folders(folder, folder / "out")).build("features_photos").outcome.rows
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    print(f"{rows:,} clips: {time.process_time() - start:.0f} CPU s, {megabytes:,.0f} MB")


if __name__ == "__main__":
    modes = {mode.__name__: mode for mode in (accuracy, ranking, cost, scale)}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("what", choices=list(modes))
    parser.add_argument("argument")
    what, argument = vars(parser.parse_args()).values()
    with tempfile.TemporaryDirectory() as scratch:
        given = int(argument) if what == "scale" else Path(argument).absolute()
        modes[what](given, Path(scratch))
