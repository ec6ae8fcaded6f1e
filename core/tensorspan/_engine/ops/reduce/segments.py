"""Reductions over the rows that share a segment id."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.op import Held, Host, HostOp, Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math
from tensorspan._engine.ops.checks import check, first_position
from tensorspan._engine.ops.reduce.reductions import mean_of
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.composites import widened
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray, as_dtype
from tensorspan.errors import InvalidArgumentError, require

__all__ = [
    "segment_max",
    "segment_mean",
    "segment_min",
    "segment_sum",
    "unsorted_segment_max",
    "unsorted_segment_mean",
    "unsorted_segment_min",
    "unsorted_segment_sqrt_n",
    "unsorted_segment_sum",
]


def sums_by_id(data: Array, ids: Array, count: int) -> Array:
    """Return the sum of each of `count` segments, in float32 if `data` has 16-bit floats."""
    wide = widened(data)
    return p.scatter(p.full((count, *data.shape[ids.rank :]), 0, wide.dtype), ids, wide, "add")


def rows_for(ids: Tensor, segments: Tensor) -> Tensor:
    """For each id its row of `segments`, or zeros if the id is negative."""
    # The extra row also serves when there are no segments.
    zeros = array.zeros(array.concat([[1], array.shape(segments)[1:]], 0), segments.dtype)
    return array.gather(array.concat([zeros, segments], 0), math.maximum(ids, -1) + 1)


def _extreme_gradient(op: Operation, grad: Tensor) -> Tensor:
    """Elements that tie for a segment's extreme share its gradient equally."""
    data, ids = op.inputs[:2]
    wide = math.widened(grad)
    chosen = math.cast(math.equal(data, rows_for(ids, op.outputs[0])), wide.dtype)
    ties = unsorted_segment_sum(chosen, ids, array.shape(grad)[0])
    return math.cast(chosen * rows_for(ids, math.div_no_nan(wide, ties)), grad.dtype)


class _Unsorted(Op):
    """A row whose id is negative is left out."""

    signature = (
        "data: T=number, segment_ids: Tindices=integer, num_segments: Tnumsegments=index -> T"
    )

    def infer(self, data: Spec, ids: Spec, count: Spec) -> Shape:
        count.with_rank(0, "num_segments")
        (segments,) = count.sizes()
        require(segments is None or segments >= 0, f"num_segments is negative: {segments}")
        require(
            shapes.compatible(data.dims[: ids.rank], ids.dims),
            "the shape of the data must start with that of the segment ids",
        )
        return (segments, *data.dims[ids.rank :])

    def combine(self, data: Array, ids: Array, count: int) -> Array:
        raise NotImplementedError

    def lower(self, data: Array, ids: Array, num_segments: Array) -> Array:
        count = num_segments.item()

        def describe(values: NDArray) -> str:
            at = first_position(values >= count)
            return f"segment_ids{list(at) or ''} = {values[at]} is not in [0, {count})"

        if not (ids.is_known and int(ids.value().max(initial=0)) < count):
            wide = ids if ids.dtype in (np.int32, np.uint64) else ids.astype(np.int64)
            check(wide < count, describe, ids)
        return self.combine(data, ids, count)


@register
class UnsortedSegmentSum(_Unsorted):
    def combine(self, data: Array, ids: Array, count: int) -> Array:
        return sums_by_id(data, ids, count).astype(data.dtype)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return rows_for(op.inputs[1], grad)


@register
class UnsortedSegmentMax(_Unsorted):
    """An empty segment gives the dtype's lowest finite value."""

    def combine(self, data: Array, ids: Array, count: int) -> Array:
        start = p.full((count, *data.shape[ids.rank :]), as_dtype(data.dtype).min, data.dtype)
        return p.scatter(start, ids, data, "max")

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return _extreme_gradient(op, grad)


@register
class UnsortedSegmentMin(UnsortedSegmentMax):
    def combine(self, data: Array, ids: Array, count: int) -> Array:
        start = p.full((count, *data.shape[ids.rank :]), as_dtype(data.dtype).max, data.dtype)
        return p.scatter(start, ids, data, "min")


