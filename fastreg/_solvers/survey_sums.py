"""A loss and its derivatives, summed while lazy rows are surveyed.

The terms are shifted by the medians of the first rows, and every level found so far has a column.
For least squares these sums are the fit's first pass, unless the first rows are unlike the rest.
"""

from __future__ import annotations

import math
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from fastreg._data import Basis, Block, Dataset, Design, RandomFolds, counted, counted_sample
from fastreg._data.readers.runs import MOST_TERMS, Run, sparse_positions
from fastreg._engine import Engine, Runtime, row_work
from fastreg._engine.engine import Sum, Summaries
from fastreg._families import LINEAR, POISSON, Family
from fastreg._kernels.summaries import Derivatives, Gram
from fastreg._solvers.least_squares import typical_response
from fastreg._solvers.objective import Point
from fastreg._typing import Floats, Integers

_SHIFT_ROWS = 255
# Of a shift from the median of all the rows, in root mean square deviations. Its square multiplies
# the variance inflation factors, and for powers the bound is 1.
_MOST_DISTANCE = 8.0
_MOST_OFFSET, _LEAST_EXPOSURE = 300.0, 1e-150
# Starting a run costs about as much for this many entries of the Hessian as reading a row does.
_ENTRIES_PER_ROW, _FREE_ENTRIES = 16, 1 << 26


