"""Scatters that keep the largest value, the smallest, or the product."""

from __future__ import annotations

import numpy as np

from tensorspan._engine.graph.op import HostOp
from tensorspan._engine.graph.registry import register
from tensorspan._engine.ops.array.scattering import _TensorScatter, check_updates
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray
from tensorspan.errors import require


@register
class ScatterExtreme(_TensorScatter):
    """A tensor in which the slices at `indices` keep the largest, or smallest, value given."""

    signature = "tensor: T=plain, indices: Tindices=index, updates: T -> T"
    largest: bool

    def lower(self, x: Array, indices: Array, updates: Array) -> Array:
        return self.scattered(x, indices, updates, "max" if self.largest else "min")


@register
class ScatterProduct(HostOp):
    """A tensor whose slices at `indices` are multiplied by `updates`. No program op does that."""

    signature = "tensor: T=plain, indices: Tindices=index, updates: T -> T"

    def infer(self, x: Spec, indices: Spec, updates: Spec) -> Shape:
        check_updates(x.shape, indices, updates)
        return x.shape

    def run(self, x: NDArray, indices: NDArray, updates: NDArray) -> NDArray:
        is_inside = (indices >= 0) & (indices < x.shape[: indices.shape[-1]])
        require(is_inside.all(), f"an index is outside the shape {list(x.shape)}")
        product = x.copy()
        with np.errstate(all="ignore"):
            np.multiply.at(product, tuple(np.moveaxis(indices, -1, 0)), updates)
        return product
