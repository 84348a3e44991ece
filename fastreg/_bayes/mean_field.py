"""A diagonal posterior: the independent Gaussians that are nearest to the true one.

They minimise the expected loss plus their divergence from the prior (mean-field variational Bayes),
which is convex, by L-BFGS. Unlike one filtering sweep, the result does not depend on the order of
the rows that are solved together, and a row of many trials equals as many rows.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from fastreg._bayes.laplace import VAGUE, PosteriorProblem
from fastreg._bayes.prior import DEFAULT_ALPHA
from fastreg._data import Block, BlockSource, Source, whole_block
from fastreg._engine import row_work
from fastreg._engine.engine import block_rows
from fastreg._kernels.expected import Expected
from fastreg._solvers.lbfgs import QuasiNewton, Solver
from fastreg._solvers.objective import Point
from fastreg._typing import Floats

STEPS_PER_ITERATION = 10  # which together cost about what one of Newton's does
NODE_WORK = 800  # of one row
_ROUNDING = 1e-12
_TINY = 1e-300  # added to a zero that would be divided by
_NO_EFFECT = 1e-3  # where the data determine fewer coefficients, a larger α would change nothing
_LONGEST_MOVE, _MOST_ROUNDS, _ALPHA_TOLERANCE = 3.0, 40, 1e-3  # in log α


class Gaussians(NamedTuple):
    mean: Floats
    precision: Floats


class Outcome(NamedTuple):
    log_evidence: float  # a lower bound
    n_iter: int
    converged: bool


@dataclass(frozen=True, eq=False)
class _Point(Point):
    """Its coordinates are each mean's distance from the prior's, then each log variance's."""

    precision: Floats  # at which the variances would have no gradient
    overlap: Floats  # the Hessian's row for the intercept


