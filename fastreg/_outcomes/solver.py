"""`fit_least_squares` for many outcomes: they share each pass, the basis and the factor.

Each has its own error bounds, and only those that need it are refined.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from scipy.linalg import solve_triangular

from fastreg._compensated import two_product, two_sum
from fastreg._data import Basis, Block, Dataset, Source, counted
from fastreg._engine import Engine, row_work
from fastreg._engine.engine import Summaries
from fastreg._families import LINEAR
from fastreg._kernels import load_part
from fastreg._kernels.outcomes import OutcomeKernels, OutcomeSums
from fastreg._kernels.summaries import Gram, Residuals
from fastreg._outcomes.reading import ROLE
from fastreg._solvers.cholesky import Cholesky, inverse_from
from fastreg._solvers.conditioning import EPSILON, check_underflow, condition, plain_factor
from fastreg._solvers.least_squares import (
    _MOST_REFINEMENTS,
    _RSS_TOLERANCE,
    LeastSquares,
    _centre,
    _needs_refinement,
    _to_raw,
    penalised,
    typical_response,
)
from fastreg._solvers.objective import Estimate, Objective, Point
from fastreg._solvers.penalty import Penalty
from fastreg._typing import Array, Floats, Integers


def outcome_kernels(engine: Engine) -> OutcomeKernels:
    return cast("OutcomeKernels", load_part(engine.backend, "outcomes"))


def outcome_work(basis: Basis, n_outcomes: int) -> float:
    """What a row costs in a pass."""
    return row_work(basis) + n_outcomes * (20 + basis.n_dense + min(4 * basis.n_sparse, 24))


def of_outcome(block: Block, position: int) -> Block:
    """A view in which one of the outcomes is y."""
    columns = block.designs[ROLE].dense
    arrays = columns.arrays
    column: Array = arrays[position] if isinstance(arrays, tuple) else arrays[:, position]
    return replace(block, y=column[columns.start : columns.stop])


def fit_outcomes(
    engine: Engine,
    data: Dataset,
    basis: Basis,
    sample: Block,
    penalty: Penalty | None = None,
    order: Integers | None = None,
) -> tuple[list[LeastSquares], Floats]:
    """Each outcome's fit, and the inverse of the Hessian. The blocks' y is the first outcome."""
    sample = counted(sample)
    starts = np.zeros((n_outcomes := sample.designs[ROLE].dense.n_columns, basis.size))
    for k, start in enumerate(starts):
        start[: basis.intercept] = typical_response(of_outcome(sample, k))
    objective = Objective(engine, data.source, basis, LINEAR, penalty)
    points = _points(objective, starts)
    if not all(point.is_finite for point in points):
        data.refuse_non_finite()
    check_underflow(np.array([point.value for point in points if point.gradient.any()]))
    centres = [_centre(objective, point, data.totals.weight) for point in points]
    if not basis.size:  # absorbed effects alone
        empty, squares = np.empty((0, 0)), [tss for _, tss in centres]
        estimate = Estimate(basis, starts[:1], Cholesky(empty, np.empty(0, dtype=bool)))
        return [LeastSquares(estimate, starts[0], s, s, empty, 0.0, s) for s in squares], empty

    if plain := plain_factor(basis, points[0]):
        factor, inverse = plain[0], inverse_from(plain[1])
    else:
        objective, _, active = condition(objective, points[0], order)
        if objective.basis.rotation is not None:
            points = _points(objective, objective.basis.rotate(starts.T).T)
        assert points[0].hessian is not None
        factor = Cholesky.of(points[0].hessian, active)
        inverse = factor.inverse()
    basis, hessian, active = objective.basis, points[0].hessian, factor.active
    assert hessian is not None
    aliased_columns, norms = hessian[:, ~active][active], hessian.diagonal()
    if aliased_columns.size:
        aliased_columns = solve_triangular(factor.upper, aliased_columns, trans="T")

    # Among many outcomes, chance puts some coefficient that many times nearer to zero.
    n_rows = data.totals.n_rows * n_outcomes**2
    solutions, doubtful = [], {}
    for k, point in enumerate(points):
        step = -factor.solve(point.gradient)
        coef, minimum = point.coef + step, 2 * point.value + float(point.gradient @ step)
        rss, params = minimum - 2 * objective.penalty_at(coef), basis.to_raw(coef)
        size = 2 * point.value + float((norms * step) @ step)
        if (
            basis.rotation is not None
            or EPSILON * size > _RSS_TOLERANCE * rss
            or _needs_refinement(basis, params, inverse, norms, size, rss, n_rows)
        ):
            doubtful[k] = _Refinement(k, basis.unrotate(coef), np.zeros(basis.size))
            doubtful[k].signal = factor.squared_norm(coef)
        estimate = Estimate(basis, coef[None], factor)
        solutions.append(LeastSquares(estimate, params, minimum, rss, aliased_columns, *centres[k]))
    _refine(objective, factor, list(doubtful.values()))
    for k, refined in doubtful.items():
        coef, params = objective.rotate(refined.high), _to_raw(basis, refined.high, refined.low)[0]
        if basis.recoding is not None:
            params += basis.recoding.matrix @ refined.high
        solutions[k] = replace(
            solutions[k],
            estimate=Estimate(basis, coef[None], factor),
            params=params,
            minimum=refined.rss + 2 * objective.penalty_at(coef),
            rss=refined.rss,
        )
    return solutions, inverse


def _points(objective: Objective, coef: Floats) -> list[Point]:
    """One pass. The first point has the Hessian, which is that of all."""
    engine, basis = objective.engine, objective.basis
    n_outcomes, size = coef.shape
    total = engine.fold(
        objective.source,
        lambda: OutcomeSums(
            Gram.zeros(1, n_outcomes, size, engine.kernels.zeros), np.zeros(n_outcomes)
        ),
        lambda sums, block: outcome_kernels(engine).add_outcomes(sums, block, basis, coef),
        row_work=outcome_work(basis, n_outcomes),
        summary_bytes=8 * size * (size + n_outcomes),
    )
    penalty, points = objective.working_penalty, []
    for k, loss in enumerate((total.squares / 2).tolist()):
        point = Point(coef[k], loss, loss, -total.gram.moments[k], None)
        if not k:
            point = penalised(replace(point, hessian=total.gram.matrices()[0]), penalty)
        elif penalty is not None and point.is_finite:
            value, gradient = penalty.at(coef[k : k + 1])
            point = replace(point, value=loss + value, gradient=point.gradient + gradient[0])
        points.append(point)
    return points


@dataclass(eq=False)
class _Refinement:
    """One outcome's unrotated coefficients, as a high and a low part."""

    position: int
    high: Floats
    low: Floats
    signal: float = 0.0
    rss: float = 0.0
    gain: float = np.inf

    def step(self, objective: Objective, factor: Cholesky, moments: Floats, rss: float) -> bool:
        """Says whether another is needed."""
        basis, penalty, last = objective.basis, objective.working_penalty, self.gain
        downhill = moments = basis.rotate_rows(moments)
        if penalty is not None:
            coef = basis.rotate(self.high) + basis.rotate(self.low)
            downhill = downhill - penalty.at(coef[None])[1][0]
        step = factor.solve(downhill)
        self.high, self.low = two_sum(self.high, self.low + basis.unrotate(step))
        self.gain, self.rss = float(downhill @ step), max(rss - float(moments @ step), 0.0)
        return max(1e-18 * rss, 1e-50 * self.signal) < self.gain <= last / 4


