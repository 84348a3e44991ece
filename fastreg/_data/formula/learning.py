"""What a transform learns from all the training rows, found part by part on the threads.

formulaic has checked the options and laid out the state, from a few rows. It knows no weights.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fastreg._data.encoder import Workers
from fastreg._data.formula.quantiles import quantiles, weighted_quantiles
from fastreg._data.formula.replay import Options, State, cubic_basis, next_monic
from fastreg._typing import Floats


@dataclass(frozen=True)
class Observed:
    """A transform's first argument in the training rows, in parts."""

    parts: list[Floats]
    counts: list[Floats] | None  # how often each row is taken
    workers: Workers

    def extremes(self) -> list[float]:
        """The least and the greatest value, if there is any."""
        ends = self.workers.map(lambda x: (x.min(), x.max()), [x for x in self.parts if len(x)])
        return [np.min(ends), np.max(ends)] if ends else []

    def within(self, lower: float, upper: float) -> "Observed":
        def select(k: int) -> tuple[Floats, Any]:
            x, counts = self.parts[k], self.counts and self.counts[k]
            if (inside := (x >= lower) & (x <= upper)).all():
                return x, counts
            return x[inside], self.counts and self.counts[k][inside]

        parts, counts = zip(*self.workers.map(select, range(len(self.parts))), strict=True)
        return replace(self, parts=list(parts), counts=self.counts and list(counts))

    def size(self) -> Any:
        return np.float64(sum(map(np.sum, self.counts) if self.counts else map(len, self.parts)))

    def sum(self, function: Callable[[Floats], Any]) -> Any:
        """Over the rows, which are the last axis of what `function` gives."""

        def of_part(k: int) -> Any:
            values = function(self.parts[k])
            return np.sum(values * self.counts[k] if self.counts else values, axis=-1)

        return np.sum(self.workers.map(of_part, range(len(self.parts))), axis=0)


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
    if rows.counts:
        knots = weighted_quantiles(np.concatenate(rows.parts), np.concatenate(rows.counts), levels)
    else:
        knots = quantiles(rows.parts, levels, rows.workers, distinct=False)
    state["knots"][n_outer:-n_outer] = knots.tolist()


def _cubic_knots(rows: Observed, options: Options, state: State) -> None:
    bounds = state["lower_bound"], state["upper_bound"]
    levels = np.linspace(0, 1, len(state["knots"]))[1:-1]
    if options["df"] is not None and len(levels):
        parts = rows.within(*bounds).parts
        state["knots"][1:-1] = quantiles(parts, levels, rows.workers, distinct=True).tolist()
    if options["constraints"] == "center":
        free, clips = state | {"constraints": None}, options["extrapolation"] == "clip"
        basis = partial(cubic_basis, state=free, encoder=rows.workers.encoder)
        sums = rows.sum(lambda x: basis(x.clip(*bounds) if clips else x))
        state["constraints"] = sums[None] / rows.size()


LEARNERS = {
    **dict.fromkeys(("center", "scale", "standardize"), _moments),
    **dict.fromkeys(("cc", "cr", "cs"), _cubic_knots),
    "poly": _recurrence,
    "bs": _b_spline_knots,
}
