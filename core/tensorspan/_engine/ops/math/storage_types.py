"""Casts to and from the storage types, such as float8 and int4, in program ops.

A device does no arithmetic in a storage type. Its only cast is to or from uint8, and that keeps the
bits. The functions here work out what the bits mean, so that every device gives the same answer.
The tables come from `ml_dtypes`, and have at most 256 entries.
"""

from __future__ import annotations

import functools

import numpy as np

from tensorspan import dtypes
from tensorspan.backend import primitives as p
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import DType, NDArray, NumpyDType, as_dtype, is_float, is_storage
from tensorspan.errors import require


def converted(x: Array, dtype: DType) -> Array:
    """Cast `x` to `dtype`. Either or both may be a storage type."""
    if x.dtype == dtype.numpy:
        return x
    number = decoded(x)
    return encoded(number, dtype) if dtype.is_storage else number.astype(dtype.numpy)


def decoded(x: Array) -> Array:
    """Return the values of a storage type as int8 or float32, and any other array as it is."""
    if not is_storage(x.dtype):
        return x
    dtype, bits = as_dtype(x.dtype), x.astype(np.uint8)
    if dtype not in dtypes.STORAGE_INTEGERS:
        return p.gather(p.constant(_values(dtype)), bits)
    low_bits = bits.astype(np.int8) & (1 << dtype.bits) - 1
    sign = -int(dtype.min)
    return (low_bits ^ sign) - sign if sign else low_bits


def encoded(x: Array, dtype: DType, saturate: bool = False, round_mode: str = "nearest") -> Array:
    """Convert `x` to the storage type `dtype`.

    In an integer type, an integer wraps. A float is rounded toward 0, and gives 0 if it is out of
    range, as it does in `ml_dtypes`.

    A float type takes the nearest value. A number that is out of range becomes the end of the range
    with `saturate`, and otherwise an infinity, or a NaN if the type has only that. `round_mode` may
    also be "up" or "down" for float8_e8m0fnu, which holds powers of two and ignores the sign.
    """
    if dtype in dtypes.STORAGE_INTEGERS:
        if is_float(x.dtype):
            x = x.astype(np.int32)
            x = p.select((x >= int(dtype.min)) & (x <= int(dtype.max)), x, 0)
        return (x.astype(np.uint8) & (1 << dtype.bits) - 1).astype(dtype.numpy)

    x = x if x.dtype == np.float64 else x.astype(np.float32)
    size, is_nan = abs(x), p.is_nan(x)
    bounds = p.constant(_bounds(dtype, x.dtype, saturate, round_mode))
    # Find the last bound that each element reaches, by bisection.
    place = p.full((), 0, np.int32)
    for bit in reversed(range((bounds.size - 2).bit_length())):
        further = place + 2**bit
        place = p.select(p.gather(bounds, further) <= size, further, place)

    sizes = np.append(_sizes(dtype), np.inf).astype(np.float32)
    if dtype is dtypes.float8_e8m0fnu:
        is_nan = is_nan if saturate else is_nan | (size < float(sizes[0]))
    else:
        is_negative = (x < 0) | (1 / x < 0)  # The second test finds -0.
        place = p.select(is_negative, place + len(sizes), place)
    codes = np.array([*sizes, *-sizes, np.nan], np.float32).astype(dtype.numpy).view(np.uint8)
    return p.gather(p.constant(codes), p.select(is_nan, len(codes) - 1, place)).astype(dtype.numpy)


@functools.cache
def _values(dtype: DType) -> NDArray:
    """Return the float32 value of each byte."""
    return np.arange(256, dtype=np.uint8).view(dtype.numpy).astype(np.float32)


def _sizes(dtype: DType) -> NDArray:
    """Return the finite values that are not negative, in rising order, as float64."""
    values = _values(dtype)
    return np.unique(abs(values[np.isfinite(values)])).astype(np.float64)


@functools.cache
def _bounds(dtype: DType, source: NumpyDType, saturate: bool, round_mode: str) -> NDArray:
    """Return the least number of the dtype `source` that rounds to each of the `_sizes`.

    Without `saturate`, the least number that overflows comes next. The last entry is a NaN, which
    no number reaches.
    """
    sizes, is_scale = _sizes(dtype), dtype is dtypes.float8_e8m0fnu
    modes = ("nearest", "up", "down") if is_scale else ("nearest",)
    require(round_mode in modes, f"a cast to {dtype.name} cannot round '{round_mode}'")
    beyond = 2 * sizes[-1] - (0 if is_scale else sizes[-2])
    above = np.append(sizes[1:], beyond)
    with np.errstate(over="ignore"):
        exact = {"nearest": (sizes + above) / 2, "up": sizes, "down": above}[round_mode]
        bounds = exact.astype(source)
    # A number right on a bound stays below it if its size is exact, or if that is the even side.
    stays = round_mode == "up" if is_scale else np.arange(len(sizes)) % 2 == 0
    bounds = np.where(stays, np.nextafter(bounds, source.type(np.inf)), bounds)
    return np.array([0, *(bounds[:-1] if saturate else bounds), np.nan], source)
