"""A range that may be empty."""

from __future__ import annotations

import numpy as np

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.registry import register
from tensorspan._engine.ops.array.ranges import counted, sized_bounds, spaced
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import NotKnown, Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray, is_half
from tensorspan.errors import require


@register
class RangeOrEmpty(Op):
    """Like `Range`, but empty where the steps lead away from the limit. float16 is rounded once."""

    signature = "start: T=number, limit: T, delta: T -> T"
    differentiable = False

    def _length(self, *bounds: Spec) -> int:
        start, limit, delta = sized_bounds(*bounds) or (bound.item() for bound in bounds)
        require(delta != 0, "the step of a range must not be 0")
        if not isinstance(delta, float):
            return max(-((start - limit) // delta), 0)
        length = np.ceil((limit - start) / delta)
        require(length < 2**63, f"the range from {start} to {limit} in steps of {delta} never ends")
        return int(max(length, 0))

    def infer(self, *bounds: Spec) -> Shape:
        try:
            return (self._length(*bounds),)
        except NotKnown:
            return (None,)

    def fold_specs(self, start: Spec, limit: Spec, delta: Spec) -> NDArray:
        return counted(start.item(), self._length(start, limit, delta), delta.item())

    def lower(self, start: Array, limit: Array, delta: Array) -> Array:
        wide = np.float32 if is_half(start.dtype) else start.dtype
        length = self._length(start, limit, delta)
        return spaced(length, wide, start, limit, delta).astype(start.dtype)
