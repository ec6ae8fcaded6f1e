"""The ops into which TensorFlow's `optimize_for_inference` joins a convolution and its input."""

from __future__ import annotations

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.registry import register
from tensorspan._engine.ops.array.padding import MirrorPad
from tensorspan._engine.ops.image.resize import ResizeBilinear, resized_shape
from tensorspan._engine.ops.nn.convolution_ops import Conv2D
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array


@register
class FusedPadConv2D(Op):
    signature = "input: T=float, paddings: int32, filter: T -> T"
    mode: str
    strides: tuple[int, ...]
    padding: str

    @property
    def _convolution(self) -> Conv2D:
        return Conv2D(strides=self.strides, padding=self.padding)

    def infer(self, x: Spec, *operands: Spec) -> Shape:
        paddings, filters = operands
        padded = Spec(x.dtype, MirrorPad(mode=self.mode).infer(x, paddings))
        return self._convolution.infer(padded, filters)

    def lower(self, x: Array, *operands: Array) -> Array:
        paddings, filters = operands
        return self._convolution.lower(MirrorPad(mode=self.mode).lower(x, paddings), filters)


@register
class FusedResizeAndPadConv2D(FusedPadConv2D):
    signature = "input: T=float, size: int32, paddings: int32, filter: T -> T"
    resize_align_corners: bool = False

    def infer(self, x: Spec, *operands: Spec) -> Shape:
        return super().infer(Spec(x.dtype, resized_shape(x, operands[0])), *operands[1:])

    def lower(self, x: Array, *operands: Array) -> Array:
        resized = ResizeBilinear(align_corners=self.resize_align_corners).lower(x, operands[0])
        return super().lower(resized.astype(x.dtype), *operands[1:])
