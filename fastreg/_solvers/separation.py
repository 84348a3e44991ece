"""Which coefficients have no finite optimum, once Newton's method has stopped."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fastreg._solvers.factor import Factor
from fastreg._solvers.newton import Minimum, is_perfect
from fastreg._solvers.objective import Objective
from fastreg._typing import Mask

_LOST = 1e-12  # the share of a curvature below which Newton's steps no longer show it
_LEVEL = 1e-6  # the rise per row, if a run were made again, below which nothing holds it
_LEAST_GROWTH = 100  # of a runaway variance, since the start
_SETTLED = 1.05  # the factor within which one more step leaves a finite variance


def with_hidden_recession(
    objective: Objective, found: Minimum, first: Factor, information: float
) -> Minimum:
    """Find coefficients that ran away unseen, while others were slow to converge.

    `first` is the factor of the Hessian at the start.
    """
    upper, active = found.factor.upper, first.active
    pivots = upper.diagonal() / first.upper.diagonal()
    if found.at_rest or objective.penalty is not None or pivots.min(initial=1) ** 4 > _LOST:
        return found
    # (H + εH₀)⁻¹ εH₀ keeps the part of the coefficients along which the curvature is lost.
    floor = _LOST * first.upper.T @ first.upper
    filtered = Factor.of(upper.T @ upper + floor, active[active])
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


def separated_terms(
    objective: Objective, found: Minimum, first: Factor, information: float
) -> Mask:
    """The raw coefficients whose variance has run away since the start, and has not settled.

    A variance also grows as an outlier comes to be fitted perfectly, but that one settles.
    """
    if found.recession is None:
        return np.zeros(len(found.point.coef), dtype=bool)
    basis, factor = objective.basis, found.factor
    if is_perfect(objective, found.point, information):
        return factor.active
    hessian = objective.at(found.point.coef + found.recession).hessian
    assert hessian is not None
    factors = first, factor, Factor.of(hessian, factor.active)
    del hessian
    before, now, ahead = (basis.variances_to_raw(each.inverse()) for each in factors)
    # Where the terms' curvatures cancel to within rounding, or vanish, a variance grows no further.
    alone = np.zeros(len(now))
    alone[factor.active] = 1 / np.square(factor.upper).sum(axis=0)
    capped = (_LOST * now > basis.variances_to_raw(np.diag(alone))) | (_LOST**3 * now > before)
    settled = (ahead < _SETTLED * now) & (now < _SETTLED * ahead) & ~capped
    return np.asarray((now > _LEAST_GROWTH * before) & ~settled)
