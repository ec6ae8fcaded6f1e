"""The primitives: the program ops that have no definition in simpler ops.

A device that supports them all can run every model. This module declares each one in `PROGRAM_OPS`,
and has a function that records it on `Array`s. In an op's meaning, x, y and z are the node's
operands, in order, and a name in backticks is one of its attributes.

These rules hold for every primitive:

- No value makes an op fail. Integers wrap around, and each op says what a zero divisor or an index
  out of range gives. The session adds checks of its own to raise errors for those.
- Floats follow IEEE 754, and each node's result is rounded to its dtype. Sums and products of
  16-bit floats accumulate in float32.
- The operands of an elementwise op broadcast as in numpy. They have one dtype, except for the
  condition of `select`.
- Unless its meaning says otherwise, an op's result has the dtype of its data.
- In a node of the reduction family, each reduced axis stays in the result, with size 1.
- An axis in an attribute is never negative.
- A value may have rank 0. An operand may be empty, but only `full` has an empty result.

The elementwise ops take one operand or two, and have no attributes; `select` and `cast` are the
exceptions. Each is recorded by the function of the same name, except that `absolute` records `abs`
and `power` records `pow`. `docs/ops.md` and `tensorspan ops --meanings` list their meanings.
`cast`, `reshape`, `transpose`, `broadcast` and `slice` are recorded by methods of `Array`.

The recording functions are more lenient than the nodes that they record. For example, they take
negative axes, and they add the reshapes and casts that bring operands into the form that devices
expect.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt

from tensorspan.backend import shapes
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
from tensorspan.backend.sizes import identical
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
from tensorspan.backend.tracing import table as table
from tensorspan.dtypes import NumpyDType, is_bool, is_float
from tensorspan.errors import require

Pair: TypeAlias = tuple[int, int]
Combine: TypeAlias = Literal["set", "add", "max", "min"]
_Recorder = TypeVar("_Recorder", bound=Callable[..., Array])

_BOOL, _INT32, _INT64 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.int64)


def _declare(name: str, family: Family, dtypes: DTypes, meaning: str, **traits: Any) -> None:
    """Add a primitive to `PROGRAM_OPS`. `traits` are further fields of `ProgramOp`."""
    PROGRAM_OPS[name] = ProgramOp(name, family, dtypes, meaning, **traits)


def _documented(name: str, record: _Recorder) -> _Recorder:
    """Give the function that records the op `name` a docstring, made from the op's meaning."""
    record.__doc__ = f"Record the op `{name}`, whose result is: {PROGRAM_OPS[name].meaning}."
    return record


def _elementwise(name: str, dtypes: DTypes, meaning: str, **traits: Any) -> Callable[..., Array]:
    """Declare an elementwise op, and return the function that records it."""
    _declare(name, "elementwise", dtypes, meaning, **traits)
    return _documented(name, lambda *operands: elementwise(name, *operands))


def _predicate(name: str, dtypes: DTypes, meaning: str) -> Callable[..., Array]:
    """Declare an elementwise op whose result is bool, and return the function that records it."""
    _declare(name, "elementwise", dtypes, meaning)
    return _documented(name, lambda *operands: elementwise(name, *operands, dtype=_BOOL))


# Elementwise ops.

copy = _elementwise("copy", ANY, "x", tolerates_16_bits="yes")
neg = _elementwise("neg", NUMBERS, "-x", tolerates_16_bits="yes")
absolute = _elementwise(
    "abs", NUMBERS, "|x|; the smallest signed integer stays as it is", tolerates_16_bits="yes"
)
exp = _elementwise("exp", FLOATS, "e to the x", effort=4)
expm1 = _elementwise("expm1", FLOATS, "exp(x) - 1, accurate near 0", effort=4)
log = _elementwise("log", FLOATS, "the natural logarithm", effort=4)
log1p = _elementwise("log1p", FLOATS, "log(1 + x), accurate near 0", effort=4)
sqrt = _elementwise("sqrt", FLOATS, "the square root")
rsqrt = _elementwise("rsqrt", FLOATS, "1 / sqrt(x)")
sin = _elementwise("sin", FLOATS, "the sine", effort=4)
cos = _elementwise("cos", FLOATS, "the cosine", effort=4)
tan = _elementwise("tan", FLOATS, "the tangent", effort=4)
asin = _elementwise("asin", FLOATS, "the inverse sine", effort=4)
acos = _elementwise("acos", FLOATS, "the inverse cosine", effort=4)
atan = _elementwise("atan", FLOATS, "the inverse tangent", effort=4)
sinh = _elementwise("sinh", FLOATS, "the hyperbolic sine", effort=4)
cosh = _elementwise("cosh", FLOATS, "the hyperbolic cosine", effort=4)
tanh = _elementwise("tanh", FLOATS, "the hyperbolic tangent", effort=4, tolerates_16_bits="yes")
asinh = _elementwise("asinh", FLOATS, "the inverse hyperbolic sine", effort=4)
acosh = _elementwise("acosh", FLOATS, "the inverse hyperbolic cosine", effort=4)
atanh = _elementwise("atanh", FLOATS, "the inverse hyperbolic tangent", effort=4)
erf = _elementwise("erf", FLOATS, "the error function", effort=4, tolerates_16_bits="yes")
erfc = _elementwise("erfc", FLOATS, "1 - erf(x), accurate for large x", effort=4)
floor = _elementwise("floor", FLOATS, "the largest whole number not above x")
ceil = _elementwise("ceil", FLOATS, "the smallest whole number not below x")
rint = _elementwise("rint", FLOATS, "the nearest whole number; a half goes to the even one")

