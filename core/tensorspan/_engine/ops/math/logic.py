"""The ops that give truth values."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.math.base import Binary, Unary
from tensorspan.backend import primitives as p
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray

__all__ = [
    "equal",
    "greater",
    "greater_equal",
    "is_finite",
    "is_inf",
    "is_nan",
    "less",
    "less_equal",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "not_equal",
]


class _Comparison(Binary):
    signature = "x: T=number, y: T -> z: bool"
    differentiable = False


@register
class Less(_Comparison):
    def fold(self, x: NDArray, y: NDArray) -> Any:
        return x < y

    def lower(self, x: Array, y: Array) -> Array:
        return x < y


def less(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return `x < y`, element by element. The shapes broadcast."""
    return Less()(x, y, name=name)


@register
class LessEqual(_Comparison):
    def fold(self, x: NDArray, y: NDArray) -> Any:
        return x <= y

    def lower(self, x: Array, y: Array) -> Array:
        return x <= y


def less_equal(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return `x <= y`, element by element. The shapes broadcast."""
    return LessEqual()(x, y, name=name)


@register
class Greater(_Comparison):
    def fold(self, x: NDArray, y: NDArray) -> Any:
        return x > y

    def lower(self, x: Array, y: Array) -> Array:
        return x > y


def greater(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return `x > y`, element by element. The shapes broadcast."""
    return Greater()(x, y, name=name)


@register
class GreaterEqual(_Comparison):
    def fold(self, x: NDArray, y: NDArray) -> Any:
        return x >= y

    def lower(self, x: Array, y: Array) -> Array:
        return x >= y


def greater_equal(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return `x >= y`, element by element. The shapes broadcast."""
    return GreaterEqual()(x, y, name=name)


class _Equality(_Comparison):
    """Without `incompatible_shape_error`, shapes that do not broadcast give one truth value."""

    signature = "x: T, y: T -> z: bool"
    incompatible_shape_error: bool = True

    def clash(self, x: Spec, y: Spec) -> bool:
        pairs = zip(x.dims[::-1], y.dims[::-1], strict=False)
        differ = (a != b and 1 not in (a, b) for a, b in pairs)
        return not self.incompatible_shape_error and any(differ)

    def infer(self, x: Spec, y: Spec) -> Shape:
        if not self.incompatible_shape_error and None in x.dims + y.dims and x.dims and y.dims:
            return None
        return () if x.dims and y.dims and self.clash(x, y) else super().infer(x, y)


@register
class Equal(_Equality):
    def fold(self, x: NDArray, y: NDArray) -> Any:
        return np.equal(x, y) if self.incompatible_shape_error else None

    def lower(self, x: Array, y: Array) -> Array:
        return p.full((), False, bool) if self.clash(x, y) else p.equal(x, y)


def equal(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return whether `x` equals `y`, element by element.

    The shapes broadcast. Use this in place of `x == y`, which only tells whether two tensors are
    the same object.
    """
    return Equal()(x, y, name=name)


@register
class NotEqual(_Equality):
    def fold(self, x: NDArray, y: NDArray) -> Any:
        return np.not_equal(x, y) if self.incompatible_shape_error else None

    def lower(self, x: Array, y: Array) -> Array:
        return p.full((), True, bool) if self.clash(x, y) else p.not_equal(x, y)


def not_equal(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return whether `x` differs from `y`, element by element. The shapes broadcast."""
    return NotEqual()(x, y, name=name)


class _Connective(_Comparison):
    signature = "x: bool, y: bool -> z: bool"


@register
class LogicalAnd(_Connective):
    def fold(self, x: NDArray, y: NDArray) -> Any:
        return x.astype(bool) & y.astype(bool)

    def lower(self, x: Array, y: Array) -> Array:
        return x & y


def logical_and(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return whether both `x` and `y` are true, element by element. The shapes broadcast."""
    return LogicalAnd()(x, y, name=name)


@register
class LogicalOr(_Connective):
    def fold(self, x: NDArray, y: NDArray) -> Any:
        return x.astype(bool) | y.astype(bool)

    def lower(self, x: Array, y: Array) -> Array:
        return x | y


def logical_or(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return whether `x` or `y` is true, element by element. The shapes broadcast."""
    return LogicalOr()(x, y, name=name)


def logical_xor(x: Any, y: Any, name: str | None = "LogicalXor") -> Tensor:
    """Return whether exactly one of `x` and `y` is true, element by element."""
    return logical_and(logical_or(x, y), logical_not(logical_and(x, y)), name)


@register
class LogicalNot(Unary):
    signature = "x: bool -> y: bool"
    differentiable = False

    def fold(self, x: NDArray) -> Any:
        return ~x.astype(bool)

    def lower(self, x: Array) -> Array:
        return ~x


def logical_not(x: Any, name: str | None = None) -> Tensor:
    """Return whether each element of `x` is false."""
    return LogicalNot()(x, name=name)


class _FloatTest(Unary):
    signature = "x: T=float -> y: bool"
    differentiable = False


@register
class IsNan(_FloatTest):
    def lower(self, x: Array) -> Array:
        return p.is_nan(x)


def is_nan(x: Any, name: str | None = None) -> Tensor:
    """Return whether each element of `x` is NaN."""
    return IsNan()(x, name=name)


@register
class IsInf(_FloatTest):
    def lower(self, x: Array) -> Array:
        return p.is_inf(x)


def is_inf(x: Any, name: str | None = None) -> Tensor:
    """Return whether each element of `x` is positive or negative infinity."""
    return IsInf()(x, name=name)


@register
class IsFinite(_FloatTest):
    def lower(self, x: Array) -> Array:
        return abs(x) < np.inf


def is_finite(x: Any, name: str | None = None) -> Tensor:
    """Return whether each element of `x` is neither infinite nor NaN."""
    return IsFinite()(x, name=name)
