"""Arithmetic on extents, which are ints or the symbolic sizes of `tensorspan.backend.sizes`.

Comparing a symbolic size records a guard, and a guard that fails costs a new plan and a new build.
So the compiler asks its questions through `identical`, `surely_at_most` and the functions here.
Only `stays_within` and `coarse_bound` limit the sizes that a kernel serves.
"""

from __future__ import annotations

import functools
import math
import operator
from collections import Counter

from tensorspan.backend.sizes import Size, current, exact_quotient, identical

_LEAST_TYPICAL = 16


def is_symbolic(size: float) -> bool:
    """Whether `size` may differ from call to call."""
    return type(size) is Size


def is_single(size: int) -> bool:
    """Whether an axis of this `size` never has a second element."""
    return type(size) is not Size and size <= 1


def is_multiple(size: int, divisor: int) -> bool:
    """Whether `size` is a multiple of `divisor` in every call."""
    return exact_quotient(size, divisor) is not None


def ceil_div(dividend: int, divisor: int) -> int:
    """Divide by a positive number, and round up."""
    return (dividend - 1) // divisor + 1


def floor_power_of_two(number: int) -> int:
    """The largest power of two that is not above `number`, and at least 1."""
    return 1 << (max(number, 1).bit_length() - 1)


def fixed_factor(size: int) -> int:
    """The largest int of which `size` is known to be a multiple."""
    return math.gcd(*(n for _, n in size.terms)) if type(size) is Size else abs(size)


def common_factor(*sizes: int) -> int:
    """Like `math.gcd`, but for symbolic sizes the result may not be the greatest such factor."""
    if not any(map(is_symbolic, sizes)):
        return math.gcd(*sizes)
    return functools.reduce(_common_factor, sizes)


def _common_factor(first: int, second: int) -> int:
    if identical(first, 0) or identical(second, 0):
        return abs(first + second)
    number = math.gcd(fixed_factor(first), fixed_factor(second))
    if type(first) is not Size or type(second) is not Size:
        return number
    for one, other in (first, second), (second, first):
        if is_multiple(other, formula := one // fixed_factor(one)):
            return number * abs(formula)
    shared = functools.reduce(operator.and_, (Counter(x) for x, _ in first.terms + second.terms))
    return abs(first.symbols.size(((tuple(shared.elements()), number),)))


def typical(size: int) -> int:
    """A value of `size` to tune a kernel for. It guards nothing.

    Each symbol counts as the power of four that is nearest to its value in this run. So programs
    that are planned at similar sizes get the same source, and find their kernels on disk.
    """
    return int(size.symbols.remembered(_typical, size, 0)) if type(size) is Size else size


def _typical(size: Size, _: int) -> int:
    steps = [max(4 ** (x.value.bit_length() // 2), _LEAST_TYPICAL) for x in size.symbols.sizes]
    try:
        return max(size.symbols.parse(size.text, steps), 1)
    except ZeroDivisionError:
        return size.value


def stays_within(size: int, limit: int) -> bool:
    """Whether `size` is at most `limit`. Only the answer True is guarded.

    This chooses between code that has a limit and code that is right for all sizes.
    """
    return current(size) <= limit and size <= limit


def coarse_bound(size: int, least: int, factor: int) -> int:
    """An int that `size` is guarded not to exceed: `least` times a power of `factor`.

    An int is its own bound.
    """
    if not is_symbolic(size):
        return size
    while not stays_within(size, least):
        least *= factor
    return least
