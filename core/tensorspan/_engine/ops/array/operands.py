"""Readers for the operands that hold sizes, axes and paddings."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import numpy as np
import numpy.typing as npt

from tensorspan._engine.ops.checks import check
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Dim, Dims, Shape
from tensorspan.backend.sizes import holds_size
from tensorspan.backend.spec import NotKnown, Spec, partly_known
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray
from tensorspan.errors import InvalidValueError, require


def _has_count(operand: Spec) -> bool:
    return operand.shape is not None and None not in operand.shape


def scalar(operand: Spec, what: str) -> Dim:
    """The one integer in an operand that decides a shape."""
    if not _has_count(operand):
        return None
    shown = shapes.show(operand.shape)
    require(shapes.product(operand.dims) == 1, f"{what} must be a scalar, but has shape {shown}")
    return operand.sizes()[0]


def axis_of(operand: Spec, rank: int) -> int | None:
    """An axis, counted from the front."""
    axis = scalar(operand, "the axis")
    return None if axis is None else shapes.normalize_axis(axis, rank)


def vector(operand: Spec, what: str, length: int | None = None) -> Dims:
    """The integers in an operand that decides a shape. There must be `length`, if that is given."""
    shown = shapes.show(operand.shape)
    require(len(operand.shape or ()) <= 1, f"{what} must be a vector, but has shape {shown}")
    if length is not None and not _has_count(operand):
        return (None,) * length
    values = operand.sizes()
    require(length in (None, len(values)), f"{what} must have {length} elements, not {len(values)}")
    return values


def none_below(least: int, values: Dims) -> bool:
    """Return whether each of the values is unknown, or at least `least`."""
    return all(n is None or n >= least for n in values)


def negated(size: Dim) -> Dim:
    """Return `-size`, or None if the size is unknown."""
    return None if size is None else -size


def counts(operand: Spec, what: str, length: int | None = None) -> Dims:
    """A `vector` in which nothing may be negative."""
    values = vector(operand, what, length)
    require(none_below(0, values), f"{what} {shapes.show(values)} is negative")
    return values


def pairs(operand: Spec, what: str, length: int | None) -> list[Dims]:
    """The (before, after) rows of paddings or crops."""
    rows, columns = operand.with_rank(2, what)
    require(
        shapes.compatible((rows, columns), (length, 2)),
        f"{what} must have shape {shapes.show((length, 2))}, not {shapes.show(operand.shape)}",
    )
    if length is not None and not _has_count(operand):
        return [(None, None)] * length
    values = operand.sizes()
    require(none_below(0, values), f"{what} {shapes.show(values)} is negative")
    return [values[i : i + 2] for i in range(0, len(values), 2)]


def rank_if_known(operand: Spec) -> int | None:
    return None if operand.shape is None else operand.rank


def with_size(dims: Dims, axis: int, *sizes: Dim) -> Dims:
    """`dims` with `sizes` in place of one axis."""
    return (*dims[:axis], *sizes, *dims[axis + 1 :])


def concrete(shape: Shape) -> tuple[int, ...]:
    """What a shape rule gives while a run is planned, when every size is known."""
    return cast(tuple[int, ...], shape)


def integers(value: NDArray) -> list[int]:
    """The elements of a value rule's operand. One that is unknown or symbolic ends the rule."""
    if holds_size([*value.flat]):
        raise NotKnown
    return [int(element) for element in value.flat]


def known_part(x: Spec, key: tuple[Any, ...]) -> NDArray | None:
    """For a value rule, what is known of `x[key]`, where `key` holds a slice for each axis.

    A slice with a symbolic bound takes other elements in each run, so then nothing is known.
    """
    if x.known is None or holds_size([(part.start, part.stop, part.step) for part in key]):
        return None
    index: Any = (*key, ...)
    return np.asarray(x.known[index])


def constant_of_sizes(sizes: Any, dtype: npt.DTypeLike) -> Array:
    """Return an integer array of one size or of a sequence of them, which may be symbolic."""
    dtype = np.dtype(dtype)
    known = partly_known(np.array(sizes, object), dtype)
    assert known is not None
    return p.constant(known, dtype)


def along(axis: int, key: slice | int) -> tuple[slice | int, ...]:
    """The index that applies `key` to one axis."""
    return (*[slice(None)] * axis, key)


def check_value(operand: Array, holds: Callable[[Any], Any], describe: Callable[..., str]) -> None:
    """Fail the run unless `holds(operand)`, which is settled at once if the value is known."""
    if not (operand.is_known or operand.is_sized):
        check(holds(operand), describe, operand)
    elif not np.all(holds(operand.known)):
        raise InvalidValueError(describe(operand.value()))
