"""Norms, moments, and scaling a tensor by them."""

from __future__ import annotations

from typing import Any

from tensorspan import dtypes
from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math, reduce
from tensorspan._engine.ops.argument_aliases import either
from tensorspan._engine.ops.identity import stop_gradient
from tensorspan._engine.ops.sources import convert_to_tensor, static_value
from tensorspan.backend import primitives as p
from tensorspan.backend.composites import widened
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array

__all__ = ["batch_normalization", "l2_loss", "l2_normalize", "moments", "zero_fraction"]


@register
class L2Loss(Op):
    signature = "t: T=float -> T"

    def infer(self, x: Spec) -> Shape:
        return ()

    def lower(self, x: Array) -> Array:
        wide = widened(x)
        return (p.reduce_sum(wide * wide) * 0.5).astype(x.dtype)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return op.inputs[0] * grad


def l2_loss(t: Any, name: str | None = None) -> Tensor:
    """Return half the sum of the squares of the elements of `t`."""
    return L2Loss()(t, name=name)


def l2_normalize(
    x: Any, axis: Any = None, epsilon: Any = 1e-12, name: str | None = None, dim: Any = None
) -> Tensor:
    """Scale `x` to length 1 along `axis`: `x / sqrt(max(sum(x ** 2), epsilon))`."""
    with name_scope(name, "l2_normalize", [x]) as scope:
        x = convert_to_tensor(x, name="x")
        if x.dtype in dtypes.HALVES:
            wide = l2_normalize(math.widened(x), axis, math.to_float(epsilon), dim=dim)
            return math.cast(wide, x.dtype, scope)
        squares = reduce.reduce_sum(math.square(x), either(axis=axis, dim=dim), keepdims=True)
        return math.multiply(x, math.rsqrt(math.maximum(squares, epsilon)), name=scope)


def moments(
    x: Any,
    axes: Any,
    shift: Any = None,
    name: str | None = None,
    keep_dims: bool | None = None,
    keepdims: bool | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the mean and the variance of `x` over `axes`. The variance divides by n, not n - 1."""
    keepdims = either(False, keepdims=keepdims, keep_dims=keep_dims)
    with name_scope(name, "moments", [x, axes]):
        x = convert_to_tensor(x, name="x")
        wide = math.widened(x)
        mean = reduce.reduce_mean(wide, axes, keepdims=True, name="mean")
        # The deviations sum to zero, so the variance has no gradient through the mean.
        squares = math.squared_difference(wide, stop_gradient(mean))
        variance = reduce.reduce_mean(squares, axes, keepdims=True, name="variance")
        if not keepdims:
            mean, variance = (_without(moment, axes) for moment in (mean, variance))
        return math.cast(mean, x.dtype), math.cast(variance, x.dtype)


def _without(moment: Tensor, axes: Any) -> Tensor:
    known = static_value(axes)
    if known is None or not known.size:
        return reduce.reduce_sum(moment, axes)
    return array.squeeze(moment, known.ravel().tolist())


def batch_normalization(
    x: Any,
    mean: Any,
    variance: Any,
    offset: Any,
    scale: Any,
    variance_epsilon: Any,
    name: str | None = None,
) -> Tensor:
    """Return `scale * (x - mean) / sqrt(variance + variance_epsilon) + offset`.

    `scale` and `offset` may each be None, which leaves that step out.
    """
    with name_scope(name, "batchnorm", [x, mean, variance, scale, offset]):
        x = convert_to_tensor(x, name="x")
        factor = math.rsqrt(variance + variance_epsilon)
        if scale is not None:
            factor *= scale
        scaled = x * math.cast(factor, x.dtype)
        shift = -(factor * mean) if offset is None else offset - factor * mean
        return math.add(scaled, math.cast(shift, x.dtype), name="add_1")


def zero_fraction(value: Any, name: str | None = None) -> Tensor:
    """Return the fraction of the elements of `value` that are zero."""
    with name_scope(name, "zero_fraction", [value]):
        value = convert_to_tensor(value, name="value")
        is_zero = math.equal(value, array.zeros([], value.dtype))
        return reduce.reduce_mean(math.cast(is_zero, dtypes.float32), name="fraction")
