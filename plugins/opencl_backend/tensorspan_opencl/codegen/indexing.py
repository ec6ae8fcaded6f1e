"""The algebra of positions in an array: sums of whole multiples of bounded unknowns.

Every movement op is a formula from a position in its result to a position in its operand.
Simplifying those formulas makes a reshape free. It also shows when two reads are of the same
element, and when the lanes of a vector are neighbours in memory.

Sizes, factors and offsets may be symbolic. A simplification is then made only if it holds for all
sizes.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from tensorspan.backend.sizes import Size, exact_quotient, identical, surely_at_most
from tensorspan_opencl.extents import common_factor, is_multiple, is_single, is_symbolic

LANE = "lane"
"""The name of the variable that counts the lanes of a vector."""


class _Formula:
    """Equality by spelling. Comparing the fields would record guards on symbolic sizes."""

    @cached_property
    def spelling(self) -> str:
        return repr([getattr(self, name) for name in type(self).__annotations__])

    def __repr__(self) -> str:
        return self.spelling

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Formula) and self.spelling == other.spelling

    def __hash__(self) -> int:
        return hash(self.spelling)


@dataclass(frozen=True, eq=False, repr=False)
class Variable(_Formula):
    """An integer variable of the kernel, whose value is in `range(size)`."""

    name: str
    size: int

    @property
    def width(self) -> int:
        return self.size if self.name == LANE else 1


@dataclass(frozen=True, eq=False, repr=False)
class Division(_Formula):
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


@dataclass(frozen=True, eq=False, repr=False)
class Index(_Formula):
    """An integer expression: `offset`, plus each unknown in `terms` times its factor.

    The terms are sorted with the largest factor first, so that equal sums compare equal.
    """

    terms: tuple[tuple[Unknown, int], ...] = ()
    offset: int = 0

    @cached_property
    def bounds(self) -> tuple[int, int]:
        """The lowest and the highest value that the index can have."""
        ends = [self.offset, self.offset]
        for unknown, factor in self.terms:
            # A symbolic factor is a stride, whose sign is the same for all sizes.
            ends[factor >= 0] += (unknown.size - 1) * factor
        return ends[0], ends[1]

    def is_below(self, limit: int) -> bool:
        """Whether every value of the index is sure to be less than `limit`."""
        return surely_at_most(self.bounds[1] + 1, limit)

    def is_at_least(self, limit: int) -> bool:
        """Whether every value of the index is sure to be `limit` or more."""
        return surely_at_most(limit, self.bounds[0])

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
        return all(is_multiple(n, number) for n in (self.offset, *(x for _, x in self.terms)))

    def __add__(self, other: Index | int) -> Index:
        if not isinstance(other, Index):
            return Index(self.terms, self.offset + other)
        return _collect(self.terms + other.terms, self.offset + other.offset)

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __mul__(self, number: int) -> Index:
        if identical(number, 0):
            return Index()
        terms = tuple((unknown, factor * number) for unknown, factor in self.terms)
        return Index(terms, self.offset * number)

    def __floordiv__(self, divisor: int) -> Index:
        return divmod(self, divisor)[0]

    def __mod__(self, divisor: int) -> Index:
        return divmod(self, divisor)[1]

    def __divmod__(self, divisor: int) -> tuple[Index, Index]:
        whole, rest = self._split(divisor)
        if rest.is_below(divisor):
            return whole, rest
        quotient, remainder = rest._divide(divisor)
        return whole + quotient, remainder

    def _split(self, divisor: int) -> tuple[Index, Index]:
        """Return `whole` and a non-negative `rest`, with self = whole * divisor + rest."""
        quotients = [(term, exact_quotient(term[1], divisor)) for term in self.terms]
        rest = Index(tuple(term for term, n in quotients if n is None), self.offset)
        whole = tuple((term[0], n) for term, n in quotients if n is not None)
        carry = _carry(rest.bounds[0], divisor)
        return Index(whole, carry), rest - carry * divisor

    def _divide(self, divisor: int) -> tuple[Index, Index]:
        """Return the quotient and the remainder of an index that `_split` could not simplify."""
        # First cancel a common factor. In (4 * i + lane) / 12 with four lanes, the lane cannot
        # change the quotient, which is i / 3.
        for common in self._shared_factors(divisor):
            coarse, fine = self._split(common)
            if fine.is_below(common):
                quotient, remainder = divmod(coarse, divisor // common)
                return quotient, remainder * common + fine

        high = self.bounds[1]
        count = exact_quotient(high + 1, divisor)
        count = high // divisor + 1 if count is None else count
        quotient = _alone(Division(self, divisor, False, count))
        remainder = _alone(Division(self, divisor, True, divisor))
        # Then merge a division of a division: x / 2 / 3 is x / 6, and x % 6 % 3 is x % 3.
        inner = self.terms[0][0]
        if isinstance(inner, Division) and self == _alone(inner):
            if not inner.is_remainder:
                return inner.dividend // (inner.divisor * divisor), remainder
            if is_multiple(inner.divisor, divisor):
                quotient, remainder = divmod(inner.dividend, divisor)
                return quotient % (inner.divisor // divisor), remainder
        return quotient, remainder

    def _shared_factors(self, divisor: int) -> list[int]:
        """Return factors that `divisor` shares with the largest terms, from the largest down."""
        factors = [factor for _, factor in self.terms]
        found = [*itertools.accumulate(factors, common_factor, initial=divisor)][1:]
        if any(map(is_symbolic, factors)):
            # Which of the terms are the largest then depends on the sizes.
            found += (common_factor(divisor, factor) for factor in factors)
        return [common for common in dict.fromkeys(found) if not is_single(common)]


def _carry(number: int, divisor: int) -> int:
    """Return a simple formula that is at most `number // divisor`, and if possible equal to it."""
    if type(number) is not Size and not is_symbolic(divisor):
        return number // divisor
    whole = exact_quotient(number, divisor)
    if whole is None:
        terms = [number.symbols.size((x,)) for x in number.terms] if type(number) is Size else []
        whole = sum(term // divisor for term in terms if is_multiple(term, divisor))
    rest = number - whole * divisor
    if is_symbolic(rest) or is_symbolic(divisor):
        for carry in whole, whole - 1, 0:
            if surely_at_most(carry * divisor, number):
                return carry
    return whole + rest // divisor


def _alone(unknown: Unknown) -> Index:
    """Return the index that is just `unknown`. An unknown of size 1 is always 0."""
    return Index() if is_single(unknown.size) else Index(((unknown, 1),))


def _collect(terms: Iterable[tuple[Unknown, int]], offset: int) -> Index:
    """Return the sum of `terms` and `offset`, with like terms merged."""
    factors: dict[Unknown, int] = {}
    for unknown, factor in terms:
        factors[unknown] = factors.get(unknown, 0) + factor
    kept = [term for term in factors.items() if not identical(term[1], 0)]
    return Index(tuple(sorted(kept, key=_rank)), offset)


def _rank(term: tuple[Unknown, int]) -> tuple[int, int, str]:
    """Return the key that sorts terms. A factor of a higher degree counts as the larger one."""
    unknown, factor = term
    monomial, number = factor.terms[0] if type(factor) is Size else ((), factor)
    return -len(monomial), -abs(number), unknown.name


def variable(name: str, size: int) -> Index:
    """Return the index for the kernel's variable `name`, whose value is in `range(size)`."""
    return _alone(Variable(name, size))


def unravel(position: Index, shape: Sequence[int]) -> list[Index]:
    """Return the coordinates of a row-major `position` in an array of `shape`."""
    coordinates = [Index()] * len(shape)
    axes = [axis for axis, size in enumerate(shape) if not is_single(size)]
    for axis in reversed(axes[1:]):
        position, coordinates[axis] = divmod(position, shape[axis])
    if axes:
        coordinates[axes[0]] = position
    return coordinates


def ravel(coordinates: Sequence[Index], shape: Sequence[int]) -> Index:
    """Return the row-major position of `coordinates` in `shape`. An axis of size 1 is broadcast."""
    position = Index()
    for coordinate, size in zip(coordinates, shape, strict=True):
        if not is_single(size):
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
        matches = (identical(factors.get(x), n * upper_factor) for x, n in quotient.terms)
        if quotient.terms and all(matches):
            return without - quotient * upper_factor + low.dividend * factor
        for high in remainders:
            if identical(factors[high], upper_factor) and high.dividend == quotient:
                both = low.dividend % (low.divisor * high.divisor)
                joined = without - _alone(high) * upper_factor + both * factor
                if len(joined.terms) < len(index.terms):
                    return joined
    return None
