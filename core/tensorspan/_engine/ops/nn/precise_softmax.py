"""Log-probabilities that stay accurate where a probability is nearly 1."""

from __future__ import annotations

from tensorspan._engine.graph.registry import register
from tensorspan._engine.ops.nn.softmax import LogSoftmax, exponentials
from tensorspan.backend import primitives as p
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
