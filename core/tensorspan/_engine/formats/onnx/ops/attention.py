"""ONNX's Attention, and TensorScatter, which keeps its cache of keys and values."""

from __future__ import annotations

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.formats.onnx import types
from tensorspan._engine.formats.onnx.node import Node
from tensorspan._engine.formats.onnx.ops.common import integers, shape_of, size_along
from tensorspan._engine.formats.onnx.table import Results, builds
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math, reduce
from tensorspan._engine.ops.array.along_axes import PadAxes
from tensorspan._engine.ops.nn.attention import ScaledDotProductAttention, attention_weights
from tensorspan._engine.ops.nn.heads import JoinHeads, SplitHeads
from tensorspan._engine.ops.sources import constant
from tensorspan.errors import require

# A longer window hides nothing either, and this keeps positions within int32.
_LONGEST_WINDOW = 2**29


def padded_to(x: Tensor, axis: int, length: Tensor, filler: float = 0) -> Tensor:
    """Pad `x` at the end of one axis, or cut it there, so that the axis has this `length`."""
    widths = array.stack([integers(0), length - size_along(x, axis)])
    return PadAxes(mode="constant")(x, widths, constant(filler, x.dtype), integers([axis]))


def restricted(mask: Tensor | None, visible: Tensor) -> Tensor:
    """Return a mask that also hides the keys where `visible` is false."""
    if mask is None:
        return visible
    return mask & visible if mask.dtype is dtypes.bool else math.select_v2(visible, mask, -np.inf)


def keys_below(lengths: Tensor, keys: Tensor) -> Tensor:
    """Return the bool mask [batch, 1, 1, `keys`] that shows each item's first `lengths` keys."""
    return array.range(keys) < array.reshape(math.cast(lengths, dtypes.int64), [-1, 1, 1, 1])


@builds("Attention")
def _attention(
    node: Node,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
) -> Results:
    queries = SplitHeads()(query, node.get("q_num_heads", 0))
    key, value = (SplitHeads()(x, node.get("kv_num_heads", 0)) for x in (key, value))
    offsets = integers(0)
    require((past_key is None) == (past_value is None), "it needs both pasts or neither")
    if past_key is not None:
        require(lengths is None, "it cannot take both a past and nonpad_kv_seqlen")
        offsets = size_along(past_key, 2)
        key, value = array.concat([past_key, key], 2), array.concat([past_value, value], 2)

    precision = types.dtype_for(node.get("softmax_precision", 1))
    dtype = query.dtype
    if precision is dtypes.float64 or value.dtype is not dtype:
        dtype = dtypes.float64 if dtypes.float64 in (precision, dtype) else dtypes.float32
    if mask is not None and mask.dtype is dtypes.bool:
        mask = padded_to(mask, -1, size_along(key, 2), False)
    elif mask is not None:
        mask = padded_to(math.cast(mask, dtype), -1, size_along(key, 2), -np.inf)
    if lengths is not None:
        offsets = lengths - size_along(queries, 2)
        mask = restricted(mask, keys_below(lengths, size_along(key, 2)))

    left, right = node.get("left_window_size", -1), node.get("right_window_size", -1)
    require(min(left, right) >= -1, "the size of a window must be -1 or more")
    # To see `right` keys ahead is to be causal from that many positions later.
    right = 0 if node["is_causal"] else right
    ahead = min(max(right, 0), _LONGEST_WINDOW)
    attend = ScaledDotProductAttention(
        scale=node.get("scale"),
        softcap=max(node["softcap"], 0.0),
        causal=right >= 0,
        window=0 if left < 0 else min(left, _LONGEST_WINDOW) + 1 + ahead,
    )
    operands = [math.cast(x, dtype) for x in (queries, key, value)]
    masking = [math.cast(offsets + ahead, dtypes.int32), *([] if mask is None else [mask])]
    result = JoinHeads()(math.cast(attend(*operands, *masking), query.dtype), query)
    if not node.wants(3):
        return [result, key, value]
    scores = attend.scores(operands[0], operands[1], *masking)
    steps = dict(enumerate([*scores, attention_weights(scores.masked)]))
    return [result, key, value, math.cast(node.choose("qk_matmul_output_mode", steps), query.dtype)]


def written(cache: Tensor, rows: Tensor, positions: Tensor, axis: int) -> Tensor:
    """Return `cache` with `rows` written along `axis`, at each item's `positions` [batch, rows]."""
    sizes = shape_of(cache)
    between = reduce.reduce_prod(sizes[1:axis])
    behind = reduce.reduce_prod(sizes[axis:][1:])
    items, lines = array.range(sizes[0])[:, None, None], array.range(between)[:, None]
    grid = array.stack([sizes[0], between, size_along(rows, axis)])
    coordinates = [array.broadcast_to(x, grid) for x in (items, lines, positions[:, None])]
    updated = array.tensor_scatter_nd_update(
        array.reshape(cache, [sizes[0], between, sizes[axis], behind]),
        array.stack(coordinates, -1),
        array.reshape(rows, array.concat([grid, [behind]], 0)),
    )
    return array.reshape(updated, sizes)


@builds("TensorScatter")
def _tensor_scatter(
    node: Node, cache: Tensor, rows: Tensor, starts: Tensor | None = None
) -> Tensor:
    axis = node["axis"]
    require(axis != 0, "it cannot write along the axis of the batch")
    starts = integers([0]) if starts is None else starts
    positions = starts[:, None] + array.range(size_along(rows, axis))
    if node.choose("mode", {"linear": False, "circular": True}):
        positions %= size_along(cache, axis)
    return written(cache, rows, positions, axis)
