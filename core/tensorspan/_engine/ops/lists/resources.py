"""TensorFlow 1's stacks and tensor arrays: host objects that last for one run and change in place.

Only files hold these ops. Control edges order those of a stack, and a `flow` those of an array.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from tensorspan._engine.graph.op import Held, Host, HostOp, PureHostOp
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.lists.element_ops import GivesScalar, check_dtype, number
from tensorspan._engine.ops.lists.elements import boxed, unboxed
from tensorspan._engine.ops.lists.tensor_ops import numbers
from tensorspan._engine.ops.lists.values import Element, TensorList, pieces_of, rows_at
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.dtypes import DType
from tensorspan.errors import InvalidValueError, NoGradientError, require

_Resource = TypeVar("_Resource")
gradient_source: ContextVar[str] = ContextVar("gradient_source", default="")
"""Names the current call of `gradients`, which has a gradient array of its own for each array."""


def _behind(host: Host, handle: Held, kind: type[_Resource]) -> _Resource:
    resource = unboxed(host, handle) if handle.dtype == object else None
    if not isinstance(resource, kind):
        raise InvalidValueError("its handle is for another kind of resource")
    return resource


@register
class StackV2(GivesScalar):
    signature = "max_size: int32 -> handle: resource"
    elem_type: DType
    stack_name: str = ""

    def drive(self, host: Host, _: Held) -> Sequence[Held]:
        return [boxed(host, [])]


@register
class StackPushV2(PureHostOp):
    inert_attributes = frozenset({"swap_memory"})
    signature = "handle: resource, elem: T -> T"

    def infer(self, handle: Spec, element: Spec) -> Shape:
        return element.shape

    def drive(self, host: Host, handle: Held, element: Held) -> Sequence[Held]:
        _behind(host, handle, list).append(element)
        return [element]


@register
class StackPopV2(PureHostOp):
    signature = "handle: resource -> elem: elem_type"
    elem_type: DType

    def drive(self, host: Host, handle: Held) -> Sequence[Held]:
        stack = _behind(host, handle, list)
        require(stack, "cannot pop from an empty stack")
        require(stack[-1].dtype == self.elem_type.numpy, "the stack holds another dtype")
        return [stack.pop()]


@register
class StackCloseV2(PureHostOp):
    signature = "handle: resource ->"

    def drive(self, host: Host, handle: Held) -> Sequence[Held]:
        return []


@dataclass
class _Array:
    items: TensorList
    grows: bool = False
    reads_once: bool = False
    forward: _Array | None = None
    """For a gradient, whose writes add up, the array that it is the gradient of."""
    gradients: dict[str, _Array] = field(default_factory=dict)
    taken: set[int] = field(default_factory=set)

    def current(self) -> TensorList:
        if self.forward is None:
            return self.items
        model = self.forward.current()
        return replace(self.items, length=model.length, like=model.zeros().like)

    def take(self, indices: Sequence[int], dtype: DType) -> TensorList:
        require(dtype is self.items.dtype, f"the array holds {self.items.dtype.name}")
        for index in indices if self.reads_once else ():
            require(
                index not in self.taken,
                f"cannot read index {index} twice; make the array with clear_after_read=False",
            )
            self.taken.add(index)
        return self.current()

    def write(self, host: Host, value: Held, entries: Sequence[tuple[int, Element]]) -> None:
        items = self.current()
        check_dtype(items, value)
        for index, _ in entries:
            if index < 0 or not self.grows:
                items.check_index(index)
            require(self.forward or items.find(index) is None, f"index {index} is written twice")
        self.items = items.added(host, entries, max([items.length, *(i + 1 for i, _ in entries)]))


@register
class TensorArrayV3(PureHostOp):
    inert_attributes = frozenset({"tensor_array_name"})
    signature = "size: int32 -> handle: resource, flow: float32"
    differentiable = False
    dtype: DType
    element_shape: Shape = None
    dynamic_size: bool = False
    clear_after_read: bool = True
    identical_element_shapes: bool = False

    def infer(self, size: Spec) -> list[Shape]:
        return [(2,), ()]

    def drive(self, host: Host, size: Held) -> Sequence[Held]:
        items = TensorList(self.dtype, self.element_shape).resized(number(host, size))
        array = _Array(items, self.dynamic_size, self.clear_after_read)
        return [boxed(host, array), host.hold(np.zeros((), np.float32))]


@register
class TensorArrayGradV3(PureHostOp):
    signature = "handle: resource, flow_in: float32 -> grad_handle: resource, flow_out: float32"
    source: str

    def infer(self, handle: Spec, flow: Spec) -> list[Shape]:
        return [(2,), ()]

    def drive(self, host: Host, handle: Held, flow: Held) -> Sequence[Held]:
        array = _behind(host, handle, _Array)
        if self.source not in array.gradients:
            array.gradients[self.source] = _Array(array.current().zeros(), forward=array)
        return [boxed(host, array.gradients[self.source]), flow]


def _gradient_array(op: Operation, flow: Tensor) -> Sequence[Tensor]:
    """Return the handle and flow of the array in which the gradients of `op`'s array add up."""
    if not gradient_source.get():
        raise NoGradientError("for an imported TensorArray, call gradients outside any body")
    return TensorArrayGradV3(source=gradient_source.get()).apply(op.inputs[0], flow).outputs


