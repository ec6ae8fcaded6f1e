"""Makes random inputs for samples, from a seed."""

from __future__ import annotations

import math
import zlib
from typing import TypeAlias

import numpy as np

from tensorspan.dtypes import NDArray, NumpyDType, finfo, is_bool, is_float

Shape: TypeAlias = tuple[int, ...]

BOOL, INT32, INT64 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.int64)
FLOAT16, FLOAT32 = np.dtype(np.float16), np.dtype(np.float32)


def edge_values(dtype: NumpyDType) -> NDArray:
    """Return the values of `dtype` at which ops tend to go wrong."""
    if is_bool(dtype):
        return np.array([False, True])
    if is_float(dtype):
        limits = finfo(dtype)
        sizes = [0, limits.tiny, 1e-4, 0.5, 1, 1.5, 2, 2.5, 3, 9, 100, 1000, limits.max, math.inf]
        return np.array([math.nan, *sizes, *(-size for size in sizes)], dtype)
    low, high, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, 8 * dtype.itemsize
    near = [
        *range(-3, 4),
        -7,
        7,
        bits - 1,
        bits,
        bits + 1,
        low,
        low + 1,
        high // 2 + 1,
        high - 1,
        high,
    ]
    return np.array(sorted({n for n in near if low <= n <= high}), dtype)


class Draw:
    """A source of random arrays. The same `seed` always gives the same arrays.

    `lead` is the dtype in which every case of an op is drawn. The other dtypes get only some cases.
    """

    def __init__(self, seed: str, lead: NumpyDType = FLOAT32) -> None:
        self.lead = lead
        self.random = np.random.default_rng(zlib.crc32(seed.encode()))

    def whole(self, dtype: NumpyDType, shape: Shape, low: int = -4, high: int = 4) -> NDArray:
        """Draw small whole numbers, which have ties and keep arithmetic exact."""
        if is_bool(dtype):
            low, high = 0, 1
        return np.asarray(self.random.integers(low, high, shape, endpoint=True)).astype(dtype)

    def plain(self, dtype: NumpyDType, shape: Shape) -> NDArray:
        """Draw floats between -2 and 2, or any values of another dtype."""
        if is_float(dtype):
            return np.asarray(self.random.uniform(-2, 2, shape), dtype)
        if is_bool(dtype):
            return self.whole(dtype, shape)
        limits = np.iinfo(dtype)
        return np.asarray(self.random.integers(limits.min, limits.max, shape, dtype, True))

    def wild(self, dtype: NumpyDType, shape: Shape, share: float = 0.3) -> NDArray:
        """Draw plain values, and replace a `share` of them by edge values."""
        return self.sprinkled(self.plain(dtype, shape), edge_values(dtype), share)

    def sprinkled(self, array: NDArray, values: NDArray, share: float) -> NDArray:
        """Return `array` with a `share` of its elements replaced by picks from `values`."""
        chosen = self.random.random(array.shape) < share
        return np.where(chosen, self.random.choice(values, array.shape), array).astype(array.dtype)

    def not_finite(self, dtype: NumpyDType, shape: Shape, share: float) -> NDArray:
        """Draw plain values. If they are floats, replace a `share` by NaN or an infinity."""
        array, odd = self.plain(dtype, shape), np.array([math.nan, math.inf, -math.inf])
        return self.sprinkled(array, odd, share) if is_float(dtype) else array

    def of_any_size(self, dtype: NumpyDType, count: int) -> NDArray:
        """Draw a vector whose elements are spread over many orders of magnitude."""
        vector = self.plain(dtype, (count,))
        if is_float(dtype):
            vector = (vector * 2.0 ** self.random.integers(-12, 8, count)).astype(dtype)
        elif not is_bool(dtype):
            vector >>= self.whole(dtype, (count,), 0, 8 * dtype.itemsize - 1)
        return vector
