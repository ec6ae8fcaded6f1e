"""How far a result may be from the reference's. `docs/backends.md` states these figures."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tensorspan.dtypes import NDArray, NumpyDType


@dataclass(frozen=True)
class Tolerance:
    """Bounds on a float's error, in epsilons of its dtype. Other dtypes must match exactly.

    float16 is held to float32's bounds, plus two epsilons of its own. NaN must match NaN, and an
    infinity itself. The sign of a zero is free, and float32 and float64 may flush a subnormal.
    """

    relative: float = 0
    absolute: float = 0

    def allowance(self, expected: NDArray) -> NDArray:
        dtype: NumpyDType = expected.dtype
        size, limits = abs(expected.astype(np.float64)), np.finfo(dtype)
        epsilon = float(np.finfo(np.promote_types(dtype, np.float32)).eps)
        allowed: NDArray = epsilon * self.relative * size + epsilon * self.absolute
        if dtype != np.float16:
            return np.where(size < limits.tiny, allowed + float(limits.tiny), allowed)
        if self != EXACT:
            allowed += 2 * float(limits.eps) * np.maximum(size, float(limits.tiny))
        return allowed


EXACT = Tolerance()
# OpenCL's bounds, which the math libraries of CPUs and of CUDA also keep.
DIVISION = Tolerance(relative=3)
FUNCTION = Tolerance(relative=16)


def sum_of(terms: int) -> Tolerance:
    """For terms of either sign and a size near 1, added in any order."""
    return Tolerance(relative=4, absolute=4 * terms)


def product_of(factors: int) -> Tolerance:
    return Tolerance(relative=factors)


def difference(found: object, expected: NDArray, tolerance: Tolerance = EXACT) -> str | None:
    """What is wrong with `found`, or None."""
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
    right = found == expected
    if expected.dtype.kind == "f":
        with np.errstate(all="ignore"):
            error = abs(found.astype(np.float64) - expected)
            right |= np.isfinite(expected) & (error <= tolerance.allowance(expected))
        right |= np.isnan(found) & np.isnan(expected)
    return np.asarray(~right)


def describe(array: NDArray) -> str:
    return f"{array.dtype}{list(array.shape)}"
