"""The lowering rule for attention, which chooses a schedule and its tile.

If the tiles are too few to fill the device, the keys are cut into parts. Each part stores its sums,
with its largest score and its total in two more columns. One reduction then combines the parts.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from tensorspan.backend import Array, is_half
from tensorspan.backend import primitives as p
from tensorspan.backend.sizes import maximum, minimum, surely_at_most
from tensorspan_opencl.compiler.nodes import new_node
from tensorspan_opencl.compiler.products import in_chunks
from tensorspan_opencl.compiler.reductions import reduce
from tensorspan_opencl.extents import ceil_div, is_single, is_symbolic, stays_within, typical
from tensorspan_opencl.schedules import attention_cpu, attention_gpu
from tensorspan_opencl.schedules.attention import AttentionTile
from tensorspan_opencl.schedules.sums import LONGEST_SUM
from tensorspan_opencl.target import Target

# The sums of wider heads do not fit a GPU's registers.
_WIDEST, _WIDEST_FOR_TENSORS = 256, 128
_THIN_ROWS = 8
_LEAST_PART = 256
_LARGE_TILE, _SMALL_TILE = AttentionTile("gpu", 64, 64, 128), AttentionTile("gpu", 64, 32, 128)
_TENSOR_TILE = AttentionTile("tensor", 64, 64, 128)


def attention(target: Target, *operands: Array, **attrs: Any) -> Array | None:
    """Lower attention to a kernel that stores no scores, or decline if no schedule suits it."""
    query, key, value, *rest = operands
    (batch, heads, length, depth), (_, key_heads, keys, width) = query.shape, value.shape
    if query.dtype == np.float64 or any(map(is_symbolic, (heads, key_heads, depth, width))):
        return None
    rows = heads // key_heads * length
    tile = _choose_tile(target, rows, query, value) if max(depth, width) <= _WIDEST else None
    if tile is None:
        return None
    if tile.uses_tensor_cores:
        query, key, value = (in_chunks(x, axes=[-1]) for x in (query, key, value))
    parts = _count_parts(target, tile, batch * key_heads * ceil_div(rows, tile.rows), keys)
    dtype, columns = (query.dtype, width) if is_single(parts) else (np.float32, width + 2)
    shape, operands = (parts, batch, heads, length, columns), (query, key, value, *rest)
    result = new_node("attention", dtype, shape, *operands, tile=tile, parts=parts, **attrs)
    if is_single(parts):
        return result
    return _combined(target, result, attrs["zero_masked_rows"]).astype(query.dtype)


def _choose_tile(target: Target, rows: int, query: Array, value: Array) -> AttentionTile | None:
    """Return the tile for `rows` rows that share their keys, or None if the target has no room."""
    is_thin = not is_symbolic(rows) and rows <= _THIN_ROWS
    if not target.gpu:
        strip = target.width * attention_cpu.STRIP_VECTORS
        many = AttentionTile("cpu", 8 * strip, 16 * attention_cpu.TOGETHER, 1)
        return AttentionTile("thin", rows, 64, 1) if is_thin else many
    if target.group_size < 128 or target.local_bytes < attention_gpu.local_bytes(_SMALL_TILE):
        return None
    sizes = query.shape[3], value.shape[3]
    fits_tensors = all(size % 16 == 0 and size <= _WIDEST_FOR_TENSORS for size in sizes)
    if target.tensor_cores and is_half(query.dtype) and fits_tensors and not is_single(rows):
        return _TENSOR_TILE
    if is_thin:
        return AttentionTile("thin", min(rows, 4), 128, 128)
    if surely_at_most(rows, 32):
        return replace(_SMALL_TILE, rows=16 if rows <= 16 else 32)
    has_room = attention_gpu.local_bytes(_LARGE_TILE) <= target.local_bytes
    return _LARGE_TILE if has_room and not surely_at_most(value.shape[2], 32) else _SMALL_TILE


def _count_parts(target: Target, tile: AttentionTile, tiles: int, keys: int) -> int:
    """Return how many parts to cut the keys into. With symbolic sizes, that may be a formula."""
    is_short = not is_symbolic(keys) and keys <= _LEAST_PART
    if typical(tiles) >= target.units or is_short:
        # The CPU's schedule sums each block on its own, so its long sums stay accurate.
        is_accurate = tile.schedule == "cpu" or stays_within(keys, LONGEST_SUM)
        return 1 if is_accurate else ceil_div(keys, LONGEST_SUM)
    filling = minimum(4 * target.units // tiles, ceil_div(keys, 2 * tile.keys))
    return maximum(filling, ceil_div(keys, LONGEST_SUM))


def _combined(target: Target, parts: Array, zero_masked_rows: bool) -> Array:
    """Combine the results of the parts. All three reductions have one shape, so that they fuse."""
    sums = parts[..., :-2]

    def column(number: int) -> Array:
        return parts[..., number, None].broadcast_to(sums.shape)

    largest = reduce(target, "maximum", column(-2), [0], split=False)
    factors = p.exp(column(-2) - p.select(p.equal(largest, -math.inf), 0, largest))
    sums, total = (reduce(target, "add", x * factors, [0], split=False) for x in (sums, column(-1)))
    return sums / (p.select(p.equal(total, 0), 1, total) if zero_masked_rows else total)
