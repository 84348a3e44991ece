"""Minimise ½ Σ w (y − offset − xᵀθ)² plus a quadratic penalty.

One pass and a Cholesky factor serve when the error bounds of the coefficients and of the residual
sum of squares are both small. Otherwise the solution is refined with compensated residuals.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular

from fastreg._compensated import dot, two_product, two_sum
from fastreg._data import Basis, Block, Dataset, binomial_expansion, counted
from fastreg._engine import Engine, passes
from fastreg._families import LINEAR
from fastreg._solvers.cholesky import Cholesky, inverse_from
from fastreg._solvers.conditioning import EPSILON, check_underflow, condition, plain_factor
from fastreg._solvers.objective import Estimate, Objective, Point
from fastreg._solvers.penalty import Penalty, recoding_of
from fastreg._typing import Floats, Integers

_RSS_TOLERANCE = 1e-10
_COEF_TOLERANCE = 1e-11
_MOST_REFINEMENTS = 8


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
    y_mean, tss = _centre(objective, point, data.totals.weight)

    if plain := plain_factor(basis, point):
        factor, inverse = plain[0], inverse_from(plain[1])
    else:
        objective, point, active = condition(objective, point, order)
        assert point.hessian is not None
        factor, inverse = Cholesky.of(point.hessian, active), None
    basis, hessian, active = objective.basis, point.hessian, factor.active
    assert hessian is not None
    aliased_columns = hessian[:, ~active][active]
    if aliased_columns.size:
        aliased_columns = solve_triangular(factor.upper, aliased_columns, trans="T")
    norms = hessian.diagonal().copy()
    point = point.without_hessian()
    del hessian

    step = -factor.solve(point.gradient)
    coef, minimum = point.coef + step, 2 * point.value + float(point.gradient @ step)
    inverse = factor.inverse() if inverse is None else inverse
    rss, params = minimum - 2 * objective.penalty_at(coef), basis.to_raw(coef)
    size = 2 * point.value + float((norms * step) @ step)  # of the terms that cancel in `rss`
    if (
        basis.rotation is not None
        or EPSILON * size > _RSS_TOLERANCE * rss
        or _needs_refinement(basis, params, inverse, norms, size, rss, data.totals.n_rows)
    ):
        high, low, rss = _refine(objective, factor, coef)
        coef, params = objective.rotate(high), _to_raw(basis, high, low)[0]
        if basis.recoding is not None:
            params += basis.recoding.matrix @ high
        minimum = rss + 2 * objective.penalty_at(coef)
    estimate = Estimate(basis, coef[None], factor)
    return LeastSquares(estimate, params, minimum, rss, aliased_columns, y_mean, tss), inverse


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


def _centre(objective: Objective, point: Point, weight: float) -> tuple[float, float]:
    """The mean of y and the sum of squares about it, from the pass at a constant."""
    if not objective.basis.intercept:
        return 0.0, 2 * point.loss
    slope = point.gradient[0]
    if objective.penalty is not None:
        slope -= objective.penalty.at(point.coef[None])[1][0, 0]
    return point.coef[0] - slope / weight, max(2 * point.loss - slope * (slope / weight), 0.0)


def _refine(objective: Objective, factor: Cholesky, coef: Floats) -> tuple[Floats, Floats, float]:
    """The unrotated coefficients as a high and a low part, and the residual sum of squares."""
    basis, penalty = objective.basis, objective.working_penalty
    high, low, last = basis.unrotate(coef), np.zeros(basis.size), np.inf
    signal = factor.squared_norm(coef)
    for _ in range(_MOST_REFINEMENTS):
        moments, rss = _residuals(objective, high, low)
        downhill = moments = basis.rotate_rows(moments)
        if penalty is not None:
            downhill = downhill - penalty.at((basis.rotate(high) + basis.rotate(low))[None])[1][0]
        step = factor.solve(downhill)
        high, low = two_sum(high, low + basis.unrotate(step))
        gain = float(downhill @ step)
        # A step this small leaves an error smaller still, and changes `rss` by less than rounding.
        if gain <= max(1e-18 * rss, 1e-50 * signal) or gain > last / 4:
            break
        last = gain
    return high, low, max(rss - float(moments @ step), 0.0)


def _residuals(objective: Objective, high: Floats, low: Floats) -> tuple[Floats, float]:
    """XᵀWr in unrotated terms, and Σ w r², for unrotated coefficients."""
    basis = replace(objective.basis, rotation=None)
    if basis.degree > 1 or not basis.intercept:
        total = passes.residuals(objective.engine, objective.source, basis, high, low)
        return total.high + total.low, total.sum_of_squares
    # Shifting rounds each value, which nearly singular columns magnify: read them as they are.
    raw = replace(basis, shift=np.zeros(len(basis.shift)))
    total = passes.residuals(objective.engine, objective.source, raw, *_to_raw(basis, high, low))
    shift = np.concatenate([[0], basis.shift, np.zeros(basis.n_sparse)])
    moved, error = two_product(shift, np.full(basis.size, total.high[0]))
    return total.high - moved + (total.low - error - shift * total.low[0]), total.sum_of_squares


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
