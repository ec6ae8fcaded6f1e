"""The ways in which a GraphDef becomes a graph."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorspan._engine.formats import disk, messages, schema
from tensorspan._engine.formats.filesystems import located
from tensorspan._engine.formats.graphdef import versions
from tensorspan._engine.formats.graphdef.library import Library
from tensorspan._engine.formats.graphdef.node_reader import NodeReader
from tensorspan._engine.formats.graphdef.output_names import Names, split_reference
from tensorspan._engine.formats.graphdef.refs_from_resources import with_refs_restored
from tensorspan._engine.formats.graphdef.unknown_ops import missing_ops
from tensorspan._engine.formats.schema import Proto
from tensorspan._engine.graph.graph import Graph
from tensorspan._engine.graph.operation import Operation, users_line
from tensorspan._engine.graph.scopes import get_default_graph
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.control.dataflow import Enter
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan.errors import InvalidTypeError, InvalidValueError, printable, require


def load_graph(path: disk.PathLike, keep_devices: bool = False) -> Graph:
    """A new graph from a binary or text GraphDef, a TOSA file or an ONNX model."""
    if disk.exists(disk.join(path, "saved_model.pb")):
        raise InvalidValueError(f"{path} is a SavedModel; load it with ts.saved_model.load")
    if is_onnx(path):
        from tensorspan._engine.formats.onnx import (
            read_onnx,  # Only these files need the package onnx.
        )

        return read_onnx(path).graph
    data = disk.read_bytes(path)
    if data[4:8] == b"TOSA":
        from tensorspan._engine.formats.tosa import read_tosa  # Only these files need flatbuffers.

        return read_tosa(data, str(path))
    graph_def = messages.parse_model(data, schema.GraphDef, str(path))
    del data  # The message has its own copy of the weights, and the graph will have another.
    return _new_graph(graph_def, Path(path).name, keep_devices)


def is_onnx(path: disk.PathLike) -> bool:
    """An ONNX file opens with its IR version, 3 or more. A SavedModel has a 1 in that place."""
    if Path(path).suffix.lower() == ".onnx":
        return True
    if not disk.is_file(path):
        return False
    with located(path) as (files, inner), files.open(inner, "rb") as file:
        start: bytes = file.read(8)
    return b"\x08\x03" <= start[:2] < b"\x08\x40" and start[4:] != b"TOSA"


def parse_graph(text: str) -> Graph:
    """A new graph from the text form of a GraphDef, without its devices."""
    return _new_graph(messages.parse_text(text, schema.GraphDef, "<text>"), "<text>", False)


def _new_graph(graph_def: Proto, source: str, keep_devices: bool) -> Graph:
    graph = Graph()
    add_nodes(graph_def, graph, source, keep_devices)
    warn_of_missing(graph.get_operations(), source)
    return graph


def import_graph_def(
    graph_def: Proto,
    input_map: Mapping[str, Any] | None = None,
    return_elements: Sequence[str] | None = None,
    name: str | None = None,
    op_dict: Any = None,
    producer_op_list: Any = None,
) -> list[Tensor | Operation] | None:
    """Add the nodes of `graph_def` to the default graph, in the name scope `name` or "import".

    `input_map` gives tensors to use in place of those named. The result holds the tensors and
    operations that `return_elements` names. The imported variables share their values with no
    variable that the graph has already.

    An attribute that its op does not know is named in a warning, unless it has the default value
    that `producer_op_list` gives for it. As in TensorFlow, `op_dict` has no effect.
    """
    graph_def = schema.as_own(graph_def, schema.GraphDef)
    if isinstance(return_elements, str):
        raise InvalidTypeError(f"return_elements must be a list, such as ['{return_elements}']")
    graph = get_default_graph()
    scope = "import" if name is None else name
    reader = add_nodes(graph_def, graph, "GraphDef", True, scope, input_map, producer_op_list)
    warn_of_missing(reader.operations.values(), "the GraphDef")
    if return_elements is None:
        return None
    return [reader.element(name) for name in return_elements]


def add_nodes(
    graph_def: Proto,
    graph: Graph,
    source: str,
    keep_devices: bool,
    scope: str = "",
    input_map: Mapping[str, Any] | None = None,
    producer_ops: Proto | None = None,
    restore_refs: bool = True,
) -> NodeReader:
    """Add a GraphDef to a graph. Returns the way to its nodes, by their names in the file.

    `producer_ops` is the `OpList` of the program that wrote the file. Without `restore_refs`, a
    ref variable that was written as a resource variable stays one.
    """
    versions.require_readable(graph_def.versions, source)
    nodes = list(with_refs_restored(graph_def) if restore_refs else graph_def.node)
    names = [node.name for node in nodes]
    with graph.as_default(), graph.name_scope(scope) as prefix:
        library = Library(graph_def, graph, source, keep_devices, prefix)
        reader = NodeReader(library, graph, nodes)
        for key, value in (input_map or {}).items():
            name, index = split_reference(key.removeprefix("^"))
            require(name in names, f"input_map names '{key}', which is not in the GraphDef")
            if key.startswith("^"):
                reader.replaced_controls[name] = getattr(value, "op", value)
            else:
                reader.replaced[name, index] = convert_to_tensor(value, name="_inputs")
    reader.add_all(_free_names(graph, prefix, names))
    _rename_frames(reader.operations.values(), graph)
    for (name, index), given in reader.replaced.items():
        outputs = reader.operations[name].outputs
        is_output = index in map(str, range(len(outputs)))
        require(is_output, f"input_map names '{name}:{index}', which is not in the GraphDef")
        wanted = outputs[int(index)].dtype
        require(given.dtype is wanted, f"input_map must give {wanted.name} for '{name}:{index}'")
    _warn_of_attributes(library.unknown_attributes, producer_ops, source)
    return reader


def _rename_frames(added: Iterable[Operation], graph: Graph) -> None:
    """A loop of Switch/Merge nodes is known by its frame's name, which must stay its own."""
    entries = {x: x.definition for x in graph.get_operations() if isinstance(x.definition, Enter)}
    new = [entries.pop(operation) for operation in added if operation in entries]
    names = Names(entry.frame_name for entry in entries.values())
    frames = {name: names.fresh(name) for name in dict.fromkeys(x.frame_name for x in new)}
    for entry in new:
        entry.frame_name = frames[entry.frame_name]


