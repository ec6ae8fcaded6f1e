"""Learning rates that fall as the global step grows."""

from __future__ import annotations

from collections.abc import Sequence
from math import pi
from typing import Any

from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math
from tensorspan._engine.ops.identity import identity
from tensorspan._engine.ops.sources import convert_to_tensor, holds_tensors
from tensorspan.errors import require


def _like_rate(learning_rate: Any, global_step: Any, *others: Any) -> list[Tensor]:
    """All the arguments as tensors of the learning rate's dtype."""
    require(global_step is not None, "a decaying learning rate needs a global_step")
    rate = convert_to_tensor(learning_rate, name="learning_rate")
    return [rate, *(math.cast(x, rate.dtype) for x in (global_step, *others))]


def _periods(step: Tensor, decay_steps: Tensor, staircase: bool) -> Tensor:
    return math.floor(step / decay_steps) if staircase else step / decay_steps


def exponential_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    decay_rate: Any,
    staircase: bool = False,
    name: str | None = None,
) -> Tensor:
    """Return `learning_rate * decay_rate ** (global_step / decay_steps)`.

    With `staircase`, the quotient is rounded down, so that the rate falls in steps.
    """
    with name_scope(name, "ExponentialDecay", [global_step]) as scope:
        rate, step, steps, factor = _like_rate(learning_rate, global_step, decay_steps, decay_rate)
        return math.multiply(rate, factor ** _periods(step, steps, staircase), name=scope)


def natural_exp_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    decay_rate: Any,
    staircase: bool = False,
    name: str | None = None,
) -> Tensor:
    """Return `learning_rate * exp(-decay_rate * global_step / decay_steps)`."""
    factor = math.exp(math.negative(decay_rate))
    return exponential_decay(learning_rate, global_step, decay_steps, factor, staircase, name)


def inverse_time_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    decay_rate: Any,
    staircase: bool = False,
    name: str | None = None,
) -> Tensor:
    """Return `learning_rate / (1 + decay_rate * global_step / decay_steps)`."""
    with name_scope(name, "InverseTimeDecay", [global_step]) as scope:
        rate, step, steps, factor = _like_rate(learning_rate, global_step, decay_steps, decay_rate)
        return math.divide(rate, 1 + factor * _periods(step, steps, staircase), name=scope)


def polynomial_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    end_learning_rate: Any = 0.0001,
    power: Any = 1.0,
    cycle: bool = False,
    name: str | None = None,
) -> Tensor:
    """Return a rate that falls to `end_learning_rate` over `decay_steps`, along a polynomial.

    With `cycle`, the fall is stretched to the next multiple of `decay_steps` each time that it
    ends.
    """
    with name_scope(name, "PolynomialDecay", [global_step]) as scope:
        rate, step, steps, end, exponent = _like_rate(
            learning_rate, global_step, decay_steps, end_learning_rate, power
        )
        if cycle:
            steps = steps * math.maximum(math.ceil(step / steps), 1)
        left = 1 - math.minimum(step, steps) / steps
        return math.add((rate - end) * left**exponent, end, name=scope)


def cosine_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    alpha: Any = 0.0,
    name: str | None = None,
) -> Tensor:
    """Return a rate that falls to `alpha * learning_rate` over `decay_steps`, along a cosine."""
    with name_scope(name, "CosineDecay", [global_step]) as scope:
        rate, step, steps, floor = _like_rate(learning_rate, global_step, decay_steps, alpha)
        wave = 0.5 * (1 + math.cos(pi * (math.minimum(step, steps) / steps)))
        return math.multiply(rate, (1 - floor) * wave + floor, name=scope)


def piecewise_constant(
    x: Any, boundaries: Sequence[Any], values: Sequence[Any], name: str | None = None
) -> Tensor:
    """Return `values[i]` for the first i with `x <= boundaries[i]`, or else the last value."""
    require(len(values) == len(boundaries) + 1, "there must be one more value than boundaries")
    with name_scope(name, "PiecewiseConstant", [x]) as scope:
        x = convert_to_tensor(x)
        *earlier, result = [convert_to_tensor(value) for value in values]
        require(all(v.dtype is result.dtype for v in earlier), "the values must have one dtype")
        for boundary, value in reversed(list(zip(boundaries, earlier, strict=True))):
            limit = convert_to_tensor(boundary, preferred_dtype=x.dtype)
            if holds_tensors(boundary) and limit.dtype.is_integer and x.dtype.is_integer:
                limit = math.cast(limit, x.dtype)
            require(limit.dtype is x.dtype, f"the boundaries must be {x.dtype.name}, as x is")
            result = array.where(x <= limit, value, result)
        return identity(result, name=scope)


piecewise_constant_decay = piecewise_constant
