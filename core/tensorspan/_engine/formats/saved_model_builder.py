"""Writing SavedModels, which TensorFlow loads and serves."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from tensorspan import dtypes
from tensorspan._engine.formats import disk, saved_model, schema, signatures
from tensorspan._engine.formats.checkpoints import bundle
from tensorspan._engine.formats.checkpoints.saver import Saver, require_session
from tensorspan._engine.formats.disk import PathLike
from tensorspan._engine.formats.graphdef.exporting import write_graph
from tensorspan._engine.formats.graphdef.for_tensorflow import export_for_tensorflow
from tensorspan._engine.formats.graphdef.traversal import ancestors, with_bodies
from tensorspan._engine.formats.meta_graph import export_meta_graph
from tensorspan._engine.formats.schema import Proto
from tensorspan._engine.graph.graph import Graph
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.scopes import GraphKeys, get_default_graph
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.debug.callbacks import PyFunc
from tensorspan._engine.ops.sources import static_value
from tensorspan._engine.runtime.session import Session
from tensorspan.dtypes import NDArray
from tensorspan.errors import (
    FailedPreconditionError,
    InvalidStateError,
    InvalidTypeError,
    UnimplementedError,
    require,
)

ASSETS_DIRECTORY = "assets"
VARIABLES_DIRECTORY = VARIABLES_FILENAME = "variables"
MAIN_OP_KEY, LEGACY_INIT_OP_KEY = "saved_model_main_op", "legacy_init_op"


class FolderInUseError(FailedPreconditionError, AssertionError):
    """TensorFlow raises AssertionError for this."""


class SavedModelBuilder:
    """Collects one or more graphs and one set of variables, and writes them as a SavedModel.

    `export_dir` must be new or empty. Nothing is written before `save`.
    """

    def __init__(self, export_dir: PathLike) -> None:
        self._folder = os.fspath(export_dir)
        require(self._folder, "export_dir must not be empty")
        if disk.exists(export_dir) and (disk.is_file(export_dir) or disk.names_in(export_dir)):
            raise self._in_use()
        self._model = schema.SavedModel(saved_model_schema_version=1)
        self._values: dict[str, NDArray] | None = None
        self._assets: dict[str, str] = {}
        """The name in the folder `assets` for each file that is to be copied there."""
        self._has_saved = False

    def _in_use(self) -> FolderInUseError:
        return FolderInUseError(f"{self._folder} already exists and is not empty; choose another")

    def add_meta_graph_and_variables(
        self,
        sess: Session,
        tags: Iterable[str],
        signature_def_map: Mapping[str, Proto] | None = None,
        assets_collection: Iterable[Tensor] | None = None,
        legacy_init_op: Operation | None = None,
        clear_devices: bool = False,
        main_op: Operation | None = None,
        strip_default_attrs: bool = False,
        saver: Saver | None = None,
    ) -> None:
        """Add the session's graph under `tags`, with the values that its variables have now.

        A loader runs `main_op` after it has restored the variables. `assets_collection` holds
        string constants, each the path of a file to copy into the SavedModel. `saver` chooses the
        variables, which are otherwise all the global ones.
        """
        require_session(sess)
        if self._values is not None:
            raise InvalidStateError("the variables have been added already; use add_meta_graph")
        saver = saver or _default_saver(sess.graph)
        values = saver._values(sess) if saver else {}
        with sess.graph.as_default():
            start = main_op or legacy_init_op
            self._add(tags, signature_def_map, assets_collection, clear_devices, start, saver)
        self._values = values

    def add_meta_graph(
        self,
        tags: Iterable[str],
        signature_def_map: Mapping[str, Proto] | None = None,
        assets_collection: Iterable[Tensor] | None = None,
        legacy_init_op: Operation | None = None,
        clear_devices: bool = False,
        main_op: Operation | None = None,
        strip_default_attrs: bool = False,
        saver: Saver | None = None,
    ) -> None:
        """Add the default graph under other `tags`. It shares the variables of the first graph."""
        if self._values is None:
            raise InvalidStateError("call add_meta_graph_and_variables before add_meta_graph")
        saver = saver or _default_saver(get_default_graph())
        keys = {saved.key for saved in saver._saved} if saver else set()
        missing = sorted(keys - self._values.keys())
        require(not missing, f"the variables {missing} were not among those that were added")
        start = main_op or legacy_init_op
        self._add(tags, signature_def_map, assets_collection, clear_devices, start, saver)

    def _add(
        self,
        tags: Iterable[str],
        signature_defs: Mapping[str, Proto] | None,
        assets: Iterable[Tensor] | None,
        clear_devices: bool,
        main_op: Operation | None,
        saver: Saver | None,
    ) -> None:
        graph = get_default_graph()
        meta = export_meta_graph(
            graph_def=export_for_tensorflow(graph),
            saver_def=saver.saver_def if saver else None,
            clear_devices=clear_devices,
        )
        meta.meta_info_def.tags.extend([tags] if isinstance(tags, str) else tags)
        for key, given in (signature_defs or {}).items():
            meta.signature_def[key].CopyFrom(schema.as_own(given, schema.SignatureDef))
            _check_signature(key, meta.signature_def[key], graph)
        if main_op is not None:
            name = graph.as_graph_element(main_op, allow_tensor=False).name
            meta.collection_def[MAIN_OP_KEY].node_list.value[:] = [name]
        for tensor in assets or ():
            info = signatures.build_tensor_info(tensor)
            meta.asset_file_def.add(tensor_info=info, filename=self._asset_name(tensor))
        self._model.meta_graphs.append(meta)

    def _asset_name(self, tensor: Tensor) -> str:
        """Note the file that the constant names, and return its name among the assets."""
        value = static_value(tensor) if tensor.dtype is dtypes.string else None
        if value is None or value.shape:
            raise InvalidTypeError(f"the asset {tensor.op.label} must be one constant string")
        path = disk.absolute(os.fsdecode(value.item()))
        if path not in self._assets:
            name = disk.split(path)[1]
            while name in self._assets.values():
                name += "_1"
            self._assets[path] = name
        return self._assets[path]

    def save(self, as_text: bool = False) -> bytes:
        """Write the SavedModel, and return the path of its graph file, in bytes as TensorFlow does.

        The graph file comes last, so the folder is no SavedModel until it is whole.
        """
        if self._values is None:
            raise InvalidStateError("call add_meta_graph_and_variables before save")
        if not self._has_saved and saved_model.contains_saved_model(self._folder):
            raise self._in_use()
        binary_name, text_name = saved_model.FILE_NAMES
        name = text_name if as_text else binary_name
        with disk.filling(self._folder) as folder:
            if self._values:
                variables = disk.join(folder, VARIABLES_DIRECTORY)
                bundle.write(disk.join(variables, VARIABLES_FILENAME), self._values)
            for path, asset in self._assets.items():
                disk.copy(path, disk.join(disk.join(folder, ASSETS_DIRECTORY), asset))
            write_graph(self._model, folder, name, as_text)
        self._has_saved = True
        return os.fsencode(disk.join(self._folder, name))


def _default_saver(graph: Graph) -> Saver | None:
    variables = graph.get_collection(GraphKeys.GLOBAL_VARIABLES)
    return Saver(variables) if variables else None


def _check_signature(key: str, signature: Proto, graph: Graph) -> None:
    """Refuse a signature that names no tensor of the graph, or that needs a Python function."""
    inputs, outputs = (
        [graph.get_tensor_by_name(info.name).op for info in infos.values()]
        for infos in (signature.inputs, signature.outputs)
    )
    for operation in with_bodies(ancestors(outputs) - ancestors(inputs)):
        if isinstance(operation.definition, PyFunc):
            raise UnimplementedError(
                f"the signature '{key}' needs {operation.label}, but no file can hold its function"
            )


def simple_save(
    session: Session,
    export_dir: PathLike,
    inputs: Mapping[str, Any],
    outputs: Mapping[str, Any],
    legacy_init_op: Operation | None = None,
) -> None:
    """Write the session's graph and variables as a SavedModel with the tag "serve".

    Its one signature, "serving_default", computes the tensors in `outputs` from those in `inputs`.
    """
    signature = signatures.predict_signature_def(inputs, outputs)
    builder = SavedModelBuilder(export_dir)
    builder.add_meta_graph_and_variables(
        session,
        [saved_model.SERVING],
        {saved_model.DEFAULT_SIGNATURE: signature},
        main_op=legacy_init_op,
        clear_devices=True,
    )
    builder.save()
