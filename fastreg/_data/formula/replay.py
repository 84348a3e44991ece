"""formulaic's transforms, computed from what they learned by the backend's kernels."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from fastreg._data.encoder import CubicPieces, Encoder, Recurrence
from fastreg._typing import Floats

Options = dict[str, Any]  # with their defaults
State = dict[Any, Any]

_SPLINE = {"knots", "lower_bound", "upper_bound"}


def replay(name: str, x: Floats, options: Options, state: State, encoder: Encoder) -> Any:
    """A column, or a dict of them. None leaves an unknown state, or an error, to formulaic."""
    function, keys = _REPLAYS[name]
    if name == "poly" and options["raw"]:
        function, keys = _powers, set()
    return function(x, options, state, encoder) if state.keys() == keys else None


def _scaled(x: Floats, options: Options, state: State, encoder: Encoder) -> Floats:
    x = x if state["center"] is None else x - state["center"]
    return x if state["scale"] is None else x / state["scale"]


def _powers(x: Floats, options: Options, state: State, encoder: Encoder) -> Any:
    columns = {1: x}
    for k in range(1, options["degree"]):
        columns[k + 1] = columns[k] * x
    return columns if options["degree"] else None


def _orthogonal(x: Floats, options: Options, state: State, encoder: Encoder) -> Any:
    columns, previous, current = {}, 0.0, 1.0
    for k in range(options["degree"]):
        previous, current = current, next_monic(x, previous, current, k, state)
        columns[k + 1] = current * (1 / np.sqrt(state["norms2"][k + 1]))
    return columns


def next_monic(x: Floats, previous: Any, current: Any, k: int, state: State) -> Any:
    """The orthogonal polynomial of degree k + 1, by the three-term recurrence."""
    following = x - state["alpha"][k]
    if k:
        following *= current
        following -= np.divide(state["norms2"][k], state["norms2"][k - 1]) * previous
    return following


def _b_spline(x: Floats, options: Options, state: State, encoder: Encoder) -> Any:
    knots, degree, mode = tuple(state["knots"]), options["degree"], options["extrapolation"]
    if len(knots) < 2 * degree + 2 or (within := _in_range(x, mode, state)) is None:
        return None
    first = int(not options["include_intercept"])
    basis = encoder.b_spline(within, _recurrence(knots, degree, mode == "extend"), first)
    if not degree:  # its comparisons would turn a value that is not finite into an answer
        basis[:, ~np.isfinite(within)] = np.nan
    return dict(enumerate(basis, first))


@lru_cache(maxsize=64)
def _recurrence(knots: tuple[float, ...], degree: int, extend: bool) -> Recurrence:
    n_functions = len(knots) - degree - 1
    intervals = np.array([knots[k : k + 2] for k in range(n_functions)], dtype=np.float64)
    intervals[-1, 1] = np.nextafter(intervals[-1, 1], np.inf)
    if extend:
        intervals[degree, 0], intervals[-1, 1] = -np.inf, np.inf
    targets, steps = [], []
    for order in range(1, degree + 1):
        for k in range(degree - order, n_functions):
            left, right = knots[k], knots[k + order + 1]
            rise, fall = knots[k + order] - left, right - knots[k + 1]
            targets.append(k)
            # Between equal knots, the function before takes the whole weight, as in formulaic.
            steps.append((left, rise and 1 / rise, right, fall and 1 / fall, not fall))
    table = np.array(steps, dtype=np.float64).reshape(-1, 5)
    return Recurrence(intervals, np.array(targets, dtype=np.int64), table)


def _cubic_spline(x: Floats, options: Options, state: State, encoder: Encoder) -> Any:
    mode = options["extrapolation"]
    if len(state["knots"]) < 2 or (within := _in_range(x, mode, state)) is None:
        return None
    basis = cubic_basis(within, state, encoder)
    if mode == "zero":
        basis[:, _outside(x, state)] = 0.0
    return dict(enumerate(basis, 1))


def cubic_basis(x: Floats, state: State, encoder: Encoder) -> Floats:
    knots, constraints = tuple(state["knots"]), state["constraints"]
    lower, upper = knots[0], knots[-1]
    if state["cyclic"] and _outside(x, state).any():
        x = np.where(x > upper, lower + (x - upper) % (upper - lower), x)
        x = np.where(x < lower, upper - (lower - x) % (upper - lower), x)
    rows = None if constraints is None else tuple(map(tuple, np.atleast_2d(constraints).tolist()))
    return encoder.cubic_spline(x, _cubic_pieces(knots, bool(state["cyclic"]), rows))


@lru_cache(maxsize=16)
def _cubic_pieces(knots: tuple[float, ...], cyclic: bool, constraints: Any) -> CubicPieces:
    """The splines that are 1 at one knot and 0 at the others, mixed to meet the constraints.

    Continuous slopes give B · curvatures = D · values (Wood, Generalized Additive Models).
    """
    widths, size = np.diff(knots), len(knots) - cyclic
    b, d = np.zeros((2, size, size))
    for k in range(size):
        before, after = widths[k - 1], widths[k % len(widths)]
        b[k, k], d[k, k] = (before + after) / 3, -1 / before - 1 / after
        if k or cyclic:
            b[k, k - 1] = b[k - 1, k] = before / 6
            d[k, k - 1] = d[k - 1, k] = 1 / before
    curved = np.s_[:] if cyclic else np.s_[1:-1]  # a natural spline is straight at its ends
    values, curvatures = np.eye(size), np.zeros((size, size))
    curvatures[curved] = np.linalg.solve(b[curved, curved], d[curved])
    if constraints is not None:
        values = np.linalg.qr(np.transpose(constraints), mode="complete")[0][:, len(constraints) :]
        curvatures = curvatures @ values
    at_knots = np.arange(len(knots)) % size
    return CubicPieces(np.array(knots), values[at_knots].T.copy(), curvatures[at_knots].T.copy())


def _outside(x: Floats, state: State) -> Any:
    return (x < float(state["lower_bound"])) | (x > float(state["upper_bound"]))


def _in_range(x: Floats, extrapolation: str, state: State) -> Floats | None:
    """The values at which to evaluate a spline. None if it refuses some."""
    if extrapolation == "clip":
        return x.clip(float(state["lower_bound"]), float(state["upper_bound"]))
    return x if extrapolation in ("extend", "zero") or not _outside(x, state).any() else None


_REPLAYS: dict[str, tuple[Callable[..., Any], set[str]]] = {
    **dict.fromkeys(("center", "scale", "standardize"), (_scaled, {"center", "scale", "ddof"})),
    **dict.fromkeys(("cc", "cr", "cs"), (_cubic_spline, _SPLINE | {"constraints", "cyclic"})),
    "poly": (_orthogonal, {"alpha", "norms2"}),
    "bs": (_b_spline, _SPLINE),
}
