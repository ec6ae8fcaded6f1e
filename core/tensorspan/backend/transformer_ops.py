"""The composites that transformers spend their time in: attention, and matmul with packed weights.

As with the ops of `composites`, a device that declines one is given its definition, and no operand
of a node is empty. Unlike those, these mix dtypes, and their last operand is optional. Floats that
are narrower than float32 are computed in float32, and only the result is rounded.
"""

from __future__ import annotations

import math

import numpy as np

from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.catalog import FLOATS, PROGRAM_OPS, ProgramOp
from tensorspan.backend.composites import swapped, widened
from tensorspan.backend.program import Node
from tensorspan.backend.tracing import Array, emit, of_one_dtype
from tensorspan.errors import require


def _attention(
    query: Array,
    key: Array,
    value: Array,
    offsets: Array,
    mask: Array | None = None,
    *,
    scale: float,
    softcap: float,
    causal: bool,
    window: int,
    zero_masked_rows: bool,
    round_scores: bool,
) -> Array:
    """The definition of `attention`."""

    def rounded(scores: Array) -> Array:
        return widened(scores.astype(query.dtype)) if round_scores else scores

    (batch, heads, length, depth), (_, key_heads, keys, _) = query.shape, key.shape
    # The queries that share a head of keys form one matrix, so no key or value is repeated.
    grouped = (batch, key_heads, heads // key_heads * length)
    scores = p.matmul(widened(query).reshape([*grouped, depth]), swapped(widened(key)))
    scores = rounded(rounded(scores.reshape([batch, heads, length, keys])) * scale)
    if softcap:
        scores = p.tanh(scores / softcap) * softcap
    if mask is not None and mask.dtype == bool:
        scores = p.select(mask, scores, -math.inf)
    elif mask is not None:
        scores = rounded(scores + widened(mask))
    if causal or window:
        positions = offsets.reshape([offsets.size, 1, 1, 1]) + p.iota(length).reshape([length, 1])
        distances = positions - p.iota(keys)
        if causal:
            scores = p.select(distances >= 0, scores, -math.inf)
        if window:
            scores = p.select(distances < window, scores, -math.inf)

    largest = p.reduce_max(scores, [-1], keepdims=True)
    if zero_masked_rows:
        largest = p.select(p.equal(largest, -math.inf), 0, largest)
    powers = p.exp(scores - largest)
    # The largest score adds 1 to its row's total, so only a row without keys has less.
    totals = p.maximum(p.reduce_sum(powers, [-1], keepdims=True), 1)
    sums = p.matmul((powers / totals).reshape([*grouped, keys]), widened(value))
    return sums.reshape([batch, heads, length, value.shape[3]]).astype(query.dtype)


def _attention_flops(node: Node) -> int:
    """Count the operations of attention's two products."""
    query, key = node.inputs[:2]
    return 2 * (query.size + node.output.size) * key.shape[2]


PROGRAM_OPS["attention"] = ProgramOp(
    "attention",
    "contraction",
    FLOATS,
    "softmax(scores) times the values z [B, G, S, E], as [B, H, L, E]. The scores are `scale` "
    "times the products of the queries x [B, H, L, D] and the keys y [B, G, S, D], limited by "
    "`softcap`. A fourth operand gives the queries' positions for `causal` and `window`, and a "
    "fifth may give a mask. A row of scores that is all -inf gives 0 if `zero_masked_rows`, and "
    "else NaN. `round_scores` rounds the scores to the dtype of x. "
    "`transformer_ops.attention` has the details",
    _attention,
    count=_attention_flops,
    mask_position=4,
)


def attention(
    query: Array,
    key: Array,
    value: Array,
    offsets: Array,
    mask: Array | None = None,
    *,
    scale: float,
    softcap: float = 0.0,
    causal: bool = False,
    window: int = 0,
    zero_masked_rows: bool = True,
    round_scores: bool = False,
) -> Array:
    """Average the values for each query, weighted by the softmax of its scores for the keys.

    `query` is [B, H, L, D], `key` is [B, G, S, D], `value` is [B, G, S, E], and the result is
    [B, H, L, E]. Each run of H / G consecutive heads of queries shares one head of keys and values.
    The score of query i for key j is found in these steps:

    1. Their dot product is multiplied by `scale`.
    2. Unless `softcap` is 0, the score s becomes softcap * tanh(s / softcap).
    3. `mask` has rank 4, and broadcasts to [B, H, L, S]. If it has the queries' dtype, it is added.
       If it is bool, the score becomes -inf where it is false.
    4. `offsets` is int32, [B] or [1], and counts the keys of the past: the query stands at the
       position n = i + offset. With `causal`, the score becomes -inf if j > n. With a `window`
       above 0, it becomes -inf if j <= n - window. A device may skip the keys that this step hides,
       so whether a NaN or an infinity among their values reaches the result is left open.

    A row of scores that is all -inf gives zeros if `zero_masked_rows` is set, as ONNX's Attention
    does. Otherwise it gives NaN, as `softmax` does. A finite mask hides nothing by itself: if it
    adds the dtype's lowest number to a whole row, rounding makes that row's weights equal.

    With `round_scores`, the dot product and the results of steps 1 and 3 are each rounded to the
    queries' dtype. So 16-bit scores overflow exactly where separate ops would.

    The node has these four or five operands, and has every attribute.
    """
    operands = [*of_one_dtype("attention", [query, key, value]), offsets]
    batch, heads, length, depth = query.shape
    _, key_heads, keys, width = value.shape
    shapes.merge(key.shape, (batch, None, None, depth), (*value.shape[:3], None))
    require(
        key_heads > 0 and heads % key_heads == 0,
        f"the {heads} heads of queries must be a multiple of the {key_heads} heads of keys",
    )
    require(offsets.dtype == np.int32 and offsets.rank == 1, "the offsets must be an int32 vector")
    offsets.broadcast_to([batch])
    if mask is not None:
        require(mask.dtype in (query.dtype, bool), f"the mask must be {query.dtype} or bool")
        mask.broadcast_to([batch, heads, length, keys])
        operands.append(mask.reshape((1,) * (4 - mask.rank) + mask.shape))
    attrs = {
        "scale": float(scale),
        "softcap": float(softcap),
        "causal": causal,
        "window": window,
        "zero_masked_rows": zero_masked_rows,
        "round_scores": round_scores,
    }
    if not all(x.size for x in operands):
        return _attention(*operands, **attrs)  # type: ignore[arg-type]
    return emit("attention", operands, query.dtype, (batch, heads, length, width), **attrs)


def unpacked(packed: Array, bits: int) -> Array:
    """Split each byte along the last axis into its fields of `bits` bits, the lowest first."""
    if bits == 8:
        return packed
    *leading, count = packed.shape
    shifts = (p.iota(8 // bits) * bits).astype(np.uint8)
    fields: Array = (packed.reshape([*leading, count, 1]) >> shifts) & (2**bits - 1)
    return fields.reshape([*leading, count * (8 // bits)])


def dequantized(packed: Array, scales: Array, zero_points: Array | None, bits: int) -> Array:
    """Expand the weights of a `packed_matmul` into a matrix [N, K] of at least float32."""
    (rows, blocks), scales = scales.shape, widened(scales)
    weights = unpacked(packed, bits).astype(scales.dtype)
    if zero_points is None:
        weights = weights - 2 ** (bits - 1)
    else:
        if zero_points.dtype == np.uint8:
            zero_points = unpacked(zero_points, bits)[:, :blocks]
        weights = weights - zero_points.astype(scales.dtype).reshape([rows, blocks, 1])
    weights = weights * scales.reshape([rows, blocks, 1])
    return weights.reshape([rows, blocks * weights.shape[2]])


def _packed_matmul(
    x: Array, packed: Array, scales: Array, zero_points: Array | None = None, *, bits: int
) -> Array:
    """The definition of `packed_matmul`."""
    weights = dequantized(packed, scales, zero_points, bits)
    return p.matmul(widened(x), swapped(weights)).astype(x.dtype)


PROGRAM_OPS["packed_matmul"] = ProgramOp(
    "packed_matmul",
    "contraction",
    FLOATS,
    "the product of x [M, K] and the transpose of N rows of weights, as [M, N]. y is uint8 "
    "[N, blocks, bytes], and holds integers of `bits` bits, the lowest bits first. A weight is "
    "(integer - zero point) * scale, with its block's scale from z [N, blocks]. A fourth operand "
    "may give the zero points. `transformer_ops.packed_matmul` has the details",
    _packed_matmul,
    count=lambda node: 2 * node.output.size * node.inputs[0].shape[1],
)


def packed_matmul(
    x: Array, packed: Array, scales: Array, zero_points: Array | None = None, *, bits: int
) -> Array:
    """Multiply `x` [M, K] by the transpose of quantised weights [N, K], giving [M, N].

    Each row of weights is cut into blocks of equal length. `packed` is uint8 [N, blocks, bytes],
    and holds an unsigned integer of 2, 4 or 8 `bits` for each weight, the lowest bits of a byte
    first. The weight is (integer - zero point) * scale. `scales` is [N, blocks], of the dtype of
    `x`. `zero_points` is either like `scales`, or uint8 [N, ceil(blocks * bits / 8)] and packed as
    the weights are. Without it, each zero point is 2 ** (bits - 1).

    The node has these three or four operands, and the attribute `bits`.
    """
    require(bits in (2, 4, 8), f"weights must have 2, 4 or 8 bits, not {bits}")
    require(packed.dtype == np.uint8, f"packed weights must be uint8, not {packed.dtype}")
    x, scales = of_one_dtype("packed_matmul", [x, scales])
    operands, (rows, blocks, count) = [x, packed, scales], packed.shape
    shapes.merge(x.shape, (None, blocks * count * 8 // bits))
    shapes.merge(scales.shape, (rows, blocks))
    if zero_points is not None:
        is_packed = zero_points.dtype == np.uint8
        require(
            is_packed or zero_points.dtype == x.dtype, f"zero points must be uint8 or {x.dtype}"
        )
        shapes.merge(zero_points.shape, (rows, (blocks * bits + 7) // 8 if is_packed else blocks))
        operands.append(zero_points)
    if not all(operand.size for operand in operands):
        return _packed_matmul(*operands, bits=bits)
    return emit("packed_matmul", operands, x.dtype, (x.shape[0], rows), bits=bits)
