"""Ops that take or give positions: gather, scatter and sort."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorspan.backend import is_float
from tensorspan_numpy.kernels.table import NDArray, kernel

_COMBINE: dict[str, np.ufunc] = {"add": np.add, "max": np.maximum, "min": np.minimum}
_WORTH_PACKING = 1024


@kernel("gather")
def _gather(x: NDArray, indices: NDArray, *, axis: int) -> Any:
    if x.flags.c_contiguous:
        return x.take(indices, axis, mode="clip")
    # `take` would first copy all of x. An array as the index, even of rank 0, never gives a view.
    return x[(slice(None),) * axis + (np.asarray(np.clip(indices, 0, x.shape[axis] - 1)),)]


@kernel("scatter", overwrites=1)
def _scatter(
    x: NDArray, indices: NDArray, rows: NDArray, *, combine: str, out: NDArray | None = None
) -> NDArray:
    result = x.copy() if out is None else out
    inside = (indices >= 0) & (indices < len(x))
    if not inside.all():
        indices, rows = indices[inside], rows[inside]
    touched, slots = np.unique(indices, return_inverse=True)
    if len(touched) == len(indices):
        result[indices] = rows if combine == "set" else _COMBINE[combine](x[indices], rows)
    elif combine == "set":
        # numpy does not promise which of several writes to one element stays.
        last = np.zeros(len(touched), np.intp)
        np.maximum.at(last, slots, np.arange(len(slots)))
        result[touched] = rows[last]
    else:
        result[touched] = _combined(x[touched], slots, rows, _COMBINE[combine])
    return result


def _combined(start: NDArray, slots: NDArray, rows: NDArray, ufunc: np.ufunc) -> Any:
    """`ufunc.at(start, slots, rows)`, through its quick path, which is for vectors of one dtype."""
    # Rows are added one after another, so a float32 total would stop growing after 2**24 of them.
    dtype = np.float64 if is_float(start.dtype) else start.dtype
    totals, width = start.astype(dtype, copy=False).ravel(), start[0].size
    elements = slots if width == 1 else (slots[:, None] * width + np.arange(width)).ravel()
    ufunc.at(totals, elements, rows.astype(dtype, copy=False).ravel())
    return totals.reshape(start.shape)


@kernel("sort", widen=True)
def _sort(x: NDArray, *, descending: bool) -> Any:
    result = np.sort(x[..., ::-1] if x.strides[-1] < 0 else x)  # Copying forwards is quicker.
    in_order = result[..., ::-1] if descending else result
    if is_float(x.dtype) and _count_zeros(result) > 1:
        # This sort is not stable, which only the signs of zeros could show.
        in_order[in_order == 0] = x[x == 0]
    return in_order


def _count_zeros(in_order: NDArray) -> Any:
    if in_order.size > in_order.shape[-1]:
        return np.count_nonzero(in_order == 0)
    row, zero = in_order.reshape(-1), in_order.dtype.type(0)
    return row.searchsorted(zero, "right") - row.searchsorted(zero)


@kernel("argsort")
def _argsort(x: NDArray, *, descending: bool) -> Any:
    if x.dtype in (np.float32, np.int32) and x.size >= _WORTH_PACKING:
        return _argsort_packed(x, descending)
    if not descending:
        return x.argsort(kind="stable").astype(np.int32)
    # Reversing both before and after the sort keeps equal elements in order.
    return (x.shape[-1] - 1 - x[..., ::-1].argsort(kind="stable")[..., ::-1]).astype(np.int32)


def _argsort_packed(x: NDArray, descending: bool) -> Any:
    """Sort keys that hold each element's rank and then its position.

    The keys are distinct, so numpy's unstable sort will do, and that is several times quicker.
    """
    ranks = x.view(np.int32)
    if is_float(x.dtype):
        # The bits are a sign and a size. Negating the size also makes -0.0 equal to 0.0.
        ranks = (ranks & 0x7FFFFFFF) * (ranks >> 31 | 1)
        ranks[np.isnan(x)] = 0x7FFFFFFF
    keys = np.left_shift(~ranks if descending else ranks, 32, dtype=np.int64, order="C")
    keys |= np.arange(x.shape[-1])
    keys.sort()
    return keys.astype(np.int32)
