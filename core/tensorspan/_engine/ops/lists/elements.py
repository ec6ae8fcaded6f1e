"""What host steps do to a list's elements, which stay on their devices throughout."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorspan._engine.graph.op import Held, Host, Op
from tensorspan._engine.ops.array.operands import along, with_size
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import DType, NDArray

# Parts are joined this many at a time, so that lists of any length share a few small programs.
_JOINED_AT_ONCE = 8
# A smaller last group is filled up with repeats, unless the full group would have more bytes than
# this. Copying that much takes about as long as planning a join of fewer parts.
_MOST_FILLED_BYTES = 2**22


class Rows(NamedTuple):
    """`source[index]`, which is not cut out until it is read."""

    source: Held
    index_array: NDArray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.index_array.shape + self.source.shape[1:]

    def cut(self, host: Host) -> Held:
        if self.source.dtype == object:
            return host.hold(host.read(self.source)[self.index_array, ...])
        return host.apply(_Take(), self.source, host.hold(self.index_array))[0]


class _Take(Op):
    signature = "source: T, index: int32 -> T"

    def infer(self, source: Spec, index: Spec) -> Shape:
        return index.dims + source.dims[1:]

    def lower(self, source: Array, index: Array) -> Array:
        is_planned = index.is_known and not index.shape
        return source[index.item()] if is_planned else p.gather(source, index)


class _Join(Op):
    signature = "parts: N * T -> T"
    stacks: bool
    axis: int

    def lower(self, *parts: Array) -> Array:
        return p.concat(
            [x[*[slice(None)] * self.axis, None] if self.stacks else x for x in parts], self.axis
        )


class _Zeros(Op):
    signature = "shape: int64 -> dtype"
    dtype: DType

    def lower(self, shape: Array) -> Array:
        return p.full(shape.ints(), 0, self.dtype.numpy)


class _Front(Op):
    signature = "source: T, count: int64 -> T"
    axis: int

    def lower(self, source: Array, count: Array) -> Array:
        return source[along(self.axis, slice(count.item()))]


def joined(host: Host, parts: Sequence[Held], stacks: bool, axis: int = 0) -> Held:
    """The parts, one after another along `axis`, which is a new axis if `stacks`."""
    shapes.merge(*{x.shape if stacks else with_size(x.shape, axis, None) for x in parts})
    if parts[0].dtype == object:
        arrays = [host.read(x) for x in parts]
        return host.hold(np.stack(arrays, axis) if stacks else np.concatenate(arrays, axis))
    length = len(parts) if stacks else sum(x.shape[axis] for x in parts)
    while stacks or len(parts) > 1:
        starts = range(0, len(parts), _JOINED_AT_ONCE)
        groups = (_filled_up(parts[start : start + _JOINED_AT_ONCE]) for start in starts)
        parts, stacks = [host.apply(_Join(stacks=stacks, axis=axis), *x)[0] for x in groups], False
    if parts[0].shape[axis] == length:
        return parts[0]
    return host.apply(_Front(axis=axis), parts[0], host.hold(np.array(length, np.int64)))[0]


def _filled_up(group: Sequence[Held]) -> Sequence[Held]:
    """Repeat the last part until the group is full, if that is cheap. The repeats are cut off."""
    last = group[-1]
    if math.prod(last.shape) * last.dtype.itemsize * _JOINED_AT_ONCE > _MOST_FILLED_BYTES:
        return group
    return [*group, *[last] * (_JOINED_AT_ONCE - len(group))]


def zeros(host: Host, dtype: DType, shape: tuple[int, ...]) -> Held:
    if dtype.numpy.hasobject:
        return host.hold(np.full(shape, b"", object))
    return host.apply(_Zeros(dtype=dtype), host.hold(np.array(shape, np.int64)))[0]


def boxed(host: Host, value: object) -> Held:
    """A Python object as the value of a variant or resource tensor."""
    box = np.empty((), object)
    box[()] = value
    return host.hold(box)


def unboxed(host: Host, value: Held) -> Any:
    return host.read(value).item()
