"""Scaling images with the geometry of Arm Compute Library."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array
from tensorspan._engine.ops.image.resize import original_shape, resized_shape
from tensorspan._engine.ops.image.sampling import (
    Filter,
    Samples,
    Taps,
    adjoint,
    bilinear,
    pick,
    ratio,
    sampled,
)
from tensorspan.backend import primitives as p
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray, is_float
from tensorspan.errors import require

__all__ = ["scale"]

_CHOICES = {
    "interpolation": ("bilinear", "nearest"),
    "sampling": ("center", "top_left"),
    "border": ("replicate", "constant"),
}


class _Scaling(Op):
    interpolation: str = "bilinear"
    sampling: str = "center"
    border: str = "replicate"
    align_corners: bool = False

    def positions(self, size: int, count: int) -> NDArray:
        """Where each sample is read. For "nearest" these are whole numbers."""
        numerator, denominator = ratio(size, count, self.align_corners)
        half = 0.5 if self.sampling == "center" else 0
        # Dividing last keeps a position that is a whole number or a half exact.
        edges: NDArray = (np.arange(count) + half) * numerator / denominator
        if self.interpolation == "bilinear":
            return edges - half
        return np.floor(edges + 0.5 if self.align_corners else edges)


@register
class ImageScale(_Scaling):
    signature = "images: T=number, size: int32 -> T"
    constant_value: float = 0.0

    def infer(self, images: Spec, size: Spec) -> Shape:
        for name, (first, second) in _CHOICES.items():
            given = getattr(self, name)
            require(given in (first, second), f"{name} is {first!r} or {second!r}, not {given!r}")
        require(
            not (self.align_corners and self.sampling == "center"),
            "align_corners needs sampling='top_left'",
        )
        if not is_float(images.dtype):
            require(images.dtype.itemsize <= 2, f"{images.dtype} is too wide to blend in float32")
            limits = np.iinfo(images.dtype)
            require(
                limits.min <= self.constant_value <= limits.max,
                f"constant_value {self.constant_value:g} does not fit in {images.dtype}",
            )
        return resized_shape(images, size)

    def lower(self, images: Array, size: Array) -> Array:
        rows, columns = sampled(self.positions, images.shape[1:3], size.ints())
        if self.interpolation == "nearest":
            return pick(images, rows, columns)
        scaled = bilinear(images, rows, columns, np.promote_types(images.dtype, np.float32))
        if self.border == "constant":
            scaled = self._bordered(scaled, images.shape, rows, columns)
        return scaled.astype(images.dtype)

    def _bordered(self, scaled: Array, image: tuple[int, ...], *samples: Samples) -> Array:
        """The edge stood in for what lies outside. This gives that share to the constant."""
        rows, columns = samples

        def shares(size: int, count: int, channels: int) -> NDArray:
            at = self.positions(size, count)
            return np.repeat(1 - abs(at - at.clip(0, size - 1)), channels)

        down = p.table(shares, (*rows[1:], 1), [rows.length, 1, 1], scaled.dtype)
        # With a share for each channel, a device can read the shares of a row in whole vectors.
        across = p.table(shares, (*columns[1:], image[3]), scaled.shape[2:], scaled.dtype)
        inside = down * across
        mixed = (scaled - self.constant_value) * inside + self.constant_value
        return p.select(inside < 1, mixed, scaled)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        attrs = {name: getattr(self, name) for name in ImageScaleGrad._attribute_types}
        return [ImageScaleGrad(**attrs)(grad, op.inputs[0])]


@register
class ImageScaleGrad(_Scaling):
    signature = "grads: T=float, original_image: T -> T"

    def infer(self, grad: Spec, images: Spec) -> Shape:
        return original_shape(grad, images)

    def _taps(self, size: int, count: int) -> Taps:
        taps = Taps.linear(self.positions(size, count))
        return taps.within(size) if self.border == "constant" else taps

    def lower(self, grad: Array, images: Array) -> Array:
        axes = sampled(self._taps, images.shape[1:3], grad.shape[1:3])
        return adjoint(grad, *(Filter(samples, 2) for samples in axes))

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        return [ImageScale(**self.attrs)(grad, array.shape(op.inputs[0])[1:3])]


def scale(
    images: Any,
    size: Any,
    interpolation: str = "bilinear",
    sampling: str = "center",
    border: str = "replicate",
    constant_value: float = 0,
    align_corners: bool = False,
    name: str | None = None,
) -> Tensor:
    """Resize NHWC images to the [height, width] `size`, with the geometry of Arm Compute Library.

    The result keeps the images' dtype, and integers are truncated.
    """
    op = ImageScale(
        interpolation=interpolation,
        sampling=sampling,
        border=border,
        constant_value=float(constant_value),
        align_corners=bool(align_corners),
    )
    return op(images, size, name=name or "scale")
