"""Newton's method for all the groups at once. A group leaves the passes once it has finished."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from fastreg._data import Block
from fastreg._families import Family
from fastreg._grouped.factors import Factors, Ridge, orthogonalise, times
from fastreg._grouped.passes import Frame, Passes
from fastreg._kernels import load_part
from fastreg._solvers.conditioning import EPSILON
from fastreg._typing import Floats, Integers, Mask

_ROUNDING = 1e-12  # of a loss
_SHORT_STEP, _SHORTEST_STEP = 1e-6, 1e-20
_SPARE_PASSES = 60  # for halving steps, beside two for each iteration
_STEEP = 100  # times its first curvature, from which a step is measured by its gain
_LOST = 1e-11  # the share of its first curvature that a direction of recession has left
_FLAT = 1e-16  # and what a step along it gains, over the rows' information
_LEAST_PIVOT = 1e-10  # over the squares that cancel in it, to be positive beyond doubt
_EDGE_STEPS = 100  # near an optimum on the edge, each step covers a steady share of the way


def row_derivatives(family: Family, rows: Block, eta: Floats) -> tuple[Floats, Floats, Floats]:
    """Each row's loss, slope and curvature. `eta` lacks the offset."""
    eta = eta if rows.offset is None else eta + rows.offset
    trials = np.ones(rows.n_rows) if rows.trials is None else rows.trials.astype(np.float64)
    function = load_part("numpy", "families").row_function(family)
    y = np.asarray(rows.y, dtype=np.float64)
    loss, slope, curvature = function(eta, y, rows.row_weights(), trials)
    return loss, slope, curvature


def family_of_rows(family: Family, theta: Floats | None, slots: Integers) -> Family:
    """With each row's θ, if the groups have their own. The NumPy formulas broadcast it."""
    return family if theta is None else family.with_parameter(cast("float", theta[slots]))


def with_predictor(transform: Floats, coef: Floats) -> Floats:
    """The same, with the linear predictor as its last column."""
    transform = transform.copy()
    transform[:, :-1, -1], transform[:, -1, -1] = coef, 0.0
    return transform


