"""The changes of the coefficients that leave every training row's linear predictor as it is.

A linear function of the coefficients is estimable if it is orthogonal to this null space. That is
tested on a few random vectors of the space, so the cost does not grow with its dimension. As many
random vectors of the whole space give the function's size, against which rounding is judged.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from fastreg._data import Basis, Block, Dataset, Source
from fastreg._engine import Engine, Weighting, gram, row_work
from fastreg._solvers.cholesky import Cholesky
from fastreg._solvers.least_squares import LeastSquares
from fastreg._typing import Floats, Mask

_N_PROBES = 4
_LEAST_TOLERANCE = 1e-8
_MARGIN = 10  # of the tolerance, over the training rows' largest departure
_LEAST_SCALE = 1e-6  # of an aliased column, over its origin: values are rounded at their own size
_EMPTY_SCALE = 1e-8  # of a column of zeros, whose units are unknown

Select = Callable[[Block], Any]  # the part of a block that has the terms, or None


class NullSpace(NamedTuple):
    """In working coordinates."""

    vectors: Floats  # (n_aliased, n_terms): each aliased term, less its regression on the others
    probes: Floats  # (2 · _N_PROBES, n_terms): random vectors of this space, then of all
    tolerance: float

    def moves(self, values: Floats) -> Mask:
        """Which functions are not estimable, given their values at the probes on the first axis."""
        return np.asarray(_departure(values) > self.tolerance)

    def moves_gradients(self, gradients: Floats) -> Mask:
        """The same, for gradients whose last axis holds one output's terms after another's."""
        by_output = gradients.reshape(*gradients.shape[:-1], -1, self.probes.shape[1])
        return np.asarray(self.moves(np.moveaxis(by_output @ self.probes.T, -1, 0)).any(axis=-1))

    def raw_probes(self, basis: Basis) -> Floats:
        return basis.to_raw(self.probes.T).T

    def spanned_by(self, chosen: Mask) -> NullSpace:
        """The part of the space in which only the chosen aliased terms move."""
        probes = np.vstack([_mixed(self.vectors * chosen[:, None]), self.probes[_N_PROBES:]])
        return NullSpace(self.vectors[chosen], probes, self.tolerance)


def predictors(block: Block) -> Block:
    return block


@dataclass(frozen=True, eq=False)
class RowCheck:
    """Finds the rows that break a dependency among the training rows' columns."""

    space: NullSpace
    basis: Basis
    select: Select

    @classmethod
    def of(cls, space: NullSpace, basis: Basis, select: Select = predictors) -> RowCheck:
        """The probes are all that it needs, and so all that travels to Dask's workers."""
        return cls(space._replace(vectors=space.vectors[:0]), basis, select)

    def __call__(self, engine: Engine, block: Block) -> Mask:
        if (part := self.select(block)) is None:
            return np.zeros(block.n_rows, dtype=bool)
        values = _at_probes(engine, part, self.basis, self.space.probes)
        return self.space.moves(values) & (block.row_weights() > 0)


def null_space_of_rows(
    engine: Engine, data: Dataset, basis: Basis, active: Mask, select: Select = predictors
) -> NullSpace:
    """Two passes. The Gram matrix serves, since a Hessian loses rows that are fitted perfectly."""

    def weigh(block: Block) -> Weighting:
        weights = block.row_trials()[None]
        return Weighting(weights, weights[:0])

    (squares,) = gram(engine, data.source, basis, weigh, weights=1, select=select)[0].matrices()
    regressions = Cholesky.of(squares, active).solve(squares[:, ~active])[active]
    space = spanned_space(basis, active, regressions, squares.diagonal(), data.totals.trials)
    return _tolerating(space, engine, data.source, basis, select)


def null_space_of_least_squares(
    engine: Engine, data: Dataset, fit: LeastSquares, earlier: NullSpace | None
) -> NullSpace:
    """One pass. `data` has the rows that were added since `earlier`, and the totals of all."""
    basis, factor = fit.estimate.basis, fit.estimate.factor
    upper, active, regressions = factor.upper, factor.active, fit.aliased_columns
    squares = np.empty(basis.size)
    squares[active] = factor.diagonal()
    squares[~active] = np.square(regressions).sum(axis=0)
    if upper.size:
        regressions = solve_triangular(upper, regressions, check_finite=False)
    space = spanned_space(basis, active, regressions, squares, data.totals.weight)
    if earlier is not None:
        space = space._replace(tolerance=earlier.tolerance)
    return _tolerating(space, engine, data.source, basis, predictors)


def spanned_space(
    basis: Basis, active: Mask, regressions: Floats, squares: Floats, weight: float
) -> NullSpace:
    scales, origins = np.sqrt(squares / weight), np.zeros(basis.size)
    origins[basis.intercept :][: len(basis.shift)] = np.abs(basis.shift)
    scales[~active] = np.maximum(scales, _LEAST_SCALE * origins)[~active]
    scales[scales == 0] = _EMPTY_SCALE
    vectors = np.zeros((regressions.shape[1], basis.size))
    vectors[:, active] = -regressions.T
    vectors[np.arange(len(vectors)), ~active] = 1.0
    vectors /= np.linalg.norm(vectors * scales, axis=1, keepdims=True)
    anywhere = np.random.default_rng(1).standard_normal((_N_PROBES, basis.size)) / scales
    return NullSpace(vectors, np.vstack([_mixed(vectors), anywhere]), _LEAST_TOLERANCE)


def _mixed(vectors: Floats) -> Floats:
    return np.random.default_rng(0).standard_normal((_N_PROBES, len(vectors))) @ vectors


def _tolerating(
    space: NullSpace, engine: Engine, source: Source, basis: Basis, select: Select
) -> NullSpace:
    """Widen the tolerance to the training rows, whose dependency need not be exact."""
    probes = space.probes

    def largest(block: Block) -> float:
        departures = _departure(_at_probes(engine, select(block), basis, probes))
        return float(departures.max(initial=0, where=block.is_counted()))

    work = row_work(basis, len(probes), hessian=False)
    found = max(engine.map(source, largest, row_work=work))
    return space._replace(tolerance=max(space.tolerance, _MARGIN * found))


def _at_probes(engine: Engine, block: Block, basis: Basis, probes: Floats) -> Floats:
    return engine.kernels.project(Block(block.dense, block.sparse), basis, probes)[0]


def _departure(values: Floats) -> Floats:
    """About the cosine between each function and the null space. 0 for a function of zeros."""
    along, size = np.abs(values).reshape(2, _N_PROBES, *values.shape[1:]).max(axis=1)
    with np.errstate(invalid="ignore", over="ignore"):
        return np.asarray(along / np.where(size > 0, size, 1.0))
