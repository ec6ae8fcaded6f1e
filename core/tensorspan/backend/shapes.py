"""Arithmetic on shapes that may be only partly known.

A `Dim` is the size of one axis, or None if that is unknown. `Dims` is a tuple of them, so its rank
is known. A `Shape` is `Dims`, or None if even the rank is unknown. A function here raises
`InvalidValueError` if its arguments contradict each other.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple, TypeAlias

from tensorspan.backend.sizes import Size, identical
from tensorspan.errors import InvalidValueError

Dim: TypeAlias = int | None
Dims: TypeAlias = tuple[Dim, ...]
Shape: TypeAlias = Dims | None


def show(shape: Sequence[Dim] | None) -> str:
    """Format a shape for an error message, as in `[?, 3]`."""
    if shape is None:
        return "<unknown rank>"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def product(dims: Iterable[Dim]) -> Dim:
    """Multiply sizes. The result is None if any is unknown, unless another is 0."""
    sizes = list(dims)
    if 0 in sizes:
        return 0
    return None if None in sizes else math.prod(size for size in sizes if size is not None)


def total(dims: Iterable[Dim]) -> Dim:
    """Add sizes. The result is None if any is unknown."""
    sizes = list(dims)
    return None if None in sizes else sum(size for size in sizes if size is not None)


def compatible(first: Sequence[Dim] | None, second: Sequence[Dim] | None) -> bool:
    """Return whether one tensor could have both shapes."""
    if first is None or second is None or first is second:
        return True
    if len(first) != len(second):
        return False
    for axis, size in enumerate(second):  # Each feed passes here, and `all` is three times slower.
        if size is not None and first[axis] is not None and first[axis] != size:
            return False
    return True


def merge(*shapes: Shape) -> Shape:
    """Combine shapes that all describe one tensor: [?, 3] and [2, ?] give [2, 3]."""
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
    """Combine two sizes that must be equal. `what` names them in the error message."""
    if first is not None and second is not None and first != second:
        raise InvalidValueError(f"{what} must be equal, but are {first} and {second}")
    return second if first is None else first


def common(first: Shape, second: Shape) -> Shape:
    """Return the shape of a tensor that may have either shape: [2, 3] and [4, 3] give [?, 3]."""
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(a if a == b else None for a, b in zip(first, second, strict=True))


def broadcast(*shapes: Dims) -> Dims:
    """Return the shape that these shapes broadcast to, by numpy's rules."""
    if len(shapes) == 2 and shapes[0] is shapes[1]:
        return tuple(shapes[0])
    result: list[Dim] = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        # One symbolic size, alone or against 1, is the result whether or not it is 1 itself.
        others = [size for size in sizes if not identical(size, 1)]
        if all(size is others[0] for size in others):
            result.append(others[0] if others else 1)
            continue
        fixed = [size for size in sizes if size is not None and size != 1]
        if any(size != fixed[0] for size in fixed[1:]):
            listed = " and ".join(map(show, shapes))
            raise InvalidValueError(f"shapes {listed} cannot be broadcast together")
        result.append(fixed[0] if fixed else None if None in sizes else 1)
    return tuple(reversed(result))


def normalize_axis(axis: int, rank: int) -> int:
    """Check that `axis` is in range for `rank`, and return it counted from the front."""
    if not -rank <= axis < rank:
        raise InvalidValueError(f"axis {axis} is outside [{-rank}, {rank}) for rank {rank}")
    return axis % rank


class Span(NamedTuple):
    """Evenly spaced positions along an axis."""

    start: int
    length: int
    step: int


def span(size: int, part: slice) -> Span:
    """Return the positions that Python's slice `part` takes from `size` elements.

    Unlike `range(size)[part]`, this pins no symbolic size.
    """
    step = 1 if part.step is None else int(part.step)
    if step == 0:
        raise ValueError("the step of a slice must not be 0")
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clamped(end: int | None, default: int) -> int:
        if end is None:
            return default
        end = end if type(end) is Size else int(end)
        end = end + size if end < 0 else end
        return low if end < low else high if end > high else end

    start = clamped(part.start, low if step > 0 else high)
    stop = clamped(part.stop, high if step > 0 else low)
    length = -((start - stop) // step)
    if length <= 0:
        return Span(0, 0, 1)
    return Span(start, length, 1 if identical(length, 1) else step)
