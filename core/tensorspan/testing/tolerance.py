"""Compares a result with the reference's, within the bounds that `docs/backends.md` states."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tensorspan.dtypes import NDArray, NumpyDType, finfo, is_float, is_half, is_storage


@dataclass(frozen=True)
class Tolerance:
    """Bounds on the error of a float, in epsilons of its dtype. Other dtypes must match exactly.

    A 16-bit float is held to float32's bounds, plus two epsilons of its own. NaN must match NaN,
    and an infinity must match itself. A zero may have either sign, and all floats but float16 may
    flush a subnormal to zero.
    """

    relative: float = 0
    absolute: float = 0

    def allowance(self, expected: NDArray) -> NDArray:
        """Return the largest error that is allowed for each element of `expected`."""
        dtype: NumpyDType = expected.dtype
        size, limits = abs(expected.astype(np.float64)), finfo(dtype)
        epsilon = float(np.finfo(np.promote_types(dtype, np.float32)).eps)
        allowed: NDArray = epsilon * self.relative * size + epsilon * self.absolute
        tiny = float(limits.tiny)
        if is_half(dtype) and self != EXACT:
            allowed += 2 * float(limits.eps) * np.maximum(size, tiny)
        return allowed if dtype == np.float16 else np.where(size < tiny, allowed + tiny, allowed)


EXACT = Tolerance()
# These are OpenCL's bounds, which the maths libraries of CPUs and of CUDA also keep.
DIVISION = Tolerance(relative=3)
FUNCTION = Tolerance(relative=16)


def sum_of(terms: int) -> Tolerance:
    """Return the tolerance for a sum, in any order, of `terms` numbers whose size is near 1."""
    return Tolerance(relative=4, absolute=4 * terms)


def product_of(factors: int) -> Tolerance:
    """Return the tolerance for a product of `factors` numbers."""
    return Tolerance(relative=factors)


def difference(found: object, expected: NDArray, tolerance: Tolerance = EXACT) -> str | None:
    """Describe how `found` differs from `expected`, or return None if it is within `tolerance`."""
    if not isinstance(found, np.ndarray):
        return f"download gave a {type(found).__name__}, not a numpy array"
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return f"it is {describe(found)}, and should be {describe(expected)}"
    wrong = mismatches(found, expected, tolerance)
    if not wrong.any():
        return None
    first = tuple(map(int, np.argwhere(wrong)[0]))
    return (
        f"{np.count_nonzero(wrong)} of {wrong.size} elements are wrong; "
        f"{list(first)} is {found[first]!s}, and should be {expected[first]!s}"
    )


def mismatches(found: NDArray, expected: NDArray, tolerance: Tolerance) -> NDArray:
    """Return a bool array that is true where `found` is not within `tolerance` of `expected`."""
    right = found == expected
    if is_storage(expected.dtype):
        right |= (found != found) & (expected != expected)
    if is_float(expected.dtype):
        with np.errstate(all="ignore"):
            error = abs(found.astype(np.float64) - expected)
            right |= np.isfinite(expected) & (error <= tolerance.allowance(expected))
        right |= np.isnan(found) & np.isnan(expected)
    return np.asarray(~right)


def describe(array: NDArray) -> str:
    """Return the dtype and shape of `array` as text, such as "float32[2, 3]"."""
    return f"{array.dtype}{list(array.shape)}"
