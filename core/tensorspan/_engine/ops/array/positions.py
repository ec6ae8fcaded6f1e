"""Ops that turn indices, which may count from the end, into those that `Gather` takes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.registry import register
from tensorspan._engine.ops.array.operands import constant_of_sizes, with_size
from tensorspan._engine.ops.checks import check_indices
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.sizes import holds_size
from tensorspan.backend.spec import NotKnown, Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray
from tensorspan.errors import require


@register
class IndicesFromFront(Op):
    """Indices into `axis` of `data`, with each negative one counted from the front instead.

    With `are_coordinates`, the last axis of the indices runs over the axes from `axis` on.
    An index that is out of range stays as it is, so that the op that uses it can report it.
    """

    signature = "indices: Tindices=index, data: T -> Tindices"
    differentiable = False
    axis: int = 0
    are_coordinates: bool = False

    def _sizes(self, indices: Spec, data: Spec) -> NDArray:
        axis = shapes.normalize_axis(self.axis, data.rank)
        count = indices.dims[-1] if self.are_coordinates and indices.rank else 1
        sizes = data.dims[axis : axis + (count or 0)]
        if count is None or None in sizes:
            raise NotKnown(data)
        require(len(sizes) == count, f"{count} coordinates are too many for rank {data.rank}")
        return np.array(
            sizes if count != 1 else sizes[0], object if holds_size(sizes) else indices.dtype
        )

    def infer(self, indices: Spec, data: Spec) -> Shape:
        return indices.shape

    def fold_specs(self, indices: Spec, data: Spec) -> NDArray:
        sizes = self._sizes(indices, data)
        values: Any = indices.known if indices.is_sized else indices.value()
        if (values >= 0).all():
            return np.asarray(values)
        return np.asarray(np.where((values < 0) & (values >= -sizes), values + sizes, values))

    def lower(self, indices: Array, data: Array) -> Array:
        sizes = constant_of_sizes(self._sizes(indices, data), indices.dtype)
        if indices.is_known and (sizes.is_known or (indices.value() >= 0).all()):
            return p.constant(self.fold_specs(indices, data))
        return p.select((indices < 0) & (indices >= -sizes), indices + sizes, indices)


@register
class ElementPositions(Op):
    """The position in the flattened `data` of the element that each index names.

    That element has the index's own coordinates, except along `axis`, where it has its value.
    """

    signature = "indices: Tindices=index, data: T -> int64"
    differentiable = False
    axis: int = 0

    def infer(self, indices: Spec, data: Spec) -> Shape:
        if indices.shape is not None and data.shape is not None:
            axis = shapes.normalize_axis(self.axis, data.rank)
            ours = with_size(indices.with_rank(data.rank, "the indices"), axis)
            pairs: Any = zip(ours, with_size(data.dims, axis), strict=True)
            fits = all(None in pair or pair[0] <= pair[1] for pair in pairs)
            require(fits, f"the indices may be larger than the data only along axis {axis}")
        return indices.shape

    def lower(self, indices: Array, data: Array) -> Array:
        chosen = self.axis % data.rank
        size = data.shape[chosen]
        check_indices(indices, size, lowest=-size)
        wide = indices.astype(np.int64)
        positions = p.select(wide < 0, wide + size, wide) * math.prod(data.shape[chosen + 1 :])
        for axis, count in enumerate(indices.shape):
            if axis != chosen and count > 1:
                later = data.shape[axis + 1 :]
                offsets = p.iota(count, np.int64) * math.prod(later)
                positions += offsets.reshape([count, *[1] * len(later)])
        return positions
