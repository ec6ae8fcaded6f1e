"""The gradient of a loop: a second loop, which runs the body's gradient as many times."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.function import Function
from tensorspan._engine.graph.op import Gradient
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.tensor import IndexedSlices, Tensor
from tensorspan._engine.ops import math
from tensorspan._engine.ops.autodiff import paths, sums
from tensorspan._engine.ops.autodiff.backprop import backpropagate
from tensorspan._engine.ops.control.backward import Backward, is_invariant, no_slices, slice_parts
from tensorspan._engine.ops.control.functional import While
from tensorspan._engine.ops.control.loops import add_loop
from tensorspan._engine.ops.identity import identity
from tensorspan._engine.ops.lists.element_ops import (
    TensorListPopBack,
    TensorListPushBack,
    empty_list,
)
from tensorspan._engine.ops.lists.element_shapes import encoded
from tensorspan._engine.ops.lists.tensor_ops import TensorListConcatV2
from tensorspan._engine.ops.sources import constant
from tensorspan.backend.shapes import Shape
from tensorspan.errors import NoGradientError


class _BackwardLoop(Backward):
    """The second loop's body. It pops what the first loop's body pushed."""

    def __init__(self, op: Operation, cond: Function, body: Function) -> None:
        super().__init__(op, body)
        self.forward_cond = cond
        self.later: dict[Tensor, Tensor] = {}
        """Each parameter's value in the next iteration."""
        self._first: dict[Tensor, Tensor] = {}
        self._histories: dict[Tensor, Tensor] = {}

    def carry(self, first: Tensor, shape: Shape) -> Tensor:
        """A new loop variable."""
        parameter = self.parameter(first.dtype, shape)
        self._first[parameter] = first
        return parameter

    def recall(self, tensor: Tensor) -> Tensor:
        if tensor in self.positions and is_invariant(self.forward, self.positions[tensor]):
            return self._capture(self.op.inputs[self.positions[tensor]])
        if tensor.dtype is dtypes.resource:
            raise NoGradientError(f"the handle '{tensor.name}' changes inside {self.op.label}")
        self._histories[tensor] = items = self.parameter(dtypes.variant, (), "history")
        pop = TensorListPopBack(element_dtype=tensor.dtype)
        self.later[items], value = pop.apply(items, encoded(tensor.spec.shape)).outputs
        return value

    def run(self) -> dict[Tensor, Tensor]:
        """Add the loop, and return the last value of each parameter."""
        iterations, *histories = self._extend_forward()
        self._first.update(zip(self._histories.values(), histories, strict=True))
        count = self.carry(iterations, ())
        with self.as_default():
            self.later[count] = count - 1
        self.inputs, self.outputs = list(self._first), [self.later[x] for x in self._first]
        cond = Function.inside(self.outer, f"{self.name}_cond")
        cond.inputs = [cond.parameter(x.dtype, x.spec.shape) for x in self.inputs]
        with cond.as_default():
            cond.outputs = [cond.inputs[-1] > 0]
        return dict(zip(self._first, add_loop(cond, self, [*self._first.values()]), strict=True))

    def _extend_forward(self) -> list[Tensor]:
        """Have the first loop give the number of its iterations, and each history."""
        op, body = self.op, self.forward
        with op.graph.as_default(), op.graph.control_dependencies(None):
            starts = [constant(0), *(empty_list(x.dtype) for x in self._histories)]
        for function in (self.forward_cond, body):
            function.inputs += [function.parameter(x.dtype, ()) for x in starts]
            function.captured += len(starts)  # This keeps the captured inputs among the last.
        count, *lists = body.inputs[-len(starts) :]
        with body.as_default():
            body.outputs += [count + 1, *map(TensorListPushBack(), lists, self._histories)]
        op.definition = While.of(self.forward_cond, body)
        op._set_inputs([*op.inputs, *starts])
        return [op._add_output(x.dtype, ()) for x in starts]


