"""Reducing an image to one row or one column, as OpenCV's `reduce` does."""

from __future__ import annotations

from typing import Any

from tensorspan import dtypes
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math
from tensorspan._engine.ops import reduce as reductions
from tensorspan._engine.ops.identity import identity
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan.dtypes import DType, as_dtype
from tensorspan.errors import InvalidTypeError, require

__all__ = ["reduce"]


def reduce(image: Any, dim: int, op: str, dtype: Any = None, name: str | None = None) -> Tensor:
    """The "sum", "avg", "max" or "min" of an [H, W, C] image: a row for `dim` 0, a column for 1.

    The result has `dtype`, or else the image's. An integer result is rounded and saturates.
    """
    require(dim in (0, 1), f"dim must be 0, for one row, or 1, for one column, but is {dim!r}")
    require(op in ("sum", "avg", "max", "min"), f"op is 'sum', 'avg', 'max' or 'min', not {op!r}")
    with name_scope(name, "reduce", [image]) as scope:
        image = convert_to_tensor(image, name="image")
        require(
            image.shape.ndims in (None, 2, 3),
            f"the image must be [height, width, channels], but has shape {image.shape}",
        )
        require(image.shape[dim].value != 0, "an image without pixels cannot be reduced")
        wanted = image.dtype if dtype is None else as_dtype(dtype)
        for given in image.dtype, wanted:
            if given not in dtypes.NUMBERS:
                raise InvalidTypeError(f"image.reduce works on numbers, not on {given.name}")
        if op in ("max", "min"):
            extreme = reductions.reduce_max if op == "max" else reductions.reduce_min
            line = extreme(image, dim, keepdims=True)
        else:
            wide = math.cast(image, _accumulator(image, dim, wanted))
            line = reductions.reduce_sum(wide, dim, keepdims=True)
        if op == "avg":
            line = _divided(line, array.shape(image)[dim], wanted)
        return identity(saturated(line, wanted), name=scope)


def _accumulator(image: Tensor, dim: int, wanted: DType) -> DType:
    """Integers are summed exactly, in the narrowest type that a whole line cannot overflow."""
    if image.dtype.is_floating:
        return dtypes.float64 if dtypes.float64 in (image.dtype, wanted) else dtypes.float32
    if image.dtype is dtypes.uint64:
        return image.dtype
    length = image.shape[dim].value
    fits = length is not None and length << 8 * image.dtype.size < 2**31
    return dtypes.int32 if fits else dtypes.int64


def _divided(total: Tensor, length: Tensor, wanted: DType) -> Tensor:
    if wanted.is_floating and total.dtype.is_integer:
        total = math.cast(total, dtypes.float64 if wanted is dtypes.float64 else dtypes.float32)
    length = math.cast(length, total.dtype)
    if total.dtype.is_floating:
        return total / length
    # An odd quotient tips an exact half upward, to the even neighbour.
    quotient, remainder = total // length, total % length
    return quotient + math.cast(2 * remainder + quotient % 2 > length, total.dtype)


def saturated(x: Tensor, dtype: DType) -> Tensor:
    """The value of `dtype` that is nearest to each element."""
    if dtype.is_integer:
        x = math.round(x) if x.dtype.is_floating else x
        if dtype.min > x.dtype.min:
            x = math.maximum(x, dtype.min)
        if dtype.max < x.dtype.max:
            x = math.minimum(x, dtype.max)
    return math.cast(x, dtype)
