"""The pass that lowers one stage of a routine to program ops, for given input shapes.

Devices compile for given shapes, but some shapes depend on data: `where(x > 0)` has a row for each
positive element. So a routine is cut into *stages*. A stage is the device work that can be planned
now, followed by the *host steps*, such as that `where`, which the session then runs itself. The
next stage is planned once their results are known. Most graphs need only one.

This pass goes through the steps in order, and does one of three things with each:

- It lowers the step, by running the op's shape rule and `lower` on symbolic arrays. Arithmetic on
  shapes is done here and now, and leaves only constants.
- It makes the step a host step, if the op is a `HostOp` whose inputs this stage provides.
- It leaves the step for a later stage, if the step needs the result of a host step, or must read a
  value that a device has yet to compute.

Some ops read an operand's value while they are lowered, as `reshape(x, s)` reads `s`. If that value
follows from the stage's inputs by shape arithmetic, the pass raises `NeedsValues`. The caller then
tries again with the values of those inputs, and keeps a stage for each set of values.

Shapes and those values may hold symbolic sizes, which ops treat like ints. See `backend.sizes`.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tensorspan._engine.graph.op import UNSET, HostOp, Op, fold_into, output_shapes
from tensorspan._engine.ops import checks
from tensorspan._engine.ops.host_values import MoveOnHost
from tensorspan._engine.planner.blame import blamed, uninitialised
from tensorspan._engine.planner.ir import Routine, Slot, Step
from tensorspan._engine.planner.lowering.float_arithmetic import work_out
from tensorspan.backend import primitives as p
from tensorspan.backend.shapes import compatible, show
from tensorspan.backend.sizes import Size, hashing_pins
from tensorspan.backend.spec import NotKnown, Spec, partly_known
from tensorspan.backend.tracing import Array, ancestors, next_id
from tensorspan.dtypes import NDArray, NumpyDType, is_host_only
from tensorspan.errors import Error, InternalError


@dataclass(frozen=True, eq=False)
class RemainingSteps:
    """The start of a stage: the steps still to run, and the values that they start from."""

    waiting: tuple[Step, ...]
    """The steps that earlier stages have looked at, and could not plan."""
    unseen: int
    """The position in the routine from which on no stage has looked at any step."""
    slots: tuple[Slot, ...]
    """The stage's inputs, whose values arrive with each run."""
    constants: Mapping[Slot, Array] = field(default_factory=dict)
    """The values that earlier stages worked out while they were planned."""
    partly_known: Mapping[Slot, NDArray] = field(default_factory=dict)
    """For inputs of which only some elements are known, the array for `Spec.known`."""


@dataclass(frozen=True)
class Lowered:
    """One stage, lowered to symbolic arrays."""

    inputs: Sequence[Array]
    """An array for each of the stage's input slots."""
    arrays: Mapping[Slot, Array]
    """The array of each input, each constant, and each output of a lowered step."""
    steps: Sequence[Step]
    """The steps that were lowered, in order."""
    first_ids: Sequence[int]
    """For each of `steps`, the id at which its arrays start. This tells which step made an array.
    """
    checks: Sequence[tuple[Step, checks.Check, Array]]
    """Each run-time check, such as for an index out of range, with its step and its status.

    A status is an int32 scalar that a device computes. It is `PASSED` if the check holds, and
    otherwise the check's position in this list. So the minimum of several statuses names the first
    failure.
    """
    host_steps: Sequence[Step]
    """The steps that the session runs itself, in order, after the device work."""
    exits: Sequence[Slot]
    """The inputs of the next stage or, in the last stage, the routine's results."""
    rest: RemainingSteps | None
    """The start of the next stage, or None if this stage is the last."""
    rewritten: Mapping[int, int] = field(default_factory=dict)
    """For the id of each array that `simplify` has made, the position of its step in `steps`."""

    def step_number(self, array: Array) -> int:
        """Return the position in `steps` of the step that made `array`, or -1 if none did."""
        number = self.rewritten.get(array.id)
        return bisect.bisect(self.first_ids, array.id) - 1 if number is None else number

    def results(self, targets: Iterable[Slot]) -> list[Array]:
        """Return the arrays of the stage's exits, of its host steps' inputs and of `targets`."""
        slots = [*self.exits, *(x for step in self.host_steps for x in step.inputs), *targets]
        return [self.arrays[slot] for slot in slots if slot in self.arrays]


# The status of a check that holds. It is the largest int32, so any failure is smaller.
PASSED = 2**31 - 1
# A stage stops looking for work once this many steps wait. If each stage went through all the steps
# that are left, planning a long chain of conds would take quadratic time.
_MOST_WAITING = 64


class NeedsValues(Exception):
    """Lowering needs the values, and not only the shapes, of the stage's inputs at `positions`."""

    def __init__(self, positions: Iterable[int]) -> None:
        self.positions = set(positions)


class _MovesHostValues(Exception):
    """A step rearranges strings or complex numbers, so it must become a host step."""


