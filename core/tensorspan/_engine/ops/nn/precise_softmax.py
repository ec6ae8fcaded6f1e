"""The softmaxes whose rounding ONNX defines differently from TensorFlow."""

from __future__ import annotations

from tensorspan._engine.graph.registry import register
from tensorspan._engine.ops.nn.softmax import LogSoftmax, Softmax, exponentials
from tensorspan.backend import primitives as p
from tensorspan.backend.composites import widened
from tensorspan.backend.tracing import Array


@register
class PreciseLogSoftmax(LogSoftmax):
    """A `LogSoftmax` that gives, say, -1e-18 for a near certainty, where TensorFlow gives 0."""

    def lower(self, logits: Array) -> Array:
        shifted, powers, _ = exponentials(logits)
        # The largest logit adds exactly 1 to the sum. Leaving that out keeps the small terms.
        is_largest = p.equal(shifted, 0)
        ties = p.reduce_sum(is_largest.astype(powers.dtype), [-1], keepdims=True) - 1
        others = p.reduce_sum(p.select(is_largest, 0, powers), [-1], keepdims=True)
        return (shifted - p.log1p(others + ties)).astype(logits.dtype)


@register
class StepwiseSoftmax(Softmax):
    """A `Softmax` that rounds after each step, as ONNX's does, but whose sum cannot overflow."""

    def lower(self, logits: Array) -> Array:
        powers = widened(p.exp(logits - p.reduce_max(logits, [-1], keepdims=True)))
        # The sum is at least 1. Scaled so that 1 is float16's smallest normal number, it rounds to
        # the same digits, and has room for a billion terms.
        scaled = p.reduce_sum(powers, [-1], keepdims=True) * 2.0**-14
        total = widened(scaled.astype(logits.dtype)) * 2.0**14
        return (powers / total).astype(logits.dtype)
