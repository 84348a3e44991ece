"""The working coordinates in which kernels and solvers see the predictors."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular

from fastreg._data.block import Block, Columns, SparseRows, counted
from fastreg._data.coordinates.powers import binomial_expansion, monomials
from fastreg._typing import Floats, Integers

Entries = tuple[Integers, Integers, Floats]  # of a sparse matrix: rows, columns and values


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

    @cached_property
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

    def unrotate(self, coef: Floats, trans: str = "N") -> Floats:
        """The inverse of `rotate`, or with "T" its transpose."""
        result = np.array(coef, dtype=np.float64)
        if self.rotation is not None:
            dense = result[: self.n_dense]
            dense[:] = solve_triangular(self.rotation, dense, trans, check_finite=False)
        return result

    def rotate_rows(self, rows: Floats) -> Floats:
        """Rows of working terms, or a gradient, from the unrotated ones."""
        return rows if self.rotation is None else self.unrotate(rows.T, "T").T

    def unrotated_rows(self, rows: Floats) -> Floats:
        """Linear functions of the raw coefficients, as those of the unrotated working ones."""
        result = rows.copy()
        dense = result[:, : self.n_dense]
        if self.intercept and self.degree == 1:
            dense[:, 1:] -= np.outer(dense[:, 0], self.shift)
        elif self.intercept:
            dense[:] = dense @ binomial_expansion(self.shift, self.degree)
        return result if self.recoding is None else result + rows @ self.recoding.matrix

    def _unshift(self, coef: Floats, shift: Floats) -> Floats:
        if not self.intercept:
            return coef
        if self.degree == 1:
            coef[0] -= shift @ coef[1 : self.n_dense]
        else:
            coef[: self.n_dense] = binomial_expansion(shift, self.degree) @ coef[: self.n_dense]
        return coef


def entries_of(matrix: sparse.csr_array) -> Entries:
    found = matrix.tocoo()
    kept = found.data != 0
    return found.row[kept], found.col[kept], found.data[kept]


@dataclass(frozen=True, eq=False)
class Recoding:
    """A sparse change of coordinates: some terms have a combination of the others added to them.

    Raw terms x become x + x C, so raw coefficients are θ + C θ. C is nilpotent.
    C is `combinations` with each column times its `scale`. The two are kept apart so that
    indicators cancel exactly, before they are multiplied by a large origin.
    """

    origins: Floats  # of each term; zero if it needs none
    penalised: bool  # which of the two forms in `origins.py` this is
    combinations: Entries
    scale: Floats
    without_aliased: Entries | None = None  # C for coefficients, equal to it on the fit's rows

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """C, as it applies to coefficients."""
        rows, columns, values = self.combinations
        return self._square(self.without_aliased or (rows, columns, values * self.scale[columns]))

    def from_raw(self, raw: Floats, free: Integers | slice = slice(None)) -> Floats:
        """θ along the first axis. Outside `free`, `raw` holds θ already."""
        coef = raw.copy()
        for _ in range(len(raw)):
            found = (raw - self.matrix @ coef)[free]
            if np.array_equal(found, coef[free], equal_nan=True):
                break
            coef[free] = found
        return coef

    def of_derivatives(self, intercept: bool) -> Recoding:
        """For the terms' derivatives, among which the intercept's is zero."""
        rows, columns, values = self.combinations
        return replace(self, combinations=(rows, columns, values * (rows >= intercept)))

    def apply(self, block: Block, intercept: bool) -> Block:
        assert block.sparse is not None
        n_dense = intercept + block.dense.n_columns
        combinations, levels = self._combinations, block.sparse.to_scipy()
        added = levels @ combinations[n_dense:]
        for term in np.flatnonzero(np.diff(combinations.indptr[: n_dense + 1])).tolist():
            values = (
                np.ones(block.n_rows)
                if term < intercept
                else block.dense.column(term - intercept).astype(np.float64)
            )
            column = values, np.zeros(block.n_rows, dtype=np.int32), np.arange(block.n_rows + 1)
            added += sparse.csr_array(column, shape=(block.n_rows, 1)) @ combinations[[term]]
        added.data *= self.scale[added.indices]
        if self.origins[:n_dense].any():
            dense = block.dense.to_array() + added[:, intercept:n_dense].toarray()
            block = replace(block, dense=Columns.of(dense))
        if self.origins[n_dense:].any():
            block = replace(block, sparse=SparseRows.of(levels + added[:, n_dense:]))
        return block

    @cached_property
    def _combinations(self) -> sparse.csr_array:
        return self._square(self.combinations)

    def _square(self, entries: Entries) -> sparse.csr_array:
        rows, columns, values = entries
        return sparse.csr_array((values, (rows, columns)), shape=(len(self.origins),) * 2)
