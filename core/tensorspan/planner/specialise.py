"""The pass that lowers one stage: every step that can be planned from what is known so far.

A step waits for a later stage if it needs the result of a host step, or the value of something
that a device must compute first.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tensorspan.backend import primitives as p
from tensorspan.backend.tracing import Array, ancestors, next_id
from tensorspan.dtypes import NDArray, NumpyDType
from tensorspan.errors import Error, InternalError
from tensorspan.graph.op import UNSET, HostOp, Op, fold_into, output_shapes
from tensorspan.ops import checks
from tensorspan.planner.blame import blamed, uninitialised
from tensorspan.planner.block import Slot, Step
from tensorspan.shapes import compatible, show
from tensorspan.spec import NotKnown, Spec


@dataclass(frozen=True, eq=False)
class Frontier:
    """Where a stage starts: the steps still to run, and the values that they are given."""

    steps: tuple[Step, ...]
    slots: tuple[Slot, ...]
    constants: Mapping[Slot, NDArray] = field(default_factory=dict)
    partly_known: Mapping[Slot, NDArray] = field(default_factory=dict)


@dataclass(frozen=True)
class Lowered:
    """One stage in program ops. `steps[i]` made the arrays with ids from `first_ids[i]` on."""

    inputs: Sequence[Array]
    arrays: Mapping[Slot, Array]
    steps: Sequence[Step]
    first_ids: Sequence[int]
    checks: Sequence[tuple[Step, checks.Check, Array]]
    """With each check, its status: the check's position here if it fails, and else `PASSED`."""
    host_steps: Sequence[Step]
    exits: Sequence[Slot]
    """What the next stage is given; in the last stage, the results."""
    rest: Frontier | None


PASSED = 2**31 - 1


class NeedsValues(Exception):
    """The stage can be planned further once the values of these inputs are given."""

    def __init__(self, positions: Iterable[int]) -> None:
        self.positions = set(positions)


def specialise(
    frontier: Frontier,
    types: Sequence[tuple[NumpyDType, tuple[int, ...]]],
    values: Mapping[int, NDArray],
    results: Sequence[Slot],
    is_strict: Callable[[Step], bool],
) -> Lowered:
    """Lower for inputs of these `types`, of which some have the given `values`."""
    inputs = [Array(dtype, shape) for dtype, shape in types]
    arrays = {slot: p.constant(value) for slot, value in frontier.constants.items()}
    for i, (slot, array) in enumerate(zip(frontier.slots, inputs, strict=True)):
        array.known = frontier.partly_known.get(slot)
        arrays[slot] = p.constant(values[i]) if i in values else array

    stage = _StageBuilder(arrays, {array.id: i for i, array in enumerate(inputs)}, is_strict)
    for step in frontier.steps:
        stage.add(step)
    if stage.wanted_inputs:
        raise NeedsValues(stage.wanted_inputs)

    rest = stage.next_frontier(results) if stage.waiting else None
    exits = rest.slots if rest else results
    return Lowered(
        inputs, arrays, stage.steps, stage.first_ids, stage.checks, stage.host_steps, exits, rest
    )


class _StageBuilder:
    def __init__(
        self,
        arrays: dict[Slot, Array],
        positions: dict[int, int],
        is_strict: Callable[[Step], bool],
    ) -> None:
        self.arrays = arrays
        self.positions = positions
        self.is_strict = is_strict
        self.steps: list[Step] = []
        self.first_ids: list[int] = []
        self.checks: list[tuple[Step, checks.Check, Array]] = []
        self.host_steps: list[Step] = []
        self.waiting: list[Step] = []
        self.wanted_inputs: set[int] = set()
        self.producers: dict[Slot, Step] = {}
        self.from_host: set[Slot] = set()
        self.from_later: set[Slot] = set()

    def add(self, step: Step) -> None:
        needs = step.inputs + step.after
        on_host = isinstance(step.op, HostOp)
        ready = self.from_later.isdisjoint(needs)
        may_lower = ready and (not on_host or _folds(step.op)) and self.from_host.isdisjoint(needs)
        if may_lower and self._lower(step):
            return
        if ready and on_host:
            self.host_steps.append(step)
            self.from_host.update((*step.outputs, step.done))
        else:
            self.waiting.append(step)
            self.from_later.update((*step.outputs, step.done))

    def _lower(self, step: Step) -> bool:
        operands, first_id = [self.arrays[slot] for slot in step.inputs], next_id()
        try:
            for i, (slot, operand) in enumerate(zip(step.inputs, operands, strict=True)):
                if operand.dtype == UNSET and (i or not step.op.accepts_unset):
                    raise uninitialised(slot.name)
            with checks.collecting() as found:
                results = _results(step, operands)
        except NotKnown as unknown:
            if not isinstance(step.op, HostOp):
                self._ask_for(step, unknown.operand)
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
            # A pinned op that only passes a value on is how a script moves that value.
            moves = step.device and result.id < first_id and not step.op.updates
            on_device = result.dtype.kind != "O" and result.known is None
            self.arrays[slot] = p.copy(result) if moves and on_device else result
            self.producers[slot] = step
        self.steps.append(step)
        self.first_ids.append(first_id)
        return True

    def _ask_for(self, step: Step, operand: Spec | None) -> None:
        """Note which inputs of the stage would give the operand's value, if any would."""
        sources = ancestors([operand]) if isinstance(operand, Array) else []
        unknown = [slot for slot in step.inputs if not self.arrays[slot].is_known]
        pending = [slot for slot in unknown if self.arrays[slot] is operand] or [
            slot for slot in unknown if operand is None or self.arrays[slot] in sources
        ]
        if not pending:
            raise InternalError(f"{step.origin.label} reads a value that none of its inputs has")
        wanted, seen = set(), set()
        while pending:
            slot = pending.pop()
            array = self.arrays[slot]
            if slot in seen or array.is_known:
                continue
            seen.add(slot)
            if array.id in self.positions:
                wanted.add(self.positions[array.id])
            elif array.is_short and _folds(self.producers[slot].op):
                pending += self.producers[slot].inputs
                if not all(self.arrays[x].is_short for x in self.producers[slot].inputs):
                    return
            else:
                return
        self.wanted_inputs |= wanted

    def next_frontier(self, results: Sequence[Slot]) -> Frontier:
        used = dict.fromkeys([*(slot for step in self.waiting for slot in step.inputs), *results])
        slots, constants, partly_known = [], {}, {}
        for slot in used:
            array = self.arrays.get(slot)
            if array is not None and array.is_known:
                constants[slot] = array.value()
            elif slot not in self.from_later:
                slots.append(slot)
                if array is not None and array.known is not None:
                    partly_known[slot] = array.known
        return Frontier(tuple(self.waiting), tuple(slots), constants, partly_known)


def _folds(op: Op) -> bool:
    return type(op).fold is not Op.fold or type(op).fold_specs is not Op.fold_specs


def _results(step: Step, operands: list[Array]) -> Sequence[Array]:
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
        if specs and all(spec.is_known for spec in specs):
            return [p.constant(spec.value()) for spec in specs]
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
    return [results] if isinstance(results, Array) else results
