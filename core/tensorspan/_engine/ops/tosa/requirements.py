"""TOSA's REQUIRE: conditions on values, which only a strict device checks."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt

from tensorspan._engine.ops import checks
from tensorspan.backend import primitives as p
from tensorspan.backend.tracing import Array, broadcast_shape
from tensorspan.dtypes import NDArray


def requires(holds: Array, rule: str, **shown: Array) -> None:
    """Where `rule` is broken, report the first index, and the `shown` values at that index."""
    shape = broadcast_shape([holds, *shown.values()])

    def describe(held: NDArray, *values: NDArray) -> str:
        at = checks.first_position(~np.broadcast_to(held, shape))
        found = (np.broadcast_to(value, shape)[at] for value in values)
        listed = ", ".join(f"{name} = {x}" for name, x in zip(shown, found, strict=True))
        return f"REQUIRE {rule}, but at index {list(at)} {listed}"

    checks.check(holds, describe, holds, *shown.values(), strict_only=True)


def requires_range(x: Array, lowest: int, highest: int, name: str, **others: Array) -> None:
    rule = f"{lowest} <= {name} <= {highest}"
    requires((x >= lowest) & (x <= highest), rule, **others, **{name: x})


def fits(x: Array, dtype: npt.DTypeLike) -> Array:
    return (x >= p.lowest(dtype)) & (x <= p.highest(dtype))


def requires_int32(exact: Array, what: str, **shown: Array) -> None:
    """`exact` is an int64 twin of some int32 result. Other devices never compute it."""
    requires(fits(exact, np.int32), f"that the {what} fits in int32", **shown, **{what: exact})
