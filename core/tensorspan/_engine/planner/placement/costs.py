"""Estimates of how long work takes on a device, from the device's `Costs`.

A kernel is limited either by its arithmetic or by its memory traffic, so it takes the longer of
those two times, plus the time to launch it. The estimates are rough, and serve only to compare
placements.
"""

from __future__ import annotations

from collections.abc import Iterable

from tensorspan.backend.catalog import PROGRAM_OPS
from tensorspan.backend.device import Costs, Device
from tensorspan.backend.program import Node
from tensorspan.backend.sizes import current

# The speeds assumed for a device that has no costs, but that some work is pinned to.
_DEFAULT_COSTS = Costs(flops=1e10, elements=1e9, memory_bandwidth=1e10, transfer_bandwidth=1e10)


def costs_of(device: Device) -> Costs:
    """Return the device's costs, or default ones if it has none."""
    return device.costs or _DEFAULT_COSTS


def operations(node: Node) -> int:
    """Estimate how many simple arithmetic operations `node` takes. It may be a symbolic size."""
    op = PROGRAM_OPS[node.op]
    if op.count:
        return op.effort * op.count(node)
    touched = (node.output,) if op.family == "movement" else (node.output, *node.inputs)
    return op.effort * max((value.size for value in touched), key=current)


def is_cheap(node: Node) -> bool:
    """Return whether `node` is an elementwise or a movement op, the kinds that devices can fuse."""
    return PROGRAM_OPS[node.op].family in ("elementwise", "movement")


def starts_kernel(node: Node, costs: Costs) -> bool:
    """Return whether `node` needs a kernel of its own on a device with these `costs`."""
    return not (costs.fuses and is_cheap(node))


def run_seconds(nodes: Iterable[Node], device: Device) -> float:
    """Estimate the time to run `nodes` on `device`, without any transfers."""
    costs, total = costs_of(device), 0.0
    for node in nodes:
        op = PROGRAM_OPS[node.op]
        count = current(operations(node))
        seconds = count / (costs.flops if op.family == "contraction" else costs.elements)
        if op.sorts and costs.sorting:
            seconds = count / op.effort / costs.sorting
        if starts_kernel(node, costs):
            moved = sum(current(value.nbytes) for value in (node.output, *node.inputs))
            # These ops read and write only the elements that they move, not their whole operands.
            if op.family == "movement" or op.updates_in_place:
                moved = 2 * count * node.output.dtype.itemsize
            seconds = costs.launch + max(seconds, moved / costs.memory_bandwidth)
        total += seconds
    return total


def transfer_seconds(nbytes: int, source: Device | None, destination: Device | None) -> float:
    """Estimate the time to copy `nbytes` from `source` to `destination`. None means the host.

    A copy between two devices counts as a download and then an upload.
    """
    if source is destination:
        return 0.0
    ends = [costs_of(device) for device in (source, destination) if device is not None]
    return sum(costs.latency + current(nbytes) / costs.transfer_bandwidth for costs in ends)
