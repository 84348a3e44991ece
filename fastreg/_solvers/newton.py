"""Newton's method with a line search, for a smooth convex objective.

Where a pass for the gradient alone is much cheaper than one with the Hessian, BFGS updates of the
last Hessian stand in for it. The last pass always has the exact Hessian, on all rows.

Where the observed information may be indefinite, the Hessian is the expected one, and a step by the
observed one is tried whenever Fisher's scoring is slow.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from fastreg._engine import row_work
from fastreg._solvers.cholesky import Cholesky, cholesky
from fastreg._solvers.lbfgs import Secants
from fastreg._solvers.objective import Objective, Point
from fastreg._solvers.step_limit import StepLimit, largest_changes, levels_off
from fastreg._typing import Floats, Mask

# Separation is suspected once the curvature along the step has fallen to this share of what it
# was at the start, and the step gains this little per row.
_FLAT = 1e-4
_LEAST_GAIN = 1e-11
_FAR = 1e-3  # separation is tested where the quadratic model predicts this rise per row
_CERTAIN = 1e-9  # the loss per row below which separation is complete
_AT_REST = 1e-6  # a shorter last step rules out a diverging coefficient
_LEAST_CURVATURE = 1e-285
_MOST_TRIALS = 60
_SHORT = 1e-4  # a step of this size moves no row far
_JAMMED = 1e-6  # the share of a step that must be in range, for the search to go on
_USUAL_ITERATIONS = 10
_SPARE_HESSIANS = 12  # new Hessians that must still fit within max_iter
_LEAST_RADIUS = 10  # a step may change the linear predictor by this, and by its own size
_MOST_RADII = 3  # past which a step is damped
_CORRECTED_SIZES = 1e-5, 0.3  # of the steps that get Chebyshev's correction
_CORRECTED_STEPS = 3  # later ones are mostly of rare levels, which a sample misjudges
_FAST_SCORING = 0.01  # the ratio of two of Fisher's steps, below which Newton's would gain little
_CHEAP_HESSIAN = 2.5  # in passes for the gradient; up to this, Newton's steps cost less than BFGS's
_CHEAP_PASS = 2e7  # multiply-adds below which a pass costs less than the Python around it


@dataclass(frozen=True, eq=False)
class Minimum:
    point: Point
    factor: Cholesky  # of the exact Hessian
    n_iter: int
    converged: bool
    recession: Floats | None = None  # a direction in which the objective falls without end
    at_rest: bool = False  # whether the last step was tiny under the first Hessian too
    is_expected: bool = False  # whether an observing search ended on the expected information


class Start(NamedTuple):
    objective: Objective  # in well-conditioned coordinates
    point: Point
    factor: Cholesky
    exact: bool  # whether `factor` is that of the Hessian at `point`, or an estimate of it

    @classmethod
    def at(cls, objective: Objective, point: Point, active: Mask | None = None) -> Start:
        """Factor the point's Hessian, over the `active` coefficients or all."""
        assert point.hessian is not None
        active = np.ones(len(point.coef), dtype=bool) if active is None else active
        return cls(objective, point.without_hessian(), Cholesky.of(point.hessian, active), True)

    def observing(self) -> Start:
        """The factor stays: far from the optimum, y can distort the observed information."""
        return self._replace(objective=self.objective.observing())


