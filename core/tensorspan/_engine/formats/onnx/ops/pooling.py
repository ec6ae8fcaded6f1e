"""Pooling over any number of spatial axes, and its inverses."""

from __future__ import annotations

import functools
import math as numbers
import operator
from collections.abc import Callable
from typing import Any

from tensorspan import dtypes
from tensorspan._engine.formats.onnx.node import Node
from tensorspan._engine.formats.onnx.ops import windows
from tensorspan._engine.formats.onnx.ops.common import integers, rank_of, shape_of, widened
from tensorspan._engine.formats.onnx.ops.sizes import (
    Size,
    as_shape,
    as_tensor,
    reshaped,
    sizes_of,
)
from tensorspan._engine.formats.onnx.ops.windows import Padding, Window
from tensorspan._engine.formats.onnx.table import builds
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math, reduce
from tensorspan._engine.ops.array.open_range import RangeOrEmpty
from tensorspan._engine.ops.nn.pooling_ops import AvgPool, AvgPool3D, MaxPool, MaxPool3D
from tensorspan.backend.primitives import lowest
from tensorspan.errors import require


def _window(node: Node, x: Tensor) -> Window:
    shape = windows.listed(node, "kernel_shape", len(node["kernel_shape"]), 1)
    x.spec.with_rank(len(shape) + 2, "the input")
    return Window.of(node, shape)


def _overhang(node: Node, window: Window) -> list[int]:
    """Return the padding that `ceil_mode` adds at the end of each axis.

    It lets one more window fit, unless that window would start beyond the input.
    """
    if not node.get("ceil_mode") or window.pads_itself:
        return [0] * window.rank
    axes = zip(window.strides, window.reaches, window.pads, strict=True)
    return [min(stride - 1, max(reach - 1 - after, 0)) for stride, reach, (_, after) in axes]


def _whole_padding(node: Node, window: Window, x: Tensor) -> Padding:
    axes = zip(window.padding(x), _overhang(node, window), strict=True)
    return [(before, after + more) for (before, after), more in axes]


def _taps(x: Tensor, window: Window, axis: int) -> list[Tensor]:
    """For each place in the window along one spatial axis, the elements of `x` that it meets."""
    reach, others = window.reaches[axis], [slice(None)] * (axis + 2)
    return [
        x[*others, start : (start + 1 - reach) or None : window.strides[axis]]
        for start in range(0, reach, window.dilations[axis])
    ]


def _combine_taps(x: Tensor, window: Window, combine: Callable[..., Tensor]) -> Tensor:
    """Pool one axis after another. This serves the windows that the pooling ops cannot take."""
    for axis in range(window.rank):
        x = functools.reduce(combine, _taps(x, window, axis))
    return x


def _is_plain(window: Window) -> bool:
    return window.rank <= 3 and max(window.dilations) == 1


def _pool(op: Callable[..., Any], x: Tensor, window: Window, **padding: Any) -> Tensor:
    pool = op(
        ksize=windows.for_each_axis(window.shape),
        strides=windows.for_each_axis(window.strides),
        data_format=windows.data_format(window.rank),
        **(padding or {"padding": "VALID"}),
    )
    return windows.from_images(pool(windows.as_images(x, window.rank)), window.rank)


def _means(x: Tensor, window: Window) -> Tensor:
    """Return the mean of each window of `x`, which has been padded."""
    if _is_plain(window):
        return _pool(AvgPool3D if window.rank == 3 else AvgPool, x, window)
    return _combine_taps(x, window, operator.add) / numbers.prod(window.shape)


def _maxima(x: Tensor, window: Window, padding: Padding) -> Tensor:
    is_within = windows.is_fixed(padding) and all(
        max(pair) < size for pair, size in zip(padding, window.shape, strict=True)
    )
    if _is_plain(window) and window.rank < 3 and is_within:
        return _pool(MaxPool, x, window, **windows.explicit(padding))
    x = windows.padded(x, padding, lowest(x.dtype.numpy))
    if _is_plain(window) and (window.rank < 3 or x.dtype.is_floating):
        return _pool(MaxPool3D if window.rank == 3 else MaxPool, x, window)
    return _combine_taps(x, window, math.maximum)


def _places_of_maxima(x: Tensor, window: Window, padding: Padding, by_columns: bool) -> Tensor:
    """Return where each window's first maximum is in the flattened input."""
    batch, channels, *sizes = sizes_of(x, window.rank + 2)
    places = array.range(as_tensor(functools.reduce(operator.mul, sizes, batch * channels)))
    places = reshaped(places, batch, channels, *(sizes[::-1] if by_columns else sizes))
    if by_columns:
        places = array.transpose(places, [0, 1, *range(window.rank + 1, 1, -1)])
    x = windows.padded(x, padding, lowest(x.dtype.numpy))
    places = windows.padded(places, padding, -1)
    for axis in reversed(range(window.rank)):
        (x, places), *others = zip(_taps(x, window, axis), _taps(places, window, axis), strict=True)
        for value, place in others:
            wins = (value > x) | (places < 0)
            x, places = math.select_v2(wins, value, x), math.select_v2(wins, place, places)
    return places


