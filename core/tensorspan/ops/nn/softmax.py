"""From scores to probabilities and ranks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorspan import shapes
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
from tensorspan.ops.sources import convert_to_tensor
from tensorspan.shapes import Shape
from tensorspan.spec import Spec


def exponentials(logits: Array) -> tuple[Array, Array, Array]:
    """The logits less their largest, the exponentials of those, and the sum of each row."""
    wide = widened(logits)
    shifted = wide - p.reduce_max(wide, [-1], keepdims=True)
    powers = p.exp(shifted)
    return shifted, powers, p.reduce_sum(powers, [-1], keepdims=True)


def _at_labels(rows: Array, labels: Array) -> Array:
    """rows[i, labels[i]] for each i, as a column."""
    count, classes = rows.shape
    offsets = p.iota(count, np.int32 if rows.size < 2**31 else np.int64) * classes
    return p.gather(rows.reshape([rows.size]), offsets + labels.astype(offsets.dtype))[:, None]


def softmax_gradient(probabilities: Tensor, grad: Tensor) -> Tensor:
    return (grad - reduce.reduce_sum(grad * probabilities, -1, keepdims=True)) * probabilities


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
        return grad - reduce.reduce_sum(grad, -1, keepdims=True) * math.exp(op.outputs[0])


@register
class InTopKV2(Op):
    signature = "predictions: float32, targets: T=index, k: T -> precision: bool"
    differentiable = False

    def infer(self, scores: Spec, targets: Spec, *k: Spec) -> Shape:
        for count in k:
            count.with_rank(0, "k")
        rows = scores.with_rank(2, "the predictions")[0], *targets.with_rank(1, "the targets")
        return (shapes.merge_dims(rows[0], rows[1], "the numbers of predictions and of targets"),)

    def lower(self, scores: Array, targets: Array, *k: Array) -> Array:
        better = p.reduce_sum((scores > _at_labels(scores, targets)).astype(targets.dtype), [1])
        is_finite = p.reduce_min(abs(scores) < np.inf, [1])
        is_class = (targets >= 0) & (targets < scores.shape[1])
        return (better < (k[0] if k else self.attrs["k"])) & is_finite & is_class


@register
class InTopK(InTopKV2):
    signature = "predictions: float32, targets: T=index -> precision: bool"
    k: int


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
    """exp(logits) over its sum along `axis`, which defaults to the last."""
    return _along(Softmax(), logits, either(-1, axis=axis, dim=dim), name)


def log_softmax(
    logits: Any, axis: int | None = None, name: str | None = None, dim: int | None = None
) -> Tensor:
    """The logarithm of `softmax`, accurate where that would underflow."""
    return _along(LogSoftmax(), logits, either(-1, axis=axis, dim=dim), name)


def in_top_k(predictions: Any, targets: Any, k: Any, name: str | None = None) -> Tensor:
    """For each row, whether fewer than `k` classes score above the target."""
    with name_scope(name, "in_top_k", [predictions, targets]):
        return InTopKV2()(predictions, targets, k, name=name)
