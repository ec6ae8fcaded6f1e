"""Python's square brackets on a tensor."""

from __future__ import annotations

import numbers
from collections import Counter
from typing import Any

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor, TensorLike
from tensorspan._engine.graph.tensor_shape import Dimension
from tensorspan._engine.graph.upward import upward
from tensorspan._engine.ops import array, math
from tensorspan._engine.ops.compositions import boolean_mask
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan.dtypes import is_integer
from tensorspan.errors import InvalidTypeError


def _parse_key(key: Any) -> tuple[list[Tensor], dict[str, int]]:
    """What stands in square brackets, as the begin, end, strides and masks of `Strided`."""
    entries: list[tuple[Any, Any, Any]] = []
    masks: Counter[str] = Counter()
    for i, part in enumerate(key if isinstance(key, tuple | list) else [key]):
        if isinstance(part, slice):
            # As in TensorFlow, a bound that is an unknown `Dimension` is left open.
            start, stop = (
                x.value if isinstance(x, Dimension) else x for x in (part.start, part.stop)
            )
            masks["begin_mask"] |= (start is None) << i
            masks["end_mask"] |= (stop is None) << i
            entries.append((_index(start, 0), _index(stop, 0), _index(part.step, 1)))
        elif part is None or part is ...:
            masks["new_axis_mask" if part is None else "ellipsis_mask"] |= 1 << i
            entries.append((0, 0, 1))
        else:
            masks["shrink_axis_mask"] |= 1 << i
            index = _index(part, 0)
            entries.append((index, index + 1, 1))

    is_wide = any(
        x.dtype is dtypes.int64 if isinstance(x, Tensor) else abs(x) >= 2**31
        for entry in entries
        for x in entry
    )
    dtype = dtypes.int64 if is_wide else dtypes.int32
    columns = [
        [math.cast(x, dtype) if isinstance(x, Tensor) else x for x in (e[i] for e in entries)]
        for i in range(3)
    ]
    return [_vector(column, dtype) for column in columns], dict(masks)


def _vector(column: list[Any], dtype: dtypes.DType) -> Tensor:
    return convert_to_tensor(column, dtype, name="stack")


def _index(value: Any, default: int) -> Any:
    """A Python integer or an integer scalar tensor."""
    if value is None:
        return default
    if isinstance(value, TensorLike):
        tensor = value._as_tensor()
        if tensor.dtype.is_integer and not tensor.spec.shape:
            return tensor
    elif isinstance(value, numbers.Integral | Dimension) or (
        isinstance(value, np.ndarray) and is_integer(value.dtype) and not value.shape
    ):
        return int(value)
    raise InvalidTypeError(
        "an index must be an integer, a slice, an ellipsis, None or an integer scalar tensor, "
        f"not {value!r:.80}; for several indices, use gather"
    )


def _is_mask(key: Any) -> bool:
    """Whether a key chooses elements by truth values."""
    return isinstance(key, bool) or getattr(key, "dtype", None) == np.dtype(bool)


def getitem(tensor: Any, key: Any) -> Tensor:
    if _is_mask(key):
        return boolean_mask(tensor, key)
    with name_scope(None, "strided_slice", [tensor]) as scope:
        bounds, masks = _parse_key(key)
        return array.slicing.StridedSlice(**masks)(tensor, *bounds, name=scope)


upward.operators["getitem"] = getitem
