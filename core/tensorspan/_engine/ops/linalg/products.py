"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from tensorspan import dtypes
from tensorspan._engine.graph.op import Gradient, Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math, reduce
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Dims, Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import DType, as_dtype
from tensorspan.errors import require

__all__ = ["matmul", "matrix_transpose", "tensordot"]


def multiply_matrices(a: Array, b: Array) -> Array:
    if b.rank == 2 and a.rank > 2:
        # One tall product is faster than a batch of short ones.
        rows = a.reshape([prod(a.shape[:-1]), a.shape[-1]])
        return p.matmul(rows, b).reshape([*a.shape[:-1], b.shape[-1]])
    return p.matmul(a, b)


class _Product(Op):
    inert_attributes = frozenset({"grad_a", "grad_b", "grad_x", "grad_y"})

    @property
    def transposes(self) -> tuple[bool, bool]:
        raise NotImplementedError

    def infer(self, a: Spec, b: Spec) -> Shape:
        require(min(a.rank, b.rank) >= 2, "matrices must have rank 2 or more")
        return shapes.broadcast(a.dims[:-2], b.dims[:-2]) + self.matrix_dims(a.dims, b.dims)

    def matrix_dims(self, a: Dims, b: Dims) -> Dims:
        rows, inner_a = a[:-3:-1] if self.transposes[0] else a[-2:]
        inner_b, columns = b[:-3:-1] if self.transposes[1] else b[-2:]
        shapes.merge_dims(inner_a, inner_b, "the inner sizes")
        return rows, columns

    def lower(self, a: Array, b: Array) -> Array:
        a, b = (
            x.transpose([*range(x.rank - 2), x.rank - 1, x.rank - 2]) if swap else x
            for x, swap in zip((a, b), self.transposes, strict=True)
        )
        return multiply_matrices(a, b)

    def gradient(self, op: Operation, grad: Tensor) -> Sequence[Gradient]:
        (a, b), (swap_a, swap_b) = op.inputs, self.transposes
        for_a = matmul(b, grad, swap_b, True) if swap_a else matmul(grad, b, False, not swap_b)
        for_b = matmul(grad, a, True, swap_a) if swap_b else matmul(a, grad, not swap_a, False)
        return _sum_batches(for_a, a, b), _sum_batches(for_b, b, a)


def _sum_batches(grad: Tensor, x: Tensor, other: Tensor) -> Tensor:
    dims = other.spec.shape
    return math.unbroadcast(grad, x, None if dims is None else (*dims[:-2], 1, 1))


@register
class MatMul(_Product):
    signature = "a: T=number, b: T -> product: T"
    transpose_a: bool = False
    transpose_b: bool = False

    @property
    def transposes(self) -> tuple[bool, bool]:
        return self.transpose_a, self.transpose_b

    def infer(self, a: Spec, b: Spec) -> Shape:
        return self.matrix_dims(a.with_rank(2, "'a'"), b.with_rank(2, "'b'"))


@register
class BatchMatMulV2(_Product):
    signature = "x: T=number, y: T -> T"
    adj_x: bool = False
    adj_y: bool = False

    @property
    def transposes(self) -> tuple[bool, bool]:
        return self.adj_x, self.adj_y


@register
class BatchMatMul(BatchMatMulV2):
    """The batch axes do not broadcast."""

    def infer(self, a: Spec, b: Spec) -> Shape:
        shapes.merge(a.dims[:-2], b.dims[:-2])
        return super().infer(a, b)


@register
class BatchMatMulV3(BatchMatMulV2):
    signature = "x: Ta=number, y: Tb=number -> Tout=number"
    Tout: DType

    def lower(self, a: Array, b: Array) -> Array:
        return super().lower(a.astype(self.Tout.numpy), b.astype(self.Tout.numpy))


def matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    output_type: Any = None,
    name: str | None = None,
) -> Tensor:
    """Multiply `a` [..., M, K] by `b` [..., K, N], giving [..., M, N].

    Leading axes broadcast. `transpose_a` and `transpose_b` swap an operand's last two axes first.

    Example:
        >>> ts.Session().run(ts.matmul([[1, 2], [3, 4]], [[10], [1]])).tolist()
        [[12], [34]]
    """
    require(
        not (transpose_a and adjoint_a) and not (transpose_b and adjoint_b),
        "ask for a matrix's transpose or its adjoint, but not both",
    )
    swap_a, swap_b = bool(transpose_a or adjoint_a), bool(transpose_b or adjoint_b)
    with name_scope(name, "MatMul", [a, b]) as scope:
        a, b = math.as_operands(a, b, "ab")
        if output_type is not None and not (a.dtype is b.dtype is as_dtype(output_type)):
            return BatchMatMulV3(adj_x=swap_a, adj_y=swap_b, Tout=as_dtype(output_type))(
                a, b, name=scope
            )
        if all(x.spec.shape is not None and x.spec.rank <= 2 for x in (a, b)):
            return MatMul(transpose_a=swap_a, transpose_b=swap_b)(a, b, name=scope)
        return BatchMatMulV2(adj_x=swap_a, adj_y=swap_b)(a, b, name=scope)


def matvec(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    adjoint_a: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    name: str | None = None,
) -> Tensor:
    """Multiply the matrices `a` [..., M, K] by the vectors `b` [..., K], giving [..., M]."""
    with name_scope(name, "MatVec", [a, b]):
        a, b = math.as_operands(a, b, "ab")
        return array.squeeze(
            matmul(a, array.expand_dims(b, -1), transpose_a, adjoint_a=adjoint_a), [-1]
        )


def matrix_transpose(
    a: Any, name: str | None = "matrix_transpose", conjugate: bool = False
) -> Tensor:
    """Swap the last two axes of `a`, which transposes each matrix in a batch."""
    with name_scope(name, "matrix_transpose", [a]):
        a = convert_to_tensor(a, name="a")
        a.shape.with_rank_at_least(2)
        rank = array.rank(a)
        return array.transpose(a, array.concat([array.range(rank - 2), [rank - 1, rank - 2]], 0))


def tensordot(a: Any, b: Any, axes: Any, name: str | None = None) -> Tensor:
    """Multiply `a` by `b` and sum over pairs of their axes.

    `axes` holds a list of axes for each operand. A number n instead pairs the last n axes of `a`
    with the first n of `b`.
    """
    with name_scope(name, "Tensordot", [a, b]) as scope:
        a, b = math.as_operands(a, b, "ab")
        axes_a, axes_b = _paired_axes(axes)
        (free_a, inner_a), (free_b, inner_b) = (
            _free_and_inner(a, axes_a),
            _free_and_inner(b, axes_b),
        )
        rows, inner = (array.gather(array.shape(a), each) for each in (free_a, inner_a))
        columns, other_inner = (array.gather(array.shape(b), each) for each in (free_b, inner_b))
        if inner.spec.known is not None and other_inner.spec.known is not None:
            shapes.merge(inner.spec.peek(), other_inner.spec.peek())
        left = array.reshape(
            array.transpose(a, array.concat([free_a, inner_a], 0)),
            [reduce.reduce_prod(rows), reduce.reduce_prod(inner)],
        )
        right = array.reshape(
            array.transpose(b, array.concat([inner_b, free_b], 0)),
            [reduce.reduce_prod(other_inner), reduce.reduce_prod(columns)],
        )
        return array.reshape(matmul(left, right), array.concat([rows, columns], 0), scope)


def _paired_axes(axes: Any) -> list[Tensor]:
    if not isinstance(axes, list | tuple):
        axes = math.cast(axes, dtypes.int32)
        if axes.spec.shape == ():
            return [array.range(-axes, 0), array.range(axes)]
        axes = array.unstack(axes)
    require(len(axes) == 2, f"the axes must be a count or two lists, not {axes}")
    sides = [array.reshape(math.cast(side, dtypes.int32), [-1]) for side in axes]
    shapes.merge(*(side.spec.shape for side in sides))
    return sides


def _free_and_inner(x: Tensor, axes: Tensor) -> tuple[Tensor, Tensor]:
    """The axes of `x` that are not named, and those that are, counted from the front."""
    rank = array.rank(x)
    inner = math.select_v2(axes < 0, axes + rank, axes)
    return array.setdiff1d(array.range(rank), inner).out, inner
