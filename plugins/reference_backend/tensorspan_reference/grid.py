"""The reference's buffer: Python numbers in row-major order."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tensorspan_reference.rounding import DType, round_to

Shape: TypeAlias = tuple[int, ...]
Kernels: TypeAlias = dict[str, Callable[..., "Grid"]]


@dataclass(frozen=True)
class Grid:
    """`dtype` can hold each of `items` exactly. The list never changes, so grids may share it."""

    dtype: DType
    shape: Shape
    items: list[Any]

    @classmethod
    def rounded(cls, dtype: DType, shape: Shape, exact: Iterable[Any]) -> Grid:
        return cls(dtype, shape, round_to(dtype, exact))

    def pick(self, shape: Shape, positions: Iterable[int]) -> Grid:
        """The elements at these positions in `items`."""
        items = self.items
        return Grid(self.dtype, shape, [items[position] for position in positions])


def strides_of(shape: Shape) -> list[int]:
    """How far apart in `items` neighbours along each axis are."""
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def walk(shape: Sequence[int], strides: Sequence[int], start: int = 0) -> list[int]:
    """start + index[0] * strides[0] + index[1] * strides[1] + ..., for each index into `shape`."""
    positions = [start]
    for size, stride in zip(shape, strides, strict=True):
        steps = [i * stride for i in range(size)]
        positions = [position + step for position in positions for step in steps]
    return positions


def walk_axes(shape: Shape, axes: Iterable[int]) -> list[int]:
    """The positions reached by moving along `axes` only, the last of them fastest."""
    axes, strides = list(axes), strides_of(shape)
    return walk([shape[axis] for axis in axes], [strides[axis] for axis in axes])


def common_shape(*shapes: Shape) -> Shape:
    """The shape that all of these broadcast to. None of them is empty."""
    rank = max(map(len, shapes))
    return tuple(map(max, zip(*(_with_rank(shape, rank) for shape in shapes), strict=True)))


def walk_broadcast(source: Shape, target: Shape) -> list[int]:
    """For each element of `target`, its position in a grid that was broadcast from `source`."""
    source = _with_rank(source, len(target))
    pairs = zip(source, strides_of(source), strict=True)
    return walk(target, [0 if size == 1 else stride for size, stride in pairs])


def _with_rank(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape
