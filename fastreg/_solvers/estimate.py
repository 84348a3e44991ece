"""What a solver finds, in working coordinates."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastreg._data import Basis
from fastreg._solvers.cholesky import Cholesky
from fastreg._typing import Floats, Mask


@dataclass(frozen=True, eq=False)
class Estimate:
    basis: Basis
    coef: Floats  # (n_outputs, n_terms)
    factor: Cholesky  # of the objective's Hessian there, over `coef.ravel()`

    @property
    def active(self) -> Mask:
        """Which terms are estimated, and not aliased."""
        return self.factor.active[: self.basis.size]

    @property
    def rank(self) -> int:
        """The number of estimated coefficients, over all outputs."""
        return len(self.factor.upper)

    def raw(self) -> Floats:
        """The coefficients of the raw terms, shape (n_outputs, n_terms)."""
        return self.basis.to_raw(self.coef.T).T

    def log_determinant(self) -> float:
        """Of the Hessian in the unrotated coefficients."""
        rotation = self.basis.rotation
        jacobian = 0.0 if rotation is None else float(np.log(abs(rotation.diagonal())).sum())
        return self.factor.log_determinant() + 2 * jacobian
