"""Asking a device which steps it can run.

The device is asked about each node. A composite that it declines is replaced by its definition, and
the device is asked again about the new nodes. This goes on until the device accepts all of a step's
nodes, or declines a primitive. Each round asks about all steps in one call, because a device on
another machine is slow to answer.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from tensorspan._engine.planner.blame import backend_fault
from tensorspan._engine.planner.ir import Step
from tensorspan._engine.planner.lowering.device_work import StepNodes, gives_constant, is_literal
from tensorspan._engine.planner.placement.policy import Policy
from tensorspan.backend.composites import decompose
from tensorspan.backend.device import Device, offer
from tensorspan.backend.program import Node, Program, Value, with_sizes_replaced
from tensorspan.backend.queries import automatic_devices
from tensorspan.backend.sizes import current
from tensorspan.backend.tracing import next_id


def has_kernels(policy: Policy, step: Step, node: Node) -> bool:
    """Return whether each device that `step` might go to takes the composite `node` as it is."""
    for device in policy.pinned(step) or policy.listed or automatic_devices(policy.gpus):
        asked = [node] if device.takes_sizes else with_sizes_replaced([node], current)
        try:
            if offer(device, asked)[0] is not True:
                return False
        except Exception as error:
            backend_fault(device, "say what it supports", error)
    return True


def supported_nodes(
    works: Sequence[StepNodes], device: Device
) -> dict[StepNodes, Sequence[Node] | str]:
    """Return, for each step, the nodes that `device` would run, or its reason for refusing."""
    supported: dict[StepNodes, Sequence[Node] | str] = {}
    undecided = {work: work.nodes for work in works}
    while undecided:
        # A literal never causes a refusal. If the device cannot make one, it gets it as a constant.
        asked = [node for nodes in undecided.values() for node in nodes if not is_literal(node)]
        if not device.takes_sizes and any(node.is_sized for node in asked):
            asked = with_sizes_replaced(asked, current)
        try:
            answers = offer(device, asked)
        except Exception as error:
            backend_fault(device, "say what it supports", error)
        refusals = {
            node.output.id: answer or f"it does not take {node.op}"
            for node, answer in zip(asked, answers, strict=True)
            if answer is not True
        }
        for work, nodes in list(undecided.items()):
            refused = {n.output.id: decompose(n) for n in nodes if n.output.id in refusals}
            reasons = [refusals[key] for key, definition in refused.items() if definition is None]
            if refused and not reasons:
                undecided[work] = [x for n in nodes for x in inlined(n, refused.get(n.output.id))]
            else:
                supported[work] = reasons[0] if reasons else nodes
                del undecided[work]
    return supported


def inlined(node: Node, definition: Program | None) -> Iterator[Node]:
    """Yield the nodes of `definition`, wired in place of `node`. With none, yield `node` itself."""
    if definition is None:
        yield node
        return
    renamed = dict(zip(definition.inputs, node.inputs, strict=True))
    renamed[definition.outputs[0]] = node.output
    for inner in definition.nodes:
        operands, made = tuple(renamed[value] for value in inner.inputs), inner.output
        is_constant = node.output.is_constant or gives_constant(operands, made, inner.attrs)
        is_scalar = is_constant and is_literal(inner)
        data = (
            np.array(inner.attrs["value"], made.dtype).tobytes() * made.size if is_scalar else None
        )
        fresh = Value(next_id(), made.dtype, made.shape, is_constant, data)
        yield Node(inner.op, operands, renamed.setdefault(made, fresh), inner.attrs)
