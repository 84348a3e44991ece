"""Take one mixture to its maximum, by Newton's method.

A step that lowers the likelihood is never kept.
"""

import math
from dataclasses import dataclass

import numpy as np

from fastreg._kernels.mixture import Moments
from fastreg._mixture.information import Information, gradient_of, observed_information
from fastreg._mixture.likelihood import Likelihood
from fastreg._solvers.conditioning import EPSILON
from fastreg._typing import Floats

_FAST = 0.1  # while gains shrink by this factor, the information is not recomputed
# Within this gain a row, the information is that of the optimum to about six digits.
_NEARBY = 1e-12
_SHORT = 1e-4  # over so short a step, the likelihood is quadratic
_MOST_STALLS = 6  # steps in a row that gain no more than rounding could
_MOST_HALVINGS = 12


@dataclass(frozen=True, eq=False)
class Iterate:
    params: Floats  # of one mixture
    moments: Moments

    @property
    def log_likelihood(self) -> float:
        return float(self.moments.log_likelihood[0])


@dataclass(frozen=True, eq=False)
class Optimum:
    point: Iterate
    information: Information
    last_step: Floats  # Newton's, if it is too short to need checking by another pass; or zeros
    log_likelihood: float  # after that step
    n_iter: int
    converged: bool


def converge(
    likelihood: Likelihood,
    params: Floats,
    estimated: Information | None,
    *,
    max_iter: int,
    tol: float,
) -> Optimum:
    """Iterate until the remaining gain, as the Newton decrement estimates it, is below `tol`.

    The information as `estimated` from a sample saves computing the true one more than once.
    """
    model, nearby = likelihood.model, _NEARBY * likelihood.weight
    point = Iterate(params, likelihood.moments(params))
    point, n_iter = _approach(likelihood, point, estimated, max_iter)
    information = observed_information(likelihood, point.params, point.moments)
    moved = 0.0  # the gain since the information was taken
    damping, last, stalls = 0.0, math.inf, 0
    while True:
        gradient = gradient_of(model, point.params, point.moments)
        step, remaining = information.step(gradient)
        # The last step needs no pass to check it, and all but squares what remains of a small gain.
        is_last = information.is_curved and model.length(point.params, step) < _SHORT
        # The coefficients' rounding bounds how near its optimum a narrow component can get.
        rounding = model.relative_rounding(point.params)
        unreachable = float((point.moments.counts * rounding**2).sum())
        converged = remaining <= max(tol * likelihood.row_weight, is_last * nearby) + unreachable
        ended = converged or stalls == _MOST_STALLS or n_iter >= max_iter
        noise = _noise(likelihood, point)
        if moved > nearby and (ended or remaining > _FAST * last):
            information = observed_information(likelihood, point.params, point.moments)
            moved, last = 0.0, math.inf
        elif ended:
            converged |= stalls == _MOST_STALLS and remaining <= 100 * noise
            reached = point.log_likelihood + is_last * remaining
            return Optimum(point, information, is_last * step, reached, n_iter, converged)
        else:
            following, damping = _newton_step(likelihood, point, information, gradient, damping)
            following = following or _em_step(likelihood, point) or point
            gain = following.log_likelihood - point.log_likelihood
            stalls = 0 if gain > noise else stalls + 1
            point, moved, last = following, moved + max(gain, remaining), remaining
            n_iter += 1
            likelihood.engine.show_loss(-point.log_likelihood)


def _noise(likelihood: Likelihood, point: Iterate) -> float:
    """How far rounding alone can move the log-likelihood."""
    rounding, counts = likelihood.model.relative_rounding(point.params)[0], point.moments.counts[0]
    in_residuals = float(rounding @ np.sqrt(counts * likelihood.row_weight))
    return 16 * EPSILON * (abs(point.log_likelihood) + likelihood.weight) + 4 * in_residuals


def _unless_lower(likelihood: Likelihood, point: Iterate, params: Floats) -> Iterate | None:
    tried = Iterate(params, likelihood.moments(params))
    rose = tried.log_likelihood >= point.log_likelihood - _noise(likelihood, point)
    return tried if rose and np.isfinite(tried.moments.gram()).all() else None


def _em_step(likelihood: Likelihood, point: Iterate) -> Iterate | None:
    params = likelihood.model.maximise(point.params, point.moments)
    for _ in range(_MOST_HALVINGS):
        if following := _unless_lower(likelihood, point, params):
            return following
        params = (point.params + params) / 2
    return None


def _approach(
    likelihood: Likelihood, point: Iterate, estimated: Information | None, max_iter: int
) -> tuple[Iterate, int]:
    """EM steps, accelerated by the `estimated` information while that is fast; and their number."""
    model, last = likelihood.model, math.inf
    for n_iter in range(max_iter if estimated else 0):
        assert estimated is not None
        gradient = gradient_of(model, point.params, point.moments)
        remaining = estimated.step(gradient)[1]
        if n_iter and not _NEARBY * likelihood.weight / 2 < remaining < _FAST * last:
            return point, n_iter
        em = model.maximise(point.params, point.moments)
        following = _unless_lower(likelihood, point, model.moved(em, estimated.beyond_em(gradient)))
        if following is None:
            return _em_step(likelihood, point) or point, n_iter + 1
        point, last = following, remaining
        likelihood.engine.show_loss(-point.log_likelihood)
    return (point, max_iter) if estimated else (_em_step(likelihood, point) or point, 1)


def _newton_step(
    likelihood: Likelihood,
    point: Iterate,
    information: Information,
    gradient: Floats,
    damping: float,
) -> tuple[Iterate | None, float]:
    """Levenberg and Marquardt's step, and the next damping. At 1, it is about as short as EM's."""
    while damping < 1:
        step, _ = information.step(gradient, damping)
        params = likelihood.model.moved(point.params, step)
        if following := _unless_lower(likelihood, point, params):
            return following, damping / 4 if damping > 1e-7 else 0.0
        damping = max(6 * damping, min(float(np.abs(information.shares).min()), 0.1), 1e-6)
    return None, 0.1
