"""Metrics that accumulate over runs in local variables, as in `tf.metrics`.

Each returns two tensors: the value so far, and an update, which takes in a batch and gives the new
value. Running `local_variables_initializer()` starts them afresh.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.scopes import GraphKeys, add_to_collections, control_dependencies
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, debug, linalg, math, reduce, state
from tensorspan._engine.ops.identity import identity
from tensorspan._engine.ops.nn import weighting
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan.errors import require

__all__ = [
    "accuracy",
    "auc",
    "false_negatives",
    "false_positives",
    "mean",
    "mean_absolute_error",
    "mean_iou",
    "mean_squared_error",
    "precision",
    "recall",
    "root_mean_squared_error",
    "true_negatives",
    "true_positives",
]

# For each outcome of a yes-or-no prediction: the label, and the prediction.
_OUTCOMES = {
    "true_positives": (True, True),
    "false_negatives": (True, False),
    "true_negatives": (False, False),
    "false_positives": (False, True),
}
_SUMMATIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "trapezoidal": lambda left, right: (left + right) / 2,
    "minoring": math.minimum,
    "majoring": math.maximum,
}


class _Running(NamedTuple):
    value: Tensor
    update: Tensor

    def published(self, metrics_collections: Any, updates_collections: Any) -> _Running:
        add_to_collections(metrics_collections or (), self.value)
        add_to_collections(updates_collections or (), self.update)
        return self


def _total(name: str, amount: Tensor, shape: Sequence[int] = ()) -> _Running:
    """The sum of `amount` over the runs of the update."""
    total = state.Variable(
        lambda: array.zeros(shape, amount.dtype),
        trainable=False,
        collections=[GraphKeys.LOCAL_VARIABLES, GraphKeys.METRIC_VARIABLES],
        name=name,
    )
    return _Running(total.read_value(), state.assign_add(total, amount))


def _derived(formula: Callable[..., Tensor], *totals: _Running) -> _Running:
    values, updates = zip(*totals, strict=True)
    return _Running(identity(formula(*values), "value"), identity(formula(*updates), "update_op"))


def _weights(weights: Any, values: Tensor) -> Tensor:
    weights = convert_to_tensor(1.0 if weights is None else weights)
    return weighting.one_for_each(weighting.ranked_like(weights, values), values)


def _paired(labels: Any, predictions: Any) -> tuple[Tensor, Tensor]:
    pair = weighting.matched(labels, predictions)
    weighting.require_alike(*pair)
    return pair


def _mean(values: Any, weights: Any) -> _Running:
    values = math.cast(values, dtypes.float32)
    weights = _weights(weights, values)
    return _derived(
        lambda total, count: math.div_no_nan(total, math.maximum(count, 0)),
        _total("total", reduce.reduce_sum(values * weights)),
        _total("count", reduce.reduce_sum(weights)),
    )


def mean(
    values: Any,
    weights: Any = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Track the weighted mean of `values` over many runs.

    Return two tensors: the metric's value so far, and an update that adds a batch when it is run.
    The totals are local variables, which `local_variables_initializer` resets.
    """
    with state.variable_scope(name, "mean", [values, weights]):
        return _mean(values, weights).published(metrics_collections, updates_collections)


def _metric(
    default_name: str, meaning: str, measure: Callable[[Tensor, Tensor, Any], _Running]
) -> Callable[..., tuple[Tensor, Tensor]]:
    def metric(
        labels: Any,
        predictions: Any,
        weights: Any = None,
        metrics_collections: Any = None,
        updates_collections: Any = None,
        name: str | None = None,
    ) -> tuple[Tensor, Tensor]:
        with state.variable_scope(name, default_name, [labels, predictions, weights]):
            running = measure(*_paired(labels, predictions), weights)
            return running.published(metrics_collections, updates_collections)

    metric.__name__ = default_name
    metric.__doc__ = f"Track {meaning}.\n\nReturn the value and its update, as `mean` does."
    return metric


def _accuracy(labels: Tensor, predictions: Tensor, weights: Any) -> _Running:
    return _mean(math.equal(math.cast(predictions, labels.dtype), labels), weights)


def _absolute_error(labels: Tensor, predictions: Tensor, weights: Any) -> _Running:
    return _mean(abs(math.widened(predictions) - math.widened(labels)), weights)


def _squared_error(labels: Tensor, predictions: Tensor, weights: Any) -> _Running:
    return _mean(math.squared_difference(math.widened(labels), math.widened(predictions)), weights)


def _is_outcome(outcome: str, labels: Tensor, predictions: Tensor) -> Tensor:
    truth, guess = (
        math.equal(math.cast(x, dtypes.bool), wanted)
        for x, wanted in zip((labels, predictions), _OUTCOMES[outcome], strict=True)
    )
    return math.cast(truth & guess, dtypes.float32)


def _count(outcome: str, labels: Tensor, predictions: Tensor, weights: Any) -> _Running:
    found = _is_outcome(outcome, labels, predictions)
    return _total("count", reduce.reduce_sum(found * _weights(weights, found)))


