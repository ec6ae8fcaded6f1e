"""Branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnx import GraphProto, ValueInfoProto

from tensorspan import dtypes
from tensorspan._engine.formats.onnx import types
from tensorspan._engine.formats.onnx.node import Node
from tensorspan._engine.formats.onnx.ops.common import as_scalar, integers, rank_of, size_along
from tensorspan._engine.formats.onnx.ops.containers import element_of, is_optional, optional
from tensorspan._engine.formats.onnx.table import builds
from tensorspan._engine.graph.function import Function
from tensorspan._engine.graph.scopes import get_default_graph
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, control, math
from tensorspan._engine.ops.array.along_axes import PadAxes
from tensorspan._engine.ops.control.loops import add_loop
from tensorspan._engine.ops.lists import element_shapes
from tensorspan._engine.ops.lists.element_ops import TensorListPushBack, empty_list
from tensorspan._engine.ops.lists.positional import ListStackOrEmpty
from tensorspan._engine.ops.sources import constant
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.errors import require


@builds("If")
def _if(node: Node, condition: Tensor) -> list[Tensor]:
    inner: list[Tensor] = []

    def branch(name: str) -> Callable[[], list[Tensor]]:
        def add() -> list[Tensor]:
            inner[:] = node.subgraph(node[name])
            return list(inner)

        return add

    taken = as_scalar(condition)
    results = control.cond(taken, branch("then_branch"), branch("else_branch"), strict=True)
    return [node.typed(x, node.type_of(y)) for x, y in zip(results, inner, strict=True)]


def repeat(
    count: Tensor | None,
    first: Sequence[Tensor],
    invariants: Sequence[Shape],
    step: Callable[..., list[Tensor]],
    stops_early: bool = False,
) -> list[Tensor]:
    """Run `step(turn, *variables)` up to `count` times, or while the first variable is true.

    `step` returns the next variables, then a row of each output. The result is the last variables,
    then each output with its rows stacked.
    """
    graph = get_default_graph()
    cond, body = (Function.inside(graph, graph.unique_name(name)) for name in ("cond", "body"))
    initial: list[Tensor] = []

    def carry(value: Tensor, shape: Shape) -> Tensor:
        initial.append(value)
        for function in (cond, body):
            function.inputs.append(function.parameter(value.dtype, shape, "loop_var"))
        return body.inputs[-1]

    turn, *variables = map(carry, [integers(0), *first], [(), *invariants])
    with body.as_default():
        results = step(turn, *variables)
        require(len(results) >= len(first), f"its body must give {len(first)} outputs or more")
        later, rows = [turn + 1], results[len(first) :]
        for x, shape in zip(results, invariants, strict=False):
            is_sure = shapes.common(x.spec.shape, shape) == shape
            later.append(x if is_sure else array.ensure_shape(x, shape))
    lists = [carry(empty_list(row.dtype), ()) for row in rows]
    with body.as_default():
        later += map(TensorListPushBack(), lists, rows)
        body.outputs = list(map(body._capture, later))
    with cond.as_default():
        conditions = [] if count is None else [cond.inputs[0] < as_scalar(count)]
        conditions += cond.inputs[1:2] if stops_early else []
        cond.outputs = [conditions[0] & conditions[1] if conditions[1:] else conditions[0]]

    _, *outputs = add_loop(cond, body, initial)
    stacks = [
        ListStackOrEmpty(element_dtype=row.dtype)(items, element_shapes.encoded(row.spec.shape))
        for items, row in zip(outputs[len(first) :], rows, strict=True)
    ]
    return outputs[: len(first)] + stacks


def _invariant(first: Tensor, *declared: ValueInfoProto) -> Shape:
    """A variable's sizes may change between turns, and so may its rank unless that is stated."""
    if first.dtype is dtypes.variant:
        return ()
    dims = [first.spec.shape, *(types.named_dims(value.type) for value in declared)]
    ranks = {None if sizes is None else len(sizes) for sizes in dims}
    return (None,) * first.spec.rank if len(ranks) == 1 and None not in ranks else None


