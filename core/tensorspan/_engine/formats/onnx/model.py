"""From an ONNX file to a graph, with the model's inputs and outputs."""

from __future__ import annotations

import io
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from onnx import ModelProto, TypeProto, ValueInfoProto

from tensorspan._engine.formats import disk, limits
from tensorspan._engine.formats.filesystems import located
from tensorspan._engine.formats.graphdef.importing import warn_of_missing
from tensorspan._engine.formats.graphdef.traversal import with_bodies
from tensorspan._engine.formats.onnx import ops, types  # noqa: F401 (importing `ops` fills the table)
from tensorspan._engine.formats.onnx.building import ModelState, Scope, opsets_of
from tensorspan._engine.formats.onnx.files import parse_model
from tensorspan._engine.formats.onnx.functions import Functions
from tensorspan._engine.formats.onnx.tensors import TensorReader
from tensorspan._engine.graph.graph import Graph
from tensorspan._engine.graph.operation import users_line
from tensorspan._engine.graph.scopes import get_default_graph
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.sources import Placeholder, PlaceholderWithDefault
from tensorspan._engine.planner.gc_pause import gc_paused
from tensorspan.dtypes import NDArray
from tensorspan.errors import (
    Error,
    FailedPreconditionError,
    UnimplementedError,
    require,
)


@dataclass(frozen=True)
class Port:
    """An input or an output of a model: its tensor, and the type that the file declares."""

    tensor: Tensor
    type: TypeProto


@dataclass(frozen=True)
class OnnxModel:
    """A graph from an ONNX file. `graph.named_tensors` has every value by its ONNX name."""

    graph: Graph
    inputs: dict[str, Port]
    """The inputs that must be fed."""
    overridable: dict[str, Port]
    """The inputs that may be fed, and otherwise have the value of an initializer."""
    outputs: dict[str, Port]
    header: ModelProto
    """The model's metadata and opsets. Its graph has only a name and a description."""


def read_onnx(source: disk.PathLike | bytes) -> OnnxModel:
    """Read a model from its path, or from the bytes of its file."""
    path = None if isinstance(source, bytes) else Path(source)
    label = "the ONNX model" if path is None else str(path)
    with located(label):
        if path is not None and path.exists() and not path.is_file():
            raise FailedPreconditionError(f"{path} is not a file")
        file = io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb")  # noqa: SIM115
    try:
        with file, gc_paused(), Graph().as_default():
            model = _build(*parse_model(file), path)
    except Error as error:
        # An operation's label gives the line that built it, which here is only the call to load.
        script, line = users_line()
        problem = str(error).replace(f", {Path(script).name}:{line})", ")")
        raise type(error)(f"{label}: {problem}") from None
    for operation in with_bodies(model.graph.get_operations()):
        operation.source = ("ONNX" if path is None else path.name, 0)
    warn_of_missing(model.graph.get_operations(), label)
    return model


def _build(proto: ModelProto, weights: Mapping[int, NDArray], path: Path | None) -> OnnxModel:
    graph = get_default_graph()
    require(proto.opset_import, "it names no opset, so it may be cut short")
    scope = Scope(ModelState(TensorReader(path), Functions(proto)), opsets_of(proto.opset_import))
    scope.add_initializers(proto.graph, weights)
    initialized = set(scope.values)
    ports = {value.name: _add_input(scope, value) for value in proto.graph.input}
    scope.add_nodes(proto.graph)

    outputs = {}
    for value in proto.graph.output:
        tensor = scope.tensor(value.name)
        outputs[value.name] = _port(tensor, scope.model.container_types.get(tensor, value.type))
    inputs = {name: port for name, port in ports.items() if name not in initialized}
    overridable = {name: port for name, port in ports.items() if name in initialized}
    graph.named_tensors.update((name, scope.tensor(name)) for name in scope.values)
    graph.get_collection_ref("onnx_inputs").extend(inputs)
    graph.get_collection_ref("onnx_outputs").extend(outputs)
    return OnnxModel(graph, inputs, overridable, outputs, _header(proto))


def _add_input(scope: Scope, value: ValueInfoProto) -> Port:
    default = scope.values.get(value.name)
    if default is not None and default in scope.model.guessed:
        return _port(default, value.type)
    try:
        dtype, shape = types.dtype_and_shape(value.type)
    except UnimplementedError as lack:
        raise UnimplementedError(f"tensorspan lacks {lack}, of the input '{value.name}'") from None
    limits.check_shape(shape or (), dtype.size, limits.TENSOR_BYTES)
    graph, name = get_default_graph(), scope.model.claim(value.name)
    if default is None:
        operation = graph._add_operation(Placeholder(dtype=dtype, shape=shape), (), name)
    else:
        operation = graph._add_operation(PlaceholderWithDefault(shape=shape), [default], name)
    tensor = scope.values[value.name] = operation.outputs[0]
    scope.model.record_type(tensor, value.type)
    return _port(tensor, value.type)


def _port(tensor: Tensor, declared: TypeProto) -> Port:
    # A part of a message would keep the whole of it in memory, so the type is copied.
    copy = TypeProto()
    copy.CopyFrom(declared if declared.WhichOneof("value") else types.tensor_type(tensor.dtype))
    return Port(tensor, copy)


def _header(proto: ModelProto) -> ModelProto:
    name, description = proto.graph.name, proto.graph.doc_string
    for bulky in ("graph", "functions", "training_info"):
        proto.ClearField(bulky)
    header = ModelProto.FromString(proto.SerializeToString())
    header.graph.name, header.graph.doc_string = name, description
    return header
