"""Finding where a device goes wrong: the first op that does so alone, or else the smallest part.

Fetching every result changes what a device fuses, and so can hide a fault. Shrinking does not.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tensorspan._engine.ops.identity import Identity
from tensorspan._engine.planner.ir import Routine, Slot, Step
from tensorspan.backend.shapes import show
from tensorspan.errors import Error
from tensorspan.tools.comparing.runner import Cutter, Entrant, Runner, Task, Values, numbers
from tensorspan.tools.differences import Limits, largest_error

if TYPE_CHECKING:
    from tensorspan.tools.comparing.baselines import Baseline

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
    _task: Task = field(repr=False, compare=False)
    _steps: Sequence[Step] = field(repr=False, compare=False)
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
    """Knows the correct value of every slot, and so can try any part of a task alone.

    Those values are the baseline's where it can show them. The device `trusted` computes the rest
    from those, such as the steps inside one node of an ONNX file.
    """

    def __init__(self, task: Task, baseline: Baseline, trusted: Entrant) -> None:
        self._task, self._cutter = task, Cutter(task.routine)
        correct = {**task.given, **Runner(*self._cutter.cut_at((), task.given), trusted)()}
        if baseline.inner_values and (shown := baseline.inner_values(correct)):
            # A value of another shape or dtype is a fault, but no later step could take it.
            cuts = [
                slot
                for slot, value in shown.items()
                if (value.shape, value.dtype) == (correct[slot].shape, correct[slot].dtype)
            ]
            correct |= Runner(*self._cutter.cut_at(cuts, {**task.given, **shown}), trusted)()
            correct |= shown
        self._correct = correct

    def culprit(self, entrant: Entrant, limits: Limits) -> Culprit | None:
        """Return the steps at fault, or None if the entrant's fault does not show again."""
        return _Hunt(self._task, self._correct, entrant, limits).culprit()


class _Hunt:
    """The search for one entrant's fault."""

    def __init__(self, task: Task, correct: Values, entrant: Entrant, limits: Limits) -> None:
        self._task, self._cutter, self._correct = task, Cutter(task.routine), correct
        self._entrant, self._limits = entrant, limits

    def culprit(self) -> Culprit | None:
        steps = self._cutter.steps
        if not steps:
            return None
        alone = self._fault(*self._cutter.each_alone(self._correct), steps)
        if alone and not alone.raised and (fault := self._fault_in([alone.step])):
            return self._described([fault.step], fault)
        fault = self._fault_in(steps)
        return None if fault is None else self._described(*self._shrunk(steps, fault))

    def _shrunk(self, steps: list[Step], fault: _Fault) -> tuple[list[Step], _Fault]:
        """Drop ever shorter runs of steps, for as long as what is left still fails."""
        length, attempts = len(steps), 0
        while length > 1 and len(steps) > 1:
            length = (min(length, len(steps)) + 1) // 2
            for start in reversed(range(0, len(steps), length)):
                rest = steps[:start] + steps[start + length :]
                attempts += 1
                if rest and attempts <= _MAX_ATTEMPTS and (found := self._fault_in(rest)):
                    steps, fault = rest, found
        return steps, fault

    def _fault_in(self, steps: Sequence[Step]) -> _Fault | None:
        return self._fault(self._cutter.part(steps), self._correct, steps)

    def _fault(self, routine: Routine, given: Values, steps: Sequence[Step]) -> _Fault | None:
        try:
            results = Runner(routine, given, self._entrant)()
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
                    if distance > self._limits.limit(self._task.name_of(slot), expected, operands):
                        return _Fault(step, slot, distance)
        return None

    def _described(self, steps: Sequence[Step], fault: _Fault) -> Culprit:
        def typed(slot: Slot) -> str:
            return f"{self._correct[slot].dtype}{show(self._correct[slot].shape)}"

        # An inlined call ends in an Identity for each result, which stands for the call itself.
        is_passed_on = isinstance(fault.step.op, Identity)
        return Culprit(
            fault.step.origin.name,
            fault.step.origin.type if is_passed_on else fault.step.op.type_name,
            tuple(step.origin.name for step in steps),
            tuple(map(typed, fault.step.inputs)),
            typed(fault.slot),
            fault.error,
            fault.raised,
            self._task,
            steps,
            self._correct,
        )
