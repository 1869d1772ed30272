"""An ONNX file in ONNX Runtime, as a function from a matrix of named columns to scores."""

import math
import posixpath
import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from mos_pipeline.base.errors import Refusal, did_you_mean, some
from mos_pipeline.base.inference import open_session
from mos_pipeline.base.statistics import Matrix
from mos_pipeline.catalog.feature_names import plain_name
from mos_pipeline.manifest import ModelFile
from mos_pipeline.models import GRAPH_NAME
from mos_pipeline.store.files import InputFile
from mos_pipeline.store.inputs import Inputs

Columns = Sequence[str | float]  # columns by name, and constants

_DTYPES = {f"tensor({name})": name for name in ("float16", "double", "int32", "int64")}
_DTYPES["tensor(float)"] = "float32"
BATCH_ROWS = 16_384  # few enough for a model's layers to stay in the processor's cache
_MAX_PROBED_BATCH = 256
_MIN_PIXELS = 32 * 32  # a smaller grid of numbers is taken for features


@dataclass(frozen=True)
class Feed:
    """One input of a model, and what it is given."""

    name: str
    dtype: str
    columns: Columns
    shape: tuple[int, ...]  # of a batch of rows, with -1 for their number
    batch_size: int | None  # rows at a time, if the model fixes that


class OnnxModel:
    """`columns` names the matrix that `predict` takes: the features, then any other columns."""

    def __init__(self, file: InputFile, inputs: Inputs, stated: ModelFile, has_card: bool) -> None:
        self.name = file.name
        self._session = _load_session(file, inputs)
        if self._session.get_modelmeta().graph_name == GRAPH_NAME and not has_card:
            raise Refusal(
                f"{self.name} was built by mos-pipeline, but the JSON that tells its features and "
                "training clips is not beside it. Copy that too, under the same name."
            )
        self._feeds = _plan_feeds(self.name, self._session.get_inputs(), stated)
        self._output, self._column = self._choose_output(stated.output)
        named = (part for feed in self._feeds for part in feed.columns if isinstance(part, str))
        self.columns = list(dict.fromkeys([*(stated.features or ()), *named]))
        integers = (feed for feed in self._feeds if np.issubdtype(feed.dtype, np.integer))
        self.integer_columns = {part for feed in integers for part in feed.columns}
        self.dtype = np.result_type(np.float32, *(feed.dtype for feed in self._feeds))
        fixed = [feed.batch_size for feed in self._feeds if feed.batch_size]
        self._batch = min(fixed) if fixed else self._probe_batch_size()

    def predict(self, rows: Matrix) -> NDArray[np.number]:
        """The score of each row."""
        size = self._batch or BATCH_ROWS
        if len(rows) > size:
            return np.concatenate(
                [self.predict(rows[at : at + size]) for at in range(0, len(rows), size)]
            )
        # A batch of a fixed size is filled up with repeated rows.
        batch = np.resize(rows, (size, rows.shape[1])) if self._batch else rows
        return self._run(batch)[: len(rows)]

    def _probe_batch_size(self) -> int | None:
        """None if any batch size runs; else the one that an exporter baked into a Reshape."""

        def runs(size: int) -> bool:
            try:
                self._run(np.zeros((size, len(self.columns)), self.dtype))
            except Refusal:
                return False
            return True

        sizes = range(1, _MAX_PROBED_BATCH + 1)
        return None if runs(2) and runs(3) else next(filter(runs, sizes), None)

    def _tensor(self, feed: Feed, rows: Matrix) -> NDArray[Any]:
        if feed.columns != self.columns:
            named = dict(zip(self.columns, rows.T, strict=True))
            given = [named[part] if isinstance(part, str) else part for part in feed.columns]
            rows = np.column_stack([np.broadcast_to(part, len(rows)) for part in given])
        return np.ascontiguousarray(rows, feed.dtype).reshape(feed.shape)

    def _run(self, batch: Matrix) -> NDArray[np.number]:
        feeds, rows = {feed.name: self._tensor(feed, batch) for feed in self._feeds}, len(batch)
        try:
            scores = np.asarray(self._session.run([self._output], feeds)[0])
        except Exception as error:  # noqa: BLE001 - ONNX Runtime's errors share no other base
            raise Refusal(
                f"{self.name} fails on the columns {some(self.columns, 12)}: {error} Check "
                "`features` and `inputs` against the model."
            ) from None
        has_columns = scores.ndim == 2 and len(scores) == rows
        if has_columns and self._column in range(-scores.shape[1], scores.shape[1]):
            scores = scores[:, self._column]
        if scores.size != rows or scores.dtype.kind not in "fiu":
            raise Refusal(
                f"{self.name}: the output '{self._output}' is {scores.dtype} of shape "
                f"{scores.shape} for {rows} rows, not one number a row. Name the score's output "
                f"with `output`, or its column, counting from 0, as in output: '{self._output}[0]'."
            )
        return scores.reshape(rows)

    def _choose_output(self, stated: str | None) -> tuple[str, int | None]:
        """The output's name, and its column if one is stated, as in `scores[1]`."""
        outputs = {node.name: node for node in self._session.get_outputs()}
        likely = [name for name in outputs if _row_size(outputs[name]) in (1, None)] or [*outputs]
        if stated in outputs or (stated is None and len(likely) == 1):
            return stated or likely[0], None
        if (part := re.fullmatch(r"(.+)\[(-?\d+)\]", stated or "")) and part[1] in outputs:
            return part[1], int(part[2])
        raise Refusal(
            f"{self.name} has the outputs {some(outputs, 12)}. Say which is the score, as in "
            f"output: {likely[0]}."
        )


