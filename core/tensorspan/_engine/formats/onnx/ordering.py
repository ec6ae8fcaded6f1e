"""The order in which a graph's nodes can be built."""

from __future__ import annotations

import graphlib
from collections.abc import Iterator, Sequence

from onnx import NodeProto

from tensorspan._engine.formats.onnx.functions import subgraphs_of
from tensorspan.errors import InvalidValueError


def in_order(nodes: Sequence[NodeProto]) -> Sequence[NodeProto]:
    """Put each node after those that make its inputs. ONNX asks for that, but tools forget it."""
    makers = {name: i for i, node in enumerate(nodes) for name in node.output if name}
    needs = {
        i: [makers[name] for name in _names_read(node) if name in makers]
        for i, node in enumerate(nodes)
    }
    if all(maker < i for i, earlier in needs.items() for maker in earlier):
        return nodes
    try:
        return [nodes[i] for i in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError:
        raise InvalidValueError("the nodes form a cycle") from None


def _names_read(node: NodeProto) -> Iterator[str]:
    """Yield a node's inputs, and the outer values that its subgraphs use."""
    yield from node.input
    for graph in subgraphs_of(node):
        own = {value.name for value in graph.input} | {value.name for value in graph.initializer}
        own.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in _names_read(inner)]
        yield from {*read, *(value.name for value in graph.output)} - own
