"""Rounding to whole numbers."""

from __future__ import annotations

from typing import Any

from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.math.base import Unary
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan.backend import primitives as p
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import is_float

__all__ = ["ceil", "floor", "rint", "round"]


@register
class Floor(Unary):
    differentiable = False

    def lower(self, x: Array) -> Array:
        return p.floor(x)


def floor(x: Any, name: str | None = None) -> Tensor:
    """Round each element of `x` down to a whole number, keeping the dtype."""
    return Floor()(x, name=name)


@register
class Ceil(Unary):
    differentiable = False

    def lower(self, x: Array) -> Array:
        return p.ceil(x)


def ceil(x: Any, name: str | None = None) -> Tensor:
    """Round each element of `x` up to a whole number, keeping the dtype."""
    return Ceil()(x, name=name)


@register
class Rint(Unary):
    differentiable = False

    def lower(self, x: Array) -> Array:
        return p.rint(x) if is_float(x.dtype) else x


@register
class Round(Rint):
    signature = "x: T=number -> y: T"


def rint(x: Any, name: str | None = None) -> Tensor:
    """Round each float in `x` to the nearest whole number. A half goes to the even one."""
    return Rint()(x, name=name)


def round(x: Any, name: str | None = None) -> Tensor:
    """Round each element of `x` to the nearest whole number. A half goes to the even one."""
    tensor = convert_to_tensor(x, name="x")
    return tensor if tensor.dtype.is_integer else Round()(tensor, name=name)
