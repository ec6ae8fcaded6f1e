"""Arithmetic, comparisons, logic and casts, element by element."""

from __future__ import annotations

import functools
from collections.abc import Callable

from tensorspan import dtypes
from tensorspan._engine.formats.onnx.node import Node
from tensorspan._engine.formats.onnx.ops.common import widened
from tensorspan._engine.formats.onnx.table import builds
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import math
from tensorspan._engine.ops.math import bits, division, logic, powers, sigmoids

# The ops that mean just what one of ours does.
_SAME: dict[str, Callable[..., Tensor]] = {
    "Acos": math.acos,
    "Acosh": math.acosh,
    "Add": math.add,
    "And": math.logical_and,
    "Asin": math.asin,
    "Asinh": math.asinh,
    "Atan": math.atan,
    "Atanh": math.atanh,
    "BitwiseAnd": bits.bitwise_and,
    "BitwiseNot": bits.invert,
    "BitwiseOr": bits.bitwise_or,
    "BitwiseXor": bits.bitwise_xor,
    "Ceil": math.ceil,
    "Cos": math.cos,
    "Cosh": math.cosh,
    "Div": division.Div(),
    "Equal": math.equal,
    "Exp": math.exp,
    "Expm1": powers.expm1,
    "Floor": math.floor,
    "Greater": math.greater,
    "GreaterOrEqual": math.greater_equal,
    "IsNaN": logic.is_nan,
    "Less": math.less,
    "LessOrEqual": math.less_equal,
    "Log": math.log,
    "Log1p": powers.log1p,
    "Mul": math.multiply,
    "Neg": math.negative,
    "Not": math.logical_not,
    "Or": math.logical_or,
    "Reciprocal": math.reciprocal,
    "Round": math.rint,
    "Sin": math.sin,
    "Sinh": math.sinh,
    "Sqrt": math.sqrt,
    "Sub": math.subtract,
    "Tan": math.tan,
    "Where": math.select_v2,
    "Xor": math.not_equal,
}
_FOLDED = {"Max": math.maximum, "Min": math.minimum, "Sum": math.add}


@builds(*_SAME)
def _same(node: Node, *inputs: Tensor) -> Tensor:
    return _SAME[node.op_type](*inputs)


@builds(*_FOLDED)
def _folded(node: Node, *inputs: Tensor) -> Tensor:
    return functools.reduce(_FOLDED[node.op_type], inputs)


@builds("Mean")
def _mean(node: Node, *inputs: Tensor) -> Tensor:
    total = functools.reduce(math.add, map(widened, inputs))
    return math.cast(total / len(inputs), inputs[0].dtype)


@builds("Abs")
def _abs(node: Node, x: Tensor) -> Tensor:
    if x.dtype.is_floating:
        return math.abs(x)
    # Unlike `Abs`, these ops are followed by value in shape arithmetic.
    return x if x.dtype.is_unsigned else math.maximum(x, -x)


@builds("Sign")
def _sign(node: Node, x: Tensor) -> Tensor:
    return math.minimum(x, 1) if x.dtype.is_unsigned else math.sign(x)


@builds("Erf")
def _erf(node: Node, x: Tensor) -> Tensor:
    return math.cast(sigmoids.erf(x if x.dtype.is_floating else widened(x)), x.dtype)


@builds("Pow")
def _pow(node: Node, x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.is_floating:
        base = x if y.dtype is x.dtype else widened(x)
        return math.cast(math.pow(base, math.cast(y, base.dtype)), x.dtype)
    if y.dtype.is_floating:
        return math.cast(math.pow(widened(x), math.cast(y, dtypes.float64)), x.dtype)
    # A negative power is a fraction, which truncates to 0 unless the base is 1 or -1.
    y = math.cast(y, x.dtype)
    is_fraction = (y < 0) & math.not_equal(math.abs(x), 1)
    return math.select_v2(is_fraction, 0, math.pow(x, math.select_v2(y < 0, y % 2, y)))


@builds("Mod")
def _mod(node: Node, x: Tensor, y: Tensor) -> Tensor:
    return math.truncatemod(x, y) if node["fmod"] else math.floormod(x, y)


@builds("Clip")
def _clip(node: Node, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    for limit, bound in (
        (math.maximum, node.get("min", low)),
        (math.minimum, node.get("max", high)),
    ):
        if bound is not None:
            x = limit(x, bound)
    return x


@builds("IsInf")
def _is_inf(node: Node, x: Tensor) -> Tensor:
    is_wanted = math.select_v2(x > 0, bool(node["detect_positive"]), bool(node["detect_negative"]))
    return logic.is_inf(x) & is_wanted


@builds("BitShift")
def _bit_shift(node: Node, x: Tensor, count: Tensor) -> Tensor:
    width = 8 * x.dtype.size
    is_in_range = (count >= 0) & (count < width)
    shift = node.choose("direction", {"LEFT": bits.left_shift, "RIGHT": bits.right_shift})
    # A count out of range shifts every bit out, which leaves only the copies of a sign bit.
    keeps_sign = shift is bits.right_shift and not x.dtype.is_unsigned
    return math.select_v2(is_in_range, shift(x, count), shift(x, width - 1) if keeps_sign else 0)
