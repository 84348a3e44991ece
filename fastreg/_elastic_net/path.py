"""Fit all the rows, and the rows outside each fold, at each of some descending alphas."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from fastreg._data import Basis, Block, Dataset, Layout, counted_sample
from fastreg._elastic_net.free_terms import FreeTerms
from fastreg._elastic_net.moments import Moments, outcomes_by_fold
from fastreg._elastic_net.penalty import ElasticNet
from fastreg._elastic_net.rows import MOST_GRAM_TERMS, NO_FOLD, Rows, Trial
from fastreg._elastic_net.screening import ROUGH_TOLERANCE, ScreeningSolver
from fastreg._elastic_net.sums import SummedRows, of_training_rows
from fastreg._elastic_net.training import (
    GramSolver,
    LeastSquaresSolver,
    Solution,
    Solver,
    TrainingSet,
)
from fastreg._engine import Engine
from fastreg._families import Family
from fastreg._memory import check_memory
from fastreg._parameters import check_matrix_size, checked_raw_basis
from fastreg._solvers.conditioning import check_underflow
from fastreg._solvers.glm import null_model, null_start
from fastreg._solvers.least_squares import typical_response
from fastreg._solvers.objective import Objective
from fastreg._typing import Floats, Mask

_FEW_TERMS = 256  # a Gram matrix of so many is cheap, however few the rows
_FEW_ROWS, _STEP_RATIO, _MOST_STEPS = 5, 2.5, 50  # for `Fitter._approach`
_FOLD_TOLERANCE = 100  # times the fit's: a fold's coefficients give only a deviance
_CANCELLED = 1e-7  # a smaller share of a sum of squares is summed again from the rows
_MATRICES_PER_FOLD, _VECTORS_PER_FOLD = 5, 12


@dataclass(frozen=True, eq=False)
class Settings:
    l1_ratio: float
    standardize: bool
    factors: Floats  # of the basis's terms but the intercept
    max_iter: int
    tol: float


@dataclass(frozen=True, eq=False)
class Path:
    """One training set's solutions."""

    coefs: sparse.csr_array  # a row for each alpha
    losses: Floats
    n_iter: list[int]
    converged: Mask


def shifted_basis(data: Dataset, layout: Layout, sample: Block) -> Basis:
    """A shift would mix the coefficients of polynomial terms, and it needs an intercept."""
    basis = replace(checked_raw_basis(data, layout), intercept=True)
    if basis.degree == 1 and data.schema.intercept:
        return replace(basis, shift=Basis.around(sample, intercept=True).shift)
    return basis


