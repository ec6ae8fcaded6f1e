"""Changes of dtype."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.op import Gradient
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import IndexedSlices, Tensor
from tensorspan._engine.ops import math
from tensorspan._engine.ops.math import storage_types
from tensorspan._engine.ops.math.base import Unary
from tensorspan._engine.ops.sources import convert_to_tensor, holds_tensors
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import DType, NDArray, as_dtype, is_float, is_storage
from tensorspan.errors import NoGradientError, UnimplementedError

__all__ = ["cast", "saturate_cast", "to_double", "to_float", "to_int32", "to_int64"]


@register
class Cast(Unary):
    signature = "x: SrcT=castable_or_complex -> y: DstT=castable_or_complex"
    DstT: DType
    Truncate: bool = False

    def fold(self, x: NDArray) -> NDArray | None:
        if is_storage(x.dtype):
            return None
        if self.DstT.is_bool:
            return x.astype(bool)
        if is_float(x.dtype):
            return x if (np.abs(x.astype(float)) < self.DstT.max).all() else None
        # The known elements of a partly known shape are not wrapped.
        return None if x.dtype == object and self.DstT.size < 4 else x

    def lower(self, x: Array) -> Array:
        if self.Truncate and self.DstT.is_floating and self.DstT.size < x.dtype.itemsize:
            raise UnimplementedError("a cast always rounds; Truncate=True is not supported")
        return storage_types.converted(x, self.DstT)

    def gradient(self, op: Operation, grad: Tensor) -> Gradient:
        source = op.inputs[0].dtype
        if source.is_complex:
            raise NoGradientError("complex numbers have no gradients")
        return cast(grad, source) if source.is_floating and self.DstT.is_floating else None


@register
class RoundingCast(Cast):
    """A cast to a float storage type, with the choices that `storage_types.encoded` describes."""

    differentiable = False
    saturate: bool = True
    round_mode: str = "nearest"

    def lower(self, x: Array) -> Array:
        number = storage_types.decoded(x)
        return storage_types.encoded(number, self.DstT, self.saturate, self.round_mode)


def cast(x: Any, dtype: Any, name: str | None = None) -> Tensor:
    """Convert `x` to `dtype`.

    Floats become integers by rounding toward 0.

    Example:
        >>> ts.Session().run(ts.cast([1.8, -1.8], ts.int32)).tolist()
        [1, -1]
    """
    if isinstance(x, IndexedSlices):
        values = cast(x.values, dtype, name)
        return IndexedSlices(values, x.indices, x.dense_shape)  # type: ignore[return-value]
    dtype = as_dtype(dtype)
    with name_scope(name, "Cast", [x]) as scope:
        tensor = convert_to_tensor(x, name="x")
        return tensor if tensor.dtype is dtype else Cast(DstT=dtype)(tensor, name=scope)


def widened(x: Tensor) -> Tensor:
    """float16 or bfloat16 as float32, and any other tensor as it is.

    A function that is made of several ops starts with this and casts its result back. Otherwise a
    sum or a count on the way would overflow at 65,504, however small the result.
    """
    return cast(x, dtypes.float32) if x.dtype in dtypes.HALVES else x


def as_operands(x: Any, y: Any, names: Sequence[str] = "xy") -> tuple[Tensor, Tensor]:
    """Both as tensors. Plain data takes the dtype of the other operand."""
    if holds_tensors(y):
        y = convert_to_tensor(y, name=names[1])
        return convert_to_tensor(x, None if holds_tensors(x) else y.dtype, names[0]), y
    x = convert_to_tensor(x, name=names[0])
    return x, convert_to_tensor(y, x.dtype, names[1])


def saturate_cast(value: Any, dtype: Any, name: str | None = None) -> Tensor:
    """Convert `value` to `dtype`, after clamping it to the range that `dtype` can hold."""
    with name_scope(name, "saturate_cast", [value]) as scope:
        x, dtype = convert_to_tensor(value, name="value"), as_dtype(dtype)
        x = cast(x, dtypes.float32) if x.dtype.is_storage else x
        lowest = max(x.dtype.min, dtype.min, key=float)
        highest = min(x.dtype.max, dtype.max, key=float)
        x = math.maximum(x, _toward_zero(lowest, x.dtype))
        x = math.minimum(x, _toward_zero(highest, x.dtype))
        return cast(x, dtype, scope)


def _toward_zero(limit: Any, dtype: DType) -> Any:
    """The value of `dtype` that is nearest to `limit` without passing it."""
    exact = int(limit) if dtype.is_integer else float(limit)
    nearest = dtype.as_numpy_dtype(exact)
    passed = abs(int(nearest)) > abs(int(limit))
    return np.nextafter(nearest, dtype.as_numpy_dtype(0)) if passed else nearest


def to_float(x: Any, name: str | None = "ToFloat") -> Tensor:
    """Convert `x` to float32."""
    return cast(x, dtypes.float32, name)


def to_double(x: Any, name: str | None = "ToDouble") -> Tensor:
    """Convert `x` to float64."""
    return cast(x, dtypes.float64, name)


def to_int32(x: Any, name: str | None = "ToInt32") -> Tensor:
    """Convert `x` to int32. Floats are rounded toward 0."""
    return cast(x, dtypes.int32, name)


def to_int64(x: Any, name: str | None = "ToInt64") -> Tensor:
    """Convert `x` to int64. Floats are rounded toward 0."""
    return cast(x, dtypes.int64, name)
