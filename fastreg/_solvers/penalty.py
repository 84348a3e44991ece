"""A quadratic added to a loss: a ridge penalty, a Gaussian prior, or the rows already seen."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fastreg._data.basis import Basis
from fastreg._typing import Floats


@dataclass(frozen=True, eq=False)
class Penalty:
    """½ ‖A (θ − centre) − target‖² + ½ Σⱼ dⱼ (θⱼ − centreⱼ)², for each output's θ.

    It is kept as the rows A, not as AᵀA, so that it can be rotated without losing digits.
    """

    rows: Floats  # A, over the leading terms: at least the dense ones
    diagonal: Floats  # d, zero for the dense terms
    centre: Floats
    target: Floats | float = 0.0

    @classmethod
    def ridge(cls, basis: Basis, alpha: float) -> Penalty:
        """α/2 ‖coef‖² on the raw coefficients, the intercept aside. `basis` is not rotated."""
        raw = basis.to_raw(np.eye(basis.n_dense))[basis.intercept :]
        diagonal = np.repeat([0.0, alpha], [basis.n_dense, basis.n_sparse])
        return cls(np.sqrt(alpha) * raw, diagonal, np.zeros(basis.size))

    def rotated(self, basis: Basis) -> Penalty:
        """The same function, of the working coefficients of a rotated basis."""
        if basis.rotation is None:
            return self
        return replace(self, rows=basis.rotate_rows(self.rows), centre=basis.rotate(self.centre))

    def scaled(self, share: float) -> Penalty:
        root = np.sqrt(share)
        return Penalty(root * self.rows, share * self.diagonal, self.centre, root * self.target)

    def at(self, coef: Floats) -> tuple[float, Floats]:
        """The value and the gradient, at `coef` of shape (n_outputs, n_terms)."""
        distance, width = coef - self.centre, self.rows.shape[1]
        image, gradient = distance[:, :width] @ self.rows.T - self.target, self.diagonal * distance
        value = (np.vdot(image, image) + np.vdot(gradient, distance)) / 2
        gradient[:, :width] += image @ self.rows
        return float(value), gradient

    def add_hessian(self, hessian: Floats) -> None:
        size, width = len(self.centre), self.rows.shape[1]
        for start in range(0, len(hessian), size):
            block = hessian[start : start + size, start : start + size]
            block[:width, :width] += self._precision
            np.fill_diagonal(block, block.diagonal() + self.diagonal)

    @cached_property
    def _precision(self) -> Floats:
        return self.rows.T @ self.rows
