"""Distributions whose loss is half their deviance.

That loss is zero where μ fits y, whatever y's units or the parameter. So it has no large terms to
cancel, and the rows' totals stay valid when the parameter changes.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import exprel

from fastreg._families.distributions import Distribution, Poisson, normal_log_likelihood
from fastreg._families.special import gamma_remainder, logrel
from fastreg._typing import Array, Floats, Mask


class Normal(Distribution):
    """Gaussian y under a link other than the identity. Unlike least squares, it needs y's total."""

    name, shares_code_of, means = "normal", "gaussian", (-math.inf, math.inf)
    has_dispersion = loss_is_half_deviance = True

    def variance(self, mean: Floats, complement: Floats) -> Floats:
        return np.ones(mean.shape)

    def variance_slope(self, mean: Floats, complement: Floats) -> Floats:
        return np.zeros(mean.shape)

    def loss(self, y: Floats, trials: Floats, mean: Floats, complement: Floats) -> Floats:
        return np.square(y - mean) / 2

    def constants(self, y: Array, trials: Array | None) -> tuple[Floats, Floats]:
        return np.zeros(len(y)), np.zeros(len(y))

    def dispersion_terms(self, deviance: float, count: float) -> float:
        return normal_log_likelihood(deviance, count)

    def outside(self, y: Array, trials: Array | None) -> dict[str, Mask]:
        return {}

    def typical_mean(self, total: Floats, trials: float, half_row: float) -> Floats:
        return total / trials


class Tweedie(Distribution):
    """The variance is μ to the power of the parameter, which is at least 1."""

    name, shares_code_of = "tweedie", "tweedie"
    has_dispersion = loss_is_half_deviance = True

    @property
    def canonical_link(self) -> str | None:
        return {1.0: "log", 2.0: "inverse"}.get(self.parameter)

    @property
    def convex_links(self) -> tuple[str, ...]:
        return ("log",) if self.parameter <= 2 else ()

    def variance(self, mean: Floats, complement: Floats) -> Floats:
        return np.power(mean, self.parameter)

    def variance_slope(self, mean: Floats, complement: Floats) -> Floats:
        return self.parameter * np.power(mean, self.parameter - 1)

    def loss(self, y: Floats, trials: Floats, mean: Floats, complement: Floats) -> Floats:
        power = self.parameter
        return np.power(mean, 2 - power) * relative_loss(np.where(y == 0, 0.0, y / mean), power)

    def constants(self, y: Array, trials: Array | None) -> tuple[Floats, Floats]:
        return np.zeros(len(y)), np.zeros(len(y))

    def outside(self, y: Array, trials: Array | None) -> dict[str, Mask]:
        if self.parameter < 2:
            return super().outside(y, trials)
        remedy = 'for zeros, use family="tweedie" with a power between 1 and 2'
        return {f"be above 0 ({remedy})": y <= 0}


@dataclass(frozen=True)
class Gamma(Tweedie):
    parameter: float = 2.0

    name = "gamma"

    def constants(self, y: Array, trials: Array | None) -> tuple[Floats, Floats]:
        return -np.log(y, dtype=np.float64), np.zeros(len(y))

    def dispersion_terms(self, deviance: float, count: float) -> float:
        if not deviance:
            return math.inf
        return -count * (float(gamma_remainder(np.array(count / deviance))) + 0.5)


@dataclass(frozen=True)
class InverseGaussian(Tweedie):
    parameter: float = 3.0

    name = "inverse_gaussian"

    def constants(self, y: Array, trials: Array | None) -> tuple[Floats, Floats]:
        return -1.5 * np.log(y, dtype=np.float64), np.zeros(len(y))

    def dispersion_terms(self, deviance: float, count: float) -> float:
        return normal_log_likelihood(deviance, count)


class NegativeBinomial(Distribution):
    """The variance is μ + μ² / θ. The parameter is θ, and where it is infinite y is Poisson."""

    name, convex_links, loss_is_half_deviance = "negative_binomial", ("log",), True

    def variance(self, mean: Floats, complement: Floats) -> Floats:
        return mean * (1 + mean / self.parameter)

    def variance_slope(self, mean: Floats, complement: Floats) -> Floats:
        return 1 + 2 * mean / self.parameter

    def loss(self, y: Floats, trials: Floats, mean: Floats, complement: Floats) -> Floats:
        # y log(y / (μ r)) − θ log r, where r = (y + θ) / (μ + θ), in terms that stay small.
        of_y, of_mean = 1 + y / self.parameter, 1 + mean / self.parameter
        ratio, share = of_y / of_mean, np.where(y == 0, 0.0, y / mean)
        first = share / of_y * logrel(np.where(y == 0, 1.0, share / ratio))
        return (y - mean) * (first - logrel(ratio) / of_mean)

    def constants(self, y: Array, trials: Array | None) -> tuple[Floats, Floats]:
        saturated, theta = np.add(*Poisson().constants(y, None)), np.array(self.parameter)
        if math.isfinite(theta):
            saturated += gamma_remainder(y.astype(np.float64) + theta) - gamma_remainder(theta)
        return saturated, np.zeros(len(y))


def relative_loss(ratio: Floats, power: float) -> Floats:
    """Half the Tweedie deviance of y = `ratio` at μ = 1.

    Each of its two forms divides by one of 2 − p and 1 − p, and has the other inside `exprel`.
    """
    logarithm = np.log(np.where(ratio == 0, 1.0, ratio))
    if power < 1.5:
        loss = (ratio * logarithm * exprel((1 - power) * logarithm) - (ratio - 1)) / (2 - power)
    else:
        loss = (logarithm * exprel((2 - power) * logarithm) - (ratio - 1)) / (1 - power)
    return np.where(ratio == 0, 1 / (2 - power) if power < 2 else math.inf, loss)
