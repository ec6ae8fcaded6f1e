"""A folder with the smallest graph on which a device fails, and that graph's inputs."""

from __future__ import annotations

import json
from dataclasses import dataclass

from tensorspan._engine.formats import arrays, disk
from tensorspan._engine.graph.graph import Graph
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.sources import placeholder
from tensorspan._engine.planner.ir import Slot
from tensorspan.dtypes import NDArray, as_dtype
from tensorspan.errors import DataLossError, FailedPreconditionError, UnimplementedError
from tensorspan.tools.comparing.culprit import Culprit

_VERSION = 1
_INDEX, _GRAPH, _INPUTS = "repro.json", "graph.pb", "inputs.npz"


@dataclass(frozen=True)
class Reproducer:
    graph_file: str
    inputs: dict[str, NDArray]
    outputs: list[str]


def is_reproducer(path: str) -> bool:
    return disk.is_file(disk.join(path, _INDEX))


def require_room(folder: str) -> None:
    """Refuse a folder where a reproducer would replace anything but an earlier one."""
    for path in (disk.join(folder, _GRAPH), disk.join(folder, _INPUTS)):
        if disk.exists(path) and not is_reproducer(folder):
            raise FailedPreconditionError(f"a reproducer would replace {path}; name another folder")


def write_reproducer(culprit: Culprit, folder: str) -> None:
    require_room(folder)
    part, inputs = culprit._part, {}
    tensors: dict[Slot, Tensor] = {}
    with Graph().as_default() as graph:
        for i, slot in enumerate(part.inputs):
            inputs[f"input_{i}"] = array = culprit._values[slot].numpy()
            tensors[slot] = placeholder(as_dtype(array.dtype), array.shape, f"input_{i}")
        for step in part.steps:
            call = part.calls.get(step)
            is_plain = not call or (step.op is step.origin.definition and not call.reads)
            if step.op.updates or not is_plain:
                raise UnimplementedError(
                    f"a reproducer cannot hold {step.origin.label}, which uses variables or is "
                    "made of Switch and Merge nodes"
                )
            operands = [tensors[x] for x in step.inputs[: len(step.inputs) - step.op.has_state]]
            added = graph._add_operation(
                step.op, operands, graph.unique_name(step.origin.plain_name)
            )
            tensors.update(zip(step.outputs, added.outputs, strict=False))
    outputs = [tensors[slot].name for slot in part.outputs if slot in tensors]
    index = {"version": _VERSION, "outputs": outputs, "finding": str(culprit)}
    disk.write_bytes(disk.join(folder, _INDEX), json.dumps(index, indent=2).encode())
    disk.write_bytes(disk.join(folder, _GRAPH), graph.as_graph_def().SerializeToString())
    arrays.write_arrays(disk.join(folder, _INPUTS), inputs)


def read_reproducer(folder: str) -> Reproducer:
    try:
        index = json.loads(disk.read_bytes(disk.join(folder, _INDEX)))
        version, outputs = index["version"], [str(name) for name in index["outputs"]]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DataLossError(f"{disk.join(folder, _INDEX)} is damaged: {error!r}") from None
    if version != _VERSION:
        raise UnimplementedError(
            f"{folder} is a reproducer of version {version}; upgrade tensorspan"
        )
    return Reproducer(
        disk.join(folder, _GRAPH), arrays.read_arrays(disk.join(folder, _INPUTS)), outputs
    )
