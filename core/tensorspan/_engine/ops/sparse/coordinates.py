"""Ops on sparse tensors, each of which is given as coordinates, values and a shape."""

from __future__ import annotations

import math

import numpy as np

from tensorspan._engine.graph.op import HostOp, Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, reduce
from tensorspan._engine.ops.array.operands import counts
from tensorspan._engine.ops.checks import check_indices
from tensorspan._engine.ops.math import unbroadcast
from tensorspan._engine.ops.sparse.layouts import bin_counts
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.composites import widened
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray
from tensorspan.errors import require


def _positions(indices: NDArray, shape: NDArray) -> NDArray:
    """Return where each row of coordinates lies in the flattened tensor."""
    require(shape.ndim == 1 and (shape >= 0).all(), f"{shape.tolist()} is no shape")
    require(indices.shape[1:] == shape.shape, f"each index must have {shape.size} coordinates")
    is_inside = (indices >= 0) & (indices < shape)
    require(is_inside.all(), f"an index is outside the shape {shape.tolist()}")
    return indices @ _strides(shape)


def _strides(shape: NDArray) -> NDArray:
    return np.array([math.prod(shape[i + 1 :].tolist()) for i in range(shape.size)], np.int64)


@register
class SparseToDense(HostOp):
    signature = (
        "sparse_indices: Tindices=index, output_shape: Tindices, sparse_values: T, "
        "default_value: T -> dense: T"
    )
    validate_indices: bool = True

    def infer(self, indices: Spec, shape: Spec, values: Spec, default: Spec) -> Shape:
        default.with_rank(0, "the default")
        return counts(shape, "the shape")

    def run(self, indices: NDArray, shape: NDArray, values: NDArray, default: NDArray) -> NDArray:
        at = _positions(indices.reshape(-1, 1) if indices.ndim < 2 else indices, shape)
        require(values.shape in ((), at.shape), "there must be one value, or one for each index")
        is_sorted = (np.diff(at) > 0).all()
        require(is_sorted or not self.validate_indices, "an index is repeated or out of order")
        dense = np.full(math.prod(shape.tolist()), default)
        dense[at] = values
        return dense.reshape(shape)

    def gradient(self, op: Operation, grad: Tensor) -> tuple[None, None, Tensor, Tensor]:
        indices, shape, values, _ = op.inputs
        picked = array.gather_nd(grad, array.reshape(indices, [-1, array.size(shape)]))
        for_default = reduce.reduce_sum(grad) - reduce.reduce_sum(picked)
        return None, None, unbroadcast(picked, values), for_default


