"""Elementwise operators of one tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, Protocol

import numpy as np

from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.tosa import base
from tensorspan._engine.ops.tosa.fixed_point import centered, saturated, wide
from tensorspan._engine.ops.tosa.requirements import requires_int32
from tensorspan.backend import composites
from tensorspan.backend import primitives as p
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import int32

__all__ = [
    "abs",
    "bitwise_not",
    "ceil",
    "clz",
    "cos",
    "erf",
    "exp",
    "floor",
    "identity",
    "log",
    "logical_not",
    "negate",
    "reciprocal",
    "rsqrt",
    "sigmoid",
    "sin",
    "tanh",
]


class UnaryFunction(Protocol):
    def __call__(self, input1: Any, name: str | None = None) -> Tensor: ...


class Unary(base.Operator):
    signature = "input1: T -> T"

    def infer(self, x: Spec) -> Shape:
        return x.shape


class Plain(Unary):
    """An operator that means just what one program op does."""

    compute: ClassVar[Callable[[Array], Array]]

    def lower(self, x: Array) -> Array:
        return type(self).compute(x)


def _function(op: type[Unary], meaning: str) -> UnaryFunction:
    def function(input1: Any, name: str | None = None) -> Tensor:
        return op()(input1, name=name)

    return base.named_after(op, function, meaning)


def _plain(name: str, types: Any, compute: Callable[[Array], Array], meaning: str) -> UnaryFunction:
    op = register(type(f"TOSA_{name}", (Plain,), {"types": types, "compute": compute}))
    return _function(op, meaning)


bitwise_not = _plain("BITWISE_NOT", base.INTEGERS, p.bit_not, "the flipped bits")
ceil = _plain("CEIL", base.FLOATS, p.ceil, "the value rounded up")
cos = _plain("COS", base.FLOATS, p.cos, "the cosine")
erf = _plain("ERF", base.FLOATS, p.erf, "the error function")
exp = _plain("EXP", base.FLOATS, p.exp, "e to the power of the value")
floor = _plain("FLOOR", base.FLOATS, p.floor, "the value rounded down")
identity = _plain("IDENTITY", base.ALL, lambda x: x, "the value unchanged")
log = _plain("LOG", base.FLOATS, p.log, "the natural logarithm")
logical_not = _plain("LOGICAL_NOT", base.BOOL, p.bit_not, "whether the value is false")
reciprocal = _plain("RECIPROCAL", base.FLOATS, lambda x: 1 / x, "`1 / input1`")
rsqrt = _plain("RSQRT", base.FLOATS, p.rsqrt, "`1 / sqrt(input1)`")
sigmoid = _plain("SIGMOID", base.FLOATS, composites.sigmoid, "`1 / (1 + exp(-input1))`")
sin = _plain("SIN", base.FLOATS, p.sin, "the sine")
tanh = _plain("TANH", base.FLOATS, p.tanh, "the hyperbolic tangent")


@register
class TOSA_ABS(Unary):
    types = base.INT32_OR_FLOAT

    def lower(self, x: Array) -> Array:
        if x.dtype == np.int32:
            requires_int32(p.absolute(wide(x)), "result", input1=x)
        return p.absolute(x)


abs = _function(TOSA_ABS, "the absolute value")


@register
class TOSA_CLZ(Unary):
    """The number of zero bits above the highest one."""

    types = (int32,)

    def lower(self, x: Array) -> Array:
        # Halve the search five times; `bits` ends as the highest set bit alone, or as 0.
        bits, zeros = x.astype(np.uint32), p.full((), 32, np.uint32)
        for step in 16, 8, 4, 2, 1:
            dropped = (bits >= 1 << step).astype(np.uint32) * step
            bits, zeros = bits >> dropped, zeros - dropped
        return (zeros - bits).astype(np.int32)


clz = _function(TOSA_CLZ, "the number of leading zero bits")


@register
class TOSA_NEGATE(base.Operator):
    signature = "input1: T, input1_zp: T, output_zp: T -> T"
    types = base.NUMBERS

    def infer(self, x: Spec, input_zp: Spec, output_zp: Spec) -> Shape:
        base.check_zero_point(input_zp, "input1_zp")
        base.check_zero_point(output_zp, "output_zp")
        return x.shape

    def lower(self, x: Array, input_zp: Array, output_zp: Array) -> Array:
        if x.dtype == np.int32:
            requires_int32(-wide(x), "result", input1=x)
        if x.dtype in (np.int8, np.int16):
            return saturated(output_zp[0].astype(np.int32) - centered(x, input_zp), x.dtype)
        return -x


def negate(input1: Any, input1_zp: Any = 0, output_zp: Any = 0, name: str | None = None) -> Tensor:
    """Return `output_zp - (input1 - input1_zp)`, which saturates for int8 and int16."""
    return TOSA_NEGATE()(input1, base.vector(input1_zp), base.vector(output_zp), name=name)
