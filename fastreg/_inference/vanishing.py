"""Robust variances that are too small by construction.

A fit makes the residuals orthogonal to each combination of the terms. If one is zero outside a
single cluster (or row), its score is therefore zero in every cluster, whatever the errors were, and
the sandwich leaves out the variance in that direction.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack, qr, solve_triangular
from scipy.sparse import csr_array

from fastreg._data import Schema
from fastreg._fit import LikelihoodFit
from fastreg._solvers.cholesky import Cholesky
from fastreg._solvers.glm import null_model
from fastreg._typing import Floats, Mask

VANISHED = 1e-9  # a score's variance, over that which the residuals' typical size would give
MOST_MISSED = 1 / 3  # of an estimate's classical variance
_LEAST_SPARSE_SIZE = 200  # from which sparse products repay their overhead


def least_variance(fit: LikelihoodFit, loss: float) -> float:
    """The meat over the Hessian, below which a score has vanished. 0 for an exact fit."""
    if fit.family.is_linear:
        deviance, rounding = 2 * loss, 1e-24 * fit.factor.squared_norm(fit.coef.ravel())
    else:
        deviance, rounding = 2 * (fit.totals.saturated + loss), 1e-12 * abs(loss)
        if fit.family.distribution.loss_is_half_deviance:
            rounding = 1e-24 * null_model(fit.family, fit.totals)[1]
    return VANISHED * deviance / fit.n_obs if deviance > rounding else 0.0


def missed_variance(
    whitened: Floats, floor: float, factor: Cholesky, n_keys: Sequence[int], columns: Floats
) -> Floats | None:
    """A matrix S with gᵀ S g > 0 where the sandwich misses much of the variance of gᵀθ, or None.

    Where the robust variance is below gᵀ S g as well, nothing of it is left but rounding.

    `whitened` is the meat between two inverses of the Hessian's factor. Its null space is what is
    missed. But the meat of few clusters is singular anyway, and that of two cluster columns is
    indefinite: there, only `vanished_columns` are known to be missed.
    """
    size = len(whitened)
    if not floor:
        return None
    if whitened.max() <= floor and whitened.min() >= -floor:
        return _excess(factor, floor, np.empty((size, 0)), complement=True)
    if len(n_keys) < 2:
        pivoted, order, rank, _ = lapack.dpstrf(whitened, tol=floor)
        if rank == size:
            return None
        if not n_keys or rank < n_keys[0] - 1:
            upper, back = np.triu(pivoted[:rank]), np.argsort(order)
            if rank < size / 2:
                return _excess(factor, floor, upper.T[back], complement=True)
            solved = solve_triangular(upper[:, :rank], upper[:, rank:], check_finite=False)
            return _excess(factor, floor, np.vstack([-solved, np.eye(size - rank)])[back])
    return _excess(factor, floor, columns) if columns.size else None


def is_withheld(excess: Floats, variance: Floats, strict: Mask | bool) -> Mask:
    """Which robust variances give no error: the vanished, and if `strict` the understated too."""
    return np.asarray((excess > 0) & (strict | (variance <= excess)))


def vanishing_cause(n_clusters: tuple[int, ...]) -> str:
    if n_clusters:
        return (
            "The estimates rest on terms that lie within one cluster, such as a single treated "
            "cluster or a cluster's own level, and the fit makes their scores sum to zero there. "
            "Each group that is compared needs several clusters."
        )
    return (
        "The estimates rest on rows that are fitted exactly, such as the only row of a level or a "
        "level whose y is constant. Their residuals say nothing of their variance. Merge the "
        'level, or use "nonrobust".'
    )


def vanished_columns(
    meat: Floats, floor: float, fit: LikelihoodFit, n_keys: Sequence[int]
) -> Floats:
    """Whitened, those without a score among: each raw column, and each reference level."""
    basis, upper = fit.basis, fit.factor.upper
    if not n_keys or (len(n_keys) == 1 and n_keys[0] > len(upper)):
        return upper[:, :0]
    dense = [[column] for column in range(1, basis.n_dense)]  # each may be a dummy
    groups = [*dense, *sparse_terms(fit.schema, basis.size)] if basis.intercept else []
    raw = np.eye(basis.size, basis.size + len(groups))
    for position, columns in enumerate(groups, basis.size):
        raw[0, position], raw[columns, position] = 1.0, -1.0
    working = basis.from_raw(raw)
    working[~fit.active] = 0
    rows = working.T if basis.size < _LEAST_SPARSE_SIZE else csr_array(working.T)
    found = []
    for output, block in enumerate(np.hsplit(upper, len(fit.coef))):
        own = slice(output * basis.size, (output + 1) * basis.size)
        variances = np.abs(np.einsum("ij,ji->i", rows @ meat[own, own], working))
        whitened = rows[:, fit.active] @ block.T
        found.append(whitened[variances < floor * np.einsum("ij,ij->i", whitened, whitened)])
    return np.vstack(found).T


def has_nested_levels(meat: Floats, floor: float, fit: LikelihoodFit) -> bool:
    """Whether least squares has a categorical term none of whose levels has a score."""
    if not (fit.family.is_linear and fit.basis.n_sparse and floor):
        return False
    vanished = ~fit.active
    vanished[fit.active] = np.abs(meat.diagonal()[fit.active]) < floor * fit.factor.diagonal()
    terms = sparse_terms(fit.schema, fit.basis.size)
    return any(vanished[columns].all() and fit.active[columns].any() for columns in terms)


def sparse_terms(schema: Schema, size: int) -> list[list[int]]:
    """The positions of each categorical term's columns, in a basis of this size."""
    first = len(schema.dense_names)
    gap = size - len(schema.sparse_names) - first
    terms = (columns for columns in schema.terms.values() if columns and min(columns) >= first)
    return [[column + gap for column in columns] for columns in terms]


def _excess(factor: Cholesky, floor: float, directions: Floats, complement: bool = False) -> Floats:
    """The classical covariance along whitened directions, or across them, less the allowance."""
    along = np.zeros((len(factor.active), 0))
    if directions.size:
        unit = directions / np.linalg.norm(directions, axis=0)
        Q, R, _ = qr(unit, mode="economic", pivoting=True, check_finite=False)
        Q = Q[:, np.abs(R.diagonal()) > 1e-9]
        along = np.zeros((len(factor.active), Q.shape[1]))
        along[factor.active] = solve_triangular(factor.upper, Q, check_finite=False)
    excess = factor.inverse()
    excess *= complement - MOST_MISSED
    excess += (-along if complement else along) @ along.T
    excess *= floor
    return excess
