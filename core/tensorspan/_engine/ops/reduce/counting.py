"""Counting how often each integer occurs."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math, reduce
from tensorspan._engine.ops.checks import check
from tensorspan._engine.ops.sources import constant, convert_to_tensor
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.composites import widened
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.errors import require

__all__ = ["bincount", "confusion_matrix"]


@register
class Bincount(Op):
    """Values of `size` or more are left out. Empty weights stand for ones."""

    signature = "arr: int32, size: int32, weights: T=number -> bins: T"
    differentiable = False

    def infer(self, values: Spec, size: Spec, weights: Spec) -> Shape:
        size.with_rank(0, "the size")
        (count,) = size.sizes()
        require(count is None or count >= 0, f"the size must not be negative, but is {count}")
        if weights.shape is not None and shapes.product(weights.shape):
            shapes.merge(values.shape, weights.shape)
        return (count,)

    def lower(self, values: Array, size: Array, weights: Array) -> Array:
        check(values >= 0, lambda: "the values to count must not be negative")
        added = widened(weights if weights.size else p.full(values.shape, 1, weights.dtype))
        bins = p.scatter(p.full([size.item()], 0, added.dtype), values, added, "add")
        return bins.astype(weights.dtype)


@register
class DenseBincount(Bincount):
    """Each row of a matrix is counted on its own. `binary_output` tells only what occurs."""

    signature = "input: Tidx=index, size: Tidx, weights: T=number -> output: T"
    binary_output: bool = False

    def infer(self, values: Spec, size: Spec, weights: Spec) -> Shape:
        require(values.rank <= 2, "the values to count must have rank 2 or less")
        return (*values.dims[:-1], *(super().infer(values, size, weights) or ()))

    def lower(self, values: Array, size: Array, weights: Array) -> Array:
        count, rows = size.item(), values.shape[0] if values.rank == 2 else 1
        places = values.astype(np.int64)
        if values.rank == 2:
            # The rows' bins lie end to end. A negative value stays so, for the check that follows.
            shifted = p.select(
                places < count, places + p.iota(rows, np.int64)[:, None] * count, rows * count
            )
            places = p.select(places < 0, places, shifted)
        used = p.full([0], 0, weights.dtype) if self.binary_output else weights
        bins = super().lower(places, p.full((), rows * count, np.int64), used)
        bins = p.minimum(bins, 1) if self.binary_output else bins
        return bins.reshape([*values.shape[:-1], count])


def bincount(
    arr: Any,
    weights: Any = None,
    minlength: Any = None,
    maxlength: Any = None,
    dtype: Any = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """Count how often each integer from 0 up occurs in `arr`, or sum its `weights` if given."""
    with name_scope(name, "bincount", [arr, weights]):
        values = math.cast(convert_to_tensor(arr, None, "arr", dtypes.int32), dtypes.int32)
        size = math.maximum(reduce.reduce_max(values), -1) + 1
        if minlength is not None:
            size = math.maximum(size, minlength)
        if maxlength is not None:
            size = math.minimum(size, maxlength)
        return Bincount()(values, size, constant([], dtype) if weights is None else weights)


def confusion_matrix(
    labels: Any,
    predictions: Any,
    num_classes: Any = None,
    dtype: Any = dtypes.int32,
    name: str | None = None,
    weights: Any = None,
) -> Tensor:
    """Return a matrix whose element [i, j] counts the examples with label i and prediction j."""
    with name_scope(name, "confusion_matrix", [labels, predictions, num_classes, weights]):
        columns = [array.reshape(math.cast(x, dtypes.int64), [-1]) for x in (labels, predictions)]
        pairs = array.stack(columns, axis=1)
        size = (
            reduce.reduce_max(pairs) + 1
            if num_classes is None
            else math.cast(num_classes, dtypes.int64)
        )
        if weights is None:
            added = array.ones_like(columns[0], dtype)
        else:
            added = array.reshape(math.cast(weights, dtype), [-1])
        return array.scatter_nd(pairs, added, array.stack([size, size]))
