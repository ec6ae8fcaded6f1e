"""Layer normalisation, its form without a mean (RMS), and onnxruntime's fusions of them."""

from __future__ import annotations

from typing import Any

from tensorspan import dtypes
from tensorspan._engine.formats.onnx import types
from tensorspan._engine.formats.onnx.node import Node
from tensorspan._engine.formats.onnx.ops.common import integers, rank_of, size_along, widened
from tensorspan._engine.formats.onnx.table import MICROSOFT, Results, builds
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math, reduce
from tensorspan.errors import require


def normalized(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None,
    epsilon: float,
    *,
    centres: bool,
    axis: int = -1,
) -> tuple[Tensor, Tensor | None, Tensor]:
    """Normalise over the axes from `axis` on, in a wide dtype.

    Returns the result in the dtype of `scale`, the mean if it `centres`, and the inverse deviation.
    """
    axes = integers(range(axis, 0)) if axis < 0 else array.range(integers(axis), rank_of(x))
    wide, mean = widened(x), None
    if centres:
        mean = reduce.reduce_mean(wide, axes, keepdims=True)
        wide -= mean
    inverse = math.rsqrt(reduce.reduce_mean(math.square(wide), axes, keepdims=True) + epsilon)
    result = wide * inverse * math.cast(scale, wide.dtype)
    if bias is not None:
        result += math.cast(bias, wide.dtype)
    return math.cast(result, scale.dtype), mean, inverse


# onnxruntime keeps SimplifiedLayerNormalization in ONNX's domain, and LayerNormalization too for
# the opsets before 17.
@builds("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def _layer_norm(node: Node, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> Results:
    centres, stash = (
        node.op_type == "LayerNormalization",
        types.dtype_for(node.get("stash_type", 1)),
    )
    if stash is dtypes.float64:
        x = math.cast(x, stash)
    result, *statistics = normalized(
        x, scale, bias, node.get("epsilon", 1e-5), centres=centres, axis=node.get("axis", -1)
    )
    return [result, *(math.cast(value, stash) for value in statistics if value is not None)]


@builds("SkipLayerNormalization", domain=MICROSOFT)
def _skip_layer_norm(
    node: Node,
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
) -> Results:
    total = widened(x) + widened(skip)
    if bias is not None:
        total += widened(bias)
    centres = node.op_type == "SkipLayerNormalization"
    result, mean, inverse = normalized(
        total, scale, shift, node.get("epsilon", 1e-12), centres=centres
    )
    mean = array.zeros_like(inverse) if mean is None else mean
    statistics = (math.cast(value, dtypes.float32) for value in (mean, inverse))
    return [result, *statistics, math.cast(total, x.dtype)]


@builds("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def _skip_rms_norm(
    node: Node, x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None
) -> Results:
    return _skip_layer_norm(node, x, skip, scale, None, bias)


@builds("EmbedLayerNormalization", domain=MICROSOFT)
def _embed_layer_norm(
    node: Node,
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
) -> Results:
    if position_ids is None:
        position_ids = array.range(size_along(ids, 1))
    total = widened(array.gather(words, ids)) + widened(array.gather(positions, position_ids))
    if segments is not None and segment_ids is not None:
        total += widened(array.gather(segments, segment_ids))
    result, _, _ = normalized(total, scale, shift, node.get("epsilon", 1e-12), centres=True)
    node.get("mask_index_type")  # It only tells whether the next output is there.
    is_token = array.zeros_like(ids) if mask is None else math.equal(mask, 1)
    lengths = reduce.reduce_sum(math.cast(is_token, dtypes.int32), 1)
    return [result, lengths, math.cast(total, words.dtype)]


@builds("QEmbedLayerNormalization", domain=MICROSOFT)
def _quantized_embed_layer_norm(
    node: Node, ids: Tensor, segment_ids: Tensor | None, *others: Tensor | None
) -> Results:
    """The three tables, the scale and the shift are quantised, each by one scale and zero point."""
    require(len(others) == 16, f"it takes 18 inputs, not {len(others) + 2}")
    quantized, mask, scales, zero_points = others[:5], others[5], others[6:11], others[11:]
    floats: list[Any] = [
        None if parts[0] is None else node.standard("DequantizeLinear", *parts)[0]
        for parts in zip(quantized, scales, zero_points, strict=True)
    ]
    words, positions, segments, scale, shift = floats
    return _embed_layer_norm(node, ids, segment_ids, words, positions, segments, scale, shift, mask)
