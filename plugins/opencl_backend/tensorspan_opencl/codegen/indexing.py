"""Index algebra: positions in an array, as sums of whole multiples of bounded unknowns.

Every movement op is a formula from a position in its result to a position in its operand.
Simplifying those formulas is what lets a reshape cost nothing, shows that two reads are of one
element, and shows that the lanes of a vector are neighbours in memory.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

LANE = "lane"


@dataclass(frozen=True, slots=True)
class Variable:
    """A variable of the kernel, in `range(size)`."""

    name: str
    size: int

    @property
    def width(self) -> int:
        return self.size if self.name == LANE else 1


@dataclass(frozen=True, slots=True)
class Division:
    """The quotient or remainder of an index that is never negative. It is in `range(size)`."""

    dividend: Index
    divisor: int
    is_remainder: bool
    size: int

    @property
    def name(self) -> str:
        return self.dividend.terms[0][0].name + ("%" if self.is_remainder else "/")

    @property
    def width(self) -> int:
        return self.dividend.width


Unknown = Variable | Division


@dataclass(frozen=True, slots=True)
class Index:
    """`offset` plus each unknown times its factor. The largest factor comes first."""

    terms: tuple[tuple[Unknown, int], ...] = ()
    offset: int = 0

    @property
    def bounds(self) -> tuple[int, int]:
        """The lowest and the highest value."""
        reaches = [(unknown.size - 1) * factor for unknown, factor in self.terms]
        low = sum(reach for reach in reaches if reach < 0)
        return self.offset + low, self.offset + sum(reaches) - low

    @property
    def width(self) -> int:
        """How many lanes the index has: 1 unless it depends on the lane of a vector."""
        return max((unknown.width for unknown, _ in self.terms), default=1)

    def first_lane(self) -> Index | None:
        """The index of lane 0, if the other lanes follow it one by one."""
        first = self - variable(LANE, self.width)
        return first if first.width == 1 else None

    def is_multiple_of(self, number: int) -> bool:
        return not any(n % number for n in (self.offset, *(factor for _, factor in self.terms)))

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.offset + other)
        return _collect(self.terms + other.terms, self.offset + other.offset)

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __mul__(self, number: int) -> Index:
        terms = tuple((unknown, factor * number) for unknown, factor in self.terms if number)
        return Index(terms, self.offset * number)

    def __floordiv__(self, divisor: int) -> Index:
        return divmod(self, divisor)[0]

    def __mod__(self, divisor: int) -> Index:
        return divmod(self, divisor)[1]

    def __divmod__(self, divisor: int) -> tuple[Index, Index]:
        whole, rest = self._split(divisor)
        if rest.bounds[1] < divisor:
            return whole, rest
        quotient, remainder = rest._divide(divisor)
        return whole + quotient, remainder

    def _split(self, divisor: int) -> tuple[Index, Index]:
        """`whole` and `rest`, where self = whole * divisor + rest and rest is never negative."""
        rest = Index(tuple(term for term in self.terms if term[1] % divisor), self.offset)
        whole = tuple((x, factor // divisor) for x, factor in self.terms if not factor % divisor)
        carry = rest.bounds[0] // divisor
        return Index(whole, carry), rest - carry * divisor

    def _divide(self, divisor: int) -> tuple[Index, Index]:
        # In (4 * i + lane) / 12 the lane cannot matter: the quotient is i / 3.
        common = divisor
        for _, factor in self.terms:
            if (common := math.gcd(common, factor)) == 1:
                break
            coarse, fine = self._split(common)
            if fine.bounds[1] < common:
                quotient, remainder = divmod(coarse, divisor // common)
                return quotient, remainder * common + fine

        high = self.bounds[1]
        quotient = _alone(Division(self, divisor, False, high // divisor + 1))
        remainder = _alone(Division(self, divisor, True, divisor))
        inner = self.terms[0][0]
        if isinstance(inner, Division) and self == _alone(inner):
            if not inner.is_remainder:
                return inner.dividend // (inner.divisor * divisor), remainder
            if inner.divisor % divisor == 0:
                quotient, remainder = divmod(inner.dividend, divisor)
                return quotient % (inner.divisor // divisor), remainder
        return quotient, remainder


def _alone(unknown: Unknown) -> Index:
    return Index(((unknown, 1),)) if unknown.size > 1 else Index()


def _collect(terms: Iterable[tuple[Unknown, int]], offset: int) -> Index:
    factors: dict[Unknown, int] = {}
    for unknown, factor in terms:
        factors[unknown] = factors.get(unknown, 0) + factor
    kept = [term for term in factors.items() if term[1]]
    return Index(tuple(sorted(kept, key=lambda term: (-abs(term[1]), term[0].name))), offset)


def variable(name: str, size: int) -> Index:
    return _alone(Variable(name, size))


def unravel(position: Index, shape: Sequence[int]) -> list[Index]:
    """The coordinates of a row-major position."""
    coordinates = [Index()] * len(shape)
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    for axis in reversed(axes[1:]):
        position, coordinates[axis] = divmod(position, shape[axis])
    if axes:
        coordinates[axes[0]] = position
    return coordinates


def ravel(coordinates: Sequence[Index], shape: Sequence[int]) -> Index:
    """The row-major position of coordinates. An axis of size 1 is broadcast."""
    position = Index()
    for coordinate, size in zip(coordinates, shape, strict=True):
        if size > 1:
            position = position * size + coordinate
    while (joined := _join_digits(position)) is not None:
        position = joined
    return position


def _join_digits(index: Index) -> Index | None:
    """`index` with one division undone, as in x / 4 * 4 + x % 4 = x. None if there is none."""
    factors = dict(index.terms)
    remainders = [x for x in factors if isinstance(x, Division) and x.is_remainder]
    for low in remainders:
        quotient, factor = low.dividend // low.divisor, factors[low]
        upper_factor = factor * low.divisor
        without = index - _alone(low) * factor
        if quotient.terms and all(factors.get(x) == n * upper_factor for x, n in quotient.terms):
            return without - quotient * upper_factor + low.dividend * factor
        for high in remainders:
            if factors[high] == upper_factor and high.dividend == quotient:
                both = low.dividend % (low.divisor * high.divisor)
                joined = without - _alone(high) * upper_factor + both * factor
                if len(joined.terms) < len(index.terms):
                    return joined
    return None
