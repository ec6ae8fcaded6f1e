"""The geometry of a window that slides over an image or a volume, for convolution and pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorspan._engine.ops.nn.layout import in_nhwc_order
from tensorspan.backend import shapes
from tensorspan.backend.composites import Padding
from tensorspan.backend.primitives import Pair, window_count
from tensorspan.backend.shapes import Dim, Dims
from tensorspan.backend.sizes import maximum
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray
from tensorspan.errors import require


def spatial_part(numbers: Sequence[int], data_format: str, what: str) -> tuple[int, ...]:
    """From an attribute that has a number for each axis, all but the batch's and the channels'."""
    count = len(data_format)
    require(len(numbers) == count, f"{what} must hold {count} numbers, but is {list(numbers)}")
    batch, *spatial, channels = in_nhwc_order(numbers, data_format)
    require(min(numbers) > 0, f"{what} must be positive, but is {list(numbers)}")
    require(
        batch == channels == 1,
        f"{what} must be 1 for the batch and the channels of {data_format}, but is {list(numbers)}",
    )
    return tuple(spatial)


class Sliding:
    """How a window moves, from TensorFlow's attributes, which it validates."""

    def __init__(
        self,
        *,
        strides: Sequence[int],
        padding: str,
        data_format: str,
        dilations: Sequence[int] = (),
        explicit_paddings: Sequence[int] = (),
    ) -> None:
        self.strides = spatial_part(strides, data_format, "strides")
        self.dilations = spatial_part(dilations or [1] * len(strides), data_format, "dilations")
        self._keeps_size = padding == "SAME"
        self._explicit: tuple[Pair, ...] = ((0, 0),) * len(self.strides)
        if padding == "EXPLICIT":
            self._explicit = _spatial_padding(explicit_paddings, data_format)
        else:
            require(
                padding in ("SAME", "VALID"), f"padding must be 'SAME' or 'VALID', not {padding!r}"
            )
            require(not explicit_paddings, "explicit_paddings needs the padding 'EXPLICIT'")

    def padding(self, size: Sequence[int], window: Sequence[int]) -> tuple[Pair, ...]:
        return tuple(map(self._padding, range(len(size)), size, window))

    def counts(self, size: Sequence[Dim], window: Sequence[Dim]) -> Dims:
        """The result's spatial sizes."""
        return tuple(map(self._count, range(len(size)), size, window))

    def _reach(self, axis: int, window: int) -> int:
        return (window - 1) * self.dilations[axis] + 1

    def _padding(self, axis: int, size: int, window: int) -> Pair:
        if not self._keeps_size:
            return self._explicit[axis]
        reach, stride = self._reach(axis, window), self.strides[axis]
        total = reach - 1 - (size - 1) % stride
        if reach < stride:  # The last window may end before the image does.
            total = maximum(total, 0) if reach > 1 else 0
        return total // 2, total - total // 2

    def _count(self, axis: int, size: Dim, window: Dim) -> Dim:
        if size is not None and self._keeps_size:
            return -(-size // self.strides[axis])
        if size is None or window is None:
            return None
        padded, reach = size + sum(self._explicit[axis]), self._reach(axis, window)
        name = ("depth", "height", "width")[axis - len(self.strides)]
        require(
            padded + self.strides[axis] >= reach,
            f"a window of {reach} does not fit in a {name} of {padded}",
        )
        return window_count(padded, window, self.strides[axis], self.dilations[axis])


def _spatial_padding(counts: Sequence[int], data_format: str) -> Padding:
    require(
        len(counts) == 8 and min(counts) >= 0,
        f"explicit padding must be 4 pairs of counts, but is {list(counts)}",
    )
    pairs = list(zip(counts[::2], counts[1::2], strict=True))
    batch, down, across, channels = in_nhwc_order(pairs, data_format)
    require(batch == channels == (0, 0), f"the batch and channels cannot be padded, as in {pairs}")
    return down, across


def require_gradient_shape(grad: Spec, result: Dims) -> None:
    require(
        shapes.compatible(grad.shape, result),
        f"the gradient must have the shape {shapes.show(result)}, not {shapes.show(grad.shape)}",
    )


def with_windows(x: Spec, result: Dims, data_format: str) -> Dims:
    """`result`, if a window fits. As in TensorFlow, only a run may come up empty instead."""
    sizes = in_nhwc_order(result, data_format)[1:-1]
    require(
        isinstance(x, Array) or 0 not in sizes or 0 in (x.shape or ()),
        f"the window does not fit in an input of shape {shapes.show(x.shape)}",
    )
    return result


def pixels_in_windows(
    size: Sequence[int], window: Sequence[int], strides: Sequence[int], padding: Sequence[Pair]
) -> NDArray:
    """Count the pixels of each window that are not padding, with an axis for each spatial axis."""
    inside = []
    for length, reach, stride, (before, after) in zip(size, window, strides, padding, strict=True):
        starts = np.arange(-before, length + after - reach + 1, stride)
        inside.append(np.minimum(starts + reach, length) - np.maximum(starts, 0))
    return np.asarray(math.prod(np.ix_(*inside)))
