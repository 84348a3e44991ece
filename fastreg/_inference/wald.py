"""Joint tests of linear restrictions: a hypothesis is tested if the fit can test it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import lapack, qr, solve_triangular

from fastreg._fit import Fit, LeastSquaresFit, LikelihoodFit
from fastreg._inference.combinations import finite_numbers, read_combinations
from fastreg._inference.delta import quadratic_forms
from fastreg._inference.distributions import joint_pvalue
from fastreg._inference.estimability import warn_of_hypothesis
from fastreg._inference.vanishing import is_withheld, vanishing_cause
from fastreg._typing import Floats, Integers
from fastreg._warnings import warn

_SINGULAR = 1e-11  # share of a combination's variance that the others leave unexplained


@dataclass(frozen=True)
class WaldTest:
    """The result of a joint test.

    Attributes
    ----------
    statistic : float
        F where the dispersion is estimated, as in a linear model, and otherwise χ².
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


def hypothesis_test(
    fit: Fit, params: Floats, stderr: Floats, cov: Floats, restriction: Any, value: Any
) -> WaldTest:
    wanted = read_combinations(fit, restriction, "restriction")
    involved, rows, count = wanted.involved, wanted.rows, len(wanted.constants)
    if rows is not None:
        _check_independent(rows)
    wanted.check_errors(fit, stderr, cov.diagonal())
    value = finite_numbers("value", value)
    if value.shape not in ((), (count,)):
        raise ValueError(f"value must be a number, or one for each of {count} restrictions.")
    if value.any() and wanted.constants.any():
        raise ValueError("restriction has its own right side, so leave value out.")
    warn_of_hypothesis(fit, wanted.lone_names, involved, rows)
    if isinstance(fit, LikelihoodFit) and not _has_variance(fit, involved, rows):
        return WaldTest(math.nan, count, math.nan, fit.df)
    return _test(fit, params, cov, involved, rows, value - wanted.constants)


def overall_test(fit: LeastSquaresFit, stderr: Floats, cov: Floats) -> dict[str, float]:
    """The F test that every slope is zero, where there is one."""
    rss, tss, first = fit.solution.rss, fit.solution.tss, int(fit.basis.intercept)
    n_slopes = fit.estimate.rank - first
    if n_slopes < 1 or not (fit.df > 0 and rss and tss):
        return {}
    if fit.covariance.robust is None:
        statistic = max(tss - rss, 0.0) / n_slopes / fit.dispersion
    else:
        slopes = first + np.flatnonzero(~np.isnan(cov.diagonal()[first:]))
        if np.isnan(stderr[slopes]).any():
            return {}
        try:
            statistic = _test(fit, fit.raw_coef(), cov, slopes, None, np.zeros(n_slopes)).statistic
        except np.linalg.LinAlgError:  # too few clusters for so many slopes
            return {}
    return {"f_statistic": statistic, "f_pvalue": joint_pvalue(statistic, n_slopes, fit.df)}


def _has_variance(fit: LikelihoodFit, involved: Integers, rows: Floats | None) -> bool:
    """Whether the restrictions can be tested. Warns if robust errors miss their variance."""

    def variances(working: Floats) -> Floats:
        raw = fit.layout.public_covariance(fit.basis, working)[np.ix_(involved, involved)]
        return np.asarray(raw.diagonal() if rows is None else quadratic_forms(rows, raw))

    covariance = fit.covariance
    if covariance.missed is None or not ((excess := variances(covariance.missed)) > 0).any():
        return True
    # Jointly, several of the clusters' levels have a combination that vanishes.
    strict = covariance.withholds_understated or bool(covariance.n_clusters and len(excess) > 1)
    withheld = is_withheld(excess, variances(fit.working_covariance()), strict).any()
    verdict = "cannot test this hypothesis" if withheld else "may make this p-value too small"
    warn(f"Robust errors {verdict}. {vanishing_cause(covariance.n_clusters)}")
    return not withheld


