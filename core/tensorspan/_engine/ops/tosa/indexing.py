"""The operators that look values up, or put them in place, by index."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.math.conversion import as_operands
from tensorspan._engine.ops.tosa import base
from tensorspan._engine.ops.tosa.requirements import fits, requires, requires_range
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import int8, int16, int32

__all__ = ["gather", "scatter", "table"]


def _as_rows(values: Array, indices: Array) -> tuple[Array, Array]:
    """[N, K, C] as N * K rows, and the row that each of the [N, W] indices means."""
    batch, count, channels = values.shape
    requires_range(indices, 0, count - 1, "indices")
    first_rows = p.iota(batch, np.int32 if batch * count < 2**31 else np.int64)[:, None] * count
    return values.reshape([batch * count, channels]), first_rows + indices.astype(first_rows.dtype)


@register
class TOSA_GATHER(base.Operator):
    signature = "values: T, indices: int32 -> T"
    types = base.ALL

    def infer(self, values: Spec, indices: Spec) -> Shape:
        batch, _, channels = values.with_rank(3, "values")
        rows, width = indices.with_rank(2, "indices")
        return shapes.merge_dims(batch, rows, "the batch sizes"), width, channels

    def lower(self, values: Array, indices: Array) -> Array:
        return p.gather(*_as_rows(values, indices))


def gather(values: Any, indices: Any, name: str | None = None) -> Tensor:
    """Take rows from `values` [N, K, C], so that `result[n, w]` is `values[n, indices[n, w]]`."""
    return TOSA_GATHER()(values, indices, name=name)


@register
class TOSA_SCATTER(base.Operator):
    signature = "values_in: T, indices: int32, input: T -> T"
    types = base.ALL

    def infer(self, values: Spec, indices: Spec, updates: Spec) -> Shape:
        batch, _, channels = values.with_rank(3, "values_in")
        shapes.merge(
            (batch, None, channels),
            (*indices.with_rank(2, "indices"), None),
            updates.with_rank(3, "the input"),
        )
        return values.with_rank(3, "values_in")

    def lower(self, values: Array, indices: Array, updates: Array) -> Array:
        rows, targets = _as_rows(values, indices)
        never, once = p.full(rows.shape[:1], 0, np.int32), p.full(indices.shape, 1, np.int32)
        writes = p.gather(p.scatter(never, targets, once, "add"), targets)
        requires(writes <= 1, "that no index repeats", indices=indices)
        return p.scatter(rows, targets, updates).reshape(values.shape)


def scatter(values_in: Any, indices: Any, input: Any, name: str | None = None) -> Tensor:
    """Return a copy of `values_in` in which row `[n, indices[n, w]]` is `input[n, w]`."""
    return TOSA_SCATTER()(values_in, indices, input, name=name)


@register
class TOSA_TABLE(base.Converting):
    signature = "input1: T, table: T -> out_type"
    out_types: ClassVar = {int8: (int8,), int16: (int32,)}

    def infer(self, x: Spec, table: Spec) -> Shape:
        base.check_length(table, 256 if x.dtype == np.int8 else 513, "the table")
        return x.shape

    def lower(self, x: Array, table: Array) -> Array:
        position = x.astype(np.int32) - p.lowest(x.dtype)
        if x.dtype == np.int8:
            return p.gather(table, position)
        below, above = (p.gather(table, (position >> 7) + i).astype(np.int32) for i in (0, 1))
        slope = above - below
        requires(fits(slope, np.int16), "that the slope fits in int16", input1=x, slope=slope)
        return (below << 7) + slope * (position & 127)


def table(input1: Any, table: Any, name: str | None = None) -> Tensor:
    """Look each element up in `table`.

    An int8 element picks one of 256 entries. An int16 element interpolates between two of 513
    entries, and gives 128 times that value as int32.
    """
    x, entries = as_operands(input1, table, ("input1", "table"))
    return TOSA_TABLE(out_type=TOSA_TABLE.default_out_type(x.dtype))(x, entries, name=name)
