"""Scatters that keep the largest value, the smallest, or the product."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from tensorspan._engine.graph.op import HostOp
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import math
from tensorspan._engine.ops.array.scattering import TensorScatterAdd, _TensorScatter, check_updates
from tensorspan.backend.primitives import Combine
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.dtypes import NDArray
from tensorspan.errors import require


@register
class TensorScatterMax(_TensorScatter):
    """A tensor in which the slices at `indices` keep the largest value given."""

    signature = "tensor: T=plain, indices: Tindices=index, updates: T -> T"
    combine: ClassVar[Combine] = "max"

    def gradient(self, op: Operation, grad: Tensor) -> tuple[Tensor, None, Tensor]:
        """The values that tie for a place share its gradient equally."""
        (x, indices, updates), y = op.inputs, op.outputs[0]
        kept = math.cast(math.equal(x, y), grad.dtype)
        won = math.cast(math.equal(updates, self.updates_gradient(y, indices)), grad.dtype)
        ties = TensorScatterAdd(bad_indices_policy=self.bad_indices_policy)(kept, indices, won)
        share = grad / ties
        return share * kept, None, self.updates_gradient(share, indices) * won


@register
class TensorScatterMin(TensorScatterMax):
    combine = "min"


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
