"""One row's loss, slope, and expected and observed curvatures, under any distribution and link.

`_composed` serves every pair. The others are faster, or keep their digits in far tails.
"""

import math
from collections.abc import Callable

from fastreg._families import Family
from fastreg._kernels.compiled import distributions, links
from fastreg._kernels.compiled.elementary import exp, log
from fastreg._kernels.compiled.jit import bind, in_order
from fastreg._kernels.compiled.special import (
    exprel,
    log_normal_density,
    logrel,
    mills_ratio,
    vanishing_exp,
)

Terms = tuple[float, float, float, float]

# Bound for each family.
inverse_link, link_second = links.identity, links.identity_second
distribution = distributions.gaussian


def _composed(eta: float, y: float, trials: float, parameter: float) -> Terms:
    mean, complement, slope = inverse_link(eta)
    second = link_second(eta, mean, complement, slope)
    loss, variance, variance_slope = distribution(y, trials, mean, complement, parameter)
    error = trials * mean - y if mean < complement else (trials - y) - trials * complement
    variance = variance if variance else math.inf  # it underflows with μ′ in a far tail
    ratio = slope / variance
    expected = trials * slope * ratio
    observed = expected + error * (second / variance - ratio * (ratio * variance_slope))
    return math.nan if math.isnan(second) else loss, error * ratio, expected, observed


@in_order
def tweedie_log(eta: float, y: float, trials: float, power: float) -> Terms:
    ratio, scale = y * exp(-eta), exp((2 - power) * eta)
    loss = scale * distributions.relative_loss(ratio, power)
    return loss, scale * (1 - ratio), scale, scale * ((2 - power) + (power - 1) * ratio)


@in_order
def probit(eta: float, y: float, trials: float, _: float) -> Terms:
    x, positive = abs(eta), eta >= 0
    mills, log_density = mills_ratio(x), log_normal_density(x)
    density = vanishing_exp(log_density)
    tail = density * mills
    against, along = trials - y if positive else y, y if positive else trials - y
    loss = along * tail * logrel(1 - tail) - against * (log_density + log(mills))
    steep, gentle = 1 / mills, density / (1 - tail)
    slope = against * steep - along * gentle
    observed = against * steep * max(steep - x, 0.0) + along * gentle * (gentle + x)
    return loss, slope if positive else -slope, trials * steep * gentle, observed


@in_order
def cloglog(eta: float, y: float, trials: float, _: float) -> Terms:
    hazard = exp(eta)
    survival, share = vanishing_exp(-hazard), exprel(-hazard)
    # One logarithm serves both forms: of the share, or of one less the survival.
    logarithm = logrel(share if hazard < 1 else 1 - survival)
    log_mean = eta + (share - 1) * logarithm if hazard < 1 else -survival * logarithm
    gain, of_failures = survival / share, (trials - y) * hazard
    observed = of_failures + y * gain * max(hazard + gain - 1, 0.0)
    return of_failures - y * log_mean, of_failures - y * gain, trials * (hazard * gain), observed


FUSED = {"tweedie_log": tweedie_log, "binomial_probit": probit, "binomial_cloglog": cloglog}


def pair_function(family: Family) -> Callable[[float, float, float, float], Terms]:
    if family.name in FUSED:
        return FUSED[family.name]
    callees = {
        "inverse_link": getattr(links, family.link.name),
        "link_second": getattr(links, f"{family.link.name}_second"),
        "distribution": getattr(distributions, family.distribution.code_name),
    }
    return in_order(bind(_composed, **callees))
