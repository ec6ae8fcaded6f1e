"""Corrections to PoCL's built-in functions on vectors.

- float32 sin, cos and tan are wrong below 2^-7 if another lane of the vector is huge.
- float64 fmod and pow are wrong when a step overflows, and fmod may then never return.
- Loads and stores of float16 assume that the whole vector is aligned, and may crash if it is not.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from tensorspan_opencl.codegen.c_types import vector

_NEAR_ZERO = {
    "sin": "a * (1.0f - a * a * (1.0f / 6))",
    "cos": "1.0f - a * a * 0.5f",
    "tan": "a * (1.0f + a * a * (1.0f / 3))",
}
_CALL = re.compile(r"\b(sin|cos|tan|fmod|pow|v(?:load|store)_half(?:4|8|16))\(")


def corrected(source: str) -> str:
    """`source`, calling our version of each of those functions."""
    definitions = [
        f"static {kind} __attribute__((overloadable)) right_{name}({parameters}) {{ {body}; }}\n"
        for name in sorted(set(_CALL.findall(source)))
        for kind, parameters, body in (_half_access if "half" in name else _maths)(name)
    ]
    return "".join(definitions) + _CALL.sub(r"right_\1(", source)


def _maths(name: str) -> Iterator[tuple[str, str, str]]:
    """The result's type, the parameters and the body of each overload."""
    operands = "a" if name in _NEAR_ZERO else "ab"
    for scalar in ("float", "double"):
        for width in (1, 2, 3, 4, 8, 16):
            kind, result = vector(scalar, width), f"{name}({', '.join(operands)})"
            if width > 1 and scalar == "float" and name in _NEAR_ZERO:
                result = f"fabs(a) < 0x1p-7f ? {_NEAR_ZERO[name]} : {result}"
            if width > 1 and scalar == "double" and name not in _NEAR_ZERO:
                lanes = (f"{name}(a.s{i:x}, b.s{i:x})" for i in range(width))
                result = f"({kind})({', '.join(lanes)})"
            yield kind, ", ".join(f"{kind} {x}" for x in operands), f"return {result}"


def _half_access(name: str) -> Iterator[tuple[str, str, str]]:
    width = name.partition("_half")[2]
    for space in ("__global", "__local", "__private"):
        if name.startswith("vload"):
            read = f"ushort{width} bits = vload{width}(i, (const {space} ushort *)p)"
            parameters = f"size_t i, const {space} half *p"
            yield f"float{width}", parameters, f"{read}; return {name}(0, (half *)&bits)"
            continue
        rounded = f"ushort{width} bits; {name}(a, 0, (half *)&bits)"
        for scalar in ("float", "double"):
            parameters = f"{scalar}{width} a, size_t i, {space} half *p"
            yield "void", parameters, f"{rounded}; vstore{width}(bits, i, ({space} ushort *)p)"
