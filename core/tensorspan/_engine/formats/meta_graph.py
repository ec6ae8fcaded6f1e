"""TensorFlow's MetaGraphDef: a graph together with its collections and its saver."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tensorspan._engine.formats import disk, messages, schema
from tensorspan._engine.formats.checkpoints.saver_nodes import saver_nodes
from tensorspan._engine.formats.disk import PathLike
from tensorspan._engine.formats.graphdef.attributes import PIN
from tensorspan._engine.formats.graphdef.exporting import export_graph, write_graph
from tensorspan._engine.formats.graphdef.importing import add_nodes, warn_of_missing
from tensorspan._engine.formats.graphdef.node_reader import NodeReader
from tensorspan._engine.formats.schema import Proto
from tensorspan._engine.graph.graph import Graph
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.scopes import GraphKeys, get_default_graph
from tensorspan._engine.graph.tensor import TensorLike
from tensorspan._engine.ops.state import Variable

# These hold `VariableDef`s. Any other collection holds a variable by its tensor's name.
_OF_VARIABLES = (
    GraphKeys.GLOBAL_STEP,
    GraphKeys.GLOBAL_VARIABLES,
    GraphKeys.LOCAL_VARIABLES,
    GraphKeys.METRIC_VARIABLES,
    GraphKeys.MODEL_VARIABLES,
    GraphKeys.MOVING_AVERAGE_VARIABLES,
    GraphKeys.TRAINABLE_VARIABLES,
)
# These describe TensorFlow's own Python objects.
_LEFT_OUT = ("cond_context", "queue_runners", "savers", "while_context")
_PLAIN_LISTS = {"bytes_list": bytes, "int64_list": int, "float_list": float}


class Imported(NamedTuple):
    """What a MetaGraphDef has become in a graph."""

    nodes: NodeReader
    saver_def: Proto | None
    """With the names that its nodes have now."""
    variables: dict[str, Variable]
    """The global ones, by their names in the file."""


def read(meta_graph_or_file: PathLike | Proto) -> tuple[Proto, str]:
    """The message, and what to call it in errors."""
    if not isinstance(meta_graph_or_file, str | os.PathLike):
        return schema.as_own(meta_graph_or_file, schema.MetaGraphDef), "MetaGraphDef"
    path = os.fspath(meta_graph_or_file)
    return messages.parse_model(disk.read_bytes(path), schema.MetaGraphDef, path), Path(path).name


def add(
    meta: Proto,
    source: str,
    keep_devices: bool,
    scope: str | None = None,
    input_map: Mapping[str, Any] | None = None,
) -> Imported:
    """Add the nodes and the collections to the default graph."""
    graph = get_default_graph()
    scope = scope or (graph._scope.prefix and f"{graph.get_name_scope()}/")
    producer_ops = meta.meta_info_def.stripped_op_list
    nodes = add_nodes(meta.graph_def, graph, source, keep_devices, scope, input_map, producer_ops)
    collections = {
        key: _read_collection(key, stored, nodes)
        for key, stored in sorted(meta.collection_def.items())
        if key not in _LEFT_OUT
    }
    for key, items in collections.items():
        graph.get_collection_ref(key).extend(items)

    saver_def, used = None, set(nodes.operations.values())
    if meta.saver_def.restore_op_name:
        saver_def = schema.SaverDef.FromString(meta.saver_def.SerializeToString())
        for field in ("filename_tensor_name", "save_tensor_name", "restore_op_name"):
            if name := getattr(saver_def, field):
                setattr(saver_def, field, nodes.element(name).name)
        used -= saver_nodes(graph, saver_def)
    warn_of_missing(used, source)

    names = {operation: name for name, operation in nodes.operations.items()}
    listed = collections.get(GraphKeys.GLOBAL_VARIABLES, ())
    return Imported(nodes, saver_def, {names[v.op]: v for v in listed if isinstance(v, Variable)})


def _read_collection(key: str, stored: Proto, nodes: NodeReader) -> list[Any]:
    kind = stored.WhichOneof("kind")
    if kind == "node_list":
        return [nodes.element(name) for name in stored.node_list.value]
    if kind == "bytes_list" and key in _OF_VARIABLES:
        return [_read_variable(data, nodes) for data in stored.bytes_list.value]
    return list(getattr(stored, kind).value) if kind in _PLAIN_LISTS else []


def _read_variable(data: bytes, nodes: NodeReader) -> Variable:
    stored = messages.parse_binary(data, schema.VariableDef, "a variable's description")
    initializer = stored.initializer_name.partition(":")[0]
    return Variable._from_nodes(
        nodes.tensor_named(stored.variable_name),
        nodes.operation(initializer) if initializer else None,
        nodes.tensor_named(stored.snapshot_name) if stored.snapshot_name else None,
        nodes.tensor_named(stored.initial_value_name) if stored.initial_value_name else None,
        stored.trainable,
    )


def export_meta_graph(
    filename: PathLike | None = None,
    meta_info_def: Proto | None = None,
    graph_def: Proto | None = None,
    saver_def: Proto | None = None,
    collection_list: Sequence[str] | None = None,
    as_text: bool = False,
    graph: Graph | None = None,
    *,
    clear_devices: bool = False,
    clear_extraneous_savers: bool = False,
    strip_default_attrs: bool = False,
) -> Proto:
    """The graph with its collections, also written to `filename` if that is given.

    `clear_devices` drops every pin. `clear_extraneous_savers` drops the nodes of all savers but
    that of `saver_def`. `strip_default_attrs` changes nothing, since the file means the same with
    and without the attributes that have their default values.
    """
    graph = graph or get_default_graph()
    meta = schema.MetaGraphDef()
    meta.graph_def.CopyFrom(schema.as_own(graph_def or export_graph(graph), schema.GraphDef))
    if meta_info_def is not None:
        meta.meta_info_def.ParseFromString(meta_info_def.SerializeToString())
    if saver_def is not None:
        meta.saver_def.CopyFrom(schema.as_own(saver_def, schema.SaverDef))
    if clear_devices:
        _clear_devices(meta.graph_def)
    if clear_extraneous_savers:
        _clear_other_savers(meta.graph_def, meta.saver_def)
    ops = {node.name: node.op for node in meta.graph_def.node}
    for key in graph.collections if collection_list is None else collection_list:
        if isinstance(key, str):
            _write_collection(key, graph.get_collection(key), meta, ops)
    if filename is not None:
        write_graph(meta, "", filename, as_text)
    return meta


def _clear_devices(graph_def: Proto) -> None:
    in_functions = (node for function in graph_def.library.function for node in function.node_def)
    for node in (*graph_def.node, *in_functions):
        node.device = ""
        node.attr.pop(PIN, None)


def _clear_other_savers(graph_def: Proto, kept: Proto) -> None:
    """As in TensorFlow, a saver's nodes are those in the name scope of its file operations."""

    def scope_of(name: str) -> str:
        return f"{name.rpartition('/')[0]}/"

    scopes = {scope_of(node.name) for node in graph_def.node if node.op in ("SaveV2", "RestoreV2")}
    others = tuple(scopes - {scope_of(kept.restore_op_name)})
    for index in reversed(range(len(graph_def.node))):
        if graph_def.node[index].name.startswith(others):
            del graph_def.node[index]


