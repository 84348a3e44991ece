"""The Laplace posterior of a logistic model: a Gaussian at the mode, with the curvature there."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import brentq
from scipy.special import expit

from fastreg._bayes.averages import quadrature
from fastreg._bayes.prior import Belief
from fastreg._data import Basis, Block, Dataset, Layout, counted_sample
from fastreg._engine import Engine, Weighting, gram
from fastreg._families import LOGISTIC
from fastreg._kernels.terms import project
from fastreg._solvers.cholesky import Cholesky
from fastreg._solvers.conditioning import whiten
from fastreg._solvers.glm import fit_glm, null_model, outcome_weights
from fastreg._solvers.newton import Start, minimise
from fastreg._solvers.objective import Estimate, Objective
from fastreg._solvers.survey_sums import surveyed_totals
from fastreg._typing import Floats, Mask

_LARGEST_MEAN = 1e154  # whose square is finite
_PRIOR_SHARE = 1e-6  # keeps the tolerance above the rounding of a very confident prior
_LOST_INFLATION = 1e13  # the inflation past which less than three digits of a variance are left
VAGUE = 16.0  # the variance of the linear predictor at the column means
_PSEUDO_COUNT = 0.5
_SAMPLE_ROWS = 1023


@dataclass(frozen=True, eq=False)
class Posterior:
    estimate: Estimate  # the mean, and the factor of the precision
    log_evidence: float
    n_iter: int
    converged: bool
    of_few_rows: bool = False  # whether a small update gave it, and more may follow

    @cached_property
    def covariance(self) -> Floats:
        """Of the working coefficients."""
        return self.estimate.factor.inverse()

    def draw(self, normals: Floats) -> Floats:
        """Working coefficients, from standard normal ones of shape (n_samples, n_terms)."""
        errors = solve_triangular(self.estimate.factor.upper, normals.T, check_finite=False)
        return np.asarray(self.estimate.coef + errors.T)

    def lost_in_rounding(self) -> Mask:
        """The collinear terms that are so large that rounding swamps their prior precision."""
        basis, upper, covariance = self.estimate.basis, self.estimate.factor.upper, self.covariance
        lost = self.estimate.factor.diagonal() * covariance.diagonal() > _LOST_INFLATION
        if basis.rotation is not None:  # which works on the terms, not on their squares
            dense = slice(basis.n_dense)
            norms = np.square(upper[dense, dense] @ basis.rotation).sum(axis=0)
            variances = basis.unrotate(basis.unrotate(covariance[dense, dense]).T).diagonal()
            lost[dense] |= norms * variances > _LOST_INFLATION**2
        return np.asarray(lost)


@dataclass(frozen=True, eq=False)
class PosteriorProblem:
    """The rows of one fit or update, and how far to go in fitting them."""

    engine: Engine
    data: Dataset
    layout: Layout
    basis: Basis  # not rotated
    max_iter: int = 1
    tol: float = 0.0

    @property
    def curvature(self) -> float:
        """Summed over the rows, at the mean response."""
        return null_model(LOGISTIC, self.data.totals)[1]

    def information(self, belief: Belief) -> float:
        """The scale of a step's gain: the rows' curvature, and the rounding of the prior's term."""
        return self.curvature + _PRIOR_SHARE * belief.penalty_at_zero()


def success_shares(block: Block) -> Floats:
    shares = np.array(block.y, dtype=np.float64)
    if block.trials is not None:
        np.divide(shares, block.trials, out=shares, where=block.trials > 0)
    return shares


def term_means(problem: PosteriorProblem) -> Floats | None:
    """The mean of each unrotated term over the trials, if there is an intercept."""
    engine, data, basis = problem.engine, problem.data, problem.basis
    if not basis.intercept:
        return None

    def weigh(block: Block) -> Weighting:
        trials = block.row_trials()[None]
        return Weighting(trials[:0], trials)

    if (sums := surveyed_totals(data, basis)) is None:
        (sums,) = gram(engine, data.source, basis, weigh, targets=1)[0].moments
    if not (abs(sums) <= _LARGEST_MEAN * float(sums[0])).all():  # NaN too
        data.refuse_non_finite()
    return np.asarray(sums / sums[0])


