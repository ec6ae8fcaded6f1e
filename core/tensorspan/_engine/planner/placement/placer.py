"""The pass that chooses a device for each step of a stage.

All the nodes of a step go to the first device that accepts them all. The candidates are, in order:

1. The devices that the step is pinned to. Unless placement is soft, a pinned step has no others.
2. The preferred devices.
3. The fallback devices, unless fallback is off.

If the user listed devices for the session, those are the preferred ones. Otherwise the choice is
made by cost: the pass builds one placement that prefers each device in turn, estimates the time of
each, and takes the quickest.

A device whose memory cannot hold its share accepts only the steps before a cut; see `cuts`. A
placement that uses several devices is then adjusted to save transfers; see `adjustments`. Last, the
checks and the constant work of each step join it, or go to the host if its device lacks them.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tensorspan._engine.planner.lowering.device_work import DeviceWork, StepNodes
from tensorspan._engine.planner.placement import costs
from tensorspan._engine.planner.placement.adjustments import Adjuster
from tensorspan._engine.planner.placement.cuts import Cuts, Cutter
from tensorspan._engine.planner.placement.edges import Edges
from tensorspan._engine.planner.placement.estimates import Estimator
from tensorspan._engine.planner.placement.memory import memory_use
from tensorspan._engine.planner.placement.policy import Policy
from tensorspan._engine.planner.placement.support import supported_nodes
from tensorspan.backend import queries
from tensorspan.backend.device import Device
from tensorspan.backend.program import Node, Value
from tensorspan.backend.sizes import Size, Symbols, current
from tensorspan.errors import PlacementError, ResourceExhaustedError, UnimplementedError

# If the devices already in use can finish a first run in this time, no other driver is opened for
# it.
_NOT_WORTH_A_DRIVER_SECONDS = 0.02
# If no node takes more operations than this, the stage is too small to gain from another device.
_TRIVIAL_OPERATIONS = 4096
# A placement by cost serves the sizes at which the work is within this factor of the first run's.
_WORK_RANGE = 8
_NO_ROOM = "it has no memory left for it"


@dataclass(frozen=True)
class Placement:
    """A device for each step of a stage. The times are estimated only when choosing by cost."""

    devices: Mapping[StepNodes, Device]
    nodes: Mapping[StepNodes, Sequence[Node]]
    """The nodes that each step's device runs, with the composites that it declined decomposed."""
    preferred: Sequence[Device]
    refusals: Mapping[StepNodes, str]
    """For each step that its first choice of device refused, the reasons given."""
    moves: Mapping[StepNodes, str]
    """For each step that was moved to save transfers, why."""
    memory: Mapping[Device, int]
    """The most bytes that the stage takes on each device, if any device is short of memory."""
    seconds: float = 0.0
    """The time of one run once the programs are compiled, including transfers."""
    build_seconds: float = 0.0
    """The time to compile the programs."""
    download_seconds: float = 0.0
    """The part of `seconds` that is spent copying the fetched results to the host."""

    @property
    def takes_sizes(self) -> bool:
        """Whether every device of the placement can run programs with symbolic sizes."""
        return all(device.takes_sizes for device in self.devices.values())


