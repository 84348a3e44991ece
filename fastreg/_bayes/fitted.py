"""A fitted posterior with a full covariance."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.linalg import lapack
from scipy.special import chdtri

from fastreg._bayes.laplace import Posterior
from fastreg._bayes.prior import NewLevelPrior, Prior
from fastreg._data import Block, Layout
from fastreg._families import LINEAR, LOGISTIC
from fastreg._fit import Fit
from fastreg._kernels.terms import load
from fastreg._typing import Floats

_TERMS_PER_ROW = 8


@dataclass(frozen=True)
class Noise:
    """The posterior of a linear model's noise variance: `squares` over a χ² variable."""

    squares: float
    weight: float  # of the rows, as far as they are not forgotten
    stated_df: float  # that weight, less one for an intercept with a flat prior

    @property
    def is_known(self) -> bool:
        """Until y has varied, the posterior is improper."""
        return self.squares > 0 and self.stated_df > 0

    @property
    def df(self) -> float:
        """Forgetting can leave a small fraction of a row, whose draws would overflow."""
        return max(self.stated_df, 1.0)

    @property
    def variance(self) -> float:
        """What multiplies the coefficients' covariance, to give the scale of their Student's t."""
        return self.squares / self.df if self.is_known else math.inf

    def deviations_at(self, quantiles: Floats) -> Floats:
        """Draws of σ from uniform ones. While it is unknown, any scale ranks arms alike."""
        if not self.is_known:
            return np.ones(quantiles.shape)
        return np.asarray(np.sqrt(self.squares / chdtri(self.df, quantiles)))


@dataclass(frozen=True, eq=False, kw_only=True)
class BayesianFit(Fit):
    """A linear model's variances are in units of its noise variance."""

    posterior: Posterior
    prior: Prior
    new_level_prior: NewLevelPrior
    noise: Noise | None = None

    has_frequency_weights = True

    @classmethod
    def of(
        cls,
        parameters: dict[str, Any],
        layout: Layout,
        posterior: Posterior,
        prior: Prior,
        new_levels: NewLevelPrior,
        noise: Noise | None = None,
    ) -> Self:
        """Linear if it has `noise`, and otherwise logistic."""
        estimate, family = posterior.estimate, LINEAR if noise else LOGISTIC
        shared = parameters, layout, family, estimate.basis, estimate.coef
        return cls(
            *shared, posterior=posterior, prior=prior, new_level_prior=new_levels, noise=noise
        )

    @property
    def df(self) -> float:
        return self.noise.df if self.noise else math.inf

    def prior_precision(self) -> Floats:
        return self.prior.precision

    def raw_variances(self) -> Floats:
        return self.basis.variances_to_raw(self.covariance())

    def covariance(self) -> Floats:
        """Of the working coefficients."""
        return self.posterior.covariance

    def variances_of(self, rows: Floats) -> Floats:
        """Of linear functions of the working coefficients."""
        upper = self.posterior.estimate.factor.upper
        return np.asarray(np.square(lapack.dtrtrs(upper, rows.T, trans=1)[0]).sum(axis=0))

    def matrix_for(self, n_rows: int) -> Floats | None:
        """The covariance; but between small updates, it costs more than a few `row_variances`."""
        is_few = self.posterior.of_few_rows and n_rows * _TERMS_PER_ROW <= self.basis.size
        return None if is_few else self.covariance()

    def row_variances(self, block: Block) -> Floats:
        return self.variances_of(load(block, self.basis).toarray())
