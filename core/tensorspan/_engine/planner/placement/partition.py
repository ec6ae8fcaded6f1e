"""The pass that groups placed nodes into partitions, each one program for one device.

Fewer, larger programs are better, because a device can fuse only within one. But a device's nodes
cannot always share a program. In the chain `a -> b -> c`, with `a` and `c` on a GPU and `b` on
numpy, a program of `a` and `c` would wait for `b` while `b` waited for it. The pass avoids such
cycles:

1. Each node gets a `Phase`. Nodes of different phases never share a program.
2. Each node gets a *level*: the most changes of device on any path to it within its phase. Above,
   `a`, `b` and `c` have the levels 0, 1 and 2.
3. The nodes of one phase, level and device form a group. Within a phase, every edge between groups
   goes to a higher level, so the groups cannot form a cycle.
4. Groups of one device and phase are merged, unless a path between them passes through another
   group. A heavy group also stays apart if several devices have heavy work, since merging could
   make it wait for another device when it could run at the same time.
5. Each group becomes a `Program`.
"""

from __future__ import annotations

import enum
import functools
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from graphlib import TopologicalSorter

import numpy as np

from tensorspan._engine.planner.ir import Step
from tensorspan._engine.planner.lowering.device_work import DeviceWork, StepNodes, is_literal
from tensorspan._engine.planner.placement import costs
from tensorspan._engine.planner.placement.placer import Placement
from tensorspan.backend.catalog import PROGRAM_OPS
from tensorspan.backend.device import Device, offer
from tensorspan.backend.program import (
    Attributes,
    Node,
    Program,
    Value,
    renumbered,
)
from tensorspan.backend.sizes import Symbols, current, holds_size
from tensorspan.backend.tracing import next_id
from tensorspan.dtypes import NDArray

# A group with this many operations is *heavy*: running it takes longer than handing it to a thread.
_HEAVY_OPERATIONS = 1_000_000


class Phase(enum.Enum):
    """When a partition runs."""

    ONCE = "once"
    """The partition depends only on constants, so it runs once and its results are kept."""
    EACH_RUN = "each run"
    """The partition runs every time that its stage does."""
    COMMIT = "at commit"
    """The partition updates variables in place, so it runs only once the run has succeeded."""


@dataclass(frozen=True, eq=False)
class Partition:
    """A part of a stage that one device runs as one program.

    A program numbers its values from 0. `inputs`, `outputs` and `statuses` hold the ids that the
    same values have in the whole stage, which is how partitions are connected.
    """

    device: Device
    phase: Phase
    program: Program
    inputs: Mapping[int, str]
    """The id of each of the program's inputs, in order, with its name for reports."""
    outputs: tuple[int, ...]
    """The id of each of the program's outputs, in order."""
    statuses: tuple[int, ...]
    """The ids of the outputs that tell whether a check failed."""
    works: tuple[StepNodes | None, ...]
    """For each node of the program, the step that it comes from, or None if this pass added it."""
    operations: int
    """An estimate of the program's work, in simple arithmetic operations."""

    @functools.cached_property
    def steps(self) -> list[Step | None]:
        """The step of each of `works`."""
        return [work.step if work else None for work in self.works]

    @functools.cached_property
    def measure(self) -> Callable[..., tuple[list[tuple[int, ...]], int]]:
        """A function from the program's `sizes` to its outputs' shapes and its `operations`."""
        operations = self.operations if self.program.sizes else current(self.operations)
        return self.program.size_function(([x.shape for x in self.program.outputs], operations))

    @functools.cached_property
    def fixed_measures(self) -> tuple[list[tuple[int, ...]], int]:
        """What `measure` gives for a program without symbolic sizes."""
        return self.measure()


@dataclass(frozen=True)
class Partitioning:
    """The partitions of one stage, in an order in which they can run."""

    partitions: Sequence[Partition]
    constants: Mapping[int, NDArray]
    """The values that the host provides, by id. They include literals that a device declined."""
    overlaps: bool
    """Whether several devices have heavy work, so that it pays to run them at the same time."""
    placement: Placement


@dataclass(eq=False)
class _Group:
    """The nodes of a future partition, which reads the groups `before` and feeds those `after`."""

    device: Device
    phase: Phase
    nodes: list[Node] = field(default_factory=list)
    before: set[_Group] = field(default_factory=set)
    after: set[_Group] = field(default_factory=set)
    operations: int = 0

    @property
    def is_heavy(self) -> bool:
        """Whether the group does enough work in each run to be worth a thread of its own."""
        return self.phase is Phase.EACH_RUN and current(self.operations) >= _HEAVY_OPERATIONS


