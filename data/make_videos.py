"""Write the sample's videos, and a sheet of synthetic scores that follow their VMAF.

Each source is a camera move over one of scikit-image's public-domain or CC0 pictures.

Usage: python data/make_videos.py [FOLDER]
"""

import csv
import sys
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image
from skimage import data

from mos_pipeline.video.decoding import Video, frames
from mos_pipeline.video.vmaf import Measurement, Pair, measure_all

SIZE, RATE, FRAMES, RATERS = (128, 96), 8, 12, 24
# content: (picture, the share of it in view)
CONTENTS = {
    "astronaut": ("astronaut", 0.7),
    "bricks": ("brick", 0.4),
    "cat": ("chelsea", 0.7),
    "coffee": ("coffee", 0.7),
    # The same footage, cropped and renamed: a leak for the near-duplicate search to find.
    "espresso": ("coffee", 0.6),
    "galaxies": ("hubble_deep_field", 0.3),
    "grass": ("grass", 0.2),
    "gravel": ("gravel", 0.25),
    "handwriting": ("text", 0.7),
    "photographer": ("camera", 0.7),
    "retina": ("retina", 0.4),
    "rocket": ("rocket", 0.7),
}
RUNGS = {"high": 30, "medium": 36, "low": 41, "lowest": 46}  # x264's CRF


def camera_move(
    picture: str, view: float, size: tuple[int, int], count: int, period: float
) -> Iterator[av.VideoFrame]:
    """Frames that circle over a picture once in `period`, on a path set by the picture alone."""
    image = Image.fromarray(getattr(data, picture)()).convert("RGB")
    scale = min(image.width / size[0], image.height / size[1])
    whole = np.array(size) * scale
    rng = np.random.default_rng(list(picture.encode()))
    phase, radius = rng.uniform(0, 2 * np.pi), rng.uniform(0.04, 0.14)
    for index in range(count):
        angle = phase + 2 * np.pi * index / period
        middle = np.array(image.size) / 2 + radius * whole * [np.cos(angle), np.sin(angle)]
        box = (*(middle - view * whole / 2), *(middle + view * whole / 2))
        yield av.VideoFrame.from_image(image.resize(size, Image.Resampling.LANCZOS, box))


def encode(path: Path, pictures: Iterable[av.VideoFrame], rate: int, **options: str) -> Path:
    """Write frames as H.264, with x264's `options`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate, options={"threads": "1", **options})
        for index, frame in enumerate(pictures):
            if not index:
                stream.width, stream.height = frame.width, frame.height
            frame.time_base, frame.pts = Fraction(1, rate), index
            frame.pict_type = av.video.frame.PictureType.NONE  # The encoder chooses its own.
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def main(folder: Path) -> None:
    """Write `videos/sources`, `videos/encodes` and `studio.csv`."""
    pairs = []
    for content, (picture, view) in CONTENTS.items():
        move = camera_move(picture, view, SIZE, FRAMES, period=3 * FRAMES)
        source = Video(encode(folder / "videos/sources" / f"{content}.mp4", move, RATE, crf="15"))
        for rung, crf in RUNGS.items():
            path = folder / "videos/encodes" / f"{content}_{rung}.mp4"
            pairs.append(Pair(Video(encode(path, frames(source), RATE, crf=str(crf))), source))

    results, rng = dict(measure_all(pairs, "vmaf_v0.6.1")), np.random.default_rng(0)
    with (folder / "studio.csv").open("w", newline="") as file:
        sheet = csv.writer(file, lineterminator="\n")
        sheet.writerow(["clip", "content", "mos", "sd", "n"])
        for index, pair in enumerate(pairs):
            result = results[index]
            assert isinstance(result, Measurement), (pair, result)
            quality = 1 + 3.7 * (result.frames["vmaf"].to_numpy().mean() / 100) ** 1.5
            votes = rng.normal(quality + rng.normal(0, 0.15), 0.7, RATERS).round().clip(1, 5)
            names = pair.encode.path.name, pair.reference.path.stem
            sheet.writerow([*names, f"{votes.mean():.3f}", f"{votes.std(ddof=1):.3f}", RATERS])


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).with_name("sample"))
