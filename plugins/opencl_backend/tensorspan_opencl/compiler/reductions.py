"""Lowering the ops that combine or order elements: reductions, scans, sorts and scatters."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tensorspan.backend import Array, Attributes, composites
from tensorspan.backend import primitives as p
from tensorspan_opencl.schedules import reductions
from tensorspan_opencl.schedules.rows import Rows
from tensorspan_opencl.schedules.sequences import RUN
from tensorspan_opencl.schedules.sums import LONGEST_SUM
from tensorspan_opencl.target import Target, ceil_div

widened = composites.widened
Pair = tuple[int, int]

COMBINERS = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum"}
_SCAN_BLOCK = 256
_ALWAYS_COMPENSATED = 2**20


def new_node(op: str, dtype: Any, shape: Iterable[int], *operands: Array, **attrs: Any) -> Array:
    return Array(dtype, shape, op, operands, Attributes(**attrs))


def reduce(
    target: Target, combine: str, x: Array, axes: Sequence[int], split: bool = True
) -> Array:
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    if shape == x.shape:
        return x
    parts = reductions.parts(Rows.of(x.shape, axes), target) if split else 1
    result = new_node(
        "reduce", x.dtype, (parts, *shape), x, combine=combine, axes=tuple(axes), parts=parts
    )
    return reduce(target, combine, result, [0], split=False).reshape(shape)


def first_extreme(target: Target, combine: str, x: Array, axis: int) -> Array:
    x, size = widened(x), x.shape[axis]
    is_extreme = p.equal(x, reduce(target, combine, x, [axis]))
    if x.dtype.kind == "f":
        is_extreme |= p.is_nan(x)
    places = p.iota(size, np.int32 if size < 2**31 else np.int64)
    places = places.reshape([size] + [1] * (x.rank - 1 - axis))
    candidates = p.select(is_extreme, places, p.highest(places.dtype))
    return reduce(target, "minimum", candidates, [axis]).astype(np.int64)


def scan(combine: str, x: Array, axis: int) -> Array:
    """`scan` runs along the middle axis of three, in series. So long axes are cut in blocks."""
    outer, length, inner = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis:])
    inner //= length
    rows = x.reshape([outer, length, inner])
    # One block's product may overflow after an earlier block's was 0, and 0 * inf would be NaN.
    if length <= 4 * _SCAN_BLOCK or (combine == "mul" and x.dtype.kind == "f"):
        return new_node("scan", x.dtype, rows.shape, rows, combine=combine).reshape(x.shape)
    blocks, identity = ceil_div(length, _SCAN_BLOCK), int(combine == "mul")
    padded = p.pad(rows, [(0, 0), (0, blocks * _SCAN_BLOCK - length), (0, 0)], identity)
    within = scan(combine, padded.reshape([outer, blocks, _SCAN_BLOCK, inner]), 2)
    totals = scan(combine, within[:, :-1, -1:], 1)
    before = p.pad(totals, [(0, 0), (1, 0), (0, 0), (0, 0)], identity)
    whole = before * within if combine == "mul" else before + within
    return whole.reshape(padded.shape)[:, :length].reshape(x.shape)


def argsort(x: Array, descending: bool) -> Array:
    """A merge sort: `sort_runs` orders short runs, and `merge_runs` joins pairs of them."""
    order, run = new_node("sort_runs", np.int32, x.shape, x, descending=descending), RUN
    while run < x.shape[-1]:
        order = new_node("merge_runs", np.int32, x.shape, x, order, descending=descending, run=run)
        run *= 2
    return order


def scatter(target: Target, table: Array, indices: Array, rows: Array, combine: str) -> Array:
    """Both kinds of scatter write into the memory of `table`."""
    combine = COMBINERS.get(combine, combine)
    rounds = combine == "add" and table.dtype == np.float16
    if not rounds and (not target.gpu or indices.size <= RUN):
        operands = [table, indices, rows]
        # Compensation needs a second table, which is too dear for a few rows of a large one.
        is_long = indices.size > min(max(table.shape[0], LONGEST_SUM), _ALWAYS_COMPENSATED)
        if is_long and combine == "add" and table.dtype == np.float32:
            operands.append(p.full(table.shape, 0, table.dtype))
        return new_node("scatter", table.dtype, table.shape, *operands, combine=combine)

    # Sorted, the rows for one index are neighbours, and one work item can own them. Where they
    # are many, it takes whole runs of them from `totals`.
    order = argsort(indices, descending=False)
    rows = widened(rows).reshape([indices.size, rows.size // indices.size])
    operands = [table, p.gather(indices, order), p.gather(rows, order)]
    if combine != "set" and (runs := indices.size // RUN) >= 16:
        in_runs = p.gather(rows, order[: runs * RUN].reshape([runs, RUN]))
        operands.append(reduce(target, combine, in_runs, [1]))
    return new_node("scatter_sorted", table.dtype, table.shape, *operands, combine=combine)


def fold(target: Target, windows: Array, size: Pair, strides: Pair, dilations: Pair) -> Array:
    shape = (windows.shape[0], *size, *windows.shape[3:])
    taps = new_node("spread", windows.dtype, shape, windows, strides=strides, dilations=dilations)
    return reduce(target, "add", widened(taps), [3, 4]).astype(windows.dtype)