def partition(
    device_work: DeviceWork,
    placement: Placement,
    in_place: Collection[int],
    symbols: Symbols | None = None,
    downloads: Iterable[Value] = (),
) -> Partitioning:
    """Group the placed nodes of a stage into partitions.

    `in_place` holds the ids of the results of the scatters that are to run at commit. A stage
    with symbolic sizes gives its `symbols`, and the results that the host `downloads`.
    """
    literals, nodes, devices, works = dict(device_work.literals), [], {}, {}
    for work, device in placement.devices.items():
        for node in placement.nodes[work]:
            if is_literal(node):
                literals[node.output.id] = node
            else:
                nodes.append(node)
                devices[node.output.id], works[node.output.id] = device, work

    once = _computed_once(nodes, devices, device_work.constant_variables)
    phases = dict.fromkeys(once, Phase.ONCE)
    phases |= dict.fromkeys(in_place, Phase.COMMIT)
    groups = _by_level(nodes, works, placement, phases)
    overlaps = len({group.device for group in groups if group.is_heavy}) > 1
    groups = _merged(groups, overlaps)

    # Merging disturbed the order of the nodes, so restore it. Also find the values that programs
    # must output: the stage's results, and any value that another group reads.
    order = {node.output.id: i for i, node in enumerate(nodes)}
    exported = set(device_work.results)
    for group in groups:
        group.nodes.sort(key=lambda node: order[node.output.id])
        own = {node.output.id for node in group.nodes}
        exported.update(x.id for node in group.nodes for x in node.inputs if x.id not in own)
    builder = _PartitionBuilder(device_work, literals, works, exported, dict(device_work.constants))
    partitions = [builder.partition(group) for group in groups]
    if symbols:
        simplify = symbols.simplifier()
        staying = set(device_work.results).difference(value.id for value in downloads)
        for i, part in enumerate(partitions):
            program = replace(part.program, sizes=symbols.sizes, growing=_growing(part, staying))
            partitions[i] = replace(part, program=program.with_sizes(simplify))
    return Partitioning(partitions, builder.constants, overlaps, placement)


def _growing(part: Partition, staying: Collection[int]) -> frozenset[int]:
    """Return `Program.growing`, given the ids of the stage's results that stay on their devices."""
    program = part.program
    sized = {value.id for value in program.inputs if holds_size(value.shape)}
    longer = {x.output.id for x in program.nodes if x.op == "concat" and x.inputs[0].id in sized}
    pairs = enumerate(zip(program.outputs, part.outputs, strict=True))
    return frozenset(i for i, (value, key) in pairs if value.id in longer and key in staying)


def _computed_once(
    nodes: Sequence[Node], devices: Mapping[int, Device], variables: Iterable[int]
) -> set[int]:
    """Return the ids of the constant results that are worth computing once and keeping.

    Some are not worth it for their own sake: an op that is cheap to repeat, such as a broadcast,
    and a rearranged variable, which would double the memory that the variable takes. Those are
    included only if an included node needs them, or if they would cross to another device.
    """
    constant = [node for node in nodes if node.output.is_constant]
    from_variables = set(variables)
    for node in constant:
        if any(value.id in from_variables for value in node.inputs):
            from_variables.add(node.output.id)
    once = {
        x.id
        for node in nodes
        for x in node.inputs
        if x.is_constant and devices.get(x.id) is not devices[node.output.id]
    }
    for node in reversed(constant):
        key, op = node.output.id, PROGRAM_OPS[node.op]
        is_rearranged = key in from_variables and op.family == "movement"
        if key in once or not (op.cheap_to_repeat or is_rearranged):
            once.update((key, *(value.id for value in node.inputs)))
    return once


def _by_level(
    nodes: Iterable[Node],
    works: Mapping[int, StepNodes],
    placement: Placement,
    phases: Mapping[int, Phase],
) -> list[_Group]:
    """Group the nodes by phase, level and device, and return the groups by rising level.

    The nodes of a step stay together. Otherwise some would run early, and their results would take
    up memory while they waited for the rest.
    """
    by_step: dict[tuple[StepNodes, Phase], list[Node]] = {}
    for node in nodes:
        key = node.output.id
        by_step.setdefault((works[key], phases.get(key, Phase.EACH_RUN)), []).append(node)
    order = [*Phase]
    groups: dict[tuple[Phase, int, Device], _Group] = {}
    found: dict[int, tuple[_Group, int]] = {}
    for (work, phase), own in sorted(by_step.items(), key=lambda item: order.index(item[0][1])):
        device = placement.devices[work]
        sources = [found[x.id] for node in own for x in node.inputs if x.id in found]
        level = max(
            (at + (group.device is not device) for group, at in sources if group.phase is phase),
            default=0,
        )
        if (phase, level, device) not in groups:
            groups[phase, level, device] = _Group(device, phase)
        group = groups[phase, level, device]
        group.nodes += own
        for node in own:
            group.operations += costs.operations(node)
            found[node.output.id] = group, level
        for source, _ in sources:
            if source is not group:
                source.after.add(group)
                group.before.add(source)
    return [groups[key] for key in sorted(groups, key=lambda key: key[1])]


