"""Linear combinations of the coefficients, each with its error, interval and test."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastreg._fit import Fit, LikelihoodFit
from fastreg._inference.combinations import Combinations, read_combinations
from fastreg._inference.delta import delta_errors, quadratic_forms
from fastreg._inference.estimability import warn_of_hypothesis
from fastreg._inference.names import listing
from fastreg._inference.summary import Summary
from fastreg._inference.table import coefficient_table
from fastreg._typing import Array, Floats
from fastreg._warnings import warn

_CANCELLED = 1e-12  # of the summed sizes of a variance's terms, below which few digits are left


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Contrast(Summary):
    """The result of `contrast`. It prints and exports as a summary does.

    Attributes
    ----------
    names : ndarray of shape (n_contrasts,)
    estimate, stderr, lower, upper : ndarray of shape (n_contrasts,)
        Text stands for its contrast in each row of `params_`, which then gives a first axis.
    pvalue : ndarray or None
        Of the contrast being zero. A posterior has none.
    """

    names: Array
    estimate: Floats
    stderr: Floats
    lower: Floats
    upper: Floats
    pvalue: Floats | None


@dataclass(frozen=True)
class Estimates:
    """Of `wanted`, before their constants are added."""

    wanted: Combinations
    values: Floats
    stderr: Floats
    notes: Sequence[str] = ()


def read_contrasts(fit: Fit, given: Any) -> Combinations:
    wanted = read_combinations(fit, given, "combination")
    if wanted.rows is not None and not wanted.rows.any(axis=1).all():
        raise ValueError("Some rows of combination are zero: drop them.")
    return wanted


def sampling_estimates(
    fit: Fit, params: Floats, stderr: Floats, cov: Floats, given: Any
) -> Estimates:
    """Of a maximum-likelihood fit."""
    wanted = read_contrasts(fit, given)
    involved, rows = wanted.involved, wanted.rows
    # The null space tells which combinations of aliased coefficients are estimable.
    is_judged = rows is not None and fit.null_space is not None and isinstance(fit, LikelihoodFit)
    if not is_judged or np.any(getattr(fit, "separated", None)):
        wanted.check_errors(fit, stderr, cov.diagonal())
    warn_of_hypothesis(fit, (), involved, rows)
    if rows is None:
        return Estimates(wanted, params.ravel()[involved], stderr.ravel()[involved])
    if isinstance(fit, LikelihoodFit):
        gradients = _working_rows(fit, wanted)
        by_table = gradients.reshape(wanted.n_repeats, len(wanted.titles), -1)
        errors, notes = delta_errors(fit, by_table, np.array(wanted.titles, dtype=object))
        return Estimates(wanted, gradients @ fit.coef.ravel(), errors.ravel(), notes)
    cov = cov[np.ix_(involved, involved)]
    variance = quadratic_forms(rows, cov)
    if (lost := variance < _CANCELLED * quadratic_forms(np.abs(rows), np.abs(cov))).any():
        names = listing(np.tile(wanted.titles, wanted.n_repeats)[lost].tolist())
        warn(f"The errors of {names} are lost to rounding. Centre the columns, and fit again.")
    errors = np.sqrt(np.where(lost, np.nan, variance))
    return Estimates(wanted, rows @ params.ravel()[involved], errors)


def posterior_estimates(
    fit: Fit, params: Floats, stderr: Floats, variances: Callable[[Floats], Floats], given: Any
) -> Estimates:
    """`variances` gives those of rows of working terms."""
    wanted = read_contrasts(fit, given)
    if wanted.rows is None:
        return Estimates(wanted, params[wanted.involved], stderr[wanted.involved])
    rows = _working_rows(fit, wanted)
    return Estimates(wanted, rows @ fit.coef[0], np.sqrt(variances(rows)))


def contrast_of(fit: Fit, found: Estimates, row_titles: Sequence[str], **options: Any) -> Contrast:
    """`options` are for `coefficient_table`."""
    wanted, names = found.wanted, np.array(found.wanted.titles, dtype=object)
    titles = row_titles if wanted.n_repeats > 1 else [""]
    values, errors = (
        v.reshape(len(titles), -1) for v in (found.values + wanted.constants, found.stderr)
    )
    tables = [
        coefficient_table(names, *row, title=title, **options)
        for *row, title in zip(values, errors, titles, strict=True)
    ]
    results: dict[str, Any] = {"pvalue": None}
    for key in tables[0].columns.keys() - {"statistic"}:
        stacked = np.array([table.columns[key] for table in tables])
        results[key] = stacked if len(tables) > 1 else stacked[0]
    return Contrast("Contrasts", {}, tables, found.notes, fit.warnings, names=names, **results)


def _working_rows(fit: Fit, wanted: Combinations) -> Floats:
    """On timestamps or high powers, the raw covariance would cancel to nothing."""
    assert wanted.rows is not None
    basis, rows = fit.basis, np.zeros((len(wanted.rows), fit.coef.size))
    rows[:, wanted.involved] = wanted.rows
    terms = fit.layout.from_public(rows.reshape(-1, basis.size))
    return basis.rotate_rows(basis.unrotated_rows(terms)).reshape(rows.shape)
