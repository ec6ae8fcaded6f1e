"""Reading and writing the diagonals of matrices."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from tensorspan._engine.graph.op import Gradient, Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, reduce
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Dim, Shape
from tensorspan.backend.sizes import holds_size, minimum
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.errors import UnimplementedError, require

__all__ = ["diag", "diag_part", "matrix_diag", "matrix_diag_part", "matrix_set_diag", "trace"]


def _length(rows: Dim, columns: Dim, k: int) -> Dim:
    """Of the diagonal `k` places above the main one."""
    if rows is None or columns is None:
        return None
    require(k == 0 or -rows < k < columns, f"a {rows} by {columns} matrix has no diagonal {k}")
    return minimum(rows + min(k, 0), columns - max(k, 0))


def diagonal_of(x: Array, k: int = 0) -> Array:
    """Return the diagonal of each matrix that lies `k` places above the main one."""
    *batch, rows, columns = x.shape
    start = k if k >= 0 else -k * columns
    flat, length = x.reshape([*batch, rows * columns]), _length(rows, columns, k)
    assert length is not None
    if holds_size(columns):  # The step of a slice cannot be symbolic.
        return p.gather(flat, p.iota(length, np.int64) * (columns + 1) + start, -1)
    return flat[..., start :: columns + 1][..., :length]


def _write(x: Array, diagonal: Array, k: int = 0) -> Array:
    *batch, rows, columns = x.shape
    above = max(-k, 0)
    by_row = p.pad(diagonal, [(0, 0)] * len(batch) + [(above, rows - above - diagonal.shape[-1])])
    return p.select(p.equal(p.iota(rows)[:, None] + k, p.iota(columns)), by_row[..., None], x)


def _offset(k: Spec) -> int:
    """The one diagonal that `k` names. The attribute `align` matters only for a band of them."""
    offsets = set(k.ints())
    if len(offsets) != 1:
        raise UnimplementedError("a band of several diagonals is not supported; take one at a time")
    return offsets.pop()


@register
class Diag(Op):
    signature = "diagonal: T=number -> T"

    def infer(self, x: Spec) -> Shape:
        require(x.rank, "the diagonal must have rank 1 or more")
        return x.dims * 2

    def lower(self, x: Array) -> Array:
        return _write(p.full([x.size] * 2, 0, x.dtype), x.reshape([x.size])).reshape(x.shape * 2)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return diag_part(grad)


def diag(diagonal: Any, name: str | None = None) -> Tensor:
    """Put a vector on the diagonal of a matrix of zeros.

    In general the result has twice the rank, and its element `[*i, *i]` is `diagonal[i]`.
    """
    return Diag()(diagonal, name=name)


@register
class DiagPart(Op):
    signature = "input: T=number -> diagonal: T"

    def infer(self, x: Spec) -> Shape:
        require(x.rank and x.rank % 2 == 0, "the input must have an even rank above 0")
        return shapes.merge(x.dims[: x.rank // 2], x.dims[x.rank // 2 :])

    def lower(self, x: Array) -> Array:
        shape = x.shape[: x.rank // 2]
        return diagonal_of(x.reshape([prod(shape)] * 2)).reshape(shape)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return diag(grad)


def diag_part(input: Any, name: str | None = None) -> Tensor:
    """Return the diagonal of a square matrix, or of any tensor that `diag` could have made."""
    return DiagPart()(input, name=name)


@register
class MatrixDiagV3(Op):
    """A size of -1 is chosen so that the diagonal just fits; with two, the matrices are square."""

    inert_attributes = frozenset({"align"})
    signature = (
        "diagonal: T=plain, k: int32, num_rows: int32, num_cols: int32, padding_value: T -> T"
    )

    def infer(self, x: Spec, k: Spec, num_rows: Spec, num_cols: Spec, _: Spec) -> Shape:
        require(x.rank, "the diagonal must have rank 1 or more")
        *batch, length = x.dims
        if length is None:
            return (*batch, None, None)
        offset, rows, columns = _offset(k), num_rows.item(), num_cols.item()
        if rows == columns == -1:
            rows = columns = length + abs(offset)
        rows = length - min(offset, 0) if rows == -1 else rows
        columns = length + max(offset, 0) if columns == -1 else columns
        shapes.merge_dims(length, _length(rows, columns, offset), "the diagonals' lengths")
        return (*batch, rows, columns)

    def lower(self, x: Array, k: Array, rows: Array, columns: Array, padding: Array) -> Array:
        shape: Any = self.infer(x, k, rows, columns, padding)
        return _write(padding.broadcast_to(shape), x, _offset(k))

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return matrix_diag_part(grad, k=op.inputs[1])


@register
class MatrixDiag(Op):
    signature = "diagonal: T=plain -> T"

    def infer(self, x: Spec) -> Shape:
        require(x.rank, "the diagonal must have rank 1 or more")
        return x.dims + x.dims[-1:]

    def lower(self, x: Array) -> Array:
        return _write(p.full(x.shape + x.shape[-1:], 0, x.dtype), x)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return matrix_diag_part(grad)


def matrix_diag(
    diagonal: Any,
    name: str | None = "diag",
    k: Any = 0,
    num_rows: Any = -1,
    num_cols: Any = -1,
    padding_value: Any = 0,
) -> Tensor:
    """Make a matrix of each vector, on the diagonal `k` places above the main one."""
    diagonal = convert_to_tensor(diagonal, name="diagonal")
    padding = bool(padding_value) if diagonal.dtype.is_bool else padding_value
    return MatrixDiagV3()(diagonal, k, num_rows, num_cols, padding, name=name)


@register
class MatrixDiagPartV3(Op):
    inert_attributes = frozenset({"align"})
    signature = "input: T=plain, k: int32, padding_value: T -> diagonal: T"

    def infer(self, x: Spec, k: Spec | None = None, _: Spec | None = None) -> Shape:
        require(x.rank >= 2, "matrices must have rank 2 or more")
        return (*x.dims[:-2], _length(x.dims[-2], x.dims[-1], 0 if k is None else _offset(k)))

    def lower(self, x: Array, k: Array | None = None, _: Array | None = None) -> Array:
        return diagonal_of(x, 0 if k is None else _offset(k))

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        x, *rest = op.inputs
        return matrix_set_diag(array.zeros_like(x), grad, k=rest[0] if rest else 0)


@register
class MatrixDiagPart(MatrixDiagPartV3):
    signature = "input: T=plain -> diagonal: T"


def matrix_diag_part(input: Any, name: str | None = "diag_part", k: Any = 0) -> Tensor:
    """Return the diagonal of each matrix that lies `k` places above the main one."""
    x = convert_to_tensor(input, name="input")
    return MatrixDiagPartV3()(x, k, np.zeros((), x.dtype.numpy), name=name)


@register
class MatrixSetDiagV3(Op):
    inert_attributes = frozenset({"align"})
    signature = "input: T=plain, diagonal: T, k: int32 -> T"

    def infer(self, x: Spec, diagonal: Spec, k: Spec | None = None) -> Shape:
        shapes.merge(MatrixDiagPartV3().infer(x, k), diagonal.shape)
        return x.shape

    def lower(self, x: Array, diagonal: Array, k: Array | None = None) -> Array:
        return _write(x, diagonal, 0 if k is None else _offset(k))

    def gradient(self, op: Operation, grad: Tensor) -> Sequence[Gradient]:
        _, diagonal, *rest = op.inputs
        for_diagonal = matrix_diag_part(grad, k=rest[0] if rest else 0)
        return self(grad, array.zeros_like(diagonal), *rest), for_diagonal


@register
class MatrixSetDiag(MatrixSetDiagV3):
    signature = "input: T=plain, diagonal: T -> T"


def matrix_set_diag(input: Any, diagonal: Any, name: str | None = "set_diag", k: Any = 0) -> Tensor:
    """Return the matrices with `diagonal` written `k` places above their main diagonal."""
    return MatrixSetDiagV3()(input, diagonal, k, name=name)


def trace(x: Any, name: str | None = None) -> Tensor:
    """Return the sum of the main diagonal of each matrix in `x`."""
    with name_scope(name, "Trace", [x]) as scope:
        return reduce.reduce_sum(matrix_diag_part(x), [-1], name=scope)
