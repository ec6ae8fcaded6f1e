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
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray, is_float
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


@register
class Range(Op):
    signature = "start: Tidx=number, limit: Tidx, delta: Tidx -> Tidx"
    differentiable = False

    def infer(self, *bounds: Spec) -> Shape:
        for bound, what in zip(bounds, ("start", "limit", "delta"), strict=True):
            bound.with_rank(0, what)
        if not all(bound.is_known or isinstance(bound, Array) for bound in bounds):
            return (None,)
        return (_range_length(*(bound.value() for bound in bounds)),)

    def fold(self, start: NDArray, limit: NDArray, delta: NDArray) -> NDArray:
        return np.array(builtins.range(int(start), int(limit), int(delta)), np.int64)

    def lower(self, start: Array, limit: Array, delta: Array) -> Array:
        length = _range_length(start.value(), limit.value(), delta.value())
        steps = p.iota(length, start.dtype)
        if (start.item(), delta.item()) == (0, 1):
            return steps
        return steps * delta.item() + start.item()  # type: ignore[no-any-return]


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
