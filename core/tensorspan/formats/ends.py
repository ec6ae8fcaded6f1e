"""The inputs and outputs of a graph that comes without a signature."""

from __future__ import annotations

import re

from tensorspan import dtypes
from tensorspan.formats.checkpoints.nodes import FileOp
from tensorspan.formats.graphdef.walking import ancestors, sources_of
from tensorspan.formats.summaries import SummaryOp
from tensorspan.graph.graph import Graph
from tensorspan.graph.operation import Operation
from tensorspan.graph.tensor import Tensor
from tensorspan.ops.control import dataflow
from tensorspan.ops.sources import Placeholder

_TRAINING_SCOPE = re.compile(
    r"(^|/)(gradients|save|report_uninitialized_\w+?)(_\d+)?/|/control_dependency"
)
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
    upkeep = {operation for operation in operations if _is_upkeep(operation)}
    consumed = {
        x for operation in operations if operation not in upkeep for x in sources_of(operation)
    }
    fed, depths = set(), dict[Operation, int]()
    for operation in operations:
        sources = sources_of(operation)
        depths[operation] = max((depths.get(x, 0) for x in sources), default=0) + _descent(
            operation
        )
        if isinstance(operation.definition, Placeholder) or not fed.isdisjoint(sources):
            fed.add(operation)

    last = [x for x in operations if not (x in upkeep or x in consumed or depths[x] > 0)]
    last = [operation for operation in last if _results(operation)]
    for_upkeep = ancestors(upkeep)
    last = (
        [x for x in last if x in fed and x.inputs]
        or [x for x in last if x not in for_upkeep]
        or last
    )
    # A loop has an exit for each of its variables, wanted or not.
    last = [x for x in last if not isinstance(x.definition, dataflow.Exit)] or last
    return [tensor for operation in last for tensor in _results(operation)]


def _is_upkeep(operation: Operation) -> bool:
    op = operation.definition
    return bool(
        isinstance(op, FileOp | SummaryOp)
        or op.updates
        or op.accepts_unset
        or not operation.outputs
        or _TRAINING_SCOPE.search(operation.name)
    )


def _descent(operation: Operation) -> int:
    """1 for the way into a branch or a loop of Switch/Merge nodes, and -1 for the way out."""
    op, sources = operation.definition, [x.op.definition for x in operation.inputs]
    if isinstance(op, dataflow.Switch):
        return not isinstance(sources[1], dataflow.LoopCond)
    if isinstance(op, dataflow.Merge):
        return -(not any(source.is_back_edge for source in sources))
    return isinstance(op, dataflow.Enter) - isinstance(op, dataflow.Exit)


def _results(operation: Operation) -> list[Tensor]:
    results = operation.outputs[:1] if _ONE_RESULT.fullmatch(operation.type) else operation.outputs
    return [x for x in results if x.dtype not in (dtypes.resource, dtypes.variant)]
