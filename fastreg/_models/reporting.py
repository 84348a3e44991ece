"""Intervals, tests and tables for any model, from its `params_`, `stderr_` and `cov_`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastreg._inference import ReportTable, Summary, coefficient_table
from fastreg._inference.distributions import interval, standardised, two_sided_pvalue
from fastreg._inference.names import listing
from fastreg._inference.wald import (
    WaldTest,
    check_independent,
    named_positions,
    orthonormal,
    scales,
    wald_test,
)
from fastreg._models.base import Model
from fastreg._models.parameters import check_flag, check_level
from fastreg._typing import Floats, Integers

_INFERENCE = frozenset(
    "stderr_ cov_ pvalues_ log_likelihood_ aic_ bic_ conf_int wald_test predict_interval "
    "marginal_effects with_covariance".split()
)


class NoInferenceError(ValueError, AttributeError):
    """Also an AttributeError, so that `hasattr` says no."""


class Reporting(Model):
    """Builds a summary, and explains why `stderr_` and the like are missing, if they are."""

    def _why_no_inference(self) -> str | None:
        """A sentence or two, with the remedy, for a fitted model that has no standard errors."""
        return None

    def __getattr__(self, name: str) -> Any:
        if name in _INFERENCE:
            self._check_fitted()
            if reason := self._why_no_inference():
                raise NoInferenceError(f"There is no {name}. {reason}")
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _degrees_of_freedom(self) -> float:
        """Of Student's t. Infinite for the normal distribution."""
        return math.inf

    def _tables(
        self, level: float, exponentiate: bool, ratio: str | None, titles: Sequence[str] = ("",)
    ) -> list[ReportTable]:
        """A table for each row of `params_`. `ratio` names their exponentials, if it can."""
        self._check_fitted()
        check_level(level)
        check_flag("exponentiate", exponentiate)
        params, stderr = np.atleast_2d(self.params_), vars(self).get("stderr_")
        return [
            coefficient_table(
                self.param_names_,
                params[row],
                None if stderr is None else np.atleast_2d(stderr)[row],
                level=level,
                df=self._degrees_of_freedom(),
                tests=isinstance(self, Inference),
                ratio=(ratio or "exp(estimate)") if exponentiate else None,
                title=title,
            )
            for row, title in enumerate(titles)
        ]

    def _summary(
        self,
        title: str,
        statistics: dict[str, Any],
        tables: Sequence[ReportTable],
        notes: Sequence[str] = (),
    ) -> Summary:
        """Adds the counts of rows, the reason for having no inference, and the fit's warnings."""
        counts = {
            "n_obs": self.n_obs_,
            **({"n_dropped": self.n_dropped_} if self.n_dropped_ else {}),
        }
        reason = self._why_no_inference()
        notes = [*notes, reason] if reason else notes
        return Summary(title, counts | statistics, tables, notes, self._notes)


class Intervals(Reporting):
    """A model with `stderr_`."""

    def conf_int(self, level: float = 0.95) -> Floats:
        """An interval for each coefficient: the estimate, give or take some standard errors.

        Parameters
        ----------
        level : float, default=0.95
            The probability that an interval covers.

        Returns
        -------
        ndarray of shape (*params_.shape, 2)
            The lower and upper limits.
        """
        check_level(level)
        stderr = self.stderr_
        return interval(self.params_, stderr, level, self._degrees_of_freedom())


class Inference(Intervals):
    """A model whose `stderr_` and `cov_` describe sampling error."""

    @property
    def pvalues_(self) -> Floats:
        """Two-sided p-values for each coefficient being zero, shaped like `params_`."""
        stderr = self.stderr_
        return two_sided_pvalue(standardised(self.params_, stderr), self._degrees_of_freedom())

    def wald_test(self, restriction: Any, value: Any = 0) -> WaldTest:
        """Test several linear restrictions on the coefficients jointly.

        Parameters
        ----------
        restriction : str, list of str, or array of shape (n_restrictions, params_.size)
            Names from `param_names_`; terms, such as "country" for all of that column's levels;
            or the matrix R of the hypothesis ``R @ params_.ravel() == value``. Where `params_`
            has several rows, a name stands for its coefficient in each.
        value : float or array of shape (n_restrictions,), default=0
            What the hypothesis says that they equal.

        Returns
        -------
        WaldTest
            With `statistic` (F for a linear model, else χ²), `df` (the number of restrictions),
            `pvalue`, and F's `df_denominator`.
        """
        # A negative or vanishing variance gives no standard error, but a combination may have one.
        unknown = np.isnan(self.stderr_).ravel() & np.isnan(self.cov_.diagonal())
        entries = np.atleast_1d(np.asarray(restriction, dtype=object))
        if not entries.size:
            raise ValueError("restriction is empty.")
        if all(isinstance(entry, str) for entry in entries):
            involved, rows = self._positions(entries.tolist()), None
        else:
            rows = _finite_numbers("restriction", np.atleast_2d(entries))
            if rows.shape[1:] != unknown.shape:
                raise ValueError(
                    f"restriction needs a column for each of the {unknown.size} coefficients, "
                    f"but has shape {rows.shape}."
                )
            check_independent(rows)
            involved = np.flatnonzero(rows.any(axis=0))
            rows = rows[:, involved]
        if len(blank := involved[unknown[involved]] % len(self.param_names_)):
            names = listing(self.param_names_[np.unique(blank)].tolist())
            raise ValueError(f"These have no standard error, so they cannot be tested: {names}.")
        count = len(involved if rows is None else rows)
        value = _finite_numbers("value", value)
        if value.shape not in ((), (count,)):
            raise ValueError(f"value must be a number, or one for each of {count} restrictions.")
        self._check_identified(entries.tolist() if rows is None else (), involved, rows)
        return self._wald_test(involved, rows, np.broadcast_to(value, count))

    def _wald_test(self, involved: Integers, rows: Floats | None, value: Floats) -> WaldTest:
        """`_test`, for a model whose covariance serves every hypothesis."""
        return self._test(involved, rows, value)

    def _check_identified(
        self, names: Sequence[str], involved: Integers, rows: Floats | None
    ) -> None:
        """Warn if the data cannot answer a test, given by `names` or by `rows`."""

    def _positions(self, names: Sequence[str]) -> Integers:
        """Where parameters and terms are in `params_.ravel()`."""
        aliased = np.isin(self.param_names_, vars(self).get("aliased_", []))
        columns = named_positions(self._layout, names, aliased)
        return np.arange(self.params_.size).reshape(-1, len(aliased))[:, columns].ravel()

    def _test(self, involved: Integers, rows: Floats | None, value: Floats) -> WaldTest:
        """Test that `rows` (None for the identity) times the involved parameters is `value`."""
        estimate, covariance = self.params_.ravel()[involved], self.cov_[np.ix_(involved, involved)]
        return self._test_estimates(estimate, covariance, rows, value)

    def _test_estimates(
        self, estimate: Floats, covariance: Floats, rows: Floats | None, value: Floats
    ) -> WaldTest:
        if rows is not None:
            rows, value = orthonormal(rows, value, scales(covariance))
            estimate, covariance = rows @ estimate, rows @ covariance @ rows.T
        return wald_test(estimate - value, covariance, self._degrees_of_freedom())


def _finite_numbers(name: str, values: Any) -> Floats:
    try:
        numbers = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold numbers, in rows of equal length: {error}") from error
    if not np.isfinite(numbers).all():
        raise ValueError(f"{name} must be finite.")
    return numbers
