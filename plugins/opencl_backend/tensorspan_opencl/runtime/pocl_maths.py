"""Corrections to the vector maths functions of PoCL, which takes them from the SLEEF library.

- float32 sin, cos and tan are wrong below 2^-7 if another lane of the vector is huge.
- float64 fmod and pow are wrong when a step overflows, and fmod may then never return.
"""

from __future__ import annotations

import re

_NEAR_ZERO = {
    "sin": "a * (1.0f - a * a * (1.0f / 6))",
    "cos": "1.0f - a * a * 0.5f",
    "tan": "a * (1.0f + a * a * (1.0f / 3))",
}
_LANE_BY_LANE = ("fmod", "pow")
_CALL = re.compile(rf"\b({'|'.join([*_NEAR_ZERO, *_LANE_BY_LANE])})\(")


def corrected(source: str) -> str:
    """`source`, calling our version of each of those functions."""
    lines = []
    for name in sorted(set(_CALL.findall(source))):
        for scalar in ("float", "double"):
            lines += (_version(name, scalar, width) for width in (1, 2, 3, 4, 8, 16))
    return "".join(lines) + _CALL.sub(r"right_\1(", source)


def _version(name: str, scalar: str, width: int) -> str:
    kind = scalar if width == 1 else f"{scalar}{width}"
    operands = "ab" if name in _LANE_BY_LANE else "a"
    result = f"{name}({', '.join(operands)})"
    if width > 1 and scalar == "float" and name in _NEAR_ZERO:
        result = f"fabs(a) < 0x1p-7f ? {_NEAR_ZERO[name]} : {result}"
    if width > 1 and scalar == "double" and name in _LANE_BY_LANE:
        result = f"({kind})({', '.join(f'{name}(a.s{i:x}, b.s{i:x})' for i in range(width))})"
    parameters = ", ".join(f"{kind} {operand}" for operand in operands)
    return (
        f"static {kind} __attribute__((overloadable)) right_{name}({parameters}) "
        f"{{ return {result}; }}\n"
    )
