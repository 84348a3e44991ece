"""Newton's method on the coefficients and the absorbed effects together, one pass for each step.

The linear predictor is offset + X̃ β + D α, where X̃ is residualised under the last step's weights.
A pass gives the small correction to X̃ for the new weights, so eliminating α cancels few digits.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fastreg._absorb.census import open_ends
from fastreg._absorb.fitted import loss_of
from fastreg._absorb.rows import Residualiser, block_of
from fastreg._absorb.sums import LevelSums, summary_bytes, table_limit
from fastreg._absorb.system import TOLERANCE, solve_levels
from fastreg._absorb.within import Within
from fastreg._data import Absorbed, Basis, Block, Dataset, counted_sample
from fastreg._engine import Engine, row_work
from fastreg._engine.engine import Summaries
from fastreg._families import Family
from fastreg._kernels.summaries import Gram
from fastreg._solvers.cholesky import Cholesky
from fastreg._solvers.first_point import OutOfRange
from fastreg._solvers.glm import GlmFit, null_model
from fastreg._solvers.least_squares import LeastSquares
from fastreg._solvers.objective import Estimate
from fastreg._solvers.step_limit import StepLimit, levels_off
from fastreg._solvers.theta import estimate_theta, has_settled, log_change
from fastreg._typing import Floats, Mask

_LONGEST_STEP = 3.0  # of one level's effect, were it to move alone
_MOST_HALVINGS, _MOST_TURNS = 40, 50
_LEAST_TOL = 1e-11  # the effects are solved no more finely
_STEP_ERROR, _FAR_STEP_ERROR = 1e-10, 1e-5  # squared
_COLLAPSED = 1e-10  # the curvature along a step, over that of typical rows
_FUTILE = 1e-6  # the gain of a long step in the effects, over a typical row's information
_EDGE_STEPS = 100.0
SEPARATING_EFFECTS = (
    "Effects of several factors together predict some outcomes perfectly, so they have no finite "
    "estimate. The coefficients hold, but for a term that varies in those rows alone, whose "
    "standard error is then huge. Drop the rows whose prediction is all but 0, or 1."
)


def starting_rows(data: Dataset, family: Family) -> Callable[[Block], Block]:
    """Makes rows whose least-squares fit is a start: y is the link of an outcome drawn inwards."""
    mean = float(family.link.mean(null_model(family, data.totals)[0])[0])
    if family.link.name == "log" and not family.distribution.has_classes:
        # Too high a start costs a step for each factor of e, and amounts may span many.
        y = np.asarray(counted_sample(data).y, dtype=np.float64)
        mean = min(mean, float(np.quantile(y[y > 0], 0.25))) if (y > 0).any() else mean
    return partial(_drawn_inwards, family, mean)


def _drawn_inwards(family: Family, mean: float, block: Block) -> Block:
    link, y = family.link, np.asarray(block.y, dtype=np.float64)
    pull = 1.0 if family.distribution.has_classes or link.has_units else 0.25
    (low, high), trials = link.means, 1.0 if block.trials is None else block.trials
    with np.errstate(all="ignore"):
        start = (y + pull * mean) / (trials + pull)
        start[(start <= low) | (start >= high)] = mean
        eta = link(start)
    weights = block.weights if block.trials is None else block.row_trials()
    return replace(
        block, y=np.where(np.isinf(eta), link(np.array(mean)), eta), weights=weights, trials=None
    )


@dataclass(frozen=True, eq=False)
class Position:
    residualiser: Residualiser  # its `added` is α
    coef: Floats

    def moved(self, effects: Floats, coef: Floats) -> Position:
        assert self.residualiser.added is not None
        added = self.residualiser.added + effects
        return Position(replace(self.residualiser, added=added), self.coef + coef)


@dataclass(frozen=True, eq=False)
class _Step:
    origin: Position  # the same point, with the terms residualised under its own weights
    loss: float
    factor: Cholesky
    effects: Floats
    coef: Floats
    size: float  # its squared length in the Hessian's norm
    is_solved: bool

    def taken(self, share: float) -> Position:
        return self.origin.moved(share * self.effects, share * self.coef)


@dataclass(frozen=True, eq=False)
class AbsorbedGlm:
    found: GlmFit  # of `data`
    data: Dataset  # residualised under the final weights, with the effects in the offset
    absorbed: Absorbed
    is_solved: bool  # whether the last system of levels converged
    effects_separate: bool


@dataclass(eq=False)
class _Search:
    engine: Engine
    within: Within
    start: LeastSquares
    max_iter: int
    tol: float
    effects_recede: bool = False  # whether they have moved far, and gained nothing

    @property
    def basis(self) -> Basis:
        return self.start.estimate.basis

    def first_step(self, family: Family) -> _Step:
        within, residualiser = self.within, self.within.residualiser
        first = residualiser.rows.absorbed.spans[0]
        added = residualiser.effects[:, -1].copy()
        added[first] += residualiser.stack.shift[-1]
        effects, zeroed = residualiser.effects[:, :-1].copy(), residualiser.zeroed[:-1]
        terms = Residualiser(residualiser.rows, within.stack.of_terms(), effects, zeroed, added)
        if step := self.step(Position(terms, self.start.estimate.coef[0]), family):
            return step
        added = np.zeros(len(added))
        added[first] = null_model(family, within.census.totals)[0]
        if step := self.step(Position(replace(terms, added=added), np.zeros(len(zeroed))), family):
            return step
        raise OutOfRange(
            f"The {family.link.name} link cannot reach the data: no start was found that gives "
            "every row a valid mean. Check the offset, or use the family's default link."
        )

    def minimise(self, step: _Step, family: Family) -> tuple[_Step, int, bool, Mask]:
        """The last step, which is not taken; their number; convergence; and separated terms."""
        totals, separated = self.within.census.totals, np.zeros(self.basis.size, dtype=bool)
        information, limit = null_model(family, totals)[1], StepLimit()
        for n_iter in range(1, self.max_iter + 1):
            if step.size <= max(self.tol, _LEAST_TOL) ** 2 * information:
                return step, n_iter, True, separated
            most, later = step.loss + 1e-12 * (abs(step.loss) + abs(totals.saturated)), None
            longest = float(np.abs(step.effects).max())
            share = limit.share(longest) if levels_off(family) else 1.0
            for n_halvings in range(_MOST_HALVINGS):
                if later := self.step(step.taken(share * 0.5**n_halvings), family, most):
                    break
            if later is None:
                break
            step, earlier = later, step
            if open_ends(family) and (found := self._receding(earlier, step, information)).any():
                return step, n_iter, False, found
            # Towards an infinite optimum, each step moves by about 1 and gains 1/e of the last.
            if earlier.size / 10 < step.size < _FUTILE * information / totals.n_rows:
                self.effects_recede |= family.is_convex and not family.is_bounded and longest > 0.25
        return step, n_iter, False, separated

    def _receding(self, earlier: _Step, step: _Step, information: float) -> Mask:
        """The terms that keep moving some rows' linear predictors, and yet gain nothing."""
        factor, weight = self.start.estimate.factor, self.within.census.totals.trials
        moved, before = factor.squared_norm(step.coef), factor.squared_norm(earlier.coef)
        row = weight / self.within.census.totals.n_rows
        if (
            moved < max(before / 4, 1e-4 * row)
            or step.size > _COLLAPSED * moved * information / weight
        ):
            return np.zeros(self.basis.size, dtype=bool)
        upper, parts = factor.upper, np.zeros(self.basis.size)
        if self.basis.rotation is not None:
            upper = upper @ self.basis.rotation[np.ix_(factor.active, factor.active)]
        parts[factor.active] = np.square(upper).sum(axis=0)
        return np.asarray(parts * self.basis.unrotate(step.coef) ** 2 > 1e-6 * moved)

    def step(
        self, at: Position, family: Family, most: float = math.inf, is_last: bool = False
    ) -> _Step | None:
        """Newton's step, unless the loss here is not finite or is above `most`."""
        levels, gram = self._sums(at, family)
        if not (math.isfinite(gram.loss) and gram.loss <= most):
            return None
        if not np.isfinite(gram.lower[0].diagonal()).all() or not np.isfinite(levels.sums).all():
            return None
        basis, residualiser = self.basis, at.residualiser
        weights, sums, scales = levels.sums[:, 0].copy(), levels.sums[:, 1:], levels.squares
        least, error = np.abs(sums[:, -1]) / _LONGEST_STEP, _STEP_ERROR
        # Far from its optimum a level's loss is nearly straight, and a rough step will do.
        if not family.link.has_units and (least > weights).any():
            weights, error = np.maximum(weights, least), _FAR_STEP_ERROR
        scales[-1] = null_model(family, self.within.census.totals)[1]
        # The next step mends this one's error, so it need only be small beside the step.
        sizes = np.einsum("ij,ij,i->j", sums, sums, 1 / np.maximum(weights, 1e-300))
        scales += sizes * (1.0 if is_last else error / TOLERANCE)
        spans = residualiser.rows.absorbed.spans
        solution = solve_levels(spans, weights, levels.matrices(), sums, scales)
        corrections, own = solution.effects[:, :-1], solution.effects[:, -1]
        explained = sums.T @ solution.effects
        shared = basis.rotate_rows(basis.rotate_rows(explained[:-1, :-1]).T)
        hessian = gram.matrices()[0] - (shared + shared.T) / 2
        downhill = gram.moments[0] - basis.rotate_rows(explained[:-1, -1])
        factor = Cholesky.of(hessian, self.start.estimate.active)
        coef = factor.solve(downhill)
        residualiser = replace(residualiser, effects=residualiser.effects + corrections)
        origin = Position(residualiser, at.coef).moved(
            corrections @ basis.unrotate(at.coef), 0 * coef
        )
        size = abs(float(coef @ downhill)) + abs(float(explained[-1, -1]))
        return _Step(origin, gram.loss, factor, own.copy(), coef, size, solution.converged)

    def _sums(self, at: Position, family: Family) -> Summaries[Any]:
        """Under the curvatures as weights, with the working residual as a last column."""
        basis, residualiser, coef = self.basis, at.residualiser, at.coef[None]
        source, rows, engine = self.within.through(None).source, residualiser.rows, self.engine
        engine_here = Engine(engine.backend, 1)
        width, limit = basis.size + 1, table_limit(source)
        unshifted = Basis(False, np.zeros(width))

        def start() -> Summaries[Any]:
            gram = Gram.zeros(1, 1, basis.size, engine_here.kernels.zeros)
            return Summaries([LevelSums(rows, width, limit), gram])

        def add(total: Summaries[Any], block: Block) -> None:
            (block, levels), kernels = residualiser.open(block), engine_here.kernels
            loss, downhill, curvature = kernels.row_derivatives(block, basis, family, coef)
            with np.errstate(all="ignore"):
                np.negative(downhill, out=downhill)
                working = downhill[0] / (curvature[0] + 1e-290)
            total[1].loss += loss
            if basis.size:
                kernels.add_products(total[1], block, basis, curvature, downhill)
            columns = block_of([*block.dense.each(), working], block.n_rows, curvature[0])
            total[0].add(rows.kernels, levels, columns, unshifted)

        size = summary_bytes(rows, width, limit) + 8 * width**2
        work = row_work(basis) + 60 * width * len(rows.absorbed.spans)
        with np.errstate(all="ignore"):
            total = engine.fold(source, start, add, row_work=work, summary_bytes=size)
        engine.show_loss(total[1].loss)
        return total


