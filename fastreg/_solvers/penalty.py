"""A quadratic added to a loss: a ridge penalty, a Gaussian prior, or the rows already seen."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from fastreg._data import Basis, entries_of
from fastreg._typing import Floats


@dataclass(frozen=True, eq=False)
class Penalty:
    """½ ‖A (θ − centre) − target‖² + ½ Σⱼ dⱼ (θⱼ − centreⱼ)², for each output's θ.

    It is kept as the rows A, not as AᵀA, so that it can be rotated without losing digits.
    With a `recoding` C, the sum is over the entries of (I + C)(θ − centre): the raw coefficients.
    """

    rows: Floats  # A, over the leading terms: at least the dense ones
    diagonal: Floats  # d
    centre: Floats
    target: Floats | float = 0.0
    recoding: sparse.csr_array | None = None

    @classmethod
    def ridge(cls, basis: Basis, alpha: float) -> Penalty:
        """α/2 ‖coef‖² on the raw coefficients, the intercept aside. `basis` is not rotated."""
        diagonal, rows = np.full(basis.size, float(alpha)), np.empty((0, basis.n_dense))
        diagonal[: basis.intercept] = 0.0
        # Shifting linear terms leaves their slopes as they are, so those need no matrix.
        if basis.recoding is not None or (basis.degree > 1 and basis.shift.any()):
            rows = np.sqrt(alpha) * basis.dense_to_raw()[basis.intercept :]
            diagonal[: basis.n_dense] = 0.0
        return cls(rows, diagonal, np.zeros(basis.size), recoding=recoding_of(basis))

    def rotated(self, basis: Basis) -> Penalty:
        """The same function, of the working coefficients of a rotated basis."""
        if basis.rotation is None:
            return self
        rows, diagonal, n_dense = self.rows, self.diagonal.copy(), basis.n_dense
        if diagonal[:n_dense].any():  # it does not stay diagonal, so it becomes rows
            roots = np.sqrt(diagonal[:n_dense, None]) * np.eye(n_dense, rows.shape[1])
            rows, diagonal[:n_dense] = np.vstack([rows, roots]), 0.0
        rows, centre = basis.rotate_rows(rows), basis.rotate(self.centre)
        return replace(self, rows=rows, diagonal=diagonal, centre=centre)

    def scaled(self, share: float) -> Penalty:
        root = np.sqrt(share)
        return replace(
            self, rows=root * self.rows, diagonal=share * self.diagonal, target=root * self.target
        )

    def at(self, coef: Floats) -> tuple[float, Floats]:
        """The value and the gradient, at `coef` of shape (n_outputs, n_terms)."""
        distance, width = coef - self.centre, self.rows.shape[1]
        image = distance[:, :width] @ self.rows.T - self.target
        if self.recoding is not None:
            distance = distance + distance @ self.recoding.T
        gradient = self.diagonal * distance
        value = (np.vdot(image, image) + np.vdot(gradient, distance)) / 2
        if self.recoding is not None:
            gradient += gradient @ self.recoding
        gradient[:, :width] += image @ self.rows
        return float(value), gradient

    def add_hessian(self, hessian: Floats) -> None:
        size, width = len(self.centre), self.rows.shape[1]
        for start in range(0, len(hessian), size):
            block = hessian[start : start + size, start : start + size]
            block[:width, :width] += self._precision
            if self.recoding is None:
                np.fill_diagonal(block, block.diagonal() + self.diagonal)
            else:
                roots = self.diagonal_rows()
                rows, columns, values = entries_of(roots.T @ roots)
                block[rows, columns] += values

    def diagonal_rows(self) -> sparse.csr_array:
        """The sum over the diagonal, as more rows like those of A."""
        terms = np.arange(len(self.diagonal))
        roots = sparse.csr_array((np.sqrt(self.diagonal), (terms, terms)))
        return roots if self.recoding is None else roots + roots @ self.recoding

    @cached_property
    def _precision(self) -> Floats:
        return self.rows.T @ self.rows


def recoding_of(basis: Basis) -> sparse.csr_array | None:
    """A penalty's `recoding`. Its rows for sparse terms hold no dense one, so it is not rotated."""
    recoding = basis.recoding
    return recoding.matrix if recoding is not None and recoding.penalised else None
