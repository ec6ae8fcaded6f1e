"""The ways in which graphs spell out attention, and a product with quantised weights.

Each `match_...` function looks back from a matmul. It accepts only what the composite computes in
the same way, so NaN, the infinities and overflow give what they did. It compares no symbolic sizes
except by their spelling, and so records no guards.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from tensorspan._engine.ops.nn.precise_softmax import StepwiseSoftmax
from tensorspan._engine.planner.lowering.float_arithmetic import work_out
from tensorspan._engine.planner.lowering.rewrites import reshaped, rewritten
from tensorspan.backend import primitives as p
from tensorspan.backend import transformer_ops
from tensorspan.backend.composites import swapped
from tensorspan.backend.sizes import exact_quotient, holds_size, identical, surely_at_most
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import is_half

# With wider heads, storing the scores costs little beside the two products.
_WIDEST_HEAD = 256
# With more rows than this, expanding the weights is a small part of a product's work.
_FEW_ROWS = 8


class Match(NamedTuple):
    """Some ops that end in a matmul, and the composite that can take their place."""

    inside: Collection[Array]
    """The arrays before the matmul that the composite makes needless."""
    operands: Sequence[Array]
    build: Callable[..., Array]
    """Takes `operands`, or arrays like them, and returns the composite in the matmul's shape."""


class _Scores(NamedTuple):
    """How the operand of a softmax follows from the `product` of the queries and the keys."""

    product: Array
    scale: float
    masks: list[Array]
    """One mask, or none."""
    is_inverted: bool
    """Whether the mask is true where a key is hidden."""
    inside: list[Array]


def match_attention(product: Array) -> Match | None:
    """Match `softmax(mask(scale(query @ key.T))) @ value`. The scale and the mask are optional."""
    (weights, value), inside = product.operands, list[Array]()
    logits = _softmax_operand(_before_regrouping(weights, inside), inside)
    if logits is None or product.rank < 3:
        return None
    logits = _before_regrouping(logits, inside)
    if (scores := _match_scores(logits)) is None:
        return None

    # The axes that the mask was applied to decide which is the batch, and which are the heads.
    (query, turned_key), (*leading, length, keys) = scores.product.operands, logits.shape
    batch, heads = math.prod(leading[:1]), math.prod(leading[1:])
    sizes = (*(1,) * logits.rank, *(size for x in scores.masks for size in x.shape))[-logits.rank :]
    mask_shape = (math.prod(sizes[:-2][:1]), math.prod(sizes[1:-2]), *sizes[-2:])
    key_heads = _heads(turned_key, scores.product, batch)
    if (
        key_heads is None
        or not all(surely_at_most(x.shape[-1], _WIDEST_HEAD) for x in (query, value))
        or not identical(key_heads, _heads(value, product, batch))
        or not identical(query.shape[:-1], scores.product.shape[:-1])
        or not identical(weights.shape[:-1], product.shape[:-1])
        or not (identical(mask_shape[1], 1) or identical(mask_shape[1], heads))
    ):
        return None

    def build(query: Array, turned_key: Array, value: Array, *masks: Array) -> Array:
        key, value = (
            _reshaped(x, (batch, key_heads, keys, x.shape[-1]))
            for x in (_turned(turned_key), value)
        )
        fewer = _unrepeated(key), _unrepeated(value)
        result = transformer_ops.attention(
            _reshaped(query, (batch, heads, length, query.shape[-1])),
            *(fewer if identical(fewer[0].shape[1], fewer[1].shape[1]) else (key, value)),
            p.full((1,), 0, np.int32),
            *(_reshaped(~x if scores.is_inverted else x, mask_shape) for x in masks),
            scale=scores.scale,
            zero_masked_rows=False,
            round_scores=is_half(query.dtype),
        )
        return reshaped(result, product.shape)

    return Match(inside + scores.inside, [query, turned_key, value, *scores.masks], build)


def _match_scores(logits: Array) -> _Scores | None:
    """Match `mask(scale(product))`."""
    for scores, masks, is_inverted in _ways_to_mask(logits):
        inside = [logits] * len(masks)
        unscaled, scale = _before_scaling(_before_regrouping(scores, inside), inside)
        product = _before_regrouping(unscaled, inside)
        if product.op == "matmul" and identical(scores.shape, logits.shape):
            return _Scores(product, scale, masks, is_inverted, [*inside, product])
    return None


def _regroups(x: Array) -> bool:
    """Whether `x` is a reshape that keeps its matrices as they are."""
    return x.op == "reshape" and x.rank > 1 and identical(x.shape[-2:], x.operands[0].shape[-2:])


def _before_regrouping(x: Array, inside: list[Array]) -> Array:
    """Return `x` as it was before a reshape of its leading axes, which is added to `inside`."""
    if not _regroups(x):
        return x
    inside.append(x)
    return x.operands[0]


def _softmax_operand(weights: Array, inside: list[Array]) -> Array | None:
    """Return what `weights` is the softmax of, if anything, and add its steps to `inside`."""
    if weights.op == "softmax":
        inside.append(weights)
        return weights.operands[0]
    logits = weights
    for op in "cast", "div", "cast", "exp", "sub":
        if logits.op != op:
            return None
        logits = logits.operands[0]
    # Walk through these ops and those of a stepwise softmax side by side.
    pairs = [(weights, StepwiseSoftmax().lower(logits))]
    for found, wanted in pairs:
        if found is wanted:
            continue
        if wanted is logits or (found.op, found.attrs) != (wanted.op, wanted.attrs):
            return None
        inside += [found] * bool(found.operands)
        pairs += zip(found.operands, wanted.operands, strict=True)
    return logits


