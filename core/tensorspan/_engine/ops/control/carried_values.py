"""The values that pass into and out of bodies, each as the plain tensors that it is made of."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from tensorspan import dtypes
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.scopes import control_dependencies
from tensorspan._engine.graph.tensor import IndexedSlices, Tensor
from tensorspan._engine.ops import array
from tensorspan._engine.ops.lists import TensorArray
from tensorspan._engine.ops.sources import constant, convert_to_tensor
from tensorspan.errors import InvalidTypeError, require

Carried = Tensor | IndexedSlices | TensorArray | None


def carried(value: Any, preferred_dtype: Any = None) -> Carried:
    """An operation becomes a `True` that waits for it."""
    if isinstance(value, Operation):
        with control_dependencies([value]):
            return constant(True, name="control_dependency")
    if value is None or isinstance(value, IndexedSlices | TensorArray):
        return value
    return convert_to_tensor(value, preferred_dtype=preferred_dtype)


def parts(value: Carried) -> list[Tensor]:
    if isinstance(value, IndexedSlices):
        return [x for x in (value.values, value.indices, value.dense_shape) if x is not None]
    return [] if value is None else [value.flow if isinstance(value, TensorArray) else value]


def rebuilt(alternatives: Sequence[Carried], tensors: Iterator[Tensor]) -> Carried:
    """A value that may be any of `alternatives`, from the next of `tensors`."""
    first = alternatives[0]
    if isinstance(first, TensorArray):
        arrays = [x for x in alternatives if isinstance(x, TensorArray)]
        return first._with_flow(next(tensors), *arrays)
    if isinstance(first, IndexedSlices):
        return IndexedSlices(*(next(tensors) for _ in parts(first)))
    return None if first is None else next(tensors)


def require_same_kind(first: Carried, second: Carried, what: str) -> None:
    require(_kind(first) == _kind(second), f"{what} are {_kind(first)} and {_kind(second)}")


def _kind(value: Carried) -> str:
    if isinstance(value, Tensor):
        return value.dtype.name
    if isinstance(value, IndexedSlices):
        return f"IndexedSlices of {', '.join(x.dtype.name for x in parts(value))}"
    return "None" if value is None else f"a TensorArray of {value.dtype.name}"


def predicate(value: Any) -> Tensor:
    """A bool that is sure to be a scalar: `If` and `While` take any other as true unless empty."""
    tensor = convert_to_tensor(value, name="pred")
    if tensor.dtype is not dtypes.bool:
        raise InvalidTypeError(f"a predicate must be bool, but is {tensor.dtype.name}")
    require(not tensor.spec.shape, f"a predicate must be a scalar, but has shape {tensor.shape}")
    return tensor if tensor.spec.shape == () else array.reshape(tensor, [])
