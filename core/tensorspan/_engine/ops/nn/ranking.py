"""Whether a class is among those with the best scores."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array

__all__ = ["in_top_k"]


def _at_labels(rows: Array, labels: Array) -> Array:
    """rows[i, labels[i]] for each i, as a column."""
    count, classes = rows.shape
    offsets = p.iota(count, np.int32 if rows.size < 2**31 else np.int64) * classes
    return p.gather(rows.reshape([rows.size]), offsets + labels.astype(offsets.dtype))[:, None]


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


def in_top_k(predictions: Any, targets: Any, k: Any, name: str | None = None) -> Tensor:
    """Return whether each row's target class is among its `k` best. Ties count in its favour."""
    with name_scope(name, "in_top_k", [predictions, targets]):
        return InTopKV2()(predictions, targets, k, name=name)
