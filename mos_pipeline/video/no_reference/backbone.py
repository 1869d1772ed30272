"""MobileNetV3-small (Howard et al., 2019) on ONNX Runtime, built from timm's weights."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto
from safetensors.numpy import load_file

from mos_pipeline.base.errors import Refusal
from mos_pipeline.base.inference import open_session
from mos_pipeline.base.onnx_graph import INPUT, GraphWriter
from mos_pipeline.video.no_reference import CHANNELS
from mos_pipeline.video.no_reference.weights import FILE, REPOSITORY

# Each stage of inverted residual blocks: their number, the first one's stride, and the activation.
_STAGES = ((2, 2, "Relu"), (3, 2, "HardSwish"), (2, 1, "HardSwish"), (3, 2, "HardSwish"))
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_BATCH_NORM = ("weight", "bias", "running_mean", "running_var")


class _Network:
    """Builds the graph. Each method adds nodes, and returns the name of their output."""

    def __init__(self, weights: dict[str, NDArray[Any]]) -> None:
        self.weights, self.node = weights, GraphWriter()

    def conv(self, x: str, block: str, conv: str, norm: str | None, stride: int = 1) -> str:
        kernel = self.weights[f"{block}{conv}.weight"]
        bias = [] if norm else [self.weights[f"{block}{conv}.bias"]]
        pads, group = [kernel.shape[-1] // 2] * 4, len(kernel) if conv == "conv_dw" else 1
        x = self.node("Conv", x, kernel, *bias, strides=[stride] * 2, pads=pads, group=group)
        parts = (self.weights[f"{block}{norm}.{part}"] for part in _BATCH_NORM)
        return self.node("BatchNormalization", x, *parts) if norm else x

    def squeeze_and_excite(self, x: str, block: str) -> str:
        gate = self.conv(self.node("GlobalAveragePool", x), block, "se.conv_reduce", None)
        gate = self.conv(self.node("Relu", gate), block, "se.conv_expand", None)
        return self.node("Mul", x, self.node("HardSigmoid", gate, alpha=1 / 6))

    def layers(self, x: str) -> list[str]:
        """The first block's output, each stage's last expansion, and the final convolution."""
        x = self.node("HardSwish", self.conv(x, "", "conv_stem", "bn1", 2))
        x = self.node("Relu", self.conv(x, block := "blocks.0.0.", "conv_dw", "bn1", 2))
        layers = [x := self.conv(self.squeeze_and_excite(x, block), block, "conv_pw", "bn2")]
        for stage, (blocks, stride, activation) in enumerate(_STAGES, 1):
            for number in range(blocks):
                block = f"blocks.{stage}.{number}."
                wide = self.node(activation, self.conv(x, block, "conv_pw", "bn1"))
                y = self.conv(wide, block, "conv_dw", "bn2", 1 if number else stride)
                y = self.node(activation, y)
                y = self.squeeze_and_excite(y, block) if stage > 1 else y
                y = self.conv(y, block, "conv_pwl", "bn3")
                x = self.node("Add", x, y) if number else y
            layers.append(wide)
        return [*layers, self.node("HardSwish", self.conv(x, "blocks.5.0.", "conv", "bn1"))]


@cache
def load(weights: Path) -> Any:
    """The network, on one thread: from RGB to each channel's mean, and its mean square."""
    node = (net := _Network(load_file(weights))).node
    x = node("Cast", node("Transpose", INPUT, perm=[0, 3, 1, 2]), to=TensorProto.FLOAT)
    mean, std = 255 * np.reshape([_IMAGENET_MEAN, _IMAGENET_STD], (2, 3, 1, 1))
    layers = net.layers(node("Mul", node("Sub", x, mean), 1 / std))
    layers += [node("Mul", layer, layer) for layer in layers]
    moments = node("Concat", *(node("GlobalAveragePool", each) for each in layers), axis=1)
    return open_session(
        node.finish("backbone", moments, [1, None, None, 3], [1, None, 1, 1], TensorProto.UINT8)
    )


def pooled(weights: Path, tiles: Iterable[NDArray[np.uint8]]) -> NDArray[np.float64]:
    """Each channel's mean and deviation over RGB tiles of one size, as [statistic, channel]."""
    moments = [load(weights).run(None, {INPUT: tile[None]})[0] for tile in tiles]
    mean, square = np.mean(moments, axis=0, dtype=np.float64).reshape(2, -1)
    return np.array([mean, np.sqrt(np.maximum(square - mean**2, 0))])


def require_fitting(weights: Path, name: str) -> None:
    """Refuse a file from which the network cannot be built."""
    try:
        load.cache_clear()  # The file may have been replaced.
        features = pooled(weights, [np.zeros((1, 1, 3), np.uint8)])
    except Exception:  # noqa: BLE001 - neither library's errors have a narrower base.
        features = np.zeros(0)
    if features.size != 2 * sum(CHANNELS) or not np.isfinite(features).all():
        raise Refusal(
            f"no_reference: {name} does not hold the weights of MobileNetV3-small. Give the {FILE} "
            f"of {REPOSITORY}, or set no_reference to true to download it."
        )
