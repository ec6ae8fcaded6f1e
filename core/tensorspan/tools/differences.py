"""How far one result is from another."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tensorspan.dtypes import NDArray, as_dtype, finfo, is_float, is_numeric
from tensorspan.errors import require

Tolerance: TypeAlias = float | Mapping[str, float] | None
"""The largest error for every float output, or for each by name. The name "" means all others."""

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


@dataclass(frozen=True)
class Limits:
    """The errors that a model's outputs may have."""

    chosen: Mapping[str, float]
    precision: str | None = None
    """The narrow type in which a session computes float32, whose tolerance then applies."""

    @classmethod
    def of(cls, tolerance: Tolerance, outputs: Collection[str]) -> Limits:
        """Check a user's `tolerance` against the names of the outputs."""
        given = tolerance if isinstance(tolerance, Mapping) else {"": tolerance}
        chosen = {name: limit for name, limit in given.items() if limit is not None}
        for name, limit in chosen.items():
            require(limit >= 0, "the tolerance must not be negative")
            known = ", ".join([*outputs][:20])
            require(not name or name in outputs, f"there is no output '{name}'; these are: {known}")
        return cls(chosen)

    def limit(self, name: str, expected: NDArray, operands: Iterable[NDArray]) -> float:
        """Return the largest error for a result. Only its own name loosens that of integers."""
        if name and name in self.chosen:
            return self.chosen[name]
        narrow = [np.empty(0, as_dtype(self.precision).numpy)] if self.precision else []
        return tolerance_for(expected, *operands, *narrow, chosen=self.chosen.get(""))


def why_inconclusive(expected: Mapping[str, NDArray]) -> str:
    """Return why agreeing with these results would show nothing, or else an empty string."""
    arrays = {name: array for name, array in expected.items() if array.size}
    for name, array in arrays.items():
        if not np.isfinite(array).any():
            return f"the baseline's '{name}' is all NaN or infinite; feed other inputs"
    return "" if arrays else "the results hold no numbers to compare"


def show_error(error: float | None) -> str:
    """Return an error as a table shows it."""
    return "-" if error is None else f"{error:.1e}" if error else "0"
