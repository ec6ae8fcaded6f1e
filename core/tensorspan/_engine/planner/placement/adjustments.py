"""Moving steps of a placement to the devices of their neighbours, in order to save transfers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.planner.lowering.device_work import StepNodes
from tensorspan._engine.planner.placement import costs
from tensorspan._engine.planner.placement.estimates import Estimator
from tensorspan.backend.catalog import PROGRAM_OPS
from tensorspan.backend.device import Device
from tensorspan.backend.program import Node


@dataclass
class Adjuster:
    """Changes `devices`, a placement that uses more than one device."""

    devices: dict[StepNodes, Device]
    movable: Sequence[StepNodes]
    nodes_on: Callable[[StepNodes, Device], Sequence[Node] | None]
    """Gives the nodes that a device would run for a step, or None if it cannot take the step."""
    estimator: Estimator
    reasons: dict[StepNodes, str] = field(default_factory=dict)
    """For each step that has been moved, why."""

    def _move(self, works: Sequence[StepNodes], device: Device, reason: str) -> bool:
        """Move all of `works` to `device`, if it takes them all."""
        if any(self.nodes_on(work, device) is None for work in works):
            return False
        for work in works:
            if self.devices[work] is not device:
                self.devices[work], self.reasons[work] = device, reason
        return True

    def join_islands(self) -> None:
        """Move each *island* to its neighbours: connected steps on one device that are all cheap.

        Cheap work is never worth a transfer away and another back. At an end of the graph there is
        only one transfer, so there an island moves only if it does nothing but move data.
        """
        edges, devices, movable = self.estimator.edges, self.devices, set(self.movable)
        seen: set[StepNodes] = set()
        for start in self.movable:
            if start in seen or start.is_constant:
                continue
            island, before, after = [start], list[Device](), list[Device]()
            seen.add(start)
            for work in island:
                for others, outside in (edges.before(work), before), (edges.after(work), after):
                    for other in others:
                        if devices[other] is not devices[start]:
                            outside.append(devices[other])
                        elif other not in seen:
                            seen.add(other)
                            island.append(other)
            nodes = [node for work in island for node in work.nodes]
            only_moves = all(PROGRAM_OPS[node.op].family == "movement" for node in nodes)
            is_between = bool(before and after) and all(map(costs.is_cheap, nodes))
            if (is_between or only_moves) and movable.issuperset(island):
                for device in dict.fromkeys(before + after):
                    if self._move(island, device, "it is too cheap to be worth the transfers"):
                        break

    def join_neighbours(self) -> None:
        """Move each step to a neighbour's device where that saves more in transfers than it costs.

        The steps are visited forwards and then backwards, so that a move can spread either way.
        """
        edges, devices = self.estimator.edges, self.devices
        for work in [*self.movable, *reversed(self.movable)]:
            near = dict.fromkeys(
                devices[x] for x in [work, *edges.before(work), *edges.after(work)]
            )
            if len(near) == 1:
                continue
            values = [*edges.operands[work].values(), *(node.output for node in work.nodes)]
            seconds, own = {}, devices[work]
            for device in near:
                if device.costs and (nodes := self.nodes_on(work, device)) is not None:
                    devices[work] = device
                    seconds[device] = costs.run_seconds(nodes, device)
                    seconds[device] += sum(
                        self.estimator.transfer_seconds(x, devices) for x in values
                    )
            devices[work] = own
            best = min(seconds, key=seconds.__getitem__, default=own)
            self._move([work], best, "that saves more in transfers than it costs")

    def colocate(self) -> None:
        """Move each colocated step to its group's device, and each constant to its first user's."""
        leaders: dict[Operation, Device] = {}
        for work in self.movable:
            if work.converts:
                continue
            origin = work.step.origin
            leader = leaders.setdefault(origin.colocated_with or origin, self.devices[work])
            self._move([work], leader, "it is colocated with an op there")
        for work in reversed(self.movable):
            if work.is_constant and (users := self.estimator.edges.after(work)):
                self._move([work], self.devices[users[0]], "its constant result is used there")
