"""Working out, while a stage is planned, a size that a graph computes with floats.

Exported models often scale a shape by casting it to float, multiplying, rounding and casting back.
Value rules follow only integers, so such a size would have to be read back from a device. When an
op needs it, this module evaluates the few program ops behind it instead. It knows only ops whose
results IEEE 754 defines to the bit, so it gives what a device would.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorspan.backend.sizes import holds_size
from tensorspan.backend.spec import SHORT
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray, is_float, is_integer


def _cast(x: NDArray, dtype: Any) -> NDArray:
    if is_float(x.dtype) and is_integer(dtype):
        limits = np.iinfo(dtype)
        if not all(limits.min <= element <= limits.max for element in x.ravel().tolist()):
            raise OverflowError
    return x.astype(dtype)


def _divide(x: NDArray, y: NDArray) -> Any:
    return x / y if is_float(x.dtype) else (x - np.fmod(x, y)) // y


def _slice(x: NDArray, starts: Any, steps: Any, shape: Any) -> NDArray:
    return x[np.ix_(*(i + k * np.arange(n) for i, k, n in zip(starts, steps, shape, strict=True)))]


# Each takes the values of a node's operands, and its attributes by name.
_OPS: dict[str | None, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "floor_div": lambda x, y: np.floor(x / y) if is_float(x.dtype) else x // y,
    "neg": np.negative,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "rint": np.rint,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "less": np.less,
    "less_equal": np.less_equal,
    "equal": np.equal,
    "select": np.where,
    "cast": _cast,
    "full": lambda shape, value, dtype: np.full(shape, value, dtype),
    "iota": lambda size, dtype: np.arange(size, dtype=dtype),
    "reshape": lambda x, shape: x.reshape(shape),
    "broadcast": np.broadcast_to,
    "slice": _slice,
    "concat": lambda *parts, axis: np.concatenate(parts, axis),
    "gather": lambda x, indices, axis: np.take(x, indices, axis, mode="clip"),
    "reduce_max": lambda x, axes: x.max(axes, keepdims=True),
    "reduce_min": lambda x, axes: x.min(axes, keepdims=True),
}


def work_out(result: Array, longest: int = SHORT) -> bool:
    """Make the value of `result` known, if arithmetic on short known values gives it.

    Return whether that taught anything. Arithmetic on a symbolic size is left to the devices.
    """
    needed: dict[int, Array] = {}
    pending = [result]
    while pending:
        array = pending.pop()
        if array.is_known or array.id in needed:
            continue
        is_sized = holds_size([array.shape, *array.attrs.values()])
        if array.op not in _OPS or is_sized or array.size > longest:
            return False
        needed[array.id] = array
        pending += array.operands

    values: dict[int, NDArray] = {}
    try:
        with np.errstate(all="raise"):
            for key, array in sorted(needed.items()):
                operands = (x.value() if x.is_known else values[x.id] for x in array.operands)
                values[key] = np.asarray(_OPS[array.op](*operands, **array.attrs), array.dtype)
    except ArithmeticError:
        return False
    result.known = values.get(result.id, result.known)
    return bool(values)
