"""The distinct slices of a tensor along an axis."""

from __future__ import annotations

import numpy as np

from tensorspan._engine.graph.op import HostOp
from tensorspan._engine.graph.registry import register
from tensorspan._engine.ops.array.operands import with_size
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.dtypes import NDArray


@register
class UniqueSlices(HostOp):
    """The distinct slices along `axis`, in sorted order or else in order of appearance.

    With them come the place where each first appears, which of them each slice of the input is,
    and how often each appears.
    """

    signature = "x: T -> y: T, first: int64, which: int64, counts: int64"
    differentiable = False
    axis: int
    sorted: bool

    def infer(self, x: Spec) -> list[Shape]:
        if x.shape is None:
            return [None, (None,), (None,), (None,)]
        axis = shapes.normalize_axis(self.axis, x.rank)
        return [with_size(x.dims, axis, None), (None,), (x.dims[axis],), (None,)]

    def run(self, x: NDArray) -> list[NDArray]:
        # numpy cannot compare slices of strings, so each string is replaced by its rank.
        keys = np.unique(x, return_inverse=True)[1].reshape(x.shape) if x.dtype == object else x
        _, first, which, counts = np.unique(keys, True, True, True, axis=self.axis)
        if not self.sorted:
            order = np.argsort(first)
            first, which, counts = first[order], np.argsort(order)[which], counts[order]
        numbers = (each.astype(np.int64).ravel() for each in (first, which, counts))
        return [np.take(x, first, self.axis), *numbers]
