"""Where Newton's method begins: on many rows, near the optimum, thanks to a sample.

A sample decides only how many passes follow. The optimum is always that of all the rows.
"""

import math
from dataclasses import replace

import numpy as np

from fastreg._data import Basis, BlockSource, Dataset
from fastreg._engine import row_work
from fastreg._families import LINEAR
from fastreg._solvers.cholesky import Cholesky
from fastreg._solvers.conditioning import condition, plain_factor
from fastreg._solvers.first_point import nominal_weight
from fastreg._solvers.newton import Start, has_cheap_hessian, minimise
from fastreg._solvers.objective import Objective, Point, Sample
from fastreg._solvers.penalty import Penalty
from fastreg._solvers.stream_start import estimate_from_survey
from fastreg._typing import Floats, Integers

_LEAST_WORK_TO_SAMPLE = 5e7
_INFORMATION_PER_COEF = 12  # that a sample needs for its fit to be a good start
_MOST_THINNING = 32
_HESSIAN_THINNING = 4  # of the sample whose Hessian starts the passes over all rows
_HESSIAN_ROWS_PER_COEF = 8  # that this sample needs, for BFGS to gain half a digit a pass
_NEAR = 0.06  # from a start with a smaller error, two corrected Newton steps reach the optimum
_MOST_SAMPLE_ITERATIONS = 15
_LEAST_CURVATURE = 1e-4  # of a row, or as a share of that at the constant


