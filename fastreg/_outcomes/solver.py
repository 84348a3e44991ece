"""`fit_least_squares` for many outcomes: they share each pass, the basis and the factor.

Each has its own error bounds, and only those that need it are refined.
"""

from dataclasses import replace
from typing import cast

import numpy as np

from fastreg._data import Basis, Block, Dataset, counted
from fastreg._engine import Engine, row_work
from fastreg._engine.engine import Summaries
from fastreg._families import LINEAR
from fastreg._kernels import load_part
from fastreg._kernels.outcomes import OutcomeKernels, OutcomeSums
from fastreg._kernels.summaries import Gram, Residuals
from fastreg._outcomes.reading import ROLE
from fastreg._solvers.cholesky import Cholesky, inverse_from
from fastreg._solvers.conditioning import check_underflow, condition, plain_factor
from fastreg._solvers.least_squares import (
    MOST_REFINEMENTS,
    ExactReading,
    LeastSquares,
    NormalEquations,
    Refinement,
    mean_and_squares,
    penalised,
    typical_response,
)
from fastreg._solvers.objective import Estimate, Objective, Point
from fastreg._solvers.penalty import Penalty
from fastreg._typing import Floats, Integers


def outcome_kernels(engine: Engine) -> OutcomeKernels:
    return cast("OutcomeKernels", load_part(engine.backend, "outcomes"))


def outcome_work(basis: Basis, n_outcomes: int) -> float:
    """What a row costs in a pass."""
    return row_work(basis) + n_outcomes * (20 + basis.n_dense + min(4 * basis.n_sparse, 24))


def of_outcome(block: Block, position: int) -> Block:
    """A view in which one of the outcomes is y."""
    return replace(block, y=block.designs[ROLE].dense.column(position))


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
    centres = [mean_and_squares(objective, point, data.totals.weight) for point in points]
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
    equations = NormalEquations.of(objective, points[0], factor)

    # Among many outcomes, chance puts some coefficient that many times nearer to zero.
    n_rows = data.totals.n_rows * n_outcomes**2
    pairs = zip(points, centres, strict=True)
    found = [equations.solve(point, inverse, centre, n_rows) for point, centre in pairs]
    _refine(objective, {k: refinement for k, (_, refinement) in enumerate(found) if refinement})
    return [refined.applied_to(first) if refined else first for first, refined in found], inverse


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


def _refine(objective: Objective, waiting: dict[int, Refinement]) -> None:
    """The keys are the outcomes' positions."""
    for _ in range(MOST_REFINEMENTS):
        if not waiting:
            return
        found = zip(waiting.items(), _residuals(objective, waiting), strict=True)
        waiting = {position: each for (position, each), sums in found if each.step(*sums)}


def _residuals(objective: Objective, outcomes: dict[int, Refinement]) -> list[tuple[Floats, float]]:
    """One pass for each outcome's XᵀWr and Σ w r², in compensated sums."""
    engine, reading = objective.engine, ExactReading(objective.basis)
    basis, coefs = reading.basis, {k: reading.coef(each) for k, each in outcomes.items()}

    def add(totals: Summaries[Residuals], block: Block) -> None:
        for total, (position, coef) in zip(totals, coefs.items(), strict=True):
            engine.kernels.add_residuals(total, of_outcome(block, position), basis, *coef)

    totals = engine.fold(
        objective.source,
        lambda: Summaries(Residuals.zeros(basis.size) for _ in coefs),
        add,
        row_work=4 * len(coefs) * row_work(basis, hessian=False),
        summary_bytes=16 * len(coefs) * basis.size,
    )
    return [reading.sums(total) for total in totals]
