"""Stages: the cached, compiled form of a routine for one set of shapes."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tensorspan.backend.device import Device
from tensorspan.backend.tracing import next_id
from tensorspan.planner.block import Routine, Slot, Step
from tensorspan.planner.partition import Partition, Partitioning, Phase
from tensorspan.planner.placement import Placer
from tensorspan.planner.specialise import Frontier, Lowered
from tensorspan.runtime.audition import Audition
from tensorspan.runtime.compiling import CompiledProgram
from tensorspan.runtime.resident import HOST, Resident


@dataclass(eq=False)
class Junction:
    """Where a stage starts. `guards` are the inputs on whose values stages here are keyed."""

    frontier: Frontier
    depth: int = 0
    guards: tuple[int, ...] = ()


@dataclass(eq=False)
class Deployment:
    """A layout that is ready to run. `given` holds its constants and what follows from them."""

    layout: Partitioning
    lowered: Lowered
    compiled: dict[Partition, CompiledProgram]
    given: dict[int, Resident]
    shared_results: list[object] = field(default_factory=list)
    """Keeps alive the entries through which other plans find the same constant results."""

    def __post_init__(self) -> None:
        self.each_run = self.in_phase(Phase.EACH_RUN)
        self.at_commit = self.in_phase(Phase.COMMIT)
        self.devices = {partition.device for partition in self.each_run}
        self.statuses = [key for partition in self.each_run for key in partition.statuses]
        self.copying: dict[Partition, CompiledProgram] = {}
        """The commit partitions again, for when their variables cannot be overwritten."""
        self.placement = functools.cache(lambda: op_devices(self.layout, self.lowered))

    def in_phase(self, phase: Phase) -> list[Partition]:
        return [partition for partition in self.layout.partitions if partition.phase is phase]


class Stage:
    """A lowered stage, with the ids under which a run keeps its values."""

    def __init__(
        self, routine: Routine, lowered: Lowered, placer: Placer, in_place: set[int], depth: int
    ) -> None:
        self.lowered = lowered
        self.placer = placer
        self.in_place = in_place
        self.deployment: Deployment | None = None
        self.audition = Audition() if placer.has_a_choice else None
        self.next = Junction(lowered.rest, depth + 1) if lowered.rest else None

        from_host = {slot: next_id() for step in lowered.host_steps for slot in step.outputs}

        def ids(slots: Sequence[Slot]) -> list[int]:
            return [from_host.get(slot) or lowered.arrays[slot].id for slot in slots]

        self.inputs = [array.id for array in lowered.inputs]
        self.host_steps = [(x, ids(x.inputs), ids(x.outputs)) for x in lowered.host_steps]
        self.exits = ids(lowered.exits)

        results = [] if lowered.rest else self.exits
        first = {key: i for i, key in reversed([*enumerate(results)])}
        self.fetched = [
            (key, slot.name, None if first[key] == i else first[key])
            for i, (key, slot) in enumerate(zip(results, routine.outputs, strict=False))
        ]
        """In the last stage: each output's id, its name, and any earlier one with that id."""
        self.written = dict(zip(routine.writes, results[len(routine.outputs) :], strict=False))


def op_devices(layout: Partitioning, lowered: Lowered) -> Mapping[str, str]:
    """Each op's device. An op without work goes with what makes its value, or else takes it."""
    working: dict[Step, Device] = {w.step: device for w, device in layout.placement.devices.items()}
    holders = {
        key: partition.device
        for partition in reversed(layout.partitions)
        for key in partition.inputs
    }
    for work, device in layout.placement.devices.items():
        for node in work.nodes:
            holders[node.output.id] = device
            for value in node.inputs:
                holders.setdefault(value.id, device)

    names = {}
    for step in lowered.steps:
        values = [lowered.arrays[slot].id for slot in step.outputs]
        found = working.get(step) or next((holders[key] for key in values if key in holders), None)
        if found and (step in working or step.origin.name not in names):
            names[step.origin.name] = found.name
    return names | {step.origin.name: HOST for step in lowered.host_steps}
