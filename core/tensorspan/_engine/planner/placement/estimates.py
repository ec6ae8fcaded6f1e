"""Estimates of the time that a whole placement takes, to run and to build."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tensorspan._engine.planner.lowering.device_work import DeviceWork, StepNodes
from tensorspan._engine.planner.placement import costs
from tensorspan._engine.planner.placement.edges import Edges
from tensorspan.backend.device import Device
from tensorspan.backend.program import Node, Value
from tensorspan.backend.sizes import current


@dataclass(frozen=True)
class Estimator:
    """Estimates placements of one stage."""

    device_work: DeviceWork
    edges: Edges
    origins: Mapping[int, Device | None]
    """The device that each input arrives on, by the input's id. None means the host.

    An input that is missing here, such as a variable, stays on the device that uses it from run to
    run, so no transfer is counted for it.
    """
    downloads: Iterable[Value]
    """The values that are copied to the host after each run."""

    def transfer_seconds(self, value: Value, devices: Mapping[StepNodes, Device]) -> float:
        """Estimate the time in each run to copy `value` to every device that uses it."""
        producer = self.edges.producer.get(value.id)
        if value.is_constant or (producer is None and value.id not in self.origins):
            return 0.0
        source = devices[producer] if producer else self.origins[value.id]
        destinations = {devices[user] for user in self.edges.users.get(value.id, ())}
        return sum(costs.transfer_seconds(value.nbytes, source, to) for to in destinations)

    def estimate(
        self, devices: Mapping[StepNodes, Device], nodes: Mapping[StepNodes, Sequence[Node]]
    ) -> tuple[float, float, float]:
        """Return the seconds of a run, of the build, and of the run's downloads alone."""
        producer = self.edges.producer
        values = {key: x for taken in self.edges.operands.values() for key, x in taken.items()}
        seconds = sum(self.transfer_seconds(value, devices) for value in values.values())
        download = sum(
            costs.transfer_seconds(x.nbytes, devices[producer[x.id]], None)
            for x in self.downloads
            if x.id in producer
        )
        build = 0.0
        for device in set(devices.values()):
            speeds = costs.costs_of(device)
            own = [node for work in devices if devices[work] is device for node in nodes[work]]
            repeated = [node for node in own if not node.output.is_constant]
            seconds += speeds.latency + costs.run_seconds(repeated, device)
            if speeds.fuses:
                # `run_seconds` charges fused nodes for no memory traffic. They must still read the
                # stage's inputs and write its results, so that traffic is added here.
                ends = {x for node in repeated for x in node.inputs if x.id not in producer}
                ends |= {x.output for x in repeated if x.output.id in self.device_work.results}
                seconds += sum(current(x.nbytes) for x in ends) / speeds.memory_bandwidth
            # Nodes with the same op and shape are assumed to share one compiled kernel.
            kernels = {(n.op, n.output.shape) for n in own if costs.starts_kernel(n, speeds)}
            build += speeds.build * (len(kernels) + 1)
        return seconds + download, build, download
