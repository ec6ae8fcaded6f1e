"""The pooling ops, with their gradients."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array
from tensorspan._engine.ops.array.operands import counts
from tensorspan._engine.ops.nn import volumes
from tensorspan._engine.ops.nn.layout import (
    from_nhwc,
    in_nhwc_order,
    in_own_order,
    require_axes,
    to_nhwc,
)
from tensorspan._engine.ops.nn.windows import (
    Sliding,
    pixels_in_windows,
    require_gradient_shape,
    spatial_part,
    with_windows,
)
from tensorspan.backend import composites, shapes
from tensorspan.backend import primitives as p
from tensorspan.backend.composites import Padding, widened
from tensorspan.backend.primitives import Pair
from tensorspan.backend.shapes import Dims, Shape
from tensorspan.backend.sizes import identical
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import DType
from tensorspan.errors import require


class _Pool(Op):
    """`ksize` and `strides` are attributes, or for a V2 op the last inputs: its `settings`."""

    rank: ClassVar[int] = 4
    padding: str
    data_format: str = "NHWC"

    def _sliding(self, settings: tuple[Spec, ...]) -> tuple[tuple[int, ...], Sliding]:
        attrs = self.attrs
        attrs.update(zip(("ksize", "strides"), map(Spec.ints, settings), strict=False))
        return spatial_part(attrs.pop("ksize"), self.data_format, "ksize"), Sliding(**attrs)

    def dims(self, x: Spec) -> Dims:
        require_axes(self.data_format, self.rank)
        return x.with_rank(self.rank, "the input")

    def pooled_shape(self, image: Dims, *settings: Spec) -> Dims:
        window, sliding = self._sliding(settings)
        batch, *size, channels = in_nhwc_order(image, self.data_format)
        return in_own_order((batch, *sliding.counts(size, window), channels), self.data_format)

    def geometry(self, image: tuple[int, ...], *settings: Spec) -> dict[str, Any]:
        """The attributes of the pooling composites."""
        window, sliding = self._sliding(settings)
        padding = sliding.padding(in_nhwc_order(image, self.data_format)[1:-1], window)
        require(
            all(n < size for pair, size in zip(padding, window, strict=True) for n in pair),
            f"the padding {padding} must be smaller than the window {window}",
        )
        return {"window": window, "strides": sliding.strides, "padding": padding}


@register
class MaxPoolV2(_Pool):
    signature = "input: T=number, ksize: int32, strides: int32 -> T"

    def infer(self, x: Spec, *settings: Spec) -> Shape:
        return with_windows(x, self.pooled_shape(self.dims(x), *settings), self.data_format)

    def lower(self, x: Array, *settings: Array) -> Array:
        geometry = self.geometry(x.shape, *settings)
        pooled = volumes.pooled(composites.max_pool, to_nhwc(x, self.data_format), **geometry)
        return from_nhwc(pooled, self.data_format)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        x, *settings = op.inputs
        route = MaxPoolGradV2 if settings else MaxPoolGrad
        return [route(**self.attrs)(x, op.outputs[0], grad, *settings)]


@register
class MaxPool(MaxPoolV2):
    signature = "input: T=number -> T"
    ksize: tuple[int, ...]
    strides: tuple[int, ...]
    explicit_paddings: tuple[int, ...] = ()

    @property
    def _channels_pooled(self) -> int:
        """In place of pixels, it may pool runs of channels that do not overlap."""
        is_apart = self.ksize == self.strides and self.data_format == "NHWC"
        return self.ksize[3] if is_apart and self.ksize[:-1] == (1, 1, 1) else 1

    def infer(self, x: Spec, *settings: Spec) -> Shape:
        if (run := self._channels_pooled) <= 1:
            return super().infer(x)
        *pixels, channels = self.dims(x)
        require(not (channels or 0) % run, f"{channels} channels do not split into runs of {run}")
        return (*pixels, channels and channels // run)

    def lower(self, x: Array, *settings: Array) -> Array:
        if (run := self._channels_pooled) <= 1:
            return super().lower(x)
        return p.reduce_max(x.reshape([*x.shape[:3], x.shape[3] // run, run]), [4])


@register
class MaxPoolGradV2(_Pool):
    signature = "orig_input: T=float, orig_output: T, grad: T, ksize: int32, strides: int32 -> T"

    def infer(self, x: Spec, pooled: Spec, grad: Spec, *settings: Spec) -> Shape:
        image = self.dims(x)
        require_gradient_shape(grad, self.pooled_shape(image, *settings))
        return image

    def lower(self, x: Array, pooled: Array, grad: Array, *settings: Array) -> Array:
        operands = (to_nhwc(operand, self.data_format) for operand in (x, grad))
        routed = volumes.max_pool_gradient(*operands, **self.geometry(x.shape, *settings))
        return from_nhwc(routed, self.data_format)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        x, pooled, _, *settings = op.inputs
        attrs, padded = self.attrs, x
        if widths := attrs.pop("explicit_paddings", ()):  # MaxPoolGradGrad has no such attribute.
            pairs, attrs["padding"] = np.reshape(widths, (4, 2)), "VALID"
            padded, grad = array.pad(x, pairs, constant_values=-np.inf), array.pad(grad, pairs)
        pick = (MaxPoolGradGradV2 if settings else MaxPoolGradGrad)(**attrs)
        return [
            array.zeros_like(x),
            array.zeros_like(pooled),
            pick(padded, pooled, grad, *settings),
        ]


@register
class MaxPoolGrad(MaxPoolGradV2):
    signature = "orig_input: T=float, orig_output: T, grad: T -> T"
    ksize: tuple[int, ...]
    strides: tuple[int, ...]
    explicit_paddings: tuple[int, ...] = ()


def _where_largest(x: Array, values: Array, window: Pair, strides: Pair, padding: Padding) -> Array:
    """From each window of `values`, the element at which `x` is first largest."""

    def taps(image: Array, filler: float) -> Array:
        windows = p.unfold(p.pad(image, [(0, 0), *padding, (0, 0)], filler), window, strides)
        return windows.reshape([*windows.shape[:3], window[0] * window[1], windows.shape[5]])

    winner = p.argmax(taps(x, p.lowest(x.dtype)), 3)[..., None, :]
    chosen = p.equal(winner, p.iota(window[0] * window[1], np.int64)[:, None])
    return p.reduce_sum(p.select(chosen, taps(values, 0), 0), [3])


@register
class MaxPoolWithArgmax(Op):
    """It also gives each maximum's place in its flattened image, or in the whole batch."""

    signature = "input: T=number -> output: T, argmax: Targmax=index"
    ksize: tuple[int, ...]
    strides: tuple[int, ...]
    padding: str
    Targmax: DType = dtypes.int64
    include_batch_in_index: bool = False

    def _pool(self, kind: type[MaxPool | MaxPoolGrad] = MaxPool) -> _Pool:
        return kind(ksize=self.ksize, strides=self.strides, padding=self.padding)

    def infer(self, x: Spec) -> Shape:
        return self._pool().pooled_shape(x.with_rank(4, "the input"))

    def lower(self, x: Array) -> list[Array]:
        counted = x.shape if self.include_batch_in_index else x.shape[1:]
        places = p.iota(math.prod(counted), self.Targmax.numpy).reshape(counted)
        geometry = self._pool().geometry(x.shape)
        largest = composites.max_pool(x, **geometry)
        return [largest, _where_largest(x, places.broadcast_to(x.shape), **geometry)]

    def gradient(self, op: Operation, grad: Tensor, *_: Tensor) -> Tensor:
        return self._pool(MaxPoolGrad)(op.inputs[0], op.outputs[0], grad)


