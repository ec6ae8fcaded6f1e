"""Lowering a stage with its loops unrolled, where the shapes decide how often they run.

Control flow and lists are host steps, so each iteration of a loop costs the host several plans.
But those ops use only the services of `Host`, and so they can also be driven while a stage is
planned, with symbolic arrays for values. Running a body then lowers a copy of its steps, a counter
is a constant, and a list holds arrays. What remains is plain device work in one program.

An op that needs a value which only a run can give stays a host step.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tensorspan._engine.graph.op import Op, PureHostOp
from tensorspan._engine.ops.control.functional import While
from tensorspan._engine.planner.ir import Routine, Slot, StateKey, Step
from tensorspan._engine.planner.lowering.float_arithmetic import work_out
from tensorspan._engine.planner.lowering.specialise import Lowered, StageBuilder
from tensorspan._engine.planner.passes.structure.loops import Repeat
from tensorspan.backend import primitives as p
from tensorspan.backend.spec import NotKnown, Spec
from tensorspan.backend.tracing import Array, ancestors
from tensorspan.dtypes import NDArray, as_dtype, is_numeric
from tensorspan.errors import UnimplementedError

# Planning this many steps takes several seconds, so a longer loop stays a loop.
_MOST_STEPS = 20_000
# A device may run independent iterations side by side, and so hold all their values at once.
_MOST_BYTES = 2**31


def has_loops(routine: Routine) -> bool:
    """Whether any step of the routine itself is a loop."""
    return any(_is_loop(step) for step in routine.calls)


def _is_loop(step: Step) -> bool:
    return isinstance(step.op, While | Repeat)


class Unroller(StageBuilder):
    """Builds a stage in which pure host ops are driven now, wherever that is possible."""

    def __init__(self, routine: Routine, is_strict: Callable[[Step], bool]) -> None:
        super().__init__(routine, is_strict)
        self._room = _MOST_STEPS
        self._has_unrolled = False
        # The results of the bodies' steps that have no inputs, which all iterations share.
        self._sources: dict[Step, list[Array]] = {}

    def add(self, step: Step) -> None:
        """Drive `step` now if that is possible, and otherwise treat it as any stage does."""
        needs = step.inputs + step.after
        is_ready = self.from_later.isdisjoint(needs) and self.from_host.isdisjoint(needs)
        if not (is_ready and isinstance(step.op, PureHostOp)):
            super().add(step)
            return
        steps, checks = len(self.steps), len(self.checks)
        try:
            results = self.results(self.routine, step, [self.arrays[x] for x in step.inputs])
        except NotKnown:
            del self.steps[steps:], self.first_ids[steps:], self.checks[checks:]
            self._sources.clear()
            super().add(step)
        else:
            self.arrays.update(zip(step.outputs, results, strict=True))
            self._has_unrolled |= _is_loop(step)

    def results(self, routine: Routine, step: Step, operands: list[Array]) -> list[Array]:
        """Lower a copy of one of the routine's steps for these operands, or raise `NotKnown`."""
        self._room -= 1
        if self._room < 0:
            raise NotKnown
        if not isinstance(step.op, PureHostOp):
            if step.inputs or step not in self._sources:
                self._sources[step] = self.lower_copy(step, step.op, operands, step.outputs)
            return self._sources[step]
        call = routine.calls.get(step)
        visible, variables = routine.split_operands(step, operands)
        host = _PlanningHost(self, step, call.bodies if call else (), variables)
        results: list[Any] = [*step.op.drive(host, *visible)]
        return results + [variables[key] for key in call.writes] if call else results

    def lower_copy(
        self, step: Step, op: Op, operands: Sequence[Array], outputs: Sequence[Slot]
    ) -> list[Array]:
        """Lower `op` as a new step that has the origin of `step`, and slots like `outputs`."""
        inputs = tuple(Slot(step.origin.name) for _ in operands)
        copy = Step(
            op, inputs, tuple(Slot(x.name, x.dtype) for x in outputs), step.origin, step.device
        )
        self.arrays.update(zip(inputs, operands, strict=True))
        is_lowered = self.try_to_lower(copy)
        for slot in inputs:
            del self.arrays[slot]
        if not is_lowered:
            raise NotKnown
        return [self.arrays[slot] for slot in copy.outputs]

    def request_values(self, step: Step, operand: Spec | None) -> None:
        """Request nothing, since this stage must serve the signature of the one it replaces."""

    def check(self, lowered: Lowered) -> None:
        """Refuse a stage that gains nothing, is too large, or lets a symbolic list escape."""
        results = lowered.results(())
        leaving = [x.value() for x in results if x.is_known]
        leaving += (x.value() for x in lowered.rest.constants.values()) if lowered.rest else ()
        objects = (item for x in leaving if x.dtype == object for item in x.flat)
        nbytes = sum(x.as_value().nbytes for x in ancestors(results) if x.op)
        is_worth_it = self._has_unrolled and nbytes <= _MOST_BYTES
        if not (is_worth_it and all(isinstance(x, bytes) for x in objects)):
            raise UnimplementedError("the stage's loops cannot be unrolled")


@dataclass
class _PlanningHost:
    """The services of the `Host` protocol, on symbolic arrays."""

    unroller: Unroller
    step: Step
    bodies: Sequence[Routine]
    variables: dict[StateKey, Array]

    def read(self, value: Any) -> NDArray:
        work_out(value, _MOST_STEPS)  # A list is often indexed by a long range.
        array: NDArray = value.value()
        return array

    def hold(self, array: NDArray) -> Array:
        if is_numeric(array.dtype):
            return p.constant(array)
        held = Array(array.dtype, array.shape)
        held.known = array
        return held

    def apply(self, op: Op, *operands: Any) -> Sequence[Array]:
        dtypes = op.output_dtypes([as_dtype(x.dtype) for x in operands])
        outputs = [Slot(self.step.origin.name, dtype) for dtype in dtypes]
        return self.unroller.lower_copy(self.step, op, operands, outputs)

    def call(self, body: int, operands: Sequence[Any]) -> Sequence[Array]:
        routine = self.bodies[body]
        arrays = dict(zip(routine.inputs, operands, strict=True))
        arrays |= {slot: self.variables[key] for key, slot in routine.reads.items()}
        for step in routine.steps:
            results = self.unroller.results(routine, step, [arrays[x] for x in step.inputs])
            arrays.update(zip(step.outputs, results, strict=True))
        self.variables.update({key: arrays[slot] for key, slot in routine.writes.items()})
        return [arrays[slot] for slot in routine.outputs]
