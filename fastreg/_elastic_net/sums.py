"""Least squares from one Gram matrix for each fold: a path and its errors need no further pass.

A training set's sums are those of the other folds, and a fold's error is a quadratic form.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fastreg._data import Block, Dataset, RandomFolds
from fastreg._data.readers.runs import Run
from fastreg._elastic_net.rows import NO_FOLD, Point, Rows, Trial, by_fold
from fastreg._engine import row_work
from fastreg._engine.engine import Summaries
from fastreg._families import LINEAR
from fastreg._kernels.summaries import Derivatives
from fastreg._solvers.least_squares import typical_response
from fastreg._solvers.survey_sums import SurveySums
from fastreg._typing import Floats

_MOST_ENTRIES = 1 << 25  # of the matrices that a survey holds


def sum_by_fold(
    rows: Rows, coef: Floats, prepare: Callable[[Block], Block] = lambda block: block
) -> list[Derivatives]:
    """Half the squared error at `coef`, with its derivatives."""
    kernels, basis, count = rows.engine.kernels, rows.basis, max(rows.n_folds, 1)

    def add(totals: Summaries[Derivatives], block: Block) -> None:
        for fold, part in by_fold(prepare(block), rows.n_folds > 0):
            kernels.add_derivatives(totals[fold], part, basis, LINEAR, coef[None])

    return rows.engine.fold(
        rows.source,
        lambda: Summaries(
            Derivatives.zeros(1, basis.size, True, kernels.zeros) for _ in range(count)
        ),
        add,
        row_work=row_work(basis),
        summary_bytes=8 * count * basis.size**2,
        keys=rows.n_folds > 0,
    )


def of_training_rows(by_folds: Any, held_out: int) -> Any:
    """Summed anew, since the total less one fold would not leave an absent level at exactly 0."""
    return sum(part for fold, part in enumerate(by_folds) if fold != held_out)


@dataclass(frozen=True, eq=False, kw_only=True)
class SummedRows(Rows):
    """Each fold's sums at one `centre`, a constant near y."""

    centre: Floats
    losses: Floats
    gradients: Floats
    grams: Sequence[Floats]

    @classmethod
    def of(cls, rows: Rows, data: Dataset, sample: Block) -> SummedRows:
        survey = data.survey_summary
        if isinstance(survey, FoldSurveySums) and (found := survey.summed(rows, data, sample)):
            return found
        centre = np.zeros(rows.size)
        centre[0] = typical_response(sample) if data.schema.intercept else 0.0
        sums = sum_by_fold(rows, centre)
        return cls(
            **vars(rows),
            centre=centre,
            losses=np.array([each.loss for each in sums]),
            gradients=np.array([each.gradient[0] for each in sums]),
            grams=[np.ascontiguousarray(each.hessian()) for each in sums],
        )

    def evaluate(self, trials: Sequence[Trial]) -> list[Point]:
        points = []
        for (coef, fold), gram in zip(trials, self.hessians(trials), strict=True):
            loss, gradient = (
                of_training_rows(each, fold) for each in (self.losses, self.gradients)
            )
            change = gram @ (step := coef - self.centre)
            points.append(Point(coef, loss + step @ (gradient + change / 2), gradient + change))
        return points

    def hessians(self, trials: Sequence[Trial]) -> list[Floats]:
        for _, fold in trials:
            if fold not in self._training_grams:
                is_whole = fold == NO_FOLD and len(self.grams) == 1
                gram = self.grams[0] if is_whole else of_training_rows(self.grams, fold)
                self._training_grams[fold] = gram
        return [self._training_grams[fold] for _, fold in trials]

    def held_out_losses(self, paths: Sequence[csr_array]) -> Floats:
        losses = []
        for fold, path in enumerate(paths):
            steps = path.toarray() - self.centre
            slopes = self.gradients[fold] + steps @ self.grams[fold] / 2
            losses.append(self.losses[fold] + np.einsum("ij,ij->i", steps, slopes))
        return np.maximum(losses, 0.0)

    @cached_property
    def _training_grams(self) -> dict[int, Floats]:
        return {}


@dataclass(eq=False)
class FoldSurveySums:
    """The `RunSummary` that takes those sums while lazy rows are surveyed."""

    empty: SurveySums  # gives every fold its shift and its centre
    random_folds: RandomFolds | None = None
    folds: dict[Any, SurveySums] = field(default_factory=dict)  # by label
    is_complete: bool = True

    sample_rows = SurveySums.sample_rows

    def prepare(self, run: Run) -> None:
        is_first, schema = not hasattr(self.empty, "basis"), run.schema
        if is_first and not schema.intercept:
            self.empty.shift = np.zeros(len(schema.dense_names))
        self.empty.prepare(replace(run, schema=replace(schema, intercept=True)))
        self.is_complete = self.empty.is_complete and self.empty.degree == 1
        if self.is_complete and not schema.intercept:
            self.empty.coef[:] = 0.0

    def add(self, run: Run) -> None:
        design, key = run.schema.design, run.schema.key_labels.get("fold")
        labels = key[0].values.tolist() if key else []
        labels = list(range(self.random_folds.count)) if self.random_folds else labels
        basis = replace(self.empty.basis, n_sparse=design.n_sparse)
        self.is_complete = len(labels) * basis.size**2 <= _MOST_ENTRIES
        if not self.is_complete:
            return
        centre = np.append(self.empty.coef[0, 0], np.zeros(basis.size - 1))
        with self.empty.engine(run) as engine:
            sums = sum_by_fold(Rows(engine, run.source, basis, LINEAR, 1, len(labels)), centre)
        for label, total in zip(labels or [0], sums, strict=True):
            self._of(label).add_sums(design, total)

    def merge(self, other: FoldSurveySums) -> None:
        self.is_complete &= other.is_complete
        for label, sums in other.folds.items() if self.is_complete else ():
            self._of(label).merge(sums)

    def summed(self, rows: Rows, data: Dataset, sample: Block) -> SummedRows | None:
        """None if the first rows were so unlike the rest that the sums have lost digits."""
        labels = list(range(max(rows.n_folds, 1)))
        if rows.n_folds and not self.random_folds:
            labels = data.key_labels["fold"][0].values.tolist()
        parts, empty = [self._of(label) for label in labels], self.empty
        if not all(part.is_complete for part in parts):
            return None
        basis = replace(rows.basis, shift=empty.basis.shift)
        design, centre = data.schema.design, np.append(empty.coef[0, 0], np.zeros(basis.size - 1))
        if data.schema.intercept:
            whole = copy.deepcopy(empty)
            for part in parts:
                whole.merge(part)
            if not (whole.is_complete and whole.is_near(rows.basis, sample) and whole.is_near_y()):
                return None
        return SummedRows(
            **vars(replace(rows, basis=basis)),
            centre=centre,
            losses=np.array([part.loss for part in parts]),
            gradients=np.array([part.to_fit(part.gradient[0], design, basis) for part in parts]),
            grams=[np.ascontiguousarray(part.hessian_of_fit(design, basis)) for part in parts],
        )

    def _of(self, label: Any) -> SurveySums:
        if label not in self.folds:
            self.folds[label] = copy.deepcopy(self.empty)
        return self.folds[label]
