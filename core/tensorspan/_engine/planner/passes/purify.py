"""The pass that turns reads and writes of variables into plain inputs and outputs.

Later passes, and devices, then see only pure functions of values. Each write makes a new *version*
of its variable from the version before, in the order of the block. A step that reads a variable
gets the last version written by one of its ancestors, through data or control edges. If no ancestor
wrote one, it gets the variable's value from the start of the run. For example:

    u = assign_add(v, 1)           v1 = v0 + 1
    a = v * 2                      a = v0 * 2
    b = v * 3, after u             b = v1 * 3

The routine takes `v0` among its `reads`, and gives `v1` among its `writes`. A variable that is
fetched directly gives its value at the end of the run.

To find the right version quickly, each slot has a *history*: a bit mask in which bit i is set if
the block's write number i is among the slot's ancestors.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tensorspan import dtypes
from tensorspan._engine.ops.identity import NoOp
from tensorspan._engine.ops.state.tables import TableHandle
from tensorspan._engine.planner.ir import Block, Call, Routine, Slot, StateKey, Step
from tensorspan.errors import InvalidArgumentError, UnimplementedError

# The history in which every bit is set, which selects a variable's newest version.
_ALL_WRITES = -1


def make_pure(
    block: Block,
    bound: Mapping[Slot, StateKey] | None = None,
    pins: Mapping[StateKey, str] | None = None,
) -> Routine:
    """Return `block` as a routine, in which no step touches a variable.

    `bound` is None for a run's top-level block. For a body, it maps each input that refers to a
    variable to that variable, and `pins` has the pins of the variables outside the body.
    """
    state = _Purifier(dict(bound or {}), dict(pins or {}))
    for step in block.steps:
        state.add(step)

    def result(slot: Slot) -> Slot:
        at_end = bound is None and slot in state.direct_references
        return state.value(slot, _ALL_WRITES if at_end else state.history.get(slot, 0))

    outputs = tuple(map(result, block.outputs))
    effects = set(block.effects)
    targets = [step for step in state.steps if step.done in effects and not step.op.updates]
    return Routine(
        block.inputs,
        state.initial,
        tuple(state.steps),
        outputs,
        {key: state.version(key, _ALL_WRITES) for key in state.write_masks},
        tuple(slot for step in targets for slot in step.outputs),
        state.calls,
        {
            i: state.variable_of[slot]
            for i, slot in enumerate(block.outputs)
            if slot in state.variable_of and slot.dtype is dtypes.resource
        },
    )


class _Purifier:
    """Rewrites steps one at a time, keeping track of each variable's versions."""

    def __init__(self, variable_of: dict[Slot, StateKey], pins: dict[StateKey, str]) -> None:
        self.pins = pins
        # The variable that a slot refers to, for each slot that is a reference and not a value.
        self.variable_of = variable_of
        # The references that are a variable's own output or an alias of it, not the output of a
        # write.
        self.direct_references: set[Slot] = set()
        # The slot of each variable's value at the start, made when it is first read.
        self.initial: dict[StateKey, Slot] = {}
        # The slot that each write produces. A write's position here is its bit in a history.
        self.versions: list[Slot] = []
        # For each variable, the bits of the writes to it.
        self.write_masks: dict[StateKey, int] = {}
        self.history: dict[Slot, int] = {}
        # For each reference, the `done` of the step that produced it.
        self.passed_on_by: dict[Slot, Slot] = {}
        self.steps: list[Step] = []
        self.calls: dict[Step, Call] = {}

    def version(self, key: StateKey, history: int) -> Slot:
        """Return the slot of the variable's value after those of its writes that `history` has."""
        if earlier := self.write_masks.get(key, 0) & history:
            return self.versions[earlier.bit_length() - 1]
        return self.initial.setdefault(key, Slot(_tensor_name(key)))

    def value(self, slot: Slot, history: int) -> Slot:
        """Return the version that `slot` refers to, or `slot` itself if it is no reference."""
        return self.version(self.variable_of[slot], history) if slot in self.variable_of else slot

    def add(self, step: Step) -> None:
        """Append the pure form of `step`, and record the history of its outputs."""
        history = 0
        for slot in step.inputs + step.after:
            history |= self.history.get(slot, 0)
        first_write = len(self.versions)
        # Replacing a reference by a version drops the edge from the step that produced the
        # reference. A control edge keeps the two steps in order.
        waits = tuple(self.passed_on_by[slot] for slot in step.inputs if slot in self.passed_on_by)
        pure = self._without_state(
            replace(step, after=step.after + waits) if waits else step, history
        )
        self.steps.append(pure)

        # Add the bits of the writes that this step made.
        history |= (1 << len(self.versions)) - (1 << first_write)
        for slot in (*step.outputs, step.done):
            if history:
                self.history[slot] = history
            if slot in self.variable_of:
                self.passed_on_by[slot] = step.done

    def _without_state(self, step: Step, history: int) -> Step:
        """Return `step` with versions in place of references, and with an output for each write."""
        op = step.op
        is_source = op._is_variable or isinstance(op, TableHandle)
        if is_source or self._is_alias(step):
            key = getattr(op, "shared_name", "") or step.origin
            if isinstance(op, TableHandle):
                key = op.key
            self.variable_of[step.outputs[0]] = (
                key if is_source else self.variable_of[step.inputs[0]]
            )
            self.direct_references.add(step.outputs[0])
            if op._is_variable and step.device:
                self.pins[key] = step.device
            return replace(step, op=NoOp(), inputs=(), outputs=())
        if op.updates:
            return self._update(step, history)
        inputs = tuple(self.value(slot, history) for slot in step.inputs)
        if step.bodies:
            return self._call(step, inputs, history)
        if op.has_state:
            inputs += (self.version(step.origin, _ALL_WRITES),)
            return replace(step, inputs=inputs, outputs=step.outputs + self._write([step.origin]))
        return step if inputs == step.inputs else replace(step, inputs=inputs)

    def _is_alias(self, step: Step) -> bool:
        """Return whether the step's output is its input variable again, and not a read of it.

        That holds for a resource handle that is passed on, and for the Identity named `/read` that
        TensorFlow puts after each reference variable.
        """
        if not step.op._forwards_variable or step.inputs[0] not in self.variable_of:
            return False
        return step.inputs[0].dtype is dtypes.resource or (
            step.inputs[0] in self.direct_references and step.origin.name.endswith("/read")
        )

    def _write(self, keys: Sequence[StateKey]) -> tuple[Slot, ...]:
        """Make a new version of each variable in `keys`, and return the versions' slots."""
        for key in keys:
            self.write_masks[key] = self.write_masks.get(key, 0) | 1 << len(self.versions)
            self.versions.append(Slot(_tensor_name(key)))
        return tuple(self.versions[len(self.versions) - len(keys) :])

    def _update(self, step: Step, history: int) -> Step:
        """Rewrite a step that writes variables, to map their newest versions to new ones."""
        written, others = step.inputs[: step.op.updates], step.inputs[step.op.updates :]
        for slot in written:
            if slot not in self.variable_of:
                raise InvalidArgumentError(
                    f"{step.origin.label}: it writes to '{slot.name}', which is fed or no variable",
                    op=step.origin,
                )
        keys = [self.variable_of[slot] for slot in written]
        self.variable_of.update(dict.fromkeys(step.outputs[:1], keys[0]))
        inputs = [self.version(key, _ALL_WRITES) for key in keys]
        inputs += [self.value(slot, history) for slot in others]
        # An update runs on its variable's device, if the variable is pinned.
        device = self.pins.get(keys[0], step.device)
        return replace(step, inputs=tuple(inputs), outputs=self._write(keys), device=device)

    def _call(self, step: Step, inputs: tuple[Slot, ...], history: int) -> Step:
        """Rewrite a step with bodies, so that their variables become its inputs and outputs."""
        bodies = tuple(
            make_pure(body, self._bound_variables(step, body), self.pins) for body in step.bodies
        )
        # A handle that a body returns must mean the same variable in every branch and iteration.
        for body in bodies:
            for i, key in body.handles.items():
                holders = list(step.outputs[i : i + 1])
                if (carried := step.op._carried_to(i, len(step.outputs))) is not None:
                    holders.append(step.inputs[carried])
                if any(self.variable_of.setdefault(slot, key) != key for slot in holders):
                    raise UnimplementedError(
                        f"{step.origin.label}: which variable a handle means depends on the "
                        "branch or the iteration",
                        op=step.origin,
                    )
        reads = tuple(dict.fromkeys(key for body in bodies for key in body.reads))
        writes = dict.fromkeys(key for body in bodies for key in body.writes)
        inputs += tuple(
            self.version(key, _ALL_WRITES if key in writes else history) for key in reads
        )
        pure = replace(
            step, inputs=inputs, outputs=step.outputs + self._write([*writes]), bodies=()
        )
        self.calls[pure] = Call(bodies, reads, tuple(writes))
        return pure

    def _bound_variables(self, step: Step, body: Block) -> dict[Slot, StateKey]:
        """Map each input of `body` that gets a variable by reference to that variable."""
        pairs = zip(reversed(body.inputs), reversed(step.inputs), strict=False)
        return {
            parameter: self.variable_of[operand]
            for from_end, (parameter, operand) in enumerate(pairs)
            if operand in self.variable_of
            and (from_end < body.captured or operand.dtype is dtypes.resource)
        }


def _tensor_name(key: StateKey) -> str:
    """Return the name of a variable's tensor, for reports and errors."""
    return f"{key if isinstance(key, str) else key.name}:0"
