"""Replacing a graph's Switch/Merge loops by `While` operations, which have a gradient.

The passes in `structure` recover each loop and the branches inside it. This module turns their
steps back into operations: a `Repeat` becomes a `While`, a `Region` an `If`, and a `Pick` a `Case`.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from tensorspan import dtypes
from tensorspan._engine.graph.function import Function, close_over
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.scopes import get_default_graph
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math
from tensorspan._engine.ops.control.dataflow import Exit, LoopCond, NextIteration, Switch
from tensorspan._engine.ops.control.functional import Case, If
from tensorspan._engine.ops.control.loops import add_loop
from tensorspan._engine.ops.identity import Identity
from tensorspan._engine.ops.sources import constant
from tensorspan._engine.planner.ir import Block, Slot, Step
from tensorspan._engine.planner.passes.prune import prune
from tensorspan._engine.planner.passes.structure.branches import Choose, Pick, Region
from tensorspan._engine.planner.passes.structure.loops import Repeat, without_frames
from tensorspan.errors import NoGradientError


def replace_loops(exits: Collection[Operation], ends: Collection[Tensor]) -> None:
    """Replace the outermost loops that have one of `exits`. None of `ends` may be inside a loop.

    Each Exit becomes an Identity of the new loop's result, so it keeps its name and its consumers.
    """
    graph = next(iter(exits)).graph
    block = prune([], [], [x for x in graph.get_operations() if isinstance(x.definition, Exit)])
    tensors = {
        slot: next(x for x in step.origin.outputs if x._shown_name == slot.name)
        for step in block.steps
        for slot in step.outputs
    }
    steps = tuple(new for step in block.steps for new in _for_while(step))
    outer = without_frames(replace(block, steps=steps)).steps
    inside = {x.origin for x in block.steps} - {x.origin for x in outer}
    for end in ends:
        if end.op in inside:
            raise NoGradientError(f"{end.op.label} is inside a loop; use a tensor outside it")
    for loop in outer:
        old = [tensors[slot].op for slot in loop.outputs]
        if isinstance(loop.op, Repeat) and any(x in exits for x in old):
            builder = _Builder(tensors, dict(tensors), {x.done: x.origin for x in outer})
            with (
                graph.as_default(),
                graph._scoped(devices=(), control_inputs=(), colocated_with=None),
                graph.name_scope(f"{loop.origin.name}/"),
            ):
                builder.add([loop])
            for operation, slot in zip(old, loop.outputs, strict=True):
                operation.definition = Identity()
                operation._set_inputs([builder.values[slot]])


def _for_while(step: Step) -> Iterator[Step]:
    """Adapt a step to `While`, which decides by itself whether its body runs."""
    if isinstance(step.op, Switch) and isinstance(step.origin.inputs[1].op.definition, LoopCond):
        # The predicate stays an input for now, because frames are found from the edges.
        passed = replace(step, op=Identity())
        yield replace(passed, outputs=step.outputs[:1], done=Slot())
        yield replace(passed, outputs=step.outputs[1:])
    elif isinstance(step.op, NextIteration) and step.after:
        # The operations that it waits for must not be pruned, so the next value waits for them.
        waited = (Slot(dtype=step.outputs[0].dtype),)
        yield replace(step, op=Identity(), outputs=waited, done=Slot())
        yield replace(step, inputs=waited, after=())
    else:
        yield step


class _Builder:
    """Adds steps to the default graph as operations."""

    def __init__(
        self, old: dict[Slot, Tensor], values: dict[Slot, Tensor], done: dict[Slot, Operation]
    ) -> None:
        self.old, self.values, self.done = old, values, done

    def add(self, steps: Sequence[Step]) -> None:
        graph = get_default_graph()
        for step in steps:
            inputs = [self.values[slot] for slot in step.inputs]
            waits = [self.done.get(slot) or self.values[slot].op for slot in step.after]
            with graph.control_dependencies(waits):
                operation, outputs = self._built(step, inputs)
            self.done[step.done] = operation
            self.values.update(zip(step.outputs, outputs, strict=True))

    def _inner(self, function: Function, block: Block, inputs: Sequence[Tensor]) -> _Builder:
        builder = _Builder(self.old, dict(zip(block.inputs, inputs, strict=True)), {})
        with function.as_default():
            builder.add(block.steps)
        return builder

    def _built(self, step: Step, inputs: list[Tensor]) -> tuple[Operation, Sequence[Tensor]]:
        graph, op = get_default_graph(), step.op
        if isinstance(op, Repeat):
            return self._loop(step, inputs[: op.carried], inputs[op.carried :])
        if isinstance(op, Region):
            return self._region(step, op.ways, inputs)
        if isinstance(op, Pick):
            return _pick(op.ways, inputs)
        if isinstance(op, Choose):
            way = math.cast(inputs[0], dtypes.int32)
            way = math.select_v2(way < 0, op.ways - 1, math.minimum(way, op.ways - 1))
            return way.op, [way]
        if step.bodies and len(inputs) != len(step.origin.inputs):
            raise NoGradientError(f"{step.origin.label} has unused inputs, in a Switch/Merge loop")
        name = graph.unique_name(step.origin.name.rpartition("/")[2])
        copy = graph._add_operation(op, inputs, name)
        copy.device, copy.source = step.device, step.origin.source
        copy.custom_gradient = step.origin.custom_gradient
        if op is not step.origin.definition:
            return copy, copy.outputs
        for new, old in zip(copy.outputs, step.origin.outputs, strict=True):
            new.set_shape(old.spec.shape)
        return copy, [copy.outputs[self.old[slot].value_index] for slot in step.outputs]

    def _loop(
        self, step: Step, first: list[Tensor], invariants: list[Tensor]
    ) -> tuple[Operation, Sequence[Tensor]]:
        """The condition and the body each take the part of the iteration that they need."""
        (iteration,) = step.bodies
        merges = [self.old[slot] for slot in iteration.inputs[: len(first)]]
        switches = [self.old[slot].op.inputs[0].op for slot in step.outputs]
        if not all(isinstance(x.definition, Switch) and x.inputs[0] in merges for x in switches):
            raise NoGradientError(f"an Exit of the loop of {step.origin.label} follows no Switch")
        cond, body = _function("cond"), _function("body")
        *results, goes_on = iteration.outputs
        for function, wanted in ((cond, [goes_on]), (body, results[len(switches) :])):
            function.inputs = [function.parameter(x.dtype, x.spec.shape) for x in merges]
            inner = self._inner(function, _part(iteration, wanted), function.inputs + invariants)
            function.outputs = [function._capture(inner.values[slot]) for slot in wanted]
        with cond.as_default():
            cond.outputs = [cond.outputs[0] > 0]
        last = add_loop(cond, body, first)
        return last[0].op, [last[merges.index(x.inputs[0])] for x in switches]

    def _region(
        self, step: Step, ways: Sequence[int], inputs: list[Tensor]
    ) -> tuple[Operation, Sequence[Tensor]]:
        """Where the region does not run, its outputs are zeros that nothing reads."""
        (block,) = step.bodies
        taken, skipped = _function("taken"), _function("skipped")
        inner = self._inner(taken, block, inputs[len(ways) :])
        taken.outputs = [taken._capture(inner.values[slot]) for slot in block.outputs]
        used = {*block.outputs, *(slot for x in block.steps for slot in x.inputs + x.after)}
        unused = [x for x in block.steps if used.isdisjoint([*x.outputs, x.done])]
        taken.effects = [inner.done[x.done] for x in unused]
        if any(x.dtype in (dtypes.resource, dtypes.variant) for x in taken.outputs):
            raise NoGradientError(f"a handle leaves the branch of {step.origin.label}, in a loop")
        with skipped.as_default():
            skipped.outputs = [array.zeros([], x.dtype) for x in taken.outputs]
        branches = [taken, skipped]
        operands = close_over(branches)
        operation = If.of(branches).apply(_went(inputs, ways), *operands)
        return operation, operation.outputs


def _without_predicate(step: Step) -> Step:
    """Drop the second input of an Identity that stands for a loop's Switch."""
    return replace(step, inputs=step.inputs[:1]) if isinstance(step.op, Identity) else step


