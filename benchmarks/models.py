"""Built models beside their peers and at scale, and how often evaluations mislead.

Usage: python -m benchmarks.models accuracy PUBLIC_DATA   (a folder with lab/, blind/, features/)
       python -m benchmarks.models columns
       python -m benchmarks.models large [CLIPS]
       python -m benchmarks.models error_rates
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pandas as pd
import yaml
from scipy.io import loadmat
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVR

from benchmarks.timing import RUN, measure
from mos_pipeline.evaluation.agreement import CURVES, Evaluator
from mos_pipeline.models.fitting.regressor import source_folds
from mos_pipeline.steps import Run
from mos_pipeline.store.build import Folders

PERCENT = {"min": 0, "max": 100}
FRAMES = "features/avt_uhd1_frames.parquet"
PERFECT_COPY = {"vmaf": 100, "adm2": 1} | {f"vif_scale{scale}": 1 for scale in range(4)}
AVT_TESTS = ([1], [2], [3], [4], [1, 2, 3, 4])


def avt(public: Path, folder: Path, tests: list[int]) -> dict[str, float]:
    """A model on VMAF and its six features, beside a line on VMAF in the same folds.

    `above` counts the encodes that score over half a point more than a perfect copy would.
    """
    entry = {"scale": {"min": 1, "max": 5}, "features": str(public / FRAMES)}
    corpora = {f"avt-{n}": entry | {"path": str(public / f"lab/avt/test_{n}.csv")} for n in tests}
    models = {"m": {"features": [*PERFECT_COPY, "motion2"]}}
    manifest = {"corpora": corpora, "splits": {"val": 0, "test": 0}, "models": models}
    (folder / "pipeline.yaml").write_text(yaml.safe_dump(manifest))
    run = Run(Folders(folder, folder / "out"))
    run.build("model_m")
    outcome = run.built["model_m"].outcome

    clips = pd.read_parquet(folder / "out/training_set.parquet")
    means = pd.read_parquet(public / FRAMES).groupby("clip", observed=True).mean(numeric_only=True)
    rows = means.loc[clips["src"], outcome.card["features"]]
    line = np.empty(len(clips))
    for seen, unseen in source_folds(pd.factorize(clips["source_id"], sort=True)[0]):
        fit = np.polyfit(clips["vmaf"][seen], clips["mos"][seen], 1)
        line[unseen] = np.polyval(fit, clips["vmaf"][unseen])
    session = ort.InferenceSession(folder / "out/models/m.onnx")
    encodes, copies = (
        session.run(None, {"features": each.to_numpy("float32")})[0]
        for each in (rows, rows.assign(**PERFECT_COPY))
    )
    return {
        "clips": len(clips),
        "sources": outcome.headline["sources"],
        "model": outcome.headline["rmse"],
        "line": np.sqrt(np.mean((line - clips["mos"]) ** 2)),
        "above": np.sum(encodes > copies + 0.5),
    }


def build(data: Path, out: Path, name: str) -> None:
    """Print the model's scores, and the processor time of its step alone."""
    run = Run(Folders(data, out))
    run.build("training_set")
    start = time.process_time()
    run.build(f"model_{name}")
    seconds, size = time.process_time() - start, (out / f"models/{name}.onnx").stat().st_size
    print(f"\n{name}: {seconds:.1f} CPU s with all its folds, {size:,} bytes")
    print(pd.read_csv(out / f"models/{name}_scores.csv").round(4).to_string(index=False))


def blind(public: Path, folder: Path) -> None:
    """The peer gets the same training and test rows."""
    build(public / "blind", folder / "out", "blind")
    files = sorted((public / "blind").glob("*_feats.mat"))
    rows = np.vstack([loadmat(file)["feats_mat"] for file in files])
    rows[~np.isfinite(rows)] = np.nan
    clips = pd.read_parquet(folder / "out/training_set.parquet")
    test = (clips["split"] == "test").to_numpy()
    grid = {"svr__C": 2.0 ** np.arange(1, 11, 2), "svr__gamma": 2.0 ** np.arange(-7, 2, 2)}
    search = GridSearchCV(make_pipeline(SimpleImputer(), MinMaxScaler(), SVR()), grid, cv=5)
    order = np.random.default_rng(0).permutation(np.flatnonzero(~test))
    start = time.process_time()
    search.fit(rows[order], clips["mos"][order])
    rmse = np.sqrt(np.mean((search.predict(rows[test]) - clips["mos"][test]) ** 2))
    print(f"SVR, 5 x 5 grid: {time.process_time() - start:.1f} CPU s, test RMSE {rmse:.2f}")


