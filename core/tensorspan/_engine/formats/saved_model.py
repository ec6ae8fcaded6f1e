"""SavedModel folders, as TensorFlow 1 and 2 write them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tensorspan._engine.formats import disk, messages, meta_graph, schema
from tensorspan._engine.formats.checkpoints.saver import saver_of
from tensorspan._engine.formats.disk import PathLike
from tensorspan._engine.formats.filesystems import locate
from tensorspan._engine.formats.graphdef.traversal import ancestors
from tensorspan._engine.formats.graphdef.unknown_ops import missing_ops
from tensorspan._engine.formats.schema import Proto
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.identity import NoOp
from tensorspan._engine.ops.sources import Placeholder
from tensorspan._engine.ops.text.vocabulary_files import AssetPath
from tensorspan._engine.runtime.resident import Resident
from tensorspan._engine.runtime.session import Session
from tensorspan.errors import (
    FailedPreconditionError,
    InvalidStateError,
    InvalidTypeError,
    NotFoundError,
)

SERVING = "serve"
DEFAULT_SIGNATURE = "serving_default"
FILE_NAMES = ("saved_model.pb", "saved_model.pbtxt")

_INIT_SIGNATURE = "__saved_model_init_op"
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")
_ASSETS_COLLECTION = "saved_model_assets"
_LEAVES_FOLDER = re.compile(r"(^|/)\.\.(/|$)|[\\\0]")


class NoSavedModelError(NotFoundError, OSError):
    """TensorFlow raises OSError for this."""


def contains_saved_model(export_dir: PathLike) -> bool:
    """Whether the folder holds a SavedModel."""
    return any(disk.is_file(disk.join(export_dir, name)) for name in FILE_NAMES)


def read_meta_graphs(folder: PathLike) -> list[Proto]:
    for name in FILE_NAMES:
        if disk.is_file(path := disk.join(folder, name)):
            data = disk.read_bytes(path)
            return list(messages.parse_model(data, schema.SavedModel, path).meta_graphs)
    raise NoSavedModelError(f"{folder} is no SavedModel: that is a folder with a {FILE_NAMES[0]}")


def with_tags(metas: Iterable[Proto], tags: Iterable[str]) -> Proto:
    wanted = {tags} if isinstance(tags, str) else set(tags)
    offered = {frozenset(meta.meta_info_def.tags): meta for meta in reversed(list(metas))}
    if frozenset(wanted) not in offered:
        raise InvalidStateError(
            f"the SavedModel has no graph with the tags {sorted(wanted)}; "
            f"it has {', '.join(str(sorted(each)) for each in offered)}"
        )
    return offered[frozenset(wanted)]


class Loaded:
    """One graph of a SavedModel, added to the default graph."""

    def __init__(
        self,
        meta: Proto,
        folder: PathLike,
        keep_devices: bool = False,
        scope: str | None = None,
        input_map: Mapping[str, Any] | None = None,
    ) -> None:
        imported = meta_graph.add(meta, FILE_NAMES[0], keep_devices, scope, input_map)
        self.nodes = imported.nodes
        self._saver = saver_of(imported)
        self.checkpoint = disk.absolute(disk.join(folder, "variables/variables"))
        names = [n for key in _INIT_COLLECTIONS for n in _node_list(meta, key)]
        if _INIT_SIGNATURE in meta.signature_def:
            names += [info.name for info in meta.signature_def[_INIT_SIGNATURE].outputs.values()]
        asked = [self.nodes.operation(name.partition(":")[0]) for name in names]
        self._assets = {
            self.nodes.tensor_named(asset.tensor_info.name): _asset(folder, asset.filename)
            for asset in _listed_assets(meta)
        }
        self._initializers = [x for x in _members(asked) if can_run(x, self._assets)]

    def restore(self, session: Session) -> None:
        if self._saver:
            self._saver.restore(session, self.checkpoint)
        if self._initializers:
            session.run(self._initializers, self._assets)


def _node_list(meta: Proto, key: str) -> list[str]:
    return list(meta.collection_def[key].node_list.value) if key in meta.collection_def else []


def _listed_assets(meta: Proto) -> list[Proto]:
    """Return the `AssetFileDef`s, which old versions of TensorFlow keep only in a collection."""
    if meta.asset_file_def or _ASSETS_COLLECTION not in meta.collection_def:
        return list(meta.asset_file_def)
    packed = meta.collection_def[_ASSETS_COLLECTION].any_list.value
    return [messages.parse_binary(x.value, schema.AssetFileDef, "an asset") for x in packed]


def _asset(folder: PathLike, name: str) -> Resident:
    """Return the value to feed for the path of an asset, through which a run may read that file."""
    folder = disk.absolute(folder)
    path = disk.join(folder, f"assets/{name}")

    def read() -> bytes:
        is_inside = not (_LEAVES_FOLDER.search(name) or Path(name).anchor)
        if is_inside and locate(folder).is_local:
            # In a download cache, the model and its assets are all links into one other folder.
            root = Path(locate(folder).path)
            homes = [root.resolve(), *((root / x).resolve().parent for x in FILE_NAMES)]
            is_inside = any(map((root / "assets" / name).resolve().is_relative_to, homes))
        elif is_inside:
            is_inside = set(name).isdisjoint("%?#")  # An address gives these a meaning.
        if not is_inside:
            raise FailedPreconditionError(f"the asset '{name}' is outside the model's folder")
        return disk.read_bytes(path)

    value = np.empty((), object)
    value[()] = AssetPath.of(path, read)
    return Resident.on_host(value)


def can_run(initializer: Operation, fed: Collection[Tensor]) -> bool:
    """Whether we have all that it needs. If not, only the signatures that rely on it will fail."""
    needed = ancestors([initializer])
    return not missing_ops(needed) and not any(
        isinstance(x.definition, Placeholder) and x.outputs[0] not in fed for x in needed
    )


def _members(operations: list[Operation]) -> Iterator[Operation]:
    """The operations, with each group replaced by what is in it."""
    seen = set(operations)
    for operation in operations:
        if isinstance(operation.definition, NoOp):
            operations += [x for x in operation.control_inputs if x not in seen]
            seen.update(operation.control_inputs)
        else:
            yield operation


def load(
    sess: Session,
    tags: Iterable[str],
    export_dir: PathLike,
    import_scope: str | None = None,
    *,
    clear_devices: bool = True,
    input_map: Mapping[str, Any] | None = None,
) -> Proto:
    """Add the graph with these tags to the session's, and restore its variables.

    Returns its MetaGraphDef, whose `signature_def` names the tensors to feed and fetch.
    """
    if not isinstance(sess, Session):
        raise InvalidTypeError("call this as in TensorFlow 1: load(sess, ['serve'], folder)")
    meta = with_tags(read_meta_graphs(export_dir), tags)
    with sess.graph.as_default():
        Loaded(meta, export_dir, not clear_devices, import_scope, input_map).restore(sess)
    return meta
