"""Reductions along one axis, which stays with size 1, and ARGMAX, which drops it."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.tosa import base
from tensorspan._engine.ops.tosa.extremes import MeetsNaN
from tensorspan._engine.ops.tosa.fixed_point import wide
from tensorspan._engine.ops.tosa.requirements import requires_int32
from tensorspan.backend import primitives as p
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array

__all__ = [
    "argmax",
    "reduce_all",
    "reduce_any",
    "reduce_max",
    "reduce_min",
    "reduce_product",
    "reduce_sum",
]


class Reduction(base.Operator):
    signature = "input: T -> T"
    axis: int

    def infer(self, x: Spec) -> Shape:
        base.check_axis(self.axis, x)
        return (*x.dims[: self.axis], 1, *x.dims[self.axis + 1 :])

    def largest(self, x: Array) -> Array:
        return p.reduce_max(x, [self.axis], keepdims=True)

    def smallest(self, x: Array) -> Array:
        return p.reduce_min(x, [self.axis], keepdims=True)


@register
class TOSA_REDUCE_ALL(Reduction):
    types = base.BOOL

    def lower(self, x: Array) -> Array:
        return self.smallest(x)


def reduce_all(input: Any, axis: int, name: str | None = None) -> Tensor:
    """Return whether all the elements along `axis` are true. The axis stays, with size 1."""
    return TOSA_REDUCE_ALL(axis=axis)(input, name=name)


@register
class TOSA_REDUCE_ANY(Reduction):
    types = base.BOOL

    def lower(self, x: Array) -> Array:
        return self.largest(x)


def reduce_any(input: Any, axis: int, name: str | None = None) -> Tensor:
    """Return whether any element along `axis` is true. The axis stays, with size 1."""
    return TOSA_REDUCE_ANY(axis=axis)(input, name=name)


@register
class TOSA_REDUCE_MAX(Reduction, MeetsNaN):
    types = base.NUMBERS
    nan_mode: str

    def lower(self, x: Array) -> Array:
        return self.best_of_many(self.largest, x, -np.inf)


def reduce_max(
    input: Any, axis: int, nan_mode: str = "PROPAGATE", name: str | None = None
) -> Tensor:
    """Return the largest element along `axis`. The axis stays, with size 1."""
    return TOSA_REDUCE_MAX(axis=axis, nan_mode=nan_mode)(input, name=name)


@register
class TOSA_REDUCE_MIN(Reduction, MeetsNaN):
    types = base.NUMBERS
    nan_mode: str

    def lower(self, x: Array) -> Array:
        return self.best_of_many(self.smallest, x, np.inf)


def reduce_min(
    input: Any, axis: int, nan_mode: str = "PROPAGATE", name: str | None = None
) -> Tensor:
    """Return the smallest element along `axis`. The axis stays, with size 1."""
    return TOSA_REDUCE_MIN(axis=axis, nan_mode=nan_mode)(input, name=name)


@register
class TOSA_REDUCE_PRODUCT(Reduction):
    types = base.FLOATS

    def lower(self, x: Array) -> Array:
        return p.reduce_prod(x, [self.axis], keepdims=True)


def reduce_product(input: Any, axis: int, name: str | None = None) -> Tensor:
    """Multiply the elements along `axis`. The axis stays, with size 1."""
    return TOSA_REDUCE_PRODUCT(axis=axis)(input, name=name)


@register
class TOSA_REDUCE_SUM(Reduction):
    types = base.INT32_OR_FLOAT

    def lower(self, x: Array) -> Array:
        if x.dtype == np.int32:
            requires_int32(p.cumsum(wide(x), self.axis), "sum", input=x)
        return p.reduce_sum(x, [self.axis], keepdims=True)


def reduce_sum(input: Any, axis: int, name: str | None = None) -> Tensor:
    """Add the elements along `axis`. The axis stays, with size 1."""
    return TOSA_REDUCE_SUM(axis=axis)(input, name=name)


@register
class TOSA_ARGMAX(Reduction, MeetsNaN):
    signature = "input: T -> int32"
    types = base.NARROW_OR_FLOAT
    nan_mode: str

    def infer(self, x: Spec) -> Shape:
        base.check_axis(self.axis, x)
        return (*x.dims[: self.axis], *x.dims[self.axis + 1 :])

    def lower(self, x: Array) -> Array:
        if self.ignores_nan(x):
            # Putting -inf in place of NaN would let a NaN tie with a real -inf.
            x = p.equal(x, self.largest(p.select(p.is_nan(x), -np.inf, x))).astype(np.int32)
        return p.argmax(x, self.axis).astype(np.int32)


def argmax(input: Any, axis: int, nan_mode: str = "PROPAGATE", name: str | None = None) -> Tensor:
    """Return the int32 index of the first largest element along `axis`."""
    return TOSA_ARGMAX(axis=axis, nan_mode=nan_mode)(input, name=name)
