"""Fit a generalised linear model: a start, good coordinates, Newton's method, and a diagnosis."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fastreg._data import Basis, Block, Dataset, Totals
from fastreg._engine import Engine, row_work
from fastreg._engine.engine import Sum
from fastreg._families import Family
from fastreg._solvers.conditioning import recondition
from fastreg._solvers.first_point import OutOfRange
from fastreg._solvers.first_point import null_start as null_start
from fastreg._solvers.newton import Minimum, Start, floored_factor, minimise
from fastreg._solvers.objective import Estimate, Objective
from fastreg._solvers.penalty import Penalty
from fastreg._solvers.separation import diagnose, with_hidden_recession
from fastreg._solvers.start import choose_start
from fastreg._solvers.survey_sums import surveyed_null_loss
from fastreg._typing import Floats, Integers, Mask

# Near an optimum on the edge, Fisher's step covers a steady share of the way to it. Elsewhere the
# step vanishes. So many steps decide, before and after convergence.
_EDGE_STEPS = {False: 3.0, True: 100.0}


@dataclass(frozen=True, eq=False)
class GlmFit:
    estimate: Estimate  # its factor is that of the expected information
    loss: float  # without the penalty, and without the likelihood's constant
    value: float  # with the penalty
    n_iter: int
    converged: bool
    separated: Mask  # the raw coefficients that have no finite optimum; shaped as `estimate.coef`
    on_edge: bool = False  # whether the search ended where some row's mean leaves its range
    family: Family | None = None  # if its parameter was estimated too


def fit_glm(
    engine: Engine,
    data: Dataset,
    basis: Basis,
    family: Family,
    penalty: Penalty | None = None,
    order: Integers | None = None,
    *,
    max_iter: int,
    tol: float,
) -> GlmFit:
    """Minimise the family's loss plus the penalty. `basis` is not rotated."""
    objective = Objective(engine, data.source, basis, family, penalty)
    null, information = null_model(family, data.totals)
    first = choose_start(objective, data, null_start(objective, data, null), information, order)
    first = first.observing()
    found = minimise(first, information, max_iter=max_iter, tol=tol)
    found = with_hidden_recession(first, found, information)
    if found.recession is None and (better := recondition(first.objective, found.factor)):
        point = better.at(better.rotate(first.objective.unrotate(found.point.coef)))
        if point.is_finite:  # rounding can carry a point on the edge of the range beyond it
            first = Start.at(better, point, first.factor.active)
            del point
            again = minimise(first, information, max_iter=max_iter, tol=tol)
            found = replace(again, n_iter=min(found.n_iter + again.n_iter, max_iter))
    found, separated = diagnose(first, found, information)
    return _result(first.objective, found, separated.reshape(-1, basis.size))


def refit_glm(
    objective: Objective, data: Dataset, earlier: GlmFit, *, max_iter: int, tol: float
) -> GlmFit:
    """From a fit in the objective's basis that is near its optimum, and is not separated."""
    objective, estimate = objective.observing(), earlier.estimate
    point = objective.at(estimate.coef.ravel())
    first = Start.at(objective, point, estimate.factor.active)
    found = minimise(
        first, null_model(objective.family, data.totals)[1], max_iter=max_iter, tol=tol
    )
    return _result(objective, found, earlier.separated)


def _result(objective: Objective, found: Minimum, separated: Mask) -> GlmFit:
    point, factor, family, on_edge = found.point, found.factor, objective.family, False
    if (family.observed and not found.is_expected) or family.is_bounded:
        objective = objective.expecting()
        last = objective.at(point.coef)
        if last.is_finite:
            assert last.hessian is not None
            point, factor = last, floored_factor(last.hessian, factor.active)
        if family.is_bounded:
            step = -factor.solve(last.gradient) * _EDGE_STEPS[found.converged]
            on_edge = not last.is_finite or _leaves_range(objective, point.coef, step)
    estimate = Estimate(objective.basis, point.coef.reshape(separated.shape), factor)
    converged = found.converged and not on_edge
    return GlmFit(estimate, point.loss, point.value, found.n_iter, converged, separated, on_edge)


def _leaves_range(objective: Objective, coef: Floats, step: Floats) -> bool:
    """Whether some row's η is on the edge of its range, or would be after the step."""
    engine, basis, (low, high) = objective.engine, objective.basis, objective.family.eta_range

    def count(block: Block) -> Sum[int]:
        eta = engine.kernels.project(block, basis, np.array([coef, coef + step]))[0]
        return Sum(int(np.count_nonzero(((eta <= low) | (eta >= high)) & block.is_counted())))

    work = row_work(basis, 2, hessian=False)
    return engine.collect(objective.source, count, row_work=work).value > 0


def null_model(family: Family, totals: Totals) -> tuple[Floats, float]:
    """The linear predictors that fit the mean response, and the rows' summed curvature there."""
    return family.start(_outcome_totals(totals), totals.trials, totals.weight / totals.n_rows / 2)


def null_loss(engine: Engine, data: Dataset, family: Family) -> float:
    """The least loss with the offset and the intercept alone. Infinite if no mean is valid."""
    totals, intercept = data.totals, data.schema.intercept
    null, information = null_model(family, totals)
    has_offset, is_linear_in_y = (
        data.schema.has_offset,
        not family.distribution.loss_is_half_deviance,
    )
    if not has_offset and is_linear_in_y and (intercept or not family.is_bounded):
        return family.constant_loss(_outcome_totals(totals), totals.trials, fitted=intercept)
    if (loss := surveyed_null_loss(data)) is not None:
        return loss
    objective = Objective(engine, data.source, Basis(True, np.empty(0)), family)
    if not (intercept and has_offset):
        loss = objective.at(null if intercept else np.zeros(len(null)), hessian=False).loss
        return math.inf if math.isnan(loss) else loss
    try:
        coef = null_start(objective, data, null)
    except OutOfRange:
        return math.inf
    start = Start.at(objective, objective.at(coef)).observing()
    # The loss is exact to the cube of the last step.
    return minimise(start, information, max_iter=200, tol=1e-5).point.loss


def deviance(totals: Totals, loss: float) -> float:
    return max(2 * (totals.saturated + loss), 0.0)


def outcome_weights(totals: Totals) -> Floats:
    if len(totals.class_weights):
        return totals.class_weights
    return np.array([totals.trials - totals.response, totals.response])


def _outcome_totals(totals: Totals) -> Floats:
    """The sum of y, or the weight of each of three or more classes."""
    weights = outcome_weights(totals)
    return weights[1:] if len(weights) == 2 else weights