@register
class MaxPoolGradGradV2(_Pool):
    """From each window of `grad`, the element at which `orig_input` is largest."""

    signature = MaxPoolGradV2.signature

    def infer(self, x: Spec, pooled: Spec, grad: Spec, *settings: Spec) -> Shape:
        shapes.merge(x.shape, grad.shape)
        return self.pooled_shape(self.dims(x), *settings)

    def lower(self, x: Array, pooled: Array, grad: Array, *settings: Array) -> Array:
        geometry = self.geometry(x.shape, *settings)
        x, grad = (to_nhwc(operand, self.data_format) for operand in (x, grad))
        return from_nhwc(_where_largest(x, grad, **geometry), self.data_format)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        x, pooled, _, *settings = op.inputs
        route = (MaxPoolGradV2 if settings else MaxPoolGrad)(**self.attrs)
        return [array.zeros_like(x), array.zeros_like(pooled), route(x, pooled, grad, *settings)]


@register
class MaxPoolGradGrad(MaxPoolGradGradV2):
    signature = MaxPoolGrad.signature
    ksize: tuple[int, ...]
    strides: tuple[int, ...]


class _AveragePool(_Pool):
    ksize: tuple[int, ...]
    strides: tuple[int, ...]

    def averaged(self, totals: Array, image: tuple[int, ...]) -> Array:
        """An NHWC value for each window, over the number of its pixels that are not padding."""
        window, strides, padding = self.geometry(image).values()
        if all(identical(pair, (0, 0)) for pair in padding):
            return totals / math.prod(window)
        size = in_nhwc_order(image, self.data_format)[1:-1]
        return totals / p.table(
            pixels_in_windows,
            (size, window, strides, padding),
            [*totals.shape[1:-1], 1],
            totals.dtype,
        )


