"""What descent minimises, where it begins and stands, and when it may stop."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

import numpy as np

from fastreg._data import Basis, Dataset, Recoding, counted_sample
from fastreg._descent.curvature import Curvature, Slopes
from fastreg._descent.rows import visit_windows
from fastreg._descent.scaling import MOST_MIXED, Scaling, TermMoments, measure, sample_rows
from fastreg._engine import Engine
from fastreg._families import Family
from fastreg._kernels.sweeps import Window
from fastreg._solvers.glm import null_model
from fastreg._solvers.objective import Objective, Point
from fastreg._solvers.penalty import Penalty
from fastreg._typing import Floats, Integers

_ROUNDING = 4 * np.finfo(np.float64).eps
# One misclassified row of average weight would alone have a loss of log 2.
_SEPARATED_LOSS = 1e-3


@dataclass(frozen=True, eq=False)
class State:
    """All that descent needs in order to go on. Coefficients are in working coordinates."""

    basis: Basis
    coef: Floats  # one output's terms after another's
    iterate: Floats  # the latest of the iterates whose average is `coef`
    null_loss: float  # the mean loss without any column: the scale of "small" and of "diverged"
    n_epochs: int = 0
    n_visits: int = 0
    n_rows: int = 0
    weight: float = 0.0
    positive_weight: float = 0.0  # of the second class
    moments: TermMoments | None = None

    @property
    def outputs(self) -> Floats:
        return self.coef.reshape(-1, self.basis.size)

    def widened(self, n_sparse: int, positions: Integers) -> State:
        """With more levels, whose coefficients are zero. The earlier terms move to `positions`."""
        basis, moments = replace(self.basis, n_sparse=n_sparse), self.moments

        def spread(values: Floats) -> Floats:
            result = np.zeros((len(values) // len(positions), basis.size))
            result[:, positions] = values.reshape(len(result), -1)
            return result.ravel()

        if moments is not None:
            moments = replace(moments, squares=spread(moments.squares), peaks=spread(moments.peaks))
        coef, iterate = spread(self.coef), spread(self.iterate)
        return replace(self, basis=basis, coef=coef, iterate=iterate, moments=moments)


class Ending(Enum):
    CONVERGED = auto()
    SEPARATED = auto()
    PARTLY_SEPARATED = auto()  # some sparse terms have only rows that are predicted perfectly
    STALLED = auto()  # the loss has stopped falling, far from its minimum
    UNFINISHED = auto()


@dataclass(frozen=True, eq=False)
class Descent:
    state: State
    ending: Ending
    path: list[tuple[Floats, float]]  # the coefficients and the mean loss after each epoch


@dataclass(frozen=True, eq=False)
class Problem:
    """The mean squared error or log loss of some rows, plus their share of the penalty."""

    engine: Engine
    data: Dataset
    family: Family
    start: State
    alpha: float
    batch_size: int  # at most the number of rows
    random: np.random.Generator | None  # None visits the rows in their order
    max_epochs: int
    tol: float | None
    record: bool
    is_update: bool = False
    used: Integers | None = None  # the design's sparse columns that the basis keeps, if not all
    other_squares: float = 0.0  # of the coefficients of any terms that the basis leaves out
    inflation: float = 1.0  # as in `Origins`

    @property
    def basis(self) -> Basis:
        return self.start.basis

    @property
    def n_outputs(self) -> int:
        return len(self.start.outputs)

    @property
    def n_rows(self) -> int:
        return self.data.source.n_rows

    @property
    def is_full_batch(self) -> bool:
        return self.batch_size == self.n_rows

    @property
    def needs_loss(self) -> bool:
        """Whether anything asks for the loss after each epoch, which costs a pass."""
        return self.tol is not None or self.record or self.engine.progress is not None

    @property
    def total_weight(self) -> float:
        return self.start.weight + self.data.totals.weight

    @property
    def multiple(self) -> int:
        """The reported loss over the family's: the squared error has no ½."""
        return 2 if self.family.is_linear else 1

    @property
    def curvature(self) -> float:
        """What the loss typically has in the linear predictor.

        For a rare class, that is between its variance and the ¼ near the boundary.
        """
        if self.family.is_linear:
            return 1.0
        half_row = self.total_weight / (self.start.n_rows + self.n_rows) / 2
        rate = (self._positive_weight + half_row) / (self.total_weight + 2 * half_row)
        return math.sqrt(rate * (1 - rate)) / 2

    @property
    def _positive_weight(self) -> float:
        return self.start.positive_weight + float(self.data.totals.class_weights[1:].sum())

    @cached_property
    def _objective(self) -> Objective:
        alpha = self.alpha * self.data.totals.weight / self.total_weight
        penalty = Penalty.ridge(self.basis, alpha) if alpha else None
        source = self.data.source
        return Objective(self.engine, source, self.basis, self.family, penalty, shows_loss=False)

    def recoded(self, recoding: Recoding | None) -> Problem:
        """The same problem in other coordinates. Only full batches can descend in those."""
        if recoding is None:
            return self
        basis = replace(self.basis, recoding=recoding)
        coef = self.coef_in(basis, self.start.coef)
        return replace(self, start=replace(self.start, basis=basis, coef=coef, iterate=coef))

    def coef_in(self, basis: Basis, coef: Floats) -> Floats:
        if basis is self.basis:
            return coef
        return basis.from_raw(self.basis.to_raw(coef.reshape(-1, basis.size).T)).T.ravel()

    def at(self, coef: Floats) -> Point:
        """One pass."""
        with np.errstate(all="ignore"):  # an overlong step shows in the point
            point = self._objective.at(coef, hessian=False)
        self.engine.show_loss(self.mean_loss(point))
        return point

    def mean_loss(self, point: Point) -> float:
        others = self.multiple * self.alpha * self.other_squares / 2 / self.total_weight
        return self.multiple * float(point.value) / self.data.totals.weight + others

    def epoch(
        self, sweep: Callable[[Window], None], scale: Floats, mixing: Floats | None = None
    ) -> None:
        visit_windows(self.engine, self.data.source, self.basis, sweep, scale, mixing, self.random)

    def curvature_at(self, point: Point) -> tuple[TermMoments, Scaling]:
        """One pass, for the curvature that all rows have there, and the scaling that undoes it."""
        at = None if self.family.is_linear else point.coef
        moments = measure(self.engine, self.data, self.basis, self.family, at)
        return moments, Scaling.of(moments, self.basis, 1.0, self.alpha)

    def curvature_by_term(self, coef: Floats) -> Curvature:
        """One pass, for the same without a step that the terms share."""
        used = np.arange(self.basis.n_sparse) if self.used is None else self.used
        slopes = Slopes.among(self.data.schema.design, used)
        return Curvature.at(
            self.engine, self.data, self.basis, self.family, coef, self.alpha, slopes
        )

    def remaining_losses(self, point: Point, scaling: Scaling | Curvature) -> Floats:
        """Each term's part of the mean loss above the minimum, at the curvature of `scaling`."""
        with np.errstate(over="ignore"):
            gains = scaling.gains(point.gradient)
            return self.inflation * self.multiple / self.data.totals.weight * gains

    def ending_at(self, point: Point, scaling: Scaling | Curvature) -> Ending | None:
        """Why descent should stop here, if it should. No unit of X, y or the weights matters."""
        if self.tol is None:
            return None
        loss = self.mean_loss(point)
        can_separate = self.family.distribution.has_classes and not self.alpha
        if can_separate and loss * self.data.totals.n_rows < _SEPARATED_LOSS:
            return Ending.SEPARATED
        # Where the fit is exact, the loss vanishes with the gradient, and cannot set the scale.
        allowed = self.tol * math.sqrt(loss + self.tol**2 * self.start.null_loss)
        allowed += _ROUNDING * abs(point.coef[0]) * self.basis.intercept
        remaining = self.remaining_losses(point, scaling).sum()
        return Ending.CONVERGED if remaining <= allowed**2 else None

    def state_after(self, n_epochs: int, coef: Floats, iterate: Floats | None = None) -> State:
        start = self.start
        return replace(
            start,
            coef=coef,
            iterate=coef if iterate is None else iterate,
            n_epochs=start.n_epochs + n_epochs,
            n_visits=start.n_visits + n_epochs * self.n_rows,
            n_rows=start.n_rows + self.n_rows,
            weight=self.total_weight,
            positive_weight=self._positive_weight,
        )


