"""The operators that sum products: convolutions and MATMUL, all with zero points."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.math.conversion import as_operands
from tensorspan._engine.ops.tosa import base
from tensorspan._engine.ops.tosa.accumulators import acc_types, accumulated
from tensorspan._engine.ops.tosa.binary import checked_add
from tensorspan._engine.ops.tosa.fixed_point import centered
from tensorspan.backend import composites, shapes
from tensorspan.backend import primitives as p
from tensorspan.backend.shapes import Dim, Dims, Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import DType, as_dtype, float16, float32, int8, int32
from tensorspan.errors import require

__all__ = ["conv2d", "conv3d", "depthwise_conv2d", "matmul", "transpose_conv2d"]

# Of two int8 values, each less its zero point.
_LARGEST_PRODUCT = 255 * 255


@register
class TOSA_MATMUL(base.Converting):
    signature = "A: T, B: T, A_zp: T, B_zp: T -> out_type"
    out_types: ClassVar = {int8: (int32,), float16: (float16, float32), float32: (float32,)}

    def check_types(self, dtype: DType) -> None:
        base.refuse_int48(dtype)
        super().check_types(dtype)

    def infer(self, a: Spec, b: Spec, a_zp: Spec, b_zp: Spec) -> Shape:
        base.check_zero_point(a_zp, "A_zp")
        base.check_zero_point(b_zp, "B_zp")
        left, right = a.with_rank(3, "A"), b.with_rank(3, "B")
        shapes.merge_dims(left[2], right[1], "the inner sizes")
        return shapes.merge_dims(left[0], right[0], "the batch sizes"), left[1], right[2]

    def lower(self, a: Array, b: Array, a_zp: Array, b_zp: Array) -> Array:
        operands = [centered(x, zp).astype(self.out_type.numpy) for x, zp in ((a, a_zp), (b, b_zp))]
        return accumulated(p.matmul, operands, a.shape[2] * _LARGEST_PRODUCT)


def matmul(
    a: Any, b: Any, a_zp: Any = 0, b_zp: Any = 0, out_type: Any = None, name: str | None = None
) -> Tensor:
    """Multiply `a` [N, H, C] by `b` [N, C, W], giving [N, H, W].

    The product of int8 operands is int32. That of float16 ones is float32 if `out_type` says so.
    """
    a, b = as_operands(a, b, "AB")
    op = TOSA_MATMUL(out_type=as_dtype(out_type or TOSA_MATMUL.default_out_type(a.dtype)))
    return op(a, b, base.vector(a_zp), base.vector(b_zp), name=name)


class Convolution(base.Converting):
    """Weights are [outputs, *window, channels], unless a subclass says otherwise."""

    signature = "input: T, weight: T, bias: out_type, input_zp: T, weight_zp: T -> out_type"
    out_types: ClassVar = {int8: (int32,), float16: (float16,), float32: (float32,)}
    axes: ClassVar[int] = 2
    stride: tuple[int, ...]
    acc_type: DType

    def output_dtypes(self, inputs: Sequence[DType]) -> list[DType]:
        for dtype in inputs[:1]:
            base.refuse_int48(dtype)
        return super().output_dtypes(inputs)

    def check_types(self, dtype: DType) -> None:
        super().check_types(dtype)
        base.check_type(self.acc_type, acc_types(dtype), f"acc_type for {dtype.name}")

    def infer(self, x: Spec, weight: Spec, bias: Spec, input_zp: Spec, weight_zp: Spec) -> Shape:
        base.check_zero_point(input_zp, "input_zp")
        base.check_zero_point(weight_zp, "weight_zp")
        base.check_sizes(self.stride, self.axes, 1, "stride")
        batch, *size, channels = x.with_rank(self.axes + 2, "the input")
        outputs, window, depth = self.weight_sizes(weight.with_rank(self.axes + 2, "the weight"))
        shapes.merge_dims(channels, depth, "the channels of the input and of the weight")
        (biases,) = bias.with_rank(1, "the bias")
        require(
            outputs is None or biases in (None, 1, outputs),
            f"the bias must hold 1 or {outputs} values, but holds {biases}",
        )
        return (batch, *self.output_size(size, window), outputs)

    def weight_sizes(self, weight: Dims) -> tuple[Dim, Dims, Dim]:
        """The output channels, the window and the input channels."""
        return weight[0], weight[1:-1], weight[-1]

    def output_size(self, size: Sequence[Dim], window: Dims) -> Sequence[Dim]:
        raise NotImplementedError

    def convolve(self, x: Array, weight: Array) -> Array:
        raise NotImplementedError

    def lower(
        self, x: Array, weight: Array, bias: Array, input_zp: Array, weight_zp: Array
    ) -> Array:
        terms = weight.size // (self.weight_sizes(weight.shape)[0] or 1)
        operands = [centered(x, input_zp), centered(weight, weight_zp)]
        return checked_add(accumulated(self.convolve, operands, terms * _LARGEST_PRODUCT), bias)

    @classmethod
    def build(
        cls, operands: Sequence[Any], acc_type: Any, name: str | None, **geometry: Sequence[int]
    ) -> Tensor:
        x, weight, bias, *zero_points = operands
        x, weight = as_operands(x, weight, ("input", "weight"))
        op = cls(
            out_type=cls.default_out_type(x.dtype),
            acc_type=as_dtype(acc_type or acc_types(x.dtype)[0]),
            **{key: base.ints(values) for key, values in geometry.items()},
        )
        return op(x, weight, *map(base.vector, [bias, *zero_points]), name=name)


@register
class TOSA_CONV2D(Convolution):
    pad: tuple[int, ...]
    dilation: tuple[int, ...]

    def output_size(self, size: Sequence[Dim], window: Dims) -> Sequence[Dim]:
        base.check_sizes(self.pad, 2 * self.axes, 0, "pad")
        base.check_sizes(self.dilation, self.axes, 1, "dilation")
        extents = (n and (n - 1) * gap + 1 for n, gap in zip(window, self.dilation, strict=True))
        return list(map(base.window_count, size, base.pairs(self.pad), extents, self.stride))

    def convolve(self, x: Array, weight: Array) -> Array:
        return self.in_plane(x, weight.transpose([1, 2, 3, 0]))

    def in_plane(self, x: Array, filters: Array, groups: int = 1) -> Array:
        """The convolution along height and width."""
        return composites.conv2d(
            x,
            filters,
            strides=(self.stride[-2], self.stride[-1]),
            dilations=(self.dilation[-2], self.dilation[-1]),
            padding=base.pairs(self.pad[-4:]),
            groups=groups,
        )


def conv2d(
    input: Any,
    weight: Any,
    bias: Any = 0,
    pad: Sequence[int] = (0, 0, 0, 0),
    stride: Sequence[int] = (1, 1),
    dilation: Sequence[int] = (1, 1),
    input_zp: Any = 0,
    weight_zp: Any = 0,
    acc_type: Any = None,
    name: str | None = None,
) -> Tensor:
    """Convolve `input` [N, H, W, C] with `weight` [outputs, KH, KW, C], and add `bias`.

    `pad` is (top, bottom, left, right). The zero points are subtracted from the operands first.
    """
    operands = input, weight, bias, input_zp, weight_zp
    return TOSA_CONV2D.build(operands, acc_type, name, pad=pad, stride=stride, dilation=dilation)


@register
class TOSA_DEPTHWISE_CONV2D(TOSA_CONV2D):
    def weight_sizes(self, weight: Dims) -> tuple[Dim, Dims, Dim]:
        return shapes.product(weight[2:]), weight[:2], weight[2]

    def convolve(self, x: Array, weight: Array) -> Array:
        height, width, channels, copies = weight.shape
        return self.in_plane(x, weight.reshape([height, width, 1, channels * copies]), channels)


def depthwise_conv2d(
    input: Any,
    weight: Any,
    bias: Any = 0,
    pad: Sequence[int] = (0, 0, 0, 0),
    stride: Sequence[int] = (1, 1),
    dilation: Sequence[int] = (1, 1),
    input_zp: Any = 0,
    weight_zp: Any = 0,
    acc_type: Any = None,
    name: str | None = None,
) -> Tensor:
    """Convolve each channel of `input` [N, H, W, C] with M filters, `weight` [KH, KW, C, M]."""
    operands = input, weight, bias, input_zp, weight_zp
    return TOSA_DEPTHWISE_CONV2D.build(
        operands, acc_type, name, pad=pad, stride=stride, dilation=dilation
    )


@register
class TOSA_CONV3D(TOSA_CONV2D):
    axes = 3

    def convolve(self, x: Array, weight: Array) -> Array:
        # The planes under one window become the channels of one image, so one conv2d sums it all.
        outputs, taps, *window, channels = weight.shape
        padded = p.pad(x, [(0, 0), self.pad[:2], (0, 0), (0, 0), (0, 0)])
        batch, depth, *size, _ = padded.shape
        planes = padded.reshape([batch, depth, 1, math.prod(size) * channels])
        stacks = p.unfold(planes, (taps, 1), (self.stride[0], 1), (self.dilation[0], 1))
        count = stacks.shape[1]
        images = stacks.reshape([batch * count, taps, *size, channels]).transpose([0, 2, 3, 1, 4])
        result = self.in_plane(
            images.reshape([batch * count, *size, taps * channels]),
            weight.transpose([2, 3, 1, 4, 0]).reshape([*window, taps * channels, outputs]),
        )
        return result.reshape([batch, count, *result.shape[1:]])


def conv3d(
    input: Any,
    weight: Any,
    bias: Any = 0,
    pad: Sequence[int] = (0, 0, 0, 0, 0, 0),
    stride: Sequence[int] = (1, 1, 1),
    dilation: Sequence[int] = (1, 1, 1),
    input_zp: Any = 0,
    weight_zp: Any = 0,
    acc_type: Any = None,
    name: str | None = None,
) -> Tensor:
    """Convolve `input` [N, D, H, W, C] with `weight` [outputs, KD, KH, KW, C], and add `bias`."""
    operands = input, weight, bias, input_zp, weight_zp
    return TOSA_CONV3D.build(operands, acc_type, name, pad=pad, stride=stride, dilation=dilation)


@register
class TOSA_TRANSPOSE_CONV2D(Convolution):
    out_pad: tuple[int, ...]

    def output_size(self, size: Sequence[Dim], window: Dims) -> Sequence[Dim]:
        base.check_sizes(self.out_pad, 4, None, "out_pad")
        return list(map(_spread_size, size, window, self.stride, base.pairs(self.out_pad)))

    def convolve(self, x: Array, weight: Array) -> Array:
        # Negative padding crops, which is what a convolution's padding does to its gradient.
        crop, extra = np.minimum(self.out_pad, 0).tolist(), np.maximum(self.out_pad, 0).tolist()
        size: Any = map(_spread_size, x.shape[1:], weight.shape[1:], self.stride, base.pairs(crop))
        spread = composites.conv2d_input_grad(
            x,
            weight.transpose([1, 2, 0, 3]),
            size=tuple(size),
            strides=(self.stride[0], self.stride[1]),
            dilations=(1, 1),
            padding=base.pairs([-amount for amount in crop]),
            groups=1,
        )
        return p.pad(spread, [(0, 0), *base.pairs(extra), (0, 0)])


def _spread_size(size: Dim, window: Dim, stride: int, padding: Sequence[int]) -> Dim:
    if size is None or window is None:
        return None
    require(min(padding) > -window, f"out_pad {list(padding)} must be above {-window}")
    spread = (size - 1) * stride + window + sum(padding)
    require(spread > 0, f"out_pad {list(padding)} leaves nothing of the result")
    return spread


def transpose_conv2d(
    input: Any,
    weight: Any,
    bias: Any = 0,
    out_pad: Sequence[int] = (0, 0, 0, 0),
    stride: Sequence[int] = (1, 1),
    input_zp: Any = 0,
    weight_zp: Any = 0,
    acc_type: Any = None,
    name: str | None = None,
) -> Tensor:
    """Apply a transposed convolution to `input` [N, H, W, C], with `weight` [outputs, KH, KW, C].

    `out_pad` adds a border to the result, or crops the result where it is negative.
    """
    operands = input, weight, bias, input_zp, weight_zp
    return TOSA_TRANSPOSE_CONV2D.build(operands, acc_type, name, out_pad=out_pad, stride=stride)
