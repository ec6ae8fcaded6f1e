"""The ops with which quantisation-aware training rounds floats to a few levels.

The last bit of each step decides where a value halfway between two levels goes, so the arithmetic
is TensorFlow's, in its order. Some products pass through a `minimum` that never changes them. It
keeps a compiler from fusing the product with the next addition, which would skip a rounding.
"""

from __future__ import annotations

from typing import ClassVar, NamedTuple

import numpy as np

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.errors import require


class _Levels(NamedTuple):
    """The evenly spaced values that a quantised tensor can take."""

    lowest: Array
    highest: Array
    step: Array
    per_unit: Array
    """1 / step, which is computed from the limits and so rounded only once."""


class _FakeQuant(Op):
    """The limits are the attributes `min` and `max`, or else the last two inputs."""

    num_bits: int = 8
    narrow_range: bool = False

    def checked(self, x: Spec, *limits: Spec) -> Shape:
        require(2 <= self.num_bits <= 16, f"num_bits must be 2 to 16, but is {self.num_bits}")
        require(limits or self.attrs["min"] < self.attrs["max"], "min must be below max")
        for limit in limits:
            shapes.merge(limit.shape, x.dims[-1:] if "PerChannel" in self.type_name else ())
        return x.shape

    def levels(self, *limits: Array) -> _Levels:
        """The levels between the limits, moved so that zero is one of them."""
        low, high = limits or (p.full((), self.attrs[name], np.float32) for name in ("min", "max"))
        first, last = int(self.narrow_range), 2**self.num_bits - 1
        step = (high - low) / (last - first)
        place = p.minimum(p.maximum(first - low / step, first), last)
        zero = p.floor(place) + (place - p.floor(place) >= 0.5).astype(np.float32)
        lowest = p.minimum((first - zero) * step, 0)
        return _Levels(lowest, (last - zero) * step, step, (last - first) / (high - low))


@register
class FakeQuantWithMinMaxVars(_FakeQuant):
    signature = "inputs: float32, min: float32, max: float32 -> outputs: float32"
    divides: ClassVar[bool] = True
    """Whether TensorFlow's kernel divides by the step. The others multiply by its inverse."""

    def infer(self, *operands: Spec) -> Shape:
        return self.checked(*operands)

    def lower(self, x: Array, *limits: Array) -> Array:
        low, high, step, per_unit = self.levels(*limits)
        height = p.minimum(p.maximum(x, low), high) - low
        steps = height / step if self.divides else p.minimum(height * per_unit, 2**self.num_bits)
        level = p.floor(steps - p.floor(0.5 - low * per_unit) + 0.5)
        return p.select(p.equal(step, 0), 0, level * step)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        return _GRADIENTS[type(self)](**self.attrs).apply(grad, *op.inputs).outputs


@register
class FakeQuantWithMinMaxVarsPerChannel(FakeQuantWithMinMaxVars):
    divides = False


@register
class FakeQuantWithMinMaxArgs(FakeQuantWithMinMaxVars):
    signature = "inputs: float32 -> outputs: float32"
    divides = False
    min: float = -6.0
    max: float = 6.0


@register
class FakeQuantWithMinMaxVarsGradient(_FakeQuant):
    """It passes straight through the rounding, or goes to the limit at which a value was cut."""

    signature = (
        "gradients: float32, inputs: float32, min: float32, max: float32 -> "
        "backprops_wrt_input: float32, backprop_wrt_min: float32, backprop_wrt_max: float32"
    )

    def infer(self, grad: Spec, x: Spec, *limits: Spec) -> list[Shape]:
        return [shapes.merge(grad.shape, self.checked(x, *limits)), *(y.shape for y in limits)]

    def lower(self, grad: Array, x: Array, *limits: Array) -> list[Array]:
        low, high, *_ = self.levels(*limits)  # Without a range they are NaN, and nothing is cut.
        cuts = x < low, x > high
        of_limits = (
            p.reduce_sum(p.select(cut, grad, 0), range(x.rank - limit.rank))
            for cut, limit in zip(cuts, limits, strict=False)
        )
        return [p.select(cuts[0] | cuts[1], 0, grad), *of_limits]


@register
class FakeQuantWithMinMaxVarsPerChannelGradient(FakeQuantWithMinMaxVarsGradient):
    pass


@register
class FakeQuantWithMinMaxArgsGradient(FakeQuantWithMinMaxVarsGradient):
    signature = "gradients: float32, inputs: float32 -> backprops: float32"
    min: float = -6.0
    max: float = 6.0


_GRADIENTS: dict[type[Op], type[Op]] = {
    FakeQuantWithMinMaxArgs: FakeQuantWithMinMaxArgsGradient,
    FakeQuantWithMinMaxVars: FakeQuantWithMinMaxVarsGradient,
    FakeQuantWithMinMaxVarsPerChannel: FakeQuantWithMinMaxVarsPerChannelGradient,
}
