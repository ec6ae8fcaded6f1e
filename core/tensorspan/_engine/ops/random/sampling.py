"""From a Philox state to samples, in program ops. The same state gives the same bits to each."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorspan.backend import composites
from tensorspan.backend import primitives as p
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NumpyDType, finfo
from tensorspan.errors import require

# A least-squares fit of x / u in -log(1 - u²), where u = erf(x / √2), for |x| <= 2.
_QUANTILE_FIT = (
    4.64760425e-05,
    -0.000100856524,
    -0.00341362049,
    0.0163973774,
    0.328103865,
    1.25331455,
)


def _words(state: Array, shape: Sequence[int]) -> Array:
    count = math.prod(shape)
    require(count <= 2**34, f"{count} random words are more than one op can draw")
    blocks = -(-count // 4)
    if not blocks:
        return p.full(shape, 0, np.uint32)
    return composites.random_bits(state, blocks=blocks).reshape([4 * blocks])[:count].reshape(shape)


def _long_words(state: Array, shape: Sequence[int]) -> Array:
    halves = _words(state, [*shape, 2]).astype(np.int64)
    return halves[..., 0] << 32 | halves[..., 1]


def _working_dtype(dtype: NumpyDType) -> NumpyDType:
    return np.promote_types(dtype, np.float32)


def uniform(state: Array, shape: Sequence[int], dtype: NumpyDType) -> Array:
    """Floats in [0, 1). They have no more bits than the dtype holds, so none rounds up to 1."""
    bits: int = finfo(dtype).nmant
    words = _long_words(state, shape) if bits > 32 else _words(state, shape)
    whole = (words & (1 << bits) - 1).astype(_working_dtype(dtype))
    return (whole * 2.0**-bits).astype(dtype)


def normal(state: Array, shape: Sequence[int], dtype: NumpyDType) -> Array:
    """Unit normals, by the Box-Muller transform."""
    count = math.prod(shape)
    pairs = uniform(state, [(count + 1) // 2, 2], _working_dtype(dtype))
    radius = p.sqrt(-2 * p.log(p.maximum(pairs[:, :1], 1e-7)))
    angle = 2 * math.pi * pairs[:, 1:]
    points = p.concat([radius * p.sin(angle), radius * p.cos(angle)], 1)
    return points.reshape([points.size])[:count].reshape(shape).astype(dtype)


def truncated_normal(state: Array, shape: Sequence[int], dtype: NumpyDType) -> Array:
    """Unit normals within ±2. Inverting the distribution needs no loop, as rejection would."""
    mass = (2 * uniform(state, shape, _working_dtype(dtype)) - 1) * math.erf(math.sqrt(2))
    tail = -p.log1p(-mass * mass)
    ratio = tail * _QUANTILE_FIT[0]
    for coefficient in _QUANTILE_FIT[1:-1]:
        ratio = (ratio + coefficient) * tail
    return p.minimum(p.maximum((ratio + _QUANTILE_FIT[-1]) * mass, -2), 2).astype(dtype)


def any_integers(state: Array, shape: Sequence[int], dtype: NumpyDType) -> Array:
    """Integers from the dtype's whole range."""
    return (_long_words if dtype.itemsize == 8 else _words)(state, shape).astype(dtype)


def integers(state: Array, shape: Sequence[int], low: Array, high: Array) -> Array:
    """Integers in [`low`, `high`), which are int32 or int64 scalars."""
    span = high - low  # It may wrap, and is read as unsigned.
    if low.dtype == np.int32:
        return low + p.rem(_words(state, shape), span.astype(np.uint32)).astype(np.int32)
    halves = _words(state, [*shape, 2]).astype(np.int64)
    words = halves[..., 1] << 32 | halves[..., 0]
    # The unsigned remainder follows from that of half the word. No step here overflows.
    half = p.rem(words >> 1 & (2**63 - 1), span)
    excess = half - (span - half) + (words & 1)
    within_huge_span = p.select((words < 0) & (words >= span), words - span, words)
    return low + p.select(span > 0, p.select(excess < 0, excess + span, excess), within_huge_span)


def permutation(state: Array, size: int) -> Array:
    return p.argsort(_words(state, [size]))


def categories(state: Array, logits: Array, count: int) -> Array:
    """For each row, `count` columns drawn by softmax. A logit that is not finite never wins."""
    rows, classes = logits.shape
    logits = composites.widened(logits)
    finite = abs(logits) < math.inf
    largest = p.reduce_max(p.select(finite, logits, -math.inf), [1], keepdims=True)
    # Integer sums are exact in any order, so a class of weight zero gets no sliver by rounding.
    scale = 2.0 ** (62 - classes.bit_length())
    weights = (p.select(finite, p.exp(logits - largest), 0) * scale).astype(np.int64)
    bounds = p.cumsum(weights, 1)
    total = bounds[:, -1:]
    points = uniform(state, [rows, count], logits.dtype) * total.astype(logits.dtype)
    return _rank_in_rows(bounds, p.minimum(points.astype(np.int64), p.maximum(total - 1, 0)))


def _rank_in_rows(bounds: Array, points: Array) -> Array:
    """How many elements of its sorted row each point is not below, by bisection."""
    rows, size = bounds.shape
    flat, before_row = bounds.reshape([bounds.size]), p.iota(rows, np.int64)[:, None] * size - 1
    rank = p.full(points.shape, 0, np.int64)
    for bit in reversed(range(size.bit_length())):
        further = p.minimum(rank + 2**bit, size)
        rank = p.select(p.gather(flat, before_row + further) <= points, further, rank)
    return rank
