"""Every other feature through `mos-pipeline run`, on a small input and on one ten times as large.

Usage: python -m benchmarks.scaling [WORD]   (runs the cases whose name has the word)
"""

import json
import multiprocessing
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from benchmarks.timing import pipeline
from mos_pipeline_tests.importance.graphs import linear

SAMPLE = Path(__file__).parents[1] / "data" / "sample"
ONE_TO_FIVE = {"min": 1, "max": 5}
rng = np.random.default_rng(0)


def labels(rows: int, prefix: str = "clip") -> pd.DataFrame:
    vmaf = rng.uniform(10, 95, rows).round(3)
    return pd.DataFrame(
        {
            "name": [f"{prefix}_{n}.mp4" for n in range(rows)],
            "content": [f"{prefix}_scene{n // 8}" for n in range(rows)],
            "mos": (1 + vmaf / 28 + rng.normal(0, 0.2, rows)).clip(1, 5).round(3),
            "std": rng.uniform(0.3, 1, rows).round(3),
            "vmaf": vmaf,
        }
    )


def one_corpus(path: str, **settings: object) -> dict:
    return {"corpora": {"lab": {"path": path, "scale": ONE_TO_FIVE, **settings}}}


def label_file(name: str, folder: Path, rows: int, **options: object) -> dict:
    table = labels(rows)
    (table.to_excel if name.endswith("xlsx") else table.to_csv)(
        folder / name, index=False, **options
    )
    return one_corpus(name)


def json_lines(folder: Path, rows: int, duplicated: float = 0, malformed: float = 0) -> dict:
    distinct = int(rows * (1 - duplicated))
    table = labels(rows).assign(src_sha256=[f"{1 + n % distinct:064x}" for n in range(rows)])
    lines = table.to_json(orient="records", lines=True).splitlines()
    for at in np.flatnonzero(rng.random(rows) < malformed):
        lines[at] = lines[at][:40] + "}" * (at % 2)
    (folder / "a.jsonl").write_text("\n".join(lines))
    return one_corpus("a.jsonl")


def corpora(folder: Path, count: int, rows: int = 2_000) -> dict:
    for n in range(count):
        labels(rows, f"c{n}").to_csv(folder / f"{n}.csv", index=False)
    return {"corpora": {f"c{n}": {"path": f"{n}.csv", "scale": ONE_TO_FIVE} for n in range(count)}}


