"""The pass that gives each step's work a device: by its pin, by the session's list, or by cost."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tensorspan.backend import queries
from tensorspan.backend.device import Device
from tensorspan.backend.program import Node, Value
from tensorspan.errors import PlacementError, UnimplementedError
from tensorspan.graph.operation import Operation
from tensorspan.planner import costs
from tensorspan.planner.fitting import supported_nodes
from tensorspan.planner.policy import Policy
from tensorspan.planner.workload import DeviceWork, StepNodes, constant_values

# A job that numpy does this fast is not worth opening a driver for, unless it is repeated.
_QUICK_SECONDS = 0.02
# With no node above this many operations, a graph is scalar-sized.
_TRIVIAL_OPERATIONS = 4096


@dataclass(frozen=True)
class Placement:
    devices: Mapping[StepNodes, Device]
    nodes: Mapping[StepNodes, Sequence[Node]]
    reasons: Mapping[StepNodes, str]
    """For each work that is not on its first choice, why not."""
    seconds: float = 0.0
    """The estimated time of a run, once all is built."""
    build_seconds: float = 0.0
    download_seconds: float = 0.0


@dataclass
class Placer:
    """Places one stage. `origins` says where inputs arrive (None is the host); an input that is
    not in it stays wherever it is used. `downloads` are the values that the host takes."""

    device_work: DeviceWork
    policy: Policy
    origins: Mapping[int, Device | None]
    downloads: Iterable[Value]
    _fits: dict[Device, dict[StepNodes, Sequence[Node] | str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        works = self.device_work.works
        self._makers = {node.output.id: work for work in works for node in work.nodes}
        self._operands = {
            work: {
                x.id: x for n in work.nodes for x in n.inputs if self._makers.get(x.id) is not work
            }
            for work in works
        }
        self._users: dict[int, list[StepNodes]] = {}
        for work, operands in self._operands.items():
            for key in operands:
                self._users.setdefault(key, []).append(work)
        given = [*self.device_work.constants, *self.device_work.literals]
        self._constant = constant_values((n for work in works for n in work.nodes), given)
        self._free = [work for work in works if not self.policy.pinned(work.step)]

    @property
    def has_a_choice(self) -> bool:
        """Whether a run that is repeated might be better placed otherwise."""
        nodes = (node for work in self._free for node in work.nodes)
        return not self.policy.listed and any(
            costs.operations(node) > _TRIVIAL_OPERATIONS for node in nodes
        )

    def place(self) -> Placement:
        """The placement for a first run, in which building counts."""
        if self.policy.listed or not self.device_work.works:
            return self._preferring(self.policy.listed)
        pinned = [d for work in self.device_work.works for d in self.policy.pinned(work.step)[:1]]
        in_use = [d for d in [*pinned, *self.origins.values()] if d is not None and d.costs]
        options = self._options([*queries.fallback_devices(), *in_use])
        if not options or min(x.seconds + x.build_seconds for x in options) > _QUICK_SECONDS:
            options = self.options()
        return min(options, key=lambda option: option.seconds + option.build_seconds)

    def options(self) -> list[Placement]:
        """One placement built around each device that may be used without being named."""
        return self._options(queries.automatic_devices()) or [self._preferring(())]

    def _options(self, bases: Iterable[Device]) -> list[Placement]:
        usable = [device for device in dict.fromkeys(bases) if device not in self.policy.broken]
        return [self._preferring([base, *queries.fallback_devices()], True) for base in usable]

    def _fit(self, work: StepNodes, device: Device) -> Sequence[Node] | str:
        if device in self.policy.broken:
            return self.policy.broken[device]
        if device not in self._fits:
            self._fits[device] = supported_nodes(self.device_work.works, device)
        return self._fits[device][work]

    def _nodes(self, work: StepNodes, device: Device) -> Sequence[Node]:
        fitted = self._fit(work, device)
        assert not isinstance(fitted, str)
        return fitted

    def _takes(self, work: StepNodes, device: Device) -> bool:
        return not isinstance(self._fit(work, device), str)

    def _preferring(self, preferred: Sequence[Device], by_cost: bool = False) -> Placement:
        devices, reasons = {}, {}
        for work in self.device_work.works:
            devices[work], refusals = self._first_taker(work, preferred)
            if refusals:
                reasons[work] = refusals
        if len(set(devices.values())) > 1:
            if by_cost:
                self._join_neighbours(devices)
            self._follow(devices)
        nodes = {work: self._nodes(work, device) for work, device in devices.items()}
        estimate = self._estimate(devices, nodes) if by_cost else ()
        return Placement(devices, nodes, reasons, *estimate)

    def _first_taker(self, work: StepNodes, preferred: Sequence[Device]) -> tuple[Device, str]:
        pinned, origin = self.policy.pinned(work.step), work.step.origin

        def candidates() -> Iterator[Device]:
            yield from pinned
            if not pinned or self.policy.soft:
                yield from preferred
                yield from self.policy.fallbacks()

        refusals: dict[Device, str] = {}
        for device in candidates():
            fitted = self._fit(work, device)
            if not isinstance(fitted, str):
                return device, "; ".join(refusals.values())
            refusals[device] = f"{device.name} refuses it: {fitted}"
        why = "; ".join(refusals.values()) or "there is no device"
        if pinned and not self.policy.soft:
            raise PlacementError(
                f"{origin.label} is pinned to '{work.step.device}', but {why}. "
                "Place it elsewhere, or set allow_soft_placement=True",
                op=origin,
            )
        advice = "" if self.policy.fallback else ". Fallback is off"
        raise UnimplementedError(f"{origin.label} cannot run: {why}{advice}", op=origin)

    def _follow(self, devices: dict[StepNodes, Device]) -> None:
        """Send colocated work after its leader, and constant work after its first consumer."""
        leaders: dict[Operation, Device] = {}
        for work in self._free:
            origin = work.step.origin
            wanted = leaders.setdefault(origin.colocated_with or origin, devices[work])
            if self._takes(work, wanted):
                devices[work] = wanted
        for work in reversed(self._free):
            if all(node.output.id in self._constant for node in work.nodes):
                users = [
                    user for node in work.nodes for user in self._users.get(node.output.id, ())
                ]
                if users and self._takes(work, devices[users[0]]):
                    devices[work] = devices[users[0]]

    def _join_neighbours(self, devices: dict[StepNodes, Device]) -> None:
        """Move each work to a neighbour's device, if the transfers saved are worth more."""
        for work in [*self._free, *reversed(self._free)]:
            values = [*self._operands[work].values(), *(node.output for node in work.nodes)]
            makers = [self._makers[key] for key in self._operands[work] if key in self._makers]
            makers = [x for x in makers if x.nodes[-1].output.id not in self._constant]
            users = [user for node in work.nodes for user in self._users.get(node.output.id, ())]
            near = dict.fromkeys(devices[other] for other in [work, *makers, *users])
            if makers and users and (around := self._surrounding(work, makers + users, devices)):
                devices[work] = around
                continue
            seconds = {}
            for device in near if len(near) > 1 else ():
                if device.costs and self._takes(work, device):
                    devices[work] = device
                    seconds[device] = costs.run_seconds(self._nodes(work, device), device)
                    seconds[device] += sum(self._moving_seconds(x, devices) for x in values)
            devices[work] = min(seconds, key=seconds.__getitem__, default=devices[work])

    def _surrounding(
        self, work: StepNodes, neighbours: Sequence[StepNodes], devices: Mapping[StepNodes, Device]
    ) -> Device | None:
        """The one device on both sides of a cheap op. No estimate is worth a trip away and back."""
        around = {devices[other] for other in neighbours if other is not work}
        if len(around) != 1 or not all(map(costs.is_cheap, work.nodes)):
            return None
        return next((device for device in around if self._takes(work, device)), None)

    def _moving_seconds(self, value: Value, devices: Mapping[StepNodes, Device]) -> float:
        maker = self._makers.get(value.id)
        if value.id in self._constant or (maker is None and value.id not in self.origins):
            return 0.0
        source = devices[maker] if maker else self.origins[value.id]
        destinations = {devices[user] for user in self._users.get(value.id, ())}
        return sum(costs.transfer_seconds(value.nbytes, source, to) for to in destinations)

    def _estimate(
        self, devices: Mapping[StepNodes, Device], nodes: Mapping[StepNodes, Sequence[Node]]
    ) -> tuple[float, float, float]:
        values = {key: x for operands in self._operands.values() for key, x in operands.items()}
        seconds = sum(self._moving_seconds(value, devices) for value in values.values())
        downloads = [
            (x, devices[self._makers[x.id]]) for x in self.downloads if x.id in self._makers
        ]
        download = sum(costs.transfer_seconds(x.nbytes, device, None) for x, device in downloads)
        build = 0.0
        for device in set(devices.values()):
            figures = costs.costs_of(device)
            own = [node for work in devices if devices[work] is device for node in nodes[work]]
            repeated = [node for node in own if node.output.id not in self._constant]
            seconds += figures.latency + costs.run_seconds(repeated, device)
            if figures.fuses:
                # What fused nodes read and write at the edges, they pay for nowhere else.
                edges = {x for node in repeated for x in node.inputs if x.id not in self._makers}
                edges |= {
                    node.output for node in repeated if node.output.id in self.device_work.results
                }
                seconds += sum(x.nbytes for x in edges) / figures.memory_bandwidth
            kernels = {(n.op, n.output.shape) for n in own if costs.starts_kernel(n, figures)}
            build += figures.build * (len(kernels) + 1)
        return seconds + download, build, download
