"""The gradient of a branch or a call: the same choice again, among the bodies' gradients."""

from __future__ import annotations

from collections.abc import Sequence

from tensorspan import dtypes
from tensorspan._engine.graph.function import close_over
from tensorspan._engine.graph.op import Gradient
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.tensor import IndexedSlices, Tensor
from tensorspan._engine.ops.autodiff import sums
from tensorspan._engine.ops.autodiff.backprop import backpropagate
from tensorspan._engine.ops.control.backward import Backward, no_slices, slice_parts
from tensorspan._engine.ops.control.branches import add_result
from tensorspan._engine.ops.control.carried_values import parts
from tensorspan._engine.ops.control.functional import RunsOnce
from tensorspan.errors import NoGradientError


class _BackwardBranch(Backward):
    def recall(self, tensor: Tensor) -> Tensor:
        op = self.op
        if tensor in self.positions:
            return self._capture(op.inputs[self.positions[tensor] - len(self.positions)])
        if tensor.dtype is dtypes.resource:
            raise NoGradientError(f"{tensor.op.label} makes a handle inside {op.label}")
        return self._capture(add_result(op, self.forward, tensor))

    def gradients(self, grads: Sequence[Gradient], parameters: Sequence[int]) -> list[Gradient]:
        # A rule may narrow a gradient's shape in a way that holds for this branch only.
        seeds = list(map(self._inside, grads))
        sources = [self.forward.inputs[i] for i in parameters]
        with self.as_default():
            found = backpropagate(self.forward.outputs[: len(seeds)], seeds, sources)
        return list(map(self._inside, found))

    def _inside(self, grad: Gradient) -> Gradient:
        if isinstance(grad, IndexedSlices):
            return IndexedSlices(*map(self._capture, parts(grad)))
        return None if grad is None else self._capture(grad)


def branch_gradient(
    op: Operation, definition: RunsOnce, grads: Sequence[Gradient], wanted: Sequence[bool]
) -> list[Gradient]:
    op.definition = definition.of([body.for_one_use() for body in definition._bodies])
    branches = [_BackwardBranch(op, body) for body in op.definition._bodies]
    places = [i for i in range(definition.selectors, len(op.inputs)) if wanted[i]]
    try:
        found = [x.gradients(grads, [i - definition.selectors for i in places]) for x in branches]
    finally:
        op.definition = definition.of(op.definition._bodies)  # It has gained results.

    is_sparse = {}
    for place, column in zip(places, zip(*found, strict=True), strict=True):
        if given := [grad for grad in column if grad is not None]:
            is_sparse[place] = all(isinstance(grad, IndexedSlices) for grad in given)
            for branch, grad in zip(branches, column, strict=True):
                with branch.as_default():
                    tensors = _returned(grad, given[0], op.inputs[place], is_sparse[place])
                branch.outputs += map(branch._capture, tensors)

    results: list[Gradient] = [None] * len(op.inputs)
    if is_sparse:
        operands = [*op.inputs[: definition.selectors], *close_over(branches)]
        outputs = iter(definition.of(branches).apply(*operands).outputs)
        for place, sparse in is_sparse.items():
            results[place] = values = next(outputs)
            if sparse:
                shape = sums.shape_of(op.inputs[place])
                results[place] = IndexedSlices(values, next(outputs), shape)
    return results


def _returned(
    grad: Gradient, model: Tensor | IndexedSlices, operand: Tensor, is_sparse: bool
) -> Sequence[Tensor]:
    if is_sparse and isinstance(model, IndexedSlices):
        return slice_parts(grad if isinstance(grad, IndexedSlices) else no_slices(operand, model))
    return [sums.zeros_for(operand, model.dtype) if grad is None else grad._as_tensor()]
