"""Which coefficients have no finite optimum, once Newton's method has stopped."""

from dataclasses import replace

import numpy as np

from fastreg._data import Basis
from fastreg._solvers.cholesky import Cholesky
from fastreg._solvers.newton import Minimum, Start, floored_factor, is_perfect
from fastreg._solvers.objective import Objective
from fastreg._solvers.start import term_squares
from fastreg._typing import Floats, Mask

_LOST = 1e-12  # the share of a curvature below which Newton's steps no longer show it
_UNDERFLOWED = 1e-100  # the share of a pivot below which the gradient may be zero by underflow
_FLAT = 1e-6  # the loss is flat along a direction if it changes by less for each row
_LEAST_GROWTH = 100  # of a diverging variance, since the start
_STABLE = 1.05  # the factor within which one more step leaves a finite variance
_DRIFT = 1e-6  # the relative change of a finite variance that is worth one more step
_MOST_FURTHER_STEPS = 12
_ALIKE = 0.1  # the relative difference of two steps of a diverging coefficient
_LEAST_SHARE = 1e-4  # of a step's sum of squares, for a term to take part in it


def with_hidden_recession(start: Start, found: Minimum, information: float) -> Minimum:
    """Find coefficients that diverged unnoticed, while others were slow to converge."""
    objective, _, first, _ = start
    upper, active = found.factor.upper, first.active
    pivots = upper.diagonal() / first.upper.diagonal()
    smallest = pivots.min(initial=1)
    at_rest = found.at_rest and smallest > _UNDERFLOWED
    if at_rest or objective.penalty is not None or smallest**4 > _LOST:
        return found
    # (H + εH₀)⁻¹ εH₀ keeps the part of the coefficients along which the curvature is lost.
    floor = _LOST * first.upper.T @ first.upper
    filtered = Cholesky.of(upper.T @ upper + floor, active[active])
    direction = found.point.coef * active
    for _ in range(3):
        direction[active] = filtered.solve(floor @ direction[active])
    # An outlier that is fitted perfectly also loses its curvature, but the other rows keep theirs.
    least = min(_LOST * first.squared_norm(direction), _FLAT * information)
    if not found.factor.squared_norm(direction) < least:
        return found
    # Misfitted rows have no curvature either.
    if abs(found.point.gradient @ direction) > _FLAT * information:
        return found
    seen = 0.0 if found.recession is None else found.recession
    return replace(found, converged=False, recession=seen + direction / 8)


def diagnose(start: Start, found: Minimum, information: float) -> tuple[Minimum, Mask]:
    """The fit once the other coefficients have converged, and the raw ones that diverge."""
    objective, _, first, _ = start
    if found.recession is None:
        return found, np.zeros(len(found.point.coef), dtype=bool)
    if is_perfect(objective, found.point, information):
        return found, found.factor.active
    basis, ahead = objective.basis, _follow(objective, found)
    with np.errstate(all="ignore"):  # a diverging variance may overflow
        now, later = _variances(basis, found.factor), _variances(basis, ahead.factor)
        separated = _growing(basis, first, found.factor, now, later)
        separated |= _moving(basis, first, found, ahead)

        # The separated rows' remaining curvature can still match that of a weakly determined term.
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
    """The fit after a step in its direction of recession, with Newton's next one."""
    assert found.recession is not None
    point = objective.at(found.point.coef + found.recession)
    assert point.hessian is not None
    if not point.is_finite:
        return found
    factor = floored_factor(point.hessian, found.factor.active)
    step = -factor.solve(point.gradient)
    return Minimum(point.without_hessian(), factor, found.n_iter, found.converged, step)


def _variances(basis: Basis, factor: Cholesky) -> Floats:
    return basis.variances_to_raw(factor.inverse())


def _growing(basis: Basis, first: Cholesky, factor: Cholesky, now: Floats, ahead: Floats) -> Mask:
    """The variances that have grown greatly since the start, and still change.

    A variance also grows as an outlier comes to be fitted perfectly, but that one converges.
    """
    before = _variances(basis, first)
    # Where the terms' curvatures cancel to within rounding, or vanish, a variance grows no further.
    uncorrelated = np.zeros(len(now))
    uncorrelated[factor.active] = 1 / factor.diagonal()
    capped = _LOST * now > basis.variances_to_raw(np.diag(uncorrelated))
    capped |= _LOST**3 * now > before
    stable = (ahead < _STABLE * now) & (now < _STABLE * ahead) & ~capped
    return np.asarray((now > _LEAST_GROWTH * before) & ~stable)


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
