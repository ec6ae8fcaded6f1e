"""Writing a graph with constants in place of its variables."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.formats import schema
from tensorspan._engine.formats.graphdef.attributes import WAS_REF
from tensorspan._engine.formats.graphdef.importing import add_nodes
from tensorspan._engine.formats.graphdef.refs_from_resources import former_refs
from tensorspan._engine.formats.graphdef.traversal import ancestors, with_bodies
from tensorspan._engine.formats.graphdef.unknown_ops import UnknownOp
from tensorspan._engine.formats.graphdef.writer import Output, Writer, Written
from tensorspan._engine.formats.schema import Proto
from tensorspan._engine.graph import registry
from tensorspan._engine.graph.graph import Graph
from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.ops.array.gathering import GatherNd, GatherV2
from tensorspan._engine.ops.array.measures import Shape
from tensorspan._engine.ops.identity import Identity, NoOp
from tensorspan._engine.ops.sources import Const
from tensorspan._engine.ops.state import handles, tables
from tensorspan._engine.runtime.session import Session
from tensorspan.dtypes import NDArray
from tensorspan.errors import InvalidTypeError, InvalidValueError


def convert_variables_to_constants(
    sess: Session,
    input_graph_def: Proto,
    output_node_names: Sequence[str],
    variable_names_whitelist: Iterable[str] | None = None,
    variable_names_blacklist: Iterable[str] | None = None,
) -> Proto:
    """Freeze a graph: return a GraphDef with each variable's value in `sess` as a constant.

    It keeps only the nodes that `output_node_names` need. A lookup table that those only read gets
    its entries as constants too.
    """
    graph_def = schema.as_own(input_graph_def, schema.GraphDef)
    graph, needed = _needed(graph_def, output_node_names)
    names = {operation.name for operation in needed if operation.definition._is_variable}
    if variable_names_whitelist is not None:
        names &= set(variable_names_whitelist)
    names -= set(variable_names_blacklist or ())
    values = sess.run({name: f"{name}:0" for name in sorted(names)})
    frozen = _write(graph, needed, values, former_refs(graph_def))
    if not any(isinstance(x.definition, tables.TableWrite) for x in with_bodies(needed)):
        for operation in needed:
            if isinstance(operation.definition, tables.TableHandle):
                _embed_table(frozen, operation, sess)
    return frozen


def _embed_table(frozen: Proto, handle: Operation, sess: Session) -> None:
    """Replace a table's node by nodes that fill a table from constants, if `sess` has filled it."""
    table = tables.Table.behind(np.asarray(sess.run(f"{handle.name}:0")))
    if not table.is_ready:
        return
    keys = np.array(list(table.rows), table.key_dtype.numpy)
    with Graph().as_default() as graph:
        empty = handle.definition(name=f"{handle.name}/frozen_table")
        name = f"{handle.name}/frozen_entries"
        fill = tables.LookupTableImportV2().apply(empty, keys, table.values, name=name)
        with graph.control_dependencies([fill]):
            Identity()(empty, name=f"{handle.name}/")
    del frozen.node[[node.name for node in frozen.node].index(handle.name)]
    frozen.node.extend(graph.as_graph_def().node)


def extract_sub_graph(graph_def: Proto, dest_nodes: Sequence[str]) -> Proto:
    """Return a GraphDef with the nodes named in `dest_nodes`, and those that they need."""
    graph_def = schema.as_own(graph_def, schema.GraphDef)
    return _write(*_needed(graph_def, dest_nodes), {}, former_refs(graph_def))


def _needed(graph_def: Proto, names: Sequence[str]) -> tuple[Graph, list[Operation]]:
    if isinstance(names, str):
        raise InvalidTypeError(f"the nodes' names must be in a list, such as ['{names}']")
    graph = Graph()
    nodes = add_nodes(graph_def, graph, "GraphDef", keep_devices=True, restore_refs=False)
    needed = ancestors(nodes.operation(name.partition(":")[0]) for name in names)
    return graph, [operation for operation in graph.get_operations() if operation in needed]


def _write(
    graph: Graph, operations: list[Operation], values: Mapping[str, NDArray], refs: set[str]
) -> Proto:
    """`values` are those of the variables to freeze, and `refs` names the former ref variables."""
    output = Output()
    writer = _Freezer(output, graph, output.graph_def.node)
    for operation in operations:
        if operation.name in values:
            writer.write_as(operation, _constant(values[operation.name]), [])
            writer.frozen.add(operation.name)
        else:
            writer.write(operation)
            if operation.name in refs:
                output.graph_def.node[-1].attr[WAS_REF].b = True
    return output.graph_def


def _constant(value: NDArray | bytes) -> Const:
    array = np.asarray(value, object if isinstance(value, bytes) else None)
    return Const(value=array, dtype=dtypes.as_dtype(array.dtype))


class _Freezer(Writer):
    """Where a handle or a ref went, the value now goes."""

    def __init__(self, output: Output, graph: Graph, nodes: Proto) -> None:
        super().__init__(output, graph, nodes)
        self.frozen: set[str] = set()
        """The nodes that gave a frozen variable, or passed on a ref to one."""

    def write(self, operation: Operation) -> None:
        op, inputs = operation.definition, list(map(self.tensor, operation.inputs))
        is_frozen = [
            tensor.op.name in self.frozen or tensor.dtype is not written.dtype
            for tensor, written in zip(operation.inputs, inputs, strict=True)
        ]
        if any(is_frozen[: op.updates]):
            raise InvalidValueError(
                f"cannot freeze a variable that the outputs also change, by {operation.label}; "
                "choose other outputs, or name the variable in variable_names_blacklist"
            )
        if any(is_frozen[:1]) and not isinstance(op, UnknownOp):
            op, inputs = self._on_value(operation, inputs)
        self.write_as(operation, op, inputs)

    def _on_value(self, operation: Operation, inputs: list[Written]) -> tuple[Op, list[Written]]:
        match op := operation.definition:
            case handles.ReadVariableOp():
                return Identity(), inputs
            case handles.ResourceGatherNd():
                return GatherNd(), inputs
            case handles.ResourceGather():
                return GatherV2(batch_dims=op.batch_dims), inputs + self._axis(operation, op)
            case handles.VariableShape():
                return Shape(out_type=op.out_type), inputs
            case handles.IsVariableInitialized():
                return _constant(np.array(True)), []
            case handles.DisableCopyOnRead():
                return NoOp(), []
        if op.type_name.startswith("Ref") and (plain := registry.lookup(op.type_name[3:])):
            self.frozen.add(operation.name)
            return plain(**op.attrs), inputs
        return op, inputs

    def _axis(self, operation: Operation, op: handles.ResourceGather) -> list[Written]:
        axis = op.batch_dims + (op.batch_dims < 0 and operation.inputs[1].spec.rank)
        # In a loop of Switch/Merge nodes, a constant must wait for something inside the loop.
        source = operation.inputs[0].op
        after = [source.name] if source.inputs else []
        name = self.names.fresh(f"{operation.name}/axis")
        return self.add(name, _constant(np.array(axis, np.int32)), [], after)
