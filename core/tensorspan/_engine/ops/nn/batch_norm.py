"""Fused batch normalisation, in its several versions."""

from __future__ import annotations

import math as scalar_math
from typing import Any

from tensorspan._engine.graph.op import Gradient, Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, autodiff, math, reduce
from tensorspan._engine.ops.identity import identity
from tensorspan._engine.ops.nn.arguments import text
from tensorspan._engine.ops.nn.layout import channel_axis, other_axes, per_channel
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.composites import widened
from tensorspan.backend.shapes import Dims, Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.errors import require

__all__ = ["fused_batch_norm"]

_SMALLEST_EPSILON = 1.001e-5  # TensorFlow's function raises a smaller one to this, for cuDNN.


class _BatchNorm(Op):
    takes_raw_gradients = True
    epsilon: float = 0.0001
    data_format: str = "NHWC"
    is_training: bool = True

    def merged(self, x: Spec, **vectors: Spec) -> tuple[Dims, Dims]:
        """The shape of `x`, and that of the vectors that hold a number for each channel."""
        dims = x.with_rank(len(self.data_format), "x")
        channels = dims[channel_axis(Spec(x.dtype, dims), self.data_format)]
        for name, vector in vectors.items():
            (size,) = vector.with_rank(1, name)
            channels = shapes.merge_dims(channels, size, f"the channels of x and of {name}")
        return dims, (channels,)

    def spread(self, vector: Array, x: Array) -> Array:
        return per_channel(vector, x, self.data_format)

    def total(self, x: Array) -> Array:
        return p.reduce_sum(x, other_axes(x, self.data_format))

    def count(self, x: Array) -> int:
        return scalar_math.prod(x.shape[axis] for axis in other_axes(x, self.data_format))


@register
class FusedBatchNorm(_BatchNorm):
    """The first two reserve spaces are the mean and the variance that `y` was made with."""

    signature = (
        "x: T=float, scale: T, offset: T, mean: T, variance: T -> "
        "y: T, batch_mean: T, batch_variance: T, reserve_space_1: T, reserve_space_2: T"
    )
    exponential_avg_factor: float = 1.0

    def infer(self, x: Spec, scale: Spec, offset: Spec, mean: Spec, variance: Spec) -> list[Shape]:
        vectors = {"scale": scale, "offset": offset}
        if not self.is_training or self.exponential_avg_factor != 1:
            vectors |= {"mean": mean, "variance": variance}
        dims, channels = self.merged(x, **vectors)
        return [dims, channels, channels, channels, channels]

    def lower(
        self, x: Array, scale: Array, offset: Array, mean: Array, variance: Array
    ) -> list[Array]:
        y, *statistics = self._normalised(
            *map(widened, (x.astype(scale.dtype), scale, offset, mean, variance))
        )
        return [y.astype(x.dtype), *(vector.astype(scale.dtype) for vector in statistics)]

    def _normalised(
        self, x: Array, scale: Array, offset: Array, mean: Array, variance: Array
    ) -> list[Array]:
        if not self.is_training:
            # With constant statistics, all but one product and one sum is done once.
            factor = scale * p.rsqrt(variance + self.epsilon)
            y = x * self.spread(factor, x) + self.spread(offset - mean * factor, x)
            return [y, mean, variance, mean, variance]

        count = self.count(x)
        batch_mean = self.total(x) / count
        centered = x - self.spread(batch_mean, x)
        batch_variance = self.total(centered * centered) / count
        factor = scale * p.rsqrt(batch_variance + self.epsilon)
        y = centered * self.spread(factor, x) + self.spread(offset, x)
        unbiased = batch_variance * p.table(lambda n: n / max(n - 1, 1), [count], (), x.dtype)
        running = self._moved(mean, batch_mean), self._moved(variance, unbiased)
        return [y, *running, batch_mean, batch_variance]

    def _moved(self, average: Array, sample: Array) -> Array:
        share = self.exponential_avg_factor
        return sample if share == 1 else average * (1 - share) + sample * share

    def gradient(self, op: Operation, grad: Gradient, *_: Gradient) -> list[Tensor]:
        """As in TensorFlow, the statistics take no gradient and pass none on."""
        if grad is None:
            return []
        x, scale, _offset, *given = op.inputs
        statistics = op.outputs[3:5] if self.is_training else given
        backward = _BACKWARD[self.type_name](
            epsilon=self.epsilon, data_format=self.data_format, is_training=self.is_training
        )
        return backward.apply(grad, x, scale, *statistics, *op.outputs[5:]).outputs[:3]


@register
class FusedBatchNormV2(FusedBatchNorm):
    signature = (
        "x: T=float, scale: U=float, offset: U, mean: U, variance: U -> "
        "y: T, batch_mean: U, batch_variance: U, reserve_space_1: U, reserve_space_2: U"
    )


@register
class FusedBatchNormV3(FusedBatchNorm):
    """The third reserve space is cuDNN's, and holds nothing here."""

    signature = FusedBatchNormV2.signature + ", reserve_space_3: U"

    def infer(self, *operands: Spec) -> list[Shape]:
        return [*super().infer(*operands), ()]

    def lower(self, *operands: Array) -> list[Array]:
        return [*super().lower(*operands), p.full((), 0, operands[1].dtype)]


