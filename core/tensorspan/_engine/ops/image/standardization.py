"""Scaling each image to a mean of 0 and a variance of 1."""

from __future__ import annotations

from typing import Any

from tensorspan import dtypes
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math, reduce
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan.errors import require

__all__ = ["per_image_standardization"]


def per_image_standardization(image: Any) -> Tensor:
    """Return `(x - mean) / deviation` in float32, for each image in [..., height, width, channels].

    The deviation counts as at least 1 / sqrt(the image's size), so a uniform image gives zeros.
    """
    with name_scope(None, "per_image_standardization", [image]) as scope:
        image, axes = math.cast(convert_to_tensor(image), dtypes.float32), [-3, -2, -1]
        require(image.spec.shape is None or image.spec.rank >= 3, "an image has at least 3 axes")
        centered = image - reduce.reduce_mean(image, axes, keepdims=True)
        deviation = math.sqrt(reduce.reduce_mean(math.square(centered), axes, keepdims=True))
        size = math.cast(reduce.reduce_prod(array.shape(image)[-3:]), dtypes.float32)
        return math.divide(centered, math.maximum(deviation, math.rsqrt(size)), name=scope)