@register
class SparseReshape(HostOp):
    signature = (
        "indices: int64, shape: int64, new_shape: int64 -> "
        "output_indices: int64, output_shape: int64"
    )
    differentiable = False

    def infer(self, indices: Spec, shape: Spec, new_shape: Spec) -> list[Shape]:
        rank = new_shape.with_rank(1, "the new shape")
        return [(indices.with_rank(2, "the indices")[0], *rank), rank]

    def run(self, indices: NDArray, shape: NDArray, new_shape: NDArray) -> list[NDArray]:
        size, is_open = math.prod(shape.tolist()), new_shape == -1
        filled = np.where(
            is_open, size // max(math.prod(new_shape[~is_open].tolist()), 1), new_shape
        )
        require(
            is_open.sum() <= 1 and (filled >= 0).all() and math.prod(filled.tolist()) == size,
            f"cannot reshape {shape.tolist()} to {new_shape.tolist()}",
        )
        return [_positions(indices, shape)[:, None] // _strides(filled) % filled, filled]


@register
class SparseReorder(HostOp):
    signature = "indices: int64, values: T, shape: int64 -> output_indices: int64, output_values: T"

    def infer(self, indices: Spec, values: Spec, shape: Spec) -> list[Shape]:
        shapes.merge(indices.with_rank(2, "the indices")[:1], values.shape)
        return [indices.shape, values.shape]

    def run(self, indices: NDArray, values: NDArray, shape: NDArray) -> list[NDArray]:
        order = np.lexsort(indices.T[::-1])
        return [indices[order], values[order]]


@register
class SparseFillEmptyRows(HostOp):
    """Gives each empty row the default as its first element, and sorts the values by row."""

    signature = (
        "indices: int64, values: T, dense_shape: int64, default_value: T -> output_indices: int64, "
        "output_values: T, empty_row_indicator: bool, reverse_index_map: int64"
    )

    def infer(self, indices: Spec, values: Spec, shape: Spec, default: Spec) -> list[Shape]:
        count, rank = indices.with_rank(2, "the indices")
        default.with_rank(0, "the default")
        return [(None, rank), (None,), (None,), shapes.merge((count,), values.shape)]

    def run(
        self, indices: NDArray, values: NDArray, shape: NDArray, default: NDArray
    ) -> list[NDArray]:
        is_empty = np.bincount(_positions(indices[:, :1], shape[:1]), minlength=shape[0]) == 0
        added = np.zeros((is_empty.sum(), indices.shape[1]), np.int64)
        added[:, 0] = np.flatnonzero(is_empty)
        all_indices = np.concatenate([indices, added])
        all_values = np.concatenate([values, np.full(len(added), default)])
        order = np.argsort(all_indices[:, 0], kind="stable")
        return [all_indices[order], all_values[order], is_empty, np.argsort(order)[: len(values)]]


@register
class SparseBincount(HostOp):
    signature = (
        "indices: int64, values: Tidx=index, dense_shape: int64, size: Tidx, weights: T=number -> T"
    )
    differentiable = False
    binary_output: bool = False

    def infer(self, indices: Spec, values: Spec, shape: Spec, size: Spec, _: Spec) -> Shape:
        shapes.merge(indices.with_rank(2, "the indices")[:1], values.shape)
        size.with_rank(0, "the size")
        return (*shape.peek()[:-1][:1], *size.peek())

    def run(
        self, indices: NDArray, values: NDArray, shape: NDArray, size: NDArray, weights: NDArray
    ) -> NDArray:
        batch = shape[:-1][:1]
        rows = _positions(indices[:, : batch.size], batch)
        found = bin_counts(rows, values, weights, (batch.prod(), size.item()), self.binary_output)
        return found.reshape(*batch, size.item())


@register
class SparseTensorDenseMatMul(Op):
    signature = "a_indices: Tindices=index, a_values: T=number, a_shape: int64, b: T -> product: T"
    adjoint_a: bool = False
    adjoint_b: bool = False

    def infer(self, indices: Spec, values: Spec, shape: Spec, b: Spec) -> Shape:
        shapes.merge(indices.shape, (*values.with_rank(1, "the values"), 2))
        rows, inner = counts(shape, "the shape", 2)[:: -1 if self.adjoint_a else 1]
        other, columns = b.with_rank(2, "'b'")[:: -1 if self.adjoint_b else 1]
        shapes.merge_dims(inner, other, "the inner sizes")
        return (rows, columns)

    def lower(self, indices: Array, values: Array, shape: Array, b: Array) -> Array:
        b, side = b.transpose([1, 0]) if self.adjoint_b else b, int(self.adjoint_a)
        rows, inner, count = indices[:, side], indices[:, 1 - side], shape.ints()[side]
        check_indices(rows, count)
        check_indices(inner, b.shape[0])
        terms = widened(p.gather(b, inner)) * widened(values)[:, None]
        zeros = p.full([count, b.shape[1]], 0, terms.dtype)
        return p.scatter(zeros, rows, terms, "add").astype(b.dtype)

    def gradient(self, op: Operation, grad: Tensor) -> tuple[None, Tensor, None, Tensor]:
        (indices, values, shape, b), side = op.inputs, int(self.adjoint_a)
        for_b = SparseTensorDenseMatMul(adjoint_a=not self.adjoint_a)(indices, values, shape, grad)
        if self.adjoint_b:
            b, for_b = array.transpose(b), array.transpose(for_b)
        terms = array.gather(grad, indices[:, side]) * array.gather(b, indices[:, 1 - side])
        return None, reduce.reduce_sum(terms, 1), None, for_b
