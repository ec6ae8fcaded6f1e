"""The planner's representation of a graph, which its passes take and return.

A user's `Graph` can change, and holds more than one run needs. So the planner works on a frozen
copy, in which a `Step` stands for an operation, a `Slot` for a tensor, and a `Block` for a graph. A
`Routine` is a block whose variables have become inputs and outputs.

Slots, steps, blocks and routines compare by identity, so they can be the keys of dictionaries.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias, TypeVar

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan.dtypes import DType

_Value = TypeVar("_Value")


@dataclass(frozen=True, eq=False, slots=True)
class Slot:
    """An output of a step, or an input of a block. It names a value, and holds none.

    A step's `done` is also a slot. That one has no dtype, and only marks that the step has run.
    """

    name: str = ""
    dtype: DType | None = None


@dataclass(frozen=True, eq=False, slots=True)
class Step:
    """One use of an op, from the slots `inputs` to the slots `outputs`."""

    op: Op
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    origin: Operation
    """The graph's operation that this step comes from. Errors and reports name it."""
    device: str = ""
    """The device query that the step is pinned to, or "" if it may run anywhere."""
    after: tuple[Slot, ...] = ()
    """Slots that must be ready before the step runs, though it does not read them.

    A control dependency on another step is that step's `done` in this tuple.
    """
    done: Slot = field(default_factory=Slot)
    """The slot that other steps put in their `after` to wait for this one."""
    bodies: tuple[Block, ...] = ()
    """The blocks that a control-flow op runs through `Host.call`.

    The inputs of each body correspond to the step's last inputs.
    """


@dataclass(frozen=True, eq=False)
class Block:
    """A list of steps, in an order in which they can run.

    Every step runs, whether or not its outputs are used. A step's inputs come from earlier steps,
    with one exception: until `structure` has run, a loop's Merge reads a later NextIteration.
    """

    inputs: tuple[Slot, ...]
    steps: tuple[Step, ...]
    outputs: tuple[Slot, ...]
    effects: tuple[Slot, ...] = ()
    """The `done` slots of the steps that must run for their effect, such as a fetched operation."""
    captured: int = 0
    """For a body, how many of its last inputs it captures from the enclosing graph.

    A variable passed to a captured input is passed by reference, so the body can write to it and
    sees later writes. A variable passed to any other input is read once, unless it is a resource
    handle.
    """


StateKey: TypeAlias = Operation | str
"""The key under which a session stores a variable's value.

It is the variable's shared name if it has one, and otherwise its operation. The key of a random
op's hidden state is the random operation itself.
"""


@dataclass(frozen=True)
class Call:
    """The bodies of one control-flow step, as routines, with the variables that they use.

    The step has an extra input at the end for each variable in `reads`, and an extra output at the
    end for each variable in `writes`.
    """

    bodies: tuple[Routine, ...]
    reads: tuple[StateKey, ...]
    writes: tuple[StateKey, ...]


@dataclass(frozen=True, eq=False)
class Routine:
    """The pure steps for one set of fetches and feeds, or for one body of control flow.

    A routine touches no variable. It takes its `inputs` and the old values in `reads`, and computes
    its `outputs` and the new values in `writes`. The session stores those only if the run succeeds.
    """

    inputs: tuple[Slot, ...]
    reads: Mapping[StateKey, Slot]
    """For each variable used, the slot that takes its value at the start."""
    steps: tuple[Step, ...]
    outputs: tuple[Slot, ...]
    writes: Mapping[StateKey, Slot]
    """For each variable written, the slot that holds its value at the end."""
    targets: tuple[Slot, ...] = ()
    """The outputs of operations that were fetched as operations: computed, but not returned."""
    calls: Mapping[Step, Call] = field(default_factory=dict)
    """The bodies of each control-flow step. In a routine, `Step.bodies` is empty."""
    handles: Mapping[int, StateKey] = field(default_factory=dict)
    """For each position in `outputs` that is a resource handle, the variable that it refers to."""

    @functools.cached_property
    def last_use(self) -> dict[Slot, int]:
        """The position of the last step that reads each slot. A result is read after all steps."""
        uses = {slot: i for i, step in enumerate(self.steps) for slot in step.inputs}
        return uses | dict.fromkeys((*self.outputs, *self.writes.values()), len(self.steps))

    def split_operands(
        self, step: Step, operands: Sequence[_Value]
    ) -> tuple[Sequence[_Value], dict[StateKey, _Value]]:
        """Return the operands that the step's op sees, and the variables that its bodies read."""
        call = self.calls.get(step)
        if call is None:
            return operands, {}
        visible = len(operands) - len(call.reads)
        return operands[:visible], dict(zip(call.reads, operands[visible:], strict=True))
