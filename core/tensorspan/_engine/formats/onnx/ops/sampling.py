"""Ops that read an image at positions which are themselves computed."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorspan import dtypes
from tensorspan._engine.formats.onnx.node import Node
from tensorspan._engine.formats.onnx.ops import windows
from tensorspan._engine.formats.onnx.ops.common import (
    shape_of,
    size_along,
    wide_dtype,
    widened,
)
from tensorspan._engine.formats.onnx.ops.convolution import window_of_weights, with_bias
from tensorspan._engine.formats.onnx.ops.linalg import matmul
from tensorspan._engine.formats.onnx.ops.sizes import Size, as_tensor, reshaped, sizes_of
from tensorspan._engine.formats.onnx.table import builds
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math, reduce
from tensorspan._engine.ops.image.resample import cubic_weight
from tensorspan.errors import require

_FAR = 2**40
"""Positions are limited to this, so that they can be converted to integers."""


class Pixels:
    """The pixels of a batch of images of any spatial rank, as the rows of a table."""

    def __init__(self, x: Tensor, rank: int) -> None:
        batch, self.channels, *self.sizes = sizes_of(x, rank + 2)
        rows = functools.reduce(operator.mul, self.sizes, batch)
        self._table = reshaped(array.transpose(x, [0, *range(2, rank + 2), 1]), rows, self.channels)

    def nearest(self, images: Tensor, indices: Sequence[Tensor]) -> Tensor:
        """Return the channels, on a new last axis, of the pixels closest to the indices.

        `images` are numbers in the batch. They broadcast with the indices of each spatial axis.
        """
        rows = images
        for index, size in zip(indices, self.sizes, strict=True):
            rows = rows * size + math.maximum(math.minimum(index, size - 1), 0)
        return array.gather(self._table, rows)

    def or_zero(self, images: Tensor, indices: Sequence[Tensor]) -> Tensor:
        """Read as `nearest` does, but give zeros outside the image."""
        inside = [(i >= 0) & (i < size) for i, size in zip(indices, self.sizes, strict=True)]
        values = self.nearest(images, indices)
        is_inside = functools.reduce(operator.and_, inside)[..., None]
        return math.select_v2(is_inside, values, array.zeros([], values.dtype))


class Tap(NamedTuple):
    """Along one axis, one of the pixels that each sample blends."""

    pixel: Tensor
    weight: Tensor


def as_index(whole: Tensor) -> Tensor:
    """Convert whole numbers from floats to int64."""
    return math.cast(math.maximum(math.minimum(whole, _FAR), -_FAR), dtypes.int64)


def linear_taps(positions: Tensor) -> list[Tap]:
    """Return the pixels on either side of each position."""
    before = math.floor(positions)
    index, fraction = as_index(before), positions - before
    return [Tap(index, 1 - fraction), Tap(index + 1, fraction)]


def _cubic_taps(positions: Tensor) -> list[Tap]:
    (index, rest), (_, fraction) = linear_taps(positions)
    near = [cubic_weight(distance, -0.75)[0] for distance in (fraction, rest)]
    far = [cubic_weight(distance + 1, -0.75)[1] for distance in (fraction, rest)]
    return [Tap(index + i, weight) for i, weight in enumerate([far[0], *near, far[1]], -1)]


def weighted(read: Callable[[Sequence[Tensor]], Tensor], taps: Sequence[list[Tap]]) -> list[Tensor]:
    """Return a weighted term for each way to choose one tap on every axis."""
    return [
        read([tap.pixel for tap in corner])
        * functools.reduce(operator.mul, (tap.weight for tap in corner))[..., None]
        for corner in itertools.product(*taps)
    ]


def _reflected(index: Tensor, size: Size, align_corners: bool) -> Tensor:
    """The mirror lies on the centre of the outer pixel if corners align, and else on its edge."""
    period = math.maximum(as_tensor(2 * size - 2 * align_corners), 1)
    phase = index % period
    return math.minimum(phase, period - phase - (not align_corners))


_TAPS = {
    "linear": linear_taps,
    "bilinear": linear_taps,
    "cubic": _cubic_taps,
    "bicubic": _cubic_taps,
}


@builds("GridSample")
def _grid_sample(node: Node, x: Tensor, grid: Tensor) -> Tensor:
    # Inputs of unknown rank are taken for images. If they are not, the run fails.
    rank = 2 if x.spec.shape is grid.spec.shape is None else windows.spatial_rank(node, x, grid)
    coordinates = grid.spec.with_rank(rank + 2, "the grid")[-1]
    require(coordinates in (None, rank), f"the grid's last axis must have size {rank}")
    taps_of, aligns = node.choose("mode", {"nearest": None, **_TAPS}), bool(node["align_corners"])
    padding = node.choose(
        "padding_mode", {name: name for name in ("zeros", "border", "reflection")}
    )
    pixels = Pixels(x if taps_of is None else widened(x), rank)
    images = array.range(size_along(x, 0))[:, *[None] * rank]

    def read(indices: Sequence[Tensor]) -> Tensor:
        if padding == "reflection":
            indices = [_reflected(i, n, aligns) for i, n in zip(indices, pixels.sizes, strict=True)]
        return (pixels.or_zero if padding == "zeros" else pixels.nearest)(images, indices)

    grid = widened(grid) if taps_of is None else math.cast(grid, wide_dtype(x.dtype))
    positions = []
    # The grid lists the last axis first.
    for size, along in zip(pixels.sizes, array.unstack(grid, rank, -1)[::-1], strict=True):
        length = math.cast(size, grid.dtype)
        positions.append(
            (along + 1) / 2 * (length - 1) if aligns else ((along + 1) * length - 1) / 2
        )
    if taps_of is None:
        samples = read([as_index(math.rint(each)) for each in positions])
    else:
        samples = math.add_n(weighted(read, list(map(taps_of, positions))))
    return array.transpose(math.cast(samples, x.dtype), [0, rank + 1, *range(1, rank + 1)])


@builds("AffineGrid")
def _affine_grid(node: Node, theta: Tensor, size: Tensor) -> Tensor:
    wide, sizes = widened(theta), array.reverse(size[2:], [0])
    numbers = array.range(reduce.reduce_prod(sizes))[:, None]
    indices = math.cast(numbers // reduce.cumprod(sizes, exclusive=True) % sizes, wide.dtype)
    lengths = math.cast(sizes, wide.dtype)
    if node["align_corners"]:
        points = indices * 2 / math.maximum(lengths - 1, 1) - 1
    else:
        points = (indices * 2 + 1) / lengths - 1
    columns = array.transpose(wide, [0, 2, 1])
    grid = matmul(points, columns[:, :-1]) + columns[:, -1:]
    shape = array.concat([size[:1], size[2:], shape_of(sizes)], 0)
    return math.cast(array.reshape(grid, shape), theta.dtype)


@builds("DeformConv")
def _deform_conv(
    node: Node,
    x: Tensor,
    weights: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    window, sets, groups = window_of_weights(node, x, weights), node["offset_group"], node["group"]
    require(min(sets, groups) > 0, "the numbers of groups must be positive")
    rank = window.rank
    batch, channels, *sizes = sizes_of(x, rank + 2)
    axes = list(zip(sizes, window.pads, window.reaches, window.strides, strict=True))
    counts = [(size + sum(pads) - reach) // stride + 1 for size, pads, reach, stride in axes]
    taps, outputs = (functools.reduce(operator.mul, each) for each in (window.shape, counts))
    # Each set of channels that shares its offsets is taken for an image of its own.
    pixels = Pixels(reshaped(widened(x), batch * sets, channels // sets, *sizes), rank)
    offsets = reshaped(widened(offsets), batch * sets, *window.shape, rank, *counts)
    positions = []
    for axis, offset in enumerate(array.unstack(offsets, rank, rank + 1)):
        starts = array.range(as_tensor(counts[axis])) * window.strides[axis] - window.pads[axis][0]
        within = array.range(as_tensor(window.shape[axis])) * window.dilations[axis]
        regular = (within[:, *[None] * rank] + starts)[..., *[None] * (rank - 1 - axis)]
        positions.append(math.cast(regular, offset.dtype) + offset)
    images = array.range(as_tensor(batch * sets))[:, *[None] * (2 * rank)]
    read = functools.partial(pixels.or_zero, images)
    samples = math.add_n(weighted(read, list(map(linear_taps, positions))))
    samples = reshaped(samples, batch * sets, taps, outputs, channels // sets)
    if mask is not None:
        samples *= reshaped(widened(mask), batch * sets, taps, outputs, 1)
    depth, filters = channels // groups * taps, size_along(weights, 0)
    columns = reshaped(array.transpose(samples, [0, 3, 1, 2]), batch, groups, depth, outputs)
    product = matmul(reshaped(widened(weights), groups, filters // groups, depth), columns)
    return with_bias(math.cast(reshaped(product, batch, filters, *counts), x.dtype), bias, rank)
