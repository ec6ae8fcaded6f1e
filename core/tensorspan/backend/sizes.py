"""Symbolic sizes, which let one planned and compiled stage serve many shapes.

A `Size` stands wherever an int stands in a shape or an attribute. It is a polynomial in a few
*symbols*, such as `2 * s0 + 1`, and it also knows its value in the run that is being planned. Code
written for ints works on sizes unchanged, because of one rule:

    Whatever is learnt from a size's value is recorded as a *guard*, and the stage is used again
    only for sizes that pass all of its guards.

- `+`, `-`, `*`, `//` and `%` give new sizes, and record nothing.
- A comparison answers for this run. It guards that answer, unless it is the same for all sizes.
- Turning a size into a number, as `int`, `range`, `/` and numpy do, *pins* it: the guard is that it
  keeps this very value. That is always right, but the next size must then be planned again.

So guards keep results right, and few guards keep planning rare. A choice that only affects speed
should record none, and this module has functions for that. They all take plain ints too.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from tensorspan.backend import polynomials
from tensorspan.backend.bounds import Atom, Atoms
from tensorspan.backend.polynomials import Polynomial

SMALLEST_SYMBOL = 2
"""Sizes 0 and 1 change what many ops do, so they are never given a symbol."""

hashing_pins: ContextVar[bool] = ContextVar("hashing_pins", default=False)
"""Whether `hash(size)` pins, so that `size in {3, 4}` is right. It does while an op is lowered.

