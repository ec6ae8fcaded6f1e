"""Our replacements for those of PoCL's mathematical functions that are wrong or slow.

- Vector sin, cos and tan of float32 are wrong below 2^-7 if another lane of the vector is huge.
- Vector fmod and pow of float64 are wrong when a step overflows, and fmod may then never return.
- The other functions here take at least twice as long as ours, whose errors are within 4 ε.
"""

from __future__ import annotations

import itertools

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
    # erfc |a| is t exp(fitted - a²). The rounding error of a² would be magnified, so a is cut into
    # a part with an exact square and a rest. A result that is sure to be 0 is not computed.
    "erfc": (
        """{F} s = fabs(a) > 10.2f ? ({F})(0) : fabs(a), t = 2.f / (2.f + s), u = -s / (2.f + s);
  {F} high = as_{F}(as_{U}(s) & 0xfffff000);
  {F} fitted = .913937870f + u * (.616053527f + u * .14321609f);
  fitted = .242287721f + u * (.160583267f + u * (.498325446f + u * fitted));
  fitted = u * (1.25676641f + u * (-.302856413f + u * (-.155244464f + u * fitted)));
  {F} x = fitted - (s - high) * (s + high);""",
        """{F} e = t * (power * series + power) * our_exp(-high * high);
  e = fabs(a) > 10.2f ? ({F})(0) : e;
  return a < 0.f ? 2.f - e : e;""",
    ),
    "tanh": (
        "{F} x = fabs(a) > 10.f ? ({F})(20) : 2.f * fabs(a);",
        "{F} e = power * series + (power - 1.f);\n  return copysign(e / (e + 2.f), a);",
    ),
}

# With a = n π/2 + r, where π/2 is the sum of three floats, these are the series of sin r and cos r.
_QUARTERS = """{F} rounded = a * M_2_PI_F + 0x1.8p23f, n = rounded - 0x1.8p23f;
  {F} r = a - n * 0x1.921fb6p0f - n * -0x1.777a5cp-25f - n * -0x1.ee59dap-50f, s = r * r;
  {F} sine = 1.f / 120 + s * (-1.f / 5040 + s * (1.f / 362880));
  {F} cosine = -1.f / 720 + s * (1.f / 40320 - s * (1.f / 3628800));
  sine = r * (1.f + s * (-1.f / 6 + s * sine));
  cosine = 1.f + s * (-.5f + s * (1.f / 24 + s * cosine));
  {I} is_usual = fabs(a) < 0x1p15f;
  {U} q = as_{U}(rounded)"""
_SINE = "{F} usual = as_{F}(as_{U}((q & 1) != 0 ? cosine : sine) ^ q >> 1 << 31);"
# These serve the usual operands of float32, and need fused multiply-adds. Each sets `usual`, and
# `is_usual` for the lanes in which that is right. The driver's function serves the other lanes.
_USUALLY = {
    "sin": f"{_QUARTERS};\n  {_SINE}",
    "cos": f"{_QUARTERS} + 1;\n  {_SINE}",
    "tan": _QUARTERS
    + """;
  {F} usual = ((q & 1) != 0 ? -cosine : sine) / ((q & 1) != 0 ? sine : cosine);""",
    # The rounded quotient is right or one too large, and either remainder is exact.
    "fmod": """{F} size = fabs(a), step = fabs(b), quotient = size / step;
  {I} is_usual = (quotient < 0x1p23f) & (step < INFINITY);
  {F} whole = (quotient + 0x1p23f) - 0x1p23f, rest = size - whole * step;
  {F} usual = copysign(rest < 0.f ? rest + step : rest, a);""",
    # In float64, a = 2^e m with m near 1, and log m is a series in (m - 1) / (m + 1).
    "pow": """#define AS __builtin_convertvector
  {I} e = as_{I}(as_{U}(a) - 0x3f3504f3) >> 23;
  {D} m = AS(as_{F}(as_{U}(a) - (as_{U}(e) << 23)), {D}), z = (m - 1) / (m + 1), s = z * z;
  z *= 1 + s * (1. / 3 + s * (1. / 5 + s * (1. / 7 + s * (1. / 9 + s * (1. / 11 + s * .0769)))));
  {D} y = AS(b, {D}) * (AS(e, {D}) + z * (2 * M_LOG2E));
  {F} near = AS(y, {F}), rounded = near + 0x1.8p23f;
  {F} r = AS((y - AS(rounded - 0x1.8p23f, {D})) * M_LN2, {F});
  {F} tail = 1.f / 24 + r * (1.f / 120 + r * (1.f / 720 + r * (1.f / 5040)));
  {F} usual = 1.f + (r + r * r * (.5f + r * (1.f / 6 + r * tail)));
  usual *= as_{F}((as_{U}(rounded) + 127) << 23);
  {I} is_usual = (a >= FLT_MIN) & (a < INFINITY) & (fabs(near) < 125.f);""",
}
_WITH_USUAL = """
#if defined(__FMA__) && __has_builtin(__builtin_reduce_max)
  #pragma OPENCL FP_CONTRACT ON
  {code}
  if (__builtin_reduce_max(is_usual) < 0) return usual;
  return is_usual ? usual : {driver};
#else
  return {driver};
#endif
"""
_ROUNDINGS = {"floor": "floor", "ceil": "ceil", "rint": "roundeven"}
_ROUNDING = """
#if defined(__SSE4_1__) && __has_builtin(__builtin_elementwise_{builtin})
  return __builtin_elementwise_{builtin}(a);
#else
  return {driver};
#endif
"""

NAMES = (*_FROM_EXPONENTIAL, *_USUALLY, *_ROUNDINGS)
"""The functions that are replaced. One may call those before it."""


def overloads(name: str) -> str:
    """Return the C that defines `our_` + `name` for every type of float."""
    operands, text = "ab" if name in _BY_LANE else "a", ""
    for scalar, width in itertools.product(("float", "double"), (1, 2, 3, 4, 8, 16)):
        kind = vector(scalar, width)
        header = f"our_{name}({', '.join(f'{kind} {x}' for x in operands)})"
        body = _body(name, operands, scalar, width)
        text += f"static {kind} __attribute__((overloadable)) {header} {{ {body} }}\n"
    return text


def _body(name: str, operands: str, scalar: str, width: int) -> str:
    types = {kind[0].upper(): vector(kind, width) for kind in ("float", "double", "int", "uint")}
    if scalar == "float" and name in _FROM_EXPONENTIAL:
        before, after = _FROM_EXPONENTIAL[name]
        text = f"\n  #pragma OPENCL FP_CONTRACT ON\n  {before}{_EXPONENTIAL}  {after}\n"
        return text.format_map(types)
    result = f"{name}({', '.join(operands)})"
    if width > 1 and scalar == "float" and name in _NEAR_ZERO:
        result = f"fabs(a) < 0x1p-7f ? {_NEAR_ZERO[name]} : {result}"
    if width > 1 and scalar == "double" and name in _BY_LANE:
        lanes = (f"{name}(a.s{i:x}, b.s{i:x})" for i in range(width))
        result = f"({vector(scalar, width)})({', '.join(lanes)})"
    if width > 1 and scalar == "float" and name in _USUALLY:
        return _WITH_USUAL.format(code=_USUALLY[name].format_map(types), driver=f"({result})")
    if name in _ROUNDINGS:
        return _ROUNDING.format(builtin=_ROUNDINGS[name], driver=result)
    return f"return {result};"
