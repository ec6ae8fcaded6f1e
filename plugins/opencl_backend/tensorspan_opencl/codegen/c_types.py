"""How each dtype is held in memory and in registers, in C.

In registers, a 16-bit float is a float, and an integer of up to 16 bits is an int. A bool is an int
that is 0 or -1, because that is what a comparison of vectors gives. As a result nearly all vectors
have 32-bit lanes, and can be combined without conversions. A storage type is held as its byte.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorspan.backend import is_bfloat16, is_bool, is_storage

DType: TypeAlias = np.dtype[Any]

# A placeholder for the C type of positions. It becomes `int` or `long` when the kernel is complete.
INDEX = "index_t"

# Every program starts with this text. It forbids fusing a * b + c, which would change the rounding.
# `CONVERT` avoids the standard conversions on a CPU, where a driver may not inline them.
PRELUDE = """#pragma OPENCL FP_CONTRACT OFF
#if defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
#define CONVERT(T, x) __builtin_convertvector(x, T)
#else
#define CONVERT(T, x) convert_##T(x)
#endif
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif"""

# For each dtype, its C type in memory and its C type in registers.
_NAMES = {
    "bool": ("uchar", "int"),
    "int8": ("char", "int"),
    "uint8": ("uchar", "int"),
    "int16": ("short", "int"),
    "uint16": ("ushort", "int"),
    "int32": ("int", "int"),
    "uint32": ("uint", "uint"),
    "int64": ("long", "long"),
    "uint64": ("ulong", "ulong"),
    "bfloat16": ("ushort", "float"),
    "float16": ("half", "float"),
    "float32": ("float", "float"),
    "float64": ("double", "double"),
}
# The numpy type with which a number of each C type is passed to a kernel.
SCALARS: dict[str, type[np.generic]] = {
    "int": np.int32,
    "uint": np.uint32,
    "long": np.int64,
    "ulong": np.uint64,
    "float": np.float32,
    "double": np.float64,
}


class Term(NamedTuple):
    """A C expression with `width` lanes, which can be an operand without further brackets."""

    text: str
    width: int = 1

    def __str__(self) -> str:
        return self.text


@functools.cache
def _types(dtype: DType) -> tuple[str, str]:
    return _NAMES["uint8" if is_storage(dtype) else dtype.name]


def stored(dtype: DType, width: int = 1) -> str:
    """Return the C type of `width` elements of `dtype` in memory."""
    return vector(_types(dtype)[0], width)


def register(dtype: DType, width: int = 1) -> str:
    """Return the C type of `width` elements of `dtype` in registers."""
    return vector(_types(dtype)[1], width)


def vector(name: str, width: int) -> str:
    """Return the vector type with `width` lanes of the C type `name`, such as `float4`."""
    return name if width == 1 else f"{name}{width}"


def convert(text: str, name: str, width: int) -> str:
    """Return the C that converts each of the `width` lanes of `text` to the C type `name`."""
    return f"({name})({text})" if width == 1 else f"CONVERT({name}{width}, {text})"


def widen(term: Term, dtype: DType, width: int) -> str:
    """Return the C for `term` with `width` lanes. A scalar is repeated in every lane."""
    return term.text if term.width == width else f"(({register(dtype, width)})({term}))"


def literal(name: str, value: float) -> str:
    """Return `value` as a C literal of the type `name`."""
    if name in ("float", "double"):
        if math.isfinite(value):
            text = f"{float(value)!r}{'f' * (name == 'float')}"
        else:
            text = f"({name}){'NAN' if math.isnan(value) else '-' * (value < 0) + 'INFINITY'}"
    else:
        suffix = {"int": "", "uint": "u", "long": "L", "ulong": "UL"}[name]
        # The lowest integer has no literal, because C reads the digits before it applies the minus
        # sign.
        is_lowest = value == -(2 ** (63 if name == "long" else 31))
        text = f"{int(value) + 1}{suffix} - 1" if is_lowest else f"{int(value)}{suffix}"
    return f"({text})" if text[0] in "-(" else text


def bfloat16_bits(text: str, width: int) -> str:
    """Return the C that rounds floats to bfloat16, and gives their 16 bits as uints.

    A tie goes to the even neighbour. A NaN gets its quiet bit, so that it stays a NaN when cut.
    """
    bits = f"as_{vector('uint', width)}({text})"
    nearest = f"{bits} + 0x7fffu + (({bits} >> 16) & 1u)"
    return f"(({text} != {text} ? {bits} | 0x400000u : {nearest}) >> 16)"


def load(dtype: DType, address: str, width: int, aligned: bool) -> str:
    """Return the C that reads `width` neighbouring elements at `address` into registers."""
    if dtype == np.float16:
        return f"{vector('vload_half', width)}(0, {address})"
    if width == 1:
        text = f"*({address})"
    elif aligned and dtype.itemsize == 2 and width == 8:
        text = f"as_{stored(dtype, width)}(*(__global const uint4 *)({address}))"
    elif aligned:
        text = f"*(__global const {stored(dtype, width)} *)({address})"
    elif dtype.itemsize < 4 and width == 3:
        text = f"(int3)(({address})[0], ({address})[1], ({address})[2])"
    else:
        text = f"vload{width}(0, {address})"
    if is_bfloat16(dtype):
        return f"as_{vector('float', width)}({convert(text, 'uint', width)} << 16)"
    if dtype.itemsize < 4:
        text = convert(text, "int", width)
    if is_bool(dtype):
        # Any byte but 0 is true. A true comparison gives 1 for scalars, and -1 for vectors.
        return f"{'-' * (width == 1)}({text} != 0)"
    return text


def store(dtype: DType, address: str, text: str, width: int, aligned: bool) -> str:
    """Return the C statement that writes the `width` lanes of `text` to memory at `address`."""
    if dtype == np.float16:
        return f"{vector('vstore_half', width)}({text}, 0, {address});"
    if is_bfloat16(dtype):
        text = bfloat16_bits(f"(({vector('float', width)})({text}))", width)
    if dtype.itemsize < 4:
        text = convert(f"-{text}" if is_bool(dtype) else text, stored(dtype), width)
    if width == 1:
        return f"*({address}) = {text};"
    if aligned:
        return f"*(__global {stored(dtype, width)} *)({address}) = {text};"
    return f"vstore{width}({text}, 0, {address});"
