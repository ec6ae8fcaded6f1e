"""The gradient of a branch or a call: the same choice again, among the bodies' gradients."""

from __future__ import annotations

from collections.abc import Sequence

from tensorspan import dtypes
from tensorspan.dtypes import DType
from tensorspan.errors import NoGradientError
from tensorspan.graph.function import Function, close_over
from tensorspan.graph.op import Gradient
from tensorspan.graph.operation import Operation
from tensorspan.graph.tensor import IndexedSlices, Tensor
from tensorspan.ops import array
from tensorspan.ops.autodiff import sums
from tensorspan.ops.autodiff.backprop import backpropagate
from tensorspan.ops.control.backward import Backward, no_slices, slice_parts
from tensorspan.ops.control.functional import RunsOnce
from tensorspan.ops.lists.single import empty_list


class _BackwardBranch(Backward):
    def recall(self, tensor: Tensor) -> Tensor:
        op, forward = self.op, self.forward
        if tensor in forward.inputs:
            return self.capture(op.inputs[forward.inputs.index(tensor) - len(forward.inputs)])
        if tensor.dtype is dtypes.resource:
            raise NoGradientError(f"{tensor.op.label} makes a handle inside {op.label}")
        if tensor not in forward.outputs:
            assert isinstance(op.definition, RunsOnce)
            for body in op.definition.bodies:
                body.outputs.append(tensor if body is forward else _filler(body, tensor.dtype))
            op.definition = op.definition.of(op.definition.bodies)
            op.add_output(tensor.dtype, None)
        return self.capture(op.outputs[forward.outputs.index(tensor)])


def _filler(body: Function, dtype: DType) -> Tensor:
    """What a branch gives for a value that only another one has."""
    with body.as_default():
        return empty_list(dtypes.float32) if dtype is dtypes.variant else array.zeros([], dtype)


def branch_gradient(
    op: Operation, definition: RunsOnce, grads: Sequence[Gradient], wanted: Sequence[bool]
) -> list[Gradient]:
    op.definition = definition.of([body.for_one_use() for body in definition.bodies])
    branches = [_BackwardBranch(op, body) for body in op.definition.bodies]
    places = [i for i in range(definition.selectors, len(op.inputs)) if wanted[i]]
    found = []
    for branch in branches:
        sources = [branch.forward.inputs[i - definition.selectors] for i in places]
        with branch.as_default():
            seeds = [_inside(branch, grad) for grad in grads]
            found.append(backpropagate(branch.forward.outputs[: len(seeds)], seeds, sources))

    is_sparse = {}
    for place, column in zip(places, zip(*found, strict=True), strict=True):
        if given := [grad for grad in column if grad is not None]:
            is_sparse[place] = all(isinstance(grad, IndexedSlices) for grad in given)
            for branch, grad in zip(branches, column, strict=True):
                with branch.as_default():
                    tensors = _returned(grad, given[0], op.inputs[place], is_sparse[place])
                branch.outputs += map(branch.capture, tensors)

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


def _inside(branch: Function, grad: Gradient) -> Gradient:
    """A rule may narrow the shape of a gradient in a way that holds for one branch only."""
    return branch.capture(grad) if isinstance(grad, Tensor) else grad


def _returned(
    grad: Gradient, model: Tensor | IndexedSlices, operand: Tensor, is_sparse: bool
) -> Sequence[Tensor]:
    if is_sparse and isinstance(model, IndexedSlices):
        return slice_parts(grad if isinstance(grad, IndexedSlices) else no_slices(operand, model))
    return [sums.zeros_for(operand, model.dtype) if grad is None else grad.as_tensor()]
