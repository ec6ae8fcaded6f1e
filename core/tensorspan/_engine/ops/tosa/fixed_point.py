"""The integer arithmetic that TOSA's quantised operators are defined in."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt

from tensorspan._engine.ops.tosa.requirements import requires, requires_int32, requires_range
from tensorspan.backend import primitives as p
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NumpyDType, is_float


def wide(x: Array) -> Array:
    return x.astype(np.int64)


def unsigned(dtype: NumpyDType) -> NumpyDType:
    return np.dtype(f"u{dtype.itemsize}")


def saturated(x: Array, dtype: npt.DTypeLike) -> Array:
    return p.minimum(p.maximum(x, p.lowest(dtype)), p.highest(dtype)).astype(dtype)


def is_zero(x: Array) -> bool:
    return x.is_known and not x.value().any()


def centered(x: Array, zero_point: Array) -> Array:
    """Integers less their zero point, as int32. Floats have none."""
    if is_float(x.dtype):
        return x
    x = x.astype(np.int32)
    return x if is_zero(zero_point) else x - zero_point[0].astype(np.int32)


def rounding_shift(x: Array, count: Array) -> Array:
    """x / 2**count, with a half rounded up. Adding the half first could overflow."""
    return (x >> count) + p.select(count > 0, (x >> (count - 1)) & 1, 0)


def scaled(value: Array, multiplier: Array, shift: Array, double_round: bool = False) -> Array:
    """`apply_scale_32` or `apply_scale_16`, by the multiplier's type. The result is int64."""
    requires(multiplier >= 0, "multiplier >= 0", value=value, multiplier=multiplier)
    requires_range(shift, 2, 62, "shift", value=value)
    exact, count = wide(value), wide(shift)
    product = exact * wide(multiplier)
    if double_round:
        nudge = p.select(value >= 0, p.full((), 1 << 30, np.int64), -(1 << 30))
        product += p.select(count > 31, nudge, 0)
    # Both terms stay within 2**62, so here the half can simply be added.
    half = p.full((), 1, np.int64) << (count - 1)
    result = (product + half) >> count
    if multiplier.dtype == np.int32:
        rule = "-2**(shift - 1) <= value < 2**(shift - 1)"
        requires((exact >= -half) & (exact < half), rule, value=value, shift=shift)
    else:
        requires_int32(result, "result", value=value, multiplier=multiplier, shift=shift)
    return result
