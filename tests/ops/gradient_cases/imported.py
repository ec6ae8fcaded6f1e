"""Gradient rows for the ops that only TensorFlow's graphs hold."""

import numpy as np

import tensorspan as ts
from tensorspan._engine.graph.registry import lookup
from tests.ops.gradient_cases.math import normal


def op(name, **attrs):
    return lookup(name)(**attrs)


def cholesky(x):
    return op("Cholesky")(ts.matmul(x, x, transpose_b=True) + np.eye(3))


def bags(name):
    return lambda x: op(name)(x, [3, 0, 3, 1], [0, 0, 0, 2])


def sparse_product(values, b):
    multiply = op("SparseTensorDenseMatMul", adjoint_a=True, adjoint_b=True)
    return multiply([[0, 1], [1, 0], [1, 2]], values, np.int64([2, 3]), b)


def padded(values, default):
    pad = op("RaggedTensorToTensor", row_partition_types=("ROW_SPLITS",))
    return pad([-1, 2, -1], values, default, [0, 3, 3, 4])


def finely_rounded(name, *bits, **attrs):
    """With so many levels, the slope of the stairs is what the gradient passes through."""
    return lambda x: op(name, range_given=True, **attrs)(x, np.float64(-8), np.float64(8), *bits)


CASES = {
    "cholesky": (cholesky, [normal(3, 3)]),
    "lgamma": (lambda x: op("Lgamma")(x), [np.array([-1.5, 0.3, 1.2, 7.0])]),
    "scatter_max": (lambda x, y: op("TensorScatterMax")(x, [[0], [2]], y), [np.ones(3), normal(2)]),
    "segment_product": (lambda x: op("UnsortedSegmentProd")(x, [1, -1, 1, 0], 3), [normal(4, 2)]),
    "sparse_segment_sum": (bags("SparseSegmentSum"), [normal(4, 2)]),
    "sparse_segment_sqrt_n": (bags("SparseSegmentSqrtN"), [normal(4, 2)]),
    "sparse_to_dense": (lambda x, y: op("SparseToDense")([0, 2], [4], x, y), [normal(2), normal()]),
    "sparse_product": (sparse_product, [normal(3), normal(4, 2)]),
    "ragged_to_dense": (padded, [normal(4, 2), normal(2)]),
    "band": (lambda x: op("MatrixDiagPartV2")(x, [-1, 2], np.float64(0)), [normal(3, 4)]),
    "from_band": (lambda x: op("MatrixDiagV2")(x, [-1, 1], -1, -1, np.float64(0)), [normal(3, 3)]),
    "quantize_v2": (finely_rounded("QuantizeAndDequantizeV2", num_bits=60), [normal(3)]),
    "quantize_v3": (finely_rounded("QuantizeAndDequantizeV3", 60), [normal(3)]),
    "quantize_v4": (finely_rounded("QuantizeAndDequantizeV4", num_bits=60), [normal(3)]),
}
