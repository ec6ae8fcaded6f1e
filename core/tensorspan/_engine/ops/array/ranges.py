"""Evenly spaced numbers, and the grids and masks made from them."""

from __future__ import annotations

import builtins
from typing import Any

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math, reduce
from tensorspan._engine.ops.array.operands import scalar
from tensorspan._engine.ops.sources import convert_to_tensor, holds_tensors, static_value
from tensorspan.backend import primitives as p
from tensorspan.backend.composites import widened
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray, is_float
from tensorspan.errors import require

__all__ = ["lin_space", "linspace", "meshgrid", "range", "sequence_mask"]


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
    """The numbers from `start` up to but not including `limit`, `delta` apart."""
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


def linspace(start: Any, stop: Any, num: Any, name: str | None = None, axis: int = 0) -> Tensor:
    """`num` evenly spaced values from `start` to `stop`, both included, along a new axis."""
    with name_scope(name, "linspace", [start, stop, num]) as scope:
        start = convert_to_tensor(start, name="start")
        stop = convert_to_tensor(stop, start.dtype, name="stop")
        if not start.dtype.is_floating:
            start, stop = math.truediv(start, 1), math.truediv(stop, 1)
        count = math.cast(num, dtypes.int32)
        shape = array.shape(stop - start)
        first, last = (array.expand_dims(array.broadcast_to(x, shape), axis) for x in (start, stop))
        span = last - first
        on_axis = array.one_hot(axis % array.rank(span), array.rank(span), count, 1)
        steps = array.reshape(range(count), on_axis)
        if span.spec.shape is not None:
            steps.set_shape(_along(axis, span.spec.rank, scalar(count.spec, "num")))
        gaps = math.maximum(count - 1, 1)
        spaced = first + span / math.cast(gaps, span.dtype) * math.cast(steps, span.dtype)
        spaced = array.where_v2(math.equal(steps, 0), first, spaced)
        return array.where_v2(math.equal(steps, gaps), last, spaced, name=scope)


lin_space = linspace


def _along(axis: int, rank: int, size: Any) -> list[Any]:
    """The shape that is 1 but for one axis."""
    sizes = [1] * rank
    sizes[axis] = size
    return sizes


def meshgrid(*args: Any, indexing: str = "xy", name: str | None = "meshgrid") -> list[Tensor]:
    """For each vector, its values at every point of the grid that the vectors span."""
    require(indexing in ("xy", "ij"), f"indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = list(builtins.range(len(args)))
    if indexing == "xy" and len(args) > 1:
        axes[:2] = 1, 0
    with name_scope(name, "meshgrid", args):
        lines = [
            array.reshape(x, _along(axis, len(axes), -1))
            for x, axis in zip(args, axes, strict=True)
        ]
        shape = [array.size(lines[axis]) for axis in axes]
        return [array.broadcast_to(line, shape) for line in lines]


def sequence_mask(
    lengths: Any, maxlen: Any = None, dtype: Any = dtypes.bool, name: str | None = None
) -> Tensor:
    """A new last axis of size `maxlen`, on which the first `lengths[...]` places are true."""
    with name_scope(name, "SequenceMask", [lengths, maxlen]):
        lengths = convert_to_tensor(lengths)
        if maxlen is None:
            maxlen = math.maximum(reduce.reduce_max(lengths), 0)
        places = range(maxlen)
        return math.cast(places < math.cast(array.expand_dims(lengths, -1), places.dtype), dtype)
