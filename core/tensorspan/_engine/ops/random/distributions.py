"""Tensors of a given shape, drawn from a distribution."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorspan import dtypes
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import math
from tensorspan._engine.ops.array.operands import counts
from tensorspan._engine.ops.checks import check
from tensorspan._engine.ops.random import sampling
from tensorspan._engine.ops.random.seeds import RandomOp, seed_attributes
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import DType, as_dtype
from tensorspan.errors import require

__all__ = ["random_normal", "random_uniform", "truncated_normal"]


def drawn_shape(shape: Spec) -> Shape:
    shape.with_rank(1, "the shape")
    return counts(shape, "the shape")


def integers_shape(shape: Spec, minval: Spec, maxval: Spec) -> Shape:
    minval.with_rank(0, "minval")
    maxval.with_rank(0, "maxval")
    return drawn_shape(shape)


def checked_integers(state: Array, shape: Array, minval: Array, maxval: Array) -> Array:
    describe = "minval must be below maxval, but {} >= {}".format
    if 0 in shape.ints():
        pass
    elif minval.is_known and maxval.is_known:
        require(minval.item() < maxval.item(), describe(minval.item(), maxval.item()))
    else:
        check(minval < maxval, describe, minval, maxval)
    return sampling.integers(state, shape.ints(), minval, maxval)


class _RandomFloats(RandomOp):
    signature = "shape: T=index -> dtype=float"
    dtype: DType

    def infer(self, shape: Spec) -> Shape:
        return drawn_shape(shape)


@register
class RandomUniform(_RandomFloats):
    def draw(self, state: Array, shape: Array) -> Array:
        return sampling.uniform(state, shape.ints(), self.dtype.numpy)


@register
class RandomStandardNormal(_RandomFloats):
    def draw(self, state: Array, shape: Array) -> Array:
        return sampling.normal(state, shape.ints(), self.dtype.numpy)


@register
class TruncatedNormal(_RandomFloats):
    def draw(self, state: Array, shape: Array) -> Array:
        return sampling.truncated_normal(state, shape.ints(), self.dtype.numpy)


@register
class RandomUniformInt(RandomOp):
    signature = "shape: T=index, minval: Tout=index, maxval: Tout -> Tout"

    def infer(self, shape: Spec, minval: Spec, maxval: Spec) -> Shape:
        return integers_shape(shape, minval, maxval)

    def draw(self, state: Array, shape: Array, minval: Array, maxval: Array) -> Array:
        return checked_integers(state, shape, minval, maxval)


def shape_operand(shape: Any) -> Tensor:
    return convert_to_tensor(shape, name="shape", preferred_dtype=dtypes.int32)


def uniform_limits(minval: Any, maxval: Any, dtype: DType) -> tuple[Tensor, Tensor]:
    require(maxval is not None or not dtype.is_integer, f"{dtype.name} values need a maxval")
    return (
        convert_to_tensor(minval, dtype, "min"),
        convert_to_tensor(1 if maxval is None else maxval, dtype, "max"),
    )


def random_uniform(
    shape: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Draw values evenly from `minval` up to but not including `maxval`, anew in each run.

    For floats, `maxval` defaults to 1. For integers it must be given.
    """
    dtype = as_dtype(dtype)
    with name_scope(name, "random_uniform", [shape, minval, maxval]) as scope:
        shape = shape_operand(shape)
        if dtype.is_integer:
            limits = uniform_limits(minval, maxval, dtype)
            return RandomUniformInt(**seed_attributes(seed))(shape, *limits, name=scope)
        unit = RandomUniform(dtype=dtype, **seed_attributes(seed))(shape)
        # As in TensorFlow, the defaults add no ops, which shows in the result's name.
        from_zero = isinstance(minval, int) and minval == 0
        if from_zero and (maxval is None or (isinstance(maxval, int) and maxval == 1)):
            return unit
        low, high = uniform_limits(minval, maxval, dtype)
        if from_zero:
            return math.multiply(unit, high)
        return math.add(unit * (high - low), low, name=scope)


def scaled_normal(
    draw: Callable[[Tensor], Tensor], shape: Any, mean: Any, stddev: Any, dtype: Any, scope: str
) -> Tensor:
    shape = shape_operand(shape)
    mean = convert_to_tensor(mean, dtype, "mean")
    stddev = convert_to_tensor(stddev, dtype, "stddev")
    return math.add(draw(shape) * stddev, mean, name=scope)


def _normal(op: type[_RandomFloats], default_name: str, doc: str) -> Callable[..., Tensor]:
    def function(
        shape: Any,
        mean: Any = 0.0,
        stddev: Any = 1.0,
        dtype: Any = dtypes.float32,
        seed: int | None = None,
        name: str | None = None,
    ) -> Tensor:
        def draw(shape: Tensor) -> Tensor:
            return op(dtype=as_dtype(dtype), **seed_attributes(seed))(shape)

        with name_scope(name, default_name, [shape, mean, stddev]) as scope:
            return scaled_normal(draw, shape, mean, stddev, dtype, scope)

    function.__name__, function.__doc__ = default_name, doc
    return function


random_normal = _normal(
    RandomStandardNormal,
    "random_normal",
    "Draw normal values with the given `mean` and `stddev`, anew in each run.",
)
truncated_normal = _normal(
    TruncatedNormal,
    "truncated_normal",
    "Draw normal values, but none that is more than two `stddev` from `mean`.",
)
