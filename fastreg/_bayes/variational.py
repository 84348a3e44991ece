"""Maximise Jaakkola and Jordan's lower bound on the evidence, over Gaussians N(m, S).

With each row's ξ at its best, ξ² = μ² + xᵀSx, the bound is

    Σ w [(y − n/2) μ − n log 2cosh(ξ/2)] − KL(N(m, S) ‖ prior).

The textbook update never lowers it, but converges slowly where outcomes are rare. So each round
first tries Newton's step in m, with Anderson acceleration, and keeps it only if the bound rises.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import lapack

from fastreg._bayes.evidence import Hyperprior, Learned, maximise_evidence
from fastreg._bayes.laplace import Posterior, PosteriorProblem, success_shares
from fastreg._bayes.prior import Belief, Prior
from fastreg._data import Basis, Block
from fastreg._engine import Engine, Weighting, gram, row_work
from fastreg._solvers.cholesky import Cholesky
from fastreg._solvers.objective import Estimate
from fastreg._typing import Floats

HYPER_SHAPE, HYPER_RATE = 1e-2, 1e-4  # of the Gamma prior on α
_ROUNDS_REMEMBERED = 5

# The prior that suits a Gaussian and its covariance best, and what its own prior adds to the bound.
BestPrior = Callable[[Estimate, Floats], tuple[Belief, float]]


@dataclass(frozen=True, eq=False)
class _Round:
    """The bound at one Gaussian, and the possible updates from it."""

    estimate: Estimate
    bound: float
    gradient: Floats  # in m
    newton_step: Floats
    precision: Floats  # the best one, for these ξ

    def residual(self, information: float) -> Floats:
        """What the next round would change, free of units."""
        factor = self.estimate.factor
        growth = self.precision.diagonal() / factor.diagonal()
        return np.append(factor.upper @ self.newton_step / math.sqrt(information), np.log(growth))


def fit_variational(problem: PosteriorProblem, belief: Belief, start: Estimate) -> Posterior:
    """The posterior under a given prior."""
    return _ascend(problem, lambda *_: (belief, 0.0), start, problem.information(belief))


def learn_variational(problem: PosteriorProblem, prior: Prior, laplace: Posterior) -> Learned:
    """The posterior under a Gamma prior on the slopes' precision, and that precision's mean."""
    # α converges slowly, and the bound has much the same peaks as the evidence: start at the best.
    peak = maximise_evidence(problem, prior, laplace, Hyperprior(HYPER_SHAPE, HYPER_RATE))
    basis, start = problem.basis, peak.posterior.estimate
    shape = HYPER_SHAPE + (basis.size - basis.intercept) / 2

    def mean_alpha(estimate: Estimate, covariance: Floats) -> float:
        squares = (estimate.raw()[0] - prior.mean) ** 2 + start.basis.variances_to_raw(covariance)
        return shape / (HYPER_RATE + float(squares[basis.intercept :].sum()) / 2)

    def best_prior(estimate: Estimate, covariance: Floats) -> tuple[Belief, float]:
        alpha = mean_alpha(estimate, covariance)
        # E log p(α) − E log q(α), and the gap between E log α and log E α in the Gaussian's part.
        constant = math.lgamma(shape) - math.lgamma(HYPER_SHAPE) + shape * (1 - math.log(shape))
        extra = constant + HYPER_SHAPE * math.log(HYPER_RATE * alpha) - HYPER_RATE * alpha
        return prior.with_alpha(alpha).belief(basis), extra

    information = problem.information(prior.with_alpha(peak.alpha).belief(basis))
    posterior = _ascend(problem, best_prior, start, information)
    return Learned(posterior, mean_alpha(posterior.estimate, posterior.covariance))


def _ascend(
    problem: PosteriorProblem, best_prior: BestPrior, start: Estimate, information: float
) -> Posterior:
    current = _evaluate(problem, best_prior, start)
    history: deque[tuple[Floats, Floats, Floats]] = deque(maxlen=_ROUNDS_REMEMBERED)
    n_iter = 0
    while True:
        residual = current.residual(information)
        converged = bool(abs(residual).max() <= problem.tol)
        if converged or n_iter == problem.max_iter:
            return Posterior(current.estimate, current.bound, max(n_iter, 1), converged)
        n_iter += 1
        history.append((residual, current.estimate.coef + current.newton_step, current.precision))
        least = current.bound - 1e-13 * (abs(current.bound) + information)
        for candidate in _candidates(current, history):
            if (found := _evaluate(problem, best_prior, candidate)).bound >= least:
                break
        current = found


def _candidates(
    current: _Round, history: deque[tuple[Floats, Floats, Floats]]
) -> Iterator[Estimate]:
    """The accelerated update, Newton's, then the textbook's, which cannot lower the bound."""
    estimate = current.estimate
    residuals, means, precisions = zip(*history, strict=True)
    if len(history) > 1:  # Anderson's mixture of the last updates, whose residual is least
        changes = np.array(residuals[:-1]) - residuals[-1]
        shares = np.linalg.lstsq(changes.T, -residuals[-1], rcond=1e-10)[0]
        mean, precision = (
            parts[-1] + sum(s * (part - parts[-1]) for s, part in zip(shares, parts, strict=False))
            for parts in (means, precisions)
        )
        upper, indefinite = lapack.dpotrf(precision.T, overwrite_a=True)
        if not indefinite:
            yield replace(estimate, coef=mean, factor=Cholesky(upper, estimate.active))
    factor = Cholesky.of(current.precision, estimate.active)
    yield replace(estimate, coef=means[-1], factor=factor)
    yield replace(estimate, coef=estimate.coef + factor.solve(current.gradient), factor=factor)


def _evaluate(problem: PosteriorProblem, best_prior: BestPrior, estimate: Estimate) -> _Round:
    engine, basis, coef = problem.engine, estimate.basis, estimate.coef
    covariance = estimate.factor.inverse()
    weigh = partial(_weigh, engine, basis, coef, covariance)
    source, work = problem.data.source, 2 * row_work(basis)
    (sums,) = gram(engine, source, basis, weigh, weights=2, targets=1, work=work)
    belief, extra = best_prior(estimate, covariance)
    penalty = belief.penalty.rotated(basis)
    value, slope = penalty.at(coef)
    precision = np.zeros(covariance.shape)
    penalty.add_hessian(precision)
    trace = float(np.vdot(precision, covariance)) - basis.size
    divergence = value + (trace + estimate.log_determinant() - belief.log_determinant) / 2
    bound = problem.data.totals.log_constant - sums.loss - divergence + extra

    gradient, (tangent, newton) = (sums.moments - slope)[0], sums.matrices()
    step = Cholesky.of(newton + precision, estimate.active).solve(gradient)
    precision += tangent
    return _Round(estimate, bound, gradient, step, precision)


def _weigh(
    engine: Engine, basis: Basis, coef: Floats, covariance: Floats, block: Block
) -> Weighting:
    """The weights of the best precision and of Newton's step, the slope, and minus the bound."""
    (mean,), variance = engine.kernels.project(block, basis, coef, covariance)
    np.maximum(variance, 1e-200, out=variance)  # ξ is then never 0
    xi = np.sqrt(mean**2 + variance)
    odds = np.exp(-xi)
    tangent = -np.expm1(-xi) / ((1 + odds) * 2 * xi)  # 2λ(ξ) = tanh(ξ/2) / 2ξ
    newton = (tangent * variance + odds * (mean / (1 + odds)) ** 2) / xi**2

    trials, surplus = block.row_trials(), success_shares(block) - 0.5
    bound = float((trials * (surplus * mean - xi / 2 - np.log1p(odds))).sum())
    slope = trials * (surplus - tangent * mean)
    return Weighting(trials * np.array([tangent, newton]), slope[None], -bound)
