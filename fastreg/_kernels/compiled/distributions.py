"""Each distribution's loss of one row, V(μ) and V′(μ). See `_families/`.

The loss is NaN where μ is out of range.
"""

import math

from fastreg._kernels.compiled.elementary import exp, log, xlogy
from fastreg._kernels.compiled.jit import in_order
from fastreg._kernels.compiled.special import exprel, logrel

Terms = tuple[float, float, float]


@in_order
def gaussian(y: float, trials: float, mean: float, complement: float, _: float) -> Terms:
    return (y - mean) * (y - mean) / 2, 1.0, 0.0


@in_order
def binomial(y: float, trials: float, mean: float, complement: float, _: float) -> Terms:
    loss, variance = -xlogy(y, mean) - xlogy(trials - y, complement), mean * complement
    return loss if variance >= 0 else math.nan, variance, complement - mean


@in_order
def poisson(y: float, trials: float, mean: float, complement: float, _: float) -> Terms:
    return trials * mean - xlogy(y, mean) if mean >= 0 else math.nan, mean, 1.0


@in_order
def relative_loss(ratio: float, power: float) -> float:
    logarithm, is_low = log(ratio), power < 1.5
    inner, outer = (1 - power, 2 - power) if is_low else (2 - power, 1 - power)
    box_cox = logarithm * exprel(inner * logarithm)
    loss = ((ratio if is_low else 1.0) * box_cox - (ratio - 1)) * (1 / outer)
    return (1 / (2 - power) if power < 2 else math.inf) if ratio == 0 else loss


@in_order
def tweedie(y: float, trials: float, mean: float, complement: float, power: float) -> Terms:
    lower_power = exp((power - 1) * log(mean))
    loss = mean / lower_power * relative_loss(0.0 if y == 0 else y / mean, power)
    return loss if mean >= 0 else math.nan, mean * lower_power, power * lower_power


@in_order
def negative_binomial(
    y: float, trials: float, mean: float, complement: float, theta: float
) -> Terms:
    of_y, of_mean = 1 + y * (1 / theta), 1 + mean * (1 / theta)
    ratio, share = of_y / of_mean, y / mean
    first = 0.0 if y == 0 else share / of_y * logrel(share / ratio)
    loss = (y - mean) * (first - logrel(ratio) / of_mean)
    return loss if mean >= 0 else math.nan, mean * of_mean, 2 * of_mean - 1


# The location-scale distributions of mixtures, as `LocationScale.standard` defines them.


@in_order
def standard_gaussian(z: float, _: float) -> tuple[float, float]:
    return 0.5 * z * z, 1.0


@in_order
def standard_student_t(z: float, df: float) -> tuple[float, float]:
    spread = 1 + z * z / df
    # `log` would turn an infinity or NaN into a number.
    return (df + 1) / 2 * (log(spread) if spread < math.inf else spread), (1 + 1 / df) / spread
