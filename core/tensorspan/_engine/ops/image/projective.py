"""Projective transforms of images, with which Keras rotates, shifts, shears and zooms them."""

from __future__ import annotations

import numpy as np

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.registry import register
from tensorspan._engine.ops.array.operands import counts
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.errors import require

_FILL_MODES = ("CONSTANT", "NEAREST", "REFLECT", "WRAP")


def _brought_inside(at: Array, length: int, mode: str) -> Array:
    """Return the position in the image that stands for each position along one axis."""
    if mode == "CONSTANT":
        return at
    size = p.full((), length, at.dtype)
    if mode == "REFLECT":
        folded = p.rem(at, 2 * size)
        before = p.select(folded < -size, folded + 2 * size, -folded - 1)
        after = p.select(folded >= size, 2 * size - folded - 1, folded)
        at = p.select(at < 0, before, after)
    elif mode == "WRAP":
        # As in TensorFlow, the turns are counted in steps of one pixel less than they move by.
        turns = p.floor(abs(at) / p.maximum(size - 1, 1))
        after = p.select(at > size - 1, at - size * turns, at)
        at = p.select(at < 0, at + size * (turns + 1), after)
    return p.minimum(p.maximum(at, 0), size - 1)


@register
class ImageProjectiveTransformV3(Op):
    """With the transform [a, b, c, d, e, f, g, h], the result's pixel (x, y) reads the image at
    (ax + by + c, dx + ey + f) / (gx + hy + 1)."""

    signature = (
        "images: dtype=number, transforms: float32, output_shape: int32, fill_value: float32 -> "
        "transformed_images: dtype"
    )
    interpolation: str
    fill_mode: str = "CONSTANT"

    def infer(self, images: Spec, transforms: Spec, size: Spec, *_: Spec) -> Shape:
        require(self.interpolation in ("NEAREST", "BILINEAR"), "use NEAREST or BILINEAR")
        require(self.fill_mode in _FILL_MODES, f"fill_mode must be one of {_FILL_MODES}")
        batch, *_sizes, channels = images.with_rank(4, "the images")
        count, numbers = transforms.with_rank(2, "the transforms")
        shapes.merge_dims(numbers, 8, "the numbers in a transform")
        if count != 1:
            shapes.merge_dims(count, batch, "the numbers of transforms and of images")
        return (batch, *counts(size, "output_shape", 2), channels)

    def lower(self, images: Array, transforms: Array, size: Array, *given: Array) -> Array:
        batch, height, width, channels = images.shape
        fill = (given[0].reshape(()) if given else p.full((), 0, np.float32)).astype(images.dtype)
        rows, columns = (p.iota(count, np.float32) for count in size.ints())
        a, b, c, d, e, f, g, h = (transforms[:, i, None, None] for i in range(8))
        depth = g * columns + h * rows[:, None] + 1
        x = _brought_inside((a * columns + b * rows[:, None] + c) / depth, width, self.fill_mode)
        y = _brought_inside((d * columns + e * rows[:, None] + f) / depth, height, self.fill_mode)
        pixels = images.reshape([batch * height * width, channels])
        first_rows = p.iota(batch, np.int64)[:, None, None] * height

        def read(y: Array, x: Array) -> Array:
            is_inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
            at = (first_rows + y.astype(np.int64)) * width + x.astype(np.int64)
            return p.select(is_inside[..., None], p.gather(pixels, at), fill)

        def along_row(y: Array) -> Array:
            left = p.floor(x)
            near, far = (read(y, column).astype(np.float32) for column in (left, left + 1))
            return (left + 1 - x)[..., None] * near + (x - left)[..., None] * far

        if self.interpolation == "NEAREST":
            result = read(_rounded(y), _rounded(x))
        else:
            top = p.floor(y)
            upper, lower = along_row(top), along_row(top + 1)
            result = (top + 1 - y)[..., None] * upper + (y - top)[..., None] * lower
        return p.select(p.equal(depth, 0)[..., None], fill, result.astype(images.dtype))


def _rounded(at: Array) -> Array:
    """Return the nearest whole number. A half goes away from 0."""
    nearest = p.floor(abs(at) + 0.5)
    return p.select(at < 0, -nearest, nearest)


@register
class ImageProjectiveTransformV2(ImageProjectiveTransformV3):
    signature = ImageProjectiveTransformV3.signature.replace(", fill_value: float32", "")
