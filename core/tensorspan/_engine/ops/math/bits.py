"""Integers as strings of bits. A shift count is clamped to the width of the dtype."""

from __future__ import annotations

from typing import Any

from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.math.base import Binary, Unary
from tensorspan.backend.tracing import Array

__all__ = ["bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"]


class _Bitwise(Binary):
    signature = "x: T=integer, y: T -> z: T"
    differentiable = False


@register
class BitwiseAnd(_Bitwise):
    def lower(self, x: Array, y: Array) -> Array:
        return x & y


def bitwise_and(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return the bits that are set in both `x` and `y`, for each pair of integers."""
    return BitwiseAnd()(x, y, name=name)


@register
class BitwiseOr(_Bitwise):
    def lower(self, x: Array, y: Array) -> Array:
        return x | y


def bitwise_or(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return the bits that are set in `x` or in `y`, for each pair of integers."""
    return BitwiseOr()(x, y, name=name)


@register
class BitwiseXor(_Bitwise):
    def lower(self, x: Array, y: Array) -> Array:
        return x ^ y


def bitwise_xor(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return the bits that are set in exactly one of `x` and `y`, for each pair of integers."""
    return BitwiseXor()(x, y, name=name)


@register
class LeftShift(_Bitwise):
    def lower(self, x: Array, y: Array) -> Array:
        return x << y


def left_shift(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Shift each integer in `x` left by `y` bits. The count is clamped to the dtype's width."""
    return LeftShift()(x, y, name=name)


@register
class RightShift(_Bitwise):
    def lower(self, x: Array, y: Array) -> Array:
        return x >> y


def right_shift(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Shift each integer in `x` right by `y` bits, keeping the sign of a signed dtype."""
    return RightShift()(x, y, name=name)


@register
class Invert(Unary):
    signature = "x: T=integer -> y: T"
    differentiable = False

    def lower(self, x: Array) -> Array:
        return ~x


def invert(x: Any, name: str | None = None) -> Tensor:
    """Flip every bit of each integer in `x`."""
    return Invert()(x, name=name)
