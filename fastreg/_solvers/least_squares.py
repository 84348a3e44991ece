"""Minimise ½ Σ w (y − offset − xᵀθ)² plus a quadratic penalty.

One pass and a Cholesky factor serve when the error bounds of the coefficients and of the residual
sum of squares are both small. Otherwise the solution is refined with compensated residuals.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular

from fastreg._compensated import dot, two_product, two_sum
from fastreg._data import Basis, Block, Dataset, binomial_expansion, counted
from fastreg._engine import Engine, passes
from fastreg._families import LINEAR
from fastreg._kernels.summaries import Residuals
from fastreg._solvers.cholesky import Cholesky, inverse_from
from fastreg._solvers.conditioning import EPSILON, check_underflow, condition, plain_factor
from fastreg._solvers.objective import Estimate, Objective, Point
from fastreg._solvers.penalty import Penalty, recoding_of
from fastreg._typing import Floats, Integers

_RSS_TOLERANCE = 1e-10
_COEF_TOLERANCE = 1e-11
MOST_REFINEMENTS = 8


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """The minimum, with all that is needed to add more rows to it later."""

    estimate: Estimate
    params: Floats  # raw; refinement makes them more accurate than `estimate.raw()`
    minimum: float  # of the sum of squares with the penalty, not halved
    rss: float
    aliased_columns: Floats  # Qᵀ times the aliased terms, which more rows may yet tell apart
    y_mean: float  # weighted, and net of the offset; 0 without an intercept
    tss: float  # about `y_mean`

    def as_penalty(self) -> Penalty:
        """The objective, less its minimum, as a function of the unrotated coefficients."""
        basis, factor = self.estimate.basis, self.estimate.factor
        rows = np.empty((self.estimate.rank, basis.size))
        rows[:, factor.active], rows[:, ~factor.active] = factor.upper, self.aliased_columns
        if basis.rotation is not None:
            rows[:, : basis.n_dense] = rows[:, : basis.n_dense] @ basis.rotation
        # Few rows can have huge coefficients, which as the centre would cancel in later fits.
        centre = np.zeros(basis.size)
        centre[: basis.intercept] = self.y_mean
        target = factor.upper @ (self.estimate.coef[0] - basis.rotate(centre))[factor.active]
        return Penalty(rows, np.zeros(basis.size), centre, target)


@dataclass(frozen=True, eq=False)
class Earlier:
    """A fit to which rows are added."""

    fit: LeastSquares
    weight: float  # of its rows
    alpha: float
    positions: Integers  # of its terms among the new ones, which may include new levels


@dataclass(frozen=True, eq=False)
class NormalEquations:
    """What the solutions for any y on the same terms share."""

    objective: Objective
    factor: Cholesky
    aliased_columns: Floats
    norms: Floats  # the Hessian's diagonal

    @classmethod
    def of(cls, objective: Objective, point: Point, factor: Cholesky) -> NormalEquations:
        hessian, active = point.hessian, factor.active
        assert hessian is not None
        aliased_columns = hessian[:, ~active][active]
        if aliased_columns.size:
            aliased_columns = solve_triangular(factor.upper, aliased_columns, trans="T")
        return cls(objective, factor, aliased_columns, hessian.diagonal().copy())

    def solve(
        self, point: Point, inverse: Floats, centre: tuple[float, float], n_rows: int
    ) -> tuple[LeastSquares, Refinement | None]:
        """The solution from one pass; and its refinement's start, if its error bounds are large."""
        objective, basis, factor = self.objective, self.objective.basis, self.factor
        step = -factor.solve(point.gradient)
        coef, minimum = point.coef + step, 2 * point.value + float(point.gradient @ step)
        rss, params = minimum - 2 * objective.penalty_at(coef), basis.to_raw(coef)
        size = 2 * point.value + float((self.norms * step) @ step)  # of what cancels in `rss`
        estimate = Estimate(basis, coef[None], factor)
        solution = LeastSquares(estimate, params, minimum, rss, self.aliased_columns, *centre)
        if (
            basis.rotation is not None
            or EPSILON * size > _RSS_TOLERANCE * rss
            or _needs_refinement(basis, params, inverse, self.norms, size, rss, n_rows)
        ):
            high, low = basis.unrotate(coef), np.zeros(basis.size)
            return solution, Refinement(objective, factor, high, low, factor.squared_norm(coef))
        return solution, None


