"""Joint tests of linear restrictions on the coefficients."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack, qr, solve_triangular

from fastreg._inference.distributions import joint_pvalue
from fastreg._solvers.estimate import Estimate
from fastreg._typing import Floats, Integers

_SINGULAR = 1e-11  # share of a combination's variance that the others leave unexplained


@dataclass(frozen=True)
class WaldTest:
    """The result of a joint test.

    Attributes
    ----------
    statistic : float
        F for a linear model, and χ² for the others.
    df : int
        The number of restrictions.
    pvalue : float
    df_denominator : float
        F's second degrees of freedom. Infinite for χ².
    """

    statistic: float
    df: int
    pvalue: float
    df_denominator: float


def wald_test(distance: Floats, covariance: Floats, df: float) -> WaldTest:
    """Test that estimates with this covariance, which is overwritten, have mean zero."""
    count = len(distance)
    if not covariance.diagonal().any():  # an exact fit
        statistic = math.inf if distance.any() else math.nan
    else:
        scale = scales(covariance)
        covariance /= scale
        covariance /= scale[:, None]
        upper, failed = lapack.dpotrf(covariance.T, overwrite_a=True)
        if failed or not upper.diagonal().min() ** 2 > _SINGULAR:
            raise np.linalg.LinAlgError(
                "The covariance of the restrictions is not positive definite, so there is no test. "
                "With robust errors, that happens when there are too few clusters, or too few rows "
                f"in a level, for so many restrictions ({count}); or when two-way clustering gives "
                "one of them, or a combination of them, a negative variance."
            )
        whitened = solve_triangular(upper, distance / scale, trans="T", check_finite=False)
        statistic = float(whitened @ whitened) / (1 if math.isinf(df) else count)
    return WaldTest(statistic, count, joint_pvalue(statistic, count, df), df)


def scales(covariance: Floats) -> Floats:
    """A unit for each estimate, whatever the sign of its variance."""
    variance = np.abs(covariance.diagonal())
    return np.sqrt(np.where(variance > 0, variance, 1.0))


def orthonormal(rows: Floats, value: Floats, scale: Floats) -> tuple[Floats, Floats]:
    """The same restrictions, rows · θ = value, with rows that are orthonormal on θ / scale.

    Raw coefficients can be correlated to within rounding, where these combinations are not.
    """
    # With sorting and pivoting, each θ is rounded at its own size, however the sizes differ.
    scaled = (rows * scale).T
    order = np.argsort(-np.abs(scaled).max(axis=1), kind="stable")[: scaled.any(axis=1).sum()]
    Q, R, pivots = qr(scaled[order], mode="economic", pivoting=True, check_finite=False)
    result = np.zeros(rows.shape)
    result[:, order] = Q.T / scale[order]
    return result, solve_triangular(R, value[pivots], trans="T", check_finite=False)


def working_restriction(
    estimate: Estimate, covariance: Floats, involved: Integers, rows: Floats | None, value: Floats
) -> tuple[Floats, Floats]:
    """How far rows · raw[involved] is from `value`, and the covariance of that distance.

    The restrictions move to the working coefficients, whose covariance is well conditioned.
    """
    basis, n_outputs = estimate.basis, len(estimate.coef)
    is_mixed = np.arange(estimate.coef.size) % basis.size < basis.n_dense
    if (
        basis.recoding is not None
        and np.diff(basis.recoding.matrix.indptr)[involved % basis.size].any()
    ):
        is_mixed[:] = True
    alone, alone_value = involved[:0], value[:0]
    if rows is None:  # the other terms' coefficients are the same in both coordinates
        mixed = is_mixed[involved]
        alone, alone_value = involved[~mixed], value[~mixed]
        involved, rows, value = involved[mixed], np.eye(mixed.sum()), value[mixed]

    full = np.zeros((len(rows), estimate.coef.size))
    full[:, involved] = rows
    dense = full.reshape(len(rows), n_outputs, basis.size)[:, :, : basis.n_dense]
    added = 0.0 if basis.recoding is None else full.reshape(-1, basis.size) @ basis.recoding.matrix
    dense[:] = dense @ replace(basis, rotation=None, recoding=None).dense_to_raw()
    full.reshape(-1, basis.size)[:] += added
    full[:, ~estimate.factor.active] = 0
    if len(full) and basis.rotation is not None:
        sizes = np.linalg.norm(basis.rotation, axis=0)
        sizes = np.tile(np.append(sizes, np.ones(basis.n_sparse)), n_outputs)
        full, value = orthonormal(full, value, 1 / sizes)
        full = basis.rotate_rows(full.reshape(-1, basis.size)).reshape(full.shape)
    if len(full):
        full, value = orthonormal(full, value, scales(covariance))

    coef, half = estimate.coef.ravel(), full @ covariance
    distance = np.concatenate([full @ coef - value, coef[alone] - alone_value])
    return distance, np.block(
        [[half @ full.T, half[:, alone]], [half[:, alone].T, covariance[np.ix_(alone, alone)]]]
    )


def check_independent(rows: Floats) -> None:
    balanced = rows / np.maximum(np.abs(rows).max(axis=0), 1e-300)
    balanced /= np.maximum(np.abs(balanced).max(axis=1, keepdims=True), 1e-300)
    if np.linalg.matrix_rank(balanced) < len(rows):
        raise ValueError("Some rows of restriction are zero, or follow from others: drop them.")
