"""Maps, which a model can give as outputs. A graph holds their values, and a port their keys."""

from __future__ import annotations

from onnx import GraphProto

from tensorspan._engine.formats.onnx.node import Node
from tensorspan._engine.formats.onnx.table import builds
from tensorspan._engine.graph.tensor import Tensor
from tensorspan.errors import UnimplementedError


@builds("ZipMap", domain="ai.onnx.ml")
def _zip_map(node: Node, rows: Tensor) -> Tensor:
    if node.scope.depth:
        raise UnimplementedError("a subgraph or a function around it")
    return rows


def map_keys(graph: GraphProto) -> dict[str, list[str | int]]:
    """Return the keys of each value that stands for a sequence of maps, by the value's name."""
    keys: dict[str, list[str | int]] = {}
    for node in graph.node:
        if node.op_type == "ZipMap" and node.domain == "ai.onnx.ml":
            texts = [x.decode(errors="replace") for each in node.attribute for x in each.strings]
            keys[node.output[0]] = [*texts, *(x for each in node.attribute for x in each.ints)]
        elif node.op_type == "Identity" and node.input and node.input[0] in keys:
            keys[node.output[0]] = keys[node.input[0]]
    return keys
