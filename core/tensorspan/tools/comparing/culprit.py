"""Finding where a device goes wrong: the first op that does so alone, or else the smallest part.

Fetching every result changes what a device fuses, and so can hide a fault. Shrinking does not.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tensorspan._engine.planner.ir import Routine, Slot, Step
from tensorspan.backend.device import Device
from tensorspan.backend.shapes import show
from tensorspan.errors import Error
from tensorspan.tools.comparing.runner import Cutter, Runner, Values, numbers
from tensorspan.tools.differences import largest_error, tolerance_for

# Each may cost a build. When they run out, the smallest failing part so far is reported.
_MAX_ATTEMPTS = 200


@dataclass(frozen=True)
class Culprit:
    """The ops that give a wrong result from correct inputs. `op` is the one with that result."""

    op: str
    type: str
    ops: tuple[str, ...]
    inputs: tuple[str, ...]
    """The dtype and shape of each of `op`'s inputs."""
    output: str
    error: float
    raised: str | None
    """What the device raised in place of a result."""
    _part: Routine = field(repr=False, compare=False)
    _values: Values = field(repr=False, compare=False)

    def __str__(self) -> str:
        what = f"raises: {self.raised}" if self.raised else f"is off by {self.error:.2g}"
        found = f"'{self.op}' ({self.type}: {', '.join(self.inputs)} -> {self.output}) {what}"
        if len(self.ops) == 1:
            return f"given correct inputs, {found}"
        others = [name for name in self.ops if name != self.op]
        listed = ", ".join(others[:8]) + f" and {len(others) - 8} more" * (len(others) > 8)
        return (
            f"{found}, but only when it runs with {listed}: a fault in fusing them, "
            "or rounding that they amplify"
        )


@dataclass(frozen=True)
class _Fault:
    step: Step
    slot: Slot
    error: float
    raised: str | None = None


class Search:
    def __init__(
        self, whole: Routine, given: Values, baseline: Device, tolerance: float | None
    ) -> None:
        self._cutter, self._tolerance = Cutter(whole), tolerance
        everything = tuple(slot for step in whole.steps for slot in step.outputs)
        self._correct = {**given, **Runner(replace(whole, outputs=everything), given, baseline)()}

    def culprit(self, device: Device) -> Culprit | None:
        """None if the device's fault does not show again."""
        steps = self._cutter.steps
        alone = self._fault(*self._cutter.each_alone(self._correct), steps, device)
        if alone and not alone.raised and (fault := self._fault_in([alone.step], device)):
            return self._described([fault.step], fault)
        fault = self._fault_in(steps, device)
        return None if fault is None else self._described(*self._shrunk(steps, fault, device))

    def _shrunk(
        self, steps: list[Step], fault: _Fault, device: Device
    ) -> tuple[list[Step], _Fault]:
        """Drop ever shorter runs of steps, for as long as what is left still fails."""
        length, attempts = len(steps), 0
        while length > 1 and len(steps) > 1:
            length = (min(length, len(steps)) + 1) // 2
            for start in reversed(range(0, len(steps), length)):
                rest = steps[:start] + steps[start + length :]
                attempts += 1
                if rest and attempts <= _MAX_ATTEMPTS and (found := self._fault_in(rest, device)):
                    steps, fault = rest, found
        return steps, fault

    def _fault_in(self, steps: Sequence[Step], device: Device) -> _Fault | None:
        return self._fault(self._cutter.part(steps), self._correct, steps, device)

    def _fault(
        self, routine: Routine, given: Values, steps: Sequence[Step], device: Device
    ) -> _Fault | None:
        try:
            results = Runner(routine, given, device)()
        except Error as error:
            return _Fault(steps[-1], steps[-1].outputs[0], math.inf, str(error))
        for step in steps:
            operands = [
                x for slot in step.inputs if (x := numbers(self._correct, slot)) is not None
            ]
            for slot in step.outputs:
                expected = numbers(self._correct, slot)
                if slot in results and expected is not None:
                    distance = largest_error(results[slot].numpy(), expected)
                    if distance > tolerance_for(expected, *operands, chosen=self._tolerance):
                        return _Fault(step, slot, distance)
        return None

    def _described(self, steps: Sequence[Step], fault: _Fault) -> Culprit:
        def typed(slot: Slot) -> str:
            return f"{self._correct[slot].dtype}{show(self._correct[slot].shape)}"

        part = self._cutter.part(steps)
        return Culprit(
            fault.step.origin.name,
            fault.step.op.type_name,
            tuple(step.origin.name for step in steps),
            tuple(map(typed, fault.step.inputs)),
            typed(fault.slot),
            fault.error,
            fault.raised,
            part,
            {slot: self._correct[slot] for slot in part.inputs},
        )