def _refine(objective: Objective, factor: Cholesky, waiting: list[_Refinement]) -> None:
    basis = replace(objective.basis, rotation=None)
    for _ in range(_MOST_REFINEMENTS):
        if not waiting:
            return
        found = zip(
            waiting, _residuals(objective.engine, objective.source, basis, waiting), strict=True
        )
        waiting = [each for each, sums in found if each.step(objective, factor, *sums)]


def _residuals(
    engine: Engine, source: Source, basis: Basis, outcomes: Sequence[_Refinement]
) -> list[tuple[Floats, float]]:
    """One pass for each outcome's XᵀWr and Σ w r², in compensated sums."""
    read, shift = basis, np.zeros(basis.size)
    coefs = [np.array([each.high, each.low]) for each in outcomes]
    if basis.degree == 1 and basis.intercept:
        # Shifting rounds each value, which nearly singular columns magnify: read them as they are.
        read, shift[1 : basis.n_dense] = replace(basis, shift=0 * basis.shift), basis.shift
        coefs = [_to_raw(basis, *coef) for coef in coefs]
    positions = [each.position for each in outcomes]

    def add(totals: Summaries[Residuals], block: Block) -> None:
        for total, position, coef in zip(totals, positions, coefs, strict=True):
            engine.kernels.add_residuals(total, of_outcome(block, position), read, *coef)

    totals = engine.fold(
        source,
        lambda: Summaries(Residuals.zeros(basis.size) for _ in positions),
        add,
        row_work=4 * len(coefs) * row_work(basis, hessian=False),
        summary_bytes=16 * len(coefs) * basis.size,
    )
    found = []
    for total in totals:
        moved, error = two_product(shift, np.full(basis.size, total.high[0]))
        low = total.low - error - shift * total.low[0]
        found.append((total.high - moved + low, total.sum_of_squares))
    return found
