"""Proximal Newton's method, for several fits whose passes are shared.

Each step minimises the penalty plus a quadratic model of the loss. The model's Hessian is handed
from one α to the next under BFGS updates, and recomputed once the extra passes have cost as much.
The gradient is always that of all the rows, so the Hessian decides only the number of passes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fastreg._elastic_net.penalty import ElasticNet
from fastreg._elastic_net.quadratic import Curvature, minimise
from fastreg._elastic_net.rows import Point, Rows, Trial
from fastreg._solvers.step_limit import StepLimit, largest_changes, levels_off
from fastreg._typing import Floats

MODEL_TOLERANCE = 1e-4  # to which the quadratic model is minimised, as a share of the fit's
_SLOW = 0.02  # a step over the one before it, which a new Hessian would lower
_SHORT, _ROUNDING = 1e-5, 1e-14
_MOST_BACKTRACKS, _MOST_UNSOLVED = 60, 8


@dataclass(eq=False)
class Problem:
    """One fit. `point` is its start, and then its result."""

    held_out: int
    penalty: ElasticNet
    point: Point
    scale: float  # the root of the null deviance, in which steps are measured
    tol: float
    curvature: Curvature | None = None
    n_slow: float = 0  # passes since the Hessian was computed

    n_iter: int = field(default=0, init=False)
    converged: bool = field(default=False, init=False)
    _target: Floats = field(init=False)  # the minimum of the model
    _length: float = field(default=1.0, init=False)  # the share of the way there that is tried
    _slope: float = field(init=False)  # of the objective along the way
    _limit: StepLimit = field(default_factory=StepLimit, init=False)
    _size: float = field(default=math.inf, init=False)
    _patience: float = field(default=1.0, init=False)
    _n_backtracks: int = field(default=0, init=False)
    _n_unsolved: int = field(default=0, init=False)  # models whose minimum was not reached

    @property
    def trial(self) -> Trial:
        start = self.point.coef
        coef = self._target if self._length == 1 else start + self._length * (self._target - start)
        return Trial(coef, self.held_out)

    def propose(self, is_quadratic: bool) -> None:
        """Find the next step. If it is tiny, or the model is the loss, take it and finish."""
        curvature, (start, loss, gradient) = self.curvature, self.point
        assert curvature is not None
        tol = self.tol * self.scale
        target, is_minimum = minimise(
            curvature, start, gradient, self.penalty, MODEL_TOLERANCE * tol
        )
        change = curvature.times(step := target - start)
        # Where the loss has no curvature left, only the penalty shows how long a step is.
        self._slope = float(gradient @ step) + self.penalty.change(start, target)
        size = math.sqrt(max(float(step @ change), -self._slope, 0.0))
        self.n_slow += size > _SLOW * self._size
        self._target, self._length, self._size, self._n_backtracks = target, 1.0, size, 0
        self.n_iter += 1
        self._n_unsolved += not is_minimum
        is_tiny = size <= tol + _ROUNDING * math.sqrt(curvature.diagonal @ start**2)
        if is_minimum and (is_tiny or (is_quadratic and not curvature.forcing)):
            loss += float(step @ (gradient + change / 2))
            self.point = Point(target, loss, gradient + change)
            self.converged = True

    @property
    def long_step(self) -> Floats | None:
        """The step that was proposed, unless it is too short to move any row far."""
        is_long = not self.converged and self._size > _SHORT * self.scale
        return self._target - self.point.coef if is_long else None

    def limit(self, largest_change: float) -> None:
        self._length = self._limit.share(largest_change)

    def accept(self, found: Point, rows: Rows) -> bool:
        """Move to the trial if it lowers the objective enough. Otherwise shorten the step."""
        start, loss, gradient = self.point
        slope, length = self._slope, self._length
        change = found.loss - loss + self.penalty.change(start, found.coef)
        change = change if math.isfinite(change) and np.isfinite(found.gradient).all() else math.inf
        if change > 1e-4 * length * slope + 1e-12 * (abs(loss) + self.scale**2):
            parabola = -slope * length / (2 * (change - length * slope))
            self._length *= min(max(parabola, 0.1), 0.5)
            self._n_backtracks += 1
            return False
        self.point = found
        if rows.family.is_linear:
            return True
        assert self.curvature is not None
        is_stale = self.n_slow >= self._patience * rows.hessian_cost
        if is_stale or length < 1 or self.curvature.forcing:
            # Where the expected information is not the Hessian, only the updates find that.
            self.curvature, self.n_slow, self._patience = None, 0, min(2 * self._patience, 8)
        else:
            self.curvature = self.curvature.updated(found.coef - start, found.gradient - gradient)
        return True

    def is_unfinished(self, max_iter: int) -> bool:
        is_stuck = self._n_backtracks > _MOST_BACKTRACKS or self._n_unsolved > _MOST_UNSOLVED
        return not (self.converged or is_stuck or self.n_iter > max_iter)


def solve_together(rows: Rows, problems: Sequence[Problem], max_iter: int) -> None:
    moved = unfinished = problems
    while True:
        if lacking := [each for each in moved if each.curvature is None]:
            trials = [Trial(each.point.coef, each.held_out) for each in lacking]
            for problem, curvature in zip(lacking, rows.curvatures(trials), strict=True):
                problem.curvature = curvature
        for problem in moved:
            problem.propose(rows.family.is_linear)
        if levels_off(rows.family):
            _limit_steps(rows, moved)
        if not (unfinished := [each for each in unfinished if each.is_unfinished(max_iter)]):
            return
        points = rows.evaluate([each.trial for each in unfinished])
        with np.errstate(all="ignore"):
            pairs = zip(unfinished, points, strict=True)
            moved = [problem for problem, point in pairs if problem.accept(point, rows)]


def _limit_steps(rows: Rows, problems: Sequence[Problem]) -> None:
    if steps := {each: step for each in problems if (step := each.long_step) is not None}:
        given = rows.engine, rows.source, rows.basis, np.array(list(steps.values())), rows.select
        for problem, change in zip(steps, largest_changes(*given), strict=True):
            problem.limit(float(change))
