"""Update a full posterior with k rows in k p² operations, where a new factor would take p³.

The mode moves within the span of S Xᵀ, so Newton's method has k unknowns. The factor U of the
precision takes in the rows by a QR step, which is stable however many follow.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack
from scipy.special import expit, log_expit

from fastreg._bayes.fitted import BayesianFit
from fastreg._bayes.laplace import VAGUE, Posterior, PosteriorProblem
from fastreg._bayes.prior import REFLECTORS_AT_ONCE, Prior
from fastreg._data import Basis
from fastreg._kernels.terms import Tile, load
from fastreg._solvers.cholesky import Cholesky
from fastreg._solvers.objective import Estimate
from fastreg._typing import Floats, Integers

_ALWAYS_FEW, _TERMS_PER_ROW = 8, 4
# Past these, the general update serves, which finds better coordinates.
_MOST_INFLATION, _MOST_GAIN = 1e6, 1e8
_LARGEST_LOG_ODDS = 100


@dataclass(frozen=True, eq=False)
class FewRows:
    """The rows, and the posterior before them, in the same working terms."""

    basis: Basis
    mean: Floats
    upper: Floats
    tile: Tile
    terms: Floats  # (n_rows, n_terms)

    @classmethod
    def of(
        cls, problem: PosteriorProblem, last: BayesianFit, prior: Prior, positions: Integers
    ) -> "FewRows | None":
        """None if they are not few. `prior` covers any new levels; the others have `positions`."""
        source, size = problem.data.source, problem.basis.size
        basis, mean, upper = last.basis, last.coef[0], last.posterior.estimate.factor.upper
        if not source.in_memory or source.n_rows > max(_ALWAYS_FEW, size // _TERMS_PER_ROW):
            return None
        if size > basis.size:
            if basis.recoding is not None:
                return None
            basis = replace(basis, n_sparse=problem.basis.n_sparse)
            mean, upper = prior.mean.copy(), np.diag(np.sqrt(prior.precision)).T
            mean[positions] = last.coef[0]
            upper[np.ix_(positions, positions)] = last.posterior.estimate.factor.upper
        with np.errstate(all="ignore"):
            tile = load(problem.data.sample(source.n_rows), basis)
            terms = tile.toarray()
            is_finite = np.isfinite(np.vdot(terms, terms) + tile.y @ tile.y)
        return cls(basis, mean, upper, tile, terms) if is_finite and size else None

    def linear(self) -> tuple[Estimate, float] | None:
        """The new posterior, and what the rows add to the sum of squares."""
        size, tile = len(self.mean), self.tile
        augmented = np.zeros((size + 1, size + 1), order="F")
        augmented[:size, :size] = self.upper
        rows = np.column_stack([self.terms, tile.y - tile.offset - self.terms @ self.mean])
        both = _with_rows(augmented, np.sqrt(tile.weights)[:, None] * rows)
        upper = np.asfortranarray(both[:size, :size])
        estimate = self._estimate(lapack.dtrtrs(upper, both[:size, size])[0], upper)
        return (estimate, float(both[size, size]) ** 2) if estimate else None

    def logistic(self, problem: PosteriorProblem, anchor: Floats | None) -> Posterior | None:
        """Laplace's posterior."""
        tile, totals = self.tile, problem.data.totals
        if anchor is not None:  # a vague intercept may need `with_half_an_outcome`
            centre = lapack.dtrtrs(self.upper, self.basis.rotate_rows(anchor), trans=1)[0]
            if centre @ centre >= VAGUE:
                return None
        roots = lapack.dtrtrs(self.upper, self.terms.T, trans=1)[0]
        covariance = roots.T @ roots  # of the rows' linear predictors
        if covariance.trace() * totals.trials > _MOST_GAIN:
            return None
        start = self.terms @ self.mean + tile.offset
        given = problem, tile, start, covariance
        found = _short_move(*given) or _mode(*given)
        if found is None:
            return None
        shares, value, curvature, n_iter = found
        rows = np.sqrt(curvature)[:, None] * self.terms
        upper = _with_rows(np.array(self.upper, order="F"), rows)
        estimate = self._estimate(lapack.dtrtrs(self.upper, roots @ shares)[0], upper)
        shrinkage = float(np.log(self.upper.diagonal() / upper.diagonal()).sum())
        evidence = totals.log_constant - value + shrinkage
        return Posterior(estimate, evidence, n_iter, True, of_few_rows=True) if estimate else None

    def _estimate(self, move: Floats, upper: Floats) -> Estimate | None:
        dense = upper[: self.basis.n_dense, : self.basis.n_dense]
        inflation = np.einsum("ij,ij->j", dense, dense) / dense.diagonal() ** 2
        if not inflation.max(initial=0) <= _MOST_INFLATION:
            return None
        return Estimate(self.basis, (self.mean + move)[None], Cholesky(upper, upper.diagonal() > 0))


