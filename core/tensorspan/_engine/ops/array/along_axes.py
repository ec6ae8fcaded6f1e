"""Ops that cut or extend a tensor along a list of axes, and leave its other axes alone."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, reduce
from tensorspan._engine.ops.array.operands import along, known_part, vector
from tensorspan._engine.ops.array.rank_dependent import distinct_axes
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Dims, Shape
from tensorspan.backend.spec import NotKnown, Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray
from tensorspan.errors import require

# As in onnxruntime, the largest integers mean "to the end" even for a slice that runs backward.
_OPEN_ENDS = (2**31 - 1, 2**63 - 1)


def _gradient_of_copies(op: Op, x: Tensor, grad: Tensor, *others: Any) -> Tensor:
    """The gradient of an op that only copies elements of `x`.

    Applied to the positions of the elements, the op tells where each of its results came from.
    """
    shape, size = array.shape(x, out_type=dtypes.int64), array.size(x, out_type=dtypes.int64)
    sources = op(array.reshape(array.range(size), shape), *others)
    return array.reshape(reduce.unsorted_segment_sum(grad, sources, size), shape)


def _listed_or_first(axes: Spec, count: int, rank: int) -> list[int]:
    listed = distinct_axes(axes, rank) or [shapes.normalize_axis(i, rank) for i in range(count)]
    require(len(listed) == count, f"there are {len(listed)} axes, but bounds for {count}")
    return listed


@register
class SliceAxes(Op):
    """A slice along each of `axes`, with bounds that are clamped into range.

    Empty `axes` means the first axes, and empty `steps` means steps of 1.
    """

    signature = "input: T, starts: Ts=index, ends: Te=index, axes: Ta=index, steps: Tp=index -> T"

    def _slices(self, x: Spec, *bounds: Spec) -> list[slice | None]:
        """The slice of each axis of `x`, or None where it is not known yet."""
        starts, ends = vector(bounds[0], "the starts"), vector(bounds[1], "the ends")
        steps = vector(bounds[3], "the steps") or (1,) * len(starts)
        require(len(starts) == len(ends) == len(steps), "the bounds must have the same length")
        require(0 not in steps, "a step must not be 0")
        axes = _listed_or_first(bounds[2], len(starts), x.rank)
        slices: list[slice | None] = [slice(None)] * x.rank
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
            size = x.dims[axis]
            if size is None or start is None or end is None or step is None:
                slices[axis] = None
            else:
                # Python takes nothing if a backward slice starts before the first element.
                first = start if start >= 0 else max(start, -size)
                slices[axis] = slice(first, None if end in _OPEN_ENDS else end, step)
        return slices

    def infer(self, x: Spec, *bounds: Spec) -> Shape:
        try:
            slices = self._slices(x, *bounds)
        except NotKnown:
            return (None,) * x.rank
        return tuple(
            None if size is None or part is None else shapes.span(size, part).length
            for size, part in zip(x.dims, slices, strict=True)
        )

    def fold_specs(self, x: Spec, *bounds: Spec) -> NDArray | None:
        slices = self._slices(x, *bounds)
        return None if None in slices else known_part(x, tuple(slices))

    def lower(self, x: Array, *bounds: Array) -> Array:
        return x[tuple(self._slices(x, *bounds))]

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return _gradient_of_copies(self, op.inputs[0], grad, *op.inputs[1:])


@register
class PadAxes(Op):
    """A border along each of `axes`, or along every axis if that is empty.

    `pads` holds all the widths before, then all the widths after. A negative width crops. `mode` is
    constant, edge, reflect or wrap, as in numpy, and only the first of these uses `value`.
    """

    signature = "input: T, pads: Tpads=index, value: T, axes: Taxes=index -> T"
    mode: str = "constant"

    def _widths(self, x: Spec, pads: Spec, axes: Spec) -> list[Dims]:
        listed = distinct_axes(axes, x.rank) or list(range(x.rank))
        flat = vector(pads, "the pads", 2 * len(listed))
        widths = {axis: flat[i :: len(listed)] for i, axis in enumerate(listed)}
        return [widths.get(axis, (0, 0)) for axis in range(x.rank)]

    def infer(self, x: Spec, pads: Spec, value: Spec, axes: Spec) -> Shape:
        modes = ("constant", "edge", "reflect", "wrap")
        require(self.mode in modes, f"the mode must be one of {modes}, not {self.mode!r}")
        try:
            widths = self._widths(x, pads, axes)
        except NotKnown:
            return (None,) * x.rank
        dims = tuple(shapes.total([n, *pair]) for n, pair in zip(x.dims, widths, strict=True))
        require(all((size or 0) >= 0 for size in dims), "the pads crop more than there is")
        return dims

    def lower(self, x: Array, pads: Array, value: Array, axes: Array) -> Array:
        widths: Any = self._widths(x, pads, axes)
        if self.mode == "constant":
            x = p.pad(x, [[max(width, 0) for width in pair] for pair in widths], value)
        for axis, (before, after) in enumerate(widths):
            front, back = (-width if width < 0 else 0 for width in (before, after))
            x = x[along(axis, slice(front, max(x.shape[axis] - back, 0)))]
            if self.mode != "constant" and (before > 0 or after > 0):
                x = self._repeated(x, axis, max(before, 0), max(after, 0))
        return x

    def _repeated(self, x: Array, axis: int, before: int, after: int) -> Array:
        """Extend one axis with copies of its own elements, as the mode says."""
        size = x.shape[axis]
        mode: Any = self.mode
        require(size, f"axis {axis} has no elements to repeat")

        def sources(size: int, before: int, after: int) -> Any:
            return np.pad(np.arange(size), (before, after), mode)

        table = p.table(sources, (size, before, after), [before + size + after], np.int32)
        return p.gather(x, table, axis)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        x, pads, value, axes = op.inputs
        is_border = self(array.zeros_like(x), pads, array.ones_like(value), axes)
        for_value = array.reshape(reduce.reduce_sum(grad * is_border), array.shape(value))
        # A segment sum drops the position -1, which marks the border.
        return [_gradient_of_copies(self, x, grad, pads, -1, axes), None, for_value]
