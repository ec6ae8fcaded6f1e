"""`TensorArray`, as users see a list."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.scopes import control_dependencies, graph_for, name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.graph.tensor_shape import TensorShape, as_shape
from tensorspan._engine.ops import array, debug, math
from tensorspan._engine.ops.identity import identity, no_op
from tensorspan._engine.ops.lists import element_ops, tensor_ops
from tensorspan._engine.ops.lists.element_shapes import encoded
from tensorspan._engine.ops.sources import convert_to_tensor, static_value
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.dtypes import as_dtype
from tensorspan.errors import InvalidTypeError, require


class TensorArray:
    """A list of tensors of one dtype, which a `while_loop` can fill one element at a time.

    A write returns a new array and leaves this one as it is, so always keep the result.
    """

    def __init__(
        self,
        dtype: Any,
        size: Any = None,
        dynamic_size: bool | None = None,
        clear_after_read: bool | None = None,
        tensor_array_name: str | None = None,
        handle: None = None,
        flow: Tensor | None = None,
        infer_shape: bool = True,
        element_shape: Any = None,
        colocate_with_first_write_call: bool = True,
        name: str | None = None,
    ) -> None:
        """With `infer_shape`, all elements have one shape, which any write makes known."""
        require((size is None) != (flow is None), "a TensorArray needs either a size or a flow")
        self.dtype = as_dtype(dtype)
        self.dynamic_size = bool(dynamic_size)
        self.handle = None
        self._infer_shape = infer_shape
        # All versions share it, so that a write in a loop's body informs a read after the loop.
        self._shape: list[Shape] = [as_shape(element_shape)]
        self._length: int | None = None
        if flow is None:
            with name_scope(name, "TensorArray", [size]) as scope:
                size = _int32(size)
                reserve = element_ops.TensorListReserve(element_dtype=self.dtype)
                flow = reserve(encoded(self._shape[0]), size, name=scope)
            if not dynamic_size and (known := static_value(size)) is not None:
                self._length = int(known)
        self.flow = flow

    @property
    def element_shape(self) -> TensorShape:
        """What is known of the shape of the elements before a run."""
        return TensorShape(self._shape[0])

    def _with_flow(self, flow: Tensor, *others: TensorArray) -> TensorArray:
        """The same array at another version, which may also be a version of any of `others`."""
        version = copy.copy(self)
        version.flow = flow
        for other in others:
            if other.dtype is not self.dtype:
                raise InvalidTypeError(f"an array of {self.dtype.name} became {other.dtype.name}")
            if other._shape is not self._shape:
                version._shape = [shapes.common(version._shape[0], other._shape[0])]
            if other._length != self._length:
                version._length = None
        return version

    def identity(self) -> TensorArray:
        """Return an array with the same elements that obeys the current control dependencies."""
        return self._with_flow(identity(self.flow))

    def size(self, name: str | None = None) -> Tensor:
        """Return the number of elements, as a scalar tensor."""
        return element_ops.TensorListLength()(self.flow, name=name or "TensorArraySize")

    def read(self, index: Any, name: str | None = None) -> Tensor:
        """Return the element at `index`."""
        with name_scope(name, "TensorArrayRead", [self.flow]) as scope:
            get = element_ops.TensorListGetItem(element_dtype=self.dtype)
            return get(self.flow, _int32(index), encoded(self._shape[0]), name=scope)

    def write(self, index: Any, value: Any, name: str | None = None) -> TensorArray:
        """Return an array in which the element at `index` is `value`."""
        with name_scope(name, "TensorArrayWrite", [self.flow]) as scope:
            value = self._converted(value)
            self._learn(value.spec.shape)
            put = element_ops.TensorListSetItem(resize_if_index_out_of_bounds=self.dynamic_size)
            return self._with_flow(put(self.flow, _int32(index), value, name=scope))

    def stack(self, name: str | None = None) -> Tensor:
        """Return all the elements, stacked along a new first axis."""
        with name_scope(name, "TensorArrayStack", [self.flow]) as scope:
            count = -1 if self._length is None else self._length
            stack = tensor_ops.TensorListStack(element_dtype=self.dtype, num_elements=count)
            return stack(self.flow, encoded(self._shape[0]), name=scope)

    def gather(self, indices: Any, name: str | None = None) -> Tensor:
        """Return the elements at `indices`, stacked along a new first axis."""
        with name_scope(name, "TensorArrayGather", [self.flow]) as scope:
            gather = tensor_ops.TensorListGather(element_dtype=self.dtype)
            return gather(self.flow, _int32(indices), encoded(self._shape[0]), name=scope)

    def concat(self, name: str | None = None) -> Tensor:
        """Return all the elements, joined end to end along their first axis."""
        with name_scope(name, "TensorArrayConcat", [self.flow]) as scope:
            concat = tensor_ops.TensorListConcatV2(element_dtype=self.dtype)
            shape = self._shape[0]
            joined = concat(self.flow, encoded(shape), np.zeros(0, np.int64), name=scope)
            if shape:
                joined.set_shape([shapes.product([self._length, shape[0]]), *shape[1:]])
            return joined

    def unstack(self, value: Any, name: str | None = None) -> TensorArray:
        """Return an array in which element i is row i of `value`."""
        with name_scope(name, "TensorArrayUnstack", [self.flow]) as scope:
            value = self._converted(value)
            return self.scatter(array.range(array.shape(value)[0]), value, scope)

    def scatter(self, indices: Any, value: Any, name: str | None = None) -> TensorArray:
        """Return an array in which element `indices[i]` is row i of `value`."""
        with name_scope(name, "TensorArrayScatter", [self.flow]) as scope:
            value, indices = self._converted(value), _int32(indices)
            require(value.spec.shape != (), "a scalar has no rows to write")
            self._learn(value.spec.shape and value.spec.shape[1:])
            scatter = tensor_ops.TensorListScatterIntoExistingList()
            return self._as_long(scatter(self.flow, value, indices, name=scope))

    def split(self, value: Any, lengths: Any, name: str | None = None) -> TensorArray:
        """Return an array whose elements are consecutive pieces of `value` with these `lengths`."""
        with name_scope(name, "TensorArraySplit", [self.flow]) as scope:
            value, known = self._converted(value), static_value(lengths)
            if value.spec.shape:
                distinct = set() if known is None else set(known.ravel().tolist())
                self._learn((distinct.pop() if len(distinct) == 1 else None, *value.spec.shape[1:]))
            lengths = math.cast(lengths, "int64")
            return self._as_long(
                tensor_ops.TensorListSplit()(value, encoded(None), lengths, name=scope)
            )

    def close(self, name: str | None = None) -> Operation:
        """Does nothing: an array's memory is freed when its last reader has run."""
        with graph_for([self.flow]).as_default():
            return no_op(name)

    def _as_long(self, flow: Tensor) -> TensorArray:
        """The next version, after an op that would let any list change its length."""
        if self.dynamic_size:
            return self._with_flow(flow)
        sizes = self.size(), self._with_flow(flow).size()
        problem = ["a TensorArray without dynamic_size cannot change its size:", *sizes]
        with control_dependencies([debug.Assert(math.equal(*sizes), problem)]):
            return self._with_flow(identity(flow))

    def _converted(self, value: Any) -> Tensor:
        return convert_to_tensor(value, self.dtype, "value")

    def _learn(self, shape: Shape) -> None:
        require(
            shapes.compatible(self._shape[0], shape),
            f"the TensorArray holds elements of shape {shapes.show(self._shape[0])}, not "
            f"{shapes.show(shape)}; for elements of several shapes, pass infer_shape=False",
        )
        if self._infer_shape:
            self._shape[0] = shapes.merge(self._shape[0], shape)


def _int32(value: Any) -> Tensor:
    tensor = convert_to_tensor(value, preferred_dtype="int32")
    return math.cast(tensor, "int32") if tensor.dtype.is_integer else tensor