add = _elementwise("add", NUMBERS, "x + y", tolerates_16_bits="yes")
sub = _elementwise("sub", NUMBERS, "x - y", tolerates_16_bits="yes")
mul = _elementwise("mul", NUMBERS, "x * y", tolerates_16_bits="unless a square")
div = _elementwise(
    "div",
    NUMBERS,
    "x / y; integers truncate toward 0, x / 0 is 0, MIN / -1 is MIN",
    tolerates_16_bits="by a constant",
)
rem = _elementwise(
    "rem",
    NUMBERS,
    "the remainder of x / y, with the sign of x, as C's fmod or %; an integer x % 0 is 0",
    effort=4,
)
power = _elementwise(
    "pow", NUMBERS, "x to the power y, as C's pow; for integers, a negative y gives 0", effort=4
)
atan2 = _elementwise(
    "atan2", FLOATS, "the angle whose tangent is x / y, as C's atan2(x, y)", effort=4
)
maximum = _elementwise(
    "maximum", NUMBERS, "the larger operand; NaN if either is NaN", tolerates_16_bits="yes"
)
minimum = _elementwise(
    "minimum", NUMBERS, "the smaller operand; NaN if either is NaN", tolerates_16_bits="yes"
)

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
    "x converted to `dtype`. An integer wraps to fit a narrower integer. A float becomes an "
    "integer by truncating toward 0 and saturating, and NaN becomes 0. As bool, all but 0 is true. "
    "bfloat16 is reached through float32. A storage type is cast only to or from uint8, and that "
    "keeps the bits",
)
_declare(
    "select",
    "elementwise",
    ANY,
    "y where the bool operand x is true, and z elsewhere",
    tolerates_16_bits="yes",
)


def select(condition: Array, when_true: Operand, when_false: Operand) -> Array:
    """Take elements from `when_true` where the bool `condition` holds, and else `when_false`.

    The node has these three operands, which broadcast together, and no attributes.
    """
    operands = [condition, *of_one_dtype("select", [when_true, when_false])]
    require(condition.dtype == _BOOL, f"the condition must be bool, not {condition.dtype}")
    return emit("select", operands, operands[1].dtype, broadcast_shape(operands))


# Movement ops. The first five are recorded by the function `full` and by methods of `Array`.

_declare(
    "full",
    "movement",
    ANY,
    "an array of `shape` and `dtype` in which every element is `value`",
    cheap_to_repeat=True,
    is_fill=True,
)
_declare(
    "reshape",
    "movement",
    ANY,
    "the elements of x, in row-major order, as an array of `shape`",
    effort=0,
    cheap_to_repeat=True,
)
_declare(
    "transpose",
    "movement",
    ANY,
    "x with its axes reordered: axis i of the result is axis `axes[i]` of x",
)
_declare("broadcast", "movement", ANY, "x broadcast to `shape`, as in numpy", cheap_to_repeat=True)
_declare(
    "slice",
    "movement",
    ANY,
    "a part of x: along each axis i, `shape[i]` elements that begin at `starts[i]` and lie "
    "`steps[i]` apart; a step may be negative",
)
_declare(
    "iota",
    "movement",
    (_INT32, _INT64),
    "the vector 0, 1, ..., `size` - 1, of `dtype`",
    cheap_to_repeat=True,
)
_declare("concat", "movement", ANY, "the operands joined along `axis`")
_declare(
    "pad",
    "movement",
    ANY,
    "x padded with the scalar y: along each axis i, `before[i]` times in front, `after[i]` times "
    "behind, and `between[i]` times between neighbours; no count is negative",
)
_declare(
    "gather",
    "movement",
    ANY,
    "the slices of x along `axis` at the int32 or int64 indices y. In the result, the axes of y "
    "replace that axis. An index out of range is clamped",
)