def unsorted_segment_sum(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> Tensor:
    """Sum the rows of `data` into `num_segments` rows; row i adds the rows whose id is i.

    `segment_ids` may be in any order. Rows with a negative id are dropped.
    """
    return UnsortedSegmentSum()(data, segment_ids, num_segments, name=name)


def unsorted_segment_max(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> Tensor:
    """Like `unsorted_segment_sum`, but take the maximum of each segment.

    An empty segment gives the dtype's lowest finite value.
    """
    return UnsortedSegmentMax()(data, segment_ids, num_segments, name=name)


def unsorted_segment_min(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> Tensor:
    """Like `unsorted_segment_sum`, but take the minimum of each segment.

    An empty segment gives the dtype's highest finite value.
    """
    return UnsortedSegmentMin()(data, segment_ids, num_segments, name=name)


def unsorted_segment_mean(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> Tensor:
    """Like `unsorted_segment_sum`, but take the mean of each segment. An empty one gives 0."""
    with name_scope(name, "UnsortedSegmentMean", [data, segment_ids]):
        return _divided_sums(data, segment_ids, num_segments, lambda size: size)


def unsorted_segment_sqrt_n(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> Tensor:
    """Like `unsorted_segment_sum`, but divide each sum by the square root of its number of rows."""
    with name_scope(name, "UnsortedSegmentSqrtN", [data, segment_ids]):
        return _divided_sums(data, segment_ids, num_segments, math.sqrt)


def _divided_sums(
    data: Any, ids: Any, segments: Any, divisor: Callable[[Tensor], Tensor]
) -> Tensor:
    """The sum of each segment over `divisor(its size)`. Integers give floats, as with `/`."""
    data = convert_to_tensor(data)
    if data.dtype.is_integer:
        data = math.cast(data, dtypes.float32 if data.dtype.size <= 2 else dtypes.float64)
    total = unsorted_segment_sum(math.widened(data), ids, segments)
    sizes = unsorted_segment_sum(array.ones_like(data, dtypes.int32), ids, segments)
    return math.cast(total / divisor(math.cast(math.maximum(sizes, 1), total.dtype)), data.dtype)


class _CountedSegments(Op):
    """A sorted segment op whose number of segments is known. An empty segment gives 0."""

    signature = "data: T, segment_ids: Tindices, count: int64 -> T"
    kind: str

    def infer(self, data: Spec, ids: Spec, count: Spec) -> Shape:
        return (count.item(), *data.dims[1:])

    def lower(self, data: Array, ids: Array, segments: Array) -> Array:
        count = segments.item()
        if self.kind == "sum":
            return sums_by_id(data, ids, count).astype(data.dtype)
        ones = p.full(ids.shape + (1,) * (data.rank - 1), 1, np.int32)
        sizes = sums_by_id(ones, ids, count)
        if self.kind == "mean":
            return mean_of(data, lambda terms: sums_by_id(terms, ids, count), p.maximum(sizes, 1))
        start = (p.lowest if self.kind == "max" else p.highest)(data.dtype)
        starts = p.full((count, *data.shape[1:]), start, data.dtype)
        found = p.scatter(starts, ids, data, "max" if self.kind == "max" else "min")
        return p.select(sizes > 0, found, 0)


def sorted_count(ids: NDArray) -> int:
    """Return the number of segments, after checking that their ids are sorted."""
    if (np.diff(ids, prepend=0) < 0).any():
        raise InvalidArgumentError("segment ids must be sorted, and must not be negative")
    return int(ids.max(initial=-1)) + 1


class _Sorted(HostOp):
    """The last id decides the result's shape, so the host reads the ids. The data stays put."""

    signature = "data: T=number, segment_ids: Tindices=index -> T"
    kind: ClassVar[str]

    def infer(self, data: Spec, ids: Spec) -> Shape:
        (length,) = ids.with_rank(1, "the segment ids")
        require(data.rank, "the data must have rank 1 or more")
        shapes.merge_dims(data.dims[0], length, "the numbers of rows and of segment ids")
        return (None, *data.dims[1:])

    def drive(self, host: Host, data: Held, ids: Held) -> Sequence[Held]:
        self.infer(Spec(data.dtype, data.shape), Spec(ids.dtype, ids.shape))
        count = host.hold(np.array(sorted_count(host.read(ids)), np.int64))
        return host.apply(_CountedSegments(kind=self.kind), data, ids, count)


@register
class SegmentSum(_Sorted):
    kind = "sum"

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return array.gather(grad, op.inputs[1])


@register
class SegmentMean(_Sorted):
    kind = "mean"

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        data, ids = op.inputs
        wide, sizes = math.widened(grad), segment_sum(array.ones_like(data, dtypes.int32), ids)
        shares = math.div_no_nan(wide, math.cast(sizes, wide.dtype))
        return array.gather(math.cast(shares, grad.dtype), ids)


@register
class SegmentMax(_Sorted):
    kind = "max"

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return _extreme_gradient(op, grad)


@register
class SegmentMin(SegmentMax):
    kind = "min"


def segment_sum(data: Any, segment_ids: Any, name: str | None = None) -> Tensor:
    """Sum the rows of `data` by segment: row i of the result adds the rows whose id is i.

    `segment_ids` has an id for each row, and must be sorted.
    """
    return SegmentSum()(data, segment_ids, name=name)


def segment_mean(data: Any, segment_ids: Any, name: str | None = None) -> Tensor:
    """Like `segment_sum`, but take the mean of each segment. An empty one gives 0."""
    return SegmentMean()(data, segment_ids, name=name)


def segment_max(data: Any, segment_ids: Any, name: str | None = None) -> Tensor:
    """Like `segment_sum`, but take the maximum of each segment. An empty one gives 0."""
    return SegmentMax()(data, segment_ids, name=name)


def segment_min(data: Any, segment_ids: Any, name: str | None = None) -> Tensor:
    """Like `segment_sum`, but take the minimum of each segment. An empty one gives 0."""
    return SegmentMin()(data, segment_ids, name=name)
