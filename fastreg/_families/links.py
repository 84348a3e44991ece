"""Link functions, η = g(μ). Each has a compiled inverse of the same name in `compiled/links.py`."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.special import expit, log_expit, log_softmax, logit, ndtr, ndtri, softmax

from fastreg._typing import Floats


class Mean(NamedTuple):
    value: Floats  # μ
    complement: Floats  # 1 − μ, without cancellation
    slope: Floats  # dμ/dη


@dataclass(frozen=True)
class Link(ABC):
    name: ClassVar[str]
    ratio: ClassVar[str] = "exp(estimate)"  # what the exponential of a coefficient is called
    means: ClassVar[tuple[float, float]] = -math.inf, math.inf  # those that it can reach
    least_eta: ClassVar[float] = -math.inf
    has_units: ClassVar[bool] = False  # whether η is a power of μ, and so scales with y
    is_increasing: ClassVar[bool] = True

    @abstractmethod
    def __call__(self, mean: Floats) -> Floats: ...

    @abstractmethod
    def mean(self, eta: Floats) -> Floats: ...

    @abstractmethod
    def inverse(self, eta: Floats) -> Mean: ...

    @abstractmethod
    def slope_change(self, eta: Floats, mean: Mean, step: Floats) -> Floats:
        """μ″ times a step in η. `mean` is the inverse at η."""

    def limits(self, ends: Floats) -> Floats:
        """Intervals for μ from those for η, both of shape (n_rows, 2)."""
        return self.mean(ends)

    def probabilities(self, eta: Floats) -> Floats:
        """Of each class, shape (n_rows, n_classes). η has a row for each class but the first."""
        mean, complement, _ = self.inverse(eta[0])
        return np.column_stack([complement, mean])

    def log_probabilities(self, eta: Floats) -> Floats:
        return np.log(self.probabilities(eta))


class IdentityLink(Link):
    name, has_units = "identity", True

    def __call__(self, mean: Floats) -> Floats:
        return mean

    def mean(self, eta: Floats) -> Floats:
        return eta

    def inverse(self, eta: Floats) -> Mean:
        return Mean(eta, 1 - eta, np.ones(eta.shape))

    def slope_change(self, eta: Floats, mean: Mean, step: Floats) -> Floats:
        return np.zeros(eta.shape)


class LogLink(Link):
    name, ratio, means = "log", "rate ratio", (0.0, math.inf)

    def __call__(self, mean: Floats) -> Floats:
        return np.log(mean)

    def mean(self, eta: Floats) -> Floats:
        return np.exp(eta)

    def inverse(self, eta: Floats) -> Mean:
        mean = np.exp(eta)
        return Mean(mean, -np.expm1(eta), mean)

    def slope_change(self, eta: Floats, mean: Mean, step: Floats) -> Floats:
        return mean.slope * step


class LogitLink(Link):
    name, ratio, means = "logit", "odds ratio", (0.0, 1.0)

    def __call__(self, mean: Floats) -> Floats:
        return np.asarray(logit(mean))

    def mean(self, eta: Floats) -> Floats:
        return np.asarray(expit(eta))

    def inverse(self, eta: Floats) -> Mean:
        mean, complement = expit(eta), expit(-eta)
        return Mean(mean, complement, mean * complement)

    def slope_change(self, eta: Floats, mean: Mean, step: Floats) -> Floats:
        return mean.slope * (mean.complement - mean.value) * step

    def probabilities(self, eta: Floats) -> Floats:
        return np.column_stack([expit(-eta[0]), expit(eta[0])])

    def log_probabilities(self, eta: Floats) -> Floats:
        return np.column_stack([log_expit(-eta[0]), log_expit(eta[0])])


class ProbitLink(Link):
    name, means = "probit", (0.0, 1.0)

    def __call__(self, mean: Floats) -> Floats:
        return np.asarray(ndtri(mean))

    def mean(self, eta: Floats) -> Floats:
        return np.asarray(ndtr(eta))

    def inverse(self, eta: Floats) -> Mean:
        return Mean(ndtr(eta), ndtr(-eta), np.exp(-eta * eta / 2) / math.sqrt(2 * math.pi))

    def slope_change(self, eta: Floats, mean: Mean, step: Floats) -> Floats:
        return -eta * mean.slope * step


class CloglogLink(Link):
    """η is the logarithm of the cumulative hazard, −log(1 − μ)."""

    name, ratio, means = "cloglog", "hazard ratio", (0.0, 1.0)

    def __call__(self, mean: Floats) -> Floats:
        return np.log(-np.log1p(-mean))

    def mean(self, eta: Floats) -> Floats:
        return -np.expm1(-bounded_exp(eta))

    def inverse(self, eta: Floats) -> Mean:
        hazard = bounded_exp(eta)
        survival = np.exp(-hazard)
        return Mean(-np.expm1(-hazard), survival, hazard * survival)

    def slope_change(self, eta: Floats, mean: Mean, step: Floats) -> Floats:
        return mean.slope * (1 - bounded_exp(eta)) * step


class InverseLink(Link):
    name, has_units, is_increasing = "inverse", True, False

    def __call__(self, mean: Floats) -> Floats:
        return self.mean(mean)

    def mean(self, eta: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return 1 / eta

    def inverse(self, eta: Floats) -> Mean:
        mean = self.mean(eta)
        return Mean(mean, 1 - mean, -mean * mean)

    def slope_change(self, eta: Floats, mean: Mean, step: Floats) -> Floats:
        return -2 * mean.value * mean.slope * step

    def limits(self, ends: Floats) -> Floats:
        """An interval that holds the pole at η = 0 is unbounded on the estimate's side of it."""
        beyond = ends * ends.sum(axis=1, keepdims=True) < 0
        return self.mean(np.where(beyond, np.copysign(0.0, -ends), ends))[:, ::-1]


