"""Turn an epoch's move into a sure fall of the loss: L-BFGS's correction, and a line search."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from functools import partial

import numpy as np

from fastreg._descent.problem import Problem
from fastreg._descent.scaling import Scaling
from fastreg._solvers.objective import Point
from fastreg._typing import Floats

_REMEMBERED_MOVES = 6
_MOST_TRIALS = 30
_FLAT_ENOUGH = 0.9  # of the first slope: the strong Wolfe condition
_LOSS_ROUNDING = 1e-13

Solver = Callable[[Floats], Floats]


class Secants:
    """The latest moves, each with the change of the gradient that it made, and their product."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._pairs: deque[tuple[Floats, Floats, float]] = deque(maxlen=_REMEMBERED_MOVES)

    def advance(self, point: Point, scaling: Scaling, solve: Solver | None = None) -> Point:
        """A point whose loss is no higher, from `solve`'s guess at H⁻¹g or a full-batch step."""
        full_batch = partial(self._scaled_gradient, scaling)
        with np.errstate(all="ignore"):
            move = self._corrected(point.gradient, solve or full_batch)
            if not move @ point.gradient < 0:
                self._pairs.clear()
                move = -full_batch(point.gradient)
            found = _search(self._problem, point, move)
            move, change = found.coef - point.coef, found.gradient - point.gradient
            if (product := float(move @ change)) > 0:
                self._pairs.append((move, change, product))
            else:
                self._pairs.clear()
        return found

    def _scaled_gradient(self, scaling: Scaling, gradient: Floats) -> Floats:
        """As long as the last move's curvature suggests."""
        length = 1 / self._problem.n_rows
        if self._pairs:
            _, change, product = self._pairs[-1]
            length = product / np.square(scaling.from_gradient(change)).sum()
        return length * scaling.to_coef(scaling.from_gradient(gradient))

    def _corrected(self, gradient: Floats, solve: Solver) -> Floats:
        shares = []
        for move, change, product in reversed(self._pairs):
            shares.append(move @ gradient / product)
            gradient = gradient - shares[-1] * change
        result = solve(gradient)
        for (move, change, product), share in zip(self._pairs, reversed(shares), strict=True):
            result += (share - change @ result / product) * move
        return -result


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