def _number(x: Array) -> float | None:
    """Return the number that fills `x`, if that is known."""
    if x.op == "full":
        return None if holds_size(x.attrs["value"]) else float(x.attrs["value"])
    if identical(x.size, 1) and (x.is_known or work_out(x)):
        return float(x.value().item())
    return None


def _ways_to_mask(x: Array) -> list[tuple[Array, list[Array], bool]]:
    """Return each way to see `x` as scores and a mask, with whether true stands for hidden."""
    if x.op == "add":
        first, second = x.operands
        return [(first, [second], False), (second, [first], False)]
    if x.op == "select":
        condition, yes, no = x.operands
        ways = [(yes, no, False), (no, yes, True)]
        return [(a, [condition], turned) for a, b, turned in ways if _number(b) == -math.inf]
    return [(x, [], False)]


def _before_scaling(x: Array, inside: list[Array]) -> tuple[Array, float]:
    """Return `x` as an array and a factor. The op that applies it is added to `inside`."""
    orders = {"mul": [x.operands, x.operands[::-1]], "div": [x.operands]}.get(x.op or "", [])
    for scores, factor in orders:
        number = _number(factor)
        if number is None or not math.isfinite(number) or not identical(scores.shape, x.shape):
            continue
        # A reciprocal rounds differently, so it must not be able to cause an overflow.
        if x.op == "mul" or 1 <= abs(number) < 2**64:
            inside.append(x)
            return scores, number if x.op == "mul" else 1 / number
    return x, 1.0


def _heads(shared: Array, product: Array, batch: int) -> int | None:
    """Return how many heads of keys or values `product` has for each item of the batch.

    The result is None unless the heads of queries that share one are neighbours.
    """
    leading = list(shared.shape[:-2])
    while leading and identical(leading[-1], 1):
        leading.pop()
    is_aligned = identical(tuple(leading), product.shape[: len(leading)])
    return exact_quotient(math.prod(leading), batch) if is_aligned else None


def _reshaped(x: Array, shape: tuple[int, ...]) -> Array:
    """Reshape `x`, or what `x` is a reshape of."""
    is_chain = x.op == "reshape" and not identical(x.shape, shape)
    return reshaped(x.operands[0] if is_chain else x, shape)


def _turned(x: Array) -> Array:
    """Swap the last two axes of `x`, cancelling the transpose that it comes from."""
    result = swapped(x.operands[0] if _regroups(x) else x)
    better = rewritten(result, lambda _: True)
    return result if better is None else better


def _unrepeated(x: Array) -> Array:
    """Return the heads [B, G, S, D] that `x` repeats, or else `x`. They may have been scaled."""
    if x.op == "mul" and x.operands[1].rank == 0 and x.operands[0].op == "reshape":
        fewer = _unrepeated(x.operands[0])
        return x if fewer is x.operands[0] else fewer * x.operands[1]
    if x.op == "reshape" and (repeated := x.operands[0]).op == "broadcast" and repeated.rank == 5:
        source, (batch, _, keys, depth) = repeated.operands[0], x.shape
        heads, copies = repeated.shape[1:3]
        is_repeat = identical(repeated.shape, (batch, heads, copies, keys, depth))
        if is_repeat and identical(source.shape, (batch, heads, 1, keys, depth)):
            return _reshaped(source, (batch, heads, keys, depth))
    return x


def match_packed(product: Array) -> Match | None:
    """Match a few rows times constant 8-bit weights, with scales and zero points by column."""
    x, weights = product.operands
    if weights.op != "mul" or weights.rank != 2 or weights.dtype != np.float32:
        return None
    steps, scales = weights.operands
    widened, *zero_points = steps.operands if steps.op == "sub" else [steps]
    if widened.op != "cast" or not surely_at_most(x.shape[0], _FEW_ROWS):
        return None
    (integers,), (depth, columns) = widened.operands, weights.shape
    if not integers.is_known or integers.dtype not in (np.int8, np.uint8):
        return None
    by_column = [(), (1,), (1, 1), (columns,), (1, columns)]
    if not identical(integers.shape, weights.shape) or not all(
        any(identical(y.shape, shape) for shape in by_column) for y in (scales, *zero_points)
    ):
        return None
    if not all(map(_holds_bytes, zero_points)):
        return None

    def build(x: Array, integers: Array, scales: Array, *zero_points: Array) -> Array:
        def per_column(y: Array) -> Array:
            return y.broadcast_to([1, columns]).reshape([columns, 1])

        # Signed integers become unsigned when 128 is added, which is the default zero point.
        packed, is_signed = integers.astype(np.uint8), integers.dtype == np.int8
        zeros = [per_column(y + 128 if is_signed else y) for y in zero_points]
        if is_signed:
            packed = packed ^ 128
        elif not zeros:
            zeros = [p.full((columns, 1), 0, np.float32)]
        packed = p.copy(swapped(packed)).reshape([columns, 1, depth])
        return transformer_ops.packed_matmul(x, packed, per_column(scales), *zeros, bits=8)

    return Match({weights, steps, widened}, [x, integers, scales, *zero_points], build)


def _holds_bytes(x: Array) -> bool:
    """Whether `x` is sure to hold small whole numbers, to which 128 can be added exactly."""
    while x.op == "reshape":
        x = x.operands[0]
    if x.op == "cast":
        return x.operands[0].dtype in (np.int8, np.uint8)
    return _number(x) in range(-128, 256)
