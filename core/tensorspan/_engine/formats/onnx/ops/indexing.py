"""Ops that read or write a tensor at indices."""

from __future__ import annotations

from collections.abc import Callable

from tensorspan import dtypes
from tensorspan._engine.formats.onnx.node import Node
from tensorspan._engine.formats.onnx.ops.common import integers, shape_of, wide_dtype
from tensorspan._engine.formats.onnx.table import builds
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math, reduce
from tensorspan._engine.ops.array.combining_scatters import (
    ScatterProduct,
    TensorScatterMax,
    TensorScatterMin,
)
from tensorspan._engine.ops.array.distinct_slices import UniqueSlices
from tensorspan._engine.ops.array.gathering import GatherV2
from tensorspan._engine.ops.array.positions import ElementPositions, IndicesFromFront


def _scatter_mean(x: Tensor, coordinates: Tensor, updates: Tensor) -> Tensor:
    """The element that was there counts as one more value. An integer mean is rounded down."""
    wide = wide_dtype(x.dtype) if x.dtype.is_floating else dtypes.int64
    before, added = math.cast(x, wide), math.cast(updates, wide)
    total = array.tensor_scatter_nd_add(before, coordinates, added)
    count = array.tensor_scatter_nd_add(
        array.ones_like(before), coordinates, array.ones_like(added)
    )
    return math.cast(math.div(total, count), x.dtype)


_SCATTERS: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "none": array.tensor_scatter_nd_update,
    "add": array.tensor_scatter_nd_add,
    "mean": _scatter_mean,
    "mul": ScatterProduct(),
    "max": TensorScatterMax(),
    "min": TensorScatterMin(),
}


def _flat(x: Tensor) -> Tensor:
    return array.reshape(x, integers([-1]))


@builds("Gather")
def _gather(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    # A constant can be fed too, but `GatherV2` then reports a negative index.
    if not (indices.spec.is_known and (indices.spec.value() >= 0).all()):
        indices = IndicesFromFront(axis=node["axis"])(indices, x)
    return GatherV2()(x, indices, node["axis"])


def gather_elements(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Take one element of `x` along `axis` for each index, as numpy's `take_along_axis` does."""
    return array.gather(_flat(x), ElementPositions(axis=axis)(indices, x))


@builds("GatherElements")
def _gather_elements(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    return gather_elements(x, indices, node["axis"])


@builds("GatherND")
def _gather_nd(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    batch_axes = node.get("batch_dims", 0)
    indices = IndicesFromFront(axis=batch_axes, are_coordinates=True)(indices, x)
    if not batch_axes:
        return array.gather_nd(x, indices)
    # The batch axes become one, whose number goes in front of each set of coordinates.
    shape = shape_of(indices)
    batches = reduce.reduce_prod(shape[:batch_axes], 0, keepdims=True)
    each = reduce.reduce_prod(shape[batch_axes:-1], 0, keepdims=True)
    numbers = array.range(batches[0])[:, None] + array.zeros(each, dtypes.int64)
    numbers = array.reshape(math.cast(numbers, indices.dtype), array.concat([shape[:-1], [1]], 0))
    table = array.reshape(x, array.concat([batches, shape_of(x)[batch_axes:]], 0))
    return array.gather_nd(table, array.concat([numbers, indices], -1))


def _scatter(node: Node, x: Tensor, coordinates: Tensor, updates: Tensor) -> Tensor:
    scatter = node.choose("reduction", _SCATTERS) if node.get("reduction") else _SCATTERS["none"]
    result: Tensor = scatter(x, coordinates, updates)
    return result


@builds("ScatterND")
def _scatter_nd(node: Node, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return _scatter(node, x, IndicesFromFront(are_coordinates=True)(indices, x), updates)


@builds("Scatter", "ScatterElements")
def _scatter_elements(node: Node, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    positions = array.expand_dims(ElementPositions(axis=node["axis"])(indices, x), -1)
    return array.reshape(_scatter(node, _flat(x), positions, updates), shape_of(x))


@builds("NonZero")
def _non_zero(node: Node, x: Tensor) -> Tensor:
    return array.transpose(array.where(math.cast(x, dtypes.bool)), [1, 0])


@builds("Unique")
def _unique(node: Node, x: Tensor) -> list[Tensor]:
    unique = UniqueSlices(axis=node.get("axis", 0), sorted=bool(node["sorted"]))
    return unique.apply(x if "axis" in node.attributes else _flat(x)).outputs


@builds("Compress")
def _compress(node: Node, x: Tensor, condition: Tensor) -> Tensor:
    kept, axis = _flat(array.where(condition)), node.get("axis")
    return array.gather(_flat(x), kept) if axis is None else GatherV2()(x, kept, axis)
