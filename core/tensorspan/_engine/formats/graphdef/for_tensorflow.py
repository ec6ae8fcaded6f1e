"""Writing a graph that TensorFlow must be able to load, so in TensorFlow's ops alone."""

from __future__ import annotations

import functools
import gzip
from collections.abc import Iterable, Sequence
from importlib import resources
from typing import Protocol, runtime_checkable

from tensorspan._engine.formats.graphdef.exporting import export_graph
from tensorspan._engine.formats.graphdef.refs_as_resources import ResourceWriter
from tensorspan._engine.formats.graphdef.writer import Written
from tensorspan._engine.formats.schema import Proto
from tensorspan._engine.graph.function import Function
from tensorspan._engine.graph.graph import Graph
from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.control.functional import StatefulPartitionedCall
from tensorspan.errors import UnimplementedError

OP_NAMES = resources.files(__package__) / "tensorflow_ops.txt.gz"
"""The names of all of TensorFlow's ops. `tests/recorded/record_attributes.py` writes the file."""


@functools.cache
def tensorflows_ops() -> frozenset[str]:
    """Return the names of all of TensorFlow's ops, whether or not they are registered here."""
    return frozenset(gzip.decompress(OP_NAMES.read_bytes()).decode().split())


@runtime_checkable
class SpellsOut(Protocol):
    """An op that TensorFlow lacks, but that can be written in ops that it has."""

    def spelled_out(self, *inputs: Tensor) -> Sequence[Tensor]:
        """Build the op's outputs from TensorFlow's ops."""


class _SpellingWriter(ResourceWriter):
    """Writes an op that can be spelled out as a call of a function, under the operation's name."""

    def write_as(
        self, operation: Operation, op: Op, inputs: Sequence[Written], after: Iterable[str] = ()
    ) -> None:
        if op.type_name not in tensorflows_ops() and isinstance(op, SpellsOut):
            function = Function(op.type_name, self.graph)
            function.inputs = [function.parameter(x.dtype, x.spec.shape) for x in operation.inputs]
            with function.as_default():
                function.outputs = list(op.spelled_out(*function.inputs))
            op = StatefulPartitionedCall.of([function])
        super().write_as(operation, op, inputs, after)


def export_for_tensorflow(graph: Graph) -> Proto:
    """Return the graph as a GraphDef that TensorFlow can import, or name the ops that it lacks."""
    graph_def = export_graph(graph, writer_class=_SpellingWriter)
    in_functions = (node for function in graph_def.library.function for node in function.node_def)
    first_nodes: dict[str, str] = {}
    for node in (*graph_def.node, *in_functions):
        if node.op not in tensorflows_ops():
            first_nodes.setdefault(node.op, node.name)
    if listed := ", ".join(f"{op} (node '{name}')" for op, name in first_nodes.items()):
        raise UnimplementedError(
            f"TensorFlow could not load this graph, because it lacks these ops: {listed}. "
            "Build the graph without them, or save only the weights, with write_meta_graph=False"
        )
    return graph_def
