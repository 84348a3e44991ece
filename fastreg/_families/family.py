"""A distribution and a link together, which give each row a loss in its linear predictor."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastreg._families.distributions import Binomial, Distribution, Gaussian, Multinomial, Poisson
from fastreg._families.links import IdentityLink, Link, LogitLink, LogLink, SoftmaxLink
from fastreg._typing import Floats


@dataclass(frozen=True)
class Family:
    distribution: Distribution
    link: Link

    @classmethod
    def named(cls, distribution: str, link: str, parameter: float = 0.0) -> Family:
        return cls(kinds_of(Distribution)[distribution](parameter), kinds_of(Link)[link]())

    @cached_property
    def name(self) -> str:
        """Families of one name share their compiled code."""
        return f"{self.distribution.name}_{self.link.name}"

    @property
    def is_linear(self) -> bool:
        """Whether the loss is half the squared error of η, so that one Newton step minimises it."""
        return self.name == LINEAR.name

    def start(self, total: Floats, trials: float, half_row: float) -> tuple[Floats, float]:
        """The η that fits the mean of y, and the rows' summed curvature there.

        `total` is the sum of y, or of each class. Half a row keeps η finite.
        """
        eta = self.link(self.distribution.typical_mean(total, trials, half_row))
        mean, complement, slope = self.link.inverse(eta[:, None])
        variance = self.distribution.variance(mean, complement)
        # With several classes: half their summed variances, which for two is the binomial's.
        curvature = variance.sum() / 2 if len(total) > 1 else (slope / variance * slope).sum()
        return eta, trials * float(curvature)

    def constant_loss(self, total: Floats, trials: float, *, fitted: bool) -> float:
        """The summed loss where every row has the mean of y, or else η = 0.

        In an exponential family the loss is linear in y, so the totals suffice.
        """
        mean, complement = total[:, None] / trials, (trials - total[:, None]) / trials
        if not fitted:
            mean, complement, _ = self.link.inverse(np.zeros((max(len(total) - 1, 1), 1)))
        return float(
            self.distribution.loss(total[:, None], np.array(trials), mean, complement).sum()
        )


def kinds_of(base: Any) -> dict[str, Any]:
    """The classes below `base`, by name."""
    kinds = {base.name: base} if hasattr(base, "name") else {}
    for below in base.__subclasses__():
        kinds |= kinds_of(below)
    return kinds


LINEAR = Family(Gaussian(), IdentityLink())
LOGISTIC = Family(Binomial(), LogitLink())
MULTINOMIAL = Family(Multinomial(), SoftmaxLink())
POISSON = Family(Poisson(), LogLink())
