"""More terms than a Gram matrix allows: fit a working set, and screen the rest by their gradients.

A solution is kept only once a pass over all the terms finds none that should leave zero.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fastreg._elastic_net.rows import MOST_GRAM_TERMS, Point, Rows, Trial
from fastreg._elastic_net.training import GramSolver, Solution, TrainingSet
from fastreg._memory import check_memory
from fastreg._typing import Floats, Integers

_LEAST_ADDED = 256
_NEAR = 0.8  # the share of its bound from which a gradient may soon exceed it
_MOST_HELD_BYTES = 128 << 20  # of a working set's columns, if passes could serve instead
_COPIES_HELD = 4  # by rows and by columns, and while those are made
_MOST_ALPHAS, _MOST_GRADIENT_ENTRIES = 8, 1 << 22
ROUGH_TOLERANCE = 1e-3  # while terms are still waiting to join the working set
_MARGIN = 1e-4  # by which a zero may fail its condition, as a share of the tolerance


@dataclass(eq=False)
class _Search:
    """One training set's working set, and the solutions that have passed the screening."""

    training: TrainingSet
    terms: Integers
    solutions: list[Solution]
    is_rough: bool = False
    n_iter: int = 0


@dataclass(frozen=True, eq=False)
class ScreeningSolver:
    rows: Rows
    max_iter: int
    n_entries: Floats  # of each sparse term

    def stride(self, n_sets: int) -> int:
        return min(max(_MOST_GRADIENT_ENTRIES // (n_sets * self.rows.size), 1), _MOST_ALPHAS)

    def advance(self, sets: Sequence[TrainingSet], alphas: Sequence[float]) -> list[list[Solution]]:
        searches = [self._begin(training, alphas[-1]) for training in sets]
        while unfinished := [each for each in searches if len(each.solutions) < len(alphas)]:
            found = [self._solve(each, alphas[len(each.solutions) :]) for each in unfinished]
            trials = [
                Trial(solution.point.coef, search.training.held_out)
                for search, path in zip(unfinished, found, strict=True)
                for solution in path
            ]
            points = iter(self.rows.evaluate(trials))
            for search, path in zip(unfinished, found, strict=True):
                screened = [each._replace(point=next(points)) for each in path]
                self._screen(search, screened, alphas[len(search.solutions) :])
        return [each.solutions for each in searches]

    def hessian(self, training: TrainingSet, terms: Integers) -> Floats:
        trial = Trial(training.point.coef[self.rows.positions(terms)], training.held_out)
        return self.rows.restricted(terms).hessians([trial])[0]

    def _begin(self, training: TrainingSet, alpha: float) -> _Search:
        is_used = (training.point.coef != 0) | (training.penalty.times(alpha).l1 == 0)
        terms = np.flatnonzero(is_used.reshape(self.rows.n_outputs, -1).any(axis=0))
        search = _Search(training, np.union1d(terms, [0]), [])
        self._widen(search, self._excess(search, training.point, alpha))
        return search

    def _excess(self, search: _Search, point: Point, alpha: float) -> Floats:
        """For each term outside the working set, its gradient over what a zero allows."""
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = np.abs(point.gradient) / search.training.penalty.times(alpha).l1
        ratios = ratios.reshape(self.rows.n_outputs, -1).max(axis=0)
        ratios[search.terms] = 0.0
        return np.asarray(ratios)

    def _widen(self, search: _Search, excess: Floats) -> None:
        """Add the terms that fail their conditions, or nearly: at most as many as there are."""
        near, most = np.flatnonzero(excess > _NEAR), max(len(search.terms), _LEAST_ADDED)
        search.is_rough = int(np.count_nonzero(excess[near] > 1)) > most
        if len(near) > most:
            near = near[np.argpartition(-excess[near], most)[:most]]
        search.terms = np.union1d(search.terms, near)

    def _solve(self, search: _Search, alphas: Sequence[float]) -> list[Solution]:
        """On the working set. The gradients are left for the screening to find."""
        training, positions = search.training, self.rows.positions(search.terms)
        coef, loss, gradient = training.point
        own = replace(
            training,
            penalty=training.penalty.take(positions),
            point=Point(coef[positions], loss, gradient[positions]),
            tol=max(training.tol, ROUGH_TOLERANCE * search.is_rough),
        )
        solver, solutions = GramSolver(self._working_rows(search.terms), self.max_iter), []
        for alpha in alphas:
            ((found,),) = solver.advance([own], [alpha])
            whole = np.zeros(len(coef))
            whole[positions] = found.point.coef
            solutions.append(found._replace(point=found.point._replace(coef=whole)))
        return solutions

    def _screen(self, search: _Search, path: list[Solution], alphas: Sequence[float]) -> None:
        """Keep the solutions up to the first that fails, and go on from that one."""
        excesses = [self._excess(search, s.point, a) for s, a in zip(path, alphas, strict=True)]
        for place, solution in enumerate(path):
            search.training.point, n_iter = solution.point, search.n_iter + solution.n_iter
            if search.is_rough or (excesses[place] > 1 + _MARGIN * search.training.tol).any():
                search.n_iter = n_iter
                self._widen(search, np.max(excesses[place:], axis=0))
                return
            search.solutions.append(solution._replace(n_iter=min(n_iter, self.max_iter)))
            search.n_iter = 0

    def _working_rows(self, terms: Integers) -> Rows:
        rows, n_dense = self.rows.restricted(terms), self.rows.basis.n_dense
        n_values = rows.source.n_rows * (rows.basis.n_dense + 4 + rows.n_outputs**2)
        n_bytes = 8 * n_values + 12 * self.n_entries[terms[terms >= n_dense] - n_dense].sum()
        if rows.size <= MOST_GRAM_TERMS and n_bytes > _MOST_HELD_BYTES:
            return rows
        check_memory(
            f"The {len(terms):,} columns that may have a coefficient",
            _COPIES_HELD * n_bytes,
            f"Raise alpha or l1_ratio: up to {MOST_GRAM_TERMS:,} of them need no copy of the rows.",
        )
        return rows.held()