class Fitter:
    """The training sets at the fit of their free terms, from which `follow` goes on."""

    _largest_scale = math.inf

    def __init__(
        self,
        engine: Engine,
        data: Dataset,
        layout: Layout,
        family: Family,
        settings: Settings,
        n_folds: int = 0,
    ) -> None:
        self.data, self.layout, self._settings = data, layout, settings
        sample = counted_sample(data)
        n_outputs = max(len(data.totals.class_weights) - 1, 1)
        basis = shifted_basis(data, layout, sample)
        rows = Rows(engine, data.source, basis, family, n_outputs, n_folds)
        is_wide = _is_wide(rows)
        _check_size(rows, is_wide)
        is_summed = family.is_linear and not is_wide
        self.rows = SummedRows.of(rows, data, sample) if is_summed else rows.with_kept_folds()
        self._moments = moments = Moments.of(self.rows, is_wide)
        if not np.isfinite(moments.squares).all():
            data.refuse_non_finite()
        squares = moments.squares.sum(axis=0)
        check_underflow(squares[(squares > 0) | moments.sums.any(axis=0)])
        self._saturated = self._saturated_by_fold()

        kind = LeastSquaresSolver if is_summed else GramSolver
        self._solver: Solver = kind(self.rows, settings.max_iter)
        if is_wide:
            self._solver = ScreeningSolver(self.rows, settings.max_iter, moments.n_entries)
        self._sets = self._training_sets(sample)
        self._constant = self._sets[0].point
        free = [FreeTerms(self._solver, training) for training in self._sets]
        self._solver.advance(self._sets, [math.inf])
        self.aliased, self.separated = free[0].aliased, [each.separated() for each in free]
        for training in self._sets:
            training.scale = self._scale(training.held_out, training.point.loss)

    @property
    def fold_weights(self) -> Floats:
        return self._moments.weights

    @property
    def penalty(self) -> ElasticNet:
        """Of all the rows, at α = 1."""
        return self._sets[0].penalty

    def largest_alpha(self) -> float:
        """The least at which every penalised coefficient is zero. 0 for a ridge."""
        whole, l1 = self._sets[0], self.penalty.l1
        return float((np.abs(whole.point.gradient[l1 > 0]) / l1[l1 > 0]).max(initial=0))

    def ridge_alphas(self) -> Floats:
        """For each term with a ridge, the α at which that equals the loss's curvature."""
        whole, (mean_squares, deviations) = self._sets[0], self._moments.spread(NO_FOLD)
        l1, l2 = whole.penalty.l1[: len(deviations)], whole.penalty.l2[: len(deviations)]
        if not (has_ridge := (l2 > 0) & np.isfinite(l1)).any():
            return np.empty(0)
        used = np.union1d(np.flatnonzero(whole.point.coef) % len(deviations), [0])
        squares = deviations**2 if self.data.schema.intercept else mean_squares
        return np.asarray(
            self._solver.hessian(whole, used)[0, 0] * squares[has_ridge] / l2[has_ridge]
        )

    @property
    def is_y_constant(self) -> bool:
        """Whether the free terms leave no deviance but rounding."""
        loss, saturated = self._sets[0].point.loss, self._saturated.sum()
        if self.rows.family.is_linear:
            return not self._constant.loss
        rounding = (
            1e-13 * abs(saturated) + 1e-28 * null_model(self.rows.family, self.data.totals)[1]
        )
        return bool(loss + saturated <= rounding)

    def follow(self, alphas: Sequence[float]) -> list[Path]:
        """That of all the rows, and then each fold's."""
        stride, reached = self._solver.stride(len(self._sets)), [self.largest_alpha(), *alphas]
        paths: list[list[_Kept]] = [[] for _ in self._sets]
        for start, above in zip(range(0, len(alphas), stride), reached[::stride], strict=False):
            self._approach(above, alphas[start])
            found = self._solver.advance(self._sets, alphas[start : start + stride])
            for path, solutions in zip(paths, found, strict=True):
                path += map(_Kept.of, solutions)
        return [_stacked(path, self.rows.size) for path in paths]

    def held_out_deviances(self, paths: Sequence[Path]) -> Floats:
        """Each fold's mean, at each alpha."""
        losses = self.rows.held_out_losses([path.coefs for path in paths])
        if isinstance(self.rows, SummedRows) and (_CANCELLED * self.rows.losses > losses.T).any():
            losses = Rows.held_out_losses(self.rows, [path.coefs for path in paths])
        losses = np.where(np.isnan(losses), np.inf, losses)  # a mean has left its range
        return np.maximum(2 * (losses + self._saturated[:, None]), 0) / self.fold_weights[:, None]

    def effective_size(self, coef: Floats, alpha: float) -> float:
        """The degrees of freedom: the non-zero coefficients, less the ridge's shrinkage."""
        whole, terms = self._sets[0], np.flatnonzero(coef)
        ridge = alpha * whole.penalty.l2[terms]
        if not ridge.any() or len(terms) > MOST_GRAM_TERMS:
            return len(terms)
        whole = replace(whole, point=whole.point._replace(coef=coef))
        gram = self._solver.hessian(whole, np.union1d(terms, [0]))[-len(terms) :, -len(terms) :]
        return float(np.linalg.solve(gram + np.diag(ridge), gram).trace())

    def sums_of_squares(self, coef: Floats) -> tuple[float, float]:
        """Of least squares: the residuals', and y's about its mean, or about 0 without one."""
        _, loss, gradient = self._constant
        explained = gradient[0] ** 2 / self.fold_weights.sum() if self.data.schema.intercept else 0
        trials, tss = [Trial(coef, NO_FOLD)], max(2 * loss - explained, 0.0)
        rss = 2 * self.rows.evaluate(trials)[0].loss
        if rss < _CANCELLED * tss:
            rss = 2 * Rows.evaluate(self.rows, trials)[0].loss
        return float(rss), float(tss)

    def _approach(self, reached: float, alpha: float) -> None:
        """With few rows for each term, a far start would make far too many coefficients move."""
        has_few_rows = self.data.totals.n_rows <= _FEW_ROWS * min(self.rows.size, MOST_GRAM_TERMS)
        if not (self._settings.l1_ratio and has_few_rows):
            return
        if (n_steps := int(math.log(max(reached / alpha, 1), _STEP_RATIO))) < 1:
            return
        tolerances = [training.tol for training in self._sets]
        for training in self._sets:
            training.tol = max(training.tol, ROUGH_TOLERANCE)
        for between in np.geomspace(reached, alpha, min(n_steps, _MOST_STEPS) + 2)[1:-1]:
            self._solver.advance(self._sets, [between])
        for training, tol in zip(self._sets, tolerances, strict=True):
            training.tol = tol

    def _saturated_by_fold(self) -> Floats:
        data, weights = self.data, self.fold_weights
        if not self.rows.n_folds:
            return np.array([data.totals.saturated])
        if not weights.all():
            raise ValueError("A fold has no row of positive weight. Lower cv, or pass `fold`.")
        if self.rows.family.is_linear:
            return np.zeros(len(weights))
        classes = data.schema.classes
        saturated, outcomes = outcomes_by_fold(self.rows, 0 if classes is None else len(classes))
        if len(rare := np.flatnonzero(np.count_nonzero(outcomes, axis=0) < 2)):
            kinds = ["y above 0", "a failure"] if classes is None else classes.tolist()
            kind = kinds[rare[0]] if classes is None else f"the class {kinds[rare[0]]!r}"
            raise ValueError(
                f"Every row with {kind} lies in one fold, so the other folds cannot predict it. "
                "Such rows are too few for these folds: merge or drop a rare class, or pass `fold`."
            )
        return saturated

    def _penalty(self, held_out: int, l1_ratio: float) -> ElasticNet:
        settings, intercept = self._settings, self.data.schema.intercept
        mean_squares, deviations = self._moments.spread(held_out)
        held = (deviations if intercept else mean_squares) == 0
        held[0] = not intercept
        scales = deviations if settings.standardize else np.ones(len(held))
        share = of_training_rows(self.fold_weights, held_out) / self.fold_weights.sum()
        by_term = np.append(0.0, share * settings.factors), scales, held
        return ElasticNet.of(l1_ratio, *(np.tile(each, self.rows.n_outputs) for each in by_term))

    def _scale(self, held_out: int, loss: float) -> float:
        deviance = 2 * (loss + of_training_rows(self._saturated, held_out))
        return min(math.sqrt(max(deviance, 0.0) + 1e-12 * abs(loss)), self._largest_scale)

    def _training_sets(self, sample: Block) -> list[TrainingSet]:
        rows, data, settings = self.rows, self.data, self._settings
        start, constant = np.zeros((2, rows.n_outputs, rows.basis.size))
        if rows.family.is_linear:
            constant[:, 0] = typical_response(sample)
        else:
            objective = Objective(rows.engine, rows.source, Basis(True, np.empty(0)), rows.family)
            constant[:, 0] = null_start(objective, data, null_model(rows.family, data.totals)[0])
        if data.schema.intercept:
            start = constant
        elif not data.schema.has_offset and not rows.family.can_fit(_mean_at_zero(rows.family)):
            raise ValueError(
                f"Under the {rows.family.link.name} link, coefficients of zero give no valid mean, "
                "so this penalty needs an intercept. Keep it, or use the default link."
            )
        elif not rows.family.is_linear:  # the deviance at zero can be of any size
            (point,) = rows.evaluate([Trial(constant.ravel(), NO_FOLD)])
            self._largest_scale = self._scale(NO_FOLD, point.loss)
        folds = [NO_FOLD, *range(rows.n_folds)]
        with np.errstate(all="ignore"):
            points = rows.evaluate([Trial(start.ravel(), fold) for fold in folds])
        if not (math.isfinite(points[0].loss) and np.isfinite(points[0].gradient).all()):
            if data.schema.has_offset and not rows.family.is_linear:
                data.source.search_non_finite()
                raise ValueError(
                    "With offset alone, some rows' means overflow or leave their range. It is "
                    "added to the linear predictor: under a log link, pass a logarithm."
                )
            data.refuse_non_finite()
        return [
            TrainingSet(
                fold,
                self._penalty(fold, settings.l1_ratio),
                point,
                self._scale(fold, point.loss),
                settings.tol * (1 if fold == NO_FOLD else _FOLD_TOLERANCE),
            )
            for fold, point in zip(folds, points, strict=True)
        ]


