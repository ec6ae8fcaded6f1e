"""Elementwise operators of several tensors, which broadcast."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, Protocol

import numpy as np

from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.math.conversion import as_operands
from tensorspan._engine.ops.tosa import base
from tensorspan._engine.ops.tosa.fixed_point import is_zero, rounding_shift, unsigned, wide
from tensorspan._engine.ops.tosa.requirements import fits, requires, requires_int32, requires_range
from tensorspan.backend import primitives as p
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import int32

__all__ = [
    "add",
    "arithmetic_right_shift",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "equal",
    "greater",
    "greater_equal",
    "intdiv",
    "logical_and",
    "logical_left_shift",
    "logical_or",
    "logical_right_shift",
    "logical_xor",
    "mul",
    "pow",
    "select",
    "sub",
]

Compute = Callable[[Array, Array], Array]


class BinaryFunction(Protocol):
    def __call__(self, input1: Any, input2: Any, name: str | None = None) -> Tensor: ...


class Binary(base.Operator):
    signature = "input1: T, input2: T -> T"

    def infer(self, x: Spec, y: Spec) -> Shape:
        return base.broadcast_shape(x, y)


class Plain(Binary):
    """An operator without attributes."""

    compute: ClassVar[Compute]

    def lower(self, x: Array, y: Array) -> Array:
        return type(self).compute(x, y)


def _plain(
    name: str, types: Any, compute: Compute, meaning: str, result: str = "T"
) -> BinaryFunction:
    members = {"signature": f"input1: T, input2: T -> {result}", "types": types, "compute": compute}
    op = register(type(f"TOSA_{name}", (Plain,), members))

    def function(input1: Any, input2: Any, name: str | None = None) -> Tensor:
        return op()(input1, input2, name=name)  # type: ignore[no-any-return]

    return base.named_after(op, function, meaning)


def checked_add(x: Array, y: Array) -> Array:
    if x.dtype == np.int32:
        requires_int32(wide(x) + wide(y), "sum", input1=x, input2=y)
    return x + y


def _subtract(x: Array, y: Array) -> Array:
    if x.dtype == np.int32:
        requires_int32(wide(x) - wide(y), "difference", input1=x, input2=y)
    return x - y


def _divide(x: Array, y: Array) -> Array:
    requires(p.not_equal(y, 0), "input2 != 0", input1=x, input2=y)
    requires_int32(wide(x) / wide(y), "quotient", input1=x, input2=y)
    return x / y


def _power(x: Array, y: Array) -> Array:
    requires((abs(x) < np.inf) & (abs(y) < np.inf), "finite inputs", input1=x, input2=y)
    requires(x >= 0, "input1 >= 0", input1=x, input2=y)
    requires((x > 0) | (y > 0), "input1 > 0 or input2 > 0", input1=x, input2=y)
    return p.power(x, y)


def _shift_count(x: Array, count: Array) -> Array:
    requires_range(count, 0, 8 * x.dtype.itemsize - 1, "input2", input1=x)
    return count


def _shift_in_zeros(x: Array, count: Array) -> Array:
    bits = unsigned(x.dtype)
    return (x.astype(bits) >> _shift_count(x, count).astype(bits)).astype(x.dtype)


add = _plain("ADD", base.INT32_OR_FLOAT, checked_add, "the sum")
bitwise_and = _plain("BITWISE_AND", base.INTEGERS, p.bit_and, "the bits set in both")
bitwise_or = _plain("BITWISE_OR", base.INTEGERS, p.bit_or, "the bits set in either")
bitwise_xor = _plain("BITWISE_XOR", base.INTEGERS, p.bit_xor, "the bits set in exactly one")
equal = _plain("EQUAL", base.INT32_OR_FLOAT, p.equal, "`input1 == input2`", "bool")
greater = _plain("GREATER", base.INT32_OR_FLOAT, lambda x, y: x > y, "`input1 > input2`", "bool")
greater_equal = _plain(
    "GREATER_EQUAL", base.INT32_OR_FLOAT, lambda x, y: x >= y, "`input1 >= input2`", "bool"
)
intdiv = _plain("INTDIV", (int32,), _divide, "the quotient rounded toward 0")
logical_and = _plain("LOGICAL_AND", base.BOOL, p.bit_and, "whether both are true")
logical_left_shift = _plain(
    "LOGICAL_LEFT_SHIFT",
    base.INTEGERS,
    lambda x, count: x << _shift_count(x, count),
    "`input1 << input2`",
)
logical_or = _plain("LOGICAL_OR", base.BOOL, p.bit_or, "whether either is true")
logical_right_shift = _plain(
    "LOGICAL_RIGHT_SHIFT",
    base.INTEGERS,
    _shift_in_zeros,
    "`input1 >> input2` with zeros shifted in",
)
logical_xor = _plain("LOGICAL_XOR", base.BOOL, p.bit_xor, "whether exactly one is true")
pow = _plain("POW", base.FLOATS, _power, "`input1 ** input2`")
sub = _plain("SUB", base.INT32_OR_FLOAT, _subtract, "`input1 - input2`")


@register
class TOSA_ARITHMETIC_RIGHT_SHIFT(Binary):
    types = base.INTEGERS
    round: bool

    def lower(self, x: Array, count: Array) -> Array:
        return (rounding_shift if self.round else p.shift_right)(x, _shift_count(x, count))


def arithmetic_right_shift(
    input1: Any, input2: Any, round: bool = False, name: str | None = None
) -> Tensor:
    """Divide `input1` by `2 ** input2`, and round down.

    With `round`, the result is the nearest integer instead, and a half goes up.
    """
    return TOSA_ARITHMETIC_RIGHT_SHIFT(round=round)(input1, input2, name=name)


@register
class TOSA_MUL(base.Converting):
    signature = "input1: T, input2: T, shift: int8 -> out_type"
    out_types: ClassVar = dict.fromkeys(base.INTEGERS, (int32,)) | {x: (x,) for x in base.FLOATS}

    def infer(self, x: Spec, y: Spec, shift: Spec) -> Shape:
        base.check_length(shift, 1, "shift")
        return base.broadcast_shape(x, y)

    def lower(self, x: Array, y: Array, shifts: Array) -> Array:
        shift, dtype = shifts[0], self.out_type.numpy
        if is_zero(shifts):
            return x.astype(dtype) * y.astype(dtype)
        if x.dtype != np.int32:
            requires(p.equal(shift, 0), f"shift == 0 for {x.dtype}", shift=shift)
            return x.astype(dtype) * y.astype(dtype)
        requires_range(shift, 0, 63, "shift")
        result = rounding_shift(wide(x) * wide(y), wide(shift))
        holds = fits(result, dtype) | p.equal(shift, 0)
        requires(holds, "that the result fits in int32", input1=x, input2=y, result=result)
        return result.astype(dtype)


def mul(input1: Any, input2: Any, shift: Any = 0, name: str | None = None) -> Tensor:
    """Multiply element by element.

    Integers give int32. A product of int32 operands is divided by `2 ** shift` and rounded.
    """
    x, y = as_operands(input1, input2, ("input1", "input2"))
    op = TOSA_MUL(out_type=TOSA_MUL.default_out_type(x.dtype))
    return op(x, y, base.vector(shift), name=name)


@register
class TOSA_SELECT(base.Operator):
    signature = "input1: bool, input2: T, input3: T -> T"
    types = base.ALL

    def infer(self, condition: Spec, when_true: Spec, when_false: Spec) -> Shape:
        return base.broadcast_shape(condition, when_true, when_false)

    def lower(self, condition: Array, when_true: Array, when_false: Array) -> Array:
        return p.select(condition, when_true, when_false)


def select(input1: Any, input2: Any, input3: Any, name: str | None = None) -> Tensor:
    """Take elements from `input2` where `input1` is true, and from `input3` elsewhere."""
    return TOSA_SELECT()(input1, input2, input3, name=name)
