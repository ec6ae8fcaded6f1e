"""Rotary position embeddings, which turn pairs of each head's features by a position's angles."""

from __future__ import annotations

from tensorspan._engine.formats.onnx.node import Node
from tensorspan._engine.formats.onnx.ops.common import shape_of, size_along, widened
from tensorspan._engine.formats.onnx.table import MICROSOFT, builds
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math
from tensorspan._engine.ops.nn.heads import JoinHeads, SplitHeads


def rotated(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool, width: int = 0) -> Tensor:
    """Turn the first `width` features of `x` [batch, heads, length, depth], and keep the rest.

    `cos` and `sin` are [batch, length, pairs] or [length, pairs]. A `width` of 0 means twice their
    pairs. A pair is two neighbours if `interleaved`, and else one feature from each half.
    """
    pairs = width // 2 if width else size_along(cos, -1)
    cos, sin = (array.expand_dims(widened(table), -3) for table in (cos, sin))
    wide, stop = widened(x), 2 * pairs
    if interleaved:
        first, second = wide[..., 0:stop:2], wide[..., 1:stop:2]
    else:
        first, second = wide[..., :pairs], wide[..., pairs:stop]
    parts = [first * cos - second * sin, first * sin + second * cos]
    if interleaved:
        parts = [array.reshape(array.stack(parts, -1), shape_of(wide[..., :stop]))]
    return math.cast(array.concat([*parts, wide[..., stop:]], -1), x.dtype)


def _rotate_heads(node: Node, x: Tensor, cos: Tensor, sin: Tensor, heads: Tensor | int) -> Tensor:
    interleaved, width = bool(node.get("interleaved")), node.get("rotary_embedding_dim", 0)
    return JoinHeads()(rotated(SplitHeads()(x, heads), cos, sin, interleaved, width), x)


@builds("RotaryEmbedding")
def _rotary(
    node: Node, x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None = None
) -> Tensor:
    if positions is not None:
        cos, sin = array.gather(cos, positions), array.gather(sin, positions)
    return _rotate_heads(node, x, cos, sin, node.get("num_heads", 0))


@builds("RotaryEmbedding", domain=MICROSOFT)
def _rotary_from_start(
    node: Node, x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor
) -> Tensor:
    """A single position is that of the first token, and the others follow it."""
    node.refuse_attributes(is_packed_batching=0, scale=1.0)
    heads = node.get("num_heads") or size_along(x, -1) // (2 * size_along(cos, -1))
    is_start = math.cast(math.equal(array.size(positions), 1), positions.dtype)
    positions += array.range(size_along(x, -2)) * is_start
    return _rotate_heads(node, x, array.gather(cos, positions), array.gather(sin, positions), heads)
