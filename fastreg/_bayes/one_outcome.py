"""The posterior after rows that all have the same outcome, under a vague prior on the intercept.

The likelihood then bounds the linear predictor on one side only. The mode lies where it is flat,
so Laplace's Gaussian spreads over both sides, and predicts the unseen outcome for a third of the
rows. Instead the rows count as if they held half of that outcome, as under Jeffreys's prior.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from fastreg._bayes.averages import quadrature
from fastreg._bayes.laplace import Posterior, PosteriorProblem
from fastreg._bayes.prior import Belief
from fastreg._data import counted_sample
from fastreg._families import LOGISTIC
from fastreg._kernels.terms import project
from fastreg._solvers.cholesky import Cholesky
from fastreg._solvers.glm import outcome_weights
from fastreg._solvers.objective import Objective
from fastreg._typing import Floats

_VAGUE = 16.0  # the variance of the linear predictor at the column means
_PSEUDO_COUNT = 0.5
_SAMPLE_ROWS = 1023


def with_half_an_outcome(
    problem: PosteriorProblem, belief: Belief, posterior: Posterior, anchor: Floats | None
) -> Posterior:
    """`posterior`, unless it is vague and expects an outcome that the rows never show.

    `anchor` holds the means of the unrotated terms, if there is an intercept.
    """
    data, estimate, basis = problem.data, posterior.estimate, posterior.estimate.basis
    failures, successes = outcome_weights(data.totals)
    if anchor is None or (failures > 0 and successes > 0):
        return posterior
    centre = basis.rotate_rows(anchor)
    if centre @ posterior.covariance @ centre < _VAGUE:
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
