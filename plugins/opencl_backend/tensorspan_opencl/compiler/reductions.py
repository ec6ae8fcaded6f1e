"""The lowering rules for the ops that combine elements along axes: reductions, scans and `fold`."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorspan.backend import Array, is_bool, is_float
from tensorspan.backend import primitives as p
from tensorspan.backend.sizes import identical
from tensorspan_opencl.compiler.nodes import Pair, in_memory, new_node, widened
from tensorspan_opencl.compiler.ranks import ranks, with_positions
from tensorspan_opencl.extents import ceil_div, is_single, is_symbolic
from tensorspan_opencl.schedules import reduction_split
from tensorspan_opencl.schedules.rows import Rows
from tensorspan_opencl.schedules.scan import looks_back, part_length
from tensorspan_opencl.target import Target

COMBINERS = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum"}
"""For each kind of reduction, the elementwise op that combines two values."""
_SOFTMAX_BLOCK, _MOST_EVEN_BLOCKS, _LONG_ROW = 4096, 128, 256


def reduce(
    target: Target, combine: str, x: Array, axes: Sequence[int], split: bool = True
) -> Array:
    """Combine the elements of `x` along `axes`, which stay with size 1.

    With `split`, long rows are cut into parts, and a second reduction combines the parts' results.
    """
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    if identical(shape, x.shape):
        return x
    rows = Rows.of(x.shape, axes)
    parts = reduction_split.parts(rows, target, is_costly=x.dtype.itemsize == 8) if split else 1
    result = new_node(
        "reduce", x.dtype, (parts, *shape), x, combine=combine, axes=tuple(axes), parts=parts
    )
    return reduce(target, combine, result, [0], split=False).reshape(shape)


def _is_split(target: Target, x: Array, axis: int) -> bool:
    """Whether `axis` is so long that costly reductions along it should each be cut into parts."""
    if is_single(x.shape[axis]):
        return False
    return not is_single(reduction_split.parts(Rows.of(x.shape, [axis]), target, is_costly=True))


def first_extreme(target: Target, combine: str, x: Array, axis: int) -> Array:
    """Lower argmax or argmin to the lowest index that holds the extreme or a NaN.

    A `first_extreme` node finds that index for each row of a matrix, on a CPU.
    """
    x, size = widened(x), x.shape[axis]
    is_long_row = axis == x.rank - 1 and not is_symbolic(size) and _LONG_ROW <= size < 2**31
    if is_long_row and not target.gpu and not is_bool(x.dtype):
        rows = x.reshape([x.size // size, size])
        return new_node("first_extreme", np.int64, rows.shape[:1], rows, combine=combine)
    if x.dtype.itemsize <= 4 and size < 2**31 and _is_split(target, x, axis):
        smallest_first = ~ranks(x if combine == "maximum" else -x if is_float(x.dtype) else ~x)
        first = reduce(target, "minimum", with_positions(smallest_first, axis), [axis])
        return first & (2**31 - 1)
    is_extreme = p.equal(x, reduce(target, combine, x, [axis]))
    if is_float(x.dtype):
        is_extreme |= p.is_nan(x)
    places = p.iota(size, np.int32 if size < 2**31 else np.int64)
    places = places.reshape([size] + [1] * (x.rank - 1 - axis))
    candidates = p.select(is_extreme, places, p.highest(places.dtype))
    return reduce(target, "minimum", candidates, [axis]).astype(np.int64)


def softmax(target: Target, x: Array) -> Array | None:
    """Lower a softmax of long rows on a GPU to two or three kernels. Its definition takes five.

    The first finds the largest element of each block, and the block's total relative to that. If
    the blocks divide a row evenly, the kernel that gives a block's results also combines those.
    """
    length, wide = x.shape[-1], widened(x)
    if not target.gpu or not _is_split(target, x, x.rank - 1):
        return None
    rows, even = wide.reshape([x.size // length, length]), _even_block(length)
    size = even or _SOFTMAX_BLOCK
    count = ceil_div(length, size)
    padded = p.pad(rows, [(0, 0), (0, count * size - length)], -math.inf)
    blocks = padded.reshape([rows.shape[0], count, size])

    def reduced(combine: str, terms: Array) -> Array:
        return reduce(target, combine, terms, [2], split=False)

    def in_rows(results: Array, filler: float) -> Array:
        """A copy for each block, of a block's length, lets the next reduction share its loops."""
        results = results.reshape([rows.shape[0], 1, count])
        if not even:
            return results
        copies = results.broadcast_to([rows.shape[0], count, count])
        return p.pad(copies, [(0, 0), (0, 0), (0, size - count)], filler)

    # A block that is all -inf must have the total 0, and not NaN.
    peaks = p.maximum(reduced("maximum", blocks), float(np.finfo(wide.dtype).min))
    totals, peaks = in_rows(reduced("add", p.exp(blocks - peaks)), 0), in_rows(peaks, -math.inf)
    peak = reduced("maximum", peaks)
    total = reduced("add", totals * p.exp(peaks - peak))
    return (p.exp((blocks if even else rows[:, None]) - peak) / total).astype(x.dtype)


