"""A preconditioner for many sparse terms or several classes, in memory that follows the terms.

It keeps each term's curvature for each class, the correlations of few dense terms, and how each
sparse term overlaps the intercept, or a level's slope its indicator. Without those overlaps,
frequent words triple the iterations, and slopes far from zero seem converged when they are not.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from fastreg._data import Basis, Block, Columns, Dataset, Design
from fastreg._descent.scaling import MOST_MIXED, Scaling, TermMoments
from fastreg._engine import Engine, row_work
from fastreg._families import Family
from fastreg._kernels.summaries import Additive, Gram
from fastreg._kernels.sweeps import count_curvatures, count_outputs, solve_by_term
from fastreg._kernels.terms import tiles
from fastreg._typing import Floats, Integers

_LEAST_CURVATURE = 1e-15  # of a row; below, 1 − μ is lost in rounding
_LEAST_SHARE = 1e-3  # of a term's curvature that is left once it is centred
_LEAST_SHARE_OF_SLOPE = 1e-14


class Slopes(NamedTuple):
    """The sparse terms that are a number times a level, and those levels' indicators."""

    columns: Integers = np.empty(0, dtype=np.intp)
    indicators: Integers = np.empty(0, dtype=np.intp)

    @classmethod
    def among(cls, design: Design, used: Integers) -> Slopes:
        """By their places among the `used` sparse columns."""
        if (indicators := design.indicators()) is None:
            return cls()
        places = np.full(len(indicators) + 1, -1)
        places[used] = np.arange(len(used))
        found = places[indicators[used]]
        return cls(np.flatnonzero(found >= 0), found[found >= 0])


@dataclass(eq=False)
class _Sums(Additive):
    """Over the rows, of their curvatures h for each class, or of the mean h̄ of those."""

    total: Floats  # Σ h
    dense: Gram  # Σ h̄ x xᵀ, if the dense terms are few
    dense_squares: Floats  # otherwise Σ h̄ x²
    squares: Gram  # Σ h x², for the sparse terms
    overlap: Gram  # Σ h̄ x, likewise


@dataclass(frozen=True, eq=False)
class Curvature:
    """An approximate Hessian. Its dense terms are those of `scaling`; its sparse ones, centred."""

    scaling: Scaling
    means: Floats  # of the sparse terms, weighted by curvature; zero without an intercept
    slopes: Slopes
    slope_means: Floats  # of those terms, within their levels
    penalty: Floats  # for each term
    by_class: Floats  # (n_curvatures, n_terms)
    total: Floats  # the rows' summed curvature, for each class
    sparse_sums: Floats  # the sparse part of `by_class`, before centring

    @classmethod
    def at(
        cls,
        engine: Engine,
        data: Dataset,
        basis: Basis,
        family: Family,
        coef: Floats,
        alpha: float,
        slopes: Slopes,
    ) -> Curvature:
        """One pass."""
        coef, n_rows = coef.reshape(-1, basis.size), data.source.n_rows
        recoding, sums = basis.recoding, _sum(engine, data, basis, family, coef)
        basis, of_sparse = replace(basis, recoding=None), np.full(basis.n_sparse, alpha)
        if recoding is not None and recoding.penalised:
            # A sum over the levels has the penalty of them all, and is no level's slope.
            counts = recoding.matrix[basis.intercept :, basis.n_dense :].power(2).sum(axis=0)
            of_sparse *= 1 + counts
            slopes = Slopes(*(each[counts[slopes.columns] == 0] for each in slopes))
        gram = next(iter(sums.dense.matrices()), None)
        squares = sums.dense_squares if gram is None else gram.diagonal().copy()
        moments = TermMoments(n_rows, data.totals.weight, squares, squares, 0.0, gram)
        scaling = Scaling.of(moments, replace(basis, n_sparse=0), 1.0, alpha)
        of_penalty = scaling.penalty[: basis.n_dense]
        of_rows = (sums.total / sums.total.mean())[:, None] * (1 - of_penalty).clip(min=0)

        sparse, (overlap,) = sums.squares.moments, sums.overlap.moments
        means, pooled = basis.intercept * overlap / sums.total.mean(), sparse.mean(axis=0)
        left = np.maximum(1 - means * overlap / np.where(pooled > 0, pooled, 1), _LEAST_SHARE)
        # A slope is centred within its level, and then has no overlap with the intercept.
        within, of_level = slopes.columns, pooled[slopes.indicators] + alpha
        slope_means, means[within] = overlap[within] / np.where(of_level > 0, of_level, 1), 0.0
        explained = slope_means * overlap[within] / np.where(pooled > 0, pooled, 1)[within]
        left[within] = np.maximum(1 - explained, _LEAST_SHARE_OF_SLOPE)
        penalty = np.append(n_rows * of_penalty, of_sparse)
        by_class = np.hstack([n_rows * of_rows, left * sparse])
        return cls(scaling, means, slopes, slope_means, penalty, by_class, sums.total, sparse)

    @property
    def size(self) -> int:
        """The number of coefficients whose terms are not always zero."""
        n_terms = int(np.count_nonzero(self.penalty + self.by_class.sum(axis=0)))
        return count_outputs(len(self.by_class)) * n_terms

    def solve(self, gradient: Floats) -> Floats:
        """About H⁻¹g."""
        steps, n_dense = self._solve(gradient)[1], self.scaling.n_dense
        for step in steps if n_dense else ():
            step[:n_dense] = self.scaling.to_coef(self.scaling.padded(step[:n_dense]))
            step[0] -= self.means @ step[n_dense:]
        for step in steps[:, n_dense:]:
            np.subtract.at(
                step, self.slopes.indicators, self.slope_means * step[self.slopes.columns]
            )
        return steps.ravel()

    def gains(self, gradient: Floats) -> Floats:
        """Each coefficient's part of ½ gᵀH⁻¹g."""
        return np.asarray(np.multiply(*self._solve(gradient)).ravel() / 2)

    def _solve(self, gradient: Floats) -> tuple[Floats, Floats]:
        standard, n_dense = gradient.reshape(-1, len(self.penalty)).copy(), self.scaling.n_dense
        for sparse in standard[:, n_dense:]:
            sparse[self.slopes.columns] -= self.slope_means * sparse[self.slopes.indicators]
        for output in standard if n_dense else ():
            output[n_dense:] -= output[0] * self.means
            output[:n_dense] = self.scaling.from_gradient(output[:n_dense])[:n_dense]
        if len(standard) == 1:
            return standard, standard * self._inverse
        return standard, solve_by_term(self.penalty, self.by_class, standard)

    @cached_property
    def _inverse(self) -> Floats:
        """With one output, each solve is one product."""
        return solve_by_term(self.penalty, self.by_class, np.ones((1, 1)))


