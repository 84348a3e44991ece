"""Find the prior precision α that maximises the Laplace evidence.

Around one posterior, the evidence at every other α has a closed form that costs no pass. It takes
the likelihood as quadratic, but for the first-order change of log det H as the mode moves. So its
slope is exact where it was built, and a few rounds end at a true maximum. Columns in different
units can give the evidence another peak, which the same form reveals.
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

# All in log α.
_MOVES = np.linspace(-40.0, 40.0, 321)
_LONGEST_MOVE = 8.0  # of one round
_SETTLED = 1e-4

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

    def gain(self, moves: float | Floats) -> Floats:
        """The rise in the log evidence when log α moves."""
        moves = np.asarray(moves)[..., None]
        stiffening = self.determined + self.alpha * np.exp(moves) * self.variances
        misfit = self.alpha * np.expm1(moves) * self.distances * (self.distances - 2 * self.skew)
        return np.asarray((moves - np.log(stiffening) - misfit / stiffening).sum(axis=-1) / 2)

    def to_nearest_peak(self) -> float:
        moves = _MOVES[abs(_MOVES) <= _LONGEST_MOVE]
        top = _uphill(self.gain(moves))
        around = moves[max(top - 1, 0)], moves[min(top + 1, len(moves) - 1)]
        found = minimize_scalar(
            lambda move: -self.gain(move), bounds=around, options={"xatol": _SETTLED / 100}
        )
        return float(found.x)

    def to_higher_peak(self) -> float | None:
        gains = replace(self, skew=0 * self.skew).gain(_MOVES)  # the skew holds only nearby
        is_higher = gains.max() > gains[_uphill(gains)] + _NO_EFFECT
        is_flat = self.determined.sum() < _NO_EFFECT < gains.max()
        return float(_MOVES[gains.argmax()]) if is_higher or is_flat else None


def _uphill(heights: Floats) -> int:
    """Where a climb from the middle ends."""
    at = len(heights) // 2
    step = 1 if heights[at + 1] > heights[at - 1] else -1
    while 0 <= at + step < len(heights) and heights[at + step] > heights[at]:
        at += step
    return at


def maximise_evidence(likelihood: Likelihood, prior: Prior, posterior: Posterior) -> Learned:
    """Search from `prior`, which has one precision for all the slopes, and its posterior."""
    best, profile = _climb(likelihood, prior, posterior, float(prior.precision[-1]))
    if (move := profile.to_higher_peak()) is None:
        return best
    alpha = best.alpha * math.exp(move)
    other, _ = _climb(likelihood, prior, _refit(likelihood, prior, best.posterior, alpha), alpha)
    return max(best, other, key=lambda learned: learned.posterior.log_evidence)


def _climb(
    likelihood: Likelihood, prior: Prior, posterior: Posterior, alpha: float
) -> tuple[Learned, _Profile]:
    """From the posterior at `alpha` to the nearest peak."""
    low, high = -math.inf, math.inf
    last: tuple[float, float] | None = None
    for _ in range(_MOST_ROUNDS):
        profile = _profile(likelihood, posterior, prior, alpha)
        here, move = math.log(alpha), profile.to_nearest_peak()
        unbounded = profile.determined.sum() < _NO_EFFECT and profile.gain(move) < _NO_EFFECT
        if unbounded or min(abs(move), high - low) < _SETTLED:
            return Learned(posterior, alpha, bool(unbounded)), profile

        low, high = (here, high) if move > 0 else (low, here)
        target = here + move
        if last is not None and (slope := (move - last[1]) / (here - last[0])) < -0.1:
            target = here + np.clip(-move / slope, -_LONGEST_MOVE, _LONGEST_MOVE)  # the secant
        last = here, move
        alpha = math.exp(target if low < target < high else (low + high) / 2)
        posterior = _refit(likelihood, prior, posterior, alpha)
    return Learned(replace(posterior, converged=False), alpha), profile


def _refit(likelihood: Likelihood, prior: Prior, last: Posterior, alpha: float) -> Posterior:
    start = last.estimate.basis.unrotate(last.estimate.coef[0])
    posterior = refit_laplace(likelihood, prior.with_alpha(alpha).belief(likelihood.basis), start)
    return replace(posterior, n_iter=last.n_iter + posterior.n_iter)


def _profile(likelihood: Likelihood, posterior: Posterior, prior: Prior, alpha: float) -> _Profile:
    estimate, covariance = posterior.estimate, posterior.covariance
    basis = estimate.basis
    slopes = slice(basis.intercept, None)
    skew = basis.to_raw(covariance @ _volume_gradient(likelihood, estimate, covariance))
    variances, axes = np.linalg.eigh(basis.covariance_to_raw(covariance)[slopes, slopes])
    distances = (estimate.raw()[0] - prior.mean)[slopes]
    return _Profile(alpha, variances.clip(1e-300, 1 / alpha), distances @ axes, skew[slopes] @ axes)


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
