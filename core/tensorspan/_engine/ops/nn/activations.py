"""Activation functions, and the ops that hold their gradients."""

from __future__ import annotations

from typing import Any

from tensorspan import dtypes
from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math
from tensorspan._engine.ops.sources import convert_to_tensor, holds_tensors
from tensorspan.backend import composites, shapes
from tensorspan.backend import primitives as p
from tensorspan.backend.composites import widened
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array

__all__ = ["crelu", "elu", "leaky_relu", "relu", "relu6", "selu", "softplus", "softsign", "swish"]

_SELU_SCALE = 1.0507009873554804934193349852946
_SELU_FLOOR = 1.7580993408473768599402175208123  # Selu tends to minus this.


class _Activation(Op):
    signature = "features: T=float -> activations: T"

    def infer(self, x: Spec) -> Shape:
        return x.shape


class _ActivationGrad(Op):
    """The gradient times the activation's slope, which follows from the second input."""

    signature = "gradients: T=float, features: T -> backprops: T"

    def infer(self, grad: Spec, x: Spec) -> Shape:
        return shapes.merge(grad.shape, x.shape)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        return [self(grad, op.inputs[1]), self.through_slope(op, grad)]

    def through_slope(self, op: Operation, grad: Tensor) -> Tensor:
        """The gradient for the second input, which is zero for an activation of straight pieces."""
        return array.zeros_like(grad)


@register
class Relu(_Activation):
    signature = "features: T=number -> activations: T"

    def lower(self, x: Array) -> Array:
        return p.maximum(x, 0)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return ReluGrad()(grad, op.outputs[0])


@register
class ReluGrad(_ActivationGrad):
    signature = "gradients: T=number, features: T -> backprops: T"

    def lower(self, grad: Array, x: Array) -> Array:
        return grad * (x > 0).astype(grad.dtype)


@register
class Relu6(Relu):
    def lower(self, x: Array) -> Array:
        return p.minimum(p.maximum(x, 0), 6)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return Relu6Grad()(grad, op.outputs[0])


@register
class Relu6Grad(ReluGrad):
    def lower(self, grad: Array, x: Array) -> Array:
        return grad * ((x > 0) & (x < 6)).astype(grad.dtype)


@register
class LeakyRelu(_Activation):
    alpha: float = 0.2

    def lower(self, x: Array) -> Array:
        return p.select(x > 0, x, x * self.alpha)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return LeakyReluGrad(alpha=self.alpha)(grad, op.inputs[0])


@register
class LeakyReluGrad(_ActivationGrad):
    alpha: float = 0.2

    def lower(self, grad: Array, x: Array) -> Array:
        return p.select(x > 0, grad, grad * self.alpha)


@register
class Elu(_Activation):
    def lower(self, x: Array) -> Array:
        return p.select(x < 0, p.expm1(x), x)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return EluGrad()(grad, op.outputs[0])


@register
class EluGrad(_ActivationGrad):
    signature = "gradients: T=float, outputs: T -> backprops: T"

    def lower(self, grad: Array, y: Array) -> Array:
        return grad * (p.minimum(y, 0) + 1)

    def through_slope(self, op: Operation, grad: Tensor) -> Tensor:
        incoming, y = op.inputs
        return ReluGrad()(grad * incoming, -y)


@register
class Selu(_Activation):
    def lower(self, x: Array) -> Array:
        wide = widened(x)
        return p.select(x < 0, p.expm1(wide) * _SELU_FLOOR, wide * _SELU_SCALE).astype(x.dtype)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return SeluGrad()(grad, op.outputs[0])


@register
class SeluGrad(EluGrad):
    def lower(self, grad: Array, y: Array) -> Array:
        return grad * p.select(y >= 0, _SELU_SCALE, y + _SELU_FLOOR)


@register
class Softplus(_Activation):
    def lower(self, x: Array) -> Array:
        wide = widened(x)
        # This is log(1 + exp(x)), arranged so that exp() cannot overflow.
        return (p.maximum(wide, 0) + p.log1p(p.exp(-abs(wide)))).astype(x.dtype)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return SoftplusGrad()(grad, op.inputs[0])


@register
class SoftplusGrad(_ActivationGrad):
    def lower(self, grad: Array, x: Array) -> Array:
        return grad * composites.sigmoid(x)

    def through_slope(self, op: Operation, grad: Tensor) -> Tensor:
        return grad * op.outputs[0] * math.sigmoid(-op.inputs[1])


@register
class Softsign(_Activation):
    def lower(self, x: Array) -> Array:
        return x / (abs(x) + 1)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return SoftsignGrad()(grad, op.inputs[0])


@register
class SoftsignGrad(_ActivationGrad):
    def lower(self, grad: Array, x: Array) -> Array:
        divisor = abs(x) + 1
        return grad / (divisor * divisor)

    def through_slope(self, op: Operation, grad: Tensor) -> Tensor:
        x = op.inputs[1]
        return grad * op.outputs[0] * (-2 * math.sign(x) / (abs(x) + 1))


def relu(features: Any, name: str | None = None) -> Tensor:
    """Replace each negative element of `features` with 0.

    Example:
        >>> ts.Session().run(ts.nn.relu([-1.0, 2.0])).tolist()
        [0.0, 2.0]
    """
    return Relu()(features, name=name)


def relu6(features: Any, name: str | None = None) -> Tensor:
    """Limit each element of `features` to the range from 0 to 6."""
    return Relu6()(features, name=name)


def leaky_relu(features: Any, alpha: Any = 0.2, name: str | None = None) -> Tensor:
    """Return `features` where it is positive, and `alpha * features` elsewhere."""
    with name_scope(name, "LeakyRelu", [features, alpha]) as scope:
        features = convert_to_tensor(features, name="features")
        if features.dtype.is_integer:
            features = math.cast(features, dtypes.float32)
        if holds_tensors(alpha):
            return math.subtract(relu(features), relu(-features) * alpha, name=scope)
        return LeakyRelu(alpha=float(alpha))(features, name=scope)


def elu(features: Any, name: str | None = None) -> Tensor:
    """Return `features` where it is positive, and `exp(features) - 1` elsewhere."""
    return Elu()(features, name=name)


def selu(features: Any, name: str | None = None) -> Tensor:
    """Return a scaled `elu`, whose constants keep activations near mean 0 and variance 1."""
    return Selu()(features, name=name)


def softplus(features: Any, name: str | None = None) -> Tensor:
    """Return `log(1 + exp(features))`, a smooth form of `relu`."""
    return Softplus()(features, name=name)


def softsign(features: Any, name: str | None = None) -> Tensor:
    """Return `features / (1 + abs(features))`, which lies between -1 and 1."""
    return Softsign()(features, name=name)


def crelu(features: Any, name: str | None = None, axis: int = -1) -> Tensor:
    """Join `relu(features)` and `relu(-features)` along `axis`, which doubles its size."""
    with name_scope(name, "CRelu", [features]) as scope:
        features = convert_to_tensor(features, name="features")
        return relu(array.concat([features, -features], axis, name=scope))


def swish(features: Any, beta: Any = 1.0) -> Tensor:
    """Return `features * sigmoid(beta * features)`."""
    features = convert_to_tensor(features, name="features")
    return math.multiply(features, math.sigmoid(features * beta), name="swish")
