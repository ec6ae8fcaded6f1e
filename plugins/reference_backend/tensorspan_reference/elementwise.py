"""Elementwise primitives: a function of single numbers, applied to broadcast operands."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorspan.backend import is_bool, is_float, is_integer, is_storage
from tensorspan_reference import scalars
from tensorspan_reference.grid import Grid, Kernels, common_shape
from tensorspan_reference.movement import broadcast
from tensorspan_reference.rounding import DType, bits, exact_as_double, integer_range
from tensorspan_reference.scalars import or_infinity, or_nan, to_whole

_BOOL = np.dtype(bool)


def _apply(function: Callable[..., Any], dtype: DType, *operands: Grid) -> Grid:
    shape = common_shape(*(x.shape for x in operands))
    columns = [broadcast(x, shape=shape).items for x in operands]
    return Grid.rounded(dtype, shape, map(function, *columns))


def _each(function: Callable[..., Any], **by_kind: Callable[..., Any]) -> Callable[..., Grid]:
    """An op that keeps its operands' dtype. `integers` and `bools` may have their own functions."""

    def kernel(*operands: Grid) -> Grid:
        dtype = operands[-1].dtype
        kind = "bools" if is_bool(dtype) else "integers" if is_integer(dtype) else "floats"
        return _apply(by_kind.get(kind, function), dtype, *operands)

    return kernel


def _test(function: Callable[..., bool]) -> Callable[..., Grid]:
    return lambda *operands: _apply(function, _BOOL, *operands)


def _shift(function: Callable[[int, int], int]) -> Callable[..., Grid]:
    def kernel(x: Grid, y: Grid) -> Grid:
        most = bits(x.dtype) - 1
        return _apply(lambda n, by: function(n, scalars.clamp(by, 0, most)), x.dtype, x, y)

    return kernel


def cast(x: Grid, *, dtype: DType) -> Grid:
    if is_storage(x.dtype) or is_storage(dtype):
        return Grid(dtype, x.shape, np.array(x.items, x.dtype).view(dtype).tolist())
    if is_float(x.dtype) and is_integer(dtype):
        low, high = integer_range(dtype)
        return _apply(lambda value: scalars.clamp(value, low, high), dtype, x)
    if is_integer(x.dtype) and is_float(dtype) and dtype != np.float64:
        return _apply(exact_as_double, dtype, x)
    return Grid.rounded(dtype, x.shape, x.items)


KERNELS: Kernels = {
    "copy": lambda x: x,
    "cast": cast,
    "select": _each(lambda condition, y, z: y if condition else z),
    "neg": _each(operator.neg),
    "abs": _each(abs),
    "exp": _each(or_infinity(math.exp)),
    "expm1": _each(or_infinity(math.expm1)),
    "log": _each(or_nan(scalars.log)),
    "log1p": _each(or_nan(scalars.log1p)),
    "sqrt": _each(or_nan(math.sqrt)),
    "rsqrt": _each(or_nan(lambda x: scalars.divide(1, math.sqrt(x)))),
    "sin": _each(or_nan(math.sin)),
    "cos": _each(or_nan(math.cos)),
    "tan": _each(or_nan(math.tan)),
    "asin": _each(or_nan(math.asin)),
    "acos": _each(or_nan(math.acos)),
    "atan": _each(math.atan),
    "sinh": _each(or_infinity(math.sinh)),
    "cosh": _each(or_infinity(math.cosh)),
    "tanh": _each(math.tanh),
    "asinh": _each(math.asinh),
    "acosh": _each(or_nan(math.acosh)),
    "atanh": _each(or_nan(scalars.atanh)),
    "erf": _each(math.erf),
    "erfc": _each(math.erfc),
    "floor": _each(to_whole(math.floor)),
    "ceil": _each(to_whole(math.ceil)),
    "rint": _each(to_whole(round)),
    "add": _each(operator.add),
    "sub": _each(operator.sub),
    "mul": _each(operator.mul),
    "div": _each(scalars.divide, integers=scalars.integer_divide),
    "rem": _each(or_nan(math.fmod), integers=scalars.integer_remainder),
    "pow": _each(scalars.power, integers=scalars.integer_power),
    "atan2": _each(math.atan2),
    "maximum": _each(scalars.maximum),
    "minimum": _each(scalars.minimum),
    "bit_not": _each(operator.invert, bools=operator.not_),
    "bit_and": _each(operator.and_),
    "bit_or": _each(operator.or_),
    "bit_xor": _each(operator.xor),
    "shift_left": _shift(operator.lshift),
    "shift_right": _shift(operator.rshift),
    "equal": _test(operator.eq),
    "not_equal": _test(operator.ne),
    "less": _test(operator.lt),
    "less_equal": _test(operator.le),
    "is_nan": _test(math.isnan),
    "is_inf": _test(math.isinf),
}
