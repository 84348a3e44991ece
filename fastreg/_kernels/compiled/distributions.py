"""Each distribution's loss of one row, and its variance V(μ). See `_families/distributions.py`."""

import math

from fastreg._kernels.compiled.elementary import log, xlogy
from fastreg._kernels.compiled.jit import in_order


@in_order
def gaussian(
    y: float, trials: float, mean: float, complement: float, _: float
) -> tuple[float, float]:
    return (y - mean) * (y - mean) / 2, 1.0


@in_order
def binomial(
    y: float, trials: float, mean: float, complement: float, _: float
) -> tuple[float, float]:
    return -xlogy(y, mean) - xlogy(trials - y, complement), mean * complement


@in_order
def poisson(
    y: float, trials: float, mean: float, complement: float, _: float
) -> tuple[float, float]:
    return trials * mean - xlogy(y, mean), mean


# The location-scale distributions of mixtures, as `LocationScale.standard` defines them.


@in_order
def standard_gaussian(z: float, _: float) -> tuple[float, float]:
    return 0.5 * z * z, 1.0


@in_order
def standard_student_t(z: float, df: float) -> tuple[float, float]:
    spread = 1 + z * z / df
    # `log` would turn an infinity or NaN into a number.
    return (df + 1) / 2 * (log(spread) if spread < math.inf else spread), (1 + 1 / df) / spread
