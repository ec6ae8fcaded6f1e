"""Constants, ranges, and tensors that follow a pattern."""

from __future__ import annotations

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.formats.onnx.node import Node
from tensorspan._engine.formats.onnx.ops.common import as_scalar, size_along
from tensorspan._engine.formats.onnx.table import builds
from tensorspan._engine.formats.onnx.types import dtype_for
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math
from tensorspan._engine.ops.array.creation import OneHot
from tensorspan._engine.ops.array.open_range import RangeOrEmpty
from tensorspan._engine.ops.sources import Const, constant
from tensorspan.dtypes import as_dtype
from tensorspan.errors import require


@builds("Constant")
def _constant(node: Node) -> Tensor:
    require(len(node.attributes) == 1, "it must have exactly one value")
    (name,) = node.attributes
    value = node[name]
    if isinstance(value, np.ndarray):
        return Const(value=value, dtype=as_dtype(value.dtype))()
    if name.startswith("value_string"):
        attribute = node.attributes[name]
        return constant(list(attribute.strings) if name.endswith("s") else attribute.s, "string")
    return constant(np.array(value, np.int64 if name.startswith("value_int") else np.float32))


@builds("ConstantOfShape")
def _constant_of_shape(node: Node, shape: Tensor) -> Tensor:
    return array.fill(shape, node.get("value", np.zeros(1, np.float32)).reshape(()))


@builds("Range")
def _range(node: Node, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    return RangeOrEmpty()(start, limit, delta)


def _diagonal_numbers(x: Tensor) -> Tensor:
    """For each place in the matrices of `x`, how far it lies above the main diagonal."""
    return array.range(size_along(x, -1)) - array.range(size_along(x, -2))[:, None]


@builds("EyeLike")
def _eye_like(node: Node, x: Tensor) -> Tensor:
    x.spec.with_rank(2, "the input")
    dtype = dtype_for(node["dtype"]) if "dtype" in node.attributes else x.dtype
    return math.cast(math.equal(_diagonal_numbers(x), node["k"]), dtype)


@builds("Trilu")
def _trilu(node: Node, x: Tensor, k: Tensor | None = None) -> Tensor:
    compare = math.greater_equal if node["upper"] else math.less_equal
    is_kept = compare(_diagonal_numbers(x), 0 if k is None else as_scalar(k))
    return math.select_v2(is_kept, x, array.zeros([], x.dtype))


@builds("OneHot")
def _one_hot(node: Node, indices: Tensor, depth: Tensor, values: Tensor) -> Tensor:
    indices, depth = math.cast(indices, dtypes.int64), math.cast(as_scalar(depth), dtypes.int64)
    if node.opset >= 11:
        indices = math.select_v2(indices < 0, indices + depth, indices)
    axis, on, off = node["axis"], values[1], values[0]
    if axis >= -1:
        return OneHot(axis=axis)(indices, math.cast(depth, dtypes.int32), on, off)
    classes = array.range(depth)[:, *[None] * (-1 - axis)]
    return math.select_v2(math.equal(array.expand_dims(indices, axis), classes), on, off)
