"""The primitive program ops: what each means, and the function that records it.

Every primitive is total: no value makes it fail. Integers wrap, and floats follow IEEE 754, with
each node's result rounded to its dtype. float16 sums and products accumulate in float32. Axes in
attributes are never negative. Only `full` has an empty result, but an operand may be empty.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, TypeAlias

import numpy as np
import numpy.typing as npt

from tensorspan import shapes
from tensorspan.backend.catalog import (
    ANY,
    BITS,
    FLOATS,
    INTEGERS,
    NUMBERS,
    PROGRAM_OPS,
    DTypes,
    Family,
    ProgramOp,
)
from tensorspan.backend.tracing import (
    Array,
    Operand,
    broadcast_shape,
    elementwise,
    emit,
    of_one_dtype,
    whole_numbers,
)
from tensorspan.backend.tracing import constant as constant
from tensorspan.backend.tracing import full as full
from tensorspan.dtypes import NumpyDType
from tensorspan.errors import require

Pair: TypeAlias = tuple[int, int]
Combine: TypeAlias = Literal["set", "add", "max", "min"]

_BOOL, _INT32, _INT64 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.int64)


def _declare(name: str, family: Family, dtypes: DTypes, meaning: str) -> None:
    PROGRAM_OPS[name] = ProgramOp(name, family, dtypes, meaning)


def _elementwise(name: str, dtypes: DTypes, meaning: str) -> Callable[..., Array]:
    _declare(name, "elementwise", dtypes, meaning)
    return lambda *operands: elementwise(name, *operands)


def _predicate(name: str, dtypes: DTypes, meaning: str) -> Callable[..., Array]:
    _declare(name, "elementwise", dtypes, meaning)
    return lambda *operands: elementwise(name, *operands, dtype=_BOOL)


# Elementwise ops. Their operands have one dtype, and broadcast as in numpy.

copy = _elementwise("copy", ANY, "x")
neg = _elementwise("neg", NUMBERS, "-x")
absolute = _elementwise("abs", NUMBERS, "|x|; the smallest signed integer stays as it is")
exp = _elementwise("exp", FLOATS, "e to the x")
expm1 = _elementwise("expm1", FLOATS, "exp(x) - 1, accurate near 0")
log = _elementwise("log", FLOATS, "the natural logarithm")
log1p = _elementwise("log1p", FLOATS, "log(1 + x), accurate near 0")
sqrt = _elementwise("sqrt", FLOATS, "the square root")
rsqrt = _elementwise("rsqrt", FLOATS, "1 / sqrt(x)")
sin = _elementwise("sin", FLOATS, "the sine")
cos = _elementwise("cos", FLOATS, "the cosine")
tan = _elementwise("tan", FLOATS, "the tangent")
asin = _elementwise("asin", FLOATS, "the inverse sine")
acos = _elementwise("acos", FLOATS, "the inverse cosine")
atan = _elementwise("atan", FLOATS, "the inverse tangent")
sinh = _elementwise("sinh", FLOATS, "the hyperbolic sine")
cosh = _elementwise("cosh", FLOATS, "the hyperbolic cosine")
tanh = _elementwise("tanh", FLOATS, "the hyperbolic tangent")
asinh = _elementwise("asinh", FLOATS, "the inverse hyperbolic sine")
acosh = _elementwise("acosh", FLOATS, "the inverse hyperbolic cosine")
atanh = _elementwise("atanh", FLOATS, "the inverse hyperbolic tangent")
erf = _elementwise("erf", FLOATS, "the error function")
erfc = _elementwise("erfc", FLOATS, "1 - erf(x), accurate for large x")
floor = _elementwise("floor", FLOATS, "the largest whole number not above x")
ceil = _elementwise("ceil", FLOATS, "the smallest whole number not below x")
rint = _elementwise("rint", FLOATS, "the nearest whole number; a half goes to the even one")

add = _elementwise("add", NUMBERS, "x + y")
sub = _elementwise("sub", NUMBERS, "x - y")
mul = _elementwise("mul", NUMBERS, "x * y")
div = _elementwise("div", NUMBERS, "x / y; integers truncate toward 0, x / 0 is 0, MIN / -1 is MIN")
rem = _elementwise("rem", NUMBERS, "C's fmod or %, with the sign of x; an integer x % 0 is 0")
power = _elementwise("pow", NUMBERS, "C's pow; for integers, a negative exponent gives 0")
atan2 = _elementwise("atan2", FLOATS, "the angle of the point (second operand, first operand)")
maximum = _elementwise("maximum", NUMBERS, "the larger operand; NaN if either is NaN")
minimum = _elementwise("minimum", NUMBERS, "the smaller operand; NaN if either is NaN")

bit_not = _elementwise("bit_not", BITS, "~x; logical for bool")
bit_and = _elementwise("bit_and", BITS, "x & y")
bit_or = _elementwise("bit_or", BITS, "x | y")
bit_xor = _elementwise("bit_xor", BITS, "x ^ y")
shift_left = _elementwise("shift_left", INTEGERS, "x << y, with y clamped to [0, bits - 1]")
shift_right = _elementwise(
    "shift_right", INTEGERS, "x >> y, with y clamped to [0, bits - 1]; a signed x keeps its sign"
)

equal = _predicate("equal", ANY, "x == y, as bool")
not_equal = _predicate("not_equal", ANY, "x != y, as bool")
less = _predicate("less", NUMBERS, "x < y, as bool")
less_equal = _predicate("less_equal", NUMBERS, "x <= y, as bool")
is_nan = _predicate("is_nan", FLOATS, "whether x is NaN")
is_inf = _predicate("is_inf", FLOATS, "whether x is an infinity of either sign")

_declare(
    "cast",
    "elementwise",
    ANY,
    "x as `dtype`. Integers wrap to narrower ones. A float truncates toward 0 and saturates to an "
    "integer, and NaN gives 0. Anything but 0 is true",
)
_declare("select", "elementwise", ANY, "y where the bool operand x is true, and z elsewhere")


def select(condition: Array, when_true: Operand, when_false: Operand) -> Array:
    operands = [condition, *of_one_dtype("select", [when_true, when_false])]
    require(condition.dtype == _BOOL, f"the condition must be bool, not {condition.dtype}")
    return emit("select", operands, operands[1].dtype, broadcast_shape(operands))


# Movement. The first five are recorded by `full` and by methods of `Array`.

_declare("full", "movement", ANY, "an array of `shape` and `dtype` in which all is `value`")
_declare("reshape", "movement", ANY, "the same elements, in row-major order, in `shape`")
_declare("transpose", "movement", ANY, "axis i of the result is axis `axes[i]` of x")
_declare("broadcast", "movement", ANY, "x broadcast to `shape`, as in numpy")
_declare(
    "slice",
    "movement",
    ANY,
    "along each axis, `shape` elements from `starts`, `steps` apart; a step may be negative",
)
_declare("iota", "movement", (_INT32, _INT64), "the vector 0, 1, ..., `size` - 1, of `dtype`")
_declare("concat", "movement", ANY, "the operands joined along `axis`")
_declare(
    "pad",
    "movement",
    ANY,
    "x with the scalar operand y put, along each axis, `before` times in front, `after` times "
    "behind, and `between` times between neighbours; no count is negative",
)
_declare(
    "gather",
    "movement",
    ANY,
    "the slices of x along `axis` at the int32 or int64 indices y, whose axes replace that axis; "
    "indices are clamped into range",
)


def iota(size: int, dtype: npt.DTypeLike = np.int32) -> Array:
    dtype = np.dtype(dtype)
    counted = dtype if dtype in (_INT32, _INT64) else _INT32 if size < 2**31 else _INT64
    return emit("iota", [], counted, [int(size)], size=int(size), dtype=counted).astype(dtype)


def concat(arrays: Sequence[Array], axis: int) -> Array:
    first, *_ = arrays = of_one_dtype("concat", arrays)
    axis = shapes.normalize_axis(axis, first.rank)
    shapes.merge(*((*x.shape[:axis], None, *x.shape[axis + 1 :]) for x in arrays))
    filled = [x for x in arrays if x.shape[axis]] or [first]
    shape = (*first.shape[:axis], sum(x.shape[axis] for x in filled), *first.shape[axis + 1 :])
    return filled[0] if len(filled) == 1 else emit("concat", filled, first.dtype, shape, axis=axis)


def pad(
    x: Array, widths: Sequence[Sequence[int]], value: Operand = 0, between: Sequence[int] = ()
) -> Array:
    """`widths` holds a count before and a count after for each axis."""
    x, filler = of_one_dtype("pad", [x, value])
    before, after = (whole_numbers(pair[side] for pair in widths) for side in (0, 1))
    between = whole_numbers(between) or (0,) * x.rank
    require(min(before + after + between, default=0) >= 0, f"padding {widths} is negative")
    shape = tuple(
        low + size + max(size - 1, 0) * gap + high
        for size, low, high, gap in zip(x.shape, before, after, between, strict=True)
    )
    if shape == x.shape:
        return x
    if not x.size:
        return filler.reshape(()).broadcast_to(shape)
    operands = [x, filler.reshape(())]
    return emit("pad", operands, x.dtype, shape, before=before, after=after, between=between)


def _as_indices(indices: Array) -> Array:
    return indices.astype(_INT64 if indices.dtype in (_INT64, np.uint32) else _INT32)


def gather(x: Array, indices: Array, axis: int = 0) -> Array:
    axis = shapes.normalize_axis(axis, x.rank)
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if not x.size:
        return full(shape, 0, x.dtype)  # There is no element to clamp to.
    return emit("gather", [x, _as_indices(indices)], x.dtype, shape, axis=axis)


_declare(
    "scatter",
    "other",
    ANY,
    "x with row z[i] put into row y[i], for each i in turn; y is an int32 or int64 vector, and an "
    "index out of range is skipped. `combine` is set or, for numbers, add, max or min",
)


def scatter(x: Array, indices: Array, rows: Array, combine: Combine = "set") -> Array:
    x, rows = of_one_dtype("scatter", [x, rows])
    shapes.merge(rows.shape, indices.shape + x.shape[1:])
    if not rows.size:
        return x
    indices = _as_indices(indices).reshape([indices.size])
    operands = [x, indices, rows.reshape(indices.shape + x.shape[1:])]
    return emit("scatter", operands, x.dtype, x.shape, combine=combine)


# Reductions. A reduced axis stays, with size 1. `axes` is sorted, and none of them is empty.


def lowest(dtype: npt.DTypeLike) -> float:
    """The value that every other is at least as large as."""
    return _extremes(np.dtype(dtype))[0]


def highest(dtype: npt.DTypeLike) -> float:
    return _extremes(np.dtype(dtype))[1]


def _extremes(dtype: NumpyDType) -> tuple[float, float]:
    if dtype.kind == "f":
        return -math.inf, math.inf
    return (False, True) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


class _Reduction:
    def __init__(
        self, name: str, dtypes: DTypes, identity: Callable[[npt.DTypeLike], float], meaning: str
    ) -> None:
        _declare(name, "reduction", dtypes, meaning)
        self.name, self.identity = name, identity

    def __call__(
        self, x: Array, axes: Iterable[int] | None = None, keepdims: bool = False
    ) -> Array:
        (x,) = of_one_dtype(self.name, [x])
        asked = range(x.rank) if axes is None else axes
        reduced = {shapes.normalize_axis(int(axis), x.rank) for axis in asked}
        shape = tuple(1 if axis in reduced else size for axis, size in enumerate(x.shape))
        if not x.size:
            x = full(shape, self.identity(x.dtype), x.dtype)
        elif shape != x.shape:
            x = emit(self.name, [x], x.dtype, shape, axes=tuple(sorted(reduced)))
        return x if keepdims else x.reshape(n for i, n in enumerate(shape) if i not in reduced)


reduce_sum = _Reduction("reduce_sum", NUMBERS, lambda _: 0, "the sum over `axes`")
reduce_prod = _Reduction("reduce_prod", NUMBERS, lambda _: 1, "the product over `axes`")
reduce_max = _Reduction("reduce_max", ANY, lowest, "the largest over `axes`; NaN wins")
reduce_min = _Reduction("reduce_min", ANY, highest, "the smallest over `axes`; NaN wins")


def _position(name: str, meaning: str) -> Callable[[Array, int], Array]:
    _declare(name, "reduction", NUMBERS, meaning)

    def record(x: Array, axis: int) -> Array:
        axis = shapes.normalize_axis(axis, x.rank)
        require(x.shape[axis], f"axis {axis} of shape {shapes.show(x.shape)} is empty")
        front, back = x.shape[:axis], x.shape[axis + 1 :]
        found = emit(name, of_one_dtype(name, [x]), _INT64, (*front, 1, *back), axis=axis)
        return found.reshape(front + back)

    return record


argmax = _position("argmax", "the int64 index of the first largest along `axis`; NaN wins")
argmin = _position("argmin", "the int64 index of the first smallest along `axis`; NaN wins")


def _scan(name: str, meaning: str) -> Callable[[Array, int], Array]:
    _declare(name, "other", NUMBERS, meaning)
    return lambda x, axis: emit(
        name, of_one_dtype(name, [x]), x.dtype, x.shape, axis=shapes.normalize_axis(axis, x.rank)
    )


cumsum = _scan("cumsum", "the running sum along `axis`, each element included")
cumprod = _scan("cumprod", "the running product along `axis`, each element included")

_declare(
    "argsort",
    "other",
    NUMBERS,
    "the int32 indices that sort the last axis, largest first if `descending`; equal elements "
    "keep their order either way, and NaN counts as the largest",
)


def argsort(x: Array, descending: bool = False) -> Array:
    require(x.rank, "a scalar cannot be sorted")
    return emit("argsort", of_one_dtype("argsort", [x]), _INT32, x.shape, descending=descending)


_declare(
    "matmul",
    "contraction",
    NUMBERS,
    "[..., M, K] times [..., K, N], with K above 0; the ranks are equal and the batch axes "
    "broadcast",
)


def matmul(a: Array, b: Array) -> Array:
    rank = max(a.rank, b.rank)
    require(min(a.rank, b.rank) >= 2, "matrices must have rank 2 or more")
    a, b = (x.reshape((1,) * (rank - x.rank) + x.shape) for x in of_one_dtype("matmul", [a, b]))
    shapes.merge_dims(a.shape[-1], b.shape[-2], "the inner sizes")
    batch = (size or 0 for size in shapes.broadcast(a.shape[:-2], b.shape[:-2]))
    shape = (*batch, a.shape[-2], b.shape[-1])
    return emit("matmul", [a, b], a.dtype, shape) if a.shape[-1] else full(shape, 0, a.dtype)


_declare(
    "unfold",
    "movement",
    ANY,
    "the windows of an [N, H, W, C] image, as [N, rows, columns, *`window`, C]: element "
    "[n, r, c, i, j] is x[n, r * strides[0] + i * dilations[0], c * strides[1] + j * dilations[1]]",
)
_declare(
    "fold",
    "other",
    NUMBERS,
    "the adjoint of unfold: an [N, *`size`, C] image in which each pixel is the sum of the window "
    "elements that unfold, with these `strides` and `dilations`, would read from it",
)


def window_count(size: int, window: int, stride: int, dilation: int) -> int:
    """How many windows fit along an axis."""
    return max((size - (window - 1) * dilation - 1) // stride + 1, 0)


def unfold(x: Array, window: Pair, strides: Pair, dilations: Pair = (1, 1)) -> Array:
    batch, *size, channels = x.shape
    shape = (batch, *map(window_count, size, window, strides, dilations), *window, channels)
    return emit("unfold", [x], x.dtype, shape, window=window, strides=strides, dilations=dilations)


def fold(windows: Array, size: Pair, strides: Pair, dilations: Pair = (1, 1)) -> Array:
    counts = tuple(map(window_count, size, windows.shape[3:5], strides, dilations))
    shapes.merge(windows.shape[1:3], counts)
    shape = (windows.shape[0], *size, windows.shape[-1])
    if not windows.size:
        return full(shape, 0, windows.dtype)
    operands = of_one_dtype("fold", [windows])
    return emit(
        "fold", operands, windows.dtype, shape, size=size, strides=strides, dilations=dilations
    )