@dataclass(eq=False)
class Refinement:
    """Unrotated coefficients as a high and a low part, which each pass of residuals improves."""

    objective: Objective
    factor: Cholesky
    high: Floats
    low: Floats
    signal: float
    rss: float = 0.0
    gain: float = math.inf

    def step(self, moments: Floats, rss: float) -> bool:
        """From `ExactReading.sums`. Says whether another is needed."""
        basis, penalty, last = self.objective.basis, self.objective.working_penalty, self.gain
        downhill = moments = basis.rotate_rows(moments)
        if penalty is not None:
            coef = basis.rotate(self.high) + basis.rotate(self.low)
            downhill = downhill - penalty.at(coef[None])[1][0]
        step = self.factor.solve(downhill)
        self.high, self.low = two_sum(self.high, self.low + basis.unrotate(step))
        self.gain, self.rss = float(downhill @ step), max(rss - float(moments @ step), 0.0)
        # A smaller step leaves an error smaller still, and changes `rss` by less than rounding.
        return max(1e-18 * rss, 1e-50 * self.signal) < self.gain <= last / 4

    def applied_to(self, solution: LeastSquares) -> LeastSquares:
        objective, basis = self.objective, self.objective.basis
        coef, params = objective.rotate(self.high), _to_raw(basis, self.high, self.low)[0]
        if basis.recoding is not None:
            params += basis.recoding.matrix @ self.high
        return replace(
            solution,
            estimate=Estimate(basis, coef[None], self.factor),
            params=params,
            minimum=self.rss + 2 * objective.penalty_at(coef),
            rss=self.rss,
        )


class ExactReading:
    """How a pass of compensated residuals reads the terms: in `basis`, which is never rotated."""

    def __init__(self, working: Basis) -> None:
        self.basis = self._shifted = replace(working, rotation=None)
        # Shifting rounds each value, which nearly singular columns magnify: read them as they are.
        self._is_raw = working.degree == 1 and working.intercept
        if self._is_raw:
            self.basis = replace(self.basis, shift=np.zeros(len(working.shift)))

    def coef(self, refinement: Refinement) -> Floats:
        """The high and the low part, in `basis`."""
        parts = refinement.high, refinement.low
        return _to_raw(self._shifted, *parts) if self._is_raw else np.array(parts)

    def sums(self, total: Residuals) -> tuple[Floats, float]:
        """XᵀWr in the unrotated working terms, and Σ w r²."""
        if not self._is_raw:
            return total.high + total.low, total.sum_of_squares
        shift = np.concatenate([[0], self._shifted.shift, np.zeros(self.basis.n_sparse)])
        moved, error = two_product(shift, np.full(self.basis.size, total.high[0]))
        return total.high - moved + (total.low - error - shift * total.low[0]), total.sum_of_squares


def fit_least_squares(
    engine: Engine,
    data: Dataset,
    basis: Basis,
    sample: Block,
    penalty: Penalty | None = None,
    order: Integers | None = None,
    surveyed: Point | None = None,
) -> tuple[LeastSquares, Floats]:
    """The fit, and the inverse of its Hessian.

    `sample` gives a typical y, which is subtracted before anything is squared. `surveyed` is the
    first pass, without the penalty, if the survey of lazy rows has made it.
    """
    objective = Objective(engine, data.source, basis, LINEAR, penalty)
    if surveyed is None:
        start = np.zeros(basis.size)
        start[: basis.intercept] = typical_response(sample)
        point = objective.at(start)
    else:
        point = penalised(surveyed, penalty)
    if not point.is_finite:
        data.refuse_non_finite()
    if point.gradient.any():
        check_underflow(point.value)
    centre = mean_and_squares(objective, point, data.totals.weight)

    if plain := plain_factor(basis, point):
        factor, inverse = plain[0], inverse_from(plain[1])
    else:
        objective, point, active = condition(objective, point, order)
        assert point.hessian is not None
        factor, inverse = Cholesky.of(point.hessian, active), None
    equations = NormalEquations.of(objective, point, factor)
    point = point.without_hessian()  # to make room for the inverse
    inverse = factor.inverse() if inverse is None else inverse
    solution, refinement = equations.solve(point, inverse, centre, data.totals.n_rows)
    if refinement is None:
        return solution, inverse
    reading = ExactReading(objective.basis)
    for _ in range(MOST_REFINEMENTS):
        total = passes.residuals(engine, objective.source, reading.basis, *reading.coef(refinement))
        if not refinement.step(*reading.sums(total)):
            break
    return refinement.applied_to(solution), inverse


