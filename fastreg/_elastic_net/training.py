"""A training set, which is all the rows or those outside a fold, on its way along the path."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from fastreg._elastic_net.newton import MODEL_TOLERANCE, Problem, solve_together
from fastreg._elastic_net.penalty import ElasticNet
from fastreg._elastic_net.quadratic import Curvature, minimise
from fastreg._elastic_net.rows import Point, Rows, Trial
from fastreg._engine.threads import Team
from fastreg._typing import Floats, Integers

# More alphas in a pass save reading, but the later ones start further from their solutions.
_ALPHAS_IN_MEMORY, _ALPHAS_OF_LAZY_ROWS = 2, 10
_MOST_HESSIAN_ENTRIES = 1 << 24
_LEAST_THREADED_TERMS = 100  # with fewer, a fit is mostly Python


@dataclass(eq=False)
class TrainingSet:
    held_out: int
    penalty: ElasticNet  # at α = 1, for this set's share of the weight and its own scales
    point: Point  # the latest solution
    scale: float
    tol: float
    curvature: Curvature | None = None
    n_slow: float = 0


class Solution(NamedTuple):
    point: Point
    n_iter: int
    converged: bool


class Solver(Protocol):
    @property
    def rows(self) -> Rows: ...

    def stride(self, n_sets: int) -> int:
        """How many alphas to solve at once."""

    def advance(self, sets: Sequence[TrainingSet], alphas: Sequence[float]) -> list[list[Solution]]:
        """Each set's solution at each of the descending alphas. It keeps the last."""

    def hessian(self, training: TrainingSet, terms: Integers) -> Floats:
        """At its latest solution, in which no other term has a coefficient."""


@dataclass(frozen=True, eq=False)
class GramSolver:
    """For terms that are few enough for a Gram matrix of them all."""

    rows: Rows
    max_iter: int

    def stride(self, n_sets: int) -> int:
        wanted = _ALPHAS_IN_MEMORY if self.rows.source.in_memory else _ALPHAS_OF_LAZY_ROWS
        return min(max(_MOST_HESSIAN_ENTRIES // (n_sets * self.rows.size**2), 1), wanted)

    def advance(self, sets: Sequence[TrainingSet], alphas: Sequence[float]) -> list[list[Solution]]:
        paths = [[_problem(training, alpha) for alpha in alphas] for training in sets]
        solve_together(self.rows, [each for path in paths for each in path], self.max_iter)
        for training, (*_, last) in zip(sets, paths, strict=True):
            training.point, training.curvature = last.point, last.curvature
            training.n_slow = last.n_slow
        return [
            [Solution(each.point, min(each.n_iter, self.max_iter), each.converged) for each in path]
            for path in paths
        ]

    def hessian(self, training: TrainingSet, terms: Integers) -> Floats:
        (whole,) = self.rows.hessians([Trial(training.point.coef, training.held_out)])
        positions = self.rows.positions(terms)
        return whole[positions][:, positions]


@dataclass(frozen=True, eq=False)
class LeastSquaresSolver(GramSolver):
    """The quadratic model is the loss, so no set waits for a pass and each can have a thread."""

    def stride(self, n_sets: int) -> int:
        return max(_MOST_HESSIAN_ENTRIES // (8 * n_sets * self.rows.size), 1)

    def advance(self, sets: Sequence[TrainingSet], alphas: Sequence[float]) -> list[list[Solution]]:
        paths: list[list[Solution]] = [[] for _ in sets]
        curvatures = self.rows.curvatures([Trial(each.point.coef, each.held_out) for each in sets])
        engine = self.rows.engine
        is_large = engine.backend == "numba" and self.rows.size >= _LEAST_THREADED_TERMS
        team = Team(engine.n_threads if is_large else 1, len(sets))

        def follow(index: int, training: TrainingSet) -> None:
            for solution in _least_squares_path(curvatures[index], training, alphas):
                if not team.needs(index):
                    return
                paths[index].append(solution)

        team.run(follow, iter(sets))
        return paths


def _least_squares_path(
    curvature: Curvature, training: TrainingSet, alphas: Sequence[float]
) -> Iterator[Solution]:
    """Each solution starts on the line through the last two, which a lasso's path follows."""
    (origin, loss, gradient), tol = training.point, MODEL_TOLERANCE * training.tol * training.scale
    earlier = training.point
    for place, alpha in enumerate(alphas):
        coef, _, slope = last = training.point
        if place > 1:
            share = min((alphas[place - 1] - alpha) / (alphas[place - 2] - alphas[place - 1]), 1)
            coef = coef + share * (coef - earlier.coef)
            slope = slope + share * (slope - earlier.gradient)
        coef, converged = minimise(curvature, coef, slope, training.penalty.times(alpha), tol)
        change = curvature.times(step := coef - origin)
        found = Point(coef, loss + float(step @ (gradient + change / 2)), gradient + change)
        earlier, training.point = last, found
        yield Solution(found, 1, converged)


def _problem(training: TrainingSet, alpha: float) -> Problem:
    given = training.point, training.scale, training.tol, training.curvature, training.n_slow
    return Problem(training.held_out, training.penalty.times(alpha), *given)
