"""Ops that take a rectangular part of a tensor."""

from __future__ import annotations

import builtins
from typing import Any

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array
from tensorspan._engine.ops.array.operands import (
    concrete,
    counts,
    known_part,
    negated,
    none_below,
    rank_if_known,
    vector,
)
from tensorspan._engine.ops.array.strided import Strided
from tensorspan._engine.ops.checks import check
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Dim, Dims, Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray
from tensorspan.errors import require

__all__ = ["slice", "strided_slice"]


@register
class Slice(Op):
    signature = "input: T, begin: Index=index, size: Index -> T"

    def _box(self, x: Spec, begin: Spec, size: Spec) -> tuple[Dims, Dims]:
        """The start and length along each axis. Only a length of -1 needs its start known."""
        (rank,) = (
            shapes.merge(
                (rank_if_known(x),), begin.with_rank(1, "begin"), size.with_rank(1, "size")
            )
            or ()
        )
        asked = vector(size, "size", rank)
        starts: Dims = (None,) * len(asked) if begin.known is None else begin.peek()
        if any(n == -1 and start is None for n, start in zip(asked, starts, strict=True)):
            starts = vector(begin, "begin", len(asked))

        lengths: list[Dim] = []
        for axis, whole in enumerate(x.with_rank(len(asked), "the input")):
            start, length = starts[axis], asked[axis]
            least = 0 if length is None or length == -1 else length
            end = least if start is None else start + least
            require(
                none_below(0, (start, least)) and (whole is None or end <= whole),
                _outside(starts, asked, x.shape),
            )
            lengths.append(shapes.total([whole, negated(start)]) if length == -1 else length)
        return starts, tuple(lengths)

    def infer(self, x: Spec, begin: Spec, size: Spec) -> Shape:
        return self._box(x, begin, size)[1]

    def fold_specs(self, x: Spec, begin: Spec, size: Spec) -> NDArray | None:
        if x.known is None:
            return None
        spans = zip(begin.ints(), concrete(self.infer(x, begin, size)), strict=True)
        return known_part(x, tuple(builtins.slice(start, start + n) for start, n in spans))

    def lower(self, x: Array, begin: Array, size: Array) -> Array:
        starts, box = self._box(x, begin, size)
        dims, lengths, asked = x.shape, concrete(box), size.ints()
        spans = zip(starts, lengths, strict=True)
        x = x[tuple(builtins.slice(i, None if i is None else i + n) for i, n in spans)]
        for axis, length in enumerate(lengths):
            if starts[axis] is None:
                start, slack = begin[axis], dims[axis] - length
                holds = (start >= 0) & (start <= slack)
                check(holds, lambda at: _outside(at.tolist(), asked, dims), begin)
                x = p.gather(x, p.iota(length, start.dtype) + start, axis) if slack else x
        return x

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        x, begin, _ = op.inputs
        whole = array.shape(x, out_type=begin.dtype)
        slack = whole - array.shape(op.outputs[0], out_type=begin.dtype)
        if begin.spec.is_known:
            return array.pad(grad, array.stack([begin, slack - begin], axis=1))
        # Padding by `begin` would need a plan for each of its values. A slice's start does not.
        return slice(array.pad(grad, array.stack([slack, slack], axis=1)), slack - begin, whole)


def _outside(starts: Dims, lengths: Dims, shape: Shape) -> str:
    box = f"the slice of size {shapes.show(lengths)} at {shapes.show(starts)}"
    return f"{box} is not inside the shape {shapes.show(shape)}"


def slice(input_: Any, begin: Any, size: Any, name: str | None = None) -> Tensor:
    """Return the block of `input_` that starts at `begin` and has the shape `size`.

    A size of -1 takes the rest of its axis.
    """
    return Slice()(input_, begin, size, name=name)


@register
class StridedSlice(Strided):
    signature = "input: T, begin: Index=index, end: Index, strides: Index -> T"

    def infer(self, x: Spec, *bounds: Spec) -> Shape:
        return self.region(x.dims, *bounds).shape

    def fold_specs(self, x: Spec, *bounds: Spec) -> NDArray | None:
        if x.known is None:
            return None
        region = self.region(x.dims, *bounds)
        part = None if region.picks else known_part(x, region.key)
        return None if part is None else part.reshape(concrete(region.shape))

    def lower(self, x: Array, *bounds: Array) -> Array:
        return self.region(x.shape, *bounds).read(x, bounds[0])

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        x, *bounds = op.inputs
        shape = array.shape(x, out_type=bounds[0].dtype)
        return StridedSliceGrad(**self.attrs)(shape, *bounds, grad)


@register
class StridedSliceGrad(Strided):
    signature = "shape: Index=index, begin: Index, end: Index, strides: Index, dy: T -> T"

    def infer(self, shape: Spec, *others: Spec) -> Shape:
        return counts(shape, "the shape")

    def lower(self, shape: Array, begin: Array, end: Array, strides: Array, grad: Array) -> Array:
        region = self.region(shape.ints(), begin, end, strides)
        shapes.merge(region.shape, grad.shape)
        return region.spread(grad, begin)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        return [None, None, None, None, StridedSlice(**self.attrs)(grad, *op.inputs[1:4])]


def strided_slice(
    input_: Any,
    begin: Any,
    end: Any,
    strides: Any = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    var: Any = None,
    name: str | None = None,
) -> Tensor:
    """Return `input_[begin[0]:end[0]:strides[0], ...]`.

    Square brackets are the easier way. Bit i of each mask changes entry i. `begin_mask` and
    `end_mask` leave that bound open, `ellipsis_mask` makes the entry `...`, `new_axis_mask` makes
    it None, and `shrink_axis_mask` makes it the single index `begin[i]`.
    """
    op = StridedSlice(
        begin_mask=begin_mask,
        end_mask=end_mask,
        ellipsis_mask=ellipsis_mask,
        new_axis_mask=new_axis_mask,
        shrink_axis_mask=shrink_axis_mask,
    )
    with name_scope(name, "StridedSlice", [input_, begin, end, strides]) as scope:
        strides = array.ones_like(begin) if strides is None else strides
        return op(input_, begin, end, strides, name=scope)
