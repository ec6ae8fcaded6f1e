"""Segment reductions over chosen rows, which is how a bag of embeddings is combined."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from tensorspan._engine.graph.op import Held, Host, HostOp, Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import IndexedSlices, Tensor
from tensorspan._engine.ops import array, math
from tensorspan._engine.ops.checks import check_indices
from tensorspan._engine.ops.reduce.segments import sorted_count, sums_by_id, unsorted_segment_sum
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.errors import require


class _Bags(Op):
    """The sum of each segment's rows, divided by the segment's size to this `power`."""

    signature = "data: T, indices: Tidx, segment_ids: Tids, count: int64 -> T"
    power: float

    def lower(self, data: Array, indices: Array, ids: Array, count: Array) -> Array:
        check_indices(indices, data.shape[0])
        sums = sums_by_id(p.gather(data, indices), ids, count.item())
        if self.power:
            ones = p.full(ids.shape + (1,) * (data.rank - 1), 1, sums.dtype)
            sizes = p.maximum(sums_by_id(ones, ids, count.item()), 1)
            sums = sums / (sizes if self.power == 1 else p.sqrt(sizes))
        return sums.astype(data.dtype)


@register
class SparseSegmentSum(HostOp):
    """The segment op of `gather(data, indices)`. The host reads the ids, and the data stays put."""

    inert_attributes = frozenset({"sparse_gradient"})
    signature = "data: T=number, indices: Tidx=index, segment_ids: Tsegmentids=index -> T"
    power: ClassVar[float] = 0

    def infer(self, data: Spec, indices: Spec, ids: Spec, count: Spec | None = None) -> Shape:
        shapes.merge(indices.with_rank(1, "the indices"), ids.shape)
        require(data.rank, "the data must have rank 1 or more")
        return (None if count is None else count.peek()[0], *data.dims[1:])

    def drive(
        self, host: Host, data: Held, indices: Held, ids: Held, *given: Held
    ) -> Sequence[Held]:
        self.infer(*(Spec(x.dtype, x.shape) for x in (data, indices, ids)))
        least = sorted_count(host.read(ids))
        count = host.read(given[0]).item() if given else least
        require(count >= least, f"a segment id is not in [0, {count})")
        segments = host.hold(np.array(count, np.int64))
        return host.apply(_Bags(power=self.power), data, indices, ids, segments)

    def gradient(self, op: Operation, grad: Tensor) -> IndexedSlices:
        data, indices, ids = op.inputs[:3]
        rows = math.widened(array.gather(grad, ids))
        if self.power:
            sizes = unsorted_segment_sum(array.ones_like(rows), ids, array.shape(grad)[0])
            rows /= array.gather(sizes, ids) ** self.power
        return IndexedSlices(math.cast(rows, grad.dtype), indices, array.shape(data))


@register
class SparseSegmentMean(SparseSegmentSum):
    signature = SparseSegmentSum.signature.replace("number", "float")
    power = 1.0


@register
class SparseSegmentSqrtN(SparseSegmentMean):
    power = 0.5


_WITH_COUNT = ", num_segments: Tnumsegments=index ->"


@register
class SparseSegmentSumWithNumSegments(SparseSegmentSum):
    signature = SparseSegmentSum.signature.replace(" ->", _WITH_COUNT)


@register
class SparseSegmentMeanWithNumSegments(SparseSegmentMean):
    signature = SparseSegmentMean.signature.replace(" ->", _WITH_COUNT)


@register
class SparseSegmentSqrtNWithNumSegments(SparseSegmentMeanWithNumSegments):
    power = 0.5