@dataclass(eq=False)
class SurveySums:
    """The `RunSummary` of least squares, at a constant. Subclasses may move `coef`."""

    runtime: Runtime
    degree: int
    family: Family = LINEAR
    shift: Floats | None = None  # that of the fit which the rows are added to
    has_totals: bool = False  # whether to sum `term_totals`

    is_complete: bool = field(default=True, init=False)
    design: Design = field(init=False)
    basis: Basis = field(init=False)
    coef: Floats = field(init=False)  # (n_outputs, n_terms), as is the gradient
    loss: float = field(default=0.0, init=False)
    gradient: Floats = field(init=False)
    hessian: Floats = field(init=False)
    term_totals: Floats = field(init=False)  # each term, summed over the trials
    # Σ w exp(offset) and Σ w y offset, which give a Poisson model's null deviance.
    offset_totals: Floats = field(default_factory=partial(np.zeros, 2), init=False)
    # For each stretch of rows, their number and the coefficients at which they were summed.
    stretches: list[tuple[int, Floats]] = field(default_factory=list, init=False)
    _n_entries: float = field(default=0.0, init=False)

    sample_rows = float(1 << 16)
    random_folds: RandomFolds | None = field(default=None, init=False)
    _n_passes = 1  # that the fit counts in choosing its backend

    def prepare(self, run: Run) -> None:
        if not hasattr(self, "basis"):
            self._begin(run)
        if self.is_complete:
            self._widen(run.schema.design)
        if self.is_complete:
            self._n_entries += self._run_cost()
            self.is_complete = self._n_entries <= _FREE_ENTRIES + _ENTRIES_PER_ROW * run.n_expected

    def add(self, run: Run) -> None:
        self._widen(run.schema.design)
        if not self.is_complete:
            return
        positions = self._positions(run.schema.design)
        basis = replace(self.basis, n_sparse=len(positions) - self.basis.n_dense)
        coef = np.ascontiguousarray(self.coef[:, positions])
        with self.engine(run) as engine:
            kernels, has_totals = engine.kernels, self.has_totals

            def start() -> Summaries[Any]:
                derivatives = Derivatives.zeros(len(coef), basis.size, True, kernels.zeros)
                totals = Gram.zeros(0, 1, basis.size, kernels.zeros)
                return Summaries([derivatives, totals, Sum(0), Sum(np.zeros(2))])

            def add(sums: Summaries[Any], block: Block) -> None:
                kernels.add_derivatives(sums[0], block, basis, self.family, coef)
                if has_totals:
                    trials = block.row_trials()[None]
                    kernels.add_products(sums[1], block, basis, trials[:0], trials)
                sums[2].value += block.n_rows
                if block.offset is not None and self.family == POISSON:
                    sums[3].value += _offset_totals(block)

            work = row_work(basis, len(coef))
            total, totals, count, of_offset = engine.fold(
                run.source, start, add, row_work=work, summary_bytes=8 * coef.size**2
            )
        self._add_at(positions, total.loss, total.gradient, total.hessian(), totals.moments[0])
        self._note_stretch(count.value)
        self.offset_totals += of_offset.value

    def add_sums(self, design: Design, total: Derivatives) -> None:
        """Those of some rows at `coef`, over the terms of their run's design."""
        self._widen(design)
        if self.is_complete:
            positions = self._positions(design)
            totals = np.zeros(len(positions))
            self._add_at(positions, total.loss, total.gradient, total.hessian(), totals)

    def merge(self, other: SurveySums) -> None:
        self.is_complete &= other.is_complete
        if self.is_complete:
            self._widen(other.design)
        if self.is_complete:
            positions = self._positions(other.design)
            self._add_at(positions, other.loss, other.gradient, other.hessian, other.term_totals)
            self._note_stretch(sum(n_rows for n_rows, _ in other.stretches))
            self.offset_totals += other.offset_totals

    def is_near(self, basis: Basis, sample: Block) -> bool:
        """Whether the shift would serve as well as that of `basis`, the medians of `sample`."""
        with np.errstate(all="ignore"):
            squares = np.square(counted(sample).dense.to_array() - basis.shift)
            bound = np.sqrt(squares.sum(axis=0) / len(squares))
            bound *= _MOST_DISTANCE if basis.degree == 1 else 1.0
            return not basis.intercept or bool((abs(self.basis.shift - basis.shift) <= bound).all())

    def is_near_y(self) -> bool:
        """Likewise, whether the constant at which least squares was summed is near the mean."""
        with np.errstate(all="ignore"):
            excess = self.gradient[0, 0] * (self.gradient[0, 0] / self.hessian[0, 0])
            return not excess > _MOST_DISTANCE**2 * (2 * self.loss - excess)

    def to_fit(self, values: Floats, design: Design, basis: Basis) -> Floats:
        """Sums of the terms along the last axis, for each output, as sums of a fit's terms.

        `basis` is neither rotated nor recoded.
        """
        n_dense, places = basis.n_dense, sparse_positions(self.design, design)
        mine = values.reshape(*values.shape[:-1], -1, self.basis.size)
        theirs = np.zeros((*mine.shape[:-1], basis.size))
        theirs[..., :n_dense] = mine[..., :n_dense]
        if basis.shift is not self.basis.shift:
            moved = basis.shift - self.basis.shift
            expansion = Basis(basis.intercept, moved, basis.degree).dense_to_raw()
            theirs[..., :n_dense] = mine[..., :n_dense] @ expansion
        theirs[..., n_dense + places[places >= 0]] = mine[..., n_dense:][..., places >= 0]
        return theirs.reshape(*values.shape[:-1], -1)

    def hessian_of_fit(self, design: Design, basis: Basis) -> Floats:
        return self.to_fit(self.to_fit(self.hessian, design, basis).T, design, basis)

    def _begin(self, run: Run, n_outputs: int = 1) -> None:
        design, intercept = run.schema.design, run.schema.intercept
        sample = run.sample(_SHIFT_ROWS)
        if not sample.is_counted().any():
            sample = run.sample(run.n_expected)
        basis = Basis.around(sample, intercept=intercept, degree=self.degree)
        if n_outputs * basis.size > MOST_TERMS:
            self.is_complete = False
            return
        self.design = design
        self.basis = basis if self.shift is None else replace(basis, shift=self.shift)
        self.coef, self.gradient = np.zeros((2, n_outputs, basis.size))
        self.hessian, self.term_totals = np.zeros((self.coef.size,) * 2), np.zeros(basis.size)
        if intercept:
            self.coef[:, 0] = self._constant(run, sample)

    def _constant(self, run: Run, sample: Block) -> Floats | float:
        return typical_response(sample)

    def _run_cost(self) -> float:
        """In entries of the Hessian."""
        return self.hessian.size

    def engine(self, run: Run) -> AbstractContextManager[Engine]:
        runtime = Runtime(self.runtime.backend, 1 if run.in_task else self.runtime.n_threads)
        work = self._n_passes * run.n_expected * row_work(self.basis, len(self.coef))
        return runtime.engine(work)

    def _widen(self, other: Design) -> None:
        """Take the other design's levels, in its order, and after them those that it lacks."""
        mine = self.design
        levels = {name: other.levels[name].extended(known) for name, known in mine.levels.items()}
        if all(np.array_equal(levels[name].values, mine.levels[name].values) for name in levels):
            return
        design = replace(mine, levels=levels)
        n_outputs, n_sparse = len(self.coef), sum(map(design.term_width, design.sparse_terms))
        if n_outputs * (size := self.basis.n_dense + n_sparse) > MOST_TERMS:
            self.is_complete = False
            return
        self.design, self.basis = design, replace(self.basis, n_sparse=n_sparse)
        positions = self._positions(mine)

        def widened(coef: Floats) -> Floats:
            result = np.zeros((n_outputs, size))
            result[:, positions] = coef
            return result

        sums = self.gradient, self.hessian, self.term_totals
        self.coef, self.gradient = widened(self.coef), np.zeros((n_outputs, size))
        self.hessian, self.term_totals = np.zeros((self.coef.size,) * 2), np.zeros(size)
        self._add_at(positions, 0.0, *sums)
        self.stretches = [(n_rows, widened(coef)) for n_rows, coef in self.stretches]

    def _positions(self, design: Design) -> Integers:
        """Of the terms of a design that has no other levels."""
        n_dense = self.basis.n_dense
        return np.append(np.arange(n_dense), n_dense + sparse_positions(design, self.design))

    def _add_at(
        self, positions: Integers, loss: float, gradient: Floats, hessian: Floats, totals: Floats
    ) -> None:
        flat = np.add.outer(self.basis.size * np.arange(len(self.coef)), positions).ravel()
        is_same = np.array_equal(flat, np.arange(self.coef.size))
        with np.errstate(all="ignore"):  # the fit reports what is not finite
            self.loss += loss
            self.gradient[:, positions] += gradient
            self.hessian[... if is_same else np.ix_(flat, flat)] += hessian
            self.term_totals[positions] += totals

    def _note_stretch(self, n_rows: int) -> None:
        if self.stretches and np.array_equal(self.stretches[-1][1], self.coef):
            n_rows += self.stretches.pop()[0]
        self.stretches.append((n_rows, self.coef))


