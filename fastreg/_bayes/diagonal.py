"""A diagonal posterior as a table of terms: its first fit, its updates, and lazy forgetting."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastreg._bayes.laplace import PosteriorProblem, term_means
from fastreg._bayes.mean_field import Gaussians, Outcome, fit_mean_field, learn_alpha
from fastreg._bayes.prior import NewLevelPrior, is_learned, stated_prior
from fastreg._bayes.updating import unbounded_alpha
from fastreg._data import Basis, Block, counted_sample, in_parts
from fastreg._families import LOGISTIC
from fastreg._fit import OnlineFit
from fastreg._kernels.terms import tiles
from fastreg._term_table import TermTable
from fastreg._typing import Floats, Integers

# A term's posterior when it was last updated, the clock at that time, and its prior.
COLUMNS = MEAN, PRECISION, UPDATED_AT, PRIOR_MEAN, PRIOR_PRECISION = range(5)
_ALL_FORGOTTEN = 1000.0  # a longer step would only cost the clock its digits
_NEARLY_FULL = 0.95
_MOST_TERMS = 1 << 17  # that are solved for at once: each takes the solver about 400 bytes


@dataclass(frozen=True, eq=False, kw_only=True)
class DiagonalFit(OnlineFit):
    clock: float  # minus the log of the share that is left of the first batch
    new_level_prior: NewLevelPrior

    has_frequency_weights, noise = True, None

    def of_terms(self, terms: Integers) -> Gaussians:
        return _at_time(self.table.take(terms), self.clock)

    @cached_property
    def gaussians(self) -> Gaussians:
        if self.clock:
            return Gaussians(*map(np.ascontiguousarray, self.of_terms(np.arange(self.basis.size))))
        return Gaussians(self.table.column(MEAN), self.table.column(PRECISION))

    def gather(self) -> Floats:
        return self.gaussians.mean[None]

    def prior_precision(self) -> Floats:
        return self.table.column(PRIOR_PRECISION)

    def raw_variances(self) -> Floats:
        variances, basis = 1 / self.gaussians.precision, self.basis
        if basis.intercept:
            variances[0] += np.square(basis.shift) @ variances[1 : 1 + len(basis.shift)]
        return variances

    def covariance(self) -> Floats:
        """Of the working coefficients."""
        return np.diag(1 / self.gaussians.precision)

    def matrix_for(self, n_rows: int) -> None:
        """Predictions never need it."""

    def row_variances(self, block: Block) -> Floats:
        variances = 1 / self.gaussians.precision[None]
        return np.hstack(
            [tile.squared().times(variances)[0] for _, tile in tiles(block, self.basis)]
        )


def first_diagonal(
    problem: PosteriorProblem, parameters: dict[str, Any]
) -> tuple[DiagonalFit, Outcome, Any, list[Warning]]:
    """The fit, how the solver fared, alpha as given or as learned, and any warning about that."""
    problem = replace(problem, basis=_centred_basis(problem))
    layout, basis, warnings = problem.layout, problem.basis, []
    prior, new_levels, alpha = stated_prior(layout, parameters)
    prior = prior.anchored(basis, np.eye(1, basis.size)[0] if basis.intercept else None)
    if is_learned(parameters):
        part, terms = next(_parts(problem))
        if len(terms) > basis.intercept:
            alpha, is_unbounded = learn_alpha(
                part, Gaussians(prior.mean[terms], prior.precision[terms])
            )
            prior, new_levels = prior.with_alpha(alpha), new_levels.with_alpha(alpha)
            warnings = [unbounded_alpha(alpha)] * is_unbounded
    tables = [TermTable(_at_prior(prior.mean, prior.precision))]
    del prior  # neither it nor the first table is held, since either would double the memory
    table, outcome = _updated(problem, tables.pop(), 0.0)
    shared = parameters, layout, LOGISTIC, basis
    return (
        DiagonalFit(*shared, table=table, clock=0.0, new_level_prior=new_levels),
        outcome,
        alpha,
        warnings,
    )


def next_diagonal(
    problem: PosteriorProblem, parameters: dict[str, Any], last: DiagonalFit, steps: float
) -> tuple[DiagonalFit, Outcome]:
    layout, basis, table, prior = problem.layout, problem.basis, last.table, last.new_level_prior
    if basis.size > last.basis.size:
        positions = layout.positions_of(last.layout)
        table = table.widened(
            positions, basis.size, lambda new: _at_prior(*prior.of_terms(layout, new))
        )
    clock = last.clock + min(-steps * math.log(parameters["forgetting"]), _ALL_FORGOTTEN)
    table, outcome = _updated(problem, table, clock)
    shared = parameters, layout, LOGISTIC, basis
    return DiagonalFit(*shared, table=table, clock=clock, new_level_prior=prior), outcome


def _updated(
    problem: PosteriorProblem, table: TermTable, clock: float
) -> tuple[TermTable, Outcome]:
    """Only the terms that the rows use are read and written."""
    evidence, n_iter, converged = problem.data.totals.log_constant, 1, True
    for part, terms in _parts(problem):
        before = table.take(terms)
        (found, outcome), after = fit_mean_field(part, _at_time(before, clock)), before.copy()
        (after[:, MEAN], after[:, PRECISION]), after[:, UPDATED_AT] = found, clock
        table, evidence = table.updated(terms, before, after), evidence + outcome.log_evidence
        n_iter, converged = max(n_iter, outcome.n_iter), converged and outcome.converged
    return table, Outcome(evidence, n_iter, converged)


def _at_prior(mean: Floats, precision: Floats) -> Floats:
    return np.column_stack([mean, precision, np.zeros(len(mean)), mean, precision])


def _at_time(rows: Floats, clock: float) -> Gaussians:
    """λ ← γλ + (1 − γ)λ₀, and likewise λμ, for all the steps since each term's last update."""
    mean, precision, updated_at, prior_mean, prior_precision = rows.T
    if not clock:
        return Gaussians(mean.copy(), precision.copy())
    kept = np.exp(updated_at - clock) * precision
    precision = kept - np.expm1(updated_at - clock) * prior_precision
    return Gaussians(prior_mean + kept / precision * (mean - prior_mean), precision)


def _parts(problem: PosteriorProblem) -> Iterator[tuple[PosteriorProblem, Integers]]:
    for used in in_parts(problem.data.source, problem.basis, problem.engine.encoder, _MOST_TERMS):
        yield (
            replace(problem, data=replace(problem.data, source=used.source), basis=used.basis),
            used.terms,
        )


def _centred_basis(problem: PosteriorProblem) -> Basis:
    """Numeric columns less their means, or they would depend strongly on the intercept.

    Powers are left alone, since the prior on those of shifted columns would not be diagonal.
    """
    basis = problem.basis
    if basis.degree > 1 or not (basis.intercept and len(basis.shift)):
        return basis
    sample = counted_sample(problem.data)
    near = replace(Basis.around(sample, intercept=True), n_sparse=0)
    means = term_means(replace(problem, basis=near))
    assert means is not None
    shift = near.shift + means[1:]
    if problem.data.schema.design.dense_inputs is not None:  # common words are like any others
        shift *= (sample.dense.to_array() != 0).mean(axis=0) > _NEARLY_FULL
    return replace(basis, shift=shift)