def fit_absorbed_glm(
    engine: Engine,
    within: Within,
    start: LeastSquares,
    family: Family,
    *,
    max_iter: int,
    tol: float,
    estimates_theta: bool = False,
) -> AbsorbedGlm:
    """`within` and `start` are those of the `starting_rows`."""
    search, basis = _Search(engine, within, start, max_iter, tol), start.estimate.basis
    observed = partial(replace, observed=family.is_convex and not family.is_canonical)
    step, n_iter, last = search.first_step(observed(family)), 0, math.inf
    for _ in range(_MOST_TURNS):
        step, count, converged, separated = search.minimise(step, observed(family))
        n_iter, at = min(n_iter + count, max_iter), step.taken(float(converged))
        if not estimates_theta or not (converged or separated.any()):
            break
        source, before = within.through(at.residualiser).source, family.distribution.parameter
        theta = estimate_theta(engine, source, basis, family, at.coef)
        if has_settled(change := log_change(theta, before), last, tol):
            break
        family, last = family.with_parameter(theta), change
        step = search.step(at, observed(family)) or step
    else:
        converged = False
    on_edge = False
    if family.is_bounded:
        far = step.taken(_EDGE_STEPS if converged else 3.0)
        rows = within.through(far.residualiser)
        on_edge = not math.isfinite(loss_of(engine, rows, basis, family, far.coef[None]))
        at = step.origin if on_edge else at
    # Errors come from the expected information at the end of the last step.
    is_stale = (
        observed(family).observed or step.size > 1e-16 * null_model(family, within.census.totals)[1]
    )
    if is_stale and (final := search.step(at, family, is_last=True)):
        step, at = final, final.origin
    estimate = Estimate(basis, at.coef[None], step.factor)
    outcome = n_iter, converged and step.is_solved and not on_edge, separated[None], on_edge, family
    absorbed = _effects(within, family, at.residualiser, basis.unrotate(at.coef))
    data = within.through(at.residualiser)
    found = GlmFit(estimate, step.loss, step.loss, *outcome)
    return AbsorbedGlm(found, data, absorbed, step.is_solved, search.effects_recede and converged)


def _effects(within: Within, family: Family, residualiser: Residualiser, coef: Floats) -> Absorbed:
    stack, targets = residualiser.stack, np.empty(0)
    if (alone := within.census.singletons) is not None:
        mean = np.asarray(alone.y, np.float64) / (1 if alone.trials is None else alone.trials)
        with np.errstate(divide="ignore"):
            targets = family.link(mean.clip(*family.link.means))
        targets = targets - (stack.of(alone).dense.to_array() - stack.shift) @ coef
        targets -= 0.0 if alone.offset is None else alone.offset
    assert residualiser.added is not None
    values = residualiser.added - residualiser.effects @ coef
    return within.completed(values[:, None], targets[:, None], -(stack.shift * coef)[:, None])
