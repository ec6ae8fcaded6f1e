"""Cross entropy between labels and the probabilities that logits stand for."""

from __future__ import annotations

from typing import Any

from tensorspan._engine.graph.op import Gradient, Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math
from tensorspan._engine.ops.argument_aliases import either
from tensorspan._engine.ops.checks import check_indices
from tensorspan._engine.ops.identity import stop_gradient
from tensorspan._engine.ops.nn import activations, softmax
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.composites import widened
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array, broadcast_shape
from tensorspan.errors import require

__all__ = [
    "sigmoid_cross_entropy_with_logits",
    "softmax_cross_entropy_with_logits",
    "softmax_cross_entropy_with_logits_v2",
    "sparse_softmax_cross_entropy_with_logits",
    "weighted_cross_entropy_with_logits",
]


class _CrossEntropy(Op):
    """Its outputs are the loss of each row, and that loss's gradient for the logits."""

    takes_raw_gradients = True  # Only a second-order gradient reaches the second output.

    def logits_gradient(self, op: Operation, of_loss: Gradient, of_backprop: Gradient) -> Tensor:
        terms = []
        if of_loss is not None:
            terms.append(array.expand_dims(of_loss, -1) * op.outputs[1])
        if of_backprop is not None:
            probabilities = softmax.softmax(op.inputs[0])
            terms.append(softmax.softmax_gradient(probabilities, of_backprop._as_tensor()))
        return sum(terms[1:], terms[0])


@register
class SoftmaxCrossEntropyWithLogits(_CrossEntropy):
    signature = "features: T=float, labels: T -> loss: T, backprop: T"

    def infer(self, logits: Spec, labels: Spec) -> list[Shape]:
        both = shapes.broadcast(
            *((None, None) if x.shape is None else x.shape for x in (logits, labels))
        )
        require(len(both) == 2, "the logits and the labels must be [batch, classes]")
        return [both[:1], both]

    def lower(self, logits: Array, labels: Array) -> list[Array]:
        logits = logits.broadcast_to(broadcast_shape([logits, labels]))
        shifted, powers, total = softmax.exponentials(logits)
        loss = p.reduce_sum(widened(labels) * (p.log(total) - shifted), [1])
        return [x.astype(logits.dtype) for x in (loss, powers / total - widened(labels))]

    def gradient(self, op: Operation, of_loss: Gradient, of_backprop: Gradient) -> list[Tensor]:
        logits, labels = op.inputs
        terms = [] if of_backprop is None else [-of_backprop._as_tensor()]
        if of_loss is not None:
            terms.append(array.expand_dims(of_loss, -1) * -softmax.log_softmax(logits))
        of_logits, of_labels = (
            self.logits_gradient(op, of_loss, of_backprop),
            sum(terms[1:], terms[0]),
        )
        return [math.unbroadcast(of_logits, logits), math.unbroadcast(of_labels, labels)]


@register
class SparseSoftmaxCrossEntropyWithLogits(_CrossEntropy):
    signature = "features: T=float, labels: Tlabels=index -> loss: T, backprop: T"

    def infer(self, logits: Spec, labels: Spec) -> list[Shape]:
        rows, classes = logits.with_rank(2, "the logits")
        (count,) = labels.with_rank(1, "the labels")
        require(classes != 0, "there must be at least one class")
        rows = shapes.merge_dims(rows, count, "the numbers of rows of logits and of labels")
        return [(rows,), (rows, classes)]

    def lower(self, logits: Array, labels: Array) -> list[Array]:
        rows, classes = logits.shape
        check_indices(labels, classes, "labels")
        shifted, powers, total = softmax.exponentials(logits)
        is_label = p.equal(labels[:, None], p.iota(classes, labels.dtype))
        # A sum over the row, unlike a gather, joins the kernel that finds `total`.
        loss = p.log(total).reshape([rows]) - p.reduce_sum(p.select(is_label, shifted, 0), [1])
        backprop = powers / total - is_label.astype(total.dtype)
        return [x.astype(logits.dtype) for x in (loss, backprop)]

    def gradient(self, op: Operation, of_loss: Gradient, of_backprop: Gradient) -> list[Tensor]:
        return [self.logits_gradient(op, of_loss, of_backprop)]


def _operands(labels: Any, logits: Any) -> tuple[Tensor, Tensor]:
    require(labels is not None and logits is not None, "both labels and logits must be given")
    logits = convert_to_tensor(logits, name="logits")
    return convert_to_tensor(labels, name="labels", preferred_dtype=logits.dtype), logits


def _as_rows(x: Tensor) -> Tensor:
    return x if x.shape.ndims == 2 else array.reshape(x, [-1, array.shape(x)[-1]])


