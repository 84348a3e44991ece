"""The Cholesky factor of a Hessian, over the coefficients that are estimated."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from fastreg._kernels.summaries import mirror_lower
from fastreg._typing import Floats, Mask

JITTER = 1e-13  # lets a singular Gram matrix be factored


def cholesky(matrix: Floats, kept: Mask | None = None, jitter: float = 0.0) -> Floats:
    """The upper factor of the kept rows and columns, their diagonal raised by a share, `jitter`.

    Where rounding has left the matrix indefinite, the jitter grows until it is not.
    """
    while True:
        work = matrix.copy() if kept is None or kept.all() else matrix[np.ix_(kept, kept)]
        if not work.size:
            return work
        if jitter:
            np.fill_diagonal(work, np.maximum(work.diagonal() * (1 + jitter), 1e-290))
        upper, failed = lapack.dpotrf(work.T, overwrite_a=True)
        if not failed:
            return np.asarray(upper)
        if jitter > 1:
            raise np.linalg.LinAlgError("The Hessian is not positive semidefinite.")
        del work, upper
        jitter = max(10 * jitter, 1e-14)


def inverse_factor(upper: Floats) -> Floats:
    return np.asarray(lapack.dtrtri(upper)[0]) if upper.size else upper


def inverse_from(inverse_upper: Floats) -> Floats:
    """H⁻¹ = U⁻¹ U⁻ᵀ, in the place of U⁻¹."""
    return mirror_lower(lapack.dlauum(inverse_upper, overwrite_c=True)[0].T)


def variance_inflation(upper: Floats) -> Floats:
    """Each term's variance inflation factor, diag(H) · diag(H⁻¹), where H = UᵀU."""
    inverse = inverse_factor(upper)
    return np.asarray(np.einsum("ij,ij->j", upper, upper) * np.einsum("ij,ij->i", inverse, inverse))


@dataclass(frozen=True, eq=False)
class Cholesky:
    """H = UᵀU over the `active` coefficients. The others are held at zero."""

    upper: Floats
    active: Mask

    @classmethod
    def of(cls, hessian: Floats, active: Mask) -> Cholesky:
        return cls(cholesky(hessian, active), active)

    def solve(self, vector: Floats) -> Floats:
        """H⁻¹ v."""
        result = np.zeros(vector.shape)
        if self.upper.size:
            result[self.active] = lapack.dpotrs(self.upper, vector[self.active])[0]
        return result

    def squared_norm(self, vector: Floats) -> float:
        """vᵀ H v."""
        image = self.upper @ vector[self.active]
        return float(image @ image)

    def diagonal(self) -> Floats:
        """Of H, for the active coefficients."""
        return np.asarray(np.einsum("ij,ij->j", self.upper, self.upper))

    def inverse(self) -> Floats:
        """H⁻¹, with zeros for the other coefficients."""
        upper = self.upper
        return self.padded(inverse_from(inverse_factor(upper)) if upper.size else upper)

    def padded(self, matrix: Floats) -> Floats:
        """A matrix over all the coefficients, from one over the active ones."""
        if len(matrix) == len(self.active):
            return matrix
        result = np.zeros((len(self.active), len(self.active)))
        result[np.ix_(self.active, self.active)] = matrix
        return result

    def log_determinant(self) -> float:
        return 2 * float(np.log(self.upper.diagonal()).sum())
