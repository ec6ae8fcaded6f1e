"""Weighted losses that join the graph's collection of losses, as in `tf.losses`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorspan import dtypes
from tensorspan._engine.graph.scopes import GraphKeys, add_to_collection, get_collection, name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math, reduce
from tensorspan._engine.ops.argument_aliases import either
from tensorspan._engine.ops.identity import stop_gradient
from tensorspan._engine.ops.nn import cross_entropy, weighting
from tensorspan._engine.ops.nn.activations import relu
from tensorspan._engine.ops.sources import constant, convert_to_tensor
from tensorspan.errors import require

__all__ = [
    "Reduction",
    "absolute_difference",
    "add_loss",
    "compute_weighted_loss",
    "cosine_distance",
    "get_losses",
    "get_regularization_loss",
    "get_regularization_losses",
    "get_total_loss",
    "hinge_loss",
    "huber_loss",
    "log_loss",
    "mean_squared_error",
    "sigmoid_cross_entropy",
    "softmax_cross_entropy",
    "sparse_softmax_cross_entropy",
]


class Reduction:
    """The choices for a loss's `reduction`: whether to sum the losses, and what to divide by."""

    NONE = "none"
    SUM = "weighted_sum"
    MEAN = "weighted_mean"
    SUM_OVER_BATCH_SIZE = "weighted_sum_over_batch_size"
    SUM_BY_NONZERO_WEIGHTS = SUM_OVER_NONZERO_WEIGHTS = "weighted_sum_by_nonzero_weights"


def _reduced(weighted: Tensor, weights: Tensor, reduction: str) -> Tensor:
    if reduction == Reduction.NONE:
        return weighted
    total = reduce.reduce_sum(weighted)
    if reduction == Reduction.SUM:
        return total
    if reduction == Reduction.MEAN:
        divisor = reduce.reduce_sum(weights)
    elif reduction == Reduction.SUM_OVER_BATCH_SIZE:
        divisor = array.size(weights)
    else:
        require(reduction == Reduction.SUM_BY_NONZERO_WEIGHTS, f"{reduction!r} is no Reduction")
        divisor = reduce.count_nonzero(weights, dtype=dtypes.int32)
    return math.div_no_nan(total, math.cast(divisor, total.dtype), name="value")


def compute_weighted_loss(
    losses: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    """Multiply `losses` by `weights`, reduce them, and add the result to `loss_collection`.

    `weights` is a scalar, or has the rank of `losses` and broadcasts to them.
    """
    with name_scope(scope, "weighted_loss", [losses, weights]):
        losses = convert_to_tensor(losses)
        weights = weighting.one_for_each(weights, losses)
        loss = _reduced(math.cast(losses, dtypes.float32) * weights, weights, reduction)
        loss = math.cast(loss, losses.dtype)
        add_loss(loss, loss_collection)
    return loss


def _operands(labels: Any, predictions: Any, dtype: Any = dtypes.float32) -> tuple[Tensor, Tensor]:
    """Both as `dtype`, or with None as the predictions' dtype."""
    require(labels is not None and predictions is not None, "give both labels and predictions")
    predictions = convert_to_tensor(predictions)
    labels, predictions = (math.cast(x, dtype or predictions.dtype) for x in (labels, predictions))
    weighting.require_alike(labels, predictions)
    return labels, predictions


def _elementwise(
    name: str, loss: Callable[[Tensor, Tensor], Tensor], formula: str
) -> Callable[..., Tensor]:
    def weighted(
        labels: Any,
        predictions: Any,
        weights: Any = 1.0,
        scope: str | None = None,
        loss_collection: str | None = GraphKeys.LOSSES,
        reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
    ) -> Tensor:
        with name_scope(scope, name, [predictions, labels, weights]) as scope:
            losses = loss(*_operands(labels, predictions))
            return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)

    weighted.__name__ = name
    weighted.__doc__ = f"Return the loss `{formula}`, weighted and reduced."
    return weighted


absolute_difference = _elementwise(
    "absolute_difference", lambda x, y: abs(x - y), "abs(labels - predictions)"
)
mean_squared_error = _elementwise(
    "mean_squared_error", math.squared_difference, "(labels - predictions) ** 2"
)


