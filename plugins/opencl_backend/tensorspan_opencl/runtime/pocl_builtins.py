"""Our replacements for those of PoCL's built-in functions that are wrong or slow.

- Vector sin, cos and tan of float32 are wrong below 2^-7 if another lane of the vector is huge.
- Vector fmod and pow of float64 are wrong when a step overflows, and fmod may then never return.
- Loads and stores of float16 assume that the whole vector is aligned, and may crash if it is not.
  They also branch for each lane, so that a few in a row can take minutes to compile.
- Other vector loads and stores go element by element. That is slow to compile, and for bytes it is
  slow to run too.
- exp, erf and tanh of float32 take at least twice as long as ours, whose errors are within 2 ε.
"""

from __future__ import annotations

import itertools
import re

from tensorspan_opencl.codegen.c_types import vector

_NEAR_ZERO = {
    "sin": "a * (1.0f - a * a * (1.0f / 6))",
    "cos": "1.0f - a * a * 0.5f",
    "tan": "a * (1.0f + a * a * (1.0f / 3))",
}
_BY_LANE = ("fmod", "pow")
# With x = n ln 2 + r, e^x is 2^n (1 + series), for the Taylor series of expm1(r). Adding 1.5 * 2^23
# rounds n, and leaves it in the low bits. The `power` 2^n is valid only for |n| < 127.
_EXPONENTIAL = """
  {F} rounded = x * M_LOG2E_F + 0x1.8p23f;
  {F} n = rounded - 0x1.8p23f, r = x - n * 0x1.62e4p-1f - n * 0x1.7f7d1cp-20f;
  {F} tail = 1.f / 24 + r * (1.f / 120 + r * (1.f / 720 + r * (1.f / 5040)));
  {F} series = r + r * r * (.5f + r * (1.f / 6 + r * tail));
  {F} power = as_{F}((as_{U}(rounded) + 127) << 23);
"""
# Each of these has the code that finds x from the operand, and the code that finds the result.
_FROM_EXPONENTIAL = {
    # Two halves of the power reach the denormals and infinity. An underflow is slow, so a result
    # that is sure to be 0 is not computed.
    "exp": (
        "{F} x = a < -104.f ? ({F})(0) : a > 89.f ? ({F})(89) : a;",
        """{U} both = as_{U}(rounded) - 0x4b400000 + 254, first = both >> 1;
  {F} e = (1.f + series) * as_{F}(first << 23) * as_{F}((both - first) << 23);
  return a < -104.f ? ({F})(0) : e;""",
    ),
    # The polynomials are fitted to log(erfc |a|) from 1 to 4, and to erf(a) / a - 1 below that.
    "erf": (
        """{F} t = (fabs(a) > 4.f ? ({F})(4) : fabs(a)) - 1.f;
  {F} x = .0100261092f + t * (-.00198911968f + t * (.00027769222f + t * -1.94451675e-5f));
  x = -1.84960551f + t * (-2.63896741f + t * (-.843108684f + t * (-.0415548596f + t * x)));""",
        """{F} s = a * a, near = .00518832627f + s * (-.000801017979f + s * 7.85381106e-5f);
  near = .128379166f + s * (-.376126258f + s * (.112835851f + s * (-.0268538113f + s * near)));
  return t < 0.f ? a + a * near : copysign(1.f - (power * series + power), a);""",
    ),
    "tanh": (
        "{F} x = fabs(a) > 10.f ? ({F})(20) : 2.f * fabs(a);",
        "{F} e = power * series + (power - 1.f);\n  return copysign(e / (e + 2.f), a);",
    ),
}
_ACCESS = {
    "vload": """#define our_vload{N}(i, p) ({{ \\
  __typeof__(vload{N}(0, p)) got; __builtin_memcpy(&got, (p) + (i) * {width}, sizeof got); got; }})
""",
    "vstore": """#define our_vstore{N}(a, i, p) ({{ \\
  __typeof__(vload{N}(0, p)) put = a; __builtin_memcpy((p) + (i) * {width}, &put, sizeof put); }})
""",
    # To convert a denormal float16, we put its bits at the low end of 0.5, and subtract 0.5.
    "vload_half": """static float{N} from_half{N}(ushort{N} half_bits) {{
  uint{N} bits = {to_uint}, size = bits & 0x7fff;
  uint{N} normal = (size << 13) + 0x38000000;
  uint{N} tiny = as_uint{N}(as_float{N}(size | 0x3f000000) - .5f);
  size = size < 0x400 ? tiny : size < 0x7c00 ? normal : normal | 0x7f800000;
  return as_float{N}(size | (bits & 0x8000) << 16);
}}
#define our_vload_half{N}(i, p) ({{ \\
  ushort{N} got; __builtin_memcpy(&got, (p) + (i) * {width}, 2 * {width}); from_half{N}(got); }})
""",
    "vstore_half": """static ushort{N} __attribute__((overloadable)) to_half(float{N} a) {{
  uint{N} size = as_uint{N}(a) & 0x7fffffff, tiny = as_uint{N}(as_float{N}(size) + .5f) & 0x7ff;
  uint{N} normal = (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
  uint{N} beyond = size > 0x7f800000 ? (uint{N})(0x7e00) : (uint{N})(0x7c00);
  uint{N} bits = size < 0x38800000 ? tiny : size < 0x47800000 ? normal : beyond;
  bits |= as_uint{N}(a) >> 16 & 0x8000;
  return {to_ushort};
}}
static ushort{N} __attribute__((overloadable, noinline)) to_half(double{N} a) {{
  ushort{N} bits;
  vstore_half{N}(a, 0, (half *)&bits);
  return bits;
}}
#define our_vstore_half{N}(a, i, p) ({{ \\
  ushort{N} put = to_half(a); __builtin_memcpy((p) + (i) * {width}, &put, 2 * {width}); }})
""",
}
_CALL = re.compile(r"\b(sin|cos|tanh?|exp|erf|fmod|pow|v(?:load|store)(?:_half|(?=4|8|16)))(\d*)\(")


