"""The C functions that kernels call where OpenCL's own operator would trap or be inexact.

Each is a template that serves scalars and vectors. `T` is the type of the operands, and `I` and `U`
are the signed and unsigned integer types of the same size.
"""

from __future__ import annotations

# The hardware may trap on x / 0 and on MIN / -1, so neither division is ever made.
DIVIDE_SIGNED = """{T} divide_{T}({T} a, {T} b) {{
  {T} zero = 0, minus_one = -1;
  {T} quotient = a / (((b == zero) | (b == minus_one)) ? ({T})(1) : b);
  return b == zero ? zero : b == minus_one ? as_{T}(-as_{U}(a)) : quotient;
}}"""

DIVIDE_UNSIGNED = """{T} divide_{T}({T} a, {T} b) {{
  return b == ({T})(0) ? ({T})(0) : a / max(b, ({T})(1));
}}"""

INTEGER_POWER = """{T} power_{T}({T} a, {T} b) {{
  {U} result = 1, base = as_{U}(a), bits = as_{U}(b);
  for (int i = 0; i < 8 * sizeof({scalar}); i++, base *= base, bits >>= 1)
    result = (bits & ({U})(1)) == ({U})(1) ? result * base : result;
  return b < ({T})(0) ? ({T})(0) : as_{T}(result);
}}"""

# A scaled number is a long. Its upper half is an exponent, and its lower half is a float32 whose
# size is from 0.5 to 1, unless that is 0 or not finite. The exponents of products may wrap, which
# does no harm: a whole product that fits in a float32 still comes out right. A driver's `frexp` and
# `ldexp` have branches, which keep a GPU from having many reads under way.
SCALED = """long{lanes} scaled_{width}(float{lanes} mantissa, int{lanes} exponent) {{
  return convert_long{lanes}(exponent) << 32 | convert_long{lanes}(as_uint{lanes}(mantissa));
}}
long{lanes} to_scaled_{width}(float{lanes} a) {{
  int{lanes} is_tiny = fabs(a) < FLT_MIN, bits = as_int{lanes}(is_tiny ? a * 0x1p24f : a);
  int{lanes} exponent = (bits >> 23 & 255) - (is_tiny ? (int{lanes})(150) : 126);
  float{lanes} mantissa = as_float{lanes}((bits & ~0x7f800000) | 0x3f000000);
  return scaled_{width}(((a != 0) & (fabs(a) < INFINITY)) ? mantissa : a, exponent);
}}
float{lanes} mantissa_{width}(long{lanes} a) {{ return as_float{lanes}(convert_uint{lanes}(a)); }}
int{lanes} exponent_{width}(long{lanes} a) {{ return convert_int{lanes}(a >> 32); }}
float{lanes} from_scaled_{width}(long{lanes} a) {{
  int{lanes} most = 250, biased = clamp(exponent_{width}(a), -most, most) + 254, one = biased >> 1;
  return mantissa_{width}(a) * as_float{lanes}(one << 23) * as_float{lanes}((biased - one) << 23);
}}
long{lanes} mul_scaled_{width}(long{lanes} a, long{lanes} b) {{
  float{lanes} product = mantissa_{width}(a) * mantissa_{width}(b);
  uint{lanes} sum = as_uint{lanes}(exponent_{width}(a)) + as_uint{lanes}(exponent_{width}(b));
  int{lanes} is_small = fabs(product) < .5f;
  sum = is_small ? sum - 1 : sum;
  return scaled_{width}(is_small ? 2 * product : product, as_int{lanes}(sum));
}}"""
SCALED_ONE = 0x3F800000

# In each lane, this multiplies the two 16-bit halves of `a` by those of `b`, and adds the products.
MULTIPLY_PAIRS = """{U} multiply_pairs(uint a, {U} b) {{
  typedef short halves __attribute__((vector_size(4 * {width})));
  halves left = __builtin_astype(({U})(a), halves), right = __builtin_astype(b, halves);
#if {width} == 16 && defined(__AVX512BW__)
  return as_{U}(__builtin_ia32_pmaddwd512(left, right));
#elif {width} == 8 && defined(__AVX2__)
  return as_{U}(__builtin_ia32_pmaddwd256(left, right));
#else
  {I} low = (as_int(a << 16) >> 16) * (as_{I}(b << 16) >> 16);
  return as_{U}(low + (as_int(a) >> 16) * (as_{I}(b) >> 16));
#endif
}}"""

ROUND_TO_HALF = """float{lanes} half_from_{T}({T} a) {{
  ushort bits[{width}];
  vstore_half{lanes}(a, 0, (half *)bits);
  return vload_half{lanes}(0, (half *)bits);
}}"""

ROUND_TO_BFLOAT16 = "{T} bfloat16_from_{T}({T} a) {{ return as_{T}({bits} << 16); }}"

# OpenCL lets float32 division be 2.5 ulp off, so that floor(x / x) may be 0. This function rounds
# correctly with only `fma`, `frexp` and `ldexp`, which every driver must compute exactly.
#
# It divides the mantissas, so that no step overflows. `{driver}` is the driver's quotient of `a`
# and `b`. One Newton step leaves two candidates, and the one with the smaller remainder is right.
# Scaling to a subnormal rounds once more. If that meets a false tie, the other candidate breaks it.
EXACT_DIVIDE = """{T} divide_{T}({T} a, {T} b) {{
  {I} high, low;
  a = frexp(a, &high);
  b = frexp(b, &low);
  {T} rough = {driver};
  {T} first = fma(fma(-rough, b, a), 1.f / b, rough), rest = fma(-first, b, a);
  {T} second = as_{T}(as_{U}(first) + (rest * a > 0.f ? ({U})(1) : ({U})(-1)));
  {I} is_second = fabs(fma(-second, b, a)) < fabs(rest), exponent = high - low;
  {T} best = is_second ? second : first, other = is_second ? first : second;
  {T} scaled = ldexp(best, exponent);
  {T} half_steps = ldexp(fabs(ldexp(scaled, -exponent) - best), exponent + 150);
  scaled = ((half_steps == 1.f) & (rest != 0.f)) ? ldexp(other, exponent) : scaled;
  return ((fabs(rough) > .25f) & (fabs(rough) < 4.f)) ? scaled : rough;
}}"""

# Likewise for the square root, which may be 3 ulp off. After the Newton step, Tuckerman's test
# decides: r is the rounded root of a if r * below < a <= r * above, for the two neighbours of r.
EXACT_ROOT = """{T} root_{T}({T} a) {{
  {I} exponent;
  a = frexp(a, &exponent);
  a = (exponent & 1) != 0 ? a + a : a;
  {T} rough = {driver};
  {T} r = fma(fma(-rough, rough, a), .5f / rough, rough);
  {T} below = as_{T}(as_{U}(r) - 1u), above = as_{T}(as_{U}(r) + 1u);
  r = fma(-r, above, a) > 0.f ? above : fma(-r, below, a) <= 0.f ? below : r;
  return ((a > 0.f) & (a < 4.f)) ? ldexp(r, exponent >> 1) : rough;
}}"""
