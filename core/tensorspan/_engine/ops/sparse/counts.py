"""Ops that count the integers in each row, and give the counts as a sparse tensor."""

from __future__ import annotations

import numpy as np

from tensorspan._engine.graph.op import HostOp
from tensorspan._engine.graph.registry import register
from tensorspan._engine.ops.sparse.layouts import places, row_lengths
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.dtypes import NDArray
from tensorspan.errors import require

_COMMON = (
    "weights: output_type=number -> "
    "output_indices: int64, output_values: output_type, output_dense_shape: int64"
)


class _Count(HostOp):
    """Empty weights stand for ones. Values from `maxlength` on are left out, unless that is -1."""

    differentiable = False
    minlength: int = -1
    maxlength: int = -1
    binary_output: bool

    def infer(self, *_: Spec) -> list[Shape]:
        return [(None, None), (None,), (None,)]

    def counted(
        self, rows: NDArray, batch: list[int], values: NDArray, weights: NDArray
    ) -> list[NDArray]:
        """`rows` has the row of each value. `batch` has the number of rows, or is empty for 1-D."""
        require(weights.size == 0 or weights.shape == values.shape, "each value needs one weight")
        require((values >= 0).all(), "the values to count must not be negative")
        size = self.maxlength
        if size < 0:
            size = max(int(values.max(initial=0)) + 1, self.minlength)
        kept = values.ravel() < size
        pairs = np.stack([rows, values.ravel()], 1)[kept].astype(np.int64)
        indices, which = np.unique(pairs, axis=0, return_inverse=True)
        counts = np.full(len(indices), self.binary_output, weights.dtype)
        if not self.binary_output:
            np.add.at(counts, which.ravel(), weights.ravel()[kept] if weights.size else 1)
        return [indices[:, 1 - len(batch) :], counts, np.array([*batch, size], np.int64)]


@register
class DenseCountSparseOutput(_Count):
    signature = f"values: T=index, {_COMMON}"

    def run(self, values: NDArray, weights: NDArray) -> list[NDArray]:
        require(values.ndim in (1, 2), "the values must have rank 1 or 2")
        rows = np.arange(values.size) // max(values.shape[-1], 1)
        return self.counted(rows, [*values.shape[:-1]], values, weights)


@register
class RaggedCountSparseOutput(_Count):
    signature = f"splits: int64, values: T=index, {_COMMON}"

    def run(self, splits: NDArray, values: NDArray, weights: NDArray) -> list[NDArray]:
        rows, _ = places(row_lengths(splits, values.size))
        return self.counted(rows, [splits.size - 1], values, weights)


@register
class SparseCountSparseOutput(_Count):
    signature = f"indices: int64, values: T=index, dense_shape: int64, {_COMMON}"

    def run(self, at: NDArray, values: NDArray, shape: NDArray, weights: NDArray) -> list[NDArray]:
        require(shape.size and at.shape == (values.size, shape.size), "each value needs an index")
        require(((at >= 0) & (at < shape)).all(), f"an index is outside the shape {shape.tolist()}")
        return self.counted(at[:, 0] * (shape.size > 1), shape[:-1][:1].tolist(), values, weights)
