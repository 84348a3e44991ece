"""Fit a generalised linear model: a start, good coordinates, Newton's method, and a diagnosis."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import xlogy

from fastreg._data import BlockSource, Dataset, Totals
from fastreg._data.basis import Basis
from fastreg._engine import Engine
from fastreg._engine.passes import row_work
from fastreg._kernels.summaries import Family
from fastreg._solvers.conditioning import condition
from fastreg._solvers.estimate import Estimate
from fastreg._solvers.factor import Factor
from fastreg._solvers.newton import Minimum, minimise
from fastreg._solvers.objective import Objective, Point
from fastreg._solvers.penalty import Penalty
from fastreg._typing import Floats, Integers, Mask

_LEAST_WORK_TO_SAMPLE = 5e7
_INFORMATION_PER_COEF = 15  # that a sample needs for its fit to be a good start
_MOST_THINNING = 24
_MOST_SAMPLE_ITERATIONS = 15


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
    start: Floats | None = None,
    max_iter: int,
    tol: float,
) -> GlmFit:
    """Minimise the family's loss plus the penalty. `basis` and `start` are not rotated."""
    objective = Objective(engine, data.source, basis, family, penalty)
    null, information = null_model(family, data.totals)
    coef = _null_start(objective, data, null) if start is None else start.ravel()
    begun = _begin_from_sample(objective, data, coef, information, order) if start is None else None
    objective, point, factor, exact = begun or _begin(objective, data, objective.at(coef), order)
    del begun
    found = minimise(
        objective, point, factor, exact=exact, information=information, max_iter=max_iter, tol=tol
    )
    estimate = Estimate(objective.basis, found.point.coef.reshape(-1, basis.size), found.factor)
    separated = _separated(objective.basis, found).reshape(-1, basis.size)
    point = found.point
    return GlmFit(estimate, point.loss, point.value, found.n_iter, found.converged, separated)


def null_model(family: Family, totals: Totals) -> tuple[Floats, float]:
    """The linear predictors that fit the mean response, and the rows' summed curvature there.

    Half a row of each outcome keeps both finite.
    """
    half_row = totals.weight / totals.n_rows / 2
    if family == Family.POISSON:
        count = totals.response + half_row
        return np.log([count / totals.weight]), count
    counts = _outcome_weights(totals) + half_row
    return np.log(counts[1:] / counts[0]), float(counts.sum() - counts @ counts / counts.sum()) / 2


def null_loss(engine: Engine, data: Dataset, family: Family) -> float:
    """The least loss with the offset and the intercept alone."""
    totals, intercept = data.totals, data.schema.intercept
    null, information = null_model(family, totals)
    if not data.schema.has_offset:
        if family == Family.POISSON:
            count = totals.response
            mean = count / totals.weight if intercept else 1.0
            return float(totals.weight * mean - xlogy(count, mean))
        counts = _outcome_weights(totals)
        shares = counts / counts.sum() if intercept else np.full(len(counts), 1 / len(counts))
        return -float(xlogy(counts, shares).sum())
    objective = Objective(engine, data.source, Basis(True, np.empty(0)), family)
    if not intercept:
        return objective.at(np.zeros(len(null)), hessian=False).loss
    point = objective.at(_null_start(objective, data, null))
    assert point.hessian is not None
    factor = Factor.of(point.hessian, np.ones(len(null), dtype=bool))
    # The loss is exact to the cube of the last step.
    return minimise(
        objective, point, factor, exact=True, information=information, max_iter=200, tol=1e-5
    ).point.loss


def _outcome_weights(totals: Totals) -> Floats:
    if len(totals.class_weights):
        return totals.class_weights
    return np.array([totals.trials - totals.response, totals.response])


