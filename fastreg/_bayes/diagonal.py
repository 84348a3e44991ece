"""A diagonal posterior as a table of terms: its first fit, its updates, and lazy forgetting."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastreg._bayes.laplace import VAGUE, PosteriorProblem, term_means
from fastreg._bayes.mean_field import Gaussians, Outcome, fit_mean_field, learn_alpha
from fastreg._bayes.prior import NewLevelPrior, is_learned, stated_prior
from fastreg._bayes.updating import unbounded_alpha
from fastreg._data import Basis, Block, counted_sample, in_parts
from fastreg._engine import row_work
from fastreg._engine.engine import Sum
from fastreg._families import LOGISTIC
from fastreg._fit import OnlineFit
from fastreg._kernels.terms import tiles
from fastreg._term_table import TermTable
from fastreg._typing import Floats, Integers

# A term's posterior when it was last updated, the clock and its rows' weight then, and its prior.
MEAN, PRECISION, UPDATED_AT, WEIGHT, PRIOR_MEAN, PRIOR_PRECISION = range(6)
_ALL_FORGOTTEN = 1000.0  # a longer step would only cost the clock its digits
_FIRST_WEIGHT = 10  # until a term's rows weigh this much, its precision has a floor
_NEARLY_FULL = 0.95  # the share of non-zeros from which a sparse matrix's column is centred
_MOST_TERMS = 1 << 16  # that are solved for at once: each takes the solver about 400 bytes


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

    def variances_of(self, rows: Floats) -> Floats:
        """Of linear functions of the working coefficients."""
        return np.asarray(np.square(rows) @ (1 / self.gaussians.precision))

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
    layout, basis, is_unbounded = problem.layout, problem.basis, False
    prior, new_levels, alpha = stated_prior(layout, parameters)
    prior = prior.anchored(basis, np.eye(1, basis.size)[0] if basis.intercept else None)
    if is_learned(parameters):
        whole, terms = next(_parts(problem, basis.size))
        if len(terms) > basis.intercept:
            stated = Gaussians(prior.mean[terms], prior.precision[terms])
            alpha, is_unbounded = learn_alpha(whole, stated, _least_precisions(whole)[0])
            prior, new_levels = prior.with_alpha(alpha), new_levels.with_alpha(alpha)
    # A first table that is still held would be copied, so `_updated` gets the only reference.
    tables = [TermTable(_at_prior(prior.mean, prior.precision))]
    del prior
    table, outcome = _updated(problem, tables.pop(), 0.0)
    shared = parameters, layout, LOGISTIC, basis
    fit = DiagonalFit(*shared, table=table, clock=0.0, new_level_prior=new_levels)
    return fit, outcome, alpha, [unbounded_alpha(alpha)] if is_unbounded else []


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
    for part, terms in _parts(problem, _MOST_TERMS):
        before, (least, added) = table.take(terms), _least_precisions(part)
        weight, after = np.exp(before[:, UPDATED_AT] - clock) * before[:, WEIGHT], before.copy()
        mean, precision = _at_time(before, clock)
        extra = np.maximum(least - precision, 0) * (weight < _FIRST_WEIGHT)
        mean += extra / (precision + extra) * (before[:, PRIOR_MEAN] - mean)
        found, outcome = fit_mean_field(part, Gaussians(mean, precision + extra))
        after[:, MEAN], after[:, PRECISION] = found
        after[:, UPDATED_AT], after[:, WEIGHT] = clock, weight + added
        table, evidence = table.updated(terms, before, after), evidence + outcome.log_evidence
        n_iter, converged = max(n_iter, outcome.n_iter), converged and outcome.converged
    return table, Outcome(evidence, n_iter, converged)


def _least_precisions(problem: PosteriorProblem) -> tuple[Floats, Floats]:
    """At which a typical entry of each term adds `VAGUE` to η's variance; and those rows' weight.

    A term's first rows are often separable. Under a vaguer prior they would send it far out, and
    independent Gaussians would then be too sure of that for later rows to bring it back.
    """
    basis, encoder = problem.basis, problem.engine.encoder

    def add(total: Sum[Floats], block: Block) -> None:
        (roots, weights), trials = total.value, block.row_trials()
        with np.errstate(all="ignore"):  # a bad value is named below
            for rows, tile in tiles(replace(block, sparse=None), basis):
                roots[: basis.n_dense] += trials[rows] @ np.sqrt(abs(tile.dense))
                weights[: basis.n_dense] += trials[rows] @ (tile.dense != 0)
            if block.sparse and basis.n_sparse:
                part = encoder.merge_repeats(block.sparse).trimmed()
                of_entries = trials.repeat(np.diff(part.indptr)) * (part.values != 0)
                np.add.at(
                    roots[basis.n_dense :], part.indices, of_entries * abs(part.values) ** 0.5
                )
                np.add.at(weights[basis.n_dense :], part.indices, of_entries)

    source, work = problem.data.source, row_work(basis, hessian=False)
    roots, weights = problem.engine.fold(
        source,
        lambda: Sum(np.zeros((2, basis.size))),
        add,
        row_work=work,
        summary_bytes=16 * basis.size,
    ).value
    # The mean of the roots, unlike the squares', ignores an outlier.
    with np.errstate(all="ignore"):
        least = (roots / np.where(weights > 0, weights, 1)) ** 4 / VAGUE
    if not np.isfinite(least).all():
        problem.data.refuse_non_finite()
    return least, weights


def _at_prior(mean: Floats, precision: Floats) -> Floats:
    return np.column_stack([mean, precision, np.zeros((len(mean), 2)), mean, precision])


def _at_time(rows: Floats, clock: float) -> Gaussians:
    """λ ← γλ + (1 − γ)λ₀, and likewise λμ, for all the steps since each term's last update."""
    mean, precision, updated_at, _, prior_mean, prior_precision = rows.T
    if not clock:
        return Gaussians(mean.copy(), precision.copy())
    kept = np.exp(updated_at - clock) * precision
    precision = kept - np.expm1(updated_at - clock) * prior_precision
    return Gaussians(prior_mean + kept / precision * (mean - prior_mean), precision)


def _parts(
    problem: PosteriorProblem, most_terms: int
) -> Iterator[tuple[PosteriorProblem, Integers]]:
    for used in in_parts(problem.data.source, problem.basis, problem.engine.encoder, most_terms):
        data = replace(problem.data, source=used.source)
        yield replace(problem, data=data, basis=used.basis), used.terms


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
