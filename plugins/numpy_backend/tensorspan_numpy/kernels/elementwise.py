"""Elementwise ops. Most are ufuncs; the rest mend the cases in which numpy means something else."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tensorspan.backend import Node, is_bfloat16, is_float, is_integer, is_storage
from tensorspan.backend.sizes import holds_size
from tensorspan_numpy.kernels import error_function, loops
from tensorspan_numpy.kernels.table import Kernel, NDArray, builds, gives_floats, kernel

_SAME_NAME = (
    *("exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh"),
    *("floor", "ceil", "rint", "equal", "not_equal", "less", "less_equal"),
)
_UFUNCS: dict[str, np.ufunc] = {name: getattr(np, name) for name in _SAME_NAME} | {
    "neg": np.negative,
    "abs": np.absolute,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "rem": np.fmod,
    "atan2": np.arctan2,
    "bit_not": np.invert,
    "bit_and": np.bitwise_and,
    "bit_or": np.bitwise_or,
    "bit_xor": np.bitwise_xor,
    "is_nan": np.isnan,
    "is_inf": np.isinf,
}
_ARITHMETIC: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "maximum": np.maximum,
    "minimum": np.minimum,
}

for _op, _ufunc in _UFUNCS.items():
    kernel(_op, overwrites=2)(_ufunc)
for _op, _ufunc in _ARITHMETIC.items():
    builds(_op, overwrites=2)(functools.partial(loops.with_long_loops, _ufunc))
kernel("floor_div", overwrites=2, takes=lambda node: not gives_floats(node))(np.floor_divide)
kernel("floor_mod", overwrites=2, takes=lambda node: not gives_floats(node))(np.remainder)
kernel("erf", widen=True)(error_function.erf)
kernel("erfc", widen=True)(error_function.erfc)


@kernel("copy", result="view")
def _copy(x: NDArray) -> NDArray:
    return x  # The compiler copies any output that is a view.


@builds("select")
def _select(node: Node) -> Kernel:
    if not node.output.shape:
        return lambda x, y, z: y if x else z
    if holds_size(node.output.shape):
        return _select_at_any_size
    return np.where if node.output.size <= loops.FEW else loops.select


def _select_at_any_size(x: NDArray, y: NDArray, z: NDArray) -> Any:
    return (np.where if max(x.size, y.size, z.size) <= loops.FEW else loops.select)(x, y, z)


@kernel("rsqrt", widen=True, overwrites=1)
def _rsqrt(x: NDArray, out: NDArray | None = None) -> Any:
    return np.divide(1, np.sqrt(x, out=out), out=out)


@kernel("sigmoid", widen=True, overwrites=1)
def _sigmoid(x: NDArray, out: NDArray | None = None) -> Any:
    result = np.negative(x, out=out)
    out = result if x.ndim else None
    return np.divide(1, np.add(np.exp(result, out=out), 1, out=out), out=out)


@builds("div", overwrites=2)
def _div(node: Node) -> Kernel:
    return loops.with_long_loops(np.divide, node) if gives_floats(node) else _truncating_divide


def _truncating_divide(x: NDArray, y: NDArray, out: NDArray | None = None) -> Any:
    return np.floor_divide(x - np.fmod(x, y), y, out=out)


@builds("pow", overwrites=2)
def _pow(node: Node) -> Kernel:
    return _float_power if gives_floats(node) else _integer_power


def _integer_power(x: NDArray, y: NDArray, out: NDArray | None = None) -> Any:
    return np.multiply(np.power(x, np.maximum(y, 0)), y >= 0, out=out)


def _float_power(x: NDArray, y: NDArray, out: NDArray | None = None) -> Any:
    if y.ndim == 0 and y == 2:
        return np.multiply(x, x, out=out)
    if y.ndim == 0 and y == 3 and x.dtype != np.float16:
        return np.multiply(x * x, x, out=out)
    if (y == 0.5).any():
        # numpy may take a square root here, which differs from pow at -inf and -0.
        x = np.where((y == 0.5) & ((x == -np.inf) | (x == 0)), abs(x), x)
    return np.power(x, y, out=out)


def _shift(ufunc: np.ufunc, node: Node) -> Kernel:
    most = node.output.dtype.itemsize * 8 - 1
    return lambda x, y, out=None: ufunc(x, np.minimum(np.maximum(y, 0), most), out=out)


builds("shift_left", overwrites=2)(functools.partial(_shift, np.left_shift))
builds("shift_right", overwrites=2)(functools.partial(_shift, np.right_shift))


@builds("cast")
def _cast(node: Node) -> Kernel:
    source, dtype = node.inputs[0].dtype, node.output.dtype
    if is_storage(source) or is_storage(dtype):
        return lambda x: np.array(x).view(dtype)[()]
    if is_bfloat16(source) or is_bfloat16(dtype):
        onward = _conversion(np.dtype(np.float32), dtype)
        return lambda x: onward(x.astype(np.float32, copy=False))
    return _conversion(source, dtype)


def _conversion(source: np.dtype[Any], dtype: np.dtype[Any]) -> Kernel:
    if not is_float(source) or not is_integer(dtype):
        return lambda x: x.astype(dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    # Unlike `high`, both bounds are exact as floats.
    floor, ceiling = np.float64(low), np.float64(high + 1)

    def saturate(x: NDArray) -> NDArray:
        if floor <= x.min() and x.max() < ceiling:
            return x.astype(dtype)
        result = np.where(np.isnan(x), 0, x).astype(dtype)
        result[x <= floor], result[x >= ceiling] = low, high
        return result

    return saturate
