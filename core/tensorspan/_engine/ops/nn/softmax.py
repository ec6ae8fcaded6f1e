"""From scores to probabilities."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math, reduce
from tensorspan._engine.ops.argument_aliases import either
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan.backend import composites, shapes
from tensorspan.backend import primitives as p
from tensorspan.backend.composites import widened
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.errors import require

__all__ = ["log_softmax", "softmax"]


def exponentials(logits: Array) -> tuple[Array, Array, Array]:
    """The logits less their largest, the exponentials of those, and the sum of each row."""
    wide = widened(logits)
    shifted = wide - p.reduce_max(wide, [-1], keepdims=True)
    powers = p.exp(shifted)
    return shifted, powers, p.reduce_sum(powers, [-1], keepdims=True)


def softmax_gradient(probabilities: Tensor, grad: Tensor) -> Tensor:
    """The gradient for the logits, from that for their softmax."""
    wide, shares = math.widened(grad), math.widened(probabilities)
    return math.cast((wide - reduce.reduce_sum(wide * shares, -1, True)) * shares, grad.dtype)


@register
class Softmax(Op):
    signature = "logits: T=float -> softmax: T"

    def infer(self, logits: Spec) -> Shape:
        require(logits.rank, "the logits must not be a scalar")
        return logits.shape

    def lower(self, logits: Array) -> Array:
        return composites.softmax(logits)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return softmax_gradient(op.outputs[0], grad)


@register
class LogSoftmax(Softmax):
    signature = "logits: T=float -> logsoftmax: T"

    def lower(self, logits: Array) -> Array:
        shifted, _, total = exponentials(logits)
        return (shifted - p.log(total)).astype(logits.dtype)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        wide, shares = math.widened(grad), math.exp(math.widened(op.outputs[0]))
        return math.cast(wide - reduce.reduce_sum(wide, -1, keepdims=True) * shares, grad.dtype)


def _along(op: Callable[..., Tensor], logits: Any, axis: int, name: str | None) -> Tensor:
    """Apply to `axis` an op that works on the last."""
    if axis == -1:
        return op(logits, name=name)
    logits = convert_to_tensor(logits)
    rank = logits.shape.ndims
    if rank is None:
        axes = array.range(array.rank(logits))
        chosen, last = axes[axis], axes[-1]
        step = math.cast(math.equal(axes, chosen), axes.dtype)
        step -= math.cast(math.equal(axes, last), axes.dtype)
        swap: Any = axes + step * (last - chosen)
    else:
        axis, swap = shapes.normalize_axis(axis, rank), list(range(rank))
        if axis == rank - 1:
            return op(logits, name=name)
        swap[axis], swap[-1] = swap[-1], swap[axis]
    return array.transpose(op(array.transpose(logits, swap)), swap, name=name)


def softmax(
    logits: Any, axis: int | None = None, name: str | None = None, dim: int | None = None
) -> Tensor:
    """Turn `logits` into probabilities that sum to 1 along `axis`, which defaults to the last.

    The result is `exp(logits)` divided by its sum.

    Example:
        >>> ts.Session().run(ts.nn.softmax([3.0, 3.0])).tolist()
        [0.5, 0.5]
    """
    return _along(Softmax(), logits, either(-1, axis=axis, dim=dim), name)


def log_softmax(
    logits: Any, axis: int | None = None, name: str | None = None, dim: int | None = None
) -> Tensor:
    """Return `log(softmax(logits))`, which stays accurate where `softmax` would underflow."""
    return _along(LogSoftmax(), logits, either(-1, axis=axis, dim=dim), name)
