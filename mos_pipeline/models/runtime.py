"""Loading a model into ONNX Runtime, with the files that hold its weights."""

import posixpath
from typing import Any

import onnxruntime as ort

from mos_pipeline.base.errors import Refusal
from mos_pipeline.store.inputs import Inputs
from mos_pipeline.store.sources import Source

# ONNX Runtime's errors share no base class.
RUNTIME_ERRORS = tuple(
    error
    for error in vars(ort.capi.onnxruntime_pybind11_state).values()
    if isinstance(error, type) and issubclass(error, Exception)
)


def load_session(source: Source, inputs: Inputs) -> Any:
    for weights in inputs.require(_weight_files(source), f"It holds the weights of {source.name}."):
        weights.local()
    ort.disable_telemetry_events()
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1  # chunks run in parallel instead, which is faster
    options.log_severity_level = 4
    try:
        return ort.InferenceSession(source.local(), options, ["CPUExecutionProvider"])
    except RUNTIME_ERRORS as error:
        raise Refusal(
            f"{source.name} does not load in ONNX Runtime {ort.__version__}: {error} Check that it "
            "is a whole ONNX file and not a Git LFS pointer, or export it again."
        ) from None


def _weight_files(source: Source) -> list[str]:
    """The files beside a model that hold its weights, so that a change in them is noticed."""
    data = source.local().read_bytes()
    if b"location" not in data:
        return []
    import onnx
    from google.protobuf.message import DecodeError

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
    except DecodeError:
        return []  # ONNX Runtime will say what is wrong
    return [posixpath.join(posixpath.dirname(source.name), name) for name in sorted(names)]