def _test(
    fit: Fit, params: Floats, cov: Floats, involved: Integers, rows: Floats | None, value: Floats
) -> WaldTest:
    if isinstance(fit, LikelihoodFit):
        # On timestamps or high powers, raw coefficients are correlated to within rounding.
        basis, positions = fit.basis, np.arange(fit.coef.size).reshape(fit.coef.shape)
        terms = fit.layout.to_public(positions).ravel()[involved]
        has_intercept = basis.intercept and (terms % basis.size == 0).any()
        is_plain = basis.degree == 1 and basis.rotation is None and basis.recoding is None
        if has_intercept or not is_plain:
            return zero_mean_test(*_working_restriction(fit, terms, rows, value), fit.df)
    estimate, cov = params.ravel()[involved], cov[np.ix_(involved, involved)]
    if rows is not None:
        rows, value = _orthonormal(rows, value, _scales(cov))
        estimate, cov = rows @ estimate, rows @ cov @ rows.T
    return zero_mean_test(estimate - value, cov, fit.df)


def zero_mean_test(distance: Floats, covariance: Floats, df: float) -> WaldTest:
    """Test that estimates with this covariance, which is overwritten, have mean zero."""
    count = len(distance)
    if not covariance.diagonal().any():  # an exact fit
        statistic = math.inf if distance.any() else math.nan
    else:
        scale = _scales(covariance)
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


def _scales(covariance: Floats) -> Floats:
    """A unit for each estimate, whatever the sign of its variance."""
    variance = np.abs(covariance.diagonal())
    return np.sqrt(np.where(variance > 0, variance, 1.0))


def _orthonormal(rows: Floats, value: Floats, scale: Floats) -> tuple[Floats, Floats]:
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


def _working_restriction(
    fit: LikelihoodFit, involved: Integers, rows: Floats | None, value: Floats
) -> tuple[Floats, Floats]:
    """How far rows · raw[involved] is from `value`, and the covariance of that distance.

    The restrictions move to the working coefficients, whose covariance is well conditioned.
    """
    basis, n_outputs, covariance = fit.basis, len(fit.coef), fit.working_covariance()
    is_mixed = np.arange(fit.coef.size) % basis.size < basis.n_dense
    if basis.recoding is not None:
        is_mixed |= np.diff(basis.recoding.matrix.indptr)[involved % basis.size].any()
    alone, alone_value = involved[:0], value[:0]
    if rows is None:  # the other terms' coefficients are the same in both coordinates
        mixed = is_mixed[involved]
        alone, alone_value = involved[~mixed], value[~mixed]
        involved, rows, value = involved[mixed], np.eye(mixed.sum()), value[mixed]

    full = np.zeros((len(rows), fit.coef.size))
    full[:, involved] = rows
    full = basis.unrotated_rows(full.reshape(-1, basis.size)).reshape(full.shape)
    full[:, ~fit.factor.active] = 0
    if len(full) and basis.rotation is not None:
        sizes = np.linalg.norm(basis.rotation, axis=0)
        sizes = np.tile(np.append(sizes, np.ones(basis.n_sparse)), n_outputs)
        full, value = _orthonormal(full, value, 1 / sizes)
        full = basis.rotate_rows(full.reshape(-1, basis.size)).reshape(full.shape)
    if len(full):
        full, value = _orthonormal(full, value, _scales(covariance))

    coef, half = fit.coef.ravel(), full @ covariance
    distance = np.concatenate([full @ coef - value, coef[alone] - alone_value])
    return distance, np.block(
        [[half @ full.T, half[:, alone]], [half[:, alone].T, covariance[np.ix_(alone, alone)]]]
    )


def _check_independent(rows: Floats) -> None:
    balanced = rows / np.maximum(np.abs(rows).max(axis=0), 1e-300)
    balanced /= np.abs(balanced).max(axis=1, keepdims=True, initial=1e-300)
    if not rows.size or np.linalg.matrix_rank(balanced) < len(rows):
        raise ValueError("Some rows of restriction are zero, or follow from others: drop them.")