def iota(size: int, dtype: npt.DTypeLike = np.int32) -> Array:
    """Return the vector 0, 1, ..., `size` - 1.

    The node has no operands, and has the attributes `size` and `dtype`. Its dtype is int32 or
    int64, so a `cast` is recorded after it for any other.
    """
    dtype = np.dtype(dtype)
    counted = dtype if dtype in (_INT32, _INT64) else _INT32 if size < 2**31 else _INT64
    shape = whole_numbers([size])
    return emit("iota", [], counted, shape, size=shape[0], dtype=counted).astype(dtype)


def concat(arrays: Sequence[Array], axis: int) -> Array:
    """Join `arrays` along `axis`. Their other axes must have equal sizes.

    The node has two or more operands, each with elements along that axis, and the attribute `axis`.
    """
    first, *_ = arrays = of_one_dtype("concat", arrays)
    axis = shapes.normalize_axis(axis, first.rank)
    shapes.merge(*((*x.shape[:axis], None, *x.shape[axis + 1 :]) for x in arrays))
    filled = [x for x in arrays if x.shape[axis]] or [first]
    shape = (*first.shape[:axis], sum(x.shape[axis] for x in filled), *first.shape[axis + 1 :])
    return filled[0] if len(filled) == 1 else emit("concat", filled, first.dtype, shape, axis=axis)


def pad(
    x: Array, widths: Sequence[Sequence[int]], value: Operand = 0, between: Sequence[int] = ()
) -> Array:
    """Pad `x` with the scalar `value`.

    `widths` holds a pair (before, after) for each axis. `between` holds, for each axis, how many
    copies of `value` go between neighbouring elements.

    The node's operands are `x` and the scalar. Its attributes `before`, `after` and `between` each
    have one count for each axis.
    """
    x, filler = of_one_dtype("pad", [x, value])
    before, after = (whole_numbers(pair[side] for pair in widths) for side in (0, 1))
    between = whole_numbers(between) or (0,) * x.rank
    require(all(n >= 0 for n in before + after + between), f"padding {widths} is negative")
    shape = tuple(
        low + size + max(size - 1, 0) * gap + high
        for size, low, high, gap in zip(x.shape, before, after, between, strict=True)
    )
    if identical(shape, x.shape):
        return x
    if not x.size:
        return filler.reshape(()).broadcast_to(shape)
    operands = [x, filler.reshape(())]
    return emit("pad", operands, x.dtype, shape, before=before, after=after, between=between)


def _as_indices(indices: Array) -> Array:
    """Convert integers to int32 or int64, the only dtypes that devices get as indices."""
    if indices.dtype == np.uint64:  # A huge index must not wrap to a negative one.
        indices = minimum(indices, 2**63 - 1)
    return indices.astype(_INT64 if indices.dtype in (_INT64, np.uint32, np.uint64) else _INT32)


def gather(x: Array, indices: Array, axis: int = 0) -> Array:
    """Take the slices of `x` at `indices` along `axis`. An index out of range is clamped.

    If `x` is [A, B, C], `indices` is [I, J] and `axis` is 1, the result is [A, I, J, C]. The node's
    operands are `x` and the int32 or int64 indices, and it has the attribute `axis`.
    """
    axis = shapes.normalize_axis(axis, x.rank)
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if not x.size:
        return full(shape, 0, x.dtype)  # There is no element to clamp to.
    return emit("gather", [x, _as_indices(indices)], x.dtype, shape, axis=axis)


_declare(
    "scatter",
    "other",
    ANY,
    "x with z[i] combined into its row y[i], for each i in turn. y is an int32 or int64 vector, "
    "and an index out of range is skipped. `combine` is set or, for numbers, add, max or min",
    count=lambda node: node.inputs[2].size,
    updates_in_place=True,
)


