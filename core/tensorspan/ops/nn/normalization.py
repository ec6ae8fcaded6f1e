"""Norms, moments, and scaling a tensor by them."""

from __future__ import annotations

from typing import Any

from tensorspan import dtypes, shapes
from tensorspan.backend import composites
from tensorspan.backend import primitives as p
from tensorspan.backend.composites import widened
from tensorspan.backend.tracing import Array
from tensorspan.errors import require
from tensorspan.graph.op import Op
from tensorspan.graph.operation import Operation
from tensorspan.graph.registry import register
from tensorspan.graph.scopes import name_scope
from tensorspan.graph.tensor import Tensor
from tensorspan.ops import array, math, reduce
from tensorspan.ops.aliases import either
from tensorspan.ops.identity import stop_gradient
from tensorspan.ops.sources import convert_to_tensor, static_value
from tensorspan.shapes import Shape
from tensorspan.spec import Spec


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


class _LocalResponse(Op):
    depth_radius: int = 5
    bias: float = 1.0
    alpha: float = 1.0
    beta: float = 0.5

    def infer(self, *images: Spec) -> Shape:
        require(self.depth_radius >= 0, f"depth_radius is negative: {self.depth_radius}")
        return shapes.merge(*(x.with_rank(4, "the input") for x in images))

    def nearby_sum(self, x: Array) -> Array:
        """For each channel, the sum of those within `depth_radius` of it."""
        batch, height, width, channels = x.shape
        radius = min(self.depth_radius, channels)
        return composites.sum_pool(
            x.reshape([1, batch * height * width, channels, 1]),
            window=(1, 2 * radius + 1),
            strides=(1, 1),
            padding=((0, 0), (radius, radius)),
        ).reshape(x.shape)

    def norm(self, x: Array) -> Array:
        return self.nearby_sum(x * x) * self.alpha + self.bias


@register
class LRN(_LocalResponse):
    signature = "input: T=float -> T"

    def lower(self, x: Array) -> Array:
        wide = widened(x)
        return (wide * p.power(self.norm(wide), -self.beta)).astype(x.dtype)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return LRNGrad(**self.attrs)(grad, op.inputs[0], op.outputs[0])


@register
class LRNGrad(_LocalResponse):
    signature = "input_grads: T=float, input_image: T, output_image: T -> T"

    def lower(self, *operands: Array) -> Array:
        grad, x, y = map(widened, operands)
        norm = self.norm(x)
        through_norm = x * self.nearby_sum(grad * y / norm) * (2 * self.alpha * self.beta)
        return (grad * p.power(norm, -self.beta) - through_norm).astype(operands[0].dtype)


def l2_loss(t: Any, name: str | None = None) -> Tensor:
    """Half the sum of squares."""
    return L2Loss()(t, name=name)


def local_response_normalization(
    input: Any,
    depth_radius: int = 5,
    bias: float = 1,
    alpha: float = 1,
    beta: float = 0.5,
    name: str | None = None,
) -> Tensor:
    """input / (bias + alpha * the sum of squares of nearby channels) ** beta"""
    op = LRN(depth_radius=int(depth_radius), bias=float(bias), alpha=float(alpha), beta=float(beta))
    return op(input, name=name)


def l2_normalize(
    x: Any, axis: Any = None, epsilon: float = 1e-12, name: str | None = None, dim: Any = None
) -> Tensor:
    """x / sqrt(max(sum(x ** 2), epsilon)) along `axis`"""
    with name_scope(name, "l2_normalize", [x]) as scope:
        x = convert_to_tensor(x, name="x")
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
    """The mean and the biased variance along `axes`."""
    keepdims = either(False, keepdims=keepdims, keep_dims=keep_dims)
    with name_scope(name, "moments", [x, axes]):
        x = convert_to_tensor(x, name="x")
        wide = math.cast(x, dtypes.float32) if x.dtype is dtypes.float16 else x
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
    """scale * (x - mean) / sqrt(variance + variance_epsilon) + offset. Either may be None."""
    with name_scope(name, "batchnorm", [x, mean, variance, scale, offset]):
        x = convert_to_tensor(x, name="x")
        factor = math.rsqrt(variance + variance_epsilon)
        if scale is not None:
            factor *= scale
        scaled = x * math.cast(factor, x.dtype)
        shift = -(factor * mean) if offset is None else offset - factor * mean
        return math.add(scaled, math.cast(shift, x.dtype), name="add_1")


def zero_fraction(value: Any, name: str | None = None) -> Tensor:
    """The share of the elements that are zero."""
    with name_scope(name, "zero_fraction", [value]):
        value = convert_to_tensor(value, name="value")
        is_zero = math.equal(value, array.zeros([], value.dtype))
        return reduce.reduce_mean(math.cast(is_zero, dtypes.float32), name="fraction")
