"""Descent with a constant step on the raw columns: θ ← θ − η g, with g a batch's mean gradient."""

import math
from dataclasses import replace
from typing import NoReturn

import numpy as np

from fastreg._descent.curvature import Curvature
from fastreg._descent.problem import Descent, Ending, Problem
from fastreg._descent.scaling import Scaling, estimate_moments, measure_rows, pad, unpad
from fastreg._kernels.sweeps import BatchState, ConstantStep
from fastreg._solvers.objective import Point
from fastreg._typing import Floats
from fastreg.exceptions import DivergenceError

# Epochs without a new lowest loss: after these, the iterates count as stationary, or stalled.
_STATIONARY, _STALLED = 5, 10
_MOST_ERRORS = 2  # standard errors in one term, which could otherwise hide among many
_MOST_EXCESS = 0.1  # of the loss: separable classes, or too few rows, have no sampling error
# Multiples of the loss at the start or at zero. Stochastic steps may raise it for a while.
_MOST_LOSS_ON_THE_WAY, _MOST_LOSS_AT_THE_END = 1e6, 10.0
_LOSS_ROUNDING = 1e-9


def descend_by_the_book(problem: Problem, rate: float) -> Descent:
    """Raises `DivergenceError` if the step is too large."""
    coef, null_loss = problem.start.coef, problem.start.null_loss
    scaling: Scaling | Curvature | None = None
    if problem.tol is not None and problem.n_outputs == 1:
        moments = estimate_moments(problem.engine, problem.data, problem.basis)
        scaling = Scaling.of(moments, problem.basis, problem.curvature, problem.alpha)
    point = problem.at(coef) if problem.is_full_batch or not problem.start.n_epochs else None
    if point is not None and not point.is_finite:
        problem.data.refuse_non_finite()
    if problem.tol is not None and scaling is None:
        scaling = problem.curvature_by_term(0 * coef)
    lowest = math.inf if point is None else problem.mean_loss(point)
    ceiling = null_loss if problem.start.n_epochs else max(null_loss, lowest)
    # On a quadratic, every full-batch step lowers the loss, unless it diverges.
    monotone = problem.is_full_batch and problem.family.is_linear
    monotone &= not problem.start.n_epochs and problem.max_epochs > 1

    path, ending, lowest_at = [], None, 0
    for epoch in range(1, problem.max_epochs + 1):
        if point is not None and problem.is_full_batch:
            with np.errstate(all="ignore"):
                coef = coef - rate * problem.multiple / problem.data.totals.weight * point.gradient
        else:
            coef = _sweep(problem, coef, rate)
        is_last = epoch == problem.max_epochs or not np.isfinite(coef).all()
        if not (is_last or problem.is_full_batch or problem.needs_loss):
            continue
        point = problem.at(coef)
        loss = problem.mean_loss(point)
        if monotone and loss > lowest + _LOSS_ROUNDING * ceiling:
            _refuse_step(problem, rate, epoch)
        if loss < lowest:
            lowest, lowest_at = loss, epoch
        if problem.record:
            path.append((coef, loss))
        if scaling is not None and point.is_finite:
            ending = _ending(problem, point, scaling, epoch - lowest_at)
        most = _MOST_LOSS_AT_THE_END if is_last or ending else _MOST_LOSS_ON_THE_WAY
        if not loss <= most * ceiling:  # these rows may just be larger than any before
            ceiling = max(ceiling, problem.mean_loss(problem.at(np.zeros(len(coef)))))
        if not loss <= most * ceiling:
            _refuse_step(problem, rate, epoch)
        if ending:
            break
    state = replace(problem.state_after(epoch, coef), null_loss=ceiling)
    return Descent(state, ending or Ending.UNFINISHED, path)


def _sweep(problem: Problem, coef: Floats, rate: float) -> Floats:
    basis, weight = problem.basis, problem.total_weight
    rate *= problem.multiple
    rule = ConstantStep(
        rate * (problem.start.n_rows + problem.n_rows) / weight,  # weights count against their mean
        1 - rate * problem.alpha / weight,
        int(basis.intercept),
        problem.batch_size,
        problem.n_rows,
    )
    coef = np.array([pad(each, basis.n_dense) for each in coef.reshape(-1, basis.size)])
    batch = BatchState(coef, np.zeros(coef.shape), np.array([0.0, 0.0, 1.0]))
    sweep = problem.engine.descent_kernels.sweep_batches
    problem.epoch(lambda window: sweep(batch, window, problem.family, rule), np.ones(coef.shape[1]))
    return np.concatenate([unpad(each, basis.n_dense) for each in coef])


def _ending(
    problem: Problem, point: Point, scaling: Scaling | Curvature, idle_epochs: int
) -> Ending | None:
    if (ending := problem.ending_at(point, scaling)) or idle_epochs < _STATIONARY:
        return ending
    if not problem.is_full_batch and _is_within_sampling_error(problem, point):
        return Ending.CONVERGED
    return Ending.STALLED if idle_epochs >= _STALLED else None


def _is_within_sampling_error(problem: Problem, point: Point) -> bool:
    """Whether the loss exceeds its minimum by no more than the true coefficients' would."""
    is_single = problem.n_outputs == 1
    scaling = problem.curvature_at(point)[1] if is_single else problem.curvature_by_term(point.coef)
    loss = problem.mean_loss(point)
    per_term = (loss if problem.family.is_linear else 1 / 2) / problem.data.totals.n_rows
    excess = problem.remaining_losses(point, scaling)
    most = min(scaling.size * per_term, _MOST_EXCESS * loss)
    return bool(excess.sum() <= most and excess.max() <= _MOST_ERRORS**2 * per_term)


def _refuse_step(problem: Problem, rate: float, epoch: int) -> NoReturn:
    moments = measure_rows(problem.engine, problem.data.source, problem.basis)
    if not (moments.is_finite and problem.at(0 * problem.start.coef).is_finite):
        problem.data.refuse_non_finite()
    # A batch's curvature lies between that of all rows and that of the largest row.
    n_dense = 0 if moments.gram is None else len(moments.gram)
    largest = moments.squares[n_dense:].sum()
    if moments.gram is not None and n_dense:
        largest += np.linalg.eigvalsh(moments.gram)[-1]
    if not problem.is_full_batch:
        largest += max(moments.largest_row * moments.n_rows - largest, 0) / problem.batch_size
        # Noisy steps must also be short enough to stay within sampling error.
        typical = moments.squares.sum() / max(np.count_nonzero(moments.squares), 1)
        largest = max(largest, typical * problem.n_rows / problem.batch_size)
    largest *= problem.family.distribution.largest_variance
    curvature = largest / moments.weight + problem.alpha / problem.total_weight
    raise DivergenceError(
        f"The loss grew in epoch {epoch}: learning_rate={rate:g} is too large for these columns. "
        f'Try learning_rate={1 / (problem.multiple * curvature):.2g}, or "auto".'
    )
