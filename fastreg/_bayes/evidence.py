"""Find the prior precision α that maximises the Laplace evidence.

Around one posterior, the evidence at every other α has a closed form that costs no pass. It takes
the likelihood as quadratic, but for the first-order change of log det H as the mode moves. So its
slope is exact where it was built, and a few rounds end at a true maximum. Columns in different
units can give the evidence another peak, which the same form reveals. Rows that are few enough to
separate are far from quadratic, so there the other peaks are sought by refitting.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit

from fastreg._bayes.laplace import Posterior, PosteriorProblem, refit_laplace, success_shares
from fastreg._bayes.prior import Prior
from fastreg._data import Block
from fastreg._engine import Weighting, gram, row_work
from fastreg._families import LOGISTIC
from fastreg._typing import Floats, Mask

# All in log α.
_MOVES = np.linspace(-40.0, 40.0, 321)
_LONGEST_MOVE = 8.0  # of one round
_GRID_STEP = 3.0
_TOLERANCE = 1e-4

_GROWTH = 3.0  # of a step, over the last one
_MOST_ROUNDS = 40
_LARGEST_ALPHA = 1e100
_FEW_ROWS = 2.5  # in curvature for each coefficient: ten rows of balanced classes
# Past this many terms, finding the covariance's own axes costs more than the rounds it saves.
_MOST_AXES = 500
_FALSE_ALARMS = 1e-3
# Where the data determine fewer coefficients than this, a larger α would change nothing.
_NO_EFFECT = 1e-3


class Hyperprior(NamedTuple):
    """A Gamma prior on α."""

    shape: float
    rate: float

    def log_density(self, alpha: float | Floats) -> Floats:
        """Of log α, up to a constant."""
        return np.asarray(self.shape * np.log(alpha) - self.rate * alpha)


_FLAT = Hyperprior(0.0, 0.0)


class Learned(NamedTuple):
    posterior: Posterior
    alpha: float
    unbounded: bool = False  # the evidence was still rising, towards a prior of no width


@dataclass(frozen=True, eq=False)
class _Profile:
    """The evidence near one α, along the axes of the slopes' posterior covariance.

    Along any other orthogonal axes its slope is still exact, and only its shape is rougher.
    """

    alpha: float
    hyperprior: Hyperprior
    variances: Floats
    distances: Floats  # of the mode from the prior mean
    skew: Floats  # the covariance times the gradient of ½ log det H

    @property
    def determined(self) -> Floats:
        """The share of each axis's precision that comes from the data."""
        return np.maximum(1 - self.alpha * self.variances, 0.0)

    def gain(self, moves: float | Floats) -> Floats:
        """The rise in the log evidence when log α moves."""
        density = self.hyperprior.log_density
        prior_gain = density(self.alpha * np.exp(moves)) - density(self.alpha)
        moves = np.asarray(moves)[..., None]
        precision_ratio = self.determined + self.alpha * np.exp(moves) * self.variances
        penalty_change = (
            self.alpha * np.expm1(moves) * self.distances * (self.distances - 2 * self.skew)
        )
        gains = (moves - np.log(precision_ratio) - penalty_change / precision_ratio) / 2
        return np.asarray(gains.sum(axis=-1) + prior_gain)

    def to_nearest_peak(self) -> float:
        moves = _MOVES[abs(_MOVES) <= _LONGEST_MOVE]
        top = _uphill(self.gain(moves))
        around = moves[max(top - 1, 0)], moves[min(top + 1, len(moves) - 1)]
        found = minimize_scalar(
            lambda move: -self.gain(move), bounds=around, options={"xatol": _TOLERANCE / 100}
        )
        return float(found.x)

    def to_higher_peak(self) -> float | None:
        gains = replace(self, skew=0 * self.skew).gain(_MOVES)  # the skew holds only nearby
        is_higher = gains.max() > gains[_uphill(gains)] + _NO_EFFECT
        is_flat = self.determined.sum() < _NO_EFFECT < gains.max()
        return float(_MOVES[gains.argmax()]) if is_higher or is_flat else None


def _uphill(values: Floats) -> int:
    """The local maximum that is uphill from the middle."""
    at = len(values) // 2
    step = 1 if values[at + 1] > values[at - 1] else -1
    while 0 <= at + step < len(values) and values[at + step] > values[at]:
        at += step
    return at


def maximise_evidence(
    problem: PosteriorProblem, prior: Prior, posterior: Posterior, hyperprior: Hyperprior = _FLAT
) -> Learned:
    """Search from `prior`, which has one precision for all the slopes, and its posterior."""
    search = _AlphaSearch(problem, prior, hyperprior)
    best, profile = search.climb(Learned(posterior, float(prior.precision[-1])))
    if (move := profile.to_higher_peak()) is not None:
        best = max(best, search.climb(search.moved(best, move))[0], key=search.log_posterior)
    few_rows = problem.curvature < _FEW_ROWS * problem.basis.size
    if few_rows and (start := search.other_peak(best)):
        best = max(best, search.climb(start)[0], key=search.log_posterior)
    return best


