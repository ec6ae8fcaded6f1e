"""Arithmetic on shapes whose sizes, or even rank, may be unknown (`None`)."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import TypeAlias

from tensorspan.errors import InvalidValueError

Dim: TypeAlias = int | None
Dims: TypeAlias = tuple[Dim, ...]
Shape: TypeAlias = Dims | None


def show(shape: Sequence[Dim] | None) -> str:
    """A shape as error messages give it: `[?, 3]`."""
    if shape is None:
        return "<unknown rank>"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def product(dims: Iterable[Dim]) -> Dim:
    sizes = list(dims)
    if 0 in sizes:
        return 0
    return None if None in sizes else math.prod(size for size in sizes if size is not None)


def total(dims: Iterable[Dim]) -> Dim:
    sizes = list(dims)
    return None if None in sizes else sum(size for size in sizes if size is not None)


def compatible(first: Sequence[Dim] | None, second: Sequence[Dim] | None) -> bool:
    """Whether one tensor could have both shapes."""
    if first is None or second is None:
        return True
    return len(first) == len(second) and all(
        a is None or b is None or a == b for a, b in zip(first, second, strict=True)
    )


def merge(*shapes: Shape) -> Shape:
    """All that is known of a tensor that has every one of these shapes."""
    merged: Shape = None
    for shape in shapes:
        if not compatible(merged, shape):
            raise InvalidValueError(f"shapes {show(merged)} and {show(shape)} must be equal")
        if merged is None:
            merged = shape
        elif shape is not None:
            merged = tuple(b if a is None else a for a, b in zip(merged, shape, strict=True))
    return merged


def merge_dims(first: Dim, second: Dim, what: str) -> Dim:
    if first is not None and second is not None and first != second:
        raise InvalidValueError(f"{what} must be equal, but are {first} and {second}")
    return second if first is None else first


def common(first: Shape, second: Shape) -> Shape:
    """All that is known of a tensor that has either of these shapes."""
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(a if a == b else None for a, b in zip(first, second, strict=True))


def broadcast(*shapes: Dims) -> Dims:
    """The shape that numpy's broadcasting gives."""
    result: list[Dim] = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        fixed = {size for size in sizes if size is not None and size != 1}
        if len(fixed) > 1:
            listed = " and ".join(map(show, shapes))
            raise InvalidValueError(f"shapes {listed} cannot be broadcast together")
        result.append(fixed.pop() if fixed else None if None in sizes else 1)
    return tuple(reversed(result))


def normalize_axis(axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    if not -rank <= axis < rank:
        raise InvalidValueError(f"axis {axis} is outside [{-rank}, {rank}) for rank {rank}")
    return axis % rank
