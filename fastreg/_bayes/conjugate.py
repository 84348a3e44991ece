"""The exact posterior of a linear model, whose prior scales with the unknown noise variance.

With β | σ² ~ N(m₀, σ² Λ₀⁻¹) and a flat prior on log σ², the posterior is normal-inverse-gamma. Its
mean minimises S(β) = Σ w (y − xᵀβ)² + (β − m₀)ᵀΛ₀(β − m₀), and σ² is that minimum over a χ².
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from fastreg._bayes.few_rows import FewRows
from fastreg._bayes.fitted import BayesianFit, Noise
from fastreg._bayes.laplace import Posterior, PosteriorProblem
from fastreg._bayes.prior import (
    DEFAULT_ALPHA,
    Belief,
    Prior,
    carry_forward,
    is_learned,
    stated_prior,
)
from fastreg._bayes.updating import unbounded_alpha, warnings_of_posterior
from fastreg._data import Basis, Block
from fastreg._families import LINEAR
from fastreg._solvers.cholesky import Cholesky
from fastreg._solvers.conditioning import EPSILON, check_underflow, whiten
from fastreg._solvers.least_squares import penalised, typical_response
from fastreg._solvers.objective import Estimate, Objective, Point
from fastreg._typing import Integers
from fastreg.exceptions import ConvergenceWarning

_TOLERANCE = 1e-11  # of the sum of squares; past it, a second pass starts from the minimum
_LEAST_RETENTION = 1e-200  # which keeps a flat intercept's precision above zero
_GRID_STEP, _GRID_MARGIN, _NO_EFFECT = 2.0, 16.0, 1e-3  # in log α, and in the log evidence
_TOO_LIGHT = (
    "sample_weight says how many times each row counts, and these weights add up to too few rows "
    "to estimate the noise. Rescale them, to a mean of 1 for example."
)
_NO_NOISE = (
    "The first rows can be fitted exactly, so they cannot tell noise from effects. alpha was left "
    f"at {DEFAULT_ALPHA}, which later updates keep. Set it to a number, or begin with more rows."
)


def first_conjugate(
    problem: PosteriorProblem, parameters: dict[str, Any], sample: Block, surveyed: Point | None
) -> tuple[BayesianFit, Any, list[Warning]]:
    """The fit, its alpha as given or as learned, and its warnings. `surveyed` spares the pass."""
    basis, warnings = problem.basis, list[Warning]()
    start = np.zeros(basis.size)
    start[: basis.intercept] = typical_response(sample)
    rows = Objective(problem.engine, problem.data.source, basis, LINEAR)
    point = _checked(problem, surveyed or rows.at(start))
    assert point.hessian is not None
    prior, new_levels, alpha = stated_prior(problem.layout, parameters)
    prior = prior.anchored(
        basis, point.hessian[0] / point.hessian[0, 0] if basis.intercept else None
    )
    if is_learned(parameters) and basis.size > basis.intercept:
        alpha, warnings = _learn_alpha(problem, rows, point, prior)
        prior, new_levels = prior.with_alpha(alpha), new_levels.with_alpha(alpha)
    estimate, squares = _minimum(rows, point, prior.belief(basis))
    posterior, noise = _posterior(estimate, prior, squares, problem.data.totals.weight)
    fit = BayesianFit.of(parameters, problem.layout, posterior, prior, new_levels, noise)
    if noise.stated_df < 1 < problem.data.totals.n_rows - 1:
        warnings.append(UserWarning(_TOO_LIGHT))
    return fit, alpha, warnings + warnings_of_posterior(posterior, problem.layout)


def next_conjugate(
    problem: PosteriorProblem,
    parameters: dict[str, Any],
    last: BayesianFit,
    positions: Integers,
    steps: float,
) -> tuple[BayesianFit, list[Warning]]:
    """The fit of all the rows so far, each weighted by the share of it that is not forgotten."""
    assert last.noise is not None
    prior = last.new_level_prior.widen(last.prior, problem.layout, positions)
    retention = max(parameters["forgetting"] ** steps, _LEAST_RETENTION)
    few = FewRows.of(problem, last, prior, positions) if retention == 1 else None
    if of_few_rows := few and few.linear():
        estimate, squares = of_few_rows
    else:
        earlier = last.posterior.estimate, last.prior, retention
        belief = carry_forward(*earlier, prior, positions, problem.basis)
        rows = Objective(problem.engine, problem.data.source, problem.basis, LINEAR)
        estimate, squares = _minimum(
            rows, _checked(problem, rows.at(belief.penalty.centre)), belief
        )
        squares += belief.least_squares
    squares += retention * last.noise.squares
    weight = retention * last.noise.weight + problem.data.totals.weight
    posterior, noise = _posterior(estimate, prior, squares, weight)
    posterior = replace(posterior, of_few_rows=bool(of_few_rows))
    fit = BayesianFit.of(parameters, problem.layout, posterior, prior, last.new_level_prior, noise)
    return fit, warnings_of_posterior(posterior, problem.layout)


def _checked(problem: PosteriorProblem, point: Point) -> Point:
    if not point.is_finite:
        problem.data.refuse_non_finite()
    if point.gradient.any():
        check_underflow(point.value)
    return point


def _whitened(rows: Objective, point: Point, belief: Belief) -> tuple[Objective, Point]:
    """With the prior, in good coordinates. With no allowance for rounding, no term is left out."""
    objective, n_dense = replace(rows, penalty=belief.penalty), rows.basis.n_dense
    point = penalised(point, belief.penalty)
    return whiten(objective, point, np.ones(n_dense, dtype=bool), np.zeros(n_dense))


def _solved(basis: Basis, point: Point) -> tuple[Estimate, float]:
    assert point.hessian is not None
    factor = Cholesky.of(point.hessian, np.ones(len(point.coef), dtype=bool))
    step = -factor.solve(point.gradient)
    squares = max(2 * point.value + float(point.gradient @ step), 0.0)
    return Estimate(basis, (point.coef + step)[None], factor), squares


def _minimum(rows: Objective, point: Point, belief: Belief) -> tuple[Estimate, float]:
    """The posterior mean, and S there. `point` is without the prior, and is overwritten."""
    objective, point = _whitened(rows, point, belief)
    estimate, squares = _solved(objective.basis, point)
    step = estimate.coef[0] - point.coef
    if EPSILON * (2 * point.value + estimate.factor.diagonal() @ step**2) > _TOLERANCE * squares:
        again = objective.at(estimate.coef[0], hessian=False)
        return _solved(objective.basis, replace(again, hessian=point.hessian))
    return estimate, squares


def _posterior(
    estimate: Estimate, prior: Prior, squares: float, weight: float
) -> tuple[Posterior, Noise]:
    df, evidence = weight - int(np.count_nonzero(prior.precision == 0)), math.nan
    if squares > 0 and df > 0:
        evidence = math.lgamma(df / 2) - df / 2 * math.log(math.pi * squares)
        evidence += (prior.log_determinant - estimate.log_determinant()) / 2
    return Posterior(estimate, evidence, 1, True), Noise(squares, weight, df)


def _learn_alpha(
    problem: PosteriorProblem, rows: Objective, point: Point, prior: Prior
) -> tuple[float, list[Warning]]:
    """The α of the highest evidence, with a warning if there is no such peak.

    Columns in different units can give the evidence several peaks, so a grid spans their sizes.
    """
    assert point.hessian is not None
    basis, weight = rows.basis, problem.data.totals.weight
    sizes = point.hessian.diagonal()[basis.intercept :]
    sizes = np.log(sizes[sizes > 0]) if sizes.any() else np.zeros(1)
    lowest = sizes.min() - math.log(max(weight, 1)) - _GRID_MARGIN
    grid = np.arange(lowest, sizes.max() + _GRID_MARGIN, _GRID_STEP)

    # One more pass at most, near the least-squares fit, keeps the digits for every α.
    weakest = prior.with_alpha(math.exp(grid[0])).belief(basis)
    near, squares = _minimum(rows, _copied(point), weakest)
    if near.basis is not basis or squares < EPSILON / _TOLERANCE * point.value:
        point = replace(rows, basis=near.basis).at(near.coef[0])

    def deficit(log_alpha: float) -> float:
        trial = prior.with_alpha(math.exp(log_alpha))
        penalty = trial.belief(basis).penalty.rotated(near.basis)
        estimate, squares = _solved(near.basis, penalised(_copied(point), penalty))
        evidence = _posterior(estimate, trial, squares, weight)[0].log_evidence
        return math.inf if math.isnan(evidence) else -evidence

    deficits = np.array([deficit(each) for each in grid])
    is_saturated = problem.data.totals.n_rows <= basis.size
    if math.isinf(deficits.min()) or (is_saturated and deficits[0] <= deficits.min() + _NO_EFFECT):
        return DEFAULT_ALPHA, [ConvergenceWarning(_NO_NOISE)]
    if deficits[-1] <= deficits.min() + _NO_EFFECT:
        alpha = math.exp(grid[np.argmax(deficits <= deficits[-1] + _NO_EFFECT)])
        return alpha, [unbounded_alpha(alpha)]
    best = grid[deficits.argmin()]
    around = max(best - _GRID_STEP, grid[0]), best + _GRID_STEP
    return math.exp(minimize_scalar(deficit, bounds=around, options={"xatol": 1e-6}).x), []


def _copied(point: Point) -> Point:
    assert point.hessian is not None
    return replace(point, hessian=point.hessian.copy())
