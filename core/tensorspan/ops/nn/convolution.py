"""The convolution ops: dense, grouped and depthwise, each with its two gradients."""

from __future__ import annotations

from typing import Any, ClassVar

from tensorspan import shapes
from tensorspan.backend import composites
from tensorspan.backend.tracing import Array
from tensorspan.errors import require
from tensorspan.graph.op import Op
from tensorspan.graph.operation import Operation
from tensorspan.graph.registry import register
from tensorspan.graph.tensor import Tensor
from tensorspan.ops import array
from tensorspan.ops.array.operands import concrete, counts
from tensorspan.ops.nn.layout import from_nhwc, in_nhwc_order, in_own_order, to_nhwc
from tensorspan.ops.nn.windows import Sliding, require_gradient_shape
from tensorspan.shapes import Dim, Dims, Shape
from tensorspan.spec import Spec


class _Convolution(Op):
    """One of three ops that relate an image, filters and their convolution.

    Each is linear in both of its tensors, so that its gradients are the other two ops.
    """

    is_depthwise: ClassVar[bool] = False
    """The filters are [height, width, channels, outputs of each channel]."""
    strides: tuple[int, ...]
    padding: str
    explicit_paddings: tuple[int, ...] = ()
    data_format: str = "NHWC"
    dilations: tuple[int, ...] = (1, 1, 1, 1)

    def result_shape(self, image: Shape, filters: Shape) -> Dims:
        sliding = Sliding(**self.attrs)
        dims = in_nhwc_order(image or (None,) * 4, self.data_format)
        filters = filters or (None,) * 4
        require(0 not in filters[:3], f"the filters {shapes.show(filters)} are empty")
        outputs = self._outputs(dims[3], *filters[2:])
        size = sliding.counts(dims[1:3], filters[:2])
        return in_own_order((dims[0], *size, outputs), self.data_format)

    def _outputs(self, channels: Dim, depth: Dim, outputs: Dim) -> Dim:
        if self.is_depthwise:
            depth = shapes.merge_dims(channels, depth, "the input's and the filters' channels")
            return shapes.product([depth, outputs])
        if channels is not None and depth is not None:
            groups, spare = divmod(channels, depth)
            require(
                groups and not spare,
                f"the input's {channels} channels must be a multiple of the filters' {depth}",
            )
            require(
                not (outputs or 0) % groups, f"{outputs} outputs do not split into {groups} groups"
            )
        return outputs

    def geometry(self, image: tuple[int, ...], filters: tuple[int, ...]) -> dict[str, Any]:
        """The attributes that the three composites share."""
        sliding = Sliding(**self.attrs)
        _, *size, channels = in_nhwc_order(image, self.data_format)
        return {
            "strides": sliding.strides,
            "dilations": sliding.dilations,
            "padding": sliding.padding(size, filters[:2]),
            "groups": channels if self.is_depthwise else channels // filters[2],
        }

    def grouped(self, filters: Array) -> Array:
        """The filters as the composites take them."""
        height, width, depth, outputs = filters.shape
        return (
            filters.reshape([height, width, 1, depth * outputs]) if self.is_depthwise else filters
        )

    def convolve(self, image: Tensor, filters: Tensor) -> Tensor:
        op = DepthwiseConv2dNative if self.is_depthwise else Conv2D
        return op(**self.attrs)(image, filters)

    def image_gradient(self, image: Tensor, filters: Tensor, grad: Tensor) -> Tensor:
        op = DepthwiseConv2dNativeBackpropInput if self.is_depthwise else Conv2DBackpropInput
        return op(**self.attrs)(array.shape(image), filters, grad)

    def filter_gradient(self, image: Tensor, filters: Tensor, grad: Tensor) -> Tensor:
        op = DepthwiseConv2dNativeBackpropFilter if self.is_depthwise else Conv2DBackpropFilter
        return op(**self.attrs)(image, array.shape(filters), grad)


@register
class Conv2D(_Convolution):
    signature = "input: T=number, filter: T -> T"

    def infer(self, x: Spec, filters: Spec) -> Shape:
        return self.result_shape(x.with_rank(4, "the input"), filters.with_rank(4, "the filter"))

    def lower(self, x: Array, filters: Array) -> Array:
        result = composites.conv2d(
            to_nhwc(x, self.data_format),
            self.grouped(filters),
            **self.geometry(x.shape, filters.shape),
        )
        return from_nhwc(result, self.data_format)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        x, filters = op.inputs
        return [self.image_gradient(x, filters, grad), self.filter_gradient(x, filters, grad)]


@register
class Conv2DBackpropInput(_Convolution):
    """This is also the transposed convolution."""

    signature = "input_sizes: int32, filter: T=number, out_backprop: T -> T"

    def infer(self, sizes: Spec, filters: Spec, grad: Spec) -> Dims:
        depth = filters.with_rank(4, "the filter")[2]
        if sizes.shape == (2,):  # Only the height and the width.
            image = in_own_order((None, *sizes.sizes(), depth), self.data_format)
        else:
            image = counts(sizes, "the result's shape", 4)
        require_gradient_shape(grad, self.result_shape(image, filters.shape))
        batch = grad.with_rank(4, "the gradient")[0]
        return (image[0] if batch is None else batch, *image[1:])

    def lower(self, sizes: Array, filters: Array, grad: Array) -> Array:
        image = concrete(self.infer(sizes, filters, grad))
        _, height, width, _ = in_nhwc_order(image, self.data_format)
        result = composites.conv2d_input_grad(
            to_nhwc(grad, self.data_format),
            self.grouped(filters),
            size=(height, width),
            **self.geometry(image, filters.shape),
        )
        return from_nhwc(result, self.data_format)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        _, filters, incoming = op.inputs
        return [None, self.filter_gradient(grad, filters, incoming), self.convolve(grad, filters)]


@register
class Conv2DBackpropFilter(_Convolution):
    signature = "input: T=number, filter_sizes: int32, out_backprop: T -> T"

    def infer(self, x: Spec, sizes: Spec, grad: Spec) -> Shape:
        filters = counts(sizes, "the filter's shape", 4)
        require_gradient_shape(grad, self.result_shape(x.with_rank(4, "the input"), filters))
        return filters

    def lower(self, x: Array, sizes: Array, grad: Array) -> Array:
        filters = sizes.ints()
        return composites.conv2d_filter_grad(
            to_nhwc(x, self.data_format),
            to_nhwc(grad, self.data_format),
            window=(filters[0], filters[1]),
            **self.geometry(x.shape, filters),
        ).reshape(filters)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        x, _, incoming = op.inputs
        return [self.image_gradient(x, grad, incoming), None, self.convolve(x, grad)]


@register
class DepthwiseConv2dNative(Conv2D):
    is_depthwise = True


@register
class DepthwiseConv2dNativeBackpropInput(Conv2DBackpropInput):
    is_depthwise = True


@register
class DepthwiseConv2dNativeBackpropFilter(Conv2DBackpropFilter):
    is_depthwise = True
