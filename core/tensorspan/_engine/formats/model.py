"""One way to open every kind of model file."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tensorspan._engine.formats import disk, endpoints, meta_graph, saved_model
from tensorspan._engine.formats.checkpoints import lookup, state_file
from tensorspan._engine.formats.checkpoints.saver import Saver, saver_of
from tensorspan._engine.formats.graphdef.importing import is_onnx, load_graph
from tensorspan._engine.formats.graphdef.node_reader import NodeReader
from tensorspan._engine.formats.schema import Proto
from tensorspan._engine.graph.graph import Graph
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.state.tables import HashTableV2, LookupTableImportV2
from tensorspan._engine.runtime.session import Session
from tensorspan.errors import InvalidValueError, NotFoundError, UnimplementedError, require

if TYPE_CHECKING:
    from tensorspan._engine.formats.onnx import OnnxModel


@dataclass(frozen=True)
class Model:
    """A graph with the tensors to feed and to fetch, by the names that a user gives."""

    graph: Graph
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    restore: Callable[[Session], None]
    """Gives the variables their values in a session. A frozen graph has none."""
    checkpoint: str | None = None
    """Where those values come from. Without a checkpoint, `restore` runs the initialisers."""
    onnx: OnnxModel | None = None
    """For an ONNX file, what it says beyond the graph."""

    def named_shapes(self) -> dict[Tensor, list[int | str | None]]:
        """The shapes that an ONNX file declares, in which a size may have a name."""
        if self.onnx is None:
            return {}
        ports = (*self.onnx.outputs.values(), *self.onnx.inputs.values())
        return {port.tensor: port.shape for port in ports if port.shape is not None}


class NoGraphError(InvalidValueError):
    """A checkpoint was given as a model, but it has no `.meta` file."""


def open_model(
    path: disk.PathLike,
    signature: str | None = None,
    keep_devices: bool = False,
    checkpoint: disk.PathLike | None = None,
) -> Model:
    """A graph file, a SavedModel, or a checkpoint that has a `.meta` file.

    `signature` chooses among a SavedModel's. `checkpoint` gives other values for the variables.
    A checkpoint is named by its prefix, by any of its files, or by its folder for the latest.
    """
    path = os.fspath(path)
    values = None if checkpoint is None else disk.absolute(state_file.meant_by(checkpoint))
    parent, name = disk.split(path)
    folder = parent if name in saved_model.FILE_NAMES and disk.is_file(path) else path
    if saved_model.contains_saved_model(folder):
        return _open_saved_model(folder, signature, values, keep_devices)
    require(signature is None, f"{path} is no SavedModel, so it has no signatures")
    meant = state_file.meant_by(path)
    prefix = lookup.prefix_of(meant)
    is_graph = disk.is_file(path) and prefix == path and not lookup.checkpoint_exists(path)
    if path.endswith(".meta") or (disk.is_file(f"{prefix}.meta") and not is_graph):
        return _open_meta_graph(f"{prefix}.meta", values or disk.absolute(meant), keep_devices)
    require(
        not disk.is_folder(path) or meant != path,
        f"{path} holds neither a SavedModel nor a checkpoint's graph",
    )
    if not is_graph and lookup.checkpoint_exists(prefix):
        raise NoGraphError(
            f"the checkpoint {prefix} holds only values; its graph, {prefix}.meta, is missing"
        )
    if is_onnx(path):
        require(values is None, f"{path} is an ONNX model, which takes no checkpoint")
        return _open_onnx(path)
    graph = load_graph(path, keep_devices)
    if values is None:
        return _without_signature(graph, functools.partial(_initialise, graph))
    variables = [x.outputs[0] for x in graph.get_operations() if x.definition._is_variable]
    with graph.as_default():
        return _restored_by(Saver(variables), graph, values)


def _open_onnx(path: str) -> Model:
    from tensorspan._engine.formats.onnx import read_onnx  # Only these files need the package onnx.

    model = read_onnx(path)
    inputs = {name: port.tensor for name, port in model.inputs.items()}
    outputs = {name: port.tensor for name, port in model.outputs.items()}
    return Model(model.graph, inputs, outputs, lambda session: None, onnx=model)


def _without_signature(
    graph: Graph, restore: Callable[[Session], None], checkpoint: str | None = None
) -> Model:
    inputs, outputs = endpoints.ends_of(graph)
    return Model(graph, _by_name(inputs), _by_name(outputs), restore, checkpoint)


def _by_name(tensors: Iterable[Tensor]) -> dict[str, Tensor]:
    return {tensor.name.removesuffix(":0"): tensor for tensor in tensors}


def _initialise(graph: Graph, session: Session) -> None:
    """A plain graph holds no trained values, only each variable's first: `NAME/Assign`."""
    first = [
        operation
        for operation in graph.get_operations()
        if operation.definition.updates
        and operation.name == f"{operation.inputs[0].op.name}/Assign"
    ]
    first += _table_fillers(graph)
    if first:
        session.run(first)


def _table_fillers(graph: Graph) -> list[Operation]:
    """Return the operations that fill a graph's fixed lookup tables from its constants."""
    return [
        operation
        for operation in graph.get_operations()
        if isinstance(operation.definition, LookupTableImportV2)
        and isinstance(operation.inputs[0].op.definition, HashTableV2)
        and saved_model.can_run(operation, ())
    ]


def _open_meta_graph(path: str, values: str, keep_devices: bool) -> Model:
    with Graph().as_default() as graph:
        saver = saver_of(meta_graph.add(*meta_graph.read(path), keep_devices))
    return _restored_by(saver, graph, values)


def _restored_by(saver: Saver | None, graph: Graph, values: str) -> Model:
    def restore(session: Session) -> None:
        if saver:
            saver.restore(session, values)
        if fillers := _table_fillers(graph):
            session.run(fillers)

    return _without_signature(graph, restore, values if saver else None)


def _open_saved_model(
    folder: str, signature: str | None, values: str | None, keep_devices: bool
) -> Model:
    metas = saved_model.read_meta_graphs(folder)
    meta = metas[0] if len(metas) == 1 else saved_model.with_tags(metas, [saved_model.SERVING])
    with Graph().as_default() as graph:
        loaded = saved_model.Loaded(meta, folder, keep_devices)
    loaded.checkpoint = values or loaded.checkpoint
    offered = sorted(key for key in meta.signature_def if not key.startswith("__"))
    if signature is None and not offered:
        return _without_signature(graph, loaded.restore, loaded.checkpoint)
    if signature is None:
        signature = offered[0] if len(offered) == 1 else saved_model.DEFAULT_SIGNATURE
    if signature not in offered:
        raise NotFoundError(f"{folder} has no signature '{signature}'; choose one of {offered}")
    chosen = meta.signature_def[signature]
    inputs, outputs = (_tensors(side, loaded.nodes) for side in (chosen.inputs, chosen.outputs))
    return Model(graph, inputs, outputs, loaded.restore, loaded.checkpoint)


def _tensors(infos: Mapping[str, Proto], nodes: NodeReader) -> dict[str, Tensor]:
    for key, info in infos.items():
        if not info.name:
            raise UnimplementedError(f"'{key}' is sparse or ragged, which tensorspan leaves out")
    return {key: nodes.tensor_named(infos[key].name) for key in sorted(infos)}