def _write_collection(key: str, items: Iterable[Any], meta: Proto, ops: Mapping[str, str]) -> None:
    """As in TensorFlow, a collection of other Python objects is left out."""
    pairs = [_stored_form(key, item, ops) for item in items]
    kinds = {kind for kind, _ in pairs}
    if len(kinds) == 1 and (kind := kinds.pop()):
        getattr(meta.collection_def[key], kind).value.extend(value for _, value in pairs)


def _stored_form(key: str, item: Any, ops: Mapping[str, str]) -> tuple[str | None, Any]:
    if isinstance(item, Variable) and key in _OF_VARIABLES:
        stored = schema.VariableDef(
            variable_name=item.name,
            initializer_name=item.initializer.name if hasattr(item, "initializer") else "",
            initial_value_name=item.initial_value.name if hasattr(item, "initial_value") else "",
            snapshot_name=item.snapshot.name,
            is_resource=ops.get(item.op.name) == "VarHandleOp",
            trainable=item.trainable,
        )
        return "bytes_list", stored.SerializeToString()
    if isinstance(item, TensorLike | Operation):
        name = getattr(item, "name", "")
        is_outermost = item.graph is item.graph._root and name.partition(":")[0] in ops
        return "node_list" if is_outermost else None, name
    item = item.encode() if isinstance(item, str) else item
    return next((kind for kind, of in _PLAIN_LISTS.items() if isinstance(item, of)), None), item
