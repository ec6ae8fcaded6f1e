"""Ops that reduce, scan or rank the elements along axes."""

from __future__ import annotations

from collections.abc import Callable

from tensorspan import dtypes
from tensorspan._engine.formats.onnx.node import Node
from tensorspan._engine.formats.onnx.ops.common import (
    as_scalar,
    input_or_attribute,
    integers,
    range_if,
    rank_of,
    size_along,
    swap_with_last,
    widened,
)
from tensorspan._engine.formats.onnx.ops.indexing import gather_elements
from tensorspan._engine.formats.onnx.table import builds
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math, reduce
from tensorspan._engine.ops.math import bits, logic
from tensorspan._engine.ops.reduce import ordering, reductions


def _exact(x: Tensor) -> Tensor:
    """Widen a narrow float. Integers stay as they are, since a float could not hold them all."""
    return widened(x) if x.dtype.is_floating else x


def _largest(x: Tensor, axes: Tensor, keepdims: bool) -> Tensor:
    return (reductions.Any if x.dtype.is_bool else reductions.Max)(keep_dims=keepdims)(x, axes)


def _smallest(x: Tensor, axes: Tensor, keepdims: bool) -> Tensor:
    return (reductions.All if x.dtype.is_bool else reductions.Min)(keep_dims=keepdims)(x, axes)


def _sum(x: Tensor, axes: Tensor, keepdims: bool) -> Tensor:
    return reductions.Sum(keep_dims=keepdims)(x, axes)


_REDUCTIONS: dict[str, Callable[[Tensor, Tensor, bool], Tensor]] = {
    "ReduceL1": lambda x, *how: _sum(x if x.dtype.is_unsigned else math.abs(x), *how),
    "ReduceL2": lambda x, *how: reduce.reduce_euclidean_norm(widened(x), *how),
    "ReduceLogSum": lambda x, *how: math.log(_sum(widened(x), *how)),
    "ReduceLogSumExp": lambda x, *how: reduce.reduce_logsumexp(widened(x), *how),
    "ReduceMax": _largest,
    "ReduceMean": reduce.reduce_mean,
    "ReduceMin": _smallest,
    "ReduceProd": reduce.reduce_prod,
    "ReduceSum": _sum,
    "ReduceSumSquare": lambda x, *how: _sum(math.square(_exact(x)), *how),
}


@builds(*_REDUCTIONS)
def _reduce(node: Node, x: Tensor, axes: Tensor | None = None) -> Tensor:
    axes = input_or_attribute(node, axes, "axes")
    axes = integers([]) if axes is None else axes
    may_be_empty = axes.spec.shape is None or 0 in axes.spec.shape or None in axes.spec.shape
    if may_be_empty and not node.get("noop_with_empty_axes"):
        every_axis = range_if(math.equal(array.size(axes), 0), rank_of(x))
        axes = array.concat([array.reshape(axes, [-1]), every_axis], 0)
    return math.cast(_REDUCTIONS[node.op_type](x, axes, bool(node["keepdims"])), x.dtype)


@builds("ArgMax", "ArgMin")
def _position_of_extreme(node: Node, x: Tensor) -> Tensor:
    axis, find = node["axis"], reduce.argmax if node.op_type == "ArgMax" else reduce.argmin
    if node.get("select_last_index"):
        found = size_along(x, axis) - 1 - find(array.reverse(x, [axis]), axis)
    else:
        found = find(x, axis)
    return array.expand_dims(found, axis) if node["keepdims"] else found


@builds("TopK")
def _top_k(node: Node, x: Tensor, k: Tensor | None = None) -> list[Tensor]:
    axis, count = node["axis"], node["k"] if k is None else as_scalar(k)
    rows = swap_with_last(x, axis)
    if node.get("largest", 1):
        values, indices = ordering.top_k(rows, count, index_type=dtypes.int64)
    else:
        _, indices = ordering.top_k(_in_reverse_order(rows), count, index_type=dtypes.int64)
        values = gather_elements(rows, indices, -1)
    return [swap_with_last(values, axis), swap_with_last(indices, axis)]


def _in_reverse_order(x: Tensor) -> Tensor:
    """Return keys that are largest where `x` is smallest. NaN counts as the largest `x`."""
    if x.dtype.is_floating:
        return math.select_v2(logic.is_nan(x), float("-inf"), -x)
    return bits.invert(x)


@builds("CumSum", "CumProd")
def _scan(node: Node, x: Tensor, axis: Tensor) -> Tensor:
    scan = reduce.cumsum if node.op_type == "CumSum" else reduce.cumprod
    return scan(x, as_scalar(axis), node["exclusive"], node["reverse"])
