"""The S-shaped functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorspan._engine.graph.op import Gradient
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import math
from tensorspan._engine.ops.math.base import Unary, UnaryGrad
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan.backend import composites
from tensorspan.backend import primitives as p
from tensorspan.backend.tracing import Array

__all__ = ["erf", "erfc", "log_sigmoid", "sigmoid", "tanh"]

_ERF_SLOPE_AT_0: float = 2 / np.pi**0.5


@register
class Sigmoid(Unary):
    def lower(self, x: Array) -> Array:
        return composites.sigmoid(x)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return SigmoidGrad()(op.outputs[0], grad)


def sigmoid(x: Any, name: str | None = None) -> Tensor:
    """Return `1 / (1 + exp(-x))`, which maps each element to between 0 and 1."""
    return Sigmoid()(x, name=name)


def log_sigmoid(x: Any, name: str | None = None) -> Tensor:
    """Return `log(sigmoid(x))`, which stays accurate where `sigmoid` would underflow."""
    with name_scope(name, "LogSigmoid", [x]) as scope:
        x = convert_to_tensor(x, name="x")
        # With minimum() and abs() the gradient at 0 would be wrong.
        negative, rest = math.route(x < 0, x)
        return math.subtract(negative, math.log1p(math.exp(negative - rest)), scope)


@register
class SigmoidGrad(UnaryGrad):
    def lower(self, y: Array, dy: Array) -> Array:
        return dy * y * (1 - y)

    def gradient(self, op: Operation, grad: Tensor) -> Sequence[Gradient]:
        y, dy = op.inputs
        return grad * dy * (1 - 2 * y), self(y, grad)


@register
class Tanh(Unary):
    def lower(self, x: Array) -> Array:
        return p.tanh(x)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return TanhGrad()(op.outputs[0], grad)


def tanh(x: Any, name: str | None = None) -> Tensor:
    """Return the hyperbolic tangent of each element of `x`."""
    return Tanh()(x, name=name)


@register
class TanhGrad(UnaryGrad):
    def lower(self, y: Array, dy: Array) -> Array:
        return dy * (1 - y * y)

    def gradient(self, op: Operation, grad: Tensor) -> Sequence[Gradient]:
        y, dy = op.inputs
        return grad * -2 * dy * y, self(y, grad)


@register
class Erf(Unary):
    def lower(self, x: Array) -> Array:
        return p.erf(x)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return grad * _ERF_SLOPE_AT_0 * math.exp(-math.square(op.inputs[0]))


def erf(x: Any, name: str | None = None) -> Tensor:
    """Return the Gauss error function of each element of `x`."""
    return Erf()(x, name=name)


@register
class Erfc(Unary):
    def lower(self, x: Array) -> Array:
        return p.erfc(x)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return grad * -_ERF_SLOPE_AT_0 * math.exp(-math.square(op.inputs[0]))


def erfc(x: Any, name: str | None = None) -> Tensor:
    """Return `1 - erf(x)`, computed so that it stays accurate for large `x`."""
    return Erfc()(x, name=name)
