"""Each row's weighted loss, with its first and expected second derivatives in η.

Any distribution and link are composed by `composed`; the other functions are faster or more
accurate forms of common pairs. With several outputs, the second derivative has a row for each
pair a ≥ b, in the order of `numpy.tril_indices`. For a family that is `observed`, it is the
observed one.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import erfcx, exprel

from fastreg._families import Family
from fastreg._families.deviances import relative_loss
from fastreg._families.links import bounded_exp
from fastreg._typing import Floats

RowDerivatives = tuple[Floats, Floats, Floats]


def composed(
    family: Family, eta: Floats, y: Floats, weights: Floats, trials: Floats
) -> RowDerivatives:
    link, distribution, (low, high) = family.link, family.distribution, family.eta_range
    mean, complement, slope = inverse = link.inverse(eta)
    loss = distribution.loss(y, trials, mean, complement)
    loss = np.where((low <= eta) & (eta <= high), loss, np.nan)
    variance = distribution.variance(mean, complement)
    variance = np.where(variance == 0, np.inf, variance)  # it underflows with μ′ in a far tail
    ratio = slope / variance
    error = np.where(mean < complement, trials * mean - y, trials - y - trials * complement)
    curvature = trials * slope * ratio
    if family.observed:
        second = link.slope_change(eta, inverse, np.ones(1))
        change = second / variance - ratio * (ratio * distribution.variance_slope(mean, complement))
        curvature = curvature + error * change
    return _weighted(weights, trials, loss, error * ratio, curvature)


def _weighted(weights: Floats, trials: Floats, *parts: Floats) -> RowDerivatives:
    """A row without weight or trials may lie outside the link's range."""
    loss, slope, curvature = np.where(weights * trials == 0, 0.0, weights * np.array(parts))
    return loss, slope, curvature


def tweedie_log(
    family: Family, eta: Floats, y: Floats, weights: Floats, trials: Floats
) -> RowDerivatives:
    power = family.distribution.parameter
    ratio, scale = y * bounded_exp(-eta), bounded_exp((2 - power) * eta)
    curvature = scale * ((2 - power) + (power - 1) * ratio) if family.observed else scale
    loss = scale * relative_loss(ratio, power)
    return _weighted(weights, trials, loss, scale * (1 - ratio), curvature)


def probit(
    family: Family, eta: Floats, y: Floats, weights: Floats, trials: Floats
) -> RowDerivatives:
    # The smaller probability is the density times Mills' ratio, whose logarithm never underflows.
    x, positive = np.abs(eta), eta >= 0
    mills = math.sqrt(math.pi / 2) * erfcx(x / math.sqrt(2))
    log_density = -(x * x + math.log(2 * math.pi)) / 2
    density = np.exp(log_density)
    against, along = np.where(positive, trials - y, y), np.where(positive, y, trials - y)
    loss = -against * (log_density + np.log(mills)) - along * np.log1p(-density * mills)
    steep, gentle = 1 / mills, density / (1 - density * mills)  # the slopes of both logarithms
    slope = np.where(positive, 1.0, -1.0) * (against * steep - along * gentle)
    if family.observed:
        curvature = against * steep * np.maximum(steep - x, 0) + along * gentle * (gentle + x)
    else:
        curvature = trials * steep * gentle
    return _weighted(weights, trials, loss, slope, curvature)


def cloglog(
    family: Family, eta: Floats, y: Floats, weights: Floats, trials: Floats
) -> RowDerivatives:
    hazard = bounded_exp(eta)
    survival, share = np.exp(-hazard), exprel(-hazard)  # the mean is that share of the hazard
    log_mean = np.where(hazard < 1, eta + np.log(share), np.log1p(-survival))
    gain, of_failures = survival / share, (trials - y) * hazard
    if family.observed:
        curvature = of_failures + y * gain * np.maximum(hazard + gain - 1, 0)
    else:
        curvature = trials * (hazard * gain)
    loss, slope = of_failures - y * log_mean, of_failures - y * gain
    return _weighted(weights, trials, loss, slope, curvature)


def linear(eta: Floats, y: Floats, weights: Floats, trials: Floats) -> RowDerivatives:
    error = eta - y
    slope = weights * error
    return slope * error / 2, slope, weights[None]


def logistic(eta: Floats, y: Floats, weights: Floats, trials: Floats) -> RowDerivatives:
    # Both probabilities come from the smaller odds, so that neither is rounded against 1.
    odds = np.exp(-np.abs(eta))
    larger = 1 / (1 + odds)
    smaller = odds * larger
    trials, successes = weights * trials, weights * y
    against = np.where(eta >= 0, trials - successes, -successes)
    slope = against - np.copysign(smaller, eta + 0.0) * trials
    return trials * np.log1p(odds) + against * eta, slope, trials * larger * smaller


def poisson(eta: Floats, y: Floats, weights: Floats, trials: Floats) -> RowDerivatives:
    mean, count = weights * np.exp(np.minimum(eta, 709.0)), weights * y
    return mean - count * eta, mean - count, mean


def multinomial(eta: Floats, y: Floats, weights: Floats, trials: Floats) -> RowDerivatives:
    top = np.maximum(eta.max(axis=0), 0.0)
    baseline, odds = np.exp(-top), np.exp(eta - top)
    total = baseline + odds.sum(axis=0)
    probability = odds / total
    observed = y == np.arange(1, len(eta) + 1)[:, None]
    loss = np.log(total) + top - (observed * eta).sum(axis=0)
    # Where a probability is above ½, one less it is the sum of the others, which does not cancel.
    is_minor = probability <= 0.5
    others = np.where(is_minor, 1 - probability, baseline / total + (is_minor * probability).sum(0))
    a, b = np.tril_indices(len(eta))
    curvature = probability[a] * np.where((a == b)[:, None], others[b], -probability[b])
    slope = np.where(observed, -others, probability)
    return weights * loss, weights * slope, weights * curvature


def row_slopes(family: Family, eta: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Under a canonical link, the means of the outputs, and the unweighted slopes: means less y."""
    means = family.link.mean(eta)[-len(eta) :]
    return means, means - (y if len(eta) == 1 else y == np.arange(1, len(eta) + 1)[:, None])


FUSED = {
    "gaussian_identity": linear,
    "binomial_logit": logistic,
    "poisson_log": poisson,
    "multinomial_softmax": multinomial,
}
FUSED_NON_CANONICAL = {
    "tweedie_log": tweedie_log,
    "binomial_probit": probit,
    "binomial_cloglog": cloglog,
}


def row_function(family: Family) -> Callable[[Floats, Floats, Floats, Floats], RowDerivatives]:
    return FUSED.get(family.name) or partial(FUSED_NON_CANONICAL.get(family.name, composed), family)
