"""The log odds of E σ(η) for η ~ N(mean, variance), in closed form or by quadrature."""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.special import expit, log_ndtr

from fastreg._kernels.outputs import probit
from fastreg._typing import Floats

_WIDE = 1.5  # the standard deviation past which the sigmoid is the sharper of the two curves
_HERMITE_NODES = 32
_LOGISTIC_NODES = np.arange(-56, 33) * 0.75


def quadrature(mean: Floats, variance: Floats) -> Floats:
    """The rarer outcome's probability keeps its relative accuracy, however small it is."""
    # As σ(η) = e^η σ(−η), a far tail is e^(μ + v/2) times the integral at −μ − v.
    centre = -abs(mean)
    far = centre < -variance / 2
    log_rarer = np.where(far, centre + variance / 2, 0.0)
    centre = np.where(far, -centre - variance, centre)
    deviation = np.sqrt(variance)
    wide = deviation > _WIDE
    for rows, rule in ((~wide, _over_the_gaussian), (wide, _over_the_logistic)):
        if rows.any():
            log_rarer[rows] += rule(centre[rows], deviation[rows])
    return np.asarray(np.sign(mean) * abs(np.log1p(-np.exp(log_rarer)) - log_rarer))


@cache
def _hermite() -> tuple[Floats, Floats]:
    nodes, weights = np.polynomial.hermite_e.hermegauss(_HERMITE_NODES)
    return nodes, weights / weights.sum()


def _over_the_gaussian(mean: Floats, deviation: Floats) -> Floats:
    """In place, and by `exp`, which unlike `expit` works in vectors."""
    total, term = np.zeros(len(mean)), np.empty(len(mean))
    for node, weight in zip(*_hermite(), strict=True):
        np.multiply(deviation, -node, out=term)
        term -= mean
        np.exp(term, out=term)  # the mean is at least −deviation² / 2, so this cannot overflow
        term += 1
        total += np.divide(weight, term, out=term)
    return np.log(total)


def _over_the_logistic(mean: Floats, deviation: Floats) -> Floats:
    """By parts, the integral is E Φ((mean − L) / deviation) for a logistic L: a trapezoid sum."""
    density = expit(_LOGISTIC_NODES) * expit(-_LOGISTIC_NODES)
    total = np.full(len(mean), -np.inf)
    for node, log_weight in zip(_LOGISTIC_NODES, np.log(density / density.sum()), strict=True):
        np.logaddexp(total, log_weight + log_ndtr((mean - node) / deviation), out=total)
    return total


AVERAGES: dict[str, Callable[[Floats, Floats], Floats]] = {
    "probit": probit,
    "quadrature": quadrature,
}
