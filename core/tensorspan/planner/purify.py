"""The pass that turns reads and writes of variables into plain inputs and outputs.

Each write makes a new version of its variable from the one before, in the block's order. A step
reads the last version among its ancestors, which it finds in a bit mask with one bit per write.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tensorspan import dtypes
from tensorspan.errors import InvalidArgumentError, UnimplementedError
from tensorspan.graph.operation import Operation
from tensorspan.ops.identity import NoOp
from tensorspan.planner.block import Block, Call, Routine, Slot, StateKey, Step


def make_pure(block: Block, bound: Mapping[Slot, StateKey] | None = None) -> Routine:
    """`bound` is given for a body, and holds those of its inputs that are variables."""
    state = _State(dict(bound or {}))
    for step in block.steps:
        state.add(step)

    def result(slot: Slot) -> Slot:
        at_end = bound is None and slot in state.variables_themselves
        return state.value(slot, -1 if at_end else state.history.get(slot, 0))

    outputs = tuple(map(result, block.outputs))
    effects = set(block.effects)
    targets = [step for step in state.steps if step.done in effects and not step.op.updates]
    return Routine(
        block.inputs,
        state.initial,
        tuple(state.steps),
        outputs,
        {key: state.version(key, -1) for key in state.writes},
        tuple(slot for step in targets for slot in step.outputs),
        state.calls,
        {
            i: state.refers[slot]
            for i, slot in enumerate(block.outputs)
            if slot in state.refers and slot.dtype is dtypes.resource
        },
    )


class _State:
    def __init__(self, refers: dict[Slot, StateKey]) -> None:
        self.refers = refers
        self.variables_themselves: set[Slot] = set()
        self.initial: dict[StateKey, Slot] = {}
        self.versions: list[Slot] = []
        self.writes: dict[StateKey, int] = {}
        self.history: dict[Slot, int] = {}
        self.made_by: dict[Slot, Slot] = {}
        self.steps: list[Step] = []
        self.calls: dict[Step, Call] = {}

    def version(self, key: StateKey, history: int) -> Slot:
        """The variable's value after the writes in `history`; -1 stands for all so far."""
        if earlier := self.writes.get(key, 0) & history:
            return self.versions[earlier.bit_length() - 1]
        return self.initial.setdefault(key, Slot(_tensor_name(key)))

    def value(self, slot: Slot, history: int) -> Slot:
        return self.version(self.refers[slot], history) if slot in self.refers else slot

    def add(self, step: Step) -> None:
        history = 0
        for slot in step.inputs + step.after:
            history |= self.history.get(slot, 0)
        first_write = len(self.versions)
        # Replacing a reference by a version drops the edge to the step that passed it on.
        waits = tuple(self.made_by[slot] for slot in step.inputs if slot in self.made_by)
        pure = self._without_state(
            replace(step, after=step.after + waits) if waits else step, history
        )
        self.steps.append(pure)

        history |= (1 << len(self.versions)) - (1 << first_write)
        for slot in (*step.outputs, step.done):
            if history:
                self.history[slot] = history
            if slot in self.refers:
                self.made_by[slot] = step.done

    def _without_state(self, step: Step, history: int) -> Step:
        op = step.op
        if op.is_variable or self._forwards(step):
            key = getattr(op, "shared_name", "") or step.origin
            self.refers[step.outputs[0]] = key if op.is_variable else self.refers[step.inputs[0]]
            self.variables_themselves.add(step.outputs[0])
            return replace(step, op=NoOp(), inputs=(), outputs=())
        if op.updates:
            return self._update(step, history)
        inputs = tuple(self.value(slot, history) for slot in step.inputs)
        if step.bodies:
            return self._call(step, inputs, history)
        if op.has_state:
            inputs += (self.version(step.origin, -1),)
            return replace(step, inputs=inputs, outputs=step.outputs + self._write([step.origin]))
        return step if inputs == step.inputs else replace(step, inputs=inputs)

    def _forwards(self, step: Step) -> bool:
        if not step.op.forwards_variable or step.inputs[0] not in self.refers:
            return False
        return step.inputs[0].dtype is dtypes.resource or (
            step.inputs[0] in self.variables_themselves and step.origin.name.endswith("/read")
        )

    def _write(self, keys: Sequence[StateKey]) -> tuple[Slot, ...]:
        for key in keys:
            self.writes[key] = self.writes.get(key, 0) | 1 << len(self.versions)
            self.versions.append(Slot(_tensor_name(key)))
        return tuple(self.versions[len(self.versions) - len(keys) :])

    def _update(self, step: Step, history: int) -> Step:
        written, others = step.inputs[: step.op.updates], step.inputs[step.op.updates :]
        for slot in written:
            if slot not in self.refers:
                raise InvalidArgumentError(
                    f"{step.origin.label}: it writes to '{slot.name}', which is fed or no variable",
                    op=step.origin,
                )
        keys = [self.refers[slot] for slot in written]
        self.refers.update(dict.fromkeys(step.outputs[:1], keys[0]))
        inputs = [self.version(key, -1) for key in keys] + [self.value(x, history) for x in others]
        device = (keys[0].device if isinstance(keys[0], Operation) else "") or step.device
        return replace(step, inputs=tuple(inputs), outputs=self._write(keys), device=device)

    def _call(self, step: Step, inputs: tuple[Slot, ...], history: int) -> Step:
        bodies = tuple(make_pure(body, self._bound(step, body)) for body in step.bodies)
        for body in bodies:
            for i, key in body.handles.items():
                holders = list(step.outputs[i : i + 1])
                if (carried := step.op.carried_to(i, len(step.outputs))) is not None:
                    holders.append(step.inputs[carried])
                if any(self.refers.setdefault(slot, key) != key for slot in holders):
                    raise UnimplementedError(
                        f"{step.origin.label}: which variable a handle means depends on the "
                        "branch or the iteration",
                        op=step.origin,
                    )
        reads = tuple(dict.fromkeys(key for body in bodies for key in body.reads))
        writes = dict.fromkeys(key for body in bodies for key in body.writes)
        inputs += tuple(self.version(key, -1 if key in writes else history) for key in reads)
        pure = replace(
            step, inputs=inputs, outputs=step.outputs + self._write([*writes]), bodies=()
        )
        self.calls[pure] = Call(bodies, reads, tuple(writes))
        return pure

    def _bound(self, step: Step, body: Block) -> dict[Slot, StateKey]:
        pairs = zip(reversed(body.inputs), reversed(step.inputs), strict=False)
        return {
            parameter: self.refers[operand]
            for from_end, (parameter, operand) in enumerate(pairs)
            if operand in self.refers
            and (from_end < body.captured or operand.dtype is dtypes.resource)
        }


def _tensor_name(key: StateKey) -> str:
    return f"{key if isinstance(key, str) else key.name}:0"
