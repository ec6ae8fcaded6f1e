"""The lowering rules for matmuls and convolutions.

A convolution is a matmul whose left operand is the padded, unfolded image. Fusion inlines that
operand, so it is never stored. A product that would leave most of a tile empty, such as a depthwise
convolution, becomes a multiplication and a reduction instead.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorspan.backend import Array, composites, is_half
from tensorspan.backend import primitives as p
from tensorspan.backend.sizes import identical, maximum, surely_at_most
from tensorspan_opencl.compiler import byte_products
from tensorspan_opencl.compiler.nodes import Pair, in_memory, new_node, widened
from tensorspan_opencl.compiler.packing import packed
from tensorspan_opencl.compiler.reductions import fold, reduce
from tensorspan_opencl.extents import (
    ceil_div,
    is_multiple,
    is_single,
    is_symbolic,
    stays_within,
    typical,
)
from tensorspan_opencl.schedules import blocking, chunks, tiles
from tensorspan_opencl.schedules.chunks import CHUNK
from tensorspan_opencl.schedules.matmul import Problem
from tensorspan_opencl.schedules.packed_matmul import TOGETHER
from tensorspan_opencl.schedules.sums import LONGEST_SUM
from tensorspan_opencl.target import Target

Padding = tuple[Pair, Pair]

_MAX_VIEWS = 6
_FEW_ROWS = 16
_LINE = 64
_WORTH_ALIGNING = 1024


def _taps(x: Array, window: Pair, strides: Pair, dilations: Pair, padding: Padding) -> Array:
    """Return the windows of the padded image `x`, as [N, rows, columns, *window, C, 1]."""
    return p.unfold(p.pad(x, [(0, 0), *padding, (0, 0)]), window, strides, dilations)[..., None]


def _windows_as_rows(
    target: Target, x: Array, window: Pair, strides: Pair, dilations: Pair, padding: Padding
) -> Array:
    """Return a matrix with a row for each window of the padded image `x`.

    A CPU stores the padded image first. A matmul can then read each window where it lies, with
    no test for the border, and that saves far more than the one pass over the image costs.
    """
    image = p.pad(x, [(0, 0), *padding, (0, 0)])
    if not target.gpu and image.op in ("pad", "transpose") and not is_half(x.dtype):
        image = in_memory(image)
    windows = p.unfold(image, window, strides, dilations)
    return windows.reshape([math.prod(windows.shape[:3]), math.prod(windows.shape[3:])])


def _dot(target: Target, a: Array, b: Array, axes: Sequence[int]) -> Array:
    """Return the sum of `a * b` over `axes`. float16 is multiplied and added in float32."""
    return reduce(target, "add", widened(a) * widened(b), axes).astype(a.dtype)


def matmul(target: Target, a: Array, b: Array) -> Array:
    """Lower the product of `a` [..., M, K] and `b` [..., K, N], choosing its tile and its parts."""
    # With only one matrix on the right, the left's batch is just more rows.
    if is_single(math.prod(b.shape[:-2])):
        a, b = a.reshape([a.size // a.shape[-1], a.shape[-1]]), b.reshape(b.shape[-2:])
    batch = [m if is_single(n) else n for m, n in zip(a.shape[:-2], b.shape[:-2], strict=True)]
    shape = (*batch, a.shape[-2], b.shape[-1])
    problem = Problem(math.prod(shape[:-2]), shape[-2], shape[-1], a.shape[-1], a.dtype)
    if problem.is_thin(target):
        if b.op == "transpose":
            return _dot(target, a[..., None, :], composites.swapped(b)[..., None, :, :], [a.rank])
        return _dot(target, a[..., None], b[..., None, :, :], [a.rank - 1])
    if byte_products.suits(problem, a, b, target):
        attrs = {"parts": 1, "tile": None, "is_packed": False, "in_pairs": True}
        whole = new_node("matmul", np.int32, (1, *shape), *byte_products.in_pairs(a, b), **attrs)
        return whole.astype(a.dtype)
    plan = tiles.choose(problem, target)
    tile, parts = plan or (None, blocking.choose_parts(problem, target))
    if is_half(a.dtype) or a.dtype == np.float32:
        is_short = is_single(parts) and stays_within(problem.depth, LONGEST_SUM)
        parts = 1 if is_short else maximum(parts, ceil_div(problem.depth, LONGEST_SUM))
    if tile and tile.uses_tensor_cores:
        deeper, wider = -problem.depth % CHUNK, -problem.columns % CHUNK
        is_large = min(typical(problem.rows), typical(problem.columns)) >= _WORTH_ALIGNING
        a, b = in_chunks(a, 0, deeper, is_large), in_chunks(b, deeper, wider, is_large)
    dtype = np.float32 if is_half(a.dtype) else a.dtype
    shape = (parts, *shape[:-1], b.shape[-1])
    weights = None
    if tile is None and b.rank == 2 and a.dtype in (np.float32, np.float64):
        weights = packed(b, blocking.column_vectors(problem, target))
    b, is_packed = (b, False) if weights is None else (weights, True)
    product = new_node("matmul", dtype, shape, a, b, parts=parts, tile=tile, is_packed=is_packed)
    total = reduce(target, "add", product, [0], split=False)
    return total.astype(a.dtype)[..., : problem.columns]


def in_chunks(
    x: Array,
    rows: int = 0,
    columns: int = 0,
    is_large: bool = False,
    axes: Sequence[int] = (-1, -2),
) -> Array:
    """Return `x` with `rows` and `columns` of zeros added, as a view that tensor cores can read.

    The view is of the buffer that `x` comes from if that has chunks along one of `axes`, and
    otherwise of a copy.
    """
    front = [(0, 0)] * (x.rank - 2)
    x = p.pad(x, [*front, (0, rows), (0, columns)])
    views, source = list(chunks.views_in(x)), chunks.source_of(x)
    is_readable = len(views) <= _MAX_VIEWS and any(chunks.lies_in_chunks(x, i) for i in axes)
    # Rows that do not start at the start of a cache line are read at half the speed.
    is_whole = identical(source.size, x.size)
    is_slow = is_large and is_whole and not is_multiple(source.shape[-1], _LINE // 2)
    if not is_readable or is_slow:
        aligned = p.pad(x, [*front, (0, 0), (0, -x.shape[-1] % _LINE if is_large else 0)])
        return p.copy(aligned)[..., : x.shape[-1]]
    # Make private copies of the views. A view that has other readers might be stored, and not
    # inlined.
    for view in reversed(views):
        source = Array(view.dtype, view.shape, view.op, [source, *view.operands[1:]], view.attrs)
    return source


def packed_matmul(target: Target, x: Array, *weights: Array, bits: int) -> Array | None:
    """Lower a matmul with packed weights, so that they are never stored expanded.

    With many rows on a GPU, it is a plain matmul that expands each weight as it reads it.
    """
    rows, (columns, blocks, count) = x.shape[0], weights[0].shape
    if x.dtype == np.float64 or is_symbolic(blocks * count):
        return None
    depth = blocks * count * 8 // bits
    is_few = not target.gpu or surely_at_most(rows, _FEW_ROWS)
    if is_few and depth // blocks % TOGETHER == 0 and depth <= TOGETHER * LONGEST_SUM:
        product = new_node("packed_matmul", np.float32, (rows, columns), x, *weights, bits=bits)
        return product.astype(x.dtype)
    shape = (columns, blocks, count * 8 // bits)
    expanded = new_node("dequantize", np.float32, shape, *weights, bits=bits)
    turned = composites.swapped(expanded.reshape([columns, depth]))
    return matmul(target, widened(x), turned).astype(x.dtype)


def conv2d(target: Target, x: Array, filters: Array, groups: int, **geometry: Any) -> Array | None:
    """Lower a depthwise convolution, or a CPU's plain one. Any other is left to its definition."""
    height, width, depth, outputs = filters.shape
    if groups == 1 and not target.gpu:
        return _plain_convolution(target, x, filters, **geometry)
    if groups == 1 or depth > 1:
        return None
    weights = filters.reshape([height, width, groups, outputs // groups])
    return _dot(target, _taps(x, (height, width), **geometry), weights, [3, 4])


def _plain_convolution(target: Target, x: Array, filters: Array, **geometry: Any) -> Array:
    """Multiply the windows of `x` by `filters`."""
    height, width, _, outputs = filters.shape
    rows = _windows_as_rows(target, x, (height, width), **geometry)
    return matmul(target, rows, filters.reshape([rows.shape[1], outputs]))


def conv2d_filter_grad(
    target: Target, x: Array, grad: Array, groups: int, **geometry: Any
) -> Array | None:
    """Lower the filters' gradient of a depthwise convolution, or of a CPU's plain one."""
    if groups == 1 and not target.gpu:
        rows = _windows_as_rows(target, x, **geometry)
        return matmul(
            target, composites.swapped(rows), grad.reshape([rows.shape[0], grad.shape[3]])
        )
    if groups == 1 or x.shape[-1] > groups:
        return None
    per_channel = grad.reshape([*grad.shape[:3], 1, 1, groups, grad.shape[3] // groups])
    return _dot(target, _taps(x, **geometry), per_channel, [0, 1, 2])


def conv2d_input_grad(
    target: Target,
    grad: Array,
    filters: Array,
    size: Pair,
    strides: Pair,
    dilations: Pair,
    padding: Padding,
    groups: int,
) -> Array | None:
    """Lower the image's gradient of a depthwise convolution, or a plain one without strides.

    Any other is left to its definition, which stores the gradient of every window.
    """
    height, width, depth, outputs = filters.shape
    if groups > 1 and depth == 1:
        split = (groups, outputs // groups)
        per_channel = widened(grad).reshape([*grad.shape[:3], 1, 1, *split])
        windows = _dot(target, per_channel, widened(filters).reshape([height, width, *split]), [6])
        (top, bottom), (left, right) = padding
        padded = (top + size[0] + bottom, left + size[1] + right)
        image = fold(target, windows[..., 0], padded, strides, dilations)
        return image[:, top : top + size[0], left : left + size[1]].astype(grad.dtype)

    # With strides of 1, the gradient is a convolution of `grad` with the flipped filters.
    reach = ((height - 1) * dilations[0], (width - 1) * dilations[1])
    rows, columns = ((n - a, n - b) for n, (a, b) in zip(reach, padding, strict=True))
    if groups > 1 or strides != (1, 1) or min(rows + columns) < 0:
        return None
    turned = filters[::-1, ::-1].transpose([0, 1, 3, 2])
    return _plain_convolution(
        target, grad, turned, strides=strides, dilations=dilations, padding=(rows, columns)
    )
