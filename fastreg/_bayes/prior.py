"""Gaussian priors: the first one, and the one that a posterior hands on to the next update."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack, solve_triangular

from fastreg._data import Basis
from fastreg._solvers.objective import Estimate
from fastreg._solvers.penalty import Penalty, recoding_of
from fastreg._typing import Floats, Integers

_REFLECTORS_AT_ONCE = 32


@dataclass(frozen=True, eq=False)
class Belief:
    """A Gaussian over the unrotated coefficients, in the form that a solver takes."""

    penalty: Penalty
    log_determinant: float  # of its precision

    def penalty_at_zero(self) -> float:
        return self.penalty.at(np.zeros((1, len(self.penalty.centre))))[0]


@dataclass(frozen=True, eq=False)
class Prior:
    """Independent Gaussians on the raw coefficients, in the basis's order.

    In the intercept's place stands the linear predictor at `anchor`, the means of the unrotated
    terms, so that a column's origin cannot affect its slope.
    """

    precision: Floats
    mean: Floats
    anchor: Floats | None  # None without an intercept

    def anchored(self, basis: Basis, anchor: Floats | None) -> Prior:
        """From a prior on the raw terms, in which the intercept's mean may be unsaid: NaN."""
        mean = self.mean.copy()
        if anchor is not None:
            mean[0] = 0.0 if math.isnan(mean[0]) else anchor @ basis.from_raw(mean)
        return Prior(self.precision, mean, anchor)

    def belief(self, basis: Basis) -> Belief:
        """`basis` is not rotated."""
        n_dense = basis.n_dense
        rows = np.zeros((n_dense, basis.n_mixed if self.anchor is None else basis.size))
        rows[:, : basis.n_mixed] = basis.dense_to_raw()
        centre = basis.from_raw(self.mean)
        if self.anchor is not None:
            rows[0] = self.anchor
            centre[0] = self.mean[0] - self.anchor[1:] @ centre[1:]
        rows *= np.sqrt(self.precision[:n_dense, None])
        diagonal = self.precision.copy()
        diagonal[:n_dense] = 0.0
        # The shift, recoding and anchor are unit triangular, and leave the determinant alone.
        penalty = Penalty(rows, diagonal, centre, recoding=recoding_of(basis))
        return Belief(penalty, float(np.log(self.precision).sum()))

    def with_alpha(self, alpha: float) -> Prior:
        """The same prior, with one precision for every coefficient but the intercept."""
        precision = self.precision.copy()
        precision[self.anchor is not None :] = alpha
        return replace(self, precision=precision)


def carry_forward(
    posterior: Estimate,
    first: Prior,
    retention: float,
    widened: Prior,
    positions: Integers,
    wider: Basis,
) -> Belief:
    """The prior of an update: the posterior, partly forgotten, joined by any new levels.

    `widened` is `first` with those levels, and `wider` is their basis. Among them, the posterior's
    terms have `positions`.
    """
    basis = posterior.basis
    upper, mean = posterior.factor.upper.copy(), basis.unrotate(posterior.coef[0])
    if basis.rotation is not None:
        upper[:, : basis.n_dense] = upper[:, : basis.n_dense] @ basis.rotation
    if retention < 1:
        origin = first.belief(replace(basis, rotation=None)).penalty
        upper, mean = _forget(upper, mean, origin, retention)

    rows = np.zeros((len(upper), len(widened.mean)))
    centre, diagonal = widened.mean.copy(), widened.precision.copy()
    rows[:, positions], centre[positions], diagonal[positions] = upper, mean, 0.0
    log_determinant = 2 * np.log(abs(upper.diagonal())).sum() + np.log(diagonal[diagonal > 0]).sum()
    if wider.recoding is not None:
        centre = wider.recoding.from_raw(centre, np.flatnonzero(diagonal))
    penalty = Penalty(rows, diagonal, centre, recoding=recoding_of(wider))
    return Belief(penalty, float(log_determinant))


def _forget(
    upper: Floats, mean: Floats, origin: Penalty, retention: float
) -> tuple[Floats, Floats]:
    """The factor and the mean after Λ ← γΛ + (1 − γ)Λ₀, and likewise Λμ.

    That is least squares on both factors, stacked. QR keeps it positive definite at any γ.
    """
    size, (n_rows, width) = len(mean), origin.rows.shape
    gap = origin.centre - mean
    kept = np.zeros((size + 1, size + 1), order="F")
    kept[:size, :size] = math.sqrt(retention) * upper
    restored = np.zeros((n_rows + size + 1, size + 1), order="F")
    restored[:n_rows, :width] = origin.rows
    if origin.recoding is None:
        np.fill_diagonal(restored[n_rows:-1], np.sqrt(origin.diagonal))
    else:
        restored[n_rows:-1, :size] = origin.diagonal_rows().toarray()
    n_triangular = size + 1 if origin.recoding is None else 0
    restored[:, size] = restored[:, :size] @ gap
    restored *= math.sqrt(1 - retention)
    at_once = min(size + 1, _REFLECTORS_AT_ONCE)
    both = lapack.dtpqrt(n_triangular, at_once, kept, restored, overwrite_a=1, overwrite_b=1)[0]
    upper = both[:size, :size]
    return upper, mean + solve_triangular(upper, both[:size, size], check_finite=False)
