"""Moves between [batch, length, heads * depth] and attention's [batch, heads, length, depth].

Many of ONNX's ops take either form, and only a plan may know which one they were given.
"""

from __future__ import annotations

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.errors import require


@register
class SplitHeads(Op):
    """The input as [batch, heads, length, depth]. One of rank 4 is taken to be so already."""

    signature = "input: T, heads: Tidx=index -> T"

    def infer(self, x: Spec, heads: Spec) -> Shape:
        if x.shape is None or x.rank == 4:
            return x.with_rank(4, "the input")
        (batch, length, width), (count,) = x.with_rank(3, "the input"), heads.peek()
        require(count is None or count > 0, "an input of rank 3 needs a number of heads")
        if count is None or width is None:
            return batch, count, length, None
        require(width % count == 0, f"a width of {width} cannot be split into {count} heads")
        return batch, count, length, width // count

    def lower(self, x: Array, heads: Array) -> Array:
        if x.rank == 4:
            return x
        (batch, length, width), count = x.shape, heads.item()
        return x.reshape([batch, length, count, width // count]).transpose([0, 2, 1, 3])

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return JoinHeads()(grad, op.inputs[0])


@register
class JoinHeads(Op):
    """Undoes `SplitHeads`: the heads are joined, unless `like` has rank 4."""

    signature = "input: T, like: Tlike -> T"

    def infer(self, x: Spec, like: Spec) -> Shape:
        batch, heads, length, depth = dims = x.with_rank(4, "the input")
        return dims if like.rank == 4 else (batch, length, shapes.product([heads, depth]))

    def lower(self, x: Array, like: Array) -> Array:
        if like.rank == 4:
            return x
        batch, heads, length, depth = x.shape
        return x.transpose([0, 2, 1, 3]).reshape([batch, length, heads * depth])

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return SplitHeads()(grad, array.shape(op.inputs[0])[1])
