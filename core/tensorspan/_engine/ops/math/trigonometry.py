"""The circular and hyperbolic functions, and their inverses."""

from __future__ import annotations

from typing import Any

from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import math
from tensorspan._engine.ops.math.base import Binary, Unary
from tensorspan.backend import primitives as p
from tensorspan.backend.tracing import Array

__all__ = [
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "cos",
    "cosh",
    "sin",
    "sinh",
    "tan",
]


@register
class Sin(Unary):
    def lower(self, x: Array) -> Array:
        return p.sin(x)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return grad * cos(op.inputs[0])


def sin(x: Any, name: str | None = None) -> Tensor:
    """Return the sine of each element of `x`, which is in radians."""
    return Sin()(x, name=name)


@register
class Cos(Unary):
    def lower(self, x: Array) -> Array:
        return p.cos(x)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return -grad * sin(op.inputs[0])


def cos(x: Any, name: str | None = None) -> Tensor:
    """Return the cosine of each element of `x`, which is in radians."""
    return Cos()(x, name=name)


@register
class Tan(Unary):
    def lower(self, x: Array) -> Array:
        return p.tan(x)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return grad / math.square(cos(op.inputs[0]))


def tan(x: Any, name: str | None = None) -> Tensor:
    """Return the tangent of each element of `x`, which is in radians."""
    return Tan()(x, name=name)


@register
class Asin(Unary):
    def lower(self, x: Array) -> Array:
        return p.asin(x)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return grad * math.rsqrt(1 - math.square(op.inputs[0]))


def asin(x: Any, name: str | None = None) -> Tensor:
    """Return the inverse sine of each element of `x`, in radians from -pi / 2 to pi / 2."""
    return Asin()(x, name=name)


@register
class Acos(Unary):
    def lower(self, x: Array) -> Array:
        return p.acos(x)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return -grad * math.rsqrt(1 - math.square(op.inputs[0]))


def acos(x: Any, name: str | None = None) -> Tensor:
    """Return the inverse cosine of each element of `x`, in radians from 0 to pi."""
    return Acos()(x, name=name)


@register
class Atan(Unary):
    def lower(self, x: Array) -> Array:
        return p.atan(x)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return grad / (1 + math.square(op.inputs[0]))


def atan(x: Any, name: str | None = None) -> Tensor:
    """Return the inverse tangent of each element of `x`, in radians from -pi / 2 to pi / 2."""
    return Atan()(x, name=name)


@register
class Sinh(Unary):
    def lower(self, x: Array) -> Array:
        return p.sinh(x)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return grad * cosh(op.inputs[0])


def sinh(x: Any, name: str | None = None) -> Tensor:
    """Return the hyperbolic sine of each element of `x`."""
    return Sinh()(x, name=name)


@register
class Cosh(Unary):
    def lower(self, x: Array) -> Array:
        return p.cosh(x)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return grad * sinh(op.inputs[0])


def cosh(x: Any, name: str | None = None) -> Tensor:
    """Return the hyperbolic cosine of each element of `x`."""
    return Cosh()(x, name=name)


@register
class Asinh(Unary):
    def lower(self, x: Array) -> Array:
        return p.asinh(x)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return grad / cosh(op.outputs[0])


def asinh(x: Any, name: str | None = None) -> Tensor:
    """Return the inverse hyperbolic sine of each element of `x`."""
    return Asinh()(x, name=name)


@register
class Acosh(Unary):
    def lower(self, x: Array) -> Array:
        return p.acosh(x)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return grad / sinh(op.outputs[0])


def acosh(x: Any, name: str | None = None) -> Tensor:
    """Return the inverse hyperbolic cosine of each element of `x`."""
    return Acosh()(x, name=name)


@register
class Atanh(Unary):
    def lower(self, x: Array) -> Array:
        return p.atanh(x)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return grad / (1 - math.square(op.inputs[0]))


def atanh(x: Any, name: str | None = None) -> Tensor:
    """Return the inverse hyperbolic tangent of each element of `x`."""
    return Atanh()(x, name=name)


@register
class Atan2(Binary):
    signature = "y: T=float, x: T -> z: T"

    def lower(self, rise: Array, run: Array) -> Array:
        return p.atan2(rise, run)

    def partials(self, x: Tensor, y: Tensor, z: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
        scaled = grad / (math.square(x) + math.square(y))
        return y * scaled, -x * scaled


def atan2(y: Any, x: Any, name: str | None = None) -> Tensor:
    """Return the angle of each point (`x`, `y`) from the x axis, in radians from -pi to pi."""
    return Atan2()(y, x, name=name)
