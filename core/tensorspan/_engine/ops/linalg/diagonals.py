"""Reading and writing the diagonals of matrices."""

from __future__ import annotations

import re
from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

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
from tensorspan.errors import require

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


class _Band(NamedTuple):
    """The diagonals from `high` down to `low`. Several are stored as rows of one length.

    `align` says at which end of its row a shorter diagonal lies: first for those above the main
    diagonal, and then for those below it.
    """

    low: int = 0
    high: int = 0
    align: str = "LEFT_LEFT"

    @property
    def rows(self) -> tuple[int, ...]:
        """The axis that lists the diagonals. A single diagonal has none."""
        return () if self.low == self.high else (self.high - self.low + 1,)

    def longest(self, rows: Dim, columns: Dim) -> Dim:
        """Return the longest diagonal's length, after checking that the matrix has them all."""
        for k in (self.low, self.high):
            _length(rows, columns, k)
        if rows is None or columns is None:
            return None
        return minimum(rows + min(self.high, 0), columns - max(self.low, 0))

    def _extent(self, k: Array, rows: int, columns: int) -> tuple[Array, Array]:
        """Return where each diagonal `k` starts in its stored row, and its length."""
        length = p.minimum(p.minimum(k, 0) + rows, columns - p.maximum(k, 0))
        above, below = (int(side == "RIGHT") for side in self.align.split("_"))
        spare = p.full((), self.longest(rows, columns) or 0, k.dtype) - length
        return p.select(k > 0, spare * above, spare * below), length

    def read(self, x: Array, padding: Array) -> Array:
        """Return these diagonals of each matrix."""
        if not self.rows:
            return diagonal_of(x, self.low)
        *batch, rows, columns = x.shape
        k = self.high - p.iota(self.rows[0])[:, None]
        start, length = self._extent(k, rows, columns)
        along = p.iota(self.longest(rows, columns) or 0) - start
        at = (along - p.minimum(k, 0)) * columns + along + p.maximum(k, 0)
        found = p.gather(x.reshape([*batch, rows * columns]), at, -1)
        return p.select((along >= 0) & (along < length), found, padding)

    def write(self, x: Array, diagonals: Array) -> Array:
        """Return the matrices with these diagonals replaced."""
        if not self.rows:
            return _write(x, diagonals, self.low)
        *batch, count, longest = diagonals.shape
        row, column = p.iota(x.shape[-2])[:, None], p.iota(x.shape[-1])
        k = column - row
        at = (self.high - k) * longest + self._extent(k, *x.shape[-2:])[0] + p.minimum(row, column)
        found = p.gather(diagonals.reshape([*batch, count * longest]), at, -1)
        return p.select((k >= self.low) & (k <= self.high), found, x)


class _OfBand(Op):
    """Only the third version of each op has the attribute `align`, and the first has no `k`."""

    @property
    def alignment(self) -> str:
        return str(self.attrs.get("align", "LEFT_LEFT"))

    def band(self, k: Spec | None) -> _Band:
        is_valid = re.fullmatch("(LEFT|RIGHT)_(LEFT|RIGHT)", self.alignment)
        require(is_valid, f"there is no alignment {self.alignment!r}")
        ends = (0,) if k is None else k.ints()
        require(
            len(ends) in (1, 2) and ends[0] <= ends[-1], "k must be one offset, or two in order"
        )
        return _Band(int(ends[0]), int(ends[-1]), self.alignment)

    def diagonals_of(self, grad: Tensor, k: Any = 0) -> Tensor:
        """Return the part of the matrices' gradient that belongs to the diagonals."""
        return MatrixDiagPartV3(align=self.alignment)(grad, k, array.zeros([], grad.dtype))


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
class MatrixDiagV2(_OfBand):
    """A size of -1 is chosen so that the diagonals just fit; with two, the matrices are square."""

    signature = (
        "diagonal: T=plain, k: int32, num_rows: int32, num_cols: int32, padding_value: T -> T"
    )

    def infer(self, x: Spec, k: Spec, num_rows: Spec, num_cols: Spec, _: Spec) -> Shape:
        band = self.band(k)
        stored = len(band.rows) + 1
        require(x.rank >= stored, f"the diagonals must have rank {stored} or more")
        shapes.merge(x.dims[-stored:-1], band.rows)
        batch, length = x.dims[:-stored], x.dims[-1]
        if length is None:
            return (*batch, None, None)
        rows, columns = num_rows.item(), num_cols.item()
        below, above = -min(band.high, 0), max(band.low, 0)
        if rows == columns == -1:
            rows = columns = length + max(below, above)
        rows = length + below if rows == -1 else rows
        columns = length + above if columns == -1 else columns
        shapes.merge_dims(length, band.longest(rows, columns), "the diagonals' lengths")
        return (*batch, rows, columns)

    def lower(self, x: Array, k: Array, rows: Array, columns: Array, padding: Array) -> Array:
        shape: Any = self.infer(x, k, rows, columns, padding)
        return self.band(k).write(padding.broadcast_to(shape), x)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return self.diagonals_of(grad, op.inputs[1])


