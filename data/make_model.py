"""Measure real libvmaf features on pans over public photos, and train the sample's regressor.

Usage: python data/make_model.py   (needs this package's `sample` extra)

The photos ship with scikit-image, which lists each as CC0 or public domain.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import onnx
import pandas as pd
import skimage.data
import skimage.io
from onnx import helper, numpy_helper
from sklearn.neural_network import MLPRegressor

FOLDER = Path(__file__).parent / "sample"
PHOTOS = "astronaut brick camera cat cell clock coffee grass gravel hubble_deep_field retina rocket"
ENCODES = [(22, 384), (30, 384), (36, 384), (42, 384), (26, 256), (34, 256), (30, 160), (38, 160)]
FEATURES = ["adm2", "vif_scale0", "vif_scale1", "vif_scale2", "vif_scale3", "motion2"]


def ffmpeg(arguments: str, folder: Path) -> None:
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", "-y", *arguments.split()]
    subprocess.run(command, cwd=folder, check=True)


def measure(photo: str, speed: int, folder: Path) -> pd.DataFrame:
    skimage.io.imsave(folder / "photo.png", getattr(skimage.data, photo)(), check_contrast=False)
    pan = f"scale=640:480,crop=384:216:n*{speed}:120,format=yuv420p"
    ffmpeg(f"-loop 1 -i photo.png -vf {pan} -frames:v 24 reference.y4m", folder)
    logs = []
    for crf, width in ENCODES:
        encode = f"-vf scale={width}:-2 -c:v libx264 -threads 1 -crf {crf}"
        ffmpeg(f"-i reference.y4m {encode} clip.mp4", folder)
        compare = "[0]scale=384:216[clip];[clip][1]libvmaf=log_fmt=csv:log_path=log.csv"
        ffmpeg(f"-i clip.mp4 -i reference.y4m -lavfi {compare} -f null -", folder)
        log = pd.read_csv(folder / "log.csv").rename(columns=lambda n: n.removeprefix("integer_"))
        clip = f"{photo}_{width}w_crf{crf}"
        logs.append(log[[*FEATURES, "vmaf"]].assign(content=photo, clip=clip))
    return pd.concat(logs)


def export(network: MLPRegressor, mean: np.ndarray, std: np.ndarray) -> onnx.ModelProto:
    """The network with its input scaling built in."""
    constants = {
        "mean": mean,
        "std": std,
        "w0": network.coefs_[0],
        "b0": network.intercepts_[0],
        "w1": network.coefs_[1] * 100,
        "b1": network.intercepts_[1] * 100,
    }
    graph = helper.make_graph(
        [
            helper.make_node("Sub", ["features", "mean"], ["centred"]),
            helper.make_node("Div", ["centred", "std"], ["scaled"]),
            helper.make_node("Gemm", ["scaled", "w0", "b0"], ["linear"]),
            helper.make_node("Tanh", ["linear"], ["hidden"]),
            helper.make_node("Gemm", ["hidden", "w1", "b1"], ["vmaf"]),
        ],
        "sample_regressor",
        [helper.make_tensor_value_info("features", onnx.TensorProto.FLOAT, ["N", len(FEATURES)])],
        [helper.make_tensor_value_info("vmaf", onnx.TensorProto.FLOAT, ["N", 1])],
        [numpy_helper.from_array(np.float32(value), name) for name, value in constants.items()],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        photos = enumerate(PHOTOS.split())
        frames = pd.concat(measure(photo, 1 + index % 6, Path(scratch)) for index, photo in photos)
    frames.to_parquet(FOLDER / "frames.parquet", index=False)

    rows = frames[FEATURES].to_numpy()
    mean, std = rows.mean(axis=0), rows.std(axis=0)
    network = MLPRegressor(
        hidden_layer_sizes=16, activation="tanh", solver="lbfgs", max_iter=2000, random_state=0
    ).fit((rows - mean) / std, frames["vmaf"] / 100)
    onnx.save(export(network, mean, std), FOLDER / "regressor.onnx")
    card = {"features": FEATURES, "input_mean": mean.tolist(), "input_std": std.tolist()}
    (FOLDER / "regressor.json").write_text(json.dumps(card, indent=2) + "\n")


if __name__ == "__main__":
    main()
