"""The `Saver`, which moves variables between a session and checkpoints."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tensorspan._engine.formats import disk, meta_graph, schema
from tensorspan._engine.formats.checkpoints import bundle, lookup, safetensors_file, state_file
from tensorspan._engine.formats.checkpoints.reader import CheckpointReader
from tensorspan._engine.formats.checkpoints.saver_nodes import (
    Saved,
    add_saver_nodes,
    saved_variables,
)
from tensorspan._engine.formats.disk import PathLike
from tensorspan._engine.formats.filesystems import Location, locate
from tensorspan._engine.formats.graphdef.for_tensorflow import export_for_tensorflow
from tensorspan._engine.formats.schema import Proto
from tensorspan._engine.graph.scopes import graph_for
from tensorspan._engine.graph.tensor import TensorLike
from tensorspan._engine.ops.state import Variable, global_variables
from tensorspan._engine.ops.state.variable import as_variable, outside_control_flow
from tensorspan._engine.runtime.session import Session
from tensorspan.backend import shapes
from tensorspan.dtypes import NDArray
from tensorspan.errors import InvalidArgumentError, InvalidStateError, InvalidTypeError, require

# The endings of the files that hold a checkpoint's values, for each `file_format`.
_SUFFIXES = {
    "safetensors": [safetensors_file.SUFFIX],
    "tensorflow": [bundle.SUFFIX, ".data-00000-of-00001"],
}


class _Kept(NamedTuple):
    """A checkpoint that `max_to_keep` applies to."""

    prefix: str
    """As the user spelt it."""
    absolute: str
    """What that meant at the time. The current folder may have changed since."""
    meta_suffix: str
    saved_at: float

    @classmethod
    def now(cls, prefix: str, meta_suffix: str = "meta") -> _Kept:
        return cls(prefix, disk.absolute(prefix), meta_suffix, time.time())

    @property
    def file(self) -> Location:
        """The same for every spelling, so that a new checkpoint is never dropped as an old one."""
        return locate(self.absolute + safetensors_file.SUFFIX)

    def delete(self, file_format: str) -> None:
        """Delete the files of this format. A checkpoint in the other one stays, with its graph."""
        if file_format == "safetensors":
            _remove_if_present(self.absolute + safetensors_file.SUFFIX)
        elif disk.is_file(self.absolute + bundle.SUFFIX):
            for path in bundle.files_of(self.absolute):
                disk.remove(path)
        if not lookup.checkpoint_exists(self.absolute):
            _remove_if_present(f"{self.absolute}.{self.meta_suffix}")


def _remove_if_present(path: str) -> None:
    if disk.is_file(path):
        disk.remove(path)


class Saver:
    """Saves and restores the variables in `var_list`, or else all the global ones.

    A dict gives each variable its name in the checkpoint. With `defer_build`, the variables are
    chosen only when `build` is called. `sharded`, `restore_sequentially`, `write_version` and
    `save_relative_paths` tune TensorFlow's own files, and change nothing here.

    With `file_format="tensorflow"`, it writes checkpoints that TensorFlow can restore too. It
    restores from either format, whichever it writes.
    """

    def __init__(
        self,
        var_list: Mapping[str, Any] | Iterable[Any] | None = None,
        reshape: bool = False,
        sharded: bool = False,
        max_to_keep: int | None = 5,
        keep_checkpoint_every_n_hours: float = 10000.0,
        name: str | None = None,
        restore_sequentially: bool = False,
        saver_def: Proto | None = None,
        builder: Any = None,
        defer_build: bool = False,
        allow_empty: bool = False,
        write_version: Any = None,
        pad_step_number: bool = False,
        save_relative_paths: bool = False,
        filename: str | None = None,
        *,
        file_format: str = "safetensors",
    ) -> None:
        require(file_format in _SUFFIXES, f"file_format must be one of {list(_SUFFIXES)}")
        self._file_format = file_format
        require(builder is None, "a Saver takes no builder; choose the variables with var_list")
        require(not (defer_build and var_list), "with defer_build, var_list must be left out")
        self._var_list, self._allow_empty, self._reshape = var_list, allow_empty, reshape
        self._name, self._filename = name or "save", filename or "model"
        self._max_to_keep, self._keep_every_hours = max_to_keep or 0, keep_checkpoint_every_n_hours
        self._step_digits = 8 if pad_step_number else 1
        self._kept: list[_Kept] = []
        self._last_preserved = time.time()
        self.saver_def: Proto = saver_def and schema.as_own(saver_def, schema.SaverDef)
        self._is_built = False
        if not defer_build:
            self.build()

    def build(self) -> None:
        """Add the saver's nodes to the graph. Only a saver made with `defer_build` needs this."""
        if self._is_built:
            return
        variables = {} if self.saver_def else _by_name(self._var_list)
        self._graph = graph_for(variables.values())._root
        with outside_control_flow(self._graph):
            if self.saver_def is None:
                require(variables or self._allow_empty, "there are no variables to save")
                made = add_saver_nodes(variables, self._name, self._reshape, self._filename)
                made.max_to_keep = self._max_to_keep
                made.keep_checkpoint_every_n_hours = self._keep_every_hours
                self.saver_def = made
            self._saved = saved_variables(self._graph, self.saver_def)
        self._is_built = True

    def _require_built(self) -> None:
        if not self._is_built:
            raise InvalidStateError("this Saver was made with defer_build; call its build() first")

    def as_saver_def(self) -> Proto:
        """The message that names this saver's nodes and holds its settings."""
        return self.saver_def

    @property
    def last_checkpoints(self) -> list[str]:
        """The prefixes that `max_to_keep` applies to, the oldest first."""
        return [kept.prefix for kept in self._kept]

    def recover_last_checkpoints(self, checkpoint_paths: Iterable[PathLike]) -> None:
        """Count an earlier process's checkpoints towards `max_to_keep`."""
        found = [_Kept.now(os.fspath(x)) for x in checkpoint_paths if lookup.checkpoint_exists(x)]
        self._kept = list({kept.file: kept for kept in found}.values())

    def save(
        self,
        sess: Session,
        save_path: PathLike,
        global_step: Any = None,
        latest_filename: str | None = None,
        meta_graph_suffix: str = "meta",
        write_meta_graph: bool = True,
        write_state: bool = True,
        strip_default_attrs: bool = False,
        save_debug_info: bool = False,
    ) -> str:
        """Write a checkpoint, and return its prefix: `save_path`, with the step if there is one."""
        require_session(sess)
        self._require_built()
        prefix, list_name = os.fspath(save_path), latest_filename or state_file.LIST_NAME
        require(Path(list_name).name == list_name, "latest_filename must not hold a folder")
        if global_step is not None:
            step = sess.run(global_step) if isinstance(global_step, TensorLike) else global_step
            prefix += f"-{int(step):0{self._step_digits}}"

        new = _Kept.now(prefix, meta_graph_suffix)
        folder, name = disk.split(new.absolute)
        suffixes = [*_SUFFIXES[self._file_format], f".{meta_graph_suffix}"]
        require(
            len({list_name, *(name + suffix for suffix in suffixes)}) == len(suffixes) + 1,
            "latest_filename or meta_graph_suffix would overwrite another file of the checkpoint",
        )

        # A graph that TensorFlow could not load is refused before any file changes.
        is_checked = write_meta_graph and self._file_format == "tensorflow"
        graph_def = export_for_tensorflow(self._graph) if is_checked else None

        # In this order, the list never names a checkpoint that a kill has left incomplete.
        self._write_values(prefix, self._values(sess))
        if write_meta_graph:
            self.export_meta_graph(f"{prefix}.{meta_graph_suffix}", graph_def=graph_def)
        if write_state:
            dropped = self._record(new)
            listed = [x.absolute for x in self._kept if state_file.is_below(folder, x.absolute)]
            state_file.update_checkpoint_state(folder, new.absolute, listed, list_name)
            for old in dropped:
                old.delete(self._file_format)
        return prefix

    def _write_values(self, prefix: str, values: Mapping[str, NDArray]) -> None:
        """Write the values, and leave no older ones in the other format under the same prefix."""
        ours = prefix + safetensors_file.SUFFIX
        if self._file_format == "tensorflow":
            bundle.write(prefix, values, like=ours)
            _remove_if_present(ours)
        else:
            safetensors_file.write(ours, values, like=lookup.tensorflows_file(prefix))
            lookup.set_tensorflows_aside(prefix)

    def _values(self, sess: Session) -> dict[str, NDArray]:
        arrays: dict[str, NDArray] = {}
        values = sess.run([saved.handle for saved in self._saved])
        for (key, part, *_), value in zip(self._saved, values, strict=True):
            if part is None:
                arrays[key] = np.asarray(value, object if isinstance(value, bytes) else None)
            else:
                arrays.setdefault(key, np.zeros(part.whole, value.dtype))[part.region] = value
        return arrays

    def _record(self, new: _Kept) -> list[_Kept]:
        """Note a new checkpoint, and return the old ones that must go."""
        file = new.file
        self._kept = [*(kept for kept in self._kept if kept.file != file), new]
        most, dropped = self.saver_def.max_to_keep, []
        period = self.saver_def.keep_checkpoint_every_n_hours * 3600 or math.inf
        while 0 < most < len(self._kept):
            old = self._kept.pop(0)
            if old.saved_at > self._last_preserved + period:
                self._last_preserved += period
            else:
                dropped.append(old)
        return dropped

    def restore(self, sess: Session, save_path: PathLike | None) -> None:
        """Set the variables from our checkpoint or TensorFlow's. If that fails, none changes."""
        require_session(sess)
        self._require_built()
        if save_path is None:
            raise lookup.NoCheckpointError("cannot restore from None: no checkpoint was found")
        reader = lookup.open_checkpoint(save_path)
        keys = dict.fromkeys(saved.key for saved in self._saved)
        for saved in self._saved:
            self._check(saved, reader)
        arrays = {key: reader.get_tensor(key) for key in keys}
        feeds = {saved.value: self._fitted(saved, arrays[saved.key]) for saved in self._saved}
        sess.run([saved.assign for saved in self._saved], feeds)

    def _check(self, saved: Saved, reader: CheckpointReader) -> None:
        dtype, shape = reader.describe(saved.key)
        wanted = saved.part.whole if saved.part else saved.handle.spec.shape
        fits = shapes.compatible(shape, wanted) or (
            self._reshape and math.prod(shape) == saved.handle.shape.num_elements()
        )
        if dtype is not saved.value.dtype or not fits:
            raise InvalidArgumentError(
                f"the variable {saved.handle.op.label} is {saved.value.dtype.name}"
                f"{shapes.show(wanted)}, but '{saved.key}' in {reader.prefix} is "
                f"{dtype.name}{shapes.show(shape)}",
                op=saved.handle.op,
            )

    def _fitted(self, saved: Saved, array: NDArray) -> NDArray:
        if saved.part:
            return array[saved.part.region]
        is_reshaped = self._reshape and saved.handle.shape.is_fully_defined()
        return (
            array.reshape([size or 0 for size in saved.handle.spec.dims]) if is_reshaped else array
        )

    def export_meta_graph(self, filename: PathLike | None = None, **options: Any) -> Proto:
        """`ts.train.export_meta_graph`, with this saver in it."""
        self._require_built()
        return meta_graph.export_meta_graph(
            filename, saver_def=self.saver_def, graph=self._graph, **options
        )


