"""Lowering matmuls and convolutions.

A convolution is a matmul whose operand is a padded, unfolded image, which fusion never stores. One
that would leave most of a tile empty, such as a depthwise one, is a sum of products instead.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorspan.backend import Array, composites
from tensorspan.backend import primitives as p
from tensorspan_opencl.compiler.reductions import Pair, fold, new_node, reduce, widened
from tensorspan_opencl.schedules import chunks, tiles
from tensorspan_opencl.schedules.chunks import CHUNK
from tensorspan_opencl.schedules.matmul import Problem
from tensorspan_opencl.schedules.matmul import parts as parts_on_cpu
from tensorspan_opencl.schedules.sums import LONGEST_SUM
from tensorspan_opencl.target import Target, ceil_div

Padding = tuple[Pair, Pair]

_MAX_VIEWS = 6
_LINE = 64
_WORTH_ALIGNING = 1024


def _taps(x: Array, window: Pair, strides: Pair, dilations: Pair, padding: Padding) -> Array:
    """The windows of an image, as [N, rows, columns, *window, C, 1]."""
    return p.unfold(p.pad(x, [(0, 0), *padding, (0, 0)]), window, strides, dilations)[..., None]


def _dot(target: Target, a: Array, b: Array, axes: Sequence[int]) -> Array:
    return reduce(target, "add", widened(a) * widened(b), axes).astype(a.dtype)


def matmul(target: Target, a: Array, b: Array) -> Array:
    if math.prod(b.shape[:-2]) == 1:
        a, b = a.reshape([a.size // a.shape[-1], a.shape[-1]]), b.reshape(b.shape[-2:])
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    problem = Problem(math.prod(shape[:-2]), shape[-2], shape[-1], a.shape[-1], a.dtype)
    if problem.is_thin:
        if b.op == "transpose":
            return _dot(target, a[..., None, :], composites.swapped(b)[..., None, :, :], [a.rank])
        return _dot(target, a[..., None], b[..., None, :, :], [a.rank - 1])
    plan = tiles.choose(problem, target)
    tile, parts = plan or (None, parts_on_cpu(problem, target))
    if a.dtype in (np.float16, np.float32):
        parts = max(parts, ceil_div(problem.depth, LONGEST_SUM))
    if tile and tile.stages:
        deeper, wider = -problem.depth % CHUNK, -problem.columns % CHUNK
        is_large = min(problem.rows, problem.columns) >= _WORTH_ALIGNING
        a, b = _in_chunks(a, 0, deeper, is_large), _in_chunks(b, deeper, wider, is_large)
    dtype = np.float32 if a.dtype == np.float16 else a.dtype
    shape = (parts, *shape[:-1], b.shape[-1])
    product = new_node("matmul", dtype, shape, a, b, parts=parts, tile=tile)
    total = reduce(target, "add", product, [0], split=False)
    return total.astype(a.dtype)[..., : problem.columns]


def _in_chunks(x: Array, rows: int, columns: int, is_large: bool) -> Array:
    """`x` with more rows and columns, as a view of a buffer that tensor cores can read."""
    front = [(0, 0)] * (x.rank - 2)
    x = p.pad(x, [*front, (0, rows), (0, columns)])
    views, source = list(chunks.views_in(x)), chunks.source_of(x)
    is_readable = len(views) <= _MAX_VIEWS and any(chunks.lies_in_chunks(x, i) for i in (-1, -2))
    # Rows that start within a cache line are read at half the speed.
    is_slow = is_large and source.size == x.size and source.shape[-1] % (_LINE // 2)
    if not is_readable or is_slow:
        aligned = p.pad(x, [*front, (0, 0), (0, -x.shape[-1] % _LINE if is_large else 0)])
        return p.copy(aligned)[..., : x.shape[-1]]
    # The views are made again, since one that others share might be stored.
    for view in reversed(views):
        source = Array(view.dtype, view.shape, view.op, [source], view.attrs)
    return source


def conv2d(target: Target, x: Array, filters: Array, groups: int, **geometry: Any) -> Array | None:
    height, width, depth, outputs = filters.shape
    if groups == 1 or depth > 1:
        return None
    weights = filters.reshape([height, width, groups, outputs // groups])
    return _dot(target, _taps(x, (height, width), **geometry), weights, [3, 4])


def conv2d_filter_grad(
    target: Target, x: Array, grad: Array, groups: int, **geometry: Any
) -> Array | None:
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
    height, width, depth, outputs = filters.shape
    if groups > 1 and depth == 1:
        split = (groups, outputs // groups)
        per_channel = widened(grad).reshape([*grad.shape[:3], 1, 1, *split])
        windows = _dot(target, per_channel, widened(filters).reshape([height, width, *split]), [6])
        (top, bottom), (left, right) = padding
        padded = (top + size[0] + bottom, left + size[1] + right)
        image = fold(target, windows[..., 0], padded, strides, dilations)
        return image[:, top : top + size[0], left : left + size[1]].astype(grad.dtype)

    # With strides of 1 this is a convolution with the filters turned round.
    reach = ((height - 1) * dilations[0], (width - 1) * dilations[1])
    rows, columns = ((n - a, n - b) for n, (a, b) in zip(reach, padding, strict=True))
    if groups > 1 or strides != (1, 1) or min(rows + columns) < 0:
        return None
    windows = _taps(grad, (height, width), strides, dilations, (rows, columns))
    inner = height * width * outputs
    turned = filters[::-1, ::-1].transpose([0, 1, 3, 2]).reshape([inner, depth])
    return matmul(target, windows.reshape([windows.size // inner, inner]), turned)
