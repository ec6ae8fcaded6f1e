"""From an ONNX file to a graph, with the model's inputs and outputs."""

from __future__ import annotations

import contextlib
import io
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from onnx import ModelProto, TypeProto, ValueInfoProto, numpy_helper

from tensorspan import dtypes
from tensorspan._engine.formats import disk, limits
from tensorspan._engine.formats.filesystems import located
from tensorspan._engine.formats.graphdef.importing import warn_of_missing
from tensorspan._engine.formats.graphdef.traversal import with_bodies
from tensorspan._engine.formats.onnx import ops, types  # noqa: F401 (importing `ops` fills the table)
from tensorspan._engine.formats.onnx.building import ModelState, Scope, opsets_of
from tensorspan._engine.formats.onnx.external_data import ExternalData
from tensorspan._engine.formats.onnx.files import parse_model
from tensorspan._engine.formats.onnx.functions import Functions
from tensorspan._engine.formats.onnx.ops.maps import map_keys
from tensorspan._engine.formats.onnx.stand_ins import MissingOp
from tensorspan._engine.formats.onnx.tensors import TensorReader
from tensorspan._engine.graph.gc_pause import gc_paused
from tensorspan._engine.graph.graph import Graph
from tensorspan._engine.graph.operation import users_line
from tensorspan._engine.graph.scopes import get_default_graph
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.sources import Placeholder, PlaceholderWithDefault
from tensorspan.dtypes import NDArray
from tensorspan.errors import Error, UnimplementedError, require


@dataclass(frozen=True)
class Port:
    """An input or an output of a model: its tensor, and the type that the file declares."""

    tensor: Tensor
    type: TypeProto
    keys: list[str | int] | None = None
    """For a sequence of maps, their keys. The tensor has the values, in a row for each map."""

    @property
    def shape(self) -> list[int | str | None] | None:
        """The declared sizes, with those filled in that the graph shows to be fixed."""
        held = self.type.optional_type.elem_type
        declared = types.named_dims(held if self.type.HasField("optional_type") else self.type)
        inferred = self.tensor.spec.shape if self.type.HasField("tensor_type") else None
        if declared is None or inferred is None or len(declared) != len(inferred):
            return declared if inferred is None else [*inferred]
        return [name if n is None else n for name, n in zip(declared, inferred, strict=True)]

    @property
    def is_stand_in(self) -> bool:
        """Whether tensorspan lacks the port's type, or the op that gives its value."""
        return isinstance(self.tensor.op.definition, MissingOp)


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
    op_counts: Counter[str]
    """How many nodes of each op type the main graph has."""
    has_external_data: bool


@dataclass(frozen=True)
class ReadOptions:
    """The changes to a model that onnxruntime's interface can ask for."""

    initializers: Mapping[str, NDArray] = field(default_factory=dict)
    """Values to use in place of the file's, by the initializer's name."""
    data_folder: str | None = None
    """The folder of the external data, for a model that is given as bytes."""
    seed: int | None = None
    open_scalars: bool = False
    """Whether an input that is declared as a scalar takes any shape."""


def read_onnx(source: disk.PathLike | bytes, options: ReadOptions | None = None) -> OnnxModel:
    """Read a model from its path or address, or from the bytes of its file."""
    options = options or ReadOptions()
    path = None if isinstance(source, bytes) else os.fspath(source)
    label = path or "the ONNX model"
    in_data_folder = disk.join(options.data_folder, "model") if options.data_folder else None
    with _opened(source) as file, ExternalData(path or in_data_folder) as external:
        model = _read(file, external, options, label)
    for operation in with_bodies(model.graph.get_operations()):
        operation.source = ("ONNX" if path is None else Path(path).name, 0)
    warn_of_missing(model.graph.get_operations(), label)
    return model


@contextlib.contextmanager
def _opened(source: disk.PathLike | bytes) -> Iterator[BinaryIO]:
    if isinstance(source, bytes):
        yield io.BytesIO(source)
        return
    limits.check(disk.size_of(source), limits.FILE_BYTES, f"the size in bytes of {source}")
    with disk.local_copy(source) as path, located(path), path.open("rb") as file:
        yield file


def _read(file: BinaryIO, external: ExternalData, options: ReadOptions, label: str) -> OnnxModel:
    try:
        with gc_paused(), Graph().as_default():
            return _build(*parse_model(file), external, options)
    except Error as error:
        # An operation's label gives the line that built it, which here is only the call to load.
        script, line = users_line()
        problem = str(error).replace(f", {Path(script).name}:{line})", ")")
        raise type(error)(f"{label}: {problem}") from None


