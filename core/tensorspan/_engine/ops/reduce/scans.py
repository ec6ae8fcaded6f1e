"""Running sums and products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorspan import dtypes
from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import math
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array

__all__ = ["cumprod", "cumsum"]


class _Scan(Op):
    signature = "x: T=number, axis: Tidx=index -> out: T"
    exclusive: bool = False
    reverse: bool = False

    def infer(self, x: Spec, axis: Spec) -> Shape:
        axis.with_rank(0, "the axis")
        if axis.is_known:
            shapes.normalize_axis(axis.item(), x.rank)
        return x.shape

    def scan(self, x: Array, axis: int, step: Callable[[Array, int], Array], start: int) -> Array:
        axis = shapes.normalize_axis(axis, x.rank)
        before = (slice(None),) * axis
        flip = (*before, slice(None, None, -1 if self.reverse else 1))
        x = x[flip]
        if self.exclusive and x.size:
            widths = [(int(i == axis), 0) for i in range(x.rank)]
            x = p.pad(x[(*before, slice(-1))], widths, start)
        return step(x, axis)[flip]


@register
class Cumsum(_Scan):
    def lower(self, x: Array, axis: Array) -> Array:
        return self.scan(x, axis.item(), p.cumsum, 0)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return cumsum(grad, op.inputs[1], self.exclusive, not self.reverse)


def cumsum(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    """Return the running sum of `x` along `axis`: [a, b, c] gives [a, a + b, a + b + c].

    `exclusive` leaves each element out of its own sum, and `reverse` starts from the end.
    """
    return Cumsum(exclusive=bool(exclusive), reverse=bool(reverse))(x, axis, name=name)


@register
class Cumprod(_Scan):
    def lower(self, x: Array, axis: Array) -> Array:
        return self.scan(x, axis.item(), p.cumprod, 1)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        x, axis = op.inputs
        is_zero = math.equal(x, 0)
        zeros_so_far = cumsum(math.cast(is_zero, dtypes.int32), axis, self.exclusive, self.reverse)
        divisor = math.select_v2(is_zero, 1, x)
        # A zero cannot be divided out. It moves only the products in which it is the one zero.
        without_zero = math.select_v2(math.equal(zeros_so_far, 1), self(divisor, axis), 0)
        for_zeros, for_others = (
            cumsum(products * grad, axis, self.exclusive, not self.reverse)
            for products in (without_zero, op.outputs[0])
        )
        return math.select_v2(is_zero, for_zeros, for_others / divisor)


def cumprod(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    """Return the running product of `x` along `axis`: [a, b, c] gives [a, a * b, a * b * c].

    `exclusive` leaves each element out of its own product, and `reverse` starts from the end.
    """
    return Cumprod(exclusive=bool(exclusive), reverse=bool(reverse))(x, axis, name=name)
