"""A SavedModel's signatures, which name the tensors that a caller feeds and fetches."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tensorspan import dtypes
from tensorspan._engine.formats import schema, tensors
from tensorspan._engine.formats.schema import Proto
from tensorspan._engine.graph.graph import Graph
from tensorspan._engine.graph.scopes import get_default_graph
from tensorspan._engine.graph.tensor import Tensor, TensorLike
from tensorspan.errors import InvalidTypeError, require

CLASSIFY_INPUTS = PREDICT_INPUTS = REGRESS_INPUTS = "inputs"
PREDICT_OUTPUTS = REGRESS_OUTPUTS = "outputs"
CLASSIFY_OUTPUT_CLASSES = "classes"
CLASSIFY_OUTPUT_SCORES = "scores"
CLASSIFY_METHOD_NAME = "tensorflow/serving/classify"
PREDICT_METHOD_NAME = "tensorflow/serving/predict"
REGRESS_METHOD_NAME = "tensorflow/serving/regress"


def build_tensor_info(tensor: Any) -> Proto:
    """Return the `TensorInfo` message with the name, dtype and shape of a tensor or variable."""
    if not isinstance(tensor, TensorLike):
        raise InvalidTypeError(f"a signature holds tensors, but got {tensor!r:.80}")
    # A variable's own tensor may be written as a handle, so a signature names its snapshot.
    value = getattr(tensor, "snapshot", None)
    value = tensor._as_tensor() if value is None else value
    value.graph._root.as_graph_element(value)  # This refuses a tensor inside a branch or a loop.
    info = schema.TensorInfo(name=value.name, dtype=value.dtype.as_datatype_enum)
    tensors.write_shape(value.spec.shape, info.tensor_shape)
    return info


def get_tensor_from_tensor_info(
    tensor_info: Proto, graph: Graph | None = None, import_scope: str | None = None
) -> Tensor:
    """Return the tensor that a signature's input or output names, in `graph` or the default one."""
    prefix = f"{import_scope}/" if import_scope else ""
    return (graph or get_default_graph()).get_tensor_by_name(prefix + tensor_info.name)


def build_signature_def(
    inputs: Mapping[str, Proto] | None = None,
    outputs: Mapping[str, Proto] | None = None,
    method_name: str | None = None,
) -> Proto:
    """Return a `SignatureDef`, given a result of `build_tensor_info` for each input and output."""
    signature = schema.SignatureDef(method_name=method_name)
    for given, field in ((inputs, signature.inputs), (outputs, signature.outputs)):
        for key, info in (given or {}).items():
            field[key].CopyFrom(schema.as_own(info, schema.TensorInfo))
    return signature


def _signature(inputs: Mapping[str, Any], outputs: Mapping[str, Any], method_name: str) -> Proto:
    require(inputs and outputs, "a signature needs at least one input and one output")
    described = ({key: build_tensor_info(x) for key, x in xs.items()} for xs in (inputs, outputs))
    return build_signature_def(next(described), next(described), method_name)


def predict_signature_def(inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> Proto:
    """Return the signature that computes the tensors in `outputs` from those in `inputs`."""
    return _signature(inputs, outputs, PREDICT_METHOD_NAME)


def classification_signature_def(examples: Tensor, classes: Any, scores: Any) -> Proto:
    """Return the signature from the strings `examples` to `classes`, `scores` or both."""
    require(examples.dtype is dtypes.string, "the examples must be strings")
    require(classes is None or classes.dtype is dtypes.string, "the classes must be strings")
    require(scores is None or scores.dtype is dtypes.float32, "the scores must be float32")
    outputs = {CLASSIFY_OUTPUT_CLASSES: classes, CLASSIFY_OUTPUT_SCORES: scores}
    given = {key: tensor for key, tensor in outputs.items() if tensor is not None}
    return _signature({CLASSIFY_INPUTS: examples}, given, CLASSIFY_METHOD_NAME)


def regression_signature_def(examples: Tensor, predictions: Tensor) -> Proto:
    """Return the signature from the strings `examples` to the float32 `predictions`."""
    require(examples.dtype is dtypes.string, "the examples must be strings")
    require(predictions.dtype is dtypes.float32, "the predictions must be float32")
    outputs = {REGRESS_OUTPUTS: predictions}
    return _signature({REGRESS_INPUTS: examples}, outputs, REGRESS_METHOD_NAME)
