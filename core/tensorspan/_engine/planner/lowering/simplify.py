"""The pass that removes needless work from a lowered stage, before it is placed.

The pass visits the arrays in order, and gives each a replacement:

1. Symbolic sizes that are guarded to be equal get one spelling, so that rules see them as equal.
2. The rules of `rewrites` may compute the array in a better way, for example without a transpose.
3. If an earlier array has the same op, operands and attributes, that array is used again. So a mask
   that every layer of a model spells out is computed once.

A new node belongs to the step whose array it replaces, so reports, pins and `compare` still speak
of graph ops. Work is never shared between steps with different pins.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace

from tensorspan._engine.planner.lowering.rewrites import rewritten
from tensorspan._engine.planner.lowering.specialise import Lowered
from tensorspan.backend.catalog import PROGRAM_OPS
from tensorspan.backend.program import attributes_replaced
from tensorspan.backend.sizes import Symbols, identical, replaced
from tensorspan.backend.tracing import Array, ancestors, next_id


def simplify(lowered: Lowered, symbols: Symbols | None = None) -> Lowered:
    """Return a stage that computes the same values, with as little work as the rules can find."""
    simplifier = _Simplifier(lowered, symbols)
    return substituted(lowered, simplifier.replacement, simplifier.step_numbers)


def substituted(
    lowered: Lowered,
    replacement: Callable[[Array, tuple[Array, ...]], Array],
    step_numbers: Mapping[int, int],
) -> Lowered:
    """Return the stage with each array replaced by `replacement(array, its replaced operands)`.

    `replacement` must enter the step of each array that it makes into `step_numbers`.
    """
    roots, new = [*lowered.arrays.values()], dict[Array, Array]()
    for _, check, status in lowered.checks:
        roots += [status, *check.witnesses]
    for array in ancestors(roots):
        new[array] = replacement(array, tuple([new[x] for x in array.operands]))
    return replace(
        lowered,
        arrays={slot: new[array] for slot, array in lowered.arrays.items()},
        checks=[
            (step, replace(check, witnesses=tuple(new[x] for x in check.witnesses)), new[status])
            for step, check, status in lowered.checks
        ],
        rewritten=step_numbers,
    )


class _Simplifier:
    """Finds the replacements of one stage's arrays, operands first."""

    def __init__(self, lowered: Lowered, symbols: Symbols | None) -> None:
        self._lowered, self._spelling = lowered, symbols.simplifier() if symbols else None
        self.step_numbers: dict[int, int] = {}
        """For each new array's id, the position of the step that it belongs to."""
        self._pins: dict[Array, str] = {}
        # The first array for each description of a value, and that first array for every array.
        self._described: dict[Hashable, Array] = {}
        self._first_equal: dict[Array, Array] = {}

    def replacement(self, array: Array, operands: tuple[Array, ...]) -> Array:
        """The array to use in place of `array`, whose operands have been replaced by `operands`."""
        if array.op is None:
            if array.known is not None and array.is_short and (array.is_known or array.is_sized):
                description = (array.dtype, repr(array.known.tolist()))
                self._first_equal[array] = self._described.setdefault(description, array)
            return array
        number, first_new = self._lowered.step_number(array), next_id()
        pin = self._lowered.steps[number].device if number >= 0 else ""
        array = with_operands(self._respelled(array), operands)
        better = rewritten(array, lambda other: self._pins.get(other, pin) == pin)
        if better is None:
            return self._kept(array, number, pin)
        kept: dict[Array, Array] = {}
        for made in ancestors([better], after=first_new):
            operands = tuple([kept.get(x, x) for x in made.operands])
            kept[made] = self._kept(with_operands(made, operands), number, pin)
        return kept.get(better, better)

    def _respelled(self, array: Array) -> Array:
        if self._spelling is None:
            return array
        shape = replaced(array.shape, self._spelling)
        if identical(shape, array.shape):
            return array
        attrs = attributes_replaced(array.attrs, array.dtype, self._spelling)
        changed = Array(array.dtype, shape, array.op, array.operands, attrs)
        changed.known = array.known
        return changed

    def _kept(self, array: Array, number: int, pin: str) -> Array:
        """Give `array` to the step at `number`, unless an equal array can take its place."""
        operands = [self._first_equal.get(x, x) for x in array.operands]
        description = (array.op, array.attrs, array.shape, pin, *operands)
        first = self._described.setdefault(description, array)
        # A node that costs nothing stays with its own step, which may go to another device.
        if first is not array and array.op and not PROGRAM_OPS[array.op].cheap_to_repeat:
            return first
        self._first_equal[array], self._pins[array] = first, pin
        self.step_numbers[array.id] = number
        return array


def with_operands(array: Array, operands: tuple[Array, ...]) -> Array:
    """Return `array` as it would be with these `operands`."""
    if operands == array.operands:
        return array
    changed = Array(array.dtype, array.shape, array.op, operands, array.attrs)
    changed.known = array.known
    return changed
