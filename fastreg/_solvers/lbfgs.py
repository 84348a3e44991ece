"""L-BFGS: correct an approximate inverse Hessian by the latest changes of the gradient."""

import math
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np

from fastreg._solvers.objective import Point
from fastreg._typing import Floats

Solver = Callable[[Floats], Floats]  # takes g to about H⁻¹g
Found = TypeVar("Found", bound=Point)
_SCALE_NOISE = 0.1  # a smaller misfit is that of one direction, not of the whole Hessian
_REMEMBERED_MOVES = 6
_MOST_TRIALS = 30
_FLAT_ENOUGH = 0.9  # of the first slope: the strong Wolfe condition
_LOSS_ROUNDING = 1e-13


class Secants(deque[tuple[Floats, Floats, float]]):
    """Steps s, each with the change y that it made in the gradient, and the curvature sᵀy."""

    def add(self, step: Floats, change: Floats, least_curvature: float = 0.0) -> bool:
        """Keep a pair if it has enough curvature, and say whether it did."""
        if is_curved := (curvature := float(step @ change)) > least_curvature:
            self.append((step, change, curvature))
        return is_curved

    def step(self, gradient: Floats, solve: Solver, *, rescale: bool = False) -> Floats:
        """The quasi-Newton step −H⁻¹g, by the two-loop recursion around `solve`.

        `rescale` first fits the size of that solver's Hessian to the latest pair.
        """
        shares = []
        for step, change, curvature in reversed(self):
            shares.append(float(step @ gradient) / curvature)
            gradient = gradient - shares[-1] * change
        result = solve(gradient)
        if rescale and len(self) > 1:
            _, change, curvature = self[-1]
            scale = curvature / float(change @ solve(change))
            result *= scale if abs(scale - 1) > _SCALE_NOISE else 1.0
        for step, change, curvature in self:
            result += (shares.pop() - float(change @ result) / curvature) * step
        return -result


class QuasiNewton(Generic[Found]):
    """Steps that lower a convex objective: an L-BFGS correction, then a line search."""

    def __init__(self, at: Callable[[Floats], Found], *, rescale: bool = True) -> None:
        self._at, self._rescale = at, rescale
        self.secants = Secants(maxlen=_REMEMBERED_MOVES)

    def advance(self, point: Found, solve: Solver, fallback: Solver | None = None) -> Found:
        """A point that is no higher. `fallback` serves where `solve` does not point downhill."""
        with np.errstate(all="ignore"):
            move = self.secants.step(point.gradient, solve, rescale=self._rescale)
            if not move @ point.gradient < 0:
                self.secants.clear()
                move = -(fallback or solve)(point.gradient)
            found = _search(self._at, point, move)
            if not self.secants.add(found.coef - point.coef, found.gradient - point.gradient):
                self.secants.clear()
        return found


def _search(at: Callable[[Floats], Found], start: Found, move: Floats) -> Found:
    """A lower point along the move, where the slope is flatter. Mostly it is the move's end."""
    first_slope = move @ start.gradient
    best, lower, length, short, long = start, start, 1.0, 0.0, math.inf
    for _ in range(_MOST_TRIALS):
        coef = start.coef + length * move
        if (coef == lower.coef).all():
            break
        trial = at(coef)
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
