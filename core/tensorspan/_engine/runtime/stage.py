"""Stages: the part of a routine that can be planned before a host step must run."""

from __future__ import annotations

import functools
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from tensorspan._engine.planner.ir import Routine, Slot, Step
from tensorspan._engine.planner.lowering.device_work import DeviceWork
from tensorspan._engine.planner.lowering.specialise import Lowered, RemainingSteps
from tensorspan._engine.planner.placement.memory import memory_use
from tensorspan._engine.planner.placement.partition import Partition, Partitioning, Phase
from tensorspan._engine.planner.placement.placer import Placer
from tensorspan._engine.planner.placement.trial import PlacementTrial
from tensorspan._engine.runtime.lru import LruCache
from tensorspan._engine.runtime.program_cache import CompiledProgram
from tensorspan._engine.runtime.report import RunReport
from tensorspan._engine.runtime.resident import HOST, Resident
from tensorspan._engine.runtime.signatures import Pattern, Place, Signature
from tensorspan.backend.device import Device
from tensorspan.backend.sizes import holds_size, replaced
from tensorspan.backend.tracing import next_id
from tensorspan.dtypes import NDArray

# A size counts as staying only while fewer than this many others come between its runs.
_STREAKS_KEPT = 8


@dataclass(eq=False)
class StageEntry:
    """A point in a routine at which a stage starts."""

    remaining: RemainingSteps
    depth: int = 0
    """How many stages come before this point."""
    keyed_inputs: tuple[int, ...] = ()
    """The inputs whose values, and not only whose shapes, decide which stage runs here."""
    latest: Signature = ()
    """The signature for which a stage was last planned here."""
    varying: set[Place] = field(default_factory=set)
    """The places at which signatures have differed. A new sized stage has symbols there."""
    sized_stages: tuple[Stage, ...] = ()
    failures: int = 0
    """How many signatures in a row could be planned exactly, but not with symbolic sizes."""

    @staticmethod
    def after(lowered: Lowered, depth: int) -> StageEntry | None:
        """The entry that follows a stage, if one does. Sizes that vary in the stage vary there."""
        if lowered.rest is None:
            return None
        varying = {
            (i, axis)
            for i, slot in enumerate(lowered.rest.slots)
            if slot in lowered.arrays
            for axis, size in enumerate(lowered.arrays[slot].shape)
            if holds_size(size)
        }
        return StageEntry(lowered.rest, depth + 1, varying=varying)


@dataclass(eq=False)
class Prepared:
    """The results of a stage's partitions that run once."""

    variables: list[weakref.ref[Resident]]
    """The values that the stage's constant variables had. They are not kept alive for this."""
    changes: int
    """How many runs in a row have found one of those variables changed."""
    values: dict[int, Resident] = field(default_factory=dict)
    failed: list[int] = field(default_factory=list)
    """The statuses of failed checks. Every run raises them, in their turn among the others."""
    shared: list[object] = field(default_factory=list)
    """Keeps alive the cache entries through which other stages find the same results."""


@dataclass(eq=False)
class CompiledStage:
    """One placement of a stage, ready to run."""

    partitioning: Partitioning
    lowered: Lowered
    device_work: DeviceWork
    programs: dict[Partition, CompiledProgram]
    constants: dict[int, Resident]
    constant_variables: Sequence[int]
    """The ids of the variables that the programs treat as constants."""
    prepared: Prepared | None = None
    guards_hold: Callable[..., bool] = lambda: True
    """For a sized stage, whether the plan and the programs are right for the given sizes."""
    size_values: Sequence[tuple[int, Callable[..., NDArray]]] = ()
    """Each value that follows from the sizes: its id, and a function that computes it."""

    def __post_init__(self) -> None:
        self.each_run = self.in_phase(Phase.EACH_RUN)
        self.at_commit = self.in_phase(Phase.COMMIT)
        self.devices = {partition.device for partition in self.each_run}
        self.statuses = [key for partition in self.each_run for key in partition.statuses]
        self.copying: dict[Partition, CompiledProgram] = {}
        """The commit partitions again, for when their variables must not be overwritten."""
        memory = self.partitioning.placement.memory
        self.prepares = bool(self.constant_variables or self.in_phase(Phase.ONCE) or memory)
        """Whether a run must first see to the stage's constants, or to room on its devices."""
        handed_on = {key for part in self.each_run for key in part.outputs}
        handed_on -= {*self.device_work.results, *self.statuses}
        handed_on -= {key for part in self.at_commit for key in part.inputs}
        self.readers = Counter(x for part in self.each_run for x in part.inputs if x in handed_on)
        """For each value that only passes between partitions, how many of them read it."""

    @functools.cached_property
    def op_devices(self) -> Mapping[str, str]:
        """The name of each op's device."""
        return _op_devices(self.partitioning, self.lowered)

    def memory_use(self, sizes: Sequence[int]) -> Mapping[str, int]:
        """The most bytes that a run with these `sizes` holds on each device, by its name."""
        parse = functools.cache(lambda size: size.symbols.parse(size.text, sizes))
        devices = self.partitioning.placement.devices
        use = memory_use(self.device_work, devices, lambda size: replaced(size, parse))
        return {device.name: nbytes for device, nbytes in use.items()}

    def in_phase(self, phase: Phase) -> list[Partition]:
        """The partitions of one phase, in an order in which they can run."""
        return [part for part in self.partitioning.partitions if part.phase is phase]


