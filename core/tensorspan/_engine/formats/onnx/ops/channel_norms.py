"""Normalisation by the statistics of a batch, an instance, a group or neighbouring channels."""

from __future__ import annotations

from typing import Any

from tensorspan._engine.formats.onnx.node import Node
from tensorspan._engine.formats.onnx.ops import windows
from tensorspan._engine.formats.onnx.ops.common import (
    integers,
    rank_of,
    shape_of,
    size_along,
    widened,
)
from tensorspan._engine.formats.onnx.ops.pooling import spatial_axes
from tensorspan._engine.formats.onnx.ops.sizes import reshaped
from tensorspan._engine.formats.onnx.table import builds
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math, reduce
from tensorspan._engine.ops.array.open_range import RangeOrEmpty
from tensorspan._engine.ops.array.rank_dependent import InsertAxes
from tensorspan._engine.ops.identity import stop_gradient
from tensorspan._engine.ops.nn.pooling_ops import AvgPool
from tensorspan.errors import require


def _per_channel(vector: Tensor, x: Tensor) -> Tensor:
    """Give a vector the dtype of `x`, and shape it to broadcast along the channels."""
    added = RangeOrEmpty()(integers(1), rank_of(x) - 1, integers(1))
    return InsertAxes()(math.cast(vector, x.dtype), added)


def _centred(x: Tensor, axes: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Return `x` less its mean over `axes`, then that mean and the variance."""
    mean = reduce.reduce_mean(x, axes, keepdims=True)
    deviations = x - mean
    return deviations, mean, reduce.reduce_mean(deviations * deviations, axes, keepdims=True)


@builds("BatchNormalization")
def _batch_normalization(node: Node, x: Tensor, *vectors: Tensor) -> list[Tensor]:
    wide, is_spatial = widened(x), node.get("spatial", 1)
    scale, bias, mean, variance = (
        _per_channel(each, wide) if is_spatial else math.cast(each, wide.dtype) for each in vectors
    )
    # Before opset 14, a node trains if it asks for the statistics.
    if not node.get("training_mode", any(map(node.wants, range(1, 5)))):
        factor = scale * math.rsqrt(variance + node["epsilon"])
        return [math.cast(wide * factor + (bias - mean * factor), x.dtype)]
    axes = array.concat([integers([0]), spatial_axes(x)], 0) if is_spatial else [0]
    deviations, *seen = _centred(wide, axes)
    y = deviations * (scale * math.rsqrt(seen[1] + node["epsilon"])) + bias
    kept = node["momentum"]
    running = [
        old * kept + new * (1 - kept) for old, new in zip((mean, variance), seen, strict=True)
    ]
    return [math.cast(y, x.dtype)] + [
        math.cast(array.reshape(each, shape_of(vectors[2])), vectors[2].dtype)
        for each in running + seen
    ]


@builds("InstanceNormalization")
def _instance_normalization(node: Node, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    deviations, _, variance = _centred(widened(x), spatial_axes(x))
    factor = _per_channel(scale, deviations) * math.rsqrt(variance + node["epsilon"])
    return math.cast(deviations * factor + _per_channel(bias, deviations), x.dtype)


@builds("GroupNormalization")
def _group_normalization(node: Node, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    groups = node["num_groups"]
    require(groups > 0, f"num_groups must be positive, but is {groups}")
    # Splitting the channels first refuses a number of them that the groups do not divide.
    pixels = reduce.reduce_prod(shape_of(x)[2:])
    grouped = reshaped(widened(x), size_along(x, 0), groups, size_along(x, 1) // groups, pixels)
    deviations, _, variance = _centred(grouped, [2, 3])
    # Before opset 21 there is a scale and a bias for each group, and then one for each channel.
    scale, bias = (reshaped(math.cast(v, grouped.dtype), groups, -1, 1) for v in (scale, bias))
    y = deviations * (scale * math.rsqrt(variance + node["epsilon"])) + bias
    return math.cast(array.reshape(y, shape_of(x)), x.dtype)


@builds("MeanVarianceNormalization")
def _mean_variance_normalization(node: Node, x: Tensor) -> Tensor:
    deviations, _, variance = _centred(widened(x), node["axes"] or None)
    return math.cast(deviations / (math.sqrt(variance) + node.get("epsilon", 1e-9)), x.dtype)


@builds("LpNormalization")
def _lp_normalization(node: Node, x: Tensor) -> Tensor:
    wide, axis, is_euclidean = widened(x), node["axis"], node.choose("p", {1: False, 2: True})
    # Dividing by the largest element first keeps the sum from overflowing, or from vanishing.
    largest = stop_gradient(reduce.reduce_max(abs(wide), axis, keepdims=True))
    wide /= math.select_v2(math.is_finite(largest) & (largest > 0), largest, 1)
    total = reduce.reduce_sum(wide * wide if is_euclidean else abs(wide), axis, keepdims=True)
    total = math.select_v2(math.equal(total, 0), 1, total)
    return math.cast(wide / (math.sqrt(total) if is_euclidean else total), x.dtype)


@builds("LRN")
def _local_response_normalization(node: Node, x: Tensor) -> Tensor:
    size, wide = node["size"], widened(x)
    pixels = reduce.reduce_prod(shape_of(x)[2:])
    # Each channel becomes a row of an image, so that pooling reaches the neighbouring channels.
    squares = reshaped(wide * wide, size_along(x, 0), size_along(x, 1), 1, pixels)
    squares = windows.padded(squares, [((size - 1) // 2, size // 2), (0, 0), (0, 0)])
    means = AvgPool(ksize=(1, size, 1, 1), strides=(1, 1, 1, 1), padding="VALID")(squares)
    divisor = array.reshape(means, shape_of(x)) * node["alpha"] + node["bias"]
    return math.cast(wide * divisor ** -node["beta"], x.dtype)