def specialise(
    stage: StageBuilder,
    remaining: RemainingSteps,
    types: Sequence[tuple[NumpyDType, tuple[int, ...]]],
    values: Mapping[int, NDArray],
) -> Lowered:
    """Lower the stage that starts at `remaining`, or raise `NeedsValues`.

    `types` has the dtype and shape of each input, and `values` has the values of some inputs, by
    position.
    """
    routine, arrays = stage.routine, stage.arrays
    inputs = [Array(dtype, shape) for dtype, shape in types]
    arrays |= remaining.constants
    for i, (slot, array) in enumerate(zip(remaining.slots, inputs, strict=True)):
        array.known = values.get(i, remaining.partly_known.get(slot))
        arrays[slot] = p.constant(array.value()) if array.is_known else array

    stage.positions = {array.id: i for i, array in enumerate(inputs)}
    token = hashing_pins.set(True)
    try:
        for step in remaining.waiting:
            stage.add(step)
        unseen = remaining.unseen
        while unseen < len(routine.steps) and len(stage.waiting) < _MOST_WAITING:
            stage.add(routine.steps[unseen])
            unseen += 1
    finally:
        hashing_pins.reset(token)
    if stage.wanted_inputs:
        raise NeedsValues(stage.wanted_inputs)

    rest = stage.remaining_steps(unseen, remaining.constants) if stage.waiting else None
    exits = rest.slots if rest else (*routine.outputs, *routine.writes.values())
    return Lowered(
        inputs, arrays, stage.steps, stage.first_ids, stage.checks, stage.host_steps, exits, rest
    )


class StageBuilder:
    """Sorts steps into those lowered now, host steps, and those left for a later stage.

    `is_strict` says whether a step also gets the checks that only strict devices ask for.
    """

    def __init__(self, routine: Routine, is_strict: Callable[[Step], bool]) -> None:
        self.routine = routine
        self.arrays: dict[Slot, Array] = {}
        # The position of each of the stage's inputs, by the id of its array.
        self.positions: dict[int, int] = {}
        self.is_strict = is_strict
        self.steps: list[Step] = []
        self.first_ids: list[int] = []
        self.checks: list[tuple[Step, checks.Check, Array]] = []
        self.host_steps: list[Step] = []
        self.waiting: list[Step] = []
        # The positions of the inputs whose values would let more steps be lowered.
        self.wanted_inputs: set[int] = set()
        self.producers: dict[Slot, Step] = {}
        # The slots that this stage's host steps produce, and those that the waiting steps produce.
        self.from_host: set[Slot] = set()
        self.from_later: set[Slot] = set()

    def add(self, step: Step) -> None:
        """Lower `step` if that is possible, and otherwise make it a host step or let it wait."""
        needs = step.inputs + step.after
        on_host = isinstance(step.op, HostOp)
        ready = self.from_later.isdisjoint(needs)
        may_lower = ready and _is_lowerable(step.op) and self.from_host.isdisjoint(needs)
        try:
            if may_lower and self._lower(step):
                return
        except _MovesHostValues:
            step, on_host = replace(step, op=MoveOnHost(op=step.op)), True
        if ready and on_host:
            self.host_steps.append(step)
            self.from_host.update((*step.outputs, step.done))
        else:
            self.waiting.append(step)
            self.from_later.update((*step.outputs, step.done))

    def try_to_lower(self, step: Step) -> bool:
        """Lower `step`, whose operands are all here, and return whether that was possible."""
        try:
            return _is_lowerable(step.op) and self._lower(step)
        except _MovesHostValues:
            return False

    def _lower(self, step: Step) -> bool:
        """Lower `step` and record its checks. Return False if it needs an unknown value."""
        operands, first_id = [self.arrays[slot] for slot in step.inputs], next_id()
        try:
            for i, (slot, operand) in enumerate(zip(step.inputs, operands, strict=True)):
                if operand.dtype == UNSET and (i or not step.op._accepts_unset):
                    raise uninitialised(slot.name)
            with checks.collecting() as found:
                results = _lowered_results(step, operands)
            if any(x.op and is_host_only(x.dtype) for x in results):
                MoveOnHost.require_possible(step.op, [x.dtype for x in step.inputs + step.outputs])
                raise _MovesHostValues
        except NotKnown as unknown:
            if isinstance(step.op, HostOp):
                return False
            if any(map(work_out, operands)):
                return self._lower(step)
            self.request_values(step, unknown.operand)
            return False
        except Error as error:
            raise blamed(error, step, operands) from None

        strict = self.is_strict(step)
        for check in found:
            if strict or not check.strict_only:
                passed = p.full((), PASSED, "int32")
                status = p.select(p.reduce_min(check.holds), passed, len(self.checks))
                self.checks.append((step, check, status))
        for slot, result in zip(step.outputs, results, strict=True):
            # A script moves a value to a device by pinning an op that only passes it on, such as
            # Identity. That op lowers to no node, so it is given a `copy` to place.
            moves = step.device and result.id < first_id and not step.op.updates
            on_device = not is_host_only(result.dtype) and result.known is None
            self.arrays[slot] = p.copy(result) if moves and on_device else result
            self.producers[slot] = step
        self.steps.append(step)
        self.first_ids.append(first_id)
        return True

    def request_values(self, step: Step, operand: Spec | None) -> None:
        """Add to `wanted_inputs` the stage's inputs from which the value of `operand` would follow.

        The search goes back through shape arithmetic only. If it meets anything else, a device must
        compute the value, so nothing is requested and `step` waits for the next stage. `operand` is
        None if the op did not say which value it lacks, and then every unknown input of the step is
        searched.
        """
        sources = ancestors([operand]) if isinstance(operand, Array) else []
        unknown = [slot for slot in step.inputs if not _is_planned(self.arrays[slot])]
        pending = [slot for slot in unknown if self.arrays[slot] is operand] or [
            slot for slot in unknown if operand is None or self.arrays[slot] in sources
        ]
        if not pending:
            raise InternalError(f"{step.origin.label} reads a value that none of its inputs has")
        wanted, seen = set(), set()
        while pending:
            slot = pending.pop()
            array = self.arrays[slot]
            if slot in seen or _is_planned(array):
                continue
            seen.add(slot)
            if array.id in self.positions:
                wanted.add(self.positions[array.id])
            elif array.is_short and _has_value_rule(self.producers[slot].op):
                pending += self.producers[slot].inputs
                if not all(self.arrays[x].is_short for x in self.producers[slot].inputs):
                    return
            else:
                return
        self.wanted_inputs |= wanted

    def remaining_steps(self, unseen: int, inherited: Mapping[Slot, Array]) -> RemainingSteps:
        """Return the start of the next stage, which also has the steps from `unseen` on.

        A constant that this stage has `inherited` is passed on as it is.
        """
        used = dict.fromkeys(slot for step in self.waiting for slot in step.inputs)
        available = [*self.arrays, *(slot for step in self.host_steps for slot in step.outputs)]
        used |= dict.fromkeys(x for x in available if self.routine.last_use.get(x, -1) >= unseen)
        slots, constants, in_part = [], {}, {}
        for slot in used:
            array = self.arrays.get(slot)
            if array is not None and array.is_known:
                constants[slot] = (
                    inherited[slot] if slot in inherited else p.constant(array.value())
                )
            elif slot not in self.from_later:
                slots.append(slot)
                if array is not None and array.known is not None:
                    # The next stage has symbols of its own, so it knows nothing of these sizes.
                    elements = [None if type(x) is Size else x for x in array.known.flat]
                    known = partly_known(np.array(elements, object), array.dtype)
                    if known is not None:
                        in_part[slot] = known.reshape(array.shape)
        return RemainingSteps(tuple(self.waiting), unseen, tuple(slots), constants, in_part)


