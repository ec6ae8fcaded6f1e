"""The pass that groups placed nodes into programs.

A node's level is how many times the longest path to it changes device. Nodes of one device and one
level form a group; every edge between groups then climbs a level, so groups cannot form a cycle.
Groups of one device are merged afterwards wherever no path between them leaves the device, unless
that would make heavy work wait for another device when it could run beside it.
"""

from __future__ import annotations

import enum
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from graphlib import TopologicalSorter

import numpy as np

from tensorspan.backend.device import Device
from tensorspan.backend.program import Attributes, Node, Program, Value, renumbered
from tensorspan.backend.tracing import next_id
from tensorspan.dtypes import NDArray
from tensorspan.planner import costs
from tensorspan.planner.block import Step
from tensorspan.planner.placement import Placement
from tensorspan.planner.workload import DeviceWork, constant_values, is_literal

# With this many operations, a group takes longer than handing it to a thread does.
_HEAVY_OPERATIONS = 1_000_000
# Alone, these are cheaper to repeat in their consumer than to keep.
_NOT_WORTH_KEEPING = ("reshape", "broadcast", "full", "iota")


class Phase(enum.Enum):
    ONCE = "once"
    """It depends only on constants."""
    EACH_RUN = "each run"
    COMMIT = "at commit"
    """It updates variables in place."""


@dataclass(frozen=True, eq=False)
class Partition:
    """One program on one device. `inputs` and `outputs` are the stage's ids for its values."""

    device: Device
    phase: Phase
    program: Program
    inputs: Mapping[int, str]
    """With each, its name in reports."""
    outputs: tuple[int, ...]
    statuses: tuple[int, ...]
    steps: tuple[Step | None, ...]
    """For each node of the program, the step that it comes from."""
    operations: int


@dataclass(frozen=True)
class Partitioning:
    """A stage's partitions, in an order in which they can run."""

    partitions: Sequence[Partition]
    constants: Mapping[int, NDArray]
    overlaps: bool
    """Whether it pays to run the devices side by side."""
    placement: Placement


@dataclass(eq=False)
class _Group:
    device: Device
    phase: Phase
    nodes: list[Node] = field(default_factory=list)
    before: set[_Group] = field(default_factory=set)
    after: set[_Group] = field(default_factory=set)
    operations: int = 0

    @property
    def is_heavy(self) -> bool:
        return self.phase is Phase.EACH_RUN and self.operations >= _HEAVY_OPERATIONS


def partition(
    device_work: DeviceWork, placement: Placement, in_place: Collection[int]
) -> Partitioning:
    """`in_place` holds the results of the scatters that are to run at commit."""
    literals, nodes, devices, steps = dict(device_work.literals), [], {}, {}
    for work, device in placement.devices.items():
        for node in placement.nodes[work]:
            if is_literal(node):
                literals[node.output.id] = node
            else:
                nodes.append(node)
                devices[node.output.id], steps[node.output.id] = device, work.step

    constant = constant_values(nodes, [*device_work.constants, *literals])
    phases = dict.fromkeys(_hoisted(nodes, constant), Phase.ONCE)
    phases |= dict.fromkeys(in_place, Phase.COMMIT)
    groups = _by_level(nodes, devices, phases)
    overlaps = len({group.device for group in groups if group.is_heavy}) > 1
    groups = _merged(groups, overlaps)

    order = {node.output.id: i for i, node in enumerate(nodes)}
    shared = set(device_work.results)
    for group in groups:
        group.nodes.sort(key=lambda node: order[node.output.id])
        own = {node.output.id for node in group.nodes}
        shared.update(x.id for node in group.nodes for x in node.inputs if x.id not in own)
    maker = _ProgramMaker(
        device_work, literals, steps, shared, constant, dict(device_work.constants)
    )
    partitions = [maker.partition(group) for group in groups]
    return Partitioning(partitions, maker.constants, overlaps, placement)


def _hoisted(nodes: Sequence[Node], constant: set[int]) -> set[int]:
    hoisted: set[int] = set()
    for node in reversed(nodes):
        key = node.output.id
        if key in hoisted or (key in constant and node.op not in _NOT_WORTH_KEEPING):
            hoisted.update((key, *(value.id for value in node.inputs)))
    return hoisted


