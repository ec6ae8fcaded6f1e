"""Scaled dot-product attention, on tensors of the form [batch, heads, length, depth]."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math, reduce
from tensorspan._engine.ops.linalg.products import BatchMatMulV2
from tensorspan._engine.ops.math.broadcasting import unbroadcast
from tensorspan._engine.ops.nn.softmax import Softmax, softmax_gradient
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan.backend import shapes, transformer_ops
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.errors import require

__all__ = ["scaled_dot_product_attention"]


class Scores(NamedTuple):
    """Attention's scores after each of their steps, as [batch, heads, queries, keys]."""

    scaled: Tensor
    capped: Tensor
    masked: Tensor


@register
class ScaledDotProductAttention(Op):
    """The program op `attention`, where a query that may see no key gives zeros.

    `offsets` is a scalar, or a vector with an element for each item of the batch. There is one mask
    or none. Without a `scale`, it is 1 / sqrt(depth).
    """

    signature = "query: T=float, key: T, value: T, offsets: int32, mask: *Tmask -> T"
    scale: float | None = None
    softcap: float = 0.0
    causal: bool = False
    window: int = 0

    def infer(self, query: Spec, key: Spec, value: Spec, offsets: Spec, *mask: Spec) -> Shape:
        batch, heads, length, depth = query.with_rank(4, "the queries")
        keys, values = key.with_rank(4, "the keys"), value.with_rank(4, "the values")
        shapes.merge_dims(depth, keys[3], "the depths of the queries and the keys")
        shapes.merge_dims(keys[2], values[2], "the numbers of keys and values")
        require(len(mask) <= 1, "it takes at most one mask")
        require(self.window >= 0, "the window must not be negative")
        return shapes.merge_dims(batch, keys[0], "the batch sizes"), heads, length, values[3]

    def lower(self, query: Array, key: Array, value: Array, offsets: Array, *mask: Array) -> Array:
        return transformer_ops.attention(
            *(query, key, value, offsets.reshape([offsets.size]), *mask),
            scale=int(query.shape[3] or 1) ** -0.5 if self.scale is None else self.scale,
            softcap=self.softcap,
            causal=self.causal,
            window=self.window,
        )

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        query, key, value, grad = map(math.widened, [*op.inputs[:3], grad])
        scores = self.scores(query, key, *op.inputs[3:])
        weights = attention_weights(scores.masked)
        for_masked = softmax_gradient(weights, grouped_product(grad, value, transposed=True))
        for_products = for_masked * self.scale_for(query)
        if self.softcap:
            for_products *= 1 - math.square(scores.capped / self.softcap)
        summed_over_queries = BatchMatMulV2(adj_x=True)
        found = [
            grouped_product(for_products, key),
            summed_over_queries(_grouped(for_products, key), _grouped(query, key)),
            summed_over_queries(_grouped(weights, key), _grouped(grad, key)),
        ]
        masks = [
            math.cast(unbroadcast(for_masked, mask), mask.dtype)
            for mask in op.inputs[4:]
            if mask.dtype.is_floating
        ]
        return [*(math.cast(x, op.inputs[0].dtype) for x in found), None, *masks]

    def spelled_out(self, *inputs: Tensor) -> list[Tensor]:
        """Build the result from TensorFlow's ops, for a file that TensorFlow is to load."""
        query, key, value = map(math.widened, inputs[:3])
        weights = attention_weights(self.scores(query, key, *inputs[3:]).masked)
        return [math.cast(grouped_product(weights, value), inputs[0].dtype)]

    def scale_for(self, query: Tensor) -> Tensor:
        """Return the factor of the dot products, as a scalar of at least float32."""
        dtype = dtypes.float64 if query.dtype is dtypes.float64 else dtypes.float32
        if self.scale is not None:
            return convert_to_tensor(self.scale, dtype)
        return math.rsqrt(math.cast(array.shape(query)[3], dtype))

    def scores(self, query: Tensor, key: Tensor, offsets: Tensor, *mask: Tensor) -> Scores:
        """Spell the scores out in simpler graph ops, for the uses that need them all in memory."""
        # Scaling both sides first keeps the products of a narrow dtype from overflowing.
        scale = self.scale_for(query)
        root = math.cast(math.sqrt(math.abs(scale)), query.dtype)
        sign = -1 if (self.scale or 0) < 0 else 1
        scaled = grouped_product(query * (root * sign), key * root, transposed=True)
        masked = capped = (
            math.tanh(scaled / self.softcap) * self.softcap if self.softcap else scaled
        )
        visible = [x for x in mask if x.dtype is dtypes.bool]
        if mask and not visible:
            masked += math.cast(mask[0], masked.dtype)
        queries, keys = (array.range(array.shape(x)[2]) for x in (query, key))
        distances = array.reshape(offsets, [-1, 1, 1, 1]) + queries[:, None] - keys
        visible += [distances >= 0] * self.causal + [distances < self.window] * (self.window > 0)
        for condition in visible:
            masked = math.select_v2(condition, masked, -np.inf)
        return Scores(scaled, capped, masked)


def attention_weights(scores: Tensor, softmax: Callable[[Tensor], Tensor] | None = None) -> Tensor:
    """Take the softmax of each row of `scores`, but give zeros for a row that is all -inf."""
    is_masked = math.equal(reduce.reduce_max(scores, -1, keepdims=True), -np.inf)
    weights = (softmax or Softmax())(math.select_v2(is_masked, 0, scores))
    return math.select_v2(is_masked, 0, weights)


def _grouped(x: Tensor, key: Tensor) -> Tensor:
    """Make one matrix of the heads of `x` that share a head of `key`."""
    sizes, groups = array.shape(x), array.shape(key)[1]
    return array.reshape(x, [sizes[0], groups, sizes[1] // groups * sizes[2], sizes[3]])


def grouped_product(x: Tensor, shared: Tensor, transposed: bool = False) -> Tensor:
    """Multiply each head of `x` by its head of `shared`, which may have fewer heads."""
    product = BatchMatMulV2(adj_y=transposed)(_grouped(x, shared), shared)
    return array.reshape(product, array.concat([array.shape(x)[:3], array.shape(product)[3:]], 0))


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    *,
    is_causal: bool = False,
    scale: float | None = None,
    past_length: Any = 0,
    name: str | None = None,
) -> Tensor:
    """Compute softmax(query @ key.T * scale + attn_mask) @ value for each head.

    `query` is [batch, heads, L, depth], `key` is [batch, key heads, S, depth], and `value` is
    [batch, key heads, S, width]. The result is [batch, heads, L, width]. With fewer key heads, each
    serves a run of consecutive heads of queries. `scale` defaults to 1 / sqrt(depth).

    `attn_mask` broadcasts to [batch, heads, L, S]. A float mask is added to the scores, and a bool
    mask is true where a query may see a key. With `is_causal`, query i sees only the keys up to
    i + `past_length`, which is one number or one for each item of the batch. A query that may see
    no key gives zeros.
    """
    query = convert_to_tensor(query)
    inputs = [query, key, value, math.cast(past_length, dtypes.int32)]
    if attn_mask is not None:
        mask = convert_to_tensor(attn_mask)
        is_allowed = mask.dtype is dtypes.bool or mask.dtype.is_floating
        require(is_allowed, f"attn_mask must be bool or float, not {mask.dtype.name}")
        inputs.append(mask if mask.dtype is dtypes.bool else math.cast(mask, query.dtype))
    return ScaledDotProductAttention(scale=scale, causal=bool(is_causal))(*inputs, name=name)