def _plan_feeds(model: str, nodes: Sequence[Any], stated: ModelFile) -> list[Feed]:
    """A feed for each input node. Those that the manifest's `inputs` omits take the features."""
    names, features = [node.name for node in nodes], stated.features
    if unknown := [name for name in stated.inputs if name not in names]:
        raise Refusal(
            f"{model} has no input '{unknown[0]}'.{did_you_mean(unknown[0], names)} Its inputs "
            f"are {some(names, 12)}; correct `inputs`."
        )
    parts: dict[str, Columns] = dict(stated.inputs)
    for node in nodes:
        size, axes = _row_size(node), sum(each != 1 for each in node.shape[1:])
        is_grid = axes > 1 and (size is None or size >= _MIN_PIXELS)
        if is_grid and node.name not in parts and size != len(features or ()):
            raise Refusal(
                f"{model} takes frames: its input '{node.name}' has the shape {node.shape}. Only "
                "models that take a row of features can be run here. Run it yourself, save a CSV "
                "with the columns `clip` and `my_model`, and join that with `features:` in the "
                "clips' entry. An evaluation can then have my_model among its `predictors`."
            )
    unstated = [node for node in nodes if node.name not in parts]
    if len(unstated) > 1 and all(_row_size(node) == 1 for node in unstated):
        names = [node.name for node in unstated]
        parts |= _one_column_each(model, names, features or names)
    elif unstated and features:
        main = next((node for node in unstated if _row_size(node) == len(features)), unstated[0])
        parts[main.name] = features
    elif unstated:
        raise Refusal(
            f"{model} does not name the columns of its input '{unstated[0].name}', and no JSON "
            "beside it does. List them in the model's order, as in features: [adm2, vif_scale0, "
            "vif_scale1, vif_scale2, vif_scale3, motion2]."
        )
    return [_feed(model, node, parts.get(node.name)) for node in nodes]


def _row_size(node: Any) -> int | None:
    """How many values a row has in this input or output; None if the model does not say."""
    row = node.shape[1:]
    return math.prod(row) if node.shape and all(isinstance(size, int) for size in row) else None


