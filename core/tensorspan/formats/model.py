"""One way to open every kind of model file."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from tensorspan.errors import NotFoundError, UnimplementedError, require
from tensorspan.formats import disk, ends, meta_graph, saved_model
from tensorspan.formats.checkpoints import finding
from tensorspan.formats.checkpoints.saver import Saver, saver_of
from tensorspan.formats.graphdef.importing import load_graph
from tensorspan.formats.graphdef.nodes import NodeReader
from tensorspan.formats.schema import Proto
from tensorspan.graph.graph import Graph
from tensorspan.graph.tensor import Tensor
from tensorspan.runtime.session import Session


@dataclass(frozen=True)
class Model:
    """A graph with the tensors to feed and to fetch, by the names that a user gives."""

    graph: Graph
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    restore: Callable[[Session], None]
    """Gives the variables their values in a session. A frozen graph has none."""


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
    path = Path(path)
    with disk.os_errors(path):
        values = None if checkpoint is None else finding.meant_by(checkpoint)
        folder = path.parent if path.name in saved_model.FILE_NAMES and path.is_file() else path
        if saved_model.contains_saved_model(folder):
            return _open_saved_model(folder, signature, values, keep_devices)
        require(signature is None, f"{path} is no SavedModel, so it has no signatures")
        prefix = finding.meant_by(path)
        if path.suffix == ".meta" or (Path(f"{prefix}.meta").is_file() and not _is_graph(path)):
            return _open_meta_graph(f"{prefix}.meta", values or prefix, keep_devices)
        require(not path.is_dir(), f"{path} holds neither a SavedModel nor a checkpoint's graph")
        require(
            _is_graph(path) or not finding.checkpoint_exists(prefix),
            f"the checkpoint {prefix} holds only values; its graph, {prefix}.meta, is missing",
        )
    graph = load_graph(path, keep_devices)
    if values is None:
        return _without_signature(graph, functools.partial(_initialise, graph))
    variables = [x.outputs[0] for x in graph.get_operations() if x.definition.is_variable]
    with graph.as_default():
        return _restored_by(Saver(variables), graph, values)


def _is_graph(path: Path) -> bool:
    return path.is_file() and finding.prefix_of(path) == str(path)


def _without_signature(graph: Graph, restore: Callable[[Session], None]) -> Model:
    inputs, outputs = ends.ends_of(graph)
    return Model(graph, _by_name(inputs), _by_name(outputs), restore)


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
    if first:
        session.run(first)


def _open_meta_graph(path: str, values: str, keep_devices: bool) -> Model:
    with Graph().as_default() as graph:
        saver = saver_of(meta_graph.add(*meta_graph.read(path), keep_devices))
    return _restored_by(saver, graph, values)


def _restored_by(saver: Saver | None, graph: Graph, values: str) -> Model:
    return _without_signature(
        graph, lambda session: saver.restore(session, values) if saver else None
    )


def _open_saved_model(
    folder: Path, signature: str | None, values: str | None, keep_devices: bool
) -> Model:
    metas = saved_model.read_meta_graphs(folder)
    meta = metas[0] if len(metas) == 1 else saved_model.with_tags(metas, [saved_model.SERVING])
    with Graph().as_default() as graph:
        loaded = saved_model.Loaded(meta, folder, keep_devices)
    loaded.checkpoint = values or loaded.checkpoint
    offered = sorted(key for key in meta.signature_def if not key.startswith("__"))
    if signature is None and not offered:
        return _without_signature(graph, loaded.restore)
    if signature is None:
        signature = offered[0] if len(offered) == 1 else saved_model.DEFAULT_SIGNATURE
    if signature not in offered:
        raise NotFoundError(f"{folder} has no signature '{signature}'; choose one of {offered}")
    chosen = meta.signature_def[signature]
    inputs, outputs = (_tensors(side, loaded.nodes) for side in (chosen.inputs, chosen.outputs))
    return Model(graph, inputs, outputs, loaded.restore)


def _tensors(infos: Mapping[str, Proto], nodes: NodeReader) -> dict[str, Tensor]:
    for key, info in infos.items():
        if not info.name:
            raise UnimplementedError(f"'{key}' is sparse or ragged, which tensorspan leaves out")
    return {key: nodes.tensor_named(infos[key].name) for key in sorted(infos)}