def start_at(objective: Objective, data: Dataset, point: Point, order: Integers | None) -> Start:
    """Condition the objective at a point that has its Hessian, and factor that."""
    if not point.is_finite:
        data.refuse_non_finite()
    if len(point.coef) == objective.basis.size and (plain := plain_factor(objective.basis, point)):
        return Start(objective, point.without_hessian(), plain[0], True)
    objective, point, terms = condition(objective, point, order)
    active = np.tile(terms, len(point.coef) // len(terms))
    start = Start.at(objective, point, active)
    if not point.coef[~active].any():
        return start
    assert point.hessian is not None
    coef = start.factor.solve(point.hessian @ point.coef)  # the same η, without the aliased terms
    return start._replace(point=replace(start.point, coef=coef))


def choose_start(
    objective: Objective, data: Dataset, coef: Floats, information: float, order: Integers | None
) -> Start:
    """A sample's start if there is one, unless some term has lost its curvature there. Else `coef`.

    Aliasing and separation are judged against the curvature at the start, and a rare level
    has none left if the sample's fit already predicts its rows perfectly.
    """
    start = None
    # A sample's fit is often out of range for other rows, and its thresholds take η to be unitless.
    if not (objective.family.is_bounded or objective.family.link.has_units):
        start = _start_from_survey(objective, data, coef, information, order)
        start = start or _start_from_sample(objective, data, coef, information, order)
    if start and _pivots(start).min() > _LEAST_CURVATURE * _unit_weight(
        objective, data, information
    ):
        return start
    null = start_from_null(objective, data, coef, order)
    return start if start and (_pivots(start) >= _LEAST_CURVATURE * _pivots(null)).all() else null


def _unit_weight(objective: Objective, data: Dataset, information: float) -> float:
    return nominal_weight(objective.family, data, information) / data.totals.n_rows


def _pivots(start: Start) -> Floats:
    """Each unrotated term's curvature, beyond that of those before it. Zero if it is aliased."""
    basis, factor = start.objective.basis, start.factor
    roots = np.zeros(len(factor.active))
    roots[factor.active] = factor.upper.diagonal()
    if basis.rotation is not None:
        roots.reshape(-1, basis.size)[:, : basis.n_dense] *= basis.rotation.diagonal()
    return roots**2


def term_squares(basis: Basis, factor: Cholesky) -> Floats:
    """The diagonal of the Hessian, for the unrotated terms. Zero where they are aliased."""
    upper = np.zeros((len(factor.upper), len(factor.active)))
    upper[:, factor.active] = factor.upper
    if basis.rotation is not None:
        dense = upper.reshape(len(upper), -1, basis.size)[..., : basis.n_dense]
        dense[:] = dense @ basis.rotation
    return np.asarray(np.einsum("ij,ij->j", upper, upper))


def start_from_null(
    objective: Objective, data: Dataset, coef: Floats, order: Integers | None
) -> Start:
    """Start at `coef`, a constant. Overflow or a lower rank may be due to the offset."""
    point = objective.at(coef)
    start = start_at(objective, data, point, order) if point.is_finite else None
    if start and (start.factor.active.all() or not data.schema.has_offset):
        return start
    no_offset = replace(objective, offset=False)
    if objective.family.is_bounded or objective.family.link.has_units:  # η = 0 is invalid
        no_offset = replace(no_offset, family=LINEAR)
    rank = len(start_at(no_offset, data, no_offset.at(0 * coef), order).factor.upper)
    if start and len(start.factor.upper) >= rank:
        return start
    if not data.schema.has_offset:
        data.refuse_non_finite()
    raise ValueError(
        "offset is so large or so uneven that the rows' means overflow, or a few rows outweigh all "
        "the others. It is added to the linear predictor: pass the logarithm of an exposure, not "
        "the exposure itself."
    )


def _start_from_survey(
    objective: Objective, data: Dataset, coef: Floats, information: float, order: Integers | None
) -> Start | None:
    """For lazy rows, a start that is nearer than a sample's, if their survey found one."""
    if (near := estimate_from_survey(objective, data, coef, information, order)) is None:
        return None
    objective = replace(objective, sample=Sample(BlockSource(data.sample(objective.source.n_rows))))
    return _start_if_near(objective, data, near, information, order)


def _start_if_near(
    objective: Objective, data: Dataset, coef: Floats, information: float, order: Integers | None
) -> Start | None:
    """Rows outside a sample, such as outliers, may be fitted far worse than by a constant."""
    objective = objective.observing()
    if not (point := objective.at(coef)).is_finite:
        return None
    start = start_at(objective, data, point, order)
    return start if _step_size(start.point, start.factor, information) < 1 else None


def _start_from_sample(
    objective: Objective, data: Dataset, coef: Floats, information: float, order: Integers | None
) -> Start | None:
    """A start better than `coef`, if a sample is worth taking and its fit suits all the rows."""
    basis, source, totals = objective.basis, objective.source, data.totals
    if source.n_rows * row_work(basis, len(coef) // basis.size) < _LEAST_WORK_TO_SAMPLE:
        return None
    weight = nominal_weight(objective.family, data, information)
    unit_weight = weight / totals.n_rows
    needed = _INFORMATION_PER_COEF * len(coef) * unit_weight
    every = int(min(min(information, weight) / needed, _MOST_THINNING))
    if not source.in_memory:
        rows = BlockSource(data.sample(source.n_rows))
        share = rows.n_rows / source.n_rows
        sample = replace(objective, source=rows, engine=objective.engine.unwatched())
        sample = _subsampled(sample, share, unit_weight)
        objective = replace(objective, sample=Sample(rows))
    elif every >= 2 * _HESSIAN_THINNING:
        share = 1 / every
        sample = _subsampled(replace(objective, every=every), share, unit_weight)
        objective = replace(objective, sample=Sample(source, every))
    elif source.n_rows >= _HESSIAN_THINNING * _HESSIAN_ROWS_PER_COEF * len(coef):
        return _sampled_hessian(objective, data, coef, information, order, fitted=every >= 2)
    else:
        return None

    if not (point := sample.at(coef)).is_finite:
        return None
    # A last step of length s leaves an error near s², which should match the sampling error.
    sampling_error = math.sqrt(len(coef) * unit_weight / (share * information))
    tol = min(math.sqrt(sampling_error) / 2, 0.3)
    first = start_at(sample, data, point, order).observing()
    rough = minimise(first, share * information, max_iter=_MOST_SAMPLE_ITERATIONS, tol=tol)
    if not rough.converged:
        return None
    coef = first.objective.unrotate(rough.point.coef)
    del rough, first, point
    start = None
    if sampling_error > _NEAR or not has_cheap_hessian(objective, len(coef)):
        start = _sampled_hessian(objective, data, coef, information, order, fitted=True)
    if start is None:
        return _start_if_near(objective, data, coef, information, order)
    return start if _step_size(start.point, start.factor, information) < 1 else None


def _subsampled(objective: Objective, share: float, unit_weight: float) -> Objective:
    """The objective with the penalty that is due to a share of the rows."""
    basis = objective.basis
    penalty = objective.penalty and objective.penalty.scaled(share)
    if basis.n_sparse:  # a weak ridge keeps levels that are rare in the sample finite
        penalty = penalty or Penalty.ridge(basis, 0.0)
        least = np.repeat([0.0, unit_weight / 4], [basis.n_dense, basis.n_sparse])
        penalty = replace(penalty, diagonal=np.maximum(penalty.diagonal, least))
    return replace(objective, penalty=penalty)


def _sampled_hessian(
    objective: Objective,
    data: Dataset,
    coef: Floats,
    information: float,
    order: Integers | None,
    *,
    fitted: bool,
) -> Start | None:
    """Begin with the Hessian of a large sample, and with its Newton step if that is `fitted`.

    Not on streams, whose passes cost the same with the Hessian, nor with rare levels.
    """
    if not objective.source.in_memory:
        return None
    share = 1 / _HESSIAN_THINNING
    sample = _subsampled(replace(objective, every=_HESSIAN_THINNING), share, 0.0)
    sample = sample.observing() if fitted else sample
    if not (point := sample.at(coef)).is_finite:
        return None
    assert point.hessian is not None
    curvatures = point.hessian.diagonal().reshape(-1, sample.basis.size)[:, sample.basis.n_dense :]
    if (curvatures < _INFORMATION_PER_COEF * _unit_weight(objective, data, information)).any():
        return None
    sample, point, factor, _ = start_at(sample, data, point, order)
    if not factor.active.all():  # only full rank in a sample says anything about all the rows
        return None
    coef = point.coef
    if fitted and _step_size(point, factor, share * information) < 1:
        coef = coef - factor.solve(point.gradient)
    if fitted and has_cheap_hessian(objective, len(coef)):
        return _start_if_near(objective, data, sample.unrotate(coef), information, order)
    objective = replace(objective, basis=replace(objective.basis, rotation=sample.basis.rotation))
    point = objective.at(coef, hessian=False)
    guess = Cholesky(factor.upper / math.sqrt(share), factor.active)
    return Start(objective, point, guess, False) if point.is_finite else None


def _step_size(point: Point, factor: Cholesky, information: float) -> float:
    """The mean square change in the linear predictor that Newton's step would make."""
    return float(point.gradient @ factor.solve(point.gradient)) / information
