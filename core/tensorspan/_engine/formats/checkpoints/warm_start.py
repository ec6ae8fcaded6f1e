"""Starting a new model from some of the variables of a trained one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tensorspan._engine.formats.checkpoints.saver_nodes import RestoreV2
from tensorspan._engine.formats.checkpoints.state_file import load_checkpoint
from tensorspan._engine.formats.disk import PathLike
from tensorspan._engine.graph.op import HostOp
from tensorspan._engine.ops.state import Variable, global_variables
from tensorspan._engine.ops.state.assignments import Assign
from tensorspan._engine.ops.state.variable import outside_control_flow
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.dtypes import DType, NDArray
from tensorspan.errors import InvalidTypeError, require


class _ValueFromCheckpoint(HostOp):
    """A value that has been read from a checkpoint already.

    The array is no attribute, so it stays out of exported graphs. They hold the node that
    TensorFlow would make: a `RestoreV2` that names the checkpoint and the key.
    """

    signature = RestoreV2.signature
    differentiable = False
    dtypes: tuple[DType, ...]

    def __init__(self, array: NDArray, dtype: DType) -> None:
        super().__init__(dtypes=(dtype,))
        self._array = array

    @property
    def type_name(self) -> str:
        return RestoreV2.__name__

    def infer(self, *_: object) -> Shape:
        return self._array.shape

    def run(self, *_: object) -> NDArray:
        return self._array.copy()  # The variable may go on to update its value in place.


def init_from_checkpoint(ckpt_dir_or_file: PathLike, assignment_map: Mapping[str, Any]) -> None:
    """Make variables' initialisers give them values from a checkpoint, which is read now.

    A key is a name in the checkpoint, and its value a variable or a variable's name. Or both are
    scopes that end in "/", where "/" alone is the outermost one.
    """
    reader = load_checkpoint(ckpt_dir_or_file)
    pairs = [pair for item in dict(assignment_map).items() for pair in _matches(*item)]
    for key, variable in pairs:
        require(reader.has_tensor(key), f"the checkpoint {reader.prefix} has no '{key}'")
        dtype, shape = reader.describe(key)
        require(
            dtype is variable.dtype and shapes.compatible(shape, variable.handle.spec.shape),
            f"the variable {variable.op.label} is {variable.dtype.name}{variable.shape}, "
            f"but '{key}' in {reader.prefix} is {dtype.name}{shapes.show(shape)}",
        )
    arrays = {key: reader.get_tensor(key) for key, _ in pairs}
    for key, variable in pairs:
        with (
            outside_control_flow(variable.graph) as graph,
            graph.name_scope(f"{variable.op.name}/"),
        ):
            variable.initial_value = _ValueFromCheckpoint(arrays[key], variable.dtype)(
                reader.prefix,
                np.array([key], object),
                np.array([""], object),
                name="checkpoint_initializer",
            )
            variable.initializer = Assign().write(variable, variable.initial_value, name="Assign")


def _matches(key: str, target: Any) -> Iterator[tuple[str, Variable]]:
    if isinstance(target, Variable):
        yield key, target
        return
    if not isinstance(target, str):
        raise InvalidTypeError(f"'{key}' must map to a variable or a name, not {target!r:.80}")
    variables = {variable.op.name: variable for variable in global_variables()}
    if target in variables:
        yield key, variables[target]
        return
    require(target.endswith("/"), f"the graph has no variable named '{target}'")
    require(key.endswith("/"), f"'{target}' is a scope, so '{key}' must be one too, and end in /")
    old, new = key.removeprefix("/"), target.removeprefix("/")
    for name, variable in variables.items():
        if name.startswith(new):
            yield old + name.removeprefix(new), variable
