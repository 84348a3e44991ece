"""Make an epoch's move lower the loss: an L-BFGS correction, then a line search."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from fastreg._descent.problem import Problem
from fastreg._descent.scaling import Scaling
from fastreg._solvers.lbfgs import Secants, Solver
from fastreg._solvers.objective import Point
from fastreg._typing import Floats

_REMEMBERED_MOVES = 6
_MOST_TRIALS = 30
_FLAT_ENOUGH = 0.9  # of the first slope: the strong Wolfe condition
_LOSS_ROUNDING = 1e-13


class QuasiNewton:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._secants = Secants(maxlen=_REMEMBERED_MOVES)

    def advance(self, point: Point, scaling: Scaling, solve: Solver | None = None) -> Point:
        """A point whose loss is no higher, from `solve`'s guess at H⁻¹g or a full-batch step."""
        full_batch = partial(self._scaled_gradient, scaling)
        with np.errstate(all="ignore"):
            move = self._secants.step(point.gradient, solve or full_batch)
            if not move @ point.gradient < 0:
                self._secants.clear()
                move = -full_batch(point.gradient)
            found = _search(self._problem, point, move)
            if not self._secants.add(found.coef - point.coef, found.gradient - point.gradient):
                self._secants.clear()
        return found

    def _scaled_gradient(self, scaling: Scaling, gradient: Floats) -> Floats:
        """A gradient step, with Barzilai and Borwein's length."""
        length = 1 / self._problem.n_rows
        if self._secants:
            _, change, curvature = self._secants[-1]
            length = curvature / np.square(scaling.from_gradient(change)).sum()
        return length * scaling.to_coef(scaling.from_gradient(gradient))


def _search(problem: Problem, start: Point, move: Floats) -> Point:
    """A lower point along the move, where the slope is flatter. Mostly it is the move's end."""
    first_slope = move @ start.gradient
    best, lower, length, short, long = start, start, 1.0, 0.0, math.inf
    for _ in range(_MOST_TRIALS):
        coef = start.coef + length * move
        if (coef == lower.coef).all():
            break
        trial = problem.at(coef)
        slope = move @ trial.gradient
        # Near the optimum, rounding hides the fall, but the slope still shows it.
        if trial.value <= start.value * (1 + _LOSS_ROUNDING):
            if abs(slope) <= -_FLAT_ENOUGH * first_slope:
                return trial
            best = trial if trial.value < best.value else best
        if slope < 0:
            lower, short = trial, length
            length = min(8 * length, (short + long) / 2)
        else:
            # To the minimum of the parabola through both losses and the lower slope.
            long, fall = length, (short - length) * np.vdot(move, lower.gradient)
            share = fall / (fall + trial.value - lower.value) / 2
            length = short + (long - short) * np.fmin(np.fmax(share, 1e-2), 0.7)
    return best
