"""Elementwise maximum and minimum, and the `nan_mode` that all such operators have."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.tosa import base
from tensorspan._engine.ops.tosa.binary import Binary
from tensorspan.backend import primitives as p
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import DType, is_float
from tensorspan.errors import require

__all__ = ["clamp", "maximum", "minimum"]


class MeetsNaN(base.Operator):
    """With PROPAGATE a NaN wins. With IGNORE it loses, unless nothing else is there."""

    nan_mode: str

    def check_types(self, dtype: DType) -> None:
        base.check_choice(self.nan_mode, ("PROPAGATE", "IGNORE"), "nan_mode")
        super().check_types(dtype)

    def ignores_nan(self, x: Array) -> bool:
        return self.nan_mode == "IGNORE" and is_float(x.dtype)

    def best_of_two(self, choose: Callable[..., Array], x: Array, y: Array) -> Array:
        if not self.ignores_nan(x):
            return choose(x, y)
        return p.select(p.is_nan(x), y, p.select(p.is_nan(y), x, choose(x, y)))

    def best_of_many(self, reduce: Callable[[Array], Array], x: Array, worst: float) -> Array:
        """`worst` is the infinity that `reduce` prefers least."""
        if not self.ignores_nan(x):
            return reduce(x)
        is_nan, loser = p.is_nan(x), p.full((), worst, x.dtype)
        only_nans = p.equal(reduce(p.select(is_nan, loser, 0)), loser)
        return p.select(only_nans, np.nan, reduce(p.select(is_nan, loser, x)))


@register
class TOSA_MAXIMUM(Binary, MeetsNaN):
    types = base.INT32_OR_FLOAT
    nan_mode: str

    def lower(self, x: Array, y: Array) -> Array:
        return self.best_of_two(p.maximum, x, y)


def maximum(
    input1: Any, input2: Any, nan_mode: str = "PROPAGATE", name: str | None = None
) -> Tensor:
    """Return the larger of each pair of elements. With `nan_mode="IGNORE"`, a number beats NaN."""
    return TOSA_MAXIMUM(nan_mode=nan_mode)(input1, input2, name=name)


@register
class TOSA_MINIMUM(Binary, MeetsNaN):
    types = base.INT32_OR_FLOAT
    nan_mode: str

    def lower(self, x: Array, y: Array) -> Array:
        return self.best_of_two(p.minimum, x, y)


def minimum(
    input1: Any, input2: Any, nan_mode: str = "PROPAGATE", name: str | None = None
) -> Tensor:
    """Return the smaller of each pair of elements. With `nan_mode="IGNORE"`, a number beats NaN."""
    return TOSA_MINIMUM(nan_mode=nan_mode)(input1, input2, name=name)


@register
class TOSA_CLAMP(MeetsNaN):
    signature = "input: T -> T"
    types = base.NARROW_OR_FLOAT
    min_val: float
    max_val: float

    def infer(self, x: Spec) -> Shape:
        for bound in self.min_val, self.max_val:
            require(not math.isnan(bound), "min_val and max_val must not be NaN")
            is_held = p.lowest(x.dtype) <= bound <= p.highest(x.dtype)
            is_held = is_held and (is_float(x.dtype) or bound == int(bound))
            require(is_held, f"the bound {bound:g} is not an {x.dtype}")
        require(
            self.max_val >= self.min_val,
            f"max_val must not be below min_val, but they are {self.max_val:g}, {self.min_val:g}",
        )
        return x.shape

    def lower(self, x: Array) -> Array:
        raised = self.best_of_two(p.maximum, x, p.full((), self.min_val, x.dtype))
        return p.minimum(raised, self.max_val)


def clamp(
    input: Any, min_val: float, max_val: float, nan_mode: str = "PROPAGATE", name: str | None = None
) -> Tensor:
    """Limit each element to the range from `min_val` to `max_val`.

    With `nan_mode="IGNORE"`, NaN becomes `min_val`.
    """
    op = TOSA_CLAMP(min_val=float(min_val), max_val=float(max_val), nan_mode=nan_mode)
    return op(input, name=name)