def nano(public: Path, folder: Path) -> None:
    """VMAF from four features, by frame. The labels only carry the contents."""
    frames = public / FRAMES
    clips = pd.read_parquet(frames).groupby(["content", "clip"], observed=True)["vmaf"].mean()
    clips.rename("mos").reset_index().to_csv(folder / "labels.csv", index=False)
    model = {"features": ["adm2", "vif_scale2", "vif_scale3", "motion2"], "target": "vmaf"}
    write_manifest(folder, str(frames), {"val": 0.1, "test": 0.2}, models={"nano": model})
    build(folder, folder / "out", "nano")


def accuracy(scratch: Path, public: str) -> None:
    data = Path(public).resolve()
    table = {str(tests): avt(data, new_folder(scratch), tests) for tests in AVT_TESTS}
    print(pd.DataFrame(table).round(1))
    for case in (blind, nano):
        case(data, new_folder(scratch))


def synthetic(folder: Path, clips: int, features: int) -> float:
    """Time a whole run: a model, its evaluation and its study. Noise puts the best RMSE at 5.

    As in a backbone, every column is a noisy mix of a few factors, and some of those set the score.
    """
    rng = np.random.default_rng(0)
    factors, mix = rng.normal(size=(clips, 40)), rng.normal(size=(40, features)) / 40**0.5
    rows = np.lib.format.open_memmap(folder / "features.npy", "w+", "float32", (clips, features))
    for part in np.array_split(np.arange(clips), 100):
        rows[part] = factors[part] @ mix + rng.standard_normal((len(part), features), "float32") / 2
    rows.flush()
    del rows  # a child's peak memory starts from its parent's
    mos = 50 + 12 * np.tanh(factors[:, :8].sum(axis=1) / 2) + 4 * factors[:, 8]
    labels = pd.DataFrame({"src": np.arange(clips), "content": np.arange(clips) // 4})
    labels.assign(mos=mos + rng.normal(0, 5, clips)).to_csv(folder / "labels.csv", index=False)
    sections = {"evaluations": {"m": {"predictors": ["m"]}}, "studies": {"m": {"model": "m"}}}
    write_manifest(folder, "features.npy", {}, models={"m": {}}, **sections)
    before = sum(os.times()[2:4])
    cost = measure([*RUN, folder], folder, MOS_PIPELINE_OUT=folder / "out")
    scores = pd.read_csv(folder / "out/models/m_scores.csv")
    print(
        f"{clips:,} clips of {features:,} features: {cost.seconds:.1f} s, "
        f"{sum(os.times()[2:4]) - before:.1f} CPU s, {cost.megabytes:,.0f} MB, "
        f"folds' RMSE {scores['rmse'].iloc[-1]:.2f}"
    )
    return cost.seconds


def columns(scratch: Path) -> None:
    for clips in (120, 2000):
        few, many = (synthetic(new_folder(scratch), clips, count) for count in (300, 3000))
        print(f"Ten times the features take {many / few:.1f} times as long.")


def large(scratch: Path, clips: str = "150000") -> None:
    synthetic(scratch, int(clips), 3300)


def new_folder(scratch: Path) -> Path:
    return Path(tempfile.mkdtemp(dir=scratch))


def write_manifest(folder: Path, features: str, splits: dict, **sections: dict) -> None:
    entry = {"path": "labels.csv", "scale": PERCENT, "features": features}
    manifest = {"corpora": {"clips": entry}, "splits": splits, **sections}
    (folder / "pipeline.yaml").write_text(yaml.safe_dump(manifest))


def rates(sources: int, trials: int = 400) -> None:
    """Two equally good metrics on ten clips a source, with half their error shared by a source."""
    rng, source, found = np.random.default_rng(0), np.arange(sources * 10) // 10, []
    truth = {"plcc": 20 / np.hypot(20, 10), "rmse": 20 * 10 / np.hypot(20, 10)}
    for _ in range(trials):
        scores = rng.normal(50, 20, len(source))
        judge = Evaluator(scores, np.full(len(source), np.nan), source, CURVES["cubic"])
        errors = rng.normal(size=(2, sources))[:, source] + rng.normal(size=(2, len(source)))
        a, b = map(judge.agreement, scores + errors * 10 / np.sqrt(2))
        test = judge.compare(a, b)
        covered = [a.figures[f"{n}_low"] < truth[n] < a.figures[f"{n}_high"] for n in truth]
        found.append([*covered, test["p"] < 0.05, test["p_by_clip"] < 0.05])
    print(f"| {sources} |", " | ".join(f"{share:.1%}" for share in np.mean(found, axis=0)), "|")


def error_rates(_: Path) -> None:
    print("| Sources | PLCC covered | RMSE covered | p < 0.05 | p_by_clip < 0.05 |")
    for count in (3, 6, 17, 50):
        rates(count)


if __name__ == "__main__":
    cases = {case.__name__: case for case in (accuracy, columns, large, error_rates)}
    if not sys.argv[1:] or sys.argv[1] not in cases:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        cases[sys.argv[1]](Path(scratch), *sys.argv[2:])
