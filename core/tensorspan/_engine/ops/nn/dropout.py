"""Dropout."""

from __future__ import annotations

from typing import Any

from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math, random
from tensorspan._engine.ops.argument_aliases import either
from tensorspan._engine.ops.sources import convert_to_tensor, holds_tensors
from tensorspan.errors import require

__all__ = ["dropout"]


def dropout(
    x: Any,
    keep_prob: Any = None,
    noise_shape: Any = None,
    seed: int | None = None,
    name: str | None = None,
    rate: Any = None,
) -> Tensor:
    """Zero each element with probability `rate`, and divide the rest by `1 - rate`.

    `keep_prob` is the older way to give `1 - rate`. Along an axis where `noise_shape` is 1,
    elements are kept or dropped together.
    """
    require(either(keep_prob=keep_prob, rate=rate) is not None, "give keep_prob or rate")
    with name_scope(name, "dropout", [x]):
        x = given = convert_to_tensor(x, name="x")
        require(x.dtype.is_floating, f"dropout needs floats, but x is {x.dtype.name}")
        rate = 1.0 - keep_prob if rate is None else rate
        if holds_tensors(rate):
            rate = convert_to_tensor(rate, x.dtype)
            rate.shape.assert_has_rank(0)
            scaled = x / (1 - rate)
        else:
            require(0 <= rate < 1, f"the rate must be in [0, 1), but is {rate:g}")
            if rate == 0:
                return given
            scaled = math.multiply(x, 1 / (1 - rate))
        noise = random.random_uniform(_noise_shape(x, noise_shape), dtype=x.dtype, seed=seed)
        result = math.select_v2(noise >= rate, scaled, array.zeros([], x.dtype))
        result.set_shape(x.shape)
        return result


def _noise_shape(x: Tensor, given: Any) -> Any:
    """A size of None is that of `x`."""
    if given is None:
        return array.shape(x)
    if not isinstance(given, list | tuple):
        return given
    return [array.shape(x)[i - len(given)] if n is None else n for i, n in enumerate(given)]
