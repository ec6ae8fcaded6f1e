"""The bodies of ops that have no builder: a model's own functions, and those of ONNX's schemas."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TypeProto

from tensorspan._engine.formats import limits
from tensorspan._engine.formats.onnx.node import Node
from tensorspan._engine.graph.tensor import Tensor
from tensorspan.errors import UnimplementedError

MAX_DEPTH = 32
"""How deep functions and subgraphs may nest."""


def subgraphs_of(node: NodeProto) -> Iterator[GraphProto]:
    """Yield the branches or the loop body of a node."""
    for attribute in node.attribute:
        if attribute.type == attribute.GRAPH:
            yield attribute.g
        elif attribute.type == attribute.GRAPHS:
            yield from attribute.graphs


class Functions:
    """Finds the function that defines a node's op."""

    def __init__(self, model: ModelProto) -> None:
        self._local = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._sizes: dict[tuple[str, str, str], int] = {}
        if self._local:
            size = self._expanded_size(model.graph.node, 0)
            limits.check(
                size, limits.INLINED_NODES, "the number of nodes, with functions expanded,"
            )

    def body_for(self, node: Node, inputs: Sequence[Tensor | None]) -> FunctionProto | None:
        """Return the function for a node, if the model or ONNX has one."""
        local = self._local.get((node.proto.domain, node.op_type, node.proto.overload))
        if local is not None or node.schema is None:
            return local
        schema = node.schema.definition
        if versions := schema.function_opset_versions:  # type: ignore[attr-defined]
            data = schema.get_function_with_opset_version(_nearest(versions, node.opset))  # type: ignore[attr-defined]
        elif versions := schema.context_dependent_function_opset_versions:  # type: ignore[attr-defined]
            types = [TypeProto() if x is None else node.type_of(x) for x in inputs]
            data = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                _nearest(versions, node.opset),
                _with_resolved_attributes(node).SerializeToString(),
                [declared.SerializeToString() for declared in types],
            )
            if not data:
                raise UnimplementedError("these attributes and inputs")
        else:
            return None
        return FunctionProto.FromString(data)

    def _expanded_size(self, nodes: Iterable[NodeProto], depth: int) -> int:
        """Count nodes without expanding anything, so that a small file cannot keep us busy."""
        limits.check(depth, MAX_DEPTH, "the depth of nested functions and subgraphs")
        total = 0
        for node in nodes:
            key = node.domain, node.op_type, node.overload
            if key in self._local and key not in self._sizes:
                self._sizes[key] = self._expanded_size(self._local[key].node, depth + 1)
            total += 1 + self._sizes.get(key, 0)
            total += sum(self._expanded_size(x.node, depth + 1) for x in subgraphs_of(node))
        return total


def _nearest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def _with_resolved_attributes(node: Node) -> NodeProto:
    proto = NodeProto(op_type=node.op_type, input=node.proto.input, output=node.proto.output)
    for name, attribute in node.attributes.items():
        proto.attribute.append(attribute)
        proto.attribute[-1].name = name
    return proto