def loop_gradient(
    op: Operation, definition: While, grads: Sequence[Gradient], wanted: Sequence[bool]
) -> list[Gradient]:
    forward = definition.body.for_one_use()
    loop = _BackwardLoop(op, definition.cond.for_one_use(), forward)
    active = _active(forward, wanted, [grad is not None for grad in grads])
    changing = [i for i in active if not is_invariant(forward, i)]
    results = list(grads)
    if not changing:
        return results

    carried = {}
    for i in changing:
        grad = grads[i]
        first = sums.zeros_for(op.outputs[i]) if grad is None else grad._as_tensor()
        carried[i] = loop.carry(first, forward.inputs[i].spec.shape)
    with loop.as_default():
        ends, sources = [forward.outputs[i] for i in changing], [forward.inputs[i] for i in active]
        # A rule may narrow its gradient's shape in a way that does not hold for the last value.
        seeds = [identity(parameter) for parameter in carried.values()]
        found = dict(zip(active, backpropagate(ends, seeds, sources), strict=True))
        for i, parameter in carried.items():
            grad = found.pop(i)
            later = sums.zeros_for(forward.inputs[i]) if grad is None else grad._as_tensor()
            loop.later[parameter] = loop._capture(later)
    totals = {i: _summed(loop, op.inputs[i], grad) for i, grad in found.items() if grad is not None}

    last = loop.run()
    for i, parameter in carried.items():
        results[i] = last[parameter]
    for i, parameters in totals.items():
        total = _total([last[x] for x in parameters], op.inputs[i], found[i])
        results[i] = sums.total([x for x in (grads[i], total) if x is not None])
    return results


def _active(body: Function, wanted: Sequence[bool], given: Sequence[bool]) -> list[int]:
    """The variables that lie, in some iteration, between a wanted input and a given gradient."""

    def closure(
        start: Sequence[bool], linked: Callable[[set[int]], set[Tensor]], far: Sequence[Tensor]
    ) -> set[int]:
        found = {i for i, is_member in enumerate(start) if is_member}
        while True:
            reached = linked(found)
            if not (new := {i for i, x in enumerate(far) if x in reached} - found):
                return found
            found |= new

    inputs, outputs = body.inputs, body.outputs
    after = closure(
        wanted, lambda found: paths.between([inputs[i] for i in found], outputs).tensors, outputs
    )
    before = closure(
        given, lambda found: paths.between(inputs, [outputs[i] for i in found]).tensors, inputs
    )
    return sorted(i for i in after & before if paths.carries_gradient(inputs[i]))


def _summed(loop: _BackwardLoop, operand: Tensor, term: Tensor | IndexedSlices) -> list[Tensor]:
    """The new variables in which the loop adds up `term`. Slices are only collected."""
    if isinstance(term, Tensor):
        total = loop.carry(math.widened(sums.zeros_for(operand, term.dtype)), operand.spec.shape)
        with loop.as_default():
            loop.later[total] = math.add_n([total, math.widened(term)])
        return [total]
    firsts = slice_parts(no_slices(operand, term))
    lists = [loop.carry(TensorListPushBack()(empty_list(x.dtype), x), ()) for x in firsts]
    with loop.as_default():
        for items, part in zip(lists, slice_parts(term), strict=True):
            loop.later[items] = TensorListPushBack()(items, part)
    return lists


def _total(last: Sequence[Tensor], operand: Tensor, term: Gradient) -> Tensor | IndexedSlices:
    assert term is not None
    if not isinstance(term, IndexedSlices):
        return math.cast(last[0], term.dtype)
    shape, no_lengths = operand.spec.shape, np.zeros(0, np.int64)
    rows = encoded((None, *shape[1:]) if shape else None)
    return IndexedSlices(
        TensorListConcatV2(element_dtype=term.dtype)(last[0], rows, no_lengths),
        TensorListConcatV2(element_dtype=dtypes.int64)(last[1], encoded((None,)), no_lengths),
        sums.shape_of(operand),
    )
