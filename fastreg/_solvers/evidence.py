"""Find the prior precision α that maximises the Laplace evidence.

Around one posterior, the evidence at every other α has a closed form that costs no pass. It takes
the likelihood as quadratic, but for the first-order change of log det H as the mode moves. So its
slope is exact where it was built, and a few rounds end at a true maximum.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit

from fastreg._data import Block
from fastreg._engine.passes import row_work
from fastreg._kernels.summaries import Derivatives
from fastreg._solvers.estimate import Estimate
from fastreg._solvers.laplace import (
    Likelihood,
    Posterior,
    add_sums,
    refit_laplace,
    row_trials,
)
from fastreg._solvers.prior import Prior
from fastreg._typing import Floats

_MOVES = np.linspace(-8.0, 8.0, 65)  # in log α, that one round considers
_SETTLED = 1e-5  # in log α
_MOST_ROUNDS = 40
# Where the data determine fewer coefficients than this, a larger α would change nothing.
_NO_EFFECT = 1e-3


class Learned(NamedTuple):
    posterior: Posterior
    alpha: float
    unbounded: bool = False  # the evidence was still rising, towards a prior of no width


@dataclass(frozen=True, eq=False)
class _Profile:
    """The evidence near one α, along the axes of the slopes' posterior covariance."""

    alpha: float
    variances: Floats
    distances: Floats  # of the mode from the prior mean
    skew: Floats  # the covariance times the gradient of ½ log det H

    @property
    def determined(self) -> Floats:
        """The share of each axis's precision that comes from the data."""
        return np.maximum(1 - self.alpha * self.variances, 0.0)

    def gain(self, move: float) -> float:
        """The rise in the log evidence when log α moves."""
        added = self.alpha * math.expm1(move)
        stiffening = self.determined + self.alpha * math.exp(move) * self.variances
        misfit = added * self.distances * (self.distances - 2 * self.skew) / stiffening
        return float((move - np.log(stiffening) - misfit).sum()) / 2

    def best_move(self) -> float:
        best = int(np.argmax([self.gain(move) for move in _MOVES]))
        around = _MOVES[max(best - 1, 0)], _MOVES[min(best + 1, len(_MOVES) - 1)]
        found = minimize_scalar(
            lambda move: -self.gain(move), bounds=around, options={"xatol": _SETTLED / 100}
        )
        return float(found.x)


def maximise_evidence(likelihood: Likelihood, prior: Prior, posterior: Posterior) -> Learned:
    """Search from `prior`, which has one precision for all the slopes, and its posterior."""
    basis, alpha = likelihood.basis, float(prior.precision[-1])
    n_iter, low, high = posterior.n_iter, -math.inf, math.inf
    last: tuple[float, float] | None = None
    for _ in range(_MOST_ROUNDS):
        estimate, here = posterior.estimate, math.log(alpha)
        profile = _profile(likelihood, estimate, prior, alpha)
        move = profile.best_move()
        unbounded = profile.determined.sum() < _NO_EFFECT and profile.gain(move) < _NO_EFFECT
        if unbounded or min(abs(move), high - low) < _SETTLED:
            return Learned(replace(posterior, n_iter=n_iter), alpha, bool(unbounded))

        low, high = (here, high) if move > 0 else (low, here)
        target = here + move
        if last is not None and (slope := (move - last[1]) / (here - last[0])) < -0.1:
            target = here + float(np.clip(-move / slope, _MOVES[0], _MOVES[-1]))  # the secant
        last = here, move
        alpha = math.exp(target if low < target < high else (low + high) / 2)
        start = estimate.basis.unrotate(estimate.coef[0])
        posterior = refit_laplace(likelihood, prior.with_alpha(alpha).belief(basis), start)
        n_iter += posterior.n_iter
    return Learned(replace(posterior, n_iter=n_iter, converged=False), alpha)


def _profile(likelihood: Likelihood, estimate: Estimate, prior: Prior, alpha: float) -> _Profile:
    basis, covariance = estimate.basis, estimate.factor.inverse()
    slopes = slice(basis.intercept, None)
    skew = basis.to_raw(covariance @ _volume_gradient(likelihood, estimate, covariance))
    variances, axes = np.linalg.eigh(basis.covariance_to_raw(covariance)[slopes, slopes])
    distances = (estimate.raw()[0] - prior.mean)[slopes]
    return _Profile(alpha, variances.clip(0, 1 / alpha), distances @ axes, skew[slopes] @ axes)


def _volume_gradient(likelihood: Likelihood, estimate: Estimate, covariance: Floats) -> Floats:
    """The gradient of ½ log det H in the coefficients: ½ Σ p q (q − p) (xᵀ S x) x."""
    engine, basis, coef = likelihood.engine, estimate.basis, estimate.coef

    def add(total: Derivatives, block: Block) -> None:
        (eta,), variance = engine.kernels.project(block, basis, coef, covariance)
        rarer = expit(-abs(eta))
        third = rarer * (1 - rarer) * np.copysign(1 - 2 * rarer, -eta)
        add_sums(engine, total, block, basis, row_trials(block) * third * variance / 2)

    total = engine.fold(
        likelihood.data.source,
        lambda: Derivatives.zeros(1, basis.size, hessian=False),
        add,
        row_work=2 * row_work(basis),
        summary_bytes=8 * basis.size,
    )
    return np.asarray(total.gradient[0])
