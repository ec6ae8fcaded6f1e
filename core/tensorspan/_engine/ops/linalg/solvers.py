"""Inverses, solutions, determinants and factorisations, which LAPACK computes on the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorspan._engine.graph.op import Gradient, HostOp
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, linalg
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Dims, Shape
from tensorspan.backend.spec import Spec
from tensorspan.dtypes import NDArray
from tensorspan.errors import InvalidArgumentError, NoGradientError, require

__all__ = ["matrix_determinant", "matrix_inverse", "matrix_solve"]


def _square(matrices: Spec) -> Dims:
    require(matrices.rank >= 2, "matrices must have rank 2 or more")
    *batch, rows, columns = matrices.dims
    size = shapes.merge_dims(rows, columns, "the numbers of rows and columns")
    return (*batch, size, size)


def _with_lapack(routine: Callable[..., Any], *operands: NDArray) -> NDArray:
    """In float64, rounded once to the operands' dtype."""
    try:
        with np.errstate(all="ignore"):
            return np.asarray(routine(*(x.astype(float) for x in operands)), operands[0].dtype)
    except np.linalg.LinAlgError:
        raise InvalidArgumentError("the matrix is not invertible") from None


@register
class MatrixInverse(HostOp):
    signature = "input: T=float -> T"
    adjoint: bool = False

    def infer(self, matrices: Spec) -> Shape:
        return _square(matrices)

    def run(self, matrices: NDArray) -> NDArray:
        return _with_lapack(np.linalg.inv, matrices.mT if self.adjoint else matrices)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        inverse = op.outputs[0]
        slope = -linalg.matmul(
            inverse, linalg.matmul(grad, inverse, transpose_b=True), transpose_a=True
        )
        return linalg.matrix_transpose(slope) if self.adjoint else slope


def matrix_inverse(input: Any, adjoint: bool = False, name: str | None = None) -> Tensor:
    """Return the inverse of each square matrix in `input`, or with `adjoint` of its transpose."""
    return MatrixInverse(adjoint=bool(adjoint))(input, name=name)


@register
class MatrixSolve(HostOp):
    signature = "matrix: T=float, rhs: T -> T"
    adjoint: bool = False

    def infer(self, matrices: Spec, rhs: Spec) -> Shape:
        require(rhs.rank >= 2, "the right-hand side must have rank 2 or more")
        return shapes.merge((*_square(matrices)[:-1], None), rhs.dims)

    def run(self, matrices: NDArray, rhs: NDArray) -> NDArray:
        return _with_lapack(np.linalg.solve, matrices.mT if self.adjoint else matrices, rhs)

    def gradient(self, op: Operation, grad: Tensor) -> Sequence[Gradient]:
        for_rhs, solution = matrix_solve(op.inputs[0], grad, not self.adjoint), op.outputs[0]
        left, right = (solution, for_rhs) if self.adjoint else (for_rhs, solution)
        return -linalg.matmul(left, right, transpose_b=True), for_rhs


def matrix_solve(matrix: Any, rhs: Any, adjoint: bool = False, name: str | None = None) -> Tensor:
    """Return the `x` for which `matrix @ x` is `rhs`. `adjoint` transposes `matrix` first."""
    return MatrixSolve(adjoint=bool(adjoint))(matrix, rhs, name=name)


@register
class MatrixDeterminant(HostOp):
    signature = "input: T=float -> T"

    def infer(self, matrices: Spec) -> Shape:
        return _square(matrices)[:-2]

    def run(self, matrices: NDArray) -> NDArray:
        return _with_lapack(np.linalg.det, matrices)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return (grad * op.outputs[0])[..., None, None] * matrix_inverse(op.inputs[0], adjoint=True)


def matrix_determinant(input: Any, name: str | None = None) -> Tensor:
    """Return the determinant of each square matrix in `input`."""
    return MatrixDeterminant()(input, name=name)


def _cholesky_factor(matrix: NDArray) -> NDArray:
    try:
        return np.linalg.cholesky(matrix.astype(float))
    except np.linalg.LinAlgError:
        return np.tril(np.full(matrix.shape, np.nan))


@register
class Cholesky(HostOp):
    """It reads only the lower triangle. A matrix that is not positive definite gives NaN."""

    signature = "input: T=float -> T"

    def infer(self, matrices: Spec) -> Shape:
        return _square(matrices)

    def run(self, matrices: NDArray) -> NDArray:
        factors = np.empty_like(matrices)
        for index in np.ndindex(matrices.shape[:-2]):
            factors[index] = _cholesky_factor(matrices[index])
        return factors

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        """As in TensorFlow, the gradient is symmetric."""
        factor = op.outputs[0]
        middle = linalg.matmul(factor, grad, transpose_a=True)
        middle = linalg.matrix_set_diag(middle, 0.5 * linalg.matrix_diag_part(middle))
        inverse, lower = matrix_inverse(factor), array.matrix_band_part(middle, -1, 0)
        slope = linalg.matmul(linalg.matmul(inverse, lower, transpose_a=True), inverse)
        return 0.5 * (slope + linalg.matrix_transpose(slope))


@register
class Qr(HostOp):
    """The factors of each matrix: `q` has orthonormal columns, and `r` is upper triangular."""

    signature = "input: T=float -> q: T, r: T"
    full_matrices: bool = False

    def infer(self, matrices: Spec) -> list[Shape]:
        require(matrices.rank >= 2, "matrices must have rank 2 or more")
        *batch, rows, columns = matrices.dims
        count = None if rows is None or columns is None else min(rows, columns)
        inner = rows if self.full_matrices else count
        return [(*batch, rows, inner), (*batch, inner, columns)]

    def run(self, matrices: NDArray) -> list[NDArray]:
        q, r = np.linalg.qr(matrices.astype(float), "complete" if self.full_matrices else "reduced")
        return [q.astype(matrices.dtype), r.astype(matrices.dtype)]


@register
class Svd(HostOp):
    """Without `compute_uv`, `u` and `v` are empty. Only then is there a gradient."""

    signature = "input: T=float -> s: T, u: T, v: T"
    compute_uv: bool = True
    full_matrices: bool = False

    def infer(self, matrices: Spec) -> list[Shape]:
        require(matrices.rank >= 2, "matrices must have rank 2 or more")
        *batch, rows, columns = matrices.dims
        count = None if rows is None or columns is None else min(rows, columns)
        bases: list[Shape] = [
            (*batch, size, size if self.full_matrices else count) if self.compute_uv else (0,)
            for size in (rows, columns)
        ]
        return [(*batch, count), *bases]

    def run(self, matrices: NDArray) -> list[NDArray]:
        require(np.isfinite(matrices).all(), "the matrices must be finite")
        u, s, transposed_v = np.linalg.svd(matrices.astype(float), self.full_matrices)
        bases = [u, transposed_v.mT] if self.compute_uv else [np.zeros(0)] * 2
        return [x.astype(matrices.dtype) for x in (s, *bases)]

    def gradient(self, op: Operation, grad: Tensor, *_: Gradient) -> Tensor:
        if self.compute_uv:
            raise NoGradientError("an Svd with compute_uv has no gradient")
        _s, u, v = Svd().apply(op.inputs[0]).outputs
        return linalg.matmul(u * grad[..., None, :], v, transpose_b=True)
