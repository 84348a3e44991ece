"""Minimise a quadratic plus an elastic net.

Coordinate descent finds the non-zero coefficients and their signs, but on correlated terms it is
slow to settle their values. Given the signs, those solve a linear system.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack
from scipy.sparse import csc_array
from scipy.sparse.linalg import LinearOperator, cg

from fastreg._elastic_net.penalty import ElasticNet
from fastreg._engine import Engine
from fastreg._kernels.paths import Coordinates, SparseColumns
from fastreg._solvers.cholesky import JITTER, cholesky
from fastreg._typing import Floats, Integers, Mask

_MOST_ROUNDS, _MOST_SYSTEMS, _SINGLE_DROPS = 100, 12, 20
_ROUNDING = 1e-15  # of a gradient, relative to the terms that it sums
_MOST_CG_STEPS, _CG_TOLERANCE = 1000, 1e-3


@dataclass(frozen=True, eq=False)
class GramCurvature:
    """A Hessian that is held as a matrix."""

    engine: Engine
    hessian: Floats

    forcing = 0.0  # the share of the optimality conditions' violation that a solution may keep
    most_dropped = 200  # coefficients, one for each linear system, before descent resumes

    @cached_property
    def diagonal(self) -> Floats:
        return self.hessian.diagonal().copy()

    def times(self, vector: Floats) -> Floats:
        return self.hessian @ vector

    def descend(self, state: Coordinates, tol: float) -> bool:
        """For about as long as a linear system takes."""
        n_sweeps = 30 + len(state.coef) // 8 if self.engine.backend == "numba" else 2
        return self.engine.path_kernels.descend_gram(state, self.hessian, tol, n_sweeps)

    def solve(self, used: Integers, ridge: Floats, vector: Floats) -> Floats:
        """If the system is singular the result is huge, and so takes a coefficient to zero."""
        matrix = self.hessian.take(used, axis=0).take(used, axis=1)
        matrix.flat[:: len(used) + 1] += ridge
        return np.asarray(lapack.dpotrs(cholesky(matrix, jitter=JITTER), vector)[0])

    def updated(self, step: Floats, change: Floats) -> GramCurvature:
        """By BFGS, from the change in the gradient along a step."""
        image = self.times(step)
        predicted, found = float(step @ image), float(step @ change)
        if not 0 < predicted / 100 < found:
            return self
        factors = np.array([change / math.sqrt(found), image / math.sqrt(predicted)])
        return GramCurvature(self.engine, self.hessian + (factors.T * [1, -1]) @ factors)


@dataclass(frozen=True, eq=False)
class ColumnCurvature:
    """Xᵀ W X for more terms than a matrix allows. W is (n_outputs, n_outputs, n_rows)."""

    engine: Engine
    columns: csc_array
    weights: Floats

    forcing, most_dropped = 0.02, 1

    @cached_property
    def diagonal(self) -> Floats:
        columns = self.columns
        squares = csc_array((columns.data**2, columns.indices, columns.indptr), columns.shape)
        return np.asarray((squares.T @ self.weights.diagonal()).T.ravel())

    def times(self, vector: Floats) -> Floats:
        eta = self.columns @ vector.reshape(len(self.weights), -1).T
        return np.asarray((self.columns.T @ np.einsum("abi,ib->ia", self.weights, eta)).T.ravel())

    def descend(self, state: Coordinates, tol: float) -> bool:
        matrix, n_sweeps = self.columns, 25 if self.engine.backend == "numba" else 2
        starts, rows = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False)
        columns = SparseColumns(starts, rows, matrix.data)
        return self.engine.path_kernels.descend_columns(state, columns, self.weights, tol, n_sweeps)

    def solve(self, used: Integers, ridge: Floats, vector: Floats) -> Floats:
        """By conjugate gradients, on the system scaled to a unit diagonal."""
        whole, scale = np.zeros(len(self.diagonal)), (self.diagonal[used] + ridge) ** -0.5

        def times(scaled: Floats) -> Floats:
            whole[used] = scale * scaled
            return np.asarray(scale * (self.times(whole)[used] + ridge * whole[used]))

        matrix = LinearOperator((len(used),) * 2, times, dtype=np.float64)
        tol = _CG_TOLERANCE * np.linalg.norm(scale * vector)
        solution, _ = cg(matrix, scale * vector, atol=tol, maxiter=_MOST_CG_STEPS)
        return np.asarray(scale * solution)

    def updated(self, step: Floats, change: Floats) -> ColumnCurvature:
        return self


Curvature = GramCurvature | ColumnCurvature


def minimise(
    curvature: Curvature, start: Floats, gradient: Floats, penalty: ElasticNet, tol: float
) -> tuple[Floats, bool]:
    """The minimum of gᵀd + ½ dᵀHd + penalty(start + d), and whether it was reached.

    No optimality condition then fails by more than `tol` √Hⱼⱼ, or than the `forcing` allows.
    """
    coef, slope, diagonal = start.copy(), gradient, curvature.diagonal
    if curvature.forcing:
        relative = penalty.violations(coef, slope) / np.sqrt(np.where(diagonal > 0, diagonal, 1))
        tol = max(tol, curvature.forcing * relative.max())
    for _ in range(_MOST_ROUNDS):
        state = Coordinates(coef, slope.copy(), diagonal, penalty.l1, penalty.l2)
        if curvature.descend(state, tol):
            return coef, True
        for n_dropped in range(curvature.most_dropped):
            model = _Model(curvature, coef, gradient + curvature.times(coef - start), penalty)
            coef, has_signs = model.improved(at_once=n_dropped % _SINGLE_DROPS == 0)
            if has_signs:
                break
        slope = gradient + curvature.times(coef - start)
        tol = max(tol, _ROUNDING * math.sqrt(diagonal @ (coef**2 + start**2)))
    return coef, False


@dataclass(frozen=True, eq=False)
class _Model:
    """The objective near `coef`. It is quadratic as long as no coefficient changes its sign."""

    curvature: Curvature
    coef: Floats
    slope: Floats
    penalty: ElasticNet

    def at(self, coef: Floats) -> float:
        step = coef - self.coef
        return float(step @ (self.slope + self.curvature.times(step) / 2)) + self.penalty.at(coef)

    def improved(self, at_once: bool) -> tuple[Floats, bool]:
        """A lower point with no new signs, and whether it is the least with its zeros."""
        target = self._minimum(self.coef)
        if not (crosses := self._crossing(target)).any():
            return target, True
        # The objective falls as far as the first zero.
        zero_at = np.full(len(target), np.inf)
        zero_at[crosses] = self.coef[crosses] / (self.coef - target)[crosses]
        first = zero_at.min()
        safe = np.where(zero_at <= first, 0.0, self.coef + first * (target - self.coef))
        # It usually falls further if all that would cross are dropped at once.
        for _ in range(_MOST_SYSTEMS * at_once):
            target = self._minimum(np.where(crosses | (target == 0), 0.0, self.coef))
            if not (crosses := self._crossing(target)).any():
                return (target, True) if self.at(target) < self.at(safe) else (safe, False)
        return safe, False

    def _crossing(self, coef: Floats) -> Mask:
        return np.asarray(
            (np.sign(coef) == -np.sign(self.coef)) & (coef != 0) & (self.penalty.l1 > 0)
        )

    def _minimum(self, start: Floats) -> Floats:
        """With the zeros of `start`, as if the others kept their signs."""
        used = np.flatnonzero((start != 0) & (self.curvature.diagonal > 0))
        if not len(used):
            return start
        slope = self.slope
        if start is not self.coef:
            slope = slope + self.curvature.times(start - self.coef)
        own, values, result = self.penalty.take(used), start[used], start.copy()
        pull = slope[used] + np.copysign(own.l1, values) + own.l2 * values
        result[used] -= self.curvature.solve(used, own.l2, pull)
        return result
