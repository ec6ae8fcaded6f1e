"""The many Python forms of convolution, all built from the ops in `convolution`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array
from tensorspan._engine.ops.argument_aliases import either
from tensorspan._engine.ops.nn import convolution_ops as ops
from tensorspan._engine.ops.nn.arguments import padding_attrs, per_axis, repeated, text
from tensorspan._engine.ops.nn.as_2d import OneRow
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan.errors import require

__all__ = [
    "atrous_conv2d",
    "atrous_conv2d_transpose",
    "conv1d",
    "conv1d_transpose",
    "conv2d",
    "conv2d_backprop_filter",
    "conv2d_backprop_input",
    "conv2d_transpose",
    "conv3d",
    "conv3d_transpose",
    "convolution",
    "depthwise_conv2d",
    "depthwise_conv2d_native",
    "separable_conv2d",
]


def _attrs(strides: Any, padding: Any, data_format: str | None, dilations: Any) -> dict[str, Any]:
    layout = text(data_format or "NHWC")
    return {
        "strides": per_axis(strides, layout, "strides"),
        "dilations": per_axis(dilations, layout, "dilations"),
        "data_format": layout,
        **padding_attrs(padding),
    }


def conv2d(
    input: Any,
    filter: Any = None,
    strides: Any = None,
    padding: Any = None,
    use_cudnn_on_gpu: bool = True,
    data_format: str | None = "NHWC",
    dilations: Any = (1, 1, 1, 1),
    name: str | None = None,
    filters: Any = None,
) -> Tensor:
    """Convolve images [N, H, W, channels] with filters [height, width, channels, outputs].

    `padding` is "VALID" for none, "SAME" for enough that a stride of 1 keeps the size, or a pair of
    counts for each axis. `data_format="NCHW"` puts the channels second. Filters with a fraction of
    the input's channels make a grouped convolution.

    Example:
        >>> images, filters = ts.ones([1, 8, 8, 3]), ts.ones([3, 3, 3, 16])
        >>> ts.nn.conv2d(images, filters, strides=2, padding="SAME").shape.as_list()
        [1, 4, 4, 16]
    """
    op = ops.Conv2D(**_attrs(strides, padding, data_format, dilations))
    filters = either(filter=filter, filters=filters)
    if not isinstance(input, Tensor) or (input.shape.ndims or 0) <= 4:
        return op(input, filters, name=name)
    shape = array.shape(input)  # The batch has several axes.
    result = op(array.reshape(input, array.concat([[-1], shape[-3:]], 0)), filters, name=name)
    return array.reshape(result, array.concat([shape[:-3], array.shape(result)[1:]], 0))


def conv2d_backprop_input(
    input_sizes: Any,
    filter: Any = None,
    out_backprop: Any = None,
    strides: Any = None,
    padding: Any = None,
    use_cudnn_on_gpu: bool = True,
    data_format: str = "NHWC",
    dilations: Any = (1, 1, 1, 1),
    name: str | None = None,
    filters: Any = None,
) -> Tensor:
    """Return the gradient of `conv2d` for its input, given `out_backprop` for its result."""
    op = ops.Conv2DBackpropInput(**_attrs(strides, padding, data_format, dilations))
    return op(input_sizes, either(filter=filter, filters=filters), out_backprop, name=name)


def conv2d_backprop_filter(
    input: Any,
    filter_sizes: Any,
    out_backprop: Any,
    strides: Any,
    padding: Any,
    use_cudnn_on_gpu: bool = True,
    data_format: str = "NHWC",
    dilations: Any = (1, 1, 1, 1),
    name: str | None = None,
) -> Tensor:
    """Return the gradient of `conv2d` for its filters, given `out_backprop` for its result."""
    op = ops.Conv2DBackpropFilter(**_attrs(strides, padding, data_format, dilations))
    return op(input, filter_sizes, out_backprop, name=name)


def _transposed(op: Callable[..., Op], layout: str, default_name: str) -> Callable[..., Tensor]:
    def transposed(
        value: Any = None,
        filter: Any = None,
        output_shape: Any = None,
        strides: Any = None,
        padding: Any = "SAME",
        data_format: str = layout,
        name: str | None = None,
        input: Any = None,
        filters: Any = None,
        dilations: Any = None,
    ) -> Tensor:
        """Apply a transposed convolution, which enlarges its input to `output_shape`.

        It is the gradient of the ordinary convolution for its input, so the filters have the shape
        [*window, outputs, channels].
        """
        backward = op(**_attrs(strides, padding, data_format or layout, dilations))
        operands = either(filter=filter, filters=filters), either(value=value, input=input)
        return backward(output_shape, *operands, name=name or default_name)

    return transposed


conv2d_transpose = _transposed(ops.Conv2DBackpropInput, "NHWC", "conv2d_transpose")
conv3d_transpose = _transposed(ops.Conv3DBackpropInputV2, "NDHWC", "conv3d_transpose")


def atrous_conv2d(
    value: Any, filters: Any, rate: int, padding: Any, name: str | None = None
) -> Tensor:
    """Apply `conv2d` with dilated filters, whose taps are `rate` pixels apart."""
    return convolution(value, filters, padding, dilation_rate=rate, name=name)


def atrous_conv2d_transpose(
    value: Any, filters: Any, output_shape: Any, rate: int, padding: Any, name: str | None = None
) -> Tensor:
    """Apply the transpose of `atrous_conv2d`, giving images of `output_shape`."""
    name = name or "atrous_conv2d_transpose"
    return conv2d_transpose(value, filters, output_shape, 1, padding, name=name, dilations=rate)


def depthwise_conv2d_native(
    input: Any,
    filter: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = "NHWC",
    dilations: Any = (1, 1, 1, 1),
    name: str | None = None,
) -> Tensor:
    """Like `depthwise_conv2d`, but take `dilations` with an entry for each axis."""
    op = ops.DepthwiseConv2dNative(**_attrs(strides, padding, data_format, dilations))
    return op(input, filter, name=name)


def depthwise_conv2d(
    input: Any,
    filter: Any,
    strides: Any,
    padding: Any,
    rate: Any = None,
    name: str | None = None,
    data_format: str | None = None,
    dilations: Any = None,
) -> Tensor:
    """Convolve each channel on its own, with filters [height, width, channels, multiplier].

    The result has `channels * multiplier` channels.
    """
    rate, layout = either(1, rate=rate, dilations=dilations), text(data_format or "NHWC")
    with name_scope(name, "depthwise", [input, filter]) as scope:
        if max(per_axis(rate, layout, "rate")) == 1:
            return depthwise_conv2d_native(input, filter, strides, padding, layout, name=scope)
        # TensorFlow's CPU kernel ignores `dilations`, so an exported graph must not rely on it.
        filters = _with_holes(convert_to_tensor(filter), *repeated(rate, 2, "rate"))
        return depthwise_conv2d_native(input, filters, strides, padding, layout, name=scope)


def _with_holes(filters: Tensor, down: int, across: int) -> Tensor:
    """The filters with zeros put between their taps, which leaves those this far apart."""
    height, width, channels, multiplier = array.unstack(array.shape(filters), 4)
    taps = array.reshape(filters, [height, 1, width, 1, -1])
    spaced = array.pad(taps, [[0, 0], [0, down - 1], [0, 0], [0, across - 1], [0, 0]])
    spaced = array.reshape(spaced, [height * down, width * across, channels, multiplier])
    return spaced[: (1 - down) or None, : (1 - across) or None]


def separable_conv2d(
    input: Any,
    depthwise_filter: Any,
    pointwise_filter: Any,
    strides: Any,
    padding: Any,
    rate: Any = None,
    name: str | None = None,
    data_format: str | None = None,
    dilations: Any = None,
) -> Tensor:
    """Apply `depthwise_conv2d`, and then a 1×1 convolution that mixes the channels."""
    with name_scope(name, "separable_conv2d", [input, depthwise_filter, pointwise_filter]) as scope:
        pointwise = convert_to_tensor(pointwise_filter, name="pointwise_filter")
        require(
            pointwise.shape.is_compatible_with([1, 1, None, None]),
            f"the pointwise filter must be 1×1, but has shape {pointwise.shape}",
        )
        spread = depthwise_conv2d(
            input, depthwise_filter, strides, padding, rate, None, data_format, dilations
        )
        return conv2d(spread, pointwise, 1, "VALID", data_format=data_format, name=scope)


def conv1d(
    value: Any = None,
    filters: Any = None,
    stride: Any = None,
    padding: Any = None,
    use_cudnn_on_gpu: bool | None = None,
    data_format: str | None = None,
    name: str | None = None,
    input: Any = None,
    dilations: Any = None,
) -> Tensor:
    """Convolve sequences [batch, width, channels] with filters [width, channels, outputs]."""
    value, row = either(value=value, input=input), OneRow(data_format)
    with name_scope(name, "conv1d", [value, filters]) as scope:
        result = conv2d(
            row.as_images(value),
            array.expand_dims(filters, 0),
            row.per_axis(stride, "stride"),
            padding,
            data_format=row.data_format,
            dilations=row.per_axis(dilations, "dilations"),
            name=scope,
        )
        return row.as_sequences(result)


def conv1d_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: Any = "SAME",
    data_format: str = "NWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """Apply the transpose of `conv1d`, with filters [width, outputs, channels]."""
    row = OneRow(data_format)
    with name_scope(name, "conv1d_transpose", [input, filters, output_shape]) as scope:
        result = conv2d_transpose(
            row.as_images(input),
            array.expand_dims(filters, 0),
            array.stack(row.with_height(array.unstack(output_shape, 3))),
            row.per_axis(strides, "strides"),
            padding,
            row.data_format,
            scope,
            dilations=row.per_axis(dilations, "dilations"),
        )
        return row.as_sequences(result)


def conv3d(
    input: Any,
    filter: Any = None,
    strides: Any = None,
    padding: Any = None,
    data_format: str | None = "NDHWC",
    dilations: Any = (1, 1, 1, 1, 1),
    name: str | None = None,
    filters: Any = None,
) -> Tensor:
    """Convolve volumes [N, D, H, W, C] with filters [depth, height, width, C, outputs]."""
    op = ops.Conv3D(**_attrs(strides, padding, data_format or "NDHWC", dilations))
    return op(input, either(filter=filter, filters=filters), name=name)


def convolution(
    input: Any,
    filter: Any = None,
    padding: Any = "VALID",
    strides: Any = None,
    dilation_rate: Any = None,
    name: str | None = None,
    data_format: str | None = None,
    filters: Any = None,
    dilations: Any = None,
) -> Tensor:
    """Apply `conv1d`, `conv2d` or `conv3d`, whichever fits the rank of the filters."""
    filters = convert_to_tensor(either(filter=filter, filters=filters))
    rank = filters.shape.ndims
    by_rank: dict[int | None, Callable[..., Tensor]] = {3: conv1d, 4: conv2d, 5: conv3d}
    require(rank in by_rank, f"the filter must have rank 3, 4 or 5, but has shape {filters.shape}")
    return by_rank[rank](
        input,
        filters,
        strides,
        padding,
        data_format=data_format,
        dilations=either(dilation_rate=dilation_rate, dilations=dilations),
        name=name or "convolution",
    )
