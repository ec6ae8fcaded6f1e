"""Reshapes whose result follows from the input's rank or sizes, which only a plan may know."""

from __future__ import annotations

import numpy as np

from tensorspan._engine.graph.registry import register
from tensorspan._engine.ops.array.operands import vector
from tensorspan._engine.ops.array.reshaping import Reshape, _Reshaping
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import NotKnown, Spec, partly_known
from tensorspan.errors import require


def distinct_axes(axes: Spec, rank: int) -> list[int]:
    """Read an operand that lists axes, and count each from the front."""
    listed = vector(axes, "the axes")
    found = [shapes.normalize_axis(axis, rank) for axis in listed if axis is not None]
    if len(found) < len(listed):
        raise NotKnown(axes)
    require(len(set(found)) == len(found), f"{shapes.show(listed)} names an axis twice")
    return found


@register
class ReshapeKeepingSizes(Reshape):
    """A `Reshape` in which a size of 0 stands for the input's size on that axis."""

    def infer(self, x: Spec, *others: Spec) -> Shape:
        asked = list(vector(others[0], "the shape"))
        for axis in (axis for axis, size in enumerate(asked) if size == 0):
            require(x.shape is None or axis < x.rank, f"the input has no axis {axis} to keep")
            asked[axis] = None if x.shape is None else x.shape[axis]
        dtype = others[0].dtype
        sizes = partly_known(np.array(asked, object), dtype)
        return super().infer(x, Spec(dtype, (len(asked),), sizes))


@register
class InsertAxes(_Reshaping):
    """The input with new axes of size 1. `axes` gives their places in the result."""

    signature = "input: T, axes: Tidx=index -> T"

    def infer(self, x: Spec, *others: Spec) -> Shape:
        listed = vector(others[0], "the axes")
        rank = x.rank + len(listed)
        if None in listed:
            return (None,) * rank
        added, sizes = distinct_axes(others[0], rank), iter(x.dims)
        return tuple(1 if axis in added else next(sizes) for axis in range(rank))


@register
class RemoveAxes(_Reshaping):
    """The input without the listed axes, each of which must have size 1."""

    signature = "input: T, axes: Tidx=index -> T"

    def infer(self, x: Spec, *others: Spec) -> Shape:
        listed = vector(others[0], "the axes")
        if None in listed:
            return (None,) * (x.rank - len(listed))
        removed = distinct_axes(others[0], x.rank)
        for axis in removed:
            size = x.dims[axis]
            require(size in (1, None), f"cannot squeeze axis {axis}, whose size is {size}, not 1")
        return tuple(size for axis, size in enumerate(x.dims) if axis not in removed)


@register
class FlattenToMatrix(_Reshaping):
    """A matrix whose rows are the axes before `axis`, and whose columns are the other axes."""

    signature = "input: T -> T"
    axis: int

    def infer(self, x: Spec, *others: Spec) -> Shape:
        if x.shape is None:
            return (None, None)
        require(abs(self.axis) <= x.rank, f"axis {self.axis} is past the rank, {x.rank}")
        return shapes.product(x.dims[: self.axis]), shapes.product(x.dims[self.axis :])
