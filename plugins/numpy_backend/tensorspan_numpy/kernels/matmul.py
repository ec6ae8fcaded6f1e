"""Matrix products, through BLAS wherever that gives the right answer."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorspan.backend import Node
from tensorspan.backend.sizes import identical
from tensorspan_numpy.kernels.table import Kernel, NDArray, builds, gives_floats, widened

_WORTH_CONVERTING = 1 << 15  # Multiplications.
# BLAS may add terms one after another, and a float32 total drifts and then stops growing. So a
# product with more terms than this is computed in parts, which are added in float64.
_LONGEST_RUN = 1 << 14


@builds("matmul")
def _matmul(node: Node) -> Kernel:
    left, right = (value.shape for value in node.inputs)
    shape, multiply = node.output.shape, product if gives_floats(node) else integer_product
    if identical(left[-1], 1):
        return np.multiply
    if len(shape) > 2 and identical(math.prod(right[:-2]), 1):
        added_axes = (1,) * (len(shape) - len(left))

        def as_one_product(a: NDArray, b: NDArray) -> Any:
            """One tall product is quicker than a batch of short ones."""
            tall = multiply(a.reshape(-1, a.shape[-1]), b.reshape(b.shape[-2:]))
            return tall.reshape(added_axes + a.shape[:-1] + b.shape[-1:])

        return widened(as_one_product, node)
    return widened(multiply, node)


def product(a: NDArray, b: NDArray) -> Any:
    if a.shape[-1] <= _LONGEST_RUN or a.dtype != np.float32:
        return np.matmul(_for_blas(a), _for_blas(b))
    runs = (slice(start, start + _LONGEST_RUN) for start in range(0, a.shape[-1], _LONGEST_RUN))
    parts = (product(a[..., run], b[..., run, :]) for run in runs)
    return sum(parts, np.zeros((), np.float64)).astype(np.float32)


def _for_blas(x: NDArray) -> NDArray:
    """numpy quietly uses a slow loop on a matrix whose rows or columns are not dense."""
    row, column = x.strides[-2:]
    dense_rows = column == x.itemsize and row >= column * x.shape[-1]
    dense_columns = row == x.itemsize and column >= row * x.shape[-2]
    return x if dense_rows or dense_columns else np.ascontiguousarray(x)


def integer_product(a: NDArray, b: NDArray) -> Any:
    if a.size * b.shape[-1] >= _WORTH_CONVERTING:
        largest_a, largest_b = (max(-int(x.min()), int(x.max())) for x in (a, b))
        if largest_a * largest_b * a.shape[-1] < 2**53:  # Then float64 is exact.
            exact = product(a.astype(np.float64), b.astype(np.float64))
            return exact.astype(np.int64).astype(a.dtype, copy=False)
    return np.matmul(a, b)
