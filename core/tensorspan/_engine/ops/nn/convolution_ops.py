"""The convolution ops: dense, grouped, depthwise and 3-D, each with its two gradients."""

from __future__ import annotations

from typing import Any, ClassVar

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array
from tensorspan._engine.ops.array.operands import concrete, counts
from tensorspan._engine.ops.nn import volumes
from tensorspan._engine.ops.nn.layout import (
    from_nhwc,
    in_nhwc_order,
    in_own_order,
    require_axes,
    to_nhwc,
)
from tensorspan._engine.ops.nn.windows import Sliding, require_gradient_shape, with_windows
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Dim, Dims, Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.errors import require


class _Convolution(Op):
    """One of three ops that relate an image, filters and their convolution.

    Each is linear in both of its tensors, so that its gradients are the other two ops.
    """

    rank: ClassVar[int] = 4
    is_depthwise: ClassVar[bool] = False
    """The filters are [height, width, channels, outputs of each channel]."""
    strides: tuple[int, ...]
    padding: str

    @property
    def layout(self) -> str:
        layout: str = self.attrs["data_format"]
        require_axes(layout, self.rank)
        return layout

    @property
    def family(self) -> tuple[type[Op], type[Op], type[Op]]:
        """The convolution, and its gradients for the image and for the filters."""
        return _FAMILIES[self.rank, self.is_depthwise]

    def result_shape(self, image: Dims, filters: Dims) -> Dims:
        sliding = Sliding(**self.attrs)
        batch, *size, channels = in_nhwc_order(image, self.layout)
        require(0 not in filters[:-1], f"the filters {shapes.show(filters)} are empty")
        outputs = self._outputs(channels, *filters[-2:])
        return in_own_order((batch, *sliding.counts(size, filters), outputs), self.layout)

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
        _, *size, channels = in_nhwc_order(image, self.layout)
        return {
            "strides": sliding.strides,
            "dilations": sliding.dilations,
            "padding": sliding.padding(size, filters),
            "groups": channels if self.is_depthwise else channels // filters[-2],
        }

    def grouped(self, filters: Array) -> Array:
        """The filters as the composites take them."""
        *window, depth, outputs = filters.shape
        return filters.reshape([*window, 1, depth * outputs]) if self.is_depthwise else filters

    def convolve(self, image: Tensor, filters: Tensor) -> Tensor:
        return self.family[0](**self.attrs)(image, filters)

    def image_gradient(self, image: Tensor, filters: Tensor, grad: Tensor) -> Tensor:
        return self.family[1](**self.attrs)(array.shape(image), filters, grad)

    def filter_gradient(self, image: Tensor, filters: Tensor, grad: Tensor) -> Tensor:
        return self.family[2](**self.attrs)(image, array.shape(filters), grad)


class _Forward(_Convolution):
    signature = "input: T=number, filter: T -> T"

    def infer(self, x: Spec, filters: Spec) -> Shape:
        image = x.with_rank(self.rank, "the input")
        result = self.result_shape(image, filters.with_rank(self.rank, "the filter"))
        return with_windows(x, result, self.layout)

    def lower(self, x: Array, filters: Array) -> Array:
        geometry = self.geometry(x.shape, filters.shape)
        result = volumes.convolve(to_nhwc(x, self.layout), self.grouped(filters), **geometry)
        return from_nhwc(result, self.layout)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        x, filters = op.inputs
        return [self.image_gradient(x, filters, grad), self.filter_gradient(x, filters, grad)]


class _BackpropInput(_Convolution):
    """This is also the transposed convolution."""

    signature = "input_sizes: int32, filter: T=number, out_backprop: T -> T"

    def infer(self, sizes: Spec, filters: Spec, grad: Spec) -> Dims:
        weights = filters.with_rank(self.rank, "the filter")
        if sizes.shape == (2,) and self.rank == 4:  # Only the height and the width.
            image = in_own_order((None, *sizes.sizes(), weights[2]), self.layout)
        else:
            image = counts(sizes, "the result's shape", self.rank)
        require_gradient_shape(grad, self.result_shape(image, weights))
        batch = grad.with_rank(self.rank, "the gradient")[0]
        return (image[0] if batch is None else batch, *image[1:])

    def lower(self, sizes: Array, filters: Array, grad: Array) -> Array:
        image = concrete(self.infer(sizes, filters, grad))
        result = volumes.input_gradient(
            to_nhwc(grad, self.layout),
            self.grouped(filters),
            size=in_nhwc_order(image, self.layout)[1:-1],
            **self.geometry(image, filters.shape),
        )
        return from_nhwc(result, self.layout)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        _, filters, incoming = op.inputs
        return [None, self.filter_gradient(grad, filters, incoming), self.convolve(grad, filters)]


class _BackpropFilter(_Convolution):
    signature = "input: T=number, filter_sizes: int32, out_backprop: T -> T"

    def infer(self, x: Spec, sizes: Spec, grad: Spec) -> Shape:
        image = x.with_rank(self.rank, "the input")
        filters = counts(sizes, "the filter's shape", self.rank)
        require_gradient_shape(grad, self.result_shape(image, filters))
        return filters

    def lower(self, x: Array, sizes: Array, grad: Array) -> Array:
        filters = sizes.ints()
        return volumes.filter_gradient(
            to_nhwc(x, self.layout),
            to_nhwc(grad, self.layout),
            window=filters[:-2],
            **self.geometry(x.shape, filters),
        ).reshape(filters)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        x, _, incoming = op.inputs
        return [self.image_gradient(x, grad, incoming), None, self.convolve(x, grad)]


class _OfImages(_Convolution):
    inert_attributes = frozenset({"use_cudnn_on_gpu"})
    explicit_paddings: tuple[int, ...] = ()
    data_format: str = "NHWC"
    dilations: tuple[int, ...] = (1, 1, 1, 1)


class _OfVolumes(_Convolution):
    rank = 5
    data_format: str = "NDHWC"
    dilations: tuple[int, ...] = (1, 1, 1, 1, 1)


@register
class Conv2D(_OfImages, _Forward):
    pass


@register
class Conv2DBackpropInput(_OfImages, _BackpropInput):
    pass


@register
class Conv2DBackpropFilter(_OfImages, _BackpropFilter):
    pass


@register
class DepthwiseConv2dNative(Conv2D):
    is_depthwise = True


@register
class DepthwiseConv2dNativeBackpropInput(Conv2DBackpropInput):
    is_depthwise = True


@register
class DepthwiseConv2dNativeBackpropFilter(Conv2DBackpropFilter):
    is_depthwise = True


@register
class Conv3D(_OfVolumes, _Forward):
    pass


@register
class Conv3DBackpropInputV2(_OfVolumes, _BackpropInput):
    signature = "input_sizes: Tshape=index, filter: T=number, out_backprop: T -> T"


@register
class Conv3DBackpropFilterV2(_OfVolumes, _BackpropFilter):
    pass


_FAMILIES: dict[tuple[int, bool], tuple[type[Op], type[Op], type[Op]]] = {
    (4, False): (Conv2D, Conv2DBackpropInput, Conv2DBackpropFilter),
    (4, True): (
        DepthwiseConv2dNative,
        DepthwiseConv2dNativeBackpropInput,
        DepthwiseConv2dNativeBackpropFilter,
    ),
    (5, False): (Conv3D, Conv3DBackpropInputV2, Conv3DBackpropFilterV2),
}