def huber_loss(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    delta: Any = 1.0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    """Return a loss that is half the squared error up to `delta`, and grows linearly beyond it."""
    with name_scope(scope, "huber_loss", [predictions, labels, weights]) as scope:
        error = abs(math.subtract(*_operands(labels, predictions)))
        curved = math.minimum(error, delta)
        losses = 0.5 * math.square(curved) + (error - curved) * delta
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def cosine_distance(
    labels: Any,
    predictions: Any,
    axis: int | None = None,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
    dim: int | None = None,
) -> Tensor:
    """Return the loss `1 - dot(labels, predictions)` along `axis`, for vectors of length 1."""
    axis = either(axis=axis, dim=dim)
    require(axis is not None, "cosine_distance needs an axis")
    with name_scope(scope, "cosine_distance_loss", [predictions, labels, weights]) as scope:
        products = math.multiply(*_operands(labels, predictions))
        losses = 1 - reduce.reduce_sum(products, axis, keepdims=True)
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def hinge_loss(
    labels: Any,
    logits: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    """Return the loss `max(0, 1 - logit)` where the label is 1, and `max(0, 1 + logit)` where 0."""
    with name_scope(scope, "hinge_loss", [logits, labels, weights]) as scope:
        labels, logits = _operands(labels, logits)
        losses = relu(1 - (2 * labels - 1) * logits)
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def log_loss(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    epsilon: float = 1e-7,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    """Return the cross entropy of predicted probabilities.

    `epsilon` keeps the logarithms finite.
    """
    with name_scope(scope, "log_loss", [predictions, labels, weights]) as scope:
        labels, chances = _operands(labels, predictions)
        of_yes, of_no = math.log(chances + epsilon), math.log(1 - chances + epsilon)
        losses = -labels * of_yes - (1 - labels) * of_no
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def sigmoid_cross_entropy(
    multi_class_labels: Any,
    logits: Any,
    weights: Any = 1.0,
    label_smoothing: float = 0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    """Return the cross entropy loss for logits that each decide between two classes.

    `label_smoothing` moves the labels toward a half.
    """
    values = [logits, multi_class_labels, weights]
    with name_scope(scope, "sigmoid_cross_entropy_loss", values) as scope:
        labels, logits = _operands(multi_class_labels, logits, dtype=None)
        if label_smoothing > 0:
            labels = labels * (1 - label_smoothing) + label_smoothing / 2
        losses = cross_entropy.sigmoid_cross_entropy_with_logits(labels, logits, "xentropy")
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def softmax_cross_entropy(
    onehot_labels: Any,
    logits: Any,
    weights: Any = 1.0,
    label_smoothing: float = 0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    """Return the cross entropy loss between one-hot labels and `softmax(logits)`.

    `label_smoothing` is the share of each label that is spread evenly over all the classes.
    """
    with name_scope(scope, "softmax_cross_entropy_loss", [logits, onehot_labels, weights]) as scope:
        labels, logits = _operands(onehot_labels, logits, dtype=None)
        dtype = logits.dtype
        if label_smoothing > 0:
            # In float16, each of many classes would get no share at all.
            labels, logits = math.widened(labels), math.widened(logits)
            classes = math.cast(array.shape(labels)[-1], labels.dtype)
            labels = labels * (1 - label_smoothing) + label_smoothing / classes
        labels = stop_gradient(labels, name="labels_stop_gradient")
        losses = cross_entropy.softmax_cross_entropy_with_logits_v2(labels, logits, name="xentropy")
        losses = math.cast(losses, dtype)
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def sparse_softmax_cross_entropy(
    labels: Any,
    logits: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    """Return the cross entropy loss of `softmax(logits)`, for labels that are class numbers."""
    with name_scope(scope, "sparse_softmax_cross_entropy_loss", [logits, labels, weights]) as scope:
        labels, logits = weighting.matched(labels, logits, class_axes=1)
        weights = weighting.squeezed_like(convert_to_tensor(weights), labels)
        losses = cross_entropy.sparse_softmax_cross_entropy_with_logits(labels, logits, "xentropy")
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def add_loss(loss: Any, loss_collection: str | None = GraphKeys.LOSSES) -> None:
    """Add `loss` to the collection that `get_losses` and `get_total_loss` read."""
    if loss_collection:
        add_to_collection(loss_collection, loss)


def get_losses(scope: str | None = None, loss_collection: str = GraphKeys.LOSSES) -> list[Tensor]:
    """Return the list of the losses in `loss_collection`, or of those under `scope`."""
    return get_collection(loss_collection, scope)


def get_regularization_losses(scope: str | None = None) -> list[Tensor]:
    """Return the list of the regularization losses, or of those under `scope`."""
    return get_collection(GraphKeys.REGULARIZATION_LOSSES, scope)


def get_regularization_loss(
    scope: str | None = None, name: str = "total_regularization_loss"
) -> Tensor:
    """Return the sum of the regularization losses, or of those under `scope`."""
    losses = get_regularization_losses(scope)
    return math.add_n(losses, name=name) if losses else constant(0.0)


def get_total_loss(
    add_regularization_losses: bool = True, name: str = "total_loss", scope: str | None = None
) -> Tensor:
    """Return the sum of the collected losses, by default with the regularization losses."""
    penalties = get_regularization_losses(scope) if add_regularization_losses else []
    return math.add_n(get_losses(scope) + penalties, name=name)
