"""Decides which of a kernel's numbers are compiled in, and which are passed at launch.

Loop bounds and float scalars are always passed. Strides, divisors and offsets are compiled in,
since that makes kernels fast, and a batch size seldom shows in them. When a program comes again
with other shapes, the numbers that changed are passed from then on. So new sizes soon stop needing
builds.
"""

from __future__ import annotations

import hashlib
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from tensorspan_opencl.codegen.c_types import PRELUDE, literal
from tensorspan_opencl.codegen.writer import Number

_REMEMBERED = 4096


@dataclass(frozen=True)
class Source:
    """One kernel, named for its text, and the functions that it calls."""

    name: str
    text: str
    helpers: tuple[str, ...]


def program_text(sources: Sequence[Source]) -> str:
    """Return the source of one OpenCL program that holds all of `sources`."""
    helpers = dict.fromkeys(helper for source in sources for helper in source.helpers)
    return "\n\n".join([PRELUDE, *helpers, *(source.text for source in sources)]) + "\n"


@dataclass(frozen=True)
class Template:
    """A kernel's text, in the pieces between its numbers."""

    pieces: tuple[str, ...]
    parameters: tuple[str, ...]
    helpers: tuple[str, ...]
    group_size: int

    def for_all(self, uses: Sequence[Sequence[Number]]) -> tuple[Template, list[int], list[int]]:
        """A template for all these uses, which numbers stay in its holes, and which are passed."""
        pieces, parameters, kept = [self.pieces[0]], list(self.parameters), []
        passed: dict[tuple[Number, ...], int] = {}
        for i, numbers in enumerate(zip(*uses, strict=True)):
            if len(set(numbers)) == 1:
                kept.append(i)
                pieces.append(self.pieces[i + 1])
                continue
            if passed.setdefault(numbers, i) == i:
                parameters.append(f"{numbers[0].type} r{i}")
            pieces[-1] += f"r{passed[numbers]}{self.pieces[i + 1]}"
        general = replace(self, pieces=tuple(pieces), parameters=tuple(parameters))
        return general, kept, list(passed.values())

    def fill(self, numbers: Sequence[Number], passed: Sequence[int | None]) -> Source:
        """`passed` says, for each number, which extra parameter holds it, if any does."""
        pairs = list(zip(numbers, passed, strict=True))
        extra = {place: f"{x.type} q{place}" for x, place in pairs if place is not None}
        fillers = [literal(*x) if place is None else f"q{place}" for x, place in pairs]
        code = "".join(a + b for a, b in zip(self.pieces, [*fillers, ""], strict=True))
        parameters = ",\n    ".join([*self.parameters, *extra.values()])
        opening = f"__kernel __attribute__((reqd_work_group_size({self.group_size}, 1, 1)))"
        rest = f"(\n    {parameters}) {{\n{code}\n}}"
        digest = hashlib.sha256("".join([PRELUDE, *self.helpers, opening, rest]).encode())
        name = f"k{digest.hexdigest()[:24]}"
        return Source(name, f"{opening}\nvoid {name}{rest}", self.helpers)


@dataclass(frozen=True)
class _Variant:
    """One build of a template: the numbers that it was made for, and which of them are passed."""

    numbers: Sequence[Number]
    passed: Sequence[int | None]

    def extra_arguments(self, numbers: Sequence[Number]) -> list[Number] | None:
        """What to pass for these numbers, or None if this variant cannot serve them."""
        extra: dict[int, Number] = {}
        for new, old, place in zip(numbers, self.numbers, self.passed, strict=True):
            if new != (old if place is None else extra.setdefault(place, new)):
                return None
        return list(extra.values())

    def widened(self, numbers: Sequence[Number]) -> _Variant:
        """A variant that serves these numbers too. Those that always were equal share a place."""
        places: dict[Hashable, int] = {}
        passed = [
            None
            if place is None and new == old
            else places.setdefault((place, old, new), len(places))
            for new, old, place in zip(numbers, self.numbers, self.passed, strict=True)
        ]
        return _Variant(numbers, passed)


class Variants:
    """The variants that each kernel of each program has had."""

    def __init__(self, max_arguments: int) -> None:
        self._max_arguments = max_arguments
        self._history: OrderedDict[Hashable, list[_Variant]] = OrderedDict()

    def choose(
        self, origin: Hashable, template: Template, numbers: Sequence[Number]
    ) -> tuple[Source, list[Number]]:
        """The source to build and its extra arguments. `origin` must not depend on shapes."""
        key = (origin, template)
        history = self._history.setdefault(key, [])
        self._history.move_to_end(key)
        if len(self._history) > _REMEMBERED:
            self._history.popitem(last=False)
        for variant in history:
            if (extra := variant.extra_arguments(numbers)) is not None:
                return template.fill(numbers, variant.passed), extra

        exact = _Variant(numbers, [None] * len(numbers))
        variant = history[-1].widened(numbers) if history else exact
        extra = variant.extra_arguments(numbers) or []
        if len(template.parameters) + len(extra) > self._max_arguments:
            return template.fill(numbers, exact.passed), []
        history.append(variant)
        return template.fill(numbers, variant.passed), extra
