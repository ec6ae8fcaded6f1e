"""The ops on the windows of an image that are neither convolution nor pooling."""

from __future__ import annotations

import math
from typing import Any

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array
from tensorspan._engine.ops.nn.arguments import integers, text
from tensorspan._engine.ops.nn.convolution import conv2d_transpose
from tensorspan._engine.ops.nn.windows import Sliding, spatial_part
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array

__all__ = ["extract_patches"]


class _Windowed(Op):
    strides: tuple[int, ...]
    rates: tuple[int, ...]
    padding: str

    @property
    def sliding(self) -> Sliding:
        return Sliding(
            strides=self.strides, padding=self.padding, data_format="NHWC", dilations=self.rates
        )

    def windows(self, images: Array, window: Any, filler: float) -> Array:
        sliding: Any = self.sliding
        padded = p.pad(
            images, [(0, 0), *sliding.padding(images.shape[1:3], window), (0, 0)], filler
        )
        return p.unfold(padded, window, sliding.strides, sliding.dilations)


@register
class Dilation2D(_Windowed):
    """Gray-scale morphology: the largest sum of a pixel and its tap in each window."""

    signature = "input: T=float, filter: T -> T"

    def infer(self, images: Spec, filters: Spec) -> Shape:
        batch, *size, channels = images.with_rank(4, "the input")
        *window, depth = filters.with_rank(3, "the filter")
        channels = shapes.merge_dims(channels, depth, "the input's and the filter's channels")
        return (batch, *self.sliding.counts(size, window), channels)

    def lower(self, images: Array, filters: Array) -> Array:
        windows = self.windows(images, filters.shape[:2], p.lowest(images.dtype))
        return p.reduce_max(windows + filters, [3, 4])


@register
class ExtractImagePatches(_Windowed):
    signature = "images: T=plain -> patches: T"
    ksizes: tuple[int, ...]

    @property
    def window(self) -> tuple[int, ...]:
        return spatial_part(self.ksizes, "NHWC", "the sizes")

    def infer(self, images: Spec) -> Shape:
        batch, *size, channels = images.with_rank(4, "the images")
        depth = shapes.product([*self.window, channels])
        return (batch, *self.sliding.counts(size, self.window), depth)

    def lower(self, images: Array) -> Array:
        windows = self.windows(images, self.window, 0)
        return windows.reshape([*windows.shape[:3], math.prod(windows.shape[3:])])

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        """For each channel on its own, the op is a convolution with an identity matrix."""
        batch, height, width, channels = array.unstack(array.shape(op.inputs[0]), 4)
        _, rows, columns, _ = array.unstack(array.shape(grad), 4)
        taps = math.prod(self.window)
        split = array.reshape(grad, [batch, rows, columns, taps, channels])
        planes = conv2d_transpose(
            array.reshape(array.transpose(split, [0, 4, 1, 2, 3]), [-1, rows, columns, taps]),
            array.reshape(array.eye(taps, dtype=grad.dtype), [*self.window, 1, taps]),
            [batch * channels, height, width, 1],
            self.strides,
            self.padding,
            dilations=self.rates,
        )
        return array.transpose(
            array.reshape(planes, [batch, channels, height, width]), [0, 2, 3, 1]
        )


def extract_patches(
    images: Any, sizes: Any, strides: Any, rates: Any, padding: str, name: str | None = None
) -> Tensor:
    """Slide a window over NHWC images, and flatten each window into the channels of one pixel."""
    op = ExtractImagePatches(
        ksizes=integers(sizes, "sizes"),
        strides=integers(strides, "strides"),
        rates=integers(rates, "rates"),
        padding=text(padding),
    )
    return op(images, name=name)
