"""The ops that turn a tensor into elements of a list, and elements into a tensor."""

from __future__ import annotations

from collections.abc import Sequence

from tensorspan._engine.graph.op import Gradient, Held, Host, PureHostOp
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array
from tensorspan._engine.ops.lists import element_shapes
from tensorspan._engine.ops.lists.element_ops import GivesScalar, as_long_as, check_dtype, number
from tensorspan._engine.ops.lists.elements import Rows, boxed
from tensorspan._engine.ops.lists.values import TensorList, list_in, pieces_of, rows_at, rows_of
from tensorspan._engine.ops.reduce import unsorted_segment_sum
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Dim, Shape
from tensorspan.backend.spec import Spec
from tensorspan.dtypes import DType, as_dtype
from tensorspan.errors import require


def numbers(host: Host, operand: Held) -> list[int]:
    return [int(x) for x in host.read(operand).flat]


def _new_list(host: Host, tensor: Held, shape: Held, length: int = 0) -> TensorList:
    return TensorList(as_dtype(tensor.dtype), element_shapes.read(host, shape), length)


def _with_rows(host: Host, items: TensorList, rows: Sequence[tuple[int, Rows]]) -> list[Held]:
    length = max([items.length, *(index + 1 for index, _ in rows)])
    return [boxed(host, items.updated(rows, length))]


def _stack_of(count: Dim, element: Spec) -> Shape:
    shape = element_shapes.decoded(element)
    return None if shape is None else (count, *shape)


def _row_shape(tensor: Tensor) -> Tensor:
    return array.shape(tensor)[1:]


@register
class TensorListFromTensor(GivesScalar):
    signature = "tensor: element_dtype, element_shape: shape_type=index -> output_handle: variant"

    def drive(self, host: Host, tensor: Held, shape: Held) -> Sequence[Held]:
        rows = list(enumerate(rows_of(tensor)))
        items = _new_list(host, tensor, shape)
        if not rows:
            items.element_shape = shapes.merge(items.element_shape, tensor.shape[1:])
        return _with_rows(host, items, rows)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return TensorListStack(element_dtype=op.inputs[0].dtype)(grad, _row_shape(op.inputs[0]))


@register
class TensorListStack(PureHostOp):
    signature = "input_handle: variant, element_shape: int32 -> tensor: element_dtype"
    element_dtype: DType
    num_elements: int = -1

    def infer(self, handle: Spec, shape: Spec) -> Shape:
        return _stack_of(self.num_elements if self.num_elements >= 0 else None, shape)

    def drive(self, host: Host, handle: Held, shape: Held) -> Sequence[Held]:
        items = list_in(host, handle, self.element_dtype)
        require(
            self.num_elements in (-1, items.length),
            f"it expects {self.num_elements} elements, but the list has {items.length}",
        )
        return [items.stacked(host, range(items.length), element_shapes.read(host, shape))]

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return TensorListFromTensor()(grad, element_shapes.encoded(None))


@register
class TensorListGather(PureHostOp):
    signature = (
        "input_handle: variant, indices: int32, element_shape: int32 -> values: element_dtype"
    )
    element_dtype: DType

    def infer(self, handle: Spec, indices: Spec, shape: Spec) -> Shape:
        return _stack_of(indices.with_rank(1, "the indices")[0], shape)

    def drive(self, host: Host, handle: Held, indices: Held, shape: Held) -> Sequence[Held]:
        items = list_in(host, handle, self.element_dtype)
        return [items.stacked(host, numbers(host, indices), element_shapes.read(host, shape))]

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        handle, indices, _ = op.inputs
        distinct, places = array.unique(indices)
        rows = unsorted_segment_sum(grad, places, array.size(distinct))
        return TensorListScatterIntoExistingList()(array.zeros_like(handle), rows, distinct)


@register
class TensorListScatter(GivesScalar):
    signature = (
        "tensor: element_dtype, indices: int32, element_shape: shape_type=index "
        "-> output_handle: variant"
    )

    def drive(
        self, host: Host, tensor: Held, indices: Held, shape: Held, *length: Held
    ) -> Sequence[Held]:
        rows = rows_at(tensor, numbers(host, indices))
        items = _new_list(host, tensor, shape)
        if length and (given := number(host, length[0])) >= 0:
            items = items.resized(given)
            for index, _ in rows:
                items.check_index(index)
        return _with_rows(host, items, rows)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        tensor, indices, *_ = op.inputs
        return TensorListGather(element_dtype=tensor.dtype)(grad, indices, _row_shape(tensor))


@register
class TensorListScatterV2(TensorListScatter):
    signature = TensorListScatter.signature.replace(" ->", ", num_elements: int32 ->")


@register
class TensorListScatterIntoExistingList(GivesScalar):
    signature = (
        "input_handle: variant, tensor: element_dtype, indices: int32 -> output_handle: variant"
    )

    def drive(self, host: Host, handle: Held, tensor: Held, indices: Held) -> Sequence[Held]:
        items = list_in(host, handle)
        check_dtype(items, tensor)
        return _with_rows(host, items, rows_at(tensor, numbers(host, indices)))

    def gradient(self, op: Operation, grad: Tensor) -> Sequence[Gradient]:
        handle, tensor, indices = op.inputs
        rest = TensorListScatterIntoExistingList()(grad, array.zeros_like(tensor), indices)
        own = TensorListGather(element_dtype=tensor.dtype)(grad, indices, _row_shape(tensor))
        return as_long_as(handle, rest), own


@register
class TensorListSplit(GivesScalar):
    signature = (
        "tensor: element_dtype, element_shape: shape_type=index, lengths: int64 "
        "-> output_handle: variant"
    )

    def drive(self, host: Host, tensor: Held, shape: Held, lengths: Held) -> Sequence[Held]:
        pieces = list(enumerate(pieces_of(tensor, numbers(host, lengths))))
        return _with_rows(host, _new_list(host, tensor, shape), pieces)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        tensor, _, lengths = op.inputs
        shape = array.concat([[-1], _row_shape(tensor)], 0)
        return TensorListConcatV2(element_dtype=tensor.dtype)(grad, shape, lengths)


@register
class TensorListConcatV2(PureHostOp):
    signature = (
        "input_handle: variant, element_shape: shape_type=index, leading_dims: int64 "
        "-> tensor: element_dtype, lengths: int64"
    )
    element_dtype: DType

    def infer(self, handle: Spec, shape: Spec, _: Spec) -> list[Shape]:
        element = element_shapes.decoded(shape)
        return [(None, *element[1:]) if element else None, (None,)]

    def drive(self, host: Host, handle: Held, shape: Held, lengths: Held) -> Sequence[Held]:
        items = list_in(host, handle, self.element_dtype)
        return items.concatenated(host, element_shapes.read(host, shape), numbers(host, lengths))

    def gradient(self, op: Operation, grad: Tensor, _: Tensor) -> Tensor:
        return TensorListSplit()(grad, element_shapes.encoded(None), op.outputs[1])
