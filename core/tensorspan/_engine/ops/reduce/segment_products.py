"""The products of the rows that share a segment id. No program op does that, so the host does."""

from __future__ import annotations

import numpy as np

from tensorspan._engine.graph.op import HostOp
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math
from tensorspan._engine.ops.reduce import segments
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.dtypes import NDArray
from tensorspan.errors import require


@register
class UnsortedSegmentProd(HostOp):
    """A row whose id is negative is left out, and an empty segment gives 1."""

    signature = (
        "data: T=number, segment_ids: Tindices=integer, num_segments: Tnumsegments=index -> T"
    )

    def infer(self, *operands: Spec) -> Shape:
        return segments.UnsortedSegmentSum().infer(*operands)

    def run(self, data: NDArray, ids: NDArray, *given: NDArray) -> NDArray:
        count = given[0].item() if given else segments.sorted_count(ids)
        require((ids < count).all(), f"a segment id is not in [0, {count})")
        products = np.ones((count, *data.shape[ids.ndim :]), data.dtype)
        with np.errstate(all="ignore"):
            np.multiply.at(products, ids[ids >= 0], data[ids >= 0])
        return products

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        """Each element's slope is the product of the others, which must not divide by zero."""
        (data, ids), count = op.inputs[:2], array.shape(grad)[0]
        is_zero = math.cast(math.equal(data, 0), data.dtype)
        nonzero = data + is_zero
        products = UnsortedSegmentProd()(nonzero, ids, count)
        zeros = segments.rows_for(ids, segments.unsorted_segment_sum(is_zero, ids, count))
        others_are_nonzero = math.cast(math.equal(zeros, is_zero), data.dtype)
        return segments.rows_for(ids, grad * products) / nonzero * others_are_nonzero


@register
class SegmentProd(UnsortedSegmentProd):
    signature = "data: T=number, segment_ids: Tindices=index -> T"

    def infer(self, *operands: Spec) -> Shape:
        return segments.SegmentSum().infer(*operands)