def _free_names(graph: Graph, prefix: str, names: Sequence[str]) -> dict[str, str]:
    """The name in `graph` for each node: its own behind the prefix, numbered if that is taken."""
    taken = {operation.name for operation in graph.get_operations()}
    free = {name: prefix + name for name in names}
    avoided = taken | set(free.values())
    for name in names:
        # A ref variable's snapshot is known by the ending of its name, which must stay last.
        ending = "/read" * name.endswith("/read")
        number = 0
        while free[name] in (avoided if number else taken):
            number += 1
            free[name] = f"{prefix}{name.removesuffix(ending)}_{number}{ending}"
        avoided.add(free[name])
    return free


def _warn_of_attributes(
    unknown: Iterable[tuple[Proto, str]], producer_ops: Proto | None, source: str
) -> None:
    """Name each unknown attribute once for each op, with the first node that has it."""
    ops = () if producer_ops is None else schema.as_own(producer_ops, schema.OpList).op
    defaults = {(op.name, attr.name): attr.default_value for op in ops for attr in op.attr}
    first_nodes: dict[tuple[str, str], str] = {}
    for node, name in unknown:
        if node.attr[name] != defaults.get((node.op, name)):
            first_nodes.setdefault((node.op, name), node.name)
    if listed := [f"'{name}' of {op} (node '{node}')" for (op, name), node in first_nodes.items()]:
        text = f"{source} has unknown attributes, which are ignored: {', '.join(listed)}"
        warnings.warn_explicit(printable(text), UserWarning, *users_line())


def warn_of_missing(operations: Iterable[Operation], source: str) -> None:
    if listed := ", ".join(missing_ops(operations)):
        text = f"{source} uses ops that tensorspan lacks: {listed}. Runs that need them will fail"
        warnings.warn_explicit(printable(text), UserWarning, *users_line())
