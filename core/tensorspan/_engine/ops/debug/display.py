"""Tensors as short text, in the forms that TensorFlow prints."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tensorspan.dtypes import NDArray


def _element(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(int(value) if value.dtype == bool else value).removesuffix(".0")


def shown_count(summarize: int, size: int) -> int:
    return size if summarize < 0 else min(summarize, size)


def beginning(elements: NDArray, shape: Sequence[int]) -> str:
    """The first `elements` of a tensor of this shape: `[[1 2][3...]...]`."""
    if len(shape) < 2 or 0 in shape:
        text = " ".join(map(_element, elements))
    else:
        row = math.prod(shape[1:])
        starts = range(0, len(elements), row)
        text = "".join(beginning(elements[i : i + row], shape[1:]) for i in starts)
    return f"[{text}{'...' * (len(elements) < math.prod(shape))}]"


def summary(value: NDArray, summarize: int) -> str:
    return beginning(value.flat[: shown_count(summarize, value.size)], value.shape)


def both_ends(value: NDArray, summarize: int, depth: int = 1) -> str:
    """`summarize` elements from each end of each axis: `[0 1 ... 8 9]`."""
    if not value.ndim:
        return _element(value[()])
    length = len(value)
    is_cut = 0 <= 2 * summarize < length
    shown = (
        [*range(summarize), None, *range(length - summarize, length)] if is_cut else range(length)
    )
    parts = ["..." if i is None else both_ends(value[i, ...], summarize, depth + 1) for i in shown]
    gap = "\n" * (value.ndim - 1) + " " * (depth if value.ndim > 1 else 1)
    return f"[{gap.join(parts)}]"