@dataclass
class Placer:
    """Makes placements for one stage. It asks each device about the stage's nodes only once."""

    device_work: DeviceWork
    policy: Policy
    origins: Mapping[int, Device | None]
    downloads: Iterable[Value]
    """`Estimator` describes these two."""
    symbols: Symbols | None = None
    estimates: dict[Device, tuple[float, float]] = field(default_factory=dict)
    """For each device that a choice by cost has preferred, the seconds to run and to build."""
    _support: dict[Device, dict[StepNodes, Sequence[Node] | str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        edges = Edges(self.device_work.by_step)
        self._estimator = Estimator(self.device_work, edges, self.origins, self.downloads)
        self.cutter = Cutter(self.device_work, edges)
        self._taken = Counter[Device]()
        self._steps = [work for work in self.device_work.by_step if not work.serves]
        self._unpinned = [work for work in self._steps if not self.policy.pinned(work.step)]

    @property
    def has_a_choice(self) -> bool:
        """Whether it is worth trying other placements when the stage runs repeatedly."""
        nodes = (node for work in self._unpinned for node in work.nodes)
        return not self.policy.listed and any(
            current(costs.operations(node)) > _TRIVIAL_OPERATIONS for node in nodes
        )

    def place(self) -> Placement:
        """Return the placement for a first run, for which the time to compile counts too."""
        if self.policy.listed or not self._steps:
            return self.preferring(self.policy.listed)
        self._guard_amount_of_work()
        # Opening a driver is slow, so first try the devices that are open already.
        pinned = [d for work in self._steps for d in self.policy.pinned(work.step)[:1]]
        in_use = [d for d in [*pinned, *self.origins.values()] if d is not None and d.costs]
        options = self._options([*queries.fallback_devices(), *in_use])
        times = [option.seconds + option.build_seconds for option in options]
        if min(times, default=math.inf) > _NOT_WORTH_A_DRIVER_SECONDS:
            options = self.options()
        return min(options, key=lambda option: option.seconds + option.build_seconds)

    def quickest(self) -> Placement:
        """Return the placement for a stage that will run often, however long it takes to build."""
        if not self.has_a_choice:
            return self.place()
        return min(self.options(), key=lambda option: option.seconds)

    def options(self) -> list[Placement]:
        """Return a placement that prefers each device that a session may choose by itself."""
        return self._options(queries.automatic_devices(self.policy.gpus)) or [self.preferring(())]

    def refuse(self, device: Device, reasons: Mapping[StepNodes, str]) -> None:
        """Note that `device` has declined these steps after all, once it saw their program."""
        self._support[device].update(reasons)

    def _options(self, bases: Iterable[Device]) -> list[Placement]:
        """Return a placement, with its estimates, that prefers each working device in `bases`."""
        usable = [device for device in dict.fromkeys(bases) if device not in self.policy.broken]
        return [self.preferring([base]) for base in usable]

    def _guard_amount_of_work(self) -> None:
        """Make a sized stage serve only the sizes for which the estimates roughly hold."""
        if self.symbols:
            total = sum(costs.operations(node) for work in self._unpinned for node in work.nodes)
            typical = max(current(total), _WORK_RANGE * _TRIVIAL_OPERATIONS)
            _ = total <= typical * _WORK_RANGE
            if typical == current(total):
                _ = total >= typical // _WORK_RANGE

    def preferring(self, preferred: Sequence[Device]) -> Placement:
        """Place each step on the first device that accepts it, then adjust to save transfers."""
        by_cost, cuts = not self.policy.listed, dict[Device, float]()
        chain = [*preferred, *(queries.fallback_devices() if by_cost else ())]
        devices, refusals = self._assign(chain, cuts)
        self._taken = self.policy.budgets.taken_by_others(self.own_keys)
        is_short = self._may_lack_memory(set(devices.values()))
        if is_short:
            if by_cost:
                # What does not fit goes to the other accelerators before it goes to a CPU.
                others = queries.automatic_devices(self.policy.gpus)
                chain[1:1] = [x for x in others if x.type != "CPU" and chain[0].type != "CPU"]
            cuts |= self._cuts(chain)
            devices, refusals = self._assign(chain, cuts)

        def nodes_on(work: StepNodes, device: Device) -> Sequence[Node] | None:
            nodes = self._supported(work, device, cuts)
            return None if isinstance(nodes, str) else nodes

        adjuster = Adjuster(devices, self._unpinned, nodes_on, self._estimator)
        if len(set(devices.values())) > 1:
            if by_cost:
                adjuster.join_neighbours()
            adjuster.join_islands()
            adjuster.colocate()
            self._assign_serving(devices, refusals, cuts)
        nodes = {work: nodes_on(work, device) or work.nodes for work, device in devices.items()}
        memory = memory_use(self.device_work, devices, self._largest_value) if is_short else {}
        self._require_within_limits(memory)
        estimate = self._estimator.estimate(devices, nodes) if by_cost else ()
        if estimate and preferred:
            self.estimates[preferred[0]] = estimate[:2]
        return Placement(devices, nodes, preferred, refusals, adjuster.reasons, memory, *estimate)

    def _supported(self, work: StepNodes, device: Device, cuts: Cuts) -> Sequence[Node] | str:
        """Return the nodes that `device` would run for `work`, or its reason for refusing."""
        if device in self.policy.broken:
            return self.policy.broken[device]
        if device in cuts and not self._has_room(work, device, cuts[device]):
            return _NO_ROOM
        if device not in self._support:
            self._support[device] = supported_nodes(self.device_work.by_step, device)
        return self._support[device][work]

    def _candidates(self, work: StepNodes, chain: Sequence[Device]) -> Iterator[Device]:
        pinned = self.policy.pinned(work.step)
        yield from pinned
        if not pinned or self.policy.soft:
            yield from chain
            yield from self.policy.fallbacks()
            if work.is_constant and self.policy.budgets.crowded:
                yield from queries.fallback_devices()
        if work.converts:
            yield from queries.fallback_devices()

    def _first_accepting(
        self, work: StepNodes, candidates: Iterable[Device], cuts: Cuts
    ) -> tuple[Device | None, dict[Device, str]]:
        """Return the first candidate that accepts `work`, with the refusals of those before it."""
        refusals: dict[Device, str] = {}
        for device in candidates:
            supported = self._supported(work, device, cuts)
            if not isinstance(supported, str):
                return device, refusals
            refusals[device] = supported
        return None, refusals

    def _assign(
        self, chain: Sequence[Device], cuts: Cuts
    ) -> tuple[dict[StepNodes, Device], dict[StepNodes, str]]:
        """Return each step's first accepting device, and the refusals that any step has met."""
        devices, reasons = dict[StepNodes, Device](), {}
        for work in self._steps:
            device, refusals = self._first_accepting(work, self._candidates(work, chain), cuts)
            if device is None and cuts:
                # Nothing has room, but an estimate may be too high. The run will tell.
                device, refusals = self._first_accepting(work, self._candidates(work, chain), {})
            if device is None:
                raise self._cannot_run(work, _listed(refusals) or "there is no device")
            devices[work] = device
            if refusals:
                reasons[work] = _listed(refusals)
        self._assign_serving(devices, reasons, cuts)
        return {work: devices[work] for work in self.device_work.by_step}, reasons

    def _assign_serving(
        self, devices: dict[StepNodes, Device], reasons: dict[StepNodes, str], cuts: Cuts
    ) -> None:
        """Put checks and constant work with the step that they serve, or else on the host."""
        for work in self.device_work.by_step:
            if work.serves:
                candidates = self._beside(devices[work.serves])
                device, refusals = self._first_accepting(work, candidates, cuts)
                if device is None:
                    raise self._cannot_run(work, _listed(refusals))
                devices[work] = device
                reasons.pop(work, None)
                if refusals:
                    reasons[work] = _listed(refusals)

    @staticmethod
    def _beside(device: Device) -> Iterator[Device]:
        yield device
        yield from queries.fallback_devices()

    def _cannot_run(self, work: StepNodes, why: str) -> Exception:
        origin = work.step.origin
        if self.policy.pinned(work.step) and not self.policy.soft:
            return PlacementError(
                f"{origin.label} is pinned to '{work.step.device}', but {why}. "
                "Place it elsewhere, or set allow_soft_placement=True",
                op=origin,
            )
        advice = "" if self.policy.fallback else ". Fallback is off"
        return UnimplementedError(f"{origin.label} cannot run: {why}{advice}", op=origin)

    @functools.cached_property
    def own_keys(self) -> set[Hashable]:
        """The keys of the stage's constants and variables."""
        return set(self.device_work.resident_keys.values())

    def _budget(self, device: Device) -> float:
        """The bytes that the session's other stages leave for this one."""
        return self.policy.budgets.of(device) - self._taken[device]

    def _may_lack_memory(self, devices: Iterable[Device]) -> bool:
        """Whether any of `devices` is tight, or could not hold all the stage's values at once."""
        budgets = self.policy.budgets
        limited = [device for device in devices if budgets.of(device) < math.inf]
        if not limited or any(map(budgets.is_tight, limited)):
            return bool(limited)
        nodes = [node for work in self.device_work.by_step for node in work.nodes]
        values = {x.id: x for node in nodes for x in (node.output, *node.inputs)}
        return sum(x.nbytes for x in values.values()) > int(min(map(self._budget, limited)))

    @functools.cached_property
    def _largest_value(self) -> Callable[[int], int]:
        """A function that gives the most that a size can be. Each symbol may about double."""
        symbols = self.symbols
        if symbols is None:
            return current
        caps = [2 << (symbol.value - 1).bit_length() for symbol in symbols.sizes]
        for symbol, cap in zip(symbols.sizes, caps, strict=True):
            _ = symbol <= cap
        at_caps = functools.cache(lambda text: symbols.parse(text, caps))
        return lambda size: at_caps(size.text) if type(size) is Size else size

    def _has_room(self, work: StepNodes, device: Device, cut: float) -> bool:
        """Whether a device that cannot hold the whole stage takes `work`, as far as memory goes."""
        is_bound = self.policy.pinned(work.step) and not self.policy.soft
        if work.is_constant:
            # On the device, constant work would keep its operands there beside its results.
            return bool(is_bound and not work.serves) or device in queries.fallback_devices()
        if is_bound or work.serves:
            return True
        weights = sum(self.cutter.weights[work].values())
        return self.cutter.positions[work] < cut and weights <= self._budget(device)

    def _cuts(self, chain: Sequence[Device]) -> Cuts:
        budgets = self.policy.budgets
        pinned = [device for work in self._steps for device in self.policy.pinned(work.step)[:1]]
        every = [*dict.fromkeys([*chain, *pinned, *self.policy.fallbacks()])]

        def assign(cuts: Cuts) -> dict[StepNodes, Device | None]:
            devices: dict[StepNodes, Device | None] = {}
            for work in sorted(self.device_work.by_step, key=lambda work: bool(work.serves)):
                served = devices[work.serves] if work.serves else None
                candidates = self._beside(served) if served else self._candidates(work, chain)
                if work.is_constant:
                    candidates = iter([*candidates, *queries.fallback_devices()])
                devices[work], _ = self._first_accepting(work, candidates, cuts)
            return devices

        cuts = self.cutter.cuts(every, assign, self._budget, self._largest_value, budgets.claimed())
        budgets.crowded.update(cuts)
        return cuts

    def _require_within_limits(self, memory: Mapping[Device, int]) -> None:
        for device, limit in self.policy.budgets.limits.items():
            if memory.get(device, 0) > limit:
                raise ResourceExhaustedError(
                    f"the work that only {device.name} may take needs {memory[device]:,} bytes, "
                    f"but memory_limits allows it {limit:,}. List another device, or remove pins"
                )


def _listed(refusals: Mapping[Device, str]) -> str:
    return "; ".join(f"{device.name} refuses it: {why}" for device, why in refusals.items())
