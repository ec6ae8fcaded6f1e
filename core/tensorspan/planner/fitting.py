"""Asking a device which work it takes, after decomposing the composites that it declines."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tensorspan.backend.composites import decompose
from tensorspan.backend.device import Device
from tensorspan.backend.program import Node, Program, Value
from tensorspan.backend.tracing import next_id
from tensorspan.planner.blame import backend_fault
from tensorspan.planner.workload import StepNodes, is_literal


def supported_nodes(
    works: Sequence[StepNodes], device: Device
) -> dict[StepNodes, Sequence[Node] | str]:
    """For each work, the nodes that `device` would run, or its reason for refusing."""
    fitted: dict[StepNodes, Sequence[Node] | str] = {}
    open_nodes = {work: work.nodes for work in works}
    while open_nodes:
        # A literal that the device cannot make is handed to it as a constant.
        asked = [node for nodes in open_nodes.values() for node in nodes if not is_literal(node)]
        try:
            answers = device.supports_all(asked)
        except Exception as error:
            backend_fault(device, "say what it supports", error)
        refusals = {
            node.output.id: answer or f"it does not take {node.op}"
            for node, answer in zip(asked, answers, strict=True)
            if answer is not True
        }
        for work, nodes in list(open_nodes.items()):
            refused = {n.output.id: decompose(n) for n in nodes if n.output.id in refusals}
            reasons = [refusals[key] for key, definition in refused.items() if definition is None]
            if refused and not reasons:
                open_nodes[work] = [x for n in nodes for x in _inlined(n, refused.get(n.output.id))]
            else:
                fitted[work] = reasons[0] if reasons else nodes
                del open_nodes[work]
    return fitted


def _inlined(node: Node, definition: Program | None) -> Iterator[Node]:
    if definition is None:
        yield node
        return
    renamed = dict(zip(definition.inputs, node.inputs, strict=True))
    renamed[definition.outputs[0]] = node.output
    for inner in definition.nodes:
        fresh = Value(next_id(), inner.output.dtype, inner.output.shape)
        output = renamed.setdefault(inner.output, fresh)
        yield Node(inner.op, tuple(renamed[value] for value in inner.inputs), output, inner.attrs)