def import_meta_graph(
    meta_graph_or_file: PathLike | Proto,
    clear_devices: bool = False,
    import_scope: str | None = None,
    input_map: Mapping[str, Any] | None = None,
) -> Saver | None:
    """Add a saved graph with its collections to the default one. Returns its saver, if any."""
    meta, source = meta_graph.read(meta_graph_or_file)
    return saver_of(meta_graph.add(meta, source, not clear_devices, import_scope, input_map))


def saver_of(imported: meta_graph.Imported) -> Saver | None:
    if imported.saver_def is not None:
        return Saver(saver_def=imported.saver_def)
    return Saver(imported.variables) if imported.variables else None


def _by_name(var_list: Mapping[str, Any] | Iterable[Any] | None) -> dict[str, Variable]:
    if isinstance(var_list, Mapping):
        for key in var_list:
            if not isinstance(key, str):
                raise InvalidTypeError(f"the keys of var_list must be strings, not {key!r:.80}")
        return {name: as_variable(item, "saved") for name, item in var_list.items()}
    if isinstance(var_list, TensorLike):
        raise InvalidTypeError(f"var_list must be a list or a dict, but is {var_list!r}")
    listed = global_variables() if var_list is None else var_list
    variables = [as_variable(item, "saved") for item in listed]
    return {variable.op.name: variable for variable in variables}


def require_session(sess: Any) -> None:
    """Refuse a first argument that is no session, as when a script has left it out."""
    if not isinstance(sess, Session):
        raise InvalidTypeError(f"the first argument must be a Session, but is {sess!r:.80}")
