"""Powers, roots and logarithms."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tensorspan._engine.graph.op import Gradient
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import math
from tensorspan._engine.ops.checks import check
from tensorspan._engine.ops.math.base import Binary, Unary, UnaryGrad, zero_where_unused
from tensorspan._engine.ops.sources import static_value
from tensorspan.backend import primitives as p
from tensorspan.backend.composites import widened
from tensorspan.backend.tracing import Array

__all__ = ["exp", "expm1", "log", "log1p", "pow", "rsqrt", "sqrt"]


@register
class Pow(Binary):
    def lower(self, x: Array, y: Array) -> Array:
        if y.is_known and y.shape == () and y.item() in (1, 2, 3):
            # Multiplying is many times faster than pow(), and as accurate.
            return functools.reduce(p.mul, [widened(x)] * int(y.item())).astype(x.dtype)
        if y.dtype.kind == "i" and x.size and not (y.is_known and (y.value() >= 0).all()):
            check(y >= 0, lambda: "Integers to negative integer powers are not allowed")
        return p.power(x, y)

    def partials(self, x: Tensor, y: Tensor, z: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
        # A constant exponent stays one, so that `lower` can see it.
        known = static_value(y) if y.spec.shape == () else None
        lowered = y - 1 if known is None else known - 1
        # Where x has no logarithm the slope in y counts as 0.
        return grad * y * pow(x, lowered), grad * z * log(math.select_v2(x > 0, x, 1))


def pow(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return `x` to the power of `y`, element by element. The shapes broadcast."""
    return Pow()(x, y, name=name)


@register
class Sqrt(Unary):
    def lower(self, x: Array) -> Array:
        return p.sqrt(x)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return SqrtGrad()(op.outputs[0], grad)


def sqrt(x: Any, name: str | None = None) -> Tensor:
    """Return the square root of each element of `x`. A negative element gives NaN."""
    return Sqrt()(x, name=name)


def root_of_squares(squares: Tensor) -> Tensor:
    """A square root whose gradient at 0 is not infinite, so that a norm's there is 0."""
    is_zero = math.equal(squares, 0)
    return math.select_v2(is_zero, 0, sqrt(math.select_v2(is_zero, 1, squares)))


@register
class SqrtGrad(UnaryGrad):
    def lower(self, y: Array, dy: Array) -> Array:
        return zero_where_unused(dy, 0.5 * dy / y)

    def gradient(self, op: Operation, grad: Tensor) -> Sequence[Gradient]:
        y = op.inputs[0]
        return -(grad / y) * op.outputs[0], self(y, grad)


@register
class Rsqrt(Unary):
    def lower(self, x: Array) -> Array:
        return p.rsqrt(x)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return RsqrtGrad()(op.outputs[0], grad)


def rsqrt(x: Any, name: str | None = None) -> Tensor:
    """Return `1 / sqrt(x)`, element by element."""
    return Rsqrt()(x, name=name)


@register
class RsqrtGrad(UnaryGrad):
    def lower(self, y: Array, dy: Array) -> Array:
        return zero_where_unused(dy, -0.5 * (dy * y) * (y * y))

    def gradient(self, op: Operation, grad: Tensor) -> Sequence[Gradient]:
        y, dy = op.inputs
        return -1.5 * grad * dy * math.square(y), self(y, grad)


@register
class Exp(Unary):
    signature = "x: T=float_or_complex -> y: T"

    def lower(self, x: Array) -> Array:
        return p.exp(x)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return grad * op.outputs[0]


def exp(x: Any, name: str | None = None) -> Tensor:
    """Return e to the power of each element of `x`."""
    return Exp()(x, name=name)


@register
class Expm1(Unary):
    def lower(self, x: Array) -> Array:
        return p.expm1(x)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return grad * exp(op.inputs[0])


def expm1(x: Any, name: str | None = None) -> Tensor:
    """Return `exp(x) - 1`, computed so that it stays accurate for `x` near 0."""
    return Expm1()(x, name=name)


@register
class Log(Unary):
    def lower(self, x: Array) -> Array:
        return p.log(x)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return grad / op.inputs[0]


def log(x: Any, name: str | None = None) -> Tensor:
    """Return the natural logarithm of each element of `x`."""
    return Log()(x, name=name)


@register
class Log1p(Unary):
    def lower(self, x: Array) -> Array:
        return p.log1p(x)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return grad / (1 + op.inputs[0])


def log1p(x: Any, name: str | None = None) -> Tensor:
    """Return `log(1 + x)`, computed so that it stays accurate for `x` near 0."""
    return Log1p()(x, name=name)


@register
class Xlogy(Binary):
    signature = "x: T=float, y: T -> z: T"

    def lower(self, x: Array, y: Array) -> Array:
        return p.select(p.equal(x, 0), 0, x * p.log(y))

    def partials(self, x: Tensor, y: Tensor, z: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
        return grad * log(y), grad * xdivy(x, y)


def xlogy(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return `x * log(y)`, but 0 wherever `x` is 0."""
    return Xlogy()(x, y, name=name)


@register
class Xdivy(Binary):
    signature = "x: T=float, y: T -> z: T"

    def lower(self, x: Array, y: Array) -> Array:
        return p.select(p.equal(x, 0), 0, x / y)

    def partials(self, x: Tensor, y: Tensor, z: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
        return grad * self(math.cast(math.not_equal(x, 0), x.dtype), y), grad * self(-z, y)


def xdivy(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return `x / y`, but 0 wherever `x` is 0."""
    return Xdivy()(x, y, name=name)
