"""The algebra of positions in an array: sums of whole multiples of bounded unknowns.

Every movement op is a formula from a position in its result to a position in its operand.
Simplifying those formulas makes a reshape free. It also shows when two reads are of the same
element, and when the lanes of a vector are neighbours in memory.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

LANE = "lane"
"""The name of the variable that counts the lanes of a vector."""


@dataclass(frozen=True, slots=True)
class Variable:
    """An integer variable of the kernel, whose value is in `range(size)`."""

    name: str
    size: int

    @property
    def width(self) -> int:
        return self.size if self.name == LANE else 1


@dataclass(frozen=True, slots=True)
class Division:
    """The quotient or the remainder of a non-negative index. Its value is in `range(size)`."""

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
    """An integer expression: `offset`, plus each unknown in `terms` times its factor.

    The terms are sorted with the largest factor first, so that equal sums compare equal.
    """

    terms: tuple[tuple[Unknown, int], ...] = ()
    offset: int = 0

    @property
    def bounds(self) -> tuple[int, int]:
        """The lowest and the highest value that the index can have."""
        reaches = [(unknown.size - 1) * factor for unknown, factor in self.terms]
        low = sum(reach for reach in reaches if reach < 0)
        return self.offset + low, self.offset + sum(reaches) - low

    @property
    def width(self) -> int:
        """The number of lanes, which is 1 unless the index depends on `LANE`."""
        return max((unknown.width for unknown, _ in self.terms), default=1)

    def first_lane(self) -> Index | None:
        """Return the index of lane 0, or None if the other lanes do not follow it one by one."""
        first = self - variable(LANE, self.width)
        return first if first.width == 1 else None

    def is_multiple_of(self, number: int) -> bool:
        """Whether every value of the index is sure to be a multiple of `number`."""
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
        """Return `whole` and a non-negative `rest`, with self = whole * divisor + rest."""
        rest = Index(tuple(term for term in self.terms if term[1] % divisor), self.offset)
        whole = tuple((x, factor // divisor) for x, factor in self.terms if not factor % divisor)
        carry = rest.bounds[0] // divisor
        return Index(whole, carry), rest - carry * divisor

    def _divide(self, divisor: int) -> tuple[Index, Index]:
        """Return the quotient and the remainder of an index that `_split` could not simplify."""
        # First cancel a common factor. In (4 * i + lane) / 12 with four lanes, the lane cannot
        # change the quotient, which is i / 3.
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
        # Then merge a division of a division: x / 2 / 3 is x / 6, and x % 6 % 3 is x % 3.
        inner = self.terms[0][0]
        if isinstance(inner, Division) and self == _alone(inner):
            if not inner.is_remainder:
                return inner.dividend // (inner.divisor * divisor), remainder
            if inner.divisor % divisor == 0:
                quotient, remainder = divmod(inner.dividend, divisor)
                return quotient % (inner.divisor // divisor), remainder
        return quotient, remainder


def _alone(unknown: Unknown) -> Index:
    """Return the index that is just `unknown`. An unknown of size 1 is always 0."""
    return Index(((unknown, 1),)) if unknown.size > 1 else Index()


def _collect(terms: Iterable[tuple[Unknown, int]], offset: int) -> Index:
    """Return the sum of `terms` and `offset`, with like terms merged."""
    factors: dict[Unknown, int] = {}
    for unknown, factor in terms:
        factors[unknown] = factors.get(unknown, 0) + factor
    kept = [term for term in factors.items() if term[1]]
    return Index(tuple(sorted(kept, key=lambda term: (-abs(term[1]), term[0].name))), offset)


def variable(name: str, size: int) -> Index:
    """Return the index for the kernel's variable `name`, whose value is in `range(size)`."""
    return _alone(Variable(name, size))


def unravel(position: Index, shape: Sequence[int]) -> list[Index]:
    """Return the coordinates of a row-major `position` in an array of `shape`."""
    coordinates = [Index()] * len(shape)
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    for axis in reversed(axes[1:]):
        position, coordinates[axis] = divmod(position, shape[axis])
    if axes:
        coordinates[axes[0]] = position
    return coordinates


def ravel(coordinates: Sequence[Index], shape: Sequence[int]) -> Index:
    """Return the row-major position of `coordinates` in `shape`. An axis of size 1 is broadcast."""
    position = Index()
    for coordinate, size in zip(coordinates, shape, strict=True):
        if size > 1:
            position = position * size + coordinate
    while (joined := _join_digits(position)) is not None:
        position = joined
    return position


def _join_digits(index: Index) -> Index | None:
    """Undo one division in `index`, as in x / 4 * 4 + x % 4 = x, or return None."""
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