def _mean_at_zero(family: Family) -> float:
    with np.errstate(divide="ignore"):
        return float(family.link.mean(np.zeros((1, 1))).flat[0])


def _is_wide(rows: Rows) -> bool:
    """Polynomial terms are made by the kernels, so they cannot be screened."""
    if rows.size <= _FEW_TERMS or rows.basis.degree > 1:
        return False
    return rows.size > min(MOST_GRAM_TERMS, rows.source.n_rows)


def _check_size(rows: Rows, is_wide: bool) -> None:
    if not is_wide:
        check_matrix_size(rows.size)
    each = _VECTORS_PER_FOLD * rows.size if is_wide else _MATRICES_PER_FOLD * rows.size**2
    what = f"{rows.size:,} coefficients in {max(rows.n_folds, 1):,} fold(s)"
    check_memory(what, 8 * each * (rows.n_folds + 1), "Use fewer folds, or fewer columns.")


@dataclass(frozen=True)
class _Kept:
    """A solution without its zeros or its gradient."""

    positions: np.ndarray
    values: Floats
    loss: float
    n_iter: int
    converged: bool

    @classmethod
    def of(cls, solution: Solution) -> _Kept:
        (coef, loss, _), positions = solution.point, np.flatnonzero(solution.point.coef)
        return cls(positions, coef[positions], loss, solution.n_iter, solution.converged)


def _stacked(path: Sequence[_Kept], size: int) -> Path:
    starts = np.cumsum([0, *(len(each.values) for each in path)])
    values = np.concatenate([each.values for each in path])
    positions = np.concatenate([each.positions for each in path])
    return Path(
        sparse.csr_array((values, positions, starts), shape=(len(path), size)),
        np.array([each.loss for each in path]),
        [each.n_iter for each in path],
        np.array([each.converged for each in path]),
    )
