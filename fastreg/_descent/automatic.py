"""Descent with `learning_rate="auto"`, in standardised coordinates.

The first epoch, like each `partial_fit`, is stochastic gradient descent with a decaying step,
and its result is the average of its path. That comes within sampling error of the optimum, and
more such epochs would gain little. So later ones are variance-reduced (SVRG): a row contributes
only its gradient's change since the epoch began, beside the full gradient there, and the error
falls geometrically. Their moves are corrected by the earlier ones, as in L-BFGS, and a line
search makes the loss fall. A full batch is the same without the rows' part.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from fastreg._descent.problem import Descent, Ending, Problem
from fastreg._descent.scaling import Scaling, TermMoments, estimate_moments
from fastreg._kernels.summaries import TILE_ROWS
from fastreg._kernels.sweeps import MOST_CURVATURE, TOTAL_CURVATURE, AveragedState, Schedule, Window
from fastreg._solvers.lbfgs import QuasiNewton, Secants, Solver
from fastreg._typing import Floats

_FIRST_STEP = 0.5  # of the step that would fit an average row exactly
_STEADY_ROWS = 30  # for each term, before the step begins to decay
_EPOCHS_PER_SCALING = 8
_NO_SNAPSHOT = np.empty(0)


def update_automatically(problem: Problem) -> Descent:
    """One epoch of averaged stochastic descent, from wherever the last one ended."""
    moments, scaling = _standardise(problem)
    rows = _StochasticEpochs(problem, scaling.damped(moments))
    coef, iterate = rows.average()
    path = [(coef, problem.mean_loss(problem.at(coef)))] if problem.needs_loss else []
    state = replace(problem.state_after(1, coef, iterate), moments=moments)
    return Descent(state, Ending.UNFINISHED, path)


def descend_automatically(problem: Problem, *, warm: bool) -> Descent:
    """Descend to the optimum. A `warm` start skips the plain epoch, whose noise would spoil it."""
    plain_first = not (warm or problem.is_full_batch)
    if plain_first and problem.max_epochs == 1 and problem.tol is None:
        return update_automatically(problem)
    moments, scaling = _standardise(problem)
    rows = _StochasticEpochs(problem, scaling.damped(moments))
    lbfgs = QuasiNewton(problem.at, rescale=False)
    point = problem.at(rows.average()[0] if plain_first else problem.start.coef)
    if not point.is_finite:
        problem.data.refuse_non_finite()

    is_curved = not problem.family.is_linear
    # A sample can miss an outlier; and one that is classified well has lost its curvature.
    may_be_stale = is_curved or moments.sampled
    has_outliers = is_curved and not moments.has_no_outlier(problem.basis.n_dense)
    path = []
    for epoch in range(problem.max_epochs):
        ending = None
        if epoch or not plain_first:
            full_batch = partial(_scaled_gradient, lbfgs.secants, scaling, problem.n_rows)
            # Among decorrelated terms, the full gradient alone points nearly at the optimum.
            if problem.is_full_batch or scaling.mixing is not None:
                point = lbfgs.advance(point, full_batch)
                ending = problem.ending_at(point, scaling)
            if not (problem.is_full_batch or ending):
                point = lbfgs.advance(point, rows.solver(point.coef), full_batch)
        if problem.record:
            path.append((point.coef, problem.mean_loss(point)))
        ending = ending or problem.ending_at(point, scaling)
        is_slow = not ending and may_be_stale and (epoch + 1) % _EPOCHS_PER_SCALING == 0
        if is_slow or (ending == Ending.CONVERGED and has_outliers):
            exact, scaling = problem.curvature_at(point)
            rows, may_be_stale = _StochasticEpochs(problem, scaling.damped(exact)), is_curved
            ending = problem.ending_at(point, scaling)
        if ending:
            break
    state = replace(problem.state_after(epoch + 1, point.coef), moments=moments)
    return Descent(state, ending or Ending.UNFINISHED, path)


def _standardise(problem: Problem) -> tuple[TermMoments, Scaling]:
    moments = estimate_moments(problem.engine, problem.data, problem.basis)
    if problem.start.moments is not None:
        moments = problem.start.moments.merge(moments)
    return moments, Scaling.of(moments, problem.basis, problem.curvature, problem.alpha)


class _StochasticEpochs:
    """Stochastic epochs. Each measures the rows' curvature, which sets the next one's step."""

    def __init__(self, problem: Problem, scaling: Scaling) -> None:
        self._problem, self._scaling = problem, scaling
        self._curvature = scaling.size / _FIRST_STEP

    def average(self) -> tuple[Floats, Floats]:
        """A plain epoch: the average of the iterates, and the last one."""
        problem, scaling, start = self._problem, self._scaling, self._problem.start
        counters = np.array([start.n_visits, start.n_visits, 0.0, 0.0, 0.0])
        iterate, average = scaling.from_coef(start.iterate), scaling.from_coef(start.coef)
        state = AveragedState(iterate, average, counters)
        decay = 1 / (_STEADY_ROWS * scaling.size * problem.batch_size)
        self._sweep(state, decay, start.n_visits + problem.n_rows, _NO_SNAPSHOT, _NO_SNAPSHOT)
        if not np.isfinite(state.average).all():
            problem.data.refuse_non_finite()
        return scaling.to_coef(state.average), scaling.to_coef(state.coef)

    def solver(self, snapshot: Floats) -> Solver:
        """A variance-reduced epoch, which takes a gradient g to about H⁻¹g."""
        scaling, n_rows, size = self._scaling, self._problem.n_rows, len(self._scaling.scale)

        def solve(gradient: Floats) -> Floats:
            full_gradient = scaling.from_gradient(gradient) / n_rows
            state = AveragedState(np.zeros(size), np.zeros(size), np.zeros(5))
            self._sweep(state, 0.0, n_rows, scaling.from_coef(snapshot), full_gradient)
            return -scaling.to_coef(state.average)

        return solve

    def _sweep(
        self, state: AveragedState, decay: float, last: int, snapshot: Floats, full_gradient: Floats
    ) -> None:
        problem, scaling = self._problem, self._scaling
        period = min(max(TILE_ROWS, problem.basis.n_sparse // 8), problem.n_rows)
        # The penalty is applied once a period, and must not come too late.
        curvature = max(self._curvature, period * float(scaling.penalty.max()), problem.batch_size)

        def sweep(window: Window) -> None:
            size = min(problem.batch_size, len(window.order))
            schedule = Schedule(
                1 / curvature, decay, size, period, last, scaling.penalty, snapshot, full_gradient
            )
            problem.engine.descent_kernels.sweep_runs(state, window, problem.family, schedule)

        problem.epoch(sweep, scaling.scale, scaling.mixing)
        mean = state.counters[TOTAL_CURVATURE] / problem.n_rows
        self._curvature = float(max(mean / _FIRST_STEP, state.counters[MOST_CURVATURE]))


def _scaled_gradient(secants: Secants, scaling: Scaling, n_rows: int, gradient: Floats) -> Floats:
    """A gradient step, with Barzilai and Borwein's length."""
    length = 1 / n_rows
    if secants:
        _, change, curvature = secants[-1]
        length = curvature / np.square(scaling.from_gradient(change)).sum()
    return length * scaling.to_coef(scaling.from_gradient(gradient))
