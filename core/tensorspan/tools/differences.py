"""How far one result is from another."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from tensorspan.dtypes import NDArray, finfo, is_float, is_numeric

TOLERANCES = {"bfloat16": 1e-1, "float16": 2e-2, "float32": 1e-3, "float64": 1e-9}
# The float64 copies of a block stay in the cache.
_BLOCK = 2**13


def largest_error(actual: NDArray, expected: NDArray) -> float:
    """The largest difference, over the expected element's size plus the size of a typical one.

    The second term is there because a sum that cancels keeps the error of its terms. A NaN, an
    infinity, a shape or a string that differs counts as infinite.
    """
    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return math.inf
    typical = functools.cache(lambda: _typical_size(expected))
    got, wanted = actual.ravel(), expected.ravel()
    blocks = (slice(start, start + _BLOCK) for start in range(0, got.size, _BLOCK))
    return max((_block_error(got[x], wanted[x], typical) for x in blocks), default=0.0)


def _block_error(actual: NDArray, expected: NDArray, typical: Callable[[], float]) -> float:
    differs = (actual != expected) & ((actual == actual) | (expected == expected))
    if not differs.any():
        return 0.0
    if not is_numeric(expected.dtype):
        return math.inf
    places = np.flatnonzero(differs)
    got, wanted = actual[places].astype(np.float64), expected[places].astype(np.float64)
    if not (np.isfinite(got).all() and np.isfinite(wanted).all()):
        return math.inf
    if not is_float(expected.dtype):
        # Large integers that differ may round to one double.
        return float((np.maximum(abs(got - wanted), 1) / (abs(wanted) + 1)).max())
    with np.errstate(over="ignore"):
        return float((abs(got - wanted) / (abs(wanted) + typical())).max())


def _typical_size(array: NDArray) -> float:
    """The upper quartile of the sizes that are not zero. A mean would let one mask value of -1e9
    hide every error."""
    sizes = abs(array[np.isfinite(array) & (array != 0)])
    sizes = sizes.astype(np.promote_types(sizes.dtype, np.float32), copy=False)
    quartile = np.quantile(sizes, 0.75, method="lower", overwrite_input=True) if sizes.size else 1
    return max(float(quartile), float(finfo(array.dtype).tiny))


def tolerance_for(*arrays: NDArray, chosen: float | None = None) -> float:
    """For a result and its operands: that of the narrowest float. Integers are exact."""
    result, *_ = arrays
    if not is_float(result.dtype):
        return 0.0
    if chosen is not None:
        return chosen
    return max(TOLERANCES.get(array.dtype.name, 0.0) for array in arrays)