def fit_laplace(problem: PosteriorProblem, belief: Belief) -> Posterior:
    """The posterior, with nothing known about where its mode lies."""
    if belief.penalty_at_zero() > problem.curvature:  # the prior outweighs the rows
        return refit_laplace(problem, belief, belief.penalty.centre)
    engine, data, basis, max_iter = problem.engine, problem.data, problem.basis, problem.max_iter
    fit = fit_glm(engine, data, basis, LOGISTIC, belief.penalty, max_iter=max_iter, tol=problem.tol)
    estimate = fit.estimate
    if estimate.active.all() and (fit.converged or fit.n_iter >= problem.max_iter):
        evidence = _log_evidence(problem, belief, estimate, fit.value)
        return Posterior(estimate, evidence, fit.n_iter, fit.converged)
    # A weak prior can pass for aliasing or separation, but a posterior has neither.
    return refit_laplace(problem, belief, estimate.basis.unrotate(estimate.coef[0]))


def refit_laplace(problem: PosteriorProblem, belief: Belief, start: Floats) -> Posterior:
    """The posterior, by Newton's method from some unrotated coefficients near its mode."""
    data = problem.data
    objective = Objective(problem.engine, data.source, problem.basis, LOGISTIC, belief.penalty)
    point = objective.at(start)
    if not point.is_finite:
        data.refuse_non_finite()
    n_dense = problem.basis.n_dense
    # With no allowance for rounding, no term is left out.
    first = Start.at(*whiten(objective, point, np.ones(n_dense, dtype=bool), np.zeros(n_dense)))
    del point
    found = minimise(first, problem.information(belief), max_iter=problem.max_iter, tol=problem.tol)
    estimate = Estimate(first.objective.basis, found.point.coef[None], found.factor)
    evidence = _log_evidence(problem, belief, estimate, found.point.value)
    return Posterior(estimate, evidence, found.n_iter, found.converged)


def _log_evidence(problem: PosteriorProblem, belief: Belief, mode: Estimate, value: float) -> float:
    log_volume_ratio = (belief.log_determinant - mode.log_determinant()) / 2
    return problem.data.totals.log_constant - value + log_volume_ratio


def with_half_an_outcome(
    problem: PosteriorProblem, belief: Belief, posterior: Posterior, anchor: Floats | None
) -> Posterior:
    """`posterior`, unless it is vague and expects an outcome that the rows never show.

    Where all rows have one outcome, the likelihood bounds the linear predictor on one side only.
    The mode lies where it is flat, so Laplace's Gaussian spreads over both sides, and predicts the
    unseen outcome for a third of the rows. Instead the rows count as if they held half of that
    outcome, as under Jeffreys's prior.

    `anchor` holds the means of the unrotated terms, if there is an intercept.
    """
    data, estimate, basis = problem.data, posterior.estimate, posterior.estimate.basis
    failures, successes = outcome_weights(data.totals)
    if anchor is None or (failures > 0 and successes > 0):
        return posterior
    centre = basis.rotate_rows(anchor)
    if centre @ posterior.covariance @ centre < VAGUE:
        return posterior

    sample = counted_sample(data, _SAMPLE_ROWS)
    trials = sample.row_trials()
    trials *= (failures + successes) / trials.sum()
    sign = -1.0 if successes > 0 else 1.0  # towards the unseen outcome
    (eta,), variance = project(sample, basis, estimate.coef, posterior.covariance)

    def surplus(shift: float, variance: Floats) -> float:
        """The expected count of the unseen outcome, less the pseudo-count."""
        log_odds = quadrature(sign * eta + shift, variance.clip(min=0))
        return float(trials @ expit(log_odds)) - _PSEUDO_COUNT

    def calibrated(variance: Floats) -> Floats:
        """The coefficients, with the intercept at which there is no surplus."""
        bound = abs(eta).max() + 800 + 40 * np.sqrt(variance.max().clip(min=0))
        step = np.zeros(basis.size)
        step[0] = sign * brentq(surplus, -bound, bound, args=(variance,))
        return np.asarray(estimate.coef + basis.rotate(step))

    if surplus(0.0, variance) <= 0:
        return posterior
    objective = Objective(problem.engine, data.source, basis, LOGISTIC, belief.penalty)
    precision = objective.at(calibrated(0 * variance)[0]).hessian
    assert precision is not None
    factor = Cholesky.of(precision, estimate.active)
    coef = calibrated(project(sample, basis, estimate.coef, factor.inverse())[1])
    return replace(posterior, estimate=replace(estimate, coef=coef, factor=factor))
