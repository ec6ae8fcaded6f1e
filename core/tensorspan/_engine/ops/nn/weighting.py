"""Lining up the labels, predictions and weights of a loss or a metric."""

from __future__ import annotations

from typing import Any

from tensorspan import dtypes
from tensorspan._engine.graph.scopes import control_dependencies
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, debug, math
from tensorspan._engine.ops.identity import identity
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan.errors import require


def require_alike(labels: Tensor, predictions: Tensor) -> None:
    require(
        labels.shape.is_compatible_with(predictions.shape),
        f"the labels {labels.shape} and the predictions {predictions.shape} must have one shape",
    )


def _has_spare_axis(x: Tensor, other: Tensor, expected: int) -> Tensor:
    """1 if `x` has one more axis than the `expected` number beyond those of `other`, or else 0."""
    return math.cast(math.equal(array.rank(x) - array.rank(other), expected + 1), dtypes.int32)


def squeezed_like(x: Tensor, other: Tensor, expected: int = 0) -> Tensor:
    """`x` without a last axis of size 1 that `other` does not call for."""
    shape, rank = x.spec.shape, other.shape.ndims
    if shape is not None and shape[-1:] not in ((1,), (None,)):
        return x
    if shape is not None and rank is not None:
        return array.squeeze(x, [-1]) if len(shape) - rank == expected + 1 else x
    return array.reshape(x, array.shape(x)[: array.rank(x) - _has_spare_axis(x, other, expected)])


def matched(labels: Any, predictions: Any, class_axes: int = 0) -> tuple[Tensor, Tensor]:
    """Both, less a spare last axis. The predictions have `class_axes` more than the labels."""
    require(labels is not None and predictions is not None, "give both labels and predictions")
    labels, predictions = convert_to_tensor(labels), convert_to_tensor(predictions)
    return (
        squeezed_like(labels, predictions, -class_axes),
        squeezed_like(predictions, labels, class_axes),
    )


def ranked_like(weights: Tensor, values: Tensor) -> Tensor:
    """`weights` with a last axis of size 1 more or less, if that gives the rank of `values`."""
    own, wanted = weights.shape.ndims, values.shape.ndims
    if own == 0:
        return weights
    if own is not None and wanted is not None:
        return array.expand_dims(weights, -1) if own < wanted else squeezed_like(weights, values)
    missing = array.ones([_has_spare_axis(values, weights, 0)], dtypes.int32)
    expanded = array.reshape(weights, array.concat([array.shape(weights), missing], 0))
    return squeezed_like(expanded, values)


def one_for_each(weights: Any, values: Tensor) -> Tensor:
    """A float32 weight for each value, from a scalar or from weights of the values' rank."""
    weights = math.cast(weights, dtypes.float32)
    own, wanted = weights.shape.ndims, values.shape.ndims
    require(
        not own or wanted in (None, own),
        f"weights can not be broadcast to values: {weights.shape} is neither a scalar "
        f"nor of the rank of {values.shape}",
    )
    if own is None or (own and wanted is None):
        # Broadcasting would line a lower rank up with the last axes, and weigh the wrong values.
        rank = array.rank(weights)
        fits = math.equal(rank, 0) | math.equal(rank, array.rank(values))
        message = "weights can not be broadcast to values:"
        failure = debug.Assert(fits, [message, array.shape(weights), array.shape(values)])
        with control_dependencies([failure]):
            weights = identity(weights)
    return array.broadcast_to(weights, array.shape(values))
