"""Firth's logistic regression: minimise the loss less ½ log det H, where H is its Hessian.

The gradient is that of the plain loss once each row gains h/2 successes in h more trials, h being
its leverage. The Hessian of those augmented rows is nearly the true one; BFGS supplies the rest.

The objective is not convex. Outliers in a column can give it several minima: one near the other
rows' fit, and for each outlier one with a slope so small that it adds to H. These are compared.
"""

import math
from collections import deque
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from fastreg._data import Basis, Block, Dataset, counted_sample
from fastreg._engine import Engine, row_work
from fastreg._families import LOGISTIC
from fastreg._kernels.summaries import Additive, Derivatives
from fastreg._kernels.terms import load, project
from fastreg._solvers.cholesky import Cholesky
from fastreg._solvers.glm import GlmFit, fit_glm, null_model, null_start
from fastreg._solvers.lbfgs import Secants
from fastreg._solvers.newton import Start, minimise, search
from fastreg._solvers.objective import Estimate, Objective, Point
from fastreg._solvers.penalty import Penalty
from fastreg._solvers.start import start_from_null, term_squares
from fastreg._typing import Floats, Integers, Mask

_MEMORY = 8  # steps that BFGS remembers
_MOST_PLAIN_ITERATIONS = 10
_ROWS_PER_COEF = 100  # from which the plain fit is so near that it is the cheaper start
_SMALL_ROWS = 10_000
_FAR_VARIANCE = 16.0  # of an outlier's linear predictor
_OUTLYING = 50.0  # a term's mean square over its median square, where outliers dominate it
_WEAK_RIDGE = 0.1  # on terms of unit size
_MOST_RESTARTS = 3
_RESTART_ETA = 2.0  # about where an outlier's own loss balances its part in log det H

_Restart = tuple[float, Floats]  # the possible gain, and a start near an outlier's own minimum


@dataclass(frozen=True, eq=False)
class _FirthPoint(Point):
    """`hessian` is that of the augmented rows."""

    information: Cholesky  # of the plain Hessian
    penalty_gradient: Floats
    restarts: list[_Restart]


@dataclass(eq=False)
class _AugmentedSums(Additive):
    derivatives: Derivatives
    restarts: list[_Restart] = field(default_factory=list)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Jeffreys(Objective):
    active: Mask

    def at(self, coef: Floats, *, hessian: bool = True) -> Point:
        """Two passes, since the leverages need all of H."""
        plain = super().at(coef)
        if plain.hessian is None or not plain.is_finite:
            return plain
        engine, basis = self.engine, self.basis
        information = Cholesky.of(plain.hessian, self.active)
        plain, inverse, matrix = plain.without_hessian(), information.inverse(), coef[None]

        def add(total: _AugmentedSums, block: Block) -> None:
            assert block.y is not None
            kernels = engine.kernels
            curvature = kernels.row_derivatives(block, basis, LOGISTIC, matrix)[2][0]
            variance = kernels.project(block, basis, matrix[:0], inverse)[1]
            with np.errstate(all="ignore"):  # an overlong step shows in the summary
                leverage = curvature * variance
                if len(far := np.flatnonzero(variance > _FAR_VARIANCE)):
                    found = _restarts(block.take(far), basis, coef, inverse, variance[far])
                    total.restarts = _best(total.restarts + found)
            weights = np.ones(1) if block.weights is None else block.weights.astype(np.float64)
            trials = weights * (1.0 if block.trials is None else block.trials) + leverage
            successes = weights * block.y + leverage / 2
            augmented = replace(block, y=successes, weights=None, trials=trials)
            kernels.add_derivatives(total.derivatives, augmented, basis, LOGISTIC, matrix)

        sums = engine.fold(
            self.source,
            lambda: _AugmentedSums(Derivatives.zeros(1, basis.size, True, engine.kernels.zeros)),
            add,
            row_work=3 * row_work(basis),
            summary_bytes=8 * basis.size**2,
        )
        total = sums.derivatives
        value, gradient = plain.loss - information.log_determinant() / 2, total.gradient[0]
        slope, second, best = gradient - plain.gradient, total.hessian(), _best(sums.restarts)
        return _FirthPoint(coef, plain.loss, value, gradient, second, information, slope, best)


def _restarts(
    rows: Block, basis: Basis, coef: Floats, inverse: Floats, variance: Floats
) -> list[_Restart]:
    """For rows whose η, if moved to zero, may gain more in log det H than it costs in loss."""
    (eta,), _ = project(rows, basis, coef[None])
    gain = 2 * np.log1p(rows.row_trials() * variance / 4) - eta**2 / variance
    best = np.argsort(-gain)[:_MOST_RESTARTS]
    if not len(best := best[gain[best] > 0]):
        return []
    directions = project(rows.take(best), basis, inverse)[0] / variance[best]
    steps = directions * (eta.clip(-_RESTART_ETA, _RESTART_ETA) - eta)[best]
    return list(zip(gain[best].tolist(), coef + steps.T, strict=True))


def _best(restarts: list[_Restart]) -> list[_Restart]:
    return sorted(restarts, key=lambda restart: -restart[0])[:_MOST_RESTARTS]


