"""From the Python values that onnxruntime's callers use to those of a session, and back.

A sequence is a list of arrays, a map is a dict, and an optional without a value is None.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TypeProto

from tensorspan import dtypes
from tensorspan._engine.formats.onnx import Port, types
from tensorspan._engine.ops.lists.positional import list_of
from tensorspan._engine.ops.lists.values import TensorList
from tensorspan._engine.runtime.resident import Resident
from tensorspan.backend import shapes
from tensorspan.dtypes import DType, NDArray
from tensorspan.errors import InvalidTypeError, InvalidValueError, require
from tensorspan.onnx.ort_value import OrtValue


def feed_converter(name: str, declared: TypeProto) -> Callable[[Any], Resident]:
    """Return the function that checks a value for the input `name`, and converts it for a session.

    The type is read only once, since a language model is fed dozens of values for each token.
    """
    dtype, shape = types.dtype_and_shape(declared)

    def convert(value: Any) -> Resident:
        if isinstance(value, OrtValue):
            value = value._value
        if dtype is dtypes.variant:
            return _container(name, value, declared)
        fed = _tensor(name, value, dtype)
        # onnxruntime checks no shape for an input that is declared as a scalar.
        if shape and not shapes.compatible(fed.shape, shape):
            wanted = types.named_dims(declared)
            raise InvalidValueError(f"the input '{name}' takes {wanted}, not {list(fed.shape)}")
        return fed

    return convert


def _container(name: str, value: Any, declared: TypeProto) -> Resident:
    dtype: DType = dtypes.variant
    if declared.HasField("optional_type"):
        held, elements = declared.optional_type.elem_type, [] if value is None else [value]
    elif isinstance(value, list | tuple):
        held, elements = declared.sequence_type.elem_type, list(value)
        dtype, _ = types.dtype_and_shape(held)
        if held.HasField("tensor_type"):
            held = types.tensor_type(dtype)  # The elements of a sequence may have any shapes.
    else:
        kind = types.describe(declared)
        raise InvalidTypeError(f"the input '{name}', a {kind}, takes a list, not {value!r:.60}")
    box = np.empty((), object)
    box[()] = list_of(dtype, list(map(feed_converter(name, held), elements)))
    return Resident.on_host(box)


def _tensor(name: str, value: Any, dtype: DType) -> Resident:
    if isinstance(value, np.ndarray | Resident):
        is_text = dtype is dtypes.string and value.dtype.kind in "OSUT"
        if not is_text and value.dtype not in (dtype.numpy, dtype.numpy.newbyteorder()):
            raise InvalidTypeError(f"the input '{name}' takes {dtype.name}, not {value.dtype}")
        if isinstance(value, Resident):
            return value
    try:
        array = _encoded(value) if dtype is dtypes.string else np.asarray(value, dtype.numpy)
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidValueError(f"the input '{name}' takes {dtype.name}: {error}") from None
    return Resident.on_host(array)


def _encoded(value: Any) -> NDArray:
    texts = np.asarray(value, object)
    require(list not in map(type, texts.flat), "its rows have different lengths")
    encoded = [x if isinstance(x, bytes) else str(x).encode() for x in texts.flat]
    return np.array(encoded, object).reshape(texts.shape)


def from_result(value: Any, port: Port) -> Any:
    """Return a result as onnxruntime would: a scalar is an array, and strings are text.

    A tensor that the run has left on a device stays there.
    """
    if port.keys is not None:
        rows = np.atleast_2d(np.asarray(value))
        require(rows.shape[1:] == (len(port.keys),), "a ZipMap needs one column for each key")
        return [dict(zip(port.keys, row, strict=True)) for row in rows.tolist()]
    if isinstance(value, Resident) and value.dtype != object:
        return value
    return _on_host(value, port.type)


def _on_host(value: Any, declared: TypeProto) -> Any:
    array: NDArray = np.asarray(value, object if isinstance(value, bytes) else None)
    if array.dtype != object:
        return array
    items = None if array.shape else array.item()
    if not isinstance(items, TensorList):
        texts = [text.decode(errors="replace") for text in array.flat]
        return np.array(texts, object).reshape(array.shape)
    is_optional = declared.HasField("optional_type")
    held = (declared.optional_type if is_optional else declared.sequence_type).elem_type
    elements = [_on_host(items.find(i), held) for i in range(items.length)]
    return next(iter(elements), None) if is_optional else elements
