"""A fitted model as a value: all that prediction, inference, updates and saving start from."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np

from fastreg._data import Basis, Layout, Schema, Totals, UsedTerms
from fastreg._families import Family
from fastreg._solvers.cholesky import Cholesky
from fastreg._solvers.least_squares import LeastSquares
from fastreg._solvers.null_space import NullSpace, RowCheck
from fastreg._solvers.objective import Estimate
from fastreg._term_table import TermTable
from fastreg._typing import Floats, Mask


@dataclass(frozen=True, eq=False)
class Fit:
    parameters: dict[str, Any]  # the estimator's, at the time of the fit
    layout: Layout
    family: Family
    basis: Basis
    coef: Floats  # working coefficients, with a row for each linear predictor
    null_space: NullSpace | None = None  # of an unpenalised fit with aliased columns
    warnings: tuple[str, ...] = ()  # as a summary repeats them

    @property
    def schema(self) -> Schema:
        return self.layout.schema

    @cached_property
    def derived(self) -> dict[str, Any]:
        """The estimator's attributes that have been worked out when they were read."""
        return {}

    @property
    def df(self) -> float:
        """The degrees of freedom of Student's t in tests. Infinite for the normal distribution."""
        return math.inf

    @property
    def has_frequency_weights(self) -> bool:
        """Whether a row of weight w stands for w rows."""
        return bool(self.parameters.get("weight_kind") == "frequency")

    @property
    def active(self) -> Mask:
        """Which terms are estimated, and not aliased."""
        return np.ones(self.basis.size, dtype=bool)

    @cached_property
    def aliased(self) -> list[str]:
        return self.names_of(~self.active)

    def names_of(self, terms: Mask) -> list[str]:
        """In public order. `terms` marks some of the basis's."""
        return list(self.layout.names()[self.layout.to_public(terms)]) if terms.any() else []

    def raw_coef(self) -> Floats:
        """The coefficients of the raw terms in public order, a row for each linear predictor."""
        return self.layout.to_public(self.basis.to_raw(self.coef.T).T)

    def params(self) -> Floats:
        """The same as `params_` has them: a vector, if there is one linear predictor."""
        raw = self.raw_coef()
        return raw[0] if len(raw) == 1 else raw

    def row_checks(self) -> list[RowCheck]:
        """They find the rows whose predictions the data does not identify."""
        space = self.null_space
        return [] if space is None else [RowCheck.of(space, self.basis)]

    def with_own_support(self) -> Self:
        """The fit, reading further rows under its family's distribution, parameter and all."""
        schema = replace(self.schema, distribution=self.family.distribution)
        return replace(self, layout=replace(self.layout, schema=schema))

    def left_out(self) -> list[str]:
        """The aliased columns of every design."""
        return self.aliased


@dataclass(frozen=True, eq=False, kw_only=True)
class OnlineFit(Fit):
    """A fit whose updates and small predictions read just the terms that their rows use."""

    table: TermTable
    # Gathered from the table when it is first read.
    coef: Floats = field(init=False, default=cast("Any", cached_property(lambda fit: fit.gather())))

    def gather(self) -> Floats:
        raise NotImplementedError

    def restricted(self, used: UsedTerms) -> Self:
        return replace(self, basis=used.basis, table=TermTable(self.table.take(used.terms)))


@dataclass(frozen=True, eq=False)
class Covariance:
    """How an unpenalised fit's working coefficients vary. By default, classically."""

    robust: Floats | None = None
    missed: Floats | None = None  # see `missed_variance`
    n_clusters: tuple[int, ...] = ()  # in each cluster column
    has_cluster_levels: bool = False  # whether just the clusters' fixed effects miss variance
    has_nested_levels: bool = False  # whether least squares has dummies that lie within clusters

    @property
    def is_two_way(self) -> bool:
        """If so, the covariance may be indefinite."""
        return len(self.n_clusters) == 2

    @property
    def withholds_understated(self) -> bool:
        """Whether a comparison that rests on one cluster, as a treatment may, gets no error."""
        return bool(self.n_clusters) and not self.has_cluster_levels


@dataclass(frozen=True)
class Absorption:
    """What absorbed effects take from the rows and the degrees of freedom."""

    n_levels: tuple[int, ...]  # of each factor, among the rows that are kept
    rank: int
    cluster_rank: int  # without the factors that are nested in the clusters
    n_singletons: int
    n_alike: int  # rows of levels whose outcomes are all zero, or all of one class


@dataclass(frozen=True, eq=False, kw_only=True)
class LikelihoodFit(Fit):
    """The minimum of a family's loss, plus any ridge penalty. Inference is for fits without one."""

    factor: Cholesky  # of the objective's Hessian
    totals: Totals
    loss: float  # without the penalty, and without the likelihood's constant
    separated: Mask | None = None  # the raw coefficients with no finite optimum, shaped as `coef`
    covariance: Covariance = Covariance()
    overdispersion: float | None = None  # the variance of y over the model's, if clearly above 1
    pearson: float | None = None  # Pearson's χ² over the residual degrees of freedom, if estimated
    notes: tuple[str, ...] = ()  # for the summary
    absorption: Absorption | None = None

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.basis, self.coef, self.factor)

    @property
    def active(self) -> Mask:
        return self.factor.active[: self.basis.size]

    @property
    def unestimated(self) -> Mask:
        """The aliased terms and the separated coefficients."""
        return ~self.active if self.separated is None else self.separated | ~self.active

    @property
    def is_penalised(self) -> bool:
        return bool(self.parameters["alpha"])

    @cached_property
    def n_obs(self) -> float:
        return count_observations(self.totals, self.has_frequency_weights)

    @property
    def n_estimated(self) -> int:
        """The coefficients and the absorbed effects, less the redundant ones."""
        return len(self.factor.upper) + (self.absorption.rank if self.absorption else 0)

    @property
    def df_resid(self) -> float:
        return self.n_obs - self.n_estimated

    @property
    def df_clustered(self) -> float:
        """The n − p in the factor of clustered errors."""
        absorbed = self.absorption.cluster_rank if self.absorption else 0
        return self.n_obs - len(self.factor.upper) - absorbed

    @property
    def dispersion(self) -> float:
        return 1.0 if self.pearson is None else self.pearson

    @property
    def df(self) -> float:
        if not self.family.distribution.has_dispersion:
            return math.inf
        counts = self.covariance.n_clusters
        return float(min(counts) - 1 if counts else self.df_resid)

    def working_covariance(self, inverse: Floats | None = None) -> Floats:
        """Of `coef.ravel()`. `inverse`, the Hessian's if it is at hand, is overwritten."""
        if self.covariance.robust is not None:
            return self.covariance.robust
        classical = self.factor.inverse() if inverse is None else inverse
        classical *= self.dispersion
        return classical


@dataclass(frozen=True, eq=False, kw_only=True)
class LeastSquaresFit(LikelihoodFit):
    solution: LeastSquares

    @property
    def dispersion(self) -> float:
        return self.solution.rss / self.df_resid if self.df_resid > 0 else math.nan

    def raw_coef(self) -> Floats:
        return self.layout.to_public(self.solution.params)[None]


def count_observations(totals: Totals, frequency_weights: bool) -> float:
    """A frequency weight counts as that many rows."""
    if not frequency_weights:
        return totals.n_rows
    return int(totals.weight) if float(totals.weight).is_integer() else totals.weight