@dataclass
class Newton:
    """Coefficients are those of the shifted terms. Steps are found in `working` coordinates."""

    passes: Passes
    family: Family
    ridge: Ridge
    shift: Floats
    usable: Mask
    working: Floats
    is_rotated: Mask  # whether `working` is other than the identity
    theta: Floats | None = None  # of the negative binomial, if each group has its own

    def __post_init__(self) -> None:
        n_groups, size = self.shift.shape
        self.coef, self.step = np.zeros((2, n_groups, size - 1))
        self.transform, self.pivots = self.working.copy(), np.zeros((n_groups, size))
        self.first_loss, self.loss, self.pearson = np.full((3, n_groups), np.nan)
        self.n_iter = np.zeros(n_groups, dtype=np.int64)
        self.converged, self.separated = np.zeros((2, n_groups), dtype=bool)

    def start(self, chosen: Integers, level: Floats, *, is_constant: bool) -> None:
        """As near as the terms come to a constant linear predictor, which may be exactly."""
        own = level[chosen]
        if is_constant or not len(chosen):
            self.coef[chosen, 0] = own
            return

        def weigh(rows: Block, slots: Integers, terms: Floats) -> tuple[Floats, tuple[()]]:
            terms[:, -1] = own[slots] if rows.offset is None else own[slots] - rows.offset
            return terms * rows.row_trials()[:, None], ()

        working = self.working[chosen]
        frame = Frame(chosen, self.shift[chosen], working if self.is_rotated.any() else None)
        gram = self.passes.products(frame, weigh)[0] + self.ridge.products(frame.shift, working)
        found = orthogonalise(gram, self.usable[chosen])
        self.coef[chosen] = -times(working, found.combinations[:, :, -1])[:, :-1]

    def minimise(
        self,
        chosen: Integers,
        metric: Floats,
        squares: Floats,
        unit: Floats,
        max_iter: int,
        tol: float,
    ) -> None:
        """`metric` times a step, and `squares` for each term alone, give η's mean square change.

        `tol` is a share of each group's `unit` of η.
        """
        value, scale = np.full(len(self.coef), np.inf), np.ones(len(self.coef))
        slack, information, last = np.zeros((3, len(self.coef)))
        strikes, n_iter = np.zeros((2, len(self.coef)), dtype=np.int64)
        self.step[chosen], self.converged[chosen] = 0.0, False
        for _ in range(3 * max_iter + _SPARE_PASSES):
            if not len(chosen):
                break
            trial = self.coef[chosen] + scale[chosen, None] * self.step[chosen]
            matrices, loss, penalty = self._observe(chosen, trial)
            is_finite = np.isfinite(loss + matrices.sum(axis=(1, 2)))
            is_lower = is_finite & (loss + penalty <= value[chosen] + slack[chosen])
            refused = chosen[~is_lower]
            scale[refused] /= np.where(is_finite[~is_lower], 2, 8)
            refused = refused[(scale[refused] > _SHORTEST_STEP) & (n_iter[refused] > 0)]

            own, matrices = chosen[is_lower], matrices[is_lower]
            self.coef[own], self.loss[own], scale[own] = trial[is_lower], loss[is_lower], 1.0
            value[own] = (loss + penalty)[is_lower]
            if not n_iter.any():
                information[own], self.first_loss[own] = matrices[:, 0, 0], self.loss[own]
            n_iter[own] += 1
            found = self._factor(own, matrices)
            gain, change = (
                -found.pivots[:, -1],
                np.square(times(metric[own], self.step[own])).sum(1),
            )
            rounding = (4 * EPSILON) ** 2 * (np.square(self.coef[own]) * squares[own]).sum(axis=1)
            is_sound = ~((found.is_doubtful | (found.sizes == 0)) & self.usable[own]).any(axis=1)
            # Where some row's mean is near zero, a short step can still gain much.
            length = np.sqrt(np.maximum(change, gain / information[own] / _STEEP)) / unit[own]
            self.converged[own] = is_sound & ((length <= tol) | (change <= rounding))
            # A step whose gain the loss cannot show is taken on trust.
            is_short = (length < _SHORT_STEP) | (change < 1e6 * rounding)
            slack[own] = np.where(is_short, np.inf, _ROUNDING * np.abs(value[own]))
            if not self.ridge.alpha:
                # Along a direction of recession the steps keep their length, and gain nothing.
                is_flat = gain < information[own] * np.minimum(
                    _LOST * change, _FLAT * unit[own] ** 2
                )
                strikes[own] = np.where(is_flat & (change > last[own] / 4), strikes[own] + 1, 0)
                has_vanished = ((found.sizes == 0) & self.usable[own]).any(axis=1)
                self.separated[own] = has_vanished | ((strikes[own] > 2) & ~self.converged[own])
            last[own] = change
            is_done = self.converged[own] | self.separated[own] | (n_iter[own] > max_iter)
            chosen = np.union1d(refused, own[~is_done])
        ended = self.converged & (n_iter > 0)
        self.coef[ended] += self.step[ended]
        self.n_iter = np.minimum(self.n_iter + n_iter, max_iter)

    def finish(self, chosen: Integers) -> Mask:
        """Take the expected information and Pearson's χ². Says which groups are out of range."""
        family, on_edge = self.family, np.zeros(len(self.coef), dtype=bool)
        if len(chosen) and (family.distribution.has_dispersion or not family.is_canonical):
            found = self._evaluate(family, chosen, self.coef[chosen])
            self.loss[chosen], self.pearson[chosen] = found[1:3]
            self._factor(chosen, found[0])
        if len(chosen) and family.is_bounded:
            steps = np.where(self.converged[chosen], _EDGE_STEPS, 3)[:, None] * self.step[chosen]
            on_edge[chosen] = np.isnan(self._evaluate(family, chosen, self.coef[chosen] + steps)[1])
        return on_edge

    def sums(
        self,
        chosen: Integers,
        values: Callable[[Block, Integers, Floats], list[Floats]],
        count: int,
    ) -> Floats:
        """Of `count` values that each row gets from its slot and η, which lacks the offset."""

        def weigh(rows: Block, slots: Integers, terms: Floats) -> tuple[Floats, list[Floats]]:
            return terms, values(rows, slots, terms[:, -1])

        transform = with_predictor(self.working[chosen], self.coef[chosen])
        return self.passes.products(Frame(chosen, self.shift[chosen], transform), weigh, count)[1]

    def _observe(self, chosen: Integers, coef: Floats) -> tuple[Floats, Floats, Floats]:
        """With the observed information where that is positive definite, and else the expected."""
        family = self.family
        observing = replace(family, observed=not family.is_canonical)
        matrices, loss, _, penalty = self._evaluate(observing, chosen, coef)
        if not family.is_convex:
            found = orthogonalise(matrices, self.usable[chosen])
            is_positive = found.pivots > _LEAST_PIVOT * found.sizes
            again = (self.usable[chosen] & ~is_positive).any(axis=1) & np.isfinite(loss)
            if again.any():
                matrices[again] = self._evaluate(family, chosen[again], coef[again])[0]
        return matrices, loss, penalty

    def _evaluate(
        self, family: Family, chosen: Integers, coef: Floats
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """The Hessian with the gradient as its border, the loss, Pearson's χ² and the penalty."""
        is_rotated, has_pearson = self.is_rotated[chosen].any(), family.distribution.has_dispersion
        transform = with_predictor(self.working[chosen], coef)
        theta = None if self.theta is None else self.theta[chosen]

        def weigh(rows: Block, slots: Integers, terms: Floats) -> tuple[Floats, list[Floats]]:
            eta = (
                terms[:, -1]
                if is_rotated
                else np.einsum("ij,ij->i", terms[:, :-1], coef.take(slots, 0))
            )
            loss, slope, curvature = row_derivatives(
                family_of_rows(family, theta, slots), rows, eta
            )
            terms[:, -1] = 0.0
            left = terms * curvature[:, None]
            left[:, -1] = slope
            if not has_pearson:
                return left, [loss]
            return left, [loss, np.where(curvature > 0, slope * (slope / curvature), 0.0)]

        frame = Frame(chosen, self.shift[chosen], transform if is_rotated else None)
        matrices, sums = self.passes.products(frame, weigh, 1 + has_pearson)
        matrices += self.ridge.products(frame.shift, transform)
        penalty = matrices[:, -1, -1] / 2
        matrices[:, -1, -1] = 0.0
        return matrices, sums[0], sums[-1], penalty

    def _factor(self, chosen: Integers, matrices: Floats) -> Factors:
        """Find the step. Where the rows' curvatures have spoiled the coordinates, renew them."""
        found = orthogonalise(matrices, self.usable[chosen])
        transform = self.working[chosen] @ found.combinations
        self.step[chosen] = transform[:, :-1, -1]
        transform[:, :-1, -1] = 0.0
        self.transform[chosen] = transform
        self.pivots[chosen] = np.maximum(found.pivots, 0) * self.usable[chosen]
        spoiled = chosen[(found.is_doubtful & self.usable[chosen]).any(axis=1)]
        self.working[spoiled], self.is_rotated[spoiled] = self.transform[spoiled], True
        return found