@builds("MaxPool")
def _max_pool(node: Node, x: Tensor) -> list[Tensor]:
    window = _window(node, x)
    padding = _whole_padding(node, window, x)
    results = [_maxima(x, window, padding)]
    if node.wants(1):
        results.append(_places_of_maxima(x, window, padding, bool(node["storage_order"])))
    return results


@builds("AveragePool")
def _average_pool(node: Node, x: Tensor) -> Tensor:
    window, wide = _window(node, x), widened(x)
    padding = _whole_padding(node, window, x)
    means = _means(windows.padded(wide, padding), window)
    counted: Padding = []
    uncounted = padding
    if node["count_include_pad"]:
        # PyTorch and onnxruntime never count what `ceil_mode` adds. ONNX's own tests do count it
        # for a dilated window, which PyTorch does not have.
        overhang = _overhang(node, window) if max(window.dilations) == 1 else []
        counted, uncounted = window.padding(x), [(0, more) for more in overhang]
    if not windows.is_none(uncounted):
        ones = array.ones(as_shape([1, 1, *sizes_of(x, window.rank + 2)[2:]]), wide.dtype)
        shares = _means(windows.padded(windows.padded(ones, counted, 1), uncounted), window)
        means = math.div_no_nan(means, shares)
    return math.cast(means, x.dtype)


def _norm(node: Node, x: Tensor, total: Callable[[Tensor], Tensor]) -> Tensor:
    power = node["p"]
    require(power > 0, f"'p' must be positive, but is {power}")
    return math.cast(total(abs(widened(x)) ** power) ** (1 / power), x.dtype)


@builds("LpPool")
def _lp_pool(node: Node, x: Tensor) -> Tensor:
    window = _window(node, x)
    x = windows.padded(x, _whole_padding(node, window, x))
    return _norm(node, x, lambda powers: _means(powers, window) * numbers.prod(window.shape))


def spatial_axes(x: Tensor) -> Tensor:
    """Return the numbers of all the axes after the batch and the channels."""
    return RangeOrEmpty()(integers(2), rank_of(x), integers(1))


@builds("GlobalAveragePool")
def _global_average_pool(node: Node, x: Tensor) -> Tensor:
    return reduce.reduce_mean(x, spatial_axes(x), keepdims=True)


@builds("GlobalMaxPool")
def _global_max_pool(node: Node, x: Tensor) -> Tensor:
    return reduce.reduce_max(x, spatial_axes(x), keepdims=True)


@builds("GlobalLpPool")
def _global_lp_pool(node: Node, x: Tensor) -> Tensor:
    return _norm(node, x, lambda powers: reduce.reduce_sum(powers, spatial_axes(x), keepdims=True))


@builds("MaxUnpool")
def _max_unpool(node: Node, x: Tensor, places: Tensor, shape: Tensor | None = None) -> Tensor:
    if shape is None:
        window = _window(node, x)
        batch, channels, *counts = sizes_of(x, window.rank + 2)
        axes = zip(counts, window.strides, window.shape, window.pads, strict=True)
        sizes = [(count - 1) * stride + size - sum(pads) for count, stride, size, pads in axes]
        shape = as_shape([batch, channels, *sizes])
    zeros = array.zeros(reduce.reduce_prod(shape, keepdims=True), x.dtype)
    flat = array.tensor_scatter_nd_update(zeros, array.expand_dims(places, -1), x)
    return array.reshape(flat, shape)


@builds("Col2Im")
def _col2im(node: Node, x: Tensor, image: Tensor, block: Tensor) -> Tensor:
    """Each element of the blocks is added to the pixel that it was taken from."""
    lengths = [(each.spec.shape or (None,))[0] for each in (image, block)]
    rank = lengths[0] or lengths[1] or windows.spatial_rank(node)
    window = Window.of(node, [block[axis] for axis in range(rank)])
    pixels, grown = array.zeros([1, 1], dtypes.int64), []
    for axis, (before, after) in enumerate(window.pads):
        size, stride = image[axis] + (before + after), window.strides[axis]
        starts = array.range((size - window.reaches[axis]) // stride + 1) * stride
        along = array.range(block[axis])[:, None] * window.dilations[axis] + starts
        # `pixels` has a row for each place in a block, and a column for each block.
        joined = pixels[:, None, :, None] * size + along[:, None, :]
        pixels = reshaped(joined, shape_of(pixels)[0] * block[axis], -1)
        grown.append(size)
    batch, rows, _ = sizes_of(x, 3)
    channels: Size = rows // shape_of(pixels)[0]
    columns = array.transpose(reshaped(x, batch * channels, array.size(pixels, None, dtypes.int64)))
    zeros = array.zeros(
        as_shape([functools.reduce(operator.mul, grown), batch * channels]), x.dtype
    )
    sums = array.tensor_scatter_nd_add(zeros, reshaped(pixels, -1, 1), columns)
    whole = reshaped(array.transpose(sums), batch, channels, *grown)
    return windows.padded(whole, [(-before, -after) for before, after in window.pads])