def scatter(x: Array, indices: Array, rows: Array, combine: Combine = "set") -> Array:
    """Return `x` with `rows[i]` combined into its row `indices[i]`, for each i in turn.

    `combine` says whether the new row replaces the old one ("set"), is added to it ("add"), or is
    compared with it ("max", "min"). With "set", the last row for a repeated index wins. An index
    out of range is skipped.

    The node's operands are `x` [R, ...], the int32 or int64 indices [K], and the rows [K, ...]. It
    has the attribute `combine`.
    """
    x, rows = of_one_dtype("scatter", [x, rows])
    shapes.merge(rows.shape, indices.shape + x.shape[1:])
    if not rows.size:
        return x
    indices = _as_indices(indices).reshape([indices.size])
    operands = [x, indices, rows.reshape(indices.shape + x.shape[1:])]
    return emit("scatter", operands, x.dtype, x.shape, combine=combine)


# Reductions. In a node, the attribute `axes` is sorted, and none of those axes has size 0.


def lowest(dtype: npt.DTypeLike) -> float:
    """Return the lowest value of `dtype`, which is -inf for floats and False for bool."""
    return _extremes(np.dtype(dtype))[0]


def highest(dtype: npt.DTypeLike) -> float:
    """Return the highest value of `dtype`, which is inf for floats and True for bool."""
    return _extremes(np.dtype(dtype))[1]


def _extremes(dtype: NumpyDType) -> tuple[float, float]:
    """Return the lowest and the highest value of `dtype`."""
    if is_float(dtype):
        return -math.inf, math.inf
    return (False, True) if is_bool(dtype) else (np.iinfo(dtype).min, np.iinfo(dtype).max)


class _Reduction:
    """The function that records one reduction. Reducing no elements gives `identity(dtype)`."""

    def __init__(
        self, name: str, dtypes: DTypes, identity: Callable[[npt.DTypeLike], float], meaning: str
    ) -> None:
        _declare(name, "reduction", dtypes, meaning)
        self.name, self.identity = name, identity
        _documented(name, self)

    def __call__(
        self, x: Array, axes: Iterable[int] | None = None, keepdims: bool = False
    ) -> Array:
        """Reduce `x` over `axes`, or over all axes if that is None.

        The node keeps each reduced axis, with size 1. Unless `keepdims` is true, a `reshape` then
        drops those axes.
        """
        (x,) = of_one_dtype(self.name, [x])
        asked = range(x.rank) if axes is None else axes
        reduced = {shapes.normalize_axis(int(axis), x.rank) for axis in asked}
        shape = tuple(1 if axis in reduced else size for axis, size in enumerate(x.shape))
        if not x.size:
            x = full(shape, self.identity(x.dtype), x.dtype)
        elif not identical(shape, x.shape):
            x = emit(self.name, [x], x.dtype, shape, axes=tuple(sorted(reduced)))
        return x if keepdims else x.reshape(n for i, n in enumerate(shape) if i not in reduced)


reduce_sum = _Reduction("reduce_sum", NUMBERS, lambda _: 0, "the sum of x over `axes`")
"""`reduce_sum(x, axes=None, keepdims=False)` sums `x` over `axes`, or over all axes.

The node has one operand and the attribute `axes`, which is sorted. It keeps each reduced axis, with
size 1, and its operand is never empty. The same holds for the next three.
"""
reduce_prod = _Reduction("reduce_prod", NUMBERS, lambda _: 1, "the product of x over `axes`")
"""`reduce_prod(x, axes=None, keepdims=False)` multiplies the elements of `x` over `axes`."""
reduce_max = _Reduction("reduce_max", ANY, lowest, "the maximum of x over `axes`; NaN wins")
"""`reduce_max(x, axes=None, keepdims=False)` takes the maximum. Any NaN makes it NaN."""
reduce_min = _Reduction("reduce_min", ANY, highest, "the minimum of x over `axes`; NaN wins")
"""`reduce_min(x, axes=None, keepdims=False)` takes the minimum. Any NaN makes it NaN."""


def _arg_reduction(name: str, meaning: str) -> Callable[[Array, int], Array]:
    """Declare an op that finds an index along one axis, and return the function that records it."""
    _declare(name, "reduction", NUMBERS, meaning)

    def record(x: Array, axis: int) -> Array:
        axis = shapes.normalize_axis(axis, x.rank)
        require(x.shape[axis], f"axis {axis} of shape {shapes.show(x.shape)} is empty")
        front, back = x.shape[:axis], x.shape[axis + 1 :]
        found = emit(name, of_one_dtype(name, [x]), _INT64, (*front, 1, *back), axis=axis)
        return found.reshape(front + back)

    return _documented(name, record)


