"""The ways in which a graph becomes a GraphDef, or a file."""

from __future__ import annotations

from typing import Any

from google.protobuf import message, text_format

from tensorspan._engine.formats import disk, limits
from tensorspan._engine.formats.graphdef.refs_as_resources import ResourceWriter, captured_variables
from tensorspan._engine.formats.graphdef.writer import Output
from tensorspan._engine.formats.schema import Proto
from tensorspan._engine.graph.graph import Graph
from tensorspan.errors import InvalidTypeError, ResourceExhaustedError


def export_graph(
    graph: Graph, add_shapes: bool = False, writer_class: type[ResourceWriter] = ResourceWriter
) -> Proto:
    """The outermost graph as a GraphDef, with its functions in the library."""
    graph, output = graph._root, Output(add_shapes)
    writer = writer_class(output, graph, output.graph_def.node, captured_variables(graph))
    for operation in graph.get_operations():
        writer.write(operation)
    return output.graph_def


def write_graph(
    graph_or_graph_def: Any, logdir: disk.PathLike, name: disk.PathLike, as_text: bool = True
) -> str:
    """Write a graph or its message to the file `name` in `logdir`, and return that file's path."""
    given = graph_or_graph_def
    proto = export_graph(given) if isinstance(given, Graph) else given
    if not isinstance(proto, message.Message):
        raise InvalidTypeError(f"expected a Graph or a GraphDef, but got {type(given).__name__}")
    path = disk.join(logdir, name)
    try:
        data = _as_text(proto) if as_text else proto.SerializeToString(deterministic=True)
    except message.EncodeError:
        raise ResourceExhaustedError(f"{path} would be above protobuf's limit of 2 GiB") from None
    limits.check(len(data), limits.FILE_BYTES, f"the size in bytes of {path}")
    disk.write_bytes(path, data)
    return path


def _as_text(proto: Proto) -> bytes:
    return text_format.MessageToString(proto, as_utf8=True).encode()