def _null_start(objective: Objective, data: Dataset, null: Floats) -> Floats:
    coef = np.zeros((len(null), objective.basis.size))
    if objective.basis.intercept:
        coef[:, 0] = null
        if (offset := data.sample(1023).offset if data.schema.has_offset else None) is not None:
            # Too high a Poisson mean costs an iteration for each factor of e.
            coef[:, 0] -= np.quantile(offset.astype(np.float64), 0.75)
    return coef.ravel()


Beginning = tuple[Objective, Point, Factor, bool]


def _begin(objective: Objective, data: Dataset, point: Point, order: Integers | None) -> Beginning:
    """Condition the objective at a point that has its Hessian, and factor that."""
    if not point.is_finite:
        data.refuse_non_finite()
    objective, point, terms = condition(objective, point, order)
    assert point.hessian is not None
    active = np.tile(terms, len(point.coef) // len(terms))
    factor = Factor.of(point.hessian, active)
    if point.coef[~active].any():  # the same linear predictor, from the active terms alone
        point = replace(point, coef=factor.solve(point.hessian @ point.coef))
    return objective, point.without_hessian(), factor, True


def _begin_from_sample(
    objective: Objective, data: Dataset, coef: Floats, information: float, order: Integers | None
) -> Beginning | None:
    """Start at the fit of a sample, if one is worth taking and proves a good guide."""
    basis, totals, source = objective.basis, data.totals, objective.source
    if source.n_rows * row_work(basis, len(coef) // basis.size) < _LEAST_WORK_TO_SAMPLE:
        return None
    unit_weight = totals.weight / totals.n_rows
    needed = _INFORMATION_PER_COEF * len(coef) * unit_weight
    every = int(min(min(information, totals.weight) / needed, _MOST_THINNING))
    if not source.in_memory:
        sample = BlockSource(data.sample(source.n_rows))
        share, sampled = sample.n_rows / source.n_rows, replace(objective, source=sample)
    elif every >= 3:
        share, sampled = 1 / every, replace(objective, every=every)
    else:
        return None

    penalty = objective.penalty and objective.penalty.scaled(share)
    if basis.n_sparse:  # a weak ridge holds the levels that the sample hardly sees
        penalty = penalty or Penalty.ridge(basis, 0.0)
        least = np.repeat([0.0, unit_weight / 4], [basis.n_dense, basis.n_sparse])
        penalty = replace(penalty, diagonal=np.maximum(penalty.diagonal, least))
    sampled = replace(sampled, penalty=penalty)
    sampled, point, factor, _ = _begin(sampled, data, sampled.at(coef), order)
    sampling_error = math.sqrt(len(coef) * unit_weight / (share * information))
    rough = minimise(
        sampled,
        point,
        factor,
        exact=True,
        information=share * information,
        max_iter=_MOST_SAMPLE_ITERATIONS,
        tol=min(sampling_error, 0.3) / 2,
    )
    if not rough.converged:
        return None

    # What has full rank in the sample has it in all the rows.
    if source.in_memory and not basis.n_sparse and factor.active.all():
        objective = objective.with_rotation(sampled.basis.rotation)
        point = objective.at(rough.point.coef, hessian=False)
        guess = Factor(rough.factor.upper / math.sqrt(share), factor.active)
        begun = (objective, point, guess, False) if point.is_finite else None
    else:
        coef = sampled.unrotate(rough.point.coef)
        del rough, factor
        point = objective.at(coef)
        begun = _begin(objective, data, point, order) if point.is_finite else None
    # Rows outside the sample, such as outliers, may be fitted far worse than by a constant.
    if begun is None:
        return None
    _, point, factor, _ = begun
    return begun if point.gradient @ factor.solve(point.gradient) < information else None


def _separated(basis: Basis, found: Minimum) -> Mask:
    """The raw coefficients whose variance has run away since the start."""
    if found.separation is None:
        return np.zeros(len(found.point.coef), dtype=bool)
    first, flatness = found.separation
    before, after = (basis.variances_to_raw(factor.inverse()) for factor in (first, found.factor))
    return np.asarray(after > before / math.sqrt(flatness))
