"""Small ONNX models for tests, from nodes or from ONNX's text syntax."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tensorspan.onnx import InferenceSession


def declared(name, value, shape=None):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)


def model_of(nodes, inputs, outputs, initializers=None, opset=21):
    weights = [numpy_helper.from_array(x, name) for name, x in (initializers or {}).items()]
    results = list(map(helper.make_empty_tensor_value_info, outputs))
    graph = helper.make_graph(nodes, "test", inputs, results, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])


def parsed(text, opset=21):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "my": 1]>{text}')


def session_for(model, device="numpy"):
    return InferenceSession(model.SerializeToString(), devices=[device])


def run_node(op_type, opset, inputs, attributes, outputs, given_as):
    """Run one node on "constants", or on feeds of "known shape" or of "unknown rank"."""
    names = ["" if x is None else f"in{i}" for i, x in enumerate(inputs)]
    values = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    results = [f"out{i}" for i in range(outputs)]
    node = helper.make_node(op_type, names, results, **attributes)
    if given_as == "constants":
        return session_for(model_of([node], [], results, values, opset)).run(None, {})
    ports = [
        declared(name, x, x.shape if given_as == "known shape" else None)
        for name, x in values.items()
    ]
    return session_for(model_of([node], ports, results, opset=opset)).run(None, values)


def assert_same(got, want):
    want = np.asarray(want)
    assert isinstance(got, np.ndarray)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind == "f":
        np.testing.assert_allclose(got, want, rtol=2e-6)
    else:
        np.testing.assert_array_equal(got, want)
