"""The natural cubic spline `ns`, in the basis that R gives it."""

from functools import lru_cache
from typing import Any

import numpy as np

from fastreg._data.encoder import CubicPieces, Encoder
from fastreg._data.formula.observed import Observed
from fastreg._data.formula.replay import Options, State
from fastreg._typing import Floats
from fastreg._warnings import warn

_TIED = "its argument has too few distinct values for so many knots. Lower df, or give knots."


def signature(
    x: Any, df: Any = None, knots: Any = None, intercept: bool = False, boundary_knots: Any = None
) -> None:
    """The arguments, in R's order."""


def learn(rows: Observed, options: Options) -> State:
    df, knots, given = options["df"], options["knots"], options["boundary_knots"]
    if df is not None and knots is not None:
        raise ValueError("give it df or knots, not both.")
    if options["intercept"] not in (True, False):
        raise ValueError("intercept must be True or False.")
    if given is not None and (np.shape(given) != (2,) or not np.isfinite(given).all()):
        raise ValueError("boundary_knots must be two finite numbers.")
    if df is not None and df < 1 + options["intercept"]:
        raise ValueError(f"df must be at least {1 + options['intercept']}.")
    extremes = rows.finite_extremes()
    lower, upper = map(float, extremes if given is None else sorted(given))
    if lower == upper:
        raise ValueError(f"its range is the single value {lower:g}.")
    if df is not None and (count := df - 1 - options["intercept"]):
        rows = rows if given is None else rows.within(lower, upper)
        if given is not None and not rows.extremes():
            raise ValueError("no row lies between its boundary_knots.")
        knots = rows.quantiles(np.linspace(0, 1, count + 2)[1:-1])
        knots = _moved_inside(_moved_inside(knots, lower), upper).tolist()
    knots = knots or []
    if not all(lower < knot < upper for knot in knots):
        raise ValueError(f"its knots must lie between the boundary knots, {lower:g} and {upper:g}.")
    if any(a == b for a, b in zip(knots, knots[3:], strict=False)):  # the spline would jump there
        raise ValueError(_TIED)
    return {"knots": [lower, *knots, upper]}


def evaluate(x: Floats, options: Options, state: State, encoder: Encoder) -> dict[int, Floats]:
    pieces = _pieces(tuple(state["knots"]), bool(options["intercept"]))
    return dict(enumerate(encoder.cubic_spline(x, pieces), 1))


def _moved_inside(knots: Floats, end: float) -> Floats:
    """Quantiles that fall on a boundary go an eighth of the way to the next knot, as in R."""
    if not (tied := knots == end).any():
        return knots
    if tied.all():
        raise ValueError(_TIED)
    warn(
        f"So many values are {end:g} that a knot of ns fell on that boundary. It was moved inside."
    )
    gaps = knots[~tied] - end
    return np.where(tied, end + gaps[np.abs(gaps).argmin()] / 8, knots)


@lru_cache(maxsize=64)
def _pieces(knots: tuple[float, ...], intercept: bool) -> CubicPieces:
    """The mixtures of B-splines that have no curvature at the two ends."""
    from scipy.interpolate import BSpline

    at = np.array(knots)
    coefficients = np.eye(len(at) + 2)[:, int(not intercept) :]
    splines = BSpline(np.pad(at, 3, mode="edge"), coefficients, 3)
    mixtures = _complement(splines(at[[0, -1]], nu=2).T)
    # The curvature jumps at a repeated knot, whose first copy ends the piece on its left.
    sides = np.where(np.append(at[:-1] == at[1:], False), np.nextafter(at, -np.inf), at)
    values, curvatures = splines(at) @ mixtures, splines(sides, nu=2) @ mixtures
    curvatures[[0, -1]] = 0.0
    return CubicPieces(at, values.T.copy(), curvatures.T.copy())


def _complement(columns: Floats) -> Floats:
    """An orthonormal basis of what is orthogonal to the columns, by Householder's reflections.

    Their signs decide which basis it is, so they are not left to LAPACK, which heeds a zero's sign.
    """
    turn = np.eye(len(columns))
    for k, column in enumerate(columns.T):
        normal = (turn.T @ column)[k:]
        normal[0] += np.linalg.norm(normal) * (-1 if normal[0] < 0 else 1)
        turn[:, k:] -= np.outer(turn[:, k:] @ normal, normal * (2 / (normal @ normal)))
    return turn[:, columns.shape[1] :]
