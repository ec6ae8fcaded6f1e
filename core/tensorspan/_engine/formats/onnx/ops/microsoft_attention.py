"""onnxruntime's attention ops. Where its manual is silent, they do what its CPU kernels do."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.formats.onnx.node import Node
from tensorspan._engine.formats.onnx.ops.attention import keys_below, padded_to, restricted, written
from tensorspan._engine.formats.onnx.ops.common import (
    as_scalar,
    integers,
    rank_of,
    shape_of,
    size_along,
    widened,
)
from tensorspan._engine.formats.onnx.ops.layer_norms import normalized
from tensorspan._engine.formats.onnx.ops.linalg import matmul
from tensorspan._engine.formats.onnx.ops.rotary import rotated
from tensorspan._engine.formats.onnx.table import MICROSOFT, Results, builds
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math
from tensorspan._engine.ops.nn.attention import (
    ScaledDotProductAttention,
    attention_weights,
    grouped_product,
)
from tensorspan._engine.ops.nn.heads import JoinHeads, SplitHeads
from tensorspan._engine.ops.nn.padding_masks import VisibleKeys
from tensorspan.errors import InvalidValueError, UnimplementedError, require


def _joined(x: Tensor) -> Tensor:
    """Turn [batch, heads, length, depth] into [batch, length, heads * depth]."""
    return JoinHeads()(x, integers([]))


def _attend(
    node: Node,
    heads: Sequence[Tensor],
    pasts: Sequence[Tensor],
    padding: Tensor | None,
    bias: Tensor | None,
) -> list[Tensor | None]:
    """Attend as Attention and MultiHeadAttention do, from the heads of query, key and value.

    Returns the result, all the keys, all the values, and the scores if the node wants them.
    """
    node.refuse_attributes(past_present_share_buffer=0, do_rotary=0, rotary_embedding_dim=0)
    (query, key, value), offset = heads, integers(0)
    if pasts:
        offset = size_along(pasts[0], 2)
        key, value = array.concat([pasts[0], key], 2), array.concat([pasts[1], value], 2)
    # Padding is not hidden, but only given a low score.
    low = node.get("mask_filter_value", -10000.0)
    if padding is not None:
        visible = VisibleKeys()(padding, key)
        penalty = math.select_v2(visible, array.zeros([], query.dtype), low)
        bias = penalty if bias is None else bias + penalty
    attend = ScaledDotProductAttention(
        scale=node.get("scale") or None, causal=bool(node.get("unidirectional"))
    )
    if attend.causal:
        # A single query sees every key, even where no past accounts for them. The CPU kernel lets
        # the last of several queries do so too, which is not causal, and is not followed here.
        is_single = math.equal(size_along(query, 2), 1)
        offset = math.select_v2(is_single, size_along(key, 2), offset)
    masking = [math.cast(offset, dtypes.int32), *([] if bias is None else [bias])]
    scores = attend.scores(query, key, *masking).masked if node.wants(3) else None
    return [_joined(attend(query, key, value, *masking)), key, value, scores]


def _attend_to_projections(
    node: Node, projected: Tensor, padding: Tensor | None, past: Tensor | None, bias: Tensor | None
) -> Results:
    """Attend where queries, keys and values lie side by side, and one tensor holds both pasts."""
    parts = array.split(projected, node.get("qkv_hidden_sizes") or 3, -1)
    heads = [SplitHeads()(x, node["num_heads"]) for x in parts]
    pasts = [] if past is None else [past[0], past[1]]
    result, key, value, _ = _attend(node, heads, pasts, padding, bias)
    return [result, array.stack([key, value]) if node.wants(1) else None]


@builds("Attention", domain=MICROSOFT)
def _attention(
    node: Node,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    padding: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_length: Tensor | None = None,
) -> Results:
    node.refuse_inputs(past_sequence_length=past_length)
    projected = matmul(x, weights) if bias is None else matmul(x, weights) + bias
    return _attend_to_projections(node, projected, padding, past, attention_bias)


@builds("QAttention", domain=MICROSOFT)
def _quantized_attention(
    node: Node,
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    padding: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
) -> Results:
    (product,) = node.standard("MatMulInteger", x, weights, x_zero, weight_zero)
    projected = widened(x_scale) * widened(weight_scale) * math.cast(product, dtypes.float32)
    return _attend_to_projections(
        node, math.cast(projected, bias.dtype) + bias, padding, past, None
    )


@builds("MultiHeadAttention", domain=MICROSOFT)
def _multi_head_attention(
    node: Node,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    padding: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_length: Tensor | None = None,
    beams: Tensor | None = None,
) -> Results:
    node.refuse_inputs(past_sequence_length=past_length, cache_indirection=beams)
    if key is None or value is None:
        raise UnimplementedError("packed keys and values")
    count, given = node["num_heads"], [query, key, value]
    heads = [SplitHeads()(x, count) for x in given]
    if bias is not None:
        width = size_along(query, -1)
        for i, part in enumerate([bias[:width], bias[width : 2 * width], bias[2 * width :]]):
            # Keys and values that come as heads are from a cache, and have their bias already.
            is_new = math.equal(rank_of(given[i]), 3)
            heads[i] += math.select_v2(is_new, array.reshape(part, [count, 1, -1]), 0)
    pasts = [x for x in (past_key, past_value) if x is not None]
    require(len(pasts) != 1, "it needs both pasts or neither")
    return _attend(node, heads, pasts, padding, attention_bias)


def _appended(past: Tensor | None, new: Tensor, positions: Tensor, total: Tensor) -> Tensor:
    """Write new keys or values at their `positions` in a cache of at least `total` rows.

    The past may be a buffer with room to spare. What follows the new rows becomes zeros.
    """
    past = new[:, :, :0] if past is None else past
    room = math.maximum(size_along(past, 2), total)
    is_past = array.range(room)[:, None] < positions[:, None, :1, None]
    return written(math.select_v2(is_past, padded_to(past, 2, room), 0), new, positions, 2)


def _with_sinks(scores: Tensor, sinks: Tensor) -> Tensor:
    """Take the softmax of `scores` as if each head had one more key, whose score is its sink."""
    column = array.broadcast_to(array.reshape(sinks, [-1, 1, 1]), shape_of(scores[..., :1]))
    return attention_weights(array.concat([scores, column], -1))[..., :-1]


@builds("GroupQueryAttention", domain=MICROSOFT)
def _group_query_attention(
    node: Node,
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_positions: Tensor,
    total: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    position_ids: Tensor | None = None,
    mask: Tensor | None = None,
    sinks: Tensor | None = None,
    key_scale: Tensor | None = None,
    value_scale: Tensor | None = None,
    query_norm: Tensor | None = None,
    key_norm: Tensor | None = None,
    query_lengths: Tensor | None = None,
) -> Results:
    node.refuse_inputs(k_scale=key_scale, v_scale=value_scale, query_seqlens=query_lengths)
    node.refuse_attributes(k_quant_type="NONE", v_quant_type="NONE", kv_cache_bit_width=0)
    node.refuse_attributes(sliding_window_cache=0, qk_output=0)
    heads, key_heads = node["num_heads"], node["kv_num_heads"]
    if key is None or value is None:
        packed = SplitHeads()(query, heads + 2 * key_heads)
        query, key, value = array.split(packed, [heads, key_heads, key_heads], 1)
    else:
        query, key, value = map(SplitHeads(), [query, key, value], [heads, key_heads, key_heads])

    epsilon = node.get("qk_norm_epsilon", 1e-6)
    epsilons = node.get("q_norm_epsilon", epsilon), node.get("k_norm_epsilon", epsilon)
    if query_norm is not None:
        query, _, _ = normalized(query, query_norm, None, epsilons[0], centres=False)
    if key_norm is not None:
        key, _, _ = normalized(key, key_norm, None, epsilons[1], centres=False)

    # A first prompt is padded on the right, so an item may be shorter than the queries.
    length, total = size_along(query, 2), math.cast(as_scalar(total), dtypes.int64)
    lengths = array.reshape(math.cast(last_positions, dtypes.int64), [-1]) + 1
    offsets = math.maximum(lengths - length, 0)
    positions = offsets[:, None] + array.range(length)
    interleaved = bool(node.get("rotary_interleaved"))
    if node.get("do_rotary"):
        if cos is None or sin is None:
            raise InvalidValueError("do_rotary needs cos_cache and sin_cache")
        turns = positions
        if position_ids is not None:
            # Of a first prompt's positions, only the first counts, and the others follow it.
            from_first = array.reshape(position_ids, [-1])[0] + positions
            turns = math.select_v2(math.equal(length, total), from_first, position_ids)
        cos, sin = array.gather(cos, turns), array.gather(sin, turns)
        query, key = (rotated(x, cos, sin, interleaved) for x in (query, key))
    key = _appended(past_key, key, positions, total)
    value = _appended(past_value, value, positions, total)

    attend = ScaledDotProductAttention(
        scale=node.get("scale") or None,
        softcap=max(node.get("softcap", 0.0), 0.0),
        causal=bool(node.get("causal", 1)),
        window=max(node.get("local_window_size", -1), 0),
    )
    keys = size_along(key, 2)
    mask = None if mask is None else padded_to(mask, -1, keys, -np.inf)
    masking = [math.cast(offsets, dtypes.int32), restricted(mask, keys_below(lengths, keys))]
    if node.get("smooth_softmax") == 1 and sinks is None:
        sinks = array.zeros([], query.dtype)
    if sinks is None:
        return [_joined(attend(query, key, value, *masking)), key, value]
    weights = _with_sinks(
        attend.scores(widened(query), widened(key), *masking).masked, widened(sinks)
    )
    return [_joined(math.cast(grouped_product(weights, widened(value)), query.dtype)), key, value]