def _mode(
    problem: PosteriorProblem, tile: Tile, start: Floats, covariance: Floats
) -> tuple[Floats, float, Floats, int] | None:
    """Minimise ½ aᵀVa + loss(η + Va). It gives a, that value, the curvatures and the iterations."""
    successes, failures = tile.weights * tile.y, tile.weights * (tile.trials - tile.y)
    identity, shares, eta = np.eye(len(start)), np.zeros(len(start)), start

    def value_at(shares: Floats, eta: Floats) -> float:
        return float(
            shares @ (eta - start) / 2 - successes @ log_expit(eta) - failures @ log_expit(-eta)
        )

    is_last = False
    for n_iter in range(problem.max_iter + 1):
        mean, complement = expit(eta), expit(-eta)
        curvature = (successes + failures) * mean * complement
        if is_last:
            return shares, value_at(shares, eta), curvature, n_iter
        downhill = successes * complement - failures * mean - shares
        step = lapack.dgesv(identity + curvature[:, None] * covariance, downhill)[2]
        move = covariance @ step
        # Newton's method squares its error. A step below 1 in η always lowers a logistic loss.
        is_last = (length := move @ move) <= problem.tol / 100
        while length > 1 and value_at(shares + step, eta + move) > value_at(shares, eta):
            step, move, length = step / 2, move / 2, length / 4
        shares, eta = shares + step, eta + move
    return None


def _short_move(
    problem: PosteriorProblem, tile: Tile, start: Floats, covariance: Floats
) -> tuple[Floats, float, Floats, int] | None:
    """`_mode` in plain floats, a tenth of an update faster, for one row that moves η by under 1."""
    trials, variance, first = problem.data.totals.trials, covariance.item(0), start.item(0)
    if len(start) > 1 or variance * trials > 1 or abs(first) > _LARGEST_LOG_ODDS:
        return None
    successes, share, is_last = tile.weights.item() * tile.y.item(), 0.0, False
    for n_iter in range(problem.max_iter + 1):
        odds = math.exp(first + variance * share)
        curvature = trials * odds / (1 + odds) ** 2
        if is_last:
            loss = successes * math.log1p(1 / odds) + (trials - successes) * math.log1p(odds)
            return np.array([share]), variance * share**2 / 2 + loss, np.array([curvature]), n_iter
        step = (successes - trials * odds / (1 + odds) - share) / (1 + curvature * variance)
        share, is_last = share + step, (variance * step) ** 2 <= problem.tol / 100
    return None


def _with_rows(upper: Floats, rows: Floats) -> Floats:
    """The factor of UᵀU + XᵀX, with a positive diagonal, in the place of U."""
    upper = lapack.dtpqrt(0, min(len(upper), REFLECTORS_AT_ONCE), upper, rows, overwrite_a=1)[0]
    upper *= np.copysign(1.0, upper.diagonal())[:, None]
    upper += 0.0  # no negative zeros below the diagonal
    return upper
