"""The op behind TensorFlow 2's antialiased and Lanczos resizes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.image import sampling
from tensorspan._engine.ops.image.resize import original_shape, resized_shape
from tensorspan._engine.ops.image.sampling import Filter, Samples, Taps
from tensorspan.backend.shapes import Shape
from tensorspan.backend.sizes import minimum
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray
from tensorspan.errors import require


def _mitchell(x: NDArray) -> NDArray:
    near, far = (7 / 6 * x - 2) * x * x + 8 / 9, ((2 - 7 / 18 * x) * x - 10 / 3) * x + 16 / 9
    return np.where(x < 1, near, far)


# For each filter: its radius, and its weight at a distance below that.
_KERNELS: dict[str, tuple[float, Callable[[NDArray], NDArray]]] = {
    "box": (1, lambda x: np.heaviside(0.5 - x, 0.5)),
    "triangle": (1, lambda x: 1 - x),
    "gaussian": (1.5, lambda x: np.exp(-2 * x * x)),
    "keyscubic": (2, lambda x: sampling.cubic(x, -0.5)),
    "mitchellcubic": (2, _mitchell),
    **{f"lanczos{n}": (n, lambda x, n=n: np.sinc(x) * np.sinc(x / n)) for n in (1, 3, 5)},
}


class _Filtering(Op):
    kernel_type: str = "lanczos3"
    antialias: bool = True

    def filters(
        self, size: tuple[int, ...], counts: tuple[int, ...], scale: Array, translation: Array
    ) -> list[Filter]:
        require(self.kernel_type.lower() in _KERNELS, f"there is no kernel {self.kernel_type!r}")
        require(scale.size == translation.size == 2, "scale and translation must be pairs")
        require((scale.value() > 0).all(), f"the scale must be positive, but is {scale.value()}")
        return list(map(self._filter, size, counts, scale.value(), translation.value()))

    def _filter(self, size: int, count: int, scale: np.float32, shift: np.float32) -> Filter:
        taps = functools.partial(self._taps, scale=scale, shift=shift)
        return Filter(Samples(taps, size, count), self._width(size, scale))

    def _stretch(self, scale: np.float32) -> Any:
        return np.maximum(1 / scale, 1) if self.antialias else 1

    def _width(self, size: int, scale: np.float32) -> int:
        radius, _ = _KERNELS[self.kernel_type.lower()]
        return minimum(int(min(2 * np.ceil(radius * self._stretch(scale)) + 1, 2.0**62)), size)

    def _taps(self, size: int, count: int, scale: np.float32, shift: np.float32) -> Taps:
        (radius, kernel), step = _KERNELS[self.kernel_type.lower()], 1 / scale
        stretch = self._stretch(scale)
        centers = (np.arange(count, dtype=np.float32)[:, None] + 0.5) * step - step * shift
        first = np.ceil(centers - radius * stretch - 0.5).clip(0)
        indices = first + np.arange(self._width(size, scale), dtype=np.float32)
        distances = abs((indices + 0.5 - centers) * (1 / stretch))
        counts = (distances < radius) & (indices < size) & (centers >= 0) & (centers <= size)
        weights = np.where(counts, kernel(distances), 0)
        total = weights.sum(1, keepdims=True)
        return Taps(indices, weights / np.where(total == 0, 1, total))


@register
class ScaleAndTranslate(_Filtering):
    signature = (
        "images: T=number, size: int32, scale: float32, translation: float32 -> "
        "resized_images: float32"
    )

    def infer(self, images: Spec, size: Spec, *_: Spec) -> Shape:
        return resized_shape(images, size)

    def lower(self, images: Array, size: Array, scale: Array, translation: Array) -> Array:
        filters = self.filters(images.shape[1:3], size.ints(), scale, translation)
        return sampling.filtered(images.astype(np.float32), *filters)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        images, _, scale, translation = op.inputs
        return [ScaleAndTranslateGrad(**self.attrs)(grad, images, scale, translation)]


@register
class ScaleAndTranslateGrad(_Filtering):
    signature = "grads: T=float, original_image: T, scale: float32, translation: float32 -> T"

    def infer(self, grad: Spec, images: Spec, *_: Spec) -> Shape:
        return original_shape(grad, images)

    def lower(self, grad: Array, images: Array, scale: Array, translation: Array) -> Array:
        size = images.shape[1:3]
        filters = self.filters(size, grad.shape[1:3], scale, translation)
        return sampling.adjoint(grad, *filters)
