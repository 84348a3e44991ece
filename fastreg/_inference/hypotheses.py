"""Read a user's hypothesis on a fit's coefficients, and test it if the fit can."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastreg._fit import Fit, LeastSquaresFit, LikelihoodFit
from fastreg._inference.distributions import joint_pvalue
from fastreg._inference.estimability import warn_of_hypothesis
from fastreg._inference.names import listing, named_positions
from fastreg._inference.vanishing import is_withheld, vanishing_cause
from fastreg._inference.wald import (
    WaldTest,
    check_independent,
    orthonormal,
    scales,
    wald_test,
    working_restriction,
)
from fastreg._typing import Floats, Integers
from fastreg._warnings import warn


def hypothesis_test(
    fit: Fit, params: Floats, stderr: Floats, cov: Floats, restriction: Any, value: Any
) -> WaldTest:
    names, involved, rows = _read_restriction(fit, restriction)
    # A negative or vanishing variance gives no standard error, but a combination may have one.
    unknown = np.isnan(stderr).ravel() & np.isnan(cov.diagonal())
    if len(blank := involved[unknown[involved]] % fit.basis.size):
        untestable = listing(fit.layout.names()[np.unique(blank)].tolist())
        raise ValueError(f"These have no standard error, so they cannot be tested: {untestable}.")
    count = len(involved if rows is None else rows)
    value = _finite_numbers("value", value)
    if value.shape not in ((), (count,)):
        raise ValueError(f"value must be a number, or one for each of {count} restrictions.")
    warn_of_hypothesis(fit, names, involved, rows)
    if isinstance(fit, LikelihoodFit) and not _has_variance(fit, involved, rows):
        return WaldTest(math.nan, count, math.nan, fit.df)
    return _test(fit, params, cov, involved, rows, np.broadcast_to(value, count))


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


def _read_restriction(fit: Fit, restriction: Any) -> tuple[Sequence[str], Integers, Floats | None]:
    """Any names; the positions in `params_.ravel()` that it involves; and its rows over those.

    The rows are None for the identity.
    """
    entries = np.atleast_1d(np.asarray(restriction, dtype=object))
    if not entries.size:
        raise ValueError("restriction is empty.")
    if all(isinstance(entry, str) for entry in entries):
        names = entries.tolist()
        columns = named_positions(fit.layout, names, ~fit.layout.to_public(fit.active))
        return names, np.arange(fit.coef.size).reshape(fit.coef.shape)[:, columns].ravel(), None
    rows = _finite_numbers("restriction", np.atleast_2d(entries))
    if rows.shape[1:] != (fit.coef.size,):
        raise ValueError(
            f"restriction needs a column for each of the {fit.coef.size} coefficients, "
            f"but has shape {rows.shape}."
        )
    check_independent(rows)
    involved = np.flatnonzero(rows.any(axis=0))
    return (), involved, rows[:, involved]


def _has_variance(fit: LikelihoodFit, involved: Integers, rows: Floats | None) -> bool:
    """Whether the restrictions can be tested. Warns if robust errors miss their variance."""

    def variances(working: Floats) -> Floats:
        raw = fit.layout.public_covariance(fit.basis, working)[np.ix_(involved, involved)]
        return np.asarray(raw.diagonal() if rows is None else ((rows @ raw) * rows).sum(axis=1))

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
            working = working_restriction(
                fit.estimate, fit.working_covariance(), terms, rows, value
            )
            return wald_test(*working, fit.df)
    estimate, cov = params.ravel()[involved], cov[np.ix_(involved, involved)]
    if rows is not None:
        rows, value = orthonormal(rows, value, scales(cov))
        estimate, cov = rows @ estimate, rows @ cov @ rows.T
    return wald_test(estimate - value, cov, fit.df)


def _finite_numbers(name: str, values: Any) -> Floats:
    try:
        numbers = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold numbers, in rows of equal length: {error}") from error
    if not np.isfinite(numbers).all():
        raise ValueError(f"{name} must be finite.")
    return numbers
