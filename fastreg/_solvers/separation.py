"""Which coefficients have no finite optimum, once Newton's method has stopped."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fastreg._data import Basis
from fastreg._solvers.cholesky import Cholesky
from fastreg._solvers.newton import Minimum, floored_factor, is_perfect
from fastreg._solvers.objective import Objective
from fastreg._solvers.start import term_squares
from fastreg._typing import Floats, Mask

_LOST = 1e-12  # the share of a curvature below which Newton's steps no longer show it
_UNDERFLOWED = 1e-100  # the share of a pivot below which the gradient may be zero by underflow
_LEVEL = 1e-6  # the rise per row, if a run were made again, below which nothing holds it
_LEAST_GROWTH = 100  # of a runaway variance, since the start
_SETTLED = 1.05  # the factor within which one more step leaves a finite variance
_DRIFT = 1e-6  # the relative change of a finite variance that is worth one more step
_MOST_FURTHER_STEPS = 12
_ALIKE = 0.1  # the relative difference of two steps of a runaway coefficient
_LEAST_SHARE = 1e-4  # of a step's sum of squares, for a term to take part in it


def with_hidden_recession(
    objective: Objective, found: Minimum, first: Cholesky, information: float
) -> Minimum:
    """Find coefficients that ran away unseen, while others were slow to converge.

    `first` is the factor of the Hessian at the start.
    """
    upper, active = found.factor.upper, first.active
    pivots = upper.diagonal() / first.upper.diagonal()
    smallest = pivots.min(initial=1)
    at_rest = found.at_rest and smallest > _UNDERFLOWED
    if at_rest or objective.penalty is not None or smallest**4 > _LOST:
        return found
    # (H + εH₀)⁻¹ εH₀ keeps the part of the coefficients along which the curvature is lost.
    floor = _LOST * first.upper.T @ first.upper
    filtered = Cholesky.of(upper.T @ upper + floor, active[active])
    run = found.point.coef * active
    for _ in range(3):
        run[active] = filtered.solve(floor @ run[active])
    # An outlier that is fitted perfectly also loses its curvature, but the other rows keep theirs.
    least = min(_LOST * first.squared_norm(run), _LEVEL * information)
    if not found.factor.squared_norm(run) < least:
        return found
    if abs(found.point.gradient @ run) > _LEVEL * information:  # misfitted rows have none either
        return found
    seen = 0.0 if found.recession is None else found.recession
    return replace(found, converged=False, recession=seen + run / 8)


def diagnose(
    objective: Objective, found: Minimum, first: Cholesky, information: float
) -> tuple[Minimum, Mask]:
    """The raw coefficients that have no finite optimum, and the fit once the others are at rest."""
    if found.recession is None:
        return found, np.zeros(len(found.point.coef), dtype=bool)
    if is_perfect(objective, found.point, information):
        return found, found.factor.active
    basis, ahead = objective.basis, _follow(objective, found)
    with np.errstate(all="ignore"):  # a runaway variance may overflow
        now, later = _variances(basis, found.factor), _variances(basis, ahead.factor)
        separated = _growing(basis, first, found.factor, now, later)
        separated |= _moving(basis, first, found, ahead)

        # The separated rows' remaining curvature can still rival that of a weakly known term.
        finite, last = ~separated & (now > 0), np.inf
        for _ in range(_MOST_FURTHER_STEPS):
            drift = abs(later[finite] / now[finite] - 1).max(initial=0)
            rose = ahead.point.value > found.point.value + _LOST * information
            if rose or not _DRIFT < drift < last:  # rounding does not shrink
                break
            found, now, ahead = ahead, later, _follow(objective, ahead)
            later, last = _variances(basis, ahead.factor), drift
    return found, separated


def _follow(objective: Objective, found: Minimum) -> Minimum:
    """The fit after its receding step, with Newton's next one."""
    assert found.recession is not None
    point = objective.at(found.point.coef + found.recession)
    assert point.hessian is not None
    if not point.is_finite:
        return found
    factor = floored_factor(point.hessian, found.factor.active)
    step = -factor.solve(point.gradient)
    return replace(found, point=point.without_hessian(), factor=factor, recession=step)


def _variances(basis: Basis, factor: Cholesky) -> Floats:
    return basis.variances_to_raw(factor.inverse())


def _growing(basis: Basis, first: Cholesky, factor: Cholesky, now: Floats, ahead: Floats) -> Mask:
    """The variances that have run away since the start, and have not settled.

    A variance also grows as an outlier comes to be fitted perfectly, but that one settles.
    """
    before = _variances(basis, first)
    # Where the terms' curvatures cancel to within rounding, or vanish, a variance grows no further.
    alone = np.zeros(len(now))
    alone[factor.active] = 1 / np.square(factor.upper).sum(axis=0)
    capped = (_LOST * now > basis.variances_to_raw(np.diag(alone))) | (_LOST**3 * now > before)
    settled = (ahead < _SETTLED * now) & (now < _SETTLED * ahead) & ~capped
    return np.asarray((now > _LEAST_GROWTH * before) & ~settled)


def _moving(basis: Basis, first: Cholesky, found: Minimum, ahead: Minimum) -> Mask:
    """The raw coefficients that two steps in a row move alike, and by more than rounding.

    Beside a near-copy or an outlier, a large finite variance hides the part that grows.
    """
    assert found.recession is not None
    assert ahead.recession is not None
    step, following = (
        basis.to_raw(each.reshape(-1, basis.size).T).T.ravel()
        for each in (found.recession, ahead.recession)
    )
    share = term_squares(basis, first) * step**2 / first.squared_norm(found.recession)
    return np.asarray((share > _LEAST_SHARE) & (abs(following - step) < _ALIKE * abs(step)))
