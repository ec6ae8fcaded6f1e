"""Ops that read a tensor at indices."""

from __future__ import annotations

import math as pymath
from typing import Any

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.op import Gradient, Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import IndexedSlices, Tensor
from tensorspan._engine.ops import array, math, reduce
from tensorspan._engine.ops.array.operands import (
    axis_of,
    check_value,
    concrete,
    constant_of_sizes,
    integers,
)
from tensorspan._engine.ops.checks import check, check_indices, first_position
from tensorspan._engine.ops.sources import convert_to_tensor, static_value
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray
from tensorspan.errors import require

__all__ = ["batch_gather", "gather", "gather_nd"]


def _index_dtype(size: int) -> Any:
    return np.int32 if size < 2**31 else np.int64


@register
class Gather(Op):
    inert_attributes = frozenset({"validate_indices"})
    signature = "params: Tparams, indices: Tindices=index -> Tparams"

    def _batch_axes(self, indices: Spec) -> int:
        count: int = self.attrs.get("batch_dims", 0)
        require(abs(count) <= indices.rank, f"batch_dims is {count}, past the rank of the indices")
        return count + indices.rank if count < 0 else count

    def _axis(self, params: Spec, indices: Spec, *given: Spec) -> int | None:
        require(params.rank, "a scalar cannot be gathered from")
        axis, batch = axis_of(given[0], params.rank) if given else 0, self._batch_axes(indices)
        require(axis is None or axis >= batch, f"axis {axis} is one of the {batch} batch axes")
        return axis

    def infer(self, params: Spec, indices: Spec, *given: Spec) -> Shape:
        axis, batch = self._axis(params, indices, *given), self._batch_axes(indices)
        if axis is None:
            return (None,) * (params.rank + indices.rank - 1 - batch)
        shared = shapes.merge(params.dims[:batch], indices.dims[:batch]) or ()
        return (*shared, *params.dims[batch:axis], *indices.dims[batch:], *params.dims[axis + 1 :])

    def fold(self, params: NDArray, indices: NDArray, axis: Any = 0) -> NDArray | None:
        positions = np.array(integers(indices), np.int64).reshape(indices.shape)
        if self.attrs.get("batch_dims") or (positions < 0).any():
            return None
        return np.asarray(np.take(params, positions, integers(np.asarray(axis))[0]))

    def lower(self, params: Array, indices: Array, *given: Array) -> Array:
        shape = concrete(self.infer(params, indices, *given))
        axis, batch = self._axis(params, indices, *given) or 0, self._batch_axes(indices)
        if 0 in shape:
            return p.full(shape, 0, params.dtype)
        size = params.shape[axis]
        check_indices(indices, size)
        if not batch:
            return p.gather(params, indices, axis)
        batches, lines = pymath.prod(params.shape[:batch]), pymath.prod(params.shape[:axis])
        dtype = _index_dtype(lines * size)
        first = (p.iota(lines, dtype) * size).reshape([batches, lines // batches, 1])
        rows = first + indices.astype(dtype).reshape([batches, 1, indices.size // batches])
        table = params.reshape([lines * size, *params.shape[axis + 1 :]])
        return p.gather(table, rows).reshape(shape)

    def gradient(self, op: Operation, grad: Tensor) -> Gradient:
        params, indices, *given = op.inputs
        axis: Any = 0
        if given:
            value = static_value(given[0])
            axis = math.cast(given[0], dtypes.int32) if value is None else value.item()
        if params.spec.shape is not None and isinstance(axis, int):
            axis %= params.spec.rank
        batch = self.attrs.get("batch_dims", 0)
        if isinstance(axis, int) and axis == 0:
            return _sparse_gradient(params, indices, grad)
        batch = batch + array.rank(indices) if batch < 0 else batch
        return _dense_gradient(params, indices, grad, axis % array.rank(params), batch)


def _sparse_gradient(params: Tensor, indices: Tensor, grad: Tensor) -> IndexedSlices:
    shape, count = array.shape(params), [array.size(indices)]
    rows = array.reshape(grad, array.concat([count, shape[1:]], 0))
    return IndexedSlices(rows, array.reshape(indices, count), shape)


def _dense_gradient(params: Tensor, indices: Tensor, grad: Tensor, axis: Any, batch: Any) -> Tensor:
    """With `params` as [batches, outer, size, inner], this adds [outer, inner] slabs by index."""
    shape = array.shape(params)
    batches, outer, inner, count = map(
        reduce.reduce_prod,
        (shape[:batch], shape[batch:axis], shape[axis + 1 :], array.shape(indices)[batch:]),
    )
    size, swap = shape[axis], [0, 2, 1, 3]
    first = array.range(batches)[:, None, None] * size
    rows = first + array.reshape(math.cast(indices, dtypes.int32), [batches, count, 1])
    slabs = array.transpose(array.reshape(grad, [batches, outer, count, inner]), swap)
    sums = array.scatter_nd(rows, slabs, [batches * size, outer, inner])
    sums = array.transpose(array.reshape(sums, [batches, size, outer, inner]), swap)
    return array.reshape(sums, shape)


@register
class GatherV2(Gather):
    signature = "params: Tparams, indices: Tindices=integer, axis: Taxis=index -> Tparams"
    batch_dims: int = 0


def gather(
    params: Any,
    indices: Any,
    validate_indices: Any = None,
    name: str | None = None,
    axis: Any = None,
    batch_dims: int = 0,
) -> Tensor:
    """Take the slices of `params` at `indices` along `axis`.

    In the result, the axes of `indices` replace that axis. The first `batch_dims` axes are shared
    by both tensors, so that each batch entry has indices of its own.

    Example:
        >>> ts.Session().run(ts.gather([10, 20, 30], [2, 0])).tolist()
        [30, 10]
    """
    with name_scope(name, "GatherV2", [params, indices, axis]) as scope:
        hint = dtypes.int32 if isinstance(indices, list | tuple) else None
        indices = convert_to_tensor(indices, name="indices", preferred_dtype=hint)
        if batch_dims < 0 and indices.spec.shape is not None:
            batch_dims += indices.spec.rank
        axis = batch_dims if axis is None else axis
        return GatherV2(batch_dims=batch_dims)(params, indices, axis, name=scope)


def batch_gather(params: Any, indices: Any, name: str | None = None) -> Tensor:
    """Like `gather`, with every axis of `indices` but the last as a batch axis."""
    return gather(params, indices, name=name or "BatchGather", batch_dims=-1)


class AtCoordinates(Op):
    """An op that reads or writes a tensor at coordinates, which the last axis of an input holds."""

    bad_indices_policy: str | None = None
    """With "IGNORE", coordinates outside the tensor read zeros and write nothing. Otherwise they
    fail the run. None keeps the attribute out of files, as older TensorFlows do not know it."""

    def __init__(self, **attrs: Any) -> None:
        super().__init__(**attrs)
        require(
            self.bad_indices_policy in (None, "", "DEFAULT", "ERROR", "IGNORE"),
            f"bad_indices_policy is DEFAULT, ERROR or IGNORE, not {self.bad_indices_policy!r}",
        )

    @property
    def ignores_bad_indices(self) -> bool:
        """Whether coordinates outside the tensor are passed over."""
        return self.bad_indices_policy == "IGNORE"

    def as_rows(self, x: Array, coordinates: Array) -> tuple[Array, Array]:
        """`x` with the axes that `coordinates` index joined into one, and the row of each.

        Coordinates that are ignored get the row -1.
        """
        depth = coordinates.shape[-1]
        indexed, rest, shape = x.shape[:depth], x.shape[depth:], list(x.shape)
        table = x.reshape([pymath.prod(indexed), *rest])

        def describe(values: NDArray) -> str:
            at = first_position((values < 0) | (values >= indexed))[:-1]
            return f"indices{list(at) or ''} = {values[at].tolist()} is outside the shape {shape}"

        is_narrow = np.can_cast(coordinates.dtype, np.int32)
        dtype = np.dtype(_index_dtype(table.shape[0]) if is_narrow else np.int64)
        wide, limits = coordinates.astype(dtype), constant_of_sizes(indexed, dtype)
        strides = [pymath.prod(indexed[axis + 1 :]) for axis in range(depth)]
        rows = p.reduce_sum(wide * constant_of_sizes(strides, dtype) if depth > 1 else wide, [-1])
        is_inside = (wide >= 0) & (wide < limits)
        if self.ignores_bad_indices:
            return table, p.select(p.reduce_min(is_inside, [-1]), rows, -1)
        if wide.is_known and limits.is_known:
            check_value(wide, lambda i: (i >= 0) & (i < limits.value()), describe)
        else:
            check(is_inside, describe, wide)
        return table, rows


@register
class GatherNd(AtCoordinates):
    signature = "params: Tparams, indices: Tindices=integer -> Tparams"

    def infer(self, params: Spec, indices: Spec) -> Shape:
        require(params.rank and indices.rank, "params and indices must have rank 1 or more")
        *outer, depth = indices.dims
        if depth is None:
            return None
        require(depth <= params.rank, f"{depth} coordinates are too many for rank {params.rank}")
        return (*outer, *params.dims[depth:])

    def lower(self, params: Array, indices: Array) -> Array:
        table, rows = self.as_rows(params, indices)
        found = p.gather(table, rows)
        if not self.ignores_bad_indices:
            return found
        is_inside = (rows >= 0).reshape(rows.shape + (1,) * (table.rank - 1))
        return p.select(is_inside, found, p.full((), 0, found.dtype))

    def gradient(self, op: Operation, grad: Tensor) -> Gradient:
        params, indices = op.inputs
        if (indices.spec.shape or ())[1:] == (1,) and not self.ignores_bad_indices:
            return IndexedSlices(grad, array.squeeze(indices, 1), array.shape(params))
        shape = array.shape(params, out_type=indices.dtype)
        return array.scatter_nd(indices, grad, shape, bad_indices_policy=self.bad_indices_policy)


def gather_nd(
    params: Any,
    indices: Any,
    name: str | None = None,
    batch_dims: int = 0,
    bad_indices_policy: str | None = "",
) -> Tensor:
    """Take the elements or slices of `params` at the coordinates in the last axis of `indices`.

    For example, the indices [[0, 1], [2, 0]] give `[params[0, 1], params[2, 0]]`. The first
    `batch_dims` axes are shared by both tensors.
    """
    with name_scope(name, "GatherNd", [params, indices]) as scope:
        if batch_dims:
            indices = _with_batch_coordinates(convert_to_tensor(indices), batch_dims)
        return GatherNd(bad_indices_policy=bad_indices_policy or None)(params, indices, name=scope)


def _with_batch_coordinates(indices: Tensor, batch_dims: int) -> Tensor:
    rank = len(indices.shape)
    require(0 < batch_dims < rank, f"batch_dims must be in [0, {rank}), but is {batch_dims}")
    shape = array.shape(indices, out_type=indices.dtype)
    column = array.concat([shape[:-1], [1]], 0)
    leading = [
        array.broadcast_to(array.range(shape[axis])[:, *[None] * (rank - 1 - axis)], column)
        for axis in range(batch_dims)
    ]
    return array.concat([*leading, indices], -1)