@dataclass(frozen=True, eq=False)
class _AlphaSearch:
    problem: PosteriorProblem
    prior: Prior
    hyperprior: Hyperprior

    def log_posterior(self, at: Learned) -> float:
        return at.posterior.log_evidence + float(self.hyperprior.log_density(at.alpha))

    def moved(self, last: Learned, move: float) -> Learned:
        alpha, estimate = last.alpha * math.exp(move), last.posterior.estimate
        belief = self.prior.with_alpha(alpha).belief(self.problem.basis)
        found = refit_laplace(self.problem, belief, estimate.basis.unrotate(estimate.coef[0]))
        return Learned(replace(found, n_iter=last.posterior.n_iter + found.n_iter), alpha)

    def climb(self, at: Learned) -> tuple[Learned, _Profile]:
        """To the nearest peak, where the profile proposes no move."""
        low, high = -math.inf, math.inf  # the moves between which it lies
        step = last_proposal = 0.0
        for _ in range(_MOST_ROUNDS):
            profile = self.profile(at)
            proposal = profile.to_nearest_peak()
            if profile.determined.sum() < _NO_EFFECT and profile.gain(proposal) < _NO_EFFECT:
                return at._replace(unbounded=True), profile
            if min(abs(proposal), high - low) < _TOLERANCE:
                return at, profile

            low, high = (0.0, high) if proposal > 0 else (low, 0.0)
            move = proposal
            if step:  # The secant. Near separation, proposals are too short and do not shrink.
                shrinkage = max((last_proposal - proposal) / step, 1e-9)
                longest = min(max(abs(proposal), _GROWTH * abs(step)), _LONGEST_MOVE)
                move = float(np.clip(proposal / shrinkage, -longest, longest))
            step, last_proposal = move if low < move < high else (low + high) / 2, proposal
            at, low, high = self.moved(at, step), low - step, high - step
        return at._replace(posterior=replace(at.posterior, converged=False)), profile

    def other_peak(self, at: Learned) -> Learned | None:
        """The best point of a grid of larger α, among those where the evidence is rising."""
        best = None
        while _determined(at).sum() > _NO_EFFECT and at.alpha < _LARGEST_ALPHA:
            below, at = self.log_posterior(at), self.moved(at, _GRID_STEP)
            if self.log_posterior(at) > below:
                best = max(best or at, at, key=self.log_posterior)
        return best

    def profile(self, at: Learned) -> _Profile:
        estimate, covariance = at.posterior.estimate, at.posterior.covariance
        basis = estimate.basis
        slopes = slice(basis.intercept, None)
        skew = basis.to_raw(covariance @ _log_determinant_gradient(self.problem, at.posterior))
        vectors = np.array([estimate.raw()[0] - self.prior.mean, skew])[:, slopes]
        if basis.size <= _MOST_AXES:
            variances, axes = np.linalg.eigh(basis.covariance_to_raw(covariance)[slopes, slopes])
            vectors = vectors @ axes
        else:
            variances = basis.variances_to_raw(covariance)[slopes]
        return _Profile(at.alpha, self.hyperprior, variances.clip(1e-300, 1 / at.alpha), *vectors)


def _determined(at: Learned) -> Floats:
    """The share of each slope's precision that comes from the data."""
    basis = at.posterior.estimate.basis
    return 1 - at.alpha * basis.variances_to_raw(at.posterior.covariance)[basis.intercept :]


def overruled(problem: PosteriorProblem, learned: Learned) -> Mask:
    """The terms in which the prior outweighs the rows, though the rows clearly contradict it.

    That is a score test. Its variance, half the absolute residuals, is the mean of the expected
    and the observed one, so one success on a rare level is not significant.
    """
    engine, basis, estimate = problem.engine, problem.basis, learned.posterior.estimate
    if (_determined(learned) > 0.5).all():
        return np.zeros(basis.size, dtype=bool)

    def weigh(block: Block) -> Weighting:
        eta, _ = engine.kernels.project(block, estimate.basis, estimate.coef, None)
        trials, share = block.row_trials(), success_shares(block)
        above, below = trials * share * expit(-eta), trials * (1 - share) * expit(eta)
        return Weighting((above + below) / 2, above - below)

    (total,) = gram(engine, problem.data.source, basis, weigh, weights=1, targets=1)
    variances = total.lower[0].diagonal()
    is_significant = total.moments[0] ** 2 > 2 * math.log(basis.size / _FALSE_ALARMS) * variances
    is_significant[: basis.intercept] = False
    return np.asarray(is_significant & (variances < learned.alpha))


def _log_determinant_gradient(problem: PosteriorProblem, posterior: Posterior) -> Floats:
    """The gradient of ½ log det H in the coefficients: ½ Σ p q (q − p) (xᵀ S x) x."""
    engine, covariance = problem.engine, posterior.covariance
    basis, coef = posterior.estimate.basis, posterior.estimate.coef

    def weigh(block: Block) -> Weighting:
        eta, variance = engine.kernels.project(block, basis, coef, covariance)
        third = LOGISTIC.link.slope_change(eta, LOGISTIC.link.inverse(eta), variance)
        return Weighting(eta[:0], block.row_trials() * third / 2)

    (total,) = gram(engine, problem.data.source, basis, weigh, targets=1, work=row_work(basis))
    return np.asarray(total.moments[0])
