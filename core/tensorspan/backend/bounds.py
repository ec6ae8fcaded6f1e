"""Bounds on polynomials of sizes. They show that most comparisons need no guard."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tensorspan.backend import polynomials
from tensorspan.backend.polynomials import Polynomial

# How many atoms a proof may replace by their estimates. A failed proof only costs a guard.
_PROOF_DEPTH = 3


@dataclass(eq=False)
class Atom:
    """An unknown of a polynomial: a symbol, a quotient, a maximum or a minimum."""

    value: int
    lowest: float
    highest: float = math.inf
    below: Sequence[Polynomial] = ()
    """Polynomials that are never above `scale` times the atom. A quotient has one."""
    above: Sequence[Polynomial] = ()
    """Polynomials that are never below `scale` times the atom."""
    scale: int = 1


class Atoms(dict[str, Atom]):
    """The atoms of one stage, by name. Each comes after those that it is made from."""

    def bounds(self, terms: Polynomial) -> tuple[float, float]:
        """Numbers that the polynomial is never below and never above. They may be infinite."""
        # Counting each atom from its lowest value makes it non-negative, so that each monomial
        # moves one way only. That shows, for one, that s0 * s1 - s0 is positive.
        shifted: list[tuple[tuple[str, ...], int]] = []
        for monomial, coefficient in terms:
            term = polynomials.constant(coefficient)
            for name in monomial:
                if (lowest := self[name].lowest) == -math.inf:
                    return -math.inf, math.inf
                term = polynomials.product(
                    term, polynomials.atom(name) + polynomials.constant(int(lowest))
                )
            shifted += term
        low = high = 0
        for monomial, coefficient in polynomials.collected(shifted):
            spans = [self[name].highest - self[name].lowest for name in monomial]
            reach: Any = 0 if 0 in spans else coefficient * math.prod(spans)
            low += reach if reach < 0 or not monomial else 0
            high += reach if reach > 0 or not monomial else 0
        return low, high

    def is_never_negative(self, terms: Polynomial, depth: int = _PROOF_DEPTH) -> bool:
        """Whether the polynomial can be shown to be at least 0 for all values of its atoms."""
        if self.bounds(terms)[0] >= 0:
            return True
        if not depth:
            return False
        # Replace one atom by an estimate that can only lower the sum, such as x / 2 for -(x // 2).
        for i, (monomial, coefficient) in enumerate(terms):
            for name in monomial:
                atom, others = self[name], polynomials.without(monomial, (name,)) or ()
                estimates = atom.below if coefficient > 0 else atom.above
                if estimates and all(self[other].lowest >= 0 for other in others):
                    rest = polynomials.scaled(terms[:i] + terms[i + 1 :], atom.scale)
                    parts = (polynomials.product(x, ((others, coefficient),)) for x in estimates)
                    # A whole number that is above -1 is at least 0.
                    slack = polynomials.constant(atom.scale - 1)
                    return any(
                        self.is_never_negative(polynomials.collected(rest + x + slack), depth - 1)
                        for x in parts
                    )
        return False