def _counter(outcome: str) -> Callable[..., tuple[Tensor, Tensor]]:
    meaning = f"the total weight of the {outcome.replace('_', ' ')}"
    return _metric(outcome, meaning, lambda *batch: _count(outcome, *batch))


def _hit_rate(mistake: str, *batch: Any) -> _Running:
    counts = []
    for outcome in "true_positives", mistake:
        with state.variable_scope(None, outcome):
            counts.append(_count(outcome, *batch))
    return _derived(lambda hits, misses: math.div_no_nan(hits, hits + misses), *counts)


accuracy = _metric("accuracy", "how often a prediction equals its label", _accuracy)
mean_absolute_error = _metric("mean_absolute_error", "the mean absolute error", _absolute_error)
mean_squared_error = _metric("mean_squared_error", "the mean squared error", _squared_error)
root_mean_squared_error = _metric(
    "root_mean_squared_error",
    "the square root of the mean squared error",
    lambda *batch: _derived(math.sqrt, _squared_error(*batch)),
)
true_positives, false_negatives, true_negatives, false_positives = map(_counter, _OUTCOMES)
precision = _metric(
    "precision",
    "the share of the positive predictions that are right",
    lambda *batch: _hit_rate("false_positives", *batch),
)
recall = _metric(
    "recall",
    "the share of the positive labels that are found",
    lambda *batch: _hit_rate("false_negatives", *batch),
)


def auc(
    labels: Any,
    predictions: Any,
    weights: Any = None,
    num_thresholds: int = 200,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    curve: str = "ROC",
    name: str | None = None,
    summation_method: str = "trapezoidal",
    thresholds: Sequence[float] | None = None,
) -> tuple[Tensor, Tensor]:
    """Track the area under the "ROC" or "PR" curve, for predictions that are probabilities.

    The curve is sampled at the thresholds. Return the metric's value and its update, as `mean`
    does.
    """
    require(curve in ("ROC", "PR"), f"the curve is 'ROC' or 'PR', not {curve!r}")
    require(
        summation_method in _SUMMATIONS,
        f"summation_method must be one of {list(_SUMMATIONS)}, but is {summation_method!r}",
    )
    inner = np.linspace(0, 1, num_thresholds)[1:-1] if thresholds is None else sorted(thresholds)
    levels = np.array([-1e-7, *inner, 1 + 1e-7], np.float32)

    def area(tp: Tensor, fn: Tensor, tn: Tensor, fp: Tensor) -> Tensor:
        tiny = 1e-6  # It settles 0 / 0, at the ends of the curve.
        found = (tp + tiny) / (tp + fn + tiny)
        x, y = fp / (fp + tn + tiny), found
        if curve == "PR":
            x, y = found, (tp + tiny) / (tp + fp + tiny)
        return reduce.reduce_sum((x[:-1] - x[1:]) * _SUMMATIONS[summation_method](y[:-1], y[1:]))

    with state.variable_scope(name, "auc", [labels, predictions, weights]):
        labels, chances = _paired(labels, math.cast(predictions, dtypes.float32))
        is_valid = reduce.reduce_all((chances >= 0) & (chances <= 1))
        with control_dependencies([debug.Assert(is_valid, ["predictions must be in [0, 1]"])]):
            batch = labels, chances, _weights(weights, chances)
            labels, chances, weights = (array.reshape(x, [-1, 1]) for x in batch)
        counts = [
            _total(
                outcome,
                reduce.reduce_sum(_is_outcome(outcome, labels, chances > levels) * weights, 0),
                levels.shape,
            )
            for outcome in _OUTCOMES
        ]
        return _derived(area, *counts).published(metrics_collections, updates_collections)


def mean_iou(
    labels: Any,
    predictions: Any,
    num_classes: int,
    weights: Any = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Track the intersection over union, averaged over the classes that have been seen.

    Return the metric's value and its update, as `mean` does. The update gives the confusion matrix.
    """
    with state.variable_scope(name, "mean_iou", [labels, predictions, weights]):
        pair = _paired(labels, predictions)
        labels, predictions = (array.reshape(math.cast(x, dtypes.int64), [-1]) for x in pair)
        weights = None if weights is None else array.reshape(_weights(weights, pair[0]), [-1])
        batch = reduce.confusion_matrix(
            labels, predictions, num_classes, dtype=dtypes.float64, weights=weights
        )
        matrix, update = _total("total_confusion_matrix", batch, [num_classes, num_classes])
        matrix = math.cast(matrix, dtypes.float32)
        shared = linalg.diag_part(matrix)
        union = reduce.reduce_sum(matrix, 0) + reduce.reduce_sum(matrix, 1) - shared
        seen = reduce.count_nonzero(union, dtype=dtypes.float32)
        value = math.div_no_nan(reduce.reduce_sum(math.div_no_nan(shared, union)), seen)
        return _Running(value, update).published(metrics_collections, updates_collections)
