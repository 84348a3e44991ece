"""Firth's logistic regression: minimise the loss less ½ log det H, where H is its Hessian.

The gradient is that of the plain loss once each row gains h/2 successes in h more trials, h being
its leverage. The Hessian of those augmented rows is nearly the true one; BFGS supplies the rest.
"""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from fastreg._data import Block, Dataset
from fastreg._data.basis import Basis
from fastreg._engine import Engine
from fastreg._engine.passes import row_work
from fastreg._kernels.summaries import Derivatives, Family
from fastreg._solvers.estimate import Estimate
from fastreg._solvers.factor import Factor
from fastreg._solvers.glm import GlmFit, fit_glm, null_model, null_start
from fastreg._solvers.newton import Curvature, search
from fastreg._solvers.objective import Objective, Point
from fastreg._solvers.start import start_from_null
from fastreg._typing import Floats, Integers, Mask

_MEMORY = 8  # steps that BFGS remembers
_MOST_PLAIN_ITERATIONS = 10
_ROWS_PER_COEF = 100  # from which the plain fit is so near that it is the cheaper start
_SMALL_ROWS = 10_000


@dataclass(frozen=True, eq=False)
class _FirthPoint(Point):
    """`hessian` is that of the augmented rows."""

    information: Factor  # of the plain Hessian
    pull: Floats  # the penalty's part of the gradient


@dataclass(frozen=True, eq=False, kw_only=True)
class _Jeffreys(Objective):
    active: Mask

    def at(self, coef: Floats, *, hessian: bool = True) -> Point:
        """Two passes, since the leverages need all of H."""
        plain = super().at(coef)
        if plain.hessian is None or not plain.is_finite:
            return plain
        engine, basis, information = self.engine, self.basis, Factor.of(plain.hessian, self.active)
        plain, inverse, matrix = plain.without_hessian(), information.inverse(), coef[None]

        def add(total: Derivatives, block: Block) -> None:
            assert block.y is not None
            kernels = engine.kernels
            curvature = kernels.row_derivatives(block, basis, Family.BINOMIAL, matrix)[2][0]
            with np.errstate(all="ignore"):  # an overlong step shows in the summary
                leverage = curvature * kernels.project(block, basis, matrix[:0], inverse)[1]
            weights = np.ones(1) if block.weights is None else block.weights.astype(np.float64)
            trials = weights * (1.0 if block.trials is None else block.trials) + leverage
            augmented = replace(
                block, y=weights * block.y + leverage / 2, weights=None, trials=trials
            )
            kernels.add_derivatives(total, augmented, basis, Family.BINOMIAL, matrix)

        total = engine.fold(
            self.source,
            lambda: Derivatives.zeros(1, basis.size, hessian=True),
            add,
            row_work=3 * row_work(basis),
            summary_bytes=8 * basis.size**2,
        )
        value, gradient = plain.loss - information.log_determinant() / 2, total.gradient[0]
        pull = gradient - plain.gradient
        return _FirthPoint(coef, plain.loss, value, gradient, total.hessian(), information, pull)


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
    null, scale = null_model(Family.BINOMIAL, data.totals)
    objective, coef = _start(engine, data, basis, order, null)
    point = objective.at(coef)
    assert isinstance(point, _FirthPoint)
    if data.source.in_memory and data.source.n_rows <= _SMALL_ROWS:
        tol /= 100  # passes are so cheap that two more digits come almost free
    steps: deque[tuple[Floats, Floats]] = deque(maxlen=_MEMORY)
    first, last_size, n_iter = point.information, math.inf, 0
    while True:
        n_iter += 1
        step = _step(point, steps)
        size = math.sqrt(max(-float(point.gradient @ step), 0.0) / scale)
        # As in `minimise`: rows that have no curvature left still count, until progress stalls.
        reach = math.sqrt(first.squared_norm(step) / scale)
        converged = max(size, reach) <= tol or last_size <= size <= max(tol, 1e-13)
        if converged or n_iter > max_iter:
            break
        found = search(objective, point, step, scale, hessian=True)
        if not isinstance(found, _FirthPoint):
            break
        steps.append((found.coef - point.coef, found.pull - point.pull))
        point, last_size = found, size
    # The penalty's slope balances the loss's, so the last step changes the loss at first order.
    step *= converged
    loss = point.loss + float((point.gradient - point.pull) @ step)
    estimate = Estimate(objective.basis, (point.coef + step)[None], point.information)
    separated = np.zeros((1, basis.size), dtype=bool)
    return GlmFit(estimate, loss, point.value, min(n_iter, max_iter), converged, separated)


def _start(
    engine: Engine, data: Dataset, basis: Basis, order: Integers | None, null: Floats
) -> tuple[_Jeffreys, Floats]:
    """The plain fit, where it is near and exists; otherwise the mean response."""
    family, source = Family.BINOMIAL, data.source
    if source.n_rows >= max(_ROWS_PER_COEF * basis.size, _SMALL_ROWS):
        fit = fit_glm(
            engine, data, basis, family, None, order, max_iter=_MOST_PLAIN_ITERATIONS, tol=1e-4
        )
        if fit.converged:
            found = fit.estimate
            return _Jeffreys(engine, source, found.basis, family, active=found.active), found.coef[
                0
            ]
    plain = Objective(engine, source, basis, family)
    plain, point, factor, _ = start_from_null(plain, data, null_start(plain, data, null), order)
    return _Jeffreys(engine, source, plain.basis, family, active=factor.active), point.coef


def _step(point: _FirthPoint, steps: deque[tuple[Floats, Floats]]) -> Floats:
    """The loss's curvature is known here, so only the penalty's is taken from earlier steps."""
    assert point.hessian is not None
    upper, active = point.information.upper, point.information.active
    curvature = Curvature(Factor.of(point.hessian, active))
    for step, pull in steps:
        change = np.zeros(len(step))
        change[active] = upper.T @ (upper @ step[active]) + pull[active]
        if (along := float(step @ change)) > 0.01 * curvature.factor.squared_norm(step):
            curvature.updates.append((step, change, along))
    return curvature.step(point.gradient)
