"""The inputs and outputs of a graph that comes without a signature."""

from __future__ import annotations

import re

from tensorspan import dtypes
from tensorspan._engine.formats.checkpoints.saver_nodes import FileOp
from tensorspan._engine.formats.graphdef.traversal import ancestors, descendants, sources_of
from tensorspan._engine.formats.summaries import SummaryOp
from tensorspan._engine.graph.graph import Graph
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.control import dataflow
from tensorspan._engine.ops.sources import Placeholder

_GRADIENT_SCOPE = re.compile(r"(^|/)gradients(_\d+)?/|/.*_grad(_\d+)?/")
_UPKEEP_SCOPE = re.compile(r"(^|/)(save|report_uninitialized_\w+?)(_\d+)?/|/control_dependency")
# The other outputs of these are by-products.
_ONE_RESULT = re.compile(r"FusedBatchNorm(V\d)?|(Ref)?Merge|\w*CrossEntropyWithLogits")


def ends_of(graph: Graph) -> tuple[list[Tensor], list[Tensor]]:
    """The inputs and the outputs. Of all plain graphs, only a TOSA file lists its own."""
    if listed := graph.get_collection("tosa_outputs"):
        return graph.get_collection("tosa_inputs"), listed
    outputs = _outputs_of(graph)
    return _placeholders_for(outputs), outputs


def _placeholders_for(outputs: list[Tensor]) -> list[Tensor]:
    needed = sorted(ancestors(x.op for x in outputs), key=lambda operation: operation.position)
    return [x.outputs[0] for x in needed if isinstance(x.definition, Placeholder)]


def _outputs_of(graph: Graph) -> list[Tensor]:
    """The results that nothing consumes but training, saving and summaries."""
    operations = graph.get_operations()
    upkeep = set(filter(_is_upkeep, operations))
    hidden = upkeep | _inside_control_flow(operations)
    hidden.update(source for x in operations if x not in upkeep for source in sources_of(x))
    last = [x for x in operations if x not in hidden and _results(x)]

    placeholders = {x for x in operations if isinstance(x.definition, Placeholder)}
    training = descendants(x for x in operations if _GRADIENT_SCOPE.search(x.name))
    less_likely = [
        training,
        descendants(x for x in operations if x.definition.updates),
        set(operations) - (descendants(placeholders) - placeholders),
        # New values for variables, such as moving averages and the totals of metrics.
        {tensor.op for x in operations if x.definition.updates for tensor in x.inputs},
        # A loop has an exit for each of its variables, wanted or not.
        {x for x in last if isinstance(x.definition, dataflow.Exit)},
        set() if placeholders else ancestors(upkeep),
    ]
    for doubtful in less_likely:
        last = [x for x in last if x not in doubtful] or last
    outputs = [tensor for operation in last for tensor in _results(operation)]
    return [*_predictions(last), *outputs] if training else outputs


def _predictions(last: list[Operation]) -> list[Tensor]:
    """What a training graph compares with its labels, if all of its `last` results need labels.

    A placeholder is taken for labels if no weight is applied to it, or to what follows from it.
    """
    model = ancestors(last)
    variables = {x for x in model if x.definition._is_variable}
    weights = variables | {x for x in model if x.inputs and x.inputs[0].op in variables}
    layers = [x for x in model - weights if weights.intersection(sources_of(x))]
    placeholders = {x for x in model if isinstance(x.definition, Placeholder)}
    labels = placeholders - ancestors(layers)
    needing_labels = descendants(labels) & model
    if not needing_labels.issuperset(last):
        return []
    computed = (descendants(layers) & descendants(placeholders - labels)) - needing_labels
    compared = [
        tensor
        for operation in sorted(needing_labels, key=lambda operation: operation.position)
        for tensor in operation.inputs
        if tensor.op in computed and tensor.dtype.is_floating
    ]
    return compared[:1]


def _inside_control_flow(operations: list[Operation]) -> set[Operation]:
    depths: dict[Operation, int] = {}
    for operation in operations:
        outer = max((depths.get(source, 0) for source in sources_of(operation)), default=0)
        depths[operation] = outer + _descent(operation)
    return {operation for operation, depth in depths.items() if depth > 0}


def _is_upkeep(operation: Operation) -> bool:
    op = operation.definition
    return bool(
        isinstance(op, FileOp | SummaryOp)
        or op.updates
        or op._accepts_unset
        or not operation.outputs
        or _GRADIENT_SCOPE.search(operation.name)
        or _UPKEEP_SCOPE.search(operation.name)
    )


def _descent(operation: Operation) -> int:
    """1 for the way into a branch or a loop of Switch/Merge nodes, and -1 for the way out."""
    op, sources = operation.definition, [x.op.definition for x in operation.inputs]
    if isinstance(op, dataflow.Switch):
        return not isinstance(sources[1], dataflow.LoopCond)
    if isinstance(op, dataflow.Merge):
        return -(not any(source._is_back_edge for source in sources))
    return isinstance(op, dataflow.Enter) - isinstance(op, dataflow.Exit)


def _results(operation: Operation) -> list[Tensor]:
    results = operation.outputs[:1] if _ONE_RESULT.fullmatch(operation.type) else operation.outputs
    return [x for x in results if x.dtype not in (dtypes.resource, dtypes.variant)]