At other times a size is hashed by its formula, so that programs and nodes can be keys.
"""


if TYPE_CHECKING:
    # To a type checker a size is an int. A real subclass would let `range` read it with no guard.
    _Int = int
else:
    _Int = object


class Symbols:
    """The symbols of one stage, with every size made from them and every guard on those."""

    def __init__(self, values: Sequence[int]) -> None:
        self.atoms = Atoms((f"s{i}", Atom(x, SMALLEST_SYMBOL)) for i, x in enumerate(values))
        self.guards: dict[str, None] = {}
        """The guards, as Python expressions in the names of the symbols."""
        self._sizes: dict[Polynomial, Size] = {}
        self._results: dict[tuple[object, ...], Any] = {}
        self._equal: list[tuple[int, int]] = []
        self.sizes = tuple(cast("Size", self.size(polynomials.atom(x))) for x in self.atoms)
        """The symbols themselves: `s0`, `s1` and so on."""
        self._forms: tuple[int, ...] = self.sizes

    def size(self, terms: Polynomial) -> int:
        """The one size with this polynomial, or an int if the polynomial is a constant."""
        if not terms or not terms[0][0]:
            return terms[0][1] if terms else 0
        found = self._sizes.get(terms)
        return self._sizes.setdefault(terms, Size(self, terms)) if found is None else found

    def made(self) -> list[Size]:
        """Every size that has been made from these symbols."""
        return [*self._sizes.values()]

    def parse(self, text: str, symbols: Sequence[int] | None = None) -> int:
        """Evaluate a size's `text`. `symbols` are sizes or ints that replace `s0`, `s1`, ..."""
        names: dict[str, Any] = {f"s{i}": x for i, x in enumerate(symbols or self.sizes)}
        result: int = eval(text, {"max": maximum, "min": minimum, **names})
        return result

    def function(self, structure: Any) -> Callable[..., Any]:
        """A quick function from the symbols' values to `structure` with ints for its sizes.

        `structure` is a size, or lists and tuples that hold sizes and anything else.
        """
        fixed: dict[str, Any] = {}

        def text(item: Any) -> str:
            if type(item) is Size:
                return item.text
            if not holds_size(item):
                fixed[f"c{len(fixed)}"] = item
                return f"c{len(fixed) - 1}"
            items = "".join(f"{text(x)}, " for x in item)
            return f"[{items}]" if isinstance(item, list) else f"({items})"

        return self._lambda(text(structure), fixed)

    def guard_function(self) -> Callable[..., bool]:
        """A quick function from the symbols' values to whether all guards so far hold."""
        least = [f"{symbol} >= {SMALLEST_SYMBOL}" for symbol in self.sizes]
        # The order matters: a guard that a divisor is not 0 comes before any use of the quotient.
        return self._lambda(" and ".join([*least, *self.guards]), {})

    def _lambda(self, body: str, names: dict[str, Any]) -> Callable[..., Any]:
        function: Callable[..., Any] = eval(f"lambda {str(self.sizes)[1:-1]}: {body}", names)
        return function

    def simplifier(self) -> Callable[[Size], int]:
        """A function that rewrites sizes so that those guarded to be equal are the same."""
        forms, rewritten = self._forms, dict[str, int]()

        def substituted(size: int) -> int:
            return self.parse(size.text, forms) if type(size) is Size else size

        same: dict[str, int] = {}

        def resolved(size: int) -> int:
            while type(size) is Size and size.text in same:
                size = same[size.text]
            return size

        for pair in self._equal:
            short, long = sorted((resolved(substituted(x)) for x in pair), key=_complexity)
            if type(long) is Size and long is not short:
                same[long.text] = short

        def simplify(size: Size) -> int:
            if size.text not in rewritten:
                rewritten[size.text] = resolved(substituted(size))
            return rewritten[size.text]

        return simplify

    def remembered(self, rule: Callable[[Size, int], Any], size: Size, other: int) -> Any:
        """`rule(size, other)`, worked out once. The layers of a model repeat the same sums."""
        key = (rule, size.text, other.text if type(other) is Size else other)
        found = self._results.get(key)
        if found is None:
            found = self._results[key] = rule(size, other)
        return found

    def new_atom(self, name: str, atom: Atom) -> int:
        """The size that is the atom `name`. An atom of that name may exist already."""
        self.atoms.setdefault(name, atom)
        return self.size(polynomials.atom(name))

    def guard_never_negative(self, size: Size) -> None:
        """Record that `size` is at least 0, and narrow an atom's range if that says so."""
        if self.atoms.is_never_negative(size.terms):
            return
        self.guards[f"{size.text} >= 0"] = None
        (monomial, factor), *rest = size.terms
        if len(monomial) == 1 and not any(other for other, _ in rest):
            atom, offset = self.atoms[monomial[0]], sum(number for _, number in rest)
            if factor > 0:
                atom.lowest = max(atom.lowest, -(offset // factor))
            else:
                atom.highest = min(atom.highest, offset // -factor)

    def guard_equal(self, size: Size, other: int) -> None:
        """Record that two sizes are equal. A symbol that this determines is replaced."""
        self.guards[f"{size.text} == {other}"] = None
        self._equal.append((size, other))
        difference = self.parse(f"{size.text} - ({other})", self._forms)
        for i, symbol in reversed([*enumerate(self.sizes)] if type(difference) is Size else []):
            assert type(difference) is Size
            factor = dict(difference.terms).get((symbol.text,), 0)
            solved = exact_quotient(factor * symbol - difference, factor) if factor else None
            if solved is not None and symbol.text not in repr(solved):
                values = [*self.sizes[:i], solved, *self.sizes[i + 1 :]]
                self._forms = tuple(self.parse(repr(form), values) for form in self._forms)
                return

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled copy starts without guards."""
        return Symbols, ([current(symbol) for symbol in self.sizes],)


def _complexity(size: int) -> tuple[int, str]:
    return (len(size.text), size.text) if type(size) is Size else (0, "")


def _terms(number: int) -> Polynomial:
    return number.terms if type(number) is Size else polynomials.constant(number)


def _add(size: Size, other: int) -> int:
    return size.symbols.size(polynomials.collected(size.terms + _terms(other)))


def _multiply(size: Size, other: int) -> int:
    return size.symbols.size(polynomials.product(size.terms, _terms(other)))


def _floor_divide(size: Size, divisor: int) -> int:
    """`size // divisor`, in a standard form so that equal quotients are the same size."""
    symbols = size.symbols
    if divisor == 0:
        raise ZeroDivisionError("a size is divided by 0")
    if (exact := exact_quotient(size, divisor)) is not None:
        return exact
    if divisor < 0:
        return -size // -divisor
    if type(divisor) is Size:
        return _general_quotient(symbols, size, divisor)
    whole = symbols.size(tuple((x, n // divisor) for x, n in size.terms if x and not n % divisor))
    rest = size - whole * divisor
    if type(rest) is not Size:
        return whole + rest // divisor
    if rest.terms[0][1] < 0:
        return whole - (divisor - 1 - rest) // divisor
    carry, offset = divmod(dict(rest.terms).get((), 0), divisor)
    unknown = tuple(term for term in rest.terms if term[0])
    common = math.gcd(divisor, *(n for _, n in unknown))
    divisor, offset = divisor // common, offset // common
    unknown = tuple((x, n // common) for x, n in unknown)
    inner = symbols.atoms[unknown[0][0][0]]
    if inner.scale > 1 and unknown == polynomials.atom(unknown[0][0][0]):
        # (x // a + b) // c is (x + a * b) // (a * c).
        dividend = symbols.size(inner.above[0]) + offset * inner.scale
        return whole + carry + dividend // (inner.scale * divisor)
    terms = unknown + polynomials.constant(offset)
    low, high = (x if math.isinf(x) else x // divisor for x in symbols.atoms.bounds(terms))
    below = polynomials.collected(terms + polynomials.constant(1 - divisor))
    atom = Atom(current(symbols.size(terms)) // divisor, low, high, [below], [terms], divisor)
    return whole + carry + symbols.new_atom(f"(({polynomials.as_text(terms)}) // {divisor})", atom)


def _general_quotient(symbols: Symbols, dividend: int, divisor: Size) -> int:
    """The quotient by a positive size, where the division leaves a remainder."""
    is_positive = surely_at_most(0, dividend)
    value, above = current(dividend) // divisor.value, [_terms(dividend)] * is_positive
    atom = Atom(value, 0 if is_positive else -math.inf, above=above)
    return symbols.new_atom(f"(({dividend}) // ({divisor}))", atom)


def _is_at_least(size: Size, other: int) -> bool:
    """Compare for this run, and guard the answer."""
    answer = size.value >= current(other)
    margin = size - other if answer else other - size - 1
    if type(margin) is Size:
        size.symbols.guard_never_negative(margin)
    return answer


def _equals(size: Size, other: int) -> bool:
    """Compare for this run, and guard the answer."""
    if size.value == current(other):
        size.symbols.guard_equal(size, other)
        return True
    gap = size - other if size.value > current(other) else other - size
    if surely_at_most(0, gap):
        return not gap > 0
    size.symbols.guards[f"{size.text} != {other}"] = None
    return False


def _operator(
    on_sizes: Callable[[Any, Any], Any], on_numbers: Callable[[Any, Any], Any]
) -> Callable[[Size, Any], Any]:
    """Make a method of `Size`. With a float as the other operand, it pins the size."""

    def method(self: Size, other: Any) -> Any:
        if type(other) is int or type(other) is Size:
            return on_sizes(self, other)
        if isinstance(other, int | np.integer):
            return on_sizes(self, int(other))
        if isinstance(other, float | np.floating):
            return on_numbers(int(self), other)
        return NotImplemented

    return method


def _once(rule: Callable[[Size, int], Any]) -> Callable[[Size, int], Any]:
    return lambda size, other: size.symbols.remembered(rule, size, other)


def _divided_by(divisor: Size, dividend: int) -> int:
    if divisor == 0:
        raise ZeroDivisionError("a size is divided by 0")
    if divisor < 0:
        return -dividend // -divisor
    return _general_quotient(divisor.symbols, dividend, divisor) if dividend else 0


def _same(size: Size, other: int) -> bool:
    if size is other or (type(other) is Size and other.symbols is not size.symbols):
        return size is other
    equal: bool = size.symbols.remembered(_equals, size, other)
    return equal


def _pinned(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda size, *others: function(int(size), *others)


class Size(_Int):
    """An integer that may differ from run to run. The module's description says how to use one."""

    def __init__(self, symbols: Symbols, terms: Polynomial) -> None:
        self.symbols = symbols
        self.terms = terms
        """Its polynomial: monomials, which are tuples of names of atoms, with coefficients."""
        self.text = polynomials.as_text(terms)
        """A Python expression for it, in the names of the symbols."""
        self.value: int = sum(
            n * math.prod(symbols.atoms[name].value for name in monomial) for monomial, n in terms
        )
        """Its value in the run that is being planned. Reading this records no guard."""

    if TYPE_CHECKING:

        def __new__(cls, symbols: Symbols, terms: Polynomial) -> Size: ...

    else:
        __add__ = __radd__ = _operator(_once(_add), operator.add)
        __mul__ = __rmul__ = _operator(_once(_multiply), operator.mul)
        __sub__ = _operator(lambda a, b: a + b * -1, operator.sub)
        __rsub__ = _operator(lambda a, b: a * -1 + b, lambda a, b: b - a)
        __floordiv__ = _operator(_once(_floor_divide), operator.floordiv)
        __rfloordiv__ = _operator(_once(_divided_by), lambda a, b: b // a)
        __mod__ = _operator(lambda a, b: a - a // b * b, operator.mod)
        __rmod__ = _operator(lambda a, b: b - b // a * a, lambda a, b: b % a)
        __divmod__ = _operator(lambda a, b: (a // b, a % b), divmod)
        __rdivmod__ = _operator(lambda a, b: (b // a, b % a), lambda a, b: divmod(b, a))
        __truediv__ = _operator(lambda a, b: int(a) / int(b), operator.truediv)
        __rtruediv__ = _operator(lambda a, b: b / int(a), lambda a, b: b / a)
        __eq__ = _operator(_same, operator.eq)
        __ge__ = _operator(_once(_is_at_least), operator.ge)
        __gt__ = _operator(lambda a, b: a >= b + 1, operator.gt)
        __le__ = _operator(lambda a, b: not a > b, operator.le)
        __lt__ = _operator(lambda a, b: not a >= b, operator.lt)
        __float__, __pow__, __round__ = _pinned(float), _pinned(pow), _pinned(round)

    def bit_length(self) -> int:
        """As for an int. It guards that the size stays between the same two powers of two."""
        bits = self.value.bit_length()
        _ = (1 << bits) // 2 <= abs(self) < 1 << bits
        return bits

    def __neg__(self) -> int:
        return self * -1

    def __abs__(self) -> int:
        return self if self >= 0 else -self

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        self.symbols.remembered(_equals, self, self.value)
        return self.value

    def __hash__(self) -> int:
        return hash(int(self)) if hashing_pins.get() else id(self)

    def __repr__(self) -> str:
        return self.text

    def __format__(self, specification: str) -> str:
        return format(self.value, specification) if specification else self.text

    def __reduce__(self) -> tuple[Any, ...]:
        return Symbols.parse, (self.symbols, self.text)


def current(size: int) -> int:
    """The value in the run that is being planned, with no guard. Use it only to tune for speed."""
    return size.value if type(size) is Size else size


def surely_at_most(first: int, second: int) -> bool:
    """Whether `first <= second` for all sizes. False may only mean unproven. It guards nothing."""
    margin = second - first
    if type(margin) is not Size:
        return margin >= 0
    symbols = margin.symbols
    # Guards narrow the ranges of atoms, so an answer holds only until there are more guards.
    return margin.value >= 0 and bool(symbols.remembered(_is_proven, margin, len(symbols.guards)))


def _is_proven(margin: Size, _: int) -> bool:
    return margin.symbols.atoms.is_never_negative(margin.terms)


def identical(first: Any, second: Any) -> bool:
    """Whether two sizes, or two tuples of them, are the same formula. It guards nothing."""
    if first is second:
        return True
    if isinstance(first, tuple):
        return len(first) == len(second) and all(map(identical, first, second))
    return type(first) is not Size and type(second) is not Size and bool(first == second)


def exact_quotient(dividend: int, divisor: int) -> int | None:
    """The quotient if the division is exact for all sizes, or else None. It guards nothing."""
    for number in dividend, divisor:
        if type(number) is Size:
            terms = polynomials.quotient(_terms(dividend), _terms(divisor))
            return None if terms is None else number.symbols.size(terms)
    return None if dividend % divisor else dividend // divisor


def maximum(first: int, second: int) -> int:
    """The larger of two sizes. Unlike `max`, it guards nothing."""
    if surely_at_most(second, first) or surely_at_most(first, second):
        return first if surely_at_most(second, first) else second
    return _extreme("max", first, second)


def minimum(first: int, second: int) -> int:
    """The smaller of two sizes. Unlike `min`, it guards nothing."""
    if surely_at_most(first, second) or surely_at_most(second, first):
        return first if surely_at_most(first, second) else second
    return _extreme("min", first, second)


def _extreme(name: str, *pair: int) -> int:
    symbols = next(x.symbols for x in pair if type(x) is Size)
    choose, terms = max if name == "max" else min, [*map(_terms, pair)]
    low, high = (choose(ends) for ends in zip(*map(symbols.atoms.bounds, terms), strict=True))
    atom = Atom(choose(map(current, pair)), low, high)
    atom.below, atom.above = (terms, ()) if name == "max" else ((), terms)
    return symbols.new_atom(f"{name}({', '.join(sorted(map(repr, pair)))})", atom)


def holds_size(structure: Any) -> bool:
    """Whether `structure` is a size, or a tuple or list with one anywhere inside."""
    if isinstance(structure, (tuple, list)):
        for item in structure:
            if type(item) is not int and holds_size(item):
                return True
    return type(structure) is Size


def replaced(structure: Any, replace: Callable[[Size], int]) -> Any:
    """`structure`, a size or nested tuples, with `replace` applied to each size in it."""
    if type(structure) is tuple:
        return tuple(item if type(item) is int else replaced(item, replace) for item in structure)
    return replace(structure) if type(structure) is Size else structure
