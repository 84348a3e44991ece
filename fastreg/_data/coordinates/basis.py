"""The working coordinates in which kernels and solvers see the predictors."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from fastreg._data.block import Block, counted
from fastreg._data.coordinates.powers import binomial_expansion, monomials
from fastreg._data.coordinates.recoding import Recoding
from fastreg._typing import Floats, Integers


@dataclass(frozen=True, eq=False)
class Basis:
    """Maps a row to its terms: [1, monomials of (x − shift)] R⁻¹, then the sparse columns.

    The shift and the rotation R change the coordinates, never the model: they keep the normal
    equations well conditioned, and `to_raw` undoes both. So there is a shift only beside an
    intercept, and R is upper triangular: a term is mixed with earlier terms alone.
    A basis with an empty `shift` reads no columns: it is the intercept alone.

    A `recoding` comes before all that. It does the shift's work for terms with levels, and for
    dense terms without an intercept.
    """

    intercept: bool
    shift: Floats
    degree: int = 1
    n_sparse: int = 0
    rotation: Floats | None = None
    recoding: Recoding | None = None

    @classmethod
    def around(cls, sample: Block, *, intercept: bool, degree: int = 1) -> Basis:
        """Shift each column by its median in `sample`.

        A median is one of the values, so integers stay exact and a constant column becomes zero.
        """
        rows = counted(sample).dense.to_array()
        shift = np.zeros(rows.shape[1])
        if intercept and len(rows):
            shift[:] = np.sort(rows, axis=0)[len(rows) // 2]
        return cls(intercept, shift, degree, sample.sparse.n_columns if sample.sparse else 0)

    @cached_property
    def n_dense(self) -> int:
        """The number of dense terms, the intercept included."""
        return self.intercept + math.comb(len(self.shift) + self.degree, self.degree) - 1

    @property
    def size(self) -> int:
        return self.n_dense + self.n_sparse

    @cached_property
    def products(self) -> Integers:
        """For each term above degree 1, the positions of the two earlier terms it multiplies."""
        if self.degree == 1:
            return np.empty((0, 2), dtype=np.int64)
        terms = monomials(len(self.shift), self.degree)
        position = {factors: index for index, factors in enumerate(terms, self.intercept)}
        pairs = [(position[term[:-1]], position[term[-1:]]) for term in terms[len(self.shift) :]]
        return np.array(pairs, dtype=np.int64).reshape(-1, 2)

    @property
    def n_mixed(self) -> int:
        """The number of leading terms whose raw and working coefficients may differ."""
        return self.n_dense if self.recoding is None else self.size

    def recode(self, block: Block) -> Block:
        """The rows as a kernel's loader takes them."""
        return block if self.recoding is None else self.recoding.apply(block, self.intercept)

    def to_raw(self, coef: Floats) -> Floats:
        """Coefficients of the raw terms, along the first axis, from `n_mixed` or more working."""
        unrotated = self.unrotate(coef)
        if self.recoding is None:
            return self._unshift(unrotated, self.shift)
        added = self.recoding.matrix @ unrotated
        added += self._unshift(unrotated, self.shift)
        return np.asarray(added)

    def dense_to_raw(self) -> Floats:
        """The dense terms' rows of `to_raw` as a matrix, for a basis that is not rotated."""
        rows = np.zeros((self.n_dense, self.n_mixed))
        rows[:, : self.n_dense] = self._unshift(np.eye(self.n_dense), self.shift)
        if self.recoding is not None:
            rows += self.recoding.matrix[: self.n_dense].toarray()
        return rows

    def covariance_to_raw(self, covariance: Floats) -> Floats:
        """The raw coefficients' covariance, from that of one or more outputs' working ones."""
        result = covariance.copy()
        for side in (result, result.T):
            for start in range(0, len(result), self.size):
                mixed = side[start : start + self.n_mixed]
                mixed[:] = self.to_raw(mixed)
        return result

    def variances_to_raw(self, covariance: Floats) -> Floats:
        """The diagonal of `covariance_to_raw`, from the mixed terms' part alone."""
        result = covariance.diagonal().copy()
        for start in range(0, len(result), self.size):
            mixed = slice(start, start + self.n_mixed)
            result[mixed] = self.to_raw(self.to_raw(covariance[mixed, mixed]).T).diagonal()
        return result

    def from_raw(self, coef: Floats) -> Floats:
        """The inverse of `to_raw`."""
        coef = np.array(coef, dtype=np.float64)
        if self.recoding is not None:
            coef = self.recoding.from_raw(coef)
        return self.rotate(self._unshift(coef, -self.shift))

    def rotate(self, coef: Floats) -> Floats:
        """Working coefficients, along the first axis, from those of the unrotated terms."""
        result = np.array(coef, dtype=np.float64)
        if self.rotation is not None:
            result[: self.n_dense] = self.rotation @ result[: self.n_dense]
        return result

    def unrotate(self, coef: Floats) -> Floats:
        """The inverse of `rotate`."""
        result = np.array(coef, dtype=np.float64)
        if self.rotation is not None:
            dense = result[: self.n_dense]
            dense[:] = solve_triangular(self.rotation, dense, check_finite=False)
        return result

    def rotate_rows(self, rows: Floats) -> Floats:
        """Rows of working terms, or a gradient, from the unrotated ones."""
        if self.rotation is None:
            return rows
        result = np.array(rows, dtype=np.float64)
        dense = result[..., : self.n_dense].T
        dense[:] = solve_triangular(self.rotation, dense, trans="T", check_finite=False)
        return result

    def _unshift(self, coef: Floats, shift: Floats) -> Floats:
        if not self.intercept:
            return coef
        if self.degree == 1:
            coef[0] -= shift @ coef[1 : self.n_dense]
        else:
            coef[: self.n_dense] = binomial_expansion(shift, self.degree) @ coef[: self.n_dense]
        return coef
