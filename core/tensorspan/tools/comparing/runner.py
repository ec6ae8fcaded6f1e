"""Running a pure routine, or any part of one, on one device at a time."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tensorspan._engine.graph.graph import Graph
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.sources import Const
from tensorspan._engine.planner.ir import Routine, Slot, StateKey, Step
from tensorspan._engine.planner.lowering.precision import narrow_type
from tensorspan._engine.planner.placement.memory import Budgets
from tensorspan._engine.planner.placement.policy import Policy
from tensorspan._engine.runtime.fetches import leaves, rebuilt
from tensorspan._engine.runtime.plan import Plan
from tensorspan._engine.runtime.report import RunReport
from tensorspan._engine.runtime.resident import Resident
from tensorspan._engine.runtime.run import Run
from tensorspan._engine.runtime.session import Session, pure_form
from tensorspan._engine.runtime.state import SessionState
from tensorspan.backend.device import Device
from tensorspan.dtypes import NDArray, is_numeric

Values = Mapping[Slot, Resident]
_STAGES_KEPT = 64


@dataclass(frozen=True)
class Task:
    """What every entrant computes: a routine whose variables are plain inputs and outputs."""

    graph: Graph
    routine: Routine
    given: Values
    fed: Sequence[Tensor]
    """The tensors that the routine's first inputs stand for."""
    outputs: Mapping[str, Slot]
    """The slot of each fetched tensor, by the name that the user knows it by."""
    variables: Mapping[StateKey, Slot]
    """The slot of each variable's value at the start."""

    @classmethod
    def of(cls, session: Session, fetches: Any, feed_dict: Mapping[Any, Any] | None) -> Task:
        """Return the task of `session.run(fetches, feed_dict)`, with the variables as they are."""
        asked, *_ = session._prepare(leaves(fetches), feed_dict, download=True, logs=False)
        pure, inputs = pure_form(session, fetches, feed_dict)
        outputs = {x._shown_name: slot for x, slot in zip(asked.tensors, pure.outputs, strict=True)}
        if isinstance(fetches, Mapping):
            slots = [*pure.outputs, None]  # An operation has the position -1.
            by_key = rebuilt(fetches, (slots[i] for i in asked.positions))
            keyed = {str(key): slot for key, slot in by_key.items() if isinstance(slot, Slot)}
            outputs = {name: x for name, x in outputs.items() if x not in keyed.values()} | keyed
        routine = _stateless(pure)
        given = dict(zip(routine.inputs, inputs, strict=True))
        return cls(session.graph, routine, given, asked.feeds, outputs, pure.reads)

    def name_of(self, slot: Slot) -> str:
        """Return the name of the output that `slot` holds, or "" if it holds none."""
        return next((name for name, output in self.outputs.items() if output is slot), "")

    def tensors_of(self, step: Step) -> dict[Slot, Tensor]:
        """Return the tensors of the outermost graph that `step` computes. Constants give none."""
        origin = step.origin
        is_whole = step.op is origin.definition or origin.definition._bodies
        if origin.graph is not self.graph or not is_whole or isinstance(step.op, Const):
            return {}
        tensors = {x._shown_name: x for x in origin.outputs}
        return {x: tensors[x.name] for x in step.outputs if x.name in tensors}


@dataclass(frozen=True)
class Entrant:
    """One row of a comparison: a device alone, or the `devices` among which a session splits."""

    name: str
    devices: tuple[Device, ...]
    precision: str | None = None
    split_by: Session | None = None

    @classmethod
    def of(cls, device: Device, precision: str | None = None) -> Entrant:
        """Return the entrant that runs everything on `device`, whatever its pins."""
        return cls(device.name, (device,), precision)

    def policy(self) -> Policy:
        """Return a new policy that places steps as this entrant does."""
        if self.split_by:
            own = self.split_by._state.policy
            return replace(own, budgets=Budgets(own.budgets.limits))
        narrow = narrow_type(self.precision)
        return _Unpinned(self.devices, fallback=True, soft=False, precision=narrow)


class _Unpinned(Policy):
    def pinned(self, step: Step) -> Sequence[Device]:
        return ()


class Runner:
    """Calling it gives the routine's outputs on the host. No variable of any session changes."""

    def __init__(self, routine: Routine, values: Values, entrant: Entrant) -> None:
        self.report = RunReport()
        self.state = SessionState(entrant.policy())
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


def _stateless(routine: Routine) -> Routine:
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

    def cut_at(self, cuts: Collection[Slot], values: Values) -> tuple[Routine, Values]:
        """Return a routine that gives every step's results, and the values to run it on.

        A step that reads one of `cuts` gets it from `values`, and not from the step that makes it.
        """
        constants = {x.outputs[0] for x in self.whole.steps if isinstance(x.op, Const)}
        given = {slot: Slot(slot.name, slot.dtype) for slot in cuts if slot not in constants}
        steps = {
            step: replace(step, inputs=tuple(given.get(x, x) for x in step.inputs))
            for step in self.whole.steps
        }
        routine = Routine(
            (*self.whole.inputs, *given.values()),
            {},
            tuple(steps.values()),
            tuple(slot for step in steps for slot in step.outputs),
            {},
            calls={steps[step]: call for step, call in self.whole.calls.items()},
        )
        return routine, {**values, **{new: values[old] for old, new in given.items()}}

    def each_alone(self, values: Values) -> tuple[Routine, Values]:
        """Return a routine in which no step sees another's result, and the values to run it on."""
        return self.cut_at(dict.fromkeys(x for step in self.steps for x in step.inputs), values)
