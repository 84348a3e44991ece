"""Distributions of y. Each names a compiled function in `compiled/distributions.py`.

A row's log-likelihood is its constant less its loss, and its deviance is twice the sum of its loss
and its saturated log-likelihood. y is a total over the row's trials, of which most rows have one.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from scipy.special import gammaln, xlogy

from fastreg._families.links import Link
from fastreg._typing import Array, Floats, Mask

_LOG_FACTORIALS = gammaln(np.arange(1.0, 1025.0))
_X_LOG_X = xlogy(np.arange(1024.0), np.arange(1024.0))
_LARGEST_RATE = 1e18  # counts are 64-bit integers


@dataclass(frozen=True)
class Distribution(ABC):
    parameter: float = 0.0  # such as the degrees of freedom of Student's t
    # What a link asks of the rows: that the offset is a logarithm, and that it can reach every y.
    has_log_offset: bool = field(default=True, compare=False)
    within: Link | None = field(default=None, compare=False)

    name: ClassVar[str]
    shares_code_of: ClassVar[str | None] = None  # a distribution with the same loss and variance
    means: ClassVar[tuple[float, float]] = 0.0, math.inf
    # If so, the saturated term is zero, and the loss is not linear in y.
    loss_is_half_deviance: ClassVar[bool] = False
    has_dispersion: ClassVar[bool] = False  # whether it is estimated; otherwise it is 1
    has_classes: ClassVar[bool] = False  # whether the means are probabilities
    largest_variance: ClassVar[float] = math.inf

    @property
    def code_name(self) -> str:
        return self.shares_code_of or self.name

    @property
    def canonical_link(self) -> str | None:
        """The link under which the observed information is the expected one."""
        return None

    @property
    def convex_links(self) -> tuple[str, ...]:
        """Other links under which every row's observed information is positive."""
        return ()

    @abstractmethod
    def variance(self, mean: Floats, complement: Floats) -> Floats:
        """V(μ): the variance of one trial at a dispersion of 1."""

    @abstractmethod
    def variance_slope(self, mean: Floats, complement: Floats) -> Floats:
        """V′(μ)."""

    @abstractmethod
    def loss(self, y: Floats, trials: Floats, mean: Floats, complement: Floats) -> Floats:
        """Minus the log-likelihood at a dispersion of 1, without the terms that lack μ."""

    @abstractmethod
    def constants(self, y: Array, trials: Array | None) -> tuple[Floats, Floats]:
        """Each row's terms that lack μ, and minus its loss where μ fits y exactly."""

    def draw(self, rng: np.random.Generator, mean: Floats, trials: Array, sigma: Floats) -> Array:
        """A y for each mean. Only the distributions of mixtures have this."""
        raise NotImplementedError

    def dispersion_terms(self, deviance: float, count: float) -> float:
        """The log-likelihood less its constants, at a dispersion of the deviance over `count`.

        NaN where the model says only what the variance is.
        """
        return math.nan

    def outside(self, y: Array, trials: Array | None) -> dict[str, Mask]:
        """Each rule of the support, as in "y must ...", with the rows that break it."""
        return {"not be negative": y < 0}

    def beyond_link(self, y: Array) -> dict[str, Mask]:
        """The same for the link's range, if y must lie within it."""
        if (link := self.within) is None:
            return {}
        low, high = link.means
        rule = "lie between 0 and 1" if high == 1 else "not be negative"
        return {f"{rule} for the {link.name} link to reach it": (y < low) | (y > high)}

    def typical_mean(self, total: Floats, trials: float, half_row: float) -> Floats:
        """The mean of y, moved by half a row's weight if it would lie on the support's edge."""
        return np.where(total > 0, total, half_row) / trials


class Poisson(Distribution):
    name, canonical_link = "poisson", "log"

    def variance(self, mean: Floats, complement: Floats) -> Floats:
        return mean

    def variance_slope(self, mean: Floats, complement: Floats) -> Floats:
        return np.ones(mean.shape)

    def loss(self, y: Floats, trials: Floats, mean: Floats, complement: Floats) -> Floats:
        return np.asarray(trials * mean - xlogy(y, mean))

    def constants(self, y: Array, trials: Array | None) -> tuple[Floats, Floats]:
        log_factorial, y_log_y = _count_terms(y)
        return -log_factorial, y_log_y - y

    def draw(self, rng: np.random.Generator, mean: Floats, trials: Array, sigma: Floats) -> Array:
        if (mean > _LARGEST_RATE).any():
            raise ValueError(f"A rate of {mean.max():.3g} is too large to draw a count from.")
        return np.asarray(rng.poisson(mean))


class QuasiPoisson(Poisson):
    name, shares_code_of, has_dispersion = "quasipoisson", "poisson", True


