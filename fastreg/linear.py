"""Least squares."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fastreg._base import SHIFT_SAMPLE_ROWS, split_params
from fastreg._data import Dataset, Totals
from fastreg._data.layout import Layout
from fastreg._engine import Engine
from fastreg._engine.passes import row_work
from fastreg._frequentist import Frequentist, information_criteria
from fastreg._outcomes import Regressor
from fastreg._parameters import check_matrix_size
from fastreg._solvers.least_squares import (
    Earlier,
    LeastSquares,
    add_rows,
    effective_rank,
    fit_least_squares,
)
from fastreg._typing import Floats


@dataclass(kw_only=True, repr=False, eq=False)
class LinearRegression(Regressor, Frequentist):
    """Least squares, with standard errors."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """Fit the model."""
        data, layout = self._read_checked(X, y, "real", weights=sample_weight, offset=offset)
        basis, sample = self._shifted_basis(data)
        check_matrix_size(basis.size)
        with self._running(data.source.n_rows * row_work(basis), basis.size) as engine:
            fit = fit_least_squares(engine, data, basis, sample, self._ridge(basis), layout.order)
            return self._publish(data, layout, engine, *fit)

    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None
    ) -> Self:
        """Add rows to the fit. The result is that of one fit to all the rows so far."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight, offset=offset)
        self._check_unchanged("alpha", "weight_kind")
        data, layout = self._read_checked(
            X, y, "real", weights=sample_weight, offset=offset, previous=self._layout.schema
        )
        basis = replace(self._basis, n_sparse=len(data.schema.sparse_names), rotation=None)
        check_matrix_size(basis.size)
        positions = layout.positions_of(self._layout)
        earlier = Earlier(self._solution, self._totals.weight, self.alpha, positions)
        sample = data.sample(SHIFT_SAMPLE_ROWS)
        with self._running(data.source.n_rows * row_work(basis), basis.size) as engine:
            fit = add_rows(engine, data, basis, sample, earlier, layout.order)
            data = replace(data, totals=self._totals.merge(data.totals))
            return self._publish(data, layout, engine, *fit)

    def _publish(
        self, data: Dataset, layout: Layout, engine: Engine, fit: LeastSquares, inverse: Floats
    ) -> Self:
        estimate, n_obs = fit.estimate, self._count(data.totals)
        df_resid = n_obs - effective_rank(estimate, inverse, self.alpha)
        variance = fit.rss / df_resid if df_resid > 0 else math.nan
        covariance = None if self.alpha else np.multiply(variance, inverse, out=inverse)
        attributes, notes = self._estimate_attributes(
            data, layout, engine, estimate, covariance, np.zeros(1, dtype=bool)
        )
        params = layout.to_public(fit.params)
        attributes["intercept_"], attributes["coef_"] = split_params(params, data.schema.intercept)
        r2 = 1 - fit.rss / fit.tss if fit.tss else math.nan
        attributes |= {
            "_solution": fit,
            "_totals": data.totals,
            "params_": params,
            "n_iter_": 1,
            "converged_": True,
            "sigma_": math.sqrt(variance),
            "df_resid_": df_resid,
            "r2_": r2,
            "r2_adj_": (
                1 - variance / fit.tss * (n_obs - data.schema.intercept) if fit.tss else math.nan
            ),
        }
        if not self.alpha:
            log_likelihood = self._log_likelihood(fit.rss, data.totals)
            attributes |= information_criteria(log_likelihood, estimate.rank + 1, n_obs)
        return self._commit(attributes, notes)

    def _log_likelihood(self, rss: float, totals: Totals) -> float:
        n_obs = self._count(totals)
        if not rss:
            return math.inf
        log_precision = totals.log_weight if self.weight_kind == "precision" else 0.0
        return (log_precision - n_obs * (math.log(2 * math.pi * rss / n_obs) + 1)) / 2
