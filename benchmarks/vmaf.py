"""Time the whole command on ladders of 720p encodes, against loops of other tools.

Usage: python -m benchmarks.vmaf [--frames 120] [--ladders 1] [--rounds 3] [--folder KEPT]
"""

import argparse
import json
import shlex
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import imageio_ffmpeg
import pyarrow.parquet as pq

from benchmarks.timing import measure
from data.make_videos import camera_move, encode
from mos_pipeline.base.parallel import CORES
from mos_pipeline.video.decoding import Video, frames

SIZE, RATE, CRFS = (1280, 720), 30, (22, 26, 30, 34, 38, 42)
PICTURES = ("retina", "hubble_deep_field", "astronaut", "coffee", "rocket", "chelsea")
SHAPES = ("one reference, six encodes", "six references, one each")
BIN, FFMPEG = Path(sys.executable).parent, imageio_ffmpeg.get_ffmpeg_exe()
OURS = "mos-pipeline run"
MANIFEST = """corpora:
  lab: {path: scores.csv, scale: {min: 1, max: 5}, clips: encodes/, references: sources/}
"""


def make(folder: Path, shared: bool, ladders: int, count: int) -> None:
    """Write a data folder with six encodes for each ladder, of one reference or of six."""
    rows = ["clip,content,mos"]
    for number in range(ladders * len(CRFS)):
        scene, crf = number // len(CRFS) if shared else number, CRFS[number % len(CRFS)]
        source = folder / f"sources/scene{scene}.mp4"
        if not source.exists():
            move = camera_move(PICTURES[scene % len(PICTURES)], 0.7, SIZE, count, 240 + scene)
            encode(source, move, RATE, crf="14", preset="veryfast")
        clip = folder / f"encodes/scene{scene}_crf{crf}.mp4"
        encode(clip, frames(Video(source)), RATE, crf=str(crf), preset="veryfast")
        rows.append(f"{clip.name},{source.stem},{7.5 - crf / 7:.2f}")
    (folder / "scores.csv").write_text("\n".join(rows) + "\n")
    (folder / "pipeline.yaml").write_text(MANIFEST)


def commands(folder: Path) -> dict[str, list]:
    """Each contender's whole job. The others measure VMAF alone, and check nothing."""
    clips = sorted(folder.glob("encodes/*"))
    pairs = [(clip, folder / f"sources/{clip.stem.split('_')[0]}.mp4") for clip in clips]

    def loop(command) -> list:
        return ["sh", "-ec", "\n".join(shlex.join(map(str, command(*pair))) for pair in pairs)]

    def ffmpeg(threads: int) -> list:
        graph = f"libvmaf=n_threads={threads}:log_fmt=json:log_path="
        return loop(
            lambda clip, source: [
                *(FFMPEG, "-nostdin", "-i", clip, "-i", source),
                *("-lavfi", f"{graph}{clip.stem}.json", "-f", "null", "-"),
            ]
        )

    options = ["-m", "vmaf", "--ffmpeg-path", FFMPEG, "--vmaf-threads", CORES]
    return {
        OURS: [BIN / "mos-pipeline", "run", folder],
        "ffmpeg loop": ffmpeg(0),
        "ffmpeg loop, libvmaf's threads": ffmpeg(CORES),
        "ffmpeg-quality-metrics": loop(
            lambda *pair: [BIN / "ffmpeg-quality-metrics", *pair, *options]
        ),
    }


def one_round(folder: Path) -> dict[str, float]:
    """Run each contender from cold, and check that ours gave the loop's score for every frame."""
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        seconds = {
            contender: measure(command, work, MOS_PIPELINE_OUT=work / "out").seconds
            for contender, command in commands(folder).items()
        }
        table = pq.read_table(work / "out/features/lab.parquet")
        ours = table.sort_by([("src", "ascending"), ("frame", "ascending")])["vmaf"].to_pylist()
        logs = [json.loads(log.read_text()) for log in sorted(work.glob("*.json"))]
        theirs = [frame["metrics"]["vmaf"] for log in logs for frame in log["frames"]]
    if max(abs(a - b) for a, b in zip(ours, theirs, strict=True)) > 1e-4:
        sys.exit("The scores differ from ffmpeg's.")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=120)
    parser.add_argument("--ladders", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="keep the videos here, for the next run")
    options = parser.parse_args()
    root = (options.folder or Path(tempfile.mkdtemp())).resolve()

    print(f"{6 * options.ladders} encodes of {options.frames} frames at 720p, {CORES} cores\n")
    print("| Shape | Command | Median seconds | Ours is faster by |\n|---|---|--:|--:|")
    for number, shape in enumerate(SHAPES):
        folder = root / f"shape{number}-{options.ladders}x{options.frames}"
        if not (folder / "pipeline.yaml").exists():
            make(folder, number == 0, options.ladders, options.frames)
        rounds = [one_round(folder) for _ in range(options.rounds)]
        medians = {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}
        for name, seconds in medians.items():
            ratio = seconds / medians[OURS]
            print(f"| {shape} | {name} | {seconds:.1f} | {ratio:.2f} |", flush=True)
    if not options.folder:
        shutil.rmtree(root)


if __name__ == "__main__":
    main()
