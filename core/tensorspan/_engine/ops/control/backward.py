"""The function in which the gradient of a body is built."""

from __future__ import annotations

from collections.abc import Sequence

from tensorspan import dtypes
from tensorspan._engine.graph import limits
from tensorspan._engine.graph.function import Function
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.scopes import get_default_graph
from tensorspan._engine.graph.tensor import IndexedSlices, Tensor
from tensorspan._engine.ops import array, math
from tensorspan._engine.ops.autodiff import sums
from tensorspan._engine.ops.control.functional import While
from tensorspan._engine.ops.identity import Identity
from tensorspan._engine.ops.sources import Const, constant


class Backward(Function):
    """Gradient rules use tensors of the `forward` body as if they were here.

    Those are never computed again, as they may be random or come from a variable that has changed.
    The forward op is extended to keep them, and pruning undoes that for runs with no gradient.
    """

    def __init__(self, op: Operation, forward: Function) -> None:
        super().__init__(f"{forward.name}_grad", get_default_graph())
        what = "the depth of the branches and loops that a gradient passes through"
        limits.check(self.depth, limits.GRADIENT_DEPTH, what)
        self.inherit_scope()
        self.op = op
        self.forward = forward
        self.positions = {parameter: i for i, parameter in enumerate(forward.inputs)}
        self._recalled: dict[Tensor, Tensor] = {}

    def recall(self, tensor: Tensor) -> Tensor:
        """The value that a tensor of `forward` had."""
        raise NotImplementedError

    def _capture(self, tensor: Tensor) -> Tensor:
        if tensor.graph is not self.forward:
            return super()._capture(tensor)
        if tensor.dtype is dtypes.resource:
            tensor = _passed_from(tensor)
        if tensor not in self._recalled:
            with self.as_default(), self.control_dependencies(None):
                if isinstance(tensor.op.definition, Const):
                    value = tensor.op.definition(name="constant")
                elif tensor.spec.is_known:
                    value = constant(tensor.spec.value())
                else:
                    value = self.recall(tensor)
            value.set_shape(tensor.spec.shape)
            self._recalled[tensor] = value
        return self._recalled[tensor]


def _passed_from(tensor: Tensor) -> Tensor:
    """The first tensor of the same graph that is sure to have the same value."""
    while True:
        definition, index = tensor.op.definition, tensor.value_index
        is_passed = type(definition) is Identity or (
            isinstance(definition, While) and is_invariant(definition.body, index)
        )
        if not is_passed:
            return tensor
        tensor = tensor.op.inputs[index]


def is_invariant(body: Function, index: int) -> bool:
    return _passed_from(body.outputs[index]) is body.inputs[index]


def no_slices(operand: Tensor, like: IndexedSlices) -> IndexedSlices:
    """A gradient for `operand` that has no rows."""
    shape = sums.shape_of(operand)
    values = array.zeros(array.concat([[0], shape[1:]], 0), like.dtype)
    return IndexedSlices(values, array.zeros([0], dtypes.int64), shape)


def slice_parts(slices: IndexedSlices) -> Sequence[Tensor]:
    """The values, and the indices in the one dtype that suits all."""
    return slices.values, math.cast(slices.indices, dtypes.int64)
