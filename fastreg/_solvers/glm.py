"""Fit a generalised linear model: a start, good coordinates, Newton's method, and a diagnosis."""

from dataclasses import dataclass, replace

import numpy as np

from fastreg._data import Basis, Dataset, Totals, counted_sample
from fastreg._engine import Engine
from fastreg._families import Family
from fastreg._solvers.conditioning import recondition
from fastreg._solvers.newton import Start, minimise
from fastreg._solvers.objective import Estimate, Objective
from fastreg._solvers.penalty import Penalty
from fastreg._solvers.separation import diagnose, with_hidden_recession
from fastreg._solvers.start import choose_start
from fastreg._solvers.survey_sums import surveyed_null_loss
from fastreg._typing import Floats, Integers, Mask


@dataclass(frozen=True, eq=False)
class GlmFit:
    estimate: Estimate
    loss: float  # without the penalty, and without the likelihood's constant
    value: float  # with the penalty
    n_iter: int
    converged: bool
    separated: Mask  # the raw coefficients that have no finite optimum; shaped as `estimate.coef`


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
    found = minimise(first, information, max_iter=max_iter, tol=tol)
    found = with_hidden_recession(first, found, information)
    if found.recession is None and (better := recondition(first.objective, found.factor)):
        coef = better.rotate(first.objective.unrotate(found.point.coef))
        first = Start.at(better, better.at(coef), first.factor.active)
        again = minimise(first, information, max_iter=max_iter, tol=tol)
        found = replace(again, n_iter=min(found.n_iter + again.n_iter, max_iter))
    found, separated = diagnose(first, found, information)
    point, separated = found.point, separated.reshape(-1, basis.size)
    estimate = Estimate(first.objective.basis, point.coef.reshape(separated.shape), found.factor)
    return GlmFit(estimate, point.loss, point.value, found.n_iter, found.converged, separated)


def null_model(family: Family, totals: Totals) -> tuple[Floats, float]:
    """The linear predictors that fit the mean response, and the rows' summed curvature there."""
    return family.start(_outcome_totals(totals), totals.trials, totals.weight / totals.n_rows / 2)


def null_loss(engine: Engine, data: Dataset, family: Family) -> float:
    """The least loss with the offset and the intercept alone."""
    totals, intercept = data.totals, data.schema.intercept
    null, information = null_model(family, totals)
    if not data.schema.has_offset:
        return family.constant_loss(_outcome_totals(totals), totals.trials, fitted=intercept)
    if (loss := surveyed_null_loss(data)) is not None:
        return loss
    objective = Objective(engine, data.source, Basis(True, np.empty(0)), family)
    if not intercept:
        return objective.at(np.zeros(len(null)), hessian=False).loss
    start = Start.at(objective, objective.at(null_start(objective, data, null)))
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


def null_start(objective: Objective, data: Dataset, null: Floats) -> Floats:
    coef = np.zeros((len(null), objective.basis.size))
    if objective.basis.intercept:
        coef[:, 0] = null
        if data.schema.has_offset and (offset := counted_sample(data, 1023).offset) is not None:
            # Too high a Poisson mean costs an iteration for each factor of e.
            coef[:, 0] -= np.quantile(offset.astype(np.float64), 0.75)
    return coef.ravel()
