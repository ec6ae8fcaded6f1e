"""Checking and converting what a run is fed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph import limits
from tensorspan._engine.graph.tensor import IndexedSlices, Tensor, TensorLike
from tensorspan._engine.ops.sources import as_array, with_exact_integers
from tensorspan._engine.runtime.resident import Resident
from tensorspan.backend import shapes
from tensorspan.dtypes import NDArray, is_numeric
from tensorspan.errors import InvalidTypeError, InvalidValueError


def is_nested(feed_dict: Mapping[Any, Any]) -> bool:
    """Whether any key stands for several tensors."""
    return any(isinstance(key, tuple | IndexedSlices) for key in feed_dict)


def flat_feeds(feed_dict: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """`feed_dict` with tuples of tensors, such as an RNN's state, taken apart."""
    return dict(pair for item in feed_dict.items() for pair in _pairs(*item))


def _pairs(key: Any, value: Any, depth: int = 0) -> Iterator[tuple[Any, Any]]:
    if isinstance(key, IndexedSlices):
        yield from zip((key.values, key.indices), value, strict=False)
    elif isinstance(key, tuple):
        if not hasattr(value, "__len__") or len(key) != len(value):
            raise InvalidValueError(f"cannot feed {value!r:.60} to {len(key)} tensors")
        for pair in zip(key, value, strict=True):
            yield from _pairs(*pair, limits.deeper(depth))
    else:
        yield key, value


def fed_value(tensor: Tensor, value: Any) -> Resident:
    """What a run is given for `tensor`, once `value` is converted and its shape is checked."""
    spec = tensor.spec
    dtype = spec.dtype
    if type(value) is np.ndarray and value.dtype is dtype and dtype.kind not in "bO":
        value = Resident(dtype, value.shape, value, {})
    elif type(value) is float and dtype.char in "efd":
        value = Resident(dtype, (), np.array(value, dtype), {})
    elif not isinstance(value, Resident):
        value = Resident.on_host(_converted(tensor, value))
    elif value.dtype != dtype:
        raise InvalidTypeError(
            f"cannot feed a resident {value.dtype} to {tensor.op.label}, which is {spec.dtype}"
        )
    if value.shape != spec.shape and not shapes.compatible(value.shape, spec.shape):
        raise InvalidValueError(
            f"cannot feed a value of shape {shapes.show(value.shape)} to {tensor.op.label}, "
            f"which has shape {shapes.show(spec.shape)}"
        )
    return value  # type: ignore[no-any-return]


def _converted(tensor: Tensor, value: Any) -> NDArray:
    """`value` in the tensor's dtype. A conversion that would change an integer is refused."""

    def refusal(what: str) -> str:
        return f"cannot feed {what} to {tensor.op.label}, which is {tensor.dtype.name}"

    if isinstance(value, TensorLike):
        raise InvalidTypeError(refusal("a tensor") + "; feed its value")
    try:
        if tensor.dtype is dtypes.string or tensor.dtype.is_complex:
            return as_array(value, tensor.dtype)
        array = np.asarray(value)
        if tensor.dtype is dtypes.uint64:
            array = with_exact_integers(array, value)
        if array.dtype == object and all(x is not None for x in array.flat):
            array = np.asarray(array.tolist())
    except InvalidTypeError:
        raise InvalidTypeError(refusal(f"{value!r:.60}")) from None
    except ValueError:
        raise InvalidValueError(refusal("rows of different lengths")) from None
    if not is_numeric(array.dtype) or not is_numeric(tensor.spec.dtype):
        raise InvalidTypeError(refusal(f"{value!r:.60}"))
    if not tensor.dtype.is_integer and tensor.dtype not in dtypes.STORAGE_INTEGERS:
        return array.astype(tensor.spec.dtype, copy=False)
    with np.errstate(invalid="ignore"):
        converted = array.astype(tensor.spec.dtype, copy=False)
    if (changed := converted != array).any():
        raise InvalidTypeError(refusal(f"the {array.dtype} value {array[changed].flat[0]}"))
    return converted