def corrected(source: str) -> str:
    """Return `source` with our version of each of those functions defined, and called instead."""
    used = sorted(set(_CALL.findall(source)))
    definitions = [_access(name, n) if name in _ACCESS else _overloads(name) for name, n in used]
    return "".join(definitions) + _CALL.sub(r"our_\1\2(", source)


def _access(name: str, lanes: str) -> str:
    cast = "__builtin_convertvector({1}, {0})" if lanes else "({0}){1}"
    return _ACCESS[name].format(
        N=lanes,
        width=lanes or 1,
        to_uint=cast.format(f"uint{lanes}", "half_bits"),
        to_ushort=cast.format(f"ushort{lanes}", "bits"),
    )


def _overloads(name: str) -> str:
    operands, text = "ab" if name in _BY_LANE else "a", ""
    for scalar, width in itertools.product(("float", "double"), (1, 2, 3, 4, 8, 16)):
        kind = vector(scalar, width)
        header = f"our_{name}({', '.join(f'{kind} {x}' for x in operands)})"
        body = _body(name, operands, scalar, width)
        text += f"static {kind} __attribute__((overloadable)) {header} {{ {body} }}\n"
    return text


def _body(name: str, operands: str, scalar: str, width: int) -> str:
    if scalar == "float" and name in _FROM_EXPONENTIAL:
        before, after = _FROM_EXPONENTIAL[name]
        text = f"\n  #pragma OPENCL FP_CONTRACT ON\n  {before}{_EXPONENTIAL}  {after}\n"
        return text.format(F=vector("float", width), U=vector("uint", width))
    result = f"{name}({', '.join(operands)})"
    if width > 1 and scalar == "float" and name in _NEAR_ZERO:
        result = f"fabs(a) < 0x1p-7f ? {_NEAR_ZERO[name]} : {result}"
    if width > 1 and scalar == "double" and name in _BY_LANE:
        lanes = (f"{name}(a.s{i:x}, b.s{i:x})" for i in range(width))
        result = f"({vector(scalar, width)})({', '.join(lanes)})"
    return f"return {result};"