def fit_mean_field(
    problem: PosteriorProblem, prior: Gaussians, start: Gaussians | None = None
) -> tuple[Gaussians, Outcome]:
    """The evidence lacks the likelihood's constant."""
    expect, size = _expectation(problem), len(prior.mean)

    def at(coordinates: Floats) -> _Point:
        distance, log_ratio = coordinates[:size], coordinates[size:]
        excess, variance = np.expm1(log_ratio), np.exp(log_ratio) / prior.precision
        total = expect(prior.mean + distance, variance)
        (slope, curvature, overlap), pull = total.sums.T, prior.precision * distance
        value = total.loss + float(pull @ distance + (excess - log_ratio).sum()) / 2
        gradient = np.concatenate([slope + pull, (variance * curvature + excess) / 2])
        precision = prior.precision + curvature
        return _Point(coordinates, total.loss, value, gradient, None, precision, overlap)

    with np.errstate(all="ignore"):
        if start is None:
            curvature = expect(prior.mean, np.zeros(size)).sums[:, 1]
            start = Gaussians(prior.mean, prior.precision + curvature)
        point = at(np.append(start.mean - prior.mean, np.log(prior.precision / start.precision)))
        if not point.is_finite:
            problem.data.refuse_non_finite()
        lbfgs, allowed, n_steps = QuasiNewton(at), problem.tol**2 * problem.curvature, 0
        while size:
            solve = _preconditioner(point, prior.precision, problem.basis.intercept)
            gain = float(point.gradient @ solve(point.gradient))
            if gain <= allowed or n_steps >= STEPS_PER_ITERATION * problem.max_iter:
                break
            was_fresh, last, n_steps = not lbfgs.secants, point, n_steps + 1
            point = lbfgs.advance(point, solve)
            if point is last and was_fresh:  # rounding hides any further fall
                allowed = _ROUNDING * (1 + point.value)
                break
    found = Gaussians(prior.mean + point.coef[:size], prior.precision * np.exp(-point.coef[size:]))
    n_iter = max(-(-n_steps // STEPS_PER_ITERATION), 1)
    return found, Outcome(-point.value, n_iter, not size or gain <= allowed)


def _preconditioner(point: _Point, least_precision: Floats, intercept: bool) -> Solver:
    """Newton's step for terms that are centred, and otherwise unrelated."""
    size = len(least_precision)
    centres = intercept / point.precision[0] * point.overlap
    centres[0] = 0.0
    precision = np.maximum(point.precision - centres * point.overlap, least_precision)
    # At the point's own gradient, this moves each variance to the inverse of its precision.
    gap = np.maximum(2 * point.gradient[size:], _ROUNDING - 1) + _TINY
    factors = np.concatenate([1 / precision, 2 * np.log1p(gap) / gap])

    def solve(gradient: Floats) -> Floats:
        step = gradient.copy()
        step[:size] -= gradient[0] * centres
        step *= factors
        step[0] -= centres @ step[:size]
        return step

    return solve


def learn_alpha(problem: PosteriorProblem, prior: Gaussians, least: Floats) -> tuple[float, bool]:
    """The α that maximises the bound, and whether the bound was still rising with it.

    A term whose `least` precision is above α has that instead.
    """
    rough, is_slope = replace(problem, tol=max(problem.tol, 1e-5)), least > 0
    is_slope[: problem.basis.intercept] = False
    if not is_slope.any():
        return DEFAULT_ALPHA, False
    latest: Gaussians | None = None
    n_determined, known = 0.0, dict[float, float]()

    def move(log_alpha: float) -> float:
        """MacKay's update of log α, which is zero at a maximum."""
        nonlocal latest, n_determined
        if log_alpha not in known:
            alpha = math.exp(log_alpha)
            precision = np.maximum(np.where(is_slope, alpha, prior.precision), least)
            latest, _ = fit_mean_field(rough, Gaussians(prior.mean, precision), latest)
            free = is_slope & (precision == alpha)
            n_determined = float((1 - alpha / latest.precision[free]).sum())
            squares = alpha * float(np.square(latest.mean - prior.mean)[free].sum())
            known[log_alpha] = math.log(max(n_determined, _TINY) / max(squares, _TINY))
        return known[log_alpha]

    lowest = math.log(least[is_slope].min()) + _ALPHA_TOLERANCE
    here = math.log(VAGUE * np.median(least[is_slope]))
    for n_rounds in range(1, _MOST_ROUNDS):
        there = here + min(max(2**n_rounds * move(here), -_LONGEST_MOVE), _LONGEST_MOVE)
        there = max(there, lowest)
        if move(here) * move(there) < 0:
            return math.exp(brentq(move, here, there, xtol=_ALPHA_TOLERANCE)), False
        here = there
        if here == lowest or (n_determined < _NO_EFFECT and move(here) >= 0):
            break
    return math.exp(here), here > lowest and move(here) >= 0


def _expectation(problem: PosteriorProblem) -> Callable[[Floats, Floats], Expected]:
    """One pass, as a function of the coefficients' means and variances."""
    engine, basis = problem.engine, problem.basis
    source: Source = problem.data.source
    work = NODE_WORK + 2 * row_work(basis, hessian=False)
    may_repeat = bool(basis.n_sparse) and problem.data.schema.design.terms is None
    block, prepared = whole_block(source), None
    if may_repeat and block and block.sparse:
        block = replace(block, sparse=engine.encoder.merge_repeats(block.sparse))
        source, may_repeat = BlockSource(block), False
    if block and block.n_rows <= block_rows(block.n_rows, work) and not engine.progress:
        prepared = engine.expected_kernels.expectation(block, basis)  # once, for all the passes

    def add(moments: Floats, total: Expected, block: Block) -> None:
        if may_repeat and block.sparse:
            block = replace(block, sparse=engine.encoder.merge_repeats(block.sparse))
        engine.expected_kernels.expectation(block, basis)(moments, total)

    def start() -> Expected:
        return Expected(0.0, np.zeros((basis.size, 3)))

    def expect(mean: Floats, variance: Floats) -> Expected:
        moments = np.empty((basis.size, 2))
        moments[:, 0], moments[:, 1] = mean, variance
        if prepared:
            prepared(moments, total := start())
        else:
            add_block, size = partial(add, moments), 24 * basis.size
            total = engine.fold(source, start, add_block, row_work=work, summary_bytes=size)
        return total

    return expect
