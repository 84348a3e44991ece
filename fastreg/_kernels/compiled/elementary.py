"""`exp` and `log` as polynomials, because a call to the C library keeps a loop from vectorising."""

import math

import numpy as np

from fastreg._kernels.compiled.jit import in_order

# log 2 in two parts; the first has so few bits that its product with any exponent is exact.
_LOG2_HIGH = math.ldexp(round(math.ldexp(math.log(2), 32)), -32)
_LOG2_LOW = -4.2009150726810846e-11
_LOG2_E = 1 / math.log(2)
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the lowest bits
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_EXP = tuple(1 / math.factorial(power) for power in range(14))
_ATANH = tuple(2 / (2 * power + 1) for power in range(10, -1, -1))


@in_order
def exp(x: float) -> float:
    """e^x to about an ulp, for x clipped to [−708, 709]. NaN stays NaN."""
    x = -708.0 if x < -708.0 else x
    x = 709.0 if x > 709.0 else x
    rounded = x * _LOG2_E + _ROUNDER
    exponent = rounded - _ROUNDER
    r = x - exponent * _LOG2_HIGH - exponent * _LOG2_LOW
    # Even and odd powers apart: two short chains of dependent operations, not one long one.
    c, s = _EXP, r * r
    even = ((((c[12] * s + c[10]) * s + c[8]) * s + c[6]) * s + c[4]) * s + c[2]
    odd = ((((c[13] * s + c[11]) * s + c[9]) * s + c[7]) * s + c[5]) * s + c[3]
    power_of_two = np.int64((np.float64(rounded).view(np.int64) + 1023) << 52).view(np.float64)
    return (1.0 + (r + s * (even + r * odd))) * power_of_two


@in_order
def log(x: float) -> float:
    """The logarithm of a positive normal number, to about two ulps. Others give garbage."""
    # x = 2^k · m with m in [√½, √2), and log m = 2 atanh((m − 1) / (m + 1)).
    bits = np.float64(x).view(np.int64)
    k = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (k << 52)).view(np.float64)
    exponent = np.int64(k + _ROUNDER_BITS).view(np.float64) - _ROUNDER
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = 0.0
    for coefficient in _ATANH:
        series = series * (ratio * ratio) + coefficient
    return exponent * _LOG2_HIGH + (ratio * series + exponent * _LOG2_LOW)


@in_order
def xlogy(x: float, y: float) -> float:
    """x·log y as SciPy defines it: 0 where x is, and not finite where y has no logarithm."""
    logarithm = log(y) if 0 < y < math.inf else -math.inf if y == 0 else math.nan
    return 0.0 if x == 0 else x * logarithm
