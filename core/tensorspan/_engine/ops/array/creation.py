"""Ops that make tensors of one value, or of two values in a pattern."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph import limits
from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, reduce
from tensorspan._engine.ops.array.operands import check_value, counts, integers, scalar
from tensorspan._engine.ops.sources import Const, as_array, convert_to_tensor, holds_tensors
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import DType, NDArray, as_dtype
from tensorspan.errors import InvalidTypeError, require

__all__ = ["eye", "fill", "matrix_band_part", "one_hot", "ones", "ones_like", "zeros", "zeros_like"]


@register
class Fill(Op):
    signature = "dims: index_type=index, value: T -> T"

    def infer(self, dims: Spec, value: Spec) -> Shape:
        if value.shape != (1,):  # Old graphs hold the value in a vector.
            value.with_rank(0, "the value")
        return counts(dims, "the shape")

    def fold(self, dims: NDArray, value: NDArray) -> NDArray:
        return np.broadcast_to(value.reshape(()), integers(dims))

    def lower(self, dims: Array, value: Array) -> Array:
        if value.is_known and value.dtype != object:
            return p.full(dims.ints(), value.item(), value.dtype)
        return value.reshape(()).broadcast_to(dims.ints())

    def gradient(self, op: Operation, grad: Tensor) -> tuple[None, Tensor]:
        return None, reduce.reduce_sum(grad)


def fill(dims: Any, value: Any, name: str | None = None) -> Tensor:
    """Return a tensor of shape `dims` in which every element is the scalar `value`."""
    return Fill()(dims, value, name=name)


def _element(number: int, dtype: DType) -> NDArray:
    """Zero or one."""
    if dtype is dtypes.string and not number:
        return np.array(b"", object)
    if dtype not in dtypes.ON_DEVICE:
        raise InvalidTypeError(f"{dtype.name} has no {number}")
    return np.array(number, dtype.numpy)


def _filled(shape: Any, number: int, dtype: Any, scope: str) -> Tensor:
    element = _element(number, as_dtype(dtype))
    if holds_tensors(shape):
        shape = convert_to_tensor(shape)
        return fill(array.reshape(shape, [1]) if shape.spec.shape == () else shape, element, scope)
    sizes = as_array(shape, dtypes.int64).ravel()
    require((sizes >= 0).all(), f"the shape {sizes.tolist()} has a negative size")
    limits.check(sizes.size, limits.RANK, "the rank of a constant")
    return Const(value=np.broadcast_to(element, sizes), dtype=as_dtype(dtype))(name=scope)


def zeros(shape: Any, dtype: Any = dtypes.float32, name: str | None = None) -> Tensor:
    """Return a tensor of the given `shape` and `dtype` that is filled with zeros.

    Example:
        >>> ts.Session().run(ts.zeros([2, 3], ts.int32)).tolist()
        [[0, 0, 0], [0, 0, 0]]
    """
    with name_scope(name, "zeros", [shape]) as scope:
        return _filled(shape, 0, dtype, scope)


def ones(shape: Any, dtype: Any = dtypes.float32, name: str | None = None) -> Tensor:
    """Return a tensor of the given `shape` and `dtype` that is filled with ones."""
    with name_scope(name, "ones", [shape]) as scope:
        return _filled(shape, 1, dtype, scope)


@register
class ZerosLike(Op):
    signature = "x: T -> y: T"
    differentiable = False
    number: ClassVar[int] = 0

    def infer(self, x: Spec) -> Shape:
        return x.shape

    def fold_specs(self, x: Array) -> NDArray:
        return np.full(x.shape, self.number)

    def lower(self, x: Array) -> Array:
        return p.full(x.shape, self.number, x.dtype)


@register
class OnesLike(ZerosLike):
    number: ClassVar[int] = 1


def _filled_like(op: ZerosLike, tensor: Any, dtype: Any, scope: str, optimize: bool) -> Tensor:
    tensor = convert_to_tensor(tensor, name="tensor")
    dtype = tensor.dtype if dtype is None else as_dtype(dtype)
    if optimize and tensor.shape.is_fully_defined() and dtype is not dtypes.variant:
        tensor.graph._root.built_in_shapes.add(tensor)
        return _filled(tensor.shape, op.number, dtype, scope)
    if dtype is tensor.dtype:
        return op(tensor, name=scope)
    return _filled(array.shape(tensor), op.number, dtype, scope)


def zeros_like(
    tensor: Any, dtype: Any = None, name: str | None = None, optimize: bool = True
) -> Tensor:
    """Return zeros in the shape of `tensor`, and in its dtype unless `dtype` is given."""
    with name_scope(name, "zeros_like", [tensor]) as scope:
        return _filled_like(ZerosLike(), tensor, dtype, scope, optimize)


def ones_like(
    tensor: Any, dtype: Any = None, name: str | None = None, optimize: bool = True
) -> Tensor:
    """Return ones in the shape of `tensor`, and in its dtype unless `dtype` is given."""
    with name_scope(name, "ones_like", [tensor]) as scope:
        return _filled_like(OnesLike(), tensor, dtype, scope, optimize)


@register
class OneHot(Op):
    signature = "indices: TI=integer, depth: int32, on_value: T, off_value: T -> T"
    differentiable = False
    axis: int = -1

    def infer(self, indices: Spec, depth: Spec, on: Spec, off: Spec) -> Shape:
        on.with_rank(0, "on_value")
        off.with_rank(0, "off_value")
        size = scalar(depth, "the depth")
        require((size or 0) >= 0, f"the depth must not be negative, but is {size}")
        require(self.axis >= -1, f"the axis must be -1 or more, but is {self.axis}")
        axis = shapes.normalize_axis(self.axis, indices.rank + 1)
        return (*indices.dims[:axis], size, *indices.dims[axis:])

    def lower(self, indices: Array, depth: Array, on: Array, off: Array) -> Array:
        axis = self.axis % (indices.rank + 1)
        front, back = indices.shape[:axis], indices.shape[axis:]
        wide = indices.astype(np.int32 if np.can_cast(indices.dtype, np.int32) else np.int64)
        classes = p.iota(depth.item(), wide.dtype).reshape([depth.item(), *[1] * len(back)])
        return p.select(p.equal(wide.reshape([*front, 1, *back]), classes), on, off)


def one_hot(
    indices: Any,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: int | None = None,
    dtype: Any = None,
    name: str | None = None,
) -> Tensor:
    """Turn each index into a vector of `depth` elements that marks that position.

    The marked element is `on_value` (1) and the others are `off_value` (0). An index out of range
    marks nothing. The new axis goes at `axis`, which defaults to the end.

    Example:
        >>> ts.Session().run(ts.one_hot([0, 2], depth=3)).tolist()
        [[1.0, 0.0, 0.0], [0.0, 0.0, 1.0]]
    """
    with name_scope(name, "one_hot", [indices, depth, on_value, off_value]) as scope:
        given = [
            None if value is None else convert_to_tensor(value, preferred_dtype=dtype)
            for value in (on_value, off_value)
        ]
        found = {value.dtype for value in given if value is not None}
        found |= set() if dtype is None else {as_dtype(dtype)}
        if len(found) > 1:
            names = " and ".join(sorted(each.name for each in found))
            raise InvalidTypeError(f"on_value, off_value and dtype must agree, but are {names}")
        dtype = found.pop() if found else dtypes.float32
        on, off = (_element(1 - i, dtype) if x is None else x for i, x in enumerate(given))
        return OneHot(axis=-1 if axis is None else axis)(indices, depth, on, off, name=scope)


def eye(
    num_rows: Any,
    num_columns: Any = None,
    batch_shape: Any = None,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """Return an identity matrix, or a batch of them if `batch_shape` is given."""
    with name_scope(name, "eye", [num_rows, num_columns, batch_shape]):
        columns = num_rows if num_columns is None else num_columns
        matrix = one_hot(array.range(num_rows), columns, dtype=dtype)
        if batch_shape is None:
            return matrix
        batch = convert_to_tensor(batch_shape, preferred_dtype=dtypes.int32)
        shape = array.concat([batch, array.shape(matrix, out_type=batch.dtype)], 0)
        return array.broadcast_to(matrix, shape)


@register
class MatrixBandPart(Op):
    signature = "input: T, num_lower: Tindex=index, num_upper: Tindex -> band: T"

    def infer(self, x: Spec, lower: Spec, upper: Spec) -> Shape:
        lower.with_rank(0, "num_lower")
        upper.with_rank(0, "num_upper")
        require(x.rank >= 2, "the input must have rank 2 or more")
        return x.shape

    def lower(self, x: Array, lower: Array, upper: Array) -> Array:
        rows, columns = x.shape[-2:]
        above = p.iota(columns, lower.dtype) - p.iota(rows, lower.dtype)[:, None]
        inside = _within(-above, lower, rows, "num_lower")
        return p.select(inside & _within(above, upper, columns, "num_upper"), x, 0)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return self(grad, *op.inputs[1:])


def _within(distance: Array, width: Array, limit: int, what: str) -> Array:
    check_value(width, lambda n: n <= limit, lambda n: f"{what} is {n}, but at most {limit} fit")
    return (width < 0) | (distance <= width)


def matrix_band_part(input: Any, num_lower: Any, num_upper: Any, name: str | None = None) -> Tensor:
    """Zero the elements of each matrix that lie outside a band around the main diagonal.

    The band has `num_lower` diagonals below the main one and `num_upper` above it. A negative count
    keeps that whole triangle.
    """
    return MatrixBandPart()(input, num_lower, num_upper, name=name)