@register
class AvgPool(_AveragePool):
    signature = "value: T=float -> T"

    def infer(self, x: Spec) -> Shape:
        return with_windows(x, self.pooled_shape(self.dims(x)), self.data_format)

    def lower(self, x: Array) -> Array:
        totals = volumes.pooled(
            composites.sum_pool, widened(to_nhwc(x, self.data_format)), **self.geometry(x.shape)
        )
        return from_nhwc(self.averaged(totals, x.shape).astype(x.dtype), self.data_format)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return AvgPoolGrad(**self.attrs)(array.shape(op.inputs[0]), grad)


@register
class AvgPoolGrad(_AveragePool):
    signature = "orig_input_shape: int32, grad: T=float -> T"

    def infer(self, sizes: Spec, grad: Spec) -> Shape:
        image = counts(sizes, "the input's shape", self.rank)
        require_gradient_shape(grad, self.pooled_shape(image))
        return image

    def lower(self, sizes: Array, grad: Array) -> Array:
        image = sizes.ints()
        shares = self.averaged(widened(to_nhwc(grad, self.data_format)), image)
        size = in_nhwc_order(image, self.data_format)[1:-1]
        spread = volumes.sum_pool_gradient(shares, size, **self.geometry(image))
        return from_nhwc(spread.astype(grad.dtype), self.data_format)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        return [None, AvgPool(**self.attrs)(grad)]


@register
class AvgPool3D(AvgPool):
    signature = "input: T=float -> T"
    rank = 5
    data_format: str = "NDHWC"

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return AvgPool3DGrad(**self.attrs)(array.shape(op.inputs[0]), grad)


@register
class AvgPool3DGrad(AvgPoolGrad):
    rank = 5
    data_format: str = "NDHWC"

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        return [None, AvgPool3D(**self.attrs)(grad)]


@register
class MaxPool3D(MaxPoolV2):
    signature = "input: T=float -> T"
    rank = 5
    data_format: str = "NDHWC"
    ksize: tuple[int, ...]
    strides: tuple[int, ...]

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        return [MaxPool3DGrad(**self.attrs)(op.inputs[0], op.outputs[0], grad)]


@register
class MaxPool3DGrad(MaxPoolGradV2):
    signature = "orig_input: TInput=float, orig_output: TInput, grad: T=float -> T"
    rank = 5
    data_format: str = "NDHWC"
    ksize: tuple[int, ...]
    strides: tuple[int, ...]
    gradient = Op.gradient  # type: ignore[assignment]
