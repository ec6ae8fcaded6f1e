"""The lowering rule for attention, which chooses a schedule and its tile.

If the tiles are too few to fill the device, the keys are cut into parts. Each part stores its sums,
with its largest score and its total in two more columns. One reduction then combines the parts.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorspan.backend import Array, is_half
from tensorspan.backend import primitives as p
from tensorspan.backend.sizes import maximum, minimum
from tensorspan_opencl.compiler.nodes import new_node
from tensorspan_opencl.compiler.products import in_chunks
from tensorspan_opencl.compiler.reductions import reduce
from tensorspan_opencl.extents import ceil_div, is_single, is_symbolic, stays_within, typical
from tensorspan_opencl.schedules import attention_cpu, attention_gpu
from tensorspan_opencl.schedules.attention import AttentionTile
from tensorspan_opencl.schedules.sums import LONGEST_SUM
from tensorspan_opencl.target import Target

# The sums of wider heads do not fit a GPU's registers.
_WIDEST = 256
_THIN_ROWS = 8
_LEAST_PART = 256
# The tiles for ordinary arithmetic on a GPU, each with its relative cost for one score.
_GPU_TILES = {
    AttentionTile("gpu", 64, 64, 128): 1.0,
    AttentionTile("gpu", 64, 32, 128): 1.15,
    AttentionTile("gpu", 32, 32, 128): 1.8,
    AttentionTile("gpu", 16, 32, 128): 2.7,
}
# Those tiles are slower than two matmuls for heads that are wider than this, or twice as wide if
# causal. The matmuls are then used for as long as the scores are not too many to store.
_QUICK_WIDTH, _MOST_STORED = 64, 2**28


def attention(target: Target, *operands: Array, **attrs: Any) -> Array | None:
    """Lower attention to a kernel that stores no scores, or decline if no schedule suits it."""
    query, key, value, *rest = operands
    (batch, heads, length, depth), (_, key_heads, keys, width) = query.shape, value.shape
    if query.dtype == np.float64 or any(map(is_symbolic, (heads, key_heads, depth, width))):
        return None
    rows, widest = heads // key_heads * length, max(depth, width)
    tile = _choose_tile(target, rows, keys, widest, is_half(query.dtype))
    if tile is None:
        return None
    is_slow = tile.schedule == "gpu" and widest > _QUICK_WIDTH * (2 if attrs["causal"] else 1)
    if is_slow and stays_within(batch * heads * length * keys, _MOST_STORED):
        return None
    if tile.uses_tensor_cores:
        query, key, value = (
            in_chunks(x, columns=-x.shape[3] % 16, axes=[-1]) for x in (query, key, value)
        )
    parts = _count_parts(target, tile, batch * key_heads * ceil_div(rows, tile.rows), keys)
    is_split, operands = not is_single(parts), (query, key, value, *rest)
    dtype = np.float32 if is_split else query.dtype
    shape = (parts, batch, heads, length, value.shape[3] + 2 * is_split)
    result = new_node("attention", dtype, shape, *operands, tile=tile, parts=parts, **attrs)
    if is_split:
        result = _combined(target, result, attrs["zero_masked_rows"]).astype(query.dtype)
    return result[..., :width]


def _choose_tile(
    target: Target, rows: int, keys: int, widest: int, is_narrow: bool
) -> AttentionTile | None:
    """Return the tile for `rows` rows that share their `keys`, or None if none fits the target."""
    is_thin = not is_symbolic(rows) and rows <= _THIN_ROWS
    if widest > _WIDEST:
        return None
    if not target.gpu:
        strip = target.width * attention_cpu.STRIP_VECTORS
        many = AttentionTile("cpu", 8 * strip, 16 * attention_cpu.TOGETHER, 1)
        return AttentionTile("thin", rows, 64, 1) if is_thin else many
    if target.group_size < 128 or target.local_bytes < 2**14:
        return None
    if target.tensor_cores and is_narrow and not is_single(rows):
        return AttentionTile("tensor", 64, 64 if widest <= 128 else 32, 128)
    if is_thin:
        return AttentionTile("thin", min(rows, 4), 128, 128)

    def cost(tile: AttentionTile) -> float:
        return _GPU_TILES[tile] * _excess(rows, tile.rows) * _excess(keys, tile.keys)

    return min(
        (x for x in _GPU_TILES if attention_gpu.local_bytes(x) <= target.local_bytes), key=cost
    )


def _excess(size: int, step: int) -> float:
    """Return by what factor whole steps exceed `size`. A symbolic size may grow, so it gives 1."""
    return 1 if is_symbolic(size) else ceil_div(size, step) * step / size


def _count_parts(target: Target, tile: AttentionTile, tiles: int, keys: int) -> int:
    """Return how many parts to cut the keys into. With symbolic sizes, that may be a formula."""
    is_short = not is_symbolic(keys) and keys <= _LEAST_PART
    if typical(tiles) >= target.units or is_short:
        # The CPU's schedule sums each block on its own, so its long sums stay accurate.
        is_accurate = tile.schedule == "cpu" or stays_within(keys, LONGEST_SUM)
        return 1 if is_accurate else ceil_div(keys, LONGEST_SUM)
    groups, blocks = (8, 1) if target.gpu and tile.schedule == "thin" else (4, 2)
    filling = minimum(groups * target.units // tiles, ceil_div(keys, blocks * tile.keys))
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
