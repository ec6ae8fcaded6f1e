"""Ops that put a border around a tensor."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array
from tensorspan._engine.ops.array.operands import (
    along,
    concrete,
    integers,
    negated,
    pairs,
    rank_if_known,
)
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Dims, Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray
from tensorspan.errors import require

__all__ = ["pad"]


def _dims_and_widths(x: Spec, paddings: Spec) -> list[tuple[int | None, Dims]]:
    widths = pairs(paddings, "paddings", rank_if_known(x))
    return list(zip(x.with_rank(len(widths), "the input"), widths, strict=True))


def _widths(paddings: Array) -> list[tuple[int, ...]]:
    return [concrete(pair) for pair in pairs(paddings, "paddings", None)]


@register
class Pad(Op):
    signature = "input: T, paddings: Tpaddings=index -> T"

    def infer(self, x: Spec, paddings: Spec, *filler: Spec) -> Shape:
        for value in filler:
            value.with_rank(0, "constant_values")
        return tuple(shapes.total([size, *pair]) for size, pair in _dims_and_widths(x, paddings))

    def fold(self, x: NDArray, paddings: NDArray, filler: Any = 0) -> NDArray:
        widths = np.reshape(integers(paddings), (-1, 2))
        return np.pad(x, widths, constant_values=integers(np.asarray(filler))[0]) if x.ndim else x

    def lower(self, x: Array, paddings: Array, *filler: Array) -> Array:
        return p.pad(x, _widths(paddings), *filler[:1])  # type: ignore[arg-type]

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        x, paddings = op.inputs[:2]
        return array.slice(grad, paddings[:, 0], array.shape(x, out_type=paddings.dtype))


@register
class PadV2(Pad):
    signature = "input: T, paddings: Tpaddings=index, constant_values: T -> T"


class _Mirroring(Op):
    signature = "input: T, paddings: Tpaddings=index -> T"
    mode: str

    @property
    def _skipped(self) -> int:
        """How many elements at each edge are not repeated."""
        modes = ("SYMMETRIC", "REFLECT")
        require(self.mode in modes, f"the mode must be one of {modes}, not {self.mode!r}")
        return modes.index(self.mode)

    def _check_fit(self, size: int | None, widths: Dims) -> None:
        for width in widths:
            require(
                size is None or width is None or width <= max(size - self._skipped, 0),
                f"an axis of size {size} is too short for a {self.mode} padding of {width}",
            )


def _flipped(x: Array, axis: int, start: int, count: int) -> Array:
    return x[along(axis, slice(start, start + count))][along(axis, slice(None, None, -1))]


@register
class MirrorPad(_Mirroring):
    def infer(self, x: Spec, paddings: Spec) -> Shape:
        axes = _dims_and_widths(x, paddings)
        for size, widths in axes:
            self._check_fit(size, widths)
        return tuple(shapes.total([size, *widths]) for size, widths in axes)

    def lower(self, x: Array, paddings: Array) -> Array:
        for axis, (before, after) in enumerate(_widths(paddings)):
            front = _flipped(x, axis, self._skipped, before)
            back = _flipped(x, axis, x.shape[axis] - self._skipped - after, after)
            x = p.concat([front, x, back], axis)
        return x

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return MirrorPadGrad(mode=self.mode)(grad, op.inputs[1])


@register
class MirrorPadGrad(_Mirroring):
    def infer(self, grad: Spec, paddings: Spec) -> Shape:
        dims = []
        for padded, widths in _dims_and_widths(grad, paddings):
            size = shapes.total([padded, *(negated(width) for width in widths)])
            require((size or 0) >= 0, f"a size of {padded} is less than its padding")
            self._check_fit(size, widths)
            dims.append(size)
        return tuple(dims)

    def lower(self, grad: Array, paddings: Array) -> Array:
        for axis, (before, after) in enumerate(_widths(paddings)):
            size = grad.shape[axis] - before - after
            total = grad[along(axis, slice(before, before + size))]
            for source, count, target in (
                (0, before, self._skipped),
                (before + size, after, size - self._skipped - after),
            ):
                if count:
                    widths = [(0, 0)] * grad.rank
                    widths[axis] = (target, size - target - count)
                    total += p.pad(_flipped(grad, axis, source, count), widths)
            grad = total
        return grad

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return MirrorPad(mode=self.mode)(grad, op.inputs[1])


def pad(
    tensor: Any,
    paddings: Any,
    mode: str = "CONSTANT",
    name: str | None = None,
    constant_values: Any = 0,
) -> Tensor:
    """Add a border to `tensor`; `paddings[i]` counts the elements before and after along axis i.

    In the mode "CONSTANT" the border holds `constant_values`. "REFLECT" mirrors the tensor without
    repeating its edge, and "SYMMETRIC" mirrors it with the edge.
    """
    mode, modes = mode.upper(), ("CONSTANT", "REFLECT", "SYMMETRIC")
    require(mode in modes, f"the mode must be one of {modes}, not {mode!r}")
    if mode != "CONSTANT":
        return MirrorPad(mode=mode)(tensor, paddings, name=name)
    if isinstance(constant_values, int | float) and constant_values == 0:
        return Pad()(tensor, paddings, name=name)
    return PadV2()(tensor, paddings, constant_values, name=name)
