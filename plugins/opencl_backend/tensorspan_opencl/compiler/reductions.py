"""The lowering rules for the ops that combine elements along axes: reductions, scans and `fold`."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorspan.backend import Array, is_float
from tensorspan.backend import primitives as p
from tensorspan.backend.sizes import identical
from tensorspan_opencl.compiler.nodes import Pair, new_node, widened
from tensorspan_opencl.extents import ceil_div
from tensorspan_opencl.schedules import reduction_split
from tensorspan_opencl.schedules.rows import Rows
from tensorspan_opencl.target import Target

COMBINERS = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum"}
"""For each kind of reduction, the elementwise op that combines two values."""
_SCAN_BLOCK = 256


def reduce(
    target: Target, combine: str, x: Array, axes: Sequence[int], split: bool = True
) -> Array:
    """Combine the elements of `x` along `axes`, which stay with size 1.

    With `split`, long rows are cut into parts, and a second reduction combines the parts' results.
    """
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    if identical(shape, x.shape):
        return x
    parts = reduction_split.parts(Rows.of(x.shape, axes), target) if split else 1
    result = new_node(
        "reduce", x.dtype, (parts, *shape), x, combine=combine, axes=tuple(axes), parts=parts
    )
    return reduce(target, combine, result, [0], split=False).reshape(shape)


def first_extreme(target: Target, combine: str, x: Array, axis: int) -> Array:
    """Lower argmax or argmin to the lowest index that holds the extreme or a NaN."""
    x, size = widened(x), x.shape[axis]
    is_extreme = p.equal(x, reduce(target, combine, x, [axis]))
    if is_float(x.dtype):
        is_extreme |= p.is_nan(x)
    places = p.iota(size, np.int32 if size < 2**31 else np.int64)
    places = places.reshape([size] + [1] * (x.rank - 1 - axis))
    candidates = p.select(is_extreme, places, p.highest(places.dtype))
    return reduce(target, "minimum", candidates, [axis]).astype(np.int64)


def scan(combine: str, x: Array, axis: int) -> Array:
    """Lower a running sum or product along `axis`.

    A `scan` node walks along the middle of three axes, one element after another. A long axis is
    cut into blocks. Each block is scanned on its own, and is then combined with the total of the
    blocks before it.
    """
    outer, length, inner = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis:])
    inner //= length
    rows = x.reshape([outer, length, inner])
    # A product of floats is never cut. One block's might overflow after an earlier block's was 0,
    # and combining them would give NaN.
    if length <= 4 * _SCAN_BLOCK or (combine == "mul" and is_float(x.dtype)):
        return new_node("scan", x.dtype, rows.shape, rows, combine=combine).reshape(x.shape)
    blocks, identity = ceil_div(length, _SCAN_BLOCK), int(combine == "mul")
    padded = p.pad(rows, [(0, 0), (0, blocks * _SCAN_BLOCK - length), (0, 0)], identity)
    within = scan(combine, padded.reshape([outer, blocks, _SCAN_BLOCK, inner]), 2)
    totals = scan(combine, within[:, :-1, -1:], 1)
    before = p.pad(totals, [(0, 0), (1, 0), (0, 0), (0, 0)], identity)
    whole = before * within if combine == "mul" else before + within
    return whole.reshape(padded.shape)[:, :length].reshape(x.shape)


def fold(target: Target, windows: Array, size: Pair, strides: Pair, dilations: Pair) -> Array:
    """Lower `fold`: each pixel is the sum of what the taps of all windows add to it.

    A `spread` node has those terms, as [N, H, W, *window, C].
    """
    shape = (windows.shape[0], *size, *windows.shape[3:])
    taps = new_node("spread", windows.dtype, shape, windows, strides=strides, dilations=dilations)
    return reduce(target, "add", widened(taps), [3, 4]).astype(windows.dtype)
