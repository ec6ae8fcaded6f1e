"""Local response normalisation, which scales each channel by its neighbours."""

from __future__ import annotations

from typing import Any

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan.backend import composites, shapes
from tensorspan.backend import primitives as p
from tensorspan.backend.composites import widened
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.errors import require

__all__ = ["local_response_normalization"]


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


def local_response_normalization(
    input: Any,
    depth_radius: int = 5,
    bias: float = 1,
    alpha: float = 1,
    beta: float = 0.5,
    name: str | None = None,
) -> Tensor:
    """Divide each element by `(bias + alpha * s) ** beta`, to damp it by its neighbours.

    Here `s` is the sum of squares over the channels within `depth_radius` of its own.
    """
    op = LRN(depth_radius=int(depth_radius), bias=float(bias), alpha=float(alpha), beta=float(beta))
    return op(input, name=name)
