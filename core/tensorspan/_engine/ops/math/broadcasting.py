"""Undoing a broadcast, as the gradient of every broadcasting op must."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, reduce
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Dims, Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray


@register
class BroadcastGradientArgs(Op):
    """For each of two shapes, the axes of their broadcast that its gradient is summed over."""

    signature = "s0: T=index, s1: T -> r0: T, r1: T"
    differentiable = False

    def infer(self, first: Spec, second: Spec) -> list[Shape]:
        lengths = first.with_rank(1, "a shape") + second.with_rank(1, "a shape")
        if None in lengths or None in first.sizes() + second.sizes():
            return [(None,), (None,)]
        return [axes.shape for axes in self._axes(first.sizes(), second.sizes())]

    def fold_specs(self, first: Spec, second: Spec) -> list[NDArray]:
        return self._axes(first.ints(), second.ints())

    def lower(self, first: Array, second: Array) -> Sequence[Array]:
        return [p.constant(x.astype(first.dtype)) for x in self._axes(first.ints(), second.ints())]

    @staticmethod
    def _axes(first: Dims, second: Dims) -> list[NDArray]:
        if len(first) == len(second) and first == second:
            return [np.zeros(0, int), np.zeros(0, int)]
        rank = len(shapes.broadcast(first, second))
        padded = [(1,) * (rank - len(dims)) + dims for dims in (first, second)]
        return [np.flatnonzero([size == 1 for size in dims]) for dims in padded]


def unbroadcast(grad: Tensor, x: Tensor, against: Shape = None) -> Tensor:
    """`grad` summed down to the shape of `x`, which was broadcast against the shape `against`."""
    dims = x.spec.shape
    against = grad.spec.shape if against is None else against
    if dims == () and against != ():
        return reduce.reduce_sum(grad)
    if dims is None or against is None or _stretch_is_open(dims, against):
        if against == ():
            return grad
        shape = array.shape(x)
        axes = BroadcastGradientArgs()(shape, array.shape(grad))
        return array.reshape(reduce.reduce_sum(grad, axes), shape)

    x.graph._root.built_in_shapes.add(x)
    added = max(len(against) - len(dims), 0)
    stretched = [
        added + len(dims) + i
        for i in range(-min(len(dims), len(against)), 0)
        if dims[i] == 1 and against[i] != 1
    ]
    leading = list(range(added))
    if not stretched:
        return reduce.reduce_sum(grad, leading) if leading else grad
    total = reduce.reduce_sum(grad, leading + stretched, keepdims=True)
    return array.squeeze(total, leading) if leading else total


def _stretch_is_open(dims: Dims, against: Dims) -> bool:
    """Whether an axis of unknown size may turn out to be 1, and so be stretched."""
    return any(
        size is None and other != 1 for size, other in zip(dims[::-1], against[::-1], strict=False)
    )