@builds("Loop")
def _loop(
    node: Node, count: Tensor | None = None, condition: Tensor | None = None, *first: Tensor
) -> list[Tensor]:
    body: GraphProto = node["body"]
    inner: list[Tensor] = []

    def step(turn: Tensor, goes_on: Tensor, *variables: Tensor) -> list[Tensor]:
        typed = [node.typed(x, node.type_of(y)) for x, y in zip(variables, first, strict=True)]
        goes_on, *inner[:] = node.subgraph(body, turn, goes_on, *typed)
        # A variable may enter as an optional, and then come back as a plain value.
        later = [
            optional(node, x) if is_optional(node, y) and not is_optional(node, x) else x
            for x, y in zip(inner, first, strict=False)
        ]
        return [as_scalar(goes_on), *later, *inner[len(first) :]]

    starts = constant(True) if condition is None else as_scalar(condition)
    invariants = [(), *map(_invariant, first, body.input[2:], body.output[1:])]
    require(len(invariants) == 1 + len(first), "its body has too few inputs or outputs")
    # ONNX says to ignore the body's condition if the loop has none. Exporters rely on onnxruntime,
    # which heeds it all the same.
    _, *outputs = repeat(count, [starts, *first], invariants, step, stops_early=True)
    for i, (before, after) in enumerate(zip(first, inner, strict=False)):
        node.typed(outputs[i], node.type_of(before))
        if not is_optional(node, after):
            outputs[i] = element_of(node, outputs[i])
    return outputs


def _move_first_axis(x: Tensor, axis: int) -> Tensor:
    if not axis:
        return x
    axes = array.range(rank_of(x))
    target = axes[axis]
    shifted = math.select_v2(axes < target, axes + 1, axes)
    return array.transpose(x, math.select_v2(math.equal(axes, target), 0, shifted))


def _scanned(
    states: Sequence[Tensor],
    sequences: Sequence[Tensor],
    axes: Sequence[int],
    step: Callable[..., list[Tensor]],
) -> list[Tensor]:
    """Run `step(*states, *slices)` on each slice of the sequences along their axes."""
    lengths = [size_along(x, axis) for x, axis in zip(sequences, axes, strict=True)]

    def turn_of(turn: Tensor, *variables: Tensor) -> list[Tensor]:
        slices = (array.gather(x, turn, axis=axis) for x, axis in zip(sequences, axes, strict=True))
        return step(*variables, *slices)

    # With the longest length, a sequence that is shorter fails the run.
    longest = lengths[0]
    for length in lengths[1:]:
        longest = math.maximum(longest, length)
    return repeat(longest, states, [x.spec.shape for x in states], turn_of)


def _reversed_if(backwards: int, x: Tensor, axis: int) -> Tensor:
    return array.reverse(x, [axis]) if backwards else x


def _scan_once(node: Node, inputs: Sequence[Tensor], directions: str) -> list[Tensor]:
    count = node["num_scan_inputs"]
    require(0 < count <= len(inputs), f"it cannot scan {count} of its {len(inputs)} inputs")
    kept = len(inputs) - count
    axes, backwards = (node.get(name, [0] * count) for name in ("scan_input_axes", directions))
    sequences = [_reversed_if(*each) for each in zip(backwards, inputs[kept:], axes, strict=True)]
    return _scanned(inputs[:kept], sequences, axes, lambda *xs: node.subgraph(node["body"], *xs))


@builds("Scan", since=8)
def _scan_batches(node: Node, lengths: Tensor | None, *inputs: Tensor) -> list[Tensor]:
    """At opset 8, every input and output has a batch axis in front."""
    if lengths is None:
        return _scanned(
            [], inputs, [0] * len(inputs), lambda *xs: _scan_once(node, xs, "directions")
        )
    kept = len(inputs) - node["num_scan_inputs"]

    def scan_start(length: Tensor, *xs: Tensor) -> list[Tensor]:
        """Scan the first `length` slices, and fill the outputs up with zeros."""
        starts = [array.gather(x, array.range(length)) for x in xs[kept:]]
        results = _scan_once(node, [*xs[:kept], *starts], "directions")
        pads = array.stack([integers(0), size_along(xs[-1], 0) - length])
        return results[:kept] + [
            PadAxes()(x, pads, array.zeros([], x.dtype), integers([0])) for x in results[kept:]
        ]

    return _scanned([], [lengths, *inputs], [0] * (1 + len(inputs)), scan_start)


@builds("Scan", since=9)
def _scan(node: Node, *inputs: Tensor) -> list[Tensor]:
    results = _scan_once(node, inputs, "scan_input_directions")
    kept = len(inputs) - node["num_scan_inputs"]
    stacks, zeros = results[kept:], [0] * (len(results) - kept)
    axes, backwards = node.get("scan_output_axes", zeros), node.get("scan_output_directions", zeros)
    return results[:kept] + [
        _move_first_axis(_reversed_if(reverse, x, 0), axis)
        for x, reverse, axis in zip(stacks, backwards, axes, strict=True)
    ]