def _sum(engine: Engine, data: Dataset, basis: Basis, family: Family, coef: Floats) -> _Sums:
    n_curvatures, n_dense = count_curvatures(len(coef)), basis.n_dense
    recode, basis = basis.recode, replace(basis, recoding=None)
    bases = replace(basis, n_sparse=0), Basis(False, np.empty(0), n_sparse=basis.n_sparse)

    def start() -> _Sums:
        gram = partial(Gram.zeros, zeros=engine.kernels.zeros)
        dense = gram(int(0 < n_dense <= MOST_MIXED), 0, n_dense)
        sparse = gram(0, n_curvatures, basis.n_sparse), gram(0, 1, basis.n_sparse)
        return _Sums(np.zeros(n_curvatures), dense, np.zeros(n_dense), *sparse)

    def add(sums: _Sums, block: Block) -> None:
        block = recode(block)
        by_class = block.row_weights() * _of_rows(engine, block, basis, family, coef)
        mean, add_products = by_class.mean(axis=0, keepdims=True), engine.kernels.add_products
        sums.total += by_class.sum(axis=1)
        if len(sums.dense.lower):
            add_products(sums.dense, block, bases[0], mean, mean[:0])
        for rows, tile in tiles(block, bases[0]) if n_dense > MOST_MIXED else ():
            sums.dense_squares += mean[0, rows] @ np.square(tile.dense)
        if block.sparse and basis.n_sparse:
            part, none = block.sparse.trimmed(), Columns.of(np.empty((block.n_rows, 0)))
            add_products(sums.overlap, Block(none, part), bases[1], mean[:0], mean)
            part = replace(part, values=np.square(part.values))
            add_products(sums.squares, Block(none, part), bases[1], mean[:0], by_class)

    work, size = 3 * row_work(basis, len(coef), hessian=False), 8 * (len(coef) + 2) * basis.size
    return engine.fold(data.source, start, add, row_work=work, summary_bytes=size)


def _of_rows(engine: Engine, block: Block, basis: Basis, family: Family, coef: Floats) -> Floats:
    """The variance of each outcome. Two classes share one."""
    if family.is_linear:
        return np.ones((1, block.n_rows))
    mean = family.link.mean(engine.kernels.project(block, basis, coef)[0])
    return np.asarray(np.maximum(mean * (1 - mean), _LEAST_CURVATURE))
