"""Ops whose result has a size that depends on the data, so that the host runs them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.op import HostOp
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math
from tensorspan._engine.ops.array.operands import integers, rank_if_known
from tensorspan._engine.ops.checks import first_position
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.dtypes import DType, NDArray, as_dtype
from tensorspan.errors import require

__all__ = [
    "dynamic_partition",
    "dynamic_stitch",
    "setdiff1d",
    "unique",
    "unique_with_counts",
    "where",
    "where_v2",
]


@register
class Where(HostOp):
    signature = "input: T=plain -> index: int64"
    differentiable = False

    def infer(self, condition: Spec) -> Shape:
        return (None, rank_if_known(condition))

    def run(self, condition: NDArray) -> NDArray:
        return np.ascontiguousarray(np.argwhere(condition), np.int64)


def _is_choice(x: Any, y: Any) -> bool:
    require((x is None) == (y is None), "give both x and y, or neither")
    return x is not None


def where(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Tensor:
    """Take elements from `x` where `condition` is true, and from `y` elsewhere.

    `x` and `y` have one shape. `condition` has that shape too, or is a vector that chooses whole
    rows; `where_v2` broadcasts instead.

    Without `x` and `y`, return the coordinates of the true elements, one row for each.

    Example:
        >>> x = ts.constant([3, -1, 2])
        >>> ts.Session().run(ts.where(x > 0, x, -x)).tolist()
        [3, 1, 2]
    """
    if _is_choice(x, y):
        return math.select(condition, x, y, name)
    return Where()(condition, name=name)


def where_v2(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Tensor:
    """Like `where`, but broadcast `condition`, `x` and `y` against each other, as numpy does."""
    if _is_choice(x, y):
        return math.select_v2(condition, x, y, name)
    return Where()(condition, name=name)


@register
class Unique(HostOp):
    signature = "x: T -> y: T, idx: out_idx=index"
    out_idx: DType = dtypes.int32

    def infer(self, x: Spec) -> list[Shape]:
        return [(None,), x.with_rank(1, "the input")]

    def run(self, x: NDArray) -> list[NDArray]:
        _, first, slots = np.unique(x, return_index=True, return_inverse=True, equal_nan=False)
        order = np.argsort(first)
        return [x[first[order]], np.argsort(order)[slots].astype(self.out_idx.numpy)]


@register
class UniqueWithCounts(Unique):
    signature = "x: T -> y: T, idx: out_idx=index, count: out_idx"

    def infer(self, x: Spec) -> list[Shape]:
        return [*super().infer(x), (None,)]

    def run(self, x: NDArray) -> list[NDArray]:
        values, slots = super().run(x)
        return [values, slots, np.bincount(slots).astype(slots.dtype)]


class Distinct(NamedTuple):
    y: Tensor
    idx: Tensor


class Counted(NamedTuple):
    y: Tensor
    idx: Tensor
    count: Tensor  # type: ignore[assignment]


def unique(x: Any, out_idx: Any = dtypes.int32, name: str | None = None) -> Distinct:
    """Return the distinct values `y` of the vector `x`, and each element's index in `y`.

    The values are in the order of their first appearance.
    """
    return Distinct(*Unique(out_idx=as_dtype(out_idx)).apply(x, name=name).outputs)


def unique_with_counts(x: Any, out_idx: Any = dtypes.int32, name: str | None = None) -> Counted:
    """Return the two results of `unique`, and how often each distinct value occurs."""
    return Counted(*UniqueWithCounts(out_idx=as_dtype(out_idx)).apply(x, name=name).outputs)


@register
class ListDiff(HostOp):
    signature = "x: T, y: T -> out: T, idx: out_idx=index"
    differentiable = False
    out_idx: DType = dtypes.int32

    def infer(self, x: Spec, y: Spec) -> Shape:
        x.with_rank(1, "x")
        y.with_rank(1, "y")
        if x.is_short and x.is_known and y.is_known:
            return self.run(x.value(), y.value())[0].shape
        return (None,)

    def fold_specs(self, x: Spec, y: Spec) -> list[NDArray]:
        return self.run(x.value(), y.value())

    def run(self, x: NDArray, y: NDArray) -> list[NDArray]:
        kept = np.flatnonzero(~np.isin(x, y))
        return [x[kept], kept.astype(self.out_idx.numpy)]


class Difference(NamedTuple):
    out: Tensor
    idx: Tensor


def setdiff1d(
    x: Any, y: Any, index_dtype: Any = dtypes.int32, name: str | None = None
) -> Difference:
    """Return the elements of the vector `x` that are not in `y`, and their positions in `x`."""
    return Difference(*ListDiff(out_idx=as_dtype(index_dtype)).apply(x, y, name=name).outputs)


def _slice_shape(data: Spec, indices: Spec, what: str) -> Shape:
    """The shape of the slice of `data` that each index stands for."""
    if data.shape is None or indices.shape is None:
        return None
    require(
        shapes.compatible(data.shape[: indices.rank], indices.shape),
        f"the data's shape {shapes.show(data.shape)} must begin with that of the {what}, "
        f"{shapes.show(indices.shape)}",
    )
    return data.shape[indices.rank :]


@register
class DynamicPartition(HostOp):
    signature = "data: T, partitions: int32 -> outputs: num_partitions * T"
    num_partitions: int

    def infer(self, data: Spec, partitions: Spec) -> Shape:
        require(self.num_partitions > 0, "num_partitions must be positive")
        rest = _slice_shape(data, partitions, "partitions")
        return None if rest is None else (None, *rest)

    def run(self, data: NDArray, partitions: NDArray) -> list[NDArray]:
        count = self.num_partitions
        if (outside := (partitions < 0) | (partitions >= count)).any():
            at = first_position(outside)
            require(False, f"partitions{list(at) or ''} = {partitions[at]} is not in [0, {count})")
        return [data[partitions == i] for i in range(count)]

    def gradient(self, op: Operation, *grads: Tensor) -> Tensor:
        data, partitions = op.inputs
        places = array.reshape(array.range(array.size(partitions)), array.shape(partitions))
        sources = self.apply(places, partitions).outputs
        return array.reshape(dynamic_stitch(sources, grads), array.shape(data))


def dynamic_partition(
    data: Any, partitions: Any, num_partitions: int, name: str | None = None
) -> list[Tensor]:
    """Split `data` into a list whose tensor i has the slices where `partitions` is i."""
    op = DynamicPartition(num_partitions=num_partitions)
    return list(op.apply(data, partitions, name=name).outputs)


def _halves(operands: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
    return operands[: len(operands) // 2], operands[len(operands) // 2 :]


@register
class DynamicStitch(HostOp):
    signature = "indices: N * int32, data: N * T -> merged: T"

    def infer(self, *operands: Spec) -> Shape:
        indices, data = _halves(operands)
        pairs = zip(data, indices, strict=True)
        rest = shapes.merge(*(_slice_shape(part, places, "indices") for part, places in pairs))
        if rest is None:
            return None
        if not all(places.is_known for places in indices):
            return (None, *rest)
        return (max(int(places.value().max(initial=-1)) for places in indices) + 1, *rest)

    def fold(self, *operands: NDArray) -> NDArray | None:
        if any(i < 0 for places in _halves(operands)[0] for i in integers(places)):
            return None
        return self.run(*operands)

    def run(self, *operands: NDArray) -> NDArray:
        indices, data = _halves(operands)
        rest = data[0].shape[indices[0].ndim :]
        places = np.concatenate([each.ravel() for each in indices])
        require(places.min(initial=0) >= 0, f"the index {places.min(initial=0)} is negative")
        pairs = zip(data, indices, strict=True)
        rows = np.concatenate([part.reshape(each.size, *rest) for part, each in pairs])
        # Of several slices for one index, the last one stays.
        filled, from_end = np.unique(places[::-1], return_index=True)
        merged = np.zeros((places.max(initial=-1) + 1, *rest), rows.dtype)
        merged[filled] = rows[::-1][from_end]
        return merged

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        indices, _ = _halves(op.inputs)
        # A slice that a later one overwrites has no gradient. Numbering them all finds those.
        numbers, start = [], convert_to_tensor(0)
        for places in indices:
            stop = start + array.size(places)
            numbers.append(array.reshape(array.range(start, stop), array.shape(places)))
            start = stop
        kept, grads = dynamic_stitch(indices, numbers), []
        for places, number in zip(indices, numbers, strict=True):
            stays = math.equal(array.gather(kept, places), number)
            spread = array.concat([array.shape(places), array.ones_like(array.shape(grad)[1:])], 0)
            grads.append(where_v2(array.reshape(stays, spread), array.gather(grad, places), 0))
        return [*[None] * len(indices), *grads]


@register
class ParallelDynamicStitch(DynamicStitch):
    pass


def dynamic_stitch(indices: Sequence[Any], data: Sequence[Any], name: str | None = None) -> Tensor:
    """Merge several tensors into one, whose row `indices[m][i]` is `data[m][i]`."""
    require(len(indices) == len(data), "indices and data must be lists of the same length")
    return DynamicStitch()(*indices, *data, name=name)
