"""A range that may be empty."""

from __future__ import annotations

import numpy as np

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.registry import register
from tensorspan.backend import primitives as p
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
        start, limit, delta = (bound.item() for bound in bounds)
        require(delta != 0, "the step of a range must not be 0")
        if isinstance(delta, int):
            return int(max(-((start - limit) // delta), 0))
        length = np.ceil((limit - start) / delta)
        require(length < 2**63, f"the range from {start} to {limit} in steps of {delta} never ends")
        return int(max(length, 0))

    def infer(self, *bounds: Spec) -> Shape:
        try:
            return (self._length(*bounds),)
        except NotKnown:
            return (None,)

    def fold_specs(self, start: Spec, limit: Spec, delta: Spec) -> NDArray:
        return np.array(range(start.item(), limit.item(), delta.item()), np.int64)

    def lower(self, start: Array, limit: Array, delta: Array) -> Array:
        wide = np.float32 if is_half(start.dtype) else start.dtype
        steps = p.iota(self._length(start, limit, delta), wide)
        if (start.item(), delta.item()) != (0, 1):
            steps = steps * delta.item() + start.item()
        return steps.astype(start.dtype)
