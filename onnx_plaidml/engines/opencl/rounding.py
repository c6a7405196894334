"""OpenCL C that takes back the freedom that drivers have in rounding.

A driver may fuse any multiplication with an addition, and its float32 division and square root may
be 3 units off. The first makes `a*a - a*a` negative, and the second moves a rounded coordinate or a
quantised value by a whole step.
"""

from collections.abc import Callable

NO_CONTRACTION = "#pragma OPENCL FP_CONTRACT OFF"

MULTIPLY_ADD = (
    "#if defined(FP_FAST_FMAF) || defined(__NV_CL_C_VERSION)\n#define MULTIPLY_ADD fma\n"
    "#else\n#define MULTIPLY_ADD mad\n#endif"
)
"""Where the hardware lacks fma, it is emulated at a small fraction of the speed of mad."""

CONTRACTED = "\n  #pragma OPENCL FP_CONTRACT ON\n  return a * b + c;\n"
"""The body of a multiply-add that calls no built-in function."""

Convert = Callable[[str, str], str]
"""Spells a conversion to a scalar type, in each lane."""


def division(lanes: str, rough: Callable[[str, str], str], convert: Convert) -> str:
    """The body of a correctly rounded `a / b`, given a `rough` one that is up to 30 units off.

    The significands are divided as integers, whose remainder is exact without fma. It is small, so
    its terms may wrap. Zeros, infinities, NaN and subnormal numbers are left to `rough`.
    """
    whole, bits, real = (name + lanes for name in ("int", "uint", "float"))
    rest = f"as_{whole}((as_{bits}(n) << 23) - as_{bits}(q) * as_{bits}(d))"
    return f"""
  const {whole} x = as_{whole}(a), y = as_{whole}(b), ex = x >> 23 & 255, ey = y >> 23 & 255;
  const {whole} m = (x & 0x7fffff) | 0x800000, d = (y & 0x7fffff) | 0x800000;
  const {whole} n = m < d ? 2 * m : m, e = m < d ? ex - ey + 126 : ex - ey + 127;
  const {real} inverse = {rough(f"({real})(1.0f)", convert("d", "float"))};
  {whole} q = {convert(f"{convert('n', 'float')} * inverse * 8388608.0f", "int")};
  q += {convert(f"{convert(rest, 'float')} * inverse + 64.0f", "int")} - 64;
  q = 2 * {rest} > d ? q + 1 : q;
  const {bits} exact = (as_{bits}(x ^ y) & 0x80000000u) | ((as_{bits}(e - 1) << 23) + as_{bits}(q));
  return {_is_normal("ex")} & {_is_normal("ey")} & {_is_normal("e")}
      ? as_{real}(exact) : {rough("a", "b")};
"""


def square_root(lanes: str, rough: Callable[[str], str], convert: Convert) -> str:
    """The body of a correctly rounded `sqrt(a)`, in the manner of `division`."""
    whole, bits, real = (name + lanes for name in ("int", "uint", "float"))
    rest = f"as_{whole}((as_{bits}(n) << 23) - as_{bits}(q) * as_{bits}(q))"
    return f"""
  const {whole} x = as_{whole}(a), e = x >> 23, m = (x & 0x7fffff) | 0x800000;
  const {whole} n = (e & 1) != 0 ? m : 2 * m;
  const {real} root = {rough(f"{convert('n', 'float')} * 8388608.0f")};
  {whole} q = {convert("root", "int")};
  q += {convert(f"{convert(rest, 'float')} * 0.5f / root + 64.0f", "int")} - 64;
  q = {rest} > q ? q + 1 : q;
  const {bits} exact = (as_{bits}((e + 125) >> 1) << 23) + as_{bits}(q);
  return {_is_normal("e")} ? as_{real}(exact) : {rough("a")};
"""


def _is_normal(exponent: str) -> str:
    return f"({exponent} > 0) & ({exponent} < 255)"
