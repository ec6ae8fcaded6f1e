"""Primitives that move elements without computing anything."""

from __future__ import annotations

import math
import operator
from typing import Any, TypeAlias

from tensorspan_reference.grid import (
    Grid,
    Kernels,
    Shape,
    strides_of,
    walk,
    walk_axes,
    walk_broadcast,
)
from tensorspan_reference.rounding import DType
from tensorspan_reference.scalars import clamp

Pair: TypeAlias = tuple[int, int]


def full(*, shape: Shape, value: float, dtype: DType) -> Grid:
    return Grid.rounded(dtype, shape, [value] * math.prod(shape))


def iota(*, size: int, dtype: DType) -> Grid:
    return Grid.rounded(dtype, (size,), range(size))


def reshape(x: Grid, *, shape: Shape) -> Grid:
    return Grid(x.dtype, shape, x.items)


def transpose(x: Grid, *, axes: tuple[int, ...]) -> Grid:
    return x.pick(tuple(x.shape[axis] for axis in axes), walk_axes(x.shape, axes))


def broadcast(x: Grid, *, shape: Shape) -> Grid:
    return x if x.shape == shape else x.pick(shape, walk_broadcast(x.shape, shape))


def _lattice(whole: Shape, starts: Shape, steps: Shape, counts: Shape) -> list[int]:
    """The positions in `whole` of `counts` elements from `starts`, `steps` apart."""
    strides = strides_of(whole)
    first = sum(map(operator.mul, starts, strides))
    return walk(counts, list(map(operator.mul, steps, strides)), first)


def slice_(x: Grid, *, starts: Shape, steps: Shape, shape: Shape) -> Grid:
    return x.pick(shape, _lattice(x.shape, starts, steps, shape))


def pad(x: Grid, y: Grid, *, before: Shape, after: Shape, between: Shape) -> Grid:
    shape = tuple(
        low + size + (size - 1) * gap + high
        for size, low, high, gap in zip(x.shape, before, after, between, strict=True)
    )
    steps = tuple(gap + 1 for gap in between)
    items = y.items * math.prod(shape)
    for position, item in zip(_lattice(shape, before, steps, x.shape), x.items, strict=True):
        items[position] = item
    return Grid(x.dtype, shape, items)


def concat(*parts: Grid, axis: int) -> Grid:
    front, back = parts[0].shape[:axis], parts[0].shape[axis + 1 :]
    items: list[Any] = []
    for outer in range(math.prod(front)):
        for part in parts:
            length = math.prod(part.shape[axis:])
            items += part.items[outer * length : (outer + 1) * length]
    return Grid(parts[0].dtype, (*front, sum(part.shape[axis] for part in parts), *back), items)


def gather(x: Grid, indices: Grid, *, axis: int) -> Grid:
    front, size, back = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    length = math.prod(back)
    items: list[Any] = []
    for outer in range(math.prod(front)):
        for index in indices.items:
            start = (outer * size + clamp(index, 0, size - 1)) * length
            items += x.items[start : start + length]
    return Grid(x.dtype, front + indices.shape + back, items)


def walk_windows(image: Shape, windows: Shape, strides: Pair, dilations: Pair) -> list[int]:
    """For each element of the unfolded `windows`, its position in `image`."""
    batch, row, column, channel = strides_of(image)
    between_windows = (row * strides[0], column * strides[1])
    between_taps = (row * dilations[0], column * dilations[1])
    return walk(windows, (batch, *between_windows, *between_taps, channel))


def unfold(x: Grid, *, window: Pair, strides: Pair, dilations: Pair) -> Grid:
    batch, *size, channels = x.shape
    counts = [
        len(range(0, length - (taps - 1) * dilation, stride))
        for length, taps, stride, dilation in zip(size, window, strides, dilations, strict=True)
    ]
    shape = (batch, *counts, *window, channels)
    return x.pick(shape, walk_windows(x.shape, shape, strides, dilations))


KERNELS: Kernels = {
    "full": full,
    "iota": iota,
    "reshape": reshape,
    "transpose": transpose,
    "broadcast": broadcast,
    "slice": slice_,
    "pad": pad,
    "concat": concat,
    "gather": gather,
    "unfold": unfold,
}
