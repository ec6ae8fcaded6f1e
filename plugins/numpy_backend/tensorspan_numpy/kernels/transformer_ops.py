"""Attention and products with packed weights, each a piece at a time so that memory stays small."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from tensorspan_numpy.kernels.matmul import product
from tensorspan_numpy.kernels.table import NDArray, kernel

# How many scores, and how many expanded weights, exist at one time. Both about fill a core's cache.
_SCORES = 1 << 18
_WEIGHTS = 1 << 18
# With fewer rows than this, BLAS spends its time on reading the other matrix.
_FEWEST_ROWS = 64
_FEW_SCORES = 1 << 13


def _wide(x: NDArray) -> NDArray:
    return x.astype(np.float32) if x.itemsize < 4 else x


def _part(x: NDArray, *spans: slice) -> NDArray:
    """Slice the leading axes of `x`, except those that broadcast."""
    return x[tuple([s if n > 1 else slice(None) for s, n in zip(spans, x.shape, strict=False)])]


def _spans(count: int, step: int) -> list[slice]:
    if step >= count:
        return [slice(0, count)]
    step = max(step, 1)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


@kernel("attention")
def _attention(
    query: NDArray,
    key: NDArray,
    value: NDArray,
    offsets: NDArray,
    mask: NDArray | None = None,
    **attrs: Any,
) -> NDArray:
    (batch, heads, length, _), (_, key_heads, keys, width) = query.shape, value.shape
    if batch * heads * length * keys <= _SCORES:
        return _attend(query, key, value, offsets, mask, **attrs)
    group, key, value = heads // key_heads, _wide(key), _wide(value)
    result = np.empty((batch, heads, length, width), query.dtype)
    # A piece takes several heads only if it has all the queries, and likewise for the batch.
    fitting = _SCORES // (group * keys)
    for items, shared, rows in itertools.product(
        _spans(batch, fitting // (length * key_heads)),
        _spans(key_heads, fitting // length),
        _spans(length, max(fitting, _FEWEST_ROWS // group)),
    ):
        piece = items, slice(shared.start * group, shared.stop * group), rows
        own = _part(offsets, items).astype(np.int64) + rows.start
        hidden = None if mask is None else _part(mask, *piece)
        operands = query[piece], key[items, shared], value[items, shared], own, hidden
        result[piece] = _attend(*operands, **attrs)
    return result


def _attend(
    query: NDArray,
    key: NDArray,
    value: NDArray,
    offsets: NDArray,
    mask: NDArray | None,
    *,
    scale: float,
    softcap: float,
    causal: bool,
    window: int,
    zero_masked_rows: bool,
    round_scores: bool,
) -> NDArray:
    """Compute attention with all its scores in memory."""
    (batch, heads, length, depth), (_, key_heads, keys, _) = query.shape, key.shape
    dtype, first, stop = query.dtype, 0, keys
    if causal or window:
        positions = offsets[:, None, None, None] + np.arange(length)[:, None]
        earliest, latest = int(positions.min()), int(positions.max())
        # Keys that no query sees are skipped, but one always stays.
        stop = min(max(latest + 1, 1), keys) if causal else keys
        first = min(max(earliest - window + 1, 0), stop - 1) if window else 0
        key, value = key[:, :, first:stop], value[:, :, first:stop]
        mask = mask[..., first:stop] if mask is not None and mask.shape[3] > 1 else mask
    if is_narrow := query.itemsize < 4:
        query, key, value = map(_wide, (query, key, value))

    def round_in_place() -> None:
        if round_scores and is_narrow:
            scores[...] = scores.astype(dtype)

    grouped = product(query.reshape(batch, key_heads, -1, depth), key.swapaxes(2, 3))
    scores = grouped.reshape(batch, heads, length, -1)
    round_in_place()
    if scale != 1:
        scores *= scale
        round_in_place()
    if softcap:
        scores = np.tanh(scores / softcap) * softcap
    if mask is not None and mask.dtype == bool:
        np.copyto(scores, -np.inf, where=~mask)
    elif mask is not None:
        scores += _wide(mask)
        round_in_place()
    if causal:
        start = max(earliest + 1, first)  # No earlier key is in the future of any query.
        np.copyto(scores[..., start - first :], -np.inf, where=np.arange(start, stop) > positions)
    if window:
        np.copyto(scores, -np.inf, where=np.arange(first, stop) <= positions - window)
    means: NDArray = _weighted_means(scores.reshape(grouped.shape), value, zero_masked_rows)
    return means.reshape(batch, heads, length, -1).astype(dtype, copy=False)


def _weighted_means(scores: NDArray, values: NDArray, zero_masked_rows: bool) -> Any:
    """Return softmax(scores) @ values. This overwrites `scores`."""
    # For many short rows, a maximum with a start and a product with ones are the quickest.
    start = np.finfo(scores.dtype).min if zero_masked_rows else -np.inf
    scores -= np.maximum.reduce(scores, -1, keepdims=True, initial=start)
    powers, (keys, width) = np.exp(scores, out=scores), values.shape[-2:]
    if powers.size < _FEWEST_ROWS * keys:
        totals = np.add.reduce(powers, -1, keepdims=True)
    else:
        ones = np.ones((keys, 1), scores.dtype)
        totals = product(powers.reshape(-1, keys), ones).reshape(*powers.shape[:-1], 1)
    if zero_masked_rows:
        np.maximum(totals, 1, out=totals)
    # Dividing last is less work, but it needs a check, since the sums may overflow.
    if keys > 2 * width and powers.size > _FEW_SCORES:
        means = product(powers, values)
        if np.isfinite(means).all():
            return np.divide(means, totals, out=means)
    return product(np.divide(powers, totals, out=powers), values)


def _unpacked_rows(packed: NDArray, bits: int) -> NDArray:
    """Split each row of bytes into consecutive rows, one for each field of `bits` bits."""
    packed = np.ascontiguousarray(packed)
    fields = np.empty((len(packed), 8 // bits, packed.shape[1]), np.uint8)
    for i in range(8 // bits):
        np.bitwise_and(packed >> i * bits if i else packed, 2**bits - 1, out=fields[:, i])
    return fields.reshape(-1, packed.shape[1])


def _product_with_bytes(x: NDArray, integers: NDArray, zero_points: NDArray | None) -> NDArray:
    """Multiply `x` by the transpose of `integers - zero_points`, a few rows of them at a time."""
    result = np.empty((len(x), len(integers)), x.dtype)
    for rows in _spans(len(integers), max(_WEIGHTS // 2 // x.shape[1], len(x))):
        if zero_points is None:
            weights = (integers[rows] ^ 128).view(np.int8).astype(x.dtype)
        else:
            weights = integers[rows].astype(x.dtype)
            weights -= zero_points[rows].astype(x.dtype)
        result[:, rows] = product(x, weights.T)
    return result


@kernel("packed_matmul")
def _packed_matmul(
    x: NDArray, packed: NDArray, scales: NDArray, zero_points: NDArray | None = None, *, bits: int
) -> NDArray:
    wide, (outputs, blocks) = _wide(x), scales.shape
    if bits == 8 and blocks == 1:
        scaled = _product_with_bytes(wide, packed[:, 0], zero_points) * _wide(scales[:, 0])
        if np.isfinite(scaled).all():  # Otherwise scaling last may have caused an overflow.
            return scaled.astype(x.dtype, copy=False)
    result = np.empty((len(x), outputs), x.dtype)
    for columns in _spans(outputs, max(_WEIGHTS // x.shape[1], _FEWEST_ROWS)):
        # The weights are transposed while they are still bytes. That gives numpy long inner loops,
        # where a short block would otherwise share each scale.
        count = columns.stop - columns.start
        integers = _unpacked_rows(packed[columns].reshape(count, -1).T, bits)
        weights = integers.reshape(blocks, -1, count).astype(wide.dtype)
        if zero_points is None:
            weights -= 2 ** (bits - 1)
        else:
            zeros = zero_points[columns].T
            zeros = _unpacked_rows(zeros, bits)[:blocks] if zeros.dtype == np.uint8 else zeros
            weights -= np.ascontiguousarray(zeros, wide.dtype)[:, None]
        weights *= np.ascontiguousarray(scales[columns].T, wide.dtype)[:, None]
        result[:, columns] = product(wide, weights.reshape(-1, count))
    return result
