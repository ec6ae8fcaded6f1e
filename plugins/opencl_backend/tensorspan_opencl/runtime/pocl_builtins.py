"""Replacements for some of PoCL's built-in functions on vectors.

- float32 sin, cos and tan are wrong below 2^-7 if another lane of the vector is huge.
- float64 fmod and pow are wrong when a step overflows, and fmod may then never return.
- Loads and stores of float16 assume that the whole vector is aligned, and may crash if it is not.
- Other loads and stores go element by element, which is slow to compile and, for bytes, to run.
"""

from __future__ import annotations

import re

from tensorspan_opencl.codegen.c_types import vector

_NEAR_ZERO = {
    "sin": "a * (1.0f - a * a * (1.0f / 6))",
    "cos": "1.0f - a * a * 0.5f",
    "tan": "a * (1.0f + a * a * (1.0f / 3))",
}
# The parameters and the statements of a macro. `at` is the address, and `N` the width.
_ACCESS = {
    "vload": ("i, p", "__typeof__(vload{N}(0, p)) got; {copy}(&got, {at}, sizeof got); got"),
    "vstore": ("a, i, p", "__typeof__(vload{N}(0, p)) put = a; {copy}({at}, &put, sizeof put)"),
    "vload_half": (
        "i, p",
        "ushort{N} got; {copy}(&got, {at}, sizeof got); vload_half{N}(0, (half *)&got)",
    ),
    "vstore_half": (
        "a, i, p",
        "ushort{N} put; vstore_half{N}(a, 0, (half *)&put); {copy}({at}, &put, sizeof put)",
    ),
}
_CALL = re.compile(rf"\b(sin|cos|tan|fmod|pow|(?:{'|'.join(_ACCESS)})(?=\d))(|4|8|16)\(")


def corrected(source: str) -> str:
    """`source`, calling our version of each of those functions."""
    used = sorted(set(_CALL.findall(source)))
    definitions = [_macro(name, width) if width else _overloads(name) for name, width in used]
    return "".join(definitions) + _CALL.sub(r"our_\1\2(", source)


def _macro(name: str, width: str) -> str:
    parameters, statements = _ACCESS[name]
    statements = statements.format(N=width, at=f"(p) + (i) * {width}", copy="__builtin_memcpy")
    return f"#define our_{name}{width}({parameters}) ({{ {statements}; }})\n"


def _overloads(name: str) -> str:
    operands, text = "a" if name in _NEAR_ZERO else "ab", ""
    for scalar in ("float", "double"):
        for width in (1, 2, 3, 4, 8, 16):
            kind, result = vector(scalar, width), f"{name}({', '.join(operands)})"
            if width > 1 and scalar == "float" and name in _NEAR_ZERO:
                result = f"fabs(a) < 0x1p-7f ? {_NEAR_ZERO[name]} : {result}"
            if width > 1 and scalar == "double" and name not in _NEAR_ZERO:
                lanes = (f"{name}(a.s{i:x}, b.s{i:x})" for i in range(width))
                result = f"({kind})({', '.join(lanes)})"
            header = f"our_{name}({', '.join(f'{kind} {x}' for x in operands)})"
            text += f"static {kind} __attribute__((overloadable)) {header} {{ return {result}; }}\n"
    return text
