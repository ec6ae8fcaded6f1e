"""Estimates of how long work takes, from a device's cost figures."""

from __future__ import annotations

import math
from collections.abc import Iterable

from tensorspan.backend.catalog import PROGRAM_OPS
from tensorspan.backend.device import Costs, Device
from tensorspan.backend.program import Node

# Stands in for a pinned device that gives no figures.
_UNRATED = Costs(flops=1e10, elements=1e9, memory_bandwidth=1e10, transfer_bandwidth=1e10)
# How many simple ops one result of these is worth.
_EFFORT = dict.fromkeys(
    "exp expm1 log log1p sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh erf "
    "erfc pow rem floor_mod sigmoid softmax".split(),
    4,
) | {"argsort": 40, "random_bits": 40}


def costs_of(device: Device) -> Costs:
    return device.costs or _UNRATED


def operations(node: Node) -> int:
    """Roughly how many arithmetic operations the node takes."""
    if PROGRAM_OPS[node.op].family != "contraction":
        elements = max(value.size for value in (node.output, *node.inputs))
        touched = node.output.size if PROGRAM_OPS[node.op].family == "movement" else elements
        if node.op == "scatter":
            touched = node.inputs[2].size
        return 0 if node.op == "reshape" else touched * _EFFORT.get(node.op, 1)
    first, second = node.inputs
    if node.op == "matmul":
        return 2 * node.output.size * first.shape[-1]
    result, filters = {
        "conv2d": (node.output, second),
        "conv2d_input_grad": (first, second),
        "conv2d_filter_grad": (second, node.output),
    }[node.op]
    return 2 * result.size * math.prod(filters.shape[:3])


def is_cheap(node: Node) -> bool:
    return PROGRAM_OPS[node.op].family in ("elementwise", "movement")


def starts_kernel(node: Node, costs: Costs) -> bool:
    return not (costs.fuses and is_cheap(node))


def run_seconds(nodes: Iterable[Node], device: Device) -> float:
    costs, total = costs_of(device), 0.0
    for node in nodes:
        family = PROGRAM_OPS[node.op].family
        seconds = operations(node) / (costs.flops if family == "contraction" else costs.elements)
        if starts_kernel(node, costs):
            moved = sum(value.nbytes for value in (node.output, *node.inputs))
            if family == "movement" or node.op == "scatter":
                moved = 2 * operations(node) * node.output.dtype.itemsize
            seconds = costs.launch + max(seconds, moved / costs.memory_bandwidth)
        total += seconds
    return total


def transfer_seconds(nbytes: int, source: Device | None, destination: Device | None) -> float:
    """For one value from where it is to where it is used. None is the host."""
    if source is destination:
        return 0.0
    ends = [costs_of(device) for device in (source, destination) if device is not None]
    return sum(costs.latency + nbytes / costs.transfer_bandwidth for costs in ends)