def _gradient_of_write(op: Operation, flow: Tensor, read: type[HostOp]) -> list[Tensor | None]:
    handle, ready = _gradient_array(op, flow)
    return [None, None, read(dtype=op.inputs[2].dtype)(handle, op.inputs[1], ready), flow]


def _gradient_of_read(op: Operation, grad: Tensor, write: HostOp) -> list[Tensor | None]:
    handle, ready = _gradient_array(op, op.inputs[2])
    return [None, None, write(handle, op.inputs[1], grad, ready)]


@register
class TensorArrayWriteV3(GivesScalar):
    signature = "handle: resource, index: int32, value: T, flow_in: float32 -> flow_out: float32"

    def entries(self, host: Host, index: Held, value: Held) -> Sequence[tuple[int, Element]]:
        return [(number(host, index), value)]

    def drive(self, host: Host, handle: Held, at: Held, value: Held, flow: Held) -> Sequence[Held]:
        _behind(host, handle, _Array).write(host, value, self.entries(host, at, value))
        return [flow]

    def gradient(self, op: Operation, flow: Tensor) -> list[Tensor | None]:
        return _gradient_of_write(op, flow, TensorArrayReadV3)


@register
class TensorArrayScatterV3(TensorArrayWriteV3):
    signature = TensorArrayWriteV3.signature.replace("index", "indices")

    def entries(self, host: Host, index: Held, value: Held) -> Sequence[tuple[int, Element]]:
        return rows_at(value, numbers(host, index))

    def gradient(self, op: Operation, flow: Tensor) -> list[Tensor | None]:
        return _gradient_of_write(op, flow, TensorArrayGatherV3)


@register
class TensorArraySplitV3(GivesScalar):
    signature = "handle: resource, value: T, lengths: int64, flow_in: float32 -> flow_out: float32"

    def drive(
        self, host: Host, handle: Held, value: Held, lengths: Held, flow: Held
    ) -> Sequence[Held]:
        pieces = list(enumerate(pieces_of(value, numbers(host, lengths))))
        _behind(host, handle, _Array).write(host, value, pieces)
        return [flow]


@register
class TensorArrayReadV3(PureHostOp):
    signature = "handle: resource, index: int32, flow_in: float32 -> value: dtype"
    dtype: DType

    def drive(self, host: Host, handle: Held, index: Held, _: Held) -> Sequence[Held]:
        at = number(host, index)
        return [_behind(host, handle, _Array).take([at], self.dtype).get(host, at)]

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        return _gradient_of_read(op, grad, TensorArrayWriteV3())


@register
class TensorArrayGatherV3(PureHostOp):
    signature = "handle: resource, indices: int32, flow_in: float32 -> value: dtype"
    dtype: DType
    element_shape: Shape = None

    def infer(self, handle: Spec, indices: Spec, flow: Spec) -> Shape:
        count = indices.with_rank(1, "the indices")
        return None if self.element_shape is None else count + self.element_shape

    def drive(self, host: Host, handle: Held, indices: Held, _: Held) -> Sequence[Held]:
        at = numbers(host, indices)
        items = _behind(host, handle, _Array).take(at, self.dtype)
        return [items.stacked(host, at, self.element_shape)]

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        return _gradient_of_read(op, grad, TensorArrayScatterV3())


@register
class TensorArrayConcatV3(PureHostOp):
    signature = "handle: resource, flow_in: float32 -> value: dtype, lengths: int64"
    dtype: DType
    element_shape_except0: Shape = None

    def infer(self, *_: Spec) -> list[Shape]:
        rest = self.element_shape_except0
        return [None if rest is None else (None, *rest), (None,)]

    def drive(self, host: Host, handle: Held, _: Held) -> Sequence[Held]:
        array = _behind(host, handle, _Array)
        items = array.take(range(array.current().length), self.dtype)
        return items.concatenated(host, self.infer()[0])


@register
class TensorArraySizeV3(GivesScalar):
    signature = "handle: resource, flow_in: float32 -> size: int32"
    differentiable = False

    def drive(self, host: Host, handle: Held, _: Held) -> Sequence[Held]:
        return [host.hold(np.array(_behind(host, handle, _Array).current().length, np.int32))]


@register
class TensorArrayCloseV3(StackCloseV2):
    pass
