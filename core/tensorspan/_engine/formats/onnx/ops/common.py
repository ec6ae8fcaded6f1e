"""Small steps that builders of several families share. None needs a rank while a graph is built."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.formats.onnx.node import Node
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math
from tensorspan._engine.ops.array.measures import Rank, Shape
from tensorspan._engine.ops.sources import constant
from tensorspan.backend import shapes
from tensorspan.dtypes import DType


def integers(values: Sequence[int] | int) -> Tensor:
    """Return an int64 constant."""
    return constant(np.array(values, np.int64))


def input_or_attribute(node: Node, given: Tensor | None, name: str) -> Tensor | None:
    """Return integers that later opsets give as an input, and earlier ones as an attribute."""
    listed = node.get(name)
    return given if listed is None else integers(listed)


def shape_of(x: Tensor) -> Tensor:
    """Return the shape as an int64 vector."""
    return Shape(out_type=dtypes.int64)(x)


def rank_of(x: Tensor) -> Tensor:
    """Return the rank as an int64 scalar."""
    return math.cast(Rank()(x), dtypes.int64)


def size_along(x: Tensor, axis: int) -> Tensor:
    """Return the size of one axis, which may be negative, as an int64 scalar."""
    return shape_of(x)[axis]


def as_scalar(x: Tensor) -> Tensor:
    """Return a tensor of one element as a scalar. Exporters often give a vector for one."""
    return x if x.spec.shape == () else array.reshape(x, integers([]))


def range_if(condition: Tensor, count: Any = 1) -> Tensor:
    """Return the int64 vector 0, ..., `count` - 1 if `condition` holds, and else an empty one."""
    return array.range(math.cast(condition, dtypes.int64) * count)


def is_last(x: Tensor, axis: int) -> bool:
    """Tell whether `axis` is already known to be the last axis of `x`."""
    return axis == -1 or (x.spec.shape is not None and axis == x.spec.rank - 1)


def swap_with_last(x: Tensor, axis: int) -> Tensor:
    """Swap `axis` with the last axis. Doing so twice gives `x` again."""
    if is_last(x, axis):
        return x
    if x.spec.shape is not None:
        axis, order = shapes.normalize_axis(axis, x.spec.rank), list(range(x.spec.rank))
        order[axis], order[-1] = order[-1], order[axis]
        return array.transpose(x, order)
    axes = array.range(rank_of(x))
    chosen, last = axes[axis], axes[-1]
    others = math.select_v2(math.equal(axes, last), chosen, axes)
    return array.transpose(x, math.select_v2(math.equal(axes, chosen), last, others))


def wide_dtype(dtype: DType) -> DType:
    """Return the float dtype in which a calculation of several steps rounds only at its end."""
    if not dtype.is_floating:
        return dtypes.float64
    return dtypes.float32 if dtype.size < 4 else dtype


def widened(x: Tensor) -> Tensor:
    """Cast `x` to its `wide_dtype`."""
    return math.cast(x, wide_dtype(x.dtype))