@register
class MatrixDiagV3(MatrixDiagV2):
    align: str = "RIGHT_LEFT"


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
class MatrixDiagPartV2(_OfBand):
    signature = "input: T=plain, k: int32, padding_value: T -> diagonal: T"

    def infer(self, x: Spec, k: Spec | None = None, _: Spec | None = None) -> Shape:
        require(x.rank >= 2, "matrices must have rank 2 or more")
        band = self.band(k)
        return (*x.dims[:-2], *band.rows, band.longest(*x.dims[-2:]))

    def lower(self, x: Array, k: Array | None = None, padding: Array | None = None) -> Array:
        return diagonal_of(x) if padding is None else self.band(k).read(x, padding)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        x, *rest = op.inputs
        k = rest[0] if rest else 0
        return MatrixSetDiagV3(align=self.alignment)(array.zeros_like(x), grad, k)


@register
class MatrixDiagPartV3(MatrixDiagPartV2):
    align: str = "RIGHT_LEFT"


@register
class MatrixDiagPart(MatrixDiagPartV2):
    signature = "input: T=plain -> diagonal: T"


def matrix_diag_part(input: Any, name: str | None = "diag_part", k: Any = 0) -> Tensor:
    """Return the diagonal of each matrix that lies `k` places above the main one."""
    x = convert_to_tensor(input, name="input")
    return MatrixDiagPartV3()(x, k, np.zeros((), x.dtype.numpy), name=name)


@register
class MatrixSetDiagV2(_OfBand):
    signature = "input: T=plain, diagonal: T, k: int32 -> T"

    def infer(self, x: Spec, diagonal: Spec, k: Spec | None = None) -> Shape:
        shapes.merge(MatrixDiagPartV2().infer(x, k), diagonal.shape)
        return x.shape

    def lower(self, x: Array, diagonal: Array, k: Array | None = None) -> Array:
        return self.band(k).write(x, diagonal)

    def gradient(self, op: Operation, grad: Tensor) -> Sequence[Gradient]:
        _, diagonal, *rest = op.inputs
        return self(grad, array.zeros_like(diagonal), *rest), self.diagonals_of(grad, *rest)


@register
class MatrixSetDiagV3(MatrixSetDiagV2):
    align: str = "RIGHT_LEFT"


@register
class MatrixSetDiag(MatrixSetDiagV2):
    signature = "input: T=plain, diagonal: T -> T"


def matrix_set_diag(input: Any, diagonal: Any, name: str | None = "set_diag", k: Any = 0) -> Tensor:
    """Return the matrices with `diagonal` written `k` places above their main diagonal."""
    return MatrixSetDiagV3()(input, diagonal, k, name=name)


def trace(x: Any, name: str | None = None) -> Tensor:
    """Return the sum of the main diagonal of each matrix in `x`."""
    with name_scope(name, "Trace", [x]) as scope:
        return reduce.reduce_sum(matrix_diag_part(x), [-1], name=scope)
