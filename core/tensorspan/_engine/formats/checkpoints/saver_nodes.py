"""A saver's nodes in a graph, which say what variable each name in a checkpoint belongs to.

They are the nodes that TensorFlow makes. None of them opens a file here, since a graph could name
any path: a restore feeds the assignments instead.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple, NoReturn

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.formats import schema
from tensorspan._engine.formats.graphdef.traversal import ancestors
from tensorspan._engine.formats.schema import Proto
from tensorspan._engine.graph.graph import Graph
from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.identity import Identity, group, identity
from tensorspan._engine.ops.sources import placeholder, placeholder_with_default, static_value
from tensorspan._engine.ops.state.assignments import Assign
from tensorspan._engine.ops.state.tables import (
    LookupTableExportV2,
    LookupTableImportV2,
    TableHandle,
)
from tensorspan._engine.ops.state.variable import Variable
from tensorspan.dtypes import DType
from tensorspan.errors import InvalidValueError, UnimplementedError, require


class FileOp(Op):
    differentiable = False

    def lower(self, *_: object) -> NoReturn:
        raise UnimplementedError(
            "a run never opens a file; use ts.train.Saver's save or restore. To initialise a "
            "warm-started graph that was imported, call ts.train.init_from_checkpoint again"
        )


@register
class SaveV2(FileOp):
    signature = (
        "prefix: string, tensor_names: string, shape_and_slices: string, tensors: *dtypes ->"
    )


@register
class RestoreV2(FileOp):
    signature = "prefix: string, tensor_names: string, shape_and_slices: string -> tensors: *dtypes"
    dtypes: tuple[DType, ...]


class Part(NamedTuple):
    """Where a partitioned variable's part lies in the whole that a checkpoint holds."""

    whole: tuple[int, ...]
    region: tuple[slice, ...]


class Saved(NamedTuple):
    """A variable with its name in checkpoints. Feeding `value` and running `assign` sets it."""

    key: str
    part: Part | None
    handle: Tensor
    value: Tensor
    assign: Operation


def add_saver_nodes(
    variables: Mapping[str, Variable], name: str, reshape: bool, filename: str
) -> Proto:
    """Add the nodes to the default graph, and return the `SaverDef` that names them."""
    keys = sorted(variables)
    listed = [variables[key] for key in keys]
    names, no_parts = np.array(keys, object), np.full(len(keys), "", object)
    with name_scope(name):
        path = placeholder_with_default(filename, (), "Const")
        save = SaveV2().apply(path, names, no_parts, *listed)
        with path.graph.control_dependencies([save]):
            saved_path = identity(path, "control_dependency")
        read = RestoreV2(dtypes=tuple(v.dtype for v in listed)).apply(path, names, no_parts)
        assignments = [
            Assign(validate_shape=v.shape.is_fully_defined() and not reshape).write(v, value)
            for v, value in zip(listed, read.outputs, strict=True)
        ]
        restore = group(assignments, name="restore_all")
    return schema.SaverDef(
        filename_tensor_name=path.name,
        save_tensor_name=saved_path.name,
        restore_op_name=restore.name,
        version="V2",
    )


def saver_nodes(graph: Graph, saver_def: Proto) -> set[Operation]:
    """Those that save or restore, with all that they need."""
    names = (saver_def.save_tensor_name.partition(":")[0], saver_def.restore_op_name)
    return ancestors(graph.get_operation_by_name(name.partition(":")[0]) for name in names if name)


def saved_variables(graph: Graph, saver_def: Proto) -> list[Saved]:
    restore = graph.get_operation_by_name(saver_def.restore_op_name.partition(":")[0])
    found = []
    for handle, assign in list(_assignments(ancestors([restore]), {})):
        if isinstance(assign.definition, LookupTableImportV2):
            found += _saved_table(graph, handle, assign)
            continue
        value = _origin(assign.inputs[1], {})
        if not isinstance(value.op.definition, RestoreV2):
            continue
        key, part = (_listed(value, position) for position in (1, 2))
        if assign.graph is not graph:  # TensorFlow 2 restores in a function, which cannot be fed.
            with graph.as_default(), graph.name_scope(f"{handle.op.name}/"):
                value = placeholder(value.dtype, name="restored")
                assign = Assign(validate_shape=False).write(handle, value)
        found.append(Saved(key, _parse_part(part) if part else None, handle, value, assign))
    return found


def _saved_table(graph: Graph, handle: Tensor, restore: Operation) -> list[Saved]:
    """Return the entries for a mutable lookup table, which is stored as its keys and its values."""
    restored = [_origin(x, {}) for x in restore.inputs[1:]]
    are_stored = all(isinstance(x.op.definition, RestoreV2) for x in restored)
    if not are_stored or not isinstance(handle.op.definition, TableHandle):
        return []
    with graph.as_default(), graph.name_scope(f"{handle.op.name}/"):
        fed = [placeholder(x.dtype, name="restored") for x in restored]
        assign = LookupTableImportV2().apply(handle, *fed)
        export = LookupTableExportV2(Tkeys=fed[0].dtype, Tvalues=fed[1].dtype).apply(handle)
    return [
        Saved(_listed(stored, 1), None, current, value, assign)
        for stored, current, value in zip(restored, export.outputs, fed, strict=True)
    ]


def _assignments(
    operations: set[Operation], arguments: Mapping[Tensor, Tensor]
) -> Iterator[tuple[Tensor, Operation]]:
    """Each assignment among these operations or in their functions, after its variable."""
    for operation in sorted(operations, key=lambda operation: operation.position):
        if isinstance(operation.definition, Assign):
            handle = _origin(operation.inputs[0], arguments)
            require(handle.op.definition._is_variable, f"{operation.label} assigns to no variable")
            yield handle, operation
        elif isinstance(operation.definition, LookupTableImportV2):
            yield _origin(operation.inputs[0], arguments), operation
        for body in operation.definition._bodies:
            passed = [_origin(x, arguments) for x in reversed(operation.inputs)]
            bound = dict(zip(reversed(body.inputs), passed, strict=False))
            yield from _assignments(set(body.get_operations()), bound)


def _origin(tensor: Tensor, arguments: Mapping[Tensor, Tensor]) -> Tensor:
    # A saver made with reshape=True has a Reshape on the way.
    while isinstance(tensor.op.definition, Identity) or tensor.op.type == "Reshape":
        tensor = tensor.op.inputs[0]
    return arguments.get(tensor, tensor)


def _listed(restored: Tensor, position: int) -> str:
    """What one of `RestoreV2`'s lists says of this output."""
    source = restored.op.inputs[position]
    texts = static_value(source) if source.dtype is dtypes.string else None
    if texts is None or texts.shape != (len(restored.op.outputs),):
        raise InvalidValueError(f"{restored.op.label} does not list a name for each tensor")
    return str(texts[restored.value_index].decode(errors="replace"))


def _parse_part(text: str) -> Part:
    """`10 4 0,5:-` is the first five rows of a whole that has the shape [10, 4]."""
    extent = r"(-|\d{1,18},\d{1,18})"
    is_valid = re.fullmatch(rf"(\d{{1,18}} )+{extent}(:{extent})*", text)
    require(
        is_valid and text.count(" ") == text.count(":") + 1, f"{text!r:.80} is no variable's part"
    )
    *sizes, extents = text.split()
    region = []
    for size, listed in zip(sizes, extents.split(":"), strict=True):
        start, length = map(int, ["0", size] if listed == "-" else listed.split(","))
        region.append(slice(start, start + length))
    return Part(tuple(map(int, sizes)), tuple(region))