def add_rows(
    engine: Engine,
    data: Dataset,
    basis: Basis,
    sample: Block,
    earlier: Earlier,
    order: Integers | None = None,
    surveyed: Point | None = None,
) -> tuple[LeastSquares, Floats]:
    """The fit of the earlier rows and these together: the earlier ones become a penalty."""
    fit, before = earlier.fit, earlier.fit.as_penalty()
    new = np.setdiff1d(np.arange(basis.size), earlier.positions)
    rows, centre = np.zeros((len(before.rows), basis.size)), np.zeros(basis.size)
    rows[:, earlier.positions], centre[earlier.positions] = before.rows, before.centre
    diagonal = np.zeros(basis.size)
    diagonal[new] = earlier.alpha
    penalty = Penalty(rows, diagonal, centre, before.target, recoding_of(basis))
    added, inverse = fit_least_squares(engine, data, basis, sample, penalty, order, surveyed)
    minimum = fit.minimum + added.minimum
    slopes = added.params[basis.intercept :]
    share = data.totals.weight / (earlier.weight + data.totals.weight)
    gap = added.y_mean - fit.y_mean
    return replace(
        added,
        minimum=minimum,
        rss=max(minimum - earlier.alpha * float(slopes @ slopes), 0.0),
        y_mean=fit.y_mean + share * gap,
        tss=fit.tss + added.tss + earlier.weight * share * gap**2,
    ), inverse


def effective_rank(estimate: Estimate, inverse: Floats, alpha: float) -> float:
    """The trace of the hat matrix: the rank, less a ridge penalty's shrinkage."""
    if not alpha:
        return estimate.rank
    variances = estimate.basis.variances_to_raw(inverse)
    return estimate.rank - alpha * float(variances[estimate.basis.intercept :].sum())


def _needs_refinement(
    basis: Basis,
    params: Floats,
    inverse: Floats,
    norms: Floats,
    size: float,
    rss: float,
    n_rows: int,
) -> bool:
    """Whether the coefficients' error bounds call for refinement.

    `norms` times `size` gives the squared sizes at which the normal equations were rounded.
    """
    # Each coefficient may be off by this multiple of its standard error over sigma.
    error = EPSILON * math.sqrt(size) * math.sqrt((norms * inverse.diagonal()).max())
    if error > _COEF_TOLERANCE * math.sqrt(rss):
        return True
    # That is harmless, but for a coefficient far nearer to zero than chance would put it.
    scale = np.sqrt(np.abs(basis.variances_to_raw(inverse)))
    improbable = 0.01 / len(params) * math.sqrt(rss / n_rows)
    return bool((np.abs(params) < scale * min(improbable, error / _COEF_TOLERANCE)).any())


def net_response(block: Block) -> Floats:
    """The values of y less the offset."""
    assert block.y is not None
    return np.subtract(block.y, 0.0 if block.offset is None else block.offset, dtype=np.float64)


def typical_response(sample: Block) -> float:
    """The median of those values in the rows that count."""
    y = net_response(counted(sample))
    return float(np.sort(y)[len(y) // 2]) if len(y) else 0.0


def penalised(point: Point, penalty: Penalty | None) -> Point:
    """Its Hessian is changed in place."""
    if penalty is None or not point.is_finite:
        return point
    assert point.hessian is not None
    value, gradient = penalty.at(point.coef[None])
    penalty.add_hessian(point.hessian)
    return replace(point, value=point.loss + value, gradient=point.gradient + gradient[0])


def mean_and_squares(objective: Objective, point: Point, weight: float) -> tuple[float, float]:
    """The mean of y and the sum of squares about it, from the pass at a constant."""
    if not objective.basis.intercept:
        return 0.0, 2 * point.loss
    slope = point.gradient[0]
    if objective.penalty is not None:
        slope -= objective.penalty.at(point.coef[None])[1][0, 0]
    return point.coef[0] - slope / weight, max(2 * point.loss - slope * (slope / weight), 0.0)


def _to_raw(basis: Basis, high: Floats, low: Floats) -> Floats:
    """Undo the shift in compensated sums: a small intercept is a difference of large terms."""
    params = np.array([high, low])
    if basis.intercept:
        expansion = binomial_expansion(basis.shift, basis.degree)
        for term in np.flatnonzero(np.diff(expansion.indptr) > 1):
            row = slice(*expansion.indptr[term : term + 2])
            used, weights = expansion.indices[row], expansion.data[row, None]
            params[:, term] = np.ravel(dot(high[used], low[used], weights))
    return params
