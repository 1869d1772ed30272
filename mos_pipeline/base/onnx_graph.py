"""Writing an ONNX graph with one input and one output."""

from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

INPUT, OUTPUT = "features", "score"
_OPSET, _IR_VERSION = 17, 8
Shape = list[int | None]  # None for any size


class GraphWriter:
    """Call it with an operator and its inputs to add a node. It returns the result's name."""

    def __init__(self) -> None:
        self._nodes: list[NodeProto] = []

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """An input is the name of an earlier result, or numbers, which are stored as float32."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        result = f"v{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def _constant(self, numbers: Any) -> str:
        return self("Constant", value=numpy_helper.from_array(np.asarray(numbers, np.float32)))

    def finish(
        self, name: str, result: str, takes: Shape, gives: Shape, kind: int = TensorProto.FLOAT
    ) -> bytes:
        """The file whose `OUTPUT` is `result`. Its `INPUT` has the shape `takes`, of this type."""
        graph = helper.make_graph(
            [*self._nodes, helper.make_node("Identity", [result], [OUTPUT])],
            name,
            [helper.make_tensor_value_info(INPUT, kind, takes)],
            [helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, gives)],
        )
        opsets = [helper.make_opsetid("", _OPSET)]
        model = helper.make_model(graph, ir_version=_IR_VERSION, opset_imports=opsets)
        return model.SerializeToString()
