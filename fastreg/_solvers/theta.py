"""The negative binomial's θ by maximum likelihood, in turns with the coefficients.

The two are orthogonal, so a few turns suffice. An infinite θ is the Poisson model.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fastreg._data import Basis, Block, Dataset, Source, counted
from fastreg._engine import Engine, row_work
from fastreg._families import Family
from fastreg._families.special import gamma_remainder_slopes
from fastreg._kernels.mixture import parts
from fastreg._kernels.summaries import Additive
from fastreg._solvers.glm import GlmFit, fit_glm, refit_glm
from fastreg._solvers.objective import Objective
from fastreg._solvers.penalty import Penalty
from fastreg._typing import Array, Floats, Integers

_MOST_PASSES, _MOST_TURNS = 60, 50
LAST_STEP = 1e-5  # in log θ. It is taken, and leaves an error near its square
LONGEST_STEP = 3.0
LARGEST = 1e8  # of θ over a typical mean. Beyond, the variance is Poisson's to rounding
_ROW_WORK = 1000


@dataclass(eq=False)
class _Sums(Additive):
    """Weighted sums over the rows."""

    slope: float = 0.0  # of the log-likelihood in θ
    curvature: float = 0.0  # its second derivative
    excess: float = 0.0  # of (y − μ)² − y: twice the slope in 1 / θ at the Poisson model
    means: float = 0.0
    squares: float = 0.0  # of the means


def estimate_theta(
    engine: Engine, source: Source, basis: Basis, family: Family, coef: Floats
) -> float:
    """The θ that is likeliest at these working coefficients, searched from the family's own.

    It is infinite where the counts show no overdispersion.
    """
    sums_at = partial(_sums, engine, source, basis, family, coef.reshape(1, -1))
    if math.isinf(theta := family.distribution.parameter):
        if not (sums := sums_at(1.0)).excess > 0:
            return theta
        theta = sums.squares / sums.excess
    at, low, high = math.log(theta), -math.inf, math.inf  # log θ, and a bracket
    for _ in range(_MOST_PASSES):
        sums = sums_at(theta := math.exp(at))
        slope = theta * sums.slope
        curvature = slope + theta * theta * sums.curvature
        if slope > 0 and theta > LARGEST * max(sums.squares / sums.means, 1.0):
            return math.inf
        step = -slope / curvature if curvature < 0 else math.copysign(1.0, slope)
        if abs(step) < LAST_STEP:
            return math.exp(at + step)
        low, high = (at, high) if slope > 0 else (low, at)
        if step > 0.9 and sums.excess <= 0:  # towards infinity, Newton's steps stay near 1
            step = LONGEST_STEP
        at += min(max(step, -LONGEST_STEP), LONGEST_STEP)
        if not low < at < high:
            at = (low + high) / 2
        if high - low < LAST_STEP**2:
            break
    return math.exp(at)


def log_change(theta: float, before: float) -> float:
    """Zero if both are infinite."""
    return 0.0 if theta == before else abs(math.log(theta) - math.log(before))


def has_settled(change: float, last: float, tol: float) -> bool:
    """A huge θ is known to few digits, since it barely matters: rounding ends its search."""
    return change <= tol or LAST_STEP > change >= last


def fit_with_theta(
    engine: Engine,
    data: Dataset,
    basis: Basis,
    family: Family,
    penalty: Penalty | None = None,
    order: Integers | None = None,
    *,
    max_iter: int,
    tol: float,
) -> GlmFit:
    """As `fit_glm`, with the family at the estimate of θ. The search starts from its own."""
    found = fit_glm(engine, data, basis, family, penalty, order, max_iter=max_iter, tol=tol)
    n_iter, last = found.n_iter, math.inf
    for turn in range(_MOST_TURNS):
        estimate, before = found.estimate, family.distribution.parameter
        theta = estimate_theta(engine, data.source, estimate.basis, family, estimate.coef)
        if has_settled(change := log_change(theta, before), last, tol):
            return replace(found, n_iter=n_iter, family=family)
        family, last = family.with_parameter(theta), change
        if found.converged:
            objective = Objective(engine, data.source, estimate.basis, family, penalty)
            found = refit_glm(objective, data, found, max_iter=max_iter, tol=tol)
        else:  # separation shows only against a cold start
            found = fit_glm(engine, data, basis, family, penalty, order, max_iter=max_iter, tol=tol)
        n_iter = min(n_iter + found.n_iter, max_iter)
        if turn and not (found.converged or found.separated.any()):
            break
    return replace(found, n_iter=n_iter, converged=False, family=family)


def _sums(
    engine: Engine, source: Source, basis: Basis, family: Family, coef: Floats, theta: float
) -> _Sums:
    def add(total: _Sums, block: Block) -> None:
        for _, part in parts(block, 8):
            if (rows := counted(part)).n_rows:
                mean = family.link.mean(engine.kernels.project(rows, basis, coef)[0][0])
                y = np.asarray(rows.y, dtype=np.float64)
                total.merge(_row_sums(y, mean, rows.row_weights(), theta))

    work = _ROW_WORK + row_work(basis, hessian=False)
    return engine.fold(source, _Sums, add, row_work=work)


def _row_sums(y: Floats, mean: Floats, weights: Floats, theta: float) -> _Sums:
    """Both derivatives are written in terms that are small where θ is large."""
    counts: Floats = y
    totals: Array = weights
    if y.max() < len(y) and ((whole := y.astype(np.intp)) == y).all():
        totals = np.bincount(whole, weights)
        counts = np.arange(len(totals), dtype=np.float64)
    slopes = gamma_remainder_slopes(counts + theta) - gamma_remainder_slopes(np.array([theta]))
    slope, curvature = np.einsum("ki,i", slopes, totals).tolist()
    residual, spread = y - mean, y + theta
    relative = residual / (mean + theta)
    logarithm = np.copysign(np.log1p(abs(residual) / np.minimum(spread, mean + theta)), residual)

    def total(values: Floats) -> float:
        return float(np.einsum("i,i", weights, values))

    return _Sums(
        slope + total(logarithm - relative),
        curvature + total(relative * relative / spread),
        total(residual * residual - y),
        total(mean),
        total(mean * mean),
    )