def _offset_totals(block: Block) -> Floats:
    assert block.y is not None
    assert block.offset is not None
    weights = block.row_weights()
    # A row of weight zero may hold any offset. The bound keeps the sums from overflowing.
    exposure = np.exp(np.minimum(block.offset, _MOST_OFFSET, dtype=np.float64))
    is_bounded = not np.any((block.offset > _MOST_OFFSET) & (weights > 0))
    product = np.einsum("i,i,i", weights, block.y, block.offset, dtype=np.float64)
    return np.array([np.einsum("i,i", weights, exposure) if is_bounded else np.nan, product])


def survey_sums(data: Dataset, basis: Basis) -> SurveySums | None:
    """Those of all the rows, if the survey took them and they translate to the basis."""
    sums = data.survey_summary
    return sums if isinstance(sums, SurveySums) and basis.recoding is None else None


def surveyed_totals(data: Dataset, basis: Basis) -> Floats | None:
    """Each of the basis's terms summed over the trials, if the survey has that to full accuracy."""
    sums = survey_sums(data, basis)
    if sums is None or not sums.has_totals or not sums.is_near(basis, counted_sample(data)):
        return None
    with np.errstate(all="ignore"):
        return sums.to_fit(sums.term_totals, data.schema.design, basis)


def surveyed_null_loss(data: Dataset) -> float | None:
    """The least Poisson loss with the offset and any intercept, if the survey has its sums."""
    if not isinstance(sums := data.survey_summary, SurveySums):
        return None
    (exposure, product), count = sums.offset_totals.tolist(), data.totals.response
    if not exposure > _LEAST_EXPOSURE:  # zero for other families
        return None
    if not data.schema.intercept:
        return float(exposure - product)
    return float(count - count * (math.log(count) - math.log(exposure)) - product)


def surveyed_point(data: Dataset, basis: Basis, sample: Block) -> tuple[Basis, Point | None]:
    """The basis for least squares, and its first pass if the survey has made that.

    The basis then has the survey's shift, so that the error bounds are those of the sums as made.
    """
    if (sums := survey_sums(data, basis)) is None or not sums.is_near(basis, sample):
        return basis, None
    if basis.intercept and not sums.is_near_y():
        return basis, None
    basis, design = replace(basis, shift=sums.basis.shift), data.schema.design
    coef, gradient = (sums.to_fit(each[0], design, basis) for each in (sums.coef, sums.gradient))
    return basis, Point(coef, sums.loss, sums.loss, gradient, sums.hessian_of_fit(design, basis))
