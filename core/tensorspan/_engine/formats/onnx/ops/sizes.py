"""Arithmetic on the sizes of axes, whether or not they are known while a graph is built."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from tensorspan._engine.formats.onnx.ops.common import integers, size_along
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math

Size: TypeAlias = int | Tensor
"""A size that is already known, or else an int64 scalar that the planner follows by value."""


def sizes_of(x: Tensor, rank: int) -> list[Size]:
    """Return the size of each axis of `x`, which must have this rank."""
    dims = x.spec.with_rank(rank, "the input")
    return [size_along(x, axis) if size is None else size for axis, size in enumerate(dims)]


def at_least(size: Size, least: int) -> Size:
    """Return the larger of a size and a number."""
    return max(size, least) if isinstance(size, int) else math.maximum(size, least)


def as_tensor(size: Size) -> Tensor:
    """Return a size as an int64 scalar."""
    return integers(size) if isinstance(size, int) else size


def as_shape(sizes: Sequence[Size]) -> Tensor:
    """Return sizes as an int64 vector."""
    return array.stack(list(map(as_tensor, sizes)))


def reshaped(x: Tensor, *sizes: Size) -> Tensor:
    """Return `x` in the shape that `sizes` give."""
    return array.reshape(x, as_shape(sizes))
