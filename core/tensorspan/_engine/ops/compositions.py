"""Functions that have no op of their own, and only combine the ops of several families."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math, reduce
from tensorspan._engine.ops.array.operands import scalar
from tensorspan._engine.ops.sources import convert_to_tensor, holds_tensors
from tensorspan.errors import require

__all__ = ["boolean_mask", "lin_space", "linspace", "meshgrid", "repeat", "sequence_mask"]


def _along(axis: int, rank: int, size: Any) -> list[Any]:
    """The shape that is 1 but for one axis."""
    sizes = [1] * rank
    sizes[axis] = size
    return sizes


def linspace(start: Any, stop: Any, num: Any, name: str | None = None, axis: int = 0) -> Tensor:
    """Return `num` evenly spaced values from `start` to `stop`, both included.

    If the bounds are not scalars, the values run along a new axis at `axis`.
    """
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
        steps = array.reshape(array.range(count), on_axis)
        if span.spec.shape is not None:
            steps.set_shape(_along(axis, span.spec.rank, scalar(count.spec, "num")))
        gaps = math.maximum(count - 1, 1)
        spaced = first + span / math.cast(gaps, span.dtype) * math.cast(steps, span.dtype)
        spaced = array.where_v2(math.equal(steps, 0), first, spaced)
        return array.where_v2(math.equal(steps, gaps), last, spaced, name=scope)


lin_space = linspace


def meshgrid(*args: Any, indexing: str = "xy", name: str | None = "meshgrid") -> list[Tensor]:
    """Return, for each of the vectors, its value at every point of the grid that they span.

    With `indexing="ij"` vector i varies along axis i. With "xy" the first two axes are swapped.
    """
    require(indexing in ("xy", "ij"), f"indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(args)))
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
    """Turn each length into a row of `maxlen` elements, of which that many at the start are true.

    `maxlen` defaults to the largest length.
    """
    with name_scope(name, "SequenceMask", [lengths, maxlen]):
        lengths = convert_to_tensor(lengths)
        if maxlen is None:
            maxlen = math.maximum(reduce.reduce_max(lengths), 0)
        places = array.range(maxlen)
        return math.cast(places < math.cast(array.expand_dims(lengths, -1), places.dtype), dtype)


def repeat(input: Any, repeats: Any, axis: int | None = None, name: str | None = None) -> Tensor:
    """Repeat each slice along `axis` the number of times that `repeats` gives, as numpy does.

    `repeats` is one count, or a count for each slice. Without `axis`, the input is flattened.
    """
    with name_scope(name, "Repeat", [input, repeats]) as scope:
        if axis is None:
            input, axis = array.reshape(input, [-1]), 0
        size, times = array.shape(input)[axis], math.cast(repeats, dtypes.int32)
        if times.spec.shape in ((), (1,)):
            times = array.reshape(times, [])
            sources = array.reshape(array.tile(array.range(size)[:, None], [1, times]), [-1])
        else:
            sources = array.where(sequence_mask(array.broadcast_to(times, [size])))[:, 0]
            if not holds_tensors(repeats):
                sources.set_shape([np.sum(repeats)])
        return array.gather(input, sources, axis=axis, name=scope)


def boolean_mask(
    tensor: Any, mask: Any, name: str | None = "boolean_mask", axis: int | None = None
) -> Tensor:
    """Keep the slices of `tensor` where `mask` is true.

    The shape of `mask` must match the axes of `tensor` that start at `axis`, or at 0. In the result
    those axes become one, with an entry for each true element.
    """
    with name_scope(name, "boolean_mask", [tensor, mask]):
        tensor, mask = (
            convert_to_tensor(tensor, name="tensor"),
            convert_to_tensor(mask, name="mask"),
        )
        require(mask.spec.shape, "the mask must have a known rank of 1 or more")
        start = axis or 0
        stop = start + mask.spec.rank
        tensor.shape[start:stop].assert_is_compatible_with(mask.shape)
        shape = array.shape(tensor)
        joined = [reduce.reduce_prod(shape[start:stop])]
        flat = array.reshape(tensor, array.concat([shape[:start], joined, shape[stop:]], 0))
        chosen = array.squeeze(array.where(array.reshape(mask, [-1])), 1)
        return array.gather(flat, chosen, axis=start)
