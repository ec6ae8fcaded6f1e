"""Cutting an image into the windows that a convolution would see."""

from __future__ import annotations

from typing import Any

from tensorspan import shapes
from tensorspan.backend import primitives as p
from tensorspan.backend.tracing import Array
from tensorspan.graph.op import Op
from tensorspan.graph.operation import Operation
from tensorspan.graph.registry import register
from tensorspan.graph.tensor import Tensor
from tensorspan.ops import array
from tensorspan.ops.nn.arguments import integers, text
from tensorspan.ops.nn.convolve import conv2d_transpose
from tensorspan.ops.nn.windows import Sliding, spatial_part
from tensorspan.shapes import Shape
from tensorspan.spec import Spec


@register
class ExtractImagePatches(Op):
    signature = "images: T=plain -> patches: T"
    ksizes: tuple[int, ...]
    strides: tuple[int, ...]
    rates: tuple[int, ...]
    padding: str

    def _geometry(self) -> tuple[Any, Any]:
        return spatial_part(self.ksizes, "NHWC", "the sizes"), Sliding(
            strides=self.strides, padding=self.padding, data_format="NHWC", dilations=self.rates
        )

    def infer(self, images: Spec) -> Shape:
        batch, *size, channels = images.with_rank(4, "the images")
        window, sliding = self._geometry()
        return (batch, *sliding.counts(size, window), shapes.product([*window, channels]))

    def lower(self, images: Array) -> Array:
        window, sliding = self._geometry()
        padded = p.pad(images, [(0, 0), *sliding.padding(images.shape[1:3], window), (0, 0)])
        windows = p.unfold(padded, window, sliding.strides, sliding.dilations)
        return windows.reshape([*windows.shape[:3], window[0] * window[1] * images.shape[3]])

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        """For each channel on its own, the op is a convolution with an identity matrix."""
        window, _ = self._geometry()
        batch, height, width, channels = array.unstack(array.shape(op.inputs[0]), 4)
        _, rows, columns, _ = array.unstack(array.shape(grad), 4)
        taps = window[0] * window[1]
        split = array.reshape(grad, [batch, rows, columns, taps, channels])
        planes = conv2d_transpose(
            array.reshape(array.transpose(split, [0, 4, 1, 2, 3]), [-1, rows, columns, taps]),
            array.reshape(array.eye(taps, dtype=grad.dtype), [*window, 1, taps]),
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
    """Each window of the images, flattened into the channels of one pixel."""
    op = ExtractImagePatches(
        ksizes=integers(sizes, "sizes"),
        strides=integers(strides, "strides"),
        rates=integers(rates, "rates"),
        padding=text(padding),
    )
    return op(images, name=name)
