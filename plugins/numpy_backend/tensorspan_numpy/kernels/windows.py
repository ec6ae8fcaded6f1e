"""Ops on the windows of an image: unfold, fold and pooling."""

from __future__ import annotations

import itertools
import math
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tensorspan.backend import Node, primitives
from tensorspan.backend.sizes import surely_at_most
from tensorspan_numpy.kernels.loops import select
from tensorspan_numpy.kernels.movement import span, with_border
from tensorspan_numpy.kernels.table import NDArray, kernel

Pair: TypeAlias = tuple[int, int]
Padding: TypeAlias = tuple[Pair, Pair]


@kernel("unfold", result="view")
def unfold(x: NDArray, *, window: Pair, strides: Pair, dilations: Pair) -> NDArray:
    counts = map(primitives.window_count, x.shape[1:3], window, strides, dilations)
    image, row, column, channel = x.strides
    between_windows = (row * strides[0], column * strides[1])
    between_taps = (row * dilations[0], column * dilations[1])
    return as_strided(
        x,
        (len(x), *counts, *window, x.shape[3]),
        (image, *between_windows, *between_taps, channel),
        writeable=False,
    )


@kernel("fold", widen=True)
def _fold(x: NDArray, *, size: Pair, strides: Pair, dilations: Pair) -> NDArray:
    if math.prod(x.shape[1:3]) < math.prod(x.shape[3:5]):
        # Windows and taps play the same part, so the loop can take whichever are fewer.
        x, strides, dilations = x.transpose(0, 3, 4, 1, 2, 5), dilations, strides
    batch, rows, columns, height, width, channels = x.shape
    image = np.zeros((batch, *size, channels), x.dtype)
    for i, j in itertools.product(range(height), range(width)):
        down = span(i * dilations[0], rows, strides[0])
        across = span(j * dilations[1], columns, strides[1])
        image[:, down, across] += x[:, :, :, i, j]
    return image


def padded(x: NDArray, padding: Padding, filler: float = 0) -> NDArray:
    (top, bottom), (left, right) = padding
    if not (top or bottom or left or right):
        return x
    return with_border(x, filler, (0, top, left, 0), (0, bottom, right, 0))


def _pool(ufunc: np.ufunc, x: NDArray, window: Pair, strides: Pair) -> Any:
    """Pools down and then across, a tap at a time, which keeps numpy's inner loops long."""
    for axis, taps, stride in zip((1, 2), window, strides, strict=True):
        count = primitives.window_count(x.shape[axis], taps, stride, 1)
        first, *others = (x[(slice(None),) * axis + (span(i, count, stride),)] for i in range(taps))
        x = ufunc(first, others.pop()) if others else first.copy()
        for other in others:
            ufunc(x, other, out=x)
    return x


def _has_small_window(node: Node) -> bool:
    return all(surely_at_most(taps, 16) for taps in node.attrs["window"])


@kernel("max_pool", widen=True, takes=_has_small_window)
def _max_pool(x: NDArray, *, window: Pair, strides: Pair, padding: Padding) -> Any:
    return _pool(np.maximum, padded(x, padding, primitives.lowest(x.dtype)), window, strides)


@kernel("sum_pool", widen=True, takes=_has_small_window)
def _sum_pool(x: NDArray, *, window: Pair, strides: Pair, padding: Padding) -> Any:
    return _pool(np.add, padded(x, padding), window, strides)


@kernel("max_pool_grad", widen=True, takes=_has_small_window)
def _max_pool_grad(
    x: NDArray, grad: NDArray, *, window: Pair, strides: Pair, padding: Padding
) -> NDArray:
    image = padded(x, padding, -math.inf)
    largest = _pool(np.maximum, image, window, strides)
    has_nan, zero = np.isnan(largest).any(), np.zeros((), x.dtype)
    result, unclaimed = np.zeros(image.shape, x.dtype), np.ones(grad.shape, bool)
    for i, j in itertools.product(*map(range, window)):
        tap = np.s_[:, span(i, grad.shape[1], strides[0]), span(j, grad.shape[2], strides[1])]
        wins = image[tap] == largest
        if has_nan:
            wins |= np.isnan(image[tap])
        wins &= unclaimed
        unclaimed ^= wins
        result[tap] += select(wins, grad, zero)
    (top, _), (left, _) = padding
    return np.ascontiguousarray(result[:, top : top + x.shape[1], left : left + x.shape[2]])