def training(section: dict, folder: Path, rows: int) -> dict:
    return corpora(folder, 4, rows // 4) | section


def videos(folder: Path, count: int) -> dict:
    (folder / "videos").mkdir()
    clip = min(SAMPLE.rglob("*.mp4")).read_bytes()
    padding = (8 + 2**20).to_bytes(4) + b"free"  # an MP4 box that players skip
    for name in labels(count)["name"]:
        (folder / "videos" / name).write_bytes(clip + padding + rng.bytes(2**20))
    return label_file("a.csv", folder, count) | one_corpus("a.csv", clips="videos")


def votes(folder: Path, count: int) -> dict:
    clip, rater = rng.integers(count // 20, size=count), rng.integers(count // 100, size=count)
    marks = (1 + clip % 4 + rater % 3 / 3 + rng.normal(0, 0.6, count)).round().clip(1, 5)
    pd.DataFrame({"clip": clip, "rater": rater, "vote": marks}).to_csv(
        folder / "a.csv", index=False
    )
    return one_corpus("a.csv", kind="votes", method="p910")


def pairs(folder: Path, count: int) -> dict:
    a, b = rng.integers(count // 40, size=(2, count))
    winner = np.where(rng.logistic(size=count) < a % 3 - b % 3, a, b)
    pd.DataFrame({"a": a, "b": b, "winner": winner})[a != b].to_csv(folder / "a.csv", index=False)
    return {"corpora": {"duels": {"path": "a.csv", "kind": "pairs"}}}


def one_study(table: str, **settings: object) -> dict:
    return {"studies": {"s": {"model": str(SAMPLE / "regressor.onnx"), "table": table, **settings}}}


def frames(rows: int) -> pd.DataFrame:
    return pd.read_parquet(SAMPLE / "frames.parquet").sample(rows, replace=True, random_state=rng)


def feature_table(name: str, folder: Path, rows: int, **settings: object) -> dict:
    table = frames(rows)
    (table.to_csv if name.endswith("csv") else table.to_parquet)(folder / name, index=False)
    return one_study(name, **settings)


def logs(folder: Path, count: int) -> dict:
    for n in range(count):
        metrics = frames(300).select_dtypes("number").to_dict("records")
        log = {"frames": [{"frameNum": at, "metrics": row} for at, row in enumerate(metrics)]}
        (folder / f"{n}.json").write_text(json.dumps(log, indent=2))
    return one_study("*.json")


def joined(as_logs: bool, folder: Path, count: int) -> dict:
    names = labels(count)["name"]
    table = pd.DataFrame(rng.random((count, 6)).round(6)).add_prefix("f")
    if not as_logs:
        table.assign(name=names).to_csv(folder / "features.csv", index=False)
    for name, row in zip(names, table.to_dict("records"), strict=True) if as_logs else ():
        log = {"frames": [{"frameNum": at, "metrics": row} for at in range(10)]}
        (folder / f"{name}.json").write_text(json.dumps(log))
    label_file("a.csv", folder, count)
    return one_corpus("a.csv", features="*.json" if as_logs else "features.csv")


def wide_model(folder: Path, features: int) -> dict:
    table = pd.DataFrame(rng.normal(size=(20_000, features))).add_prefix("f")
    weights = rng.random(features)
    table.assign(vmaf=table @ weights).to_parquet(folder / "a.parquet")
    (folder / "wide.onnx").write_bytes(linear(weights).SerializeToString())
    return one_study("a.parquet", model="wide.onnx", features=list(table))


SUBSETS = {"nano": ["adm2", "vif_scale2", "vif_scale3", "motion2"], "no_vif": ["adm2", "motion2"]}
CASES: dict[str, tuple[Callable[[Path, int], dict], int]] = {
    "CSV labels, rows": (partial(label_file, "a.csv"), 2_000_000),
    "CSV labels with quotes, rows": (partial(label_file, "a.csv", quoting=2), 2_000_000),
    "Gzipped CSV labels, rows": (partial(label_file, "a.csv.gz"), 2_000_000),
    "xlsx labels, rows": (partial(label_file, "a.xlsx"), 200_000),
    "Half the rows duplicated": (partial(json_lines, duplicated=0.5), 2_000_000),
    "5% of lines malformed": (partial(json_lines, malformed=0.05), 2_000_000),
    "Corpora of 2,000 rows": (corpora, 100),
    "Hashing and probing clips of 1 MiB": (videos, 4_000),
    "Votes, by P.910": (votes, 1_000_000),
    "Paired comparisons": (pairs, 1_000_000),
    "Splits, rows": (partial(training, {"splits": {}}), 2_000_000),
    "Calibration, rows": (partial(training, {"calibration": {"via": "vmaf"}}), 2_000_000),
    "Joining logs of 10 frames": (partial(joined, True), 150_000),
    "Joining a table, rows": (partial(joined, False), 1_500_000),
    "Evaluation, rows": (
        partial(training, {"evaluations": {"e": {"predictors": "vmaf"}}}),
        200_000,
    ),
    "Hugging Face export, rows": (
        partial(training, {"splits": {}, "exports": "huggingface"}),
        2_000_000,
    ),
    "libvmaf logs of 300 frames": (logs, 1_000),
    "Parquet features, rows": (partial(feature_table, "a.parquet"), 10_000_000),
    "CSV features, rows": (partial(feature_table, "a.csv"), 2_000_000),
    "Diagnostics on every row": (partial(feature_table, "a.parquet", sample="all"), 1_000_000),
    "Features of one model": (wide_model, 100),
    "Two subsets, rows": (
        partial(feature_table, "a.parquet", sample="all", subsets=SUBSETS),
        20_000,
    ),
}


def write_case(name: str, folder: Path, size: int) -> None:
    (folder / "pipeline.yaml").write_text(yaml.safe_dump(CASES[name][0](folder, size)))


def main(word: str) -> None:
    print("| Case | Size | Seconds | Peak MB | Size | Seconds | Peak MB |\n|---|" + "--:|" * 6)
    for name, (_, large) in CASES.items():
        cells = []
        for size in (large // 10, large) if word in name else ():
            with tempfile.TemporaryDirectory() as scratch:
                # In a process of its own, because a child's peak memory starts at its parent's.
                writer = multiprocessing.Process(
                    target=write_case, args=(name, Path(scratch), size)
                )
                writer.start()
                writer.join()
                cost = pipeline(Path(scratch), Path(scratch) / "out")
            cells.append(f"{size:,} | {cost.seconds:.1f} | {cost.megabytes:,.0f}")
        if cells:
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "")
