"""Our replacements for those of PoCL's built-in functions that are wrong or slow.

- Loads and stores of float16 assume that the whole vector is aligned, and may crash if it is not.
  They also branch for each lane, so that a few in a row can take minutes to compile.
- Other vector loads and stores go element by element. That is slow to compile, and for bytes it is
  slow to run too.
- `pocl_maths` has the mathematical functions.
"""

from __future__ import annotations

import re

from tensorspan_opencl.runtime import pocl_maths

_ACCESS = {
    "vload": """#define our_vload{N}(i, p) ({{ \\
  __typeof__(vload{N}(0, p)) got; __builtin_memcpy(&got, (p) + (i) * {width}, sizeof got); got; }})
""",
    "vstore": """#define our_vstore{N}(a, i, p) ({{ \\
  __typeof__(vload{N}(0, p)) put = a; __builtin_memcpy((p) + (i) * {width}, &put, sizeof put); }})
""",
    # To convert a denormal float16, we put its bits at the low end of 0.5, and subtract 0.5.
    "vload_half": """static float{N} from_half{N}(ushort{N} half_bits) {{
{at_once}  uint{N} bits = {to_uint}, size = bits & 0x7fff;
  uint{N} normal = (size << 13) + 0x38000000;
  uint{N} tiny = as_uint{N}(as_float{N}(size | 0x3f000000) - .5f);
  size = size < 0x400 ? tiny : size < 0x7c00 ? normal : normal | 0x7f800000;
  return as_float{N}(size | (bits & 0x8000) << 16);
}}
#define our_vload_half{N}(i, p) ({{ \\
  ushort{N} got; __builtin_memcpy(&got, (p) + (i) * {width}, 2 * {width}); from_half{N}(got); }})
""",
    "vstore_half": """static ushort{N} __attribute__((overloadable)) to_half(float{N} a) {{
{at_once}\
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
# Processors with F16C convert eight lanes in one instruction.
_EIGHT_HALVES = {
    "vload_half": "return __builtin_ia32_vcvtph2ps256(as_short8(half_bits));",
    "vstore_half": "return as_ushort8(__builtin_ia32_vcvtps2ph256(a, 0));",
}
_CALL = re.compile(rf"\b({'|'.join(pocl_maths.NAMES)}|v(?:load|store)(?:_half|(?=4|8|16)))(\d*)\(")


def corrected(source: str) -> str:
    """Return `source` with our version of each of those functions defined, and called instead."""
    used = sorted(set(_CALL.findall(source)))
    names = {name for name, _ in used}
    names |= {"exp"} if "erfc" in names else set()
    definitions = [pocl_maths.overloads(name) for name in pocl_maths.NAMES if name in names]
    definitions += (_access(name, lanes) for name, lanes in used if name in _ACCESS)
    return "".join(definitions) + _CALL.sub(r"our_\1\2(", source)


def _access(name: str, lanes: str) -> str:
    cast = "__builtin_convertvector({1}, {0})" if lanes else "({0}){1}"
    line = _EIGHT_HALVES.get(name) if lanes == "8" else None
    return _ACCESS[name].format(
        N=lanes,
        at_once=f"#ifdef __F16C__\n  {line}\n#endif\n" if line else "",
        width=lanes or 1,
        to_uint=cast.format(f"uint{lanes}", "half_bits"),
        to_ushort=cast.format(f"ushort{lanes}", "bits"),
    )
