"""Writes the C for each elementwise op, so that it has one defined result on every driver.

The same template serves scalars and vectors. In it, `a` and `b` are the operands, `T` is their C
type, and `U` is the unsigned integer type of the same size.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorspan.backend import is_bfloat16, is_bool, is_float, is_integer, is_storage
from tensorspan_opencl.codegen import functions
from tensorspan_opencl.codegen.c_types import (
    DType,
    bfloat16_bits,
    convert,
    register,
    stored,
    vector,
)

_BUILT_IN = (
    "exp expm1 log log1p sqrt rsqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh "
    "erf erfc floor ceil rint"
)
_FLOAT = {
    **{name: name + "({a})" for name in _BUILT_IN.split()},
    # A driver's tanh may never quite reach 1, and a gradient would magnify the difference.
    "tanh": "fabs({a}) > ({T})({flat}) ? copysign(({T})(1), {a}) : tanh({a})",
    "neg": "-{a}",
    "abs": "fabs({a})",
    "add": "{a} + {b}",
    "sub": "{a} - {b}",
    "mul": "{a} * {b}",
    "div": "{a} / {b}",
    "rem": "fmod({a}, {b})",
    "pow": "pow({a}, {b})",
    "cube": "{a} * {a} * {a}",
    "bits": "as_{I}({a})",
    "atan2": "atan2({a}, {b})",
    # The built-in `fmax` and `fmin` would return the other operand in place of a NaN.
    "maximum": "(({a} > {b}) | ({a} != {a})) ? {a} : {b}",
    "minimum": "(({a} < {b}) | ({a} != {a})) ? {a} : {b}",
}
# Signed overflow is undefined in C, so the arithmetic is done in unsigned types, which wrap.
_INTEGER = {
    "neg": "as_{T}(-as_{U}({a}))",
    # Compilers assume that the built-in `abs` never meets the lowest integer.
    "abs": "{a} < ({T})(0) ? as_{T}(-as_{U}({a})) : {a}",
    "add": "as_{T}(as_{U}({a}) + as_{U}({b}))",
    "sub": "as_{T}(as_{U}({a}) - as_{U}({b}))",
    "mul": "as_{T}(as_{U}({a}) * as_{U}({b}))",
    "div": "divide_{T}({a}, {b})",
    "rem": "{b} == ({T})(0) ? {b} : "
    "as_{T}(as_{U}({a}) - as_{U}(divide_{T}({a}, {b})) * as_{U}({b}))",
    "pow": "power_{T}({a}, {b})",
    "maximum": "{a} > {b} ? {a} : {b}",
    "minimum": "{a} < {b} ? {a} : {b}",
    "from_bits": "as_float{lanes}({a})",
    "bit_not": "~{a}",
    "bit_and": "{a} & {b}",
    "bit_or": "{a} | {b}",
    "bit_xor": "{a} ^ {b}",
    "shift_left": "as_{T}(as_{U}({a}) << as_{U}(clamp({b}, ({T})(0), ({T})({top}))))",
    "shift_right": "{a} >> clamp({b}, ({T})(0), ({T})({top}))",
}
# True is -1 in registers, so the larger of two bools is not the larger int.
_BOOL = {**_INTEGER, "maximum": "{a} | {b}", "minimum": "{a} & {b}"}
_PREDICATES = {
    "equal": "{a} == {b}",
    "not_equal": "{a} != {b}",
    "less": "{a} < {b}",
    "less_equal": "{a} <= {b}",
    "is_nan": "{a} != {a}",
    "is_inf": "fabs({a}) == ({T})(INFINITY)",
}
# The results of these ops always fit their dtype, so they need no rounding or wrapping afterwards.
_EXACT = {"maximum", "minimum", "floor", "ceil", "rint", "rem", "bit_and", "bit_or", "bit_xor"}

# What replaces a float32 op that the driver does not round correctly: a call, and its function.
_CORRECTED = {
    "div": ("divide_{T}({a}, {b})", functions.EXACT_DIVIDE),
    "sqrt": ("root_{T}({a})", functions.EXACT_ROOT),
}

# The ops on the scaled numbers that `functions.SCALED` describes.
_SCALED = {
    "to_scaled": "to_scaled_{width}({a})",
    "from_scaled": "from_scaled_{width}({a})",
    "mantissa": "mantissa_{width}({a})",
    "mul_scaled": "mul_scaled_{width}({a}, {b})",
}

OPS = frozenset({*_SCALED, *_FLOAT, *_INTEGER, *_PREDICATES, "copy", "cast", "select"})
"""The ops that `Operations` can write."""
COSTLY = frozenset({*_BUILT_IN.split(), "div", "rem", "pow", "atan2"}) - _EXACT | {"rem"}
"""The ops that cost much more than a load, so that computing a result twice should be avoided."""


class Operations:
    """Writes the C for elementwise ops, and collects the functions that it calls in `helpers`.

    `exact_division` says whether the driver rounds float32 division and sqrt correctly.
    """

    def __init__(self, exact_division: bool) -> None:
        self._exact_division = exact_division
        self.helpers: dict[str, None] = {}

    def apply(self, op: str, dtype: DType, operands: Sequence[str], width: int) -> str:
        """Return the C for `op` on `operands` of `dtype`, each of which has `width` lanes."""
        if op == "select":
            mask, yes, no = operands
            if dtype.itemsize == 8 and width > 1:
                # The mask needs 64-bit lanes too. Without the comparison, Mesa 22 takes every lane
                # for false.
                mask = f"({convert(mask, 'long', width)} != 0)"
            return f"{mask} ? {yes} : {no}"
        names = _names(dtype, width) | dict(zip("ab", operands, strict=False))
        if op in _SCALED:
            self.helpers[functions.SCALED.format_map(names)] = None
            return _SCALED[op].format_map(names)
        if op in _PREDICATES:
            text = _PREDICATES[op].format_map(names)
            if width == 1:
                return f"-({text})"
            return convert(text, "int", width) if dtype.itemsize == 8 else text
        if not is_float(dtype) and op in ("div", "rem", "pow"):
            is_unsigned = register(dtype).startswith("u")
            divide = functions.DIVIDE_UNSIGNED if is_unsigned else functions.DIVIDE_SIGNED
            function = functions.INTEGER_POWER if op == "pow" else divide
            self.helpers[function.format_map(names)] = None
        template = (_FLOAT if is_float(dtype) else _BOOL if is_bool(dtype) else _INTEGER)[op]
        if op in _CORRECTED and register(dtype) == "float" and not self._exact_division:
            driver = template.format_map(names | {"a": "a", "b": "b"})
            template, function = _CORRECTED[op]
            self.helpers[function.format_map(names | {"driver": driver})] = None
        text = template.format_map(names)
        return text if op in _EXACT else self._fit(text, dtype, dtype, width)

    def cast(self, text: str, source: DType, dtype: DType, width: int) -> str:
        """Return the C that casts `text`, which has `width` lanes, from `source` to `dtype`."""
        if is_storage(source) or is_storage(dtype):
            return text
        zero = f"({register(source, width)})(0)"
        if is_bool(dtype):
            return self.apply("not_equal", source, [text, zero], width)
        if is_bool(source):
            return convert(f"-{text}", register(dtype), width)
        if is_float(source) and not is_float(dtype):
            return _saturated(text, source, dtype, width)
        if source == np.float64 and dtype == np.float16:
            return self._fit(text, source, dtype, width)  # Converting to float would round twice.
        if source == np.int64 and register(dtype) == "float":
            # A driver may convert to double first, and so round twice. Folding the low 11 bits into
            # one odd bit makes the first rounding exact, and leaves the second as it should be.
            odd = f"({text} | (({text} & 0x7ffL) + 0x7ffL)) & ~0x7ffL"
            is_large = f"({text} > {2**53:#x}L) | ({text} < -{2**53:#x}L)"
            text = f"(({is_large}) ? {odd} : {text})"
        if source == np.uint64 and register(dtype) == "float":
            odd = f"({text} | (({text} & 0x7ffUL) + 0x7ffUL)) & ~0x7ffUL"
            text = f"({text} > {2**53:#x}UL ? {odd} : {text})"
        if is_integer(dtype) and not np.can_cast(source, dtype):
            return _wrapped(text, dtype, width)
        if register(source) != register(dtype):
            text = convert(text, register(dtype), width)
        return text if np.can_cast(source, dtype) else self._fit(text, dtype, dtype, width)

    def multiply_pairs(self, a: object, b: object, width: int) -> str:
        """Return the C for the sums of products of the pair `a` and of each pair in `b`."""
        self.helpers[functions.MULTIPLY_PAIRS.format_map(_names(np.dtype(np.int32), width))] = None
        return f"multiply_pairs({a}, {b})"

    def _fit(self, text: str, held_as: DType, dtype: DType, width: int) -> str:
        """Round or wrap `text`, a value in the registers of `held_as`, to fit `dtype`."""
        if dtype == np.float16:
            self.helpers[functions.ROUND_TO_HALF.format_map(_names(held_as, width))] = None
            return f"half_from_{register(held_as, width)}({text})"
        if is_bfloat16(dtype):
            names = _names(dtype, width) | {"bits": bfloat16_bits("a", width)}
            self.helpers[functions.ROUND_TO_BFLOAT16.format_map(names)] = None
            return f"bfloat16_from_{register(dtype, width)}({text})"
        if is_integer(dtype) and dtype.itemsize < 4:
            return _wrapped(text, dtype, width)
        return text


def _wrapped(text: str, dtype: DType, width: int) -> str:
    """Keep the low bits of an integer. C defines that only for conversions to unsigned types."""
    bits = convert(text, "u" + stored(dtype).removeprefix("u"), width)
    text = f"as_{stored(dtype, width)}({bits})"
    return convert(text, "int", width) if dtype.itemsize < 4 else text


def _saturated(text: str, source: DType, dtype: DType, width: int) -> str:
    """Return the C that casts a float to the nearest end of an integer range if it is outside it.

    NaN gives 0. It is replaced before the conversion, because drivers disagree on how it saturates.
    """
    if dtype == np.int32 and width == 1:
        # Such values are often indices. In this form, NVIDIA's compiler overlaps the loads that use
        # them.
        low = f"{text} < 0 ? INT_MIN : 0"
        return f"({text} >= 0x1p31f ? INT_MAX : {text} >= -0x1p31f ? (int)({text}) : {low})"
    kind = register(source, width)
    number = f"({text} == {text} ? {text} : ({kind})(0))"
    if dtype.itemsize >= 4:
        return f"convert_{stored(dtype, width)}_sat({number})"
    low, high = (f"({kind})({limit})" for limit in (np.iinfo(dtype).min, np.iinfo(dtype).max))
    return convert(f"({text} > {high} ? {high} : {text} < {low} ? {low} : {number})", "int", width)


def _names(dtype: DType, width: int) -> dict[str, object]:
    """Return the values for the placeholders in a template."""
    scalar = register(dtype)
    return {
        "T": vector(scalar, width),
        "I": vector("long" if dtype.itemsize == 8 else "int", width),
        "U": vector("ulong" if dtype.itemsize == 8 else "uint", width),
        "scalar": scalar,
        "width": width,
        "lanes": vector("", width),
        "top": 8 * dtype.itemsize - 1,
        "flat": "20.0f" if dtype.itemsize == 8 else "9.1f",
    }
