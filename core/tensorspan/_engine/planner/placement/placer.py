"""The pass that chooses a device for each step of a stage.

All the nodes of a step go to the first device that accepts them all. The candidates are, in order:

1. The devices that the step is pinned to. Unless placement is soft, a pinned step has no others.
2. The preferred devices.
3. The fallback devices, unless fallback is off.

If the user listed devices for the session, those are the preferred ones. Otherwise the choice is
made by cost: the pass builds one placement that prefers each device in turn, estimates the time of
each, and takes the quickest.

A placement that uses several devices is then adjusted to save transfers. For example, if a GPU
refuses two steps and accepts only a cheap `add` between them, the `add` joins its neighbours on
numpy. That adjustment is made only when choosing by cost. In either case, a colocated step follows
its group, and a step that computes a constant follows its first consumer.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.planner.lowering.device_work import DeviceWork, StepNodes, constant_values
from tensorspan._engine.planner.placement import costs
from tensorspan._engine.planner.placement.policy import Policy
from tensorspan._engine.planner.placement.support import supported_nodes
from tensorspan.backend import queries
from tensorspan.backend.device import Device
from tensorspan.backend.program import Node, Value
from tensorspan.backend.sizes import current
from tensorspan.errors import PlacementError, UnimplementedError

# If the devices already in use can finish a first run in this time, no other driver is opened for
# it.
_NOT_WORTH_A_DRIVER_SECONDS = 0.02
# If no node takes more operations than this, the stage is too small to gain from another device.
_TRIVIAL_OPERATIONS = 4096
# A placement by cost serves the sizes at which the work is within this factor of the first run's.
_WORK_RANGE = 8


@dataclass(frozen=True)
class Placement:
    """A device for each step of a stage. The times are estimated only when choosing by cost."""

    devices: Mapping[StepNodes, Device]
    nodes: Mapping[StepNodes, Sequence[Node]]
    """The nodes that each step's device runs, with the composites that it declined decomposed."""
    reasons: Mapping[StepNodes, str]
    """For each step that its first choice of device refused, the reasons given."""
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
    """The device that each input arrives on, by the input's id. None means the host.

    An input that is missing here, such as a variable, stays on the device that uses it from run to
    run, so no transfer is counted for it.
    """
    downloads: Iterable[Value]
    """The values that are copied to the host after each run."""
    _support: dict[Device, dict[StepNodes, Sequence[Node] | str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        by_step = self.device_work.by_step
        # Index the edges between steps: the producer and the users of each value, by its id, and
        # the values that each step takes from outside itself.
        self._producers = {node.output.id: work for work in by_step for node in work.nodes}
        self._operands = {
            work: {
                x.id: x
                for n in work.nodes
                for x in n.inputs
                if self._producers.get(x.id) is not work
            }
            for work in by_step
        }
        self._users: dict[int, list[StepNodes]] = {}
        for work, operands in self._operands.items():
            for key in operands:
                self._users.setdefault(key, []).append(work)
        given = [*self.device_work.constants, *self.device_work.literals]
        self._constant = constant_values((n for work in by_step for n in work.nodes), given)
        self._unpinned = [work for work in by_step if not self.policy.pinned(work.step)]

    @property
    def has_a_choice(self) -> bool:
        """Whether it is worth trying other placements when the stage runs repeatedly."""
        nodes = (node for work in self._unpinned for node in work.nodes)
        return not self.policy.listed and any(
            current(costs.operations(node)) > _TRIVIAL_OPERATIONS for node in nodes
        )

    def place(self) -> Placement:
        """Return the placement for a first run, for which the time to compile counts too."""
        if self.policy.listed or not self.device_work.by_step:
            return self._preferring(self.policy.listed)
        self._guard_amount_of_work()
        # Opening a driver is slow, so first try the devices that are open already.
        pinned = [d for work in self.device_work.by_step for d in self.policy.pinned(work.step)[:1]]
        in_use = [d for d in [*pinned, *self.origins.values()] if d is not None and d.costs]
        options = self._options([*queries.fallback_devices(), *in_use])
        if (
            not options
            or min(x.seconds + x.build_seconds for x in options) > _NOT_WORTH_A_DRIVER_SECONDS
        ):
            options = self.options()
        return min(options, key=lambda option: option.seconds + option.build_seconds)

    def like(self, other: Placement) -> Placement:
        """Return a placement that prefers the devices of `other`, which is for other shapes."""
        if self.policy.listed:
            return self.place()
        chosen = Counter(
            x for work, x in other.devices.items() if not self.policy.pinned(work.step)
        )
        return self._preferring([device for device, _ in chosen.most_common()], by_cost=True)

    def _guard_amount_of_work(self) -> None:
        """Make a sized stage serve only the sizes for which the estimates roughly hold."""
        total = sum(costs.operations(node) for work in self._unpinned for node in work.nodes)
        typical = max(current(total), _WORK_RANGE * _TRIVIAL_OPERATIONS)
        _ = total <= typical * _WORK_RANGE
        if typical == current(total):
            _ = total >= typical // _WORK_RANGE

    def options(self) -> list[Placement]:
        """Return a placement that prefers each device that a session may choose by itself."""
        return self._options(queries.automatic_devices(self.policy.gpus)) or [self._preferring(())]

    def _options(self, bases: Iterable[Device]) -> list[Placement]:
        """Return a placement, with its estimates, that prefers each working device in `bases`."""
        usable = [device for device in dict.fromkeys(bases) if device not in self.policy.broken]
        return [
            self._preferring([base, *queries.fallback_devices()], by_cost=True) for base in usable
        ]

    def _supported(self, work: StepNodes, device: Device) -> Sequence[Node] | str:
        """Return the nodes that `device` would run for `work`, or its reason for refusing."""
        if device in self.policy.broken:
            return self.policy.broken[device]
        if device not in self._support:
            self._support[device] = supported_nodes(self.device_work.by_step, device)
        return self._support[device][work]

    def _nodes(self, work: StepNodes, device: Device) -> Sequence[Node]:
        """Return the nodes that `device` would run for `work`, which it must accept."""
        supported = self._supported(work, device)
        assert not isinstance(supported, str)
        return supported

    def _accepts(self, work: StepNodes, device: Device) -> bool:
        return not isinstance(self._supported(work, device), str)

    def _preferring(self, preferred: Sequence[Device], by_cost: bool = False) -> Placement:
        """Place each step on the first device that accepts it, then adjust to save transfers."""
        devices, reasons = {}, {}
        for work in self.device_work.by_step:
            devices[work], refusals = self._first_accepting(work, preferred)
            if refusals:
                reasons[work] = refusals
        if len(set(devices.values())) > 1:
            if by_cost:
                self._join_neighbours(devices)
            self._colocate(devices)
        nodes = {work: self._nodes(work, device) for work, device in devices.items()}
        estimate = self._estimate(devices, nodes) if by_cost else ()
        return Placement(devices, nodes, reasons, *estimate)

    def _first_accepting(self, work: StepNodes, preferred: Sequence[Device]) -> tuple[Device, str]:
        """Return the first candidate that accepts `work`, with the refusals of those before it."""
        pinned, origin = self.policy.pinned(work.step), work.step.origin

        def candidates() -> Iterator[Device]:
            yield from pinned
            if not pinned or self.policy.soft:
                yield from preferred
                yield from self.policy.fallbacks()

        refusals: dict[Device, str] = {}
        for device in candidates():
            supported = self._supported(work, device)
            if not isinstance(supported, str):
                return device, "; ".join(refusals.values())
            refusals[device] = f"{device.name} refuses it: {supported}"
        why = "; ".join(refusals.values()) or "there is no device"
        if pinned and not self.policy.soft:
            raise PlacementError(
                f"{origin.label} is pinned to '{work.step.device}', but {why}. "
                "Place it elsewhere, or set allow_soft_placement=True",
                op=origin,
            )
        advice = "" if self.policy.fallback else ". Fallback is off"
        raise UnimplementedError(f"{origin.label} cannot run: {why}{advice}", op=origin)

    def _colocate(self, devices: dict[StepNodes, Device]) -> None:
        """Move each colocated step to its group's device, and each constant to its first user's."""
        leaders: dict[Operation, Device] = {}
        for work in self._unpinned:
            origin = work.step.origin
            wanted = leaders.setdefault(origin.colocated_with or origin, devices[work])
            if self._accepts(work, wanted):
                devices[work] = wanted
        for work in reversed(self._unpinned):
            if all(node.output.id in self._constant for node in work.nodes):
                users = [
                    user for node in work.nodes for user in self._users.get(node.output.id, ())
                ]
                if users and self._accepts(work, devices[users[0]]):
                    devices[work] = devices[users[0]]

    def _join_neighbours(self, devices: dict[StepNodes, Device]) -> None:
        """Move each step to a neighbour's device where that saves more in transfers than it costs.

        The steps are visited forwards and then backwards, so that a move can spread in either
        direction.
        """
        for work in [*self._unpinned, *reversed(self._unpinned)]:
            values = [*self._operands[work].values(), *(node.output for node in work.nodes)]
            producers = [
                self._producers[key] for key in self._operands[work] if key in self._producers
            ]
            producers = [x for x in producers if x.nodes[-1].output.id not in self._constant]
            users = [user for node in work.nodes for user in self._users.get(node.output.id, ())]
            near = dict.fromkeys(devices[other] for other in [work, *producers, *users])
            if (
                producers
                and users
                and (around := self._surrounding_device(work, producers + users, devices))
            ):
                devices[work] = around
                continue
            seconds = {}
            for device in near if len(near) > 1 else ():
                if device.costs and self._accepts(work, device):
                    devices[work] = device
                    seconds[device] = costs.run_seconds(self._nodes(work, device), device)
                    seconds[device] += sum(self._transfer_seconds(x, devices) for x in values)
            devices[work] = min(seconds, key=seconds.__getitem__, default=devices[work])

    def _surrounding_device(
        self, work: StepNodes, neighbours: Sequence[StepNodes], devices: Mapping[StepNodes, Device]
    ) -> Device | None:
        """Return the device that all `neighbours` of a cheap step share, if it accepts the step.

        The step then goes there without an estimate, since a cheap op is never worth a transfer
        away and another back.
        """
        around = {devices[other] for other in neighbours if other is not work}
        if len(around) != 1 or not all(map(costs.is_cheap, work.nodes)):
            return None
        return next((device for device in around if self._accepts(work, device)), None)

    def _transfer_seconds(self, value: Value, devices: Mapping[StepNodes, Device]) -> float:
        """Estimate the time in each run to copy `value` to every device that uses it."""
        producer = self._producers.get(value.id)
        if value.id in self._constant or (producer is None and value.id not in self.origins):
            return 0.0
        source = devices[producer] if producer else self.origins[value.id]
        destinations = {devices[user] for user in self._users.get(value.id, ())}
        return sum(costs.transfer_seconds(value.nbytes, source, to) for to in destinations)

    def _estimate(
        self, devices: Mapping[StepNodes, Device], nodes: Mapping[StepNodes, Sequence[Node]]
    ) -> tuple[float, float, float]:
        """Return a placement's `seconds`, `build_seconds` and `download_seconds`."""
        values = {key: x for operands in self._operands.values() for key, x in operands.items()}
        seconds = sum(self._transfer_seconds(value, devices) for value in values.values())
        downloads = [
            (x, devices[self._producers[x.id]]) for x in self.downloads if x.id in self._producers
        ]
        download = sum(costs.transfer_seconds(x.nbytes, device, None) for x, device in downloads)
        build = 0.0
        for device in set(devices.values()):
            speeds = costs.costs_of(device)
            own = [node for work in devices if devices[work] is device for node in nodes[work]]
            repeated = [node for node in own if node.output.id not in self._constant]
            seconds += speeds.latency + costs.run_seconds(repeated, device)
            if speeds.fuses:
                # `run_seconds` charges fused nodes for no memory traffic. They must still read the
                # stage's inputs and write its results, so that traffic is added here.
                edges = {x for node in repeated for x in node.inputs if x.id not in self._producers}
                edges |= {
                    node.output for node in repeated if node.output.id in self.device_work.results
                }
                seconds += sum(current(x.nbytes) for x in edges) / speeds.memory_bandwidth
            # Nodes with the same op and shape are assumed to share one compiled kernel.
            kernels = {(n.op, n.output.shape) for n in own if costs.starts_kernel(n, speeds)}
            build += speeds.build * (len(kernels) + 1)
        return seconds + download, build, download
