"""Functions of single numbers, with IEEE 754's answers where Python would raise an exception."""

from __future__ import annotations

import math
from collections.abc import Callable
from math import copysign, inf, isfinite, isnan, nan
from typing import TypeAlias

Unary: TypeAlias = Callable[[float], float]


def or_nan(function: Callable[..., float]) -> Callable[..., float]:
    """NaN outside the function's domain."""

    def total(*arguments: float) -> float:
        try:
            return function(*arguments)
        except ValueError:
            return nan

    return total


def or_infinity(function: Unary) -> Unary:
    """An infinity where the result is too large. Its sign is the one at -1 or 1."""

    def total(x: float) -> float:
        try:
            return function(x)
        except OverflowError:
            return copysign(inf, function(copysign(1, x)))

    return total


def to_whole(function: Callable[[float], int]) -> Unary:
    """Keeps infinities, NaN and the sign of a zero, which Python's integers lack."""
    return lambda x: copysign(function(x), x) if isfinite(x) else x


def log(x: float) -> float:
    return -inf if x == 0 else math.log(x)


def log1p(x: float) -> float:
    return -inf if x == -1 else math.log1p(x)


def atanh(x: float) -> float:
    return x * inf if abs(x) == 1 else math.atanh(x)


def divide(x: float, y: float) -> float:
    return x * copysign(inf, y) if y == 0 else x / y


def power(x: float, y: float) -> float:
    if -inf < x < 0 and isfinite(y) and not y.is_integer():
        return nan
    try:
        return math.pow(x, y)
    except (OverflowError, ValueError):  # The latter is 0 to a negative power.
        return copysign(inf, x) if y % 2 == 1 else inf


def maximum(x: float, y: float) -> float:
    return x if isnan(x) or x >= y else y


def minimum(x: float, y: float) -> float:
    return x if isnan(x) or x <= y else y


def integer_divide(x: int, y: int) -> int:
    """Truncates toward 0."""
    if y == 0:
        return 0
    return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


def integer_remainder(x: int, y: int) -> int:
    return 0 if y == 0 else x - y * integer_divide(x, y)


def integer_power(x: int, y: int) -> int:
    """Modulo 2**64, which is all that any dtype keeps."""
    return 0 if y < 0 else pow(x, y, 2**64)


def clamp(x: float, low: int, high: int) -> int:
    """`x` truncated, or the bound that it is past. NaN gives 0."""
    return 0 if isnan(x) else int(min(max(x, low), high))