def _by_level(
    nodes: Iterable[Node], devices: Mapping[int, Device], phases: Mapping[int, Phase]
) -> list[_Group]:
    groups: dict[tuple[Phase, int, Device], _Group] = {}
    found: dict[int, tuple[_Group, int]] = {}
    for node in nodes:
        device, phase = devices[node.output.id], phases.get(node.output.id, Phase.EACH_RUN)
        sources = [found[value.id] for value in node.inputs if value.id in found]
        level = max(
            (at + (group.device is not device) for group, at in sources if group.phase is phase),
            default=0,
        )
        if (phase, level, device) not in groups:
            groups[phase, level, device] = _Group(device, phase)
        group = groups[phase, level, device]
        group.nodes.append(node)
        group.operations += costs.operations(node)
        found[node.output.id] = group, level
        for source, _ in sources:
            if source is not group:
                source.after.add(group)
                group.before.add(source)
    return [groups[key] for key in sorted(groups, key=lambda key: key[1])]


def _merged(groups: Sequence[_Group], overlaps: bool) -> list[_Group]:
    latest: dict[tuple[Phase, Device], _Group] = {}
    kept = dict.fromkeys(groups)
    for group in groups:
        earlier = latest.get((group.phase, group.device))
        latest[group.phase, group.device] = group
        if earlier is None or (overlaps and earlier.is_heavy) or _detours(earlier, group):
            continue
        del kept[earlier]
        group.nodes += earlier.nodes
        group.operations += earlier.operations
        for other in earlier.before:
            other.after = other.after - {earlier} | {group}
        for other in earlier.after:
            other.before = other.before - {earlier} | {group}
        group.before = (group.before | earlier.before) - {group}
        group.after = (group.after | earlier.after) - {group}
    position = {group: i for i, group in enumerate(groups)}
    waits = {group: sorted(group.before, key=position.__getitem__) for group in kept}
    return list(TopologicalSorter(waits).static_order())


def _detours(first: _Group, last: _Group) -> bool:
    """Whether a path from `first` reaches `last` through another group."""
    seen = first.after - {last}
    pending = deque(seen)
    while pending and last not in seen:
        following = pending.popleft().after - seen
        seen |= following
        pending += following
    return last in seen


@dataclass
class _ProgramMaker:
    device_work: DeviceWork
    literals: Mapping[int, Node]
    steps: Mapping[int, Step]
    shared: set[int]
    constant: set[int]
    constants: dict[int, NDArray]

    def partition(self, group: _Group) -> Partition:
        own = {node.output.id for node in group.nodes}
        operands = {x.id: x for node in group.nodes for x in node.inputs if x.id not in own}
        repeated = self._repeated_literals(operands, group.device)
        inputs = [value for key, value in operands.items() if key not in repeated]
        combining, statuses = self._one_status(group)
        nodes = [*repeated.values(), *group.nodes, *combining]
        outputs = [node.output for node in group.nodes if node.output.id in self.shared]
        outputs = list(dict.fromkeys(outputs + statuses))

        tables = {node.inputs[0] for node in group.nodes if group.phase is Phase.COMMIT}
        program = replace(
            renumbered(inputs, nodes, outputs),
            donated=frozenset(i for i, value in enumerate(inputs) if value in tables),
            constant=frozenset(i for i, value in enumerate(inputs) if value.id in self.constant),
        )
        return Partition(
            group.device,
            group.phase,
            program,
            {value.id: self._name(value) for value in inputs},
            tuple(value.id for value in outputs),
            tuple(value.id for value in statuses),
            tuple(self.steps.get(node.output.id) for node in nodes),
            group.operations,
        )

    def _repeated_literals(self, operands: Iterable[int], device: Device) -> dict[int, Node]:
        literals = [self.literals[key] for key in operands if key in self.literals]
        repeated = {}
        for node, answer in zip(literals, device.supports_all(literals), strict=True):
            if answer is True:
                repeated[node.output.id] = node
            else:
                value = np.full(node.output.shape, node.attrs["value"], node.output.dtype)
                self.constants[node.output.id] = value
        return repeated

    def _one_status(self, group: _Group) -> tuple[list[Node], list[Value]]:
        """The nodes that reduce the group's statuses to the first failure, if its device can."""
        statuses = [n.output for n in group.nodes if n.output.id in self.device_work.statuses]
        nodes: list[Node] = []
        for status in statuses[1:]:
            operands = (nodes[-1].output if nodes else statuses[0], status)
            nodes.append(Node("minimum", operands, replace(status, id=next_id()), Attributes()))
        if nodes and group.device.supports(nodes[0]) is True:
            return nodes, [nodes[-1].output]
        return [], statuses

    def _name(self, value: Value) -> str:
        step = self.steps.get(value.id)
        return self.device_work.names.get(value.id) or (step.origin.name if step else "a constant")