def _axis_last(x: Tensor, axis: int) -> Tensor:
    rank = x.shape.ndims
    if axis == -1:
        return x
    require(rank is not None, "with an axis other than -1, the rank must be known")
    others = list(range(rank or 0))
    others.append(others.pop(shapes.normalize_axis(axis, len(others))))
    return array.transpose(x, others)


def softmax_cross_entropy_with_logits_v2(
    labels: Any,
    logits: Any,
    axis: int | None = None,
    name: str | None = None,
    dim: int | None = None,
) -> Tensor:
    """Like `softmax_cross_entropy_with_logits`, but let gradients reach the labels too."""
    axis = either(-1, axis=axis, dim=dim)
    with name_scope(name, "softmax_cross_entropy_with_logits", [logits, labels]) as scope:
        labels, logits = (_axis_last(x, axis) for x in _operands(labels, logits))
        labels = math.cast(labels, logits.dtype)
        loss = SoftmaxCrossEntropyWithLogits()(_as_rows(logits), _as_rows(labels), name=scope)
        return array.reshape(loss, array.shape(logits)[:-1], name="Reshape_2")


def softmax_cross_entropy_with_logits(
    labels: Any = None,
    logits: Any = None,
    dim: int = -1,
    name: str | None = None,
    axis: int | None = None,
) -> Tensor:
    """Return the cross entropy between the probabilities `labels` and `softmax(logits)`.

    That is `-sum(labels * log_softmax(logits))` along `axis`. No gradient reaches the labels.
    """
    with name_scope(name, "softmax_cross_entropy_with_logits_sg", [logits, labels]) as scope:
        labels, logits = _operands(labels, logits)
        labels = stop_gradient(labels, name="labels_stop_gradient")
    axis = dim if axis is None else axis
    return softmax_cross_entropy_with_logits_v2(labels, logits, axis, scope)


def sparse_softmax_cross_entropy_with_logits(
    labels: Any = None, logits: Any = None, name: str | None = None
) -> Tensor:
    """Return the cross entropy of each row of `logits`, given the number of its true class.

    That is `-log_softmax(logits)` at the class that the label names.
    """
    require(labels is not None and logits is not None, "both labels and logits must be given")
    op = SparseSoftmaxCrossEntropyWithLogits()
    with name_scope(name, op.type_name, [labels, logits]) as scope:
        labels, logits = convert_to_tensor(labels), convert_to_tensor(logits)
        require(
            logits.shape.ndims != 0 and labels.shape.is_compatible_with(logits.shape[:-1]),
            f"'{scope[:-1]}': the labels {labels.shape} must have the shape of the logits "
            f"{logits.shape} without their last axis",
        )
        if logits.shape.ndims == 2:
            return op(logits, labels, name=name)
        # Labels with the right size but the wrong shape must not pass once they are flat.
        labels = math.add_n([labels, array.zeros(array.shape(logits)[:-1], labels.dtype)])
        loss = op(_as_rows(logits), array.reshape(labels, [-1]), name=name)
        return array.reshape(loss, array.shape(labels))


def _alike(labels: Any, logits: Any) -> tuple[Tensor, Tensor]:
    labels, logits = _operands(labels, logits)
    require(
        labels.shape.is_compatible_with(logits.shape),
        f"the labels {labels.shape} and the logits {logits.shape} must have one shape",
    )
    return labels, logits


def sigmoid_cross_entropy_with_logits(
    labels: Any = None, logits: Any = None, name: str | None = None
) -> Tensor:
    """Return the cross entropy between each label and `sigmoid` of its logit.

    Each element is a separate choice between two classes, so the result has the shape of `logits`.
    """
    with name_scope(name, "logistic_loss", [logits, labels]) as scope:
        labels, logits = _alike(labels, logits)
        # softplus(x) - x * z would lose a small loss to cancellation where x is large.
        misses = labels * activations.softplus(-logits)
        return math.add(misses, (1 - labels) * activations.softplus(logits), name=scope)


def weighted_cross_entropy_with_logits(
    labels: Any = None,
    logits: Any = None,
    pos_weight: Any = None,
    name: str | None = None,
    targets: Any = None,
) -> Tensor:
    """Like `sigmoid_cross_entropy_with_logits`, but weight the positive class by `pos_weight`."""
    labels = either(labels=labels, targets=targets)
    with name_scope(name, "logistic_loss", [logits, labels]) as scope:
        labels, logits = _alike(labels, logits)
        misses = labels * pos_weight * activations.softplus(-logits)
        return math.add(misses, (1 - labels) * activations.softplus(logits), name=scope)
