"""From the Python values that onnxruntime's callers use to those of a session, and back.

A sequence is a list of arrays, and an optional without a value is None.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.formats.onnx import types
from tensorspan._engine.ops.lists.positional import list_of
from tensorspan._engine.ops.lists.values import TensorList
from tensorspan._engine.ops.sources import as_array
from tensorspan._engine.runtime.resident import Resident
from tensorspan.dtypes import DType, NDArray
from tensorspan.errors import InvalidTypeError

if TYPE_CHECKING:
    from onnx import TypeProto


def to_feed(value: Any, declared: TypeProto) -> Any:
    """Return what a session is fed for a value of this type."""
    return value if declared.HasField("tensor_type") else _resident(value, declared)


def _resident(value: Any, declared: TypeProto) -> Resident:
    if declared.HasField("tensor_type"):
        return Resident.on_host(as_array(value, types.dtype_and_shape(declared)[0]))
    dtype: DType = dtypes.variant
    if declared.HasField("optional_type"):
        held, elements = declared.optional_type.elem_type, [] if value is None else [value]
    elif isinstance(value, list | tuple):
        held, elements = declared.sequence_type.elem_type, list(value)
        dtype, _ = types.dtype_and_shape(held)
    else:
        raise InvalidTypeError(f"a {types.describe(declared)} is fed as a list, not {value!r:.60}")
    box = np.empty((), object)
    box[()] = list_of(dtype, [_resident(element, held) for element in elements])
    return Resident.on_host(box)


def from_result(value: Any, declared: TypeProto) -> Any:
    """Return a result as onnxruntime would: a scalar is an array, and strings are text."""
    array: NDArray = np.asarray(value, object if isinstance(value, bytes) else None)
    if array.dtype != object:
        return array
    items = None if array.shape else array.item()
    if not isinstance(items, TensorList):
        return np.array([text.decode() for text in array.flat], object).reshape(array.shape)
    is_optional = declared.HasField("optional_type")
    held = (declared.optional_type if is_optional else declared.sequence_type).elem_type
    elements = [from_result(items.find(i), held) for i in range(items.length)]
    return next(iter(elements), None) if is_optional else elements
