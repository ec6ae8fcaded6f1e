"""A folder with the smallest graph on which a device fails, and that graph's inputs."""

from __future__ import annotations

import json
from dataclasses import dataclass

from tensorspan._engine.formats import arrays, disk
from tensorspan._engine.formats.schema import Proto
from tensorspan._engine.graph.graph import Graph
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.sources import placeholder
from tensorspan._engine.planner.ir import Routine, Slot, Step
from tensorspan.dtypes import NDArray, as_dtype
from tensorspan.errors import DataLossError, FailedPreconditionError, UnimplementedError
from tensorspan.tools.comparing.culprit import Culprit
from tensorspan.tools.comparing.excerpt import excerpt
from tensorspan.tools.comparing.runner import Cutter, Values, numbers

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
    """Write a graph that holds the culprit's ops, with the correct values of their inputs."""
    require_room(folder)
    part = Cutter(culprit._task.routine).part(culprit._steps)
    is_plain = not part.calls and all(map(_can_be_rebuilt, part.steps))
    if is_plain and all(numbers(culprit._values, slot) is not None for slot in part.inputs):
        graph_def, inputs, outputs = _rebuilt(part, culprit._values)
    else:
        graph_def, inputs, outputs = excerpt(culprit._task, culprit._steps, culprit._values)
    index = {"version": _VERSION, "outputs": outputs, "finding": str(culprit)}
    disk.write_bytes(disk.join(folder, _INDEX), json.dumps(index, indent=2).encode())
    disk.write_bytes(disk.join(folder, _GRAPH), graph_def.SerializeToString())
    arrays.write_arrays(disk.join(folder, _INPUTS), inputs)


def _can_be_rebuilt(step: Step) -> bool:
    """Return whether the step is an ordinary op, and not one that the planner has rewritten."""
    return step.op is step.origin.definition and not (step.op.updates or step.op._bodies)


def _rebuilt(part: Routine, values: Values) -> tuple[Proto, dict[str, NDArray], list[str]]:
    """Return a GraphDef of exactly the steps of `part`, its feeds, and the tensors to fetch."""
    inputs = {}
    tensors: dict[Slot, Tensor] = {}
    with Graph().as_default() as graph:
        for i, slot in enumerate(part.inputs):
            inputs[f"input_{i}"] = array = values[slot].numpy()
            tensors[slot] = placeholder(as_dtype(array.dtype), array.shape, f"input_{i}")
        for step in part.steps:
            operands = [tensors[x] for x in step.inputs[: len(step.inputs) - step.op.has_state]]
            name = graph.unique_name(step.origin.plain_name)
            added = graph._add_operation(step.op, operands, name)
            tensors.update(zip(step.outputs, added.outputs, strict=False))
    return graph.as_graph_def(), inputs, [tensors[x].name for x in part.outputs if x in tensors]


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
