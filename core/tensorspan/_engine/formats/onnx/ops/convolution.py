"""Convolution and its transpose, over one to three spatial axes."""

from __future__ import annotations

from typing import Any

from tensorspan import dtypes
from tensorspan._engine.formats.onnx.node import Node
from tensorspan._engine.formats.onnx.ops import windows
from tensorspan._engine.formats.onnx.ops.sizes import Size, as_shape, at_least, sizes_of
from tensorspan._engine.formats.onnx.ops.windows import Padding, Window
from tensorspan._engine.formats.onnx.table import builds
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math
from tensorspan._engine.ops.nn.convolution_ops import (
    Conv2D,
    Conv2DBackpropInput,
    Conv3D,
    Conv3DBackpropInputV2,
)
from tensorspan.backend import shapes
from tensorspan.errors import UnimplementedError, require


def window_of_weights(node: Node, x: Tensor, weights: Tensor) -> Window:
    """Return the window of a convolution with these weights."""
    rank = windows.spatial_rank(node, weights, x)
    if rank > 3:
        raise UnimplementedError("more than 3 spatial axes")
    x.spec.with_rank(rank + 2, "the input")
    own, stated = weights.spec.with_rank(rank + 2, "the weights")[2:], node.get("kernel_shape")
    problem = f"kernel_shape is {stated}, but the weights' window is {shapes.show(own)}"
    require(shapes.compatible(own, stated or None), problem)
    return Window.of(node, stated or sizes_of(weights, rank + 2)[2:])


def _filters(weights: Tensor, rank: int) -> Tensor:
    """ONNX's weights are [outputs, inputs, *window], and filters are [*window, inputs, outputs]."""
    return array.transpose(windows.as_images(weights, rank), [*range(2, max(rank, 2) + 2), 1, 0])


def _sliding(window: Window) -> dict[str, Any]:
    return {
        "strides": windows.for_each_axis(window.strides),
        "dilations": windows.for_each_axis(window.dilations),
        "data_format": windows.data_format(window.rank),
        "padding": "VALID",
    }


def with_bias(x: Tensor, bias: Tensor | None, rank: int) -> Tensor:
    """Add a bias, if there is one, to each channel of `x`, which has `rank` spatial axes."""
    return x if bias is None else x + array.reshape(bias, [-1, *[1] * rank])


def convolve(node: Node, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    """Convolve `x` as the attributes of a `Conv` node say. Integers are convolved too."""
    window = window_of_weights(node, x, weights)
    rank, attrs, groups = window.rank, _sliding(window), node["group"]
    channels, depth = (each.spec.with_rank(rank + 2, "the input")[1] for each in (x, weights))
    require(
        channels is None or depth is None or channels == depth * groups,
        f"the input has {channels} channels, but the weights take {groups} groups of {depth}",
    )
    if window.auto_pad == "SAME_UPPER":
        attrs["padding"] = "SAME"
    elif windows.is_fixed(padding := window.padding(x)) and rank < 3:
        attrs |= windows.explicit(padding)
    else:
        x = windows.padded(x, padding)
    op = Conv3D(**attrs) if rank == 3 else Conv2D(**attrs)
    result = op(windows.as_images(x, rank), _filters(weights, rank))
    return with_bias(windows.from_images(result, rank), bias, rank)


builds("Conv")(convolve)


def _trimming(node: Node, window: Window, covered: list[Size]) -> Padding:
    """Return how much to cut from each end of the `covered` elements that the windows reach.

    A negative count adds zeros, as `output_padding` does.
    """
    extras = windows.listed(node, "output_padding", window.rank, 0)
    wanted = node.get("output_shape", [])[-window.rank :]
    require(len(wanted) in (0, window.rank), f"'output_shape' must hold {window.rank} sizes")
    trimming: Padding = []
    for axis, extra in enumerate(extras):
        before: Size
        after: Size
        if wanted:
            total = covered[axis] + extra - wanted[axis]
            before, _ = window.split(at_least(total, 0))
            after = total - before
        elif window.pads_itself:
            total = window.reaches[axis] + extra - window.strides[axis]
            before, after = window.split(at_least(total, 0))
        else:
            before, after = window.pads[axis]
        trimming.append((before, after - extra))
    return trimming


@builds("ConvTranspose")
def _conv_transpose(node: Node, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    window = window_of_weights(node, x, weights)
    rank, attrs = window.rank, _sliding(window)
    batch, _, *sizes = sizes_of(x, rank + 2)
    covered = [
        (size - 1) * stride + reach
        for size, stride, reach in zip(sizes, window.strides, window.reaches, strict=True)
    ]
    trimming = _trimming(node, window, covered)
    channels = sizes_of(weights, rank + 2)[1] * node["group"]
    shape = math.cast(
        as_shape([batch, channels, *windows.for_each_axis(covered)[2:]]), dtypes.int32
    )
    op = Conv3DBackpropInputV2(**attrs) if rank == 3 else Conv2DBackpropInput(**attrs)
    whole = op(shape, _filters(weights, rank), windows.as_images(x, rank))
    result = windows.padded(windows.from_images(whole, rank), [(-a, -b) for a, b in trimming])
    return with_bias(result, bias, rank)
