"""Primitives that combine or compare many elements for each result."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorspan_reference.grid import Grid, Kernels, common_shape, walk_axes, walk_broadcast
from tensorspan_reference.movement import Pair, walk_windows
from tensorspan_reference.rounding import DType
from tensorspan_reference.scalars import maximum, minimum

_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)
_COMBINE: dict[str, Callable[[Any, Any], Any]] = {
    "set": lambda old, new: new,
    "add": operator.add,
    "max": maximum,
    "min": minimum,
}


def _lines(x: Grid, axes: Sequence[int]) -> list[list[int]]:
    """For each index into the other axes, the positions of all the elements along `axes`."""
    others = [axis for axis in range(len(x.shape)) if axis not in axes]
    steps = walk_axes(x.shape, axes)
    return [[start + step for step in steps] for start in walk_axes(x.shape, others)]


def _reduce(
    summarise: Callable[[list[Any]], Any], x: Grid, axes: Sequence[int], dtype: DType
) -> Grid:
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    exact = (summarise([x.items[position] for position in line]) for line in _lines(x, axes))
    return Grid.rounded(dtype, shape, exact)


def _reduction(combine: Callable[[Any, Any], Any]) -> Callable[..., Grid]:
    return lambda x, axes: _reduce(functools.partial(functools.reduce, combine), x, axes, x.dtype)


def _position(extreme: Callable[[list[Any]], Any]) -> Callable[..., Grid]:
    def first(line: list[Any]) -> int:
        nans = [i for i, item in enumerate(line) if math.isnan(item)]
        return nans[0] if nans else line.index(extreme(line))

    return lambda x, axis: _reduce(first, x, [axis], _INT64)


def _multiply(x: Any, y: Any) -> Any:
    """Integers modulo 2**64, which is all that any dtype keeps, so a long product stays short."""
    return x * y if isinstance(x, float) else x * y % 2**64


def _scan(combine: Callable[[Any, Any], Any]) -> Callable[..., Grid]:
    def kernel(x: Grid, *, axis: int) -> Grid:
        exact = list(x.items)
        for line in _lines(x, [axis]):
            for previous, position in itertools.pairwise(line):
                exact[position] = combine(exact[previous], exact[position])
        return Grid.rounded(x.dtype, x.shape, exact)

    return kernel


def _rows(items: list[Any], length: int) -> list[list[Any]]:
    return [items[start : start + length] for start in range(0, len(items), length)]


def argsort(x: Grid, *, descending: bool) -> Grid:
    order: list[int] = []
    for row in _rows(x.items, x.shape[-1]):
        keys = [(True, 0) if math.isnan(item) else (False, item) for item in row]
        order += sorted(range(len(row)), key=keys.__getitem__, reverse=descending)
    return Grid(_INT32, x.shape, order)


def matmul(a: Grid, b: Grid) -> Grid:
    (m, k), n = a.shape[-2:], b.shape[-1]
    lefts = [_rows(matrix, k) for matrix in _rows(a.items, m * k)]
    rights = [[matrix[j::n] for j in range(n)] for matrix in _rows(b.items, k * n)]
    batch = common_shape(a.shape[:-2], b.shape[:-2])
    pairs = zip(*(walk_broadcast(x.shape[:-2], batch) for x in (a, b)), strict=True)
    exact = (
        sum(map(operator.mul, row, column))
        for left, right in pairs
        for row in lefts[left]
        for column in rights[right]
    )
    return Grid.rounded(a.dtype, (*batch, m, n), exact)


def scatter(x: Grid, indices: Grid, rows: Grid, *, combine: str) -> Grid:
    exact, length = list(x.items), math.prod(x.shape[1:])
    for index, row in zip(indices.items, _rows(rows.items, length), strict=True):
        if 0 <= index < x.shape[0]:
            target = slice(index * length, (index + 1) * length)
            exact[target] = map(_COMBINE[combine], exact[target], row)
    return Grid.rounded(x.dtype, x.shape, exact)


def fold(x: Grid, *, size: Pair, strides: Pair, dilations: Pair) -> Grid:
    shape = (x.shape[0], *size, x.shape[-1])
    exact = [0] * math.prod(shape)
    positions = walk_windows(shape, x.shape, strides, dilations)
    for position, item in zip(positions, x.items, strict=True):
        exact[position] += item
    return Grid.rounded(x.dtype, shape, exact)


KERNELS: Kernels = {
    "reduce_sum": _reduction(operator.add),
    "reduce_prod": _reduction(_multiply),
    "reduce_max": _reduction(maximum),
    "reduce_min": _reduction(minimum),
    "argmax": _position(max),
    "argmin": _position(min),
    "cumsum": _scan(operator.add),
    "cumprod": _scan(_multiply),
    "argsort": argsort,
    "matmul": matmul,
    "scatter": scatter,
    "fold": fold,
}
