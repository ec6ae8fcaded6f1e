"""The types in which pools, convolutions and MATMUL add up."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tensorspan._engine.ops.tosa.fixed_point import wide
from tensorspan._engine.ops.tosa.requirements import requires_int32
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import DType, float16, float32, int32


def acc_types(dtype: DType) -> tuple[DType, ...]:
    """What `acc_type` may be, the default first. It is a least precision, which float32 meets."""
    if dtype is float16:
        return float32, float16
    return (float32,) if dtype.is_floating else (int32,)


def accumulated(add_up: Callable[..., Array], operands: Sequence[Array], bound: int) -> Array:
    """`add_up(*operands)`, whose int32 sums cannot be larger in size than `bound`."""
    if operands[0].dtype == np.int32 and bound >= 2**31:
        requires_int32(add_up(*map(wide, operands)), "sum")
    return add_up(*operands)
