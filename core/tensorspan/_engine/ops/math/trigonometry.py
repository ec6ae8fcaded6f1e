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
    return Sin()(x, name=name)


@register
class Cos(Unary):
    def lower(self, x: Array) -> Array:
        return p.cos(x)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return -grad * sin(op.inputs[0])


def cos(x: Any, name: str | None = None) -> Tensor:
    return Cos()(x, name=name)


@register
class Tan(Unary):
    def lower(self, x: Array) -> Array:
        return p.tan(x)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return grad / math.square(cos(op.inputs[0]))


def tan(x: Any, name: str | None = None) -> Tensor:
    return Tan()(x, name=name)


@register
class Asin(Unary):
    def lower(self, x: Array) -> Array:
        return p.asin(x)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return grad * math.rsqrt(1 - math.square(op.inputs[0]))


def asin(x: Any, name: str | None = None) -> Tensor:
    return Asin()(x, name=name)


@register
class Acos(Unary):
    def lower(self, x: Array) -> Array:
        return p.acos(x)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return -grad * math.rsqrt(1 - math.square(op.inputs[0]))


def acos(x: Any, name: str | None = None) -> Tensor:
    return Acos()(x, name=name)


@register
class Atan(Unary):
    def lower(self, x: Array) -> Array:
        return p.atan(x)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return grad / (1 + math.square(op.inputs[0]))


def atan(x: Any, name: str | None = None) -> Tensor:
    return Atan()(x, name=name)


@register
class Sinh(Unary):
    def lower(self, x: Array) -> Array:
        return p.sinh(x)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return grad * cosh(op.inputs[0])


def sinh(x: Any, name: str | None = None) -> Tensor:
    return Sinh()(x, name=name)


@register
class Cosh(Unary):
    def lower(self, x: Array) -> Array:
        return p.cosh(x)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return grad * sinh(op.inputs[0])


def cosh(x: Any, name: str | None = None) -> Tensor:
    return Cosh()(x, name=name)


@register
class Asinh(Unary):
    def lower(self, x: Array) -> Array:
        return p.asinh(x)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return grad / cosh(op.outputs[0])


def asinh(x: Any, name: str | None = None) -> Tensor:
    return Asinh()(x, name=name)


@register
class Acosh(Unary):
    def lower(self, x: Array) -> Array:
        return p.acosh(x)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return grad / sinh(op.outputs[0])


def acosh(x: Any, name: str | None = None) -> Tensor:
    return Acosh()(x, name=name)


@register
class Atanh(Unary):
    def lower(self, x: Array) -> Array:
        return p.atanh(x)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return grad / (1 - math.square(op.inputs[0]))


def atanh(x: Any, name: str | None = None) -> Tensor:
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
    return Atan2()(y, x, name=name)
