"""Each row's weighted loss, with its first and expected second derivatives in η.

Any distribution and link are composed by `composed`; the other functions are faster or more
accurate forms of common pairs. With several outputs, the second derivative has a row for each
pair a ≥ b, in the order of `numpy.tril_indices`.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from fastreg._families import Family
from fastreg._typing import Floats

RowDerivatives = tuple[Floats, Floats, Floats]


def composed(
    family: Family, eta: Floats, y: Floats, weights: Floats, trials: Floats
) -> RowDerivatives:
    mean, complement, slope = family.link.inverse(eta)
    loss = family.distribution.loss(y, trials, mean, complement)
    variance = family.distribution.variance(mean, complement)
    ratio = slope / np.where(variance == 0, np.inf, variance)  # both underflow in a far tail
    error = np.where(mean < complement, trials * mean - y, trials - y - trials * complement)
    # A row of weight zero may lie outside the link's range.
    parts = np.where(weights == 0, 0.0, weights * [loss, error * ratio, trials * slope * ratio])
    return parts[0], parts[1], parts[2]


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


def row_function(family: Family) -> Callable[[Floats, Floats, Floats, Floats], RowDerivatives]:
    return FUSED.get(family.name) or partial(composed, family)