argmax = _arg_reduction("argmax", "the int64 index of the first maximum along `axis`; NaN wins")
"""`argmax(x, axis)` gives the int64 index of the first maximum, or of the first NaN.

The node has one operand and the attribute `axis`. It keeps that axis, with size 1, and the function
then drops it.
"""
argmin = _arg_reduction("argmin", "the int64 index of the first minimum along `axis`; NaN wins")
"""`argmin(x, axis)` is like `argmax`, but finds the first minimum, or the first NaN."""


def _scan(name: str, meaning: str) -> Callable[[Array, int], Array]:
    """Declare a running total along one axis, and return the function that records it."""
    _declare(name, "other", NUMBERS, meaning)

    def record(x: Array, axis: int) -> Array:
        axis = shapes.normalize_axis(axis, x.rank)
        return emit(name, of_one_dtype(name, [x]), x.dtype, x.shape, axis=axis)

    return _documented(name, record)


cumsum = _scan("cumsum", "the running sum along `axis`, each element included")
"""`cumsum(x, axis)` gives the running sum: [1, 2, 3] becomes [1, 3, 6].

The node has one operand and the attribute `axis`. Its result has the shape of `x`.
"""
cumprod = _scan("cumprod", "the running product along `axis`, each element included")
"""`cumprod(x, axis)` is like `cumsum`, but gives the running product."""

_declare(
    "argsort",
    "other",
    NUMBERS,
    "the int32 indices that sort the last axis, largest first if `descending`; equal elements "
    "keep their order either way, and NaN counts as the largest",
    effort=40,
    sorts=True,
)


def argsort(x: Array, descending: bool = False) -> Array:
    """Return the int32 indices that sort the last axis of `x`, in an array of the same shape.

    Equal elements keep their order in either direction, and NaN counts as the largest value. The
    node has one operand and the attribute `descending`.
    """
    require(x.rank, "a scalar cannot be sorted")
    return emit("argsort", of_one_dtype("argsort", [x]), _INT32, x.shape, descending=descending)


_declare(
    "matmul",
    "contraction",
    NUMBERS,
    "the matrix product of x [..., M, K] and y [..., K, N], as [..., M, N]. K is above 0, the "
    "ranks are equal, and the leading axes broadcast",
    count=lambda node: 2 * node.output.size * node.inputs[0].shape[-1],
)


def matmul(a: Array, b: Array) -> Array:
    """Multiply `a` [..., M, K] by `b` [..., K, N], giving [..., M, N]. Leading axes broadcast.

    In the node, the two operands have the same rank and K is above 0. It has no attributes.
    """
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
    "the windows of the [N, H, W, C] image x, as [N, rows, columns, *`window`, C]: element "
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
    """Return how many whole windows fit along an axis of `size` elements.

    Windows start `stride` apart, and each has `window` elements that lie `dilation` apart.
    """
    return max((size - (window - 1) * dilation - 1) // stride + 1, 0)


def unfold(x: Array, window: Pair, strides: Pair, dilations: Pair = (1, 1)) -> Array:
    """Return the sliding windows of the image `x` [N, H, W, C], with no padding.

    The result is [N, rows, columns, window height, window width, C], where `window_count` gives the
    rows and the columns. The node has one operand and the attributes `window`, `strides` and
    `dilations`, each a pair of (height, width).
    """
    batch, *size, channels = x.shape
    shape = (batch, *map(window_count, size, window, strides, dilations), *window, channels)
    return emit("unfold", [x], x.dtype, shape, window=window, strides=strides, dilations=dilations)


def fold(windows: Array, size: Pair, strides: Pair, dilations: Pair = (1, 1)) -> Array:
    """Add each element of `windows` into the pixel that `unfold` would have read it from.

    `windows` is [N, rows, columns, window height, window width, C]. The result is [N, H, W, C],
    where `size` is (H, W), and a pixel that no window covers is 0. The node has one operand and the
    attributes `size`, `strides` and `dilations`.
    """
    counts = tuple(map(window_count, size, windows.shape[3:5], strides, dilations))
    shapes.merge(windows.shape[1:3], counts)
    shape = (windows.shape[0], *size, windows.shape[-1])
    if not windows.size:
        return full(shape, 0, windows.dtype)
    operands = of_one_dtype("fold", [windows])
    return emit(
        "fold", operands, windows.dtype, shape, size=size, strides=strides, dilations=dilations
    )
