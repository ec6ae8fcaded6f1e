"""Pooling within regions of interest, each of which is divided into a grid of bins."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence

import numpy as np

from tensorspan._engine.formats.onnx.node import Node
from tensorspan._engine.formats.onnx.ops.common import (
    integers,
    size_along,
    widened,
)
from tensorspan._engine.formats.onnx.ops.control import repeat
from tensorspan._engine.formats.onnx.ops.sampling import (
    Pixels,
    Tap,
    as_index,
    linear_taps,
    weighted,
)
from tensorspan._engine.formats.onnx.ops.sizes import as_shape
from tensorspan._engine.formats.onnx.table import builds
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math, reduce
from tensorspan._engine.ops.sources import constant
from tensorspan.errors import require


def _bins(count: int, axis: int, like: Tensor) -> Tensor:
    """Number the bins along one spatial axis, shaped to broadcast to [regions, rows, columns]."""
    require(count > 0, f"the result's height and width must be positive, not {count}")
    numbers = math.cast(array.range(count), like.dtype)
    return numbers if axis else numbers[:, None]


def _over_samples(
    counts: Sequence[Tensor], first: Tensor, combine: Callable[[Tensor, Sequence[Tensor]], Tensor]
) -> Tensor:
    """Call `combine(so_far, (row, column))` for each sample of the bin that has the most.

    `counts` holds the bins' numbers of rows and of columns. All bins take a turn together, so the
    memory needed does not grow with the size of a region.
    """
    rows, columns = (math.maximum(reduce.reduce_max(count), 1) for count in counts)

    def step(turn: Tensor, so_far: Tensor) -> list[Tensor]:
        return [combine(so_far, (turn // columns, turn % columns))]

    return repeat(rows * columns, [first], [first.spec.shape], step)[0]


def _corners(boxes: Tensor) -> list[tuple[Tensor, Tensor]]:
    """From rows of (left, top, right, bottom), return the start and the end on each axis."""
    left, top, right, bottom = array.unstack(boxes[:, :, None, None], 4, 1)
    return [(top, bottom), (left, right)]


@builds("RoiAlign")
def _roi_align(node: Node, x: Tensor, boxes: Tensor, images: Tensor) -> Tensor:
    pixels, shape = Pixels(widened(x), 2), (node["output_height"], node["output_width"])
    is_max = node.choose("mode", {"avg": False, "max": True})
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0.0}
    shift = node.choose("coordinate_transformation_mode", shifts) if node.opset >= 16 else 0.0
    boxes, ratio = widened(boxes) * node["spatial_scale"] - shift, node["sampling_ratio"]
    starts, widths, counts = [], [], []
    for axis, (start, end) in enumerate(_corners(boxes)):
        width = (end - start if shift else math.maximum(end - start, 1)) / shape[axis]
        starts.append(start + _bins(shape[axis], axis, boxes) * width)
        widths.append(width)
        counts.append(integers(ratio) if ratio > 0 else math.maximum(as_index(math.ceil(width)), 0))
    read = functools.partial(pixels.nearest, images[:, None, None])

    def combine(so_far: Tensor, sample: Sequence[Tensor]) -> Tensor:
        taps = []
        for start, width, count, size, i in zip(
            starts, widths, counts, pixels.sizes, sample, strict=True
        ):
            number, count, size = (
                math.cast(n, boxes.dtype) for n in (i, math.maximum(count, 1), size)
            )
            at = start + (number + 0.5) * width / count
            is_near = math.cast((at >= -1) & (at <= size), boxes.dtype)
            clamped = math.minimum(math.maximum(at, 0), size - 1)
            taps.append([Tap(index, weight * is_near) for index, weight in linear_taps(clamped)])
        # ONNX's maximum is that of the weighted corners, and not that of their sums.
        terms = [so_far, *weighted(read, taps)]
        combined = functools.reduce(math.maximum if is_max else operator.add, terms)
        is_sample = (sample[0] < counts[0]) & (sample[1] < counts[1])
        return math.select_v2(is_sample[..., None], combined, so_far)

    sizes = as_shape([size_along(boxes, 0), *shape, pixels.channels])
    pooled = _over_samples(
        counts, array.fill(sizes, constant(-np.inf if is_max else 0, boxes.dtype)), combine
    )
    samples = math.cast(counts[0] * counts[1], boxes.dtype)[..., None]
    pooled = math.select_v2(samples > 0, pooled, 0) if is_max else math.div_no_nan(pooled, samples)
    return math.cast(array.transpose(pooled, [0, 3, 1, 2]), x.dtype)


@builds("MaxRoiPool")
def _max_roi_pool(node: Node, x: Tensor, regions: Tensor) -> Tensor:
    pixels, shape = Pixels(x, 2), node["pooled_shape"]
    require(len(shape) == 2, f"pooled_shape must hold 2 numbers, but is {shape}")
    images, boxes = (
        as_index(widened(regions[:, :1, None])),
        widened(regions[:, 1:]) * node["spatial_scale"],
    )
    boxes = math.sign(boxes) * math.floor(abs(boxes) + 0.5)
    starts, counts = [], []
    for axis, (start, end) in enumerate(_corners(boxes)):
        width, bins = (
            math.maximum(end - start + 1, 1) / shape[axis],
            _bins(shape[axis], axis, boxes),
        )
        first, stop = (
            math.minimum(math.maximum(as_index(start + edge), 0), pixels.sizes[axis])
            for edge in (math.floor(bins * width), math.ceil((bins + 1) * width))
        )
        starts.append(first)
        counts.append(stop - first)

    def combine(so_far: Tensor, sample: Sequence[Tensor]) -> Tensor:
        axes = zip(starts, counts, sample, strict=True)
        indices = [start + math.minimum(i, count - 1) for start, count, i in axes]
        return math.maximum(so_far, pixels.nearest(images, indices))

    pooled = _over_samples(counts, pixels.nearest(images, starts), combine)
    pooled = math.select_v2((counts[0] * counts[1] > 0)[..., None], pooled, 0)
    return array.transpose(pooled, [0, 3, 1, 2])