def _even_block(length: int) -> int | None:
    """Return a good size of block that divides `length`, if there is one. Vectors should fit it."""
    counts = () if is_symbolic(length) else range(2, _MOST_EVEN_BLOCKS + 1)
    sizes = (length // count for count in counts if length % count == 0)
    good = [size for size in sizes if _SOFTMAX_BLOCK // 4 <= size <= 2 * _SOFTMAX_BLOCK]
    return max(good, key=lambda size: (size % 4 == 0, size), default=None)


def scan(target: Target, combine: str, x: Array, axis: int) -> Array:
    """Lower a running sum or product along `axis`.

    A `scan` node walks along the middle of three axes, which it cuts into parts of `part` elements.
    If there are several, a second operand has the running totals of all parts but the last. For a
    node that `looks_back`, it is instead a cleared table in which the parts post their totals.
    """
    outer, length, inner = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis:])
    inner //= length
    rows = x.reshape([outer, length, inner])
    # A product of floats is taken in order. One part's might overflow after an earlier part's was
    # 0, and combining them would give NaN.
    in_order = combine == "mul" and is_float(x.dtype)
    is_long = in_order and target.gpu and x.dtype == np.float32 and _LONG_ROW < length < 2**30
    if is_long and (is_single(inner) or part_length(rows, target)):
        return _scaled_products(target, rows).reshape(x.shape)
    part = None if in_order else part_length(rows, target)
    operands, in_one_pass = [rows], bool(part) and looks_back(rows, target)
    if part and in_one_pass:
        operands.append(in_memory(p.full([outer * ceil_div(length, part)], 0, np.int64)))
    elif part:
        whole = (length - 1) // part
        parts = rows[:, : whole * part].reshape([outer, whole, part, inner])
        totals = reduce(target, combine, parts, [2], split=False)
        operands.append(scan(target, combine, totals.reshape([outer, whole, inner]), 1))
    attrs = {"combine": combine, "part": part, "in_order": in_order, "looks_back": in_one_pass}
    return new_node("scan", x.dtype, rows.shape, *operands, **attrs).reshape(x.shape)


def _scaled_products(target: Target, rows: Array) -> Array:
    """Return the running products along the middle axis, taken in parallel as scaled numbers.

    A product that is taken in order stays 0 or infinite once it has underflowed or overflowed. So
    from the first such result on, only the later factors' signs, zeros and infinities count. One
    scan finds that place and a second gives the results, which is quicker than storing the first.
    """
    scaled = scan(target, "mul_scaled", new_node("to_scaled", np.int64, rows.shape, rows), 1)
    again = Array(scaled.dtype, scaled.shape, scaled.op, scaled.operands, scaled.attrs)

    def places() -> Array:
        return p.iota(rows.shape[1], np.uint32)[:, None] * 2

    found = new_node("from_scaled", np.float32, rows.shape, scaled)
    # The mark is 0 for a zero and 1 for an infinity. Any other has all bits set, and so comes last.
    marks = p.select(p.is_inf(found), 1, -p.not_equal(found, 0).astype(np.int8))
    first = reduce(target, "minimum", places() | in_memory(marks).astype(np.uint32), [1])
    stuck = p.select(p.equal(first & 1, 1), p.full((), math.inf, np.float32), 0)
    products = new_node("from_scaled", np.float32, rows.shape, again)
    mantissas = new_node("mantissa", np.float32, rows.shape, again)
    return p.select(places() <= first, products, stuck * mantissas)


def fold(target: Target, windows: Array, size: Pair, strides: Pair, dilations: Pair) -> Array:
    """Lower `fold`: each pixel is the sum of what the taps of all windows add to it.

    A `spread` node has those terms, as [N, H, W, *window, C].
    """
    batch, rows, columns, *window, channels = windows.shape
    covered = (rows * window[0], columns * window[1])
    if identical((*window, *dilations), (*strides, 1, 1)):  # The windows lie side by side.
        image = windows.transpose([0, 1, 3, 2, 4, 5]).reshape([batch, *covered, channels])
        return p.pad(image, [(0, 0), (0, size[0] - covered[0]), (0, size[1] - covered[1]), (0, 0)])
    shape = (batch, *size, *window, channels)
    taps = new_node("spread", windows.dtype, shape, windows, strides=strides, dilations=dilations)
    return reduce(target, "add", widened(taps), [3, 4]).astype(windows.dtype)