class Binomial(Distribution):
    name, has_classes, largest_variance, means = "binomial", True, 0.25, (0.0, 1.0)
    canonical_link, convex_links = "logit", ("probit", "cloglog")

    def variance(self, mean: Floats, complement: Floats) -> Floats:
        return mean * complement

    def variance_slope(self, mean: Floats, complement: Floats) -> Floats:
        return complement - mean

    def loss(self, y: Floats, trials: Floats, mean: Floats, complement: Floats) -> Floats:
        return np.asarray(-xlogy(y, mean) - xlogy(trials - y, complement))

    def constants(self, y: Array, trials: Array | None) -> tuple[Floats, Floats]:
        trials = np.ones(len(y)) if trials is None else trials
        failures = np.subtract(trials, y, dtype=np.float64)
        of_trials, of_successes, of_failures = map(_count_terms, (trials, y, failures))
        log_choices = of_trials[0] - of_successes[0] - of_failures[0]
        return log_choices, of_successes[1] + of_failures[1] - of_trials[1]

    def draw(self, rng: np.random.Generator, mean: Floats, trials: Array, sigma: Floats) -> Array:
        return np.asarray(rng.binomial(trials.astype(np.int64), mean))

    def outside(self, y: Array, trials: Array | None) -> dict[str, Mask]:
        most = "trials (1 each, as none were given)" if trials is None else "trials"
        too_many = y > (1 if trials is None else trials)
        return super().outside(y, trials) | {f"not exceed {most}": too_many}

    def typical_mean(self, total: Floats, trials: float, half_row: float) -> Floats:
        return (total + half_row) / (trials + 2 * half_row)


class QuasiBinomial(Binomial):
    name, shares_code_of, has_dispersion = "quasibinomial", "binomial", True


class Multinomial(Binomial):
    """y has a row for each class, which is binomial against the others."""

    name, canonical_link = "multinomial", "softmax"

    def loss(self, y: Floats, trials: Floats, mean: Floats, complement: Floats) -> Floats:
        return np.asarray(-xlogy(y, mean).sum(axis=0))

    def typical_mean(self, total: Floats, trials: float, half_row: float) -> Floats:
        return (total + half_row) / (trials + len(total) * half_row)


class LocationScale(Distribution):
    """y = μ + σ z, for a standard variable z that can take any value."""

    has_dispersion, largest_variance, means = True, 1.0, (-math.inf, math.inf)

    @property
    @abstractmethod
    def log_peak(self) -> float:
        """The log density of z at zero."""

    @abstractmethod
    def standard(self, z: Floats) -> tuple[Floats, Floats | float]:
        """How far the log density of z is below its peak, and the precision that EM gives z."""

    @property
    def precision_variance(self) -> float:
        """The variance of that precision over its squared mean, if it is a hidden variable."""
        return 0.0

    def variance(self, mean: Floats, complement: Floats) -> Floats:
        return np.ones(mean.shape)

    def variance_slope(self, mean: Floats, complement: Floats) -> Floats:
        return np.zeros(mean.shape)

    def loss(self, y: Floats, trials: Floats, mean: Floats, complement: Floats) -> Floats:
        return self.standard(y - mean)[0]

    def constants(self, y: Array, trials: Array | None) -> tuple[Floats, Floats]:
        return np.zeros(len(y)), np.zeros(len(y))

    def outside(self, y: Array, trials: Array | None) -> dict[str, Mask]:
        return {}


class Gaussian(LocationScale):
    name, log_peak = "gaussian", -math.log(2 * math.pi) / 2
    canonical_link = "identity"

    def dispersion_terms(self, deviance: float, count: float) -> float:
        return normal_log_likelihood(deviance, count)

    def standard(self, z: Floats) -> tuple[Floats, Floats | float]:
        return z * z / 2, 1.0

    def draw(self, rng: np.random.Generator, mean: Floats, trials: Array, sigma: Floats) -> Array:
        return mean + sigma * rng.standard_normal(len(mean))


class StudentT(LocationScale):
    """For mixtures. Its parameter is the degrees of freedom."""

    name = "student_t"

    @property
    def log_peak(self) -> float:
        df = self.parameter
        return math.lgamma((df + 1) / 2) - math.lgamma(df / 2) - math.log(df * math.pi) / 2

    @property
    def precision_variance(self) -> float:
        return 2 / (self.parameter + 1)

    def standard(self, z: Floats) -> tuple[Floats, Floats | float]:
        df = self.parameter
        ratio = z * z / df
        return (df + 1) / 2 * np.log1p(ratio), (1 + 1 / df) / (1 + ratio)

    def draw(self, rng: np.random.Generator, mean: Floats, trials: Array, sigma: Floats) -> Array:
        return mean + sigma * rng.standard_t(self.parameter, len(mean))


def normal_log_likelihood(squares: float, count: float) -> float:
    """At its maximum over the variance."""
    return -count * (math.log(2 * math.pi * squares / count) + 1) / 2 if squares else math.inf


def _count_terms(counts: Array) -> tuple[Floats, Floats]:
    """The terms log x! and x·log x. Small whole numbers, the usual case, are looked up."""
    if counts.max() < len(_LOG_FACTORIALS):
        whole = counts.astype(np.intp)
        if counts.dtype.kind != "f" or (whole == counts).all():
            return _LOG_FACTORIALS.take(whole), _X_LOG_X.take(whole)
    values = counts.astype(np.float64)
    return gammaln(values + 1), xlogy(values, values)