def fit_firth(
    engine: Engine,
    data: Dataset,
    basis: Basis,
    order: Integers | None,
    *,
    max_iter: int,
    tol: float,
) -> GlmFit:
    """The estimate's factor is that of the plain Hessian, whose inverse is the covariance."""
    family, source = LOGISTIC, data.source
    null, scale = null_model(family, data.totals)
    descend = partial(_descend, scale=scale, max_iter=max_iter, tol=tol)
    fits = []
    if source.n_rows >= max(_ROWS_PER_COEF * basis.size, _SMALL_ROWS):
        near = fit_glm(
            engine, data, basis, family, None, order, max_iter=_MOST_PLAIN_ITERATIONS, tol=1e-4
        )
        if near.converged:
            found = near.estimate
            objective = _Jeffreys(engine, source, found.basis, family, active=found.active)
            fit, restarts = descend(objective, found.coef[0])
            if not restarts:
                return fit
            fits = [fit, *(descend(objective, coef)[0] for _, coef in restarts)]

    plain = Objective(engine, source, basis, family)
    start = start_from_null(plain, data, null_start(plain, data, null), order)
    objective = _Jeffreys(engine, source, start.objective.basis, family, active=start.factor.active)
    if not fits and (coef := _ridge_start(data, basis, start, scale)) is not None:
        fit, restarts = descend(objective, coef)
        fits = [fit, *(descend(objective, coef)[0] for _, coef in restarts)]
    fits.append(descend(objective, start.point.coef)[0])
    return min(fits, key=lambda fit: (not fit.converged, fit.value))


def _descend(
    objective: _Jeffreys, coef: Floats, *, scale: float, max_iter: int, tol: float
) -> tuple[GlmFit, list[_Restart]]:
    """The local minimum, and starts from which a lower one may be reached."""
    basis, source, point = objective.basis, objective.source, objective.at(coef)
    assert isinstance(point, _FirthPoint)
    if source.in_memory and source.n_rows <= _SMALL_ROWS:
        tol /= 100  # passes are so cheap that two more digits come almost free
    steps: deque[tuple[Floats, Floats]] = deque(maxlen=_MEMORY)
    first, last_size, n_iter = point.information, math.inf, 0
    while True:
        n_iter += 1
        step = _step(point, steps)
        size = math.sqrt(max(-float(point.gradient @ step), 0.0) / scale)
        # As in `minimise`, the step is also measured by the first Hessian, until progress stalls.
        first_size = math.sqrt(first.squared_norm(step) / scale)
        converged = max(size, first_size) <= tol or last_size <= size <= max(tol, 1e-13)
        if converged or n_iter > max_iter:
            break
        found = search(objective, point, step, scale, hessian=True)
        if not isinstance(found, _FirthPoint):
            break
        steps.append((found.coef - point.coef, found.penalty_gradient - point.penalty_gradient))
        point, last_size = found, size
    # The penalty's slope balances the loss's, so the last step changes the loss at first order.
    step *= converged
    loss = point.loss + float((point.gradient - point.penalty_gradient) @ step)
    estimate = Estimate(basis, (point.coef + step)[None], point.information)
    separated = np.zeros((1, basis.size), dtype=bool)
    value = point.loss - estimate.log_determinant() / 2  # the same in any rotation
    fit = GlmFit(estimate, loss, value, min(n_iter, max_iter), converged, separated)
    return fit, point.restarts


def _ridge_start(data: Dataset, basis: Basis, start: Start, scale: float) -> Floats | None:
    """If outliers dominate a dense term, the plain fit, kept finite by a weak ridge."""
    sample = counted_sample(data, 255)
    squares = np.sort(np.square(load(sample, replace(basis, n_sparse=0)).dense), axis=0)
    zeros = np.count_nonzero(squares == 0, axis=0)
    typical = squares[(zeros + len(squares) - 1) // 2, np.arange(basis.n_dense)]

    objective, point, factor, _ = start
    mean_squares = term_squares(objective.basis, factor)[: basis.n_dense] / scale
    if not ((typical > 0) & (mean_squares > _OUTLYING * typical)).any():
        return None
    diagonal = _WEAK_RIDGE * np.append(typical, np.ones(basis.n_sparse))
    ridge = Penalty(np.empty((0, basis.n_dense)), diagonal, objective.unrotate(point.coef))
    start = Start(replace(objective, penalty=ridge), point, factor, False)
    return minimise(start, scale, max_iter=100, tol=1e-4).point.coef


def _step(point: _FirthPoint, steps: deque[tuple[Floats, Floats]]) -> Floats:
    """The loss's curvature is known here, so only the penalty's is taken from earlier steps."""
    assert point.hessian is not None
    upper, active = point.information.upper, point.information.active
    factor, secants = Cholesky.of(point.hessian, active), Secants()
    for step, penalty_change in steps:
        change = np.zeros(len(step))
        change[active] = upper.T @ (upper @ step[active]) + penalty_change[active]
        secants.add(step, change, 0.01 * factor.squared_norm(step))
    return secants.step(point.gradient, factor.solve)
