"""What a solver finds, in working coordinates."""

from __future__ import annotations

from dataclasses import dataclass

from fastreg._data.basis import Basis
from fastreg._solvers.factor import Factor
from fastreg._typing import Floats, Mask


@dataclass(frozen=True, eq=False)
class Estimate:
    basis: Basis
    coef: Floats  # (n_outputs, n_terms)
    factor: Factor  # of the objective's Hessian there, over `coef.ravel()`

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