def _merged(groups: Sequence[_Group], overlaps: bool) -> list[_Group]:
    """Merge each group with the previous one of its phase and device, where that is allowed.

    Return the remaining groups in an order in which they can run.
    """
    latest: dict[tuple[Phase, Device], _Group] = {}
    remaining = dict.fromkeys(groups)
    for group in groups:
        earlier = latest.get((group.phase, group.device))
        latest[group.phase, group.device] = group
        if earlier is None or (overlaps and earlier.is_heavy) or _has_indirect_path(earlier, group):
            continue
        del remaining[earlier]
        group.nodes += earlier.nodes
        group.operations += earlier.operations
        for other in earlier.before:
            other.after = other.after - {earlier} | {group}
        for other in earlier.after:
            other.before = other.before - {earlier} | {group}
        group.before = (group.before | earlier.before) - {group}
        group.after = (group.after | earlier.after) - {group}
    position = {group: i for i, group in enumerate(groups)}
    waits = {group: sorted(group.before, key=position.__getitem__) for group in remaining}
    return list(TopologicalSorter(waits).static_order())


def _has_indirect_path(first: _Group, last: _Group) -> bool:
    """Return whether a path from `first` reaches `last` through another group."""
    seen = first.after - {last}
    pending = deque(seen)
    while pending and last not in seen:
        following = pending.popleft().after - seen
        seen |= following
        pending += following
    return last in seen


@dataclass
class _PartitionBuilder:
    """Turns the groups of one stage into partitions."""

    device_work: DeviceWork
    literals: Mapping[int, Node]
    works: Mapping[int, StepNodes]
    exported: set[int]
    """The ids of the values that are needed outside the program that computes them."""
    constants: dict[int, NDArray]
    """The values that the host provides, by id."""

    def partition(self, group: _Group) -> Partition:
        """Build the program for `group`. One that runs at commit may overwrite its tables."""
        own = {node.output.id for node in group.nodes}
        operands = {x.id: x for node in group.nodes for x in node.inputs if x.id not in own}
        repeated = self._repeated_literals(operands, group.device)
        inputs = [value for key, value in operands.items() if key not in repeated]
        combining, statuses = self._combined_status(group)
        nodes = [*repeated.values(), *group.nodes, *combining]
        outputs = [node.output for node in group.nodes if node.output.id in self.exported]
        outputs = list(dict.fromkeys(outputs + statuses))

        tables = {node.inputs[0] for node in group.nodes if group.phase is Phase.COMMIT}
        program = replace(
            renumbered(inputs, nodes, outputs),
            donated=frozenset(i for i, value in enumerate(inputs) if value in tables),
            constant=frozenset(i for i, value in enumerate(inputs) if value.is_constant),
        )
        return Partition(
            group.device,
            group.phase,
            program,
            {value.id: self._name(value) for value in inputs},
            tuple(value.id for value in outputs),
            tuple(value.id for value in statuses),
            tuple(self.works.get(node.output.id) for node in nodes),
            group.operations,
        )

    def _repeated_literals(self, operands: Iterable[int], device: Device) -> dict[int, Node]:
        """Return the literals among `operands` that `device` can make, to copy into its program.

        The others are added to `constants`, and so become inputs of the program.
        """
        literals = [self.literals[key] for key in operands if key in self.literals]
        repeated = {}
        for node, answer in zip(literals, offer(device, literals), strict=True):
            if answer is True:
                repeated[node.output.id] = node
            else:
                value = np.full(node.output.shape, node.attrs["value"], node.output.dtype)
                self.constants[node.output.id] = value
        return repeated

    def _combined_status(self, group: _Group) -> tuple[list[Node], list[Value]]:
        """Return the nodes that combine the group's statuses, and the statuses left to output.

        The minimum of the statuses names the first failure, so the host need download only that. On
        a device that cannot take the minimum, the statuses stay separate.
        """
        statuses = [n.output for n in group.nodes if n.output.id in self.device_work.statuses]
        nodes: list[Node] = []
        for status in statuses[1:]:
            operands = (nodes[-1].output if nodes else statuses[0], status)
            nodes.append(Node("minimum", operands, replace(status, id=next_id()), Attributes()))
        if nodes and group.device.supports(nodes[0]) is True:
            return nodes, [nodes[-1].output]
        return [], statuses

    def _name(self, value: Value) -> str:
        """Return the name of `value` in reports."""
        work = self.works.get(value.id)
        unnamed = work.step.origin.name if work else "a constant"
        return self.device_work.names.get(value.id) or unnamed
