"""Each group's negative binomial θ, in turns with its coefficients, as in `_solvers/theta.py`."""

from collections.abc import Callable

import numpy as np

from fastreg._data import Block
from fastreg._families.distributions import Poisson
from fastreg._families.special import gamma_remainder, gamma_remainder_slopes
from fastreg._grouped.newton import Newton
from fastreg._solvers.theta import LARGEST, LAST_STEP, LONGEST_STEP
from fastreg._typing import Floats, Integers

_MOST_PASSES, _MOST_TURNS = 60, 50


def alternate(newton: Newton, minimise: Callable[[Integers], None], tol: float) -> None:
    """From the fits at a first θ. A group whose θ does not settle has not converged."""
    theta, chosen = newton.theta, np.flatnonzero(newton.converged)
    assert theta is not None
    last = np.full(len(theta), np.inf)
    for _ in range(_MOST_TURNS):
        found = _estimate(newton, chosen, theta[chosen])
        change = np.where(found == theta[chosen], 0.0, np.abs(np.log(found / theta[chosen])))
        # A huge θ is known to few digits, since it barely matters: rounding ends its search.
        moves = (change > tol) & ~((change < LAST_STEP) & (change >= last[chosen]))
        last[chosen], chosen = change, chosen[moves]
        if not len(chosen):
            return
        theta[chosen] = found[moves]
        minimise(chosen)
        chosen = chosen[newton.converged[chosen]]
    newton.converged[chosen] = False


def log_constants(newton: Newton, chosen: Integers) -> Floats:
    """The log-likelihood's terms that lack the mean, at each group's θ."""
    assert newton.theta is not None
    theta = newton.theta[chosen]

    def values(rows: Block, slots: Integers, _: Floats) -> list[Floats]:
        y, own = np.asarray(rows.y, dtype=np.float64), theta[slots]
        excess = np.where(np.isinf(own), 0.0, gamma_remainder(y + own) - gamma_remainder(own))
        return [rows.row_weights() * (np.add(*Poisson().constants(y, None)) + excess)]

    return np.asarray(newton.sums(chosen, values, 1)[0])


def _estimate(newton: Newton, chosen: Integers, theta: Floats) -> Floats:
    """Newton's method on log θ, within a bracket. Infinite where there is no overdispersion."""
    at, live = np.log(theta), np.arange(len(chosen))
    if len(poisson := np.flatnonzero(np.isinf(theta))):
        _, _, excess, _, squares = _sums(newton, chosen[poisson], np.ones(len(poisson)))
        at[poisson] = np.where(excess > 0, np.log(squares / excess), np.inf)
        live = np.flatnonzero(np.isfinite(at))
    low, high = np.full(len(at), -np.inf), np.full(len(at), np.inf)
    for _ in range(_MOST_PASSES):
        if not len(live):
            break
        own = np.exp(here := at[live])
        slope, curvature, excess, means, squares = _sums(newton, chosen[live], own)
        slope, curvature = own * slope, own * (slope + own * curvature)
        is_poisson = (slope > 0) & (own > LARGEST * np.maximum(squares / means, 1.0))
        step = np.where(curvature < 0, -slope / curvature, np.copysign(1.0, slope))
        is_last = np.abs(step) < LAST_STEP
        low[live[slope > 0]], high[live[slope <= 0]] = here[slope > 0], here[slope <= 0]
        step[(step > 0.9) & (excess <= 0)] = LONGEST_STEP  # towards infinity, they stay near 1
        there = here + step.clip(-LONGEST_STEP, LONGEST_STEP)
        is_inside = is_last | ((low[live] < there) & (there < high[live]))
        there = np.where(is_inside, there, (low[live] + high[live]) / 2)
        at[live] = np.where(is_poisson, np.inf, there)
        live = live[~(is_poisson | is_last) & (high[live] - low[live] > LAST_STEP**2)]
    return np.asarray(np.exp(at))


def _sums(newton: Newton, chosen: Integers, thetas: Floats) -> Floats:
    """The log-likelihood's two derivatives in θ, and the sums of (y − μ)² − y, μ and μ²."""
    link = newton.family.link

    def values(rows: Block, slots: Integers, eta: Floats) -> list[Floats]:
        mean = link.mean(eta if rows.offset is None else eta + rows.offset)
        y, theta = np.asarray(rows.y, dtype=np.float64), thetas[slots]
        slope, curvature = gamma_remainder_slopes(y + theta) - at_zero[:, slots]
        residual, spread = y - mean, y + theta
        relative = residual / (mean + theta)
        logarithm = np.copysign(
            np.log1p(abs(residual) / np.minimum(spread, mean + theta)), residual
        )
        derivatives = slope + (logarithm - relative), curvature + relative * relative / spread
        return list(rows.row_weights() * np.array([*derivatives, residual**2 - y, mean, mean**2]))

    at_zero = gamma_remainder_slopes(thetas)
    return newton.sums(chosen, values, 5)
