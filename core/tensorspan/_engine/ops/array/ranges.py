"""Evenly spaced numbers."""

from __future__ import annotations

import builtins
from typing import Any

import numpy as np

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import math
from tensorspan._engine.ops.array.operands import scalar
from tensorspan._engine.ops.sources import convert_to_tensor, holds_tensors, static_value
from tensorspan.backend import primitives as p
from tensorspan.backend.composites import widened
from tensorspan.backend.shapes import Shape
from tensorspan.backend.sizes import identical
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray, finfo, is_float, is_integer
from tensorspan.errors import require

__all__ = ["range"]


def _range_length(start: NDArray, limit: NDArray, delta: NDArray) -> int:
    described = f"the range from {start} to {limit} in steps of {delta}"
    require(
        start <= limit if delta > 0 else delta < 0 and start >= limit, f"{described} never ends"
    )
    if not is_float(start.dtype):
        return -((int(start) - int(limit)) // int(delta))
    with np.errstate(all="ignore"):
        length = np.ceil(abs((limit - start) / delta))
    require(length < np.float64(2**63), f"{described} is too long")
    return int(length)


def sized_bounds(*bounds: Spec) -> tuple[int, ...] | None:
    """The start, limit and step of a range as whole numbers, if any of them is a symbolic size.

    A float counts too if it is whole, or was cast from a size, and is small enough to be exact.
    """
    sources = [x.operands[0] if _is_cast_size(x) else x for x in bounds]  # type: ignore[attr-defined]
    if not any(x.is_sized for x in sources):
        return None
    numbers = [x.item() for x in sources]
    if any(isinstance(x, float) and not x.is_integer() for x in numbers):
        return None
    whole = tuple(int(x) if isinstance(x, float) else x for x in numbers)
    if is_integer(bounds[0].dtype):
        return whole
    largest = 2 ** (finfo(bounds[0].dtype).nmant - 1)
    return whole if all(-largest < x < largest for x in whole) else None


def _is_cast_size(x: Spec) -> bool:
    return isinstance(x, Array) and x.op == "cast" and is_float(x.dtype) and x.operands[0].is_sized


def counted(start: int, length: int, step: int) -> NDArray:
    """The elements of a short range, for a value rule. `start` and `step` may be symbolic."""
    return np.array([start + i * step for i in builtins.range(length)], object)


def _length(*bounds: Spec) -> int:
    if (whole := sized_bounds(*bounds)) is None:
        return _range_length(*(bound.value() for bound in bounds))
    start, limit, delta = whole
    require(start <= limit if delta > 0 else delta < 0 and start >= limit, "the range never ends")
    return -((start - limit) // delta)


def spaced(length: int, dtype: Any, start: Array, limit: Array, delta: Array) -> Array:
    """The `length` elements of a range, computed in `dtype`."""
    first, _, step = sized_bounds(start, limit, delta) or (start.item(), None, delta.item())
    steps = p.iota(length, dtype)
    return steps if identical((first, step), (0, 1)) else steps * step + first


@register
class Range(Op):
    signature = "start: Tidx=number, limit: Tidx, delta: Tidx -> Tidx"
    differentiable = False

    def infer(self, *bounds: Spec) -> Shape:
        for bound, what in zip(bounds, ("start", "limit", "delta"), strict=True):
            bound.with_rank(0, what)
        if not all(bound.is_known or isinstance(bound, Array) for bound in bounds):
            return (None,)
        return (_length(*bounds),)

    def fold_specs(self, start: Spec, limit: Spec, delta: Spec) -> NDArray:
        return counted(start.item(), _length(start, limit, delta), delta.item())

    def lower(self, *bounds: Array) -> Array:
        return spaced(_length(*bounds), bounds[0].dtype, *bounds)


def range(
    start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None, name: str | None = "range"
) -> Tensor:
    """Return the numbers from `start` up to but not including `limit`, in steps of `delta`.

    As in Python, a single argument is the limit, and counting starts at 0.
    """
    given = [0, start, delta] if limit is None else [start, limit, delta]
    with name_scope(name, "Range", given) as scope:
        bounds = [
            convert_to_tensor(value, None if holds_tensors(value) else dtype, what)
            for value, what in zip(given, ("start", "limit", "delta"), strict=True)
        ]
        if dtype is None:
            dtype = max((x.dtype for x in bounds), key=lambda each: (each.is_floating, each.size))
        result = Range()(*(math.cast(x, dtype) for x in bounds), name=scope)
        # Floats are not followed by value, so the shape rule could not count them.
        values = [static_value(x) if result.dtype.is_floating else None for x in bounds]
        known = [value.astype(result.dtype.numpy) for value in values if value is not None]
        if len(known) == len(values):
            result.set_shape([_range_length(*known)])
        return result


@register
class LinSpace(Op):
    signature = "start: T=float, stop: T, num: Tidx=index -> T"
    differentiable = False

    def infer(self, start: Spec, stop: Spec, num: Spec) -> Shape:
        start.with_rank(0, "start")
        stop.with_rank(0, "stop")
        count = scalar(num, "num")
        require(count is None or count > 0, f"num must be positive, but is {count}")
        return (count,)

    def lower(self, start: Array, stop: Array, num: Array) -> Array:
        gaps = num.item() - 1
        if not gaps:
            return start[None]
        first = widened(start)
        front = first + p.iota(gaps, first.dtype) * ((widened(stop) - first) / gaps)
        return p.concat([front.astype(start.dtype), stop[None]], 0)
