"""The several ways in which TensorFlow lets one argument be given."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tensorspan.errors import InvalidTypeError, require


def integers(value: Any, what: str) -> tuple[int, ...]:
    """An integer, or nested sequences of them, as a flat tuple."""
    try:
        return tuple(map(operator.index, np.array(value, object).flat))
    except TypeError:
        raise InvalidTypeError(f"{what} must be integers, but is {value!r}") from None


def repeated(value: Any, count: int, what: str) -> tuple[int, ...]:
    """`count` integers, from that many or from one."""
    numbers = integers(value, what)
    require(len(numbers) in (1, count), f"{what} must be 1 or {count} integers, but is {value}")
    return numbers * (count // len(numbers))


def per_axis(value: Any, data_format: str, what: str) -> tuple[int, ...]:
    """A number for each axis of `data_format`, where those of batch and channels default to 1."""
    numbers = integers(1 if value is None else value, what)
    if len(numbers) == len(data_format):
        return numbers
    spatial = iter(repeated(numbers, len(data_format) - 2, what))
    return tuple(1 if axis in "NC" else next(spatial) for axis in data_format)


def padding_attrs(padding: Any) -> dict[str, Any]:
    """The attributes for "SAME", "VALID", or a count before and after each axis."""
    require(padding is not None, "padding must be 'SAME', 'VALID' or a pair for each axis")
    if isinstance(padding, str | bytes):
        return {"padding": text(padding)}
    return {"padding": "EXPLICIT", "explicit_paddings": integers(padding, "padding")}


def text(value: str | bytes) -> str:
    """`Operation.get_attr` gives bytes, which scripts pass back."""
    return value.decode() if isinstance(value, bytes) else value
