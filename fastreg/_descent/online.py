"""Descent with `learning_rate="auto"` on many sparse terms, or with three or more classes.

The first epoch, like each `partial_fit`, is stochastic descent in which a term's step is the
inverse of the curvature that its own rows have had. A rare word then moves far on its first row,
and a frequent one soon settles. The penalty is the curvature that every term starts with, as a
prior would be, so nothing decays between a term's rows. Later epochs are full-batch L-BFGS steps.

All of it sees just the terms that the rows use.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from fastreg._data import Basis, Recoding
from fastreg._descent.curvature import Curvature
from fastreg._descent.problem import Descent, Ending, Problem, State
from fastreg._descent.scaling import Scaling, TermMoments, estimate_moments
from fastreg._families import Family
from fastreg._kernels.sweeps import (
    COUNT,
    FLOOR,
    PENALTY,
    SQUARES,
    WEIGHT,
    OnlineState,
    Window,
    count_curvatures,
    count_outputs,
)
from fastreg._solvers.lbfgs import QuasiNewton
from fastreg._typing import Floats

# More sparse terms than this are too many to share one step.
MOST_SHARING_A_STEP = 128
# The least curvature that a term starts with, over its mean square and the entries in a row.
_FLOOR_OF_SQUARES, _FLOOR_OF_CLASSES = 1.0, 0.1
_EPOCHS_PER_CURVATURE = 12
_STALLED = 25  # epochs in a row without a lower loss
_RANKED_TERMS = 512
_ROWS_PER_TERM = 10  # with fewer, the dense terms' scales are too uncertain for full steps
_SETTLED_ROWS = 2000  # from which the dense terms are not measured in every batch
_NO_INFORMATION = 1e-3  # a term's curvature over its mean square: a standard error above 30


@dataclass(frozen=True, eq=False)
class History:
    """What the rows so far add up to, beside the table of terms."""

    null_loss: float
    curvature: Floats  # for each class; one value for two classes, or for least squares
    n_epochs: int = 0
    n_rows: int = 0
    weight: float = 0.0
    n_entries: float = 0.0  # the sparse non-zeros
    moments: TermMoments | None = None  # of the dense terms
    scaling: Scaling | None = field(default=None, compare=False)  # follows from those; not saved

    @property
    def n_outputs(self) -> int:
        return count_outputs(len(self.curvature))

    def state(self, basis: Basis, terms: Floats) -> State:
        coef = terms[:, : self.n_outputs].T.ravel()
        return State(
            basis, coef, coef, self.null_loss, self.n_epochs, n_rows=self.n_rows, weight=self.weight
        )


@dataclass(frozen=True, eq=False)
class OnlineDescent(Descent):
    terms: Floats  # as in `OnlineState`
    history: History


def carried_over(state: State, family: Family) -> tuple[Floats, History]:
    """The table and the history of a first state, or of one whose terms have shared a step."""
    share = state.positive_weight / (state.weight or 1.0)
    variance = 1.0 if family.is_linear else share * (1 - share)
    coef, moments, n_dense = state.outputs.T, state.moments, state.basis.n_dense
    n_outputs = coef.shape[1]
    curvature = np.full(count_curvatures(n_outputs), variance * state.weight)
    terms = np.zeros((len(coef), n_outputs + len(curvature) - SQUARES))
    terms[:, :n_outputs] = coef
    if moments is not None:
        squares, peaks = moments.squares, moments.peaks
        terms[:, n_outputs:SQUARES], terms[:, SQUARES] = variance * squares[:, None], squares
        terms[:, COUNT] = squares / np.where(peaks > 0, peaks, 1)  # a lower bound
        moments = replace(moments, squares=squares[:n_dense], peaks=peaks[:n_dense])
    counts = state.n_epochs, state.n_rows, state.weight, float(terms[n_dense:, COUNT].sum())
    return terms, History(state.null_loss, curvature, *counts, moments)


def descend_online(
    problem: Problem, terms: Floats, history: History, recoding: Recoding | None, *, warm: bool
) -> OnlineDescent:
    """A `warm` start skips the stochastic epoch. A `recoding` serves the later ones alone."""
    terms = terms.copy()
    steps = _StepsByTerm(problem, terms, history)
    is_stochastic = not warm and (problem.is_update or not problem.is_full_batch)
    steps.epoch(moving=is_stochastic)
    coef, path, ending, epoch = terms[:, : problem.n_outputs].T.ravel(), [], None, 0
    if is_stochastic and problem.max_epochs == 1 and problem.tol is None:
        if problem.needs_loss:
            path.append((coef, problem.mean_loss(problem.at(coef))))
    else:
        working = problem.recoded(recoding)
        point, lbfgs = working.at(problem.coef_in(working.basis, coef)), QuasiNewton(working.at)
        if not point.is_finite:
            problem.data.refuse_non_finite()
        is_curved, curvature = not problem.family.is_linear, working.curvature_by_term(point.coef)
        may_stall, idle_epochs = problem.inflation > 1 and problem.tol is not None, 0
        for epoch in range(problem.max_epochs):
            if epoch or not is_stochastic:
                last, point = point, lbfgs.advance(point, curvature.solve)
                idle_epochs = 0 if point.value < last.value else idle_epochs + 1
            if problem.record:
                path.append((working.coef_in(problem.basis, point.coef), problem.mean_loss(point)))
            ending = working.ending_at(point, curvature)
            is_due = ending == Ending.CONVERGED or (epoch + 1) % _EPOCHS_PER_CURVATURE == 0
            if is_curved and is_due:
                curvature = working.curvature_by_term(point.coef)
                ending = working.ending_at(point, curvature)
            if not ending and may_stall and idle_epochs >= _STALLED:
                ending = Ending.STALLED  # in rounding, where each line search takes many passes
            if ending:
                break
        coef = working.coef_in(problem.basis, point.coef)
        if recoding is not None:  # updates go on with the terms as they are
            curvature = problem.curvature_by_term(coef)
        steps.settle(coef, curvature)
        can_separate = is_curved and not problem.alpha and ending != Ending.SEPARATED
        if can_separate and _has_certain_term(terms[problem.basis.n_dense :], curvature):
            ending = Ending.PARTLY_SEPARATED
    state = problem.state_after(epoch + 1, coef)
    history = replace(steps.history, n_epochs=state.n_epochs)
    return OnlineDescent(state, ending or Ending.UNFINISHED, path, terms, history)


def _has_certain_term(sparse_terms: Floats, curvature: Curvature) -> bool:
    mean_squares = sparse_terms[:, SQUARES] / np.maximum(sparse_terms[:, COUNT], 1)
    return bool((curvature.sparse_sums.max(axis=0) < _NO_INFORMATION * mean_squares).any())


class _DenseTerms(NamedTuple):
    """In the standardised coordinates of `scaling`."""

    moments: TermMoments
    scaling: Scaling
    earlier_squares: Floats  # the weighted mean squares of the earlier batches
    trust: Floats | float  # below 1 for a coefficient from a few rows with far smaller entries

    @classmethod
    def of(cls, problem: Problem, history: History) -> _DenseTerms:
        earlier, scaling = history.moments, history.scaling
        basis, n_rows = replace(problem.basis, n_sparse=0), history.n_rows + problem.n_rows
        # Measuring takes a sixth of a small update, so it waits until the rows have grown by half.
        has_grown = int(math.log(n_rows, 1.5)) > int(math.log(max(history.n_rows, 1), 1.5))
        if earlier and earlier.n_rows >= _SETTLED_ROWS and earlier.squares.all() and not has_grown:
            moments = earlier
        else:
            found = estimate_moments(problem.engine.unwatched(), problem.data, basis)
            moments, scaling = earlier.merge(found) if earlier else found, None
        scaling = scaling or Scaling.of(moments, basis, 1.0, problem.alpha)
        earlier = earlier or moments
        trust: Floats | float = 1.0
        if earlier.n_rows < _ROWS_PER_TERM * basis.n_dense:
            ratios = earlier.squares / np.where(moments.squares > 0, moments.squares, 1.0)
            trust = np.sqrt(np.minimum(2 * ratios * moments.weight / earlier.weight, 1.0))
        return cls(moments, scaling, scaling.squares_of(earlier) / earlier.weight, trust)

    @property
    def penalty(self) -> Floats:
        return self.moments.n_rows * self.scaling.penalty[: self.scaling.n_dense]

    @property
    def typical_squares(self) -> Floats:
        """Each term's mean w x², raised while there are few rows to tell it."""
        squares = 1 - self.scaling.penalty[: self.scaling.n_dense]
        n_unknown = 2 if self.scaling.mixing is None else self.scaling.n_dense
        caution = 1 + (_ROWS_PER_TERM * n_unknown / self.moments.n_rows) ** 2
        return caution * np.where(squares > 0, squares, 1.0)


