"""What a transform learns from all the training rows.

formulaic has checked the options and laid out the state, from a few rows. It knows no weights.
"""

from functools import partial

import numpy as np

from fastreg._data.formula.observed import Observed
from fastreg._data.formula.replay import Options, State, cubic_basis, next_monic
from fastreg._typing import Floats


def _moments(rows: Observed, options: Options, state: State) -> None:
    if options.get("center", True) is True:
        state["center"] = rows.sum(lambda x: x) / rows.size()
    if options.get("scale", options.get("rescale")) is True:
        center = 0.0 if state.get("center") is None else state["center"]
        squares = rows.sum(lambda x: np.square(x - center))
        state["scale"] = np.sqrt(squares / (rows.size() - state["ddof"]))


def _recurrence(rows: Observed, options: Options, state: State) -> None:
    """That of the monic polynomials which are orthogonal on the rows."""

    def moments(degree: int, x: Floats) -> Floats:
        previous, current = 0.0, 1.0
        for k in range(degree):
            previous, current = current, next_monic(x, previous, current, k, state)
        products = np.empty((2, len(x)))
        np.multiply(np.square(current, out=products[0]), x, out=products[1])
        return products

    for k in range(0 if options["raw"] else options["degree"] + 1):
        state["norms2"][k], first_moment = rows.sum(partial(moments, k))
        if k < options["degree"]:
            state["alpha"][k] = first_moment / state["norms2"][k]


def _b_spline_knots(rows: Observed, options: Options, state: State) -> None:
    n_outer = options["degree"] + 1
    levels = np.linspace(0, 1, len(state["knots"]) - 2 * n_outer + 2)[1:-1]
    if not (options["df"] and len(levels)):
        return
    if options["extrapolation"] != "extend":
        rows = rows.within(state["lower_bound"], state["upper_bound"])
    state["knots"][n_outer:-n_outer] = rows.quantiles(levels).tolist()


def _cubic_knots(rows: Observed, options: Options, state: State) -> None:
    bounds = state["lower_bound"], state["upper_bound"]
    levels = np.linspace(0, 1, len(state["knots"]))[1:-1]
    if options["df"] is not None and len(levels):
        state["knots"][1:-1] = rows.within(*bounds).quantiles(levels, distinct=True).tolist()
    if options["constraints"] == "center":
        free, clips = state | {"constraints": None}, options["extrapolation"] == "clip"
        basis = partial(cubic_basis, state=free, encoder=rows.encoder)
        sums = rows.sum(lambda x: basis(x.clip(*bounds) if clips else x))
        state["constraints"] = sums[None] / rows.size()


LEARNERS = {
    **dict.fromkeys(("center", "scale", "standardize"), _moments),
    **dict.fromkeys(("cc", "cr", "cs"), _cubic_knots),
    "poly": _recurrence,
    "bs": _b_spline_knots,
}