def _part(block: Block, wanted: Sequence[Slot]) -> Block:
    """Return `block` with only the steps that the `wanted` slots need."""
    needed, steps = set(wanted), []
    for step in map(_without_predicate, reversed(block.steps)):
        if not needed.isdisjoint([*step.outputs, step.done]):
            needed.update(step.inputs + step.after)
            steps.append(step)
    return replace(block, steps=tuple(reversed(steps)))


def _function(name: str) -> Function:
    graph = get_default_graph()
    return Function.inside(graph, graph.unique_name(name))


def _went(choices: Sequence[Tensor], ways: Sequence[int]) -> Tensor:
    """Return whether the first of `choices` went these `ways`."""
    matches = constant(True)
    for choice, way in zip(choices, ways, strict=False):
        matches = math.logical_and(matches, math.equal(choice, way))
    return matches


def _pick(
    candidates: Sequence[Sequence[int]], inputs: list[Tensor]
) -> tuple[Operation, Sequence[Tensor]]:
    """Build the three outputs of a `Pick`: the first candidate with a value, its index, a flag."""
    branches, matches = [], []
    for ways in candidates:
        branches.append(branch := _function("candidate"))
        with branch.as_default():
            branch.outputs = [Identity()(inputs[len(ways)])]
        matches.append(_went(inputs, ways))
        inputs = inputs[len(ways) + 1 :]
    index = constant(-1)
    for position, has_value in reversed(list(enumerate(matches))):
        index = math.select_v2(has_value, position, index)
    operands = close_over(branches)
    value = Case.of(branches)(index, *operands)
    return value.op, [value, index, math.cast(index >= 0, dtypes.int32)]
