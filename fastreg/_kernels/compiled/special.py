"""Special functions that vectorise, built on `elementary.py`."""

import math

from fastreg._kernels.compiled.elementary import exp, log
from fastreg._kernels.compiled.jit import in_order

_EXPREL = tuple(1 / math.factorial(power) for power in range(15, 0, -1))
# Chebyshev's interpolant of (x + 5) times Mills' ratio, in (x − 5) / (x + 5), from the top power.
_MILLS = (
    -3.5573872689803867e-10, -1.9658975117262993e-09, 3.314020668482012e-09,
    2.3233082810126316e-08, -1.7716963082651302e-08, -1.6895078588786814e-07,
    9.714014063729512e-08, 1.0865133209531299e-06, -8.364769829555506e-07,
    -6.940506858753588e-06, 9.975019887056722e-06, 4.1812674011026156e-05,
    -0.00012473575030704642, -0.00014883252059344195, 0.0013658591836822514,
    -0.001999962068763271, -0.007503282824110726, 0.05212550242204108,
    -0.17325473408686237, 0.4136447157321585, -0.7859110755465564,
    1.2415470615738775, -1.66786659518896, 1.9280810471531575,
)  # fmt: skip
_MILLS_HIGH, _MILLS_LOW = _MILLS[:12], _MILLS[12:]  # LLVM unrolls only short loops
_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


@in_order
def vanishing_exp(x: float) -> float:
    """e^x, which unlike `exp` underflows to zero."""
    return 0.0 if x < -708.0 else exp(x)


@in_order
def exprel(x: float) -> float:
    """(e^x − 1) / x, which is 1 at 0."""
    series = 0.0
    for coefficient in _EXPREL:
        series = series * x + coefficient
    return series if abs(x) < 0.5 else (exp(x) - 1) / x


@in_order
def logrel(x: float) -> float:
    """log(x) / (x − 1), which is 1 at 1, for a positive normal number."""
    return 1.0 if x == 1 else log(x) / (x - 1)


@in_order
def log_normal_density(x: float) -> float:
    return -0.5 * x * x - _LOG_ROOT_TWO_PI


@in_order
def mills_ratio(x: float) -> float:
    """The normal distribution's upper tail over its density, for x ≥ 0, to a few ulps."""
    inverse = 1 / (x + 5)
    t, series = (x - 5) * inverse, 0.0
    for coefficient in _MILLS_HIGH:
        series = series * t + coefficient
    for coefficient in _MILLS_LOW:
        series = series * t + coefficient
    return series * inverse