@register
class FusedBatchNormGrad(_BatchNorm):
    signature = (
        "y_backprop: T=float, x: T, scale: T, reserve_space_1: T, reserve_space_2: T -> "
        "x_backprop: T, scale_backprop: T, offset_backprop: T, reserve_space_3: T, "
        "reserve_space_4: T"
    )

    def infer(
        self, grad: Spec, x: Spec, scale: Spec, mean: Spec, variance: Spec, *_: Spec
    ) -> list[Shape]:
        dims, channels = self.merged(x, scale=scale, mean=mean, variance=variance)
        return [shapes.merge(dims, grad.shape), channels, channels, (0,), (0,)]

    def lower(
        self, grad: Array, x: Array, scale: Array, mean: Array, variance: Array, *_: Array
    ) -> list[Array]:
        statistics_dtype = scale.dtype
        scale, mean, variance = map(widened, (scale, mean, variance))
        grad, centered = grad.astype(scale.dtype), x.astype(scale.dtype) - self.spread(mean, x)
        inverse = p.rsqrt(variance + self.epsilon)
        of_offset, of_scale = self.total(grad), self.total(grad * centered) * inverse
        if self.is_training:  # x also acts through its mean and its variance.
            count = self.count(x)
            grad -= self.spread(of_offset / count, x)
            grad -= centered * self.spread(of_scale * inverse / count, x)
        of_x, nothing = grad * self.spread(scale * inverse, x), p.full([0], 0, scale.dtype)
        vectors = of_scale, of_offset, nothing, nothing
        return [of_x.astype(x.dtype), *(vector.astype(statistics_dtype) for vector in vectors)]

    def gradient(self, op: Operation, *grads: Gradient) -> list[Gradient]:
        """Differentiates the same calculation, written in simpler graph ops."""
        inputs = [identity(x) for x in op.inputs[:3]]
        results = self._in_graph_ops(*inputs, *op.inputs[3:5])
        wanted = [i for i in range(3) if grads[i] is not None]
        if not wanted:
            return []
        ys, grad_ys = [results[i] for i in wanted], [grads[i] for i in wanted]
        return list(autodiff.gradients(ys, inputs, grad_ys))

    def _in_graph_ops(self, *operands: Tensor) -> list[Tensor]:
        grad, x, *vectors = (math.cast(operand, operands[2].dtype) for operand in operands)
        axes = [i for i, axis in enumerate(self.data_format) if axis != "C"]
        shape = [-1 if axis == "C" else 1 for axis in self.data_format]
        scale, mean, variance = (array.reshape(vector, shape) for vector in vectors)
        if self.is_training:
            mean = reduce.reduce_mean(x, axes, keepdims=True)
            variance = reduce.reduce_mean(math.square(x - mean), axes, keepdims=True)
        inverse = math.rsqrt(variance + self.epsilon)
        normal = (x - mean) * inverse
        of_scale, of_offset = (reduce.reduce_sum(term, axes) for term in (grad * normal, grad))
        if self.is_training:
            through_variance = normal * reduce.reduce_mean(grad * normal, axes, keepdims=True)
            grad = grad - reduce.reduce_mean(grad, axes, keepdims=True) - through_variance
        return [math.cast(grad * scale * inverse, operands[1].dtype), of_scale, of_offset]


@register
class FusedBatchNormGradV2(FusedBatchNormGrad):
    signature = (
        "y_backprop: T=float, x: T, scale: U=float, reserve_space_1: U, reserve_space_2: U -> "
        "x_backprop: T, scale_backprop: U, offset_backprop: U, reserve_space_3: U, "
        "reserve_space_4: U"
    )


@register
class FusedBatchNormGradV3(FusedBatchNormGrad):
    signature = (
        "y_backprop: T=float, x: T, scale: U=float, reserve_space_1: U, reserve_space_2: U, "
        "reserve_space_3: U -> x_backprop: T, scale_backprop: U, offset_backprop: U, "
        "reserve_space_4: U, reserve_space_5: U"
    )


@register
class BatchNormWithGlobalNormalization(Op):
    """What the oldest frozen models, such as the first Inception, hold."""

    signature = "t: T=float, m: T, v: T, beta: T, gamma: T -> result: T"
    variance_epsilon: float
    scale_after_normalization: bool

    def _modern(self) -> FusedBatchNorm:
        return FusedBatchNorm(epsilon=self.variance_epsilon, is_training=False)

    def infer(self, x: Spec, mean: Spec, variance: Spec, offset: Spec, scale: Spec) -> Shape:
        return self._modern().infer(x, scale, offset, mean, variance)[0]

    def lower(self, x: Array, mean: Array, variance: Array, offset: Array, scale: Array) -> Array:
        scale = scale if self.scale_after_normalization else p.full(scale.shape, 1, scale.dtype)
        return self._modern().lower(x, scale, offset, mean, variance)[0]


_BACKWARD = {
    "FusedBatchNorm": FusedBatchNormGrad,
    "FusedBatchNormV2": FusedBatchNormGradV2,
    "FusedBatchNormV3": FusedBatchNormGradV3,
}


def fused_batch_norm(
    x: Any,
    scale: Any,
    offset: Any,
    mean: Any = None,
    variance: Any = None,
    epsilon: float = 0.001,
    data_format: str = "NHWC",
    is_training: bool = True,
    name: str | None = None,
    exponential_avg_factor: float = 1.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Normalise each channel of the images `x`, then multiply by `scale` and add `offset`.

    In training this uses the batch's own statistics, and otherwise the given `mean` and `variance`.
    It returns the images, the mean and the unbiased variance.
    """
    require(
        (is_training and exponential_avg_factor == 1) or not (mean is None or variance is None),
        "mean and variance are needed when is_training is false or exponential_avg_factor is not 1",
    )
    op = FusedBatchNormV3(
        epsilon=max(float(epsilon), _SMALLEST_EPSILON),
        data_format=text(data_format),
        is_training=bool(is_training),
        exponential_avg_factor=float(exponential_avg_factor),
    )
    statistics: list[Any] = [[] if given is None else given for given in (mean, variance)]
    y, mean, variance, *_ = op.apply(x, scale, offset, *statistics, name=name).outputs
    return y, mean, variance