def first_state(
    data: Dataset,
    basis: Basis,
    family: Family,
    alpha: float,
    raw_coef: Floats | None,
    *,
    automatic: bool,
) -> State:
    """A constant step starts at zero on the raw columns; an automatic one at the mean of y.

    `basis` is not shifted.
    """
    sample = counted_sample(data, sample_rows(len(basis.shift)))
    weights = sample.row_weights()
    # Shifted powers would tie the penalty into a matrix, which many terms cannot afford.
    unaffordable = alpha > 0 and basis.degree > 1 and basis.n_dense > MOST_MIXED
    shifted = automatic and basis.intercept and not unaffordable
    with np.errstate(all="ignore"):  # bad input shows in the first pass
        shares = weights / (weights.sum() or 1.0)
        if shifted:  # to the means, by way of one row, so that a constant column becomes zero
            rows = sample.dense.to_array()
            origin = rows[weights.argmax()].astype(float)
            basis = replace(basis, shift=origin + shares @ (rows - origin))
        offset = np.zeros(sample.n_rows) if sample.offset is None else sample.offset.astype(float)
        n_classes = max(len(data.totals.class_weights), 2)
        coef, null_loss = np.zeros((n_classes - 1, basis.size)), math.log(n_classes)
        if family.is_linear:
            assert sample.y is not None
            residuals = sample.y - offset
            constant = shares @ residuals if automatic and basis.intercept else 0.0
            null_loss = float(shares @ (residuals - constant) ** 2)
        else:
            constant = null_model(family, data.totals)[0][1 - n_classes :, None] - shares @ offset
        coef[:, : automatic and basis.intercept] = constant
        if raw_coef is not None:
            coef = basis.from_raw(raw_coef.T).T
    return State(basis, coef.ravel(), coef.ravel(), null_loss)
