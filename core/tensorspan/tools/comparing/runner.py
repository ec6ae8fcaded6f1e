"""Running a pure routine, or any part of one, on one device at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tensorspan._engine.ops.sources import Const
from tensorspan._engine.planner.ir import Routine, Slot, Step
from tensorspan._engine.planner.placement.policy import Policy
from tensorspan._engine.runtime.plan import Plan
from tensorspan._engine.runtime.report import RunReport
from tensorspan._engine.runtime.resident import Resident
from tensorspan._engine.runtime.run import Run
from tensorspan._engine.runtime.state import SessionState
from tensorspan.backend.device import Device
from tensorspan.dtypes import NDArray, is_numeric

Values = Mapping[Slot, Resident]
_STAGES_KEPT = 64


class _Unpinned(Policy):
    def pinned(self, step: Step) -> Sequence[Device]:
        return ()


class Runner:
    """Calling it gives the routine's outputs on the host. No variable of any session changes."""

    def __init__(self, routine: Routine, values: Values, device: Device) -> None:
        self.report = RunReport()
        self.state = SessionState(_Unpinned([device], fallback=True, soft=False))
        self._plan = Plan(routine, self.state.policy, max_stages=_STAGES_KEPT)
        self._given = [values[slot] for slot in routine.inputs]

    def __call__(self) -> dict[Slot, Resident]:
        self.report = RunReport()
        run, outputs = Run(self.state, self.report), self._plan.routine.outputs
        results = run.call(self._plan, [_fresh(value) for value in self._given])
        return {
            slot: Resident.on_host(run.read(value, slot.name)) if value.copies else value
            for slot, value in zip(outputs, results, strict=True)
        }


def _fresh(value: Resident) -> Resident:
    """A feed is sent anew at each run, as a session sends it. A variable stays on its device."""
    return value if value.outlives_run else Resident(value.dtype, value.shape, value.host, {})


def stateless(routine: Routine) -> Routine:
    """The routine with its variables as last inputs, and their new values as last outputs."""
    inputs = (*routine.inputs, *routine.reads.values())
    outputs = tuple(dict.fromkeys([*routine.outputs, *routine.writes.values()]))
    return Routine(inputs, {}, routine.steps, outputs, {}, routine.targets, routine.calls)


def numbers(values: Values, slot: Slot) -> NDArray | None:
    """The slot's value, unless it is something that no device computes, such as a list."""
    return values[slot].host if is_numeric(values[slot].dtype) else None


@dataclass(frozen=True)
class Cutter:
    """Cuts parts out of a routine. A part keeps its constants, and is given its other operands."""

    whole: Routine

    @property
    def steps(self) -> list[Step]:
        """Those that compute something."""
        return [x for x in self.whole.steps if x.outputs and not isinstance(x.op, Const)]

    def part(self, steps: Sequence[Step]) -> Routine:
        """Its outputs are the results that the rest of the routine takes."""
        inside = set(steps)
        taken = {slot for step in self.whole.steps if step not in inside for slot in step.inputs}
        taken.update(self.whole.outputs)
        needed = dict.fromkeys(slot for step in steps for slot in step.inputs)
        kept = [
            step
            for step in self.whole.steps
            if step in inside or (isinstance(step.op, Const) and step.outputs[0] in needed)
        ]
        made = {slot for step in kept for slot in step.outputs}
        return Routine(
            tuple(slot for slot in needed if slot not in made),
            {},
            tuple(kept),
            tuple(slot for step in steps for slot in step.outputs if slot in taken),
            {},
            calls={step: call for step, call in self.whole.calls.items() if step in inside},
        )

    def each_alone(self, values: Values) -> tuple[Routine, Values]:
        """One routine in which no step sees another's result, and the values that it is given."""
        constants = [step for step in self.whole.steps if isinstance(step.op, Const)]
        known = {step.outputs[0] for step in constants}
        operands = {slot for step in self.steps for slot in step.inputs} - known
        given = {slot: Slot(slot.name, slot.dtype) for slot in operands}
        alone = {
            step: replace(step, inputs=tuple(given.get(x, x) for x in step.inputs), after=())
            for step in self.steps
        }
        routine = Routine(
            tuple(given.values()),
            {},
            (*constants, *alone.values()),
            tuple(slot for step in alone for slot in step.outputs),
            {},
            calls={alone[step]: call for step, call in self.whole.calls.items() if step in alone},
        )
        return routine, {new: values[old] for old, new in given.items()}
