"""Non-max suppression: choosing the best of boxes that overlap."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from tensorspan._engine.graph.op import HostOp
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.dtypes import NDArray
from tensorspan.errors import require

__all__ = ["combined_non_max_suppression", "non_max_suppression", "non_max_suppression_with_scores"]

_BOXES = "boxes: T=float, scores: T, max_output_size: int32"


def _choose(
    boxes: NDArray,
    scores: NDArray,
    limit: Any,
    iou_threshold: Any,
    score_threshold: Any = -math.inf,
    sigma: Any = 0,
) -> tuple[NDArray, NDArray]:
    """The indices of the boxes chosen, best first, and the scores with which they were."""
    require(limit >= 0, f"max_output_size must not be negative, but is {limit}")
    require(0 <= iou_threshold <= 1, f"iou_threshold must be in [0, 1], but is {iou_threshold}")
    require(sigma >= 0, f"soft_nms_sigma must not be negative, but is {sigma}")
    corners, scores = boxes.astype(np.float32).reshape(-1, 2, 2), scores.copy()
    low, high = corners.min(1), corners.max(1)
    areas = (high - low).prod(1)

    chosen: list[int] = []
    left = np.flatnonzero(scores > score_threshold)
    while len(left) and len(chosen) < limit:
        best = left[scores[left].argmax()]
        chosen.append(best)
        left = left[left != best]
        sides = np.minimum(high[left], high[best]) - np.maximum(low[left], low[best])
        shared = sides.clip(0).prod(1)
        union = areas[left] + areas[best] - shared
        overlap = np.divide(shared, union, out=np.zeros_like(shared), where=shared > 0)
        if sigma:
            scores[left] *= np.exp(-0.5 / sigma * overlap * overlap)
        left = left[scores[left] > score_threshold if sigma else overlap <= iou_threshold]
    return np.array(chosen, np.int32), scores[chosen]


@register
class NonMaxSuppressionV2(HostOp):
    signature = f"{_BOXES}, iou_threshold: T_threshold=float -> selected_indices: int32"
    differentiable = False

    def infer(self, boxes: Spec, scores: Spec, *settings: Spec) -> Shape | list[Shape]:
        count, corners = boxes.with_rank(2, "the boxes")
        require(corners in (None, 4), f"a box must be 4 numbers, not {corners}")
        (score_count,) = scores.with_rank(1, "the scores")
        shapes.merge_dims(count, score_count, "the numbers of boxes and of scores")
        for setting in settings:
            setting.with_rank(0, "a limit or a threshold")
        return (None,)

    def run(self, *operands: NDArray) -> NDArray | list[NDArray]:
        return _choose(*operands)[0]


@register
class NonMaxSuppression(NonMaxSuppressionV2):
    signature = "boxes: float32, scores: float32, max_output_size: int32 -> selected_indices: int32"
    iou_threshold: float = 0.5

    def run(self, *operands: NDArray) -> NDArray:
        boxes, scores, limit = operands
        return _choose(boxes, scores, limit, self.iou_threshold)[0]


@register
class NonMaxSuppressionV3(NonMaxSuppressionV2):
    signature = (
        f"{_BOXES}, iou_threshold: T_threshold=float, score_threshold: T_threshold -> "
        "selected_indices: int32"
    )


@register
class NonMaxSuppressionV5(NonMaxSuppressionV2):
    signature = (
        f"{_BOXES}, iou_threshold: T, score_threshold: T, soft_nms_sigma: T -> "
        "selected_indices: int32, selected_scores: T, valid_outputs: int32"
    )
    pad_to_max_output_size: bool = False

    def infer(self, *operands: Spec) -> list[Shape]:
        super().infer(*operands)
        length = operands[2].peek() if self.pad_to_max_output_size else (None,)
        return [length, length, ()]

    def run(self, *operands: NDArray) -> list[NDArray]:
        indices, scores = _choose(*operands)
        spare = int(operands[2]) - len(indices) if self.pad_to_max_output_size else 0
        padded = [np.pad(values, (0, spare)) for values in (indices, scores)]
        return [*padded, np.array(len(indices), np.int32)]


@register
class NonMaxSuppressionV4(NonMaxSuppressionV5):
    signature = f"{NonMaxSuppressionV3.signature}, valid_outputs: int32"

    def infer(self, *operands: Spec) -> list[Shape]:
        return super().infer(*operands)[::2]

    def run(self, *operands: NDArray) -> list[NDArray]:
        return super().run(*operands)[::2]


@register
class CombinedNonMaxSuppression(HostOp):
    """Suppression within each class of each image. The results are padded with zeros."""

    signature = (
        "boxes: float32, scores: float32, max_output_size_per_class: int32, max_total_size: int32, "
        "iou_threshold: float32, score_threshold: float32 -> nmsed_boxes: float32, "
        "nmsed_scores: float32, nmsed_classes: float32, valid_detections: int32"
    )
    differentiable = False
    pad_per_class: bool = False
    clip_boxes: bool = True

    def infer(self, boxes: Spec, scores: Spec, each: Spec, total: Spec, *_: Spec) -> list[Shape]:
        *counts, variants, corners = boxes.with_rank(4, "the boxes")
        *score_counts, classes = scores.with_rank(3, "the scores")
        batch, _count = shapes.merge(tuple(counts), tuple(score_counts)) or ()
        require(corners in (None, 4), f"a box must be 4 numbers, not {corners}")
        require(
            variants in (None, 1) or classes in (None, variants),
            f"there must be one box for all {classes} classes, or one for each, not {variants}",
        )
        limits = [*total.peek(), *[shapes.product([*each.peek(), classes])] * self.pad_per_class]
        length = None if None in limits else min(limit or 0 for limit in limits)
        require(length is None or length > 0, "the limits on the detections must be positive")
        return [(batch, length, 4), (batch, length), (batch, length), (batch,)]

    def run(self, boxes: NDArray, scores: NDArray, *settings: NDArray) -> list[NDArray]:
        (each, total, *thresholds), (batch, _, classes) = settings, scores.shape
        boxes = np.broadcast_to(boxes, (*scores.shape, 4))
        length = min(total, each * classes) if self.pad_per_class else total
        found, counts = np.zeros((batch, length, 6), np.float32), np.zeros(batch, np.int32)
        for i in range(batch):
            rows = [
                (*boxes[i, box, kind], scores[i, box, kind], kind)
                for kind in range(classes)
                for box in _choose(boxes[i, :, kind], scores[i, :, kind], each, *thresholds)[0]
            ]
            best = sorted(rows, key=lambda row: -row[4])[:length]
            found[i, : len(best)], counts[i] = np.reshape(best, (-1, 6)), len(best)
        corners = found[..., :4].clip(0, 1) if self.clip_boxes else found[..., :4]
        return [*map(np.ascontiguousarray, (corners, found[..., 4], found[..., 5])), counts]


def non_max_suppression(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    name: str | None = None,
) -> Tensor:
    """Choose boxes in order of score, skipping those that overlap a chosen one; return indices.

    Boxes overlap if their intersection over union is above `iou_threshold`.
    """
    with name_scope(name, "non_max_suppression", [boxes, scores]):
        return NonMaxSuppressionV3()(boxes, scores, max_output_size, iou_threshold, score_threshold)


def non_max_suppression_with_scores(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    soft_nms_sigma: Any = 0.0,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Like `non_max_suppression`, but return the chosen indices and their scores.

    With `soft_nms_sigma` above 0, an overlap lowers a box's score instead of removing the box.
    """
    settings = max_output_size, iou_threshold, score_threshold, soft_nms_sigma
    with name_scope(name, "non_max_suppression_with_scores", [boxes, scores]):
        indices, chosen, _ = NonMaxSuppressionV5().apply(boxes, scores, *settings).outputs
        return indices, chosen


