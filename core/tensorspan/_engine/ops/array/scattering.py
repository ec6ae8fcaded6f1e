"""Ops that write into a tensor at indices."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import IndexedSlices, Tensor
from tensorspan._engine.graph.upward import upward
from tensorspan._engine.ops import array, math
from tensorspan._engine.ops.array.gathering import AtCoordinates
from tensorspan._engine.ops.array.operands import counts
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.errors import InvalidValueError, require

__all__ = [
    "scatter_nd",
    "tensor_scatter_add",
    "tensor_scatter_nd_add",
    "tensor_scatter_nd_sub",
    "tensor_scatter_nd_update",
    "tensor_scatter_sub",
    "tensor_scatter_update",
]


def check_updates(target: Shape, indices: Spec, updates: Spec) -> None:
    """Refuse updates that are not one slice of the target for each set of coordinates."""
    if target is None or indices.shape is None:
        return
    require(target and indices.rank, "the target and the indices must have rank 1 or more")
    *outer, depth = indices.dims
    if depth is None:
        return
    require(depth <= len(target), f"{depth} coordinates are too many for rank {len(target)}")
    wanted = (*outer, *target[depth:])
    require(
        shapes.compatible(wanted, updates.shape),
        f"the updates must have shape {shapes.show(wanted)}, not {shapes.show(updates.shape)}",
    )


class _Scatter(AtCoordinates):
    """An op that gives a tensor with updates written into it."""

    def scattered(self, x: Array, indices: Array, updates: Array, combine: p.Combine) -> Array:
        """`x` with `updates` combined into it at the coordinates `indices`."""
        if x.dtype == bool and combine != "set":
            counted = self.scattered(x.astype(np.int32), indices, updates.astype(np.int32), combine)
            return counted.astype(bool)
        return p.scatter(*self.as_rows(x, indices), updates, combine).reshape(x.shape)

    def updates_gradient(self, grad: Tensor, indices: Tensor) -> Tensor:
        """The part of `grad` at which each update was written."""
        return array.gather_nd(grad, indices, bad_indices_policy=self.bad_indices_policy)


@register
class ScatterNd(_Scatter):
    signature = "indices: Tindices=index, updates: T, shape: Tindices -> T"

    def infer(self, indices: Spec, updates: Spec, shape: Spec) -> Shape:
        target = counts(shape, "the shape")
        check_updates(target, indices, updates)
        return target

    def lower(self, indices: Array, updates: Array, shape: Array) -> Array:
        return self.scattered(p.full(shape.ints(), 0, updates.dtype), indices, updates, "add")

    def gradient(self, op: Operation, grad: Tensor) -> tuple[None, Tensor]:
        return None, self.updates_gradient(grad, op.inputs[0])


def scatter_nd(
    indices: Any,
    updates: Any,
    shape: Any,
    name: str | None = None,
    *,
    bad_indices_policy: str | None = "",
) -> Tensor:
    """Return zeros of `shape`, with `updates` added at the coordinates in `indices`.

    The coordinates are read as in `gather_nd`. Updates to the same place add up.
    """
    return ScatterNd(bad_indices_policy=bad_indices_policy or None)(
        indices, updates, shape, name=name
    )


def _densify(slices: IndexedSlices) -> Tensor:
    if slices.dense_shape is None:
        raise InvalidValueError(f"{slices} has no dense_shape, so it cannot become a tensor")
    coordinates = array.expand_dims(slices.indices, -1)
    return scatter_nd(coordinates, slices.values, math.cast(slices.dense_shape, coordinates.dtype))


class _TensorScatter(_Scatter):
    signature = "tensor: T, indices: Tindices=index, updates: T -> T"
    combine: ClassVar[p.Combine]

    def infer(self, x: Spec, indices: Spec, updates: Spec) -> Shape:
        check_updates(x.shape, indices, updates)
        return x.shape

    def lower(self, x: Array, indices: Array, updates: Array) -> Array:
        return self.scattered(x, indices, updates, self.combine)


@register
class TensorScatterUpdate(_TensorScatter):
    combine = "set"

    def gradient(self, op: Operation, grad: Tensor) -> tuple[Tensor, None, Tensor]:
        _, indices, updates = op.inputs
        return (
            self(grad, indices, array.zeros_like(updates)),
            None,
            self.updates_gradient(grad, indices),
        )


@register
class TensorScatterAdd(_TensorScatter):
    combine = "add"

    def gradient(self, op: Operation, grad: Tensor) -> tuple[Tensor, None, Tensor]:
        return grad, None, self.updates_gradient(grad, op.inputs[1])


@register
class TensorScatterSub(_TensorScatter):
    def lower(self, x: Array, indices: Array, updates: Array) -> Array:
        return self.scattered(x, indices, -updates, "add")

    def gradient(self, op: Operation, grad: Tensor) -> tuple[Tensor, None, Tensor]:
        return grad, None, -self.updates_gradient(grad, op.inputs[1])


def tensor_scatter_nd_update(
    tensor: Any,
    indices: Any,
    updates: Any,
    name: str | None = None,
    *,
    bad_indices_policy: str | None = "",
) -> Tensor:
    """Return a copy of `tensor` with `updates` written at the coordinates in `indices`."""
    return TensorScatterUpdate(bad_indices_policy=bad_indices_policy or None)(
        tensor, indices, updates, name=name
    )


def tensor_scatter_nd_add(
    tensor: Any,
    indices: Any,
    updates: Any,
    name: str | None = None,
    *,
    bad_indices_policy: str | None = "",
) -> Tensor:
    """Return a copy of `tensor` with `updates` added at the coordinates in `indices`."""
    return TensorScatterAdd(bad_indices_policy=bad_indices_policy or None)(
        tensor, indices, updates, name=name
    )


def tensor_scatter_nd_sub(
    tensor: Any,
    indices: Any,
    updates: Any,
    name: str | None = None,
    *,
    bad_indices_policy: str | None = "",
) -> Tensor:
    """Return a copy of `tensor` with `updates` subtracted at the coordinates in `indices`."""
    return TensorScatterSub(bad_indices_policy=bad_indices_policy or None)(
        tensor, indices, updates, name=name
    )


tensor_scatter_add = tensor_scatter_nd_add
tensor_scatter_sub = tensor_scatter_nd_sub
tensor_scatter_update = tensor_scatter_nd_update

upward.densify = _densify
