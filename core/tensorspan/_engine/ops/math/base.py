"""The shape rules that elementwise ops share."""

from __future__ import annotations

from collections.abc import Sequence

from tensorspan._engine.graph.op import Gradient, Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import math
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.errors import NoGradientError


class Unary(Op):
    signature = "x: T=float -> y: T"

    def infer(self, x: Spec) -> Shape:
        return x.shape


class Binary(Op):
    """An op whose two operands broadcast against each other."""

    signature = "x: T=number, y: T -> z: T"

    def infer(self, x: Spec, y: Spec) -> Shape:
        return shapes.broadcast(x.dims, y.dims)

    def partials(self, x: Tensor, y: Tensor, z: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
        """The gradients of `x` and `y`, both still in the shape of the result `z`."""
        raise NoGradientError(f"{self.type_name} has no gradient")

    def gradient(self, op: Operation, grad: Tensor) -> Sequence[Gradient]:
        x, y = op.inputs
        for_x, for_y = self.partials(x, y, op.outputs[0], grad)
        if x is y:
            return for_x, for_y
        return math.unbroadcast(for_x, x, y.spec.shape), math.unbroadcast(for_y, y, x.spec.shape)


class UnaryGrad(Op):
    """The gradient of a unary op, from that op's result `y` and the result's gradient `dy`."""

    signature = "y: T=float, dy: T -> z: T"

    def infer(self, y: Spec, dy: Spec) -> Shape:
        return shapes.merge(y.shape, dy.shape)


def zero_where_unused(dy: Array, gradient: Array) -> Array:
    """As in TensorFlow, an infinite slope gives 0, not NaN, where no gradient arrives."""
    return p.select(p.equal(dy, 0), 0, gradient)