@dataclass(eq=False)
class Review:
    """A search for a better placement, which a background thread fills in."""

    report: RunReport
    built: CompiledStage | None = None
    is_done: bool = False


@dataclass(eq=False)
class Streak:
    """The recent runs of a sized stage with one set of sizes."""

    began: float
    runs: int = 1
    is_promoted: bool = False


class Stage:
    """A lowered stage, with the ids under which a run keeps its values.

    It is placed and compiled at its first run. If that placement was chosen by cost, a `trial` may
    later move it. An *exact* stage serves one signature. A *sized* stage has a `pattern`, and
    serves the signatures that match it and pass its guards.
    """

    def __init__(
        self,
        routine: Routine,
        lowered: Lowered,
        placer: Placer,
        in_place: set[int],
        following: StageEntry | None,
        pattern: Pattern | None,
    ) -> None:
        self.lowered = lowered
        self.placer = placer
        self.in_place = in_place
        self.lock = threading.RLock()
        """Held to change `compiled`, `trial` or `review`."""
        self.compiled: CompiledStage | None = None
        self.trial = PlacementTrial[CompiledStage]() if placer.has_a_choice else None
        self.review: Review | None = None
        self.timings: dict[str, float] = {}
        """The usual seconds of each side of the trial, by the name of its preferred device."""
        self.next = following
        self.pattern = pattern
        self.streaks = LruCache[Streak](_STREAKS_KEPT)
        self.seconds_to_compile = 0.0
        self.may_unroll = False
        """Whether a stage with the routine's loops unrolled may yet take this one's place."""
        self.with_loops: Stage | None = None
        """For such a stage, the one that it replaced. That takes over again if a device fails."""

        from_host = {slot: next_id() for step in lowered.host_steps for slot in step.outputs}

        def ids(slots: Sequence[Slot]) -> list[int]:
            return [from_host.get(slot) or lowered.arrays[slot].id for slot in slots]

        self.inputs = [array.id for array in lowered.inputs]
        self.host_steps = [(x, ids(x.inputs), ids(x.outputs)) for x in lowered.host_steps]
        self.exits = ids(lowered.exits)

        results = [] if lowered.rest else self.exits
        self.fetched = [(key, x.name) for key, x in zip(results, routine.outputs, strict=False)]
        """In the last stage, the id and the name of each of the routine's outputs."""
        self.written = dict(zip(routine.writes, results[len(routine.outputs) :], strict=False))
        """In the last stage, the id of each written variable's new value."""


def _op_devices(partitioning: Partitioning, lowered: Lowered) -> Mapping[str, str]:
    """The name of each op's device.

    An op that does no work is shown on the device that computes its value, or else reads it.
    """
    devices = partitioning.placement.devices
    working: dict[Step, Device] = {x.step: device for x, device in devices.items() if x.is_main}
    holders = {
        key: partition.device
        for partition in reversed(partitioning.partitions)
        for key in partition.inputs
    }
    for work, device in devices.items():
        for node in work.nodes:
            holders[node.output.id] = device
            for value in node.inputs:
                holders.setdefault(value.id, device)

    names = {}
    for step in lowered.steps:
        values = [lowered.arrays[slot].id for slot in step.outputs]
        # `simplify` may have handed the op's work to a later one, which then reads its operand.
        values += [x.id for slot in step.outputs for x in lowered.arrays[slot].operands]
        found = working.get(step) or next((holders[key] for key in values if key in holders), None)
        if found and (step in working or step.origin.name not in names):
            names[step.origin.name] = found.name
    return names | {step.origin.name: HOST for step in lowered.host_steps}