class SqrtLink(Link):
    """A fit keeps η above zero. Below, as at the end of an interval, the mean stays at zero."""

    name, has_units, means, least_eta = "sqrt", True, (0.0, math.inf), 0.0

    def __call__(self, mean: Floats) -> Floats:
        return np.sqrt(mean)

    def mean(self, eta: Floats) -> Floats:
        return np.square(np.maximum(eta, 0.0))

    def inverse(self, eta: Floats) -> Mean:
        mean = self.mean(eta)
        return Mean(mean, 1 - mean, 2 * np.maximum(eta, 0.0))

    def slope_change(self, eta: Floats, mean: Mean, step: Floats) -> Floats:
        return np.where(eta < 0, 0.0, 2.0) * step


class SoftmaxLink(Link):
    """The log odds of each later class against the first.

    η has a row for each later class, μ one for each class, and the slope an axis for both.
    """

    name, ratio, means = "softmax", "odds ratio", (0.0, 1.0)

    def __call__(self, mean: Floats) -> Floats:
        return np.asarray(np.log(mean[1:] / mean[0]))

    def mean(self, eta: Floats) -> Floats:
        return np.asarray(softmax(with_first_class(eta), axis=0))

    def inverse(self, eta: Floats) -> Mean:
        mean = self.mean(eta)
        return Mean(mean, 1 - mean, mean[:, None] * (np.eye(len(mean))[:, 1:, None] - mean[1:]))

    def slope_change(self, eta: Floats, mean: Mean, step: Floats) -> Floats:
        # The derivative of p_c (s_c − s̄), where the first class has s = 0.
        centred = with_first_class(step) - (mean.value[1:] * step).sum(axis=0)
        change = (mean.slope[1:] * step).sum(axis=1)
        return np.asarray(mean.slope * centred[:, None] - mean.value[:, None] * change)

    def probabilities(self, eta: Floats) -> Floats:
        return self.mean(eta).T

    def log_probabilities(self, eta: Floats) -> Floats:
        return np.asarray(log_softmax(with_first_class(eta), axis=0)).T


def bounded_exp(x: Floats) -> Floats:
    return np.exp(np.minimum(x, 709.0))


def with_first_class(eta: Floats) -> Floats:
    return np.vstack([np.zeros(eta.shape[1]), eta])
