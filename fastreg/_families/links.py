"""Link functions, η = g(μ). Each has a compiled inverse of the same name in `compiled/links.py`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.special import expit, log_expit, log_softmax, logit, softmax

from fastreg._typing import Floats


class Mean(NamedTuple):
    value: Floats  # μ
    complement: Floats  # 1 − μ, without cancellation
    slope: Floats  # dμ/dη


@dataclass(frozen=True)
class Link(ABC):
    name: ClassVar[str]
    ratio: ClassVar[str] = "exp(estimate)"  # what the exponential of a coefficient is called

    @abstractmethod
    def __call__(self, mean: Floats) -> Floats: ...

    @abstractmethod
    def mean(self, eta: Floats) -> Floats: ...

    @abstractmethod
    def inverse(self, eta: Floats) -> Mean: ...

    @abstractmethod
    def slope_change(self, eta: Floats, mean: Mean, step: Floats) -> Floats:
        """μ″ times a step in η. `mean` is the inverse at η."""

    def probabilities(self, eta: Floats) -> Floats:
        """Of each class, shape (n_rows, n_classes). η has a row for each class but the first."""
        mean, complement, _ = self.inverse(eta[0])
        return np.column_stack([complement, mean])

    def log_probabilities(self, eta: Floats) -> Floats:
        return np.log(self.probabilities(eta))


class IdentityLink(Link):
    name = "identity"

    def __call__(self, mean: Floats) -> Floats:
        return mean

    def mean(self, eta: Floats) -> Floats:
        return eta

    def inverse(self, eta: Floats) -> Mean:
        return Mean(eta, 1 - eta, np.ones(eta.shape))

    def slope_change(self, eta: Floats, mean: Mean, step: Floats) -> Floats:
        return np.zeros(eta.shape)


class LogLink(Link):
    name, ratio = "log", "rate ratio"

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
    name, ratio = "logit", "odds ratio"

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


class SoftmaxLink(Link):
    """The log odds of each later class against the first.

    η has a row for each later class, μ one for each class, and the slope an axis for both.
    """

    name, ratio = "softmax", "odds ratio"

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


def with_first_class(eta: Floats) -> Floats:
    return np.vstack([np.zeros(eta.shape[1]), eta])
