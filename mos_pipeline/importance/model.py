"""An ONNX model as a function from a matrix of named columns to one score a row."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mos_pipeline.base.errors import Refusal, did_you_mean, some
from mos_pipeline.importance.runtime import RUNTIME_ERRORS, load_session
from mos_pipeline.store.inputs import Inputs
from mos_pipeline.store.sources import Source

Matrix = NDArray[np.floating]

_TYPES = {
    "tensor(float)": np.float32,
    "tensor(double)": np.float64,
    "tensor(float16)": np.float16,
    "tensor(int64)": np.int64,
    "tensor(int32)": np.int32,
}


@dataclass(frozen=True)
class _Feed:
    name: str
    dtype: Any
    shape: tuple[int, ...]  # of one row
    parts: Sequence[str | float]  # columns by name, and constants


class Model:
    """`columns` names the matrix that `predict` takes: the features, then any other columns."""

    def __init__(
        self,
        source: Source,
        inputs: Inputs,
        features: Sequence[str] | None,
        stated_inputs: Mapping[str, Sequence[str | float]],
        output: str | None = None,
    ) -> None:
        self.name = source.name
        self._session = load_session(source, inputs)
        self._feeds = self._plan_feeds(features, stated_inputs)
        named = (part for feed in self._feeds for part in feed.parts if isinstance(part, str))
        self.columns = list(dict.fromkeys([*(features or ()), *named]))
        self.dtype = np.result_type(np.float32, *(feed.dtype for feed in self._feeds))
        self._output = self._choose_output(output)
        shapes = [node.shape for node in self._session.get_inputs()]
        # A lone dimension as long as the row is the row itself, with no batch around it.
        self._unbatched = all(
            shape == [len(feed.parts)] != [1]
            for shape, feed in zip(shapes, self._feeds, strict=True)
        )
        fixed = [
            shape[0] for shape in shapes if shape and isinstance(shape[0], int) and shape[0] > 0
        ]
        self._batch = 1 if self._unbatched else min(fixed, default=None)

    def predict(self, rows: Matrix) -> NDArray[np.number]:
        feeds = {feed.name: self._tensor(feed, rows) for feed in self._feeds}
        if self._batch is None:
            return self._run(feeds, len(rows))
        scores = []
        for start in range(0, len(rows), self._batch):
            # The last batch is filled up with copies of the last row.
            at = np.minimum(np.arange(start, start + self._batch), len(rows) - 1)
            batch = {
                name: tensor[start if self._unbatched else at] for name, tensor in feeds.items()
            }
            scores.append(self._run(batch, self._batch))
        return np.concatenate(scores)[: len(rows)]

    def _tensor(self, feed: _Feed, rows: Matrix) -> NDArray[Any]:
        if list(feed.parts) != self.columns:
            parts = [
                rows[:, self.columns.index(part)]
                if isinstance(part, str)
                else np.full(len(rows), part)
                for part in feed.parts
            ]
            rows = np.column_stack(parts)
        return np.ascontiguousarray(rows, feed.dtype).reshape(len(rows), *feed.shape)

    def _run(self, feeds: dict[str, NDArray[Any]], rows: int) -> NDArray[np.number]:
        try:
            [scores] = self._session.run([self._output], feeds)
        except RUNTIME_ERRORS as error:
            raise Refusal(
                f"{self.name} fails on the columns {some(self.columns, 12)}: {error} Check "
                "`features` and `inputs` against the model."
            ) from None
        if (
            not isinstance(scores, np.ndarray)
            or scores.size != rows
            or scores.dtype.kind not in "fiu"
        ):
            raise Refusal(
                f"{self.name}: the output '{self._output}' has shape {np.shape(scores)} for {rows} "
                "rows, not one number a row. Name the score's output with `output`."
            )
        return scores.reshape(rows)

    def _plan_feeds(
        self, features: Sequence[str] | None, stated: Mapping[str, Sequence[str | float]]
    ) -> list[_Feed]:
        nodes = {node.name: node for node in self._session.get_inputs()}
        for name in stated.keys() - nodes.keys():
            raise Refusal(
                f"{self.name} has no input '{name}'.{did_you_mean(name, nodes)} Its inputs are "
                f"{some(nodes, 12)}; correct `inputs`."
            )
        open_ = [node for name, node in nodes.items() if name not in stated]
        parts = dict(stated)
        if len(open_) > 1 and all(_width(node) == 1 for node in open_):  # one input per column
            names = [node.name for node in open_]
            by_position = features and len(features) == len(names) and set(features) != set(names)
            columns = features if features and by_position else names
            parts |= {name: [column] for name, column in zip(names, columns, strict=True)}
        elif open_:
            if not features:
                raise Refusal(
                    f"{self.name} does not name the columns of its input '{open_[0].name}', and "
                    "no JSON beside it does. List them in the model's order, as in features: "
                    "[adm2, vif_scale0, vif_scale1, vif_scale2, vif_scale3, motion2]."
                )
            main = next((node for node in open_ if _width(node) == len(features)), open_[0])
            parts[main.name] = features
        return [self._feed(node, parts.get(name)) for name, node in nodes.items()]

    def _feed(self, node: Any, parts: Sequence[str | float] | None) -> _Feed:
        width = _width(node)
        if parts is None:
            raise Refusal(
                f"{self.name} has another input, '{node.name}', of {width or 'some'} values a row. "
                f"Give each a column or a constant, as in inputs: {{{node.name}: [crf, 0, 1]}}, "
                f"or give all one constant, as in inputs: {{{node.name}: 0}}."
            )
        if width and len(parts) == 1 and not isinstance(parts[0], str):
            parts = [parts[0]] * width
        if node.type not in _TYPES or (
            width not in (None, len(parts)) and node.shape != [len(parts)]
        ):
            raise Refusal(
                f"{self.name}: the input '{node.name}' is a {node.type} of shape {node.shape}, but "
                f"the study gives it {len(parts)} numbers a row ({some(parts, 12)}). Correct "
                "`features` or `inputs`."
            )
        known = width == len(parts) and node.shape
        return _Feed(
            node.name, _TYPES[node.type], tuple(node.shape[1:]) if known else (len(parts),), parts
        )

    def _choose_output(self, stated: str | None) -> str:
        outputs = {node.name: node for node in self._session.get_outputs()}
        scores = [name for name, node in outputs.items() if _width(node) in (1, None)]
        if stated in outputs or (stated is None and len(scores or outputs) == 1):
            return stated or (scores or list(outputs))[0]
        raise Refusal(
            f"{self.name} has the outputs {some(outputs, 12)}. Say which is the score, as in "
            f"output: {next(iter(scores or outputs))}."
        )


def _width(node: Any) -> int | None:
    """How many values a row has in this input or output; None if the model does not say."""
    row = node.shape[1:]
    return math.prod(row) if node.shape and all(isinstance(size, int) for size in row) else None
