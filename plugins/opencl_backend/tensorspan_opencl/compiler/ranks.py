"""Turns numbers into integers of the same order, so that a position can be packed beside each."""

from __future__ import annotations

import numpy as np

from tensorspan.backend import Array, is_float
from tensorspan.backend import primitives as p
from tensorspan_opencl.compiler.nodes import new_node, widened


def ranks(x: Array) -> Array:
    """Return int32 or int64 numbers that compare as `x` does, with NaN as the largest."""
    x = widened(x)
    dtype = np.dtype(np.int64 if x.dtype.itemsize == 8 else np.int32)
    if not is_float(x.dtype):
        return x.astype(dtype) if np.can_cast(x.dtype, dtype) else x.astype(dtype) ^ p.lowest(dtype)
    # The bits are a sign and a size. Negating the size also makes -0.0 equal to 0.0.
    bits, highest = new_node("bits", dtype, x.shape, x), p.highest(dtype)
    return p.select(p.is_nan(x), highest, p.select(bits < 0, -(bits & highest), bits))


def floats_with(ranks: Array) -> Array:
    """Return float32 numbers that have these `ranks`."""
    bits = p.select(ranks < 0, -ranks | p.lowest(ranks.dtype), ranks)
    return new_node("from_bits", np.float32, ranks.shape, bits)


def with_positions(ranks: Array, axis: int) -> Array:
    """Return distinct int64 keys that order by the int32 `ranks`, and then by position on `axis`.

    Casting a key to int32 gives that position.
    """
    size = ranks.shape[axis]
    places = p.iota(size, np.int64).reshape([size] + [1] * (ranks.rank - 1 - axis))
    return (ranks.astype(np.int64) << 32) | places