def _one_column_each(model: str, names: list[str], features: list[str]) -> dict[str, Columns]:
    """Inputs take the features of their own names, and any others take the rest in order."""
    if len(features) != len(names):
        raise Refusal(
            f"{model} has {len(names)} inputs of one value each ({some(names, 12)}), but there are "
            f"{len(features)} features. Correct `features`, or feed the others through `inputs`."
        )
    by_name = {plain_name(feature): feature for feature in features}
    matched = {name: name if name in features else by_name.get(plain_name(name)) for name in names}
    rest = (feature for feature in features if feature not in matched.values())
    return {name: [feature or next(rest)] for name, feature in matched.items()}


def _feed(model: str, node: Any, parts: Columns | None) -> Feed:
    size = _row_size(node)
    if node.type not in _DTYPES:
        raise Refusal(
            f"{model}: the input '{node.name}' has the type {node.type}, and only floats, int32 "
            "and int64 can be fed. Export the model with a float input, and cast inside it."
        )
    if parts is None:
        raise Refusal(
            f"{model} has another input, '{node.name}', of {size or 'some'} values a row. Give "
            f"each a column or a constant, as in inputs: {{{node.name}: [crf, 0, 1]}}, or give all "
            f"one constant, as in inputs: {{{node.name}: 0}}."
        )
    if size and len(parts) == 1 and not isinstance(parts[0], str):
        parts = [parts[0]] * size
    if len(parts) > 1 and node.shape == [len(parts)]:  # one row, with no batch dimension
        return Feed(node.name, _DTYPES[node.type], parts, (len(parts),), 1)
    if size not in (None, len(parts)):
        raise Refusal(
            f"{model}: the input '{node.name}' has shape {node.shape}, but the manifest gives it "
            f"{len(parts)} numbers a row ({some(parts, 12)}). Correct `features` or `inputs`."
        )
    shape = (-1, *node.shape[1:]) if size else (-1, len(parts))
    batch_size = next((n for n in node.shape[:1] if isinstance(n, int) and n > 0), None)
    return Feed(node.name, _DTYPES[node.type], parts, shape, batch_size)


def _load_session(file: InputFile, inputs: Inputs) -> Any:
    path, files = file.local(), {}
    for name in _weight_files(file):
        beside = posixpath.join(posixpath.dirname(file.name), name)
        files[name] = inputs.require([beside], f"It holds the weights of {file.name}.")[0].local()
    if files and any(each.is_symlink() for each in (path, *files.values())):
        # ONNX Runtime follows no link out of the model's folder, as into a cache that DVC keeps.
        folder = Path(tempfile.mkdtemp(dir=inputs.scratch))
        for name, each in (files | {path.name: path}).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(each, folder / name)
        path = folder / path.name
    try:
        return open_session(path)
    except Exception as error:  # noqa: BLE001 - ONNX Runtime's errors share no other base
        raise Refusal(
            f"{file.name} does not load in ONNX Runtime {ort.__version__}: {error} Check that it "
            "is a whole ONNX file and not a Git LFS pointer, or export it again."
        ) from None


def _weight_files(file: InputFile) -> list[str]:
    """The files beside a model that hold its weights, so that a change in them is noticed."""
    data = file.local().read_bytes()
    if b"location" not in data:
        return []
    import onnx

    def locations(message: Any) -> set[str]:
        if isinstance(message, onnx.TensorProto):
            return {entry.value for entry in message.external_data if entry.key == "location"}
        nested = (
            child
            for field, value in message.ListFields()
            if field.message_type
            for child in ([value] if hasattr(value, "ListFields") else value)
        )
        return set().union(*map(locations, nested))

    try:
        names = locations(onnx.load_model_from_string(data))
    except Exception:  # noqa: BLE001 - ONNX Runtime will say what is wrong with the file
        return []
    for name in map(PureWindowsPath, names):
        if name.anchor or ".." in name.parts:
            raise Refusal(
                f"{file.name} takes its weights from {name.as_posix()}, outside its folder. "
                "Export it again with the weights beside it."
            )
    return sorted(names)
