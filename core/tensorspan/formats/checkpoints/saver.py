"""The `Saver`, which moves variables between a session and checkpoints."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tensorspan import shapes
from tensorspan.dtypes import NDArray
from tensorspan.errors import InvalidArgumentError, InvalidTypeError, require
from tensorspan.formats import disk, meta_graph, schema
from tensorspan.formats.checkpoints import finding, own
from tensorspan.formats.checkpoints.nodes import Saved, add_saver_nodes, saved_variables
from tensorspan.formats.checkpoints.reader import CheckpointReader
from tensorspan.formats.disk import PathLike
from tensorspan.formats.schema import Proto
from tensorspan.graph.scopes import graph_for
from tensorspan.graph.tensor import TensorLike
from tensorspan.ops.state import Variable, global_variables
from tensorspan.ops.state.variable import as_variable, outside_control_flow
from tensorspan.runtime.session import Session


class Saver:
    """Saves and restores the variables in `var_list`, or else all the global ones.

    A dict gives each variable its name in the checkpoint. The options that tune TensorFlow's own
    files (`sharded`, `write_version` and so on) are accepted, and change nothing.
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
    ) -> None:
        variables = {} if saver_def else _by_name(var_list)
        self._graph = graph_for(variables.values()).root
        with outside_control_flow(self._graph):
            if saver_def is None:
                require(variables or allow_empty, "there are no variables to save")
                saver_def = add_saver_nodes(variables, name or "save", reshape)
                saver_def.max_to_keep = max_to_keep or 0
                saver_def.keep_checkpoint_every_n_hours = keep_checkpoint_every_n_hours
            self.saver_def = schema.as_own(saver_def, schema.SaverDef)
            self._saved = saved_variables(self._graph, self.saver_def)
        self._reshape = reshape
        self._step_digits = 8 if pad_step_number else 1
        self._saved_at: dict[str, float] = {}
        self._last_preserved = time.time()

    def as_saver_def(self) -> Proto:
        return self.saver_def

    @property
    def last_checkpoints(self) -> list[str]:
        """The prefixes that `max_to_keep` applies to, the oldest first."""
        return list(self._saved_at)

    def recover_last_checkpoints(self, checkpoint_paths: Iterable[str]) -> None:
        """Count an earlier process's checkpoints towards `max_to_keep`."""
        found = filter(finding.checkpoint_exists, checkpoint_paths)
        self._saved_at = dict.fromkeys(found, time.time())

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
        _require_session(sess)
        prefix, list_name = os.fspath(save_path), latest_filename or finding.LIST_NAME
        require(Path(list_name).name == list_name, "latest_filename must not hold a folder")
        if global_step is not None:
            step = sess.run(global_step) if isinstance(global_step, TensorLike) else global_step
            prefix += f"-{int(step):0{self._step_digits}}"

        # In this order, the list never names a checkpoint that a kill has left incomplete.
        own.write(Path(prefix + own.SUFFIX), self._values(sess))
        if write_meta_graph:
            self.export_meta_graph(f"{prefix}.{meta_graph_suffix}")
        if write_state:
            dropped = self._record(prefix)
            folder = _file(prefix).parent
            listed = [other for other in self._saved_at if _file(other).parent == folder]
            finding.update_checkpoint_state(folder, prefix, listed, list_name)
            for old in dropped:
                for suffix in (own.SUFFIX, f".{meta_graph_suffix}"):
                    with disk.os_errors(old):
                        Path(old + suffix).unlink(missing_ok=True)
        return prefix

    def _values(self, sess: Session) -> dict[str, NDArray]:
        arrays: dict[str, NDArray] = {}
        values = sess.run([saved.handle for saved in self._saved])
        for (key, part, *_), value in zip(self._saved, values, strict=True):
            if part is None:
                arrays[key] = np.asarray(value)
            else:
                arrays.setdefault(key, np.zeros(part.whole, value.dtype))[part.region] = value
        return arrays

    def _record(self, prefix: str) -> list[str]:
        """Note a new checkpoint, and return the old ones that must go."""
        others = {x: when for x, when in self._saved_at.items() if _file(x) != _file(prefix)}
        self._saved_at = others | {prefix: time.time()}
        most, dropped = self.saver_def.max_to_keep, []
        period = self.saver_def.keep_checkpoint_every_n_hours * 3600 or math.inf
        for old in self.last_checkpoints[:-most] if most > 0 else ():
            if self._saved_at.pop(old) > self._last_preserved + period:
                self._last_preserved += period
            else:
                dropped.append(old)
        return dropped

    def restore(self, sess: Session, save_path: PathLike | None) -> None:
        """Set the variables from our checkpoint or TensorFlow's. If that fails, none changes."""
        _require_session(sess)
        if save_path is None:
            raise finding.NoCheckpointError("cannot restore from None: no checkpoint was found")
        reader = finding.open_checkpoint(save_path)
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


def _file(prefix: str) -> Path:
    """One spelling, so that a new checkpoint is never dropped under an older name."""
    path = Path(prefix + own.SUFFIX)
    return path.parent.resolve() / path.name


def _by_name(var_list: Mapping[str, Any] | Iterable[Any] | None) -> dict[str, Variable]:
    if isinstance(var_list, Mapping):
        return {name: as_variable(item, "saved") for name, item in var_list.items()}
    if isinstance(var_list, TensorLike):
        raise InvalidTypeError(f"var_list must be a list or a dict, but is {var_list!r}")
    listed = global_variables() if var_list is None else var_list
    variables = [as_variable(item, "saved") for item in listed]
    return {variable.op.name: variable for variable in variables}


def _require_session(sess: Any) -> None:
    if not isinstance(sess, Session):
        raise InvalidTypeError(f"the first argument must be a Session, but is {sess!r:.80}")