def _is_planned(spec: Spec) -> bool:
    """Return whether the value is known without a device, perhaps in terms of symbolic sizes."""
    return spec.is_known or spec.is_sized


def _is_lowerable(op: Op) -> bool:
    """Return whether to try lowering the op. A host op is tried if it may fold to a constant."""
    return not isinstance(op, HostOp) or _has_value_rule(op)


def _has_value_rule(op: Op) -> bool:
    """Return whether the op overrides `fold` or `fold_specs`, and so may give a constant."""
    return type(op).fold is not Op.fold or type(op).fold_specs is not Op.fold_specs


def _lowered_results(step: Step, operands: list[Array]) -> Sequence[Array]:
    """Return the arrays of the step's outputs: constants if it folds, and otherwise its lowering.

    A lowering is checked against the op's dtype and shape rules. A host op has no lowering, so one
    that does not fold raises `NotKnown`.
    """
    # An op's hidden state is its last operand and its last result. Only `lower` sees that state.
    op, hidden = step.op, int(step.op.has_state)
    visible = operands[: len(operands) - hidden]
    if op.updates:
        op.infer(*visible)
        return _as_list(op.lower(*operands))

    slots = step.outputs[: len(step.outputs) - hidden]
    specs = [
        Spec(slot.dtype.numpy if slot.dtype else UNSET, shape)
        for slot, shape in zip(slots, output_shapes(op, visible, len(slots)), strict=True)
    ]
    if not hidden:
        fold_into(specs, op, visible)
        if specs and all(map(_is_planned, specs)):
            return [p.constant(x.known, x.dtype) for x in specs if x.known is not None]
    if isinstance(op, HostOp):
        raise NotKnown

    results = _as_list(op.lower(*operands))
    for spec, result in zip(specs, results, strict=False):
        if spec.dtype not in (UNSET, result.dtype) or not compatible(spec.shape, result.shape):
            raise InternalError(
                f"its rules give {spec.dtype}{show(spec.shape)}, "
                f"but it lowers to {result.dtype}{show(result.shape)}"
            )
        if result.known is None and not spec.is_known:
            result.known = spec.known
    return results


def _as_list(results: Array | Sequence[Array]) -> Sequence[Array]:
    """Return an op's one result, or its several results, as a sequence."""
    return [results] if isinstance(results, Array) else results
