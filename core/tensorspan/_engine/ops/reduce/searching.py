"""Finding where values belong in sorted rows."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.registry import register
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import DType
from tensorspan.errors import require


def _search(shape: tuple[int, ...], length: int, goes_after: Callable[[Array], Array]) -> Array:
    """Return how many of `length` sorted places each value `goes_after`, by a binary search."""
    found = p.full(shape, 0, np.int32)
    for bit in reversed(range(int(length).bit_length())):
        further = found + (1 << bit)
        found = p.select((further <= length) & goes_after(further - 1), further, found)
    return found


@register
class Bucketize(Op):
    """How many of the boundaries are not above each value."""

    signature = "input: T=number -> output: int32"
    differentiable = False
    boundaries: tuple[float, ...]

    def infer(self, x: Spec) -> Shape:
        require(list(self.boundaries) == sorted(self.boundaries), "the boundaries must be sorted")
        return x.shape

    def lower(self, x: Array) -> Array:
        x = x if x.dtype == np.float64 else x.astype(np.float32)
        edges = p.constant(np.array(self.boundaries, np.float32).astype(x.dtype))
        return _search(x.shape, edges.size, lambda at: ~(x < p.gather(edges, at)))


@register
class LowerBound(Op):
    """For each value, the first place in its row at which it could be inserted."""

    signature = "sorted_inputs: T=number, values: T -> output: out_type=index"
    differentiable = False
    out_type: DType = dtypes.int32

    def infer(self, rows: Spec, values: Spec) -> Shape:
        count = rows.with_rank(2, "the sorted inputs")[0]
        return shapes.merge((count, None), values.with_rank(2, "the values"))

    def goes_after(self, value: Array, element: Array) -> Array:
        return element < value

    def lower(self, rows: Array, values: Array) -> Array:
        count, length = rows.shape
        flat, starts = rows.reshape([rows.size]), p.iota(count)[:, None] * length
        found = _search(
            values.shape, length, lambda at: self.goes_after(values, p.gather(flat, starts + at))
        )
        return found.astype(self.out_type.numpy)


@register
class UpperBound(LowerBound):
    """For each value, the last place in its row at which it could be inserted."""

    def goes_after(self, value: Array, element: Array) -> Array:
        return ~(value < element)
