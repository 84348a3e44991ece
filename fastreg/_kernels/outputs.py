"""What a prediction makes of each row's linear predictors."""

import sys
from dataclasses import dataclass

import numpy as np

from fastreg._data import Basis, Block
from fastreg._families import Link
from fastreg._families.links import with_first_class
from fastreg._kernels.terms import project
from fastreg._typing import Array, Floats

_FEW_VALUES = 1 << 16

LOG_ODDS = 0  # with several outputs, those of each class against the first
LIKELIEST = 1  # the position of the likeliest class
MEAN = 2
LIMITS = 3  # the means at both ends of an interval for η
PROBABILITIES = 4
LOG_PROBABILITIES = 5
INVERSE = 6  # 1 − μ, μ, dμ/dη and η, which alone are stored column by column


@dataclass(frozen=True)
class Output:
    """A value, or a row of values, for each row. Calling it is the kernels' NumPy form."""

    kind: int
    link: Link
    critical: float = 0.0  # the half-width of `LIMITS`, in standard errors
    noise: float = 0.0  # a variance that they add to each row's

    @property
    def uses_link(self) -> bool:
        return self.kind >= MEAN and self.link.name != "identity"

    @property
    def farthest(self) -> float:
        """The |η| up to which kernels serve: no exponential of a difference leaves float64."""
        return 350.0 if self.uses_link else sys.float_info.max

    def shape(self, n_outputs: int) -> tuple[int, ...]:
        """Of one row's values."""
        if self.kind in (LIKELIEST, MEAN) or (self.kind == LOG_ODDS and n_outputs == 1):
            return ()
        return (4 if self.kind == INVERSE else n_outputs + 1,)

    def __call__(self, eta: Floats) -> Array:
        """From (n_outputs, n_rows) linear predictors, or for `LIMITS` both ends of one."""
        if self.kind == LOG_ODDS:
            return eta[0] if len(eta) == 1 else with_first_class(eta).T
        if self.kind == LIKELIEST:
            return likeliest(eta)
        if self.kind == MEAN:
            return self.link.mean(eta[0])
        if self.kind == LIMITS:
            return self.link.mean(eta.T)
        if self.kind == PROBABILITIES:
            return self.link.probabilities(eta)
        if self.kind == LOG_PROBABILITIES:
            return self.link.log_probabilities(eta)
        mean, complement, slope = self.link.inverse(eta[0])
        return np.column_stack([complement, mean, slope, eta[0]])


def linear_predictors(block: Block, basis: Basis, coef: Floats) -> Floats:
    """NumPy's `project`, but few plain rows are spared the tile, which would take most of it."""
    is_plain = basis.size == basis.intercept + block.dense.n_columns and not basis.n_sparse
    if not is_plain or basis.rotation is not None or block.n_rows * basis.size > _FEW_VALUES:
        return project(block, basis, coef)[0]
    eta = coef[:, basis.intercept :] @ (block.dense.to_array() - basis.shift).T
    if basis.intercept:
        eta += coef[:, :1]
    return np.asarray(eta if block.offset is None else eta + block.offset)


def likeliest(eta: Floats) -> Array:
    """The position of each row's likeliest class."""
    if len(eta) == 1:
        return np.asarray(eta[0] > 0, dtype=np.intp)
    return np.asarray(with_first_class(eta).argmax(axis=0))


def probit(mean: Floats, variance: Floats) -> Floats:
    """The log odds of E σ(η) for η ~ N(mean, variance), by MacKay's approximation."""
    return np.asarray(mean / np.sqrt(1 + np.pi / 8 * variance))