def minimise(start: Start, information: float, *, max_iter: int, tol: float) -> Minimum:
    """The minimum, or where the search for it ended.

    It stops when the next step would change the linear predictor by less than `tol`, in root mean
    square; that step is then taken. `information`, the rows' summed curvature, makes it a mean.
    """
    objective, point, first, exact = start
    factor, secants, limit = first, Secants(), StepLimit()
    cost = _hessian_cost(objective, len(point.coef))
    if objective.every == 1:
        # The last Hessian is off by about the last step, so standard errors need a digit more.
        # Where passes are cheap, another comes almost free.
        tol /= 100 if cost == 1 and objective.source.in_memory else 10
    last_size, n_iter = math.inf, 0
    may_score, is_expected = objective.family.observed and objective.every == 1, False
    sizes: list[float] = []  # of the latest steps since the last exact Hessian
    while True:
        n_iter += 1
        step = secants.step(point.gradient, factor.solve, rescale=True)
        gain = max(-float(point.gradient @ step), 0.0)
        size = math.sqrt(gain / information)
        if exact:
            if is_perfect(objective, point, information):
                return Minimum(point, factor, min(n_iter, max_iter), False, point.coef)
            # Rows that are fitted almost perfectly have no curvature left, so the step is also
            # measured by the first Hessian.
            first_size = math.sqrt(first.squared_norm(step) / information)
            stalled = size >= 0.9 * last_size and size <= max(tol, 1e-13)
            if max(size, first_size) <= tol or stalled:
                end = _advance(objective, point, step)
                return Minimum(end, factor, n_iter, True, None, first_size < _AT_REST, is_expected)
            flatness = (size / first_size) ** 2
            may_separate = flatness < _FLAT and 0 < size**2 < _LEAST_GAIN
            if may_separate and _recedes(objective, point, step, information):
                return Minimum(point, factor, n_iter, False, step)
            if n_iter > max_iter:
                return Minimum(point, factor, max_iter, False)

        # A fresh Hessian is about as wrong as the step is long. BFGS's steps shrink by turns
        # quickly and slowly, so two of them give its rate.
        sizes = [size] if exact else [*sizes[-2:], size]
        ratios = [now / max(before, 1e-300) for before, now in pairwise(sizes)]
        rate = math.prod(ratios) ** (1 / len(ratios)) if ratios else min(size, 1.0) / 2
        radius = _LEAST_RADIUS * math.sqrt(information) + math.sqrt(first.squared_norm(point.coef))
        length = 0.0 if objective.penalty else math.sqrt(first.squared_norm(step))
        if is_too_long := length > _MOST_RADII * radius:
            step = _damped_step(point.gradient, factor, first, radius)
        elif exact and objective.sample and _is_worth_correcting(size, n_iter):
            # Chebyshev's correction gains about two digits a pass, without reading the rows.
            correction = -factor.solve(objective.second_order_change(point.coef, step))
            if np.isfinite(correction).all() and factor.squared_norm(correction) < gain / 16:
                step = step + correction

        if levels_off(objective.family) and first.squared_norm(step) > _SHORT**2 * information:
            rows = objective.engine, objective.source, objective.basis
            step = step * limit.share(largest_changes(*rows, step[None])[0])

        # Newton's method gains over a digit a pass. If BFGS is slower for the cost, recompute the
        # Hessian once the passes since the last one have cost as much, or sooner to meet max_iter.
        spare = math.inf if n_iter <= _USUAL_ITERATIONS else (max_iter - n_iter) / _SPARE_HESSIANS
        wait = min(cost, spare) if cost > _CHEAP_HESSIAN else 1.0
        slow = wait <= 1 or (rate >= 0.05 ** (1 / wait) and len(secants) + 1 >= wait)
        # The rate is noisy, so leave a margin: a last Hessian taken too early must be repeated.
        is_last = size * rate * math.sqrt(cost) <= tol
        hessian = is_last or slow or is_too_long or n_iter >= max_iter
        # Standard errors need the expected information, so the pass that should be last takes it.
        is_expected = may_score and is_last and gain > _FLAT * first.squared_norm(step)
        may_score &= not is_expected
        along, found = objective.expecting() if is_expected else objective, None
        if exact and not objective.family.is_convex and size > _FAST_SCORING * last_size:
            found = _observed_step(objective, point, first, radius, information)
        if not (found := found or search(along, point, step, information, hessian=hessian)):
            if exact:
                return Minimum(point, factor, n_iter, False)
            found = along.at(point.coef)
        if found.hessian is None:
            secants.add(found.coef - point.coef, found.gradient - point.gradient)
        else:
            del factor  # large factors are held one at a time
            factor, secants = floored_factor(found.hessian, first.active), Secants()
        last_size = size if exact or found.hessian is None else math.inf
        point, exact = found.without_hessian(), found.hessian is not None
        del found


