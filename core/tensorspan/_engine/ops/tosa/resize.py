"""RESIZE: along each axis, output `o` samples the position (o * d + offset) / n."""

from __future__ import annotations

import functools
import operator
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.image import sampling
from tensorspan._engine.ops.image.sampling import Samples
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan._engine.ops.tosa import base
from tensorspan.backend.shapes import Dim, Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import DType, float16, float32, int8, int16, int32
from tensorspan.errors import require

__all__ = ["resize"]

_SIZE_LIMIT = 16384


class _Axis(NamedTuple):
    n: int
    d: int
    offset: int
    border: int

    def samples(self, size: Dim) -> Dim:
        """How many samples an axis of this size gives."""
        n, d, offset, border = self
        require(n <= 2048, f"the scale's numerator must not be above 2048, but is {n}")
        require(d < 16 * n, f"the scale must be above 1/16, but is {n}/{d}")
        require(-n <= offset < 16 * n, f"the offset must be in [{-n}, {16 * n}), but is {offset}")
        require(-16 * n <= border < n, f"the border must be in [{-16 * n}, {n}), but is {border}")
        if size is None:
            return None
        span = (size - 1) * n - offset + border
        formula = f"(size - 1) * {n} - offset + border, which is {span},"
        require(span >= 0, f"{formula} must not be negative")
        require(span % d == 0, f"{formula} must be a multiple of the scale's denominator {d}")
        count = span // d + 1
        require(
            size < _SIZE_LIMIT and count < _SIZE_LIMIT,
            f"the sizes {size} and {count} must be below {_SIZE_LIMIT}",
        )
        return count

    def positions(self, size: int) -> Samples:
        """In units of 1/n of a pixel."""
        d, offset = int(self.d), int(self.offset)
        return Samples(
            lambda _, count: np.arange(count) * d + offset, size, self.samples(size) or 0
        )

    def nearest(self, size: int) -> Samples:
        n = int(self.n)
        return self.positions(size).derived(lambda at: (at + n // 2) // n)

    def neighbours(self, size: int, whole_weights: bool) -> tuple[list[Samples], list[Samples]]:
        """The pixel before and the pixel after each position, and their weights."""
        n, derived = int(self.n), self.positions(size).derived
        unit = 1 if whole_weights else n
        pixels = [derived(lambda at: at // n), derived(lambda at: at // n + 1)]
        return pixels, [derived(lambda at: (n - at % n) / unit), derived(lambda at: at % n / unit)]


def _axes(scale: Spec, offset: Spec, border: Spec) -> list[_Axis]:
    ratios = base.shape_operand(scale, 4, 1, "scale")
    offsets = base.shape_operand(offset, 2, None, "offset")
    borders = base.shape_operand(border, 2, None, "border")
    return list(map(_Axis, ratios[::2], ratios[1::2], offsets, borders))


@register
class TOSA_RESIZE(base.Converting):
    signature = "input: T, scale: int64, offset: int64, border: int64 -> out_type"
    out_types: ClassVar = {
        int8: (int8, int32),
        int16: (int16,),
        float16: (float16,),
        float32: (float32,),
    }
    mode: str

    def check_types(self, dtype: DType) -> None:
        base.check_choice(self.mode, ("NEAREST", "BILINEAR"), "mode")
        if self.mode == "BILINEAR":
            base.refuse_int48(dtype)
        super().check_types(dtype)
        base.check_type(self.out_type, [_out_type(dtype, self.mode)], f"the {self.mode} result")

    def infer(self, x: Spec, *geometry: Spec) -> Shape:
        batch, *size, channels = x.with_rank(4, "the input")
        return (batch, *map(_Axis.samples, _axes(*geometry), size), channels)

    def lower(self, x: Array, *geometry: Array) -> Array:
        (down, across), (_, height, width, _) = _axes(*geometry), x.shape
        if self.mode == "NEAREST":
            return sampling.pick(x, down.nearest(height), across.nearest(width))
        is_integer = x.dtype.kind == "i"
        dtype = np.int32 if is_integer else np.float32
        rows, row_weights = down.neighbours(height, is_integer)
        columns, column_weights = across.neighbours(width, is_integer)
        pixels = sampling.corners(x, rows, columns)
        terms = (
            pixels[i][j].astype(dtype)
            * row_weights[i].along(sampling.HEIGHT, dtype)
            * column_weights[j].along(sampling.WIDTH, dtype)
            for i, j in np.ndindex(2, 2)
        )
        return functools.reduce(operator.add, terms).astype(self.out_type.numpy)


def _out_type(dtype: DType, mode: str) -> DType:
    return int32 if dtype is int8 and mode == "BILINEAR" else dtype


def resize(
    input: Any,
    scale: Any,
    offset: Any = (0, 0),
    border: Any = (0, 0),
    mode: str = "BILINEAR",
    name: str | None = None,
) -> Tensor:
    """Resize NHWC images by nearest-neighbour or bilinear sampling.

    `scale` is a numerator and a denominator for the height, and then for the width. A bilinear
    result for int8 is int32, and stays multiplied by both numerators.
    """
    x = convert_to_tensor(input, name="input")
    op = TOSA_RESIZE(mode=mode, out_type=_out_type(x.dtype, mode))
    return op(x, scale, offset, border, name=name)
