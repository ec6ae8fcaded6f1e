"""Matrix products and determinants."""

from __future__ import annotations

from collections.abc import Callable

from tensorspan._engine.formats.onnx.node import Node
from tensorspan._engine.formats.onnx.ops.common import range_if, rank_of, widened
from tensorspan._engine.formats.onnx.table import builds
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math
from tensorspan._engine.ops.array.rank_dependent import InsertAxes, RemoveAxes
from tensorspan._engine.ops.linalg.contraction import einsum
from tensorspan._engine.ops.linalg.products import BatchMatMulV2, MatMul
from tensorspan._engine.ops.linalg.solvers import matrix_determinant


def matmul(a: Tensor, b: Tensor, multiply: Callable[..., Tensor] | None = None) -> Tensor:
    """Multiply as numpy's `matmul` does, which takes a vector as a row or as a column.

    `multiply` gives the product of two batches of matrices, if that is not the ordinary one.
    """
    operands, added = [a, b], []
    for i, x in enumerate(operands):
        if x.spec.shape is None or x.spec.rank < 2:
            axis = range_if(math.equal(rank_of(x), 1)) + (i - 2)
            operands[i] = InsertAxes()(x, axis)
            added.append(axis)
    product = (multiply or BatchMatMulV2())(*operands)
    return RemoveAxes()(product, array.concat(added, 0)) if added else product


@builds("MatMul")
def _matmul(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return matmul(a, b)


def _gemm_product(node: Node, a: Tensor, b: Tensor) -> Tensor:
    swaps_a, swaps_b = bool(node["transA"]), bool(node["transB"])
    if node.opset < 29 or len(a.spec.shape or ()) == 2:
        return MatMul(transpose_a=swaps_a, transpose_b=swaps_b)(a, b)
    # From opset 29, `a` may have any rank. A vector is made the matrix that becomes one row.
    is_vector = range_if(math.equal(rank_of(a), 1))
    matrices = InsertAxes()(a, is_vector - (1 if swaps_a else 2))
    return RemoveAxes()(BatchMatMulV2(adj_x=swaps_a, adj_y=swaps_b)(matrices, b), is_vector - 2)


@builds("Gemm")
def _gemm(node: Node, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    terms = [(_gemm_product(node, a, b), node["alpha"])]
    if c is not None and node["beta"]:
        terms.append((c, node["beta"]))
    if all(factor == 1 for _, factor in terms):
        scaled = [term for term, _ in terms]
    elif a.dtype.is_integer and all(factor.is_integer() for _, factor in terms):
        scaled = [term * math.cast(int(factor), a.dtype) for term, factor in terms]
    else:
        scaled = [widened(term) * factor for term, factor in terms]
    return math.cast(sum(scaled[1:], scaled[0]), a.dtype)


@builds("Einsum")
def _einsum(node: Node, *operands: Tensor) -> Tensor:
    return einsum(node["equation"], *operands)


@builds("Det")
def _det(node: Node, x: Tensor) -> Tensor:
    return math.cast(matrix_determinant(widened(x)), x.dtype)
