"""Quotients and remainders."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.op import Gradient
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import math
from tensorspan._engine.ops.checks import check
from tensorspan._engine.ops.math.base import Binary, Unary, UnaryGrad, zero_where_unused
from tensorspan.backend import composites
from tensorspan.backend import primitives as p
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray, is_float

__all__ = [
    "div",
    "div_no_nan",
    "divide",
    "floor_div",
    "floordiv",
    "floormod",
    "mod",
    "realdiv",
    "reciprocal",
    "truediv",
    "truncatediv",
    "truncatemod",
]


def _is_never_zero(y: Array) -> bool:
    return all(y.ints()) if y.is_sized else y.is_known and bool(y.value().all())


class _Division(Binary):
    """An op that fails the run if an integer divisor is 0."""

    def divide(self, x: Array, y: Array) -> Array:
        raise NotImplementedError

    def lower(self, x: Array, y: Array) -> Array:
        if not is_float(y.dtype) and x.size and not _is_never_zero(y):
            check(p.not_equal(y, 0), lambda: "Integer division by zero")
        return self.divide(x, y)


@register
class RealDiv(_Division):
    signature = "x: T=number_or_complex, y: T -> z: T"

    def divide(self, x: Array, y: Array) -> Array:
        return x / y

    def partials(self, x: Tensor, y: Tensor, z: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
        return self(grad, y), grad * self(-z, y)


@register
class Div(RealDiv):
    """Integer quotients are truncated toward 0."""

    def fold(self, x: NDArray, y: NDArray) -> Any:
        quotient = x // y
        if np.all(quotient >= 0):  # Asking for the remainder of a symbolic size would guard it.
            return quotient
        return quotient + ((quotient < 0) & (quotient * y != x))


def realdiv(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return `x / y` for floats, element by element, without converting the operands first."""
    return RealDiv()(x, y, name=name)


def truediv(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return `x / y` as floats. Integers of up to 16 bits give float32, and wider ones float64."""
    with name_scope(name, "truediv", [x, y]) as scope:
        return realdiv(*_as_floats(x, y), scope)


def _as_floats(x: Any, y: Any) -> tuple[Tensor, Tensor]:
    first, second = math.as_operands(x, y)
    if first.dtype.is_integer and first.dtype is second.dtype:
        dtype = dtypes.float32 if first.dtype.size <= 2 else dtypes.float64
        return math.cast(first, dtype), math.cast(second, dtype)
    return first, second


divide = truediv


def div(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Divide as Python 2 does: floats give the true quotient, and integers round it down."""
    with name_scope(name, "div", [x, y]) as scope:
        x, y = math.as_operands(x, y)
        return (realdiv if x.dtype.is_floating else floor_div)(x, y, scope)


@register
class DivNoNan(RealDiv):
    signature = "x: T=float, y: T -> z: T"

    def divide(self, x: Array, y: Array) -> Array:
        return p.select(p.equal(y, 0), 0, x / y)


def div_no_nan(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return `x / y`, but 0 wherever `y` is 0."""
    with name_scope(name, "div_no_nan", [x, y]) as scope:
        return DivNoNan()(*_as_floats(x, y), name=scope)


@register
class FloorDiv(_Division):
    differentiable = False

    def fold(self, x: NDArray, y: NDArray) -> Any:
        return x // y

    def divide(self, x: Array, y: Array) -> Array:
        return composites.floor_div(x, y)


def floor_div(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return `x / y` rounded down, element by element. It is the op behind `floordiv`."""
    return FloorDiv()(x, y, name=name)


def floordiv(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return `x // y`: the quotient rounded down, element by element."""
    return floor_div(x, y, name or "floordiv")


@register
class TruncateDiv(_Division):
    differentiable = False

    def divide(self, x: Array, y: Array) -> Array:
        quotient = x / y
        if not is_float(x.dtype):
            return quotient
        return p.select(quotient < 0, p.ceil(quotient), p.floor(quotient))


def truncatediv(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return `x / y` rounded toward 0, as C divides integers."""
    return TruncateDiv()(x, y, name=name)


@register
class FloorMod(_Division):
    def fold(self, x: NDArray, y: NDArray) -> Any:
        return x % y

    def divide(self, x: Array, y: Array) -> Array:
        return composites.floor_mod(x, y)

    def partials(self, x: Tensor, y: Tensor, z: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
        return grad, grad * -floor_div(x, y)


def floormod(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return `x % y`: the remainder of `floordiv`, which has the sign of `y`."""
    return FloorMod()(x, y, name=name)


mod = floormod


@register
class TruncateMod(_Division):
    def divide(self, x: Array, y: Array) -> Array:
        return p.rem(x, y)

    def partials(self, x: Tensor, y: Tensor, z: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
        return grad, grad * -truncatediv(x, y)


@register
class Mod(TruncateMod):
    pass


def truncatemod(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return the remainder of `truncatediv`, which has the sign of `x`."""
    return TruncateMod()(x, y, name=name)


@register
class Reciprocal(Unary):
    def lower(self, x: Array) -> Array:
        return 1 / x

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return ReciprocalGrad()(op.outputs[0], grad)


@register
class ReciprocalGrad(UnaryGrad):
    def lower(self, y: Array, dy: Array) -> Array:
        return zero_where_unused(dy, -dy * y * y)

    def gradient(self, op: Operation, grad: Tensor) -> Sequence[Gradient]:
        y, dy = op.inputs
        return grad * -2 * dy * y, self(y, grad)


@register
class Inv(Reciprocal):
    pass


@register
class InvGrad(ReciprocalGrad):
    pass


def reciprocal(x: Any, name: str | None = None) -> Tensor:
    """Return `1 / x`, element by element."""
    return Reciprocal()(x, name=name)
