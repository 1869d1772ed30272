"""Linear ONNX models in the shapes that exporters give them, and data with known answers."""

import numpy as np
import onnx
import pandas as pd
from onnx import helper, numpy_helper

NAMES = ["adm2", "motion2", "unused"]
WEIGHTS = [3, 1, 0]


def linear(weights=WEIGHTS, *, dtype="float32", batch="N", flat=False, split=None, then=None):
    """`split` gives the model several inputs: their names and widths."""
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    inputs = split or {"features": len(weights)}
    matrix = np.array(weights, dtype).reshape(-1 if flat else (-1, 1))
    shape = [] if batch is None else [batch]
    graph = helper.make_graph(
        [
            helper.make_node("Concat", list(inputs), ["rows"], axis=-1),
            helper.make_node("MatMul", ["rows", "weights"], ["sum"]),
            helper.make_node(then or "Identity", ["sum"], ["score"]),
        ],
        "linear",
        [
            helper.make_tensor_value_info(name, kind, [*shape, width])
            for name, width in inputs.items()
        ],
        [helper.make_tensor_value_info("score", kind, shape if flat else [*shape, 1])],
        [numpy_helper.from_array(matrix, "weights")],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def frames(rows=35, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 3)).round(6), columns=NAMES)
    return table.assign(vmaf=(table @ WEIGHTS + rng.normal(0, 0.1, rows)).round(6))


def study(project, model=None, table=None, file="frames.csv", sections=None, **settings):
    """Make the project one study named `s`."""
    onnx.save(model or linear(), project.data / "model.onnx")
    project.write(file, frames() if table is None else table)
    entry = {"model": "model.onnx", "table": file, "features": NAMES} | settings
    entry = {key: value for key, value in entry.items() if value is not None}
    return project.manifest(studies={"s": entry}, **(sections or {}))


def drops(project, column="drop", name="importance/s"):
    return project.run().csv(name).set_index("feature")[column].to_dict()
