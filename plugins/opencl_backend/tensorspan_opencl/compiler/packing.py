"""Lets a CPU's matmul read constant weights from a copy that lies in the order of their use.

Such a *packed* copy is a further input of the lowered program. The host makes it once, and
`runtime.packed_weights` keeps it for as long as the weights' own buffer lives.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorspan.backend import Array, Attributes
from tensorspan.backend.sizes import holds_size
from tensorspan_opencl.schedules.lanes import Lanes


@dataclass(frozen=True)
class Packing:
    """The way from a constant to its packed copy, which is [vectors, depth, width]."""

    views: tuple[tuple[str, tuple[int, ...]], ...]
    """The numpy methods, each with its argument, that make a [depth, columns] matrix of it."""
    width: int

    def apply(self, weights: NDArray[Any]) -> NDArray[Any]:
        """Return the packed copy. As in `Lanes`, the last vector ends with the last column."""
        for method, argument in self.views:
            weights = getattr(weights, method)(argument)
        (depth, columns), width = weights.shape, self.width
        packed = np.empty((-(-columns // width), depth, width), weights.dtype)
        whole = weights[:, : columns - columns % width].reshape(depth, -1, width)
        packed[: columns // width], packed[-1] = whole.swapaxes(0, 1), weights[:, -width:]
        return packed


def constant_input(dtype: Any, shape: tuple[int, ...], position: int) -> Array:
    """Make the array for a program's constant input, which `packed` can then recognise."""
    return Array(dtype, shape, attrs=Attributes(position=position))


def packed(matrix: Array, columns: Lanes) -> Array | None:
    """Return `matrix` as a view of a packed copy, or None if it is not a view of a constant.

    The result has the vectors of `columns` side by side, so it repeats columns if they overlap.
    """
    views, source = [], matrix
    while source.op in ("reshape", "transpose") and not holds_size(source.shape):
        views.append(
            (source.op, source.attrs["axes"] if source.op == "transpose" else source.shape)
        )
        source = source.operands[0]
    if source.op is not None or "position" not in source.attrs or holds_size(source.shape):
        return None
    depth, packing = matrix.shape[0], Packing(tuple(reversed(views)), columns.width)
    attrs = Attributes(copy_of=source.attrs["position"], packing=packing)
    copy = Array(matrix.dtype, (columns.steps, depth, columns.width), attrs=attrs)
    return copy.transpose([1, 0, 2]).reshape([depth, columns.steps * columns.width])