class Detections(NamedTuple):
    nmsed_boxes: Tensor
    nmsed_scores: Tensor
    nmsed_classes: Tensor
    valid_detections: Tensor


def combined_non_max_suppression(
    boxes: Any,
    scores: Any,
    max_output_size_per_class: Any,
    max_total_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
    name: str | None = None,
) -> Detections:
    """Apply `non_max_suppression` to each class of each image, and keep the best detections.

    `boxes` is [batch, boxes, 1 or classes, 4] and `scores` is [batch, boxes, classes]. The results
    are the chosen boxes, their scores, their classes, and how many are valid in each image.
    """
    op = CombinedNonMaxSuppression(pad_per_class=pad_per_class, clip_boxes=clip_boxes)
    settings = max_output_size_per_class, max_total_size, iou_threshold, score_threshold
    with name_scope(name, "combined_non_max_suppression", [boxes, scores]):
        return Detections(*op.apply(boxes, scores, *settings).outputs)


@register
class NonMaxSuppressionByClass(HostOp):
    """A row of (image, class, box) for each box that is chosen. Classes do not affect each other.

    `boxes` is [images, boxes, 4], and `scores` is [images, classes, boxes].
    """

    signature = (
        "boxes: T=float, scores: T, max_output_size_per_class: int64, iou_threshold: T, "
        "score_threshold: T -> selected_indices: int64"
    )
    differentiable = False

    def infer(self, boxes: Spec, scores: Spec, *settings: Spec) -> Shape:
        images, _, count = scores.with_rank(3, "the scores")
        shapes.merge(boxes.with_rank(3, "the boxes"), (images, count, 4))
        return (None, 3)

    def run(self, boxes: NDArray, scores: NDArray, limit: NDArray, *thresholds: NDArray) -> NDArray:
        rows = [
            (image, kind, box)
            for image, kind in np.ndindex(scores.shape[:2])
            for box in _choose(boxes[image], scores[image, kind], limit.clip(0), *thresholds)[0]
        ]
        return np.array(rows, np.int64).reshape(-1, 3)
