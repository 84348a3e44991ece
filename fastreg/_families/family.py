"""A distribution and a link together, which give each row a loss in its linear predictor."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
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
    observed: bool = False  # whether a pass's Hessian is the observed information

    @classmethod
    def named(cls, distribution: str, link: str, parameter: float = 0.0) -> Family:
        kind, chosen = kinds_of(Distribution)[distribution], kinds_of(Link)[link]()
        # Gaussian noise may carry y beyond the link's range, but a count of 3 is no probability.
        within = chosen if kind.means[0] == 0 and kind.means[1] > chosen.means[1] else None
        return cls(kind(parameter or kind.parameter, not chosen.has_units, within), chosen)

    def with_parameter(self, parameter: float) -> Family:
        return replace(self, distribution=replace(self.distribution, parameter=parameter))

    @cached_property
    def name(self) -> str:
        """Families of one name share their compiled code."""
        return f"{self.distribution.code_name}_{self.link.name}"

    @property
    def is_linear(self) -> bool:
        """Whether the loss is half the squared error of η, so that one Newton step minimises it."""
        return self.name == LINEAR.name

    @property
    def is_canonical(self) -> bool:
        return self.link.name == self.distribution.canonical_link

    @property
    def is_convex(self) -> bool:
        """Whether every row's observed information is positive."""
        return self.is_canonical or self.link.name in self.distribution.convex_links

    @cached_property
    def eta_range(self) -> tuple[float, float]:
        """Where the mean is valid."""
        link, (low, high) = self.link, self.distribution.means
        if link.has_units and low == 0:
            ends = np.sort(link(np.array([low, high])))
            return float(ends[0]), float(ends[1])
        return link.least_eta, 0.0 if high < link.means[1] else math.inf

    @property
    def is_bounded(self) -> bool:
        """Whether some η give no valid mean. The loss is NaN there."""
        return self.eta_range != (-math.inf, math.inf)

    def can_fit(self, mean: float) -> bool:
        """Whether a finite η in range gives this mean."""
        ranges = self.link.means, self.distribution.means
        is_pole = mean == 0 and not self.link.is_increasing
        return all(low < mean < high for low, high in ranges) and not is_pole

    def start(self, total: Floats, trials: float, half_row: float) -> tuple[Floats, float]:
        """The η that fits the mean of y, and the rows' summed curvature there.

        `total` is the sum of y, or of each class. Half a row keeps η finite. Where η has y's units,
        the curvature is that in the mean's relative change, so that a step's size has none.
        """
        eta = self.link(self.distribution.typical_mean(total, trials, half_row))
        mean, complement, slope = self.link.inverse(eta[:, None])
        variance = self.distribution.variance(mean, complement)
        if self.link.has_units and not self.is_linear:
            slope = np.minimum(mean, complement) if self.distribution.has_classes else mean
        # With several classes: half their summed variances, which for two is the binomial's.
        curvature = variance.sum() / 2 if len(total) > 1 else (slope / variance * slope).sum()
        return eta, trials * float(curvature)

    def constant_loss(self, total: Floats, trials: float, *, fitted: bool) -> float:
        """The summed loss where every row has the mean of y, or else η = 0.

        The totals suffice where the loss is linear in y: unless it is half the deviance.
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
