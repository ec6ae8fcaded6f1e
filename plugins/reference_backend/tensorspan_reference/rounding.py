"""From exact results to the values that a dtype holds."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from tensorspan.backend import is_bfloat16, is_bool, is_integer, is_storage

DType: TypeAlias = np.dtype[Any]

# By size in bytes: `struct`'s code, and the point halfway from the largest float to the next power
# of two, from which a number rounds to infinity.
_NARROW_FLOATS = {2: ("e", 2.0**16 - 2.0**4), 4: ("f", 2.0**128 - 2.0**103)}


def round_to(dtype: DType, exact: Iterable[Any]) -> list[Any]:
    """Floats round to the nearest, a tie to even. Integers wrap. Anything but 0 is true."""
    if is_bool(dtype):
        return [x != 0 for x in exact]
    if is_integer(dtype):
        low, count = integer_range(dtype)[0], 2 ** bits(dtype)
        return [(x - low) % count + low for x in exact]
    if is_storage(dtype):
        return list(exact)  # Such values are only moved.
    if is_bfloat16(dtype):
        return [_to_bfloat16(x) for x in round_to(np.dtype(np.float32), exact)]
    if dtype.itemsize == 8:
        return [float(x) for x in exact]
    code, limit = _NARROW_FLOATS[dtype.itemsize]
    values = [x if -limit < x < limit else x * math.inf for x in exact]
    layout = struct.Struct(f"<{len(values)}{code}")
    return list(layout.unpack(layout.pack(*values)))


def _to_bfloat16(x: float) -> float:
    """Round a float32 to 8 significant bits, or to fewer if it is subnormal."""
    if not math.isfinite(x):
        return x
    step = 2.0 ** (max(math.frexp(x)[1], -125) - 8)
    size = round(abs(x) / step) * step
    return math.copysign(size if size < 2.0**128 else math.inf, x)


def bits(dtype: DType) -> int:
    return 8 * dtype.itemsize


def integer_range(dtype: DType) -> tuple[int, int]:
    low = -(2 ** (bits(dtype) - 1)) if dtype.kind == "i" else 0
    return low, low + 2 ** bits(dtype) - 1


def exact_as_double(n: int) -> int:
    """An integer that a double holds, and that rounds to the same float32 or float16 as `n`.

    On the way through a double, a long `n` would be rounded twice. So the bits that do not fit are
    dropped, and the last bit that stays records whether any was set.
    """
    excess = max(n.bit_length() - 52, 0)
    kept, dropped = divmod(n, 1 << excess)
    return (kept | (dropped != 0)) << excess
