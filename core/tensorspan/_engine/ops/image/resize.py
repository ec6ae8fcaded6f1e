"""TensorFlow's resize ops. Positions are worked out in float32, to round as its kernels do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math, reduce
from tensorspan._engine.ops.array.operands import counts
from tensorspan._engine.ops.image import sampling
from tensorspan._engine.ops.image.sampling import Filter, Samples, Taps, sampled
from tensorspan._engine.ops.sources import constant, convert_to_tensor
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Dims, Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray
from tensorspan.errors import require

__all__ = [
    "ResizeMethod",
    "resize_area",
    "resize_bicubic",
    "resize_bilinear",
    "resize_images",
    "resize_nearest_neighbor",
]

_CUBIC_STEPS = 1024  # TensorFlow reads the cubic's weights from a table of this length.


def resized_shape(images: Spec, size: Spec) -> Dims:
    batch, height, width, channels = images.with_rank(4, "the images")
    require(0 not in (height, width), "an image without pixels cannot be resized")
    sizes = counts(size, "the size", 2)
    require(0 not in sizes, f"the size must be positive, but is {shapes.show(sizes)}")
    return (batch, *sizes, channels)


def original_shape(grad: Spec, images: Spec) -> Shape:
    """The shape rule of a gradient op that is given the images that were resized."""
    batch, _, _, channels = grad.with_rank(4, "the gradient")
    return shapes.merge((batch, None, None, channels), images.shape)


class _Resize(Op):
    align_corners: bool = False

    def infer(self, images: Spec, size: Spec) -> Shape:
        require(
            not (self.align_corners and self.attrs.get("half_pixel_centers")),
            "align_corners and half_pixel_centers cannot both be set",
        )
        return resized_shape(images, size)

    def step(self, size: int, count: int) -> np.float32:
        numerator, denominator = sampling.ratio(size, count, self.align_corners)
        return np.float32(numerator) / np.float32(denominator)

    def taps(self, size: int, count: int) -> Taps:
        """The filter that makes `count` samples of `size` pixels."""
        raise NotImplementedError

    def width(self, size: int, count: int) -> int:
        """How many taps that filter gives each sample."""
        raise NotImplementedError

    def filter(self, size: int, count: int) -> Filter:
        """The same filter, for sizes that may be symbolic."""
        return Filter(Samples(self.taps, size, count), self.width(size, count))

    def lower(self, images: Array, size: Array) -> Array:
        filters = map(self.filter, images.shape[1:3], size.ints())
        return sampling.filtered(images.astype(np.float32), *filters)


class _Interpolation(_Resize):
    half_pixel_centers: bool = False

    def positions(self, size: int, count: int, back: float = 0.5) -> NDArray:
        samples, step = np.arange(count, dtype=np.float32), self.step(size, count)
        return (samples + 0.5) * step - back if self.half_pixel_centers else samples * step


@register
class ResizeBilinear(_Interpolation):
    signature = "images: T=number, size: int32 -> resized_images: float32"

    def width(self, size: int, count: int) -> int:
        return 2

    def taps(self, size: int, count: int) -> Taps:
        return Taps.linear(self.positions(size, count))

    def lower(self, images: Array, size: Array) -> Array:
        if images.shape[1:3] == size.ints():
            return images.astype(np.float32)
        rows, columns = sampled(self.positions, images.shape[1:3], size.ints())
        return sampling.bilinear(images, rows, columns)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        return [ResizeBilinearGrad(**self.attrs)(grad, op.inputs[0])]


@register
class ResizeBicubic(_Interpolation):
    signature = ResizeBilinear.signature

    def width(self, size: int, count: int) -> int:
        return 4

    def taps(self, size: int, count: int) -> Taps:
        positions, offsets = self.positions(size, count)[:, None], np.arange(-1, 3)
        fraction = np.rint((positions - np.floor(positions)) * _CUBIC_STEPS) / _CUBIC_STEPS
        slope = -0.5 if self.half_pixel_centers else -0.75
        taps = Taps(np.floor(positions) + offsets, sampling.cubic(abs(fraction - offsets), slope))
        if not self.half_pixel_centers:
            return taps
        indices, weights = taps.within(size)
        return Taps(indices, weights / weights.sum(1, keepdims=True))

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        return [ResizeBicubicGrad(**self.attrs)(grad, op.inputs[0])]


@register
class ResizeArea(_Resize):
    signature = ResizeBilinear.signature

    def width(self, size: int, count: int) -> int:
        numerator, denominator = sampling.ratio(size, count, self.align_corners)
        return (numerator + denominator - 1) // denominator + 1

    def taps(self, size: int, count: int) -> Taps:
        step = self.step(size, count)
        edges = np.arange(count + 1, dtype=np.float32)[:, None] * step
        indices = np.floor(edges[:-1]) + np.arange(self.width(size, count), dtype=np.float64)
        covered = np.minimum(edges[1:], indices + 1) - np.maximum(edges[:-1], indices)
        return Taps(indices, covered.clip(0) / step if step else np.ones_like(covered))


@register
class ResizeNearestNeighbor(_Interpolation):
    signature = "images: T=number, size: int32 -> resized_images: T"

    def nearest(self, size: int, count: int) -> NDArray:
        positions = self.positions(size, count, back=0).astype(np.float64)
        return np.floor(positions + 0.5 if self.align_corners else positions)

    def width(self, size: int, count: int) -> int:
        return 1

    def taps(self, size: int, count: int) -> Taps:
        return Taps.single(self.nearest(size, count))

    def lower(self, images: Array, size: Array) -> Array:
        return sampling.pick(images, *sampled(self.nearest, images.shape[1:3], size.ints()))

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        return [ResizeNearestNeighborGrad(**self.attrs)(grad, array.shape(op.inputs[0])[1:3])]


class _ResizeGrad(Op):
    signature = "grads: float32, original_image: T=float -> T"
    forward: ClassVar[type[_Interpolation]]
    align_corners: bool = False
    half_pixel_centers: bool = False

    def infer(self, grad: Spec, images: Spec) -> Shape:
        return original_shape(grad, images)

    def lower(self, grad: Array, images: Array) -> Array:
        return self.spread(grad, images.shape[1:3]).astype(images.dtype)

    def spread(self, grad: Array, size: tuple[int, ...]) -> Array:
        return sampling.adjoint(
            grad, *map(self.forward(**self.attrs).filter, size, grad.shape[1:3])
        )

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        return [self.forward(**self.attrs)(grad, array.shape(op.inputs[0])[1:3])]


@register
class ResizeBilinearGrad(_ResizeGrad):
    forward = ResizeBilinear


@register
class ResizeBicubicGrad(_ResizeGrad):
    forward = ResizeBicubic


@register
class ResizeNearestNeighborGrad(_ResizeGrad):
    signature = "grads: T=number, size: int32 -> T"
    forward = ResizeNearestNeighbor

    def infer(self, grad: Spec, size: Spec) -> Shape:
        return resized_shape(grad, size)

    def lower(self, grad: Array, size: Array) -> Array:
        return self.spread(grad, size.ints())


def _interpolating(op: type[_Interpolation], method: str) -> Callable[..., Tensor]:
    def resize(
        images: Any,
        size: Any,
        align_corners: bool = False,
        name: str | None = None,
        half_pixel_centers: bool = False,
    ) -> Tensor:
        resizing = op(
            align_corners=bool(align_corners), half_pixel_centers=bool(half_pixel_centers)
        )
        return resizing(images, size, name=name)

    resize.__doc__ = f"Resize NHWC images to the [height, width] `size`, by {method}."
    return resize


resize_bilinear = _interpolating(ResizeBilinear, "bilinear interpolation")
resize_bicubic = _interpolating(ResizeBicubic, "bicubic interpolation")
resize_nearest_neighbor = _interpolating(ResizeNearestNeighbor, "copying the nearest pixel")


def resize_area(
    images: Any, size: Any, align_corners: bool = False, name: str | None = None
) -> Tensor:
    """Resize NHWC images to `size`, so that each pixel is the mean of the area that it covers."""
    return ResizeArea(align_corners=bool(align_corners))(images, size, name=name)


class ResizeMethod:
    """The choices for the `method` of `resize_images`."""

    BILINEAR, NEAREST_NEIGHBOR, BICUBIC, AREA = range(4)


_RESIZES: list[Callable[..., Tensor]] = [
    resize_bilinear,
    resize_nearest_neighbor,
    resize_bicubic,
    resize_area,
]
_METHODS = dict(enumerate(_RESIZES)) | dict(
    zip(("bilinear", "nearest", "bicubic", "area"), _RESIZES, strict=True)
)


def _fitted(now: Tensor, box: Tensor) -> Tensor:
    """The largest size within `box` that has the proportions of `now`."""
    if now.spec.is_known and box.spec.is_known:  # Shape rules do not follow floats.
        sizes, limits = (x.spec.value().astype(np.float32) for x in (now, box))
        return constant(np.rint(sizes * min(limits / sizes)), dtypes.int32)
    now = math.cast(now, dtypes.float32)
    factor = reduce.reduce_min(math.cast(box, dtypes.float32) / now)
    return math.cast(math.round(now * factor), dtypes.int32)


def resize_images(
    images: Any,
    size: Any,
    method: int | str = ResizeMethod.BILINEAR,
    align_corners: bool = False,
    preserve_aspect_ratio: bool = False,
    name: str | None = None,
) -> Tensor:
    """Resize an image, or a batch of them, to the [height, width] `size` with a `ResizeMethod`.

    With `preserve_aspect_ratio`, the result keeps its proportions and fits within `size`.
    """
    require(method in _METHODS, f"the method must be one of ResizeMethod, but is {method!r}")
    with name_scope(name, "resize", [images, size]):
        images = given = convert_to_tensor(images, name="images")
        require(images.shape.ndims in (3, 4), f"the images {images.shape} must have rank 3 or 4")
        size = convert_to_tensor(size, dtypes.int32, name="size")
        if preserve_aspect_ratio:
            size = _fitted(array.shape(images)[-3:-1], size)
        if size.spec.is_known and size.spec.ints() == images.spec.dims[-3:-1]:
            return given
        if images.shape.ndims == 4:
            return _METHODS[method](images, size, align_corners)
        return array.squeeze(
            _METHODS[method](array.expand_dims(images, 0), size, align_corners), [0]
        )
