"""The ops that make a list, or work on one of its elements."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorspan._engine.graph.op import Gradient, Held, Host, PureHostOp
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array
from tensorspan._engine.ops.lists import element_shapes
from tensorspan._engine.ops.lists.elements import boxed
from tensorspan._engine.ops.lists.values import TensorList, list_in
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.dtypes import DType, as_dtype
from tensorspan.errors import require


class GivesScalar(PureHostOp):
    """Whatever it holds, a list is a scalar."""

    def infer(self, *operands: Spec) -> Shape | list[Shape]:
        return ()


def number(host: Host, operand: Held) -> int:
    require(operand.shape in ((), (1,)), "an index or a length must be a scalar")
    return int(host.read(operand).item())


def check_dtype(items: TensorList, element: Held) -> None:
    if element.dtype != items.dtype.numpy:
        require(False, f"the list holds {items.dtype.name}, not {as_dtype(element.dtype).name}")


@register
class TensorListReserve(GivesScalar):
    signature = "element_shape: shape_type=index, num_elements: int32 -> handle: variant"
    differentiable = False
    element_dtype: DType

    def drive(self, host: Host, shape: Held, length: Held) -> Sequence[Held]:
        empty = TensorList(self.element_dtype, element_shapes.read(host, shape))
        return [boxed(host, empty.resized(number(host, length)))]


@register
class EmptyTensorList(GivesScalar):
    signature = "element_shape: shape_type=index, max_num_elements: int32 -> handle: variant"
    differentiable = False
    element_dtype: DType

    def drive(self, host: Host, shape: Held, _: Held) -> Sequence[Held]:
        return [boxed(host, TensorList(self.element_dtype, element_shapes.read(host, shape)))]


@register
class TensorListLength(GivesScalar):
    signature = "input_handle: variant -> length: int32"
    differentiable = False

    def drive(self, host: Host, handle: Held) -> Sequence[Held]:
        return [host.hold(np.array(list_in(host, handle).length, np.int32))]


@register
class TensorListElementShape(PureHostOp):
    signature = "input_handle: variant -> element_shape: shape_type=index"
    differentiable = False
    shape_type: DType

    def drive(self, host: Host, handle: Held) -> Sequence[Held]:
        shape = list_in(host, handle).element_shape
        sizes = -1 if shape is None else [-1 if size is None else size for size in shape]
        return [host.hold(np.array(sizes, self.shape_type.numpy))]


@register
class TensorListResize(GivesScalar):
    signature = "input_handle: variant, size: int32 -> output_handle: variant"

    def drive(self, host: Host, handle: Held, size: Held) -> Sequence[Held]:
        return [boxed(host, list_in(host, handle).resized(number(host, size)))]

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return as_long_as(op.inputs[0], grad)


@register
class TensorListGetItem(PureHostOp):
    inert_attributes = frozenset({"Tshape"})
    # Newer TensorFlows also take an int64 shape, by an attribute that older ones would refuse.
    signature = "input_handle: variant, index: int32, element_shape: int32 -> item: element_dtype"
    element_dtype: DType

    def infer(self, handle: Spec, index: Spec, shape: Spec) -> Shape:
        return element_shapes.decoded(shape)

    def drive(self, host: Host, handle: Held, index: Held, shape: Held) -> Sequence[Held]:
        items = list_in(host, handle, self.element_dtype)
        return [_element(host, items, number(host, index), shape)]

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        handle, index, _ = op.inputs
        return TensorListSetItem()(array.zeros_like(handle), index, grad)


@register
class TensorListSetItem(GivesScalar):
    signature = "input_handle: variant, index: int32, item: element_dtype -> output_handle: variant"
    resize_if_index_out_of_bounds: bool = False

    def drive(self, host: Host, handle: Held, index: Held, item: Held) -> Sequence[Held]:
        items, at = list_in(host, handle), number(host, index)
        check_dtype(items, item)
        if at < 0 or not self.resize_if_index_out_of_bounds:
            items.check_index(at)
        return [boxed(host, items.updated([(at, item)], max(items.length, at + 1)))]

    def gradient(self, op: Operation, grad: Tensor) -> Sequence[Gradient]:
        handle, index, item = op.inputs
        rest = TensorListSetItem()(grad, index, array.zeros_like(item))
        if self.resize_if_index_out_of_bounds:
            rest = as_long_as(handle, rest)
        own = TensorListGetItem(element_dtype=item.dtype)(grad, index, array.shape(item))
        return rest, None, own


@register
class TensorListPushBack(GivesScalar):
    signature = "input_handle: variant, tensor: element_dtype -> output_handle: variant"

    def drive(self, host: Host, handle: Held, item: Held) -> Sequence[Held]:
        items = list_in(host, handle)
        check_dtype(items, item)
        return [boxed(host, items.updated([(items.length, item)], items.length + 1))]

    def gradient(self, op: Operation, grad: Tensor) -> Sequence[Gradient]:
        item = op.inputs[1]
        return TensorListPopBack(element_dtype=item.dtype).apply(grad, array.shape(item)).outputs


@register
class TensorListPopBack(PureHostOp):
    signature = (
        "input_handle: variant, element_shape: int32 "
        "-> output_handle: variant, tensor: element_dtype"
    )
    element_dtype: DType

    def infer(self, handle: Spec, shape: Spec) -> list[Shape]:
        return [(), element_shapes.decoded(shape)]

    def drive(self, host: Host, handle: Held, shape: Held) -> Sequence[Held]:
        items = list_in(host, handle, self.element_dtype)
        require(items.length, "cannot pop from an empty list")
        last = items.length - 1
        return [boxed(host, items.resized(last)), _element(host, items, last, shape)]

    def gradient(self, op: Operation, rest: Tensor, last: Tensor) -> Tensor:
        return TensorListPushBack()(rest, last)


def _element(host: Host, items: TensorList, index: int, shape: Held) -> Held:
    is_set = items.find(index) is not None
    return items.get(host, index, None if is_set else element_shapes.read(host, shape))


def empty_list(dtype: DType, name: str | None = None) -> Tensor:
    """An empty list whose elements may have any shapes."""
    return EmptyTensorList(element_dtype=dtype)(element_shapes.encoded(None), -1, name=name)


def as_long_as(model: Tensor, items: Tensor) -> Tensor:
    return TensorListResize()(items, TensorListLength()(model))
