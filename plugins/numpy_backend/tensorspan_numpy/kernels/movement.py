"""Ops that rearrange elements by a fixed rule, as views wherever numpy has one."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorspan.backend import Node
from tensorspan.backend.sizes import holds_size
from tensorspan_numpy.kernels.loops import FEW
from tensorspan_numpy.kernels.table import Kernel, NDArray, builds, kernel


@kernel("full", result="constant")
def _full(*, shape: tuple[int, ...], value: float, dtype: np.dtype[Any]) -> Any:
    element = np.array(value, dtype)
    return np.broadcast_to(element, shape) if shape else element[()]


@kernel("iota")
def _iota(*, size: int, dtype: np.dtype[Any]) -> NDArray:
    return np.arange(size, dtype=dtype)


@builds("reshape", result="view")
def _reshape(node: Node) -> Kernel:
    if holds_size(node.output.shape):
        return lambda x, shape: x.reshape(shape)
    if node.output.shape:
        return operator.methodcaller("reshape", node.output.shape)
    return operator.itemgetter((0,) * len(node.inputs[0].shape))


@builds("transpose", result="view")
def _transpose(node: Node) -> Kernel:
    return operator.methodcaller("transpose", node.attrs["axes"])


@kernel("broadcast", result="view")
def _broadcast(x: NDArray, *, shape: tuple[int, ...]) -> NDArray:
    if math.prod(shape) > FEW:
        return np.broadcast_to(x, shape)
    result = np.empty(shape, x.dtype)
    result[...] = x
    return result


def span(start: int, count: int, step: int) -> slice:
    stop = start + count * step
    return slice(start, stop if stop >= 0 else None, step)


@builds("slice", result="view")
def _slice(node: Node) -> Kernel:
    fixed = {name: item for name, item in node.attrs.items() if not holds_size(item)}
    if len(fixed) < len(node.attrs):
        return functools.partial(_slice_at_any_size, **fixed)
    spans = map(span, node.attrs["starts"], node.output.shape, node.attrs["steps"])
    return operator.itemgetter(tuple(spans))


def _slice_at_any_size(
    x: NDArray, *, starts: Sequence[int], shape: Sequence[int], steps: Sequence[int]
) -> Any:
    return x[tuple(map(span, starts, shape, steps))]


@kernel("concat")
def _concat(*arrays: NDArray, axis: int) -> NDArray:
    return np.concatenate(arrays, axis)


@kernel("pad")
def _pad(
    x: NDArray, y: NDArray, *, before: Sequence[int], after: Sequence[int], between: Sequence[int]
) -> NDArray:
    if any(between):
        steps = [gap + 1 for gap in between]
        spread = np.full([(n - 1) * step + 1 for n, step in zip(x.shape, steps, strict=True)], y)
        spread[tuple(slice(None, None, step) for step in steps)] = x
        x = spread
    return with_border(x, y, before, after)


def with_border(x: NDArray, filler: Any, before: Sequence[int], after: Sequence[int]) -> NDArray:
    """A new array that holds `x` inside a border. Each element is written about once."""
    result = np.empty(tuple(map(sum, zip(before, x.shape, after, strict=True))), x.dtype)
    inside: tuple[slice, ...] = ()
    for low, size, high in zip(before, x.shape, after, strict=True):
        if low:
            result[(*inside, slice(low))] = filler
        if high:
            result[(*inside, slice(low + size, None))] = filler
        inside += (slice(low, low + size),)
    result[inside] = x
    return result