class _StepsByTerm:
    """One stochastic epoch, which changes `terms` in place and keeps `history` up to date."""

    def __init__(self, problem: Problem, terms: Floats, history: History) -> None:
        self._problem, self._terms, self._dense = problem, terms, _DenseTerms.of(problem, history)
        weight, curvature = problem.total_weight, history.curvature.copy()
        self.history = replace(
            history,
            weight=weight,
            curvature=curvature,
            moments=self._dense.moments,
            scaling=self._dense.scaling,
        )

    def epoch(self, *, moving: bool) -> None:
        """Unless it is `moving`, the terms' entries are only counted."""
        problem, scaling, terms = self._problem, self._dense.scaling, self._terms
        n_dense, n_outputs = problem.basis.n_dense, problem.n_outputs
        dense, totals = terms[:n_dense, :n_outputs].T, self.history.curvature
        steps = np.zeros((len(terms), 3))
        steps[:n_dense, PENALTY], steps[n_dense:, PENALTY] = self._dense.penalty, problem.alpha
        terms[:n_dense, n_outputs:SQUARES] = np.outer(self._dense.earlier_squares, totals)
        state = OnlineState(terms, steps, totals, n_dense)

        def sweep(window: Window) -> None:
            if window.sparse and problem.data.schema.design.terms is None:
                merged = problem.engine.encoder.merge_repeats(window.sparse)
                window = Window(window.rows, merged, window.order)
            self._count(window)
            if moving:
                steps[:, FLOOR] = np.maximum(self._least_curvatures() - steps[:, PENALTY], 0)
                kernels = problem.engine.online_kernels
                kernels.sweep_terms(state, window, problem.family, problem.batch_size)

        for coef in dense if moving and n_dense else ():
            coef[:] = scaling.from_coef(coef * self._dense.trust)[:n_dense]
        with np.errstate(all="ignore"):
            problem.epoch(sweep, scaling.scale, scaling.mixing)
            for coef in dense if moving and n_dense else ():
                coef[:] = scaling.to_coef(scaling.padded(coef))
        if not np.isfinite(terms).all():
            problem.data.refuse_non_finite()

    def settle(self, coef: Floats, curvature: Curvature) -> None:
        """Let later updates go on from a full-batch result."""
        basis, n_outputs = self._problem.basis, self._problem.n_outputs
        self._terms[:, :n_outputs] = coef.reshape(n_outputs, -1).T
        self._terms[basis.n_dense :, n_outputs:SQUARES] = curvature.sparse_sums.T
        self.history = replace(self.history, curvature=curvature.total)

    def _count(self, window: Window) -> None:
        sparse, history = self._terms[self._problem.basis.n_dense :], self.history
        n_entries = self._problem.engine.online_kernels.count_entries(sparse, window)
        n_rows = history.n_rows + int(np.count_nonzero(window.rows[:, WEIGHT]))
        self.history = replace(history, n_rows=n_rows, n_entries=history.n_entries + n_entries)

    def _least_curvatures(self) -> Floats:
        """So that no unit matters, a term's least curvature follows the size of its entries."""
        n_dense, is_linear = self._problem.basis.n_dense, self._problem.family.is_linear
        squares = self._terms[:, SQUARES] / np.maximum(self._terms[:, COUNT], 1)
        # A column whose first entries are small by chance must not get a huge coefficient.
        some = squares[n_dense :: len(squares) // _RANKED_TERMS + 1]
        some = np.sort(some[some > 0])
        np.maximum(squares, some[len(some) // 4] if len(some) else 1.0, out=squares)
        squares[:n_dense] = self._dense.typical_squares
        length = max(n_dense + self.history.n_entries / max(self.history.n_rows, 1), 1)
        return squares * (length * (_FLOOR_OF_SQUARES if is_linear else _FLOOR_OF_CLASSES))
