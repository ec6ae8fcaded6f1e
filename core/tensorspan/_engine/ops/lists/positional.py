"""Ops that use a list as Python does: a position may count from the end, and elements shift."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from tensorspan._engine.graph.op import Held, Host, Op, PureHostOp
from tensorspan._engine.graph.registry import register
from tensorspan._engine.ops.array.operands import along
from tensorspan._engine.ops.lists import element_shapes
from tensorspan._engine.ops.lists.element_ops import GivesScalar, check_dtype, number
from tensorspan._engine.ops.lists.elements import boxed, joined, zeros
from tensorspan._engine.ops.lists.tensor_ops import TensorListStack, numbers
from tensorspan._engine.ops.lists.values import TensorList, list_in
from tensorspan.backend import shapes
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import DType, as_dtype
from tensorspan.errors import require


def list_of(dtype: DType, elements: Sequence[Held]) -> TensorList:
    """Return a list of these elements, which may have any shapes."""
    return TensorList(dtype, None).updated(enumerate(elements), len(elements))


def _elements(host: Host, items: TensorList) -> list[Held]:
    return [items.get(host, i) for i in range(items.length)]


def _position(host: Host, operand: Held, length: int, may_be_end: bool = False) -> int:
    at = number(host, operand)
    is_inside = -length <= at < length + may_be_end
    require(is_inside, f"position {at} is outside a list of {length} elements")
    return at + length if at < 0 else at


@register
class ListAt(PureHostOp):
    """The element at a position."""

    signature = "list: variant, position: Tidx=index -> element_dtype"
    element_dtype: DType

    def drive(self, host: Host, handle: Held, position: Held) -> Sequence[Held]:
        items = list_in(host, handle, self.element_dtype)
        return [items.get(host, _position(host, position, items.length))]


@register
class ListInsert(GivesScalar):
    """The list with one more element, before the one at a position."""

    signature = "list: variant, element: T, position: Tidx=index -> variant"

    def drive(self, host: Host, handle: Held, element: Held, position: Held) -> Sequence[Held]:
        items = list_in(host, handle)
        check_dtype(items, element)
        elements = _elements(host, items)
        elements.insert(_position(host, position, items.length, may_be_end=True), element)
        return [boxed(host, list_of(items.dtype, elements))]


@register
class ListErase(GivesScalar):
    """The list without the element at a position."""

    signature = "list: variant, position: Tidx=index -> variant"

    def drive(self, host: Host, handle: Held, position: Held) -> Sequence[Held]:
        items = list_in(host, handle)
        elements = _elements(host, items)
        del elements[_position(host, position, items.length)]
        return [boxed(host, list_of(items.dtype, elements))]


@register
class ListJoin(PureHostOp):
    """The elements joined along `axis`, which is a new axis if `stacks`."""

    signature = "list: variant -> element_dtype"
    element_dtype: DType
    axis: int
    stacks: bool

    def drive(self, host: Host, handle: Held) -> Sequence[Held]:
        parts = _elements(host, list_in(host, handle, self.element_dtype))
        require(parts, "an empty list cannot be joined")
        axis = shapes.normalize_axis(self.axis, len(parts[0].shape) + self.stacks)
        require(len({len(x.shape) for x in parts}) == 1, "the elements must have the same rank")
        return [joined(host, parts, self.stacks, axis)]


@register
class ListStackOrEmpty(TensorListStack):
    """A `TensorListStack` that, for an empty list, takes each unknown size to be 0."""

    def drive(self, host: Host, handle: Held, shape: Held) -> Sequence[Held]:
        if list_in(host, handle).length:
            return super().drive(host, handle, shape)
        sizes = (size or 0 for size in element_shapes.read(host, shape) or ())
        return [zeros(host, self.element_dtype, (0, *sizes))]


class _CutAlong(Op):
    signature = "input: T, lengths: int64 -> count * T"
    axis: int
    count: int
    keeps_axis: bool

    def lower(self, x: Array, lengths: Array) -> list[Array]:
        edges = pairwise(accumulate(lengths.ints(), initial=0))
        return [x[along(self.axis, slice(i, j) if self.keeps_axis else i)] for i, j in edges]


@register
class ListFromPieces(GivesScalar):
    """A tensor cut along `axis`. `lengths` lists the pieces, or is the scalar length of each.

    Without `keeps_axis`, the pieces must have length 1, and lose that axis.
    """

    signature = "input: T, lengths: Tlen=index -> variant"
    axis: int
    keeps_axis: bool

    def drive(self, host: Host, x: Held, asked: Held) -> Sequence[Held]:
        axis = shapes.normalize_axis(self.axis, len(x.shape))
        size, lengths = x.shape[axis], numbers(host, asked)
        if not asked.shape:
            require(lengths[0] > 0, f"the pieces cannot have length {lengths[0]}")
            lengths = [min(lengths[0], size - start) for start in range(0, size, lengths[0])]
        fits = sum(lengths) == size and min(lengths, default=0) >= 0
        require(fits, f"cannot split a size of {size} into {lengths}")
        cut = _CutAlong(axis=axis, count=len(lengths), keeps_axis=self.keeps_axis)
        pieces = host.apply(cut, x, host.hold(np.array(lengths, np.int64))) if lengths else []
        return [boxed(host, list_of(as_dtype(x.dtype), pieces))]
