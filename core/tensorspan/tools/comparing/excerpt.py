"""The part of a graph that a culprit needs, for a culprit that cannot be rebuilt from its steps.

The planner rewrites updates, loops and branches into steps that no file can hold. So these are
written as the graph's own operations. The graph is cut wherever a value is known and no write to a
variable came before it, and the variables start as they did in the comparison. The excerpt
therefore computes what the whole graph did.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.formats.graphdef.refs_as_resources import ResourceWriter, captured_variables
from tensorspan._engine.formats.graphdef.writer import Output, Written
from tensorspan._engine.formats.schema import Proto
from tensorspan._engine.graph import registry
from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.sources import Const, Placeholder
from tensorspan._engine.planner.ir import Slot, Step
from tensorspan.dtypes import NDArray, as_dtype
from tensorspan.tools.comparing.runner import Task, Values, numbers


def excerpt(
    task: Task, steps: Sequence[Step], values: Values
) -> tuple[Proto, dict[str, NDArray], list[str]]:
    """Return a GraphDef in which `steps` run, the arrays to feed it, and the tensors to fetch."""
    graph, routine = task.graph, task.routine
    tensors = {x._shown_name: x for operation in graph.get_operations() for x in operation.outputs}
    fetched: list[Tensor] = []
    targets: list[Operation] = []
    for step in steps:
        # A step of an inlined function is run by its call, whose own steps follow it.
        later = routine.steps[routine.steps.index(step) :]
        origin = next(x.origin for x in later if x.origin.graph is graph)
        # A variable's new value has no dtype, and is no tensor of the graph.
        results = [x for x in step.outputs if x.dtype and x.name in tensors]
        own = [tensors[x.name] for x in results if numbers(values, x) is not None]
        found = own if origin is step.origin else [x for x in origin.outputs if _is_plain(x)]
        fetched += found
        targets += [] if found else [origin]

    cuts = {x: values[slot].numpy() for x, slot in zip(task.fed, routine.inputs, strict=False)}
    cuts |= _known_before(task, steps[0], values)
    cuts = {x: value for x, value in cuts.items() if x.op not in targets and x not in fetched}
    needed = _ancestors([*targets, *(x.op for x in fetched)], cuts)

    output = Output()
    writer = _Writer(output, graph, output.graph_def.node, captured_variables(graph))
    operations = [x for x in graph.get_operations() if x in needed]
    inputs = {}
    for tensor in dict.fromkeys(x for op in operations for x in op.inputs if x in cuts):
        name = writer.names.fresh("input")
        inputs[name] = array = cuts[tensor]
        stand_in = Placeholder(dtype=as_dtype(array.dtype), shape=array.shape)
        (writer.written[tensor],) = writer.add(name, stand_in, [])
    for operation in operations:
        writer.write(operation)
    names = {operation.name for operation in operations}
    for variable in (x for x in operations if x.definition._is_variable):
        slot = task.variables.get(getattr(variable.definition, "shared_name", "") or variable)
        if slot and numbers(values, slot) is not None and f"{variable.name}/Assign" not in names:
            writer.initialise(variable, values[slot].numpy())
    outputs = [writer.tensor(x) for x in fetched]
    if targets:  # An update has no result, but the variables that a run writes are compared too.
        outputs += writer.constant(np.zeros((), np.float32), [x.name for x in targets])
    return output.graph_def, inputs, [x.reference for x in outputs]


def _is_plain(tensor: Tensor) -> bool:
    return dtypes.is_numeric(tensor.dtype.numpy)


def _known_before(task: Task, first: Step, values: Values) -> dict[Tensor, NDArray]:
    """Return the values of the tensors that come before `first` and before any write."""
    known, after_write = {}, set[Slot]()
    for step in task.routine.steps[: task.routine.steps.index(first)]:
        call = task.routine.calls.get(step)
        writes = step.op.updates or (call and call.writes)
        if writes or not after_write.isdisjoint((*step.inputs, *step.after)):
            after_write.update((*step.outputs, step.done))
        else:
            for slot, tensor in task.tensors_of(step).items():
                if (array := numbers(values, slot)) is not None:
                    known[tensor] = array
    return known


def _ancestors(roots: Iterable[Operation], cuts: dict[Tensor, NDArray]) -> set[Operation]:
    needed, pending = set(), [*roots]
    while pending:
        if (operation := pending.pop()) not in needed:
            needed.add(operation)
            pending += [x.op for x in operation.inputs if x not in cuts] + operation.control_inputs
    return needed


def _allowed(name: str) -> str:
    """Spell out the characters that ONNX allows in a node's name, and a GraphDef does not."""
    return name.replace(":", "_colon_").replace("^", "_caret_")


class _Writer(ResourceWriter):
    """Writes operations whatever their names, and gives variables their first values."""

    def add(
        self,
        name: str,
        op: Op,
        inputs: Sequence[Written],
        controls: Iterable[str] = (),
        device: str = "",
    ) -> list[Written]:
        return super().add(_allowed(name), op, inputs, map(_allowed, controls))

    def constant(self, value: NDArray, controls: Iterable[str] = ()) -> list[Written]:
        op = Const(value=value, dtype=as_dtype(value.dtype))
        return self.add(self.names.fresh("value"), op, [], controls)

    def initialise(self, variable: Operation, value: NDArray) -> None:
        target = self.tensor(variable.outputs[0])
        kind = "AssignVariableOp" if target.dtype is dtypes.resource else "Assign"
        assign = registry.registered()[kind]()
        self.add(f"{variable.name}/Assign", assign, [target, *self.constant(value)])
