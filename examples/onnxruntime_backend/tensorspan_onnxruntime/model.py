"""Turns a program into an ONNX model."""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tensorspan.backend import Program, Value
from tensorspan.errors import UnimplementedError
from tensorspan_onnxruntime.ops import TRANSLATIONS, Graph

OPSET, IR_VERSION = 21, 10
# Larger weights stay out of the model, since protobuf would copy them and holds only 2 GiB.
MAX_INLINE_ELEMENTS = 1024


def name_of(value: Value) -> str:
    """Return the name that `value` has in the model."""
    return f"v{value.id}"


def to_onnx(program: Program, weights: Mapping[str, np.ndarray]) -> onnx.ModelProto:
    """Return the model of `program`, in which the inputs named in `weights` are initializers."""
    graph = Graph()
    for node in program.nodes:
        if node.op not in TRANSLATIONS:
            raise UnimplementedError(f"ONNX has no op that computes {node.op} as it must be")
        result = TRANSLATIONS[node.op](graph, node, *map(name_of, node.inputs))
        graph.nodes.append(helper.make_node("Identity", [result], [name_of(node.output)]))
    body = helper.make_graph(
        graph.nodes,
        "program",
        [_declared(value) for value in program.inputs if name_of(value) not in weights],
        [_declared(value) for value in program.outputs],
        [*graph.constants, *(_initializer(name, array) for name, array in weights.items())],
    )
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(body, opset_imports=opsets, ir_version=IR_VERSION)


def _declared(value: Value) -> onnx.ValueInfoProto:
    dtype = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_value_info(name_of(value), dtype, value.shape)


def _initializer(name: str, array: np.ndarray) -> onnx.TensorProto:
    """Return a tensor that holds `array`, or for a large one a stand-in that the session fills."""
    if array.size <= MAX_INLINE_ELEMENTS:
        return numpy_helper.from_array(array, name)
    return onnx.TensorProto(
        name=name,
        dims=array.shape,
        data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
        data_location=onnx.TensorProto.EXTERNAL,
        external_data=[onnx.StringStringEntryProto(key="location", value="memory")],
    )
