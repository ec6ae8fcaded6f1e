"""The convolution layers."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.graph.tensor_shape import TensorShape
from tensorspan._engine.ops import array
from tensorspan._engine.ops.nn import convolution
from tensorspan._engine.ops.nn.as_2d import OneRow
from tensorspan._engine.ops.nn.layout import in_nhwc_order, in_own_order
from tensorspan.errors import require
from tensorspan.layers.affine import Affine
from tensorspan.layers.spatial import Spatial


@dataclass(eq=False, repr=False)
class _Convolutional(Spatial, Affine):
    filters: int
    kernel_size: Any
    strides: Any = 1
    padding: str = "valid"
    data_format: str = "channels_last"
    dilation_rate: Any = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self.filters = int(self.filters)
        self.kernel_size, self.dilation_rate = map(self._sizes, ("kernel_size", "dilation_rate"))
        require(self.filters > 0, f"filters must be positive, but is {self.filters}")
        require(
            1 in (max(self.strides), max(self.dilation_rate)),
            "strides and dilation_rate cannot both be above 1",
        )

    @property
    def _may_be_causal(self) -> bool:
        return self.rank == 1

    def build(self, input_shape: TensorShape) -> None:
        self._require_rank(input_shape, self.rank + 2)
        self._add_kernels(self._known_size(input_shape, self.layout.index("C")))
        self._add_bias(self.filters)
        self.built = True

    def call(self, inputs: Tensor) -> Tensor:
        if self.padding == "causal":
            past = (self.kernel_size[0] - 1) * self.dilation_rate[0]
            inputs = array.pad(inputs, in_own_order([(0, 0), (past, 0), (0, 0)], self.layout))
        padding = "SAME" if self.padding == "same" else "VALID"
        return self._finished(self._convolved(inputs, padding), self.layout)

    def _add_kernels(self, channels: int) -> None:
        raise NotImplementedError

    def _convolved(self, x: Tensor, padding: str) -> Tensor:
        raise NotImplementedError


@dataclass(eq=False, repr=False)
class _Conv(_Convolutional):
    activation: Any = None
    use_bias: bool = True
    kernel_initializer: Any = None
    bias_initializer: Any = "zeros"
    kernel_regularizer: Any = None
    bias_regularizer: Any = None
    activity_regularizer: Any = None
    kernel_constraint: Any = None
    bias_constraint: Any = None
    trainable: bool = True
    name: Any = None

    def _add_kernels(self, channels: int) -> None:
        self.kernel = self._declared_weight("kernel", *self.kernel_size, channels, self.filters)

    def _convolved(self, x: Tensor, padding: str) -> Tensor:
        name = f"Conv{self.rank}D"
        return convolution.convolution(
            x, self.kernel, padding, self.strides, self.dilation_rate, name, self.layout
        )


class Conv1D(_Conv):
    """A layer that convolves sequences with `filters` learned filters, and adds a bias.

    With the padding "causal", no output depends on a later input.
    """

    rank = 1


class Conv2D(_Conv):
    """A layer that convolves images with `filters` learned filters, and adds a bias."""

    rank = 2


class Conv3D(_Conv):
    """A layer that convolves volumes with `filters` learned filters, and adds a bias."""

    rank = 3


@dataclass(eq=False, repr=False)
class _Transposed(_Conv):
    dilation_rate: Any = field(default=1, init=False)

    def _add_kernels(self, channels: int) -> None:
        self.kernel = self._declared_weight("kernel", *self.kernel_size, self.filters, channels)

    def _convolved(self, x: Tensor, padding: str) -> Tensor:
        batch, *sizes, _ = in_nhwc_order(array.unstack(array.shape(x)), self.layout)
        sizes = [
            size * stride + (max(window - stride, 0) if padding == "VALID" else 0)
            for size, stride, window in zip(sizes, self.strides, self.kernel_size, strict=True)
        ]
        shape = array.stack(in_own_order([batch, *sizes, self.filters], self.layout))
        transposed = (
            convolution.conv2d_transpose if self.rank == 2 else convolution.conv3d_transpose
        )
        return transposed(x, self.kernel, shape, self.strides, padding, self.layout)


class Conv2DTranspose(_Transposed):
    """A transposed convolution, which enlarges images by `strides`."""

    rank = 2


class Conv3DTranspose(_Transposed):
    """A transposed convolution, which enlarges volumes by `strides`."""

    rank = 3


@dataclass(eq=False, repr=False)
class _Separable(_Convolutional):
    depth_multiplier: int = 1
    activation: Any = None
    use_bias: bool = True
    depthwise_initializer: Any = None
    pointwise_initializer: Any = None
    bias_initializer: Any = "zeros"
    depthwise_regularizer: Any = None
    pointwise_regularizer: Any = None
    bias_regularizer: Any = None
    activity_regularizer: Any = None
    depthwise_constraint: Any = None
    pointwise_constraint: Any = None
    bias_constraint: Any = None
    trainable: bool = True
    name: Any = None

    def _add_kernels(self, channels: int) -> None:
        self.depthwise_kernel = self._declared_weight(
            "depthwise_kernel", *self.kernel_size, channels, self.depth_multiplier
        )
        self.pointwise_kernel = self._declared_weight(
            "pointwise_kernel", *[1] * self.rank, channels * self.depth_multiplier, self.filters
        )


class SeparableConv1D(_Separable):
    """A convolution of each channel of sequences on its own, then one that mixes the channels."""

    rank = 1

    def _convolved(self, x: Tensor, padding: str) -> Tensor:
        row = OneRow(self.layout)
        images = convolution.separable_conv2d(
            row.as_images(x),
            array.expand_dims(self.depthwise_kernel, 0),
            array.expand_dims(self.pointwise_kernel, 0),
            self.strides,
            padding,
            (1, *self.dilation_rate),
            data_format=row.data_format,
        )
        return row.as_sequences(images)


class SeparableConv2D(_Separable):
    """A convolution of each channel of images on its own, then one that mixes the channels."""

    rank = 2

    def _convolved(self, x: Tensor, padding: str) -> Tensor:
        kernels = self.depthwise_kernel, self.pointwise_kernel
        return convolution.separable_conv2d(
            x, *kernels, self.strides, padding, self.dilation_rate, data_format=self.layout
        )
