"""TensorFlow 1's control flow nodes. Files hold them; the planner converts them before a run."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tensorspan._engine.graph.op import Gradient, Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.autodiff import sums
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.errors import NoGradientError


class Dataflow(Op):
    """An op that cannot run until the planner has converted it."""


class Switching(Dataflow):
    """Only one output has a value. An op that is given no value does not run, and gives none."""

    takes_raw_gradients = True

    def infer(self, data: Spec, pred: Spec) -> Shape:
        pred.with_rank(0, "the predicate")
        return data.shape

    def gradient(self, op: Operation, *grads: Gradient) -> Tensor:
        dtype = next(grad.dtype for grad in grads if grad is not None)
        sides = [
            sums.zeros_for(output, dtype) if grad is None else grad
            for output, grad in zip(op.outputs, grads, strict=True)
        ]
        switch = Switch() if isinstance(self, Switch) else self
        return Merge()(*(switch.apply(x, op.inputs[1]).outputs[i] for i, x in enumerate(sides)))


@register
class Switch(Switching):
    signature = "data: T, pred: bool -> output_false: T, output_true: T"


@register
class _SwitchN(Switching):
    signature = "data: T, output_index: int32 -> outputs: num_outs * T"
    num_outs: int


@register
class RefSwitch(Switch):
    signature = "data: &T, pred: bool -> output_false: &T, output_true: &T"


@register
class Merge(Dataflow):
    """Gives whichever input has a value, and that input's position."""

    signature = "inputs: N * T -> output: T, value_index: int32"

    def infer(self, *inputs: Spec) -> list[Shape]:
        # A loop's Merge is added before its back edge, which may bring any shape.
        if len(set(inputs)) < 2:
            return [None, ()]
        return [functools.reduce(shapes.common, (x.shape for x in inputs)), ()]

    def gradient(self, op: Operation, grad: Tensor, _: Tensor) -> Sequence[Gradient]:
        return _SwitchN(num_outs=len(op.inputs)).apply(grad, op.outputs[1]).outputs


@register
class RefMerge(Merge):
    signature = "inputs: N * &T -> output: &T, value_index: int32"


class _LoopEdge(Dataflow):
    signature = "data: T -> T"

    def infer(self, data: Spec) -> Shape:
        return data.shape

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        raise NoGradientError(
            "it is inside a loop of Switch/Merge nodes, so start from one of the loop's results"
        )


@register
class Enter(_LoopEdge):
    frame_name: str
    is_constant: bool = False
    parallel_iterations: int = 10


@register
class RefEnter(Enter):
    signature = "data: &T -> &T"


@register
class Exit(_LoopEdge):
    _leaves_loop = True


@register
class RefExit(Exit):
    signature = "data: &T -> &T"


@register
class NextIteration(_LoopEdge):
    _is_back_edge = True


@register
class RefNextIteration(NextIteration):
    signature = "data: &T -> &T"


@register
class LoopCond(Dataflow):
    signature = "input: bool -> bool"

    def infer(self, pred: Spec) -> Shape:
        return pred.with_rank(0, "a loop's condition")


@register
class ControlTrigger(Dataflow):
    """Runs after its control inputs, even those that are on an untaken branch."""

    signature = "->"