def _build(
    proto: ModelProto, weights: dict[int, NDArray], external: ExternalData, options: ReadOptions
) -> OnnxModel:
    graph = get_default_graph()
    graph.seed = options.seed
    require(proto.opset_import, "it names no opset, so it may be cut short")
    _replace_initializers(proto, weights, options.initializers)
    state = ModelState(TensorReader(external), Functions(proto))
    scope = Scope(state, opsets_of(proto.opset_import))
    scope.add_initializers(proto.graph, weights)
    initialized = set(scope.values)
    ports = {value.name: _add_input(scope, value, options) for value in proto.graph.input}
    scope.add_nodes(proto.graph)

    outputs, keys = {}, map_keys(proto.graph)
    for value in proto.graph.output:
        tensor = scope.tensor(value.name)
        declared = state.container_types.get(tensor, value.type)
        outputs[value.name] = _port(tensor, declared, keys.get(value.name))
    inputs = {name: port for name, port in ports.items() if name not in initialized}
    overridable = {name: port for name, port in ports.items() if name in initialized}
    graph.named_tensors.update((name, scope.tensor(name)) for name in scope.values)
    graph._names_in_file.update((tensor, name) for name, tensor in graph.named_tensors.items())
    graph.get_collection_ref("onnx_inputs").extend(inputs)
    graph.get_collection_ref("onnx_outputs").extend(outputs)
    counts = Counter(node.op_type for node in proto.graph.node)
    is_split = bool(external.bytes_read)
    return OnnxModel(graph, inputs, overridable, outputs, _header(proto), counts, is_split)


def _replace_initializers(
    proto: ModelProto, weights: dict[int, NDArray], values: Mapping[str, NDArray]
) -> None:
    """A value that names no initializer is ignored, since one set may serve several models."""
    for i, stored in enumerate(proto.graph.initializer):
        if stored.name in values:
            given = numpy_helper.from_array(values[stored.name], stored.name)
            fits = given.data_type == stored.data_type and given.dims == stored.dims
            require(fits, f"the value given for '{stored.name}' has another dtype or shape")
            stored.CopyFrom(given)
            weights.pop(i, None)


def _add_input(scope: Scope, value: ValueInfoProto, options: ReadOptions) -> Port:
    default = scope.values.get(value.name)
    if default is not None and default in scope.model.guessed:
        return _port(default, value.type)
    graph, name = get_default_graph(), scope.model.claim(value.name)
    try:
        _require_supported(value.type)
    except UnimplementedError as lack:
        op = MissingOp("Input", f"Input with {lack}", [dtypes.float32], scope.model.missing)
        tensor = scope.values[value.name] = graph._add_operation(op, (), name).outputs[0]
        scope.model.guessed.add(tensor)
        return _port(tensor, value.type)
    dtype, shape = types.dtype_and_shape(value.type)
    if options.open_scalars and shape == () and dtype is not dtypes.variant:
        shape = None
    limits.check_shape(shape or (), dtype.size, limits.TENSOR_BYTES)
    if default is None:
        operation = graph._add_operation(Placeholder(dtype=dtype, shape=shape), (), name)
    else:
        operation = graph._add_operation(PlaceholderWithDefault(shape=shape), [default], name)
    tensor = scope.values[value.name] = operation.outputs[0]
    scope.model.record_type(tensor, value.type)
    return _port(tensor, value.type)


def _require_supported(declared: TypeProto) -> None:
    """Raise `UnimplementedError` if tensorspan lacks a type, or that of its elements."""
    types.dtype_and_shape(declared)
    for container in (declared.sequence_type, declared.optional_type):
        if container.HasField("elem_type"):
            _require_supported(container.elem_type)


def _port(tensor: Tensor, declared: TypeProto, keys: list[str | int] | None = None) -> Port:
    # A part of a message would keep the whole of it in memory, so the type is copied.
    copy = TypeProto()
    copy.CopyFrom(declared if declared.WhichOneof("value") else types.tensor_type(tensor.dtype))
    return Port(tensor, copy, keys)


def _header(proto: ModelProto) -> ModelProto:
    name, description = proto.graph.name, proto.graph.doc_string
    for bulky in ("graph", "functions", "training_info"):
        proto.ClearField(bulky)
    header = ModelProto.FromString(proto.SerializeToString())
    header.graph.name, header.graph.doc_string = name, description
    return header