def search(
    objective: Objective, point: Point, step: Floats, information: float, *, hessian: bool
) -> Point | None:
    """A point along `step` that lowers the objective enough, if there is one."""
    slope, length = float(point.gradient @ step), 1.0
    for _ in range(_MOST_TRIALS):
        trial = objective.at(point.coef + length * step, hessian=hessian)
        change = trial.value - point.value if trial.is_finite else math.inf
        if change <= 1e-4 * length * slope + _rounding(point, information):
            return trial
        del trial
        parabola = -slope * length / (2 * (change - length * slope))
        is_beyond_edge = math.isinf(change) and objective.family.is_bounded
        if is_beyond_edge and length < _JAMMED:
            break
        length *= 0.5 if is_beyond_edge else min(max(parabola, 0.1), 0.5)
    return None


def _observed_step(
    objective: Objective, point: Point, first: Cholesky, radius: float, information: float
) -> Point | None:
    """The end of a whole step by the observed information, if that is definite and it gains."""
    observed = replace(objective, family=replace(objective.family, observed=True)).at(point.coef)
    assert observed.hessian is not None
    upper, failed = lapack.dpotrf(observed.hessian[np.ix_(first.active, first.active)])
    if failed or not observed.is_finite:
        return None
    step = -Cholesky(upper, first.active).solve(point.gradient)
    if not first.squared_norm(step) < radius**2:
        return None
    trial = objective.at(point.coef + step)
    most = 1e-4 * float(point.gradient @ step) + _rounding(point, information)
    return trial if trial.is_finite and trial.value - point.value <= most else None


def floored_factor(hessian: Floats, active: Mask) -> Cholesky:
    """A factor with a finite inverse. It raises, in place, curvatures that have underflowed."""
    np.fill_diagonal(hessian, np.maximum(hessian.diagonal(), _LEAST_CURVATURE))
    return Cholesky.of(hessian, active)


def is_perfect(objective: Objective, point: Point, information: float) -> bool:
    """Whether every row's class is predicted with certainty: complete separation."""
    can_separate = objective.family.distribution.has_classes and not objective.family.is_bounded
    return can_separate and objective.penalty is None and point.loss < _CERTAIN * information


def has_cheap_hessian(objective: Objective, n_coef: int) -> bool:
    return _hessian_cost(objective, n_coef) <= _CHEAP_HESSIAN


def _is_worth_correcting(size: float, n_iter: int) -> bool:
    return n_iter <= _CORRECTED_STEPS and _CORRECTED_SIZES[0] < size < _CORRECTED_SIZES[1]


def _damped_step(gradient: Floats, factor: Cholesky, first: Cholesky, radius: float) -> Floats:
    """Levenberg's step, with enough of the first Hessian added to keep it within `radius`.

    Where some curvature has vanished, no multiple of Newton's step makes progress elsewhere.
    """
    damping = math.sqrt(gradient @ first.solve(gradient)) / radius
    hessian = factor.upper.T @ factor.upper + damping * first.upper.T @ first.upper
    return -Cholesky(cholesky(hessian), first.active).solve(gradient)


def _rounding(point: Point, information: float) -> float:
    return 1e-12 * (abs(point.value) + information)


def _recedes(objective: Objective, point: Point, step: Floats, information: float) -> bool:
    """Whether nothing changes far along `step`. Near a finite optimum, something would."""
    gain = -float(point.gradient @ step)
    far = objective.at(point.coef + math.sqrt(_FAR * information / gain) * step, hessian=False)
    return abs(far.value - point.value) <= 10 * gain + _rounding(point, information)


def _advance(objective: Objective, point: Point, step: Floats) -> Point:
    """The end of a last, tiny step, from the quadratic model."""
    coef, value = point.coef + step, point.value + float(point.gradient @ step) / 2
    return Point(coef, value - objective.penalty_at(coef), value, 0 * step, None)


def _hessian_cost(objective: Objective, n_coef: int) -> float:
    """How many passes for the gradient cost as much as one with the Hessian, and its factor."""
    basis, n_rows = objective.basis, objective.source.n_rows / objective.every
    n_outputs = n_coef // basis.size
    work = n_rows * row_work(basis, n_outputs) + n_coef**3 / 3
    if not objective.source.in_memory or work < _CHEAP_PASS:
        return 1.0
    return work / (n_rows * row_work(basis, n_outputs, hessian=False))
