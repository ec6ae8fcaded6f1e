"""The largest element and the mean of each window of an NHWC image."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.nn.windows import pixels_in_windows
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan._engine.ops.tosa import base
from tensorspan._engine.ops.tosa.accumulators import acc_types, accumulated
from tensorspan._engine.ops.tosa.extremes import MeetsNaN
from tensorspan._engine.ops.tosa.fixed_point import centered, saturated, scaled, wide
from tensorspan.backend import composites
from tensorspan.backend import primitives as p
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import DType, NDArray, as_dtype, is_float
from tensorspan.errors import require

__all__ = ["avg_pool2d", "max_pool2d"]


class Pool(base.Operator):
    types = base.NARROW_OR_FLOAT
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    pad: tuple[int, ...]

    def infer(self, x: Spec, *zero_points: Spec) -> Shape:
        for zero_point, what in zip(zero_points, ("input_zp", "output_zp"), strict=False):
            base.check_zero_point(zero_point, what)
        base.check_sizes(self.kernel, 2, 1, "kernel")
        base.check_sizes(self.stride, 2, 1, "stride")
        base.check_sizes(self.pad, 4, 0, "pad")
        padding = base.pairs(self.pad)
        require(
            all(max(pair) < size for pair, size in zip(padding, self.kernel, strict=True)),
            f"pad {list(self.pad)} must be below the kernel {list(self.kernel)}",
        )
        batch, *size, channels = x.with_rank(4, "the input")
        return (batch, *map(base.window_count, size, padding, self.kernel, self.stride), channels)

    @property
    def geometry(self) -> dict[str, Any]:
        return {"window": self.kernel, "strides": self.stride, "padding": base.pairs(self.pad)}


@register
class TOSA_MAX_POOL2D(Pool, MeetsNaN):
    signature = "input: T -> T"
    nan_mode: str

    def lower(self, x: Array) -> Array:
        largest = functools.partial(composites.max_pool, **self.geometry)
        return self.best_of_many(largest, x, -np.inf)


def max_pool2d(
    input: Any,
    kernel: Sequence[int],
    stride: Sequence[int] = (1, 1),
    pad: Sequence[int] = (0, 0, 0, 0),
    nan_mode: str = "PROPAGATE",
    name: str | None = None,
) -> Tensor:
    """Return the largest value in each window of size `kernel` in NHWC images.

    `pad` is (top, bottom, left, right).
    """
    op = TOSA_MAX_POOL2D(
        kernel=base.ints(kernel), stride=base.ints(stride), pad=base.ints(pad), nan_mode=nan_mode
    )
    return op(input, name=name)


@register
class TOSA_AVG_POOL2D(Pool):
    signature = "input: T, input_zp: T, output_zp: T -> T"
    acc_type: DType

    def check_types(self, dtype: DType) -> None:
        super().check_types(dtype)
        base.check_type(self.acc_type, acc_types(dtype), f"acc_type for {dtype.name}")

    def lower(self, x: Array, input_zp: Array, output_zp: Array) -> Array:
        add_up: Callable[..., Array] = functools.partial(composites.sum_pool, **self.geometry)
        if is_float(x.dtype):
            total = add_up(composites.widened(x))
            return (total / self._of_counts(np.asarray, x, total, np.float32)).astype(x.dtype)
        bound = math.prod(self.kernel) << 8 * x.dtype.itemsize
        total = accumulated(add_up, [centered(x, input_zp)], bound)
        multiplier = self._of_counts(lambda n: _reciprocal(n)[0], x, total, np.int32)
        shift = self._of_counts(lambda n: _reciprocal(n)[1], x, total, np.int8)
        mean = scaled(total, multiplier, shift)
        return saturated(mean + wide(output_zp[0]), x.dtype)

    def _of_counts(
        self, derive: Callable[[NDArray], NDArray], x: Array, total: Array, dtype: Any
    ) -> Array:
        """What `derive` makes of the number of pixels of `x`, not of padding, in each window."""
        if not any(self.pad):
            return p.constant(derive(np.full((1, 1, 1), math.prod(self.kernel))).astype(dtype))

        def compute(*size: int) -> NDArray:
            return derive(pixels_in_windows(size, self.kernel, self.stride, base.pairs(self.pad)))

        return p.table(compute, x.shape[1:3], [*total.shape[1:3], 1], dtype)


def _reciprocal(counts: NDArray) -> tuple[NDArray, NDArray]:
    """`reciprocal_scale`: the multiplier and the shift that stand for division by a count."""
    bits = np.frexp(counts - 1)[1].astype(np.int64)
    return ((((1 << 30) + 1) << bits) // counts).astype(np.int32), (30 + bits).astype(np.int8)


def avg_pool2d(
    input: Any,
    kernel: Sequence[int],
    stride: Sequence[int] = (1, 1),
    pad: Sequence[int] = (0, 0, 0, 0),
    input_zp: Any = 0,
    output_zp: Any = 0,
    acc_type: Any = None,
    name: str | None = None,
) -> Tensor:
    """Return the mean of each window of size `kernel` in NHWC images.

    `pad` is (top, bottom, left, right). Padding does not count towards a mean.
    """
    x = convert_to_tensor(input, name="input")
    op = TOSA_AVG_POOL2D(
        kernel=base.ints(kernel),
        stride=base.ints(stride),
        pad=base.ints(pad),
        acc_type=as_dtype(acc_type or acc_types(x.dtype)[0]),
    )
    return op(x, base.vector(input_zp), base.vector(output_zp), name=name)
