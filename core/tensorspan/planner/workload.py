"""The part of a lowered stage that devices must compute, as nodes grouped by step."""

from __future__ import annotations

import bisect
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from tensorspan.backend.program import Node, Value
from tensorspan.backend.tracing import Array, ancestors
from tensorspan.dtypes import NDArray
from tensorspan.planner.block import Slot, Step
from tensorspan.planner.specialise import Lowered

# A constant may grow to this many elements and still be kept rather than computed again.
_SMALL = 4096


@dataclass(frozen=True, eq=False)
class StepNodes:
    """The nodes of one step, which all go to one device."""

    step: Step
    nodes: Sequence[Node]


@dataclass(frozen=True)
class DeviceWork:
    works: Sequence[StepNodes]
    literals: Mapping[int, Node]
    """Scalars, which each program that uses them repeats."""
    constants: Mapping[int, NDArray]
    results: Mapping[int, Value]
    """What must exist when the devices are done."""
    statuses: Collection[int]
    names: Mapping[int, str]


def is_literal(node: Node) -> bool:
    return node.op == "full" and node.output.size <= 1


def device_work(lowered: Lowered, targets: Iterable[Slot]) -> DeviceWork:
    """Everything that the stage's exits, host steps, checks and `targets` need."""
    slots = [*lowered.exits, *(x for step in lowered.host_steps for x in step.inputs), *targets]
    kept = [lowered.arrays[slot] for slot in slots if slot in lowered.arrays]
    kept += [array for _, check, _ in lowered.checks for array in check.witnesses]
    statuses = [status for _, _, status in lowered.checks]

    def is_constant(array: Array) -> bool:
        return array.is_known and (array.op is None or array.size <= 1)

    constants = {array.id: array.value() for array in kept if is_constant(array)}
    kept = [array for array in kept if not is_constant(array)]
    nodes: dict[int, list[Node]] = {}
    literals = {}
    for array in ancestors(kept + statuses):
        if array.op is None:
            if array.is_known:
                constants[array.id] = array.value()
        elif is_literal(node := array.as_node()):
            literals[array.id] = node
        else:
            nodes.setdefault(bisect.bisect(lowered.first_ids, array.id) - 1, []).append(node)
    return DeviceWork(
        [StepNodes(lowered.steps[i], members) for i, members in nodes.items()],
        literals,
        constants,
        {array.id: array.as_value() for array in kept},
        {status.id for status in statuses},
        {array.id: slot.name for slot, array in reversed(dict(lowered.arrays).items())},
    )


def constant_values(nodes: Iterable[Node], given: Iterable[int]) -> set[int]:
    """`given`, and the results that follow from those alone without growing large."""
    constant = set(given)
    for node in nodes:
        if all(value.id in constant for value in node.inputs):
            grows = node.output.size > max(sum(value.size for value in node.inputs), _SMALL)
            if not grows:
                constant.add(node.output.id)
    return constant
