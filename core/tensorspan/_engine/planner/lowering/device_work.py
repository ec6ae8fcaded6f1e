"""The pass that collects the nodes that devices must compute for one stage.

Lowering makes arrays that nothing uses, and arrays whose values are already known. This pass walks
back from the values that the stage must produce, and sorts the arrays that it meets into constants,
literals and nodes to compute. It groups the nodes by the step that they come from, because devices
are chosen step by step.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from tensorspan._engine.planner.ir import Slot, Step
from tensorspan._engine.planner.lowering.specialise import Lowered
from tensorspan.backend.catalog import PROGRAM_OPS
from tensorspan.backend.program import Node, Value
from tensorspan.backend.tracing import Array, ancestors
from tensorspan.dtypes import NDArray

# A result of constants with at most this many bytes is worth keeping, even if it is larger than its
# operands.
_SMALL_CONSTANT_BYTES = 32768


@dataclass(frozen=True, eq=False)
class StepNodes:
    """The nodes that one step was lowered to. They are placed together, on one device."""

    step: Step
    nodes: Sequence[Node]


@dataclass(frozen=True)
class DeviceWork:
    """Everything that devices must compute in one stage. Each mapping's keys are ids of values."""

    by_step: Sequence[StepNodes]
    """The nodes to compute, in an order in which they can run."""
    literals: Mapping[int, Node]
    """The scalar constants. Each program that uses one gets its own copy of the node."""
    constants: Mapping[int, NDArray]
    """The values that are known already, and that the host provides."""
    size_values: Mapping[int, Array]
    """The values that the host works out from each run's sizes, such as a tensor's shape."""
    results: Mapping[int, Value]
    """The values that must exist when the devices are done."""
    statuses: Collection[int]
    """The ids of the statuses of the stage's checks."""
    names: Mapping[int, str]
    """The tensor name of each value that has one, for reports."""


def is_literal(node: Node) -> bool:
    """Return whether `node` is a constant of at most one element."""
    return PROGRAM_OPS[node.op].is_fill and not node.is_sized and node.output.size <= 1


def device_work(lowered: Lowered, targets: Iterable[Slot]) -> DeviceWork:
    """Collect the nodes behind the stage's exits, its host steps, its checks and `targets`."""
    slots = [*lowered.exits, *(x for step in lowered.host_steps for x in step.inputs), *targets]
    needed = [lowered.arrays[slot] for slot in slots if slot in lowered.arrays]
    needed += [array for _, check, _ in lowered.checks for array in check.witnesses]
    statuses = [status for _, _, status in lowered.checks]

    def is_from_host(array: Array) -> bool:
        is_planned = array.is_known or array.is_sized or array.recipe is not None
        return is_planned and (array.op is None or array.size <= 1)

    from_host = {array.id: array for array in needed if is_from_host(array)}
    needed = [array for array in needed if array.id not in from_host]
    nodes: dict[int, list[Node]] = {}
    literals = {}
    for array in ancestors(needed + statuses):
        if array.op is None:
            if is_from_host(array):
                from_host[array.id] = array
        elif is_literal(node := array.as_node()):
            literals[array.id] = node
        else:
            nodes.setdefault(lowered.step_number(array), []).append(node)
    return DeviceWork(
        [StepNodes(lowered.steps[i], members) for i, members in sorted(nodes.items())],
        literals,
        {key: array.value() for key, array in from_host.items() if array.is_known},
        {key: array for key, array in from_host.items() if not array.is_known},
        {array.id: array.as_value() for array in needed},
        {status.id for status in statuses},
        {array.id: slot.name for slot, array in reversed(dict(lowered.arrays).items())},
    )


def constant_values(nodes: Iterable[Node], given: Iterable[int]) -> set[int]:
    """Return the ids in `given`, and those of the results that are computed from them alone.

    Such results can be computed once and kept. A result is left out if it is large and has more
    bytes than its operands together, because keeping it would waste memory. A broadcast is one
    example, and int8 weights that are cast to float32 are another.
    """
    constant = set(given)
    for node in nodes:
        if all(value.id in constant for value in node.inputs) and not node.is_sized:
            operand_bytes = sum(value.nbytes for value in node.inputs)
            if node.output.nbytes <= max(operand_bytes, _SMALL_CONSTANT_BYTES):
                constant.add(node.output.id)
    return constant
