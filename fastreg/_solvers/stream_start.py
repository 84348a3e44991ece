"""Coefficients near the optimum of lazy rows, from what their survey kept and without a pass.

The survey's sums are a quadratic model of the loss. Its error is estimated on the survey's sample,
as with a control variate, which leaves far less noise than fitting the sample would.
"""

import math
from contextlib import suppress
from dataclasses import replace
from itertools import chain, pairwise

import numpy as np

from fastreg._data import Basis, Block, BlockSource, Dataset, Design
from fastreg._solvers.cholesky import Cholesky, cholesky
from fastreg._solvers.conditioning import condition
from fastreg._solvers.first_point import nominal_weight
from fastreg._solvers.newton import Start, minimise
from fastreg._solvers.objective import Objective
from fastreg._solvers.survey_sums import SurveySums, survey_sums
from fastreg._typing import Floats, Integers

_MOST_ITERATIONS, _TOLERANCE = 25, 1e-8  # where the sample is all the rows
_MOST_CORRECTIONS, _LAST_CORRECTION = 4, 3e-3  # the last in root mean square of η
_LEAST_CURVATURE = 1e-4  # as a share of that at the constant
_JITTER = 1e-12
# The sample's own fit is the better start where the mean square of the change in η is over this
# many times that fit's sampling error.
_MOST_MEAN_SQUARE = 8.0
_MOST_LEVEL_STEP = 3.0  # a rare level's longer step is likely to overshoot


def estimate_from_survey(
    objective: Objective, data: Dataset, coef: Floats, information: float, order: Integers | None
) -> Floats | None:
    """The fit of the sample if that is all the rows, else the minimum of the survey's sums."""
    if objective.source.in_memory:
        return None
    sample = data.sample(objective.source.n_rows)
    quiet = replace(objective, engine=objective.engine.unwatched())
    if sample.n_rows == objective.source.n_rows:
        return _fit(replace(quiet, source=BlockSource(sample)), coef, information, order)
    sums = survey_sums(data, objective.basis)
    if sums is None or sums.family != objective.family:
        return None
    with np.errstate(all="ignore"):
        return _minimum(quiet, data, sums, sample, information)


def _fit(
    objective: Objective, coef: Floats, information: float, order: Integers | None
) -> Floats | None:
    if not (point := objective.at(coef)).is_finite:
        return None
    objective, point, terms = condition(objective, point, order)
    start = Start.at(objective, point, np.tile(terms, len(coef) // len(terms))).observing()
    found = minimise(start, information, max_iter=_MOST_ITERATIONS, tol=_TOLERANCE)
    # Separation shows as a loss of curvature since the start, so the start must not have lost it.
    kept = np.square(found.factor.upper.diagonal() / start.factor.upper.diagonal()).min(initial=1)
    is_regular = found.converged and kept > _LEAST_CURVATURE
    return objective.unrotate(found.point.coef) if is_regular else None


def _minimum(
    objective: Objective, data: Dataset, sums: SurveySums, sample: Block, information: float
) -> Floats | None:
    basis, design, penalty = objective.basis, data.schema.design, objective.penalty
    hessian = sums.hessian_of_fit(design, basis)
    gradient = sums.to_fit(sums.gradient.ravel(), design, basis)
    if not (np.isfinite(hessian).all() and np.isfinite(gradient).all()):
        return None
    # Where each stretch was summed: the fit's coefficients that give the same linear predictors.
    counts, points = zip(*sums.stretches, strict=True)
    images = sums.to_fit(np.reshape(points, (len(points), -1)) @ sums.hessian, design, basis).T
    factor = _factor(hessian)
    centres = factor.solve(images)
    centres = (centres + factor.solve(images - hessian @ centres)).T
    last, curvature = centres[-1], hessian.copy()
    if penalty is not None:
        gradient += penalty.at(last.reshape(-1, basis.size))[1].ravel()
        penalty.add_hessian(curvature)
        factor = _factor(curvature)
    coef = last - factor.solve(gradient)

    steps, shares = coef - centres, np.divide(counts, sum(counts))
    mean_square = shares @ np.einsum("ij,ij->i", steps @ hessian, steps) / information
    scale = sum(counts) / sample.n_rows
    unit_weight = nominal_weight(objective.family, data, information) / data.totals.n_rows
    sampling_error = math.sqrt(len(coef) * unit_weight * scale / information)
    if not mean_square < _MOST_MEAN_SQUARE * min(sampling_error, 0.05):
        return None
    if _level_step(steps[-1], design, basis) > _MOST_LEVEL_STEP:
        return None
    with suppress(np.linalg.LinAlgError):  # a rare level's few sampled rows can mislead
        change = _correction(objective, sample, shares, centres, coef, curvature, information)
        if change is not None and _level_step(change, design, basis) < _MOST_LEVEL_STEP / 3:
            coef += change
    return np.asarray(coef)


def _correction(
    objective: Objective,
    sample: Block,
    shares: Floats,
    centres: Floats,
    coef: Floats,
    curvature: Floats,
    information: float,
) -> Floats | None:
    """From `coef`, the model's minimum, to that of the model plus the sample's loss less its model.

    `curvature` is the model's, and is overwritten.
    """
    edges = np.round(np.append(0, shares.cumsum()) * sample.n_rows).astype(int).tolist()
    sampled = replace(objective, source=BlockSource(sample), penalty=None)
    gradient, scale = np.zeros(len(coef)), objective.source.n_rows / sample.n_rows
    for (start, stop), centre in zip(pairwise(edges), centres, strict=True):
        point = replace(sampled, source=BlockSource(sample.slice(start, stop))).at(centre)
        assert point.hessian is not None
        gradient -= scale * (point.gradient + point.hessian @ (coef - centre))
        curvature -= scale * point.hessian
    change = np.zeros(len(coef))
    for _ in range(_MOST_CORRECTIONS):
        if not (point := sampled.at(coef + change)).is_finite:
            break
        assert point.hessian is not None
        slope = gradient + curvature @ change + scale * point.gradient
        step = _factor(curvature + scale * point.hessian).solve(slope)
        change -= step
        if slope @ step < _LAST_CORRECTION**2 * information:
            return change
    return None


def _level_step(step: Floats, design: Design, basis: Basis) -> float:
    """The largest entry for a term that has only categorical factors."""
    spans = zip(design.terms or (), design.spans, strict=True)
    found = (span for term, span in spans if all(f.column in design.levels for f in term.factors))
    columns = basis.intercept + np.fromiter(chain.from_iterable(found), np.intp)
    return float(abs(step.reshape(-1, basis.size)[:, columns]).max(initial=0))


def _factor(hessian: Floats) -> Cholesky:
    return Cholesky(cholesky(hessian, jitter=_JITTER), np.ones(len(hessian), dtype=bool))
