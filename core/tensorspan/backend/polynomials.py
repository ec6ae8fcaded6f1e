"""Polynomials with integer coefficients, as plain data. Symbolic sizes are made of them.

An *atom* is an unknown integer, named by the Python expression that computes it: `"s0"`, or
`"((s0 + 1) // 2)"`. A *monomial* is a sorted tuple of atoms, which are multiplied. A polynomial is
a sorted tuple of monomials, each with its coefficient, so equal polynomials are equal tuples.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

Monomial: TypeAlias = tuple[str, ...]
Polynomial: TypeAlias = tuple[tuple[Monomial, int], ...]


def constant(number: int) -> Polynomial:
    """The polynomial that is just `number`."""
    return (((), number),) if number else ()


def atom(name: str) -> Polynomial:
    """The polynomial that is just one atom."""
    return (((name,), 1),)


def collected(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
    """The sum of `terms`. The highest degree comes first, and the constant last."""
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    kept = [term for term in sums.items() if term[1]]
    return tuple(sorted(kept, key=lambda term: (-len(term[0]), term[0])))


def scaled(polynomial: Polynomial, factor: int) -> Polynomial:
    """The polynomial times a number that is not 0."""
    return tuple((monomial, coefficient * factor) for monomial, coefficient in polynomial)


def product(first: Polynomial, second: Polynomial) -> Polynomial:
    """The product of two polynomials."""
    return collected((tuple(sorted(a + b)), m * n) for a, m in first for b, n in second)


def without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    """`monomial` divided by `factors`, or None if it does not hold them all."""
    rest = list(monomial)
    for factor in factors:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


def quotient(dividend: Polynomial, divisor: Polynomial) -> Polynomial | None:
    """The result of a long division, or None if that leaves a remainder."""
    (leading, factor), found = divisor[0], []
    while dividend:
        monomial, coefficient = dividend[0]
        if coefficient % factor or (rest := without(monomial, leading)) is None:
            return None
        found.append((rest, coefficient // factor))
        dividend = collected(dividend + product(divisor, ((rest, -coefficient // factor),)))
    return collected(found)


def as_text(polynomial: Polynomial) -> str:
    """The polynomial as a Python expression, such as `2 * s0 * s1 - 1`."""
    text = ""
    for monomial, coefficient in polynomial:
        number = [str(abs(coefficient))] if abs(coefficient) != 1 or not monomial else []
        sign = (" - " if coefficient < 0 else " + ") if text else "-" * (coefficient < 0)
        text += sign + " * ".join([*number, *monomial])
    return text or "0"
