"""TensorFlow's quantisation by a range of floats. The arithmetic is TensorFlow's, in its order."""

from __future__ import annotations

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.checks import check
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import DType
from tensorspan.errors import require


class _WithRange(Op):
    """There is one range, or one for each slice along `axis` if that is not -1."""

    narrow_range: bool = False
    axis: int = -1

    def infer(self, x: Spec, *_: Spec) -> Shape:
        require(self.axis == -1 or 0 <= self.axis < x.rank, f"there is no axis {self.axis}")
        return x.shape

    def spread(self, limit: Array, x: Array) -> Array:
        """Return one end of the ranges, shaped to broadcast against `x`."""
        if self.axis == -1:
            return limit.reshape(())
        return limit.reshape([x.shape[self.axis], *[1] * (x.rank - 1 - self.axis)])


@register
class Dequantize(_WithRange):
    signature = "input: T=quantized, min_range: float32, max_range: float32 -> output: dtype=float"
    mode: str = "MIN_COMBINED"
    dtype: DType = dtypes.float32

    def lower(self, x: Array, low: Array, high: Array) -> Array:
        low, high = self.spread(low, x), self.spread(high, x)
        first, last = float(np.iinfo(x.dtype).min), float(np.iinfo(x.dtype).max)
        levels, step = x.astype(np.float32), (high - low) / (last - first)
        if self.mode == "MIN_COMBINED":
            values = (levels - first) * step + low
        elif self.mode == "MIN_FIRST":
            require(self.axis == -1, "MIN_FIRST takes no axis")
            whole_steps = p.floor(abs(low / step) + 0.5) * step
            start = p.select(p.equal(step, 0), low, p.select(low < 0, -whole_steps, whole_steps))
            values = (start - first * step) + levels * step
        else:
            require(self.mode == "SCALED", f"there is no mode {self.mode!r}")
            step = (
                p.maximum(low / (first + self.narrow_range), high / last) if first else high / last
            )
            values = levels * step
        return values.astype(self.dtype.numpy)


class _Simulated(_WithRange):
    """Rounds floats to the values that integers of some bits could stand for. Zero stays zero."""

    signed_input: bool = True

    def rounded(self, x: Array, low: Array, high: Array, bits: int) -> Array:
        require(0 < bits < 63 - self.signed_input, f"cannot quantise to {bits} bits")
        mode = self.attrs.get("round_mode", "HALF_TO_EVEN")
        require(mode in ("HALF_TO_EVEN", "HALF_UP"), f"there is no round_mode {mode!r}")
        if self.attrs["range_given"]:
            low, high = self.spread(low, x), self.spread(high, x)
            check(low <= high, lambda: "input_min must not be above input_max")
        else:
            others = [axis for axis in range(x.rank) if axis != self.axis]
            low, high = p.reduce_min(x, others, True), p.reduce_max(x, others, True)
        last = float(2 ** (bits - self.signed_input) - 1)
        first = -last - 1 + self.narrow_range if self.signed_input else 0.0
        largest = float(dtypes.finfo(x.dtype).max)
        from_low = p.select(low * first > 0, first / low, largest)
        from_high = p.select(high * last > 0, last / high, largest)
        low_decides = from_low < from_high
        step = p.select(low_decides, low / first, high / last)
        if self.attrs["range_given"]:
            x = p.minimum(x, p.select(low_decides, last * step, high))
            x = p.maximum(x, p.select(low_decides, low, first * step))
        # The maximum changes nothing. It keeps a compiler from fusing the product with the sum.
        levels = p.maximum(x * p.minimum(from_low, from_high), -largest)
        return (p.floor(levels + 0.5) if mode == "HALF_UP" else p.rint(levels)) * step

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        """It passes straight through the rounding."""
        return grad


@register
class QuantizeAndDequantizeV2(_Simulated):
    signature = "input: T=float, input_min: T, input_max: T -> output: T"
    num_bits: int = 8
    range_given: bool = False
    round_mode: str = "HALF_TO_EVEN"

    def lower(self, x: Array, low: Array, high: Array) -> Array:
        return self.rounded(x, low, high, self.num_bits)


@register
class QuantizeAndDequantizeV3(_Simulated):
    signature = "input: T=float, input_min: T, input_max: T, num_bits: int32 -> output: T"
    range_given: bool = True

    def lower(self, x: Array, low: Array, high: Array, bits: Array) -> Array:
        return self.rounded(x, low, high, int(bits.item()))


@register
class QuantizeAndDequantizeV4(QuantizeAndDequantizeV2):
    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:  # type: ignore[override]
        return QuantizeAndDequantizeV4Grad(axis=self.axis).apply(grad, *op.inputs).outputs


@register
class QuantizeAndDequantizeV4Grad(Op):
    """The gradient passes only within the range. As in TensorFlow, the range's ends get zeros."""

    signature = (
        "gradients: T=float, input: T, input_min: T, input_max: T -> "
        "input_backprop: T, input_min_backprop: T, input_max_backprop: T"
    )
    axis: int = -1

    def infer(self, grad: Spec, x: Spec, low: Spec, high: Spec) -> list[Shape]:
        return [
            shapes.merge(grad.shape, _WithRange(axis=self.axis).infer(x)),
            low.shape,
            high.shape,
        ]

    def lower(self, grad: Array, x: Array, low: Array, high: Array) -> list[Array]:
        spread = _WithRange(axis=self.axis).spread
        is_inside = (x >= spread(low, x)) & (x <= spread(high, x))
        return [p.select(is_inside, grad, 0), *(p.full(y.shape, 0, x.dtype) for y in (low, high))]
